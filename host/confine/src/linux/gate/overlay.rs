//! Fills the child's own folders as it looks into them, so that a start costs the same however large the user's caches are.
//!
//! The child can write these folders at the same time, so every step opens its place beneath a root and through no link.
//! Errors are dropped: a file that could not be filled in is one that the tool fetches or makes itself.

use crate::os::handle;
use crate::{HOST_PREFIX, Overlay, Policy, Source};
use rustix::fs::{AtFlags, CWD, FileType, Mode, OFlags, ResolveFlags};
use rustix::io::Errno;
use std::collections::HashSet;
use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, Read};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};
use std::time::SystemTime;
use wildmatch::WildMatch;

const MOST_REMEMBERED: usize = 200_000;
const FOLDER: OFlags = OFlags::PATH.union(OFlags::DIRECTORY);

pub struct Filler {
    roots: Vec<(PathBuf, OwnedFd)>,
    /// Each path is filled in once, so that what the child has removed stays removed.
    done: Mutex<HashSet<PathBuf>>,
}

fn open(folder: impl AsFd, path: &Path, flags: OFlags) -> Result<OwnedFd, Errno> {
    let path = if path.as_os_str().is_empty() { ".".as_ref() } else { path };
    rustix::fs::openat2(folder, path, flags | OFlags::CLOEXEC, Mode::empty(), ResolveFlags::NO_SYMLINKS)
}

fn joined(folder: &Path, below: &Path) -> PathBuf {
    folder.iter().chain(below).collect()
}

fn is_linked(below: &Path, patterns: &[&str]) -> bool {
    let fits = |(part, name): (&str, &OsStr)| name.to_str().is_some_and(|name| WildMatch::new(part).matches(name));
    patterns.iter().any(|it| it.split('/').count() == below.iter().count() && it.split('/').zip(below).all(fits))
}

impl Filler {
    pub fn new(policy: &Policy) -> Self {
        let roots = policy.scratch().filter_map(|root| Some((root.clone(), handle(root).ok()??)));
        Self { roots: roots.collect(), done: Mutex::default() }
    }

    /// Opens a folder of the child's, and makes what is missing of its path. `path` has no `..`.
    fn folder(&self, path: &Path) -> Result<OwnedFd, Errno> {
        let mut roots = self.roots.iter();
        let (root, below) =
            roots.find_map(|(it, root)| Some((root, path.strip_prefix(it).ok()?))).ok_or(Errno::ACCESS)?;
        match (open(root, below, FOLDER), path.parent().zip(below.file_name())) {
            (Err(Errno::NOENT), Some((parent, name))) => {
                let parent = self.folder(parent)?;
                // Another call may have just made it.
                let _ = rustix::fs::mkdirat(&parent, name, Mode::RWXU);
                open(parent, name.as_ref(), FOLDER)
            }
            (opened, _) => opened,
        }
    }

