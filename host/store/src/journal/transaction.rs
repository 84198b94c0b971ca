//! Brings a workspace to other versions of its files, all of them or none.
//!
//! Each path is merged and staged, and only then is anything renamed into place. Every step is written down before it
//! is taken, so that a failure, or the next process after a kill, can take the steps back.

use super::Subject;
use super::merge::{Content, Source, Version};
use super::record::{Journal, LARGEST_MERGED, Room};
use super::rollback::{conclude, rollback_note, staging_name, unfinished};
use super::state::{Stamp, State};
use super::steps::{Action, Step};
use super::stored::{self, Stored, folder_of};
use bridge_base::failure::{AtPath, Kind, OrFail, Result};
use bridge_base::tree::{self, Tree};
use bridge_base::{RunId, files};
use bridge_exec::Touch;
use bridge_policy::is_generated;
use cap_std::fs::Dir;
use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File};
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

/// The changes to make at one path, in order, each from a base to what is wanted.
pub struct Edit {
    pub changes: Vec<(Version, Version)>,
    /// If set, a path that has changed since is skipped instead of being a conflict.
    pub yields: bool,
}

#[derive(Default)]
pub struct Outcome {
    /// If there is any conflict, nothing has been changed.
    pub conflicts: Vec<PathBuf>,
    pub yielded: Vec<PathBuf>,
    /// The record of what was done.
    pub journal: Option<Stored>,
}

pub struct Transaction {
    pub id: RunId,
    state: PathBuf,
    journal: Journal,
    /// The steps so far, followed by `null` once all are final. The lock on this file shows that this process is alive.
    log: File,
    staging: Dir,
    planned: BTreeMap<PathBuf, Planned>,
    /// How many slots of the staging folder are in use.
    slots: usize,
    outcome: Outcome,
}

struct Planned {
    /// The stamp of what is there, unless that is a folder or nothing.
    old: Option<Stamp>,
    now: State,
    next: Next,
}

#[derive(Clone, Copy, PartialEq)]
enum Next {
    Absent,
    /// Without a mode, a new folder gets the usual one.
    Folder(Option<u32>),
    /// What is there stays, with this mode if it is a file.
    Same(Option<u32>),
    Staged {
        slot: usize,
        stamp: Stamp,
        mode: Option<(u32, u32)>,
    },
}

impl Transaction {
    /// Calls `plan`, which merges each path, then makes the changes. `record` is told the outcome before the changes
    /// are final. If `record` fails, they are taken back.
    pub fn run<P, T>(
        subject: &Subject,
        workspace: &Path,
        state: &Path,
        most_bytes: u64,
        plan: impl FnOnce(&mut Self) -> Result<P>,
        record: impl FnOnce(&RunId, &Outcome, P) -> Result<T>,
    ) -> Result<T> {
        let id = RunId::fresh();
        let file = unfinished(state).join(id.as_str());
        let log = Self::announce(&file, subject).storing(&file)?;
        let attempt = || {
            // This journal has no overall limit, since the transaction may remove the only copy of a file that was too
            // large for the run's journal.
            let room = Room { for_any: u64::MAX, ..Room::of(most_bytes) };
            let journal = Journal::begin(folder_of(state, &id), &subject.about.run_id, workspace, room);
            let journal = journal.storing(state)?;
            let staging = make_staging(journal.tree(), &id).storing(workspace)?;
            let (id, state, log) = (id.clone(), state.to_owned(), log.try_clone().storing(&file)?);
            let mut this = Self {
                id,
                state,
                journal,
                log,
                staging,
                planned: BTreeMap::new(),
                slots: 0,
                outcome: Outcome::default(),
            };
            let planned = plan(&mut this)?;
            this.take_steps()?;
            let (recorded, done) = (record(&this.id, &this.outcome, planned)?, this.outcome.journal.is_some());
            if done {
                stored::append(&this.log, &None::<Step>).storing(&file)?;
            }
            Ok((recorded, done))
        };
        let result = { attempt }();
        let stuck = conclude(state, &id);
        match (result, stuck) {
            (Ok((recorded, _)), Ok(stuck)) if stuck.is_empty() => Ok(recorded),
            // The next process clears up what is left.
            (Ok((recorded, true)), _) => Ok(recorded),
            (result, stuck) => {
                let failure =
                    result.err().unwrap_or_else(|| Kind::Interrupted.because("The workspace changed meanwhile."));
                Err(failure.kind.because(format!("{failure} {}", rollback_note(&id, stuck))))
            }
        }
    }

    /// Creates the transaction's log. The file gets its name only once it is locked, so that no other process mistakes
    /// it for the log of a dead one.
    fn announce(file: &Path, subject: &Subject) -> io::Result<File> {
        let folder = file.parent().unwrap_or(file);
        let log =
            files::private_dir(folder).and_then(|()| tempfile::Builder::new().append(true).tempfile_in(folder))?;
        log.as_file().lock()?;
        stored::append(log.as_file(), subject)?;
        Ok(log.persist(file)?)
    }

    pub fn tree(&self) -> &Tree {
        self.journal.tree()
    }

