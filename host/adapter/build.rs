//! Compiles `adapters/*` to components and embeds them.

#![allow(clippy::disallowed_methods, reason = "cargo speaks to a build script through variables")]

#[path = "src/pack.rs"]
mod pack;

mod toolchain;

use sha2::{Digest, Sha256};
use std::error::Error;
use std::path::{Path, PathBuf};
use std::{env, fs};
use toolchain::{TARGET, Toolchain};

fn main() {
    if let Err(error) = embed() {
        println!("cargo::error={error}");
    }
}

fn embed() -> Result<(), Box<dyn Error>> {
    let root = Path::new(&env::var("CARGO_MANIFEST_DIR")?).join("../..").canonicalize()?;
    let out = PathBuf::from(env::var("OUT_DIR")?);
    for input in ["adapters", "sdk", "wit", "Cargo.lock", "Cargo.toml"] {
        println!("cargo::rerun-if-changed={}", root.join(input).display());
    }

    embed_adapters(&root, &out)
}

fn embed_adapters(root: &Path, out: &Path) -> Result<(), Box<dyn Error>> {
    let mut names = Vec::new();
    for entry in fs::read_dir(root.join("adapters"))? {
        let entry = entry?;
        names.extend(entry.file_name().into_string().ok().filter(|_| entry.path().join("adapter.toml").exists()));
    }
    names.sort();

    // OUT_DIR is <target>/<profile>/build/<crate>/out. All profiles share one build of the adapters.
    let target_dir = out.ancestors().nth(4).unwrap_or(out).join("adapters");
    let toolchain = Toolchain::find(root, &|name| env::var_os(name))
        .ok_or_else(|| format!("the adapters need the {TARGET} target: run `rustup target add {TARGET}`"))?;
    fs::write(out.join("toolchain.rs"), format!("{:?}", (&toolchain.cargo, &toolchain.rustc)))?;
    let mut build = toolchain.build(root);
    build.args(["--locked", "--profile", "adapter", "--target-dir"]);
    build.arg(&target_dir).args(names.iter().map(|name| format!("--package=adapter-{name}")));
    // With the builder's folders kept out of the adapters, their digests are the same anywhere.
    let hide_root = format!("--remap-path-prefix={}=/src", root.display());
    let simd = "-Ctarget-feature=+simd128".into();
    build.env(
        "CARGO_ENCODED_RUSTFLAGS",
        [toolchain::hide_cargo_home(&|name| env::var_os(name)), hide_root, simd].join("\x1f"),
    );
    if !build.status()?.success() {
        return Err("the built-in adapters did not compile; the compiler's messages follow".into());
    }

    embed_components(&names, &target_dir.join(TARGET).join("adapter"), root, out)
}

/// With them go their digests and what they protect, which each start and each run would otherwise work out again.
fn embed_components(names: &[String], modules: &Path, root: &Path, out: &Path) -> Result<(), Box<dyn Error>> {
    let (mut table, mut digests, mut protected) = (String::new(), Vec::new(), Vec::new());
    for name in names {
        let module = fs::read(modules.join(format!("adapter_{name}.wasm")))?;
        let manifest = fs::read_to_string(root.join("adapters").join(name).join("adapter.toml"))?;
        let file = out.join(format!("{name}.wasm"));
        let component = pack::pack(&module, &manifest)?;
        fs::write(&file, &component)?;
        table += &format!("    ({name:?}, include_bytes!({file:?})),\n");
        digests.push((name, format!("sha256:{}", hex::encode(Sha256::digest(&component)))));
        if let Some(paths) = manifest.parse::<toml::Table>()?.remove("workspace_protected") {
            protected.extend(paths.try_into::<Vec<String>>()?);
        }
    }
    fs::write(out.join("digests.rs"), format!("&{digests:?}"))?;
    fs::write(out.join("protected.rs"), format!("&{protected:?}"))?;
    Ok(fs::write(out.join("builtin.rs"), format!("&[\n{table}]"))?)
}
