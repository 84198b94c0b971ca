//! A run made of other runs, as a review or a team is. It has an id, a transcript and an audit line like any other,
//! and a detached conductor in place of a runner. It starts no CLI itself, so it takes no slot in the queue.

use super::conclude;
use super::engine::Engine;
use super::recorder::Recorder;
use super::request::Call;
use super::start::Started;
use crate::detached::{self, Stage};
use crate::orders::Orders;
use crate::start::{NewRun, start_process};
use bridge_base::RunId;
use bridge_base::failure::{Kind, Result};
use bridge_base::outcome::Status;
use bridge_config::Agent;
use bridge_config::Agents;
use bridge_manifest::Tier;
use bridge_policy::Policy;
use bridge_store::{AdapterRecord, Ending, Enqueued, Intent, Run, SeriesRecord};
use bridge_store::{Origin, PromptRecord, Step, Task, transcript};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::json;
use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

/// The key of [`Finished::path`] among an ending's details.
pub const RESULT_PATH: &str = "result_path";

/// How many of a run's latest steps are repeated at one look.
const MOST_REPEATED: u64 = 200;

pub struct Series<'a> {
    pub kind: &'static str,
    /// The role of this binary that calls [`Conductor::main`].
    pub role: &'static str,
    pub task: &'a str,
    pub workspace: &'a Path,
    /// The highest of its steps'.
    pub tier: Tier,
    /// Where it keeps its steps' answers. No step can read there.
    pub folder: Option<&'a Path>,
    pub agents: Vec<&'a Agent>,
    /// An active series with the same key is returned in place of a new one.
    pub key: Option<String>,
    pub labels: serde_json::Map<String, serde_json::Value>,
}

impl Engine {
    pub fn start_series(&self, series: &Series<'_>, work: &impl Serialize) -> Result<Started> {
        let refresh = |agent: &&Agent| {
            let refused = |failure| self.refuse(agent, &Call::default(), failure);
            self.refreshed(agent, Some(series.workspace)).map_err(refused)
        };
        let refreshed = series.agents.iter().map(refresh).collect::<Result<Vec<_>>>()?;
        let refreshed = Vec::from_iter(refreshed.into_iter().flatten());
        if let Some((engine, _)) = refreshed.last().filter(|_| refreshed.len() == series.agents.len()) {
            let agents = refreshed.iter().map(|(_, agent)| agent).collect();
            return engine.start_series(
                &Series { agents, key: series.key.clone(), labels: series.labels.clone(), ..*series },
                work,
            );
        }
        self.host.log(series.kind).check(series.task.len())?;
        self.recover()?;
        let (agents, policy) = (series.agents.iter().map(|agent| agent.name().into()).collect(), &self.host.policy);
        let mut grants = bridge_policy::Grants::default();
        series.agents.iter().for_each(|agent| grants.add_new(&agent.settings.grants));
        let shown = policy.redactor(&grants).text(series.task);
        let intent = Intent {
            adapter: AdapterRecord { name: series.kind.into(), ..AdapterRecord::default() },
            workspace: series.workspace.into(),
            tier: series.tier,
            task: Task { network: policy.jail.network, ..Task::default() },
            prompt: PromptRecord::of(series.task, &shown, policy.ceiling.audit_prompts()),
            origin: Origin { labels: series.labels.clone(), ..Origin::default() },
            isolation: None,
            max_parallel: 0,
            log_dir: self.host.log_dir.clone(),
            tag: bridge_exec::new_tag(),
            series: Some(SeriesRecord { folder: series.folder.map(Path::to_owned), agents }),
            also_protected: Vec::new(),
            root: None,
            terms: self.terms(&grants, series.workspace),
        };
        let for_steps = self.with_policy(|Policy { jail, .. }| {
            jail.unreadable.extend(series.folder.map(Path::to_owned));
            jail.workspace_protected.extend(series.agents.iter().flat_map(|agent| agent.also_protected()));
        });
        let key = series.key.as_ref().map(|key| self.key_for(&json!(key)));
        let mut run = NewRun::claim(self, RunId::fresh())?;
        let (conductor, orders) =
            (start_process(series.role, self.host.env())?, Orders::new(&for_steps, &series.agents, &run.id, work)?);
        if let Enqueued::Same(id) = run.store(self, &intent, &shown, key.as_deref())? {
            return Ok(Started { id, joined: true });
        }
        conductor.tell(Stage::Run, &orders).give(&run.lock);
        Ok(Started { id: run.id.clone(), joined: false })
    }
}

pub struct Finished {
    pub answer: String,
    /// The file that holds the answer.
    pub path: PathBuf,
    pub warnings: Vec<String>,
}

pub struct Conductor<'a> {
    pub engine: &'a Engine,
    agents: Agents,
    run: &'a Run,
    pub(crate) recorder: Recorder<'a>,
    /// For each run of a team, the first of its steps that the series' transcript lacks.
    repeated: HashMap<RunId, u64>,
}

