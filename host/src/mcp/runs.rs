//! The `runs` tools.

use super::tool::{self, Context, Effect, Reply, Tool};
use super::wait::{self, Reporter};
use bridge_base::failure::{Result, denied, invalid};
use bridge_base::outcome::Status;
use bridge_base::{RunId, text};
use bridge_engine::arguments::{Arguments, Parameters, boolean, fields, integer, one_of, string, strings};
use bridge_engine::{Merged, Operation};
use bridge_store::Run;
use serde_json::{Value, json};
use std::time::Duration;

const MOST_RUNS: usize = 200;
const MOST_STEPS: i64 = 200;
const STEP_CHARACTERS: usize = 2000;
/// SIGKILL follows SIGTERM after three seconds, so a canceled run has ended by then.
const CANCEL_WAIT: Duration = Duration::from_secs(10);

pub fn by_run_id() -> Parameters {
    Parameters::default().required("run_id", string("From the call that started the run."))
}

pub fn tools() -> Vec<Tool> {
    let transcript = by_run_id()
        .optional(
            "after_step",
            integer("Starts after this step. Pass the last page's next_after_step.", Some(-1), Some(-1)),
        )
        .optional("limit", integer("How many steps to return, at most 200.", Some(1), Some(20)))
        .optional("include_content", boolean("Adds each step's text, tool input or tool output.", false));
    let wait = Parameters::default()
        .required("run_ids", strings("The runs to wait for."))
        .optional("until", one_of("Whether one finished run is enough. Default: all.", ["any", "all"]));
    let list = Parameters::default()
        .optional(
            "status",
            one_of("Only runs with this status.", ["queued", "running", "completed", "failed", "canceled"]),
        )
        .optional("limit", integer("How many runs to return, at most 200.", Some(1), Some(20)));
    let status =
        by_run_id().optional("compact", boolean("False adds the request, the confinement and the usage.", true));
    let result =
        by_run_id().optional("offset", integer("Where to go on, from an earlier next_offset.", Some(0), Some(0)));
    vec![
        Tool::new("run_status", "A run's status, latest step and provider health.", Effect::Reads, status, run_status),
        Tool::new(
            "run_result",
            "A run's answer and outcome. For an active run, its latest message.",
            Effect::Reads,
            result,
            run_result,
        ),
        Tool::new("run_transcript", "A run's steps, oldest first.", Effect::Reads, transcript, run_transcript),
        Tool::new(
            "run_wait",
            "Waits for runs to finish and returns their statuses.",
            Effect::Reads,
            wait::with_wait(wait, true),
            run_wait,
        ),
        Tool::new("run_list", "This server's runs, newest first.", Effect::Reads, list, run_list),
        Tool::new("run_cancel", "Stops a run and all that it started.", Effect::Changes, by_run_id(), run_cancel),
        Tool::new(
            "run_apply",
            "Applies an isolated run's patch to the workspace, wholly or not at all. Protected paths are left out.",
            Effect::Changes,
            by_run_id(),
            run_apply,
        ),
        Tool::new(
            "run_discard",
            "Drops an isolated session's private copy, with all of its work that has not been applied.",
            Effect::Changes,
            by_run_id(),
            run_discard,
        ),
        Tool::new(
            "run_undo",
            "Takes back a writing run's changes, wholly or not at all. Later edits stay. Pass an undo_id to take back an undo.",
            Effect::Changes,
            by_run_id(),
            run_undo,
        ),
        Tool::new(
            "run_open_terminal",
            "Shows the user a live view of a run. With no display, returns the command to attach to it.",
            Effect::Adds,
            by_run_id(),
            run_open_terminal,
        ),
    ]
}

pub fn named(context: &Context, arguments: &Arguments) -> Result<Run> {
    context.engine.run(&arguments.id("run_id")?)
}

fn run_status(context: &Context, arguments: &Arguments) -> Result<Reply> {
    Ok(Reply::json(context.engine.runs.status(&named(context, arguments)?, arguments.flag("compact"))))
}

fn run_result(context: &Context, arguments: &Arguments) -> Result<Reply> {
    wait::report(&context.engine, &named(context, arguments)?, arguments.count("offset").unwrap_or(0), true)
        .map(Reply::Result)
}

