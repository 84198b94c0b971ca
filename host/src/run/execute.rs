//! One run's work: plan, check, confine, supervise, and ask the adapter for the outcome.

use super::agent::Agent;
use super::engine::Engine;
use super::recorder::Recorder;
use super::refusals::PathWatch;
use super::request::Request;
use super::supervise::{Stop, Supervised, supervise};
use super::{refusals, unpack, verdict};
use crate::adapter::manifest::SessionStyle;
use crate::adapter::{CheckedPlan, Conditions, Guest, contract, parameter::plain};
use crate::cli_folder::CliFolders;
use crate::failure::{Kind, OrFail, Result, denied};
use crate::journal::{self, Journal, Room};
use crate::keeper::Keeper;
use crate::policy::{Program, Reach, Subject, Tier, workspace};
use crate::proxy::{self, Egress};
use crate::store::{Ending, Intent, RunId, SessionId, Status};
use crate::workspace::{Entered, Isolation, changes, redirect_environment};
use crate::{files, jail};
use bridge_confine::{Child, Gap};
use serde_json::{Map, Value};
use std::cell::OnceCell;
use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

const PROMPT_FILE: &str = "prompt.txt";
const OUTPUT_FILE: &str = "output";

/// A login shell rebuilds PATH from the user's profile, which the jail hides. bash reads this after it.
const KEEP_PATH: &str = "if shopt -q login_shell; then PATH=$BRIDGE_HOST_PATH; fi\n";

pub struct Execution<'a> {
    pub engine: &'a Engine,
    pub id: &'a RunId,
    pub intent: &'a Intent,
    pub agent: &'a Agent,
    pub program: &'a Program,
    pub request: &'a Request,
    /// Takes the child once its tree is dead. Dropping it waits for the jail to come down, which the outcome need not.
    pub spent: &'a OnceCell<Arc<Child>>,
    /// Takes the run's journal once that is complete.
    pub journal: &'a OnceCell<journal::Stored>,
}

