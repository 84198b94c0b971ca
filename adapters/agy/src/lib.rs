//! Google's Antigravity CLI, 1.1.15 and newer, through its `stream-json` formats. Written from
//! published descriptions, and not run against the real program.
//!
//! agy can wait for ever on background tasks after it has answered. So the prompt asks for a
//! marker at the end of the last reply, and a marked reply followed by silence ends the run too.

use std::mem::take;

use bridge_sdk::bindings::{ToolCall, ToolState};
use bridge_sdk::{
    Adapter, Ending, Failure, FailureKind, Invocation, Json, MAX_ANSWER_BYTES, Outcome, Request, Tier, Turn, Usage,
    Value, cut, json, parse_line, total,
};

const MARKER_START: &str = "AGY_RUN_COMPLETE_";
const TIMED_OUT: &str = "agy reached its own time-out.";
const ALLOW_WITH: &str = "dangerously_allow_all, or permissions.allow in agy's settings.json";

#[derive(Default)]
struct Agy {
    marker: String,
    stability_ms: u32,
    resumed: Option<String>,
    /// The reply being written. It is held back until it is complete, so that no part of a marker is shown.
    reply: String,
    reply_step: Option<u64>,
    /// The latest reply ended with the marker, and no work began after it.
    marked: bool,
    steps_had_usage: bool,
    /// The latest step whose usage was counted, in case its last update comes twice.
    counted_step: Option<u64>,
    result: Option<Value>,
    /// stderr and stdout arrive in no fixed order, so notices from stderr are kept until the run ends.
    denial_notice: Option<String>,
    error_notice: Option<Failure>,
    timed_out: bool,
}
bridge_sdk::export!(Agy);

impl Adapter for Agy {
    fn plan(request: &Request) -> Result<(Self, Invocation), Failure> {
        let allow_all = request.flag("dangerously_allow_all");
        if allow_all && request.tier == Tier::ReadOnly && !request.confined {
            let message = "With dangerously_allow_all and no jail, nothing would keep agy read-only.";
            return Err(Failure::new(FailureKind::InvalidInput, message));
        }
        let marker = format!("{MARKER_START}{}", request.nonce);
        // The marker is in mid-sentence, so a reply that echoes the prompt does not end with it.
        let content = format!(
            "{}\n\nWhen all the work is done, end your last reply with a line that holds only \
             {marker} and do not write that line while you still wait for anything.",
            request.full_prompt()
        );
        let invocation = Invocation::new()
            .args(["--input-format", "stream-json", "--output-format", "stream-json"])
            .args(["--add-dir", "{workspace}", "--disable-slash-commands"])
            .args(["--print-timeout", "{timeout-seconds}s", "--log-file", "{tmp}/agy.log"])
            .args_if(request.resume, ["--conversation", "{session}"])
            .args_if(request.model.is_some(), ["--model", "{model}"])
            .args_if(request.has("effort"), ["--effort", "{option:effort}"])
            .args_if(request.option("sandbox") != false && !request.confined, ["--sandbox"])
            .args_if(allow_all, ["--dangerously-skip-permissions"])
            .stdin(format!("{}\n", json!({"event": "user", "message": {"content": content}})));
        let seconds = request.setting("completion_stability_seconds").as_f64();
        let agy = Self {
            marker,
            stability_ms: (seconds.unwrap_or(150.0) * 1000.0) as u32,
            resumed: request.resumed().map(str::to_owned),
            ..Self::default()
        };
        Ok((agy, invocation))
    }

    fn stdout(&mut self, line: &str, turn: &mut Turn) {
        if !line.trim_start().starts_with('{') {
            turn.parse(&strip_markers(line));
        } else if let Some(event) = turn.parse(line) {
            self.json(&event, turn);
        }
        if self.marked && self.result.is_none() {
            turn.done_after(self.stability_ms);
        }
    }

    fn json(&mut self, event: &Value, turn: &mut Turn) {
        let kind = event["event"].text();
        let body = &event[kind];
        self.report_conversation(event["conversation_id"].text(), turn);
        self.report_conversation(body["conversation_id"].text(), turn);
        match kind {
            "step_update" => self.step(body, turn),
            "result" => {
                self.result = Some(body.clone());
                turn.done();
            }
            _ => {}
        }
    }

    fn stderr(&mut self, line: &str, _turn: &mut Turn) {
        let line = strip_markers(&cut(line, 4000));
        if line.starts_with("[agy] print timeout") {
            self.timed_out = true;
        } else if let Some(report) = line.strip_prefix("AGY_ERROR:") {
            let status = parse_line(report).and_then(|report| report["error_code"].as_u64());
            self.error_notice = Some(Failure::classify(report, status));
        } else if line.contains("auto-denied") {
            self.denial_notice = Some(line);
        }
    }

