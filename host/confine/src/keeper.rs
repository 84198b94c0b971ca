//! The interface through which the write gate asks its caller to decide, and perhaps record, each change.

use rustix::fs::{FileType, OFlags, Stat};
use rustix::io::Errno;
use std::ffi::OsStr;
use std::os::fd::{BorrowedFd, OwnedFd};
use std::path::{Path, PathBuf};

/// The prefix of the host's own temporary files in a root. A keeper must not let the child use such names.
pub const HOST_PREFIX: &str = ".bridge-host-";

/// A name beneath one of the policy's writable roots, reached through no link.
pub struct Place<'a> {
    /// The root as the policy names it, even if it has been moved since.
    pub root: &'a Path,
    /// Whether only the gate can change the place. False where Landlock lets the child write by itself, as in its
    /// temporary folders.
    pub gated: bool,
    /// Whether the child knows the place by another path, so that the kernel would not find it.
    #[cfg(target_os = "linux")]
    pub(crate) moved: bool,
    /// The open root.
    pub top: BorrowedFd<'a>,
    /// Relative to the root, and empty for the root itself.
    pub path: PathBuf,
    /// `root` and `path` together.
    pub absolute: PathBuf,
    /// The open folder that holds the name.
    pub folder: OwnedFd,
    /// What is there now.
    pub found: Option<Found>,
}

/// An `O_PATH` handle on a file of any kind. It stays with the file, whatever happens to the name.
pub struct Found {
    pub handle: OwnedFd,
    pub stat: Stat,
}

impl Place<'_> {
    /// Whether the broker has to make a change here, since the kernel would not.
    #[cfg(target_os = "linux")]
    pub(crate) fn needs_broker(&self) -> bool {
        self.gated || self.moved
    }

    pub fn name(&self) -> &OsStr {
        self.path.file_name().unwrap_or(".".as_ref())
    }

    pub fn kind(&self) -> Option<FileType> {
        self.found.as_ref().map(Found::kind)
    }
}

#[allow(clippy::unnecessary_cast, reason = "macOS has other types for these")]
impl Found {
    pub fn mode(&self) -> u32 {
        self.stat.st_mode as u32
    }

    pub fn device(&self) -> u64 {
        self.stat.st_dev as u64
    }

    pub fn kind(&self) -> FileType {
        FileType::from_raw_mode(self.stat.st_mode)
    }
}

#[derive(Clone, Copy)]
pub enum Change<'a> {
    /// Opens a file with these flags, and creates the file if it is missing. Empty flags mean a `truncate` call.
    Write(&'a Place<'a>, OFlags),
    /// Opens an existing file read-only but with `O_CREAT`, as programs do in order to lock it.
    Read(&'a Place<'a>),
    /// Makes a folder or a node at a name that is free.
    Create(&'a Place<'a>, FileType),
    /// Makes a symbolic link to this target at a name that is free.
    Symlink(&'a Place<'a>, &'a OsStr),
    Remove(&'a Place<'a>),
    Mode(&'a Place<'a>),
    /// Times, the owner, extended attributes, or a mode that is set to what it was.
    Attributes(&'a Place<'a>),
    /// A hard link. `from` is None for a file that has no name yet.
    Link {
        from: Option<&'a Place<'a>>,
        to: &'a Place<'a>,
    },
    Rename {
        from: &'a Place<'a>,
        to: &'a Place<'a>,
        exchange: bool,
    },
}

/// The result of a change: for an open, the descriptor that the child gets.
pub type Made = Result<Option<OwnedFd>, Errno>;

/// The error by which a change tells the gate that the place has changed since it was found, and must be found again.
pub const LOOK_AGAIN: Errno = Errno::STALE;

/// A keeper is called from several threads at once, and those threads have dropped their capabilities.
pub trait Keeper: Send + Sync {
    /// Calls `make` to let the change happen, or returns an error to refuse it.
    fn change(&self, change: Change<'_>, make: &mut dyn FnMut() -> Made) -> Made;

    /// Whether the child may not have this regular file. `path` is in one of the policy's screened folders, and starts
    /// with that folder as the policy names it.
    fn hides(&self, path: &Path, file: &Found) -> bool;

    /// A quick guess at the same from a file's name alone. If it is wrong, the file can be seen but still not read.
    fn may_hide(&self, name: &OsStr) -> bool;
}
