//! Repositories that were in the workspace already, without being its submodules. A start does not search for them, so
//! the config of each is read when the run first changes something in it.

use super::{Keeper, locked};
use crate::policy::Protected;
use std::collections::HashMap;
use std::path::{Path, PathBuf};

/// For each folder that has been looked at: what its repository's config names, if it has one.
pub type Programs = HashMap<PathBuf, Vec<PathBuf>>;

impl Keeper {
    /// Whether git would run what is put at `path`, or follow it there if it is a link.
    pub(super) fn nested_repository_names(&self, path: &Path, is_link: bool) -> bool {
        let workspace = &self.protected.names.beneath;
        let folders =
            path.ancestors().skip(1).take_while(|folder| folder.starts_with(workspace) && folder != workspace);
        let mut known = locked(&self.nested);
        folders.filter(|_| workspace.is_absolute()).any(|folder| {
            if !known.contains_key(folder) {
                known.insert(folder.into(), Protected::named_by_repository(folder, &self.home));
            }
            known[folder].iter().any(|named| path.starts_with(named) || is_link && named.starts_with(path))
        })
    }
}
