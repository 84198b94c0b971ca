//! Keeps the workspace's hidden files from being read, changed, or given another name.

use super::{Keeper, locked};
use bridge_base::tree::Tree;
use bridge_base::{QuickSet, paths};
use bridge_confine::{Change, Found, Made, Place};
use bridge_policy::Reach;
use bridge_policy::hidden::{HiddenFiles, Why};
use rustix::fs::FileType;
use rustix::io::Errno;
use std::ffi::OsStr;
use std::fs::{File, Metadata};
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::SystemTime;

const MOST_NOTED: usize = 20;
const MOST_KNOWN: usize = 1000;

/// The time tells a file from a later one that has its number.
type Identity = (u64, u64, Option<SystemTime>);

pub struct Hider {
    files: Arc<HiddenFiles>,
    /// Where the jail finds the real workspace if that is not at its own path, and that path.
    moved: Option<(PathBuf, PathBuf)>,
    /// Files that may be hidden, each with the path that it had. They stay hidden if the user renames or links them.
    known: Mutex<Vec<(Identity, PathBuf)>>,
    /// The same for the folders that patterns name.
    folders: Vec<(Tree, PathBuf)>,
    top: Option<Tree>,
    /// The run may read what it has made, such as the key of a test's server.
    own: Mutex<QuickSet<Identity>>,
    noted: Mutex<Vec<(PathBuf, Why)>>,
}

fn identity(found: &Metadata) -> Identity {
    (found.dev(), found.ino(), found.created().ok())
}

fn link_to(handle: &OwnedFd) -> PathBuf {
    format!("/proc/self/fd/{}", handle.as_raw_fd()).into()
}

impl Hider {
    pub fn of(reach: &Reach) -> Option<Self> {
        let files = Arc::clone(reach.hidden()?);
        let present =
            Vec::from_iter(files.named().iter().filter_map(|path| Some((path.metadata().ok()?, path.clone()))));
        let folders = present.iter().filter(|(found, path)| found.is_dir() && files.by_pattern(path, true).is_some());
        Some(Self {
            moved: reach.original_at().zip(reach.original()).map(|(at, original)| (at.into(), original.into())),
            folders: folders.filter_map(|(_, path)| Some((Tree::open(path).ok()?, path.clone()))).collect(),
            known: Mutex::new(present.iter().map(|(found, path)| (identity(found), path.clone())).collect()),
            top: Tree::open(&files.top).ok(),
            own: Mutex::default(),
            noted: Mutex::default(),
            files,
        })
    }

    /// What the run has asked for and not been given.
    pub fn noted(&self) -> Vec<(PathBuf, Why)> {
        locked(&self.noted).clone()
    }

    fn note(&self, path: PathBuf, why: Why) {
        let mut noted = locked(&self.noted);
        if noted.len() < MOST_NOTED && noted.iter().all(|(known, _)| *known != path) {
            noted.push((path, why));
        }
    }

    pub fn may_hide(&self, name: &OsStr) -> bool {
        HiddenFiles::is_usual_name(name) || self.files.by_pattern(&self.files.top.join(name), false).is_some()
    }

    pub fn hides(&self, path: &Path, file: &Found) -> bool {
        let link = link_to(&file.handle);
        link.metadata().map_or(true, |found| self.judge(path, &found, || File::open(&link).ok()))
    }

    fn judge(&self, path: &Path, found: &Metadata, open: impl Fn() -> Option<File>) -> bool {
        let path = self.moved.iter().fold(path.to_owned(), |path, (at, original)| paths::rebased(&path, at, original));
        let identity = identity(found);
        let mut earlier =
            Vec::from_iter(locked(&self.known).iter().filter(|it| it.0 == identity).map(|it| it.1.clone()));
        let is_new = earlier.is_empty();
        let as_it_was = |(folder, named): &(Tree, PathBuf)| {
            let now = paths::rebased(&folder.location()?, &self.top.as_ref()?.location()?, &self.files.top);
            Some(named.join(path.strip_prefix(now).ok()?))
        };
        earlier.extend(self.folders.iter().filter_map(as_it_was));
        let is_own = locked(&self.own).contains(&identity);
        let verdict = |path: PathBuf| match is_own {
            true => self.files.by_pattern(&path, false).map(|why| (path, why)),
            false => self.files.judge(&path, found.len(), &open).map(|why| (path, why)),
        };
        // The user may have opened a file by the name that its link leads to.
        let opened = !is_new && self.files.is_opened(&path);
        let Some((path, why)) = earlier.into_iter().filter(|_| !opened).chain([path]).find_map(verdict) else {
            return false;
        };
        let mut known = locked(&self.known);
        if is_new && known.len() < MOST_KNOWN {
            known.push((identity, path.clone()));
        }
        self.note(path, why);
        true
    }

    fn check_name(&self, path: &Path, is_folder: bool) -> Result<(), Errno> {
        let Some(why) = self.files.by_pattern(path, is_folder) else { return Ok(()) };
        self.note(path.into(), why);
        Err(Errno::ACCESS)
    }

    fn check(&self, place: &Place<'_>, is_folder: bool) -> Result<(), Errno> {
        let path = &place.absolute;
        self.files.before_change(path);
        match &place.found {
            _ if !place.gated || !paths::inside(path, &self.files.top) => Ok(()),
            Some(file) if file.kind().is_file() && self.hides(path, file) => Err(Errno::ACCESS),
            _ => self.check_name(path, is_folder || place.kind() == Some(FileType::Directory)),
        }
    }

    /// Calls `make`, unless the change concerns a hidden file or a name that a pattern denies.
    pub fn around(&self, change: Change<'_>, place: &Place<'_>, make: impl FnOnce() -> Made) -> Made {
        let from = match change {
            Change::Link { from, .. } => from,
            Change::Rename { from, .. } => Some(from),
            _ => None,
        };
        let is_folder = matches!(change, Change::Create(_, FileType::Directory))
            || from.is_some_and(|it| it.kind() == Some(FileType::Directory));
        from.into_iter().chain([place]).try_for_each(|it| self.check(it, is_folder))?;
        let made = make()?.map(File::from);
        let fills = matches!(change, Change::Write(..) | Change::Link { .. } | Change::Rename { .. });
        if fills && !is_folder && self.files.could_be_secret(&place.absolute) {
            let by_name = || link_to(&place.folder).join(place.name()).symlink_metadata();
            let there = made.as_ref().map_or_else(by_name, File::metadata);
            locked(&self.own).extend(there.ok().as_ref().map(identity));
        }
        Ok(made.map(Into::into))
    }
}

impl Keeper {
    /// Judges one entry of a folder that is being moved. At its new path, a file might no longer be hidden.
    pub(super) fn may_carry(&self, from: &Place<'_>, below: &Path, new: &Path, kind: FileType) -> Result<(), Errno> {
        let Some(hider) = &self.hider else { return Ok(()) };
        let old = from.absolute.join(below);
        hider.files.before_change(new);
        [&old, new].into_iter().try_for_each(|path| hider.check_name(path, kind.is_dir()))?;
        if kind.is_file() && hider.files.could_be_secret(&old) {
            let open = || Tree::of(from.top).ok()?.read(&from.path.join(below)).ok();
            // A file that cannot be opened now could be opened after a `chmod`, so its name counts.
            let found = open().map_or_else(|| old.symlink_metadata(), |file| file.metadata()).or(Err(Errno::ACCESS))?;
            if hider.judge(&old, &found, open) {
                return Err(Errno::ACCESS);
            }
            // A tracked file that looks like a secret is not tracked at its new path.
            locked(&hider.own).insert(identity(&found));
        }
        Ok(())
    }
}
