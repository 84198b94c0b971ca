//! An open folder whose entries are reached through no link, so that nothing an agent left can lead the host elsewhere.

use cap_std::fs::{Dir, Metadata, MetadataExt};
use rustix::fs::{FileType, Mode, OFlags};
use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::path::{Component, Path, PathBuf};

/// Where it can, this asks for no more than the right to pass through the folder.
#[cfg(target_os = "linux")]
const PASSING: OFlags = OFlags::PATH;
#[cfg(not(target_os = "linux"))]
const PASSING: OFlags = OFlags::RDONLY;

pub struct Tree(Dir);

/// One name in an open folder.
pub struct Entry<'a> {
    pub folder: Dir,
    pub name: &'a OsStr,
}

fn open_folder(within: impl AsFd, name: impl AsRef<Path>) -> io::Result<Dir> {
    let flags = PASSING | OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC;
    Ok(Dir::from_std_file(rustix::fs::openat(within, name.as_ref(), flags, Mode::empty())?.into()))
}

/// Whether an error says that nothing is at a path, as when a link or a file stands in place of one of its folders.
pub fn is_absence(error: &io::Error) -> bool {
    matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::NotADirectory)
        || error.raw_os_error() == Some(rustix::io::Errno::LOOP.raw_os_error())
}

impl Tree {
    pub fn open(root: &Path) -> io::Result<Self> {
        open_folder(rustix::fs::CWD, root).map(Self)
    }

    pub fn of(root: impl AsFd) -> io::Result<Self> {
        Ok(Self(Dir::from_std_file(root.as_fd().try_clone_to_owned()?.into())))
    }

    /// Tells this folder from one that has taken its place. Device numbers are left out, since a restart can change them.
    pub fn identity(&self) -> io::Result<String> {
        let found = self.0.dir_metadata()?;
        let born = found.created().ok().and_then(|born| born.into_std().duration_since(std::time::UNIX_EPOCH).ok());
        Ok(format!("{}:{}", found.ino(), born.unwrap_or_default().as_nanos()))
    }

    /// Where the folder is now, if the system tells.
    pub fn location(&self) -> Option<PathBuf> {
        std::fs::read_link(format!("/proc/self/fd/{}", std::os::fd::AsRawFd::as_raw_fd(&self.0))).ok()
    }

    /// An empty path is the root itself.
    pub fn entry<'a>(&self, path: &'a Path) -> io::Result<Entry<'a>> {
        if !path.components().all(|part| matches!(part, Component::Normal(_))) {
            return Err(io::ErrorKind::InvalidInput.into());
        }
        let name = path.file_name().unwrap_or(".".as_ref());
        // One call mostly does. The steps below also take a path of any length, and give the same errors on every system.
        #[cfg(target_os = "linux")]
        if let Some(parent) = path.parent().filter(|it| !it.as_os_str().is_empty()) {
            let (flags, how) = (PASSING | OFlags::DIRECTORY | OFlags::CLOEXEC, rustix::fs::ResolveFlags::NO_SYMLINKS);
            if let Ok(folder) = rustix::fs::openat2(&self.0, parent, flags, Mode::empty(), how) {
                return Ok(Entry { folder: Dir::from_std_file(folder.into()), name });
            }
        }
        let mut folder = None;
        for part in path.parent().into_iter().flatten() {
            folder = Some(open_folder(folder.as_ref().unwrap_or(&self.0), part)?);
        }
        let folder = folder.map_or_else(|| self.0.try_clone(), Ok)?;
        Ok(Entry { folder, name })
    }

    /// None if nothing is there.
    pub fn look(&self, path: &Path) -> io::Result<Option<Metadata>> {
        match self.entry(path).and_then(|entry| entry.folder.symlink_metadata(entry.name)) {
            Err(error) if is_absence(&error) => Ok(None),
            found => found.map(Some),
        }
    }

    /// Opens a regular file for reading. Merely opening a FIFO would wake its writer.
    pub fn read(&self, path: &Path) -> io::Result<File> {
        let Entry { folder, name } = self.entry(path)?;
        if !folder.symlink_metadata(name)?.is_file() {
            return Err(io::ErrorKind::InvalidInput.into());
        }
        open_file(folder, name)
    }

    pub fn folder(&self, path: &Path) -> io::Result<Dir> {
        self.entry(path).and_then(|entry| open_folder(entry.folder, entry.name))
    }

    pub fn names(&self, path: &Path) -> io::Result<Vec<OsString>> {
        self.folder(path)?.entries()?.map(|entry| Ok(entry?.file_name())).collect()
    }

    /// Calls `visit` with all that is below `path`, relative to it, a folder before what it holds.
    pub fn walk(
        &self,
        path: &Path,
        visit: &mut impl FnMut(&Path, io::Result<Metadata>) -> io::Result<()>,
    ) -> io::Result<()> {
        let mut pending = vec![PathBuf::new()];
        while let Some(below) = pending.pop() {
            let whole: PathBuf = path.join(&below).components().collect();
            let listed = self.folder(&whole).and_then(|folder| folder.entries());
            match listed {
                Err(error) => visit(&below, Err(error))?,
                Ok(entries) => {
                    for entry in entries {
                        let entry = entry?;
                        let (inner, found) = (below.join(entry.file_name()), entry.metadata());
                        let is_folder = found.as_ref().is_ok_and(Metadata::is_dir);
                        visit(&inner, found)?;
                        pending.extend(is_folder.then_some(inner));
                    }
                }
            }
        }
        Ok(())
    }
}

pub fn kind(found: &Metadata) -> FileType {
    FileType::from_raw_mode(found.mode() as _)
}

/// Opens what has just been seen to be a regular file, and fails if it no longer is.
pub fn open_file(folder: impl AsFd, name: &OsStr) -> io::Result<File> {
    let flags = OFlags::RDONLY | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::CLOEXEC;
    let file = File::from(rustix::fs::openat(folder, name, flags, Mode::empty())?);
    if file.metadata()?.is_file() { Ok(file) } else { Err(io::ErrorKind::InvalidInput.into()) }
}

/// Makes a file that must not exist yet, for its owner alone.
pub fn create(folder: impl AsFd, name: impl AsRef<Path>) -> io::Result<File> {
    let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
    let file: OwnedFd = rustix::fs::openat(folder, name.as_ref(), flags, Mode::RUSR | Mode::WUSR)?;
    Ok(file.into())
}
