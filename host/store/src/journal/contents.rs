//! What each file held before and after a run, for showing its diff whatever has become of the workspace since.

use super::changes::git_dir_of;
use super::record::Room;
use super::state::{FileState, Stamp, State};
use super::stored::Stored;
use bridge_base::files;
use bridge_base::tree::Tree;
use std::collections::HashMap;
use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::os::unix::fs::FileExt;
use std::path::Path;

const NEW_TEXTS: &str = "texts";

/// The texts that a run has made, one after another in one file, since a file for each would slow an unpacking down.
#[derive(Default)]
pub(super) struct NewTexts(Option<(File, u64)>);

impl NewTexts {
    /// Returns where the text starts. If it finds no room, a diff only lacks it.
    pub fn add(&mut self, folder: &Path, text: &[u8], room: Room) -> Option<u64> {
        let open = || {
            let file = files::private().write(true).create(true).truncate(false).open(folder.join(NEW_TEXTS)).ok()?;
            file.metadata().ok().map(|found| (file, found.len()))
        };
        self.0 = self.0.take().or_else(open);
        let (file, end) = self.0.as_mut().filter(|(_, end)| end + text.len() as u64 <= room.for_any / 16)?;
        file.write_all_at(text, *end).ok().map(|()| std::mem::replace(end, *end + text.len() as u64))
    }
}

pub struct Contents<'a> {
    journal: &'a Stored,
    /// A file that was only moved, or given another mode, has its content under another record.
    by_stamp: HashMap<Stamp, &'a FileState>,
    left_at: HashMap<Stamp, &'a Path>,
    workspace: Option<Tree>,
}

impl Stored {
    /// Each path outside git's folders, with its states before and after each stretch of the run's work on it.
    pub fn stretches(&self) -> Vec<(&Path, Vec<[&State; 2]>)> {
        let paths = self.by_path().into_iter().filter(|(path, _)| git_dir_of(path).is_none());
        paths.map(|(path, records)| (path, records.iter().map(|it| [&it.before, it.after()]).collect())).collect()
    }

    pub fn contents(&self) -> Contents<'_> {
        let files = self.records.iter().flat_map(|it| [it.before.file(), it.after().file()]).flatten();
        let by_stamp = files.filter(|file| file.kept.or(file.text_at).is_some()).map(|file| (file.stamp, file));
        Contents {
            journal: self,
            by_stamp: by_stamp.collect(),
            left_at: self.left_at(),
            workspace: self.header.open_workspace(),
        }
    }
}

impl Contents<'_> {
    /// Fails if neither the journal nor the workspace has this version any more.
    pub fn open(&self, file: &FileState) -> io::Result<impl Read + use<>> {
        let known = if file.kept.or(file.text_at).is_some() { Some(&file) } else { self.by_stamp.get(&file.stamp) };
        let open = match known.map(|it| (it.kept, it.text_at)) {
            Some((Some(number), _)) => File::open(self.journal.copy(number))?,
            Some((_, Some(at))) => {
                let mut texts = File::open(self.journal.folder.join(NEW_TEXTS))?;
                texts.seek(SeekFrom::Start(at)).map(|_| texts)?
            }
            _ => {
                let (tree, path) =
                    self.workspace.as_ref().zip(self.left_at.get(&file.stamp)).ok_or(io::ErrorKind::NotFound)?;
                let open = tree.read(path)?;
                let is_same = Stamp::of(&cap_std::fs::Metadata::from_file(&open)?) == file.stamp;
                is_same.then_some(open).ok_or(io::ErrorKind::NotFound)?
            }
        };
        Ok(open.take(file.stamp.length))
    }
}
