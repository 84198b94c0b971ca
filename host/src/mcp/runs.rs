//! The `runs` tools.

use super::defaults::{signed, unsigned, yes};
use super::tool::{self, Context, Effect, Reply, Tool};
use super::wait::{self, Reporter, Wait};
use crate::terminal;
use bridge_base::failure::{Failure, Result, denied, invalid};
use bridge_base::outcome::Status;
use bridge_base::{RunId, text};
use bridge_engine::view::{PAGE_BYTES, RunStatus};
use bridge_engine::{Canceled, Engine, Merged, Operation};
use bridge_store::Run;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use std::time::Duration;

const MOST_RUNS: usize = 200;
const MOST_STEPS: u64 = 200;
const STEP_CHARACTERS: usize = 2000;
/// SIGKILL follows SIGTERM after three seconds, so a canceled run has ended by then.
const CANCEL_WAIT: Duration = Duration::from_secs(10);

pub fn tools() -> Vec<Tool> {
    vec![
        Tool::new("run_status", "A run's status, latest step and provider health.", Effect::Reads, run_status),
        Tool::new(
            "run_result",
            "A run's answer and outcome. For an active run, its latest message.",
            Effect::Reads,
            run_result,
        ),
        Tool::new("run_transcript", "A run's steps, oldest first.", Effect::Reads, run_transcript),
        Tool::new("run_wait", "Waits for runs to finish and returns their statuses.", Effect::Reads, run_wait),
        Tool::new("run_list", "This server's runs, newest first.", Effect::Reads, run_list),
        Tool::new("run_cancel", "Stops a run and all that it started.", Effect::Changes, run_cancel),
        Tool::new("run_diff", "What a writing run changed: a stat, then the diff in pages.", Effect::Reads, run_diff),
        Tool::new(
            "run_apply",
            "Applies an isolated run's patch to the workspace, wholly or not at all. Protected paths are left out.",
            Effect::Changes,
            run_apply,
        ),
        Tool::new(
            "run_discard",
            "Drops an isolated session's private copy, with all of its work that has not been applied. For best_of, all candidates'.",
            Effect::Changes,
            run_discard,
        ),
        Tool::new(
            "run_undo",
            "Takes back a writing run's changes, wholly or not at all. Later edits stay. Pass an undo_id to take back an undo.",
            Effect::Changes,
            run_undo,
        ),
        Tool::new(
            "run_open_terminal",
            "Shows the user a live view of a run. With no display, returns the command to attach to it.",
            Effect::Adds,
            run_open_terminal,
        ),
    ]
}

#[derive(Deserialize, JsonSchema)]
pub struct ByRunId {
    /// From the call that started the run.
    run_id: String,
}

impl ByRunId {
    pub fn id(&self) -> Result<RunId> {
        Ok(self.run_id.parse()?)
    }

    pub fn find(&self, engine: &Engine) -> Result<Run> {
        engine.run(&self.id()?)
    }
}

#[derive(Deserialize, JsonSchema)]
struct StatusArguments {
    #[serde(flatten)]
    run: ByRunId,
    /// False adds the request, the confinement and the usage.
    #[serde(default = "yes")]
    compact: bool,
}

fn run_status(Context { engine, .. }: &Context, arguments: StatusArguments) -> Result<Reply> {
    Ok(Reply::json(engine.runs.status(&arguments.run.find(engine)?, arguments.compact)))
}

#[derive(Deserialize, JsonSchema)]
struct ResultArguments {
    #[serde(flatten)]
    run: ByRunId,
    /// Where to go on, from an earlier next_offset.
    #[serde(default)]
    offset: u64,
}

fn run_result(Context { engine, style, .. }: &Context, arguments: ResultArguments) -> Result<Reply> {
    wait::report(engine, &arguments.run.find(engine)?, arguments.offset, *style).map(Reply::Result)
}

#[derive(Deserialize, JsonSchema)]
struct TranscriptArguments {
    #[serde(flatten)]
    run: ByRunId,
    /// Starts after this step. Pass the last page's next_after_step.
    #[serde(default = "signed::<-1>")]
    #[schemars(range(min = -1))]
    after_step: i64,
    /// How many steps to return, at most 200.
    #[serde(default = "unsigned::<20>")]
    #[schemars(range(min = 1))]
    limit: u64,
    /// Adds each step's text, tool input or tool output.
    #[serde(default)]
    include_content: bool,
}

fn run_transcript(Context { engine, .. }: &Context, arguments: TranscriptArguments) -> Result<Reply> {
    let limit = arguments.limit.min(MOST_STEPS) as usize;
    let characters = arguments.include_content.then_some(STEP_CHARACTERS);
    Ok(Reply::json(engine.runs.transcript(&arguments.run.find(engine)?, arguments.after_step, limit, characters)))
}

#[derive(Deserialize, JsonSchema)]
struct WaitArguments {
    /// The runs to wait for.
    run_ids: Vec<String>,
    /// Whether one finished run is enough. Default: all.
    until: Option<Until>,
    #[serde(flatten)]
    wait: Wait,
}

#[derive(PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum Until {
    Any,
    All,
}

#[derive(Serialize)]
struct WaitReply<'a> {
    done: bool,
    runs: Vec<RunStatus<'a>>,
}

