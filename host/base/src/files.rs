//! File operations that several modules share. All that the host makes is for its owner alone.

use crate::failure::Result;
use serde::Serialize;
use serde::de::DeserializeOwned;
use std::fs::{self, DirBuilder, File, OpenOptions};
use std::io::{self, Read, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt, PermissionsExt};
use std::path::Path;

pub fn private_dir(path: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(path)
}

/// Makes the folder, and tries a file in it that leaves no trace.
pub fn check_writable(folder: &Path) -> io::Result<()> {
    private_dir(folder).and_then(|()| tempfile::tempfile_in(folder)).map(drop)
}

/// Options that make an owner-only file, follow no final link and never wait on a FIFO.
pub fn private() -> OpenOptions {
    let flags = rustix::fs::OFlags::NOFOLLOW | rustix::fs::OFlags::NONBLOCK;
    let mut options = OpenOptions::new();
    options.mode(0o600).custom_flags(flags.bits() as i32);
    options
}

/// Takes an exclusive lock on `path`, which lasts until the file is dropped.
pub fn lock(path: &Path) -> io::Result<File> {
    let file = private().append(true).create(true).open(path)?;
    file.lock()?;
    Ok(file)
}

/// Readers see the old content or the new, never a part.
pub fn replace(path: &Path, content: &[u8]) -> io::Result<()> {
    let mut file = tempfile::NamedTempFile::new_in(path.parent().unwrap_or(path))?;
    file.write_all(content)?;
    file.persist(path).map(drop).map_err(|error| error.error)
}

pub fn write_json(path: &Path, value: &impl Serialize) -> io::Result<()> {
    replace(path, &serde_json::to_vec(value)?)
}

pub fn read_json<T: DeserializeOwned>(path: &Path) -> io::Result<T> {
    Ok(serde_json::from_slice(&fs::read(path)?)?)
}

/// Fails with `FileTooLarge` rather than read more than `limit` bytes.
pub fn read_at_most(reader: impl Read, limit: u64) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    reader.take(limit.saturating_add(1)).read_to_end(&mut bytes)?;
    if bytes.len() as u64 > limit { Err(io::ErrorKind::FileTooLarge.into()) } else { Ok(bytes) }
}

/// Reads a small regular file that someone else may have put there, or nothing.
pub fn small_text(path: &Path) -> Option<String> {
    unlinked_text(&path.canonicalize().ok()?)
}

/// As [`small_text`], unless there is a link on the way.
pub fn unlinked_text(path: &Path) -> Option<String> {
    let file = private().read(true).open(path.canonicalize().ok().filter(|real| real == path)?).ok()?;
    file.metadata().ok().filter(fs::Metadata::is_file)?;
    Some(String::from_utf8_lossy(&read_at_most(file, 1 << 20).ok()?).into_owned())
}

/// A file of settings, as an editor may have saved it. None if there is no such file, but a link that leads nowhere is an
/// error: what it stood for may be on a disk that is not mounted.
pub fn typed_text(path: &Path) -> Result<Option<String>, String> {
    match File::open(path).and_then(|file| read_at_most(file, 16 << 20)) {
        Ok(bytes) => crate::text::decode(&bytes).map(Some).ok_or_else(|| "it is not UTF-8; save it as that".into()),
        Err(error) if matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::NotADirectory) => {
            match path.ancestors().find(|it| it.is_symlink() && !it.exists()) {
                Some(link) => Err(format!("{} is a link that leads nowhere; correct it or remove it", link.display())),
                None => Ok(None),
            }
        }
        Err(error) => Err(error.to_string()),
    }
}

/// What a folder holds. One that is not there holds nothing, and any other error is the caller's to handle.
pub fn entries(folder: &Path) -> io::Result<Vec<fs::DirEntry>> {
    match folder.read_dir() {
        Err(error) if matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::NotADirectory) => Ok(Vec::new()),
        listing => listing?.collect(),
    }
}

pub fn same_bytes(mut one: impl Read, mut other: impl Read) -> io::Result<bool> {
    loop {
        let (mut ours, mut theirs) = (Vec::new(), Vec::new());
        one.by_ref().take(1 << 16).read_to_end(&mut ours)?;
        other.by_ref().take(1 << 16).read_to_end(&mut theirs)?;
        if ours != theirs || ours.is_empty() {
            return Ok(ours == theirs);
        }
    }
}

/// Gives the owner back each folder at or below `path`, which a child that is now dead may have shut.
pub fn open_up(path: &Path) {
    if let Some(found) = path.symlink_metadata().ok().filter(|found| found.is_dir()) {
        if found.permissions().mode() & 0o700 != 0o700 {
            // What stays shut, or cannot be listed, fails whatever needs it next.
            let _ = fs::set_permissions(path, fs::Permissions::from_mode(0o700));
        }
        entries(path).unwrap_or_default().iter().for_each(|entry| open_up(&entry.path()));
    }
}

/// Removes a folder that a child has written, even if it took away its own permissions.
pub fn remove_tree(path: &Path) -> io::Result<()> {
    match fs::remove_dir_all(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        Err(_) => {
            open_up(path);
            fs::remove_dir_all(path)
        }
        done => done,
    }
}

pub fn remove_if_there(path: &Path) -> io::Result<()> {
    fs::remove_file(path).or_else(|error| if error.kind() == io::ErrorKind::NotFound { Ok(()) } else { Err(error) })
}

/// Removes `from` in one step, by a rename to a place that the caller then clears.
pub fn move_if_there(from: &Path, to: &Path) -> io::Result<()> {
    match fs::rename(from, to) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        // A part of the state folder may be a link to another disk.
        Err(error) if error.kind() == io::ErrorKind::CrossesDevices && from.is_dir() => remove_tree(from),
        Err(error) if error.kind() == io::ErrorKind::CrossesDevices => fs::remove_file(from),
        moved => moved,
    }
}

/// What removing `path` would free, so a file that has another name does not count.
pub fn tree_size(path: &Path) -> u64 {
    match path.symlink_metadata() {
        Ok(found) if found.is_dir() => {
            // A size only guides pruning, and removing a folder that cannot be listed reports that.
            entries(path).unwrap_or_default().iter().map(|it| tree_size(&it.path())).sum()
        }
        found => found.ok().filter(|found| found.nlink() == 1).map_or(0, |found| found.len()),
    }
}
