# shellcheck shell=sh
# What the scripts in this folder share: where tools live, and how a pinned one is installed.

ROOT=$(CDPATH='' cd -- "$(dirname -- "$0")/.." && pwd)
TOOLS=${BRIDGE_TEST_TOOLS:-$ROOT/target/tools}
case $TOOLS in /*) ;; *) TOOLS=$PWD/$TOOLS ;; esac
NODE=$TOOLS/node/bin/node

# conda-forge has no wasm32 library for 1.95, the version that the workspace asks for.
CONDA_RUST=1.96.0
CONDA_NODE=22

say() { printf '%s: %s\n' "${0##*/}" "$*" >&2; }
die() {
    say "$@"
    exit 1
}
have() { command -v "$1" >/dev/null 2>&1; }

# conda_install PREFIX PACKAGE...: replaces PREFIX. Fails if micromamba or a package is not to be had.
conda_install() (
    prefix=$1
    shift
    have micromamba || exit 1
    say "installing $* from conda-forge"
    rm -rf "$prefix"
    micromamba create --yes --quiet --prefix "$prefix" --override-channels --channel conda-forge "$@" >&2 && exit
    rm -rf "$prefix"
    exit 1
)

# rustc_has_target RUSTC TARGET
rustc_has_target() (
    libraries=$("$1" --print target-libdir --target "$2" 2>/dev/null) || exit 1
    ls "$libraries"/libcore-*.rlib >/dev/null 2>&1
)

# need_rust_target TARGET NAME: gets TARGET's standard library. If the usual rustc cannot have it, installs a second
# toolchain in the cache under NAME and prints its bin folder.
need_rust_target() (
    prefix=${XDG_CACHE_HOME:-$HOME/.cache}/bridge-host-build/$2
    have rustc || die "Rust is not installed; see https://rustup.rs"
    rustc_has_target rustc "$1" && exit
    if ! rustc_has_target "$prefix/bin/rustc" "$1"; then
        have rustup && rustup target add "$1" >&2 && rustc_has_target rustc "$1" && exit
        conda_install "$prefix" "rust=$CONDA_RUST" "rust-std-$1=$CONDA_RUST" ||
            die "Rust has no $1 target here; with a toolchain from rustup, run: rustup target add $1"
    fi
    echo "$prefix/bin"
)

# node_suits NODE PINS: whether NODE is at least the "engines.node" of PINS/package.json.
node_suits() {
    "$1" -e '
        const least = require(process.argv[1]).engines.node.replace(">=", "");
        process.exit(process.versions.node.localeCompare(least, "en", { numeric: true }) < 0 ? 1 : 0);
    ' "$2/package.json" 2>/dev/null
}

# need_node PINS: leaves a Node that suits PINS at $NODE. One that suits is kept, so it never goes back in version.
need_node() (
    node_suits "$NODE" "$1" && exit
    if node_suits node "$1"; then
        rm -rf "$TOOLS/node"
        mkdir -p "$TOOLS/node/bin"
        # A version manager's shim would not work in the empty environment that tests use.
        ln -s "$(node -p process.execPath)" "$NODE"
    elif ! conda_install "$TOOLS/node" "nodejs=$CONDA_NODE" || ! node_suits "$NODE" "$1"; then
        wanted=$(node -p 'require(process.argv[1]).engines.node' "$1/package.json")
        die "${1##*/} needs Node $wanted and this is $(node --version); put a newer Node, or micromamba, on PATH"
    fi
)

# install_pinned PINS: installs what the folder PINS names into the folder of the same name under $TOOLS.
install_pinned() (
    pins=$1
    name=${pins##*/}
    into=$TOOLS/$name
    if [ -f "$pins/package-lock.json" ]; then
        have npm || die "$name needs Node 20 or newer, with npm"
        need_node "$pins"
        lock=$pins/package-lock.json installer=install_from_npm
    else
        have python3 || die "$name needs python3, with its venv module"
        lock=$pins/requirements.txt installer=install_from_pypi
    fi

    # The stamp is written last, so an interrupted install starts again.
    cmp -s "$lock" "$into/.installed" && exit
    say "installing $name"
    rm -rf "$into"
    mkdir -p "$into"
    "$installer" "$pins" "$into" >&2
    cp "$lock" "$into/.installed"
)

install_from_npm() (
    ignore_scripts=true
    [ ! -e "$1/run-install-scripts" ] || ignore_scripts=false
    cp "$1/package.json" "$1/package-lock.json" "$2"
    cd "$2" && npm ci --ignore-scripts="$ignore_scripts" --no-audit --no-fund --loglevel=error
)

install_from_pypi() {
    # Tests also run as another user, who may have no way into a Python kept in this one's home.
    python=/usr/bin/python3
    "$python" -c 'import ensurepip, sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null || python=python3
    "$python" -m venv "$(cd "$2" && pwd -P)"
    "$2/bin/pip" install --quiet --disable-pip-version-check --requirement "$1/requirements.txt"
}
