//! Turns an isolated run's result into edits of the workspace.

use super::results::Side;
use super::{Isolation, copy};
use bridge_base::failure::AtPath;
use bridge_base::failure::Result;
use bridge_base::tree::{self, Entry, Tree};
use bridge_base::{RunId, files, text};
use bridge_policy::rules::{Facts, Rule, Rules};
use bridge_store::journal::{Edit, Source, State, Transaction, Version};
use rustix::fs::FileType;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::{fs, io};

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

fn is_protected(path: &Path, [base, wanted]: [&Side; 2], workspace: &Path, rules: &Rules) -> bool {
    let rule = |side: &Side| {
        let kind = match side.state {
            State::Absent => return None,
            State::Folder { .. } => FileType::Directory,
            State::Link(_) => FileType::Symlink,
            _ => FileType::RegularFile,
        };
        Some(rules.of(&workspace.join(path), kind, &InWorkspace(workspace)))
    };
    rule(wanted) > Some(Rule::Free) || rule(base) >= Some(Rule::OwnConfig)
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
            if is_protected(&path, [&base, &wanted], workspace, rules) {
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

    /// Gives `work`, another copy of the workspace, what an apply of `run` would bring.
    pub fn repeat_in(&self, work: &Path, run: &RunId, workspace: &Path, rules: &Rules) -> io::Result<()> {
        let (tree, mut changes) = (Tree::open(work)?, self.differences(run)?);
        changes.retain(|path, (base, wanted)| !is_protected(path, [base, wanted], workspace, rules));
        for (path, (_, wanted)) in changes.iter().rev() {
            let Some(found) = tree.look(path)? else { continue };
            let Entry { folder, name } = tree.entry(path)?;
            match (&wanted.state, found.is_dir()) {
                (State::Folder { .. }, true) | (State::File(_) | State::Link(_), false) => {}
                // As in an apply, a folder that still holds something stays.
                (State::Absent, true) => drop(folder.remove_dir(name)),
                (_, true) => folder.remove_dir_all(name)?,
                (_, false) => folder.remove_file(name)?,
            }
        }
        for (path, (base, wanted)) in &changes {
            match &wanted.state {
                State::Folder { .. } if tree.look(path)?.is_none() => {
                    copy::in_place_of(&tree, path, |folder, name| folder.create_dir(name))?
                }
                State::Link(target) => {
                    copy::in_place_of(&tree, path, |folder, name| folder.symlink_contents(target, name))?
                }
                State::File(_) => {
                    // Between a session's turns the user may have edited the file too.
                    let now = Version::of(&State::at(&tree, path)?, Some(Source::Workspace(path.clone())));
                    let merged = match now {
                        Some(now @ Version::File { .. }) => now.merged(&base.version(), &wanted.version(), &tree),
                        _ => Some(wanted.version()),
                    };
                    let Some(Version::File { mode, content }) = merged else {
                        return Err(io::Error::other(format!(
                            "the work conflicts with an edit of {}",
                            text::path(path)
                        )));
                    };
                    copy::in_place_of(&tree, path, |folder, name| {
                        let mut made = tree::create(folder, name)?;
                        io::copy(&mut content.open(&tree)?, &mut made)?;
                        made.set_permissions(fs::Permissions::from_mode(mode & 0o777))
                    })?
                }
                _ => {}
            }
        }
        Ok(())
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
