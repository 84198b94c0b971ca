//! All that the host knows of everyday tools, as data. [`super::Tool`] describes each field.

use super::projects::Project;
use super::secrets::Format::{self, Json, Lines, Only, Toml, TomlTables, Xml, Yaml};
use super::{Cache, Config, Tool};
use bridge_manifest::setup::Format as Data;

/// The variables that name a tool's folder or file, each with its default if it has one. All are passed on.
#[rustfmt::skip]
pub const PLACES: &[(&str, &str)] = &[
    ("XDG_CACHE_HOME", "~/.cache"), ("XDG_CONFIG_HOME", "~/.config"), ("XDG_DATA_HOME", "~/.local/share"),
    ("XDG_STATE_HOME", "~/.local/state"),
    ("CARGO_HOME", "~/.cargo"), ("RUSTUP_HOME", "~/.rustup"), ("GOPATH", "~/go"),
    ("NVM_DIR", "~/.nvm"), ("FNM_DIR", "$XDG_DATA_HOME/fnm"), ("VOLTA_HOME", "~/.volta"), ("NODENV_ROOT", "~/.nodenv"),
    ("ASDF_DATA_DIR", "~/.asdf"), ("MISE_DATA_DIR", "$XDG_DATA_HOME/mise"), ("SDKMAN_DIR", "~/.sdkman"),
    ("PNPM_HOME", "$XDG_DATA_HOME/pnpm"), ("BUN_INSTALL", "~/.bun"), ("COREPACK_HOME", "$XDG_CACHE_HOME/node/corepack"),
    ("PYENV_ROOT", "~/.pyenv"), ("PIPX_HOME", "$XDG_DATA_HOME/pipx"), ("RBENV_ROOT", "~/.rbenv"),
    ("UV_PYTHON_INSTALL_DIR", "$XDG_DATA_HOME/uv/python"), ("UV_TOOL_DIR", "$XDG_DATA_HOME/uv/tools"),
    ("GOMODCACHE", "$GOPATH/pkg/mod"), ("GRADLE_USER_HOME", "~/.gradle"), ("NUGET_PACKAGES", "~/.nuget/packages"),
    ("PLAYWRIGHT_BROWSERS_PATH", "$XDG_CACHE_HOME/ms-playwright"), ("DENO_DIR", "$XDG_CACHE_HOME/deno"),
    ("ASDF_DIR", ""), ("GOROOT", ""), ("JAVA_HOME", ""), ("VIRTUAL_ENV", ""), ("CONDA_PREFIX", ""), ("DOTNET_ROOT", ""),
    ("GEM_HOME", ""), ("MAVEN_HOME", ""), ("GRADLE_HOME", ""), ("MAMBA_ROOT_PREFIX", ""), ("ANDROID_HOME", ""),
    ("NPM_CONFIG_USERCONFIG", ""), ("PIP_CONFIG_FILE", ""), ("GIT_CONFIG_GLOBAL", ""),
];

/// The files that mark the top of an environment. Installing into one writes in several of its folders.
pub const ENVIRONMENT_MARKS: &[&str] = &["pyvenv.cfg", "conda-meta"];

/// The parts of an installation beside its `bin`. `etc` is left out, since registry tokens are kept there.
pub const PREFIX_PARTS: &[&str] = &["lib", "lib64", "libexec", "include", "share", "ssl", "pyvenv.cfg"];

/// A path that tells a kind of installation, with that kind's further parts.
#[rustfmt::skip]
pub const INSTALL_MARKS: &[(&str, &[&str])] = &[
    ("pkg/tool", &["api", "go.env", "misc", "pkg", "src", "VERSION"]),
    ("conda-meta", &["*-conda-*", "compiler_compat", "conda-meta/history", "etc/fonts", "go", "opt", "sbin",
        // Packages name their activation scripts so. People export their secrets from others, such as `env_vars.sh`.
        "etc/conda/activate.d/*-activate.sh", "etc/conda/activate.d/*_activate.sh", "etc/conda/activate.d/activate-*.sh",
        "etc/conda/activate.d/activate_*.sh"]),
    ("release", &["conf", "jmods", "release"]),
    ("bin/m2.conf", &["boot", "conf/logging", "conf/toolchains.xml"]),
    ("host/fxr", &["host", "metadata", "packs", "sdk", "sdk-manifests", "shared", "templates"]),
];

