//! What the write gate asks of its caller, who decides each change and may record it.

use rustix::fs::{FileType, OFlags, Stat};
use rustix::io::Errno;
use std::ffi::OsStr;
use std::os::fd::{BorrowedFd, OwnedFd};
use std::path::{Path, PathBuf};

/// How the host's own passing files in a root are named. A keeper must refuse the child such names.
pub const HOST_PREFIX: &str = ".bridge-host-";

/// A name beneath one of the policy's writable roots, reached through no link.
pub struct Place<'a> {
    /// The root as the policy names it, even if it has been moved since.
    pub root: &'a Path,
    /// Whether Landlock leaves the place to the gate. It does not in the child's temporary folders.
    pub gated: bool,
    /// The open root.
    pub top: BorrowedFd<'a>,
    /// Relative to the root, and empty for the root itself.
    pub path: PathBuf,
    /// The open folder that holds the name.
    pub folder: OwnedFd,
    /// What is there now.
    pub found: Option<Found>,
}

/// A mere handle on a file of any kind. It stays with the file, whatever happens to the name.
pub struct Found {
    pub handle: OwnedFd,
    pub stat: Stat,
}

impl Place<'_> {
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
    /// Opens a file with these flags, or with none truncates it. It is made if nothing is there.
    Write(&'a Place<'a>, OFlags),
    /// Opens a file only to read it, though it would have made one, as is done to lock it.
    Read(&'a Place<'a>),
    /// Makes a folder or a node where nothing is.
    Create(&'a Place<'a>, FileType),
    /// Makes a symbolic link to this target where nothing is.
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

/// As a change's result: the place is no longer as it was found, so the gate should look again.
pub const LOOK_AGAIN: Errno = Errno::STALE;

/// Its methods are called from several threads at once, none of which has a capability.
pub trait Keeper: Send + Sync {
    /// Calls `make` to let the change happen, or returns an error to refuse it.
    fn change(&self, change: Change<'_>, make: &mut dyn FnMut() -> Made) -> Made;
}
