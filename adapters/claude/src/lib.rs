//! Anthropic's Claude Code, through `claude -p` with JSON lines both ways.

use bridge_sdk::{Adapter, Failure, FailureKind, Invocation, Json, Request, Tier, Turn, Usage, Value, json, total};

/// From this version on, the totals of a resumed session include its earlier runs.
const RESTORES_TOTALS: [u64; 3] = [2, 1, 277];
/// The values of `terminal_reason` that leave a turn unfinished, though its result may be marked as a success.
const UNFINISHED: &[&str] = &[
    "aborted_streaming",
    "aborted_tools",
    "api_error",
    "blocking_limit",
    "hook_stopped",
    "image_error",
    "max_turns",
    "model_error",
    "prompt_too_long",
    "rapid_refill_breaker",
    "tool_deferred",
];

#[derive(Default)]
struct Claude {
    /// The tier or option that would let a denied tool run.
    allow_with: &'static str,
    restores_totals: bool,
    /// The subscription's allowance is spent. Retries then say only `rate_limit`.
    allowance_spent: bool,
    /// The API error that claude sent in the place of its latest message.
    api_error: Option<Failure>,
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
        let message = json!({"role": "user", "content": content(request)});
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
            // claude makes the schema a tool's input, which must be an object.
            .args_if(request.output_schema()["type"] == "object", ["--json-schema={schema}"])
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
        let allow_with = if read_only { "a higher tier" } else { "dangerously_allow_all" };
        Ok((Self { allow_with, ..Self::default() }, invocation))
    }

    fn json(&mut self, event: &Value, turn: &mut Turn) {
        let blocks = event["message"]["content"].items();
        match (event["type"].text(), event["subtype"].text()) {
            ("system", "init") => {
                turn.session(event["session_id"].text());
                let version = event["claude_code_version"].text().split('.');
                self.restores_totals = version.map_while(|part| part.parse::<u64>().ok()).ge(RESTORES_TOTALS);
            }
            ("system", "api_retry") => {
                let status = event["error_status"].as_u64();
                let detail = status.map(|status| format!(" (HTTP {status})")).unwrap_or_default();
                let message = format!("claude retries after an API error: {}{detail}", event["error"].text());
                turn.setback(&self.classify(&message, event["error"].text(), status));
            }
            ("rate_limit_event", _) => {
                let limit = &event["rate_limit_info"];
                let goes_on = limit["isUsingOverage"] == true || limit["overageStatus"].text().starts_with("allowed");
                self.allowance_spent = limit["status"] == "rejected" && !goes_on;
                if self.allowance_spent {
                    let message = format!("claude has reached its usage limit {}", limit["rateLimitType"].text());
                    turn.setback(&Failure::new(FailureKind::Quota, &message));
                }
            }
            ("system", "permission_denied") => {
                let call = turn.tool_calls().rfind(|call| event["tool_use_id"] == call.id);
                let input = call.map(|call| call.input.clone()).unwrap_or_default();
                turn.refusal(&format!("{} {input}", event["tool_name"].text()), self.allow_with);
            }
            // claude sends an API error as an assistant message, which is no answer.
            ("assistant", _) if !event["error"].is_null() => {
                let text = event["message"]["content"].text_blocks();
                let failure = self.classify(&text, event["error"].text(), event["api_error_status"].as_u64());
                turn.setback(&failure);
                if event["parent_tool_use_id"].is_null() {
                    self.api_error = Some(failure);
                }
            }
            ("assistant", _) => {
                turn.progress();
                self.api_error.take_if(|_| event["parent_tool_use_id"].is_null());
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
            ("result", _) => {
                self.report_usage(event, turn);
                self.conclude(event, turn);
                turn.done();
            }
            _ => {}
        }
    }
}

impl Claude {
    fn conclude(&mut self, result: &Value, turn: &mut Turn) {
        let (text, subtype) = (result["result"].text(), result["subtype"].text());
        let mut reasons = [&result["result"]].into_iter().chain(result["errors"].items()).map(Json::text);
        let message = reasons.find(|text| !text.is_empty()).unwrap_or(subtype);
        let ending = result["terminal_reason"].text();
        // An API error has the subtype `success`.
        let failed = result["is_error"] != false || subtype != "success";
        if result["startup_failure_reason"] == "resume_target_not_found" {
            turn.fail(Failure::new(FailureKind::SessionNotFound, message));
        } else if ending.starts_with("aborted") {
            turn.cut_short(Failure::new(FailureKind::CliFailed, &format!("claude's turn was aborted ({ending}).")));
        } else if failed {
            let stated = self.classify(message, "", result["api_error_status"].as_u64());
            let better = self.api_error.take().filter(|_| stated.is(FailureKind::CliFailed));
            match better.filter(|error| message == subtype || !error.is(FailureKind::CliFailed)) {
                Some(error) => turn.fail(error),
                None if subtype == "error_during_execution" && stated.is(FailureKind::CliFailed) => {
                    turn.cut_short(stated);
                }
                None => turn.fail(stated),
            }
        } else if let Some(error) = self.api_error.take().or_else(|| notice(result)) {
            turn.fail(error);
        } else {
            if !text.trim().is_empty() {
                turn.answer(text);
            }
            unfinished(result["stop_reason"].text(), ending).into_iter().for_each(|it| turn.cut_short(it));
        }
    }

