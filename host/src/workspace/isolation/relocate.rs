//! Where a copy cannot be shown at the workspace's path, makes what names that path lead into the copy instead.
//!
//! What this misses fails instead of reaching the original, since a confined run cannot read that.

use super::{Start, copy};
use crate::files;
use crate::journal::{State, StoredPath};
use crate::policy::paths;
use crate::tree::Tree;
use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::io;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Component, Path, PathBuf};

const LARGEST_REWRITTEN: u64 = 1 << 20;

/// Installers write absolute paths in the files of these folders: scripts, editable installs and their own records.
const FOLDERS: &[&str] = &["bin", ".bin", "site-packages", "node_modules"];
const FILES: &[&str] = &["pyvenv.cfg", "direct_url.json"];
const VARIABLES: &[&str] = &["PATH", "VIRTUAL_ENV", "CONDA_PREFIX", "PYTHONPATH", "NODE_PATH"];

pub fn copy(start: &mut Start, tree: &Tree, workspace: &Path, work: &Path) -> io::Result<()> {
    let mut rewritten = BTreeMap::new();
    tree.walk("".as_ref(), &mut |path, found| {
        // An earlier run may have shut a folder, and then nothing in it is used.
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

/// Whether the link at `path` is relative and leads out of the workspace, where the copy has other neighbours.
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

/// Where `folder` stands in `bytes` as a whole path, or as the start of one.
fn mentions<'a>(bytes: &'a [u8], folder: &'a Path) -> impl Iterator<Item = usize> + 'a {
    let folder = folder.as_os_str().as_bytes();
    let in_name = |at: Option<usize>| {
        at.and_then(|at| bytes.get(at))
            .is_some_and(|c| c.is_ascii_alphanumeric() || !c.is_ascii() || b"._-".contains(c))
    };
    memchr::memmem::find_iter(bytes, folder)
        .filter(move |at| !in_name(at.checked_sub(1)) && !in_name(Some(at + folder.len())))
}

fn text(bytes: &[u8], workspace: &Path, work: &Path) -> Vec<u8> {
    let (mut new, mut done) = (Vec::new(), 0);
    for at in mentions(bytes, workspace) {
        new.extend([&bytes[done..at], work.as_os_str().as_bytes()].concat());
        done = at + workspace.as_os_str().len();
    }
    new.extend(&bytes[done..]);
    new
}

/// An environment outside the workspace cannot be rewritten, so the copy's sources are put ahead of its editable installs.
pub fn redirect_environment(values: &mut BTreeMap<String, OsString>, workspace: &Path, work: &Path) {
    let on_path = values.get("PATH").into_iter().flat_map(std::env::split_paths);
    let active = ["VIRTUAL_ENV", "CONDA_PREFIX"].iter().filter_map(|name| values.get(*name).map(PathBuf::from));
    let prefixes = active.chain(on_path.filter_map(|bin| Some(bin.parent()?.to_owned())));
    let mut folders = Vec::from_iter(values.get("PYTHONPATH").into_iter().flat_map(std::env::split_paths));
    for folder in prefixes.filter(|prefix| !prefix.starts_with(workspace)).flat_map(|it| editable(&it, workspace)) {
        if !folders.contains(&folder) {
            folders.push(folder);
        }
    }
    let joined = std::env::join_paths(folders).ok().filter(|joined| !joined.is_empty());
    values.extend(joined.map(|joined| ("PYTHONPATH".into(), joined)));
    for (_, value) in values.iter_mut().filter(|(name, _)| VARIABLES.contains(&name.as_str())) {
        *value = OsString::from_vec(text(value.as_bytes(), workspace, work));
    }
}

/// The folders of the workspace from which the Python at `prefix` imports.
fn editable(prefix: &Path, workspace: &Path) -> Vec<PathBuf> {
    // Most prefixes have no Python.
    let inside = |folder: PathBuf| folder.read_dir().into_iter().flatten().flatten().map(|entry| entry.path());
    let named = |path: &Path, part: &str| path.file_name().is_some_and(|name| name.to_string_lossy().contains(part));
    let pythons = inside(prefix.join("lib")).filter(|folder| named(folder, "python"));
    let mut found = Vec::new();
    for file in pythons.flat_map(|python| inside(python.join("site-packages"))) {
        let lists_folders = file.extension().is_some_and(|it| it == "pth");
        let text = (lists_folders || named(&file, "editable")).then(|| files::small_text(&file)).flatten();
        let bytes = text.unwrap_or_default().into_bytes();
        for at in mentions(&bytes, workspace) {
            let end = bytes[at..].iter().position(|c| b"'\"\r\n".contains(c)).map_or(bytes.len(), |end| at + end);
            let path = Path::new(OsStr::from_bytes(&bytes[at..end]));
            // A finder names each package itself.
            let folder = if lists_folders { Some(path) } else { path.parent() };
            found.extend(folder.filter(|folder| folder.starts_with(workspace)).map(Path::to_owned));
        }
    }
    found
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_workspace_itself_is_replaced() {
        let old = b"#!/p/ws/bin/x\n'/p/ws' file:///p/ws:/p/ws2:/p/ws.old:/other/p/ws";
        let new = text(old, "/p/ws".as_ref(), "/copy".as_ref());
        assert_eq!(String::from_utf8_lossy(&new), "#!/copy/bin/x\n'/copy' file:///copy:/p/ws2:/p/ws.old:/other/p/ws");
    }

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
