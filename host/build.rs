//! Embeds the files of a new adapter's crate, and tunes the link.

#![allow(clippy::disallowed_methods, reason = "cargo speaks to a build script through variables")]

use std::error::Error;
use std::path::{Path, PathBuf};
use std::{env, fs, io};

fn main() {
    // Each run starts the binary anew, and this spares it reading over a megabyte of relocations.
    if loader_takes_packed_relocations() {
        println!("cargo::rustc-link-arg-bins=-Wl,-z,pack-relative-relocs");
    }
    if let Err(error) = embed() {
        println!("cargo::error={error}");
    }
}

/// glibc does since 2.36. Only a build for this very machine can ask.
fn loader_takes_packed_relocations() -> bool {
    let asked = std::process::Command::new("getconf").arg("GNU_LIBC_VERSION").output();
    let minor = asked
        .ok()
        .and_then(|it| String::from_utf8(it.stdout).ok()?.trim().strip_prefix("glibc 2.")?.parse::<u32>().ok());
    minor >= Some(36) && env::var("HOST") == env::var("TARGET")
}

fn embed() -> Result<(), Box<dyn Error>> {
    let root = Path::new(&env::var("CARGO_MANIFEST_DIR")?).join("..").canonicalize()?;
    let out = PathBuf::from(env::var("OUT_DIR")?);
    for input in ["sdk", "wit", "Cargo.lock"] {
        println!("cargo::rerun-if-changed={}", root.join(input).display());
    }
    embed_new_crate(&root, &out)
}

/// What `adapter new` writes.
fn embed_new_crate(root: &Path, out: &Path) -> Result<(), Box<dyn Error>> {
    let sdk = ["Cargo.lock", "sdk/Cargo.toml", "sdk/src", "wit"].map(|path| (PathBuf::from(path), root.join(path)));
    let licences = ["LICENSE-APACHE", "LICENSE-MIT"].map(|name| (Path::new("sdk").join(name), root.join(name)));
    let sdk = sdk.iter().chain(&licences).map(|(name, path)| rows(name, path)).collect::<io::Result<String>>()?;
    fs::write(out.join("sdk.rs"), format!("&[\n{sdk}]"))?;
    let scaffold = rows("".as_ref(), &root.join("sdk/scaffold"))?;
    Ok(fs::write(out.join("scaffold.rs"), format!("&[\n{scaffold}]"))?)
}

/// A row of a table for each file at or below `path`.
fn rows(name: &Path, path: &Path) -> io::Result<String> {
    if !path.is_dir() {
        return Ok(format!("    ({name:?}, include_str!({path:?})),\n"));
    }
    let mut below = fs::read_dir(path)?.map(|entry| Ok(entry?.file_name())).collect::<io::Result<Vec<_>>>()?;
    // Editors and file managers leave hidden files about.
    below.retain(|file| !file.as_encoded_bytes().starts_with(b"."));
    below.sort();
    below.iter().map(|file| rows(&name.join(file), &path.join(file))).collect()
}
