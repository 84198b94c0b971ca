//! The parts of a tool: its listing, its handler, the context of a call, and the reply.

use super::elicit::Asking;
use crate::review::Roster;
use bridge_base::RunId;
use bridge_base::failure::{Failure, Result, invalid};
use bridge_base::outcome::Status;
use bridge_engine::arguments::Schema;
use bridge_engine::{Call, Engine, Question, Started};
use rmcp::model::{CallToolResult, ToolAnnotations};
use schemars::JsonSchema;
use serde::de::DeserializeOwned;
use serde::{Serialize, Serializer};
use serde_json::{Map, Value, json};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

/// What a tool can change. The tool's annotations are derived from this.
#[derive(Clone, Copy, PartialEq)]
pub enum Effect {
    Reads,
    /// Adds a record or a view of the host's own, and changes nothing else.
    Adds,
    /// Stops a run or changes files.
    Changes,
    /// Starts an agent, which contacts its provider.
    Delegates {
        can_write: bool,
    },
}

/// How a server reports runs.
#[derive(Clone, Copy)]
pub struct Style {
    /// The server has the `runs` tools, so a call may return before its run ends, and an answer in pages.
    pub can_follow_up: bool,
    /// It has no `ask_<name>` tool, whose callers may read an adapter's own keys in the text.
    pub lean: bool,
}

/// One call in progress. It has a thread to itself, so it may block.
pub struct Context {
    pub engine: Arc<Engine>,
    pub agents: Arc<bridge_config::Agents>,
    pub roster: Option<Arc<Roster>>,
    pub style: Style,
    /// The client has declared the Tasks extension.
    pub takes_tasks: bool,
    pub canceled: Arc<AtomicBool>,
    pub progress: Box<dyn Fn(String) + Send>,
    pub asking: Asking,
    /// Sends a question to a client that takes requests. Each is sent once.
    pub send_question: Box<dyn Fn(Question) + Send>,
    /// If the call is made again with an answer: the run that asked.
    pub retried: Option<RunId>,
}

impl Context {
    pub fn roster(&self) -> Result<&Roster> {
        self.roster.as_deref().ok_or_else(|| invalid("This server has no reviews; add the tool set review."))
    }

    /// Sees to the run's question, if it has one. Returns it if the call has to end with it.
    pub fn relay_question(&self, id: &RunId) -> Option<Question> {
        let question = (self.asking != Asking::Never).then(|| self.engine.runs.question(id))??;
        if self.asking == Asking::ByRetry {
            return Some(question);
        }
        (self.send_question)(question);
        None
    }

    /// Starts a run that can ask the person, unless this call only comes back with an answer.
    pub fn start(&self, call: Call, start: impl FnOnce(Call) -> Result<Started>) -> Result<Started> {
        match self.retried.clone() {
            Some(id) => Ok(Started { id, joined: false }),
            None => start(Call { asks: self.asking != Asking::Never, ..call }),
        }
    }

    pub fn is_canceled(&self) -> bool {
        self.canceled.load(Ordering::Relaxed)
    }
}

pub enum Reply {
    Result(CallToolResult),
    Task(RunId),
    Question(Question),
}

impl Reply {
    /// Some clients show the text and others the structured content, so both hold the whole value.
    pub fn json(value: impl Serialize) -> Self {
        let value = json!(value);
        Self::Result(result(value.to_string(), value, false))
    }
}

pub fn result(text: String, structured: impl Serialize, is_error: bool) -> CallToolResult {
    let content = vec![rmcp::model::ContentBlock::text(text)];
    let mut result = if is_error { CallToolResult::error(content) } else { CallToolResult::success(content) };
    result.structured_content = Some(json!(structured));
    result
}

/// Serializes named values as an object, and keeps their order.
pub fn as_object<S: Serializer>(entries: &[(&str, impl Serialize)], serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_map(entries.iter().map(|(name, value)| (name, value)))
}

/// The result of a call that failed and has no run to report.
#[derive(Serialize)]
pub struct Failed<'a> {
    status: Status,
    error: &'a Failure,
}

impl<'a> Failed<'a> {
    pub fn new(error: &'a Failure) -> Self {
        Self { status: Status::Failed, error }
    }
}

type Handler = dyn Fn(&Context, &Schema, Map<String, Value>) -> Result<Reply> + Send + Sync;

pub struct Tool {
    pub name: String,
    description: String,
    effect: Effect,
    schema: Schema,
    /// The arguments, and the values of arguments, that the listing leaves out because they would be refused. The
    /// handler still takes them, so that the refusal names its cause.
    pub unlisted: Vec<&'static str>,
    withheld: Vec<(String, String)>,
    handler: Box<Handler>,
}

impl Tool {
    /// Makes a tool whose schema is derived from the arguments that its handler takes.
    pub fn new<A: DeserializeOwned + JsonSchema>(
        name: &str,
        description: &str,
        effect: Effect,
        handler: impl Fn(&Context, A) -> Result<Reply> + Send + Sync + 'static,
    ) -> Self {
        Self::unchecked(name, description, effect, Schema::of::<A>(), move |context, schema, given| {
            handler(context, schema.parse(&given)?)
        })
    }

    /// Makes a tool whose handler checks the call itself, because it audits refusals or has added to the schema.
    pub fn unchecked(
        name: &str,
        description: &str,
        effect: Effect,
        schema: Schema,
        handler: impl Fn(&Context, &Schema, Map<String, Value>) -> Result<Reply> + Send + Sync + 'static,
    ) -> Self {
        Self {
            name: name.into(),
            description: description.into(),
            effect,
            schema,
            unlisted: Vec::new(),
            withheld: Vec::new(),
            handler: Box::new(handler),
        }
    }

    pub fn withhold(&mut self, argument: &str, value: &str) {
        self.withheld.push((argument.into(), value.into()));
    }

    pub fn call(&self, context: &Context, arguments: Map<String, Value>) -> Reply {
        (self.handler)(context, &self.schema, arguments)
            .unwrap_or_else(|failure| Reply::Result(result(failure.message.clone(), Failed::new(&failure), true)))
    }

    pub fn listing(&self) -> rmcp::model::Tool {
        let annotations = ToolAnnotations::new()
            .read_only(matches!(self.effect, Effect::Reads | Effect::Delegates { can_write: false }))
            .destructive(matches!(self.effect, Effect::Changes | Effect::Delegates { can_write: true }))
            .open_world(matches!(self.effect, Effect::Delegates { .. }));
        let mut listed = Schema { properties: self.schema.properties.clone(), required: self.schema.required.clone() };
        listed.properties.retain(|name, _| !self.unlisted.contains(&name.as_str()));
        for (name, value) in &self.withheld {
            if let Some(Value::Array(values)) = listed.properties.get_mut(name).and_then(|it| it.get_mut("enum")) {
                values.retain(|offered| offered != value);
            }
        }
        rmcp::model::Tool::new(self.name.clone(), self.description.clone(), listed.to_json())
            .with_annotations(annotations)
    }
}
