//! GitHub's Copilot CLI, through `copilot --output-format json`.

use bridge_sdk::{
    Adapter, Ending, Failure, FailureKind, Invocation, Json, Outcome, Request, Tier, Turn, Usage, Value, parse_line,
};

#[derive(Default)]
struct Copilot {
    /// The exit code in the final event, if it is not 0.
    failed_with: Option<i32>,
    /// The latest turn was aborted. copilot may still report the exit code 0.
    aborted: bool,
}
bridge_sdk::export!(Copilot);

impl Adapter for Copilot {
    const SKIP: &'static [&'static str] =
        &[r#"{"type":"user.message""#, r#"{"type":"tool.execution_partial_result""#, r#"{"type":"tool.shell_output""#];

    fn plan(request: &Request) -> Result<(Self, Invocation), Failure> {
        // A resume does not use `--session-id`, which creates the session if copilot does not know it.
        let session = if request.resume { "--resume={session}" } else { "--session-id={session}" };
        let mut invocation = Invocation::new()
            .args(["--output-format", "json", "--no-auto-update", "--allow-all-tools"])
            .args(["--usage-output-file", "{output-file}"])
            .args_if(request.session.is_some(), [session])
            .args_if(request.tier == Tier::ReadOnly, ["--available-tools=view,grep,glob"])
            .args_if(request.flag("dangerously_allow_all"), ["--allow-all"])
            .args_if(request.model.is_some(), ["--model", "{model}"])
            .args_per_image(request, ["--attachment", "{image}"])
            .args_if(request.has("effort"), ["--reasoning-effort", "{option:effort}"])
            .args_if(request.has("max_ai_credits"), ["--max-ai-credits", "{option:max_ai_credits}"])
            .stdin(request.full_prompt());
        if request.confined {
            // copilot finds its code where it was unpacked, and the agent's tools get a cache that they can write.
            invocation =
                invocation.env("COPILOT_PKG_CACHE_HOME", "{folder:cache}").env("XDG_CACHE_HOME", "{tmp}/cache");
        }
        Ok((Self::default(), invocation))
    }

    fn stdout(&mut self, line: &str, turn: &mut Turn) {
        if line.starts_with(r#"{"type":"assistant.reasoning"#) {
            turn.progress();
        } else if let Some(event) = turn.parse(line) {
            self.json(&event, turn);
        }
    }

    fn json(&mut self, event: &Value, turn: &mut Turn) {
        let data = &event["data"];
        // What a sub-agent says is a tool's output, not the answer.
        let from_main_agent = event["agentId"].is_null() && data["parentToolCallId"].is_null();
        if data["quotaSnapshots"].is_object() {
            turn.detail("quota_snapshots", &data["quotaSnapshots"]);
        }
        match event["type"].text() {
            "assistant.message_delta" if from_main_agent => turn.text_delta(data["deltaContent"].text()),
            "assistant.message" if from_main_agent => {
                // A message that is not blank shows that copilot went on after an error. One that was still on its
                // way does not undo an abort.
                if !self.aborted && !data["content"].text().trim().is_empty() {
                    turn.recover();
                }
                turn.text(data["content"].text());
            }
            "assistant.turn_start" if from_main_agent => self.aborted = false,
            "assistant.reasoning" | "assistant.reasoning_delta" => turn.progress(),
            "assistant.idle" | "session.idle" if from_main_agent && data["aborted"] == true && !turn.has_failed() => {
                turn.cut_short(Failure::new(FailureKind::CliFailed, "copilot's turn was aborted."));
            }
            "abort" if from_main_agent => {
                self.aborted = true;
                let message =
                    format!("copilot's turn was aborted ({}).", data["reason"].as_str().unwrap_or("no reason"));
                turn.cut_short(Failure::new(FailureKind::CliFailed, &message));
            }
            "tool.execution_start" => {
                let input = data["arguments"].display();
                turn.tool_started(data["toolCallId"].text(), data["toolName"].text(), &input);
            }
            "tool.execution_complete" => end_tool(data, turn),
            "session.warning" => turn.warning(data["message"].text()),
            "model.call_failure" => turn.setback(&failure(data, "errorMessage")),
            "session.error" if from_main_agent => turn.fail(failure(data, "message")),
            "session.error" => turn.setback(&failure(data, "message")),
            "result" => {
                turn.session(event["sessionId"].text());
                turn.detail("cli_usage", &event["usage"]);
                self.failed_with = event["exitCode"].as_i64().filter(|code| *code != 0).map(|code| code as i32);
                turn.done();
            }
            _ => {}
        }
    }

    fn stderr(&mut self, line: &str, turn: &mut Turn) {
        if line.starts_with("Error: No session") {
            turn.fail(Failure::new(FailureKind::SessionNotFound, line));
        }
    }

    fn finish(self, mut turn: Turn, ending: &Ending) -> Outcome {
        // The stream has no token counts. The file has them by model, for the whole session.
        let report = ending.output_file.as_deref().and_then(parse_line).unwrap_or_default();
        for model in report["modelMetrics"].as_object().into_iter().flat_map(|models| models.values()) {
            let usage = &model["usage"];
            turn.add_usage(Usage {
                input_tokens: usage["inputTokens"].as_u64(),
                cached_tokens: usage["cacheReadTokens"].as_u64(),
                output_tokens: usage["outputTokens"].as_u64(),
                reasoning_tokens: usage["reasoningTokens"].as_u64(),
                cost_usd: None,
                whole_session: true,
            });
        }
        match self.failed_with.filter(|_| ending.stopped.is_none() || ending.stopped_when_done()) {
            Some(code) => turn.outcome(&Ending { exit_code: Some(code), stopped: None, ..ending.clone() }),
            None => turn.outcome(ending),
        }
    }
}

fn end_tool(data: &Value, turn: &mut Turn) {
    let (id, error) = (data["toolCallId"].text(), &data["error"]);
    let exit_code = data["shellExecution"]["exitCode"].as_i64().unwrap_or(0);
    let output = [data["result"]["content"].text(), error["message"].text()].concat();
    turn.tool_ended(id, data["success"] == true && exit_code == 0, &output);
    if error["code"] == "denied" {
        turn.call_refused(id, "dangerously_allow_all");
    }
}

fn failure(data: &Value, message_key: &str) -> Failure {
    let message = data[message_key].as_str().unwrap_or(data["errorCode"].text());
    let classified = Failure::classify(message, data["statusCode"].as_u64());
    match data["errorType"].text() {
        "quota" => Failure::new(FailureKind::Quota, message),
        "authentication" => Failure::new(FailureKind::Auth, message),
        "rate_limit" if !classified.is(FailureKind::Quota) => Failure::new(FailureKind::RateLimit, message),
        _ => classified,
    }
}

#[cfg(test)]
mod tests;
