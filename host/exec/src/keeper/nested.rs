//! Repositories that were in the workspace already and are not its submodules. The host does not search for them when a
//! run starts, but reads the config of each when the run first changes something in that repository.

use super::{Keeper, locked};
use bridge_base::QuickMap;
use bridge_policy::Protected;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

/// For each folder seen so far, the paths that the configs of the repositories at and above it protect.
pub type Programs = QuickMap<OsString, Vec<PathBuf>>;

impl Keeper {
    /// Whether a nested repository's git would run a file at `path`, or would follow a link at `path` to a program.
    pub(super) fn nested_repository_names(&self, path: &Path, is_link: bool) -> bool {
        let (mut known, folder) = (locked(&self.nested), path.parent().unwrap_or(path));
        if !known.contains_key(folder.as_os_str()) {
            let workspace = &self.protected.names.beneath;
            let inside =
                |folder: &&Path| workspace.is_absolute() && folder.starts_with(workspace) && folder != workspace;
            let mut named = Vec::new();
            for folder in Vec::from_iter(folder.ancestors().take_while(inside)).into_iter().rev() {
                let look = || [named, Protected::named_by_repository(folder, &self.places)].concat();
                named = known.entry(folder.into()).or_insert_with(look).clone();
            }
        }
        let mut named = known.get(folder.as_os_str()).into_iter().flatten();
        named.any(|named| path.starts_with(named) || is_link && named.starts_with(path))
    }
}
