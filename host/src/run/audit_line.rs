//! The fields of audit lines. `docs/audit.md` lists them.

use super::agent::Agent;
use super::arguments::fields;
use super::request::Call;
use super::view;
use crate::adapter::Manifest;
use crate::failure::Failure;
use crate::settings::Settings;
use crate::store::{AdapterRecord, Run, RunFolder, Status};
use crate::text;
use serde_json::{Map, Value, json};

/// The host's own fields that a line does not always have. No manifest may supply them either.
const RESERVED: [&str; 11] = [
    "prompt",
    "prev",
    "model",
    "spawnError",
    "goalId",
    "target",
    "isolated",
    "setAside",
    "resumed",
    "reviewId",
    "review",
];

pub fn given_options(manifest: &Manifest, call: &Call) -> Map<String, Value> {
    let given = call.arguments.iter().filter(|(name, value)| manifest.options.contains_key(*name) && !value.is_null());
    given.map(|(name, value)| (name.clone(), value.clone())).collect()
}

fn adapter(record: &AdapterRecord) -> Value {
    json!({"name": record.name, "version": record.version, "digest": record.digest, "signer": record.signer})
}

fn add_from_manifest(line: &mut Map<String, Value>, more: impl IntoIterator<Item = (String, Value)>) {
    for (key, value) in more.into_iter().filter(|(key, _)| !RESERVED.contains(&key.as_str())) {
        line.entry(key).or_insert(value);
    }
}

fn add_present(line: &mut Map<String, Value>, more: Value) {
    line.extend(fields(more).into_iter().filter(|(_, value)| !value.is_null()));
}

pub fn of_run(run: &Run, folder: &RunFolder) -> Map<String, Value> {
    let (intent, ending) = (&run.intent, run.ending.clone().unwrap_or_default());
    let mut line = fields(json!({
        "runId": run.id,
        "runStatus": ending.status,
        "errorKind": ending.error.as_ref().map(|error| error.kind),
        "adapter": adapter(&intent.adapter),
        "program": intent.program,
        "workspace": intent.workspace,
        "tier": intent.tier,
        "confinement": view::confinement(run),
        "refused": run.progress.refused,
        "promptSha256": intent.prompt_sha256,
        "exitCode": ending.exit_code,
        "timedOut": ending.timed_out,
        "hadError": ending.status != Status::Completed,
        "usage": ending.details.get("cli_usage"),
        "durationMs": ending.duration_ms,
    }));
    let prompt = std::fs::read_to_string(folder.prompt()).ok().filter(|_| intent.audit_prompt);
    add_present(
        &mut line,
        json!({
            "prompt": prompt,
            "model": intent.model,
            "resumed": intent.resume,
            "goalId": intent.goal.as_ref().map(|goal| &goal.goal_id),
            "target": intent.goal.as_ref().map(|goal| &goal.name),
            "reviewId": intent.step_of,
            "review": view::review(run),
            "isolated": intent.isolation.is_some().then_some(true),
            "setAside": Some(&ending.set_aside).filter(|list| !list.is_empty()),
            "spawnError": ending.error.as_ref().filter(|_| run.progress.confinement.is_none()).map(|error| &error.message),
        }),
    );
    if intent.series.is_some() {
        line.retain(|key, _| !["adapter", "program", "exitCode", "spawnError"].contains(&key.as_str()));
    }
    add_from_manifest(&mut line, intent.options.clone());
    // Tool calls, errors and stderr can quote the prompt.
    let listed = intent.adapter.audit.iter().filter(|entry| intent.audit_prompt || entry.ends_with("session_id"));
    add_from_manifest(&mut line, view::listed_fields(listed, run));
    line
}

/// The call may be anything, so only what is well-formed and short goes in.
pub fn refused(agent: &Agent, call: &Call, failure: &Failure, settings: &Settings) -> Map<String, Value> {
    let manifest = &agent.adapter.manifest;
    let text = |name: &str, characters| call.arguments.get(name)?.as_str().map(|text| text::cut(text, characters));
    let mut line = fields(json!({
        "errorKind": failure.kind,
        "adapter": adapter(&AdapterRecord::of(&agent.adapter)),
        "spawnError": failure.message,
        "hadError": true,
    }));
    let prompt = text("prompt", settings.limits.prompt_bytes / 4).filter(|_| settings.audit_prompts());
    add_present(&mut line, json!({"prompt": prompt, "model": text("model", 256), "tier": text("tier", 40)}));
    let options = given_options(manifest, call).into_iter();
    add_from_manifest(&mut line, options.filter(|(name, value)| manifest.options[name].check(value).is_ok()));
    let session = text("session_id", 200).or(manifest.session.parameter.as_ref().and_then(|alias| text(alias, 200)));
    let id_keys = manifest.audit.iter().filter_map(|entry| entry.strip_suffix("=session_id"));
    add_from_manifest(&mut line, id_keys.map(|key| (key.to_owned(), json!(session))));
    line
}

/// How the line of an apply, an undo or a discard begins.
pub fn about(run: &Run) -> Map<String, Value> {
    fields(json!({"runId": run.id, "adapter": adapter(&run.intent.adapter), "workspace": run.intent.workspace}))
}
