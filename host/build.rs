//! Compiles `adapters/*` to components and embeds them.

#[path = "src/adapter/pack.rs"]
mod pack;

use std::error::Error;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

const TARGET: &str = "wasm32-unknown-unknown";

fn main() {
    if let Err(error) = embed_adapters() {
        println!("cargo::error={error}");
    }
}

fn embed_adapters() -> Result<(), Box<dyn Error>> {
    let root = Path::new(&env::var("CARGO_MANIFEST_DIR")?).join("..").canonicalize()?;
    let out = PathBuf::from(env::var("OUT_DIR")?);
    for input in ["adapters", "sdk", "wit", "Cargo.lock", "Cargo.toml"] {
        println!("cargo::rerun-if-changed={}", root.join(input).display());
    }
    let mut names: Vec<String> = fs::read_dir(root.join("adapters"))?
        .flatten()
        .filter(|entry| entry.path().join("adapter.toml").exists())
        .filter_map(|entry| entry.file_name().into_string().ok())
        .collect();
    names.sort();

    // OUT_DIR is <target>/<profile>/build/<crate>/out. All profiles share one build of the adapters.
    let target_dir = out.ancestors().nth(4).unwrap_or(&out).join("adapters");
    let (cargo, rustc) = toolchain()?;
    println!("cargo::rustc-env=ADAPTER_CARGO={}", cargo.display());
    println!("cargo::rustc-env=ADAPTER_RUSTC={}", rustc.display());
    let mut build = Command::new(cargo);
    build.current_dir(&root).args(["build", "--locked", "--profile", "adapter", "--target", TARGET, "--target-dir"]);
    build.arg(&target_dir).args(names.iter().map(|name| format!("--package=adapter-{name}")));
    build.env("RUSTC", rustc).env("CARGO_ENCODED_RUSTFLAGS", remapped_paths(&root));
    build.env_remove("RUSTC_WORKSPACE_WRAPPER").env_remove("CARGO_BUILD_TARGET");
    if !build.status()?.success() {
        return Err("the built-in adapters did not compile; the compiler's messages follow".into());
    }

    let mut table = String::from("&[\n");
    for name in names {
        let module = fs::read(target_dir.join(TARGET).join(format!("adapter/adapter_{name}.wasm")))?;
        let manifest = fs::read_to_string(root.join("adapters").join(&name).join("adapter.toml"))?;
        let file = out.join(format!("{name}.wasm"));
        fs::write(&file, pack::pack(&module, &manifest)?)?;
        table += &format!("    ({name:?}, include_bytes!({file:?})),\n");
    }
    Ok(fs::write(out.join("builtin.rs"), table + "]")?)
}

/// Keeps the builder's folders out of the adapters, so that their digests are the same anywhere.
fn remapped_paths(root: &Path) -> String {
    let cargo_home = env::var_os("CARGO_HOME").map(PathBuf::from).unwrap_or_else(|| home().join(".cargo"));
    format!("--remap-path-prefix={}=/cargo\x1f--remap-path-prefix={}=/src", cargo_home.display(), root.display())
}

fn home() -> PathBuf {
    env::home_dir().unwrap_or_default()
}

/// The toolchain in use if it has the target, else the one that `scripts/wasm-target` installs.
fn toolchain() -> Result<(PathBuf, PathBuf), Box<dyn Error>> {
    let cache = env::var_os("XDG_CACHE_HOME").map(PathBuf::from).unwrap_or_else(|| home().join(".cache"));
    let spare = cache.join("bridge-host-build/rust-wasm/bin");
    let has_target = |rustc: &Path| {
        let output = Command::new(rustc).args(["--print", "target-libdir", "--target", TARGET]).output();
        output.is_ok_and(|output| Path::new(String::from_utf8_lossy(&output.stdout).trim()).is_dir())
    };
    [(env::var("CARGO")?.into(), env::var("RUSTC")?.into()), (spare.join("cargo"), spare.join("rustc"))]
        .into_iter()
        .find(|(_, rustc): &(PathBuf, PathBuf)| has_target(rustc))
        .ok_or_else(|| format!("the adapters need the {TARGET} target: run `rustup target add {TARGET}`").into())
}