/// Their links are not followed: there are hundreds, and the system's packages stay in the system's folders.
pub const SYSTEM_PROGRAMS: &[&str] = &["/usr/bin", "/usr/sbin", "/bin", "/sbin"];

/// Its `env` is where people keep secrets, under any name.
const MISE: Format = TomlTables(&["alias", "plugins", "settings", "tool_alias", "tools"]);

const NONE: Tool = Tool {
    name: "",
    hosts: &[],
    read: &[],
    pass: &[],
    set: &[],
    set_if_filled: &[],
    keep_in_list: &[],
    proxy_options: &[],
    caches: &[],
    moves_only_online: false,
    configs: &[],
    above: &[],
    in_git: &[],
    projects: &[],
};

const fn cache(users: &'static str, own: &'static str, linked: &'static [&'static str]) -> Cache {
    Cache { users, moved_by: None, own, in_place: false, linked }
}

const fn in_place(users: &'static str, own: &'static str) -> Cache {
    Cache { users, moved_by: None, own, in_place: true, linked: &[] }
}

const fn keyed(key: &'static str, part: &'static str, cache: Cache) -> Cache {
    Cache { moved_by: Some((key, part)), ..cache }
}

const fn config(place: &'static str, format: Format) -> Config {
    Config { place, format, moved_to: None, first: None }
}

const fn moved(place: &'static str, format: Format, to: &'static str) -> Config {
    Config { moved_to: Some(to), ..config(place, format) }
}

