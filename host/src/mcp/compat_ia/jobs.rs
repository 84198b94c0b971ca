//! A review's run in the shape of one of ia-bridge-mcp's jobs.

use crate::review::FORUM;
use bridge_base::failure::{Result, invalid};
use bridge_base::outcome::Status;
use bridge_base::{RunId, files, text};
use bridge_engine::{Engine, RESULT_PATH, view};
use bridge_store::{Run, transcript};
use serde::Serialize;
use serde_json::Value;
use std::path::{Path, PathBuf};

const OUTPUT_CHARACTERS: usize = 16_000;
const RUN_TIME: &str = "%Y%m%dT%H%M%SZ";

fn is_forum(run: &Run) -> bool {
    run.intent.adapter.name == FORUM
}

/// A job's id holds the time and the random part of the run's id, so [`find`] can turn it back into that id.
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

#[derive(Serialize)]
pub struct Job<'a> {
    ok: bool,
    job_id: String,
    run_id: &'a RunId,
    tool_name: &'static str,
    mode: &'a str,
    status: &'static str,
    pid: Option<u32>,
    exit_code: Option<u8>,
    /// Always null.
    signal: (),
    error: Option<&'a str>,
    created_at: &'a str,
    started_at: Option<&'a str>,
    finished_at: Option<&'a str>,
    log_dir: Option<&'a Value>,
    session_dir: Option<&'a Path>,
    result_path: Option<&'a Path>,
}

pub fn status(run: &Run) -> Job<'_> {
    let folder = run.intent.series.as_ref().and_then(|series| series.folder.as_deref());
    let (state, exit_code) = match run.status {
        Status::Queued => ("queued", None),
        Status::Running => ("running", None),
        Status::Completed => ("succeeded", Some(0)),
        Status::Failed | Status::Canceled => ("failed", Some(1)),
    };
    Job {
        ok: true,
        job_id: job_id(run),
        run_id: &run.id,
        tool_name: if is_forum(run) { "ia_bridge_run" } else { "single_opinion_run" },
        mode: run.intent.origin.labels.get("mode").and_then(Value::as_str).unwrap_or("async"),
        status: state,
        pid: run.progress.runner_pid,
        exit_code,
        signal: (),
        error: error(run),
        created_at: &run.created_at,
        started_at: run.started_at.as_deref(),
        finished_at: run.finished_at.as_deref(),
        log_dir: run.intent.origin.labels.get(crate::review::OUTPUT_FOLDER),
        session_dir: folder.filter(|_| run.status == Status::Completed),
        result_path: result_path(run),
    }
}

#[derive(Serialize)]
pub struct StartedJob<'a> {
    #[serde(flatten)]
    job: Job<'a>,
    background: bool,
    message: &'static str,
}

pub fn started(run: &Run) -> StartedJob<'_> {
    let message = "The job has started. Poll ia_bridge_job_status, then call ia_bridge_job_result.";
    StartedJob { job: status(run), background: true, message }
}

/// The text that the same review would have printed on the command line.
fn printed(engine: &Engine, run: &Run) -> String {
    let steps = transcript::read(&engine.runs.folder(&run.id), 0, 100, 400).steps;
    let mut lines: Vec<_> = steps.into_iter().map(|step| step.content).collect();
    lines.extend(result_path(run).map(|path| crate::review::closing_lines(&run.intent.adapter.name, path)));
    lines.join("\n")
}

#[derive(Serialize)]
pub struct FinishedJob<'a> {
    #[serde(flatten)]
    job: Job<'a>,
    stdout: String,
    stderr: &'a str,
    command: [&'a str; 2],
    output_path: Option<&'a Path>,
    message: &'a str,
}

pub fn finished<'a>(engine: &Engine, run: &'a Run) -> FinishedJob<'a> {
    FinishedJob {
        job: Job { ok: run.status == Status::Completed, ..status(run) },
        stdout: printed(engine, run),
        stderr: error(run).unwrap_or_default(),
        command: ["bridge-host", &run.intent.adapter.name],
        output_path: result_path(run),
        message: error(run).unwrap_or("The review is at output_path; ia_bridge_job_result returns its text."),
    }
}

#[derive(Serialize)]
pub struct JobResult<'a> {
    #[serde(flatten)]
    job: Job<'a>,
    ready: bool,
    cwd: &'a Path,
    output_path: Option<&'a Path>,
    stdout_log: PathBuf,
    stderr_log: PathBuf,
    stdout_excerpt: String,
    stderr_excerpt: &'a str,
    output_content: Option<String>,
}

pub fn result<'a>(engine: &Engine, run: &'a Run, include_content: bool) -> Result<JobResult<'a>> {
    let folder = engine.runs.folder(&run.id);
    let content = match result_path(run).filter(|_| include_content) {
        // A review may be kept in a workspace, where an agent could have put a link in its place.
        Some(path) => {
            Some(files::unlinked_text(path).map_or_else(|| engine.runs.answer(run, 0, u64::MAX).map(|it| it.0), Ok)?)
        }
        None => None,
    };
    Ok(JobResult {
        job: status(run),
        ready: run.status.is_final(),
        cwd: &run.intent.workspace,
        output_path: result_path(run),
        stdout_log: folder.events(),
        stderr_log: folder.log(),
        stdout_excerpt: printed(engine, run),
        stderr_excerpt: error(run).unwrap_or_default(),
        output_content: content.map(|text| head(&text, OUTPUT_CHARACTERS)),
    })
}
