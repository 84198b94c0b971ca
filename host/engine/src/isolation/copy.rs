//! Copies files with their modes and times, through no link. The kernel shares their blocks where the file system can.

use super::survey::{Folder, Role};
use bridge_base::failure::AtPath;
use bridge_base::failure::{Kind, Result};
use bridge_base::text;
use bridge_base::tree::{self, Tree, is_absence};
use bridge_confine::HOST_PREFIX;
use bridge_store::journal::{FileState, State, StoredPath};
use cap_std::fs::{Dir, Metadata, MetadataExt, Permissions, PermissionsExt};
use rustix::fs::AtFlags;
use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::{self, Read};
use std::os::unix::fs::PermissionsExt as _;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread;

const MOST_THREADS: usize = 8;

#[derive(Default)]
pub struct Copied {
    pub entries: Vec<(StoredPath, State)>,
    /// The paths that could not be read, and any FIFOs and sockets.
    pub unreadable: Vec<PathBuf>,
}

/// With `share`, a dependency's file is hard-linked. The write gate replaces the link with a copy before any change.
pub fn folders(workspace: &Path, work: &Path, folders: &[Folder], share: bool, state: &Path) -> Result<Copied> {
    let (source, target) = (Tree::open(workspace).storing(workspace)?, Tree::open(work).storing(work)?);
    let explain = |path: &Path, cause: io::Error| {
        let (path, state) = (text::path(path), state.display());
        Kind::Interrupted
            .because(format!("Cannot copy {path} ({cause}); check that {state} has room, or have git ignore it."))
    };
    for Folder { path, .. } in folders {
        bridge_base::files::private_dir(&work.join(path)).map_err(|cause| explain(path, cause))?;
    }
    let next = AtomicUsize::new(0);
    let work_through = || {
        let mut copied = Copied::default();
        while let Some(Folder { path, files, .. }) = folders.get(next.fetch_add(1, Ordering::Relaxed)) {
            let (from, to) = match source.folder(path).and_then(|from| Ok((from, target.folder(path)?))) {
                Err(error) if is_absence(&error) => continue,
                both => both.map_err(|cause| explain(path, cause))?,
            };
            for (name, role) in files {
                match entry(&from, &to, name, share && *role == Role::Dependency) {
                    Ok(State::Special) => copied.unreadable.push(path.join(name)),
                    Ok(state) => copied.entries.push((StoredPath(path.join(name)), state)),
                    // The user has removed the file meanwhile.
                    Err(error) if is_absence(&error) => {}
                    Err(error) if error.kind() == io::ErrorKind::PermissionDenied => {
                        copied.unreadable.push(path.join(name));
                    }
                    Err(cause) => return Err(explain(&path.join(name), cause)),
                }
            }
        }
        Ok(copied)
    };
    let threads = thread::available_parallelism().map_or(1, usize::from).min(MOST_THREADS).min(folders.len());
    thread::scope(|scope| {
        // If a thread cannot start, copying only takes longer.
        let spawn = |_| thread::Builder::new().spawn_scoped(scope, work_through).ok();
        let helpers = Vec::from_iter((1..threads).filter_map(spawn));
        helpers.into_iter().try_fold(work_through()?, |mut all, helper| {
            let part = helper.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))?;
            all.entries.extend(part.entries);
            all.unreadable.extend(part.unreadable);
            Ok(all)
        })
    })
}

/// Call this once the folders are filled. Returns `entries` with the folders added.
pub fn set_modes(
    work: &Path,
    folders: &[Folder],
    mut entries: Vec<(StoredPath, State)>,
) -> io::Result<Vec<(StoredPath, State)>> {
    for Folder { path, mode, .. } in folders.iter().rev().filter(|folder| !folder.path.as_os_str().is_empty()) {
        // The original may belong to someone else and be readable only through its group. We own the copy, so it needs
        // the owner's read and search bits.
        fs::set_permissions(work.join(path), fs::Permissions::from_mode(*mode | 0o500))?;
        entries.push((StoredPath(path.clone()), State::Folder { mode: *mode | 0o500 }));
    }
    Ok(entries)
}

/// Copies one file or link. Anything else is passed over as `Special`.
fn entry(from: &Dir, to: &Dir, name: &OsStr, share: bool) -> io::Result<State> {
    let found = from.symlink_metadata(name)?;
    if found.is_symlink() {
        let target = from.read_link_contents(name)?;
        return to.symlink_contents(&target, name).map(|()| State::Link(target.into()));
    }
    if !found.is_file() {
        return Ok(State::Special);
    }
    if share && rustix::fs::linkat(from, name, to, name, AtFlags::empty()).is_ok() {
        return Ok(State::File(FileState::of(&found)));
    }
    let source = tree::open_file(from, name)?;
    #[cfg(target_os = "macos")]
    if rustix::fs::fclonefileat(&source, to, name, rustix::fs::CloneFlags::empty()).is_ok() {
        return Ok(State::File(FileState::of(&to.symlink_metadata(name)?)));
    }
    fill(tree::create(to, name)?, source, &found, true)
}

pub fn fill(mut file: File, mut content: impl Read, like: &Metadata, keep_time: bool) -> io::Result<State> {
    io::copy(&mut content, &mut file)?;
    rustix::fs::fchmod(&file, rustix::fs::Mode::from_raw_mode((like.mode() & 0o777 | 0o400) as _))?;
    if keep_time {
        file.set_modified(like.modified()?.into_std())?;
    }
    Ok(State::File(FileState::of(&Metadata::from_file(&file)?)))
}

/// Puts a new file at `path`, so that any other hard link to the old file keeps its content.
pub fn replace(tree: &Tree, path: &Path, content: impl Read, like: &Metadata, keep_time: bool) -> io::Result<State> {
    in_place_of(tree, path, |folder, name| fill(tree::create(folder, name)?, content, like, keep_time))
}

/// `make` makes an entry beside `path`, which is then renamed over it. The folder may be read-only.
pub fn in_place_of<T>(tree: &Tree, path: &Path, make: impl FnOnce(&Dir, &str) -> io::Result<T>) -> io::Result<T> {
    let (place, passing) = (tree.entry(path)?, format!("{HOST_PREFIX}{}", uuid::Uuid::new_v4().simple()));
    let shut = Some(place.folder.dir_metadata()?.mode() & 0o7777).filter(|mode| mode & 0o200 == 0);
    let set_mode = |more: u32| shut.map(|mode| place.folder.set_permissions(".", Permissions::from_mode(mode | more)));
    set_mode(0o200).transpose()?;
    let made = make(&place.folder, &passing)
        .and_then(|made| place.folder.rename(&passing, &place.folder, place.name).map(|()| made))
        // The first error is the one to report.
        .inspect_err(|_| drop(place.folder.remove_file(&passing)));
    set_mode(0).transpose().and(made)
}
