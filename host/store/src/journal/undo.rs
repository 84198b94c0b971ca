//! Turns a journal into the edits that take it back.

use super::changes::git_dir_of;
use super::merge::{Source, Version};
use super::state::{Stamp, State};
use super::stored::{Record, Stored};
use super::transaction::{Edit, Transaction};
use bridge_base::failure::Result;
use bridge_policy::is_generated;
use std::collections::{BTreeSet, HashMap, HashSet};
use std::path::{Path, PathBuf};

impl Stored {
    /// Plans the undo, and returns the paths that cannot be undone. Those are left as they are, and so are the paths
    /// for which `stays` returns true.
    pub fn plan_undo(
        &self,
        transaction: &mut Transaction,
        mut stays: impl FnMut(&Path) -> bool,
    ) -> Result<Vec<PathBuf>> {
        let paths = self.by_path();
        // The run may have removed a folder's permissions, or have granted them only for a moment.
        let is_folder = |records: &[&Record]| records.iter().any(|it| matches!(it.after(), State::Folder { .. }));
        let folders = paths.iter().flat_map(|(path, records)| path.ancestors().skip(usize::from(!is_folder(records))));
        for folder in BTreeSet::from_iter(folders.filter(|folder| !folder.as_os_str().is_empty())) {
            transaction.open_up(folder)?;
        }
        let mut left_at = self.left_at();
        let lost = |record: &&Record| record.before.file().is_some_and(|file| file.kept.is_none());
        let needed: HashSet<_> =
            self.records.iter().filter(lost).filter_map(|it| Some(it.before.file()?.stamp)).collect();
        let is_still_there = |stamp: &Stamp, path: &Path| {
            transaction.tree().look(path).is_ok_and(|found| found.is_some_and(|found| Stamp::of(&found) == *stamp))
        };
        left_at.retain(|stamp, path| needed.contains(stamp) && is_still_there(stamp, path));
        // A file that was moved and then changed may be all that is left of one that was too large to keep.
        let last_trace: HashSet<_> = needed.iter().filter(|it| !left_at.contains_key(it)).map(|it| it.inode).collect();

        let mut not_undoable = Vec::new();
        for (path, records) in paths.into_iter().filter(|(path, _)| !stays(path)) {
            let possible = |record: &&Record| {
                let traces = record.after().file().is_some_and(|file| last_trace.contains(&file.stamp.inode));
                Self::can_undo(record, &left_at) && !(traces && record.before == State::Absent)
            };
            let reversed =
                |record: &&Record| self.version(record.after(), &left_at).zip(self.version(&record.before, &left_at));
            let changes =
                records.iter().rev().map(|record| Some(record).filter(|it| possible(it)).and_then(reversed)).collect();
            let Some(changes) = changes else {
                not_undoable.push(path.into());
                continue;
            };
            // An index that the run made is removed whatever it holds now, since even `git status` rewrites it.
            let is_index =
                git_dir_of(path).is_some_and(|dir| path == dir.join("index")) && records[0].before == State::Absent;
            let now = is_index.then(|| State::at(transaction.tree(), path).ok()).flatten();
            let changes = match now.and_then(|now| Version::of(&now, Some(Source::Workspace(path.into())))) {
                Some(now) => vec![(now, Version::Absent)],
                None => changes,
            };
            transaction.edit(path, &Edit { changes, yields: is_generated(path) })?;
        }
        Ok(not_undoable)
    }

    fn version(&self, state: &State, left_at: &HashMap<Stamp, &Path>) -> Option<Version> {
        let source = state.file().and_then(|file| {
            let moved = || left_at.get(&file.stamp).map(|path| Source::Workspace(path.into()));
            file.kept.map(|number| Source::Kept(self.copy(number))).or_else(moved)
        });
        Version::of(state, source)
    }
}
