//! The ten tools of codex-agy-bridge, as translations onto the engine and the agy adapter.

mod arguments;
mod shapes;

use super::ask::delegates;
use super::goals::ByGoalId;
use super::runs::{ByRunId, open_terminal};
use super::tool::{Context, Effect, Reply, Tool};
use arguments::{
    ContinueArguments, GoalArguments, RunOptions, StartArguments, StatusArguments, TargetArguments, TranscriptArguments,
};
use bridge_base::failure::{Result, invalid};
use bridge_base::outcome::Status;
use bridge_engine::Canceled;
use bridge_engine::arguments::{Schema, fields};
use bridge_engine::{Call, Engine, Started, goal_status};
use bridge_policy::workspace;
use bridge_store::transcript;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value, json};
use shapes::{is_visible, record};
use std::path::{Path, PathBuf};
use std::time::Duration;

pub const ADAPTER: &str = "agy";
const LONGEST_TIMEOUT_SECONDS: u64 = 86_400;

pub fn tools(ceiling: &bridge_policy::Ceiling) -> Vec<Tool> {
    vec![
        Tool::unchecked(
            "agy_start",
            "Starts an agy run and returns at once.",
            delegates(ceiling),
            Schema::of::<StartArguments>(),
            agy_start,
        ),
        Tool::unchecked(
            "agy_continue",
            "Continues an agy conversation as a new run.",
            delegates(ceiling),
            Schema::of::<ContinueArguments>(),
            agy_continue,
        ),
        Tool::new("agy_status", "A run's status.", Effect::Reads, agy_status),
        Tool::new("agy_transcript", "A run's steps, oldest first.", Effect::Reads, agy_transcript),
        Tool::new("agy_result", "A run's answer.", Effect::Reads, agy_result),
        Tool::new("agy_cancel", "Stops a run.", Effect::Changes, agy_cancel),
        Tool::new("agy_goal_create", "Makes a goal with named targets.", Effect::Adds, agy_goal_create),
        Tool::unchecked(
            "agy_goal_target_start",
            "Starts one target of a goal.",
            delegates(ceiling),
            Schema::of::<TargetArguments>(),
            agy_goal_target_start,
        ),
        Tool::new("agy_goal_status", "A goal's status and that of each target.", Effect::Reads, agy_goal_status),
        Tool::new("agy_target_open_terminal", "Opens the live view of a run.", Effect::Adds, agy_open_terminal),
    ]
}

fn workspace(engine: &Engine, asked: &str) -> Result<PathBuf> {
    if Path::new(asked).is_relative() && !asked.starts_with("~/") {
        return Err(invalid("`workspace` must be an absolute path."));
    }
    Ok(workspace::inside(asked, engine.runs.roots.as_deref().unwrap_or_default(), &engine.host.policy)?)
}

/// Translates a call to the arguments of the agy adapter.
fn call(options: &RunOptions, workspace: PathBuf, model: Option<&str>, session_id: Option<&str>) -> Result<Call> {
    if options.timeout_seconds > LONGEST_TIMEOUT_SECONDS {
        return Err(invalid(format!("`timeout_seconds` must be between 10 and {LONGEST_TIMEOUT_SECONDS}.")));
    }
    let translated = json!({
        "prompt": options.prompt,
        "session_id": session_id,
        "model": model,
        "timeout_ms": options.timeout_seconds * 1000,
        "dangerously_allow_all": options.dangerously_skip_permissions,
    });
    let labels = fields(json!({"visible_terminal": options.visible_terminal}));
    Ok(Call {
        arguments: fields(translated),
        workspace: Some(workspace),
        origin: bridge_store::Origin { labels, ..Default::default() },
        join_same: true,
        ..Call::default()
    })
}

/// Opens a new run's live view and returns its record. If the view cannot open, the run still continues.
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
fn checked<A: DeserializeOwned, T>(
    context: &Context,
    schema: &Schema,
    given: Map<String, Value>,
    translate: impl FnOnce(A) -> Result<T>,
) -> Result<T> {
    let (engine, agent) = (&context.engine, context.agents.named(ADAPTER)?);
    let translated = schema.parse(&given).and_then(translate);
    translated.map_err(|failure| engine.refuse(agent, &Call { arguments: given, ..Call::default() }, failure))
}

