//! Starting a run: the checks, the stored intent, and the detached runner.

use super::agent::Agent;
use super::audit_line;
use super::engine::Engine;
use super::handover::Detached;
use super::request::{Call, Request};
use super::runner::{ROLE, Work};
use crate::audit::Log;
use crate::failure::{OrFail, Result, denied, invalid};
use crate::policy::{env, workspace};
use crate::store::{AdapterRecord, Enqueued, Intent, RunId};
use crate::workspace::Isolation;
use crate::{files, jail, text};
use serde_json::json;
use std::path::Path;

/// Agents at full access can start agents. This ends a loop of them.
const DEEPEST: u32 = 3;

pub struct Started {
    pub id: RunId,
    /// An identical call had started it already.
    pub joined: bool,
}

/// Why this process may start nothing, if so.
pub fn nesting_objection() -> Option<String> {
    if env::is_confined() {
        return Some("bridge-host is running inside another run's jail, so it starts nothing; only a full-access run can delegate.".into());
    }
    (env::depth() >= DEEPEST)
        .then(|| format!("bridge-host is nested {DEEPEST} runs deep, which is the limit; do the work here."))
}

impl Engine {
    /// A refusal gets an audit line too.
    pub fn start(&self, agent: &Agent, call: &Call) -> Result<Started> {
        if let Some(objection) = nesting_objection() {
            return Err(denied(objection));
        }
        let prompt_bytes = call.arguments.get("prompt").and_then(|prompt| prompt.as_str()).map_or(0, str::len);
        self.log(agent).check(prompt_bytes.min(self.settings.limits.prompt_bytes))?;
        self.enqueue(agent, call).map_err(|failure| self.refuse(agent, call, failure))
    }

    /// Audits a start that was refused, and hands the failure back.
    pub fn refuse(&self, agent: &Agent, call: &Call, failure: crate::failure::Failure) -> crate::failure::Failure {
        let line = audit_line::refused(agent, call, &failure, &self.settings);
        self.log(agent).append("refused", line).err().unwrap_or(failure)
    }

    fn log<'a>(&'a self, agent: &'a Agent) -> Log<'a> {
        Log { folder: &self.settings.log_dir, name: agent.name() }
    }

    fn enqueue(&self, agent: &Agent, call: &Call) -> Result<Started> {
        let settings = &self.settings;
        let request = Request::check(call, agent, settings)?;
        let runner = Detached::start(ROLE, self)?;
        let workspace = match &call.workspace {
            Some(folder) => workspace::unmoved(folder, settings)?,
            None => workspace::of(&agent.settings, settings)?,
        };
        request.tier.confined(settings)?;
        let program = agent.program(Some(&workspace), settings)?;
        self.recover()?;

        let manifest = &agent.adapter.manifest;
        let intent = Intent {
            adapter: AdapterRecord::of(&agent.adapter),
            program: program.path.clone(),
            tier: request.tier,
            network: settings.network,
            model: request.model.clone(),
            options: audit_line::given_options(manifest, call),
            timeout_ms: request.timeout_ms,
            resume: request.resume.clone(),
            isolation: self.isolation(&runner.id, agent, &request, &workspace)?,
            goal: call.goal.clone(),
            max_parallel: settings.max_parallel,
            prompt_preview: self.preview(&request.prompt),
            prompt_sha256: text::sha256(&request.prompt),
            log_dir: settings.log_dir.clone(),
            audit_prompt: settings.audit_prompts(),
            tag: jail::new_tag(),
            labels: call.labels.clone(),
            series: None,
            also_protected: settings.also_protected.iter().cloned().chain(agent.also_protected()).collect(),
            step_of: call.step_of.clone(),
            workspace,
        };
        // Two servers with different grants never share a run.
        let same = json!([
            [
                text::sha256(request.prompt.trim_end()),
                agent.adapter.digest,
                manifest,
                request.instructions,
                request.resume,
                request.model
            ],
            [request.tier, request.timeout_ms, request.isolate, request.options, call.goal, call.labels],
            [
                intent.workspace,
                intent.program,
                agent.settings,
                settings.network,
                settings.mode,
                settings.allow_commits,
                settings.log_dir
            ],
        ]);
        let key = call.join_same.then(|| text::sha256(same.to_string()));
        Ok(match self.store_intent(&runner.id, &intent, &request.prompt, key.as_deref())? {
            Enqueued::New => Started { id: runner.tell(settings, &[agent], &Work { program, request }), joined: false },
            Enqueued::Same(id) => Started { id, joined: true },
        })
    }

    pub(super) fn preview(&self, prompt: &str) -> String {
        prompt.chars().take(if self.settings.audit_prompts() { 240 } else { 0 }).collect()
    }

    pub(super) fn store_intent(
        &self,
        id: &RunId,
        intent: &Intent,
        prompt: &str,
        key: Option<&str>,
    ) -> Result<Enqueued> {
        let folder = self.folder(id);
        if intent.audit_prompt {
            files::replace(&folder.prompt(), prompt.as_bytes()).storing(&folder.path)?;
        }
        let reusable = |other: &RunId| !self.folder(other).cancel_requested();
        self.store(|store| store.enqueue(id, intent, key, self.settings.limits.queued_runs, reusable))
    }

    /// A session stays in the workspace, and in the private copy, that it began in.
    fn isolation(&self, id: &RunId, agent: &Agent, request: &Request, workspace: &Path) -> Result<Option<RunId>> {
        let known = request.resume.as_ref().map(|session| self.store(|store| store.session(agent.name(), session)));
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
            (Some(copy), _) if !Isolation::of(&self.settings.state, &copy).exists() => Err(Isolation::gone()),
            (copy, _) => Ok(copy),
        }
    }
}

impl AdapterRecord {
    pub(super) fn of(adapter: &crate::adapter::VerifiedAdapter) -> Self {
        let manifest = &adapter.manifest;
        Self {
            name: manifest.name.clone(),
            version: manifest.version.clone(),
            digest: adapter.digest.clone(),
            signer: adapter.voucher.to_string(),
            metadata: manifest.metadata.clone(),
            audit: manifest.audit.clone(),
        }
    }
}
