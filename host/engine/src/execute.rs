//! One run's work: plan, check, confine, supervise, and ask the adapter for the outcome.

use crate::isolation::{Entered, Isolation};
use crate::output::OutputSchema;
use crate::questions::Questions;
use crate::recorder::Recorder;
use crate::request::Request;
use crate::stall::Stall;
use crate::supervise::{Stop, Supervised, supervise};
use crate::{Engine, images, runner, verdict};
use bridge_adapter::{CheckedPlan, Conditions, Guest, Loading, contract};
use bridge_base::failure::{AtPath, Kind, OrFail, Result};
use bridge_base::outcome::Status;
use bridge_base::{RunId, SessionId, files};
use bridge_config::Agent;
use bridge_confine::Child;
use bridge_exec::cli_folder::Sessions;
use bridge_exec::{EarlyWarden, Plan, Work, unpack};
use bridge_git::changes;
use bridge_manifest::parameter::plain;
use bridge_manifest::{SessionStyle, Tier};
use bridge_policy::hidden::HiddenFiles;
use bridge_policy::{Cli, Program, Reach, Subject, Workplace, workspace};
use bridge_proxy::{Proxy, Unreachable};
use bridge_store::journal::{self, Journal, Room};
use bridge_store::{Ending, Intent, RunFolder, cli_database};
use serde_json::{Map, Value};
use std::borrow::Cow;
use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fs::File;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

const SCHEMA_FILE: &str = "schema.json";
const OUTPUT_FILE: &str = "output";

pub struct Execution<'a> {
    pub engine: &'a Engine,
    pub folder: &'a RunFolder,
    pub id: &'a RunId,
    pub intent: &'a Intent,
    pub agent: &'a Agent,
    pub program: &'a Program,
    pub request: &'a Request,
    /// The operator's workspace, at or above the run's.
    pub root: &'a Path,
    pub asks: bool,
}

/// What gets ready before the run is stored.
pub struct Early {
    pub warden: EarlyWarden,
    pub guest: Loading,
    pub reach: Option<Result<Reach>>,
}

/// The reach of a run that is not stored yet. None if it depends on a private copy, or on folders that are yet to be made.
pub fn early_reach(
    engine: &Engine,
    agent: &Agent,
    work: &runner::Assignment,
    folder: &RunFolder,
) -> Option<Result<Reach>> {
    let runner::Assignment { program, workspace, root, request, .. } = work;
    let in_place = request.isolate != Some(true) && request.resume.is_none();
    let tmp =
        (in_place && unpack::makes_nothing(&agent.adapter.manifest)).then(|| bridge_exec::tmp::likely(&folder.tmp))?;
    let place = Workplace { folder: workspace, root, copy: None, tier: request.tier };
    Some(authorize(engine, agent, program, request, place, &folder.cli(), &tmp?))
}

fn authorize(
    engine: &Engine,
    agent: &Agent,
    program: &Program,
    request: &Request,
    place: Workplace<'_>,
    folders: &Path,
    tmp: &Path,
) -> Result<Reach> {
    let cli = Cli { adapter: &agent.adapter, grants: &agent.settings.grants, folders };
    let call = bridge_policy::setup::Call { model: request.model.as_deref(), options: Some(&request.options) };
    Ok(engine.host.policy.authorize(bridge_policy::Request {
        subject: Subject::Run { cli, place, call },
        program,
        tmp,
    })?)
}

/// What an execution leaves beside its [`Ending`].
#[derive(Default)]
pub struct Leftovers {
    /// The run's journal, once that is complete.
    pub journal: Option<journal::Stored>,
    unreachable: Vec<Unreachable>,
    stall: Stall,
    /// Dropping the child waits for its jail to come down, which the outcome need not wait for.
    _child: Option<Arc<Child>>,
    /// Nor need it wait for the adapter's memory to be unmapped.
    _guest: Option<Guest>,
    /// Nor for the disk to take back the blocks of the run's emptied folders, which it does once they are closed.
    _folders: Vec<File>,
    /// Nor for the proxy to be taken down.
    _proxy: Option<Proxy>,
}

