//! Migrates a snapshot that bridge-host 0.1 left when a run or an apply died.
//!
//! Nobody can tell who has changed the snapshot's paths since, so none is touched. For each path that differs, the
//! snapshot's version is set aside, where `runs restore` finds it.

use super::{Aside, Item};
use bridge_base::outcome::Change;
use bridge_base::{RunId, files, text};
use serde::Deserialize;
use serde::de::IgnoredAny;
use std::ffi::OsString;
use std::fs::{self, File, Permissions};
use std::io;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};

/// The folders, below the state folder, that hold the snapshots of runs and of applies.
const FOLDERS: [&str; 2] = ["guard", "apply/guard"];

#[derive(Deserialize)]
struct Snapshot {
    entries: Vec<Entry>,
}

#[derive(Deserialize)]
struct Entry {
    root: PathBuf,
    path: OsString,
    node: Node,
    parent_only: bool,
}

#[derive(Deserialize)]
enum Node {
    Absent,
    File { mode: u32, blob: Option<String> },
    Link(OsString),
    Folder { mode: u32, entries: Vec<(OsString, Node)> },
    Special,
    SignIn(IgnoredAny),
    Shut(IgnoredAny),
}

/// The runs and applies that have left a snapshot.
pub fn unconverted(state: &Path) -> io::Result<Vec<RunId>> {
    let entries = FOLDERS.iter().map(|folder| files::entries(&state.join(folder))).collect::<io::Result<Vec<_>>>()?;
    Ok(entries
        .iter()
        .flatten()
        .filter_map(|entry| entry.file_name().to_str()?.strip_suffix(".json")?.parse().ok())
        .collect())
}

/// Call this only once nothing of `run` is alive. Returns what the user should know.
pub fn convert_snapshot(state: &Path, run: &RunId) -> io::Result<Option<String>> {
    let mut files = FOLDERS.iter().map(|folder| state.join(folder).join(format!("{run}.json")));
    let Some(file) = files.find(|file| file.exists()) else { return Ok(None) };
    let (snapshot, blobs): (Snapshot, _) =
        (bridge_base::format::read(&file, super::VERSION)?, file.with_file_name("blobs"));
    let (mut aside, mut differing) = (Aside::open(state, run)?, Vec::new());
    for Entry { root, path, node, .. } in snapshot.entries.iter().filter(|entry| !entry.parent_only) {
        let mut found = Vec::new();
        node.differences(root, path.into(), &blobs, &mut found);
        for (path, node) in found {
            let kept = aside.folder.join(aside.index.items.len().to_string());
            // An earlier conversion that died may have left this item half made.
            files::private_dir(&aside.folder)
                .and_then(|()| fs::remove_file(&kept).or_else(|_| files::remove_tree(&kept)))?;
            node.recreate(&kept, &blobs)?;
            let change = if matches!(node, Node::Absent) { Change::Deleted } else { Change::Modified };
            differing.push(root.join(&path));
            aside.index.items.push(Item { root: root.clone(), path: path.into(), change, undone: false });
        }
    }
    if !differing.is_empty() {
        aside.save()?;
    }
    fs::remove_file(&file)?;
    let paths = text::some_paths(&differing);
    Ok((!differing.is_empty()).then(|| {
        format!(
            "These paths have changed since an earlier bridge-host began {run}, which died: {paths}. They are left as they are, so check them; `bridge-host runs restore {run}` brings back what they held before."
        )
    }))
}

impl Node {
    fn differences<'a>(&'a self, root: &Path, path: PathBuf, blobs: &Path, found: &mut Vec<(PathBuf, &'a Self)>) {
        let place = root.join(&path);
        let now = place.symlink_metadata().ok();
        let same = match self {
            Self::Absent => now.is_none(),
            Self::Link(target) => place.read_link().is_ok_and(|now| now.as_os_str() == target),
            Self::File { mode, blob: Some(blob) } => {
                let same_bytes = || files::same_bytes(File::open(&place)?, File::open(blobs.join(blob))?);
                now.is_some_and(|now| now.is_file() && now.permissions().mode() & 0o7777 == *mode)
                    && same_bytes().unwrap_or(false)
            }
            Self::Folder { entries, .. } if now.as_ref().is_some_and(|now| now.is_dir()) => {
                // A folder that cannot be listed counts as changed, so all that it held is set aside.
                let Ok(names) = files::entries(&place) else { return found.push((path, self)) };
                let names = names.iter().map(|entry| entry.file_name());
                entries.iter().for_each(|(name, node)| node.differences(root, path.join(name), blobs, found));
                let added = names.filter(|name| entries.iter().all(|(known, _)| known != name));
                found.extend(added.map(|name| (path.join(name), &Self::Absent)));
                true
            }
            Self::Folder { .. } => false,
            // The snapshot has no copy of these.
            Self::File { blob: None, .. } | Self::Special | Self::SignIn(_) | Self::Shut(_) => true,
        };
        found.extend((!same).then_some((path, self)));
    }

    fn recreate(&self, path: &Path, blobs: &Path) -> io::Result<()> {
        match self {
            Self::Link(target) => symlink(target, path),
            Self::File { mode, blob: Some(blob) } => {
                fs::copy(blobs.join(blob), path).and_then(|_| fs::set_permissions(path, Permissions::from_mode(*mode)))
            }
            Self::Folder { mode, entries } => {
                fs::create_dir(path)?;
                entries.iter().try_for_each(|(name, node)| node.recreate(&path.join(name), blobs))?;
                fs::set_permissions(path, Permissions::from_mode(*mode))
            }
            _ => Ok(()),
        }
    }
}
