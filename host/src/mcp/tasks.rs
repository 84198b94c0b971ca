//! The MCP Tasks extension. A task is a run, so it lives in the store and outlasts the server.

use super::tool::Style;
use super::{elicit, wait};
use bridge_base::failure::Result;
use bridge_base::outcome::Status;
use bridge_engine::arguments::fields;
use bridge_engine::{Engine, view};
use bridge_store::Run;
use rmcp::model::{DetailedTask, Task, TaskPayload, TaskStatus};

const POLL_INTERVAL_MS: u64 = 1000;

/// Runs are pruned by age and size, so a task has no fixed time to live.
pub fn task(run: &Run) -> Task {
    Task::new(run.id.as_str(), TaskStatus::Working, &run.created_at, &run.updated_at)
        .with_status_message(view::activity(run))
        .with_poll_interval_ms(POLL_INTERVAL_MS)
}

/// The task status `failed` is for protocol errors. A failed run is a completed task whose result is an error.
pub fn detailed(engine: &Engine, run: &Run, style: Style, can_ask: bool) -> Result<DetailedTask> {
    let payload = match run.status {
        Status::Queued | Status::Running => match engine.runs.question(&run.id).filter(|_| can_ask) {
            Some(question) => TaskPayload::InputRequired { input_requests: elicit::requests(&question) },
            None => TaskPayload::Working,
        },
        Status::Canceled => TaskPayload::Cancelled,
        Status::Completed | Status::Failed => {
            TaskPayload::Completed { result: fields(wait::report(engine, run, 0, style)?) }
        }
    };
    Ok(DetailedTask::new(task(run), payload))
}