    /// `category` is claude's own name for the error, if it gave one.
    fn classify(&self, message: &str, category: &str, status: Option<u64>) -> Failure {
        let classified = Failure::classify(message, status);
        let limited = category == "rate_limit" || classified.is(FailureKind::RateLimit);
        // claude reports a subscription's spent allowance as a 429.
        let spent = ["You've hit your", "You’ve hit your", "You've reached your", "You're out of"];
        let kind = match category {
            _ if spent.iter().any(|start| message.starts_with(start)) => FailureKind::Quota,
            _ if limited && self.allowance_spent => FailureKind::Quota,
            "billing_error" => FailureKind::Quota,
            _ if !classified.is(FailureKind::CliFailed) => return classified,
            "authentication_failed" | "oauth_org_not_allowed" | "cloud_credential_error" => FailureKind::Auth,
            "rate_limit" => FailureKind::RateLimit,
            _ => FailureKind::CliFailed,
        };
        Failure::new(kind, message)
    }

    /// Sums the usage by model if claude gives that, because `usage` leaves out sub-agents.
    fn report_usage(&self, result: &Value, turn: &mut Turn) {
        let (usage, this_run) = (&result["usage"], result["model_usage_since_last_result"].as_object());
        turn.detail("cli_usage", usage);
        let Some(models) = this_run.or(result["modelUsage"].as_object().filter(|models| !models.is_empty())) else {
            if usage.is_object() {
                let input = ["input_tokens", "cache_read_input_tokens", "cache_creation_input_tokens"];
                turn.usage(Usage {
                    input_tokens: total(input.map(|key| &usage[key])),
                    cached_tokens: usage["cache_read_input_tokens"].as_u64(),
                    output_tokens: usage["output_tokens"].as_u64(),
                    reasoning_tokens: usage["output_tokens_details"]["thinking_tokens"].as_u64(),
                    cost_usd: result["total_cost_usd"].as_f64().filter(|_| !self.restores_totals),
                    whole_session: false,
                });
            }
            return;
        };
        for model in models.values() {
            let input = ["inputTokens", "cacheReadInputTokens", "cacheCreationInputTokens"];
            turn.add_usage(Usage {
                input_tokens: total(input.map(|key| &model[key])),
                cached_tokens: model["cacheReadInputTokens"].as_u64(),
                output_tokens: model["outputTokens"].as_u64(),
                reasoning_tokens: model["thinkingTokens"].as_u64(),
                cost_usd: model["costUSD"].as_f64(),
                whole_session: this_run.is_none() && self.restores_totals,
            });
        }
    }
}

fn content(request: &Request) -> Value {
    let image = |it: &Value| json!({"type": "image", "source": {"type": "base64", "media_type": it["type"], "data": it["data"]}});
    match &request.images()[..] {
        [] => request.full_prompt().into(),
        images => images.iter().map(image).chain([json!({"type": "text", "text": request.full_prompt()})]).collect(),
    }
}

/// Earlier versions give a notice of their own as a successful result, for which the model wrote nothing.
fn notice(result: &Value) -> Option<Failure> {
    let from_model = result["usage"]["output_tokens"].as_u64() > Some(0);
    Failure::from_notice(result["result"].text()).filter(|_| !from_model)
}

fn unfinished(stop_reason: &str, terminal_reason: &str) -> Option<Failure> {
    let (kind, message) = match stop_reason {
        "max_tokens" | "model_context_window_exceeded" => {
            (FailureKind::BadOutput, "The model ran out of tokens.".into())
        }
        "refusal" => (FailureKind::Denied, "The model refused to go on.".into()),
        _ if UNFINISHED.contains(&terminal_reason) => {
            (FailureKind::CliFailed, format!("claude stopped before the end of its turn ({terminal_reason})."))
        }
        _ => return None,
    };
    Some(Failure::new(kind, &message))
}

#[cfg(test)]
mod tests;
