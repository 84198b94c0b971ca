//! The ten tools of codex-agy-bridge, as translations onto the engine and the agy adapter.

use super::ask::delegates;
use super::goals::by_goal_id;
use super::runs::{by_run_id, named};
use super::tool::{Context, Effect, Reply, Tool};
use crate::failure::{Result, invalid};
use crate::policy::workspace;
use crate::run::arguments::{Arguments, Parameters, boolean, fields, integer, string};
use crate::run::{Call, Engine, Started, goal_status, terminal, transcript, view};
use crate::store::{Goal, Run, Status, Step};
use crate::text;
use serde_json::{Map, Value, json};
use std::path::{Path, PathBuf};
use std::time::Duration;

pub const ADAPTER: &str = "agy";
const LONGEST_TIMEOUT_SECONDS: u64 = 86_400;

pub fn tools(engine: &Engine) -> Vec<Tool> {
    let run_options = |parameters: Parameters| {
        parameters
            .required("prompt", string("The task."))
            .optional("timeout_seconds", integer("Stops the run after this long; at most 86400.", Some(10), Some(900)))
            .optional(
                "dangerously_skip_permissions",
                boolean("Turns off agy's own approvals. The jail still holds.", false),
            )
            .optional("visible_terminal", boolean("Shows a live view of the run.", true))
    };
    let place = |parameters: Parameters| {
        parameters
            .required("workspace", string("An absolute folder inside one of the operator's workspaces."))
            .optional("model", string("The model. Default: agy's own."))
    };
    let start = || place(run_options(Parameters::default()));
    let resume = start().required("conversation_id", string("From an earlier run in the same workspace."));
    let status = by_run_id().optional("compact", boolean("False returns the whole record and its paths.", true));
    let steps = by_run_id()
        .optional("after_step", integer("Starts after this step.", None, Some(-1)))
        .optional("limit", integer("How many steps to return, from 1 to 200.", None, Some(12)))
        .optional("include_content", boolean("Adds each step's content.", false))
        .optional("max_content_chars", integer("Where content is cut, from 1 to 8000.", None, Some(500)));
    let goal = place(Parameters::default().required("objective", string("What the targets achieve together.")))
        .optional("max_parallel", integer("How many of its targets may work at once. Default: 2.", Some(1), None));
    let target = run_options(by_goal_id().required("target_name", string("A name that is new in this goal.")));
    vec![
        Tool::new("agy_start", "Starts an agy run and returns at once.", delegates(engine), start(), agy_start),
        Tool::new("agy_continue", "Continues an agy conversation as a new run.", delegates(engine), resume, agy_start),
        Tool::new("agy_status", "A run's status.", Effect::Reads, status, agy_status),
        Tool::new("agy_transcript", "A run's steps, oldest first.", Effect::Reads, steps, agy_transcript),
        Tool::new("agy_result", "A run's answer.", Effect::Reads, by_run_id(), agy_result),
        Tool::new("agy_cancel", "Stops a run.", Effect::Changes, by_run_id(), agy_cancel),
        Tool::new("agy_goal_create", "Makes a goal with named targets.", Effect::Adds, goal, agy_goal_create),
        Tool::new(
            "agy_goal_target_start",
            "Starts one target of a goal.",
            delegates(engine),
            target,
            agy_goal_target_start,
        ),
        Tool::new(
            "agy_goal_status",
            "A goal's status and that of each target.",
            Effect::Reads,
            by_goal_id(),
            agy_goal_status,
        ),
        Tool::new(
            "agy_target_open_terminal",
            "Opens the live view of a run.",
            Effect::Adds,
            by_run_id(),
            agy_open_terminal,
        ),
    ]
}

fn workspace(engine: &Engine, arguments: &Arguments) -> Result<PathBuf> {
    let asked = arguments.required("workspace");
    if Path::new(asked).is_relative() && !asked.starts_with("~/") {
        return Err(invalid("`workspace` must be an absolute path."));
    }
    workspace::inside(asked, engine.roots.as_deref().unwrap_or_default(), &engine.settings)
}

