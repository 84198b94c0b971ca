//! Measures a child's temporary folder.

use super::Exceeded;
use rustix::fs::{AtFlags, CWD, Dir, FileType, Mode, OFlags};
use rustix::io::Errno;
use std::collections::HashSet;
use std::os::fd::BorrowedFd;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};

/// Less than this is not what has filled a disk.
const TRIFLE: u64 = 8 << 20;
/// What an entry counts as at least, so that empty files cannot use up a disk's inodes.
const ENTRY_BYTES: u64 = 4096;
/// Each level takes a descriptor.
const DEEPEST: usize = 512;

pub struct Folder {
    path: PathBuf,
    last: Mutex<Last>,
}

#[derive(Default)]
struct Last {
    /// The disk's free bytes at the last count.
    free: u64,
    /// The folder's size plus the disk's free bytes, when all of the folder could last be counted.
    together: u64,
}

#[derive(Default)]
struct Count {
    bytes: u64,
    linked: HashSet<u64>,
    is_partial: bool,
}

impl Folder {
    pub fn new(path: PathBuf) -> Self {
        let folder = Self { path, last: Mutex::default() };
        Self { last: Last { free: 0, together: folder.free() }.into(), ..folder }
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Some file systems count no blocks at all.
    fn free(&self) -> u64 {
        let disk = rustix::fs::statvfs(&self.path).ok().filter(|disk| disk.f_blocks > 0);
        disk.map_or(u64::MAX / 2, |disk| disk.f_bavail.saturating_mul(disk.f_frsize))
    }

    /// How much of the disk has been taken since the last count, by anyone.
    pub fn lost(&self) -> u64 {
        self.last.lock().unwrap_or_else(PoisonError::into_inner).free.saturating_sub(self.free())
    }

    /// How much more the folder may hold. It may never hold more than is still free, however many runs share the disk.
    pub fn room(&self, limit: u64, unnamed: u64) -> Result<u64, Exceeded> {
        let (mut count, free) = (Count { bytes: unnamed, ..Count::default() }, self.free());
        count.add_folder(CWD, &*self.path, 0);
        let mut last = self.last.lock().unwrap_or_else(PoisonError::into_inner);
        last.free = free;
        let room = |bytes| {
            let to_limit = limit.checked_sub(bytes).ok_or(Exceeded::Tmp)?;
            Ok(to_limit.min(free.max(TRIFLE).checked_sub(bytes).ok_or(Exceeded::Disk)? / 2))
        };
        if !count.is_partial {
            last.together = count.bytes.saturating_add(free);
        }
        // What cannot be listed is taken to hold all that the disk has lost meanwhile.
        room(count.bytes).and(room(last.together.saturating_sub(free).max(count.bytes)).or(Err(Exceeded::Unlisted)))
    }
}

impl Count {
    /// The child changes the folder meanwhile, so each step starts from an open folder and follows no link.
    fn add_folder(&mut self, parent: BorrowedFd<'_>, name: impl rustix::path::Arg, depth: usize) {
        let flags = OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC;
        let counted =
            rustix::fs::openat(parent, name, flags, Mode::empty()).and_then(Dir::new).and_then(|mut folder| {
                while let Some(entry) = folder.read().transpose()? {
                    let name = entry.file_name();
                    let found = match rustix::fs::statat(folder.fd()?, name, AtFlags::SYMLINK_NOFOLLOW) {
                        _ if name == c"." || name == c".." => continue,
                        Err(Errno::NOENT) => continue,
                        found => found?,
                    };
                    let is_folder = FileType::from_raw_mode(found.st_mode).is_dir();
                    if is_folder || found.st_nlink < 2 || self.linked.insert(found.st_ino) {
                        self.bytes += (found.st_blocks as u64 * 512).max(ENTRY_BYTES);
                    }
                    match is_folder {
                        true if depth < DEEPEST => self.add_folder(folder.fd()?, name, depth + 1),
                        is_too_deep => self.is_partial |= is_too_deep,
                    }
                }
                Ok(())
            });
        self.is_partial |= !matches!(counted, Ok(()) | Err(Errno::NOENT | Errno::NOTDIR | Errno::LOOP));
    }
}