impl Conductor<'_> {
    /// For a series whose answer is kept in a file.
    pub fn main<T: DeserializeOwned>(conduct: impl FnOnce(&mut Conductor<'_>, T) -> Result<Finished>) -> Result<()> {
        Self::to_ending(|conductor, work, ending| {
            let Finished { answer, path, warnings } = conduct(conductor, work)?;
            conductor.recorder.outcome(answer, None, None)?;
            (ending.status, ending.warnings) = (Status::Completed, warnings);
            ending.details.insert(RESULT_PATH.into(), path.to_string_lossy().into());
            Ok(())
        })
    }

    /// An error here leaves the run active, and the next process that looks at it finishes it.
    pub(crate) fn to_ending<T: DeserializeOwned>(
        conduct: impl FnOnce(&mut Conductor<'_>, T, &mut Ending) -> Result<()>,
    ) -> Result<()> {
        detached::detach();
        let Some((_, orders)) = detached::receive()? else { return Ok(()) };
        if !detached::take_lock()? {
            return Ok(());
        }
        let ((engine, agents), (id, work)) = (orders.unpack()?, orders.work()?);
        engine.runs.stay()?;
        let (run, start, mut ending) = (conclude::stored(&engine, &id)?, Instant::now(), Ending::default());
        let mut conductor = Conductor {
            engine: &engine,
            agents,
            run: &run,
            recorder: Recorder::new(&engine.runs, engine.limits, &id, &run.intent),
            repeated: HashMap::new(),
        };
        let announced = conductor.recorder.flush().and_then(|()| conductor.recorder.announce());
        let finished = announced.clone().and_then(|_| conduct(&mut conductor, work, &mut ending));
        ending
            .warnings
            .extend(Vec::from_iter(announced.into_iter().flatten().filter(|it| !ending.warnings.contains(it))));
        let (canceled, recorder) = (conductor.is_canceled(), conductor.recorder);
        ending.duration_ms = start.elapsed().as_millis() as u64;
        match finished {
            Ok(()) => {}
            Err(_) if canceled => ending.status = Status::Canceled,
            Err(failure) => (ending.timed_out, ending.error) = (failure.kind == Kind::Timeout, Some(failure)),
        }
        conclude::recorded(&engine, run.clone(), recorder, ending, None).inspect(|()| crate::exit_notifier::notify())
    }

    fn is_canceled(&self) -> bool {
        self.engine.runs.folder(&self.run.id).cancel_requested()
    }

    pub(crate) fn go_on(&self) -> Result<()> {
        if self.is_canceled() { Err(Kind::Interrupted.because("It was canceled.")) } else { Ok(()) }
    }

    /// Adds a line to the series' own transcript.
    pub fn say(&mut self, progress: &str) -> Result<()> {
        self.recorder.note(progress)
    }

    pub fn start(&self, adapter: &str, call: Call) -> Result<RunId> {
        self.go_on()?;
        let call = Call {
            // A team's calls are as its caller made them, and say for themselves where they work.
            workspace: (!call.origin.in_team).then(|| self.run.intent.workspace.clone()),
            origin: Origin { step_of: Some(self.run.id.clone()), ..call.origin },
            ..call
        };
        Ok(self.engine.start(self.agents.named(adapter)?, &call)?.id)
    }

    pub fn may_complete(&self, run: &Run) -> bool {
        run.status == Status::Completed
            || !run.status.is_final() && !self.engine.runs.folder(&run.id).cancel_requested()
    }

    fn repeat_steps(&mut self, run: &Run) {
        let (next, folder) = (self.repeated.entry(run.id.clone()).or_default(), self.engine.runs.folder(&run.id));
        let Some(latest) = run.progress.latest_step.as_ref().filter(|latest| latest.step >= *next) else { return };
        let first = latest.step.saturating_sub(MOST_REPEATED).max(*next);
        // The run keeps its own transcript, so a step that is lost here is only missing from the progress.
        for step in transcript::read(&folder, first, MOST_REPEATED as usize + 1, 2000).steps {
            *next = step.step + 1;
            let content = format!("[{}] {}", run.intent.adapter.name, step.content);
            let _ = self.recorder.repeat(&Step { content, ..step });
        }
        let _ = self.recorder.flush();
    }

    /// Waits for the first of `steps` to end, and passes a cancel on to them all.
    pub fn next_to_end(&mut self, steps: &[RunId]) -> Result<Run> {
        let ended = |runs: Vec<Run>| runs.into_iter().find(|run| run.status.is_final());
        let (engine, mut told) = (self.engine, false);
        loop {
            let enough = |runs: &[Run]| {
                runs.iter().filter(|run| run.intent.origin.in_team).for_each(|run| self.repeat_steps(run));
                runs.iter().any(|run| run.status.is_final()) || !told && self.is_canceled()
            };
            // Without the database nobody could collect the steps, or find them to stop them.
            let stop = |_: &_| steps.iter().for_each(|id| drop(engine.runs.request_cancel(id)));
            if let Some(run) = ended(engine.wait(steps, None, enough).inspect_err(stop)?) {
                self.recorder.add_step_run(&run.progress);
                return Ok(run);
            }
            steps.iter().try_for_each(|id| self.engine.cancel(id, Duration::ZERO).map(drop))?;
            told = true;
        }
    }
}
