//! Gives a copy a `.git` of its own. It has the user's current branch, refs and index, and borrows their objects.

use super::copy;
use bridge_base::failure::AtPath;
use bridge_base::failure::Result;
use bridge_base::files;
use bridge_base::tree::{Tree, is_absence};
use bridge_git::git::nul_separated;
use bridge_git::mirror::Mirror;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::{fs, io};

/// The names to copy: `COMMON` from the repository's common folder, and `OWN` from the work tree's git folder.
const COMMON: &[&str] = &["config", "packed-refs", "shallow", "refs", "reftable", "info"];
const OWN: &[&str] = &["HEAD", "MERGE_HEAD", "MERGE_MSG", "ORIG_HEAD", "config.worktree", "info/sparse-checkout"];

/// The index records inodes that the copy's files do not have, so git is told to compare only sizes and times.
const SETTINGS: &str = "\n[core]\nbare = false\nworktree = ..\ncheckStat = minimal\ntrustctime = false\nfsmonitor = false\nuntrackedCache = false\n";

/// `original` is where the jail finds `workspace`. Returns the borrowed object store, if it lies in the workspace.
pub fn snapshot(mirror: &Mirror, top: &Path, workspace: &Path, original: &Path) -> Result<Option<PathBuf>> {
    let Some(repository) = &mirror.repository else { return Ok(None) };
    if !mirror.below().as_os_str().is_empty() {
        // The rest of the repository is not in the copy, and must not look deleted.
        let outside = mirror.git.list(&["ls-files", "-z", "-t", "--", ":/", ":(exclude)."])?;
        let merged = outside.iter().filter_map(|line| line.as_os_str().as_bytes().strip_prefix(b"H "));
        let merged = Vec::from_iter(merged.map(|path| PathBuf::from(std::ffi::OsStr::from_bytes(path))));
        mirror.git.run(&["update-index", "--skip-worktree", "-z", "--stdin"], &nul_separated(&merged))?;
    }
    let (git_dir, objects) = (top.join(".git"), repository.common_dir.join("objects"));
    let inside = objects.strip_prefix(workspace).ok();
    let borrowed = inside.map_or(objects.clone(), |below| original.join(below));
    let make = || {
        ["objects/info", "refs", "info"].iter().try_for_each(|name| files::private_dir(&git_dir.join(name)))?;
        bring(&repository.common_dir, COMMON, &git_dir)?;
        bring(&repository.git_dir, OWN, &git_dir)?;
        let names = Tree::open(mirror.git_dir())?.names("".as_ref())?;
        let indexes = names.iter().filter_map(|name| name.to_str()).filter(|name| name.contains("index"));
        bring(mirror.git_dir(), &Vec::from_iter(indexes), &git_dir)?;
        for config in ["config", "config.worktree"].map(|name| git_dir.join(name)).iter().filter(|it| it.exists()) {
            files::replace(config, &[&fs::read(config)?, SETTINGS.as_bytes()].concat())?;
        }
        fs::write(git_dir.join("objects/info/alternates"), [borrowed.as_os_str().as_bytes(), b"\n"].concat())
    };
    make().storing(&git_dir)?;
    Ok(inside.map(Path::to_owned))
}

/// Copies the regular files at or below each name. An agent may have made the repository, so no link is followed.
fn bring(from: &Path, names: &[&str], to: &Path) -> io::Result<()> {
    let (source, target) = (Tree::open(from)?, Tree::open(to)?);
    let mut found = Vec::new();
    for name in names.iter().map(Path::new) {
        match source.look(name)? {
            Some(top) if top.is_dir() => source.walk(name, &mut |below, entry| {
                found.extend(entry.is_ok_and(|it| it.is_file()).then(|| name.join(below)));
                Ok(())
            })?,
            top => found.extend(top.filter(|it| it.is_file()).map(|_| name.to_owned())),
        }
    }
    // git may be running in the user's repository, so a file can disappear at any moment.
    for path in found.iter().filter(|path| path.extension().is_none_or(|it| it != "lock") && !to.join(path).exists()) {
        files::private_dir(to.join(path).parent().unwrap_or(to))?;
        let place = target.entry(path)?;
        let copied = source.read(path).and_then(|file| {
            let like = cap_std::fs::Metadata::from_file(&file)?;
            copy::fill(bridge_base::tree::create(&place.folder, place.name)?, file, &like, true)
        });
        if let Some(error) = copied.err().filter(|error| !is_absence(error)) {
            return Err(error);
        }
    }
    Ok(())
}
