//! A CLI's own folders, as its manifest declares them and as they lie on this machine.

use super::paths;
use super::refusal::Refusals;
use crate::adapter::manifest::{Folder, Manifest};
use crate::failure::{OrFail, Result};
use crate::files;
use std::path::{Path, PathBuf};

fn declared_place(folder: &Folder, home: &Path) -> PathBuf {
    let path = folder.macos.as_ref().filter(|_| cfg!(target_os = "macos")).unwrap_or(&folder.path);
    paths::expand(path.as_ref(), home, home)
}

pub fn place(folder: &Folder, home: &Path) -> PathBuf {
    match folder.moved_by.as_deref().and_then(paths::moved) {
        Some(moved) => moved.join(folder.moved_suffix.as_deref().unwrap_or_default()).components().collect(),
        None => declared_place(folder, home),
    }
}

pub fn writable(folder: &Folder, place: &Path) -> Vec<PathBuf> {
    folder.write.iter().chain(&folder.create).map(|name| place.join(name).components().collect()).collect()
}

/// Refuses a manifest that asks for what no CLI should have.
pub fn vet_manifest(manifest: &Manifest, refusals: &Refusals) -> Result<(), String> {
    for folder in manifest.folders.values() {
        let place = declared_place(folder, &refusals.home);
        let mut written = writable(folder, &place).into_iter().chain(folder.unpacked.then(|| place.clone()));
        let objection =
            refusals.against_reading(&place).or_else(|| written.find_map(|path| refusals.against_writing(&path)));
        if let Some(objection) = objection {
            return Err(format!("the folder {} {objection}", folder.path));
        }
    }
    Ok(())
}

/// Makes what the CLI may write but could not create, its folder being read-only.
pub fn prepare(manifest: &Manifest, home: &Path) -> Result<()> {
    for folder in manifest.folders.values() {
        let place = place(folder, home);
        // A read-only mount needs something to sit on.
        let below = folder
            .write
            .iter()
            .chain(&folder.read_only)
            .filter(|name| name.ends_with('/'))
            .map(|name| place.join(name));
        for path in below.chain((folder.unpacked || !folder.create.is_empty()).then(|| place.clone())) {
            let path: PathBuf = path.components().collect();
            files::private_dir(&path).storing(&path)?;
        }
        for path in folder.create.iter().map(|name| place.join(name)).filter(|path| path.symlink_metadata().is_err()) {
            files::private().append(true).create(true).open(&path).storing(&path)?;
        }
    }
    Ok(())
}

/// The links that the user has put in a CLI's folder, as dotfile managers do.
///
/// They count only where no run can leave one, and only if they are older than `in_doubt`: a run that
/// is still at work may have planted one that the comparison has yet to remove.
pub fn users_links(folder: &Folder, place: &Path, in_doubt: Option<i64>) -> Vec<PathBuf> {
    const DEEPEST: usize = 3;
    let place = paths::resolve(place);
    let written = writable(folder, &place);
    let protected: Vec<_> = folder.protected.iter().map(|name| place.join(name)).collect();
    let (mut links, mut pending) = (Vec::new(), vec![(place, 0)]);
    while let Some((path, depth)) = pending.pop() {
        let Ok(found) = path.symlink_metadata() else { continue };
        let fresh = depth > 0 && in_doubt.is_some_and(|since| std::os::unix::fs::MetadataExt::ctime(&found) >= since);
        let safe = paths::inside_any(&path, &protected) || !paths::inside_any(&path, &written);
        let leads_to_safe = protected.iter().any(|inner| inner.starts_with(&path));
        if found.is_symlink() && safe && !fresh {
            links.push(path);
        } else if found.is_dir() && (safe && !fresh || !safe && leads_to_safe) && depth < DEEPEST {
            pending.extend(path.read_dir().into_iter().flatten().flatten().map(|entry| (entry.path(), depth + 1)));
        }
    }
    links
}
