//! Starting a run: the checks, the stored intent, and the detached runner.

use crate::detached::{Detached, Stage};
use crate::isolation::Isolation;
use crate::orders::Orders;
use crate::request::{Call, Request};
use crate::runner::{Assignment, ROLE};
use crate::{Engine, audit_line, conclude, dispatch, images, spare, verify};
use bridge_adapter::BUILT_IN_PROTECTED;
use bridge_base::failure::{AtPath, Failure, Kind, Result, denied, invalid};
use bridge_base::{Env, RunId, files, paths, text};
use bridge_config::Agent;
use bridge_exec::Host;
use bridge_policy::{Policy, env};
use bridge_store::{AdapterRecord, Ending, Enqueued, Intent, Progress, PromptRecord, RunFolder, Session, Task};
use serde_json::{Value, json};
use std::collections::BTreeMap;
use std::fs::File;
use std::path::Path;

/// Agents at full access can start agents. This ends a loop of them.
const DEEPEST: u32 = 3;

/// A shell sets these for its own use, so they may differ between two starts of one server.
const SHELLS_OWN: [&str; 4] = ["_", "SHLVL", "PWD", "OLDPWD"];

pub struct Started {
    pub id: RunId,
    /// An identical call had started it already.
    pub joined: bool,
}

/// Why this process may start nothing, if so.
pub fn nesting_objection(env: &Env) -> Option<String> {
    if env::is_confined(env) {
        return Some("bridge-host is running inside another run's jail, so it starts nothing; only a full-access run can delegate.".into());
    }
    (env::depth(env) >= DEEPEST)
        .then(|| format!("bridge-host is nested {DEEPEST} runs deep, which is the limit; do the work here."))
}

/// A new run's id, folder and lock. If this is dropped before the run is stored, the folder is removed.
pub(crate) struct NewRun {
    pub id: RunId,
    folder: RunFolder,
    pub lock: File,
    stored: bool,
}

impl NewRun {
    pub fn claim(engine: &Engine, id: RunId) -> Result<Self> {
        let folder = engine.runs.folder(&id);
        let lock = folder.claim()?.ok_or_else(|| Kind::Interrupted.because("Two runs drew the same id; try again."))?;
        Ok(Self { id, folder, lock, stored: false })
    }

    /// An active run with the same `key` stands in for this one.
    pub fn store(&mut self, engine: &Engine, intent: &Intent, prompt: &str, key: Option<&str>) -> Result<Enqueued> {
        if intent.prompt.kept {
            files::replace(&self.folder.prompt(), prompt.as_bytes()).storing(&self.folder.path)?;
        }
        let reusable = |other: &RunId| !engine.runs.folder(other).cancel_requested();
        let enqueued =
            engine.runs.store(|store| store.enqueue(&self.id, intent, key, engine.limits.queued_runs, reusable))?;
        self.stored = !matches!(enqueued, Enqueued::Same(_));
        Ok(enqueued)
    }
}

pub(crate) fn start_process(role: &str, env: &Env) -> Result<Detached> {
    Detached::start(role, env)
        .map_err(|cause| Kind::Interrupted.because(format!("Cannot start a runner ({cause}); try again.")))
}

impl Drop for NewRun {
    fn drop(&mut self) {
        if !self.stored {
            // What stays holds a prompt at most, and only the owner can read it.
            let _ = files::remove_tree(&self.folder.path);
        }
    }
}

impl Engine {
    /// A refusal gets an audit line too.
    pub fn start(&self, agent: &Agent, call: &Call) -> Result<Started> {
        if let Some(objection) = nesting_objection(self.host.env()) {
            return Err(denied(objection));
        }
        let refreshed =
            self.refreshed(agent, call.workspace.as_deref()).map_err(|failure| self.refuse(agent, call, failure))?;
        let (engine, agent) = refreshed.as_ref().map_or((self, agent), |(engine, agent)| (engine, agent));
        engine.enqueue(agent, call).map_err(|failure| engine.refuse(agent, call, failure))
    }

    /// Audits a start that was refused, and hands the failure back.
    pub fn refuse(&self, agent: &Agent, call: &Call, failure: Failure) -> Failure {
        // The settings that forbid the call may also say where its line goes, and whether with the prompt.
        let renewed = self.renewed().ok().flatten();
        let Self { host, limits, .. } = renewed.as_ref().unwrap_or(self);
        let prompt_limit = host.policy.ceiling.audit_prompts().then_some(limits.prompt_bytes);
        let line =
            audit_line::refused(agent, call, &failure, prompt_limit, &host.policy.redactor(&agent.settings.grants));
        host.log(agent.name()).append(&line).map_or_else(Into::into, |()| failure)
    }

