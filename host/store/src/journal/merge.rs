//! The three-way merge of one path, which applies the change between two versions to what is there now.

use super::record::LARGEST_MERGED;
use super::state::{Stamp, State};
use bridge_base::tree::Tree;
use bridge_base::{files, text};
use std::ffi::OsString;
use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::rc::Rc;

#[derive(Clone)]
pub enum Version {
    Absent,
    Folder { mode: u32 },
    File { mode: u32, content: Content },
    Link(OsString),
    Special,
}

/// A file's bytes, or enough about them to recognise them.
#[derive(Clone)]
pub struct Content {
    pub length: u64,
    pub stamp: Option<Stamp>,
    pub sha256: Option<String>,
    pub source: Option<Source>,
}

#[derive(Clone, PartialEq)]
pub enum Source {
    /// A path in the workspace.
    Workspace(PathBuf),
    /// A file of the host's.
    Kept(PathBuf),
    Memory(Rc<[u8]>),
}

impl Content {
    pub fn of(bytes: impl Into<Rc<[u8]>>) -> Self {
        let bytes = bytes.into();
        Self { length: bytes.len() as u64, stamp: None, sha256: None, source: Some(Source::Memory(bytes)) }
    }

    pub fn open(&self, tree: &Tree) -> io::Result<Box<dyn Read + '_>> {
        Ok(match self.source.as_ref().ok_or(io::ErrorKind::NotFound)? {
            Source::Workspace(path) => Box::new(tree.read(path)?),
            Source::Kept(path) => Box::new(File::open(path)?),
            Source::Memory(bytes) => Box::new(&bytes[..]),
        })
    }

    fn text(&self, tree: &Tree) -> Option<Vec<u8>> {
        files::read_at_most(self.open(tree).ok()?, LARGEST_MERGED).ok().filter(|bytes| !bytes.contains(&0))
    }

    /// `self` is the content that is there now. If the bytes cannot be compared, the modification times are.
    fn equals(&self, other: &Self, tree: &Tree) -> bool {
        let by_bytes = || match (&other.source, &other.sha256) {
            (None, Some(hash)) => Ok(text::sha256(files::read_at_most(self.open(tree)?, self.length)?) == *hash),
            _ => files::same_bytes(self.open(tree)?, other.open(tree)?),
        };
        self.length == other.length
            && (self.source == other.source
                || by_bytes()
                    .unwrap_or(self.stamp.zip(other.stamp).is_some_and(|(one, other)| one.modified == other.modified)))
    }
}

impl Version {
    /// None for a state that is not known.
    pub fn of(state: &State, source: Option<Source>) -> Option<Self> {
        Some(match state {
            State::Absent => Self::Absent,
            State::Folder { mode } => Self::Folder { mode: *mode },
            State::File(file) => {
                let (stamp, sha256) = (Some(file.stamp), file.sha256.clone());
                Self::File { mode: file.mode, content: Content { length: file.stamp.length, stamp, sha256, source } }
            }
            State::Link(target) => Self::Link(target.clone()),
            State::Special => Self::Special,
            State::Unknown => return None,
        })
    }

    /// Whether this is the file that is at `path` now, whatever its mode.
    pub fn is_file_at(&self, path: &Path) -> bool {
        matches!(self, Self::File { content: Content { source: Some(Source::Workspace(at)), .. }, .. } if at == path)
    }

    fn equals(&self, other: &Self, tree: &Tree) -> bool {
        match (self, other) {
            (Self::Absent, Self::Absent)
            | (Self::Special, Self::Special)
            | (Self::Folder { .. }, Self::Folder { .. }) => true,
            (Self::File { content, .. }, Self::File { content: other, .. }) => content.equals(other, tree),
            (Self::Link(target), Self::Link(other)) => target == other,
            _ => false,
        }
    }

    /// Applies the change from `base` to `wanted` to this version. Returns None for a conflict.
    pub fn merged(self, base: &Self, wanted: &Self, tree: &Tree) -> Option<Self> {
        use Version::{Absent, File, Folder};
        // Each bit of a mode is merged by itself.
        let bits = |now: u32, base: &u32, wanted: &u32| now & !(base ^ wanted) | wanted & (base ^ wanted);
        match (self, base, wanted) {
            (Folder { mode }, Folder { mode: base }, Folder { mode: wanted }) => {
                Some(Folder { mode: bits(mode, base, wanted) })
            }
            (
                File { mode, content },
                File { mode: base_mode, content: base },
                File { mode: wanted_mode, content: wanted },
            ) => {
                let content = if content.equals(wanted, tree) || base.source.is_some() && base.source == wanted.source {
                    content
                } else if content.equals(base, tree) {
                    wanted.clone()
                } else {
                    Content::of(bridge_git::merge::merge(&base.text(tree)?, &content.text(tree)?, &wanted.text(tree)?)?)
                };
                Some(File { mode: bits(mode, base_mode, wanted_mode), content })
            }
            (now, ..) if now.equals(wanted, tree) => Some(now),
            (now, ..) if now.equals(base, tree) => Some(wanted.clone()),
            // The folder was to be removed or get another mode, but the user has replaced it. The user's entry stays.
            (now, Folder { .. }, Absent | Folder { .. }) => Some(now),
            _ => None,
        }
    }
}
