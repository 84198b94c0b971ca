//! Google's Gemini CLI, through `gemini --acp`.
//!
//! Its headless mode attaches any file whose name is like an `@word` in the prompt, needs the
//! workspace trusted, and can lose the end of its output. The Agent Client Protocol has none of that.

use bridge_sdk::acp_wire::{self, AUTH_REQUIRED};
use bridge_sdk::{Adapter, Failure, FailureKind, Invocation, Json, Request, Tier, Turn, Usage, Value, json, total};

/// The ids of our three requests, in the order they are sent.
const INITIALIZE: u64 = 1;
const OPEN: u64 = 2;
const PROMPT: u64 = 3;

/// gemini itself would go on for minutes.
const MOST_RATE_LIMITS_IN_A_ROW: u32 = 3;

struct Gemini {
    /// None once it is sent. Until then, updates replay the session's history.
    prompt: Option<String>,
    resumed: Option<String>,
    workspace: String,
    approves: bool,
    rate_limits: u32,
}
bridge_sdk::export!(Gemini);

impl Adapter for Gemini {
    fn plan(request: &Request) -> Result<(Self, Invocation), Failure> {
        request.require_uuid()?;
        let mut invocation = Invocation::new()
            // In this mode gemini asks before each edit and command, and the tier answers.
            .args(["--acp", "--approval-mode", "default"])
            .args_if(request.model.is_some(), ["--model={model}"])
            .env("GEMINI_CLI_NO_RELAUNCH", "1")
            .env("NO_BROWSER", "1")
            // Commands get pipes. A jail without namespaces has no terminal to give them.
            .env("GEMINI_PTY_INFO", "child_process")
            .stdin(acp_wire::request(
                INITIALIZE,
                "initialize",
                &json!({"protocolVersion": 1, "clientCapabilities": {}}),
            ))
            .keep_stdin_open();
        if request.confined {
            invocation = invocation.env("GEMINI_SANDBOX", "false");
        }
        let this = Self {
            prompt: Some(request.prompt_as_text()),
            resumed: request.resumed().map(str::to_owned),
            workspace: request.workspace.clone(),
            approves: request.tier != Tier::ReadOnly,
            rate_limits: 0,
        };
        Ok((this, invocation))
    }

    fn stdout(&mut self, line: &str, turn: &mut Turn) {
        if let Some(event) = turn.parse(line) {
            self.json(&event, turn);
        } else if line.contains("URL to authorize") && !line.starts_with('{') {
            // It would wait five minutes for a code.
            give_up(Failure::new(FailureKind::Auth, "gemini is not signed in to Google."), turn);
        }
    }

    fn json(&mut self, event: &Value, turn: &mut Turn) {
        let id = &event["id"];
        match event["method"].text() {
            _ if turn.has_failed() => {}
            "" if event["error"].is_object() => give_up(failure(&event["error"]), turn),
            "" => self.advance(id, &event["result"], turn),
            "session/update" if self.prompt.is_none() => self.update(&event["params"]["update"], turn),
            "session/request_permission" => self.decide(event, turn),
            _ if id.is_null() => {}
            _ => turn.write_stdin(acp_wire::method_not_found(event)),
        }
    }
}

impl Gemini {
    fn advance(&mut self, id: &Value, result: &Value, turn: &mut Turn) {
        match id.as_u64() {
            Some(INITIALIZE) => {
                let mut params = json!({"cwd": self.workspace, "mcpServers": []});
                if let Some(session) = &self.resumed {
                    params["sessionId"] = session.as_str().into();
                }
                let method = if self.resumed.is_some() { "session/load" } else { "session/new" };
                turn.write_stdin(acp_wire::request(OPEN, method, &params));
            }
            Some(OPEN) => {
                let Some(text) = self.prompt.take() else { return };
                let session = self.resumed.as_deref().unwrap_or(result["sessionId"].text());
                turn.session(session);
                let params = json!({"sessionId": session, "prompt": [{"type": "text", "text": text}]});
                turn.write_stdin(acp_wire::request(PROMPT, "session/prompt", &params));
            }
            Some(PROMPT) => end(result, turn),
            _ => {}
        }
    }

