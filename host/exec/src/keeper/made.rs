//! Tracks the folders and repositories that the run has made.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

/// Paths are absolute.
#[derive(Default)]
pub struct MadeByRun {
    folders: HashSet<PathBuf>,
    /// The user's folders that the run has removed or moved away. A folder made at such a path does not count as new.
    gone: HashSet<PathBuf>,
    /// The work trees of the repositories that the run has made in new folders.
    clones: Vec<PathBuf>,
}

impl MadeByRun {
    pub fn has(&self, folder: &Path) -> bool {
        self.folders.contains(folder)
    }

    pub fn git_dirs(&self) -> Vec<PathBuf> {
        self.folders.iter().filter(|folder| folder.ends_with(".git")).cloned().collect()
    }

    /// The outermost clone that `path` lies in.
    pub fn clone_around(&self, path: &Path) -> Option<PathBuf> {
        self.clones.iter().filter(|clone| path.starts_with(clone)).min().cloned()
    }

    /// Returns false if the folder was recorded already.
    pub fn add_folder(&mut self, path: &Path) -> bool {
        self.folders.insert(path.into())
    }

    /// Call this once `path` has been made. If `path` is the `.git` of a new folder, that folder is recorded as a
    /// clone.
    pub fn note_repository(&mut self, path: &Path) {
        let tree = path.parent().filter(|tree| path.ends_with(".git") && self.has(tree) && self.is_new(tree));
        self.clones.extend(tree.map(Path::to_owned));
    }

    fn is_new(&self, folder: &Path) -> bool {
        !folder.ancestors().any(|it| self.gone.contains(it))
    }

    pub fn remove_folder(&mut self, path: &Path) {
        if !self.folders.remove(path) {
            self.gone.insert(path.into());
        }
        self.clones.retain(|clone| path != clone && path != clone.join(".git"));
    }

    /// Where the clones at or below `from` would be after a move.
    pub fn carried(&self, from: &Path, to: &Path) -> Vec<PathBuf> {
        let moved = self.clones.iter().filter_map(|clone| Some(joined(to, clone.strip_prefix(from).ok()?)));
        moved.filter(|clone| self.is_new(clone)).collect()
    }

    /// Records that the folder `from` has moved to `to`. `below` lists every folder in it, relative to `from`.
    pub fn moved(&mut self, from: &Path, to: &Path, below: &[PathBuf]) {
        let carried = self.carried(from, to);
        let own = with_top(below).filter(|inner| self.has(&joined(from, inner))).map(|inner| joined(to, inner));
        let own = Vec::from_iter(own);
        self.folders.remove(to);
        self.forget(from, below);
        self.folders.extend(own);
        self.clones.extend(carried);
    }

    pub fn forget(&mut self, top: &Path, below: &[PathBuf]) {
        with_top(below).for_each(|inner| self.remove_folder(&joined(top, inner)));
    }
}

fn with_top(below: &[PathBuf]) -> impl Iterator<Item = &Path> {
    below.iter().map(PathBuf::as_path).chain([Path::new("")])
}

fn joined(top: &Path, inner: &Path) -> PathBuf {
    top.iter().chain(inner).collect()
}
