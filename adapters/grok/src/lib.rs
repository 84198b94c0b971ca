//! xAI's Grok Build, through `grok --output-format streaming-json`.

use bridge_sdk::{Adapter, Failure, FailureKind, Invocation, Json, Request, Tier, Turn, Usage, Value, acp_wire, total};

struct Grok;
bridge_sdk::export!(Grok);

impl Adapter for Grok {
    const SKIP: &'static [&'static str] = &[r#"{"type":"available_commands""#];

    fn plan(request: &Request) -> Result<(Self, Invocation), Failure> {
        request.require_uuid()?;
        let read_only = request.tier == Tier::ReadOnly;
        let session = if request.resume { "--resume={session}" } else { "--session-id={session}" };
        let invocation = Invocation::new()
            // Without `--verbatim`, grok cuts a long prompt.
            .args(["--output-format", "streaming-json", "--no-auto-update", "--verbatim"])
            .args(["--prompt-file", "{prompt-file}"])
            .args_if(read_only, ["--permission-mode", "dontAsk", "--tools", "read_file,grep,list_dir"])
            .args_if(!read_only, ["--always-approve"])
            .args_if(request.confined, ["--sandbox", "off"])
            .args_if(request.session.is_some(), [session])
            .args_if(request.model.is_some(), ["--model={model}"])
            .args_if(request.has("effort"), ["--reasoning-effort={option:effort}"])
            .args_if(request.has_strict_schema(), ["--json-schema={schema}"])
            .env("GROK_MAX_RETRIES", "4")
            // Otherwise grok looks for an unknown session on its maker's servers.
            .env("GROK_SESSION_REGISTRY", "0")
            // A turn summary costs a model call, and only the dashboard shows it.
            .env("GROK_TURN_SUMMARY", "0")
            .prompt(request.prompt_as_text());
        let invocation =
            if request.images().is_empty() { invocation } else { invocation.json_prompt(&request.content_blocks()) };
        Ok((Self, invocation))
    }

    fn stdout(&mut self, line: &str, turn: &mut Turn) {
        if line.starts_with(r#"{"type":"thought""#) {
            turn.progress();
        } else if let Some(event) = turn.parse(line) {
            self.json(&event, turn);
        }
    }

    fn json(&mut self, event: &Value, turn: &mut Turn) {
        match event["type"].text() {
            "text" => turn.text_delta(event["data"].text()),
            "tool_call" => {
                turn.tool_started(event["toolCallId"].text(), event["toolName"].text(), &event["rawInput"].display());
                end_tool(event, turn);
            }
            "tool_call_update" => end_tool(event, turn),
            "thought" => turn.progress(),
            // This counts one model call. The final event, if it comes, has the sum.
            "usage" if event["usage"].is_object() => turn.add_usage(usage(event)),
            "max_turns_reached" => {
                turn.cut_short(Failure::new(FailureKind::CliFailed, "grok reached its limit of turns."));
            }
            "error" => {
                report_usage(event, turn);
                let message = event["message"].text();
                turn.fail(unknown_session(message).unwrap_or_else(|| Failure::classify(message, None)));
                turn.done();
            }
            "end" => {
                turn.session(event["sessionId"].text());
                report_usage(event, turn);
                check_stop_reason(event["stopReason"].text(), turn);
                turn.done();
            }
            _ => {}
        }
    }

    fn stderr(&mut self, line: &str, turn: &mut Turn) {
        if let Some(failure) = line.strip_prefix("Error: ").and_then(unknown_session) {
            turn.fail(failure);
        }
    }
}

/// Some versions look for a session on their maker's servers if they do not have it, and report why that failed.
fn unknown_session(error: &str) -> Option<Failure> {
    let starts = ["Session does not exist", "Failed to restore session", "Failed to authenticate for session restore"];
    let unknown = starts.iter().any(|start| error.starts_with(start));
    unknown.then(|| Failure::new(FailureKind::SessionNotFound, error))
}

fn end_tool(event: &Value, turn: &mut Turn) {
    let (id, status) = (event["toolCallId"].text(), event["status"].text());
    if matches!(status, "completed" | "failed") {
        let output = acp_wire::tool_output(event);
        let exit_code = event["rawOutput"]["exit_code"].as_i64().unwrap_or(0);
        turn.tool_ended(id, status == "completed" && exit_code == 0, &output);
        if status == "failed" && output.starts_with("User cancelled") {
            turn.call_refused(id, "a higher tier");
        }
    }
}

/// grok exits 0 whatever its stop reason, so a failure has to be read from that reason.
fn check_stop_reason(stop_reason: &str, turn: &mut Turn) {
    let (kind, message) = match stop_reason {
        // Early versions spell the reasons in camel case.
        "end_turn" | "EndTurn" => return,
        "cancelled" | "Cancelled" => {
            (FailureKind::Denied, "grok ended the turn at a tool that needs approval.".to_owned())
        }
        other => (FailureKind::CliFailed, format!("grok stopped before the end of its answer ({other}).")),
    };
    if !turn.has_failed() {
        turn.cut_short(Failure::new(kind, &message));
    }
}

fn report_usage(event: &Value, turn: &mut Turn) {
    if event["usage"].is_object() {
        turn.detail("cli_usage", &event["usage"]);
        turn.usage(usage(event));
    }
}

fn usage(event: &Value) -> Usage {
    let usage = &event["usage"];
    let input = ["input_tokens", "cache_read_input_tokens", "cache_creation_input_tokens"];
    let counted = Usage {
        input_tokens: total(input.map(|key| &usage[key])),
        cached_tokens: usage["cache_read_input_tokens"].as_u64(),
        output_tokens: usage["output_tokens"].as_u64(),
        reasoning_tokens: usage["reasoning_tokens"].as_u64(),
        cost_usd: event["total_cost_usd"].as_f64(),
        whole_session: false,
    };
    counted.with_reasoning_counted(usage["total_tokens"].as_u64())
}

#[cfg(test)]
mod tests;
