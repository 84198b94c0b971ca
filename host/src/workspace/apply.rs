//! Brings an isolated run's changes into the workspace: all of them, or none.

use super::isolation::{self, Isolation};
use crate::failure::{Kind, OrFail, Result};
use crate::guard::Guard;
use crate::policy::{Protected, Tier, paths, workspace_protected};
use crate::settings::Settings;
use crate::store::{ChangedFile, RunId};
use crate::{files, text};
use serde::Serialize;
use std::collections::BTreeSet;
use std::ffi::OsString;
use std::fs::File;
use std::path::{Path, PathBuf};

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
        journal.unsettled().iter().for_each(|id| drop(journal.settle(id, false)));
        Ok(Self { settings, journal, _lock: lock })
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
        let (left_out, changes): (Vec<_>, Vec<_>) =
            isolation::changes(&git, &base, tree)?.into_iter().partition(|(path, _)| is_protected(path));

        let mut diff = Vec::from(
            ["diff-tree", "-r", "--no-renames", "--patch", "--binary", &base, tree, "--"].map(OsString::from),
        );
        diff.extend(
            left_out.iter().map(|(path, _)| OsString::from_iter([":(exclude,literal)".as_ref(), path.as_os_str()])),
        );
        let patch = git.run(&diff, b"")?;
        let shown = |path: &PathBuf| path.to_string_lossy().into_owned();
        let mut outcome =
            Applied { left_out: left_out.iter().map(|(path, _)| shown(path)).collect(), ..Applied::default() };

        let id = RunId::fresh();
        let attempt = || {
            if !changes.is_empty() {
                let checked = git.attempt(&["apply", "--check", "--whitespace=nowarn"], &patch)?;
                if !checked.succeeded() {
                    let named = |path: &String| {
                        [format!(" {path}:"), format!("'{path}'")].iter().any(|it| checked.stderr.contains(it))
                    };
                    outcome.conflicts = changes.iter().map(|(path, _)| shown(path)).filter(named).collect();
                    if outcome.conflicts.is_empty() {
                        return Err(
                            Kind::Interrupted.because(format!("The patch does not apply: {}.", checked.complaint()))
                        );
                    }
                    return record(&outcome);
                }
                let touched: BTreeSet<_> = changes.iter().map(|(path, _)| workspace.join(path)).collect();
                self.journal.snapshot(
                    &id,
                    &Protected { watched: touched, ..Protected::default() },
                    &[workspace.into()],
                    &[],
                )?;
                git.run(&["apply", "--whitespace=nowarn"], &patch)?;
            }
            outcome.applied = true;
            outcome.changed_files =
                changes.iter().map(|(path, change)| ChangedFile { path: shown(path), change: *change }).collect();
            record(&outcome)?;
            self.journal.discard(&id)?;
            isolation.set_base(tree)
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

/// Tells whether changing a path would change a protected one, be it in, at or above that path.
fn protection<'a>(workspace: &'a Path, settings: &Settings) -> impl Fn(&Path) -> bool + 'a {
    let mut protected = Protected::default();
    protected.add_workspace(workspace, &workspace_protected(None), &settings.home);
    protected.add_own_binary();
    let Protected { watched, git_dirs, .. } = protected.within(&[workspace.into()]);
    // The file system may not tell cases apart.
    let folded = |path: &Path| PathBuf::from(path.to_string_lossy().to_lowercase());
    let protected: Vec<_> = watched.iter().chain(&git_dirs).map(|path| folded(path)).collect();
    move |path| protected.iter().any(|it| paths::overlap(it, &folded(&workspace.join(path))))
}
