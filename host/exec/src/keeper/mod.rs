//! The host's side of the write gate. It judges each change by the [`Rules`], notes the changes that it refuses, and
//! journals the others.

mod git;
mod hard_links;
mod hidden;
mod journal;
mod made;
mod moves;
mod nested;
mod upkeep;
mod vetted;

pub use hidden::Hider;
pub use journal::{Journal, Touch};
pub use upkeep::Upkeep;

use crate::cli_folder::Locks;
use bridge_base::paths;
use bridge_confine::{Change, LOOK_AGAIN, Made, Place};
use bridge_policy::Places;
use bridge_policy::Protected;
use bridge_policy::hidden::HiddenFiles;
use bridge_policy::rules::{Facts, Rule, Rules};
use made::MadeByRun;
use rustix::fs::{AtFlags, FileType};
use rustix::io::Errno;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::{Mutex, MutexGuard, PoisonError};

const MOST_REFUSALS: usize = 100;

type Make<'a> = &'a mut dyn FnMut() -> Made;

pub struct Keeper {
    protected: Protected,
    rules: Rules,
    /// The journal of the workspace, or of its private copy. A run that only reads has no journal.
    journal: Option<Arc<dyn Journal>>,
    locks: Locks,
    pub hider: Option<Hider>,
    /// Where drafts are kept.
    scratch: PathBuf,
    places: Places,
    nested: Mutex<nested::Programs>,
    made: Mutex<MadeByRun>,
    hard_links: Mutex<hard_links::Known>,
    drafts: Mutex<Vec<vetted::Draft>>,
    /// Held through any change that could make a folder a repository, or give one a config or a hook.
    git: Mutex<()>,
    refused: Mutex<Vec<(PathBuf, Rule)>>,
}

/// Supplies the [`Facts`] that the rules need in order to judge one place.
struct View<'a> {
    keeper: &'a Keeper,
    place: &'a Place<'a>,
    /// Set if the place is the source or target of a folder's move, to the paths that its clones will have. What is on
    /// disk there now is ignored, since the move will change it.
    moving: Option<&'a [PathBuf]>,
}

impl View<'_> {
    fn rule(&self, path: &Path, kind: FileType) -> Rule {
        let named = self.keeper.nested_repository_names(path, kind.is_symlink());
        self.keeper.rules.of(path, kind, self).max(if named { Rule::Named } else { Rule::Free })
    }
}

impl Facts for View<'_> {
    /// A folder that cannot be inspected is assumed to hold a `HEAD`.
    fn holds_head(&self, folder: &Path) -> bool {
        let Ok(below) = folder.strip_prefix(self.place.root) else { return false };
        match rustix::fs::statat(self.place.top, below.join("HEAD"), AtFlags::SYMLINK_NOFOLLOW) {
            _ if self.moving.is_some() && below.starts_with(&self.place.path) => false,
            Ok(head) => !FileType::from_raw_mode(head.st_mode).is_dir(),
            Err(error) => !matches!(error, Errno::NOENT | Errno::NOTDIR),
        }
    }

    fn made(&self, git_dir: &Path) -> bool {
        locked(&self.keeper.made).has(git_dir)
    }

    fn clone_around(&self, path: &Path) -> Option<PathBuf> {
        let coming = self.moving.into_iter().flatten().filter(|clone| path.starts_with(clone)).cloned();
        coming.chain(locked(&self.keeper.made).clone_around(path)).min()
    }
}

fn locked<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

fn errno(error: io::Error) -> Errno {
    Errno::from_io_error(&error).unwrap_or(if error.kind() == io::ErrorKind::StorageFull {
        Errno::NOSPC
    } else {
        Errno::IO
    })
}

