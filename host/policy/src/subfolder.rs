//! A run in a folder beneath a workspace must leave alone all that a run in the workspace itself would have to.

use crate::{Error, Policy, Protected, Result};
use bridge_base::paths;
use std::path::Path;
use wildmatch::WildMatch;

impl Protected {
    /// The names to protect in `folder`, for the sake of `root` around it. A folder that is itself protected is refused.
    pub fn carried_down(root: &Path, folder: &Path, further: &[String], policy: &Policy) -> Result<Vec<String>> {
        let whole = Self::in_workspace(root, further, policy)?;
        let below = folder.strip_prefix(root).unwrap_or(folder).to_string_lossy().to_lowercase();
        let parts = Vec::from_iter(below.split('/'));
        let known = Vec::from_iter(whole.paths.iter().chain(&whole.git_dirs).cloned());
        let mut is_protected = paths::inside_any(folder, &known) || parts.contains(&".git");

        let inside = whole.paths.iter().filter_map(|path| path.strip_prefix(folder).ok());
        let mut names = Vec::from_iter(inside.map(|path| path.to_string_lossy().into_owned()));
        for pattern in &whole.names.patterns {
            let pattern = Vec::from_iter(pattern.split('/').filter(|part| !["", "."].contains(part)));
            // The folder's last parts may be a pattern's first, as with `.vscode` and `.vscode/tasks.json`.
            for last in (0..parts.len()).map(|at| &parts[at..]) {
                if pattern.iter().zip(last).all(|(it, part)| WildMatch::new(&it.to_lowercase()).matches(part)) {
                    is_protected |= pattern.len() <= last.len();
                    names.extend(pattern.get(last.len()..).map(|rest| rest.join("/")));
                }
            }
        }
        if is_protected { Err(Error::ProtectedFolder(folder.into())) } else { Ok(names) }
    }
}
