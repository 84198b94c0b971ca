//! A run that the person attends: `exec` and `launch`. This process is its runner, and no adapter reads its output.
//!
//! It is stored, journaled and audited as any other run is. It takes no slot, since someone is waiting for it.

use crate::execute::{self, Leftovers};
use crate::questions::Questions;
use crate::recorder::Recorder;
use crate::start::{NewRun, nesting_objection};
use crate::{Engine, conclude};
use bridge_adapter::{CheckedPlan, Conditions};
use bridge_base::failure::{AtPath, Kind, Result, denied, invalid};
use bridge_base::outcome::Status;
use bridge_base::{RunId, SessionId};
use bridge_config::Agent;
use bridge_confine::{Child, Exit, Pipes, Streams};
use bridge_exec::cli_folder::{CliFolders, MOST_OFFERED, Sessions};
use bridge_exec::{Plan, Work, unpack};
use bridge_manifest::Tier;
use bridge_policy::{Cli, Grants, Program, Reach, Subject, Workplace};
use bridge_store::cli_database::Sqlite;
use bridge_store::{AdapterRecord, Ending, Intent, Origin, PromptRecord, Run, Task};
use std::ffi::OsString;
use std::path::Path;
use std::sync::Arc;
use std::time::Instant;

/// Stands for an adapter's name in the records of a command.
const EXEC: &str = "exec";

#[derive(Clone, Copy)]
pub enum Starts<'a> {
    Command { program: &'a Path, grants: &'a Grants },
    Screen(&'a Agent),
}

pub struct Foreground<'a> {
    pub starts: Starts<'a>,
    pub arguments: &'a [OsString],
    pub workspace: &'a Path,
    pub tier: Tier,
    pub streams: Streams,
    /// Whether the person can be asked about a host.
    pub asks: bool,
}

/// Stays with a child until it has ended.
pub trait Attendant {
    /// Returns the exit, and the end of the child's output. `each_tick` must be called several times a second.
    fn attend(
        &mut self,
        id: &RunId,
        child: &Arc<Child>,
        pipes: Pipes,
        each_tick: &mut dyn FnMut(),
    ) -> Result<(Exit, String)>;
}

struct Attended<'a> {
    engine: &'a Engine,
    job: &'a Foreground<'a>,
    id: &'a RunId,
    intent: &'a Intent,
    program: &'a Program,
}

impl Engine {
    pub fn in_foreground(&self, job: &Foreground<'_>, attendant: &mut dyn Attendant) -> Result<Run> {
        if let Some(objection) = nesting_objection(self.host.env()) {
            return Err(denied(objection));
        }
        let policy = &self.host.policy;
        let (adapter, program) = match job.starts {
            Starts::Command { program, .. } => {
                let record = AdapterRecord { name: EXEC.into(), ..AdapterRecord::default() };
                (record, Program { path: program.into(), ..Program::default() })
            }
            Starts::Screen(agent) => (AdapterRecord::of(&agent.adapter), agent.program(Some(job.workspace), policy)?),
        };
        let words = [program.path.as_os_str()].into_iter().chain(job.arguments.iter().map(OsString::as_os_str));
        let words = Vec::from_iter(words.map(|word| word.to_string_lossy()));
        let line = shlex::try_join(words.iter().map(AsRef::as_ref)).map_err(invalid)?;
        self.host.log(&adapter.name).check(line.len())?;
        self.recover()?;
        let grants = match job.starts {
            Starts::Command { grants, .. } => grants,
            Starts::Screen(agent) => &agent.settings.grants,
        };
        let shown = policy.redactor(grants).text(&line);
        let intent = Intent {
            adapter,
            workspace: job.workspace.into(),
            tier: job.tier,
            task: Task { program: program.path.clone(), network: policy.jail.network, ..Task::default() },
            prompt: PromptRecord::of(&line, &shown, policy.ceiling.audit_prompts()),
            origin: Origin::default(),
            isolation: None,
            max_parallel: 0,
            log_dir: self.host.log_dir.clone(),
            tag: bridge_exec::new_tag(),
            series: None,
            also_protected: Vec::new(),
            root: None,
            terms: self.terms(grants, job.workspace),
        };
        let mut new = NewRun::claim(self, RunId::fresh())?;
        new.store(self, &intent, &shown, None)?;
        let (id, start) = (&new.id, Instant::now());
        let run = conclude::stored(self, id)?;

        let mut recorder = Recorder::new(&self.runs, self.limits, id, &intent);
        let (mut ending, mut left) = (Ending::default(), Leftovers::default());
        let attended = Attended { engine: self, job, id, intent: &intent, program: &program };
        let outcome = attended.run(attendant, &mut recorder, &mut ending, &mut left);
        ending.duration_ms = start.elapsed().as_millis() as u64;
        match outcome {
            _ if self.runs.folder(id).cancel_requested() => ending.status = Status::Canceled,
            Ok(0) => ending.status = Status::Completed,
            Ok(code) => ending.error = Some(Kind::CliFailed.because(format!("It exited with {code}."))),
            Err(failure) => ending.error = Some(failure),
        }
        conclude::recorded(self, run, recorder, ending, left.journal.take())?;
        crate::prune::now_and_then(self).unwrap_or_else(|failure| tracing::warn!("{failure}"));
        conclude::stored(self, id)
    }
}

