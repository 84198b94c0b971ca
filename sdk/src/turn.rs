//! [`Turn`] records one run. It builds the reaction to each batch of lines, and at the end the outcome.

use std::collections::{BTreeMap, VecDeque};
use std::mem::take;

use serde_json::{Value, json};

use crate::bindings::{Action, Event, Happening, Health, Reaction, Refusal, ToolCall, ToolState};
use crate::{Ending, Failure, FailureKind, Outcome, Usage, cut, parse_line};

/// The most of an answer that an adapter should hold. The host's own limit is lower by default.
pub const MAX_ANSWER_BYTES: usize = 32 << 20;
const MAX_DETAIL_BYTES: usize = 512 << 10;
const MAX_TOOL_CALLS: usize = 200;
const NAME_CHARACTERS: usize = 256;
const SUMMARY_CHARACTERS: usize = 300;
const CONTENT_CHARACTERS: usize = 8000;

/// Collects what an adapter reports to the host, and keeps what the outcome needs. Its memory is
/// bounded however long the CLI goes on. Never give it private reasoning.
#[derive(Debug, Default)]
pub struct Turn {
    events: Vec<Event>,
    actions: Vec<Action>,
    session: Option<String>,
    answer: String,
    /// Whether more fragments of the message in `answer` may come.
    streaming: bool,
    overflowed: bool,
    /// The latest calls, oldest first.
    tools: VecDeque<ToolCall>,
    usage: Option<Usage>,
    health: &'static str,
    details: BTreeMap<&'static str, String>,
    failure: Option<Failure>,
    /// A refusal or a garbled line, which fails the run unless an answer follows it.
    pending_failure: Option<Failure>,
    complete: bool,
}

impl Turn {
    /// The JSON object on a line. A broken one is noted as [`garbled`](Self::garbled).
    pub fn parse(&mut self, line: &str) -> Option<Value> {
        let parsed = line.trim_start().starts_with('{').then(|| parse_line(line))?;
        if parsed.is_none() {
            self.garbled();
        }
        parsed
    }

    /// Reports the session id that the CLI gave. An empty, overlong or repeated id is ignored.
    pub fn session(&mut self, id: &str) {
        if (1..=NAME_CHARACTERS).contains(&id.len()) && self.session.as_deref() != Some(id) {
            self.session = Some(id.to_owned());
            self.event(Happening::Session(id.to_owned()));
        }
    }

    /// Reports a whole message. The last message that is not blank is the answer. If the message was
    /// already streamed through [`text_delta`](Self::text_delta), this ends it and does not show it again.
    pub fn text(&mut self, message: &str) {
        let shown = take(&mut self.streaming);
        if !message.trim().is_empty() {
            self.answer(message);
            if !shown {
                self.event(Happening::Text(message.to_owned()));
            }
        }
    }

    /// Reports a fragment of a message. A tool call, a refusal or [`text`](Self::text) ends the message.
    pub fn text_delta(&mut self, fragment: &str) {
        if fragment.is_empty() {
            return;
        }
        if !self.streaming {
            let pending_failure = self.pending_failure.take();
            self.answer("");
            (self.pending_failure, self.streaming) = (pending_failure, true);
        }
        // The message counts as an answer once it holds more than white space.
        if self.pending_failure.is_some() && !fragment.trim().is_empty() && self.answer.trim_start().is_empty() {
            self.pending_failure = None;
        }
        self.overflowed |= self.answer.len() + fragment.len() > MAX_ANSWER_BYTES;
        if !self.overflowed {
            self.answer.push_str(fragment);
        }
        self.event(Happening::TextDelta(fragment.to_owned()));
    }

    /// Sets the answer without showing it, for a final event that repeats it.
    pub fn answer(&mut self, text: &str) {
        self.authenticated();
        text.clone_into(&mut self.answer);
        self.streaming = false;
        self.overflowed = false;
        self.pending_failure = None;
    }

    /// The answer that has been reported so far.
    pub fn answer_so_far(&self) -> &str {
        &self.answer
    }

    /// Reports the start of a tool call, unless a call with this id is under way.
    pub fn tool_started(&mut self, id: &str, name: &str, input: &str) {
        let id = cut(id, NAME_CHARACTERS);
        if self.open_call(&id).is_some() {
            return;
        }
        self.authenticated();
        self.streaming = false;
        let call = ToolCall {
            id,
            name: cut(name, NAME_CHARACTERS),
            state: ToolState::Started,
            input: cut(input, CONTENT_CHARACTERS),
            output: String::new(),
        };
        if self.tools.len() == MAX_TOOL_CALLS {
            self.tools.pop_front();
        }
        self.tools.push_back(call.clone());
        self.event(Happening::ToolCall(call));
    }

