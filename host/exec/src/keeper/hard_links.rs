//! Finds every hard link to a file that a run changes, since a write changes the file under each of its names.

use super::{Keeper, Make, View, errno, locked, vetted};
use crate::Touch;
use bridge_base::tree::Tree;
use bridge_confine::{LOOK_AGAIN, Made, Place};
use bridge_policy::rules::Rule;
use cap_std::fs::MetadataExt;
use rustix::fs::FileType;
use rustix::io::Errno;
use std::collections::{BTreeSet, HashMap, HashSet};
use std::path::PathBuf;

#[derive(Default)]
pub struct Known {
    /// The known paths of each inode. A path that has been removed or replaced may still be listed.
    names: HashMap<u64, BTreeSet<PathBuf>>,
    /// The roots that have been searched for files with several names. A root is searched only when the run changes
    /// such a file and not all of its names are known.
    searched: HashSet<PathBuf>,
}

impl Known {
    /// Updates the known paths after a move. Each pair is a folder's old and new path.
    pub fn moved(&mut self, moves: &[(PathBuf, PathBuf)]) {
        let moved = |name: &PathBuf| moves.iter().find_map(|(from, to)| Some(to.join(name.strip_prefix(from).ok()?)));
        for names in self.names.values_mut().filter(|names| names.iter().any(|name| moved(name).is_some())) {
            *names = names.iter().map(|name| moved(name).unwrap_or_else(|| name.clone())).collect();
        }
    }
}

impl Keeper {
    pub(super) fn note_names(&self, place: &Place<'_>, names: impl IntoIterator<Item = PathBuf>) {
        if let Some(file) = &place.found {
            locked(&self.hard_links).names.entry(file.stat.st_ino).or_default().extend(names);
        }
    }

    /// Makes a link or a rename while no file's names are being counted. A name that was added or moved during the
    /// count could be mistaken for a name outside the root.
    pub(super) fn while_names_change(&self, make: Make<'_>) -> Made {
        let _known = locked(&self.hard_links);
        make()
    }

    /// Every name of the file at `place`, which is about to be changed. Refuses the change if any name is protected.
    pub(super) fn names_of(&self, place: &Place<'_>) -> Result<Vec<PathBuf>, Errno> {
        let own = place.absolute.clone();
        let Some(file) = place.found.as_ref().filter(|file| file.kind().is_file() && file.stat.st_nlink > 1) else {
            return Ok(vec![own]);
        };
        let (tree, inode) = (Tree::of(place.top).map_err(errno)?, file.stat.st_ino);
        let names = |known: &mut Known| {
            let leads_there = |name: &&PathBuf| {
                let found = name.strip_prefix(place.root).ok().and_then(|below| tree.look(below).ok()?);
                found.is_some_and(|found| found.ino() == inode && found.dev() == file.device())
            };
            let names = known.names.entry(inode).or_default();
            names.insert(own.clone());
            Vec::from_iter(names.iter().filter(leads_there).cloned())
        };
        let mut known = locked(&self.hard_links);
        let count = rustix::fs::fstat(&file.handle)?.st_nlink as usize;
        if names(&mut known).len() < count && known.searched.insert(place.root.into()) {
            // A name that the walk misses counts as a name outside the root.
            let _ = tree.walk("".as_ref(), &mut |below, found| {
                if let Some(found) = found.ok().filter(|found| found.is_file() && found.nlink() > 1) {
                    known.names.entry(found.ino()).or_default().insert(place.root.join(below));
                }
                Ok(())
            });
        }
        let names = names(&mut known);
        drop(known);
        let view = View { keeper: self, place, moving: None };
        let rules = names.iter().map(|name| (name, view.rule(name, FileType::RegularFile)));
        if let Some((name, rule)) = rules.into_iter().find(|(_, rule)| *rule > Rule::Head) {
            return self.refuse(name, rule);
        }
        // Another call may have just replaced the file with a copy.
        if !names.contains(&own) {
            return Err(LOOK_AGAIN);
        }
        if names.len() >= count {
            return Ok(names);
        }
        // The file has a name outside the root, as in a package manager's store or a backup. That name keeps the
        // original file, and the run gets a copy.
        self.journaled(&[(own, Touch::Changes)], &mut || {
            let original = tree.read(&place.path).map_err(errno)?;
            if rustix::fs::fstat(&original)?.st_ino != inode {
                return Err(LOOK_AGAIN);
            }
            vetted::install(&place.folder, place.name(), original, file.mode()).map(|()| None).map_err(errno)
        })?;
        Err(LOOK_AGAIN)
    }
}