impl Execution<'_> {
    pub fn run(&self, recorder: &mut Recorder<'_>) -> Ending {
        let start = Instant::now();
        let timeout = Duration::from_millis(self.request.timeout_ms);
        let folder = self.engine.folder(self.id);
        let due = || {
            if folder.cancel_requested() {
                Some(Stop::Canceled)
            } else {
                (start.elapsed() >= timeout).then_some(Stop::TimedOut)
            }
        };
        let mut ending = Ending::default();
        let stop =
            self.attempt(recorder, &due, &mut ending).unwrap_or_else(|failure| due().or(Some(Stop::Failed(failure))));
        match stop {
            None | Some(Stop::Done) => ending.status = Status::Completed,
            Some(Stop::Canceled) => ending.status = Status::Canceled,
            Some(Stop::Failed(failure)) => ending.error = Some(failure),
            Some(Stop::TimedOut) => {
                ending.timed_out = true;
                ending.error =
                    Some(Kind::Timeout.because(format!("The run was stopped after {} ms.", self.request.timeout_ms)));
            }
        }
        ending.duration_ms = start.elapsed().as_millis() as u64;
        verdict::advise(&mut ending, &self.agent.adapter.manifest, recorder);
        ending
    }

    /// Returns why the run did not complete, if it did not.
    fn attempt(
        &self,
        recorder: &mut Recorder<'_>,
        due: &dyn Fn() -> Option<Stop>,
        ending: &mut Ending,
    ) -> Result<Option<Stop>> {
        let Self { engine, id, intent, agent, program, request, spent, .. } = *self;
        let (settings, manifest, folder) = (&engine.settings, &agent.adapter.manifest, engine.folder(id));
        let go_on = || due().map_or(Ok(()), |_| Err(Kind::Interrupted.because("The run was stopped.")));
        // Both get ready while the reach is worked out.
        let loading = Guest::load(&agent.adapter, &settings.cache, &settings.limits);
        let warden = jail::EarlyWarden::start();
        let confined = request.tier.confined(settings)?;
        let (cwd, copy, in_copy) = match self.enter_copy(&workspace::unmoved(&intent.workspace, settings)?, confined)? {
            Some(Entered { work, copy, journal }) => (work, Some(copy), journal),
            None => (intent.workspace.clone(), None, None),
        };
        files::private_dir(&folder.tmp).storing(&folder.tmp)?;

        if confined {
            unpack::ensure(agent, program, settings)?;
        }
        let cli = folder.cli();
        let subject = Subject {
            manifest: Some(manifest),
            program,
            grants: &agent.settings.grants,
            workspace: Some(&cwd),
            copy: copy.as_ref(),
            tier: request.tier,
            confined,
            tmp: &folder.tmp,
            cli: &cli,
            unpacking: false,
        };
        let mut reach = Reach::of(subject, settings)?;
        let seen = reach.start_folder();
        if seen != intent.workspace {
            redirect_environment(&mut reach.env.values, &intent.workspace, seen);
        }
        recorder.keep_out(reach.env.secrets());
        let guest = loading.wait(go_on)?;
        let session =
            request.resume.clone().or((manifest.session.style == SessionStyle::Preset).then(SessionId::fresh));
        let (invocation, plan) = self.plan(&guest, &reach, seen, session.as_ref(), confined)?;
        let gated = confined && bridge_confine::has_gate();
        let gap = if confined && !gated { self.without_gate(&reach, &cwd)? } else { None };
        if confined {
            let script = folder.tmp.join(".bash_env");
            files::replace(&script, KEEP_PATH.as_bytes()).storing(&script)?;
            reach.env.set("BRIDGE_HOST_PATH", reach.env.values.get("PATH").cloned().unwrap_or_default());
            reach.env.set("BASH_ENV", script);
        }
        for (name, value) in plan.env() {
            reach.env.set(&name.to_string_lossy(), value);
        }
        if plan.uses("prompt-file") {
            let prompt = invocation.prompt.as_ref().unwrap_or(&request.prompt);
            files::replace(&folder.tmp.join(PROMPT_FILE), prompt.as_bytes()).storing(&folder.tmp)?;
        }
        let mut cli_folders = CliFolders::prepare(&reach.private, &reach.readable_paths())?;
        cli_folders.begin(&cli, seen, session, request.resume.is_some())?;
        let journal = if copy.is_some() { in_copy } else { self.begin_journal(&cwd, gated, ending)? };
        let launch = reach.launch(plan.arguments(), intent.tag, gated);
        let keeper = Arc::new(Keeper::new(
            std::mem::take(&mut reach.protected),
            journal,
            cli_folders.locks(),
            &folder.path,
            &settings.home,
        ));
        go_on()?;

        let (child, mut pipes) = jail::spawn(&launch, warden.take(), Some(keeper.clone()))?;
        let mut report = child.report.clone();
        report.unenforced.extend(gap);
        recorder.started(report, launch.policy.map(|policy| PathWatch::new(policy, &cwd, settings)))?;
        let egress = Arc::new(Egress::new(reach.hosts.clone(), settings.upstream.clone()));
        proxy::start(std::mem::take(&mut pipes.listeners), Arc::clone(&egress), child.proxy_gate())
            .or_fail(Kind::Interrupted, "Cannot start the egress proxy")?;

        let child = Arc::new(child);
        let note_refusals = |recorder: &mut Recorder<'_>| {
            let of_gate = refusals::of_gate(&keeper, &cwd, &intent.workspace);
            of_gate
                .chain(refusals::of_network(&child, &egress, &reach.hosts))
                .for_each(|refusal| recorder.refuse(refusal));
        };
        let supervised =
            keeper.while_running(|| supervise(&child, pipes, invocation, &guest, recorder, due, &note_refusals));
        let Supervised { exit, stop } = supervised?;
        note_refusals(recorder);
        if let Some(journal) = keeper.journal.as_ref().filter(|_| copy.is_none()) {
            let _ = self.journal.set(journal.finish().storing(&settings.state)?);
        }
        ending.warnings.extend(egress.troubles());
        ending.exit_code = exit.code;
        let _ = spent.set(child);

        let output_file = plan.uses("output-file").then(|| self.output_file()).transpose()?.flatten();
        let stop = verdict::ask_adapter(&guest, exit, stop, output_file, recorder, ending);
        if matches!(&stop, Some(Stop::Failed(failure)) if failure.kind == Kind::CliFailed) {
            unpack::forget(agent, settings);
        }
        Ok(stop)
    }

    /// Refuses a run whose protected paths nothing would hold. Seatbelt holds them by name, and a patch leaves them out.
    fn without_gate(&self, reach: &Reach<'_>, cwd: &Path) -> Result<Option<Gap>> {
        const CAUSE: &str = "another seccomp listener is in place, as under WSL 2 and in some containers";
        let (protected, name) = (&reach.protected, self.agent.name());
        let in_copy = |path: &PathBuf| self.intent.isolation.is_some() && path.starts_with(cwd);
        let exposed = protected.paths.iter().filter(|_| cfg!(target_os = "linux")).chain(protected.sign_ins.keys());
        let writes = self.request.tier > Tier::ReadOnly && cfg!(target_os = "linux");
        if writes && self.intent.isolation.is_none() {
            return Err(denied(format!(
                "The write gate cannot run here, since {CAUSE}; use `isolate` (`--isolate`) to work in a private copy, then apply its patch."
            )));
        }
        match exposed.into_iter().find(|path| !in_copy(path)) {
            Some(path) => Err(denied(format!(
                "Only the write gate could protect {} from {name}, and it does not run here; give the CLI a private folder in its manifest, or drop the grant.",
                path.display()
            ))),
            None => Ok(writes.then_some(Gap::ProtectedPathsDuringRun)),
        }
    }

    /// Without the gate, a comparison has to do.
    fn begin_journal(&self, cwd: &Path, gated: bool, ending: &mut Ending) -> Result<Option<Journal>> {
        let settings = &self.engine.settings;
        if self.request.tier == Tier::ReadOnly {
            return Ok(None);
        }
        if !gated {
            let recorded = changes::record(&self.engine.folder(self.id).baseline(), cwd, settings);
            ending.warnings.extend(recorded.err().map(|failure| format!("changed_files is missing: {failure}")));
            return Ok(None);
        }
        let folder = journal::folder_of(&settings.state, self.id);
        Journal::begin(folder, self.id, cwd, Room::of(settings.limits.journal_bytes)).map(Some).storing(&settings.state)
    }

    /// None unless the run is isolated.
    fn enter_copy(&self, workspace: &Path, confined: bool) -> Result<Option<Entered>> {
        let Some(owner) = &self.intent.isolation else { return Ok(None) };
        let (settings, new) = (&self.engine.settings, owner == self.id);
        let isolation = Isolation::of(&settings.state, owner);
        let entered = isolation.enter(self.id, new, workspace, confined, settings);
        // The run's outcome needs the space that a half-made copy takes.
        entered.map(Some).inspect_err(|_| drop(new.then(|| files::remove_tree(&isolation.folder))))
    }

    fn plan(
        &self,
        guest: &Guest,
        reach: &Reach<'_>,
        cwd: &Path,
        session: Option<&SessionId>,
        confined: bool,
    ) -> Result<(contract::Invocation, CheckedPlan)> {
        let (request, manifest, tmp) = (self.request, &self.agent.adapter.manifest, self.engine.folder(self.id).tmp);
        let session = session.map(|session| session.to_string());
        let fields =
            |map: &Map<String, Value>| map.iter().map(|(name, value)| (name.clone(), value.to_string())).collect();
        let planned = guest.plan(contract::Request {
            run_id: self.id.to_string(),
            nonce: uuid::Uuid::new_v4().simple().to_string(),
            prompt: request.prompt.clone(),
            instructions: request.instructions.clone(),
            session: session.clone(),
            resume: request.resume.is_some(),
            model: request.model.clone(),
            tier: request.tier.into(),
            options: fields(&request.options),
            config: fields(&self.agent.settings.config),
            timeout_ms: request.timeout_ms,
            confined,
            workspace: cwd.display().to_string(),
            extra: Vec::new(),
        });
        let invocation = planned?.map_err(verdict::failure)?;

        let mut slots: BTreeMap<String, OsString> = BTreeMap::from([
            ("prompt".into(), invocation.prompt.as_ref().unwrap_or(&request.prompt).into()),
            ("timeout-seconds".into(), (request.timeout_ms / 1000).saturating_sub(5).max(30).to_string().into()),
            ("workspace".into(), cwd.into()),
            ("prompt-file".into(), tmp.join(PROMPT_FILE).into()),
            ("output-file".into(), tmp.join(OUTPUT_FILE).into()),
            ("tmp".into(), tmp.into()),
        ]);
        slots.extend(session.map(|session| ("session".into(), session.into())));
        slots.extend(request.model.iter().map(|model| ("model".into(), model.into())));
        slots.extend(request.options.iter().map(|(name, value)| (format!("option:{name}"), plain(value).into())));
        slots.extend(reach.folders.iter().map(|(name, path)| (format!("folder:{name}"), path.into())));
        let conditions =
            Conditions { manifest, tier: request.tier, confined, options: &request.options, slots: &slots };
        let plan = CheckedPlan::new(&invocation, &conditions).map_err(|error| error.blame(&manifest.name))?;
        Ok((invocation, plan))
    }

    /// The child chose what is there, so only a plain file counts.
    fn output_file(&self) -> Result<Option<String>> {
        let file = files::private().read(true).open(self.engine.folder(self.id).tmp.join(OUTPUT_FILE));
        let Some(file) = file.ok().filter(|file| file.metadata().is_ok_and(|found| found.is_file())) else {
            return Ok(None);
        };
        let limit = self.engine.settings.limits.answer_bytes;
        let bytes = files::read_at_most(file, limit as u64).or_fail(
            Kind::BadOutput,
            format_args!("Cannot read the CLI's output file within {limit} bytes (limits.answer_bytes)"),
        )?;
        Ok(Some(String::from_utf8_lossy(&bytes).into_owned()))
    }
}
