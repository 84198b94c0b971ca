//! The waiting and reporting that every call that starts work shares.

use super::tool::{self, Context, Reply};
use bridge_base::failure::Result;
use bridge_base::outcome::Status;
use bridge_engine::arguments::{Arguments, Parameters, string};
use bridge_engine::{Engine, Started, view};
use bridge_store::Run;
use rmcp::model::CallToolResult;
use serde_json::Value;
use std::time::{Duration, Instant};

/// Common clients give up on a call at 60 seconds.
const DEFAULT_WAIT: Duration = Duration::from_secs(50);
const FASTEST_PROGRESS: Duration = Duration::from_millis(250);
/// Clients that reset their time-out on progress need some even from a silent run.
const SLOWEST_PROGRESS: Duration = Duration::from_secs(5);

pub fn with_wait(parameters: Parameters, can_follow_up: bool) -> Parameters {
    let mut wait = string("How long to wait before returning the current status. Default: 50. 0 returns at once.");
    (wait.kind, wait.minimum) = (bridge_manifest::parameter::Type::Number, Some(0.into()));
    if can_follow_up { parameters.optional("wait_seconds", wait) } else { parameters }
}

fn asked_wait(arguments: &Arguments) -> Option<Duration> {
    arguments
        .value("wait_seconds")?
        .as_f64()
        .map(|seconds| Duration::try_from_secs_f64(seconds).unwrap_or(Duration::MAX))
}

pub fn patience(arguments: &Arguments) -> Duration {
    asked_wait(arguments).unwrap_or(DEFAULT_WAIT)
}

/// Sends progress while a call waits.
pub struct Reporter<'a> {
    context: &'a Context,
    last: Option<(String, Instant)>,
}

impl<'a> Reporter<'a> {
    pub fn new(context: &'a Context) -> Self {
        Self { context, last: None }
    }

    pub fn report(&mut self, message: String) {
        let pause = |last: &String| if *last == message { SLOWEST_PROGRESS } else { FASTEST_PROGRESS };
        if self.last.as_ref().is_none_or(|(last, at)| at.elapsed() >= pause(last)) {
            (self.context.progress)(message.clone());
            self.last = Some((message, Instant::now()));
        }
    }
}

/// The call's cancellation cancels the run.
pub fn for_run(context: &Context, Started { id, joined }: &Started, patience: Option<Duration>) -> Result<Run> {
    let mut reporter = Reporter::new(context);
    let run = context.engine.wait_for(id, patience, |run| {
        if !run.status.is_final() && patience != Some(Duration::ZERO) {
            reporter.report(view::activity(run));
        }
        context.is_canceled()
    })?;
    // A retry that joined another call's run has no say over it.
    if context.is_canceled() && !joined {
        context.engine.cancel(id, Duration::ZERO)?;
    }
    Ok(run)
}

pub fn follow(context: &Context, started: Started, arguments: &Arguments) -> Result<Reply> {
    let patience = match asked_wait(arguments) {
        None if context.takes_tasks => return Ok(Reply::Task(started.id)),
        _ => context.can_follow_up.then(|| patience(arguments)),
    };
    let run = for_run(context, &started, patience)?;
    if context.takes_tasks && !run.status.is_final() {
        return Ok(Reply::Task(started.id));
    }
    report(&context.engine, &run, 0, context.can_follow_up).map(Reply::Result)
}

/// The answer, an empty line, `---`, and one line of metadata.
pub fn report(engine: &Engine, run: &Run, offset: u64, paged: bool) -> Result<CallToolResult> {
    let result = engine.runs.result(run, offset, if paged { view::PAGE_BYTES } else { u64::MAX })?;
    let metadata = Value::from(view::metadata(run, &result));
    let (name, id) = (&run.intent.adapter.name, &run.id);
    let answer = result.answer.as_str();
    let error = view::ending(run).and_then(|ending| ending.error.as_ref());
    let note = match (run.status, error) {
        (_, Some(error)) => Some(error.message.clone()),
        (Status::Canceled, _) => Some("[The run was canceled.]".into()),
        (Status::Queued | Status::Running, _) => {
            Some(format!("[The run {id} is not finished. Call run_wait, then run_result.]"))
        }
        _ => (answer.trim().is_empty() && offset == 0).then(|| format!("[{name} gave no text.]")),
    };
    let more = result.next_offset.map(|next| format!("[Call run_result with offset {next} for more.]"));
    let parts: Vec<_> =
        [Some(answer.to_owned()).filter(|it| !it.is_empty()), more, note].into_iter().flatten().collect();
    let text = match error {
        Some(error) if run.progress.confinement.is_none() && !result.timed_out => error.message.clone(),
        _ => format!("{}\n\n---\n{name}-bridge metadata: {metadata}", parts.join("\n\n")),
    };
    #[derive(serde::Serialize)]
    struct Structured<'a> {
        #[serde(flatten)]
        result: view::RunResult<'a>,
        metadata: serde_json::Map<String, Value>,
    }
    let structured = serde_json::json!(Structured { result, metadata: view::adapters_metadata(run) });
    Ok(tool::result(text, structured, matches!(run.status, Status::Failed | Status::Canceled)))
}
