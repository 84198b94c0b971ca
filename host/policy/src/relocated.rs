//! For a private copy that is not shown at the workspace's path: makes text that names the workspace name the copy.

use bridge_base::files;
use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};

const VARIABLES: &[&str] = &["PATH", "VIRTUAL_ENV", "CONDA_PREFIX", "PYTHONPATH", "NODE_PATH"];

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

/// `bytes` with each mention of `workspace` replaced by `work`.
pub fn text(bytes: &[u8], workspace: &Path, work: &Path) -> Vec<u8> {
    let (mut new, mut done) = (Vec::new(), 0);
    for at in mentions(bytes, workspace) {
        new.extend([&bytes[done..at], work.as_os_str().as_bytes()].concat());
        done = at + workspace.as_os_str().len();
    }
    new.extend(&bytes[done..]);
    new
}

/// An environment outside the workspace cannot be rewritten, so the copy's sources are put ahead of its editable installs.
pub(crate) fn redirect_environment(values: &mut BTreeMap<String, OsString>, workspace: &Path, work: &Path) {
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
    // The jail cannot list what we cannot, so Python would import nothing from there.
    let inside = |folder: PathBuf| files::entries(&folder).unwrap_or_default().into_iter().map(|entry| entry.path());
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
}
