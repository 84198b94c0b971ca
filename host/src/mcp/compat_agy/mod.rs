//! The ten tools of codex-agy-bridge, as translations onto the engine and the agy adapter.

mod shapes;

use super::ask::delegates;
use super::goals::by_goal_id;
use super::runs::{by_run_id, named};
use super::tool::{Context, Effect, Reply, Tool};
use bridge_base::failure::{Result, invalid};
use bridge_base::outcome::Status;
use bridge_engine::arguments::{Arguments, Parameters, boolean, fields, integer, string, with};
use bridge_engine::{Call, Engine, Started, goal_status};
use bridge_policy::workspace;
use bridge_store::transcript;
use serde_json::{Map, Value, json};
use shapes::{answer, describe_goal, is_visible, record, step, summary};
use std::path::{Path, PathBuf};
use std::time::Duration;

pub const ADAPTER: &str = "agy";
const LONGEST_TIMEOUT_SECONDS: u64 = 86_400;

pub fn tools(ceiling: &bridge_policy::Ceiling) -> Vec<Tool> {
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
        Tool::unchecked("agy_start", "Starts an agy run and returns at once.", delegates(ceiling), start(), agy_start),
        Tool::unchecked(
            "agy_continue",
            "Continues an agy conversation as a new run.",
            delegates(ceiling),
            resume,
            agy_start,
        ),
        Tool::new("agy_status", "A run's status.", Effect::Reads, status, agy_status),
        Tool::new("agy_transcript", "A run's steps, oldest first.", Effect::Reads, steps, agy_transcript),
        Tool::new("agy_result", "A run's answer.", Effect::Reads, by_run_id(), agy_result),
        Tool::new("agy_cancel", "Stops a run.", Effect::Changes, by_run_id(), agy_cancel),
        Tool::new("agy_goal_create", "Makes a goal with named targets.", Effect::Adds, goal, agy_goal_create),
        Tool::unchecked(
            "agy_goal_target_start",
            "Starts one target of a goal.",
            delegates(ceiling),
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
    Ok(workspace::inside(asked, engine.runs.roots.as_deref().unwrap_or_default(), &engine.host.policy)?)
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
    Ok(Call {
        arguments: fields(translated),
        origin: bridge_store::Origin { labels, ..Default::default() },
        join_same: true,
        ..Call::default()
    })
}

/// A view that cannot open is no reason to fail the run.
fn started(engine: &Engine, Started { id, joined }: Started) -> Result<Reply> {
    let run = engine.run(&id)?;
    if is_visible(&run)
        && !joined
        && let Err(failure) = crate::terminal::open(&run, &engine.host)
    {
        tracing::warn!("{failure}");
    }
    record(engine, &run).map(Reply::json)
}

/// Checks a call that starts work, and audits a refusal.
fn checked<T>(
    context: &Context,
    parameters: &Parameters,
    given: Map<String, Value>,
    translate: impl FnOnce(&Arguments) -> Result<T>,
) -> Result<T> {
    let (engine, agent) = (&context.engine, context.agents.named(ADAPTER)?);
    let translated = parameters.check(&given).and_then(|arguments| translate(&arguments));
    translated.map_err(|failure| engine.refuse(agent, &Call { arguments: given, ..Call::default() }, failure))
}

fn agy_start(context: &Context, parameters: &Parameters, given: Map<String, Value>) -> Result<Reply> {
    let engine = &context.engine;
    let call = checked(context, parameters, given, |arguments| {
        Ok(Call { workspace: Some(workspace(engine, arguments)?), ..call(arguments, arguments.text("model"))? })
    })?;
    started(engine, engine.start(context.agents.named(ADAPTER)?, &call)?)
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
    let folder = engine.runs.folder(&run.id);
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
    let page = transcript::read(
        &context.engine.runs.folder(&run.id),
        first,
        clamped("limit", 200),
        characters.unwrap_or(240) * 2,
    );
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

fn agy_goal_create(context: &Context, arguments: &Arguments) -> Result<Reply> {
    let engine = &context.engine;
    let workspace = Some(workspace(engine, arguments)?);
    let goal = engine.create_goal(
        arguments.required("objective"),
        arguments.count("max_parallel"),
        workspace,
        arguments.text("model"),
    )?;
    Ok(Reply::json(describe_goal(engine, &goal, &[])))
}

fn agy_goal_target_start(context: &Context, parameters: &Parameters, given: Map<String, Value>) -> Result<Reply> {
    let engine = &context.engine;
    let (goal, name, call) = checked(context, parameters, given, |arguments| {
        let goal = engine.goal(&arguments.id("goal_id")?)?;
        let call = Call { workspace: Some(goal.workspace.clone()), ..call(arguments, goal.model.as_deref())? };
        Ok((goal, arguments.required("target_name").to_owned(), call))
    })?;
    started(engine, engine.start_target(&goal, &name, context.agents.named(ADAPTER)?, call)?)
}

fn agy_goal_status(context: &Context, arguments: &Arguments) -> Result<Reply> {
    let goal = context.engine.goal(&arguments.id("goal_id")?)?;
    let targets = context.engine.targets(&goal)?;
    // That bridge reported a failure at once, while other targets were still at work.
    let status = if targets.iter().any(|run| run.status == Status::Failed) {
        bridge_engine::GoalStatus::Failed
    } else {
        goal_status(&targets)
    };
    Ok(Reply::json(with(describe_goal(&context.engine, &goal, &targets), json!({"status": status}))))
}

fn agy_open_terminal(context: &Context, arguments: &Arguments) -> Result<Reply> {
    let run = named(context, arguments)?;
    if !is_visible(&run) {
        return Err(invalid(format!("The run is headless; follow it with `bridge-host runs watch {}`.", run.id)));
    }
    Ok(Reply::json(with(fields(json!({"run_id": run.id})), json!(crate::terminal::open(&run, &context.engine.host)?))))
}
