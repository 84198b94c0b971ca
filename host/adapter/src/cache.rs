//! Compiled components on disk. They are native code, so the cache is used only if it is ours alone.

use bridge_base::files;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::Read;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use wasmtime::Engine;
use wasmtime::component::Component;

/// It finds damage. What keeps others from forging a file is that they cannot write it.
fn checksum(code: &[u8]) -> [u8; 4] {
    crc32fast::hash(code).to_le_bytes()
}

/// A cache that is missing, damaged or not private costs time and nothing else.
pub fn component(engine: &Engine, bytes: &[u8], digest: &str, cache: &Path) -> wasmtime::Result<Component> {
    let mut engine_key = DefaultHasher::new();
    engine.precompile_compatibility_hash().hash(&mut engine_key);
    let folder = cache.join("compiled");
    let path = folder.join(format!("{}-{:016x}.crc", digest.replace(':', "-"), engine_key.finish()));
    let usable = files::private_dir(&folder).and_then(|()| folder.symlink_metadata()).is_ok_and(|it| is_private(&it));
    if let Some(component) = usable.then(|| load(engine, &path)).flatten() {
        return Ok(component);
    }
    let component = Component::from_binary(engine, bytes)?;
    if usable {
        let code = component.serialize()?;
        if let Err(error) = files::replace(&path, &[code.as_slice(), &checksum(&code)].concat()) {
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
    let (code, stored) = bytes.split_last_chunk()?;
    if checksum(code) != *stored {
        return None;
    }
    #[allow(unsafe_code, reason = "loading native code cannot be made safe by a type")]
    // SAFETY: these bytes are whole and came from `serialize`: only this user can write the file,
    // and no confined child has a grant on its folder.
    unsafe { Component::deserialize(engine, code) }.ok()
}
