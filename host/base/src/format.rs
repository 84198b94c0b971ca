//! The version check of stored JSON. It comes before the parse, since a newer file may have any shape.

use serde::Deserialize;
use serde::de::DeserializeOwned;
use std::io;
use std::path::Path;

/// It travels inside an [`io::Error`].
#[derive(Debug, thiserror::Error)]
#[error("it has version {found} and this bridge-host reads {known}, so upgrade bridge-host")]
pub struct Newer {
    pub found: u64,
    pub known: u32,
}

pub fn check(found: u64, known: u32) -> io::Result<()> {
    if found > known.into() { Err(io::Error::other(Newer { found, known })) } else { Ok(()) }
}

pub fn is_newer(error: &io::Error) -> bool {
    error.get_ref().is_some_and(|inner| inner.is::<Newer>())
}

/// Refuses an object whose `version` is above `known`. What has no `version` is of version 1.
pub fn parse<T: DeserializeOwned>(bytes: &[u8], known: u32) -> io::Result<T> {
    #[derive(Deserialize)]
    struct Versioned {
        version: u64,
    }
    if let (true, Ok(Versioned { version })) =
        (bytes.trim_ascii_start().starts_with(b"{"), serde_json::from_slice(bytes))
    {
        check(version, known)?;
    }
    Ok(serde_json::from_slice(bytes)?)
}

pub fn read<T: DeserializeOwned>(path: &Path, known: u32) -> io::Result<T> {
    parse(&std::fs::read(path)?, known)
}

/// None if the file is missing or damaged, so that a newer one is the only error.
pub fn read_if_whole<T: DeserializeOwned>(path: &Path, known: u32) -> io::Result<Option<T>> {
    read(path, known).map(Some).or_else(|error| if is_newer(&error) { Err(error) } else { Ok(None) })
}
