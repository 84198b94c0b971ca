//! Writes a run as claude would: a start line, its messages, and a result line.

use super::flags::Format;
use super::session::Session;
use crate::cli::output::{self, note, say};
use bridge_base::failure::{Failure, Kind, Result};
use bridge_base::outcome::Status;
use bridge_engine::arguments::fields;
use bridge_engine::{Engine, view};
use bridge_store::{Run, Step, ToolState, Usage, transcript};
use serde_json::{Value, json};
use std::num::NonZeroU64;
use uuid::Uuid;

pub struct Stream {
    format: Format,
    pub session: Session,
    /// Set with the start line.
    model: Option<String>,
    next_step: u64,
    /// A message can come in several steps, so it is held until something else follows.
    held: String,
    last_said: String,
    /// The name and id of each tool call that has not ended.
    open_calls: Vec<(String, String)>,
    /// A turn is one reply of the model's. A new one begins after a tool's result.
    turns: u64,
    turn_is_open: bool,
    pub out_of_turns: bool,
}

impl Stream {
    pub fn new(format: Format, session: Session) -> Self {
        Self {
            format,
            session,
            model: None,
            next_step: 0,
            held: String::new(),
            last_said: String::new(),
            open_calls: Vec::new(),
            turns: 0,
            turn_is_open: false,
            out_of_turns: false,
        }
    }

    /// Writes what is new in the run.
    pub fn follow(&mut self, engine: &Engine, run: &Run, most_turns: Option<NonZeroU64>) -> Result<()> {
        let has_news = run.progress.latest_step.as_ref().is_some_and(|latest| latest.step >= self.next_step);
        let mut more = has_news || run.status.is_final();
        if self.model.is_none() && (more || run.progress.session.is_some()) {
            self.start(run);
        }
        self.session.remember(run, &engine.host.state)?;
        while more {
            let page = transcript::read(&engine.runs.folder(&run.id), self.next_step, 1000, usize::MAX);
            for step in &page.steps {
                self.step(step);
                self.out_of_turns |=
                    step.kind == bridge_store::StepKind::Tool && most_turns.is_some_and(|most| self.turns > most.get());
                self.next_step = step.step + 1;
            }
            more = page.more;
        }
        Ok(())
    }

    fn start(&mut self, run: &Run) {
        let intent = &run.intent;
        self.model = Some(intent.task.model.clone().unwrap_or_else(|| intent.adapter.name.clone()));
        self.session.id(run.progress.session.as_ref());
        self.event(json!({
            "type": "system", "subtype": "init", "cwd": intent.workspace, "model": self.model,
            "tools": [], "mcp_servers": [],
        }));
    }

    fn step(&mut self, step: &Step) {
        let ends_call = step.state.is_some_and(|state| state != ToolState::Started);
        if step.kind == bridge_store::StepKind::Warning {
            return note(format!("bridge-host: warning: {}", step.content));
        }
        if !ends_call && !std::mem::replace(&mut self.turn_is_open, true) {
            self.turns += 1;
        }
        let Some(tool) = &step.tool else { return self.held.push_str(&step.content) };
        let held = std::mem::take(&mut self.held);
        self.text(&held);
        if !ends_call {
            let id = self.call(tool, &step.content);
            return self.open_calls.push((tool.clone(), id));
        }
        let id = match self.open_calls.iter().position(|(name, _)| name == tool) {
            Some(at) => self.open_calls.remove(at).1,
            None => self.call(tool, ""),
        };
        let failed = step.state == Some(ToolState::Failed);
        let block = json!({"type": "tool_result", "tool_use_id": id, "content": step.content, "is_error": failed});
        self.event(
            json!({"type": "user", "message": {"role": "user", "content": [block]}, "parent_tool_use_id": null}),
        );
        self.turn_is_open &= !self.open_calls.is_empty();
    }

    fn call(&mut self, tool: &str, input: &str) -> String {
        let id = format!("toolu_{}", Uuid::new_v4().simple());
        let input =
            serde_json::from_str(input).ok().filter(Value::is_object).unwrap_or_else(|| json!({"input": input}));
        self.assistant(&json!({"type": "tool_use", "id": id, "name": tool, "input": input}));
        id
    }

    fn text(&mut self, text: &str) {
        if !text.trim().is_empty() {
            self.assistant(&json!({"type": "text", "text": text}));
            self.last_said = text.into();
        }
    }