    /// Reports the end of a call that was started. A failed call does not fail the run.
    pub fn tool_ended(&mut self, id: &str, succeeded: bool, output: &str) {
        if let Some(call) = self.open_call(&cut(id, NAME_CHARACTERS)) {
            call.state = if succeeded { ToolState::Succeeded } else { ToolState::Failed };
            let output = cut(output, CONTENT_CHARACTERS);
            let ended = ToolCall { output, ..call.clone() };
            self.event(Happening::ToolCall(ended));
        }
    }

    /// The latest 200 tool calls, oldest first, without their output.
    pub fn tool_calls(&self) -> impl DoubleEndedIterator<Item = &ToolCall> {
        self.tools.iter()
    }

    /// Reports the run's usage so far, in place of any reported before.
    pub fn usage(&mut self, usage: Usage) {
        self.usage = Some(usage);
        self.event(Happening::Usage(usage));
    }

    /// Adds the usage of one model call to the run's, and reports the sum.
    pub fn add_usage(&mut self, more: Usage) {
        let sum = |a: Option<u64>, b: Option<u64>| a.into_iter().chain(b).reduce(u64::saturating_add);
        let before = self.usage.unwrap_or_default();
        let cost = before.cost_usd.into_iter().chain(more.cost_usd);
        self.usage(Usage {
            input_tokens: sum(before.input_tokens, more.input_tokens),
            cached_tokens: sum(before.cached_tokens, more.cached_tokens),
            output_tokens: sum(before.output_tokens, more.output_tokens),
            reasoning_tokens: sum(before.reasoning_tokens, more.reasoning_tokens),
            cost_usd: cost.reduce(|a, b| a + b).filter(|cost| cost.is_finite()),
            whole_session: more.whole_session,
        });
    }

    /// Reports something that the user may want to know and that does not fail the run.
    pub fn warning(&mut self, message: &str) {
        if !message.trim().is_empty() {
            self.event(Happening::Warning(cut(message.trim(), CONTENT_CHARACTERS)));
        }
    }

    /// Reports something that the CLI would not let the agent do, and the tool argument or
    /// setting that would allow it. Unless an answer follows, the run is `denied`.
    pub fn refusal(&mut self, target: &str, allow_with: &str) {
        let target = cut(target, SUMMARY_CHARACTERS);
        let message = format!("The agent gave no answer after the CLI denied {target}.");
        self.pending_failure = Some(Failure::new(FailureKind::Denied, &message));
        self.streaming = false;
        let allow_with = allow_with.to_owned();
        self.event(Happening::Refusal(Refusal { target, allow_with }));
    }

    /// As [`refusal`](Self::refusal), for the tool call with this id.
    pub fn call_refused(&mut self, id: &str, allow_with: &str) {
        let target = self.tool_calls().rfind(|call| call.id == id).map(|call| format!("{} {}", call.name, call.input));
        self.refusal(target.as_deref().unwrap_or("a tool"), allow_with);
    }

    /// Notes a line that could not be read. It may have held the answer, so unless one follows,
    /// the run is `bad_output`.
    pub fn garbled(&mut self) {
        let message = "The CLI wrote a line that could not be read.";
        self.pending_failure.get_or_insert_with(|| Failure::new(FailureKind::BadOutput, message));
    }

    /// Reports an error from which the CLI may recover. It becomes a warning, and updates the provider's health.
    pub fn setback(&mut self, failure: &Failure) {
        self.report_health(failure);
        self.warning(&failure.message);
    }

    /// Fails the run, in place of any earlier failure, and reports the provider's health.
    pub fn fail(&mut self, failure: Failure) {
        self.report_health(&failure);
        self.failure = Some(failure);
    }

    /// Clears the reported failure, for a CLI that carried on after it.
    pub fn recover(&mut self) {
        self.failure = None;
    }

    /// Whether a failure has been reported and not cleared.
    pub fn has_failed(&self) -> bool {
        self.failure.is_some()
    }

    /// Sets a value for the manifest's `metadata` and `audit` lists; `cli_usage` is for the CLI's
    /// own usage object. A value over 512 KiB is left out. Unless set here, `tools_used` lists
    /// the calls' names and `tool_calls` their `name`, `args` and `isError`.
    pub fn detail(&mut self, name: &'static str, value: &Value) {
        let text = value.to_string();
        if text.len() <= MAX_DETAIL_BYTES {
            self.details.insert(name, text);
        }
    }

