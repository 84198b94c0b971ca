//! Makes the audit lines of runs from what is stored of them.

use crate::request::Call;
use crate::{Engine, commands, view};
use bridge_audit::event::{self, About, Event};
use bridge_audit::evidence::{Evidence, Hosts, Source, Sources};
use bridge_audit::syslog::Undelivered;
use bridge_base::failure::{Failure, Result};
use bridge_base::outcome::{Refusal, RefusalKind, Status};
use bridge_base::redact::Redactor;
use bridge_base::{RunId, text};
use bridge_config::Agent;
use bridge_manifest::{Manifest, Tier};
use bridge_policy::Grants;
use bridge_store::{Ending, Intent, Run, RunFolder, Terms};
use serde_json::{Map, Value};
use std::path::Path;

pub fn given_options(manifest: &Manifest, call: &Call) -> Map<String, Value> {
    let given = call.arguments.iter().filter(|(name, value)| manifest.options.contains_key(*name) && !value.is_null());
    given.map(|(name, value)| (name.clone(), value.clone())).collect()
}

/// The key of an entry in a manifest's `audit` list that stands for the session's id.
fn session_key(entry: &str) -> Option<&str> {
    let (key, source) = view::key_and_source(entry);
    (source == "session_id").then_some(key)
}

impl Engine {
    /// `root` is the operator's workspace.
    pub(crate) fn terms(&self, grants: &Grants, root: &Path) -> Terms {
        Terms {
            policy_digest: Some(self.host.policy.digest(grants, root)),
            syslog: self.host.syslog.clone(),
            withholds_prompts: !self.host.policy.ceiling.audit_prompts(),
        }
    }
}

/// Tells syslog that a run begins. Returns a warning for each sink that missed it, or an error if that one is required.
pub fn announce(id: &RunId, intent: &Intent, terms: &Terms) -> Result<Vec<String>> {
    let started = || Event::Started {
        about: about_intent(id, intent),
        tier: intent.tier,
        prompt_sha256: intent.prompt.sha256.clone(),
        policy_digest: terms.policy_digest.clone(),
    };
    let missed = terms.syslog.iter().filter_map(|sink| sink.send(&started(), None).err());
    let warn = |missed: Undelivered| match missed.sink.required_by {
        Some(_) => Err(missed.into()),
        None => Ok(Failure::from(missed).message),
    };
    missed.map(warn).collect()
}

/// An agent chooses the names of files and its commands, so both stay out with the prompt.
fn evidence(run: &Run, ending: &Ending, folder: &RunFolder, redactor: &Redactor) -> Evidence {
    let (Run { intent, progress, .. }, hide) = (run, |text: &mut String| *text = redactor.text(text).into());
    let is_confined = progress.confinement.as_ref().is_some_and(|it| !it.layers.is_empty());
    let could_not_write = is_confined && intent.tier == Tier::ReadOnly;
    let mut changed_files = ending.changed_files.clone().or(could_not_write.then(Vec::new));
    let withheld =
        changed_files.iter_mut().filter(|_| !run.audits_prompt()).map(|files| files.drain(..).len()).sum::<usize>();
    changed_files.iter_mut().flatten().for_each(|file| hide(&mut file.path));
    let mut hosts = progress.hosts.clone();
    for Hosts { reached, refused } in hosts.iter_mut() {
        reached.iter_mut().map(|it| &mut it.host).chain(refused.iter_mut().map(|it| &mut it.host)).for_each(hide);
    }
    let (commands, changes) = (
        if run.audits_prompt() { commands::read(folder) } else { Vec::new() },
        if ending.were_compared { Source::Comparison } else { Source::Host },
    );
    Evidence {
        sources: Sources {
            hosts: hosts.as_ref().map(|_| Source::Host),
            changed_files: changed_files.as_ref().map(|_| changes),
            commands: (intent.series.is_none() && !intent.is_attended()).then_some(Source::Cli),
            resources: progress.resources.map(|_| Source::Host),
        },
        changed_files_omitted: ending.changed_files_omitted + withheld,
        commands_omitted: progress.commands.saturating_sub(commands.len()),
        resources: progress.resources,
        changed_files,
        commands,
        hosts,
    }
}

