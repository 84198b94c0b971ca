//! Applying an isolated run's work to its workspace.

use super::engine::Engine;
use super::merge::{Merged, Skipped};
use crate::isolation::Isolation;
use bridge_base::failure::AtPath;
use bridge_base::failure::{Result, denied, invalid};
use bridge_base::{RunId, files};
use bridge_policy::rules::Rules;
use bridge_policy::workspace;
use bridge_store::{Ending, Patch, Run};

impl Engine {
    pub fn apply(&self, id: &RunId) -> Result<Merged> {
        if let Some(renewed) = self.renewed()? {
            return renewed.apply(id);
        }
        let id = &self.acted_on(id)?;
        self.audited(&self.run(id)?, None, |subject| {
            let run = self.run(id)?;
            let isolation = self.copy_of(&run)?;
            let applied = |run: Run| match run.applied_at {
                Some(at) => Err(invalid(format!(
                    "The changes of the run {id} were applied at {at}; there is nothing left to do."
                ))),
                None => Ok(()),
            };
            // This is checked before taking the copy's lock too, since an applied run's copy may have been pruned.
            applied(run.clone())?;
            let _turn = files::lock(&isolation.folder.join("lock")).storing(&isolation.folder)?;
            applied(self.run(id)?)?;
            let workspace = workspace::unmoved(&run.intent.workspace, &self.host.policy)?;
            let not_in_patch = self.complete_result(&run, &isolation)?;
            let rules = Rules::new(&self.protected_in(&workspace, &run)?);
            let note_applied = isolation.prepare_applied(id)?;
            let merged = self.transact(subject, &workspace, |transaction| {
                files::replace(&self.runs.folder(id).applied_as(), transaction.id.as_str().as_bytes())
                    .storing(&self.host.state)?;
                Ok(Skipped {
                    protected: isolation.plan_apply(id, &workspace, &rules, transaction)?,
                    ..Skipped::default()
                })
            })?;
            if merged.done {
                // The files are already applied. If this fails, the next patch only holds more than it needs to.
                note_applied().unwrap_or_else(|failure| tracing::warn!("{failure}"));
                let note = |ending: &mut Ending| {
                    ending.apply_took_only_copy |= merged.took_only_copy;
                    ending.keeps_copy |= !merged.left_out.is_empty();
                };
                self.runs.store(|store| store.amend_ending(id, note))?;
                self.runs.store(|store| store.mark_applied(id))?;
                self.note_patch_is_settled(&run)?;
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
            (Some(owner), None) => Ok(Isolation::of(&self.host.state, owner)),
        }
    }

    /// Makes sure that all of the run's work is stored for an apply. Returns the ignored files that stay in the copy.
    fn complete_result(&self, run: &Run, isolation: &Isolation) -> Result<Vec<String>> {
        let (id, workspace) = (&run.id, &run.intent.workspace);
        let mut ending = run.ending.clone().unwrap_or_default();
        let is_latest = || self.runs.store(|store| store.latest_in(run.intent.isolation.as_ref().unwrap_or(id)));
        match (&ending.patch, ending.unsaved_work) {
            // The fault that kept work out of the patch, such as a full disk, may have been fixed since.
            (_, true) if is_latest()?.as_ref() == Some(id) => {
                let outcome = isolation.conclude(id, workspace, &self.runs.folder(id).patch(), &self.host)?;
                outcome.missed.iter().try_for_each(|missed| Err(denied(format!("{missed}; mend that first."))))?;
                crate::listing::report_copy(&mut ending, outcome, id);
                self.runs.store(|store| store.amend_ending(id, |stored| *stored = ending.clone()))?;
            }
            (_, true) => {
                return Err(invalid(format!(
                    "The patch of the run {id} is not whole; apply its session's latest run."
                )));
            }
            (Some(Patch { tree: Some(tree), .. }), _) => isolation.convert_patch(id, tree, workspace, &self.host)?,
            (Some(_), _) => {}
            (None, _) => return Err(invalid(format!("The run {id} left no patch; its result says why."))),
        }
        Ok(ending.not_in_patch)
    }
}
