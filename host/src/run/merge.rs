//! What apply and undo share: their checks, their transaction, their audit line and their result.

use super::arguments::fields;
use super::engine::Engine;
use super::{audit_line, listing};
use crate::audit::Log;
use crate::failure::{Result, invalid};
use crate::journal::{self, Outcome, Subject, Transaction};
use crate::policy::{Protected, Tier, workspace_protected};
use crate::store::{ChangedFile, Run, RunId};
use crate::text;
use serde::Serialize;
use serde_json::{Map, Value, json};
use std::path::{Path, PathBuf};

#[derive(Clone, Copy, PartialEq)]
pub enum Operation {
    Apply,
    Undo,
}

/// What an apply or an undo did. A conflict is an outcome, not an error: nothing has then changed.
#[derive(Default, Serialize)]
pub struct Merged {
    #[serde(skip)]
    pub done: bool,
    /// It deleted or overwrote something that git cannot bring back.
    #[serde(skip)]
    pub(super) took_only_copy: bool,
    /// What to give `runs undo` to take this back.
    pub undo_id: Option<RunId>,
    pub changed_files: Vec<ChangedFile>,
    pub changed_files_omitted: usize,
    /// Protected paths, and build output or dependencies that have changed since.
    pub left_out: Vec<String>,
    pub not_undoable: Vec<String>,
    /// The ignored files that stay in the private copy.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub not_in_patch: Vec<String>,
    pub conflicts: Vec<String>,
}

/// The paths that a plan has passed over.
#[derive(Default)]
pub(super) struct Skipped {
    pub protected: Vec<PathBuf>,
    pub not_undoable: Vec<PathBuf>,
}

impl Operation {
    /// Its audit event, and the field that says whether it was done.
    pub fn names(self) -> (&'static str, &'static str) {
        match self {
            Self::Apply => ("apply", "applied"),
            Self::Undo => ("undo", "undone"),
        }
    }
}

impl Merged {
    pub fn conflict(&self, operation: Operation) -> Option<String> {
        let (files, done) = (text::listed(&self.conflicts), operation.names().1);
        let advice = if operation == Operation::Apply {
            "undo that, or redo the task"
        } else {
            "revert those edits or move the files away, and undo again"
        };
        (!self.done).then(|| format!("Nothing was {done}, because the workspace has changed in: {files}; {advice}."))
    }

    fn of(id: &RunId, outcome: &Outcome, skipped: &Skipped, home: &Path) -> Self {
        let journal = outcome.journal.as_ref();
        let summary = journal.map(|journal| journal.summary(home, listing::MOST_FILES)).unwrap_or_default();
        let (changed_files, changed_files_omitted) = listing::changed(&summary.changed);
        Self {
            done: journal.is_some(),
            took_only_copy: !summary.not_in_git.is_empty(),
            undo_id: journal.filter(|journal| !journal.records.is_empty()).map(|_| id.clone()),
            changed_files,
            changed_files_omitted,
            left_out: listing::named(&[&skipped.protected[..], &outcome.yielded].concat()),
            not_undoable: listing::named(&[&skipped.not_undoable[..], &summary.not_undoable].concat()),
            not_in_patch: Vec::new(),
            conflicts: listing::named(&outcome.conflicts),
        }
    }
}

impl Engine {
    pub(super) fn protected_in(&self, workspace: &Path, run: &Run) -> Result<Protected> {
        let names = [workspace_protected(None, &self.settings), run.intent.also_protected.clone()].concat();
        let mut protected = Protected::default();
        protected.add_workspace(workspace, &names, &self.settings.home)?;
        protected.add_own_binary();
        Ok(protected.within(&[workspace.into()]))
    }

    /// Does what both operations check, and audits a failure of `work`.
    pub(super) fn audited(
        &self,
        operation: Operation,
        run: &Run,
        more: Map<String, Value>,
        work: impl FnOnce(&Subject) -> Result<Merged>,
    ) -> Result<Merged> {
        let (id, adapter, (event, done)) = (&run.id, &run.intent.adapter, operation.names());
        let mut line = audit_line::about(run);
        line.extend(more);
        let log_dir = self.settings.log_dir.clone();
        let subject = Subject {
            event: (event.into(), done.into()),
            run: id.clone(),
            log_dir,
            adapter: adapter.name.clone(),
            line,
        };
        Log { folder: &subject.log_dir, name: &subject.adapter }.check(0)?;
        let attempt = || {
            let writing = Tier::WorkspaceWrite.check(&self.settings);
            writing.map_err(|failure| failure.kind.because(format!("An {event} is writing. {failure}")))?;
            if !run.status.is_final() {
                return Err(invalid(format!("The run {id} is still active; wait for it or cancel it first.")));
            }
            journal::recover(&self.settings.state).and_then(|()| work(&subject))
        };
        // If this line cannot be written either, the first failure is the one to report.
        attempt().inspect_err(|failure| drop(audit(&subject, &Merged::default(), Some(&failure.message))))
    }

    pub(super) fn transact(
        &self,
        subject: &Subject,
        workspace: &Path,
        plan: impl FnOnce(&mut Transaction) -> Result<Skipped>,
    ) -> Result<Merged> {
        Transaction::run(subject, workspace, &self.settings, plan, |id, outcome, skipped| {
            let merged = Merged::of(id, outcome, &skipped, &self.settings.home);
            audit(subject, &merged, None).map(|()| merged)
        })
    }
}

fn audit(
    Subject { event: (event, done), log_dir, adapter, line, .. }: &Subject,
    merged: &Merged,
    error: Option<&str>,
) -> Result<()> {
    let mut line = line.clone();
    line.extend(fields(json!({
        done: merged.done,
        "undoId": merged.undo_id,
        "changedFiles": merged.changed_files,
        "changedFilesOmitted": merged.changed_files_omitted,
        "leftOut": merged.left_out,
        "notUndoable": merged.not_undoable,
        "conflicts": merged.conflicts,
        "error": error,
    })));
    Log { folder: log_dir, name: adapter }.append(event, line)
}
