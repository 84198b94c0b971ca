//! The pi coding agent, through `pi --mode json`.

use bridge_sdk::{Adapter, Failure, FailureKind, Invocation, Json, Request, Tier, Turn, Usage, Value, total};

struct Pi;
bridge_sdk::export!(Pi);

impl Adapter for Pi {
    /// These events repeat the content of others, and some hold the whole conversation.
    const SKIP: &'static [&'static str] = &[
        r#"{"type":"agent_end""#,
        r#"{"type":"turn_end""#,
        r#"{"type":"message_start""#,
        r#"{"type":"message_end","message":{"role":"user""#,
        r#"{"type":"tool_execution_update""#,
    ];

    fn plan(request: &Request) -> Result<(Self, Invocation), Failure> {
        let names_a_file = |id: &str| id.ends_with(".jsonl") || id.contains(['/', '\\']);
        if request.resumed().is_some_and(names_a_file) {
            let message = "pi would read this session id as the name of a file.";
            return Err(Failure::new(FailureKind::SessionNotFound, message));
        }
        // A resume does not use `--session-id`, which creates the session if pi does not know it.
        let session = if request.resume { "--session" } else { "--session-id" };
        let project = if request.flag("approve_project") { "--approve" } else { "--no-approve" };
        let effort = if request.option("effort") == "none" { "off" } else { "{option:effort}" };
        let invocation = Invocation::new()
            .args(["--mode", "json", "-p", project])
            .args_if(!request.flag("enable_extensions"), ["--no-extensions"])
            .args_if(request.tier == Tier::ReadOnly, ["--tools", "read,grep,find,ls", "--no-mcp"])
            // A session keeps the tools of its last turn, which may have been read-only.
            .args_if(request.tier != Tier::ReadOnly && request.resume, ["--tools", "+bash,+edit,+write"])
            .args_if(request.session.is_some(), [session, "{session}"])
            .args_if(request.model.is_some(), ["--model", "{model}"])
            .args_if(request.has("effort"), ["--thinking", effort])
            .args_per_image(request, ["@{image}"])
            .stdin(request.full_prompt());
        Ok((Self, invocation))
    }

    fn json(&mut self, event: &Value, turn: &mut Turn) {
        let (call, update) = (event["toolCallId"].text(), &event["assistantMessageEvent"]);
        match event["type"].text() {
            "session" => turn.session(event["id"].text()),
            "message_update" if update["type"] == "text_delta" => turn.text_delta(update["delta"].text()),
            "message_update" if update["type"].text().ends_with("_delta") => turn.progress(),
            "message_end" if event["message"]["role"] == "assistant" => end_message(&event["message"], turn),
            "tool_execution_start" => {
                turn.tool_started(call, event["toolName"].text(), &event["args"].display());
            }
            "tool_execution_end" => {
                let output = event["result"]["content"].text_blocks();
                turn.tool_ended(call, event["isError"] != true, &output);
            }
            "auto_retry_start" => turn.setback(&Failure::classify(event["errorMessage"].text(), None)),
            "agent_settled" => {
                if event["aborted"] == true && !turn.has_failed() {
                    turn.cut_short(Failure::new(FailureKind::CliFailed, "pi aborted the turn."));
                }
                turn.done();
            }
            _ => {}
        }
    }

    fn stderr(&mut self, line: &str, turn: &mut Turn) {
        if line.starts_with("No session found matching") || line.starts_with("Session found in different project") {
            turn.fail(Failure::new(FailureKind::SessionNotFound, line));
        }
    }
}

/// pi exits 0 after an API error, so the stop reason of the last message decides whether the run failed.
fn end_message(message: &Value, turn: &mut Turn) {
    turn.text(&message["content"].text_blocks());
    turn.detail("cli_usage", &message["usage"]);
    turn.add_usage(usage(&message["usage"]));
    turn.recover();
    match message["stopReason"].text() {
        "error" => turn.fail(Failure::classify(message["errorMessage"].text(), None)),
        "aborted" => turn.cut_short(Failure::new(FailureKind::CliFailed, "pi aborted the turn.")),
        "length" => turn.cut_short(Failure::new(FailureKind::BadOutput, "The model ran out of output tokens.")),
        _ => {}
    }
}

fn usage(usage: &Value) -> Usage {
    Usage {
        input_tokens: total(["input", "cacheRead", "cacheWrite"].map(|part| &usage[part])),
        cached_tokens: usage["cacheRead"].as_u64(),
        output_tokens: usage["output"].as_u64(),
        reasoning_tokens: usage["reasoning"].as_u64(),
        // pi writes 0 for a model whose price it does not know.
        cost_usd: usage["cost"]["total"].as_f64().filter(|cost| *cost > 0.0),
        whole_session: false,
    }
}

#[cfg(test)]
mod tests;
