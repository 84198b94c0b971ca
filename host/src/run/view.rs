//! A run as callers see it. Tools and commands share these shapes.

use super::arguments::fields;
use super::engine::Engine;
use super::transcript;
use crate::failure::{OrFail, Result, invalid};
use crate::store::{Ending, Run, Status, Step};
use crate::text;
use serde_json::{Map, Value, json};
use std::io::{Read, Seek, SeekFrom};

pub const PAGE_BYTES: u64 = 32_000;

/// The outcome is hidden until the audit line is written.
pub fn ending(run: &Run) -> Option<&Ending> {
    run.ending.as_ref().filter(|_| run.status.is_final())
}

pub fn confinement(run: &Run) -> Value {
    let mut report = json!(run.progress.confinement);
    if let Some(report) = report.as_object_mut() {
        let confined = run.progress.confinement.as_ref().is_some_and(|it| !it.layers.is_empty());
        report.insert("network".into(), if confined { json!(run.intent.network) } else { "open".into() });
    }
    report
}

/// What a review has beyond any other run.
pub fn review(run: &Run) -> Option<Value> {
    let series = run.intent.series.as_ref()?;
    let path = run.ending.as_ref().and_then(|ending| ending.details.get(super::RESULT_PATH));
    Some(json!({"kind": run.intent.adapter.name, "agents": series.agents, "folder": series.folder, "path": path}))
}

/// The values for a manifest's `metadata` or `audit` list.
pub fn listed_fields<'a>(entries: impl Iterator<Item = &'a String>, run: &Run) -> Map<String, Value> {
    let ending = run.ending.clone().unwrap_or_default();
    let field = |entry: &String| {
        let (key, source) = entry.split_once('=').unwrap_or((entry, entry));
        let value = match source {
            "session_id" => json!(run.progress.session),
            "exit_code" => json!(ending.exit_code),
            "timed_out" => json!(ending.timed_out),
            "stderr" => json!(ending.stderr),
            "error" => json!(ending.error.as_ref().map(|error| &error.message)),
            "model" => json!(run.intent.model),
            detail => json!(ending.details.get(detail)),
        };
        (key.to_owned(), value)
    };
    entries.map(field).collect()
}

fn brief(step: &Step) -> Step {
    Step { content: String::new(), ..step.clone() }
}

/// One line on what the run is doing.
pub fn activity(run: &Run) -> String {
    match (&run.progress.latest_step, run.status) {
        (Some(step), Status::Running) => describe(step, 120),
        (_, status) => text::name_of(status),
    }
}

pub fn describe(step: &Step, characters: usize) -> String {
    let content = text::one_line(&step.content, characters);
    match (&step.tool, step.state.as_deref()) {
        (Some(tool), Some("started")) => format!("{tool}: {content}"),
        (Some(tool), state) => format!("{tool} {}", state.unwrap_or_default()),
        _ if step.kind == "text" => content,
        _ => format!("{}: {content}", step.kind),
    }
}

impl Engine {
    pub fn status(&self, run: &Run, compact: bool) -> Value {
        let intent = &run.intent;
        let mut status = json!({
            "run_id": run.id,
            "status": run.status,
            "adapter": intent.adapter.name,
            "session_id": run.progress.session,
            "error": ending(run).and_then(|ending| ending.error.as_ref()),
            "created_at": run.created_at,
            "updated_at": run.updated_at,
            "finished_at": run.finished_at,
            "latest_step": run.progress.latest_step.as_ref().map(brief),
            "provider_health": run.progress.health.as_ref().map_or(json!({"status": "unknown"}), |health| json!(health)),
        });
        if !run.status.is_final() && self.folder(&run.id).cancel_requested() {
            status["cancel_requested"] = true.into();
        }
        if let Some(review) = review(run) {
            status["review"] = review;
        }
        if compact {
            return status;
        }
        let mut full = fields(status);
        full.extend(fields(json!({
            "started_at": run.started_at,
            "applied_at": run.applied_at,
            "discarded_at": run.discarded_at(),
            "workspace": intent.workspace,
            "prompt_preview": intent.prompt_preview,
            "tier": intent.tier,
            "model": intent.model,
            "timeout_ms": intent.timeout_ms,
            "isolated": intent.isolation.is_some(),
            "goal_id": intent.goal.as_ref().map(|goal| &goal.goal_id),
            "target_name": intent.goal.as_ref().map(|goal| &goal.name),
            "review_id": intent.step_of,
            "program": intent.program,
            "runner_pid": run.progress.runner_pid,
            "confinement": confinement(run),
            "refused": run.progress.refused,
            "usage": run.progress.usage,
            "folder": self.folder(&run.id).path,
        })));
        full.into()
    }

