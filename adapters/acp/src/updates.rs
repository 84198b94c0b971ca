//! Interprets what the agent sends: its messages, tool calls, requests for permission and errors.

use std::collections::BTreeMap;

use bridge_sdk::acp_client::{Handler, Permission, Step};
use bridge_sdk::acp_wire::{self, AUTH_REQUIRED};
use bridge_sdk::{Failure, FailureKind, Json, Request, Tier, Turn, Usage, Value, cut};

const MAX_OPEN_CALLS: usize = 256;
const FIELD_CHARACTERS: usize = 2000;

/// The latest fields of an open tool call. They are kept because an update holds only the fields that changed.
#[derive(Default)]
struct Call {
    kind: String,
    title: String,
    input: String,
    output: String,
}

#[derive(Default)]
pub struct Updates {
    read_only: bool,
    resuming: bool,
    calls: BTreeMap<String, Call>,
    /// The id of the message that is being streamed. It is empty if the agent gives no ids.
    message_id: Option<String>,
    /// Copilot sends its own notices and errors as if the model had said them.
    notices_in_messages: bool,
    /// A chunk that looks like one of Copilot's errors. It counts as ordinary text if more text or a tool call follows.
    held_error: Option<String>,
    /// Copilot has said that the turn was canceled. It may still give `end_turn` as the stop reason.
    canceled: bool,
    /// The session's cost before this run, if that is known.
    cost_before: Option<f64>,
    /// The session's cost as the agent last reported it.
    cost: Option<f64>,
}

impl Handler for Updates {
    const AGENT_SETTINGS: &'static str = "the agent's own settings";

    fn initialized(&mut self, result: &Value) {
        self.notices_in_messages = result["agentInfo"]["name"].text().to_ascii_lowercase().contains("copilot");
    }

    fn history_update(&mut self, update: &Value) {
        self.cost_before = dollars(update).or(self.cost_before);
    }

    fn update(&mut self, update: &Value, turn: &mut Turn) -> Result<(), Failure> {
        match update["sessionUpdate"].text() {
            "agent_message_chunk" => {
                self.report_chunk(update["messageId"].text(), update["content"]["text"].text(), turn);
            }
            "agent_thought_chunk" => turn.progress(),
            "tool_call" | "tool_call_update" => self.report_call(update, turn),
            "usage_update" => self.cost = dollars(update).or(self.cost),
            _ => {}
        }
        Ok(())
    }

    fn permission(&mut self, tool_call: &Value, turn: &mut Turn) -> Permission {
        let read_only = self.read_only;
        let call = self.merge(tool_call, turn);
        let allowed = !read_only || matches!(call.kind.as_str(), "read" | "search");
        // The input of a `think` call is private reasoning.
        let target = if call.kind == "think" { call.name().into() } else { [call.name(), call.input()].join(" ") };
        Permission { allowed, target }
    }

    fn prompt_result(&mut self, result: &Value, turn: &mut Turn) -> Result<(), Failure> {
        let cost = self.cost.zip(self.cost_before).map(|(now, before)| now - before).filter(|cost| *cost >= 0.0);
        if result["usage"].is_object() || cost.is_some() {
            turn.detail("cli_usage", &result["usage"]);
            turn.usage(usage(&result["usage"], cost));
        }
        turn.detail("stop_reason", &result["stopReason"]);
        // Output tokens prove that the model wrote the text, unless it may have spent them on something else.
        let from_model = result["usage"]["outputTokens"].as_u64() > Some(0) && turn.tool_calls().next().is_none();
        match self.held_error.take() {
            Some(text) if from_model && turn.answer_so_far().is_empty() && Failure::from_notice(&text).is_none() => {
                turn.text(&text);
            }
            Some(error) => return Err(Failure::classify(&error, None)),
            None if from_model => {}
            None => Failure::from_notice(turn.answer_so_far()).map_or(Ok(()), Err)?,
        }
        let (kind, message) = match if self.canceled { "cancelled" } else { result["stopReason"].text() } {
            "end_turn" => return Ok(()),
            "max_tokens" => (FailureKind::BadOutput, "The model ran out of tokens."),
            "max_turn_requests" => (FailureKind::CliFailed, "The agent reached its limit of model requests."),
            "refusal" => (FailureKind::Denied, "The agent refused to go on."),
            // Unless the host canceled the turn, which it then reports itself, this mostly follows a denied tool.
            "cancelled" => (FailureKind::Denied, "The agent canceled its turn."),
            _ => (FailureKind::BadOutput, "The agent stopped for a reason that the protocol does not have."),
        };
        Err(Failure::new(kind, message))
    }

    fn classify_error(&self, error: &Value, step: Step) -> Failure {
        let message = acp_wire::error_text(error);
        // Some agents give the provider's HTTP status as the code.
        let classified = Failure::classify(&message, error["code"].as_u64());
        match step {
            _ if !classified.is(FailureKind::CliFailed) => classified,
            // Few agents use the protocol's code for an unknown session.
            Step::OpenSession if self.resuming => {
                Failure::new(FailureKind::SessionNotFound, &format!("The agent could not open the session: {message}"))
            }
            _ if error["code"] == AUTH_REQUIRED => Failure::new(FailureKind::Auth, &message),
            Step::SelectModel => {
                let message = format!("The agent refused the model; pick another. It said: {message}");
                Failure::new(FailureKind::InvalidInput, &message)
            }
            _ => classified,
        }
    }
}