fn call(arguments: &Arguments, model: Option<&str>) -> Result<Call> {
    let seconds = arguments.count("timeout_seconds").filter(|seconds| *seconds <= LONGEST_TIMEOUT_SECONDS);
    let seconds = seconds
        .ok_or_else(|| invalid(format!("`timeout_seconds` must be between 10 and {LONGEST_TIMEOUT_SECONDS}.")))?;
    let translated = json!({
        "prompt": arguments.text("prompt"),
        "session_id": arguments.text("conversation_id"),
        "model": model,
        "timeout_ms": seconds * 1000,
        "dangerously_allow_all": arguments.flag("dangerously_skip_permissions"),
    });
    let labels = fields(json!({"visible_terminal": arguments.flag("visible_terminal")}));
    Ok(Call { arguments: fields(translated), labels, join_same: true, ..Call::default() })
}

fn is_visible(run: &Run) -> bool {
    run.intent.labels.get("visible_terminal") == Some(&Value::Bool(true))
}

/// A view that cannot open is no reason to fail the run.
fn started(engine: &Engine, Started { id, joined }: Started) -> Result<Reply> {
    let run = engine.run(&id)?;
    if is_visible(&run)
        && !joined
        && let Err(failure) = engine.open_terminal(&run)
    {
        tracing::warn!("{failure}");
    }
    record(engine, &run).map(Reply::json)
}

fn status_name(engine: &Engine, run: &Run) -> Value {
    if !run.status.is_final() && engine.folder(&run.id).cancel_requested() {
        "cancel_requested".into()
    } else {
        json!(run.status)
    }
}

fn summary(engine: &Engine, run: &Run) -> Map<String, Value> {
    fields(json!({
        "run_id": run.id,
        "status": status_name(engine, run),
        "conversation_id": run.progress.session.as_ref().or(run.intent.resume.as_ref().filter(|_| !run.status.is_final())),
        "error": view::ending(run).and_then(|ending| ending.error.as_ref()).map(|error| &error.message),
    }))
}

fn with(mut base: Map<String, Value>, more: Value) -> Value {
    base.extend(fields(more));
    base.into()
}

fn answer(engine: &Engine, run: &Run) -> Result<Option<String>> {
    Ok(Some(engine.answer(run, 0, u64::MAX)?.0).filter(|answer| !answer.is_empty()))
}