    /// At most `limit` bytes of the answer from `offset` on, and where the rest starts.
    pub fn answer(&self, run: &Run, offset: u64, limit: u64) -> Result<(String, Option<u64>)> {
        let path = self.folder(&run.id).answer();
        let (mut bytes, mut length) = (Vec::new(), 0);
        if path.exists() {
            let mut file = std::fs::File::open(&path).storing(&path)?;
            length = file.metadata().storing(&path)?.len();
            file.seek(SeekFrom::Start(offset.min(length)))
                .and_then(|_| file.take(limit).read_to_end(&mut bytes))
                .storing(&path)?;
        }
        let page = bytes.utf8_chunks().next().map_or("", |chunk| chunk.valid());
        if offset > length || page.is_empty() && offset < length {
            return Err(invalid(format!(
                "No character starts at offset {offset} of the answer's {length} bytes; use a next_offset."
            )));
        }
        let end = offset + page.len() as u64;
        Ok((page.into(), (end < length).then_some(end)))
    }

    /// While a run is active, its answer is the latest message so far.
    pub fn result(&self, run: &Run, offset: u64, limit: u64) -> Result<Map<String, Value>> {
        let (answer, next_offset) = self.answer(run, offset, limit)?;
        let ending = ending(run);
        let mut result = fields(json!({
            "run_id": run.id,
            "status": run.status,
            "answer": answer,
            "next_offset": next_offset,
            "session_id": run.progress.session,
            "error": ending.and_then(|ending| ending.error.as_ref()),
            "exit_code": ending.and_then(|ending| ending.exit_code),
            "timed_out": ending.is_some_and(|ending| ending.timed_out),
            "duration_ms": ending.map(|ending| ending.duration_ms),
            "usage": run.progress.usage,
            "cli_usage": ending.and_then(|ending| ending.details.get("cli_usage")),
            "tier": run.intent.tier,
            "confinement": confinement(run),
            "refused": run.progress.refused,
            "changed_files": ending.and_then(|ending| ending.changed_files.as_ref()),
        }));
        result.extend(review(run).map(|review| ("review".into(), review)));
        if let Some(ending @ Ending { patch, set_aside, .. }) = ending {
            let patch = patch.as_ref().map(|it| {
                json!({"path": it.path, "files_changed": it.files_changed, "insertions": it.insertions, "deletions": it.deletions, "diffstat": it.diffstat})
            });
            let (set_aside, set_aside_omitted) = super::listing::bounded(set_aside.iter().cloned());
            let more = fields(json!({
                "changed_files_omitted": ending.changed_files_omitted,
                "not_in_git": ending.not_in_git,
                "not_undoable": ending.not_undoable,
                "patch": patch,
                "not_in_copy": ending.not_in_copy,
                "not_in_patch": ending.not_in_patch,
                "set_aside": set_aside,
                "set_aside_omitted": set_aside_omitted,
                "warnings": ending.warnings,
            }));
            result.extend(more.into_iter().filter(|(_, value)| !is_blank(value) && *value != 0));
        }
        Ok(result)
    }

    /// `characters` of each step's content are shown, or none.
    pub fn transcript(&self, run: &Run, after_step: i64, limit: usize, characters: Option<usize>) -> Value {
        let first = transcript::first_after(after_step);
        let page = transcript::read(&self.folder(&run.id), first, limit, characters.unwrap_or(0));
        let steps: Vec<_> =
            page.steps.iter().map(|step| if characters.is_some() { step.clone() } else { brief(step) }).collect();
        json!({
            "run_id": run.id,
            "status": run.status,
            "next_after_step": steps.last().map_or(after_step, |last| last.step.cast_signed()),
            "steps": steps,
            "has_more": page.more,
            "dropped_steps": page.dropped,
        })
    }
}

fn is_blank(value: &Value) -> bool {
    value.is_null() || value.as_array().is_some_and(Vec::is_empty)
}

/// The metadata of a result: the manifest's keys first, then the host's, which win.
pub fn metadata(run: &Run, result: &Map<String, Value>) -> Map<String, Value> {
    let shown = Run { ending: ending(run).cloned(), ..run.clone() };
    let mut metadata = listed_fields(run.intent.adapter.metadata.iter(), &shown);
    let error_kind = result.get("error").map(|error| &error["kind"]);
    let own = fields(json!({"run_status": run.status, "error_kind": error_kind}));
    let keys = [
        "run_id",
        "session_id",
        "next_offset",
        "review",
        "tier",
        "confinement",
        "refused",
        "changed_files",
        "changed_files_omitted",
        "not_in_git",
        "not_undoable",
        "patch",
        "not_in_copy",
        "not_in_patch",
        "set_aside",
        "warnings",
    ];
    let own = own.into_iter().chain(keys.iter().filter_map(|key| Some(((*key).to_owned(), result.get(*key)?.clone()))));
    // An adapter must not be able to speak for the host, so the host's value wins under its own keys.
    for (key, value) in own.filter(|(_, value)| !is_blank(value)) {
        metadata.insert(key, value);
    }
    metadata
}
