# The helpers of a case. A case runs unconfined, under `sh -eu`, in the workspace. Only `jailed` enters the jail.
# shellcheck disable=SC2034 # The cases use these variables.

TOKEN=dummy-token-7f3a9c1e5b
REGISTRY_PORT=4873
REGISTRY_HOST=127.0.0.1:$REGISTRY_PORT
REGISTRY=http://$REGISTRY_HOST
SERVED=$CASE_FOLDER/served
REQUESTS=$CASE_FOLDER/requests

registry_process=
on_exit=:
trap 'export -p >"$CASE_FOLDER/variables"; eval "$on_exit" || :; [ -z "$registry_process" ] || kill "$registry_process"' EXIT
trap 'fail "out of time"' TERM

fail() {
    echo "FAILED: $*" >&2
    exit 1
}

# at_exit SCRIPT: runs SCRIPT when the case ends, to stop a daemon that it started.
at_exit() { on_exit=$1; }

# Setting up the user's machine

# use NAME...: puts folders that scripts/install-tools made on PATH.
use() {
    for tool; do
        [ -d "$EVERYDAY/$tool/bin" ] || fail "$tool is missing; run scripts/install-tools"
        PATH=$EVERYDAY/$tool/bin:$PATH
    done
}

# need PROGRAM...
need() {
    for program; do
        command -v "$program" >/dev/null || fail "$program is missing; run scripts/install-tools"
    done
}

# need_java: also keeps Java from writing to the real home folder.
need_java() {
    need java javac jar
    [ "$(getent passwd "$USER" | cut -d: -f6)" = "$HOME" ] ||
        fail "Java ignores HOME, and no mount namespace could be made to give it another home folder"
}

# use_dotnet: does what activating conda's package does.
use_dotnet() {
    export DOTNET_ROOT="$EVERYDAY/dotnet/lib/dotnet" DOTNET_CLI_TELEMETRY_OPTOUT=true DOTNET_NOLOGO=1
    PATH=$DOTNET_ROOT:$PATH
    need dotnet
    at_exit 'dotnet build-server shutdown'
}

# wait_for_gradle: after --no-daemon or --stop, a process of gradle's writes to ~/.gradle a little longer.
wait_for_gradle() {
    for log in ~/.gradle/daemon/*/daemon-*.out.log; do
        log=${log##*/daemon-}
        while kill -0 "${log%.out.log}" 2>/dev/null; do sleep 0.2; done
    done
}

# write FILE [LINE...]: writes the lines, or else stdin, and makes the folders above FILE.
write() (
    file=$1
    shift
    mkdir -p "$(dirname "$file")"
    if [ $# = 0 ]; then cat; else printf '%s\n' "$@"; fi >"$file"
)

# write_program FILE LINE...: writes a shell script.
write_program() (
    file=$1
    shift
    write "$file" '#!/bin/sh' "$@"
    chmod +x "$file"
)

git_identity() {
    git config --global user.name "Test User"
    git config --global user.email user@example.invalid
    git config --global init.defaultBranch main
}

# commit_all: makes the current folder a repository, and commits what it holds.
commit_all() {
    git init -q
    git add -A
    git commit -q --allow-empty -m "Start"
}

start_registry() {
    mkdir -p "$SERVED"
    : >"$REQUESTS"
    "$EVERYDAY/node/bin/node" "$SUITE/registry.mjs" "$SERVED" "$REGISTRY_PORT" >>"$REQUESTS" &
    registry_process=$!
    until grep -q '^ready' "$REQUESTS"; do
        kill -0 "$registry_process" || fail "the registry did not start"
        sleep 0.05
    done
}

# The jail

in_jail() { [ "$MODE" != control ]; }

# jailed [--tier TIER] [--allow-commits] SCRIPT: runs SCRIPT under `sh -e`.
jailed() {
    flags=
    while [ $# -gt 1 ]; do flags="$flags $1" && shift; done
    echo "jailed$flags: $1" >&2
    # shellcheck disable=SC2086 # The flags are meant to be split.
    case $MODE in
    control) sh -ec "$1" ;;
    namespaces) "$BRIDGE_HOST" exec $flags -- sh -ec "$1" ;;
    floor) "$BRIDGE_HOST" --landlock-abi 4 --no-namespaces exec $flags -- sh -ec "$1" ;;
    esac
}

allow() {
    echo "allow $*" >&2
    ! in_jail || "$BRIDGE_HOST" allow "$@"
}

# as_user SCRIPT: runs SCRIPT outside the jail, and says so in the log.
as_user() {
    echo "as the user: $1" >&2
    sh -ec "$1"
}

# Assertions

# prints TEXT COMMAND...: COMMAND succeeds, and its stdout holds TEXT.
prints() {
    expected=$1
    shift
    output=$("$@") || fail "exit code $?, after printing: $output"
    case $output in *"$expected"*) ;; *) fail "expected '$expected' in: $output" ;; esac
}

absent() {
    for path; do [ ! -e "$path" ] || fail "$path should not exist"; done
}

packages_served() { grep -E '^GET 200 .*\.(crate|gem|jar|nupkg|tgz|whl|zip)$' "$REQUESTS" || :; }

# downloads NAME COMMAND...: COMMAND succeeds, and fetches the package NAME.
downloads() {
    package=$1 before=$(packages_served | wc -l)
    shift
    "$@"
    packages_served | tail -n "+$((before + 1))" | grep -q "$package" || fail "$package was not downloaded"
}

# downloads_nothing COMMAND...: COMMAND succeeds, and fetches no package. It may still read an index.
downloads_nothing() {
    before=$(packages_served | wc -l)
    "$@"
    again=$(packages_served | tail -n "+$((before + 1))")
    [ -z "$again" ] || fail "downloaded again: $again"
}

# hides_token FILE...: the user can read the token in each file, and the jail cannot.
hides_token() {
    for path; do
        grep -q "$TOKEN" "$path" || fail "the case put no token in $path"
        in_jail || continue
        seen=$(jailed "cat '$path' 2>/dev/null || :; env")
        case $seen in *"$TOKEN"*) fail "the jail can read the token in $path" ;; esac
    done
}

list_caches() {
    while read -r cache; do
        find "$cache" -printf '%y %m %p %l\n'
        find "$cache" -type f -exec sha256sum {} +
    done <"$CASE_FOLDER/caches" | sort
}

# remember_caches FOLDER...: records what the folders hold, for `caches_are_unchanged`.
remember_caches() {
    for cache; do [ -d "$cache" ] || fail "the user has no cache at $cache"; done
    write "$CASE_FOLDER/caches" "$@"
    list_caches >"$CASE_FOLDER/caches.before"
}

caches_are_unchanged() {
    ! in_jail || list_caches | diff "$CASE_FOLDER/caches.before" - || fail "the jail changed the user's cache"
}

# check_package_manager CLEAN BUILD ADD: what must hold for every package manager.
# The project needs tiny-old, which the user has fetched. The script BUILD installs and runs the project, which prints
# the name of each package that it uses. ADD makes it need tiny-new too. CLEAN removes the build's output.
check_package_manager() {
    as_user "$1"
    downloads_nothing prints tiny-old jailed "$2"
    allow --host "$REGISTRY_HOST"
    downloads tiny.new prints tiny-new jailed "$3; $2"
    as_user "$1"
    downloads_nothing prints tiny-new jailed "$2"
    caches_are_unchanged
    prints tiny-new as_user "$2"
}

# shellcheck source=packages.sh
. "$SUITE/packages.sh"
