//! The engine that every tool and command is a client of.

use crate::{Runs, conclude, exit_notifier};
use bridge_base::RunId;
use bridge_base::failure::{AtPath, Result, invalid};
use bridge_base::outcome::Status;
use bridge_config::{Agent, Basis, Limits, Settings};
use bridge_exec::Host;
use bridge_policy::{Policy, workspace};
use bridge_store::{Run, aside, journal};
use std::path::Path;
use std::time::{Duration, Instant};

const SHORTEST_PAUSE: Duration = Duration::from_millis(20);
const LONGEST_PAUSE: Duration = Duration::from_millis(100);

pub struct Engine {
    pub host: Host,
    pub limits: Limits,
    pub max_parallel: u32,
    pub runs: Runs,
    /// Where `host` and `limits` came from.
    pub(crate) basis: Basis,
}

impl Engine {
    pub(crate) fn new(host: Host, limits: Limits, max_parallel: u32, basis: Basis) -> Self {
        Self { runs: Runs::new(&host.state), host, limits, max_parallel, basis }
    }

    /// Sees every run. What the manifests of `agents` protect is protected in each run that it starts.
    pub fn for_owner(settings: &Settings, agents: &[Agent]) -> Self {
        let mut host = settings.host.clone();
        host.policy.jail.workspace_protected.extend(agents.iter().flat_map(Agent::also_protected));
        Self::new(host, settings.limits, settings.max_parallel, settings.basis.clone())
    }

    /// Sees only the runs of the operator's workspaces.
    pub fn for_server(settings: &Settings, agents: &[Agent]) -> Self {
        let (mut roots, policy) = (settings.workspaces.named.clone(), &settings.host.policy);
        roots.extend(agents.iter().filter_map(|agent| agent.workspace(policy).ok()));
        if roots.is_empty() {
            roots.extend(workspace::unmoved(settings.default_workspace(), policy).ok());
        }
        roots.dedup();
        let mut engine = Self::for_owner(settings, agents);
        engine.runs.roots = Some(roots);
        engine
    }

    /// The settings as they are now, if their files have changed since this engine was made.
    pub fn newer_settings(&self) -> Result<Option<Settings>> {
        self.basis.reload(&self.host)
    }

    /// Holds a run to the policy and the trust of this moment. Returns what to run it with, if the settings have changed.
    pub(crate) fn refreshed(&self, agent: &Agent, workspace: Option<&Path>) -> Result<Option<(Self, Agent)>> {
        let Some(settings) = self.newer_settings()? else {
            return self.basis.check_trust(agent).map(|()| None);
        };
        let agent = self.basis.carry_over(agent, workspace, &settings)?;
        Ok(Some((self.under(&settings), agent)))
    }

    /// This engine as its settings now are, if they have changed.
    pub(crate) fn renewed(&self) -> Result<Option<Self>> {
        Ok(self.newer_settings()?.map(|settings| self.under(&settings)))
    }

    fn under(&self, settings: &Settings) -> Self {
        let mut engine = Self::for_owner(settings, &[]);
        engine.runs.roots.clone_from(&self.runs.roots);
        engine
    }

    /// The same engine under an amended policy.
    pub(crate) fn with_policy(&self, amend: impl FnOnce(&mut Policy)) -> Self {
        let mut engine = Self::new(self.host.clone(), self.limits, self.max_parallel, self.basis.clone());
        amend(&mut engine.host.policy);
        engine
    }

    /// The run's true state: if its runner has died, this finishes it first.
    pub fn run(&self, id: &RunId) -> Result<Run> {
        let read = || {
            let run = self.runs.store(|store| store.run(id))?.filter(|run| self.runs.sees(&run.intent.workspace));
            run.ok_or_else(|| {
                invalid(format!("There is no run {id} here; it may have been pruned, or be another workspace's."))
            })
        };
        let run = read()?;
        if !run.status.is_final() && self.finish_if_dead(id)? { read() } else { Ok(run) }
    }

    fn finish_if_dead(&self, id: &RunId) -> Result<bool> {
        let Some(_lock) = self.runs.folder(id).claim()? else { return Ok(false) };
        conclude::abandoned(self, id).map(|()| true)
    }

    /// Finishes what dead processes left. One run's trouble is no reason to fail another's call.
    pub fn recover(&self) -> Result<()> {
        journal::recover(&self.host.state)?;
        for id in &self.runs.store(|store| store.active())? {
            if let Err(failure) = self.finish_if_dead(id) {
                tracing::warn!("cannot finish the run {id}: {failure}");
            }
        }
        // A database that was replaced knows nothing of the runs that died with the old one, and none knows of an apply.
        for id in aside::unconverted(&self.host.state).storing(&self.host.state)? {
            if self.runs.store(|store| store.run(&id))?.is_none_or(|run| run.status.is_final())
                && let Some(_lock) = self.runs.folder(&id).claim()?
            {
                match aside::convert_snapshot(&self.host.state, &id) {
                    Ok(note) => note.iter().for_each(|note| tracing::warn!("{note}")),
                    Err(cause) => tracing::warn!("cannot read the snapshot of {id}: {cause}"),
                }
            }
        }
        Ok(())
    }

    pub fn list(&self, status: Option<Status>, limit: u32) -> Result<Vec<Run>> {
        self.recover()?;
        self.runs.store(|store| store.list(self.runs.roots.as_deref(), status, limit))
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
            let mark = exit_notifier::Mark::now();
            let runs = ids.iter().map(|id| self.run(id)).collect::<Result<Vec<_>>>()?;
            if enough(&runs) || patience.is_some_and(|patience| start.elapsed() >= patience) {
                return Ok(runs);
            }
            // Nothing notifies us of progress, of a crash, or of a run that another process started.
            mark.sleep_until_an_exit((start.elapsed() / 64).clamp(SHORTEST_PAUSE, LONGEST_PAUSE));
        }
    }

    /// [`Self::wait`] for one run's end. `watch` sees each look and can end the wait early.
    pub fn wait_for(&self, id: &RunId, patience: Option<Duration>, mut watch: impl FnMut(&Run) -> bool) -> Result<Run> {
        let runs = self.wait(std::slice::from_ref(id), patience, |runs| {
            runs.iter().all(|run| watch(run) || run.status.is_final())
        })?;
        runs.into_iter().next().map_or_else(|| self.run(id), Ok)
    }
}
