//! Runs, steps and goals in the shapes that codex-agy-bridge gave them.

use crate::mcp::goals::target_name;
use crate::mcp::tool;
use crate::terminal;
use bridge_base::failure::Result;
use bridge_base::outcome::Status;
use bridge_base::{GoalId, RunId, SessionId, text};
use bridge_engine::{Engine, GoalStatus, view};
use bridge_store::{Goal, Run, Step, StepKind, ToolState};
use serde::Serialize;
use serde_json::Value;
use std::path::{Path, PathBuf};

pub fn is_visible(run: &Run) -> bool {
    run.intent.origin.labels.get("visible_terminal") == Some(&Value::Bool(true))
}

fn answer(engine: &Engine, run: &Run) -> Result<Option<String>> {
    Ok(Some(engine.runs.answer(run, 0, u64::MAX)?.0).filter(|answer| !answer.is_empty()))
}

#[derive(Serialize)]
struct Summary<'a> {
    run_id: &'a RunId,
    status: String,
    conversation_id: Option<&'a SessionId>,
    error: Option<&'a str>,
}

fn summary<'a>(engine: &Engine, run: &'a Run) -> Summary<'a> {
    let is_active = !run.status.is_final();
    let is_canceling = is_active && engine.runs.folder(&run.id).cancel_requested();
    Summary {
        run_id: &run.id,
        status: if is_canceling { "cancel_requested".into() } else { run.status.to_string() },
        conversation_id: run.progress.session.as_ref().or(run.intent.task.resume.as_ref().filter(|_| is_active)),
        error: view::ending(run).and_then(|ending| ending.error.as_ref()).map(|error| error.message.as_str()),
    }
}

#[derive(Serialize)]
pub struct RunResult<'a> {
    #[serde(flatten)]
    summary: Summary<'a>,
    result: Option<String>,
}

pub fn result<'a>(engine: &Engine, run: &'a Run) -> Result<RunResult<'a>> {
    Ok(RunResult { summary: summary(engine, run), result: answer(engine, run)? })
}

#[derive(Serialize)]
pub struct CompactStatus<'a> {
    #[serde(flatten)]
    summary: Summary<'a>,
    created_at: &'a str,
    updated_at: &'a str,
    finished_at: Option<&'a str>,
    latest_step: Option<AgyStep<'a>>,
    provider_health: Health<'a>,
}

#[derive(Serialize)]
struct Health<'a> {
    status: &'a str,
}

pub fn compact_status<'a>(engine: &Engine, run: &'a Run) -> CompactStatus<'a> {
    CompactStatus {
        summary: summary(engine, run),
        created_at: &run.created_at,
        updated_at: &run.updated_at,
        finished_at: run.finished_at.as_deref(),
        latest_step: run.progress.latest_step.as_ref().map(|latest| step(latest, None)),
        provider_health: Health { status: run.progress.health.as_ref().map_or("unknown", |health| &health.status) },
    }
}

#[derive(Serialize)]
pub struct Record<'a> {
    #[serde(flatten)]
    summary: Summary<'a>,
    created_at: &'a str,
    updated_at: &'a str,
    workspace: &'a Path,
    prompt_preview: &'a str,
    timeout_seconds: u64,
    requested_conversation_id: Option<&'a SessionId>,
    previous_conversation_id: Option<&'a SessionId>,
    dangerously_skip_permissions: bool,
    model: Option<&'a str>,
    goal_id: Option<&'a GoalId>,
    target_name: Option<&'a str>,
    visible_terminal: bool,
    tmux_session: Option<String>,
    runner_pid: Option<u32>,
    /// Always null.
    agy_pid: (),
    result: Option<String>,
    /// Seconds since the Unix epoch.
    launched_at: Option<f64>,
    started_at: Option<&'a str>,
    finished_at: Option<&'a str>,
    return_code: Option<i32>,
}

pub fn record<'a>(engine: &Engine, run: &'a Run) -> Result<Record<'a>> {
    let intent = &run.intent;
    let launched = run.started_at.as_ref().and_then(|at| at.parse::<jiff::Timestamp>().ok());
    let has_tmux = bridge_policy::program::find_tool("tmux", Some(&intent.workspace), &engine.host.policy).is_some();
    Ok(Record {
        summary: summary(engine, run),
        created_at: &run.created_at,
        updated_at: &run.updated_at,
        workspace: &intent.workspace,
        prompt_preview: &intent.prompt.preview,
        timeout_seconds: intent.task.timeout_ms / 1000,
        requested_conversation_id: intent.task.resume.as_ref(),
        previous_conversation_id: intent.task.resume.as_ref(),
        dangerously_skip_permissions: intent.task.options.get("dangerously_allow_all") == Some(&Value::Bool(true)),
        model: intent.task.model.as_deref(),
        goal_id: intent.origin.goal.as_ref().map(|goal| &goal.goal_id),
        target_name: target_name(run),
        visible_terminal: is_visible(run),
        tmux_session: (is_visible(run) && has_tmux).then(|| terminal::session_name(run)),
        runner_pid: run.progress.runner_pid,
        agy_pid: (),
        result: if run.status == Status::Completed { answer(engine, run)? } else { None },
        launched_at: launched.map(|at| at.as_millisecond() as f64 / 1000.0),
        started_at: run.started_at.as_deref(),
        finished_at: run.finished_at.as_deref(),
        return_code: view::ending(run).and_then(|ending| ending.exit_code),
    })
}