    fn assistant(&mut self, block: &Value) {
        let id = format!("msg_{}", Uuid::new_v4().simple());
        let message =
            json!({"id": id, "type": "message", "role": "assistant", "model": self.model, "content": [block]});
        self.event(json!({"type": "assistant", "message": message, "parent_tool_use_id": null}));
    }

    fn event(&mut self, line: Value) {
        if self.format == Format::StreamJson {
            self.write(line);
        }
    }

    fn write(&mut self, mut line: Value) {
        line["session_id"] = self.session.id(None).into();
        line["uuid"] = Uuid::new_v4().to_string().into();
        output::json(&line);
    }

    /// For a run that has ended, and that [`Self::follow`] has seen so.
    pub fn finish(&mut self, engine: &Engine, run: &Run) -> Result<()> {
        let (answer, _) = engine.runs.answer(run, 0, u64::MAX)?;
        // A step may be cut short, so the last message is taken from the answer.
        let held = std::mem::take(&mut self.held);
        if answer.trim().is_empty() {
            self.text(&held);
        } else if !held.is_empty() || answer.trim() != self.last_said.trim() {
            self.text(held.trim_end().strip_suffix(answer.trim()).unwrap_or_default());
            self.text(&answer);
        }

        let ending = view::ending(run).cloned().unwrap_or_default();
        for refusal in &run.progress.refused {
            note(format!("bridge-host: {refusal}"));
        }
        ending.warnings.iter().for_each(|warning| note(format!("bridge-host: warning: {warning}")));
        let (subtype, error) = match (run.status, &ending.error) {
            (Status::Completed, _) => ("success", None),
            (_, Some(failure)) => ("error_during_execution", Some(worded(failure))),
            _ if self.out_of_turns => ("error_max_turns", Some("Reached the maximum number of turns.".into())),
            _ => ("error_during_execution", Some("The run was canceled.".into())),
        };
        let denials =
            run.progress.refused.iter().map(|it| json!({"tool_name": it.kind, "tool_use_id": "", "tool_input": it}));
        let mut line = result(subtype, &answer, error.as_deref(), run.progress.usage.unwrap_or_default());
        line["duration_ms"] = ending.duration_ms.into();
        line["num_turns"] = self.turns.max(u64::from(error.is_none())).into();
        line["permission_denials"] = denials.collect();
        line["bridge_host"] = json!({
            "run_id": run.id,
            "adapter": run.intent.adapter.name,
            "tier": run.intent.tier,
            "confinement": view::confinement(run),
            "changed_files": ending.changed_files,
            "error_kind": ending.error.map(|failure| failure.kind),
        });
        self.close(line, &answer, error);
        Ok(())
    }

    /// For a run that never started, or that we could not follow.
    pub fn refuse(&mut self, failure: &Failure) {
        let error = worded(failure);
        let mut line = result("error_during_execution", "", Some(&error), Usage::default());
        line["bridge_host"] = json!({"error_kind": failure.kind});
        self.close(line, "", Some(error));
    }

    fn close(&mut self, line: Value, answer: &str, error: Option<String>) {
        match self.format {
            Format::Text if answer.is_empty() => {}
            Format::Text => say(answer.trim_end()),
            Format::Json | Format::StreamJson => self.write(line),
        }
        error.iter().for_each(|error| note(format!("bridge-host: {error}")));
    }
}

fn result(subtype: &str, answer: &str, error: Option<&str>, usage: Usage) -> Value {
    let cached = usage.cached_tokens.unwrap_or(0);
    let mut line = fields(json!({
        "type": "result",
        "subtype": subtype,
        "is_error": error.is_some(),
        "result": error.unwrap_or(answer),
        "duration_ms": 0,
        "duration_api_ms": 0,
        "num_turns": 0,
        "total_cost_usd": usage.cost_usd.unwrap_or(0.0),
        // claude counts cached input apart, and we count it in.
        "usage": {
            "input_tokens": usage.input_tokens.unwrap_or(0).saturating_sub(cached),
            "cache_creation_input_tokens": 0,
            "cache_read_input_tokens": cached,
            "output_tokens": usage.output_tokens.unwrap_or(0),
        },
        "permission_denials": [],
    }));
    line.extend(error.map(|error| ("errors".into(), json!([error]))));
    line.into()
}

/// Paperclip tells these failures apart by their words, whatever the CLI's own were.
fn worded(failure: &Failure) -> String {
    let words = match failure.kind {
        Kind::Auth => "Authentication required. ",
        Kind::RateLimit => "Rate limit reached. ",
        Kind::SessionNotFound => "Unknown session. ",
        _ => "",
    };
    format!("{words}{failure}")
}