impl Execution<'_> {
    pub fn run(&self, early: Early, recorder: &mut Recorder<'_>, left: &mut Leftovers) -> Ending {
        let start = Instant::now();
        let timeout = Duration::from_millis(self.request.timeout_ms);
        let due = || {
            if self.folder.cancel_requested() {
                Some(Stop::Canceled)
            } else {
                (start.elapsed() >= timeout).then_some(Stop::TimedOut)
            }
        };
        let mut ending = Ending::default();
        let stop = self
            .attempt(early, recorder, &due, &mut ending, left)
            .unwrap_or_else(|failure| due().or(Some(Stop::Failed(failure))));
        match stop {
            None | Some(Stop::Done) => ending.status = Status::Completed,
            Some(Stop::Canceled) => ending.status = Status::Canceled,
            Some(Stop::Failed(failure)) => ending.error = Some(failure),
            Some(Stop::TimedOut) => {
                ending.timed_out = true;
                ending.error = Some(verdict::timed_out(self.request.timeout_ms, ending.error.take()));
            }
        }
        ending.duration_ms = start.elapsed().as_millis() as u64;
        verdict::advise(
            &mut ending,
            &self.agent.adapter.manifest,
            &left.unreachable,
            &left.stall,
            self.engine.host.ignores_proxy(),
            recorder,
        );
        ending
    }

    /// Returns why the run did not complete, if it did not.
    fn attempt(
        &self,
        early: Early,
        recorder: &mut Recorder<'_>,
        due: &dyn Fn() -> Option<Stop>,
        ending: &mut Ending,
        left: &mut Leftovers,
    ) -> Result<Option<Stop>> {
        let Self { engine: Engine { host, .. }, folder, intent, agent, program, request, .. } = *self;
        let (manifest, cli_folders) = (&agent.adapter.manifest, &folder.cli());
        let go_on = || due().map_or(Ok(()), |_| Err(Kind::Interrupted.because("The run was stopped.")));
        ending.warnings.extend(recorder.announce()?);
        let confined = host.policy.confines(request.tier)?;
        let (workspace, copy, in_copy) = match self.enter_copy(confined)? {
            Some(Entered { work, copy, journal, base }) => {
                recorder.set_base(base);
                (work, Some(copy), journal)
            }
            None => (intent.workspace.clone(), None, None),
        };
        let for_verify = self.copy_for_verify()?;
        let tmp = &bridge_exec::tmp::make(&folder.tmp).storing(&folder.tmp)?;
        if confined {
            unpack::ensure(agent.installed_as(program), host)?;
        }
        let place = Workplace { folder: &workspace, root: self.root, copy: copy.as_ref(), tier: request.tier };
        let reach = match early.reach.transpose()? {
            Some(reach) if copy.is_none() && reach.tmp() == tmp => reach,
            _ => authorize(self.engine, agent, program, request, place, cli_folders, tmp)?,
        };
        recorder.keep_out(reach.secrets());
        ending.warnings.extend(reach.warnings().iter().cloned());
        reach.warnings().iter().try_for_each(|warning| recorder.warn(warning))?;

        let guest = early.guest.wait(go_on)?;
        let session =
            request.resume.clone().or((manifest.session.style == SessionStyle::Preset).then(SessionId::fresh));
        let (invocation, plan) = self.plan(&guest, &reach, session.as_ref())?;
        let journal = if copy.is_some() {
            in_copy
        } else {
            begin_journal(self.engine, self.id, intent, &reach, recorder, ending)?
        }
        .map(Arc::new);
        go_on()?;

        let run = bridge_exec::Run {
            plan: Plan::Cli(&plan),
            streams: Default::default(),
            tag: intent.tag,
            sessions: Sessions::One { id: session, resume: request.resume.is_some() },
            databases: &cli_database::Sqlite,
            cli_folders,
            folder: &folder.path,
            journal: journal.clone().map(|journal| journal as _),
            warden: early.warden,
            asker: self.asks.then(|| Questions::of(self.engine, self.id, intent, self.root)).flatten(),
        };
        let (mut running, pipes) = bridge_exec::start(&reach, Work::Run(run), host)?;
        recorder.started(running.report.clone(), running.paths.take())?;
        recorder.set_traffic(running.traffic());
        let (began, stall) = (Instant::now(), &mut left.stall);
        let mut each_tick = |recorder: &mut Recorder<'_>| {
            running.refused().into_iter().for_each(|it| recorder.refuse(it));
            recorder.set_traffic(running.traffic());
            let (now, reached) = (began.elapsed(), running.may_have_reached_a_provider());
            stall.observe(now, running.refused_connections(), reached, recorder.signs());
            stall.verdict(now)
        };
        let Supervised { exit, stop } =
            supervise(&running.child, pipes, invocation, &guest, recorder, due, &mut each_tick)?;
        // The last refusals may have come since the last tick.
        each_tick(recorder);
        left._child = Some(Arc::clone(&running.child));
        let finished = running.finish(exit)?;

        recorder.add_child(finished.traffic, exit.used);
        finished.refused.into_iter().for_each(|refusal| recorder.refuse(refusal));
        ending.warnings.extend(finished.unreachable.iter().map(Unreachable::to_string));
        ending.warnings.extend(finished.warnings);
        left.unreachable = finished.unreachable;
        left._proxy = Some(finished.proxy).filter(|_| request.verify.is_empty());
        ending.exit_code = exit.code;
        let stop = exit.exceeded.map(|limit| Stop::Failed(host.policy.past_limit(limit))).or(stop);
        let output_file = plan.uses("output-file").then(|| self.output_file(tmp)).transpose()?.flatten();
        let mut stop = verdict::ask_adapter(&guest, exit, stop, output_file, recorder, ending);
        left._guest = Some(guest);
        if matches!(&stop, Some(Stop::Failed(failure)) if failure.kind == Kind::CliFailed) {
            unpack::forget(manifest, host);
        }
        if let (None, Some(schema)) = (&stop, &request.output_schema) {
            stop = schema.check(recorder.answer()).err().map(Stop::Failed);
            ending.has_output = stop.is_none();
        }
        let journal = journal.filter(|_| copy.is_none());
        if stop.is_none() && !request.verify.is_empty() {
            ending.verified = Some(self.verify(for_verify, journal.clone(), recorder)?);
            stop = folder.cancel_requested().then_some(Stop::Canceled);
        }
        let folders = [tmp, cli_folders].into_iter().chain(reach.private_folders().iter().map(|it| &it.ours));
        left._folders = folders.filter_map(|folder| files::private().read(true).open(folder).ok()).collect();
        left.journal = journal.map(|it| it.finish()).transpose().storing(&host.state)?;
        Ok(stop)
    }

    /// None unless the run is isolated.
    fn enter_copy(&self, confined: bool) -> Result<Option<Entered>> {
        let Some(owner) = &self.intent.isolation else { return Ok(None) };
        let workspace = workspace::unmoved(&self.intent.workspace, &self.engine.host.policy)?;
        let (isolation, new) = (Isolation::of(&self.engine.host.state, owner), owner == self.id);
        let hidden = HiddenFiles::of_workspace(&self.engine.host.policy, self.root, &self.agent.settings.grants);
        let entered = isolation.enter(self.id, new.then_some(&hidden), &workspace, confined, &self.engine.host);
        // The run's outcome needs the space that a half-made copy takes.
        entered.map(Some).inspect_err(|_| drop(new.then(|| files::remove_tree(&isolation.folder))))
    }

    fn plan(
        &self,
        guest: &Guest,
        reach: &Reach,
        session: Option<&SessionId>,
    ) -> Result<(contract::Invocation, CheckedPlan)> {
        let (request, manifest, tmp) = (self.request, &self.agent.adapter.manifest, reach.tmp());
        let (cwd, confined) = (reach.start_folder(), reach.is_confined());
        let session = session.map(|session| session.to_string());
        let fields =
            |map: &Map<String, Value>| map.iter().map(|(name, value)| (name.clone(), value.to_string())).collect();
        // An adapter learns which variables are set, and never what they hold.
        let names = |wanted: fn(&str) -> bool| {
            Value::from_iter(reach.passed_variables().filter(|(_, value)| wanted(value)).map(|(name, _)| name))
                .to_string()
        };
        let policy = &self.engine.host.policy;
        let images = images::read(&request.images, &self.intent.workspace, self.root, self.agent, policy)?;
        let inline = manifest.images.is_some_and(|images| images.inline);
        let schema = request.output_schema.as_ref();
        let prompt = schema.map_or(Cow::Borrowed(&*request.prompt), |schema| schema.added_to(&request.prompt).into());
        let planned = guest.plan(contract::Request {
            run_id: self.id.to_string(),
            nonce: uuid::Uuid::new_v4().simple().to_string(),
            prompt: prompt.to_string(),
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
            extra: vec![
                ("variables".into(), names(|_| true)),
                ("true-variables".into(), names(|value| value == "true")),
                ("images".into(), Value::from_iter(images.iter().map(|it| it.for_adapter(inline))).to_string()),
                ("output-schema".into(), schema.map_or("null".into(), OutputSchema::text)),
            ],
        });
        let invocation = planned?.map_err(verdict::failure)?;

        let is_json = invocation.extra.iter().any(|(key, value)| key == "prompt-is-json" && value == "true");
        let prompt_file = if is_json { "prompt.json" } else { "prompt.txt" };
        let (mut slots, prompt) = (place_slots(reach), invocation.prompt.as_deref().unwrap_or(&prompt));
        slots.extend([
            ("prompt".into(), prompt.into()),
            ("timeout-seconds".into(), (request.timeout_ms / 1000).saturating_sub(5).max(30).to_string().into()),
            ("prompt-file".into(), tmp.join(prompt_file).into()),
            ("output-file".into(), tmp.join(OUTPUT_FILE).into()),
        ]);
        for (number, image) in images.iter().enumerate().filter(|_| !inline) {
            slots.insert(format!("image:{number}"), image.copy_to(tmp, number)?.into());
        }
        if let Some(schema) = schema {
            files::replace(&tmp.join(SCHEMA_FILE), schema.text().as_bytes()).storing(tmp)?;
            slots.extend([
                ("schema".into(), schema.text().into()),
                ("schema-file".into(), tmp.join(SCHEMA_FILE).into()),
            ]);
        }
        slots.extend(session.map(|session| ("session".into(), session.into())));
        slots.extend(request.model.iter().map(|model| ("model".into(), model.into())));
        slots.extend(request.options.iter().map(|(name, value)| (format!("option:{name}"), plain(value).into())));

        let conditions =
            Conditions { manifest, tier: request.tier, confined, options: &request.options, slots: &slots };
        let plan = CheckedPlan::new(&invocation, &conditions).map_err(|error| error.blame(&manifest.name))?;
        if !inline && plan.count("image") < images.len() {
            let name = &manifest.name;
            return Err(
                Kind::AdapterFault.because(format!("The {name} adapter left out an image; report this to its author."))
            );
        }
        if plan.uses("prompt-file") {
            files::replace(&tmp.join(prompt_file), prompt.as_bytes()).storing(tmp)?;
        }
        Ok((invocation, plan))
    }

    /// The child chose what is there, so only a plain file counts.
    fn output_file(&self, tmp: &Path) -> Result<Option<String>> {
        let file = files::private().read(true).open(tmp.join(OUTPUT_FILE));
        let Some(file) = file.ok().filter(|file| file.metadata().is_ok_and(|found| found.is_file())) else {
            return Ok(None);
        };
        let limit = self.engine.limits.answer_bytes;
        let bytes = files::read_at_most(file, limit as u64).or_fail(
            Kind::BadOutput,
            format_args!("Cannot read the CLI's output file within {limit} bytes (limits.answer_bytes)"),
        )?;
        Ok(Some(String::from_utf8_lossy(&bytes).into_owned()))
    }
}

