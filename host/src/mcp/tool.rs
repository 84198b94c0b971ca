//! What every tool is made of.

use crate::review::Roster;
use bridge_base::RunId;
use bridge_base::failure::{Failure, Result, invalid};
use bridge_engine::Engine;
use bridge_engine::arguments::{Arguments, Parameters};
use rmcp::model::{CallToolResult, ToolAnnotations};
use serde_json::{Map, Value, json};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

/// What a tool does to the world, which its annotations then say.
#[derive(Clone, Copy, PartialEq)]
pub enum Effect {
    Reads,
    /// Adds something of the host's own, and nothing else.
    Adds,
    /// Stops a run or changes files.
    Changes,
    /// Starts an agent, which talks to its maker.
    Delegates {
        can_write: bool,
    },
}

/// One call in progress. It has a thread to itself, so it may block.
pub struct Context {
    pub engine: Arc<Engine>,
    pub agents: Arc<bridge_config::Agents>,
    pub roster: Option<Arc<Roster>>,
    /// The server has the `runs` tools, so a call may return before its run ends.
    pub can_follow_up: bool,
    /// The client has declared the Tasks extension.
    pub takes_tasks: bool,
    pub canceled: Arc<AtomicBool>,
    pub progress: Box<dyn Fn(String) + Send>,
}

impl Context {
    pub fn roster(&self) -> Result<&Roster> {
        self.roster.as_deref().ok_or_else(|| invalid("This server has no reviews; add the tool set review."))
    }

    pub fn is_canceled(&self) -> bool {
        self.canceled.load(Ordering::Relaxed)
    }
}

pub enum Reply {
    Result(CallToolResult),
    Task(RunId),
}

impl Reply {
    /// Clients show the text or the structured content, so each has all of it.
    pub fn json(value: impl serde::Serialize) -> Self {
        let value = json!(value);
        Self::Result(result(value.to_string(), value, false))
    }
}

pub fn result(text: String, structured: Value, is_error: bool) -> CallToolResult {
    let content = vec![rmcp::model::ContentBlock::text(text)];
    let mut result = if is_error { CallToolResult::error(content) } else { CallToolResult::success(content) };
    result.structured_content = Some(structured);
    result
}

pub fn failed(failure: &Failure) -> CallToolResult {
    result(failure.message.clone(), json!({"status": "failed", "error": failure}), true)
}

type Handler = dyn Fn(&Context, &Parameters, Map<String, Value>) -> Result<Reply> + Send + Sync;

pub struct Tool {
    pub name: String,
    description: String,
    effect: Effect,
    parameters: Parameters,
    handler: Box<Handler>,
}

impl Tool {
    pub fn new(
        name: &str,
        description: &str,
        effect: Effect,
        parameters: Parameters,
        handler: fn(&Context, &Arguments) -> Result<Reply>,
    ) -> Self {
        Self::unchecked(name, description, effect, parameters, move |context, parameters, given| {
            handler(context, &parameters.check(&given)?)
        })
    }

    /// For a handler that checks the arguments itself.
    pub fn unchecked(
        name: &str,
        description: &str,
        effect: Effect,
        parameters: Parameters,
        handler: impl Fn(&Context, &Parameters, Map<String, Value>) -> Result<Reply> + Send + Sync + 'static,
    ) -> Self {
        Self { name: name.into(), description: description.into(), effect, parameters, handler: Box::new(handler) }
    }

    pub fn call(&self, context: &Context, arguments: Map<String, Value>) -> Reply {
        (self.handler)(context, &self.parameters, arguments).unwrap_or_else(|failure| Reply::Result(failed(&failure)))
    }

    pub fn listing(&self) -> rmcp::model::Tool {
        let annotations = ToolAnnotations::new()
            .read_only(matches!(self.effect, Effect::Reads | Effect::Delegates { can_write: false }))
            .destructive(matches!(self.effect, Effect::Changes | Effect::Delegates { can_write: true }))
            .open_world(matches!(self.effect, Effect::Delegates { .. }));
        rmcp::model::Tool::new(self.name.clone(), self.description.clone(), self.parameters.schema())
            .with_annotations(annotations)
    }
}
