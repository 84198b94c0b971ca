//! Starting a run: the checks, the stored intent, and the detached runner.

use crate::isolation::Isolation;
use crate::orders::{Detached, Orders};
use crate::request::{Call, Request};
use crate::runner::{ROLE, Work};
use crate::{Engine, audit_line, conclude, dispatch};
use bridge_adapter::BUILT_IN_PROTECTED;
use bridge_base::failure::{AtPath, Failure, Kind, Result, denied, invalid};
use bridge_base::{Env, RunId, files, text};
use bridge_config::Agent;
use bridge_policy::{env, workspace};
use bridge_store::{AdapterRecord, Ending, Enqueued, Intent, PromptRecord, RunFolder, Task};
use serde_json::json;
use std::fs::File;
use std::path::Path;

/// Agents at full access can start agents. This ends a loop of them.
const DEEPEST: u32 = 3;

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
    lock: File,
    stored: bool,
}

impl NewRun {
    pub fn claim(engine: &Engine) -> Result<Self> {
        let id = RunId::fresh();
        let folder = engine.runs.folder(&id);
        let lock = folder.claim()?.ok_or_else(|| Kind::Interrupted.because("Two runs drew the same id; try again."))?;
        Ok(Self { id, folder, lock, stored: false })
    }

    pub fn start_process(&self, role: &str, env: &Env) -> Result<Detached> {
        Detached::start(role, &self.lock, env)
            .map_err(|cause| Kind::Interrupted.because(format!("Cannot start a runner ({cause}); try again.")))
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
        let prompt_bytes = call.arguments.get("prompt").and_then(|prompt| prompt.as_str()).map_or(0, str::len);
        self.host.log(agent.name()).check(prompt_bytes.min(self.limits.prompt_bytes))?;
        self.enqueue(agent, call).map_err(|failure| self.refuse(agent, call, failure))
    }

    /// Audits a start that was refused, and hands the failure back.
    pub fn refuse(&self, agent: &Agent, call: &Call, failure: Failure) -> Failure {
        let prompt_limit = self.host.policy.ceiling.audit_prompts().then_some(self.limits.prompt_bytes);
        let line = audit_line::refused(agent, call, &failure, prompt_limit);
        self.host.log(agent.name()).append(&line).map_or_else(Into::into, |()| failure)
    }

    fn enqueue(&self, agent: &Agent, call: &Call) -> Result<Started> {
        let policy = &self.host.policy;
        let mut request = Request::check(call, agent, &policy.ceiling, &self.limits)?;
        let mut run = NewRun::claim(self)?;
        // A runner or a dispatcher opens the database that is there now.
        self.runs.close_if_replaced();
        // With a slot in sight the runner starts now, and loads while the run is checked and stored.
        let is_full = self.runs.store(|store| store.count_tickets())? >= self.max_parallel as usize;
        let runner = (!is_full).then(|| run.start_process(ROLE, self.host.env())).transpose()?;
        let workspace = match &call.workspace {
            Some(folder) => workspace::unmoved(folder, policy)?,
            None => agent.workspace(policy)?,
        };
        policy.confines(request.tier)?;
        let program = agent.program(Some(&workspace), policy)?;
        self.recover()?;

        let is_known = |name: &&String| BUILT_IN_PROTECTED.contains(&name.as_str());
        let also_protected = policy.jail.workspace_protected.iter().filter(|name| !is_known(name)).cloned();
        let intent = Intent {
            adapter: AdapterRecord::of(&agent.adapter),
            tier: request.tier,
            task: Task {
                program: program.path.clone(),
                network: policy.jail.network,
                model: request.model.clone(),
                options: audit_line::given_options(&agent.adapter.manifest, call),
                timeout_ms: request.timeout_ms,
                resume: request.resume.clone(),
            },
            prompt: PromptRecord::of(&request.prompt, policy.ceiling.audit_prompts()),
            origin: call.origin.clone(),
            isolation: self.isolation(&run.id, agent, &request, &workspace)?,
            max_parallel: self.max_parallel,
            log_dir: self.host.log_dir.clone(),
            tag: bridge_exec::new_tag(),
            series: None,
            also_protected: also_protected.chain(agent.also_protected()).collect(),
            workspace,
        };
        let key = call.join_same.then(|| self.key(agent, &request, &intent));
        let prompt = if intent.prompt.kept { std::mem::take(&mut request.prompt) } else { request.prompt.clone() };
        let orders = Orders::new(self, &[agent], &run.id, &Work { program, request })?;
        // Once it is stored, what fails it ends it as a run, and not as a refusal.
        let failed = |failure| Ending { error: Some(failure), ..Ending::default() };
        match run.store(self, &intent, &prompt, key.as_deref())? {
            Enqueued::Same(id) => return Ok(Started { id, joined: true }),
            Enqueued::Admitted => match runner.map_or_else(|| run.start_process(ROLE, self.host.env()), Ok) {
                Ok(runner) => runner.tell(&orders),
                Err(failure) => conclude::ended(self, conclude::stored(self, &run.id)?, failed(failure), None)?,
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

    /// What two calls must share to be the same run. Two servers with different grants never share one.
    fn key(&self, agent: &Agent, request: &Request, intent: &Intent) -> String {
        let (jail, adapter) = (&self.host.policy.jail, &agent.adapter);
        let same = json!([
            [text::sha256(request.prompt.trim_end()), request.instructions, request.resume, request.model],
            [request.tier, request.timeout_ms, request.isolate, request.options, intent.origin],
            [adapter.digest, adapter.manifest, agent.settings, intent.workspace, intent.task.program],
            [jail.network, jail.mode, jail.allow_commits, intent.log_dir],
        ]);
        text::sha256(same.to_string())
    }

    /// A session stays in the workspace, and in the private copy, that it began in.
    fn isolation(&self, id: &RunId, agent: &Agent, request: &Request, workspace: &Path) -> Result<Option<RunId>> {
        let known =
            request.resume.as_ref().map(|session| self.runs.store(|store| store.session(agent.name(), session)));
        let Some(session) = known.transpose()?.flatten() else {
            return Ok((request.isolate == Some(true)).then(|| id.clone()));
        };
        if session.workspace != workspace {
            return Err(denied("That session began in another workspace; resume it there, or start a new one."));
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
