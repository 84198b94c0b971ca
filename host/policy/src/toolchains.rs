//! The paths that a run must read in order to use a program's installation and the user's usual toolchains.
//!
//! These are only candidates. Each still has to pass the refusal list.

use crate::Places;
use bridge_base::{files, paths};
use std::path::{Path, PathBuf};

/// For each toolchain: the variable that moves it, its default place below the home folder, and the parts to grant (""
/// grants all of it).
const TOOLCHAINS: &[(&str, &str, &[&str])] = &[
    ("CARGO_HOME", ".cargo", &["bin", "registry", "git", "env"]),
    ("RUSTUP_HOME", ".rustup", &[""]),
    ("NVM_DIR", ".nvm", &["versions", "alias"]),
    ("FNM_DIR", ".local/share/fnm", &[""]),
    ("VOLTA_HOME", ".volta", &[""]),
    ("ASDF_DATA_DIR", ".asdf", &[""]),
    ("MISE_DATA_DIR", ".local/share/mise", &[""]),
    ("NODENV_ROOT", ".nodenv", &[""]),
    ("PNPM_HOME", ".local/share/pnpm", &[""]),
    ("BUN_INSTALL", ".bun", &["bin", "install/global"]),
    ("COREPACK_HOME", ".cache/node/corepack", &[""]),
    ("PYENV_ROOT", ".pyenv", &[""]),
    ("PIPX_HOME", ".local/share/pipx", &["venvs", "shared"]),
    ("UV_PYTHON_INSTALL_DIR", ".local/share/uv/python", &[""]),
    ("UV_TOOL_DIR", ".local/share/uv/tools", &[""]),
    ("RBENV_ROOT", ".rbenv", &[""]),
    ("GOPATH", "go", &["bin", "pkg"]),
    ("SDKMAN_DIR", ".sdkman", &["candidates"]),
];

/// Variables that name the root of an installation.
const ROOTS: &[&str] = &["ASDF_DIR", "GOROOT", "JAVA_HOME", "VIRTUAL_ENV", "CONDA_PREFIX"];
/// Variables that pick a toolchain's version.
const SELECTORS: &[&str] =
    &["RUSTUP_TOOLCHAIN", "PYENV_VERSION", "NODENV_VERSION", "RBENV_VERSION", "ASDF_NODEJS_VERSION"];

#[rustfmt::skip]
const IN_HOME: &[&str] = &[
    ".tool-versions", ".asdfrc", ".nvmrc", ".node-version", ".python-version", ".local/lib", ".local/pipx/venvs",
    ".local/pipx/shared", ".m2/repository",
];

/// The parts of an installation beside its `bin`. `etc` is left out, since registry tokens are kept there.
const PREFIX_PARTS: &[&str] = &["lib", "lib64", "libexec", "include", "share", "ssl", "pyvenv.cfg"];

/// The variables that move a toolchain. Unlike `ROOTS` and `SELECTORS`, they are the same in every project.
pub fn homes() -> impl Iterator<Item = &'static str> {
    TOOLCHAINS.iter().map(|(variable, ..)| *variable)
}

pub fn variables() -> impl Iterator<Item = &'static str> {
    homes().chain(ROOTS.iter().chain(SELECTORS).copied())
}

pub fn usual(Places { home, env, .. }: &Places) -> Vec<PathBuf> {
    let root = |variable: &str, default: &str| env.path(variable).unwrap_or(home.join(default));
    let mut found: Vec<_> = IN_HOME.iter().map(|name| home.join(name)).collect();
    for (variable, default, parts) in TOOLCHAINS {
        found.extend(parts.iter().map(|part| root(variable, default).join(part).components().collect::<PathBuf>()));
    }
    found.extend(ROOTS.iter().filter_map(|variable| env.path(variable)));

    // cargo and mise fail on a config that they cannot read, so each config is granted unless it holds a secret.
    let (cargo, mise) = (root("CARGO_HOME", ".cargo"), root("XDG_CONFIG_HOME", ".config").join("mise"));
    let configs = [cargo.join("config.toml"), cargo.join("config"), mise.join("config.toml")];
    found.extend(
        configs.into_iter().filter(|config| files::small_text(config).is_some_and(|text| !holds_secret(&text))),
    );
    found
}

fn holds_secret(config: &str) -> bool {
    config.lines().filter_map(|line| line.split_once('=')).any(|(key, _)| {
        let key = key.trim().to_ascii_lowercase();
        !key.starts_with('#') && ["token", "key", "secret", "password"].iter().any(|word| key.ends_with(word))
    })
}

/// A folder of programs, and the installation around it.
pub fn around_folder(folder: &Path, home: &Path) -> Vec<PathBuf> {
    let mut found = vec![folder.to_owned()];
    let Some(prefix) =
        folder.parent().filter(|prefix| *prefix != home && *prefix != paths::resolve(&home.join(".local")))
    else {
        return found;
    };
    if folder.ends_with("shims") {
        found.extend(["bin", "libexec", "plugins", "installs", "versions", "version"].map(|part| prefix.join(part)));
    } else if folder.ends_with(".bin") && prefix.ends_with("node_modules") {
        found.push(prefix.to_owned());
    } else if folder.ends_with("bin") {
        found.extend(PREFIX_PARTS.iter().map(|part| prefix.join(part)));
    }
    found
}

/// An executable or script, and the tree that it was installed with.
pub fn around_file(file: &Path, home: &Path) -> Vec<PathBuf> {
    let real = paths::resolve(file);
    let mut found = vec![real.clone()];
    // npm hoists dependencies, so the outermost `node_modules` is needed. A linked package is in no `node_modules`, and
    // its own folder is used.
    let packages = real.ancestors().filter(|folder| folder.ends_with("node_modules")).last();
    let script = real.extension().is_some_and(|it| it == "js" || it == "mjs" || it == "cjs");
    let linked = || real.ancestors().skip(1).take(3).find(|folder| script && folder.join("package.json").is_file());
    found.extend(packages.or_else(linked).map(Path::to_owned));
    // A virtual environment's python is a link to another installation, so both installations are needed.
    for folder in [file.parent().map(paths::resolve), real.parent().map(Path::to_owned)].into_iter().flatten() {
        if folder.ends_with("bin") || folder.ends_with("shims") {
            found.extend(around_folder(&folder, home));
        }
    }
    found
}

/// The base interpreter of a virtual environment.
pub fn base_python(pyvenv: &Path) -> Option<PathBuf> {
    let text = files::small_text(pyvenv)?;
    let home = text.lines().filter_map(|line| line.split_once('=')).find(|(key, _)| key.trim() == "home")?;
    Some(PathBuf::from(home.1.trim())).filter(|folder| folder.is_absolute() && folder.ends_with("bin"))
}