/// Canceling this call ends the wait, and the runs continue.
fn run_wait(context: &Context, arguments: WaitArguments) -> Result<Reply> {
    let ids = arguments.run_ids.iter().map(|id| id.parse()).collect::<Result<Vec<RunId>, _>>()?;
    if !(1..=MOST_RUNS).contains(&ids.len()) {
        return Err(invalid(format!("`run_ids` must name between 1 and {MOST_RUNS} runs.")));
    }
    let needed = if arguments.until == Some(Until::Any) { 1 } else { ids.len() };
    let finished = |runs: &[Run]| runs.iter().filter(|run| run.status.is_final()).count();
    let mut reporter = Reporter::new(context);
    let question = || ids.iter().find_map(|id| context.relay_question(id));
    let runs = context.engine.wait(&ids, Some(arguments.wait.duration()), |runs| {
        reporter.report(format!("{} of {} finished", finished(runs), runs.len()));
        finished(runs) >= needed || context.is_canceled() || question().is_some()
    })?;
    if let Some(question) = question() {
        return Ok(Reply::Question(question));
    }
    let statuses = runs.iter().map(|run| context.engine.runs.status(run, true)).collect();
    Ok(Reply::json(WaitReply { done: finished(&runs) >= needed, runs: statuses }))
}

#[derive(Deserialize, JsonSchema)]
struct ListArguments {
    /// Only runs with this status.
    #[schemars(with = "Option<String>", extend("enum" = <Status as strum::VariantNames>::VARIANTS))]
    status: Option<Status>,
    /// How many runs to return, at most 200.
    #[serde(default = "unsigned::<20>")]
    #[schemars(range(min = 1))]
    limit: u64,
}

#[derive(Serialize)]
struct ListReply<'a> {
    runs: Vec<ListedRun<'a>>,
}

#[derive(Serialize)]
struct ListedRun<'a> {
    #[serde(flatten)]
    status: RunStatus<'a>,
    prompt_preview: String,
}

fn run_list(Context { engine, .. }: &Context, arguments: ListArguments) -> Result<Reply> {
    let runs = engine.list(arguments.status, arguments.limit.min(MOST_RUNS as u64) as u32)?;
    let listed = runs.iter().map(|run| ListedRun {
        status: engine.runs.status(run, true),
        prompt_preview: text::one_line(&run.intent.prompt.preview, 80),
    });
    Ok(Reply::json(ListReply { runs: listed.collect() }))
}

fn run_cancel(Context { engine, .. }: &Context, run: ByRunId) -> Result<Reply> {
    Ok(match engine.cancel(&run.id()?, CANCEL_WAIT)? {
        Canceled::Recorded(run) => Reply::json(engine.runs.status(&run, true)),
        Canceled::Unrecorded(run) => Reply::json(run),
    })
}

#[derive(Deserialize, JsonSchema)]
struct DiffArguments {
    #[serde(flatten)]
    page: ResultArguments,
    /// Only this file or folder.
    path: Option<String>,
}

fn run_diff(context: &Context, DiffArguments { page, path }: DiffArguments) -> Result<Reply> {
    let diff = context.engine.diff(&page.run.id()?, path.as_slice(), page.offset as usize, PAGE_BYTES as usize)?;
    let more = diff.next_offset.map(|next| format!("[Call run_diff with offset {next} for more.]"));
    let parts = [&diff.stat, &diff.diff].into_iter().chain(&more).filter(|part| !part.is_empty());
    let text = Vec::from_iter(parts.map(|part| part.trim_end_matches('\n'))).join("\n\n");
    Ok(Reply::Result(tool::result(text, diff, false)))
}

#[derive(Serialize)]
struct DiscardReply {
    discarded: Vec<RunId>,
    run_id: RunId,
}

fn run_discard(context: &Context, run: ByRunId) -> Result<Reply> {
    let run_id = run.id()?;
    Ok(Reply::json(DiscardReply { discarded: context.engine.discard(&run_id)?, run_id }))
}

fn run_apply(context: &Context, run: ByRunId) -> Result<Reply> {
    let id = run.id()?;
    Ok(merge_reply(&id, &context.engine.apply(&id)?, Operation::Apply))
}

fn run_undo(context: &Context, run: ByRunId) -> Result<Reply> {
    let id = run.id()?;
    Ok(merge_reply(&id, &context.engine.undo(&id)?, Operation::Undo))
}

#[derive(Serialize)]
struct MergeReply<'a> {
    run_id: &'a RunId,
    #[serde(skip_serializing_if = "Option::is_none")]
    applied: Option<bool>,
    #[serde(skip_serializing_if = "Option::is_none")]
    undone: Option<bool>,
    #[serde(flatten)]
    outcome: &'a Merged,
    #[serde(skip_serializing_if = "Option::is_none")]
    error: Option<Failure>,
}

fn merge_reply(run_id: &RunId, outcome: &Merged, operation: Operation) -> Reply {
    let conflict = outcome.conflict(operation);
    let reply = MergeReply {
        run_id,
        applied: (operation == Operation::Apply).then_some(outcome.done),
        undone: (operation == Operation::Undo).then_some(outcome.done),
        outcome,
        error: conflict.as_ref().map(denied),
    };
    match conflict {
        Some(conflict) => Reply::Result(tool::result(conflict, reply, true)),
        None => Reply::json(reply),
    }
}

#[derive(Serialize)]
struct TerminalReply<'a> {
    run_id: &'a RunId,
    #[serde(flatten)]
    view: terminal::View,
}

fn run_open_terminal(Context { engine, .. }: &Context, run: ByRunId) -> Result<Reply> {
    open_terminal(engine, &run.find(engine)?)
}

pub fn open_terminal(engine: &Engine, run: &Run) -> Result<Reply> {
    Ok(Reply::json(TerminalReply { run_id: &run.id, view: terminal::open(run, &engine.host)? }))
}
