//! Makes the audit lines of runs from what is stored of them.

use crate::request::Call;
use crate::view;
use bridge_audit::event::{self, About, Event};
use bridge_base::failure::Failure;
use bridge_base::outcome::Status;
use bridge_base::redact::Redactor;
use bridge_base::{RunId, text};
use bridge_config::Agent;
use bridge_manifest::Manifest;
use bridge_store::{Intent, Run, RunFolder};
use serde_json::{Map, Value};

pub fn given_options(manifest: &Manifest, call: &Call) -> Map<String, Value> {
    let given = call.arguments.iter().filter(|(name, value)| manifest.options.contains_key(*name) && !value.is_null());
    given.map(|(name, value)| (name.clone(), value.clone())).collect()
}

/// The key of an entry in a manifest's `audit` list that stands for the session's id.
fn session_key(entry: &str) -> Option<&str> {
    let (key, source) = view::key_and_source(entry);
    (source == "session_id").then_some(key)
}

pub fn of_run(run: &Run, folder: &RunFolder) -> Event {
    let (intent, ending) = (&run.intent, run.ending.clone().unwrap_or_default());
    // Tool calls, errors and stderr can quote the prompt.
    let listed = intent.adapter.audit.iter().filter(|entry| intent.prompt.kept || session_key(entry).is_some());
    let never_started = run.progress.confinement.is_none();
    Event::Run(Box::new(event::Run {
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
        refused: run.progress.refused.clone(),
        prompt_sha256: intent.prompt.sha256.clone(),
        timed_out: ending.timed_out,
        had_error: ending.status != Status::Completed,
        usage: ending.details.get("cli_usage").cloned(),
        duration_ms: ending.duration_ms,
        // Without its file, the line still has the prompt's digest. A step's prompt holds the diff, and the review's own line has the task.
        prompt: std::fs::read_to_string(folder.prompt())
            .ok()
            .filter(|_| intent.prompt.kept && intent.origin.review().is_none()),
        model: intent.task.model.clone(),
        resumed: intent.task.resume.clone(),
        goal_id: intent.origin.goal.as_ref().map(|goal| goal.goal_id.clone()),
        target: intent.origin.goal.as_ref().map(|goal| goal.name.clone()),
        review_id: intent.origin.review().cloned(),
        part_of: intent.origin.team().cloned(),
        chosen: ending.team.as_ref().and_then(|team| team.chosen().cloned()),
        verification: ending.verified.map(|it| event::Verification {
            command: it.command,
            passed: it.passed,
            exit_code: it.exit_code,
            refused: it.refused,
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
