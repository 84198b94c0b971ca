//! Where changed protected files are kept. Nothing here is ever deleted.

use super::node::{self, Node};
use crate::files;
use cap_std::ambient_authority;
use cap_std::fs::Dir;
use serde::{Deserialize, Serialize};
use std::ffi::OsString;
use std::io;
use std::path::{Path, PathBuf};

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Change {
    Added,
    Modified,
    Deleted,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
struct Item {
    root: PathBuf,
    path: OsString,
    change: Change,
    undone: bool,
}

#[derive(Serialize, Deserialize)]
struct Index {
    version: u32,
    items: Vec<Item>,
}

/// One run's folder. Item N is kept under the name N, and `index.json` says where it was.
pub struct Aside {
    folder: PathBuf,
    index: Index,
}

impl Aside {
    pub fn open(folder: PathBuf) -> io::Result<Self> {
        let index = match files::read_json(&folder.join("index.json")) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Index { version: 1, items: Vec::new() },
            index => index?,
        };
        Ok(Self { folder, index })
    }

    pub fn changes(&self) -> Vec<(PathBuf, Change)> {
        self.index.items.iter().map(|item| (item.root.join(&item.path), item.change)).collect()
    }

    /// The index is written first, so that a crash cannot leave a file that nobody can place.
    pub fn take(&mut self, dir: &Dir, root: &Path, path: &Path, change: Change) -> io::Result<()> {
        files::private_dir(&self.folder)?;
        let name = self.index.items.len().to_string();
        self.index.items.push(Item { root: root.into(), path: path.into(), change, undone: false });
        let keep =
            || if change == Change::Deleted { Ok(()) } else { self.relocate(dir, path, &self.dir()?, name.as_ref()) };
        let kept = self.save().and_then(|()| keep());
        if kept.is_err() {
            // Undoing an item that was never moved would take away what is there.
            self.index.items.last_mut().into_iter().for_each(|item| item.undone = true);
            let _ = self.save();
        }
        kept
    }

    /// Puts the run's versions back. What they replace is kept as `N.before`.
    pub fn undo(&mut self) -> io::Result<Vec<PathBuf>> {
        let mut restored = Vec::new();
        for number in (0..self.index.items.len()).rev() {
            let Item { root, path, change, undone } = self.index.items[number].clone();
            if undone {
                continue;
            }
            let (place, kept, path) =
                (Dir::open_ambient_dir(&root, ambient_authority())?, self.dir()?, Path::new(&path));
            let name = PathBuf::from(number.to_string());
            let has_version = node::look(&kept, &name)?.is_some();
            // Without the run's version, a process died either before it had taken it or after it had put it back.
            if (has_version || change == Change::Deleted) && node::look(&place, path)?.is_some() {
                let mut before = name.with_extension("before");
                while node::look(&kept, &before)?.is_some() {
                    before.add_extension("again");
                }
                self.relocate(&place, path, &kept, &before)?;
            }
            if has_version {
                place.create_dir_all(path.parent().unwrap_or(path))?;
                self.relocate(&kept, &name, &place, path)?;
            }
            self.index.items[number].undone = true;
            self.save()?;
            restored.push(root.join(path));
        }
        Ok(restored)
    }

    fn dir(&self) -> io::Result<Dir> {
        Dir::open_ambient_dir(&self.folder, ambient_authority())
    }

    fn save(&self) -> io::Result<()> {
        files::write_json(&self.folder.join("index.json"), &self.index)
    }

    fn relocate(&self, from: &Dir, source: &Path, to: &Dir, target: &Path) -> io::Result<()> {
        if from.rename(source, to, target).is_ok() {
            return Ok(());
        }
        // Another file system, or permissions that the run took away.
        open_up(from, source)?;
        let scratch = tempfile::tempdir_in(&self.folder)?;
        let node = Node::record(from, source, scratch.path())?;
        if !node.is_whole() {
            return Err(io::Error::other("a part of it is too large or cannot be read"));
        }
        node.recreate(to, target, scratch.path())?;
        if from.symlink_metadata(source)?.is_dir() { from.remove_dir_all(source) } else { from.remove_file(source) }
    }
}

fn open_up(dir: &Dir, path: &Path) -> io::Result<()> {
    let found = dir.symlink_metadata(path)?;
    if found.is_dir() {
        node::set_mode(dir, path, node::mode(&found) | 0o700)?;
        return node::names(dir, path)?.iter().try_for_each(|name| open_up(dir, &path.join(name)));
    }
    if found.is_file() { node::set_mode(dir, path, node::mode(&found) | 0o400) } else { Ok(()) }
}
