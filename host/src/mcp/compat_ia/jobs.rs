//! A review's run in the shape of one of ia-bridge-mcp's jobs.

use crate::review::FORUM;
use bridge_base::failure::{Result, invalid};
use bridge_base::outcome::Status;
use bridge_base::{files, text};
use bridge_engine::arguments::{fields, with};
use bridge_engine::{Engine, RESULT_PATH, view};
use bridge_store::{Run, transcript};
use serde_json::{Map, Value, json};
use std::path::Path;

const OUTPUT_CHARACTERS: usize = 16_000;
const RUN_TIME: &str = "%Y%m%dT%H%M%SZ";

fn is_forum(run: &Run) -> bool {
    run.intent.adapter.name == FORUM
}

/// It spells the run's id: its time and its random part.
fn job_id(run: &Run) -> String {
    let time = run.id.as_str().split('-').next().unwrap_or_default();
    let time =
        jiff::civil::DateTime::strptime(RUN_TIME, time).and_then(|time| jiff::tz::Offset::UTC.to_timestamp(time));
    let kind = if is_forum(run) { "bridge" } else { "opinion" };
    format!("{kind}-{}-{}", time.unwrap_or_default().as_millisecond(), run.id.short())
}

pub fn find(engine: &Engine, asked: &str) -> Result<Run> {
    let run_id = || {
        let [_, time, random] = asked.split('-').collect::<Vec<_>>()[..] else { return None };
        let time = jiff::Timestamp::from_millisecond(time.parse().ok()?).ok()?;
        format!("{}-{random}", time.strftime(RUN_TIME)).parse().ok()
    };
    let unknown = || invalid(format!("There is no job `{}` here.", text::one_line(asked, 60)));
    let run = engine.run(&run_id().ok_or_else(unknown)?)?;
    if run.intent.series.is_some() && job_id(&run) == asked { Ok(run) } else { Err(unknown()) }
}

pub fn head(text: &str, characters: usize) -> String {
    match text.char_indices().nth(characters) {
        Some((end, _)) => format!("{}\n[cut: {} more characters]", &text[..end], text[end..].chars().count()),
        None => text.into(),
    }
}

fn result_path(run: &Run) -> Option<&Path> {
    view::ending(run)?.details.get(RESULT_PATH)?.as_str().map(Path::new)
}

fn error(run: &Run) -> Option<&str> {
    let failure = view::ending(run)?.error.as_ref().map(|error| error.message.as_str());
    failure.or((run.status == Status::Canceled).then_some("The job was canceled."))
}

pub fn status(run: &Run) -> Map<String, Value> {
    let folder = run.intent.series.as_ref().and_then(|series| series.folder.as_deref());
    let (state, exit_code) = match run.status {
        Status::Queued => ("queued", None),
        Status::Running => ("running", None),
        Status::Completed => ("succeeded", Some(0)),
        Status::Failed | Status::Canceled => ("failed", Some(1)),
    };
    fields(json!({
        "ok": true,
        "job_id": job_id(run),
        "run_id": run.id,
        "tool_name": if is_forum(run) { "ia_bridge_run" } else { "single_opinion_run" },
        "mode": run.intent.origin.labels.get("mode").unwrap_or(&"async".into()),
        "status": state,
        "pid": run.progress.runner_pid,
        "exit_code": exit_code,
        "signal": null,
        "error": error(run),
        "created_at": run.created_at,
        "started_at": run.started_at,
        "finished_at": run.finished_at,
        "log_dir": run.intent.origin.labels.get(crate::review::OUTPUT_FOLDER),
        "session_dir": folder.filter(|_| run.status == Status::Completed),
        "result_path": result_path(run),
    }))
}

pub fn started(run: &Run) -> Value {
    let message = "The job has started. Poll ia_bridge_job_status, then call ia_bridge_job_result.";
    with(status(run), json!({"background": true, "message": message}))
}

/// What the command would have printed.
fn printed(engine: &Engine, run: &Run) -> String {
    let steps = transcript::read(&engine.runs.folder(&run.id), 0, 100, 400).steps;
    let mut lines: Vec<_> = steps.into_iter().map(|step| step.content).collect();
    lines.extend(result_path(run).map(|path| crate::review::closing_lines(&run.intent.adapter.name, path)));
    lines.join("\n")
}

pub fn finished(engine: &Engine, run: &Run) -> Value {
    let more = json!({
        "ok": run.status == Status::Completed,
        "stdout": printed(engine, run),
        "stderr": error(run).unwrap_or_default(),
        "command": ["bridge-host", run.intent.adapter.name],
        "output_path": result_path(run),
        "message": error(run).unwrap_or("The review is at output_path; ia_bridge_job_result returns its text."),
    });
    with(status(run), more)
}

pub fn result(engine: &Engine, run: &Run, include_content: bool) -> Result<Value> {
    let folder = engine.runs.folder(&run.id);
    let content = match result_path(run).filter(|_| include_content) {
        // A review may be kept in a workspace, where an agent could have put a link in its place.
        Some(path) => {
            Some(files::unlinked_text(path).map_or_else(|| engine.runs.answer(run, 0, u64::MAX).map(|it| it.0), Ok)?)
        }
        None => None,
    };
    let more = json!({
        "ready": run.status.is_final(),
        "cwd": run.intent.workspace,
        "output_path": result_path(run),
        "stdout_log": folder.events(),
        "stderr_log": folder.log(),
        "stdout_excerpt": printed(engine, run),
        "stderr_excerpt": error(run).unwrap_or_default(),
        "output_content": content.map(|text| head(&text, OUTPUT_CHARACTERS)),
    });
    Ok(with(status(run), more))
}