    fn entry<'p>(&self, path: &'p Path) -> Result<(OwnedFd, &'p OsStr), Errno> {
        let (parent, name) = path.parent().zip(path.file_name()).ok_or(Errno::INVAL)?;
        Ok((self.folder(parent)?, name))
    }

    pub fn make_folders(&self, path: &Path) {
        let _ = self.folder(path);
    }

    /// Makes a folder read-only, even for root's child, which has no capability.
    pub fn seal(&self, path: &Path) {
        let _ = self.folder(path).and_then(|it| rustix::fs::chmod(crate::os::path_of(&it), Mode::RUSR | Mode::XUSR));
    }

    pub fn link(&self, path: &Path, target: &Path) {
        let _ = self.entry(path).and_then(|(folder, name)| rustix::fs::symlinkat(target, folder, name));
    }

    /// Returns the child's own path for `path`, which lies in the overlay.
    pub fn fill(&self, overlay: &Overlay, path: &Path) -> PathBuf {
        let below = path.strip_prefix(&overlay.at).unwrap_or(path);
        let own = joined(&overlay.own, below);
        // The lock is held meanwhile, so that no other call finds the file missing.
        let mut done = self.done.lock().unwrap_or_else(PoisonError::into_inner);
        if done.len() == MOST_REMEMBERED {
            done.clear();
        }
        if done.insert(own.clone()) {
            let _ = match &overlay.source {
                Source::Text(text) | Source::Draft(text) => self.put(&own, &text[..], 0o600, None),
                Source::Folder { .. } if own == overlay.own => self.folder(&own).map(drop).map_err(Into::into),
                Source::Folder { folder, linked } => self.bring(&joined(folder, below), &own, is_linked(below, linked)),
            };
        }
        own
    }

    /// Fills in all that a listing of the folder `path` must show.
    pub fn fill_entries(&self, overlay: &Overlay, path: &Path) {
        let Source::Folder { folder, linked } = &overlay.source else { return };
        let below = path.strip_prefix(&overlay.at).unwrap_or(path);
        for entry in joined(folder, below).read_dir().into_iter().flatten().flatten() {
            let (inner, below) = (path.join(entry.file_name()), below.join(entry.file_name()));
            self.fill(overlay, &inner);
            // The child may go on from the open folder, which the broker does not see.
            let holds_links = linked.iter().any(|it| it.split('/').count() > below.iter().count());
            if holds_links && !is_linked(&below, linked) && entry.file_type().is_ok_and(|kind| kind.is_dir()) {
                self.fill_entries(overlay, &inner);
            }
        }
    }

    fn bring(&self, users: &Path, own: &Path, by_link: bool) -> io::Result<()> {
        let found = open(CWD, users, OFlags::PATH | OFlags::NOFOLLOW).map(File::from);
        let Ok(found) = found.map_err(io::Error::from).and_then(|file| file.metadata()) else {
            // The user has cleared this out of the cache since an earlier run linked it.
            if by_link && own.read_link().is_ok_and(|target| target == users) {
                self.entry(own).and_then(|(folder, name)| rustix::fs::unlinkat(folder, name, AtFlags::empty()))?;
            }
            return Ok(());
        };
        match FileType::from_raw_mode(found.mode()) {
            FileType::Directory if by_link => self.link(own, users),
            FileType::Directory => self.make_folders(own),
            FileType::Symlink => self.link(own, &users.read_link()?),
            FileType::RegularFile => {
                // An index that the user has refreshed replaces the copy. A database does not, as it is several files.
                let is_database = own.extension().is_some_and(|it| it.as_encoded_bytes().starts_with(b"db"));
                let is_newer = |ours: std::fs::Metadata| !is_database && found.modified().ok() > ours.modified().ok();
                if own.symlink_metadata().map_or(true, is_newer) {
                    let file = File::from(open(CWD, users, OFlags::RDONLY | OFlags::NONBLOCK)?);
                    self.put(own, file, found.mode(), found.modified().ok())?;
                }
            }
            _ => {}
        }
        Ok(())
    }

    /// Another run may share the folder, so the file appears whole.
    fn put(&self, path: &Path, mut content: impl Read, mode: u32, modified: Option<SystemTime>) -> io::Result<()> {
        let (folder, name) = self.entry(path)?;
        let passing = format!("{HOST_PREFIX}{}", std::process::id());
        let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
        let mut file = File::from(rustix::fs::openat(&folder, &passing, flags, Mode::RUSR | Mode::WUSR)?);
        let written = io::copy(&mut content, &mut file)
            .and_then(|_| modified.map_or(Ok(()), |time| file.set_modified(time)))
            .and_then(|()| Ok(rustix::fs::fchmod(&file, Mode::from_raw_mode(mode & 0o777 | 0o600))?));
        drop(file);
        let renamed = written.and_then(|()| Ok(rustix::fs::renameat(&folder, &passing, &folder, name)?));
        renamed.or_else(|_| Ok(rustix::fs::unlinkat(&folder, &passing, AtFlags::empty())?))
    }
}
