//! What one path held at one moment.

use bridge_base::tree::Tree;
use cap_std::fs::{Metadata, MetadataExt};
use percent_encoding::{AsciiSet, CONTROLS};
use serde::{Deserialize, Serialize};
use std::ffi::OsString;
use std::io;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum State {
    Absent,
    Folder {
        mode: u32,
    },
    File(FileState),
    /// The target is not a `PathBuf`, because a `PathBuf` treats `a` and `a/` as equal.
    Link(#[serde(with = "bytes_as_text")] OsString),
    /// A FIFO or a socket, which has no content to keep.
    Special,
    /// The path could not be read, or someone else may have changed it before it was read.
    Unknown,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct FileState {
    pub mode: u32,
    pub stamp: Stamp,
    /// The inode's change time, which unlike the stamp cannot be set back.
    pub changed: (i64, i64),
    /// The number of the file's copy in the journal's folder.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub kept: Option<u64>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub sha256: Option<String>,
    /// Where a text that has no copy of its own starts among the journal's new texts.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub text_at: Option<u64>,
}

/// Identifies a version of a file. A write changes the stamp. A rename, a link or a change of mode does not.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Stamp {
    pub inode: u64,
    pub length: u64,
    pub modified: (i64, i64),
}

impl Stamp {
    pub fn of(found: &Metadata) -> Self {
        Self { inode: found.ino(), length: found.len(), modified: (found.mtime(), found.mtime_nsec()) }
    }
}

impl State {
    pub fn at(tree: &Tree, path: &Path) -> io::Result<Self> {
        tree.look(path)?.map_or(Ok(Self::Absent), |found| Self::of(&found, tree, path))
    }

    pub fn of(found: &Metadata, tree: &Tree, path: &Path) -> io::Result<Self> {
        Ok(if found.is_file() {
            Self::File(FileState::of(found))
        } else if found.is_dir() {
            Self::Folder { mode: found.mode() & 0o7777 }
        } else if found.is_symlink() {
            let entry = tree.entry(path)?;
            Self::Link(entry.folder.read_link_contents(entry.name)?.into())
        } else {
            Self::Special
        })
    }

    /// Whether nobody has written the path between this state and `later`.
    pub fn is_still(&self, later: &Self) -> bool {
        match (self, later) {
            (Self::File(then), Self::File(now)) => (then.stamp, then.mode) == (now.stamp, now.mode),
            _ => self == later && *self != Self::Unknown,
        }
    }

    /// Whether `changed_files` can list this state.
    pub fn is_entry(&self) -> bool {
        !matches!(self, Self::Absent | Self::Folder { .. })
    }

    /// Whether this is a folder whose owner lacks a permission that is needed to change its entries.
    pub fn is_shut_folder(&self) -> bool {
        matches!(self, Self::Folder { mode } if mode & 0o700 != 0o700)
    }

    pub fn file(&self) -> Option<&FileState> {
        if let Self::File(file) = self { Some(file) } else { None }
    }
}

impl FileState {
    pub fn of(found: &Metadata) -> Self {
        let (mode, changed) = (found.mode() & 0o7777, (found.ctime(), found.ctime_nsec()));
        Self { mode, stamp: Stamp::of(found), changed, kept: None, sha256: None, text_at: None }
    }

    /// Whether `later`, a state that the same journal recorded afterwards, has the same content.
    pub fn has_content_of(&self, later: &Self) -> bool {
        self.kept.is_some() && self.kept == later.kept || (self.stamp, self.changed) == (later.stamp, later.changed)
    }
}

#[derive(Clone, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct StoredPath(#[serde(with = "bytes_as_text")] pub PathBuf);

impl std::ops::Deref for StoredPath {
    type Target = Path;

    fn deref(&self) -> &Path {
        &self.0
    }
}

impl AsRef<Path> for StoredPath {
    fn as_ref(&self) -> &Path {
        self
    }
}

impl std::borrow::Borrow<Path> for StoredPath {
    fn borrow(&self) -> &Path {
        self
    }
}

/// A path need not be UTF-8, so its other bytes are stored as `%XX`.
pub mod bytes_as_text {
    use super::*;

    const ESCAPED: &AsciiSet = &CONTROLS.add(b'%');

    pub fn serialize<S: serde::Serializer>(path: impl AsRef<Path>, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(&percent_encoding::percent_encode(path.as_ref().as_os_str().as_bytes(), ESCAPED))
    }

    pub fn deserialize<'de, D: serde::Deserializer<'de>, T: From<OsString>>(deserializer: D) -> Result<T, D::Error> {
        let text = String::deserialize(deserializer)?;
        Ok(OsString::from_vec(percent_encoding::percent_decode_str(&text).collect()).into())
    }
}
