//! Brings an isolated run's changes into the workspace: all of them, or none.

use super::git::Git;
use super::isolation::{self, Isolation};
use crate::audit::Log;
use crate::failure::{Kind, OrFail, Result};
use crate::guard::{Change, Guard};
use crate::policy::{Protected, Tier, paths, workspace_protected};
use crate::settings::Settings;
use crate::store::{ChangedFile, RunId};
use crate::{files, text};
use cap_std::fs::{Dir, Permissions, PermissionsExt};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsString;
use std::fs::File;
use std::path::{Path, PathBuf};

type Changes = BTreeMap<PathBuf, Change>;

#[derive(Default, Serialize)]
pub struct Applied {
    pub applied: bool,
    pub changed_files: Vec<ChangedFile>,
    /// Protected paths that the patch changes.
    pub left_out: Vec<String>,
    pub conflicts: Vec<String>,
}

impl Applied {
    pub fn conflict(&self) -> Option<String> {
        let files = text::listed(&self.conflicts);
        (!self.applied).then(|| {
            format!("Nothing was applied, because the workspace has changed in: {files}; undo that, or redo the task.")
        })
    }
}

const SUBJECT: &str = "subject.json";

/// What is being applied, kept so that a later process can audit a rollback.
#[derive(Serialize, Deserialize)]
pub struct Subject {
    pub log_dir: PathBuf,
    pub adapter: String,
    pub line: Map<String, Value>,
}

/// Held while a patch is applied, one at a time across all servers.
pub struct Applier<'a> {
    settings: &'a Settings,
    /// git can fail halfway, and we can be killed. This rolls the files back.
    journal: Guard,
    _lock: File,
}

impl<'a> Applier<'a> {
    fn folder(settings: &Settings) -> PathBuf {
        settings.state.join("apply")
    }

    pub fn was_interrupted(settings: &Settings) -> bool {
        !Guard::new(&Self::folder(settings)).unsettled().is_empty()
    }

    /// Waits its turn, then rolls back what an interrupted apply left.
    pub fn begin(settings: &'a Settings) -> Result<Self> {
        let folder = Self::folder(settings);
        let lock = files::private_dir(&folder).and_then(|()| files::lock(&folder.join("lock"))).storing(&folder)?;
        let journal = Guard::new(&folder);
        for id in journal.unsettled() {
            let (_, stuck) = journal.settle(&id, false);
            let outcome = if stuck.is_empty() {
                "has been rolled back".into()
            } else {
                format!("could not all be rolled back: {}", text::listed(stuck))
            };
            let kept = journal.aside_folder(&id);
            let error =
                format!("An apply was interrupted, and {outcome}. What it had written is in {}.", kept.display());
            tracing::warn!("{error}");
            // Its own line may say that it was applied.
            if let Ok(Subject { log_dir, adapter, mut line }) = files::read_json(&folder.join(SUBJECT)) {
                line.insert("applied".into(), false.into());
                line.insert("error".into(), error.into());
                Log { folder: &log_dir, name: &adapter }.append("apply", line)?;
            }
        }
        Ok(Self { settings, journal, _lock: lock })
    }

    pub fn announce(&self, subject: &Subject) -> Result<()> {
        let file = Self::folder(self.settings).join(SUBJECT);
        files::write_json(&file, subject).storing(&file)
    }

    /// `record` is told the outcome before it stands. If that fails, the changes are rolled back.
    pub fn apply(
        &self,
        isolation: &Isolation,
        tree: &str,
        workspace: &Path,
        record: impl FnOnce(&Applied) -> Result<()>,
    ) -> Result<Applied> {
        let git = isolation.git(workspace, Tier::WorkspaceWrite, self.settings)?;
        let base = isolation.base()?;
        let is_protected = protection(workspace, self.settings);
        let (left_out, changes): (Changes, Changes) =
            isolation::changes(&git, &base, tree)?.into_iter().partition(|(path, _)| is_protected(path));

        let mut diff = Vec::from(
            ["diff-tree", "-r", "--no-renames", "--patch", "--binary", &base, tree, "--"].map(OsString::from),
        );
        diff.extend(left_out.keys().map(|path| OsString::from_iter([":(exclude,literal)".as_ref(), path.as_os_str()])));
        let patch = git.run(&diff, b"")?;
        let mut outcome = Applied { left_out: left_out.keys().map(|path| shown(path)).collect(), ..Applied::default() };
        let dir = Dir::open_ambient_dir(workspace, cap_std::ambient_authority()).storing(workspace)?;

        let id = RunId::fresh();
        let attempt = || {
            if !changes.is_empty() {
                outcome.conflicts = conflicts(&git, &dir, &changes, &patch)?;
                if !outcome.conflicts.is_empty() {
                    return record(&outcome);
                }
                // A folder that the patch makes must go again too.
                let outermost_new = |path: &PathBuf| {
                    let missing = folders_above(path).filter(|folder| dir.symlink_metadata(folder).is_err());
                    workspace.join(missing.last().unwrap_or(path))
                };
                let watched =
                    Protected { watched: changes.keys().map(outermost_new).collect(), ..Protected::default() };
                self.journal.snapshot(&id, &watched, &[workspace.into()], &[])?;
                write(&git, &dir, &changes, &patch)?;
            }
            outcome.applied = true;
            outcome.changed_files =
                changes.iter().map(|(path, change)| ChangedFile { path: shown(path), change: *change }).collect();
            let move_base = isolation.prepare_base(tree)?;
            record(&outcome)?;
            self.journal.discard(&id)?;
            // The files stand by now. With the old base, applying again would only name conflicts.
            move_base().unwrap_or_else(|failure| tracing::warn!("{failure}"));
            Ok(())
        };
        let result = { attempt }();
        let (_, stuck) = self.journal.settle(&id, false);
        let _ = self.journal.drop_unused_copies();
        result.map(|()| outcome).map_err(|mut failure| {
            failure.message += &if stuck.is_empty() {
                " The workspace is as it was.".into()
            } else {
                format!(" Could not roll back: {}.", text::listed(stuck))
            };
            failure
        })
    }
}