#[derive(Serialize)]
pub struct FullStatus<'a> {
    #[serde(flatten)]
    record: Record<'a>,
    paths: Paths,
}

#[derive(Serialize)]
struct Paths {
    run_directory: PathBuf,
    bridge_log: PathBuf,
    agy_log: PathBuf,
    stdout: PathBuf,
    stderr: PathBuf,
    transcript: PathBuf,
}

pub fn full_status<'a>(engine: &Engine, run: &'a Run) -> Result<FullStatus<'a>> {
    let folder = engine.runs.folder(&run.id);
    let paths = Paths {
        run_directory: folder.path.clone(),
        bridge_log: folder.log(),
        agy_log: folder.stderr(),
        stdout: folder.answer(),
        stderr: folder.stderr(),
        transcript: folder.events(),
    };
    Ok(FullStatus { record: record(engine, run)?, paths })
}

#[derive(Serialize)]
pub struct Transcript<'a> {
    run_id: &'a RunId,
    conversation_id: Option<&'a SessionId>,
    steps: Vec<AgyStep<'a>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    message: Option<&'static str>,
}

pub fn transcript<'a>(run: &'a Run, steps: &'a [Step], characters: Option<usize>) -> Transcript<'a> {
    Transcript {
        run_id: &run.id,
        conversation_id: run.progress.session.as_ref(),
        steps: steps.iter().map(|it| step(it, characters)).collect(),
        message: run.progress.session.is_none().then_some("agy has not reported a conversation yet."),
    }
}

#[derive(Serialize)]
struct AgyStep<'a> {
    step_index: u64,
    source: &'static str,
    #[serde(rename = "type")]
    kind: &'static str,
    status: &'static str,
    created_at: &'a str,
    #[serde(flatten)]
    detail: Option<StepDetail<'a>>,
}

/// The one further field that a step may have. The variant's name is the field's name.
#[derive(Serialize)]
#[serde(rename_all = "snake_case")]
enum StepDetail<'a> {
    ToolCalls([ToolCall<'a>; 1]),
    Content(String),
    Tools([&'a str; 1]),
    ErrorSummary(String),
}

#[derive(Serialize)]
struct ToolCall<'a> {
    name: &'a str,
    args: String,
}

/// The step's content is cut after `characters`. Without that number, the content is left out.
fn step(step: &Step, characters: Option<usize>) -> AgyStep<'_> {
    let (source, kind) = match (step.kind, step.state) {
        (StepKind::Text, _) | (_, Some(ToolState::Started)) => ("MODEL", "PLANNER_RESPONSE"),
        (StepKind::Tool, _) => ("MODEL", "GENERIC"),
        _ => ("SYSTEM", "ERROR_MESSAGE"),
    };
    let status = if step.state == Some(ToolState::Failed) { "ERROR" } else { "DONE" };
    let content = text::one_line(&step.content, characters.unwrap_or(240));
    let detail = match (characters, step.tool.as_deref().filter(|_| kind == "PLANNER_RESPONSE")) {
        (Some(_), Some(name)) => Some(StepDetail::ToolCalls([ToolCall { name, args: content }])),
        (Some(_), None) => Some(StepDetail::Content(content)),
        (None, Some(name)) => Some(StepDetail::Tools([name])),
        (None, None) => (kind == "ERROR_MESSAGE").then_some(StepDetail::ErrorSummary(content)),
    };
    AgyStep { step_index: step.step, source, kind, status, created_at: &step.at, detail }
}

#[derive(Serialize)]
pub struct AgyGoal<'a> {
    #[serde(flatten)]
    goal: &'a Goal,
    updated_at: &'a str,
    #[serde(serialize_with = "tool::as_object")]
    targets: Vec<(&'a str, Summary<'a>)>,
    #[serde(skip_serializing_if = "Option::is_none")]
    status: Option<GoalStatus>,
}

pub fn goal<'a>(engine: &Engine, goal: &'a Goal, targets: &'a [Run], status: Option<GoalStatus>) -> AgyGoal<'a> {
    AgyGoal {
        goal,
        updated_at: targets.iter().map(|run| &run.updated_at).max().unwrap_or(&goal.created_at),
        targets: targets.iter().filter_map(|run| Some((target_name(run)?, summary(engine, run)))).collect(),
        status,
    }
}
