//! A CLI's own folders, as its manifest declares them and as they lie on this machine.

use super::off_limits::OffLimits;
use crate::Places;
use bridge_base::{files, paths};
use bridge_manifest::{Crossing, Folder, Manifest};
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use std::ffi::OsString;
use std::io;
use std::path::{Path, PathBuf};
use wildmatch::WildMatch;

/// A CLI's folder and the private folder that replaces it for a run, with all that may be copied between the two.
#[derive(Clone, Serialize, Deserialize)]
pub struct Private {
    /// The user's folder, as it is named and as it is resolved.
    pub named: PathBuf,
    pub users: PathBuf,
    pub ours: PathBuf,
    /// How many levels above the folder the CLI's variable points.
    pub depth: usize,
    /// A folder that the run cannot reach. It holds each sign-in as it was after the last exchange.
    pub agreed: PathBuf,
    /// Each config entry's name in the folder, with its real path.
    #[serde(skip)]
    pub config: Vec<(PathBuf, PathBuf)>,
    /// Files that the user has only in the keyring, with placeholders.
    #[serde(skip)]
    pub given: Vec<(PathBuf, Vec<u8>)>,
    pub extracts: Vec<(String, PathBuf)>,
    pub sign_ins: Vec<(String, PathBuf)>,
    pub command_prefix: BTreeMap<String, String>,
    pub crossing: Crossing,
    /// The sign-in files of which the run gets placeholders, by name.
    #[serde(default)]
    pub masked: BTreeMap<String, Masked>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Masked {
    /// The entries that the run gets once, with placeholders. What it makes of them stays with it.
    #[serde(skip)]
    pub first: serde_json::Map<String, serde_json::Value>,
    /// The names of the entries that are kept in step with the user's.
    pub crossing: Vec<String>,
    /// These must never reach the user's file.
    pub placeholders: Vec<String>,
}

/// The relative paths that match `pattern`, in which `*` matches any part of a name. A name without `*` is returned
/// even if it does not exist.
pub fn matching(pattern: &str, names_in: impl Fn(&Path) -> io::Result<Vec<OsString>>) -> Vec<PathBuf> {
    pattern.split('/').filter(|part| !part.is_empty()).fold(vec![PathBuf::new()], |found, part| {
        let wanted = WildMatch::new(part);
        let fitting = |path: &PathBuf| {
            // A folder that cannot be listed has no matches.
            let mut names = if part.contains('*') { names_in(path).unwrap_or_default() } else { vec![part.into()] };
            names.retain(|name| name.to_str().is_some_and(|name| wanted.matches(name)));
            Vec::from_iter(names.iter().map(|name| path.join(name)))
        };
        found.iter().flat_map(fitting).collect()
    })
}

/// As [`matching`], in a folder of the user's, whose links are followed.
pub fn matching_in(root: &Path, pattern: &str) -> Vec<PathBuf> {
    matching(pattern, |path| root.join(path).read_dir()?.map(|entry| Ok(entry?.file_name())).collect())
}

fn declared_place(folder: &Folder, home: &Path) -> PathBuf {
    let path = folder.macos.as_ref().filter(|_| cfg!(target_os = "macos")).unwrap_or(&folder.path);
    paths::expand(path.as_ref(), home, home)
}

pub fn place(folder: &Folder, Places { home, env, .. }: &Places) -> PathBuf {
    match folder.moved_by.as_deref().and_then(|name| env.path(name)) {
        Some(moved) => moved.join(folder.moved_suffix.as_deref().unwrap_or_default()).components().collect(),
        None => declared_place(folder, home),
    }
}

pub fn writable(folder: &Folder, place: &Path) -> Vec<PathBuf> {
    folder.write.iter().chain(&folder.create).map(|name| place.join(name).components().collect()).collect()
}

/// Refuses a manifest that asks for what no CLI should have.
pub fn vet_manifest(manifest: &Manifest, off_limits: &OffLimits<'_>) -> Result<(), String> {
    for folder in manifest.folders.values() {
        let place = declared_place(folder, &off_limits.places.home);
        let mut written = writable(folder, &place)
            .into_iter()
            .chain((folder.unpacked || folder.private.is_some()).then(|| place.clone()));
        let mut extracts =
            folder.private.iter().flat_map(|it| it.extracts.values()).filter_map(|it| it.unmoved.as_ref());
        let objection = off_limits
            .against_reading(&place)
            .or_else(|| written.find_map(|path| off_limits.against_writing(&path)))
            .or_else(|| {
                extracts.find_map(|path| {
                    off_limits.against_reading(&paths::expand(
                        path.as_ref(),
                        &off_limits.places.home,
                        &off_limits.places.home,
                    ))
                })
            });
        if let Some(objection) = objection {
            return Err(format!("the folder {} {objection}", folder.path));
        }
    }
    Ok(())
}

/// The links at or below `path` that the user has made, as dotfile managers do. A link in `written` is left out, since
/// a run could have made it, unless it is also in `protected`.
pub fn users_links(path: &Path, written: &[PathBuf], protected: &[PathBuf]) -> Vec<PathBuf> {
    const DEEPEST: usize = 3;
    let (mut links, mut pending) =
        (Vec::new(), vec![(path.to_owned(), path.symlink_metadata().map(|it| it.file_type()), 0)]);
    while let Some((path, kind, depth)) = pending.pop() {
        let Ok(kind) = kind else { continue };
        let safe = paths::inside_any(&path, protected) || !paths::inside_any(&path, written);
        if kind.is_symlink() && safe {
            links.push(path);
        } else if kind.is_dir() && depth < DEEPEST && (safe || protected.iter().any(|inner| inner.starts_with(&path))) {
            // If the folder cannot be listed, its links just get no grant.
            let entries = files::entries(&path).unwrap_or_default();
            pending.extend(entries.iter().map(|entry| (entry.path(), entry.file_type(), depth + 1)));
        }
    }
    links
}
