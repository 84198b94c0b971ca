//! Lists of paths as a result shows them. Different paths get different names, and each list has a size limit.

use crate::isolation::Outcome;
use bridge_base::outcome::{Change, ChangedFile};
use bridge_base::{RunId, text};
use bridge_store::Ending;
use bridge_store::journal::Summary;
use std::path::PathBuf;

pub const MOST_FILES: usize = 1000;
const MOST_BYTES: usize = 40_000;
/// The limit for the other lists of paths, which repeat some of `changed_files`.
const MOST_NAMED: usize = 100;

/// The first entries of a list, and how many are left out.
pub fn bounded(files: impl ExactSizeIterator<Item = ChangedFile>) -> (Vec<ChangedFile>, usize) {
    let (all, mut bytes) = (files.len(), 0);
    let fits = |file: &ChangedFile| {
        bytes += file.path.len();
        bytes <= MOST_BYTES
    };
    let shown: Vec<_> = files.take(MOST_FILES).take_while(fits).collect();
    let rest = all - shown.len();
    (shown, rest)
}

pub fn changed(files: &[(PathBuf, Change)]) -> (Vec<ChangedFile>, usize) {
    bounded(files.iter().map(|(path, change)| ChangedFile { path: text::path(path), change: *change }))
}

/// If the list is cut, its last entry says how many paths are left out.
pub fn named(paths: &[PathBuf]) -> Vec<String> {
    let shown = paths.iter().take(MOST_NAMED).map(|path| text::cut(&text::path(path), 400));
    shown.chain((paths.len() > MOST_NAMED).then(|| format!("… and {} more", paths.len() - MOST_NAMED))).collect()
}

pub(crate) fn list(ending: &mut Ending, (files, rest): (Vec<ChangedFile>, usize)) {
    if rest > 0 {
        ending.warnings.push(format!("changed_files lists {} of {} files.", files.len(), files.len() + rest));
    }
    (ending.changed_files, ending.changed_files_omitted) = (Some(files), rest);
}

pub(crate) fn report_copy(ending: &mut Ending, outcome: Outcome, run: &RunId) {
    list(ending, changed(&outcome.changed));
    ending.unsaved_work = outcome.missed.is_some();
    ending.warnings.extend(outcome.missed.into_iter().chain(outcome.warnings));
    if outcome.holds_work {
        let paths = text::some_paths(&outcome.not_in_patch);
        ending.warnings.push(format!(
            "The patch lacks these ignored files: {paths}. They are kept in {} until: bridge-host runs discard {run}",
            outcome.work.display()
        ));
    }
    (ending.not_in_copy, ending.not_in_patch) = (outcome.not_in_copy, named(&outcome.not_in_patch));
    (ending.patch, ending.keeps_copy) = (Some(outcome.patch), outcome.holds_work);
}

pub(crate) fn report(ending: &mut Ending, Summary { changed: files, not_in_git, not_undoable }: &Summary, undo: &str) {
    list(ending, changed(files));
    if !not_in_git.is_empty() {
        let paths = text::some_paths(not_in_git);
        ending.warnings.push(format!(
            "The run deleted or overwrote what git cannot bring back: {paths}. To take the run back: {undo}"
        ));
    }
    if !not_undoable.is_empty() {
        let paths = text::some_paths(not_undoable);
        ending
            .warnings
            .push(format!("Not undoable, being past limits.journal_bytes, unreadable or no regular file: {paths}."));
    }
    (ending.not_in_git, ending.not_undoable) = (named(not_in_git), named(not_undoable));
}
