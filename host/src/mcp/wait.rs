//! Waits for the run that a call has started, and reports it.

use super::tool::{self, Context, Reply, Style};
use bridge_base::failure::Result;
use bridge_base::outcome::Status;
use bridge_engine::arguments::Schema;
use bridge_engine::{Engine, Started, view};
use bridge_store::Run;
use rmcp::model::CallToolResult;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use std::time::{Duration, Instant};

/// Common clients give up on a call at 60 seconds.
const DEFAULT_WAIT: Duration = Duration::from_secs(50);
const FASTEST_PROGRESS: Duration = Duration::from_millis(250);
/// Clients that reset their time-out on progress need a notification even while a run is silent.
const SLOWEST_PROGRESS: Duration = Duration::from_secs(5);

#[derive(Clone, Copy, Deserialize, JsonSchema)]
pub struct Wait {
    /// How long to wait before returning the current status. Default: 50. 0 returns at once.
    #[schemars(range(min = 0))]
    wait_seconds: Option<f64>,
}

impl Wait {
    pub fn duration(self) -> Duration {
        self.wait_seconds.map_or(DEFAULT_WAIT, |seconds| Duration::try_from_secs_f64(seconds).unwrap_or(Duration::MAX))
    }
}

/// Offers `wait_seconds` only if the caller has the `runs` tools to follow an unfinished run with.
pub fn with_wait(schema: Schema, can_follow_up: bool) -> Schema {
    if can_follow_up { schema.and::<Wait>() } else { schema }
}

/// A call to a tool whose schema went through [`with_wait`].
#[derive(Deserialize)]
pub struct WithWait<A> {
    #[serde(flatten)]
    pub arguments: A,
    #[serde(flatten)]
    pub wait: Wait,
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

/// Waits for a run. If the call is canceled, so is the run.
pub fn for_run(context: &Context, Started { id, joined }: &Started, timeout: Option<Duration>) -> Result<Run> {
    let mut reporter = Reporter::new(context);
    let run = context.engine.wait_for(id, timeout, |run| {
        if !run.status.is_final() && timeout != Some(Duration::ZERO) {
            reporter.report(view::activity(run));
        }
        context.is_canceled() || context.relay_question(id).is_some()
    })?;
    // A retry that joined another call's run does not cancel that run.
    if context.is_canceled() && !joined {
        context.engine.cancel(id, Duration::ZERO)?;
    }
    Ok(run)
}

pub fn follow(context: &Context, started: Started, wait: Wait) -> Result<Reply> {
    let timeout = match wait.wait_seconds {
        None if context.takes_tasks => return Ok(Reply::Task(started.id)),
        _ => context.style.can_follow_up.then(|| wait.duration()),
    };
    let run = for_run(context, &started, timeout)?;
    if let Some(question) = context.relay_question(&run.id) {
        return Ok(Reply::Question(question));
    }
    if context.takes_tasks && !run.status.is_final() {
        return Ok(Reply::Task(started.id));
    }
    report(&context.engine, &run, 0, context.style).map(Reply::Result)
}

#[derive(Serialize)]
struct ResultWithMetadata<'a> {
    #[serde(flatten)]
    result: view::RunResult<'a>,
    metadata: Map<String, Value>,
    /// What the text says in brackets. Some clients show only the structured content.
    #[serde(skip_serializing_if = "String::is_empty")]
    hint: String,
}

/// Reports a run. The text is the answer, an empty line, `---`, and one line of metadata.
pub fn report(engine: &Engine, run: &Run, offset: u64, style: Style) -> Result<CallToolResult> {
    let result = engine.runs.result(run, offset, if style.can_follow_up { view::PAGE_BYTES } else { u64::MAX })?;
    let metadata = Value::from(if style.lean { view::lean_metadata(&result) } else { view::metadata(run, &result) });
    let (name, id) = (view::agent(run).unwrap_or(&run.intent.adapter.name), &run.id);
    let answer = result.answer.as_str();
    let error = view::ending(run).and_then(|ending| ending.error.as_ref());
    let state = match run.status {
        _ if error.is_some() => None,
        Status::Canceled => Some("The run was canceled.".into()),
        Status::Queued | Status::Running => {
            Some(format!("The run {id} is not finished. Call run_wait, then run_result."))
        }
        _ => (answer.trim().is_empty() && offset == 0).then(|| format!("{name} gave no text.")),
    };
    let more = result.next_offset.map(|next| format!("Call run_result with offset {next} for more."));
    let hints =
        Vec::from_iter(more.into_iter().chain(state).chain(view::remarks(run).into_iter().filter(|_| offset == 0)));
    let bracketed = hints.iter().map(|hint| format!("[{hint}]"));
    let parts = (!answer.is_empty()).then(|| answer.to_owned()).into_iter().chain(bracketed);
    let parts = Vec::from_iter(parts.chain(error.map(|error| error.message.clone())));
    let text = match error {
        Some(error) if run.progress.confinement.is_none() && !result.timed_out && hints.is_empty() => {
            error.message.clone()
        }
        _ => format!("{}\n\n---\n{name}-bridge metadata: {metadata}", parts.join("\n\n")),
    };
    let structured = ResultWithMetadata { result, metadata: view::adapters_metadata(run), hint: hints.join(" ") };
    Ok(tool::result(text, structured, matches!(run.status, Status::Failed | Status::Canceled)))
}
