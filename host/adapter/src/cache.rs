//! Compiled components on disk. They are native code, so the cache is used only if it is ours alone.

use bridge_base::{files, text};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::Read;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use wasmtime::Engine;
use wasmtime::component::Component;

const CHECKSUM: usize = 64;

/// A cache that is missing, damaged or not private costs time and nothing else.
pub fn component(engine: &Engine, bytes: &[u8], digest: &str, cache: &Path) -> wasmtime::Result<Component> {
    let mut engine_key = DefaultHasher::new();
    engine.precompile_compatibility_hash().hash(&mut engine_key);
    let folder = cache.join("compiled");
    let path = folder.join(format!("{}-{:016x}", digest.replace(':', "-"), engine_key.finish()));
    let usable = files::private_dir(&folder).and_then(|()| folder.symlink_metadata()).is_ok_and(|it| is_private(&it));
    if let Some(component) = usable.then(|| load(engine, &path)).flatten() {
        return Ok(component);
    }
    let component = Component::from_binary(engine, bytes)?;
    if usable {
        let code = component.serialize()?;
        if let Err(error) = files::replace(&path, &[&code, text::sha256(&code).as_bytes()].concat()) {
            tracing::warn!("cannot cache the compiled adapter in {}: {error}", folder.display());
        }
    }
    Ok(component)
}

fn is_private(found: &std::fs::Metadata) -> bool {
    found.uid() == rustix::process::geteuid().as_raw() && found.mode() & 0o077 == 0
}

fn load(engine: &Engine, path: &Path) -> Option<Component> {
    let mut file = files::private().read(true).open(path).ok()?;
    file.metadata().ok().filter(is_private)?;
    let mut bytes = Vec::new();
    file.read_to_end(&mut bytes).ok()?;
    let (code, checksum) = bytes.split_at_checked(bytes.len().checked_sub(CHECKSUM)?)?;
    if text::sha256(code).as_bytes() != checksum {
        return None;
    }
    #[allow(unsafe_code, reason = "loading native code cannot be made safe by a type")]
    // SAFETY: these bytes are whole and came from `serialize`: only this user can write the file,
    // and no confined child has a grant on its folder.
    unsafe { Component::deserialize(engine, code) }.ok()
}