fn record(engine: &Engine, run: &Run) -> Result<Value> {
    let (intent, goal) = (&run.intent, run.intent.goal.as_ref());
    let launched = run.started_at.as_ref().and_then(|at| at.parse::<jiff::Timestamp>().ok());
    let has_tmux = crate::policy::program::find_tool("tmux", Some(&intent.workspace), &engine.settings).is_some();
    Ok(with(
        summary(engine, run),
        json!({
            "created_at": run.created_at,
            "updated_at": run.updated_at,
            "workspace": intent.workspace,
            "prompt_preview": intent.prompt_preview,
            "timeout_seconds": intent.timeout_ms / 1000,
            "requested_conversation_id": intent.resume,
            "previous_conversation_id": intent.resume,
            "dangerously_skip_permissions": intent.options.get("dangerously_allow_all").unwrap_or(&Value::Bool(false)),
            "model": intent.model,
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
fn step(step: &Step, characters: Option<usize>) -> Value {
    let (source, kind) = match (step.kind.as_str(), step.state.as_deref()) {
        ("text", _) | (_, Some("started")) => ("MODEL", "PLANNER_RESPONSE"),
        ("tool", _) => ("MODEL", "GENERIC"),
        _ => ("SYSTEM", "ERROR_MESSAGE"),
    };
    let status = if step.state.as_deref() == Some("failed") { "ERROR" } else { "DONE" };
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

fn agy_start(context: &Context, arguments: &Arguments) -> Result<Reply> {
    let (engine, agent) = (&context.engine, context.engine.agent(ADAPTER)?);
    let call = call(arguments, arguments.text("model"))?;
    let workspace = workspace(engine, arguments).map_err(|failure| engine.refuse(agent, &call, failure))?;
    started(engine, engine.start(agent, &Call { workspace: Some(workspace), ..call })?)
}

fn agy_status(context: &Context, arguments: &Arguments) -> Result<Reply> {
    let (engine, run) = (&context.engine, named(context, arguments)?);
    if arguments.flag("compact") {
        return Ok(Reply::json(with(
            summary(engine, &run),
            json!({
                "created_at": run.created_at,
                "updated_at": run.updated_at,
                "finished_at": run.finished_at,
                "latest_step": run.progress.latest_step.as_ref().map(|latest| step(latest, None)),
                "provider_health": {"status": run.progress.health.as_ref().map_or("unknown", |health| &health.status)},
            }),
        )));
    }
    let folder = engine.folder(&run.id);
    let paths = json!({
        "run_directory": folder.path,
        "bridge_log": folder.log(),
        "agy_log": folder.stderr(),
        "stdout": folder.answer(),
        "stderr": folder.stderr(),
        "transcript": folder.events(),
    });
    Ok(Reply::json(with(fields(record(engine, &run)?), json!({"paths": paths}))))
}

fn agy_transcript(context: &Context, arguments: &Arguments) -> Result<Reply> {
    let run = named(context, arguments)?;
    let clamped = |name, most| arguments.integer(name).unwrap_or(1).clamp(1, most) as usize;
    let characters = arguments.flag("include_content").then(|| clamped("max_content_chars", 8000));
    let first = transcript::first_after(arguments.integer("after_step").unwrap_or(-1));
    let page =
        transcript::read(&context.engine.folder(&run.id), first, clamped("limit", 200), characters.unwrap_or(240) * 2);
    let steps: Vec<_> = page.steps.iter().map(|it| step(it, characters)).collect();
    let mut reply = json!({"run_id": run.id, "conversation_id": run.progress.session, "steps": steps});
    if run.progress.session.is_none() {
        reply["message"] = "agy has not reported a conversation yet.".into();
    }
    Ok(Reply::json(reply))
}

fn agy_result(context: &Context, arguments: &Arguments) -> Result<Reply> {
    let run = named(context, arguments)?;
    Ok(Reply::json(with(summary(&context.engine, &run), json!({"result": answer(&context.engine, &run)?}))))
}

fn agy_cancel(context: &Context, arguments: &Arguments) -> Result<Reply> {
    record(&context.engine, &context.engine.cancel(&arguments.id("run_id")?, Duration::ZERO)?).map(Reply::json)
}

fn describe_goal(engine: &Engine, goal: &Goal, targets: &[Run]) -> Map<String, Value> {
    let named = |run: &Run| Some((run.intent.goal.as_ref()?.name.clone(), summary(engine, run).into()));
    fields(with(
        fields(json!(goal)),
        json!({
            "updated_at": targets.iter().map(|run| &run.updated_at).max().unwrap_or(&goal.created_at),
            "targets": targets.iter().filter_map(named).collect::<Map<_, _>>(),
        }),
    ))
}

fn agy_goal_create(context: &Context, arguments: &Arguments) -> Result<Reply> {
    let engine = &context.engine;
    let workspace = Some(workspace(engine, arguments)?);
    let goal = engine.create_goal(
        arguments.required("objective"),
        arguments.count("max_parallel"),
        workspace,
        arguments.text("model"),
    )?;
    Ok(Reply::json(describe_goal(engine, &goal, &[]).into()))
}

fn agy_goal_target_start(context: &Context, arguments: &Arguments) -> Result<Reply> {
    let engine = &context.engine;
    let goal = engine.goal(&arguments.id("goal_id")?)?;
    let call = Call { workspace: Some(goal.workspace.clone()), ..call(arguments, goal.model.as_deref())? };
    started(engine, engine.start_target(&goal, arguments.required("target_name"), ADAPTER, call)?)
}

fn agy_goal_status(context: &Context, arguments: &Arguments) -> Result<Reply> {
    let goal = context.engine.goal(&arguments.id("goal_id")?)?;
    let targets = context.engine.targets(&goal)?;
    // That bridge reported a failure at once, while other targets were still at work.
    let status = if targets.iter().any(|run| run.status == Status::Failed) { "failed" } else { goal_status(&targets) };
    Ok(Reply::json(with(describe_goal(&context.engine, &goal, &targets), json!({"status": status}))))
}

fn agy_open_terminal(context: &Context, arguments: &Arguments) -> Result<Reply> {
    let run = named(context, arguments)?;
    if !is_visible(&run) {
        return Err(invalid(format!("The run is headless; follow it with `bridge-host runs watch {}`.", run.id)));
    }
    Ok(Reply::json(with(fields(json!({"run_id": run.id})), json!(context.engine.open_terminal(&run)?))))
}