impl Updates {
    pub fn new(request: &Request) -> Self {
        Self {
            read_only: request.tier == Tier::ReadOnly,
            resuming: request.resumed().is_some(),
            cost_before: (!request.resume).then_some(0.0),
            ..Self::default()
        }
    }

    fn report_chunk(&mut self, id: &str, text: &str, turn: &mut Turn) {
        if text.is_empty() {
            return;
        }
        let opens_with = |label: &str| self.notices_in_messages && text.starts_with(label);
        let between_messages = self.message_id.is_none() || self.held_error.is_some();
        if opens_with("Info: Operation cancelled") {
            self.canceled = true;
        } else if between_messages && (opens_with("Info: ") || opens_with("Warning: ")) {
            turn.warning(text);
        } else if opens_with("Error: ") {
            // Copilot repeats the error for each attempt.
            turn.setback(&Failure::classify(text, None));
            self.held_error = Some(text.to_owned());
        } else {
            self.held_error.take().into_iter().for_each(|held| self.append(id, &held, turn));
            self.append(id, text, turn);
            self.canceled = false;
        }
    }

    fn append(&mut self, id: &str, text: &str, turn: &mut Turn) {
        if self.message_id.as_deref() != Some(id) {
            turn.text("");
            self.message_id = Some(id.to_owned());
        }
        turn.text_delta(text);
    }

    fn report_call(&mut self, update: &Value, turn: &mut Turn) {
        let (id, status) = (update["toolCallId"].text(), update["status"].text());
        let ended = matches!(status, "completed" | "failed");
        let call = self.merge(update, turn);
        // While a call is pending its input may still be arriving.
        if call.kind != "think" && (ended || status == "in_progress") {
            turn.tool_started(id, call.name(), call.input());
        }
        if ended {
            turn.tool_ended(id, status == "completed", &call.output);
            self.calls.remove(&cut(id, FIELD_CHARACTERS));
        }
    }

    /// Stores the fields that `update` holds, and returns the whole call.
    fn merge(&mut self, update: &Value, turn: &mut Turn) -> &Call {
        let id = cut(update["toolCallId"].text(), FIELD_CHARACTERS);
        if !self.calls.contains_key(&id) {
            // A new call ends the message before it.
            self.held_error.take().into_iter().for_each(|held| turn.text_delta(&held));
            self.message_id = None;
            if self.calls.len() == MAX_OPEN_CALLS {
                self.calls.pop_first();
            }
        }
        let call = self.calls.entry(id).or_default();
        let blocks: Value = update["content"].items().iter().map(|item| item["content"].clone()).collect();
        let output = Some(blocks.text_blocks()).filter(|text| !text.is_empty());
        for (field, value) in [
            (&mut call.kind, update["kind"].display()),
            (&mut call.title, update["title"].display()),
            (&mut call.input, update["rawInput"].display()),
            (&mut call.output, output.unwrap_or_else(|| update["rawOutput"].display())),
        ] {
            if !value.is_empty() {
                *field = cut(&value, FIELD_CHARACTERS);
            }
        }
        call
    }
}

impl Call {
    fn name(&self) -> &str {
        if self.kind.is_empty() { "other" } else { &self.kind }
    }

    fn input(&self) -> &str {
        if matches!(self.input.as_str(), "" | "{}") { &self.title } else { &self.input }
    }
}

fn dollars(update: &Value) -> Option<f64> {
    update["cost"]["amount"].as_f64().filter(|_| update["cost"]["currency"] == "USD")
}

/// Agents differ on whether input and output include cached and reasoning tokens. If the total leaves room for
/// those tokens, they were counted apart and are added here.
fn usage(usage: &Value, cost_usd: Option<f64>) -> Usage {
    let count = |name: &str| usage[name].as_u64().unwrap_or(0);
    let mut rest = count("totalTokens").saturating_sub(count("inputTokens")).saturating_sub(count("outputTokens"));
    let mut counted_apart = |part: u64| {
        let apart = if part <= rest { part } else { 0 };
        rest -= apart;
        apart
    };
    let cache = counted_apart(count("cachedReadTokens").saturating_add(count("cachedWriteTokens")));
    let reasoning = counted_apart(count("thoughtTokens"));
    Usage {
        input_tokens: usage["inputTokens"].as_u64().map(|tokens| tokens.saturating_add(cache)),
        cached_tokens: usage["cachedReadTokens"].as_u64(),
        output_tokens: usage["outputTokens"].as_u64().map(|tokens| tokens.saturating_add(reasoning)),
        reasoning_tokens: usage["thoughtTokens"].as_u64(),
        cost_usd,
        whole_session: false,
    }
}
