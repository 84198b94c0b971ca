//! Applying an isolated run's patch and undoing a run, each with its checks and its audit line.

use super::arguments::fields;
use super::engine::Engine;
use super::{audit_line, listing};
use crate::audit::Log;
use crate::failure::{OrFail, Result, denied, invalid};
use crate::journal::{self, Header, Outcome, Stored, Subject, Transaction};
use crate::policy::rules::Rules;
use crate::policy::{Protected, Tier, paths, workspace, workspace_protected};
use crate::store::{ChangedFile, Run, RunId};
use crate::workspace::Isolation;
use crate::{files, text};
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
    /// What to give `runs undo` to take this back.
    pub undo_id: Option<RunId>,
    pub changed_files: Vec<ChangedFile>,
    pub changed_files_omitted: usize,
    /// Protected paths, and build output or dependencies that have changed since.
    pub left_out: Vec<String>,
    pub not_undoable: Vec<String>,
    pub conflicts: Vec<String>,
}

/// The paths that a plan has passed over.
#[derive(Default)]
struct Skipped {
    protected: Vec<PathBuf>,
    not_undoable: Vec<PathBuf>,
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
        let summary = journal.map(|journal| journal.summary(home, 0)).unwrap_or_default();
        let (changed_files, changed_files_omitted) = listing::changed(&summary.changed);
        Self {
            done: journal.is_some(),
            undo_id: journal.filter(|journal| !journal.records.is_empty()).map(|_| id.clone()),
            changed_files,
            changed_files_omitted,
            left_out: listing::named(&[&skipped.protected[..], &outcome.yielded].concat()),
            not_undoable: listing::named(&[&skipped.not_undoable[..], &summary.not_undoable].concat()),
            conflicts: listing::named(&outcome.conflicts),
        }
    }
}

impl Engine {
    pub fn apply(&self, id: &RunId) -> Result<Merged> {
        self.audited(Operation::Apply, &self.run(id)?, Map::new(), |subject| {
            let run = self.run(id)?;
            let not_isolated = || invalid(format!("The run {id} was not isolated, so it has no patch."));
            let owner = run.intent.isolation.as_ref().ok_or_else(not_isolated)?;
            let isolation = Isolation::of(&self.settings.state, owner);
            let _turn = files::lock(&isolation.folder.join("lock")).storing(&isolation.folder)?;
            if let Some(at) = self.run(id)?.applied_at {
                return Err(invalid(format!(
                    "The changes of the run {id} were applied at {at}; there is nothing left to do."
                )));
            }
            let workspace = workspace::unmoved(&run.intent.workspace, &self.settings)?;
            let (tree, rules) = (self.tree_to_apply(&run, owner)?, Rules::new(&self.protected_in(&workspace, &run)?));
            let move_base = isolation.prepare_base(&tree)?;
            let merged = self.transact(subject, &workspace, |transaction| {
                files::replace(&self.folder(id).applied_as(), transaction.id.as_str().as_bytes())
                    .storing(&self.settings.state)?;
                let protected = isolation.plan_apply(&tree, &workspace, &rules, transaction, &self.settings)?;
                Ok(Skipped { protected, ..Skipped::default() })
            })?;
            if merged.done {
                // The files stand by now. With the old base, the next patch would only hold more than it needs to.
                move_base().unwrap_or_else(|failure| tracing::warn!("{failure}"));
                self.store(|store| store.mark_applied(id))?;
            }
            Ok(merged)
        })
    }

    fn tree_to_apply(&self, run: &Run, owner: &RunId) -> Result<String> {
        let id = &run.id;
        match run.ending.as_ref().map(|ending| (&ending.patch, ending.unsaved_work)) {
            // What kept work out of the patch, such as a full disk, may have been mended since.
            Some((_, true)) if self.store(|store| store.latest_in(owner))?.as_ref() == Some(id) => {
                let isolation = Isolation::of(&self.settings.state, owner);
                let (patch, _, skipped) = isolation.patch(&self.folder(id).patch(), &self.settings)?;
                skipped.map_or(Ok(patch.tree), |skipped| Err(denied(format!("{skipped}; mend that first."))))
            }
            Some((Some(patch), false)) => Ok(patch.tree.clone()),
            Some((_, true)) => {
                Err(invalid(format!("The patch of the run {id} is not whole; apply its session's latest run.")))
            }
            _ => Err(invalid(format!("The run {id} left no patch; its result says why."))),
        }
    }

    /// `id` is a run's, or the `undo_id` of an earlier undo or apply.
    pub fn undo(&self, id: &RunId) -> Result<Merged> {
        let state = &self.settings.state;
        let run =
            self.run(&Header::read(&journal::folder_of(state, id)).map_or_else(|_| id.clone(), |header| header.run))?;
        self.audited(Operation::Undo, &run, fields(json!({"undoes": id})), |subject| {
            let applied_as = || files::small_text(&self.folder(id).applied_as())?.parse().ok();
            let folder = journal::folder_of(
                state,
                &run.applied_at.as_ref().and_then(|_| applied_as()).unwrap_or_else(|| id.clone()),
            );
            let journal = Stored::read(&folder).storing(&folder)?.ok_or_else(|| invalid(why_no_journal(&run)))?;
            let place = &journal.header.workspace;
            if journal.header.open_workspace().is_none() || !self.sees(place) {
                return Err(invalid(format!(
                    "The folder that {id} changed is no longer at {}; move it back there, then undo.",
                    place.display()
                )));
            }
            let workspace = workspace::unmoved(place, &self.settings)?;
            let protected = Vec::from_iter(self.protected_in(&workspace, &run)?.paths);
            self.transact(subject, &workspace, |transaction| {
                let mut left_out = Vec::new();
                let stays = |path: &Path| {
                    paths::inside_any(&workspace.join(path), &protected).then(|| left_out.push(path.into())).is_some()
                };
                let not_undoable = journal.plan_undo(transaction, stays)?;
                Ok(Skipped { protected: left_out, not_undoable })
            })
        })
    }

    fn protected_in(&self, workspace: &Path, run: &Run) -> Result<Protected> {
        let names = [workspace_protected(None, &self.settings), run.intent.also_protected.clone()].concat();
        let mut protected = Protected::default();
        protected.add_workspace(workspace, &names, &self.settings.home)?;
        protected.add_own_binary();
        Ok(protected.within(&[workspace.into()]))
    }

    /// Does what both operations check, and audits a failure of `work`.
    fn audited(
        &self,
        operation: Operation,
        run: &Run,
        more: Map<String, Value>,
        work: impl FnOnce(&Subject) -> Result<Merged>,
    ) -> Result<Merged> {
        let (id, adapter, (event, done)) = (&run.id, &run.intent.adapter, operation.names());
        let mut line =
            fields(json!({"runId": id, "adapter": audit_line::adapter(adapter), "workspace": run.intent.workspace}));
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

    fn transact(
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

fn why_no_journal(run: &Run) -> String {
    let why = match run.intent.tier {
        _ if run.intent.isolation.is_some() && run.applied_at.is_none() => {
            "worked in a private copy, and its patch has not been applied"
        }
        _ if run.progress.confinement.is_none() => "started no agent itself",
        Tier::ReadOnly => "could only read",
        _ => "has no journal, which only a confined run on Linux keeps; use git to take its changes back",
    };
    format!("There is nothing to undo: the run {} {why}.", run.id)
}
