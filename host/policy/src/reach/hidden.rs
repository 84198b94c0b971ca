//! Settles how the workspace's secrets are kept from a run.

use super::{Access, Draft, Purpose};
use crate::hidden::HiddenFiles;
use crate::{Error, Result};
use bridge_base::{files, paths, text};
use bridge_confine::Gap;
use std::path::Path;
use std::sync::Arc;

impl Draft<'_> {
    pub(super) fn hide_workspace_secrets(&mut self) -> Result<()> {
        let workspace = self.copy.map(|copy| &*copy.original).or(self.workspace);
        let (Some(workspace), Some(root), Purpose::Run | Purpose::Command) = (workspace, self.root, self.purpose)
        else {
            return Ok(());
        };
        let around = Vec::from_iter(self.around.iter().filter(|path| path.is_dir()));
        let holds_all = |top: &&Path| around.iter().all(|folder| folder.starts_with(top));
        let top = root.ancestors().find(holds_all).unwrap_or(root);
        let granted = self.operator.paths().filter_map(|(.., path)| self.trusted(path));
        let own = self.cli.map(|cli| cli.folders.into()).into_iter().chain([self.request.tmp.into()]);
        let hidden = HiddenFiles::new(self.policy, root, top, granted.chain(own).chain(self.cache.clone()));

        let in_history = hidden.in_history();
        if !in_history.is_empty() {
            self.warnings.push(format!(
                "git tracks {}, so its history holds what --deny-read hides, and the run can read that.",
                text::some_paths(&in_history)
            ));
        }
        // A private copy was made without these files.
        if self.copy.is_some() && around.is_empty() && !self.paths(Access::Read).iter().any(|it| it == workspace) {
            return Ok(());
        }
        if bridge_confine::has_gate() {
            self.hidden = Some(Arc::new(hidden));
            return Ok(());
        }
        if hidden.has_patterns() {
            return Err(Error::CannotHide);
        }
        // Without the broker only what is known beforehand can be hidden, and a start looks at the top folder alone.
        let unlisted = |cause| Error::NotListed { folder: workspace.into(), cause };
        for entry in files::entries(workspace).map_err(unlisted)? {
            if HiddenFiles::is_usual_name(&entry.file_name()) && hidden.judge_path(&entry.path()).is_some() {
                self.grant(Access::Hidden, paths::resolve(&entry.path()), "a secret in the workspace");
            }
        }
        self.gaps.push(Gap::NestedSecrets);
        Ok(())
    }
}
