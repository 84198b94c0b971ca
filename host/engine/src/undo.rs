//! Taking back a run, an apply or an undo.

use super::engine::Engine;
use super::merge::{Merged, Skipped};
use crate::isolation::Isolation;
use bridge_base::failure::AtPath;
use bridge_base::failure::{Result, invalid};
use bridge_base::{RunId, files, paths};
use bridge_manifest::Tier;
use bridge_policy::workspace;
use bridge_store::Run;
use bridge_store::journal::{self, Header, Stored};
use std::path::Path;

impl Engine {
    /// `id` is a run's, or the `undo_id` of an earlier undo or apply.
    pub fn undo(&self, id: &RunId) -> Result<Merged> {
        if let Some(renewed) = self.renewed()? {
            return renewed.undo(id);
        }
        // The id of an undo or an apply is no run's.
        let (state, is_run) = (&self.host.state, self.runs.store(|store| store.run(id))?.is_some());
        let id = &if is_run { self.acted_on(id)? } else { id.clone() };
        let run =
            self.run(&Header::read(&journal::folder_of(state, id)).map_or_else(|_| id.clone(), |header| header.run))?;
        self.audited(&run, Some(id), |subject| {
            let applied_as = || files::small_text(&self.runs.folder(&run.id).applied_as())?.parse::<RunId>().ok();
            let undone = run
                .applied_at
                .as_ref()
                .filter(|_| *id == run.id)
                .and_then(|_| applied_as())
                .unwrap_or_else(|| id.clone());
            let folder = journal::folder_of(state, &undone);
            let journal = Stored::read(&folder).storing(&folder)?.ok_or_else(|| invalid(why_no_journal(&run)))?;
            let place = &journal.header.workspace;
            if journal.header.open_workspace().is_none() || !self.runs.sees(place) {
                return Err(invalid(format!(
                    "The folder that {id} changed is no longer at {}; move it back there, then undo.",
                    place.display()
                )));
            }
            let workspace = workspace::unmoved(place, &self.host.policy)?;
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

    /// Records that the work is only in the copy again. It can be applied anew, unless a later apply has built on it.
    fn note_unapplied(&self, run: &Run, copy: &Isolation, undo: &RunId) -> Result<()> {
        self.runs.store(|store| store.amend_ending(&run.id, |it| it.apply_undone_by = Some(undo.clone())))?;
        if copy.forget_applied(&run.id)? { self.runs.store(|store| store.mark_unapplied(&run.id)) } else { Ok(()) }
    }

    /// Records that `undo` has taken back the undo of the run's apply.
    fn note_reapplied(&self, run: &Run, copy: &Isolation, undo: &RunId) -> Result<()> {
        files::replace(&self.runs.folder(&run.id).applied_as(), undo.as_str().as_bytes()).storing(&self.host.state)?;
        if run.applied_at.is_none() {
            copy.prepare_applied(&run.id)?()?;
            self.runs.store(|store| store.mark_applied(&run.id))?;
        }
        self.runs.store(|store| store.amend_ending(&run.id, |it| it.apply_undone_by = None))
    }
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