/// The slots that name a folder.
pub(crate) fn place_slots(reach: &Reach) -> BTreeMap<String, OsString> {
    let folders = reach.folders().iter().map(|(name, path)| (format!("folder:{name}"), path.into()));
    folders.chain([("workspace".into(), reach.start_folder().into()), ("tmp".into(), reach.tmp().into())]).collect()
}

/// Without the gate, a comparison has to do.
pub(crate) fn begin_journal(
    engine: &Engine,
    id: &RunId,
    intent: &Intent,
    reach: &Reach,
    recorder: &mut Recorder<'_>,
    ending: &mut Ending,
) -> Result<Option<Journal>> {
    let (state, workspace) = (&engine.host.state, &intent.workspace);
    if intent.tier == Tier::ReadOnly {
        return Ok(None);
    }
    recorder.set_base(bridge_git::mirror::commit_of(workspace, &engine.host));
    if !reach.is_gated() {
        let recorded = changes::record(&engine.runs.folder(id).baseline(), workspace, &engine.host);
        ending.warnings.extend(recorded.err().map(|failure| format!("changed_files is missing: {failure}")));
        return Ok(None);
    }
    let room = Room::of(engine.limits.journal_bytes);
    Journal::begin(journal::folder_of(state, id), id, workspace, room).map(Some).storing(state)
}
