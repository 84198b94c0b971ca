//! The paths that a run must read in order to use a program's installation.
//!
//! These are only candidates. Each still has to pass the refusal list.

use super::table::{INSTALL_MARKS, PREFIX_PARTS, SYSTEM_PROGRAMS};
use bridge_base::{files, paths};
use std::path::{Path, PathBuf};

/// A folder of programs, and the installation around it.
pub fn around_folder(folder: &Path, home: &Path) -> Vec<PathBuf> {
    let mut found = vec![folder.to_owned()];
    let Some(prefix) =
        folder.parent().filter(|prefix| *prefix != home && *prefix != paths::resolve(&home.join(".local")))
    else {
        return found;
    };
    if folder.ends_with("shims") {
        found.extend(["bin", "libexec", "plugins", "installs", "versions", "version"].map(|part| prefix.join(part)));
    } else if folder.ends_with(".bin") && prefix.ends_with("node_modules") {
        found.push(prefix.to_owned());
    } else if folder.ends_with("bin") {
        found.extend(PREFIX_PARTS.iter().map(|part| prefix.join(part)));
    }
    let roots = [folder, prefix].into_iter().take(1 + usize::from(folder.ends_with("bin")));
    for root in roots.filter(|_| !is_system(folder)) {
        let marked = INSTALL_MARKS.iter().filter(|(mark, _)| paths::exists(&root.join(mark)));
        for pattern in marked.flat_map(|(_, parts)| *parts) {
            found.extend(crate::folders::matching_in(root, pattern).iter().map(|part| root.join(part)));
        }
    }
    found
}

fn is_system(folder: &Path) -> bool {
    SYSTEM_PROGRAMS.iter().any(|system| folder == Path::new(system))
}

/// The links in a folder of programs that lead out of it.
pub fn links_in(folder: &Path) -> Vec<PathBuf> {
    // A folder that cannot be listed has no program that a shell would find by completion, and gets no grant.
    let entries = if is_system(folder) { Vec::new() } else { files::entries(folder).unwrap_or_default() };
    let links =
        entries.iter().filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_symlink())).map(|it| it.path());
    links.filter(|link| link.read_link().is_ok_and(|target| target.components().count() > 1)).collect()
}

/// The installation of a program that a link on PATH leads to. `real` has no link in it.
pub fn around_linked(real: &Path, home: &Path) -> Vec<PathBuf> {
    let mut found = around_file(real, home);
    let Some((folder, name)) = real.parent().zip(real.file_stem().and_then(|name| name.to_str())) else { return found };
    let root = folder.parent().filter(|_| folder.ends_with("bin")).unwrap_or(folder);
    // An installation's folder is named after its program or its version. A checkout holds the user's work.
    let is_version = |text: &str| text.split('.').skip(1).any(|part| part.starts_with(|c: char| c.is_ascii_digit()));
    let is_named = root.file_name().and_then(|it| it.to_str()).is_some_and(|it| it == name || is_version(it));
    let in_checkout = || root.ancestors().take_while(|it| !home.starts_with(it)).any(|it| it.join(".git").exists());
    if is_named
        && (root != folder || root.join("lib").is_dir())
        && !home.starts_with(root)
        && !is_dotted(root)
        && !in_checkout()
    {
        // What cannot be listed gets no grant.
        let entries = files::entries(root).unwrap_or_default().into_iter().map(|entry| entry.path());
        found.extend(
            entries.filter(|it| !is_dotted(it) && !it.is_symlink() && !it.ends_with("etc") && !it.ends_with("var")),
        );
    }
    found
}

/// A program keeps its settings and its sign-in under such a name.
fn is_dotted(path: &Path) -> bool {
    path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"."))
}

/// An executable or script, and the tree that it was installed with.
pub fn around_file(file: &Path, home: &Path) -> Vec<PathBuf> {
    let real = paths::resolve(file);
    let mut found = vec![real.clone()];
    // npm hoists dependencies, so the outermost `node_modules` is needed. A linked package is in no `node_modules`, and
    // its own folder is used.
    let packages = real.ancestors().filter(|folder| folder.ends_with("node_modules")).last();
    let script = real.extension().is_some_and(|it| it == "js" || it == "mjs" || it == "cjs");
    let linked = || real.ancestors().skip(1).take(3).find(|folder| script && folder.join("package.json").is_file());
    found.extend(packages.or_else(linked).map(Path::to_owned));
    // A virtual environment's python is a link to another installation, so both installations are needed.
    for folder in [file.parent().map(paths::resolve), real.parent().map(Path::to_owned)].into_iter().flatten() {
        if folder.ends_with("bin") || folder.ends_with("shims") {
            found.extend(around_folder(&folder, home));
        }
    }
    found
}

/// The base interpreter of a virtual environment.
pub fn base_python(pyvenv: &Path) -> Option<PathBuf> {
    let text = files::small_text(pyvenv)?;
    let home = text.lines().filter_map(|line| line.split_once('=')).find(|(key, _)| key.trim() == "home")?;
    Some(PathBuf::from(home.1.trim())).filter(|folder| folder.is_absolute() && folder.ends_with("bin"))
}
