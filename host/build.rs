//! Compiles `adapters/*` to components and embeds them, with the files of a new adapter's crate.

#[path = "src/adapter/pack.rs"]
mod pack;
#[path = "src/adapter/toolchain.rs"]
mod toolchain;

use sha2::{Digest, Sha256};
use std::error::Error;
use std::path::{Path, PathBuf};
use std::{env, fs, io};
use toolchain::{TARGET, Toolchain};

fn main() {
    if let Err(error) = embed() {
        println!("cargo::error={error}");
    }
}

fn embed() -> Result<(), Box<dyn Error>> {
    let root = Path::new(&env::var("CARGO_MANIFEST_DIR")?).join("..").canonicalize()?;
    let out = PathBuf::from(env::var("OUT_DIR")?);
    for input in ["adapters", "sdk", "wit", "host/scaffold", "Cargo.lock", "Cargo.toml"] {
        println!("cargo::rerun-if-changed={}", root.join(input).display());
    }
    embed_new_crate(&root, &out)?;
    embed_adapters(&root, &out)
}

fn embed_adapters(root: &Path, out: &Path) -> Result<(), Box<dyn Error>> {
    let mut names: Vec<String> = fs::read_dir(root.join("adapters"))?
        .flatten()
        .filter(|entry| entry.path().join("adapter.toml").exists())
        .filter_map(|entry| entry.file_name().into_string().ok())
        .collect();
    names.sort();

    // OUT_DIR is <target>/<profile>/build/<crate>/out. All profiles share one build of the adapters.
    let target_dir = out.ancestors().nth(4).unwrap_or(out).join("adapters");
    let toolchain = Toolchain::find(root)
        .ok_or_else(|| format!("the adapters need the {TARGET} target: run `rustup target add {TARGET}`"))?;
    println!("cargo::rustc-env=ADAPTER_CARGO={}", toolchain.cargo.display());
    println!("cargo::rustc-env=ADAPTER_RUSTC={}", toolchain.rustc.display());
    let mut build = toolchain.build(root);
    build.args(["--locked", "--profile", "adapter", "--target-dir"]);
    build.arg(&target_dir).args(names.iter().map(|name| format!("--package=adapter-{name}")));
    // With the builder's folders kept out of the adapters, their digests are the same anywhere.
    let hide_root = format!("--remap-path-prefix={}=/src", root.display());
    let simd = "-Ctarget-feature=+simd128".into();
    build.env("CARGO_ENCODED_RUSTFLAGS", [toolchain::hide_cargo_home(), hide_root, simd].join("\x1f"));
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

/// What `adapter new` writes.
fn embed_new_crate(root: &Path, out: &Path) -> Result<(), Box<dyn Error>> {
    let sdk = ["Cargo.lock", "sdk/Cargo.toml", "sdk/src", "wit"].map(|path| (PathBuf::from(path), root.join(path)));
    let licences = ["LICENSE-APACHE", "LICENSE-MIT"].map(|name| (Path::new("sdk").join(name), root.join(name)));
    let sdk = sdk.iter().chain(&licences).map(|(name, path)| rows(name, path)).collect::<io::Result<String>>()?;
    fs::write(out.join("sdk.rs"), format!("&[\n{sdk}]"))?;
    let scaffold = rows("".as_ref(), &root.join("host/scaffold"))?;
    Ok(fs::write(out.join("scaffold.rs"), format!("&[\n{scaffold}]"))?)
}

/// A row of a table for each file at or below `path`.
fn rows(name: &Path, path: &Path) -> io::Result<String> {
    if !path.is_dir() {
        return Ok(format!("    ({name:?}, include_str!({path:?})),\n"));
    }
    let mut below: Vec<_> = fs::read_dir(path)?.flatten().map(|entry| entry.file_name()).collect();
    // Editors and file managers leave hidden files about.
    below.retain(|file| !file.as_encoded_bytes().starts_with(b"."));
    below.sort();
    below.iter().map(|file| rows(&name.join(file), &path.join(file))).collect()
}