const fn project(manifest: &'static str, format: Data, members: &'static [&'static str]) -> Project {
    Project { manifest, format, members, package: manifest, dependencies: &[], read: &[], own_copies: &[], set: &[] }
}

#[rustfmt::skip]
pub const TOOLS: &[Tool] = &[
    Tool {
        name: "system",
        set: &[("XDG_CACHE_HOME", "{cache}"), ("TMPPREFIX", "{tmp}/zsh"), ("TMUX_TMPDIR", "{tmp}"),
            ("CLAUDE_CODE_TMPDIR", "{tmp}")],
        read: &["~/.local/include", "~/.terminfo",  "~/.inputrc", "/var/cache/fontconfig"],
        above: &[".editorconfig", ".ignore", ".rgignore"],
        ..NONE
    },
    Tool {
        name: "github",
        hosts: &["github.com", "codeload.github.com", "objects.githubusercontent.com", "release-assets.githubusercontent.com"],
        pass: &["GIT_AUTHOR_NAME", "GIT_AUTHOR_EMAIL", "GIT_COMMITTER_NAME", "GIT_COMMITTER_EMAIL"],
        in_git: &["lfs"],
        ..NONE
    },
    Tool {
        name: "version managers",
        read: &[
            "$NVM_DIR/versions", "$NVM_DIR/alias", "$NVM_DIR/nvm.sh", "$NVM_DIR/nvm-exec", "$FNM_DIR", "$VOLTA_HOME",
            "$NODENV_ROOT", "$ASDF_DATA_DIR", "$ASDF_DIR", "$MISE_DATA_DIR", "$XDG_STATE_HOME/mise/trusted-configs",
            "$PYENV_ROOT", "$RBENV_ROOT", "$SDKMAN_DIR/candidates", "$RUSTUP_HOME", "~/.rvm/rubies", "~/.rvm/gems", "~/.rubies",
            "~/.tool-versions", "~/.asdfrc", "~/.nvmrc", "~/.node-version", "~/.python-version", "~/.ruby-version",
        ],
        pass: &["RUSTUP_TOOLCHAIN", "PYENV_VERSION", "NODENV_VERSION", "RBENV_VERSION", "ASDF_NODEJS_VERSION"],
        set: &[("MISE_CACHE_DIR", "{cache}/mise")],
        configs: &[config("$XDG_CONFIG_HOME/mise/config.toml", MISE), config("../mise.toml", MISE), config("../.mise.toml", MISE)],
        above: &[
            ".tool-versions", ".nvmrc", ".node-version", ".python-version", ".ruby-version", "rust-toolchain",
            "rust-toolchain.toml",
        ],
        ..NONE
    },
    Tool {
        name: "npm",
        hosts: &["registry.npmjs.org"],
        pass: &["npm_config_registry", "NPM_CONFIG_REGISTRY"],
        set: &[("npm_config_cache", "{cache}/npm")],
        caches: &[keyed("cache", "_cacache", cache("~/.npm/_cacache", "npm/_cacache", &[])), cache("$XDG_CACHE_HOME/node-gyp", "node-gyp", &["*"])],
        configs: &[config("~/.npmrc", Lines), config("$NPM_CONFIG_USERCONFIG", Lines), config("../.npmrc", Lines)],
        above: &[
            "package.json", "node_modules", "tsconfig.json", "tsconfig.base.json", ".prettierrc", ".prettierrc.json",
            "eslint.config.js", "eslint.config.mjs", ".eslintrc.json", "biome.json",
        ],
        projects: &[Project {
            read: &["package-lock.json", "yarn.lock", "bun.lock", ".pnp.cjs", ".yarn"],
            ..project("package.json", Data::Json, &["workspaces/*", "workspaces/packages/*"])
        }],
        ..NONE
    },
    Tool {
        name: "yarn",
        hosts: &["registry.yarnpkg.com", "repo.yarnpkg.com", "registry.npmjs.org"],
        pass: &["COREPACK_NPM_REGISTRY", "YARN_REGISTRY", "YARN_NPM_REGISTRY_SERVER"],
        set_if_filled: &[("COREPACK_HOME", "{cache}/node/corepack")],
        proxy_options: &[("YARN_HTTP_PROXY", "http://127.0.0.1:{port}"), ("YARN_HTTPS_PROXY", "http://127.0.0.1:{port}")],
        caches: &[
            keyed("cache-folder", "", cache("$XDG_CACHE_HOME/yarn", "yarn", &["v?/npm-*"])), cache("$COREPACK_HOME", "node/corepack", &["v?/*/*.*", "v?/@*/*/*.*"]),
            in_place("~/.yarn/berry", "yarn-berry"), in_place("$XDG_DATA_HOME/yarn/berry", "yarn-berry"),
        ],
        configs: &[
            config("~/.yarnrc", Lines), config("../.yarnrc", Lines), config("~/.yarnrc.yml", Yaml), config("../.yarnrc.yml", Yaml),
        ],
        ..NONE
    },
    Tool {
        name: "pnpm",
        hosts: &["registry.npmjs.org"],
        read: &["$PNPM_HOME"],
        // Left to itself, pnpm finds that it cannot link from its store, and makes one in the project.
        set: &[("pnpm_config_store_dir", "{place}")],
        caches: &[keyed("store-dir", "", in_place("$PNPM_HOME/store", "pnpm-store")), cache("$XDG_CACHE_HOME/pnpm", "pnpm", &[])],
        configs: &[
            Config { first: Some("store-dir={place}\n"), ..config("$XDG_CONFIG_HOME/pnpm/rc", Lines) },
            config("$XDG_CONFIG_HOME/pnpm/config.yaml", Yaml),
        ],
        projects: &[Project {
            package: "package.json",
            read: &["pnpm-lock.yaml"],
            ..project("pnpm-workspace.yaml", Data::Yaml, &["packages/*"])
        }],
        ..NONE
    },
    Tool {
        name: "bun",
        hosts: &["registry.npmjs.org"],
        read: &["$BUN_INSTALL/bin", "$BUN_INSTALL/install/global"],
        set: &[("BUN_INSTALL_CACHE_DIR", "{cache}/bun")],
        caches: &[cache("$BUN_INSTALL/install/cache", "bun", &["?*@*", "@*/*@*"])],
        configs: &[config("~/.bunfig.toml", Toml), config("$XDG_CONFIG_HOME/.bunfig.toml", Toml)],
        ..NONE
    },
    Tool {
        name: "deno",
        hosts: &["jsr.io", "npm.jsr.io", "deno.land", "registry.npmjs.org"],
        set: &[("DENO_DIR", "{cache}/deno")],
        caches: &[
            cache("$DENO_DIR/npm", "deno/npm", &["*/*/*.*.*", "*/@*/*/*.*.*"]), cache("$DENO_DIR/remote", "deno/remote", &[]),
        ],
        ..NONE
    },
    Tool {
        name: "playwright",
        hosts: &["cdn.playwright.dev", "playwright.download.prss.microsoft.com"],
        read: &["~/.cache/puppeteer", "/opt/google/chrome", "/opt/microsoft/msedge"],
        // Chromium's own sandbox cannot start inside the jail.
        set: &[("CHROME_EXTRA_FLAGS", "--no-sandbox"), ("ELECTRON_DISABLE_SANDBOX", "1")],
        set_if_filled: &[("PLAYWRIGHT_BROWSERS_PATH", "{cache}/ms-playwright")],
        caches: &[
            cache("$PLAYWRIGHT_BROWSERS_PATH", "ms-playwright", &["*-*/*"]), cache("$XDG_CACHE_HOME/Cypress", "Cypress", &["*/*"]),
        ],
        ..NONE
    },
    Tool {
        name: "pypi",
        hosts: &["pypi.org", "files.pythonhosted.org"],
        read: &[
            "$VIRTUAL_ENV/bin", "~/.local/lib", "$PIPX_HOME/venvs", "$PIPX_HOME/shared", "~/.local/pipx/venvs", "~/.local/pipx/shared",
            "$UV_PYTHON_INSTALL_DIR", "$UV_TOOL_DIR",  "$XDG_DATA_HOME/virtualenvs", "$XDG_DATA_HOME/hatch/env",
            "$XDG_DATA_HOME/pypoetry/venv", "$XDG_CONFIG_HOME/ruff", "$XDG_CONFIG_HOME/mypy", "~/.mypy.ini",
        ],
        pass: &["PIP_INDEX_URL", "PIP_EXTRA_INDEX_URL", "PIP_TRUSTED_HOST", "UV_DEFAULT_INDEX", "UV_INDEX", "UV_INDEX_URL", "UV_PYTHON"],
        set: &[("PIP_CACHE_DIR", "{cache}/pip"), ("UV_CACHE_DIR", "{cache}/uv"), ("UV_LINK_MODE", "copy")],
        caches: &[
            keyed("cache-dir", "", cache("$XDG_CACHE_HOME/pip", "pip", &[])), cache("$XDG_CACHE_HOME/uv", "uv", &[]),
            cache("$XDG_CACHE_HOME/pypoetry", "pypoetry", &["virtualenvs/*-py*"]),
            cache("$XDG_CACHE_HOME/pre-commit", "pre-commit", &["repo*"]),
        ],
        configs: &[
            config("$XDG_CONFIG_HOME/pip/pip.conf", Lines), config("~/.pip/pip.conf", Lines), config("$PIP_CONFIG_FILE", Lines),
            config("$XDG_CONFIG_HOME/uv/uv.toml", Toml), config("../uv.toml", Toml),
            config("$XDG_CONFIG_HOME/pypoetry/config.toml", Toml), config("$VIRTUAL_ENV/pip.conf", Lines),
            config("../pyproject.toml", Toml),
        ],
        above: &[ "setup.cfg", "pytest.ini", "tox.ini", "conftest.py", "ruff.toml", ".ruff.toml", "mypy.ini"],
        projects: &[Project { read: &["uv.lock", ".venv"], ..project("pyproject.toml", Data::Toml, &["tool/uv/workspace/members/*"]) }],
        ..NONE
    },
    Tool {
        name: "conda",
        hosts: &["conda.anaconda.org", "repo.anaconda.com"],
        read: &[
            "$CONDA_PREFIX/bin", "$MAMBA_ROOT_PREFIX/envs/*/bin", "~/.conda/envs/*/bin", "~/micromamba/envs/*/bin",
            "$XDG_DATA_HOME/mamba/envs/*/bin",
        ],
        pass: &["CONDA_DEFAULT_ENV"],
        set: &[("CONDA_PKGS_DIRS", "{cache}/conda")],
        configs: &[config("~/.condarc", Yaml), config("~/.mambarc", Yaml), config("$CONDA_PREFIX/.condarc", Yaml)],
        ..NONE
    },
    Tool {
        name: "cargo",
        hosts: &["index.crates.io", "static.crates.io"],
        read: &["$CARGO_HOME/bin", "$CARGO_HOME/env"],
        pass: &["RUSTFLAGS", "RUSTDOCFLAGS"],
        set_if_filled: &[("CARGO_HOME", "{cache}/cargo")],
        moves_only_online: true,
        caches: &[
            cache("$CARGO_HOME/registry/index", "cargo/registry/index", &[]), cache("$CARGO_HOME/git/db", "cargo/git/db", &[]),
            cache("$CARGO_HOME/registry/cache", "cargo/registry/cache", &[]),
            cache("$CARGO_HOME/registry/src", "cargo/registry/src", &["*/*"]),
            cache("$CARGO_HOME/git/checkouts", "cargo/git/checkouts", &["*/*"]),
        ],
        configs: &[
            moved("$CARGO_HOME/config.toml", Toml, "cargo/config.toml"), moved("$CARGO_HOME/config", Toml, "cargo/config"),
            config("../.cargo/config.toml", Toml),
        ],
        above: &["rustfmt.toml", ".rustfmt.toml", "clippy.toml", ".clippy.toml"],
        projects: &[Project {
            dependencies: &["dependencies/*/path", "dev-dependencies/*/path", "build-dependencies/*/path"],
            read: &["src", "build.rs"],
            own_copies: &["Cargo.lock"],
            set: &[("CARGO_TARGET_DIR", "{cache}/cargo-target")],
            ..project("Cargo.toml", Data::Toml, &["workspace/members/*", "workspace/dependencies/*/path", "dependencies/*/path"])
        }],
        ..NONE
    },
    Tool {
        name: "go",
        hosts: &["proxy.golang.org", "sum.golang.org"],
        read: &["$GOROOT", "$GOPATH/bin"],
        pass: &["GOPROXY", "GONOPROXY", "GOPRIVATE", "GOSUMDB", "GONOSUMDB", "GOINSECURE", "GOFLAGS", "GOTOOLCHAIN", "CGO_ENABLED"],
        set: &[("GOCACHE", "{cache}/go-build")],
        set_if_filled: &[("GOPATH", "{cache}/go"), ("GOMODCACHE", "{cache}/go/pkg/mod")],
        caches: &[
            cache("$GOMODCACHE/cache/download", "go/pkg/mod/cache/download", &[]), cache("$GOPATH/pkg/sumdb", "go/pkg/sumdb", &[]),
        ],
        configs: &[config("$XDG_CONFIG_HOME/go/env", Lines)],
        above: &["go.mod", "go.sum"],
        ..NONE
    },
    Tool {
        name: "maven",
        hosts: &["repo.maven.apache.org", "repo1.maven.org"],
        read: &["$JAVA_HOME", "$MAVEN_HOME/bin", "$MAVEN_HOME/boot", "$MAVEN_HOME/lib", "~/.m2/wrapper", "~/.m2/toolchains.xml"],
        // Java reads neither TMPDIR, nor HOME, nor the proxy's variables.
        set: &[("JAVA_TOOL_OPTIONS", "-Djava.io.tmpdir=\"{tmp}\" -Duser.home=\"{home}\"")],
        proxy_options: &[(
            "JAVA_TOOL_OPTIONS",
            " -Dhttp.proxyHost=127.0.0.1 -Dhttp.proxyPort={port} -Dhttps.proxyHost=127.0.0.1 -Dhttps.proxyPort={port} \
             -Dhttp.nonProxyHosts=localhost|127.*|[::1] -Daether.connector.http.useSystemProperties=true",
        )],
        caches: &[keyed("localRepository", "", in_place("~/.m2/repository", "maven"))],
        configs: &[config("~/.m2/settings.xml", Xml)],
        above: &["pom.xml"],
        ..NONE
    },
    Tool {
        name: "gradle",
        hosts: &["plugins.gradle.org", "plugins-artifacts.gradle.org", "services.gradle.org", "repo.maven.apache.org"],
        read: &["$GRADLE_HOME", "$ANDROID_HOME"],
        set: &[("GRADLE_USER_HOME", "{cache}/gradle")],
        caches: &[
            cache("$GRADLE_USER_HOME/caches/modules-2", "gradle/caches/modules-2", &[]),
            cache("$GRADLE_USER_HOME/wrapper/dists", "gradle/wrapper/dists", &["*/*/*"]),
            cache("$GRADLE_USER_HOME/jdks", "gradle/jdks", &["*"]),
        ],
        // Builds give their passwords any name.
        configs: &[moved("$GRADLE_USER_HOME/gradle.properties", Only(&["org.gradle.", "kotlin.", "android."]), "gradle/gradle.properties")],
        ..NONE
    },
    Tool {
        name: "rubygems",
        hosts: &["rubygems.org", "index.rubygems.org"],
        read: &[
            "$GEM_HOME/bin", "$GEM_HOME/bundler", "$GEM_HOME/cache", "$GEM_HOME/extensions", "$GEM_HOME/gems", "$GEM_HOME/plugins",
            "$GEM_HOME/specifications", "~/.gem/ruby", "$XDG_DATA_HOME/gem/ruby",
        ],
        set: &[("GEM_HOME", "{cache}/gem"), ("GEM_SPEC_CACHE", "{cache}/gem-specs"), ("BUNDLE_USER_CACHE", "{cache}/bundle")],
        keep_in_list: &[("GEM_PATH", "GEM_HOME")],
        configs: &[config("~/.gemrc", Yaml), config("~/.bundle/config", Yaml)],
        above: &[".rubocop.yml"],
        ..NONE
    },
    Tool {
        name: "nuget",
        hosts: &["api.nuget.org", "globalcdn.nuget.org"],
        read: &["~/.dotnet/tools", "$DOTNET_ROOT/host", "$DOTNET_ROOT/packs", "$DOTNET_ROOT/sdk", "$DOTNET_ROOT/sdk-manifests", "$DOTNET_ROOT/shared"],
        set: &[("DOTNET_CLI_TELEMETRY_OPTOUT", "1"), ("DOTNET_NOLOGO", "1"), ("NUGET_HTTP_CACHE_PATH", "{cache}/nuget-http")],
        caches: &[in_place("$NUGET_PACKAGES", "nuget")],
        configs: &[config("~/.nuget/NuGet/NuGet.Config", Xml), config("../nuget.config", Xml), config("../NuGet.Config", Xml)],
        above: &["global.json", "Directory.Build.props", "Directory.Build.targets", "Directory.Packages.props"],
        ..NONE
    },
    Tool {
        name: "c",
        pass: &["CC", "CXX", "CFLAGS", "CXXFLAGS", "CPPFLAGS", "LDFLAGS", "PKG_CONFIG_PATH", "CMAKE_PREFIX_PATH", "CMAKE_GENERATOR"],
        set: &[("CCACHE_DIR", "{cache}/ccache")],
        configs: &[
            moved("$XDG_CONFIG_HOME/ccache/ccache.conf", Lines, "ccache/ccache.conf"),
            moved("~/.ccache/ccache.conf", Lines, "ccache/ccache.conf"),
        ],
        above: &[".clang-format", ".clang-tidy"],
        ..NONE
    },
    Tool {
        name: "composer",
        hosts: &["repo.packagist.org", "api.github.com", "codeload.github.com"],
        set: &[("COMPOSER_CACHE_DIR", "{cache}/composer")],
        caches: &[cache("$XDG_CACHE_HOME/composer", "composer", &[]), cache("~/.composer/cache", "composer", &[])],
        configs: &[config("$XDG_CONFIG_HOME/composer/config.json", Json), config("~/.composer/config.json", Json)],
        ..NONE
    },
];
