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
    /// The rate limit or quota error for which opencode is waiting to retry.
    limited: Option<Failure>,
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
                *self = Self::default();
                turn.recover();
            }
            "text" if part["synthetic"] != true && !self.denied => turn.text(part["text"].text()),
            "tool_use" => self.report_tool(part, turn),
            "step_finish" => self.finish_step(part, turn),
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
            let failure = Failure::classify(error.trim_matches('"'), None);
            turn.setback(&failure);
            if failure.is(FailureKind::RateLimit) || failure.is(FailureKind::Quota) {
                self.limited = Some(failure);
                turn.done_after(LONGEST_RETRY_MS);
            }
        }
    }

    fn finish(self, mut turn: Turn, ending: &Ending) -> Outcome {
        if self.ended {
            turn.complete();
        } else if let Some(failure) = self.limited.filter(|_| !turn.has_failed()) {
            turn.fail(failure);
        }
        turn.outcome(ending)
    }
}

impl Opencode {
    /// opencode reports a call only after it has ended.
    fn report_tool(&mut self, part: &Value, turn: &mut Turn) {
        let (id, name, state) = (part["callID"].text(), part["tool"].text(), &part["state"]);
        let (input, error) = (state["input"].display(), state["error"].text());
        let succeeded = state["status"] == "completed" && state["metadata"]["exit"].as_i64().unwrap_or(0) == 0;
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
        turn.add_usage(Usage {
            input_tokens: total([&tokens["input"], &tokens["cache"]["read"], &tokens["cache"]["write"]]),
            cached_tokens: tokens["cache"]["read"].as_u64(),
            output_tokens: total([&tokens["output"], &tokens["reasoning"]]),
            reasoning_tokens: tokens["reasoning"].as_u64(),
            cost_usd: part["cost"].as_f64(),
            whole_session: false,
        });
        match reason {
            "length" => turn.fail(Failure::new(FailureKind::BadOutput, "The model ran out of output tokens.")),
            "content-filter" | "error" if !turn.has_failed() => {
                turn.fail(Failure::new(FailureKind::CliFailed, &format!("The provider ended the answer: {reason}.")));
            }
            _ => {}
        }
        self.ended = self.denied || reason != "tool-calls";
    }
}

/// Without the project's config, opencode would not read its AGENTS.md either.
fn project_instructions(workspace: &str) -> String {
    let path = Value::from(format!("{workspace}/AGENTS.md")).to_string();
    // A brace would open a slot for the host, and `{file:…}` for opencode.
    format!(r#""instructions":[{}]"#, path.replace('{', "\\u007b").replace('}', "\\u007d"))
}

fn failure(error: &Value) -> Failure {
    let data = &error["data"];
    let message = data["message"].as_str().unwrap_or(error["name"].text());
    match error["name"].text() {
        "ProviderAuthError" => Failure::new(FailureKind::Auth, message),
        _ if data["responseBody"].text().contains("UsageLimitError") => Failure::new(FailureKind::Quota, message),
        _ => Failure::classify(message, data["statusCode"].as_u64()),
    }
}

#[cfg(test)]
mod tests;
