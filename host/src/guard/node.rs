//! What one watched path held, in enough detail to put it back.

use super::sign_in::SignIn;
use crate::text;
use cap_std::fs::{Dir, Metadata, MetadataExt, OpenOptions, OpenOptionsExt, Permissions, PermissionsExt};
use serde::{Deserialize, Serialize};
use std::ffi::OsString;
use std::io::{self, Read};
use std::path::Path;
use std::time::{Duration, SystemTime};

/// A file changed again within one tick of the file system's clock keeps its times.
const COARSEST_CLOCK: Duration = Duration::from_secs(2);

/// A larger file is watched by its stamp alone.
const LARGEST_COPY: u64 = 512 << 20;
/// A snapshot is JSON, and one nested deeper could not be read back.
const DEEPEST: usize = 28;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Node {
    Absent,
    File {
        mode: u32,
        /// Equal stamps mean equal content. None if the file was too fresh for that to hold.
        stamp: Option<String>,
        /// Its copy among the blobs. None if it is too large or we could not read it.
        blob: Option<String>,
    },
    Link(OsString),
    Folder {
        mode: u32,
        entries: Vec<(OsString, Node)>,
    },
    /// A FIFO, socket or device, which has no content to keep.
    Special,
    SignIn(SignIn),
    /// Another user's folder, which neither we nor the run can enter. This is its identity.
    Shut(String),
}

/// Tells a file from one that took its place.
pub fn identity(found: &Metadata) -> String {
    format!("{}:{}:{:?}", found.dev(), found.ino(), found.created().ok().map(|born| born.into_std()))
}

fn stamp(found: &Metadata) -> String {
    format!("{}:{}:{}.{}", identity(found), found.len(), found.ctime(), found.ctime_nsec())
}

pub fn mode(found: &Metadata) -> u32 {
    found.mode() & 0o7777
}

/// None if nothing is there.
pub fn look(root: &Dir, path: &Path) -> io::Result<Option<Metadata>> {
    match root.symlink_metadata(path) {
        Err(error) if matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::NotADirectory) => Ok(None),
        found => found.map(Some),
    }
}

/// Never waits on a FIFO that has taken a file's place.
pub fn open(root: &Dir, path: &Path) -> io::Result<cap_std::fs::File> {
    root.open_with(path, OpenOptions::new().read(true).custom_flags(rustix::fs::OFlags::NONBLOCK.bits() as i32))
}

pub fn names(root: &Dir, folder: &Path) -> io::Result<Vec<OsString>> {
    root.read_dir(Path::new(".").join(folder))?.map(|entry| Ok(entry?.file_name())).collect()
}

pub fn set_mode(root: &Dir, path: &Path, mode: u32) -> io::Result<()> {
    root.set_permissions(path, Permissions::from_mode(mode))
}

impl Node {
    /// An unchanged file is copied once, however many runs record it.
    pub fn record(root: &Dir, path: &Path, blobs: &Path) -> io::Result<Self> {
        let Some(found) = look(root, path)? else { return Ok(Self::Absent) };
        if found.is_symlink() {
            return Ok(Self::Link(root.read_link_contents(path)?.into()));
        }
        if found.is_dir() {
            if path.components().count() > DEEPEST {
                return Err(io::Error::other(format!("it has folders over {DEEPEST} deep")));
            }
            if found.uid() != rustix::process::geteuid().as_raw() && names(root, path).is_err() {
                return Ok(Self::Shut(identity(&found)));
            }
            let record = |name: OsString| Ok((name.clone(), Self::record(root, &path.join(name), blobs)?));
            let entries = names(root, path)?.into_iter().map(record).collect::<io::Result<_>>()?;
            return Ok(Self::Folder { mode: mode(&found), entries });
        }
        if !found.is_file() {
            return Ok(Self::Special);
        }
        let changed = SystemTime::UNIX_EPOCH + Duration::from_secs(found.ctime().max(0).cast_unsigned() + 1);
        if found.len() > LARGEST_COPY || open(root, path).is_err_and(|it| it.kind() == io::ErrorKind::PermissionDenied)
        {
            return Ok(Self::File { mode: mode(&found), stamp: Some(stamp(&found)), blob: None });
        }
        let stamp = changed.elapsed().is_ok_and(|age| age > COARSEST_CLOCK).then(|| stamp(&found));
        let name = stamp.as_ref().map_or_else(|| uuid::Uuid::new_v4().simple().to_string(), text::sha256);
        // A power cut can leave a copy empty.
        if !blobs.join(&name).metadata().is_ok_and(|copy| copy.len() == found.len()) {
            let mut copy = tempfile::NamedTempFile::new_in(blobs)?;
            io::copy(&mut open(root, path)?.take(found.len()), &mut copy)?;
            copy.persist(blobs.join(&name))?;
        }
        Ok(Self::File { mode: mode(&found), stamp, blob: Some(name) })
    }