pub fn of_run(run: &Run, folder: &RunFolder, redactor: &Redactor) -> Event {
    let (intent, ending) = (&run.intent, run.ending.clone().unwrap_or_default());
    // Tool calls, errors and stderr can quote the prompt.
    let listed = intent.adapter.audit.iter().filter(|entry| run.audits_prompt() || session_key(entry).is_some());
    // These two kinds are a CLI's or a tool's own words.
    let may_show = |it: &&Refusal| run.audits_prompt() || !matches!(it.kind, RefusalKind::Tool | RefusalKind::Path);
    let refusals = |all: &[Refusal]| all.iter().filter(may_show).cloned().collect();
    let never_started = run.progress.confinement.is_none();
    Event::Run(Box::new(event::Run {
        policy_digest: run.terms().policy_digest.clone(),
        evidence: evidence(run, &ending, folder, redactor),
        patch_sha256: ending.patch.as_ref().and_then(|patch| patch.sha256.clone()),
        run_id: run.id.clone(),
        run_status: ending.status,
        error_kind: ending.error.as_ref().map(|error| error.kind),
        cli: intent.series.is_none().then(|| event::Cli {
            adapter: intent.adapter.audited(),
            program: intent.task.program.clone(),
            exit_code: ending.exit_code,
            spawn_error: ending.error.filter(|_| never_started).map(|error| error.message),
        }),
        workspace: intent.workspace.clone(),
        tier: intent.tier,
        confinement: view::confinement(run),
        refused: refusals(&run.progress.refused),
        prompt_sha256: intent.prompt.sha256.clone(),
        timed_out: ending.timed_out,
        had_error: ending.status != Status::Completed,
        usage: ending.details.get("cli_usage").cloned(),
        duration_ms: ending.duration_ms,
        // Without its file, the line still has the prompt's digest. A step's prompt holds the diff, and the review's own line has the task.
        prompt: std::fs::read_to_string(folder.prompt())
            .ok()
            .filter(|_| run.audits_prompt() && intent.origin.review().is_none()),
        model: intent.task.model.clone(),
        resumed: intent.task.resume.clone(),
        goal_id: intent.origin.goal.as_ref().map(|goal| goal.goal_id.clone()),
        target: intent.origin.goal.as_ref().map(|goal| goal.name.clone()),
        review_id: intent.origin.review().cloned(),
        part_of: intent.origin.team().cloned(),
        chosen: ending.team.as_ref().and_then(|team| team.chosen().cloned()),
        verification: ending.verified.map(|it| event::Verification {
            command: if run.audits_prompt() { it.command } else { Vec::new() },
            passed: it.passed,
            exit_code: it.exit_code,
            refused: refusals(&it.refused),
        }),
        attached: intent.task.images.clone(),
        review: view::review(run),
        isolated: intent.isolation.is_some(),
        set_aside: ending.set_aside,
        manifest_fields: intent.task.options.clone().into_iter().chain(view::listed_fields(listed, run)).collect(),
    }))
}

/// The call may be anything, so only what is well-formed and short goes in. Without `prompt_limit`, the prompt stays out.
pub fn refused(
    agent: &Agent,
    call: &Call,
    failure: &Failure,
    prompt_limit: Option<usize>,
    redactor: &Redactor,
) -> Event {
    let manifest = &agent.adapter.manifest;
    let text = |name: &str, characters| {
        call.arguments.get(name)?.as_str().map(|text| text::cut(&redactor.text(text), characters))
    };
    let options = given_options(manifest, call).into_iter();
    let options = options.filter(|(name, value)| manifest.options[name].check(value).is_ok());
    let session = text("session_id", 200).or(manifest.session.parameter.as_ref().and_then(|alias| text(alias, 200)));
    let sessions = manifest.audit.iter().filter_map(|entry| Some((session_key(entry)?.into(), session.clone().into())));
    Event::Refused(event::RefusedRun {
        error_kind: failure.kind,
        adapter: (&agent.adapter).into(),
        spawn_error: failure.message.clone(),
        had_error: true,
        prompt: prompt_limit.filter(|_| call.origin.review().is_none()).and_then(|limit| text("prompt", limit / 4)),
        model: text("model", 256),
        tier: text("tier", 40),
        manifest_fields: options.chain(sessions).collect(),
    })
}

pub fn about(run: &Run) -> About {
    about_intent(&run.id, &run.intent)
}

pub fn about_intent(id: &RunId, intent: &Intent) -> About {
    About { run_id: id.clone(), adapter: intent.adapter.audited(), workspace: intent.workspace.clone() }
}