impl Attended<'_> {
    /// Returns the exit code as a shell would give it.
    fn run(
        &self,
        attendant: &mut dyn Attendant,
        recorder: &mut Recorder<'_>,
        ending: &mut Ending,
        left: &mut Leftovers,
    ) -> Result<i32> {
        let Self { engine, job, id, intent, program } = *self;
        let (host, folder) = (&engine.host, engine.runs.folder(id));
        recorder.flush().and_then(|()| folder.reserve())?;
        ending.warnings.extend(recorder.announce()?);
        let (tmp, cli_folders) = (bridge_exec::tmp::make(&folder.tmp).storing(&folder.tmp)?, &folder.cli());
        let place = Workplace { folder: job.workspace, root: job.workspace, copy: None, tier: job.tier };
        let subject = match job.starts {
            Starts::Command { grants, .. } => {
                let start = Some(host.env().current_folder()).filter(|it| it.starts_with(job.workspace));
                Subject::Command { grants, place, start: start.unwrap_or(job.workspace) }
            }
            Starts::Screen(agent) => {
                host.policy
                    .confines(job.tier)?
                    .then(|| unpack::ensure(agent.installed_as(program), host))
                    .transpose()?;
                let cli = Cli { adapter: &agent.adapter, grants: &agent.settings.grants, folders: cli_folders };
                Subject::Run { cli, place, call: Default::default() }
            }
        };
        let reach = host.policy.authorize(bridge_policy::Request { subject, program, tmp: &tmp })?;
        recorder.keep_out(reach.secrets());
        ending.warnings.extend(reach.warnings().iter().cloned());

        let plan = self.plan(&reach)?;
        let journal = execute::begin_journal(engine, id, intent, &reach, recorder, ending)?.map(Arc::new);
        let run = bridge_exec::Run {
            plan: plan.as_ref().map_or(Plan::Command(job.arguments), Plan::Cli),
            streams: job.streams,
            tag: intent.tag,
            sessions: Sessions::Any(self.sessions()?),
            databases: &Sqlite,
            cli_folders,
            folder: &folder.path,
            journal: journal.clone().map(|journal| journal as _),
            warden: Default::default(),
            asker: Questions::of(engine, id, intent, job.workspace).filter(|_| job.asks),
        };
        let started = bridge_exec::start(&reach, Work::Run(run), host);
        let (mut running, pipes) = started.inspect_err(|error| ending.exit_code = error.shells_code())?;
        let (paths, mut stopped) = (running.paths.take(), false);
        recorder.started(running.report.clone(), None)?;
        let mut each_tick = || {
            running.refused().into_iter().for_each(|it| recorder.refuse(it));
            recorder.set_traffic(running.traffic());
            // Saving is tried again at the end, and fails the run there.
            let _ = recorder.flush();
            if folder.cancel_requested() && !std::mem::replace(&mut stopped, true) {
                running.child.stop();
            }
        };
        let (exit, output) = attendant.attend(id, &running.child, pipes, &mut each_tick)?;
        let code = exit.code.or(exit.signal.map(|signal| 128 + signal)).unwrap_or(1);
        let named = paths.iter().flat_map(|paths| paths.scan(&output)).collect::<Vec<_>>();
        let guessed = paths.filter(|_| code != 0 && named.is_empty() && plan.is_none()).map(|paths| paths.guess());
        let finished = running.finish(exit)?;
        recorder.add_child(finished.traffic, exit.used);
        let guessed = guessed.filter(|_| finished.refused.is_empty() && exit.exceeded.is_none()).into_iter().flatten();
        finished.refused.into_iter().chain(named).chain(guessed).for_each(|refusal| recorder.refuse(refusal));
        ending.warnings.extend(
            finished.unreachable.iter().filter(|_| code != 0).map(ToString::to_string).chain(finished.warnings),
        );
        ending.exit_code = Some(code);
        left.journal = journal.map(|it| it.finish()).transpose().storing(&host.state)?;
        for session in CliFolders::sessions_written(cli_folders, &Sqlite).iter().rev() {
            recorder.session(session.as_str())?;
        }
        exit.exceeded.map_or(Ok(code), |limit| Err(host.policy.past_limit(limit)))
    }

    fn plan(&self, reach: &Reach) -> Result<Option<CheckedPlan>> {
        let Starts::Screen(agent) = self.job.starts else { return Ok(None) };
        let (manifest, slots) = (&agent.adapter.manifest, &execute::place_slots(reach));
        let conditions = Conditions {
            manifest,
            tier: self.job.tier,
            confined: reach.is_confined(),
            options: &Default::default(),
            slots,
        };
        CheckedPlan::interactive(self.job.arguments, &conditions).map(Some).map_err(|error| error.blame(&manifest.name))
    }

    /// Those that the person has named, and the latest of this workspace.
    fn sessions(&self) -> Result<Vec<SessionId>> {
        let Starts::Screen(agent) = self.job.starts else { return Ok(Vec::new()) };
        let words = self.job.arguments.iter().filter_map(|word| word.to_str()?.rsplit('=').next());
        let named = words.filter(|word| word.len() >= 16).filter_map(|word| word.parse().ok());
        let latest =
            self.engine.runs.store(|store| store.latest_sessions(agent.name(), self.job.workspace, MOST_OFFERED))?;
        Ok(named.chain(latest).collect())
    }
}
