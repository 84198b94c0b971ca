//! Applying an isolated run's patch, with its checks and its audit line.

use super::arguments::fields;
use super::audit_line;
use super::engine::Engine;
use crate::audit::Log;
use crate::failure::{Result, denied, invalid};
use crate::policy::{Tier, workspace};
use crate::store::{Run, RunId};
use crate::workspace::{Applied, Applier, Isolation, Subject};
use serde_json::json;

impl Engine {
    /// A conflict is an outcome, not an error: `applied` is false and nothing has changed.
    pub fn apply(&self, id: &RunId) -> Result<Applied> {
        let run = self.run(id)?;
        let log = Log { folder: &self.settings.log_dir, name: &run.intent.adapter.name };
        log.check(0)?;
        let (adapter, workspace) = (&run.intent.adapter, &run.intent.workspace);
        let line = fields(json!({"runId": id, "adapter": audit_line::adapter(adapter), "workspace": workspace}));
        let subject = Subject { log_dir: log.folder.into(), adapter: adapter.name.clone(), line };
        let audit = |outcome: &Applied, error: Option<&str>| {
            let mut line = subject.line.clone();
            line.extend(fields(json!({
                "applied": outcome.applied,
                "changedFiles": outcome.changed_files,
                "leftOut": outcome.left_out,
                "conflicts": outcome.conflicts,
                "error": error,
            })));
            log.append("apply", line)
        };
        self.try_apply(&run, &subject, |outcome| audit(outcome, None))
            .inspect_err(|failure| drop(audit(&Applied::default(), Some(&failure.message))))
    }

    fn try_apply(&self, run: &Run, subject: &Subject, record: impl FnOnce(&Applied) -> Result<()>) -> Result<Applied> {
        let mut settings = self.settings.clone();
        settings.also_protected.extend(run.intent.also_protected.iter().cloned());
        let (id, settings) = (&run.id, &settings);
        Tier::WorkspaceWrite
            .check(settings)
            .map_err(|failure| failure.kind.because(format!("Applying a patch is writing. {failure}")))?;
        let owner = run
            .intent
            .isolation
            .as_ref()
            .ok_or_else(|| invalid(format!("The run {id} was not isolated, so it has no patch.")))?;
        if !run.status.is_final() {
            return Err(invalid(format!("The run {id} is still active; wait for it or cancel it first.")));
        }
        let workspace = workspace::unmoved(&run.intent.workspace, settings)?;

        let applier = Applier::begin(settings)?;
        if let Some(at) = self.run(id)?.applied_at {
            return Err(invalid(format!(
                "The changes of the run {id} were applied at {at}; there is nothing left to do."
            )));
        }
        let isolation = Isolation::of(&settings.state, owner);
        let tree = match run.ending.as_ref().map(|ending| (&ending.patch, ending.unsaved_work)) {
            // What kept work out of the patch, such as a full disk, may have been mended since.
            Some((_, true)) if self.store(|store| store.latest_in(owner))?.as_ref() == Some(id) => {
                let (patch, _, skipped) = isolation.patch(&self.folder(id).patch(), settings)?;
                skipped.map_or(Ok(patch.tree), |skipped| Err(denied(format!("{skipped}; mend that first."))))?
            }
            Some((Some(patch), false)) => patch.tree.clone(),
            Some((_, true)) => {
                return Err(invalid(format!(
                    "The patch of the run {id} is not whole; apply its session's latest run."
                )));
            }
            _ => return Err(invalid(format!("The run {id} left no patch; its result says why."))),
        };
        applier.announce(subject)?;
        let outcome = applier.apply(&isolation, &tree, &workspace, record)?;
        if outcome.applied {
            self.store(|store| store.mark_applied(id))?;
        }
        Ok(outcome)
    }
}
