//! Finds a Rust that compiles adapters. The build scripts and `adapter build` share this file.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::Command;

pub const TARGET: &str = "wasm32-unknown-unknown";

/// Looks up a variable.
pub type Variables<'a> = &'a dyn Fn(&str) -> Option<OsString>;

pub struct Toolchain {
    pub cargo: PathBuf,
    pub rustc: PathBuf,
}

impl Toolchain {
    /// The toolchain in use in `folder` if it has the target, else the one that `scripts/wasm-target` installs.
    pub fn find(folder: &Path, env: Variables<'_>) -> Option<Self> {
        let named = |variable, usual: &str| env(variable).map_or_else(|| usual.into(), PathBuf::from);
        let spare = below_home(env, "XDG_CACHE_HOME", ".cache").join("bridge-host-build/rust-wasm/bin");
        let usual = Self { cargo: named("CARGO", "cargo"), rustc: named("RUSTC", "rustc") };
        [usual, Self { cargo: spare.join("cargo"), rustc: spare.join("rustc") }].into_iter().find(|toolchain| {
            let mut rustc = Command::new(&toolchain.rustc);
            let output = rustc.current_dir(folder).args(["--print", "target-libdir", "--target", TARGET]).output();
            output.is_ok_and(|output| Path::new(String::from_utf8_lossy(&output.stdout).trim()).is_dir())
        })
    }

    pub fn build(&self, folder: &Path) -> Command {
        let mut cargo = Command::new(&self.cargo);
        cargo.current_dir(folder).args(["build", "--target", TARGET]).env("RUSTC", &self.rustc);
        cargo.env_remove("RUSTC_WORKSPACE_WRAPPER").env_remove("CARGO_BUILD_TARGET");
        cargo
    }
}

/// The flag that keeps the builder's home out of an adapter.
pub fn hide_cargo_home(env: Variables<'_>) -> String {
    format!("--remap-path-prefix={}=/cargo", below_home(env, "CARGO_HOME", ".cargo").display())
}

fn below_home(env: Variables<'_>, variable: &str, usual: &str) -> PathBuf {
    env(variable).map_or_else(|| PathBuf::from(env("HOME").unwrap_or_default()).join(usual), PathBuf::from)
}