    /// Notes that the CLI's output is complete. No run succeeds without this or
    /// [`done`](Self::done); use this one in `finish`, or to wait for the CLI's own exit.
    pub fn complete(&mut self) {
        self.complete = true;
    }

    /// Notes the stream's final event, and has the host stop the CLI if it lingers.
    pub fn done(&mut self) {
        self.complete();
        self.actions.push(Action::Done);
    }

    /// Has the host stop the CLI once stdout has been silent this long. Any line of stdout cancels the
    /// timer. After a stop, `finish` sees [`Ending::stopped_when_done`] and decides whether the run is complete.
    pub fn done_after(&mut self, milliseconds: u32) {
        self.actions.push(Action::DoneAfter(milliseconds));
    }

    /// Writes to a stdin that the invocation kept open.
    pub fn write_stdin(&mut self, text: impl Into<String>) {
        self.actions.push(Action::WriteStdin(text.into()));
    }

    /// Closes a stdin that the invocation kept open.
    pub fn close_stdin(&mut self) {
        self.actions.push(Action::CloseStdin);
    }

    /// Sends an event unchanged. The turn does not use it for the answer or the details.
    pub fn event(&mut self, what: Happening) {
        let extra = Vec::new();
        self.events.push(Event { what, extra });
    }

    /// Builds the outcome. Its failure is the first of these that applies: a reported failure; an exit
    /// other than 0, unless the host stopped the CLI after `done`; an incomplete stream; a refusal or a
    /// garbled line with no answer after it.
    pub fn outcome(mut self, ending: &Ending) -> Outcome {
        let failure = self.failure.take().or_else(|| ending.failure());
        let failure = failure.or_else(|| self.stream_failure(ending));
        if let Some(failure) = &failure {
            self.report_health(failure);
        }
        let names: Value = self.tools.iter().map(|call| call.name.as_str()).collect();
        let calls: Value = self.tools.iter().map(summary).collect();
        for (name, value) in [("tools_used", names), ("tool_calls", calls)] {
            self.details.entry(name).or_insert_with(|| value.to_string());
        }
        let details = self.details.into_iter();
        Outcome {
            answer: self.answer,
            session: self.session,
            failure,
            usage: self.usage,
            details: details.map(|(name, text)| (name.to_owned(), text)).collect(),
            events: self.events,
            extra: Vec::new(),
        }
    }

    /// Cancels a timer that an earlier line of this batch set. The host cancels timers only between batches.
    pub(crate) fn cancel_timer(&mut self) {
        self.actions.retain(|action| !matches!(action, Action::DoneAfter(_)));
    }

    pub(crate) fn take_reaction(&mut self) -> Reaction {
        Reaction { events: take(&mut self.events), actions: take(&mut self.actions), extra: Vec::new() }
    }

    fn stream_failure(&mut self, ending: &Ending) -> Option<Failure> {
        if !self.complete {
            let what = "The CLI's output ended before its final event";
            Some(ending.explain(FailureKind::BadOutput, what))
        } else if self.overflowed {
            let message = "The answer is longer than 32 MiB.";
            Some(Failure::new(FailureKind::BadOutput, message))
        } else {
            self.pending_failure.take()
        }
    }

    fn open_call(&mut self, id: &str) -> Option<&mut ToolCall> {
        let mut calls = self.tools.iter_mut().rev();
        calls.find(|call| call.state == ToolState::Started && call.id == id)
    }

    fn authenticated(&mut self) {
        self.set_health("authenticated", "");
    }

    fn report_health(&mut self, failure: &Failure) {
        if let Some(status) = failure.health() {
            self.set_health(status, &failure.message);
        }
    }

    fn set_health(&mut self, status: &'static str, detail: &str) {
        if self.health != status {
            self.health = status;
            self.event(Happening::Health(Health {
                status: status.to_owned(),
                detail: cut(detail, SUMMARY_CHARACTERS),
            }));
        }
    }
}

fn summary(call: &ToolCall) -> Value {
    json!({
        "name": call.name,
        "args": cut(&call.input, SUMMARY_CHARACTERS),
        "isError": call.state == ToolState::Failed,
    })
}

#[allow(clippy::derivable_impls, reason = "the type is generated")]
impl Default for Usage {
    fn default() -> Self {
        Self {
            input_tokens: None,
            cached_tokens: None,
            output_tokens: None,
            reasoning_tokens: None,
            cost_usd: None,
            whole_session: false,
        }
    }
}
