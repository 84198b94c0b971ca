//! opencode, through `opencode run --format json`.

use bridge_sdk::{
    Adapter, Ending, Failure, FailureKind, Invocation, Json, Outcome, Request, Tier, Turn, Usage, Value, total,
};

/// opencode silently obeys a `Retry-After` of any length. The host stops it after this long.
const LONGEST_RETRY_MS: u32 = 90_000;
/// opencode has no final event, and another step may follow one that looks like the last. The host stops opencode
/// after this much silence.
const LONGEST_LINGER_MS: u32 = 60_000;

#[derive(Default)]
struct Opencode {
    /// The latest step ended the conversation.
    ended: bool,
    /// A tool was denied in this step. opencode takes no further step after that.
    denied: bool,
    /// The latest step has given text, and has neither finished nor called a tool.
    answered: bool,
    /// The log has shown a retry since the latest step began.
    retry_logged: bool,
}
bridge_sdk::export!(Opencode);

impl Adapter for Opencode {
    fn plan(request: &Request) -> Result<(Self, Invocation), Failure> {
        // An empty title saves a model call. The log is printed because retries are reported nowhere else.
        let mut invocation = Invocation::new()
            .args(["run", "--format=json", "--title=", "--print-logs", "--log-level=ERROR"])
            .args_if(request.resume, ["--session={session}"])
            .args_if(request.model.is_some(), ["--model={model}"])
            .args_if(request.has("effort"), ["--variant={option:effort}"])
            .args_per_image(request, ["--file={image}"])
            .args_if(request.flag("dangerously_allow_all"), ["--auto"])
            .env("OPENCODE_DISABLE_AUTOUPDATE", "1")
            .stdin(request.full_prompt());
        let mut config = Vec::new();
        if request.tier == Tier::ReadOnly {
            // opencode's `plan` agent still has a shell, so the tools are denied by name instead.
            invocation = invocation.env("OPENCODE_PERMISSION", r#"{{"bash":"deny","edit":"deny"}}"#);
        }
        if !request.flag("approve_project") {
            invocation = invocation.env("OPENCODE_DISABLE_PROJECT_CONFIG", "1");
            config.push(project_instructions(&request.workspace));
        }
        if request.confined {
            // The database's name depends on the release channel unless it is given. Snapshots are off
            // because they would not outlast the run.
            invocation = invocation
                .env("OPENCODE_DB", "{folder:data}/opencode.db")
                .env("OPENCODE_DISABLE_MODELS_FETCH", "1")
                .env("OPENCODE_DISABLE_LSP_DOWNLOAD", "1");
            config.push(r#""snapshot":false"#.to_owned());
        }
        Ok((Self::default(), invocation.env("OPENCODE_CONFIG_CONTENT", &["{{", &config.join(","), "}}"].concat())))
    }

    fn stdout(&mut self, line: &str, turn: &mut Turn) {
        if let Some(event) = turn.parse(line) {
            self.json(&event, turn);
        }
        if self.ended {
            turn.done_after(LONGEST_LINGER_MS);
        }
    }

    fn json(&mut self, event: &Value, turn: &mut Turn) {
        let part = &event["part"];
        turn.session(event["sessionID"].text());
        match event["type"].text() {
            "step_start" => {
                // Version 1 starts a step once the model replies. Version 2 starts one for each attempt, and may
                // report that after the attempt's error.
                if self.retry_logged {
                    turn.progress();
                }
                *self = Self::default();
            }
            "text" if part["synthetic"] != true && !self.denied => {
                self.answered |= !part["text"].text().trim().is_empty();
                turn.text(part["text"].text());
            }
            "reasoning" => turn.progress(),
            "tool_use" => self.report_tool(part, turn),
            "step_finish" => self.finish_step(part, turn),
            "retry" => note_retry(&failure(&event["error"]), turn),
            "error" if is_abort(&event["error"]) => turn.cut_short(failure(&event["error"])),
            "error" => turn.fail(failure(&event["error"])),
            _ => {}
        }
    }

    fn stderr(&mut self, line: &str, turn: &mut Turn) {
        if line.ends_with("Session not found") && !line.starts_with("timestamp=") {
            turn.fail(Failure::new(FailureKind::SessionNotFound, "opencode has no such session."));
        } else if let Some((fields, error)) = line.split_once(" error.error=")
            && ["message=\"stream error\"", " small=false", " mode=primary"].iter().all(|it| fields.contains(it))
        {
            self.retry_logged = true;
            note_retry(&Failure::classify(error.trim_matches('"'), None), turn);
        }
    }

    fn finish(self, mut turn: Turn, ending: &Ending) -> Outcome {
        // opencode may exit before it has written the last `step_finish`.
        if self.ended || self.answered && ending.exited_cleanly() {
            turn.complete();
        }
        turn.outcome(ending)
    }
}

impl Opencode {
    /// opencode reports a call only after it has ended.
    fn report_tool(&mut self, part: &Value, turn: &mut Turn) {
        let id = part["callID"].as_str().unwrap_or(part["id"].text());
        let (name, state) = (part["tool"].text(), &part["state"]);
        let (input, error) = (state["input"].display(), state["error"].text());
        let exit_code = state["metadata"]["exit"].as_i64().or(state["metadata"]["metadata"]["exit"].as_i64());
        let succeeded = state["status"] == "completed" && exit_code.unwrap_or(0) == 0;
        self.answered = false;
        turn.tool_started(id, name, &input);
        turn.tool_ended(id, succeeded, &[state["output"].text(), error].concat());
        if error.starts_with("The user rejected permission") {
            self.denied = true;
            turn.refusal(&format!("{name} {input}"), "dangerously_allow_all");
        } else if error.starts_with("The user has specified a rule") {
            turn.refusal(&format!("{name} {input}"), "a higher tier, or `permission` in opencode.json");
        }
    }

    fn finish_step(&mut self, part: &Value, turn: &mut Turn) {
        let (tokens, reason) = (&part["tokens"], part["reason"].text());
        turn.detail("cli_usage", tokens);
        let input = [&tokens["input"], &tokens["cache"]["read"], &tokens["cache"]["write"]];
        // Earlier versions count reasoning in the output too, which then adds up to the total without it.
        let counted_once = tokens["total"].as_u64() == total(input.into_iter().chain([&tokens["output"]]));
        let output = [&tokens["output"]].into_iter().chain((!counted_once).then_some(&tokens["reasoning"]));
        turn.add_usage(Usage {
            input_tokens: total(input),
            cached_tokens: tokens["cache"]["read"].as_u64(),
            output_tokens: total(output),
            reasoning_tokens: tokens["reasoning"].as_u64(),
            cost_usd: part["cost"].as_f64(),
            whole_session: false,
        });
        match reason {
            "stop" | "tool-calls" => turn.recover(),
            "length" => turn.cut_short(Failure::new(FailureKind::BadOutput, "The model ran out of output tokens.")),
            "content-filter" | "error" if !turn.has_failed() => {
                turn.cut_short(Failure::new(
                    FailureKind::CliFailed,
                    &format!("The provider ended the answer: {reason}."),
                ));
            }
            _ => {}
        }
        self.answered = false;
        self.ended = self.denied || reason != "tool-calls";
    }
}

/// Without the project's config, opencode would not read its AGENTS.md either.
fn project_instructions(workspace: &str) -> String {
    let path = Value::from(format!("{workspace}/AGENTS.md")).to_string();
    // A brace would open a slot for the host, and `{file:…}` for opencode.
    format!(r#""instructions":[{}]"#, path.replace('{', "\\u007b").replace('}', "\\u007d"))
}

fn note_retry(failure: &Failure, turn: &mut Turn) {
    turn.setback(failure);
    if failure.is(FailureKind::RateLimit) || failure.is(FailureKind::Quota) {
        turn.done_after(LONGEST_RETRY_MS);
    }
}

/// A signal ends version 2's own server first, so its client reports a broken transport.
fn is_abort(error: &Value) -> bool {
    error["name"] == "MessageAbortedError"
        || error["type"] == "aborted"
        || error["type"] == "unknown" && error["message"].text().starts_with("Transport: ")
}

/// Version 1 gives an error a `name` and `data`. Version 2 gives it a `type`, with its other fields beside that.
fn failure(error: &Value) -> Failure {
    let (name, data) = (error["name"].as_str().unwrap_or(error["type"].text()), &error["data"]);
    let message = data["message"].as_str().or(error["message"].as_str()).unwrap_or(name);
    let body = data["responseBody"].display() + &error["response"]["body"].display();
    let classified = Failure::classify(message, data["statusCode"].as_u64().or(error["status"].as_u64()));
    let kind = match name {
        _ if body.contains("UsageLimitError") || body.contains("CreditsError") => FailureKind::Quota,
        _ if classified.is(FailureKind::Quota) => FailureKind::Quota,
        "ProviderAuthError" | "provider.auth" => FailureKind::Auth,
        "provider.rate-limit" => FailureKind::RateLimit,
        // The other limits are those of a plan or a budget, such as `provider.free-limit`.
        _ if name == "provider.quota" || name.starts_with("provider.") && name.ends_with("-limit") => {
            FailureKind::Quota
        }
        _ => return classified,
    };
    Failure::new(kind, message)
}

#[cfg(test)]
mod tests;
