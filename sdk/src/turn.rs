//! [`Turn`] records one run. It builds the reaction to each batch of lines, and at the end the outcome.

use std::collections::{BTreeMap, VecDeque};
use std::mem::take;

use serde_json::{Value, json};

use crate::bindings::{Action, Channel, Event, Happening, Health, Reaction, Refusal, ToolCall, ToolState};
use crate::verdict::Evidence;
use crate::{Ending, Failure, FailureKind, Outcome, Request, Usage, cut, parse_line};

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
    /// The latest calls, oldest first.
    tools: VecDeque<ToolCall>,
    usage: Option<Usage>,
    health: &'static str,
    details: BTreeMap<&'static str, String>,
    evidence: Evidence,
    needs_answer: bool,
    /// What the host is to write before it stops the CLI, if that is new since the last reaction.
    stop_stdin: Option<String>,
    /// A timer that is set again after every batch of lines.
    standing_timer: Option<u32>,
}

impl Turn {
    pub(crate) fn of(request: &Request) -> Self {
        let mut turn = Self::default();
        turn.evidence.resumed = request.resumed().map(str::to_owned);
        turn
    }

    /// The JSON object on a line. A broken one is noted as [`garbled`](Self::garbled), and other text as
    /// [`prose`](Self::prose).
    pub fn parse(&mut self, line: &str) -> Option<Value> {
        if !line.trim_start().starts_with('{') {
            // The rest of a broken line may hold private reasoning.
            if !self.evidence.pending_failure.as_ref().is_some_and(|failure| failure.is(FailureKind::BadOutput)) {
                self.prose(line);
            }
            return None;
        }
        let parsed = parse_line(line);
        if parsed.is_none() {
            self.garbled();
        }
        parsed
    }

    /// Notes text on stdout that is meant for a person and is no answer. If the run fails with no progress after it
    /// and no better reason, the failure quotes it.
    pub fn prose(&mut self, text: &str) {
        self.evidence.recent.stdout.push(text);
    }

    /// Notes that the agent is getting on, so that no earlier error is blamed for a time-out. Messages and tool calls
    /// do this themselves; call it for what is not reported, such as reasoning.
    pub fn progress(&mut self) {
        self.evidence.progress();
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
            self.progress();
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
        self.progress();
        self.authenticated();
        if !self.streaming {
            let pending_failure = self.evidence.pending_failure.take();
            self.answer("");
            (self.evidence.pending_failure, self.streaming) = (pending_failure, true);
        }
        // The message counts as an answer once it holds more than white space.
        if self.evidence.pending_failure.is_some() && !fragment.trim().is_empty() && self.answer.trim_start().is_empty()
        {
            self.evidence.pending_failure = None;
        }
        self.evidence.overflowed |= self.answer.len() + fragment.len() > MAX_ANSWER_BYTES;
        if !self.evidence.overflowed {
            self.answer.push_str(fragment);
        }
        self.event(Happening::TextDelta(fragment.to_owned()));
    }

    /// Sets the answer without showing it, for a final event that repeats it.
    pub fn answer(&mut self, text: &str) {
        self.authenticated();
        text.clone_into(&mut self.answer);
        self.streaming = false;
        self.evidence.overflowed = false;
        self.evidence.pending_failure = None;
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
        self.progress();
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
            self.progress();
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
        self.evidence.pending_failure = Some(Failure::new(FailureKind::Denied, &message));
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
        self.evidence.pending_failure.get_or_insert_with(|| Failure::new(FailureKind::BadOutput, message));
    }

    /// Reports an error from which the CLI may recover. It becomes a warning, and updates the provider's health.
    /// If the run then times out or breaks off with no [`progress`](Self::progress), this error is its failure.
    pub fn setback(&mut self, failure: &Failure) {
        self.report_health(failure);
        self.warning(&failure.message);
        self.evidence.recent.error = Some(failure.clone());
    }