    fn enqueue(&self, agent: &Agent, call: &Call) -> Result<Started> {
        // With a slot in sight the runner starts now, and loads while the run is checked and stored.
        let is_full = self.runs.store(|store| store.count_tickets())? >= self.max_parallel as usize;
        let spare = spare::take();
        let runner = (!is_full).then(|| spare.map_or_else(|| start_process(ROLE, self.host.env()), Ok)).transpose()?;
        let mut request = Request::check(call, agent, &self.host.policy.ceiling, &self.limits)?;
        let place = paths::looking_once(|| self.place(agent, call, &request))?;
        let (workspace, root, for_runner) = (place.workspace.clone(), place.root(), place.amended(self));
        let policy = &for_runner.as_ref().unwrap_or(self).host.policy;
        policy.confines(request.tier)?;
        let program = paths::looking_once(|| agent.program(Some(&workspace), policy))?;
        images::read(&request.images, &workspace, &root, agent, policy)?;
        verify::check_command(&request.verify, policy)?;
        // This can change the workspace and save a dead run's sign-in, so it comes before the reach.
        self.recover()?;

        let shown = policy.redactor(&agent.settings.grants).text(&request.prompt).into_owned();
        let prompt = PromptRecord::of(&request.prompt, &shown, policy.ceiling.audit_prompts());
        // The runner reads the stored prompt if that is whole, so that a waiting run's takes no memory.
        let stored = (prompt.kept && shown == request.prompt).then(|| std::mem::take(&mut request.prompt));
        let (id, work) = (RunId::fresh(), Assignment { program, workspace, root, asks: call.asks, request });
        let orders = Orders::new(for_runner.as_ref().unwrap_or(self), &[agent], &id, &work)?;
        // The runner works out the reach during the rest.
        let runner = runner.map(|runner| runner.tell(Stage::Run, &orders));
        let Assignment { program, workspace, root, mut request, .. } = work;
        request.prompt = stored.unwrap_or(request.prompt);

        let mut run = NewRun::claim(self, id)?;
        self.host.log(agent.name()).check(request.prompt.len())?;
        let is_known = |name: &&String| BUILT_IN_PROTECTED.contains(&name.as_str());
        let also_protected = policy.jail.workspace_protected.iter().filter(|name| !is_known(name)).cloned();
        let intent = Intent {
            adapter: AdapterRecord::of(&agent.adapter),
            tier: request.tier,
            task: Task {
                program: program.path,
                network: policy.jail.network,
                model: request.model.clone(),
                options: audit_line::given_options(&agent.adapter.manifest, call),
                timeout_ms: request.timeout_ms,
                resume: request.resume.clone(),
                images: request.images.clone(),
            },
            prompt,
            origin: call.origin.clone(),
            isolation: self.isolation(&run.id, place.session, &request, &workspace)?,
            max_parallel: self.max_parallel,
            log_dir: self.host.log_dir.clone(),
            tag: bridge_exec::new_tag(),
            series: None,
            also_protected: also_protected.chain(agent.also_protected()).collect(),
            root: Some(root.clone()).filter(|root| *root != workspace),
            terms: self.terms(&agent.settings.grants, &root),
            workspace,
        };
        let key = call.join_same.then(|| self.key(agent, &request, &intent));
        // Once it is stored, what fails it ends it as a run, and not as a refusal.
        let failed = |failure| Ending { error: Some(failure), ..Ending::default() };
        let late_runner = || start_process(ROLE, self.host.env()).map(|runner| runner.tell(Stage::Run, &orders));
        match run.store(self, &intent, &shown, key.as_deref())? {
            Enqueued::Same(id) => return Ok(Started { id, joined: true }),
            Enqueued::Admitted => match runner.map_or_else(late_runner, Ok) {
                Ok(runner) => {
                    // These only save the runner time. It does for itself whichever fails here.
                    let progress = Progress { runner_pid: Some(runner.pid), ..Progress::default() };
                    let _ = (self.runs.store(|store| store.set_progress(&run.id, &progress)), run.folder.reserve());
                    spare::expect_more_like(&orders, intent.tier);
                    runner.give(&run.lock);
                }
                Err(failure) => {
                    conclude::ended(self, conclude::stored(self, &run.id)?, failed(failure), None, &Default::default())?
                }
            },
            Enqueued::Waiting => {
                // A dispatcher that did not answer may still have taken the run, and have started it.
                if let Err(failure) = dispatch::hand_over(&self.host, &run.id, &run.lock, &orders)
                    && self.runs.store(|store| store.end_if_waiting(&run.id, &failed(failure)))?
                {
                    conclude::abandoned(self, &run.id)?;
                }
            }
        }
        Ok(Started { id: run.id.clone(), joined: false })
    }

    /// What two calls must share to be the same run.
    fn key(&self, agent: &Agent, request: &Request, intent: &Intent) -> String {
        let adapter = &agent.adapter;
        self.key_for(&json!([
            [text::sha256(request.prompt.trim_end()), request.instructions, request.resume, request.model],
            [request.images, request.output_schema, request.verify],
            [request.tier, request.timeout_ms, request.isolate, request.options, intent.origin],
            [adapter.digest, adapter.manifest, agent.settings, intent.workspace, intent.task.program],
        ]))
    }

    /// Two servers that differ in their variables or their policy never share a run.
    pub(crate) fn key_for(&self, call: &Value) -> String {
        let Host { policy: Policy { places, ceiling, jail, .. }, upstream, cache, log_dir, syslog, .. } = &self.host;
        let variables = places.env.variables().filter(|(name, _)| !SHELLS_OWN.iter().any(|own| own == name));
        let variables = format!("{:?}", BTreeMap::from_iter(variables));
        let policy =
            json!([ceiling, jail, upstream, cache, log_dir, syslog, places.path, places.open_for_writing, self.limits]);
        text::sha256(format!("{call}{policy}{variables}"))
    }

    /// A session stays in the workspace, and in the private copy, that it began in.
    fn isolation(
        &self,
        id: &RunId,
        session: Option<Session>,
        request: &Request,
        workspace: &Path,
    ) -> Result<Option<RunId>> {
        let Some(session) = session else {
            return Ok((request.isolate == Some(true)).then(|| id.clone()));
        };
        if session.workspace != workspace {
            return Err(denied(
                "That session began in another workspace or `folder`; resume it there, or start a new one.",
            ));
        }
        match (session.isolation, request.isolate) {
            (None, Some(true)) => {
                Err(invalid("That session began in the workspace itself; resume it without `isolate`."))
            }
            (Some(copy), _) if !Isolation::of(&self.host.state, &copy).exists() => Err(Isolation::gone()),
            (copy, _) => Ok(copy),
        }
    }
}
