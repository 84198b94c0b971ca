//! The engine that every tool and command is a client of.

use super::{Agent, bell, conclude};
use crate::failure::{Kind, Result, invalid};
use crate::policy::{paths, workspace};
use crate::settings::Settings;
use crate::store::{Run, RunFolder, RunId, Status, Store};
use crate::{aside, journal, text};
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

const SHORTEST_PAUSE: Duration = Duration::from_millis(20);
const LONGEST_PAUSE: Duration = Duration::from_millis(100);

pub struct Engine {
    pub settings: Settings,
    pub agents: Vec<Agent>,
    /// The folders whose runs this engine may see. None is all, for the owner's command line.
    pub roots: Option<Vec<PathBuf>>,
    /// Opened on first use, so that a server starts without touching the disk.
    store: Mutex<Option<Store>>,
}

impl Engine {
    /// Sees only the runs of the operator's workspaces.
    pub fn for_server(settings: Settings, agents: Vec<Agent>) -> Self {
        let mut roots = settings.workspaces.clone();
        roots.extend(agents.iter().filter_map(|agent| workspace::of(&agent.settings, &settings).ok()));
        if roots.is_empty() {
            roots.extend(workspace::unmoved(&settings.current_folder, &settings).ok());
        }
        roots.dedup();
        Self { roots: Some(roots), ..Self::for_owner(settings, agents) }
    }

    pub fn for_owner(mut settings: Settings, agents: Vec<Agent>) -> Self {
        settings.also_protected.extend(agents.iter().flat_map(Agent::also_protected));
        Self { settings, agents, roots: None, store: Mutex::default() }
    }

    pub fn agent(&self, name: &str) -> Result<&Agent> {
        self.agents.iter().find(|agent| agent.name() == name).ok_or_else(|| {
            let served = text::listed(self.agents.iter().map(Agent::name));
            invalid(format!("This server has no adapter `{}`; it has: {served}.", text::one_line(name, 60)))
        })
    }

    /// Keep `work` short: other calls of this process wait for it.
    pub fn store<T>(&self, work: impl FnOnce(&Store) -> Result<T>) -> Result<T> {
        let mut slot = self.store.lock().unwrap_or_else(PoisonError::into_inner);
        let store = slot.take().map_or_else(|| Store::open(&self.settings.state), Ok)?;
        let result = work(&store);
        // After a storage error the file may be mended or replaced, so it is opened afresh.
        *slot = Some(store).filter(|_| !result.as_ref().is_err_and(|failure| failure.kind == Kind::Interrupted));
        result
    }

    pub fn folder(&self, id: &RunId) -> RunFolder {
        RunFolder::of(&self.settings.state, id)
    }

    pub fn sees(&self, workspace: &Path) -> bool {
        self.roots.as_ref().is_none_or(|roots| paths::inside_any(workspace, roots))
    }

    /// The run's true state: if its runner has died, this finishes it first.
    pub fn run(&self, id: &RunId) -> Result<Run> {
        let read = || {
            let run = self.store(|store| store.run(id))?.filter(|run| self.sees(&run.intent.workspace));
            run.ok_or_else(|| {
                invalid(format!("There is no run {id} here; it may have been pruned, or be another workspace's."))
            })
        };
        let run = read()?;
        if !run.status.is_final() && self.finish_if_dead(id)? { read() } else { Ok(run) }
    }

    fn finish_if_dead(&self, id: &RunId) -> Result<bool> {
        let Some(_lock) = self.folder(id).claim()? else { return Ok(false) };
        conclude::after_crash(self, id).map(|()| true)
    }

    /// Finishes what dead processes left. One run's trouble is no reason to fail another's call.
    pub fn recover(&self) -> Result<()> {
        journal::recover(&self.settings.state)?;
        self.recover_first(u32::MAX)?;
        // A database that was replaced knows nothing of the runs that died with the old one, and none knows of an apply.
        for id in aside::unconverted(&self.settings.state) {
            if self.store(|store| store.run(&id))?.is_none_or(|run| run.status.is_final())
                && let Some(_lock) = self.folder(&id).claim()?
            {
                match aside::convert_snapshot(&self.settings.state, &id) {
                    Ok(note) => note.iter().for_each(|note| tracing::warn!("{note}")),
                    Err(cause) => tracing::warn!("cannot read the snapshot of {id}: {cause}"),
                }
            }
        }
        Ok(())
    }

    pub(super) fn recover_first(&self, count: u32) -> Result<()> {
        for id in &self.store(|store| store.active(count))? {
            if let Err(failure) = self.finish_if_dead(id) {
                tracing::warn!("cannot finish the run {id}: {failure}");
            }
        }
        Ok(())
    }

    pub fn list(&self, status: Option<Status>, limit: u32) -> Result<Vec<Run>> {
        self.recover()?;
        self.store(|store| store.list(self.roots.as_deref(), status, limit))
    }

    /// Looks at the runs until `enough` is content, or `patience` runs out, and returns the last look.
    pub fn wait(
        &self,
        ids: &[RunId],
        patience: Option<Duration>,
        mut enough: impl FnMut(&[Run]) -> bool,
    ) -> Result<Vec<Run>> {
        let start = Instant::now();
        loop {
            let mark = bell::Mark::now();
            let runs = ids.iter().map(|id| self.run(id)).collect::<Result<Vec<_>>>()?;
            if enough(&runs) || patience.is_some_and(|patience| start.elapsed() >= patience) {
                return Ok(runs);
            }
            // No bell rings for progress, a crash, or a run that another process started.
            mark.sleep_until_rung((start.elapsed() / 64).clamp(SHORTEST_PAUSE, LONGEST_PAUSE));
        }
    }

    /// [`Self::wait`] for one run's end. `watch` sees each look and can end the wait early.
    pub fn wait_for(&self, id: &RunId, patience: Option<Duration>, mut watch: impl FnMut(&Run) -> bool) -> Result<Run> {
        let runs = self.wait(std::slice::from_ref(id), patience, |runs| {
            runs.iter().all(|run| watch(run) || run.status.is_final())
        })?;
        runs.into_iter().next().map_or_else(|| self.run(id), Ok)
    }

    /// Asks for a stop and waits up to `patience` for it. A finished run stays as it is.
    pub fn cancel(&self, id: &RunId, patience: Duration) -> Result<Run> {
        let run = self.run(id)?;
        if !run.status.is_final() {
            self.folder(id).request_cancel()?;
        } else if run.intent.series.is_some() {
            // Its conductor died, and has left them working.
            for step in self.store(|store| store.active_steps(id))? {
                self.cancel(&step, patience)?;
            }
        }
        self.wait_for(id, Some(patience), |_| false)
    }
}