fn run_transcript(context: &Context, arguments: &Arguments) -> Result<Reply> {
    let limit = arguments.integer("limit").unwrap_or(1).min(MOST_STEPS) as usize;
    let characters = arguments.flag("include_content").then_some(STEP_CHARACTERS);
    let after = arguments.integer("after_step").unwrap_or(-1);
    Ok(Reply::json(context.engine.runs.transcript(&named(context, arguments)?, after, limit, characters)))
}

/// Canceling this call ends only the wait.
fn run_wait(context: &Context, arguments: &Arguments) -> Result<Reply> {
    let ids = arguments.value("run_ids").and_then(Value::as_array).into_iter().flatten();
    let ids = ids.map(|id| id.as_str().unwrap_or_default().parse()).collect::<Result<Vec<RunId>, _>>()?;
    if !(1..=MOST_RUNS).contains(&ids.len()) {
        return Err(invalid(format!("`run_ids` must name between 1 and {MOST_RUNS} runs.")));
    }
    let needed = if arguments.text("until") == Some("any") { 1 } else { ids.len() };
    let finished = |runs: &[Run]| runs.iter().filter(|run| run.status.is_final()).count();
    let mut reporter = Reporter::new(context);
    let runs = context.engine.wait(&ids, Some(wait::patience(arguments)), |runs| {
        reporter.report(format!("{} of {} finished", finished(runs), runs.len()));
        finished(runs) >= needed || context.is_canceled()
    })?;
    let statuses: Vec<_> = runs.iter().map(|run| context.engine.runs.status(run, true)).collect();
    Ok(Reply::json(json!({"done": finished(&runs) >= needed, "runs": statuses})))
}

fn run_list(context: &Context, arguments: &Arguments) -> Result<Reply> {
    let status = arguments.text("status").and_then(|status| status.parse::<Status>().ok());
    let runs = context.engine.list(status, arguments.count("limit").unwrap_or(1).min(MOST_RUNS as u64) as u32)?;
    let row = |run: &Run| {
        let mut row = json!(context.engine.runs.status(run, true));
        row["prompt_preview"] = text::one_line(&run.intent.prompt.preview, 80).into();
        row
    };
    Ok(Reply::json(json!({"runs": runs.iter().map(row).collect::<Vec<_>>()})))
}

fn run_cancel(context: &Context, arguments: &Arguments) -> Result<Reply> {
    Ok(Reply::json(context.engine.runs.status(&context.engine.cancel(&arguments.id("run_id")?, CANCEL_WAIT)?, true)))
}

fn run_apply(context: &Context, arguments: &Arguments) -> Result<Reply> {
    let id: RunId = arguments.id("run_id")?;
    Ok(merged(&id, &context.engine.apply(&id)?, Operation::Apply))
}

fn run_discard(context: &Context, arguments: &Arguments) -> Result<Reply> {
    let id: RunId = arguments.id("run_id")?;
    Ok(Reply::json(json!({"discarded": context.engine.discard(&id)?, "run_id": id})))
}

fn run_undo(context: &Context, arguments: &Arguments) -> Result<Reply> {
    let id: RunId = arguments.id("run_id")?;
    Ok(merged(&id, &context.engine.undo(&id)?, Operation::Undo))
}

fn merged(id: &RunId, outcome: &Merged, operation: Operation) -> Reply {
    let mut reply = fields(json!({"run_id": id, operation.done(): outcome.done}));
    reply.extend(fields(json!(outcome)));
    let Some(conflict) = outcome.conflict(operation) else { return Reply::json(reply) };
    reply.insert("error".into(), json!(denied(&conflict)));
    Reply::Result(tool::result(conflict, reply.into(), true))
}

fn run_open_terminal(context: &Context, arguments: &Arguments) -> Result<Reply> {
    let run = named(context, arguments)?;
    let mut reply = fields(json!({"run_id": run.id}));
    reply.extend(fields(json!(crate::terminal::open(&run, &context.engine.host)?)));
    Ok(Reply::json(reply))
}