    /// Whether [`Self::recreate`] would bring back all of its content.
    pub fn is_whole(&self) -> bool {
        match self {
            Self::File { blob: None, .. } | Self::Shut(_) | Self::SignIn(_) => false,
            Self::Folder { entries, .. } => entries.iter().all(|(_, node)| node.is_whole()),
            _ => true,
        }
    }

    /// For a folder, this says only that a folder is there.
    pub fn matches(&self, root: &Dir, path: &Path, found: Option<&Metadata>, blobs: &Path) -> bool {
        let Some(found) = found else { return matches!(self, Self::Absent | Self::SignIn(_)) };
        match self {
            Self::Absent => false,
            Self::Shut(before) => *before == identity(found),
            Self::SignIn(before) => found.is_file() && before.gained_no_command(root, path),
            Self::Folder { .. } => found.is_dir(),
            Self::Special => !(found.is_dir() || found.is_file() || found.is_symlink()),
            Self::Link(target) => root.read_link_contents(path).is_ok_and(|now| now.as_os_str() == target),
            Self::File { mode: before, stamp: stamped, blob } => {
                let same_content = |blob: &String| same_bytes(open(root, path)?, open_blob(blobs, blob)?);
                found.is_file()
                    && mode(found) == *before
                    && (stamped.as_ref() == Some(&stamp(found))
                        || blob.as_ref().is_some_and(|it| same_content(it).unwrap_or(false)))
            }
        }
    }

    /// Writes the recorded state at `path`, where nothing is.
    pub fn recreate(&self, root: &Dir, path: &Path, blobs: &Path) -> io::Result<()> {
        match self {
            Self::Absent | Self::Special | Self::SignIn(_) | Self::Shut(_) | Self::File { blob: None, .. } => Ok(()),
            Self::Link(target) => root.symlink_contents(target, path),
            Self::File { mode, blob: Some(blob), .. } => {
                let mut file = root.open_with(path, OpenOptions::new().write(true).create_new(true).mode(0o600))?;
                io::copy(&mut open_blob(blobs, blob)?, &mut file)?;
                file.set_permissions(Permissions::from_mode(*mode))
            }
            Self::Folder { mode, entries } => {
                root.create_dir(path)?;
                entries.iter().try_for_each(|(name, node)| node.recreate(root, &path.join(name), blobs))?;
                set_mode(root, path, *mode)
            }
        }
    }

    pub fn blobs<'a>(&'a self, found: &mut Vec<&'a str>) {
        match self {
            Self::File { blob, .. } => found.extend(blob.as_deref()),
            Self::Folder { entries, .. } => entries.iter().for_each(|(_, node)| node.blobs(found)),
            _ => {}
        }
    }
}

fn open_blob(blobs: &Path, name: &str) -> io::Result<std::fs::File> {
    crate::files::reopen(&blobs.join(name));
    std::fs::File::open(blobs.join(name))
}

fn same_bytes(mut one: impl Read, mut other: impl Read) -> io::Result<bool> {
    loop {
        let (mut ours, mut theirs) = (Vec::new(), Vec::new());
        one.by_ref().take(1 << 16).read_to_end(&mut ours)?;
        other.by_ref().take(1 << 16).read_to_end(&mut theirs)?;
        if ours != theirs || ours.is_empty() {
            return Ok(ours == theirs);
        }
    }
}