    fn update(&mut self, update: &Value, turn: &mut Turn) {
        let text = update["content"]["text"].text();
        match update["sessionUpdate"].text() {
            "agent_message_chunk" if !text.starts_with("[MODE_UPDATE]") => turn.text_delta(text),
            // The answer starts again.
            "agent_thought_chunk" if update["_meta"]["retry"] == true => turn.text(""),
            // The model's own thoughts open with `**`.
            "agent_thought_chunk" if text.starts_with("[Retry ") && is_about_a_limit(text) => {
                let failure = Failure::new(FailureKind::RateLimit, "Google's API keeps answering 429.");
                self.rate_limits += 1;
                if self.rate_limits < MOST_RATE_LIMITS_IN_A_ROW {
                    turn.setback(&failure)
                } else {
                    give_up(failure, turn)
                }
            }
            "usage_update" => self.rate_limits = 0,
            "tool_call" => {
                turn.tool_started(update["toolCallId"].text(), update["kind"].text(), update["title"].text())
            }
            "tool_call_update" if matches!(update["status"].text(), "completed" | "failed") => {
                let output = acp_wire::tool_output(update);
                turn.tool_ended(update["toolCallId"].text(), update["status"] == "completed", &output);
            }
            _ => {}
        }
    }

    fn decide(&self, request: &Value, turn: &mut Turn) {
        let (reply, granted) = acp_wire::permission(request, self.approves);
        if !granted {
            let call = &request["params"]["toolCall"];
            let fix = if self.approves { "gemini's own settings" } else { "a higher tier" };
            turn.refusal(&format!("{} {}", call["kind"].text(), call["title"].text()), fix);
        }
        turn.write_stdin(reply);
    }
}

fn is_about_a_limit(retry: &str) -> bool {
    let read = Failure::classify(retry, None);
    read.is(FailureKind::Quota) || read.is(FailureKind::RateLimit)
}

fn end(result: &Value, turn: &mut Turn) {
    let usage = &result["usage"];
    turn.detail("cli_usage", usage);
    turn.usage(Usage {
        input_tokens: usage["inputTokens"].as_u64(),
        cached_tokens: usage["cachedReadTokens"].as_u64(),
        output_tokens: total([&usage["outputTokens"], &usage["thoughtTokens"]]),
        reasoning_tokens: usage["thoughtTokens"].as_u64(),
        ..Usage::default()
    });
    match result["stopReason"].text() {
        // A blocked or broken reply ends so too.
        "end_turn" if turn.answer_so_far().trim().is_empty() && turn.tool_calls().next().is_none() => {
            turn.fail(Failure::new(FailureKind::BadOutput, "gemini ended the turn without a word."));
        }
        "end_turn" => {}
        other => {
            let message = format!("gemini stopped before the end of its answer ({other}).");
            turn.fail(Failure::new(FailureKind::CliFailed, &message));
        }
    }
    turn.close_stdin();
    turn.done();
}

fn give_up(failure: Failure, turn: &mut Turn) {
    turn.fail(failure);
    turn.close_stdin();
    turn.done();
}

/// An API error's code is its HTTP status.
fn failure(error: &Value) -> Failure {
    let message = error["data"]["details"].as_str().unwrap_or(error["message"].text());
    if error["code"] == AUTH_REQUIRED {
        Failure::new(FailureKind::Auth, message)
    } else if ["Invalid session identifier", "No previous sessions"].iter().any(|text| message.starts_with(text)) {
        Failure::new(FailureKind::SessionNotFound, message)
    } else {
        Failure::classify(message, error["code"].as_u64())
    }
}

#[cfg(test)]
mod tests;
