//! Files that bridge-host 0.1 set aside, which `runs restore` gives back. Nothing here is ever deleted.

mod snapshot;

pub use snapshot::{convert_snapshot, unconverted};

use bridge_base::format;
use bridge_base::outcome::Change;
use bridge_base::{RunId, files};
use cap_std::ambient_authority;
use cap_std::fs::Dir;
use serde::{Deserialize, Serialize};
use std::ffi::OsString;
use std::io;
use std::path::{Path, PathBuf};

/// The format version of the index and of a snapshot.
const VERSION: u32 = 1;

#[derive(Clone, Serialize, Deserialize)]
struct Item {
    root: PathBuf,
    path: OsString,
    /// A `Deleted` item has no stored content. Restoring it removes what is at the path.
    change: Change,
    undone: bool,
}

#[derive(Serialize, Deserialize)]
struct Index {
    version: u32,
    items: Vec<Item>,
}

/// One run's folder. Item N is kept under the name N, and `index.json` says where it belongs.
pub struct Aside {
    pub folder: PathBuf,
    index: Index,
}

fn exists(dir: &Dir, path: &Path) -> bool {
    dir.symlink_metadata(path).is_ok()
}

impl Aside {
    pub fn open(state: &Path, run: &RunId) -> io::Result<Self> {
        let folder = state.join("aside").join(run.as_str());
        let index = match format::read(&folder.join("index.json"), VERSION) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Index { version: VERSION, items: Vec::new() },
            index => index?,
        };
        Ok(Self { folder, index })
    }

    /// Puts each item back at its path. The entry that item N replaces is kept as `N.before`.
    pub fn restore(&mut self) -> io::Result<Vec<PathBuf>> {
        let mut restored = Vec::new();
        for number in (0..self.index.items.len()).rev() {
            let Item { root, path, change, undone: false } = self.index.items[number].clone() else { continue };
            let [place, kept] = [&root, &self.folder].map(|it| Dir::open_ambient_dir(it, ambient_authority()));
            let (place, kept, path, name) = (place?, kept?, Path::new(&path), PathBuf::from(number.to_string()));
            let has_version = exists(&kept, &name);
            // If the stored content is missing, a process died either before storing it or after putting it back.
            if (has_version || change == Change::Deleted) && exists(&place, path) {
                let mut before = name.with_extension("before");
                while exists(&kept, &before) {
                    before.add_extension("again");
                }
                relocate(&place, path, &kept, &before)?;
            }
            if has_version {
                place.create_dir_all(path.parent().unwrap_or(path))?;
                relocate(&kept, &name, &place, path)?;
            }
            self.index.items[number].undone = true;
            self.save()?;
            restored.push(root.join(path));
        }
        Ok(restored)
    }

    fn save(&self) -> io::Result<()> {
        files::write_json(&self.folder.join("index.json"), &self.index)
    }
}

fn relocate(from: &Dir, source: &Path, to: &Dir, target: &Path) -> io::Result<()> {
    if from.rename(source, to, target).is_ok() {
        return Ok(());
    }
    // The rename fails across file systems, and in a folder whose permissions the run had removed.
    copy(from, source, to, target)?;
    if from.symlink_metadata(source)?.is_dir() { from.remove_dir_all(source) } else { from.remove_file(source) }
}

fn copy(from: &Dir, source: &Path, to: &Dir, target: &Path) -> io::Result<()> {
    use cap_std::fs::{Permissions, PermissionsExt};
    let found = from.symlink_metadata(source)?;
    if found.is_symlink() {
        return to.symlink_contents(from.read_link_contents(source)?, target);
    }
    // A FIFO or a socket has no content to keep.
    if found.is_dir() || found.is_file() {
        from.set_permissions(source, Permissions::from_mode(found.permissions().mode() | 0o700))?;
        if found.is_dir() { to.create_dir(target) } else { from.copy(source, to, target).map(drop) }?;
        for entry in found.is_dir().then(|| from.read_dir(source)).transpose()?.into_iter().flatten() {
            let name = entry?.file_name();
            copy(from, &source.join(&name), to, &target.join(name))?;
        }
        to.set_permissions(target, found.permissions())?;
    }
    Ok(())
}
