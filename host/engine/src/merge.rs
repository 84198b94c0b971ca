//! What apply and undo share: their checks, their transaction, their audit line and their result.

use super::engine::Engine;
use super::{audit_line, listing};
use bridge_audit::event::Changes;
use bridge_base::failure::denied;
use bridge_base::failure::{Result, invalid};
use bridge_base::outcome::ChangedFile;
use bridge_base::{RunId, text};
use bridge_manifest::Tier;
use bridge_policy::Protected;
use bridge_store::Run;
use bridge_store::journal::{self, Outcome, Subject, Transaction};
use serde::Serialize;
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
    /// Whether the operation deleted or overwrote something that git cannot bring back.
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
    /// The name of the result's field that says whether the operation was done.
    pub fn done(self) -> &'static str {
        match self {
            Self::Apply => "applied",
            Self::Undo => "undone",
        }
    }
}

impl Merged {
    pub fn conflict(&self, operation: Operation) -> Option<String> {
        let (files, done) = (text::listed(&self.conflicts), operation.done());
        let advice = if operation == Operation::Apply {
            "undo that, or redo the task"
        } else {
            "revert those edits or move the files away, and undo again"
        };
        (!self.done).then(|| format!("Nothing was {done}, because the workspace has changed in: {files}; {advice}."))
    }

    fn audited(&self) -> Changes {
        Changes {
            undo_id: self.undo_id.clone(),
            changed_files: self.changed_files.clone(),
            changed_files_omitted: self.changed_files_omitted,
            left_out: self.left_out.clone(),
            not_undoable: self.not_undoable.clone(),
            conflicts: self.conflicts.clone(),
        }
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
        Ok(Protected::in_workspace(workspace, &run.intent.also_protected, &self.host.policy)?)
    }

    /// Runs the checks that apply and undo share, then `work`, and audits any failure. `undoes` is the id that an undo
    /// was given.
    pub(super) fn audited(
        &self,
        run: &Run,
        undoes: Option<&RunId>,
        work: impl FnOnce(&Subject) -> Result<Merged>,
    ) -> Result<Merged> {
        let (id, subject) = (&run.id, Subject::new(audit_line::about(run), undoes.cloned(), self.host.log_dir.clone()));
        subject.log().check(0)?;
        let attempt = || {
            let writing = self.host.policy.ceiling.check(Tier::WorkspaceWrite);
            writing.map_err(|error| denied(format!("An {} is writing. {error}", subject.name())))?;
            if !run.status.is_final() {
                return Err(invalid(format!("The run {id} is still active; wait for it or cancel it first.")));
            }
            journal::recover(&self.host.state).and_then(|()| work(&subject))
        };
        // If this line cannot be written either, the first failure is the one to report.
        attempt().inspect_err(|failure| drop(subject.audit(false, Changes::default(), Some(failure.message.clone()))))
    }

    pub(super) fn transact(
        &self,
        subject: &Subject,
        workspace: &Path,
        plan: impl FnOnce(&mut Transaction) -> Result<Skipped>,
    ) -> Result<Merged> {
        Transaction::run(
            subject,
            workspace,
            &self.host.state,
            self.limits.journal_bytes,
            plan,
            |id, outcome, skipped| {
                let merged = Merged::of(id, outcome, &skipped, self.host.home());
                subject.audit(merged.done, merged.audited(), None).map(|()| merged)
            },
        )
    }
}