impl bridge_confine::Keeper for Keeper {
    fn change(&self, change: Change<'_>, make: Make<'_>) -> Made {
        let (Change::Write(place, _)
        | Change::Read(place)
        | Change::Create(place, _)
        | Change::Symlink(place, _)
        | Change::Remove(place)
        | Change::Mode(place)
        | Change::Attributes(place)
        | Change::Link { to: place, .. }
        | Change::Rename { to: place, .. }) = change;
        if !place.gated && !matches!(change, Change::Rename { .. }) {
            return make();
        }
        match &self.hider {
            // A protected path is refused in any case, and no grant would help.
            Some(_)
                if place.kind() == Some(FileType::RegularFile)
                    && !matches!(change, Change::Read(_))
                    && self.is_fixed_secret(place) =>
            {
                self.refuse(&place.absolute, Rule::Fixed)
            }
            Some(hider) => hider.around(change, place, || self.judge(change, place, make)),
            None => self.judge(change, place, make),
        }
    }

    fn hides(&self, path: &Path, file: &bridge_confine::Found) -> bool {
        self.hider.as_ref().is_some_and(|hider| hider.hides(path, file))
    }

    fn may_hide(&self, name: &std::ffi::OsStr) -> bool {
        self.hider.as_ref().is_some_and(|hider| hider.may_hide(name))
    }
}

impl Keeper {
    fn is_fixed_secret(&self, place: &Place<'_>) -> bool {
        HiddenFiles::is_usual_name(place.name()) && self.rule(place, FileType::RegularFile) == Rule::Fixed
    }

    fn judge(&self, change: Change<'_>, place: &Place<'_>, make: Make<'_>) -> Made {
        self.publish_drafts(false);
        let _git = git::concerns(&place.path).then(|| locked(&self.git));
        let path = place.absolute.as_path();
        match change {
            Change::Write(_, flags) => match self.rule(place, FileType::RegularFile) {
                rule @ (Rule::SignIn | Rule::Config | Rule::Named) => self.write_vetted(place, rule, flags),
                _ if place.found.is_some() => {
                    self.alter(place, Touch::Changes, &mut || self.locks.before_opening(path, make))
                }
                rule => self.may_put(place, rule).and_then(|()| {
                    self.journaled(&[(path, Touch::Appears)], &mut || self.locks.before_opening(path, make))
                }),
            },
            Change::Create(_, FileType::Directory) => {
                self.make_folder(place, &mut || self.locks.before_making(path, make))
            }
            Change::Create(_, kind) => self.create(place, kind, make),
            Change::Symlink(_, target) if self.is_gits_link_test(place, target) => {
                self.journaled(&[(path, Touch::Appears)], make)
            }
            Change::Symlink(..) => self.create(place, FileType::Symlink, make),
            Change::Read(_) => self.locks.before_opening(path, make),
            Change::Remove(_) => self.remove(place, make),
            Change::Mode(_) => {
                // Once a folder's mode has changed, the host may be unable to read it, so the journal settles first.
                self.journal
                    .iter()
                    .filter(|_| place.kind() == Some(FileType::Directory))
                    .for_each(|journal| journal.settle());
                self.alter(place, Touch::Changes, make)
            }
            Change::Attributes(_) => self.alter(place, Touch::Stays, make),
            Change::Link { from, .. } => self.link(from, place, make),
            Change::Rename { from, exchange, .. } => self.rename(from, place, exchange, make),
        }
    }

    pub fn new(
        reach: &bridge_policy::Reach,
        journal: Option<Arc<dyn Journal>>,
        locks: Locks,
        scratch: &Path,
        places: &Places,
    ) -> Self {
        Self {
            rules: Rules::new(reach.protected()),
            protected: reach.protected().clone(),
            hider: Hider::of(reach),
            journal,
            locks,
            scratch: scratch.into(),
            places: places.clone(),
            nested: Mutex::default(),
            made: Mutex::default(),
            hard_links: Mutex::default(),
            drafts: Mutex::default(),
            git: Mutex::default(),
            refused: Mutex::default(),
        }
    }

    pub fn refused(&self) -> Vec<(PathBuf, Rule)> {
        locked(&self.refused).clone()
    }

    fn rule(&self, place: &Place<'_>, kind: FileType) -> Rule {
        if place.gated { View { keeper: self, place, moving: None }.rule(&place.absolute, kind) } else { Rule::Free }
    }

