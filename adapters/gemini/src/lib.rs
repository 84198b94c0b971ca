//! Google's Gemini CLI, through `gemini --acp`.
//!
//! gemini's headless mode attaches any file whose name is like an `@word` in the prompt, needs the
//! workspace trusted, and can lose the end of its output. Its ACP mode has none of these faults.

use bridge_sdk::acp_client::{Client, Handler, Options, Permission, Step};
use bridge_sdk::acp_wire::{self, AUTH_REQUIRED};
use bridge_sdk::{Adapter, Failure, FailureKind, Invocation, Json, Request, Tier, Turn, Usage, Value, cut, total};

/// The run ends after this many rate limits in a row, because gemini would keep retrying for minutes.
const MAX_RATE_LIMITS_IN_A_ROW: u32 = 3;

struct Gemini(Client<Updates>);
bridge_sdk::export!(Gemini);

impl Adapter for Gemini {
    fn plan(request: &Request) -> Result<(Self, Invocation), Failure> {
        request.require_uuid()?;
        let mut invocation = Invocation::new()
            // In this mode gemini asks before each edit and command, and the adapter answers according to the tier.
            .args(["--acp", "--approval-mode", "default"])
            .args_if(request.model.is_some(), ["--model={model}"])
            .env("GEMINI_CLI_NO_RELAUNCH", "1")
            .env("NO_BROWSER", "1")
            // gemini runs commands with pipes, because a jail without namespaces has no terminal to give them.
            .env("GEMINI_PTY_INFO", "child_process");
        if request.confined {
            invocation = invocation.env("GEMINI_SANDBOX", "false");
        }
        let options = Options { negotiate: false, ignore_stray_messages: false, prompt_id: 3, model: None };
        let updates = Updates { read_only: request.tier == Tier::ReadOnly, rate_limits_in_a_row: 0 };
        let client = Client::new(request, options, updates);
        let invocation = client.connect(invocation);
        Ok((Self(client), invocation))
    }

    fn stdout(&mut self, line: &str, turn: &mut Turn) {
        if let Some(event) = turn.parse(line) {
            self.json(&event, turn);
        } else if line.contains("URL to authorize") && !line.starts_with('{') {
            // gemini would wait five minutes for an authorization code.
            let prompt = line.find("Please").map_or(line, |after_escapes| &line[after_escapes..]);
            let message = format!("gemini is not signed in to Google. It said: {}", cut(prompt.trim(), 300));
            self.0.abort(Failure::new(FailureKind::Auth, &message), turn);
        }
    }

    fn json(&mut self, message: &Value, turn: &mut Turn) {
        self.0.receive(message, turn);
    }
}

/// Interprets what gemini sends.
struct Updates {
    read_only: bool,
    rate_limits_in_a_row: u32,
}

impl Handler for Updates {
    const AGENT_SETTINGS: &'static str = "gemini's own settings";

    fn update(&mut self, update: &Value, turn: &mut Turn) -> Result<(), Failure> {
        let text = update["content"]["text"].text();
        match update["sessionUpdate"].text() {
            "agent_message_chunk" if !text.starts_with("[MODE_UPDATE]") => turn.text_delta(text),
            // After a retry, gemini sends the answer again from its start.
            "agent_thought_chunk" if update["_meta"]["retry"] == true => turn.text(""),
            // The model's own thoughts start with `**`, so they are not mistaken for this notice.
            "agent_thought_chunk" if text.starts_with("[Retry ") => self.note_retry(text, turn)?,
            "agent_thought_chunk" => turn.progress(),
            "usage_update" => self.rate_limits_in_a_row = 0,
            "tool_call" => {
                turn.tool_started(update["toolCallId"].text(), update["kind"].text(), update["title"].text())
            }
            "tool_call_update" if matches!(update["status"].text(), "completed" | "failed") => {
                let output = acp_wire::tool_output(update);
                turn.tool_ended(update["toolCallId"].text(), update["status"] == "completed", &output);
            }
            _ => {}
        }
        Ok(())
    }

    fn permission(&mut self, tool_call: &Value, _turn: &mut Turn) -> Permission {
        let target = format!("{} {}", tool_call["kind"].text(), tool_call["title"].text());
        Permission { allowed: !self.read_only, target }
    }

    fn prompt_result(&mut self, result: &Value, turn: &mut Turn) -> Result<(), Failure> {
        let usage = &result["usage"];
        if usage.is_object() {
            turn.detail("cli_usage", usage);
            turn.usage(Usage {
                input_tokens: usage["inputTokens"].as_u64(),
                cached_tokens: usage["cachedReadTokens"].as_u64(),
                output_tokens: total([&usage["outputTokens"], &usage["thoughtTokens"]]),
                reasoning_tokens: usage["thoughtTokens"].as_u64(),
                ..Usage::default()
            });
        }
        match result["stopReason"].text() {
            // gemini also reports `end_turn` for a reply that was blocked or broken, which `Turn` fails as blank.
            "end_turn" => Ok(()),
            other => {
                let message = format!("gemini stopped before the end of its answer ({other}).");
                Err(Failure::new(FailureKind::CliFailed, &message))
            }
        }
    }

    fn classify_error(&self, error: &Value, _step: Step) -> Failure {
        let message = error["data"]["details"].as_str().unwrap_or(error["message"].text());
        if error["code"] == AUTH_REQUIRED {
            Failure::new(FailureKind::Auth, message)
        } else if ["Invalid session identifier", "No previous sessions"].iter().any(|text| message.starts_with(text)) {
            Failure::new(FailureKind::SessionNotFound, message)
        } else {
            // An API error's code is its HTTP status.
            Failure::classify(message, error["code"].as_u64())
        }
    }
}

impl Updates {
    fn note_retry(&mut self, notice: &str, turn: &mut Turn) -> Result<(), Failure> {
        let failure = Failure::classify(notice, None);
        if !failure.is(FailureKind::Quota) && !failure.is(FailureKind::RateLimit) {
            turn.setback(&failure);
            return Ok(());
        }
        // Google calls every 429 `RESOURCE_EXHAUSTED`, but gemini retries only those that it expects to pass.
        let failure = Failure::new(FailureKind::RateLimit, &format!("Google's API keeps answering 429: {notice}"));
        self.rate_limits_in_a_row += 1;
        if self.rate_limits_in_a_row >= MAX_RATE_LIMITS_IN_A_ROW {
            return Err(failure);
        }
        turn.setback(&failure);
        Ok(())
    }
}

#[cfg(test)]
mod sign_in_tests;
#[cfg(test)]
mod tests;