    /// Gives a folder's owner full access to it until its mode is merged. Call this for a folder before its entries.
    pub fn open_up(&mut self, path: &Path) -> Result<()> {
        match State::at(self.tree(), path).storing(path)? {
            State::Folder { mode } if mode & 0o700 != 0o700 => {
                self.step(path, Action::SetMode { old: mode, new: mode | 0o700 })?;
                let (now, next) = (State::Folder { mode: mode | 0o700 }, Next::Folder(Some(mode)));
                self.planned.insert(path.into(), Planned { old: None, now, next });
                Ok(())
            }
            _ => Ok(()),
        }
    }

    /// Merges one path, and stages the result.
    pub fn edit(&mut self, path: &Path, edit: &Edit) -> Result<()> {
        let tree = self.journal.tree();
        let found = tree.look(path).storing(path)?;
        let now = found.as_ref().map_or(Ok(State::Absent), |found| State::of(found, tree, path)).storing(path)?;
        let first = match self.planned.get(path) {
            Some(Planned { next: Next::Folder(Some(mode)), .. }) => Some(Version::Folder { mode: *mode }),
            _ => Version::of(&now, Some(Source::Workspace(path.into()))),
        };
        let merge = |version| {
            edit.changes.iter().try_fold(version, |it: Version, (base, wanted)| it.merged(base, wanted, tree))
        };
        let next = match first.and_then(merge) {
            None => {
                if edit.yields { &mut self.outcome.yielded } else { &mut self.outcome.conflicts }.push(path.into());
                return Ok(());
            }
            Some(Version::Absent) => Next::Absent,
            Some(Version::Folder { mode }) => Next::Folder(Some(mode)),
            Some(ref version @ Version::File { mode, .. }) if version.is_file_at(path) => Next::Same(Some(mode)),
            Some(Version::Link(target)) if now == State::Link(target.clone()) => Next::Same(None),
            Some(Version::Special) => Next::Same(None),
            // After a conflict nothing will be changed, so nothing is staged.
            Some(_) if !self.outcome.conflicts.is_empty() => {
                Next::Staged { slot: 0, stamp: Stamp::default(), mode: None }
            }
            Some(version) => self.stage(path, &version, now.is_entry()).storing(path)?,
        };
        let old = found.filter(|found| !found.is_dir()).as_ref().map(Stamp::of);
        self.planned.insert(path.into(), Planned { old, now, next });
        Ok(())
    }

    fn stage(&mut self, path: &Path, version: &Version, replaces: bool) -> io::Result<Next> {
        let slot = self.slots;
        self.slots += 1;
        let (name, mut mode_to_set) = (slot.to_string(), None);
        match version {
            Version::Link(target) => self.staging.symlink_contents(target, &name)?,
            // The file has only been moved and may be of any size, so it is linked and not copied.
            Version::File { mode, content: Content { source: Some(Source::Workspace(from)), .. } } => {
                let from = self.tree().entry(from)?;
                from.folder.hard_link(from.name, &self.staging, &name)?;
                mode_to_set =
                    Some((cap_std::fs::MetadataExt::mode(&self.staging.symlink_metadata(&name)?) & 0o7777, *mode));
            }
            Version::File { mode, content } => {
                let mut file = tree::create(&self.staging, &name)?;
                match &content.source {
                    // Given two files, the kernel shares their blocks where it can.
                    Some(Source::Kept(copy)) => io::copy(&mut File::open(copy)?, &mut file)?,
                    _ => io::copy(&mut content.open(self.tree())?, &mut file)?,
                };
                file.set_permissions(fs::Permissions::from_mode(*mode))?;
                // A restored source file must look new to a build, but restored build output must not, so it keeps its
                // old time. So does a file too large to hash, which is recognised by its time.
                if let Some(Stamp { modified: (seconds, nanos), .. }) =
                    content.stamp.filter(|it| is_generated(path) || it.length > LARGEST_MERGED)
                {
                    file.set_modified(
                        SystemTime::UNIX_EPOCH + Duration::new(seconds.max(0).cast_unsigned(), nanos as u32),
                    )?;
                }
                if replaces {
                    file.sync_data()?;
                }
            }
            Version::Absent | Version::Folder { .. } | Version::Special => {
                return Err(io::ErrorKind::InvalidInput.into());
            }
        }
        Ok(Next::Staged { slot, stamp: Stamp::of(&self.staging.symlink_metadata(&name)?), mode: mode_to_set })
    }

