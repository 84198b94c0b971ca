//! Dropping an isolated session's private copy.

use super::audit_line;
use super::engine::Engine;
use bridge_audit::Event;
use bridge_base::failure::AtPath;
use bridge_base::failure::{Result, invalid};
use bridge_base::{RunId, files};
use bridge_store::Team;

impl Engine {
    /// Returns the runs that worked in the copy. Their records are kept, and an apply can still be undone. For a race,
    /// every candidate is discarded.
    pub fn discard(&self, id: &RunId) -> Result<Vec<RunId>> {
        let Some(Team::BestOf { candidates, .. }) = self.run(id)?.ending.and_then(|ending| ending.team) else {
            return self.discard_copy(&self.acted_on(id)?);
        };
        let is_left = |id: &&RunId| self.run(id).is_ok_and(|run| run.discarded_at().is_none());
        let left = candidates.iter().filter_map(|candidate| candidate.run_id.as_ref()).filter(is_left);
        Ok(left.map(|id| self.discard_copy(id)).collect::<Result<Vec<_>>>()?.concat())
    }

    fn discard_copy(&self, id: &RunId) -> Result<Vec<RunId>> {
        let run = self.run(id)?;
        let (isolation, bin) = (self.copy_of(&run)?, self.host.scratch()?);
        // Waits for any running apply, which needs the copy. There is no lock to take if the copy has been pruned.
        let _turn = files::lock(&isolation.folder.join("lock")).ok();
        let runs = self.runs.store(|store| {
            store.atomically(|| {
                let active =
                    || invalid(format!("A run is still active in the copy of {id}; wait for it or cancel it first."));
                let runs = store.mark_discarded(run.intent.isolation.as_ref().unwrap_or(id))?.ok_or_else(active)?;
                let runs = Vec::from_iter(runs.into_iter().map(|run| run.id));
                self.host
                    .log(&run.intent.adapter.name)
                    .append(&Event::Discard { about: audit_line::about(&run), discarded: runs.clone() })?;
                files::move_if_there(&isolation.folder, &bin.path().join("copy")).storing(&isolation.folder)?;
                Ok(runs)
            })
        })?;
        self.note_patch_is_settled(&run)?;
        for patch in runs.iter().map(|run| self.runs.folder(run).patch()) {
            files::move_if_there(&patch, &bin.path().join("patch")).storing(&patch)?;
        }
        files::remove_tree(bin.path()).storing(bin.path()).map(|()| runs)
    }
}
