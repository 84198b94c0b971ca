//! Which files a run changed, by content. The user's own repository is only read.

use super::git::{self, is_folder_entry};
use crate::failure::{OrFail, Result};
use crate::files;
use crate::guard::Change;
use crate::policy::git::Repository;
use crate::settings::Settings;
use crate::store::ChangedFile;
use std::collections::BTreeMap;
use std::path::Path;

/// Written last, so it also marks the baseline as whole.
const NESTED: &str = "nested-repositories.json";

/// Records the hash of every file in an index at `baseline`. Outside git it does nothing.
pub fn record(baseline: &Path, workspace: &Path, settings: &Settings) -> Result<()> {
    if Repository::around(workspace, &settings.home).is_none() {
        return Ok(());
    }
    let git = git::view(baseline, workspace, settings)?;
    let dirty = git.list(&["ls-files", "-z", "--modified", "--others", "--exclude-standard"])?;
    let (nested, dirty): (Vec<_>, Vec<_>) = dirty.into_iter().partition(|path| is_folder_entry(path));
    if !dirty.is_empty() {
        let update = ["update-index", "--add", "--remove", "--replace", "--info-only", "-z", "--stdin"];
        git.run(&update, &git::nul_separated(&dirty))?;
    }
    let nested: Vec<_> = nested.iter().map(|path| path.to_string_lossy()).collect();
    files::write_json(&baseline.join(NESTED), &nested).storing(baseline)
}

/// None if no baseline was recorded.
pub fn since(baseline: &Path, workspace: &Path, settings: &Settings) -> Result<Option<Vec<ChangedFile>>> {
    let Ok(nested) = files::read_json::<Vec<String>>(&baseline.join(NESTED)) else { return Ok(None) };
    let git = git::view(baseline, workspace, settings)?;
    let mut changes = BTreeMap::new();
    for line in git.list(&["ls-files", "-z", "-t", "--modified", "--deleted", "--others", "--exclude-standard"])? {
        let line = line.to_string_lossy();
        let (path, change) = match line.split_once(' ') {
            Some(("R", path)) => (path, Change::Deleted),
            // A deleted file is listed as modified too.
            Some(("C", path)) if !changes.contains_key(path) => (path, Change::Modified),
            Some(("?", path)) if !nested.iter().any(|known| known == path) => (path, Change::Added),
            _ => continue,
        };
        changes.insert(path.to_owned(), change);
    }
    Ok(Some(changes.into_iter().map(|(path, change)| ChangedFile { path, change }).collect()))
}