    fn finish(mut self, mut turn: Turn, ending: &Ending) -> Outcome {
        // A stream cut in mid-marker must not show the part of the marker that arrived.
        let partial = (1..MARKER_START.len()).rfind(|&end| self.reply.ends_with(&MARKER_START[..end]));
        self.reply.truncate(self.reply.len() - partial.unwrap_or(0));
        turn.text(&strip_markers(&self.reply));
        match self.result.take() {
            Some(result) => self.conclude(&result, &mut turn),
            None if self.marked && ending.stopped_when_done() => turn.complete(),
            None if self.timed_out => turn.fail(self.time_out()),
            None => self.error_notice.into_iter().for_each(|error| turn.fail(error)),
        }
        let tools = turn.tool_calls().map(tool_used).collect();
        turn.detail("tools_used", &tools);
        let stderr = strip_markers(&ending.stderr);
        turn.outcome(&Ending { stderr, ..ending.clone() })
    }
}

impl Agy {
    /// Given an unknown conversation, agy only warns and starts a new one. This fails the run instead.
    fn report_conversation(&self, id: &str, turn: &mut Turn) {
        turn.session(id);
        if let Some(wanted) = self.resumed.as_deref()
            && !(id.is_empty() || id == wanted || turn.has_failed())
        {
            let message = format!("agy does not know the conversation {wanted}.");
            turn.fail(Failure::new(FailureKind::SessionNotFound, &message));
            turn.done();
        }
    }

    fn step(&mut self, step: &Value, turn: &mut Turn) {
        let finished = matches!(step["state"].text(), "DONE" | "ERROR");
        match step["step_type"].text() {
            "agent_response" => {
                if self.reply_step != step["step_index"].as_u64() {
                    self.end_reply(turn);
                    self.reply_step = step["step_index"].as_u64();
                }
                let fragment = step["text_delta"].text();
                if !fragment.is_empty() {
                    turn.progress();
                }
                self.marked &= fragment.trim().is_empty();
                if self.reply.len() + fragment.len() <= MAX_ANSWER_BYTES {
                    self.reply.push_str(fragment);
                } else {
                    turn.fail(Failure::new(FailureKind::BadOutput, "A reply is longer than 32 MiB."));
                }
                if finished {
                    self.end_reply(turn);
                }
            }
            kind @ ("tool" | "subagent") => {
                let (id, info) = (step["step_index"].display(), &step["tool_info"]);
                let name = step["tool_name"].as_str().or(info["name"].as_str()).unwrap_or(kind);
                // An update on a task that was already running does not count as new work.
                self.marked &= finished || turn.tool_calls().any(|call| call.id == id);
                turn.tool_started(&id, &strip_markers(name), &strip_markers(&info["parameters"].display()));
                if finished {
                    let output = info["output"].display() + info["error"]["message"].text();
                    turn.tool_ended(&id, step["state"] == "DONE", &strip_markers(&output));
                }
            }
            "error_message" => {
                self.end_reply(turn);
                let message = strip_markers(&(step["text_delta"].display() + &step["error"].display()));
                turn.setback(&Failure::classify(&message, None));
            }
            _ => {}
        }
        let index = step["step_index"].as_u64();
        if finished && step["usage"].is_object() && (index.is_none() || index != self.counted_step) {
            (self.steps_had_usage, self.counted_step) = (true, index);
            turn.add_usage(usage(&step["usage"], false));
        }
    }

    fn end_reply(&mut self, turn: &mut Turn) {
        let reply = take(&mut self.reply);
        if !reply.trim().is_empty() {
            let is_markup = |c: char| c.is_whitespace() || "`*".contains(c);
            self.marked = reply.trim_end_matches(is_markup).ends_with(&self.marker);
            turn.text(&strip_markers(&reply));
        }
    }

