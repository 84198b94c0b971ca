//! Runs, steps and goals in the shapes that codex-agy-bridge gave them.

use crate::terminal;
use bridge_base::failure::Result;
use bridge_base::outcome::Status;
use bridge_base::text;
use bridge_engine::arguments::{fields, with};
use bridge_engine::{Engine, view};
use bridge_store::{Goal, Run, Step, StepKind, ToolState};
use serde_json::{Map, Value, json};

pub fn is_visible(run: &Run) -> bool {
    run.intent.origin.labels.get("visible_terminal") == Some(&Value::Bool(true))
}

fn status_name(engine: &Engine, run: &Run) -> Value {
    if !run.status.is_final() && engine.runs.folder(&run.id).cancel_requested() {
        "cancel_requested".into()
    } else {
        json!(run.status)
    }
}

pub fn summary(engine: &Engine, run: &Run) -> Map<String, Value> {
    fields(json!({
        "run_id": run.id,
        "status": status_name(engine, run),
        "conversation_id": run.progress.session.as_ref().or(run.intent.task.resume.as_ref().filter(|_| !run.status.is_final())),
        "error": view::ending(run).and_then(|ending| ending.error.as_ref()).map(|error| &error.message),
    }))
}

pub fn answer(engine: &Engine, run: &Run) -> Result<Option<String>> {
    Ok(Some(engine.runs.answer(run, 0, u64::MAX)?.0).filter(|answer| !answer.is_empty()))
}

pub fn record(engine: &Engine, run: &Run) -> Result<Value> {
    let (intent, goal) = (&run.intent, run.intent.origin.goal.as_ref());
    let launched = run.started_at.as_ref().and_then(|at| at.parse::<jiff::Timestamp>().ok());
    let has_tmux = bridge_policy::program::find_tool("tmux", Some(&intent.workspace), &engine.host.policy).is_some();
    Ok(with(
        summary(engine, run),
        json!({
            "created_at": run.created_at,
            "updated_at": run.updated_at,
            "workspace": intent.workspace,
            "prompt_preview": intent.prompt.preview,
            "timeout_seconds": intent.task.timeout_ms / 1000,
            "requested_conversation_id": intent.task.resume,
            "previous_conversation_id": intent.task.resume,
            "dangerously_skip_permissions": intent.task.options.get("dangerously_allow_all").unwrap_or(&Value::Bool(false)),
            "model": intent.task.model,
            "goal_id": goal.map(|goal| &goal.goal_id),
            "target_name": goal.map(|goal| &goal.name),
            "visible_terminal": is_visible(run),
            "tmux_session": (is_visible(run) && has_tmux).then(|| terminal::session_name(run)),
            "runner_pid": run.progress.runner_pid,
            "agy_pid": null,
            "result": if run.status == Status::Completed { answer(engine, run)? } else { None },
            "launched_at": launched.map(|at| at.as_millisecond() as f64 / 1000.0),
            "started_at": run.started_at,
            "finished_at": run.finished_at,
            "return_code": view::ending(run).and_then(|ending| ending.exit_code),
        }),
    ))
}

/// `characters` of the content are shown, or none.
pub fn step(step: &Step, characters: Option<usize>) -> Value {
    let (source, kind) = match (step.kind, step.state) {
        (StepKind::Text, _) | (_, Some(ToolState::Started)) => ("MODEL", "PLANNER_RESPONSE"),
        (StepKind::Tool, _) => ("MODEL", "GENERIC"),
        _ => ("SYSTEM", "ERROR_MESSAGE"),
    };
    let status = if step.state == Some(ToolState::Failed) { "ERROR" } else { "DONE" };
    let base = fields(
        json!({"step_index": step.step, "source": source, "type": kind, "status": status, "created_at": step.at}),
    );
    let content = text::one_line(&step.content, characters.unwrap_or(240));
    with(
        base,
        match (characters, step.tool.as_ref().filter(|_| kind == "PLANNER_RESPONSE")) {
            (Some(_), Some(name)) => json!({"tool_calls": [{"name": name, "args": content}]}),
            (Some(_), None) => json!({"content": content}),
            (None, Some(name)) => json!({"tools": [name]}),
            (None, None) if kind == "ERROR_MESSAGE" => json!({"error_summary": content}),
            (None, None) => json!({}),
        },
    )
}

pub fn describe_goal(engine: &Engine, goal: &Goal, targets: &[Run]) -> Map<String, Value> {
    let named = |run: &Run| Some((run.intent.origin.goal.as_ref()?.name.clone(), summary(engine, run).into()));
    fields(with(
        fields(json!(goal)),
        json!({
            "updated_at": targets.iter().map(|run| &run.updated_at).max().unwrap_or(&goal.created_at),
            "targets": targets.iter().filter_map(named).collect::<Map<_, _>>(),
        }),
    ))
}
