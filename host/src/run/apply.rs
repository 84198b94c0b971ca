//! Applying an isolated run's patch and undoing a run, each with its checks and its audit line.

use super::arguments::fields;
use super::engine::Engine;
use super::{audit_line, listing};
use crate::audit::Log;
use crate::failure::{OrFail, Result, denied, invalid};
use crate::journal::{self, Header, Outcome, Stored, Subject, Transaction};
use crate::policy::rules::Rules;
use crate::policy::{Protected, Tier, paths, workspace, workspace_protected};
use crate::store::{ChangedFile, Patch, Run, RunId};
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
    /// It deleted or overwrote something that git cannot bring back.
    #[serde(skip)]
    took_only_copy: bool,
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
    pub fn apply(&self, id: &RunId) -> Result<Merged> {
        self.audited(Operation::Apply, &self.run(id)?, Map::new(), |subject| {
            let run = self.run(id)?;
            let isolation = self.copy_of(&run)?;
            let applied = |run: Run| match run.applied_at {
                Some(at) => Err(invalid(format!(
                    "The changes of the run {id} were applied at {at}; there is nothing left to do."
                ))),
                None => Ok(()),
            };
            // An applied run's copy may have been pruned.
            applied(run.clone())?;
            let _turn = files::lock(&isolation.folder.join("lock")).storing(&isolation.folder)?;
            applied(self.run(id)?)?;
            let workspace = workspace::unmoved(&run.intent.workspace, &self.settings)?;
            let not_in_patch = self.complete_result(&run, &isolation)?;
            let rules = Rules::new(&self.protected_in(&workspace, &run)?);
            let note_applied = isolation.prepare_applied(id)?;
            let merged = self.transact(subject, &workspace, |transaction| {
                files::replace(&self.folder(id).applied_as(), transaction.id.as_str().as_bytes())
                    .storing(&self.settings.state)?;
                Ok(Skipped {
                    protected: isolation.plan_apply(id, &workspace, &rules, transaction)?,
                    ..Skipped::default()
                })
            })?;
            if merged.done {
                // The files stand by now. Without the note, the next patch would only hold more than it needs to.
                note_applied().unwrap_or_else(|failure| tracing::warn!("{failure}"));
                self.store(|store| store.amend_ending(id, |it| it.apply_took_only_copy |= merged.took_only_copy))?;
                self.store(|store| store.mark_applied(id))?;
            }
            Ok(Merged { not_in_patch, ..merged })
        })
    }

    pub(super) fn copy_of(&self, run: &Run) -> Result<Isolation> {
        let id = &run.id;
        match (&run.intent.isolation, run.discarded_at()) {
            (None, _) => Err(invalid(format!(
                "The run {id} was not isolated, so it has no patch; to take its changes back, undo it."
            ))),
            (_, Some(at)) => Err(invalid(format!("The work of the run {id} was discarded at {at}."))),
            (Some(owner), None) => Ok(Isolation::of(&self.settings.state, owner)),
        }
    }

    /// Makes sure that all of the run's work is stored for an apply. Returns the ignored files that stay in the copy.
    fn complete_result(&self, run: &Run, isolation: &Isolation) -> Result<Vec<String>> {
        let (id, workspace) = (&run.id, &run.intent.workspace);
        let mut ending = run.ending.clone().unwrap_or_default();
        let is_latest = || self.store(|store| store.latest_in(run.intent.isolation.as_ref().unwrap_or(id)));
        match (&ending.patch, ending.unsaved_work) {
            // What kept work out of the patch, such as a full disk, may have been mended since.
            (_, true) if is_latest()?.as_ref() == Some(id) => {
                let outcome = isolation.conclude(id, workspace, &self.folder(id).patch(), &self.settings)?;
                outcome.missed.iter().try_for_each(|missed| Err(denied(format!("{missed}; mend that first."))))?;
                ending.report_copy(outcome, id);
                self.store(|store| store.amend_ending(id, |stored| *stored = ending.clone()))?;
            }
            (_, true) => {
                return Err(invalid(format!(
                    "The patch of the run {id} is not whole; apply its session's latest run."
                )));
            }
            (Some(Patch { tree: Some(tree), .. }), _) => {
                isolation.convert_patch(id, tree, workspace, &self.settings)?
            }
            (Some(_), _) => {}
            (None, _) => return Err(invalid(format!("The run {id} left no patch; its result says why."))),
        }
        Ok(ending.not_in_patch)
    }

    /// `id` is a run's, or the `undo_id` of an earlier undo or apply.
    pub fn undo(&self, id: &RunId) -> Result<Merged> {
        let state = &self.settings.state;
        let run =
            self.run(&Header::read(&journal::folder_of(state, id)).map_or_else(|_| id.clone(), |header| header.run))?;
        self.audited(Operation::Undo, &run, fields(json!({"undoes": id})), |subject| {
            let applied_as = || files::small_text(&self.folder(&run.id).applied_as())?.parse::<RunId>().ok();
            let undone = run
                .applied_at
                .as_ref()
                .filter(|_| *id == run.id)
                .and_then(|_| applied_as())
                .unwrap_or_else(|| id.clone());
            let folder = journal::folder_of(state, &undone);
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
            let merged = self.transact(subject, &workspace, |transaction| {
                let mut left_out = Vec::new();
                let stays = |path: &Path| {
                    paths::inside_any(&workspace.join(path), &protected).then(|| left_out.push(path.into())).is_some()
                };
                let not_undoable = journal.plan_undo(transaction, stays)?;
                Ok(Skipped { protected: left_out, not_undoable })
            })?;
            match self.copy_of(&run).ok().filter(Isolation::exists).zip(merged.undo_id.as_ref()) {
                Some((copy, undo)) if applied_as().as_ref() == Some(&undone) => {
                    self.note_unapplied(&run, &copy, undo)?
                }
                Some((copy, undo)) if run.ending.as_ref().is_some_and(|it| it.apply_undone_by == Some(undone)) => {
                    self.note_reapplied(&run, &copy, undo)?;
                }
                _ => {}
            }
            Ok(merged)
        })
    }

    /// The work is in the copy alone again. Unless a later apply has built on it, it can be applied anew.
    fn note_unapplied(&self, run: &Run, copy: &Isolation, undo: &RunId) -> Result<()> {
        self.store(|store| store.amend_ending(&run.id, |it| it.apply_undone_by = Some(undo.clone())))?;
        if copy.forget_applied(&run.id)? { self.store(|store| store.mark_unapplied(&run.id)) } else { Ok(()) }
    }

    /// `undo` has taken back the undo of the run's apply.
    fn note_reapplied(&self, run: &Run, copy: &Isolation, undo: &RunId) -> Result<()> {
        files::replace(&self.folder(&run.id).applied_as(), undo.as_str().as_bytes()).storing(&self.settings.state)?;
        if run.applied_at.is_none() {
            copy.prepare_applied(&run.id)?()?;
            self.store(|store| store.mark_applied(&run.id))?;
        }
        self.store(|store| store.amend_ending(&run.id, |it| it.apply_undone_by = None))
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
        _ => {
            "has no journal, which only a confined run on Linux keeps, until it is pruned; use git to take its changes back"
        }
    };
    format!("There is nothing to undo: the run {} {why}.", run.id)
}