fn agy_start(context: &Context, schema: &Schema, given: Map<String, Value>) -> Result<Reply> {
    let engine = &context.engine;
    let call = checked(context, schema, given, |start: StartArguments| {
        call(&start.options, workspace(engine, &start.workspace)?, start.model.as_deref(), None)
    })?;
    started(engine, engine.start(context.agents.named(ADAPTER)?, &call)?)
}

fn agy_continue(context: &Context, schema: &Schema, given: Map<String, Value>) -> Result<Reply> {
    let engine = &context.engine;
    let call = checked(context, schema, given, |ContinueArguments { start, conversation_id }| {
        call(&start.options, workspace(engine, &start.workspace)?, start.model.as_deref(), Some(&conversation_id))
    })?;
    started(engine, engine.start(context.agents.named(ADAPTER)?, &call)?)
}

fn agy_status(Context { engine, .. }: &Context, arguments: StatusArguments) -> Result<Reply> {
    let run = arguments.run.find(engine)?;
    if arguments.compact {
        return Ok(Reply::json(shapes::compact_status(engine, &run)));
    }
    shapes::full_status(engine, &run).map(Reply::json)
}

fn agy_transcript(Context { engine, .. }: &Context, arguments: TranscriptArguments) -> Result<Reply> {
    let run = arguments.run.find(engine)?;
    let characters = arguments.include_content.then_some(arguments.max_content_chars.clamp(1, 8000) as usize);
    let (first, limit) = (transcript::first_after(arguments.after_step), arguments.limit.clamp(1, 200) as usize);
    let page = transcript::read(&engine.runs.folder(&run.id), first, limit, characters.unwrap_or(240) * 2);
    Ok(Reply::json(shapes::transcript(&run, &page.steps, characters)))
}

fn agy_result(Context { engine, .. }: &Context, run: ByRunId) -> Result<Reply> {
    shapes::result(engine, &run.find(engine)?).map(Reply::json)
}

fn agy_cancel(Context { engine, .. }: &Context, run: ByRunId) -> Result<Reply> {
    match engine.cancel(&run.id()?, Duration::ZERO)? {
        Canceled::Recorded(run) => record(engine, &run).map(Reply::json),
        Canceled::Unrecorded(run) => Ok(Reply::json(run)),
    }
}

fn agy_goal_create(Context { engine, .. }: &Context, arguments: GoalArguments) -> Result<Reply> {
    let workspace = Some(workspace(engine, &arguments.workspace)?);
    let goal =
        engine.create_goal(&arguments.objective, arguments.max_parallel, workspace, arguments.model.as_deref())?;
    Ok(Reply::json(shapes::goal(engine, &goal, &[], None)))
}

fn agy_goal_target_start(context: &Context, schema: &Schema, given: Map<String, Value>) -> Result<Reply> {
    let engine = &context.engine;
    let (goal, name, call) = checked(context, schema, given, |target: TargetArguments| {
        let goal = target.goal.find(engine)?;
        let call = call(&target.options, goal.workspace.clone(), goal.model.as_deref(), None)?;
        Ok((goal, target.target_name, call))
    })?;
    started(engine, engine.start_target(&goal, &name, context.agents.named(ADAPTER)?, call)?)
}

fn agy_goal_status(Context { engine, .. }: &Context, goal: ByGoalId) -> Result<Reply> {
    let goal = goal.find(engine)?;
    let targets = engine.targets(&goal)?;
    // codex-agy-bridge reports a goal as failed as soon as one target fails, even while others still run.
    let status = if targets.iter().any(|run| run.status == Status::Failed) {
        bridge_engine::GoalStatus::Failed
    } else {
        goal_status(&targets)
    };
    Ok(Reply::json(shapes::goal(engine, &goal, &targets, Some(status))))
}

fn agy_open_terminal(Context { engine, .. }: &Context, run: ByRunId) -> Result<Reply> {
    let run = run.find(engine)?;
    if !is_visible(&run) {
        return Err(invalid(format!("The run is headless; follow it with `bridge-host runs watch {}`.", run.id)));
    }
    open_terminal(engine, &run)
}
