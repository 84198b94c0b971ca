//! Finds the files that changed during a run that has no journal, by comparing content. The user's own repository is
//! only read.

use super::git::{self, is_folder_entry};
use bridge_base::failure::AtPath;
use bridge_base::failure::Result;
use bridge_base::files;
use bridge_base::outcome::Change;
use bridge_exec::Host;
use bridge_policy::git::Repository;
use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

/// This file is written last, so it also marks the baseline as complete.
const NESTED: &str = "nested-repositories.json";
const KEPT_BYTES: u64 = 16 << 20;

/// Records the hash of every file in an index at `baseline`. Records nothing outside git, or in a folder that git
/// ignores.
pub fn record(baseline: &Path, workspace: &Path, host: &Host) -> Result<()> {
    let Some(repository) = Repository::around(workspace, host.home()) else { return Ok(()) };
    let git = git::view(baseline, workspace, Some(&repository), host)?;
    if git.ignores(workspace, Some(&repository))? {
        return Ok(());
    }
    let (mut dirty, mut unwatched, mut nested) = (Vec::new(), Vec::new(), Vec::new());
    for line in git.list(&["ls-files", "-z", "-v", "--cached", "--modified", "--others", "--exclude-standard"])? {
        let [tag, b' ', path @ ..] = line.as_os_str().as_bytes() else { continue };
        let path = PathBuf::from(OsStr::from_bytes(path));
        match tag {
            b'H' => {}
            // The user has marked these files assume-unchanged or skip-worktree, so git does not look at them.
            b'h' | b'S' | b's' => unwatched.push(path),
            _ if is_folder_entry(&path) => nested.push(path),
            _ => dirty.push(path),
        }
    }
    if !unwatched.is_empty() {
        git.run(&["update-index", "--force-remove", "-z", "--stdin"], &git::nul_separated(&unwatched))?;
        dirty.append(&mut unwatched);
    }
    // The content of small files is kept too, for the run's diff.
    let mut room = KEPT_BYTES;
    let (kept, hashed): (Vec<_>, Vec<_>) = dirty.into_iter().partition(|path| {
        let length = workspace.join(path).symlink_metadata().map_or(0, |found| found.len().max(4096));
        room.checked_sub(length).filter(|_| length <= KEPT_BYTES / 16).inspect(|left| room = *left).is_some()
    });
    for (paths, how) in [(hashed, &["--info-only"][..]), (kept, &[])].iter().filter(|(paths, _)| !paths.is_empty()) {
        let update = [&["update-index", "--add", "--remove", "--replace"], *how, &["-z", "--stdin"]].concat();
        git.run(&update, &git::nul_separated(paths))?;
    }
    let nested: Vec<_> = nested.iter().map(|path| bridge_base::text::path(path)).collect();
    files::write_json(&baseline.join(NESTED), &nested).storing(baseline)
}

/// None if no baseline was recorded.
pub fn since(baseline: &Path, workspace: &Path, host: &Host) -> Result<Option<Vec<(PathBuf, Change)>>> {
    let Ok(nested) = files::read_json::<Vec<String>>(&baseline.join(NESTED)) else { return Ok(None) };
    let git = git::view(baseline, workspace, Repository::around(workspace, host.home()).as_ref(), host)?;
    let mut changes = BTreeMap::new();
    for line in git.list(&["ls-files", "-z", "-t", "--modified", "--deleted", "--others", "--exclude-standard"])? {
        let [tag, b' ', path @ ..] = line.as_os_str().as_bytes() else { continue };
        let path = PathBuf::from(OsStr::from_bytes(path));
        let change = match tag {
            b'R' => Change::Deleted,
            // A deleted file is listed as modified too.
            b'C' if !changes.contains_key(&path) => Change::Modified,
            b'?' if !nested.contains(&bridge_base::text::path(&path)) => Change::Added,
            _ => continue,
        };
        changes.insert(path, change);
    }
    Ok(Some(changes.into_iter().collect()))
}