    fn conclude(mut self, result: &Value, turn: &mut Turn) {
        turn.detail("status", &strip_markers(result["status"].text()).into());
        turn.detail("num_turns", &result["num_turns"].as_u64().into());
        turn.detail("cli_usage", &result["usage"]);
        if !self.steps_had_usage && result["usage"].is_object() {
            turn.usage(usage(&result["usage"], true));
        }
        let mut denied: Vec<_> = result["denied_actions"].items().iter().take(100).map(denied_target).collect();
        if denied.is_empty() {
            denied.extend(self.denial_notice.take());
        }
        for target in &denied {
            turn.refusal(target, ALLOW_WITH);
        }
        let mut answer = strip_markers(result["response"].text());
        if answer.trim().is_empty() && self.marked {
            answer = turn.answer_so_far().to_owned();
        }
        let answered = !answer.trim().is_empty();
        if answered {
            turn.answer(&answer);
        }
        // A denial without an answer needs no failure here: the turn makes it `denied`.
        let unexplained = |failure: &Failure| failure.is(FailureKind::CliFailed);
        let failure = match self.failure(result) {
            failure if !answered && !denied.is_empty() => failure.filter(|failure| !unexplained(failure)),
            None if !answered => {
                let blank = Failure::new(FailureKind::BadOutput, "agy reported success but gave no answer.");
                self.error_notice.take().or(Some(blank))
            }
            failure => failure,
        };
        match failure.filter(|_| !turn.has_failed()) {
            Some(failure) if failure.is(FailureKind::BadOutput) || unexplained(&failure) && is_interrupted(result) => {
                turn.cut_short(failure);
            }
            Some(failure) => turn.fail(failure),
            None => {}
        }
    }

    /// The failure for agy's own time-out: the provider's error, if stderr names one.
    fn time_out(&self) -> Failure {
        let cause = self.error_notice.clone().filter(|error| !error.is(FailureKind::CliFailed));
        cause.unwrap_or_else(|| Failure::new(FailureKind::Timeout, TIMED_OUT))
    }

    fn failure(&self, result: &Value) -> Option<Failure> {
        let (status, reason) = (result["status"].text(), result["finished_reason"].text());
        let error = strip_markers(&result["error"].display());
        // After a marked reply, an interruption means that the host or agy stopped waiting for background tasks.
        if self.marked && is_interrupted(result) {
            return None;
        }
        // Some versions report their own time-out as `SUCCESS`, with a line on stderr.
        if self.timed_out || reason == "print_timeout" || error.contains("timed out waiting for response") {
            return Some(self.time_out());
        }
        if status == "SUCCESS" && reason.is_empty() {
            return None;
        }
        let stated = (!error.is_empty()).then(|| Failure::classify(&error, None));
        let message = strip_markers(&format!("agy ended with the status {status} {reason}"));
        let bare = Failure::new(FailureKind::CliFailed, &message);
        let candidates = stated.into_iter().chain(self.error_notice.clone()).chain([bare]);
        candidates.min_by_key(|failure| failure.is(FailureKind::CliFailed))
    }
}

fn is_interrupted(result: &Value) -> bool {
    matches!(result["status"].text(), "INTERRUPTED" | "CANCELED")
        || result["finished_reason"] == "interrupted"
        || result["error"].display().contains("context canceled")
}

/// Removes markers, those of the conversation's earlier runs too, and the markup around them.
fn strip_markers(text: &str) -> String {
    let mut parts = text.split(MARKER_START);
    let mut clean = parts.next().unwrap_or_default().to_owned();
    let found = clean.len() < text.len();
    for part in parts {
        let digits = part.bytes().take(32).take_while(u8::is_ascii_hexdigit).count();
        let mut rest = &part[digits..];
        while let Some(markup @ ('`' | '*')) = rest.chars().next()
            && clean.ends_with(markup)
        {
            clean.pop();
            rest = &rest[1..];
        }
        clean.push_str(rest);
    }
    if found {
        clean.truncate(clean.trim_end().len());
    }
    clean
}

fn denied_target(action: &Value) -> String {
    let name = action["display_name"].as_str().or(action["action"].as_str());
    strip_markers(&name.map_or_else(|| action.display(), str::to_owned))
}

fn tool_used(call: &ToolCall) -> Value {
    let state = match call.state {
        ToolState::Started => "ACTIVE",
        ToolState::Succeeded => "DONE",
        ToolState::Failed => "ERROR",
    };
    let kind = if call.name == "subagent" { "subagent" } else { "tool" };
    let info = json!({"name": call.name, "parameters": cut(&call.input, 300)});
    json!({"type": kind, "state": state, "info": info})
}

/// agy leaves cache reads out of both its input and its total. Its output includes thinking.
fn usage(usage: &Value, whole_session: bool) -> Usage {
    Usage {
        input_tokens: total([&usage["input_tokens"], &usage["cache_read_tokens"]]),
        cached_tokens: usage["cache_read_tokens"].as_u64(),
        output_tokens: usage["output_tokens"].as_u64(),
        reasoning_tokens: usage["thinking_tokens"].as_u64(),
        cost_usd: None,
        whole_session,
    }
}

#[cfg(test)]
mod tests;
