//! Makes the patch of a run that worked in the workspace itself.

use crate::isolation::Side;
use bridge_base::failure::{AtPath, Result};
use bridge_base::outcome::Change;
use bridge_base::tree::Tree;
use bridge_exec::Host;
use bridge_git::patch::{self, Blob, LARGEST_SHOWN, MOST_BYTES};
use bridge_policy::git::Repository;
use bridge_store::RunFolder;
use bridge_store::journal::{FileState, State, Stored};
use gix_index::entry::Mode;
use gix_object::FindExt;
use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::{self, Read};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

/// Holds contents as files while a patch is written.
struct Shelf {
    folder: tempfile::TempDir,
    count: usize,
    room: u64,
}

impl Shelf {
    fn new(host: &Host) -> Result<Self> {
        Ok(Self { folder: host.scratch()?, count: 0, room: MOST_BYTES })
    }

    /// None if the content is too large or cannot be had. The patch then only names the file.
    fn put<R: Read>(&mut self, length: u64, open: impl FnOnce() -> io::Result<R>) -> Option<PathBuf> {
        self.room = self.room.checked_sub(length).filter(|_| length <= LARGEST_SHOWN)?;
        self.count += 1;
        let file = self.folder.path().join(self.count.to_string());
        io::copy(&mut open().ok()?.take(length), &mut File::create(&file).ok()?).ok().map(|_| file)
    }

    fn side<R: Read>(&mut self, state: &State, open: impl FnOnce(&FileState) -> io::Result<R>) -> Side {
        Side { state: state.clone(), content: state.file().and_then(|file| self.put(file.stamp.length, || open(file))) }
    }
}

/// A file that someone else edited between two of the run's changes has a part for each, so their edit is in neither.
pub fn of_journal(journal: &Stored, stretches: &[(&Path, Vec<[&State; 2]>)], host: &Host) -> Result<Vec<u8>> {
    let (mut shelf, contents, mut whole) = (Shelf::new(host)?, journal.contents(), Vec::new());
    let file = shelf.folder.path().join("patch");
    for round in 0..stretches.iter().map(|(_, all)| all.len()).max().unwrap_or(0) {
        let states = stretches.iter().filter_map(|(path, all)| Some((*path, *all.get(round)?)));
        let known = states.filter(|(_, states)| !states.contains(&&State::Unknown));
        let sides = known.map(|(path, states)| (path, states.map(|it| shelf.side(it, |file| contents.open(file)))));
        let sides = Vec::from_iter(sides);
        patch::write(sides.iter().map(|(path, [before, after])| (*path, [before.blob(), after.blob()])), &file, host)?;
        whole.extend(fs::read(&file).storing(&file)?);
    }
    Ok(whole)
}

/// Without a journal the patch has to be written as the run ends, from its baseline and the workspace.
pub fn write_compared(changed: &[(PathBuf, Change)], folder: &RunFolder, workspace: &Path, host: &Host) -> Result<()> {
    let Some(repository) = Repository::around(workspace, host.home()).filter(|_| !changed.is_empty()) else {
        return Ok(());
    };
    let (mut shelf, tree, hash) = (Shelf::new(host)?, Tree::open(workspace).storing(workspace)?, gix_hash::Kind::Sha1);
    // A file that is in neither is only named.
    let index = gix_index::File::at(folder.baseline().join("index"), hash, true, Default::default()).ok();
    let stores =
        [folder.baseline(), repository.common_dir.clone()].map(|it| gix_odb::at(it.join("objects"), hash).ok());
    let earlier = |path: &Path| {
        let whole = workspace.join(path);
        let entry =
            index.as_ref()?.entry_by_path(whole.strip_prefix(&repository.root).ok()?.as_os_str().as_bytes().into())?;
        let read = |store: &gix_odb::Handle| Some(store.find_blob(&entry.id, &mut Vec::new()).ok()?.data.to_vec());
        Some((entry.mode, stores.iter().flatten().find_map(read)?))
    };
    let mut sides = Vec::new();
    for (path, change) in changed {
        let before = earlier(path).map(|(mode, bytes)| {
            let (length, is_link) = (bytes.len() as u64, mode == Mode::SYMLINK);
            (
                mode,
                length,
                if is_link { Some(OsStr::from_bytes(&bytes).into()) } else { shelf.put(length, || Ok(&bytes[..])) },
            )
        });
        let after = shelf.side(&State::at(&tree, path).unwrap_or(State::Unknown), |_| tree.read(path));
        sides.push((path, before.or((*change != Change::Added).then_some((Mode::FILE, 0, None))), after));
    }
    let entries = sides.iter().map(|(path, before, after)| {
        let before = match before {
            None => Blob::None,
            Some((Mode::SYMLINK, _, Some(target))) => Blob::Link(target),
            Some((mode, length, content)) => {
                Blob::File { executable: *mode == Mode::FILE_EXECUTABLE, length: *length, content: content.as_deref() }
            }
        };
        (path.as_path(), [before, after.blob()])
    });
    patch::write(entries, &folder.patch(), host).map(drop)
}