fn shown(path: &Path) -> String {
    path.to_string_lossy().into_owned()
}

fn folders_above(path: &Path) -> impl Iterator<Item = &Path> {
    path.ancestors().skip(1).filter(|folder| !folder.as_os_str().is_empty())
}

fn conflicts(git: &Git, dir: &Dir, changes: &Changes, patch: &[u8]) -> Result<Vec<String>> {
    // git's check misses a file where the patch needs a folder, and a folder where it needs a file.
    let is_folder = |path: &Path| dir.symlink_metadata(path).ok().map(|found| found.is_dir());
    let mut found = BTreeSet::new();
    for (path, _) in changes.iter().filter(|(_, change)| **change == Change::Added) {
        found.extend(folders_above(path).filter(|it| is_folder(it) == Some(false) && !changes.contains_key(*it)));
        if is_folder(path) == Some(true) && !changes.keys().any(|other| other != path && other.starts_with(path)) {
            found.insert(path.as_path());
        }
    }
    let checked = git.attempt(&["apply", "--check", "--whitespace=nowarn"], patch)?;
    if !checked.succeeded() {
        let named = |path: &&Path| {
            let path = shown(path).replace(|c: char| c.is_ascii_control() && !"\t\n".contains(c), "?");
            [format!(": {path}:"), format!("'{path}'")].iter().any(|it| checked.stderr.contains(it))
        };
        found.extend(changes.keys().map(PathBuf::as_path).filter(named));
        if found.is_empty() {
            return Err(Kind::Interrupted.because(format!("The patch does not apply: {}.", checked.complaint())));
        }
    }
    Ok(found.into_iter().map(shown).collect())
}

fn write(git: &Git, dir: &Dir, changes: &Changes, patch: &[u8]) -> Result<()> {
    let mode = |path: &Path| Some(dir.symlink_metadata(path).ok().filter(|it| it.is_file())?.permissions().mode());
    let before: Vec<_> = changes.keys().filter_map(|path| Some((path, mode(path)?))).collect();
    let folder_mode = |path: &Path| Some(dir.symlink_metadata(path).ok().filter(|it| it.is_dir())?.permissions());
    let folders = changes.keys().flat_map(|path| folders_above(path));
    let folders: BTreeMap<_, _> = folders.filter_map(|folder| Some((folder, folder_mode(folder)?))).collect();
    git.run(&["apply", "--whitespace=nowarn"], patch)?;
    for (path, change) in changes {
        // git only warns of a file that it could not remove.
        if *change == Change::Deleted && dir.symlink_metadata(path).is_ok_and(|found| !found.is_dir()) {
            let path = path.display();
            return Err(Kind::Interrupted.because(format!("Cannot remove {path}; check its folder's permissions.")));
        }
    }
    // git makes each file anew, and each folder that it has emptied, which would open a private one to everybody.
    for (folder, old) in folders {
        if folder_mode(folder).is_some_and(|new| new != old) {
            dir.set_permissions(folder, old).storing(folder)?;
        }
    }
    for (path, old) in before {
        let Some(new) = mode(path) else { continue };
        let kept = if (old ^ new) & 0o100 == 0 { old & 0o777 } else { (old & 0o666) | (new & ((old & 0o444) >> 2)) };
        if kept != new & 0o777 {
            dir.set_permissions(path, Permissions::from_mode(kept)).storing(path)?;
        }
    }
    Ok(())
}

/// Tells whether changing a path would change a protected one, be it in, at or above that path.
fn protection<'a>(workspace: &'a Path, settings: &Settings) -> impl Fn(&Path) -> bool + 'a {
    let mut protected = Protected::default();
    protected.add_workspace(workspace, &workspace_protected(None, settings), &settings.home);
    protected.add_own_binary();
    let Protected { watched, git_dirs, .. } = protected.within(&[workspace.into()]);
    // The file system may not tell cases apart.
    let folded = |path: &Path| PathBuf::from(path.to_string_lossy().to_lowercase());
    let protected: Vec<_> = watched.iter().chain(&git_dirs).map(|path| folded(path)).collect();
    move |path| protected.iter().any(|it| paths::overlap(it, &folded(&workspace.join(path))))
}
