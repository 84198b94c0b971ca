//! A run made of other runs, as a review is. It has an id, a transcript and an audit line like any other,
//! and a detached conductor in place of a runner. It starts no CLI itself, so it takes no slot in the queue.

use super::agent::Agent;
use super::conclude;
use super::engine::Engine;
use super::handover::{self, Detached};
use super::recorder::Recorder;
use super::request::Call;
use super::start::Started;
use crate::audit::Log;
use crate::failure::{Kind, Result};
use crate::policy::Tier;
use crate::store::{self, AdapterRecord, Ending, Enqueued, Intent, Run, RunId, SeriesRecord, Status};
use crate::{jail, text};
use serde::{Serialize, de::DeserializeOwned};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

/// The key of [`Finished::path`] among an ending's details.
pub const RESULT_PATH: &str = "result_path";

pub struct Series<'a> {
    pub kind: &'static str,
    /// The role of this binary that calls [`Conductor::main`].
    pub role: &'static str,
    pub task: &'a str,
    pub workspace: &'a Path,
    /// Where it keeps its steps' answers. No step can read there.
    pub folder: Option<&'a Path>,
    pub agents: Vec<&'a Agent>,
    /// An active series with the same key is returned in place of a new one.
    pub key: Option<String>,
    pub labels: serde_json::Map<String, serde_json::Value>,
}

impl Engine {
    pub fn start_series(&self, series: &Series<'_>, work: &impl Serialize) -> Result<Started> {
        let mut settings = self.settings.clone();
        settings.unreadable.extend(series.folder.map(Path::to_owned));
        Log { folder: &settings.log_dir, name: series.kind }.check(series.task.len())?;
        self.recover()?;
        let agents = series.agents.iter().map(|agent| agent.name().into()).collect();
        let intent = Intent {
            adapter: AdapterRecord { name: series.kind.into(), ..AdapterRecord::default() },
            program: PathBuf::new(),
            workspace: series.workspace.into(),
            tier: Tier::ReadOnly,
            network: settings.network,
            model: None,
            options: Default::default(),
            timeout_ms: 0,
            resume: None,
            isolation: None,
            goal: None,
            max_parallel: 0,
            prompt_preview: self.preview(series.task),
            prompt_sha256: text::sha256(series.task),
            log_dir: settings.log_dir.clone(),
            audit_prompt: settings.audit_prompts(),
            tag: jail::new_tag(),
            labels: series.labels.clone(),
            series: Some(SeriesRecord { folder: series.folder.map(Path::to_owned), agents }),
            step_of: None,
            also_protected: Vec::new(),
        };
        let conductor = Detached::start(series.role, self)?;
        Ok(match self.store_intent(&conductor.id, &intent, series.task, series.key.as_deref())? {
            Enqueued::New => Started { id: conductor.tell(&settings, &series.agents, work), joined: false },
            Enqueued::Same(id) => Started { id, joined: true },
        })
    }
}

pub struct Finished {
    pub answer: String,
    /// The file that holds the answer.
    pub path: PathBuf,
}

pub struct Conductor<'a> {
    pub engine: &'a Engine,
    run: &'a Run,
    recorder: Recorder<'a>,
}

impl Conductor<'_> {
    /// An error here leaves the run active, and the next process that looks at it finishes it.
    pub fn main<T: DeserializeOwned>(conduct: impl FnOnce(&mut Conductor<'_>, T) -> Result<Finished>) -> Result<()> {
        let (engine, id, work) = handover::receive()?;
        let (run, start) = (conclude::stored(&engine, &id)?, Instant::now());
        let started_at = engine.store(|store| store.admit(&id)).map(|_| store::now())?;
        let mut conductor =
            Conductor { engine: &engine, run: &run, recorder: Recorder::new(&engine, &id, &run.intent) };
        let finished = conductor.recorder.flush().and_then(|()| conduct(&mut conductor, work));
        let (canceled, mut recorder) = (conductor.is_canceled(), conductor.recorder);
        let mut ending = Ending { duration_ms: start.elapsed().as_millis() as u64, ..Ending::default() };
        match finished.and_then(|Finished { answer, path }| recorder.outcome(answer, None, None).map(|()| path)) {
            Ok(path) => {
                ending.status = Status::Completed;
                ending.details.insert(RESULT_PATH.into(), path.to_string_lossy().into());
            }
            Err(_) if canceled => ending.status = Status::Canceled,
            Err(failure) => (ending.timed_out, ending.error) = (failure.kind == Kind::Timeout, Some(failure)),
        }
        let known = Run { started_at: Some(started_at), progress: recorder.progress().clone(), ..run.clone() };
        conclude::ended(&engine, known, recorder.close(ending), None)
    }

    fn is_canceled(&self) -> bool {
        self.engine.folder(&self.run.id).cancel_requested()
    }

    /// Adds a line to the series' own transcript.
    pub fn say(&mut self, progress: &str) -> Result<()> {
        self.recorder.note(progress)
    }

    pub fn start(&self, adapter: &str, call: Call) -> Result<RunId> {
        if self.is_canceled() {
            return Err(Kind::Interrupted.because("It was canceled."));
        }
        let call =
            Call { workspace: Some(self.run.intent.workspace.clone()), step_of: Some(self.run.id.clone()), ..call };
        Ok(self.engine.start(self.engine.agent(adapter)?, &call)?.id)
    }

    pub fn may_complete(&self, run: &Run) -> bool {
        run.status == Status::Completed || !run.status.is_final() && !self.engine.folder(&run.id).cancel_requested()
    }

    /// Waits for the first of `steps` to end, and passes a cancel on to them all.
    pub fn next_to_end(&mut self, steps: &[RunId]) -> Result<Run> {
        let ended = |runs: Vec<Run>| runs.into_iter().find(|run| run.status.is_final());
        let mut told = false;
        loop {
            let enough = |runs: &[Run]| runs.iter().any(|run| run.status.is_final()) || !told && self.is_canceled();
            if let Some(run) = ended(self.engine.wait(steps, None, enough)?) {
                self.recorder.add_step_run(&run.progress);
                return Ok(run);
            }
            steps.iter().try_for_each(|id| self.engine.cancel(id, Duration::ZERO).map(drop))?;
            told = true;
        }
    }
}
