//! Starting a run: the checks, the stored intent, and the detached runner.

use super::engine::{Agent, Engine};
use super::request::{Call, Request};
use super::runner::{Handover, ROLE};
use super::{audit_line, conclude};
use crate::audit::Log;
use crate::failure::{Kind, OrFail, Result, denied, invalid};
use crate::policy::{env, workspace};
use crate::store::{AdapterRecord, Enqueued, Intent, RunId};
use crate::workspace::Isolation;
use crate::{files, jail, text};
use serde_json::json;
use std::fs::File;
use std::io::{self, Write};
use std::path::Path;
use std::process::Stdio;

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
        let (id, lock, handover) =
            match self.enqueue(agent, call).map_err(|failure| self.refuse(agent, call, failure))? {
                Ok(new) => new,
                Err(id) => return Ok(Started { id, joined: true }),
            };
        if let Err(cause) = spawn_runner(&lock, &handover, &agent.adapter.bytes) {
            conclude::unstarted(
                self,
                &id,
                Kind::Interrupted.because(format!("Cannot start a runner ({cause}); try again.")),
            )?;
        }
        Ok(Started { id, joined: false })
    }

    /// Audits a start that was refused, and hands the failure back.
    pub fn refuse(&self, agent: &Agent, call: &Call, failure: crate::failure::Failure) -> crate::failure::Failure {
        let line = audit_line::refused(agent, call, &failure, &self.settings);
        self.log(agent).append("refused", line).err().unwrap_or(failure)
    }

    fn log<'a>(&'a self, agent: &'a Agent) -> Log<'a> {
        Log { folder: &self.settings.log_dir, name: agent.name() }
    }

    /// The inner error is the active run that this call repeats.
    fn enqueue(&self, agent: &Agent, call: &Call) -> Result<Result<(RunId, File, Handover), RunId>> {
        let settings = &self.settings;
        let request = Request::check(call, agent, settings)?;
        let workspace = match &call.workspace {
            Some(folder) => workspace::unmoved(folder, settings)?,
            None => workspace::of(&agent.settings, settings)?,
        };
        request.tier.confined(settings)?;
        let program = agent.program(Some(&workspace), settings)?;
        self.recover()?;

        let id = RunId::fresh();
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
            isolation: self.isolation(&id, agent, &request, &workspace)?,
            goal: call.goal.clone(),
            max_parallel: settings.max_parallel,
            prompt_preview: request.prompt.chars().take(if settings.audit_prompts() { 240 } else { 0 }).collect(),
            prompt_sha256: text::sha256(&request.prompt),
            log_dir: settings.log_dir.clone(),
            audit_prompt: settings.audit_prompts(),
            tag: jail::new_tag(),
            labels: call.labels.clone(),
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

        let folder = self.folder(&id);
        let lock = folder.claim()?.ok_or_else(|| Kind::Interrupted.because("Two runs drew the same id; try again."))?;
        let store = || {
            if intent.audit_prompt {
                files::replace(&folder.prompt(), request.prompt.as_bytes()).storing(&folder.path)?;
            }
            let reusable = |other: &RunId| !self.folder(other).cancel_requested();
            self.store(|store| store.enqueue(&id, &intent, key.as_deref(), settings.limits.queued_runs, reusable))
        };
        let enqueued = store();
        if !matches!(enqueued, Ok(Enqueued::New)) {
            let _ = files::remove_tree(&folder.path);
        }
        if let Enqueued::Same(other) = enqueued? {
            return Ok(Err(other));
        }
        let (voucher, agent) = (agent.adapter.voucher.clone(), agent.settings.clone());
        Ok(Ok((
            id.clone(),
            lock,
            Handover { id, settings: settings.clone(), agent, voucher, manifest: manifest.clone(), program, request },
        )))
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
            (Some(copy), _) if !Isolation::of(&self.settings.state, &copy).exists() => {
                Err(Kind::SessionNotFound.because("That session's private copy has been pruned; start a new session."))
            }
            (copy, _) => Ok(copy),
        }
    }
}

/// The settings and the adapter travel through a pipe: the runner reads no file that could have
/// changed, and no credential touches the disk.
fn spawn_runner(lock: &File, handover: &Handover, adapter: &[u8]) -> io::Result<()> {
    let mut message = serde_json::to_vec(handover)?;
    message.push(b'\n');
    let mut runner =
        jail::own_command(ROLE).stdin(Stdio::piped()).stdout(Stdio::null()).stderr(lock.try_clone()?).spawn()?;
    // A runner that dies before it has read this is found dead, like any other.
    let _ = runner.stdin.take().map(|mut pipe| pipe.write_all(&message).and_then(|()| pipe.write_all(adapter)));
    let _ = std::thread::Builder::new().stack_size(64 << 10).spawn(move || runner.wait());
    Ok(())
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