    /// Fails the run, in place of any earlier failure, and reports the provider's health.
    pub fn fail(&mut self, failure: Failure) {
        self.report_health(&failure);
        if !failure.is(FailureKind::Timeout) {
            self.evidence.recent.error = Some(failure.clone());
        }
        self.evidence.failure = Some(failure);
    }

    /// Fails a run whose turn ended early: it was aborted, or reached a limit of its own. A CLI says the same when the
    /// host stops it, so a time-out, a reported failure or an error of the provider just before takes precedence.
    pub fn cut_short(&mut self, failure: Failure) {
        self.evidence.cut_short = Some(failure);
    }

    /// Clears the reported failure, for a CLI that carried on after it.
    pub fn recover(&mut self) {
        (self.evidence.failure, self.evidence.cut_short) = (None, None);
    }

    /// Whether a failure has been reported and not cleared.
    pub fn has_failed(&self) -> bool {
        self.evidence.failure.is_some() || self.evidence.cut_short.is_some()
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

    /// Makes a turn with neither an answer nor a tool call fail. It is for a CLI that ends as usual when its model never replied.
    pub fn require_answer(&mut self) {
        self.needs_answer = true;
    }

    /// Notes that the CLI's output is complete. No run succeeds without this or
    /// [`done`](Self::done); use this one in `finish`, or to wait for the CLI's own exit.
    pub fn complete(&mut self) {
        self.evidence.complete = true;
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

    /// Sets what the host writes to stdin when it must stop the run, in place of any earlier text. The CLI then gets up
    /// to two seconds to wind down before it is signaled. The invocation must have kept stdin open.
    pub fn write_stdin_on_stop(&mut self, text: impl Into<String>) {
        self.stop_stdin = Some(text.into());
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

    /// Builds the outcome.
    ///
    /// After a time-out the failure is the last error with no progress
    /// after it, whether it was reported or only written as text. Without one, a time-out is `timeout`.
    ///
    /// Otherwise it is the first of these that applies: a reported failure; a turn that was cut short; an exit other
    /// than 0, unless the host stopped the CLI after `done`; an incomplete stream; a refusal or a garbled line with no
    /// answer after it; an error or a notice in place of an answer. Where the adapter gave no reason, the last setback or the
    /// CLI's own words do.
    pub fn outcome(mut self, ending: &Ending) -> Outcome {
        let blank = self.answer.trim().is_empty();
        // A turn may end without a word, unless an error or a notice is what silenced it.
        let worked = (!self.tools.is_empty() || !self.needs_answer && self.evidence.is_unremarkable(ending))
            && self.evidence.recent.error.is_none();
        let failure = take(&mut self.evidence).verdict(ending, !blank || worked);
        if blank && failure.is_none() {
            self.warning("The agent ended its turn without a word.");
        }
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

    /// As [`done_after`](Self::done_after), but output restarts the timer and only `None` cancels it.
    pub(crate) fn set_standing_timer(&mut self, milliseconds: Option<u32>) {
        self.standing_timer = milliseconds;
    }

    /// Sets the failure that the run has if it breaks off now, without reporting it.
    pub(crate) fn expect_failure(&mut self, failure: Option<Failure>) {
        self.evidence.recent.error = failure;
    }

    pub(crate) fn count_stderr_line(&mut self) {
        self.evidence.recent.stderr_lines = self.evidence.recent.stderr_lines.saturating_add(1);
    }

    pub(crate) fn take_reaction(&mut self, channel: Channel) -> Reaction {
        self.actions.extend(self.standing_timer.filter(|_| channel == Channel::Stdout).map(Action::DoneAfter));
        let extra = self.stop_stdin.take().map(|text| ("stop-stdin".to_owned(), json!(text).to_string()));
        Reaction { events: take(&mut self.events), actions: take(&mut self.actions), extra: Vec::from_iter(extra) }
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
