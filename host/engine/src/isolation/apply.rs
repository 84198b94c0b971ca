//! Turns an isolated run's result into edits of the workspace.

use super::Isolation;
use super::results::Side;
use bridge_base::failure::AtPath;
use bridge_base::failure::Result;
use bridge_base::{RunId, files};
use bridge_policy::rules::{Facts, Rule, Rules};
use bridge_store::journal::{Edit, State, Transaction};
use rustix::fs::FileType;
use std::fs;
use std::path::{Path, PathBuf};

/// The facts for judging an apply. No repository in a patch counts as made by the run.
struct InWorkspace<'a>(&'a Path);

impl Facts for InWorkspace<'_> {
    fn holds_head(&self, folder: &Path) -> bool {
        folder.starts_with(self.0) && folder.join("HEAD").symlink_metadata().is_ok_and(|head| !head.is_dir())
    }

    fn made(&self, _: &Path) -> bool {
        false
    }

    fn clone_around(&self, _: &Path) -> Option<PathBuf> {
        None
    }
}

impl Isolation {
    /// Merges all of the work of `run` that has not been applied yet. Returns the protected paths, which are left out.
    pub fn plan_apply(
        &self,
        run: &RunId,
        workspace: &Path,
        rules: &Rules,
        transaction: &mut Transaction,
    ) -> Result<Vec<PathBuf>> {
        let mut left_out = Vec::new();
        for (path, (base, wanted)) in self.differences(run).storing(&self.folder)? {
            let rule = |side: &Side| {
                let kind = match side.state {
                    State::Absent => return None,
                    State::Folder { .. } => FileType::Directory,
                    State::Link(_) => FileType::Symlink,
                    _ => FileType::RegularFile,
                };
                Some(rules.of(&workspace.join(&path), kind, &InWorkspace(workspace)))
            };
            if rule(&wanted) > Some(Rule::Free) || rule(&base) >= Some(Rule::OwnConfig) {
                left_out.extend((base.state.is_entry() || wanted.state.is_entry()).then_some(path));
                continue;
            }
            // Only a folder that already lacked permissions in the copy is opened up. If the user has removed a
            // folder's permissions since, they are left alone and the apply fails.
            if base.state.is_shut_folder() {
                transaction.open_up(&path)?;
            }
            transaction.edit(&path, &Edit { changes: vec![(base.version(), wanted.version())], yields: false })?;
        }
        Ok(left_out)
    }

    /// Returns the step that records `run` as applied. That step needs no disk space, so a full disk fails here
    /// instead.
    pub fn prepare_applied(&self, run: &RunId) -> Result<impl FnOnce() -> Result<()>> {
        let next = self.folder.join("applied.next");
        let applied = self.applied().map(|earlier| [earlier, vec![run.clone()]].concat());
        applied.and_then(|applied| files::write_json(&next, &applied)).storing(&self.folder)?;
        Ok(move || fs::rename(next, self.folder.join("applied")).storing(&self.folder))
    }

    /// Call this once the apply of `run` is undone. Returns false, and changes nothing, unless that was the last apply.
    pub fn forget_applied(&self, run: &RunId) -> Result<bool> {
        let mut applied = self.applied().storing(&self.folder)?;
        if applied.pop_if(|last| last == run).is_none() {
            return Ok(false);
        }
        files::write_json(&self.folder.join("applied"), &applied).storing(&self.folder).map(|()| true)
    }
}