    /// Adjusts the plan for folders: one that would not be empty is kept, and each new entry gets its parent folders.
    fn fit_folders(&mut self) -> io::Result<()> {
        let mut conflicts = BTreeSet::from_iter(self.outcome.conflicts.drain(..));
        for path in Vec::from_iter(self.planned.keys().rev().cloned()) {
            let Planned { now: State::Folder { mode }, next, .. } = self.planned[&path] else { continue };
            let goes = |name| self.planned.get(&path.join(name)).is_some_and(|it| it.next == Next::Absent);
            if !matches!(next, Next::Folder(_)) && !self.tree().names(&path)?.into_iter().all(goes) {
                // A `.git` that cannot be removed whole is a conflict, since part of a repository is useless.
                conflicts.extend((next != Next::Absent || path.ends_with(".git")).then(|| path.clone()));
                self.planned.entry(path).and_modify(|it| it.next = Next::Folder(Some(mode)));
            }
        }
        let comes = |it: &Planned| it.now == State::Absent && it.next != Next::Absent;
        for path in Vec::from_iter(self.planned.iter().filter(|(_, it)| comes(it)).map(|(path, _)| path.clone())) {
            for folder in path.ancestors().skip(1).filter(|folder| !folder.as_os_str().is_empty()) {
                let planned = self.planned.get(folder).map(|it| (it.now.clone(), it.next));
                match planned.map_or_else(|| State::at(self.tree(), folder).map(|now| (now, Next::Same(None))), Ok)? {
                    (_, Next::Folder(_)) | (State::Folder { .. }, Next::Same(_)) => break,
                    (now @ (State::Absent | State::Folder { .. }), Next::Absent | Next::Same(_)) => {
                        self.planned.insert(folder.into(), Planned { old: None, now, next: Next::Folder(None) });
                    }
                    _ => drop(conflicts.insert(folder.into())),
                }
            }
        }
        self.outcome.conflicts = conflicts.into_iter().collect();
        Ok(())
    }

    /// The steps in order: remove files and folders, add folders and files, and last of all set modes. Removals and
    /// modes go from the inside out, and additions from the outside in.
    fn steps(&self) -> Vec<(PathBuf, Action)> {
        let (mut going, mut coming, mut modes) = (Vec::new(), Vec::new(), Vec::new());
        for (number, (path, Planned { old, now, next })) in self.planned.iter().enumerate() {
            let add = |list: &mut Vec<_>, action| list.push((path.clone(), action));
            match (now, old, next) {
                (_, Some(old), Next::Absent | Next::Folder(_)) => {
                    add(&mut going, Action::Take { slot: self.slots + number, old: *old })
                }
                (State::Folder { mode }, _, Next::Absent | Next::Staged { .. }) => {
                    add(&mut going, Action::RemoveFolder { mode: *mode })
                }
                _ => {}
            }
            let mode = match (now, old, *next) {
                (_, Some(old), Next::Staged { slot, stamp, mode }) => {
                    add(&mut coming, Action::Replace { slot, old: *old, new: stamp });
                    mode
                }
                (_, None, Next::Staged { slot, stamp, mode }) => {
                    add(&mut coming, Action::Add { slot, new: stamp });
                    mode
                }
                (State::Folder { mode }, _, Next::Folder(wanted)) => Some(*mode).zip(wanted),
                (_, _, Next::Folder(wanted)) => {
                    add(&mut coming, Action::MakeFolder { private: wanted.is_some() });
                    Some(0o700).zip(wanted)
                }
                (State::File(file), _, Next::Same(wanted)) => Some(file.mode).zip(wanted),
                _ => None,
            };
            mode.filter(|(old, new)| old != new)
                .into_iter()
                .for_each(|(old, new)| add(&mut modes, Action::SetMode { old, new }));
        }
        going.into_iter().rev().chain(coming).chain(modes.into_iter().rev()).collect()
    }

    /// Logs and takes one step. Returns false if the path is no longer as the merge saw it.
    fn step(&self, path: &Path, action: Action) -> Result<bool> {
        let step = Step { path: path.into(), action };
        stored::append(&self.log, &Some(&step)).storing(&self.state)?;
        let touch = match action {
            Action::Add { .. } | Action::MakeFolder { .. } => Touch::Appears,
            Action::Replace { .. } | Action::Take { .. } | Action::RemoveFolder { .. } => Touch::Leaves,
            Action::SetMode { .. } => Touch::Changes,
        };
        // The folder is about to become unreadable, so the journal must record its entries first.
        if matches!(action, Action::SetMode { new, .. } if new & 0o500 != 0o500) {
            self.journal.settle();
        }
        self.journal.around(&[(path, touch)], || step.take(self.tree(), &self.staging)).storing(path)
    }

    fn take_steps(&mut self) -> Result<()> {
        self.fit_folders().or_fail(Kind::Interrupted, "Cannot look at the workspace")?;
        for (path, action) in if self.outcome.conflicts.is_empty() { self.steps() } else { Vec::new() } {
            if !self.step(&path, action)? {
                self.outcome.conflicts.push(path);
                break;
            }
        }
        if self.outcome.conflicts.is_empty() {
            self.outcome.journal = Some(self.journal.finish().storing(&self.state)?);
        }
        Ok(())
    }
}

/// The staging folder is in the workspace, since a rename is atomic only within one file system. No run can write to a
/// name with its prefix.
fn make_staging(tree: &Tree, id: &RunId) -> io::Result<Dir> {
    let name = staging_name(id);
    let top = tree.entry(&name)?.folder;
    rustix::fs::mkdirat(&top, &name, rustix::fs::Mode::RWXU)?;
    let staging = top.open_dir(&name)?;
    staging.write(".gitignore", "*\n")?;
    Ok(staging)
}
