//! If a copy cannot be mounted at the workspace's path, rewrites the links and files that name that path so that they
//! lead into the copy.
//!
//! A reference that this misses fails and does not reach the original, since a confined run cannot read the original.

use super::{Start, copy};
use bridge_base::tree::Tree;
use bridge_base::{files, paths};
use bridge_policy::relocated::text;
use bridge_store::journal::{State, StoredPath};
use std::collections::BTreeMap;
use std::io;
use std::path::{Component, Path, PathBuf};

const LARGEST_REWRITTEN: u64 = 1 << 20;

/// Installers write absolute paths in the files of these folders: scripts, editable installs and their own records.
const FOLDERS: &[&str] = &["bin", ".bin", "site-packages", "node_modules"];
const FILES: &[&str] = &["pyvenv.cfg", "direct_url.json"];
pub fn copy(start: &mut Start, tree: &Tree, workspace: &Path, work: &Path) -> io::Result<()> {
    let mut rewritten = BTreeMap::new();
    tree.walk("".as_ref(), &mut |path, found| {
        // An earlier run may have made a folder unreadable, and then nothing in that folder is used.
        let Ok(found) = found else { return Ok(()) };
        if found.is_symlink() {
            let place = tree.entry(path)?;
            let target = place.folder.read_link_contents(place.name)?;
            let wanted = link(path, &target, workspace, work);
            if wanted != target {
                copy::in_place_of(tree, path, |folder, name| folder.symlink_contents(&wanted, name))?;
            }
        } else if found.is_file() && is_installers(path) && start.dependency_around(path).is_some() {
            let old = tree.read(path).and_then(|file| files::read_at_most(file, LARGEST_REWRITTEN)).unwrap_or_default();
            if let Some(new) = Some(text(&old, workspace, work)).filter(|new| *new != old && !old.contains(&0)) {
                rewritten.insert(path.to_owned(), copy::replace(tree, path, &new[..], &found, false)?);
            }
        }
        Ok(())
    })?;
    for (StoredPath(path), state) in &mut start.entries {
        if let Some(new @ State::File(_)) = rewritten.remove(path) {
            *state = new;
        }
    }
    start.relocated = true;
    Ok(())
}

fn is_installers(path: &Path) -> bool {
    FILES.iter().any(|name| path.ends_with(name))
        || path.parent().is_some_and(|folder| FOLDERS.iter().any(|name| folder.ends_with(name)))
}

fn steps_up(target: &Path) -> usize {
    target.components().take_while(|part| *part == Component::ParentDir).count()
}

/// Whether the link at `path` is relative and leads out of the workspace. In the copy it would lead somewhere else.
pub fn leaves(path: &Path, target: &Path) -> bool {
    steps_up(target) >= path.components().count()
}

/// The target that the link at `path` needs in the copy.
pub fn link(path: &Path, target: &Path, workspace: &Path, work: &Path) -> PathBuf {
    let ups = steps_up(target);
    let whole = match target.is_absolute() {
        true => target.to_owned(),
        false if !leaves(path, target) => return target.into(),
        false => {
            let above = workspace.join(path).ancestors().nth(ups + 1).unwrap_or("/".as_ref()).to_owned();
            above.components().chain(target.components().skip(ups)).collect()
        }
    };
    // The workspace may have been named through a link.
    let top = whole.ancestors().filter(|folder| *folder == workspace || paths::resolve(folder) == workspace).last();
    top.map_or(whole.clone(), |top| paths::rebased(&whole, top, work))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_link_leads_where_it_would_in_the_workspace() {
        for (target, wanted) in [
            ("../lib", "../lib"),
            ("/p/ws/lib", "/copy/lib"),
            ("../../ws/lib", "/copy/lib"),
            ("../../other", "/p/other"),
            ("/p/ws2", "/p/ws2"),
        ] {
            assert_eq!(link("a/link".as_ref(), target.as_ref(), "/p/ws".as_ref(), "/copy".as_ref()), Path::new(wanted));
        }
    }
}