    fn refuse<T>(&self, path: &Path, rule: Rule) -> Result<T, Errno> {
        let mut refused = locked(&self.refused);
        if refused.len() < MOST_REFUSALS && refused.iter().all(|(known, _)| known != path) {
            refused.push((path.into(), rule));
        }
        Err(Errno::ACCESS)
    }

    fn may_remove(&self, path: &Path, rule: Rule) -> Result<(), Errno> {
        if rule < Rule::OwnConfig { Ok(()) } else { self.refuse(path, rule) }
    }

    fn may_put(&self, place: &Place<'_>, rule: Rule) -> Result<(), Errno> {
        match rule {
            Rule::Free => Ok(()),
            Rule::Head if self.could_be_repository(place) => Ok(()),
            rule => self.refuse(&place.absolute, rule),
        }
    }

    fn create(&self, place: &Place<'_>, kind: FileType, make: Make<'_>) -> Made {
        self.may_put(place, self.rule(place, kind))?;
        self.journaled(&[(&place.absolute, Touch::Appears)], make)
    }

    fn make_folder(&self, place: &Place<'_>, make: Make<'_>) -> Made {
        // The folder is recorded as the run's own first, since a run may write a git folder that it makes. This cannot
        // claim an existing folder, because the call then fails.
        let path = place.absolute.as_path();
        let new = locked(&self.made).add_folder(path);
        let made = self.create(place, FileType::Directory, make);
        match &made {
            Ok(_) => locked(&self.made).note_repository(path),
            Err(_) if new => locked(&self.made).remove_folder(path),
            Err(_) => {}
        }
        made
    }

    fn remove(&self, place: &Place<'_>, make: Make<'_>) -> Made {
        let (path, kind) = (place.absolute.as_path(), place.kind().ok_or(Errno::NOENT)?);
        self.may_remove(path, self.rule(place, kind))?;
        self.journaled(&[(path, Touch::Leaves)], make)?;
        if kind.is_dir() || path.ends_with(".git") {
            locked(&self.made).remove_folder(path);
            self.locks.removed(path);
        }
        Ok(None)
    }

    /// Changes the existing file in place, which affects each of its hard links.
    fn alter(&self, place: &Place<'_>, touch: Touch, make: Make<'_>) -> Made {
        // `Rule::Config` is allowed, because git flips a mode bit of a new repository's config to test whether modes
        // work.
        let (path, rule) = (place.absolute.as_path(), self.rule(place, place.kind().ok_or(Errno::NOENT)?));
        if rule > Rule::Config {
            return self.refuse(path, rule);
        }
        // git updates the times of packs that are hard-linked with a local clone. That is not worth copying the packs
        // for.
        let names = if touch == Touch::Stays && self.rules.is_git_data(path) {
            vec![path.into()]
        } else {
            self.names_of(place)?
        };
        let touched: Vec<_> = names.into_iter().map(|path| (path, touch)).collect();
        self.journaled(&touched, &mut || self.still_in_workspace(place).and_then(|()| make()))
    }

    /// Fails with `LOOK_AGAIN` if the file was removed after the gate opened it, and so is now the journal's copy.
    fn still_in_workspace(&self, place: &Place<'_>) -> Result<(), Errno> {
        let mut pairs =
            self.journal.iter().zip(&place.found).filter(|_| place.root.starts_with(&self.protected.names.beneath));
        if pairs.any(|(journal, file)| journal.has_taken(file.stat.st_ino)) { Err(LOOK_AGAIN) } else { Ok(()) }
    }

    /// Calls `make`, and journals those of the touched paths that are in the workspace. The paths are absolute.
    fn journaled(&self, touched: &[(impl AsRef<Path>, Touch)], make: Make<'_>) -> Made {
        let Some(journal) = &self.journal else { return make() };
        let workspace = &self.protected.names.beneath;
        let inside = touched.iter().filter_map(|(path, touch)| Some((paths::below(path.as_ref(), workspace)?, *touch)));
        journal.around(&inside.collect::<Vec<_>>(), make).map_err(errno)
    }
}
