//! Anthropic's Claude Code, through `claude -p` with JSON lines both ways.

use bridge_sdk::{Adapter, Failure, FailureKind, Invocation, Json, Request, Tier, Turn, Usage, Value, json, total};

struct Claude {
    /// The tier or option that would let a denied tool run.
    allow_with: &'static str,
}
bridge_sdk::export!(Claude);

impl Adapter for Claude {
    fn plan(request: &Request) -> Result<(Self, Invocation), Failure> {
        request.require_uuid()?;
        let read_only = request.tier == Tier::ReadOnly;
        let allow_all = request.flag("dangerously_allow_all") && !read_only;
        let permissions = match (read_only, allow_all) {
            (true, _) => ["--permission-mode", "dontAsk", "--tools=Read,Grep,Glob"],
            (_, true) => ["--permission-mode", "bypassPermissions", "--allowedTools=Bash"],
            _ => ["--permission-mode", "acceptEdits", "--allowedTools=Bash"],
        };
        let session = if request.resume { "--resume={session}" } else { "--session-id={session}" };
        // In a message marked `client_composed`, claude runs no slash command and attaches no `@path`.
        let message = json!({"role": "user", "content": request.full_prompt()});
        let line = json!({"type": "user", "client_composed": true, "message": message});
        let mut invocation = Invocation::new()
            .args(["-p", "--input-format", "stream-json", "--output-format", "stream-json", "--verbose"])
            // With `-p`, claude would run the workspace's hooks and MCP servers unasked. The flags that prevent
            // this also hide CLAUDE.md, so the workspace is given as an added folder, whose CLAUDE.md claude reads.
            .args(["--setting-sources=user", "--strict-mcp-config", "--add-dir={workspace}"])
            .env("CLAUDE_CODE_ADDITIONAL_DIRECTORIES_CLAUDE_MD", "1")
            .args(permissions)
            .args_if(request.confined, ["--settings", r#"{{"sandbox":{{"enabled":false}}}}"#])
            .args_if(request.session.is_some(), [session])
            .args_if(request.model.is_some(), ["--model={model}"])
            .args_if(request.has("effort"), ["--effort={option:effort}"])
            // By default claude retries ten times, even after a 401.
            .env("CLAUDE_CODE_MAX_RETRIES", "4")
            // Without background tasks, claude sends only one result.
            .env("CLAUDE_CODE_DISABLE_BACKGROUND_TASKS", "1")
            .stdin(format!("{line}\n"));
        if request.confined {
            invocation = invocation
                .env("CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC", "1")
                .env("CLAUDE_CODE_DISABLE_AUTO_MEMORY", "1");
        }
        if request.confined && allow_all {
            // Without this, claude does not let root bypass its permissions.
            invocation = invocation.env("IS_SANDBOX", "1");
        }
        Ok((Self { allow_with: if read_only { "a higher tier" } else { "dangerously_allow_all" } }, invocation))
    }

    fn json(&mut self, event: &Value, turn: &mut Turn) {
        let blocks = event["message"]["content"].items();
        match (event["type"].text(), event["subtype"].text()) {
            ("system", "init") => turn.session(event["session_id"].text()),
            ("system", "api_retry") => {
                let message = format!("claude retries after an API error: {}", event["error"].text());
                turn.setback(&Failure::classify(&message, event["error_status"].as_u64()));
            }
            ("system", "permission_denied") => {
                let call = turn.tool_calls().rfind(|call| event["tool_use_id"] == call.id);
                let input = call.map(|call| call.input.clone()).unwrap_or_default();
                turn.refusal(&format!("{} {input}", event["tool_name"].text()), self.allow_with);
            }
            // claude also sends an API error as an assistant message. That is skipped, since the result repeats it.
            ("assistant", _) if event["error"].is_null() => {
                for block in blocks {
                    match block["type"].text() {
                        // What a sub-agent says is a tool's output, not the answer.
                        "text" if event["parent_tool_use_id"].is_null() => turn.text(block["text"].text()),
                        "tool_use" => {
                            turn.tool_started(block["id"].text(), block["name"].text(), &block["input"].display());
                        }
                        _ => {}
                    }
                }
            }
            ("user", _) => {
                for block in blocks.iter().filter(|block| block["type"] == "tool_result") {
                    let output = [block["content"].text(), &block["content"].text_blocks()].concat();
                    turn.tool_ended(block["tool_use_id"].text(), block["is_error"] != true, &output);
                }
            }
            ("result", subtype) => {
                report_usage(event, turn);
                // An API error has the subtype `success`.
                if event["is_error"] != false || subtype != "success" {
                    turn.fail(failure(event));
                } else if !event["result"].text().trim().is_empty() {
                    turn.answer(event["result"].text());
                }
                turn.done();
            }
            _ => {}
        }
    }
}

fn failure(result: &Value) -> Failure {
    let mut reasons = [&result["result"]].into_iter().chain(result["errors"].items()).chain([&result["subtype"]]);
    let message = reasons.find_map(|reason| reason.as_str().filter(|text| !text.is_empty())).unwrap_or_default();
    if result["startup_failure_reason"] == "resume_target_not_found" {
        Failure::new(FailureKind::SessionNotFound, message)
    } else if message.starts_with("You've hit your") {
        // claude reports a subscription's spent allowance as a 429.
        Failure::new(FailureKind::Quota, message)
    } else {
        Failure::classify(message, result["api_error_status"].as_u64())
    }
}

/// Sums the usage by model, because `usage` leaves out sub-agents and `total_cost_usd` includes earlier runs.
fn report_usage(result: &Value, turn: &mut Turn) {
    turn.detail("cli_usage", &result["usage"]);
    for model in result["model_usage_since_last_result"].as_object().into_iter().flat_map(|models| models.values()) {
        let input = ["inputTokens", "cacheReadInputTokens", "cacheCreationInputTokens"];
        turn.add_usage(Usage {
            input_tokens: total(input.map(|key| &model[key])),
            cached_tokens: model["cacheReadInputTokens"].as_u64(),
            output_tokens: model["outputTokens"].as_u64(),
            reasoning_tokens: model["thinkingTokens"].as_u64(),
            cost_usd: model["costUSD"].as_f64(),
            whole_session: false,
        });
    }
}

#[cfg(test)]
mod tests;
