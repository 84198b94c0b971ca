//! Writes a run as claude would: a start line, its messages, and a result line.

use super::flags::Format;
use super::lines::{AssistantMessage, Block, Event, Line, Outcome, RunFacts, UserMessage};
use super::session::Session;
use crate::cli::output::{self, note, say};
use bridge_base::failure::{Failure, Kind, Result};
use bridge_base::outcome::Status;
use bridge_engine::{Engine, view};
use bridge_store::{Run, Step, ToolState, Usage, transcript};
use serde_json::Map;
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
        let model = intent.task.model.as_ref().unwrap_or(&intent.adapter.name);
        self.model = Some(model.clone());
        self.session.id(run.progress.session.as_ref());
        self.event(Event::System { subtype: "init", cwd: &intent.workspace, model, tools: [], mcp_servers: [] });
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
        let is_error = step.state == Some(ToolState::Failed);
        let content = [Block::ToolResult { tool_use_id: &id, content: &step.content, is_error }];
        self.event(Event::User { message: UserMessage { role: "user", content }, parent_tool_use_id: () });
        self.turn_is_open &= !self.open_calls.is_empty();
    }

    fn call(&mut self, tool: &str, input: &str) -> String {
        let id = format!("toolu_{}", Uuid::new_v4().simple());
        let input = serde_json::from_str(input).unwrap_or_else(|_| Map::from_iter([("input".into(), input.into())]));
        self.assistant(Block::ToolUse { id: &id, name: tool, input });
        id
    }

    fn text(&mut self, text: &str) {
        if !text.trim().is_empty() {
            self.assistant(Block::Text { text });
            self.last_said = text.into();
        }
    }

    fn assistant(&mut self, block: Block<'_>) {
        let id = format!("msg_{}", Uuid::new_v4().simple());
        let message = AssistantMessage { id, role: "assistant", model: self.model.clone(), content: [block] };
        self.event(Event::Assistant { message, parent_tool_use_id: () });
    }

    fn event(&mut self, event: Event<'_>) {
        if self.format == Format::StreamJson {
            self.write(event);
        }
    }

    fn write(&mut self, event: Event<'_>) {
        output::json(&Line { event, session_id: self.session.id(None), uuid: Uuid::new_v4().to_string() });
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
        let mut outcome = Outcome::new(subtype, &answer, error.as_deref(), run.progress.usage.unwrap_or_default());
        outcome.duration_ms = ending.duration_ms;
        outcome.num_turns = self.turns.max(u64::from(error.is_none()));
        outcome.permission_denials = run.progress.refused.iter().map(Into::into).collect();
        outcome.bridge_host.error_kind = ending.error.map(|failure| failure.kind);
        outcome.bridge_host.run = Some(RunFacts {
            run_id: &run.id,
            adapter: &run.intent.adapter.name,
            tier: run.intent.tier,
            confinement: view::confinement(run),
            changed_files: ending.changed_files,
        });
        self.close(outcome, &answer, error.as_deref());
        Ok(())
    }

    /// For a run that never started, or that we could not follow.
    pub fn refuse(&mut self, failure: &Failure) {
        let error = worded(failure);
        let mut outcome = Outcome::new("error_during_execution", "", Some(&error), Usage::default());
        outcome.bridge_host.error_kind = Some(failure.kind);
        self.close(outcome, "", Some(&error));
    }

    fn close(&mut self, outcome: Outcome<'_>, answer: &str, error: Option<&str>) {
        match self.format {
            Format::Text if answer.is_empty() => {}
            Format::Text => say(answer.trim_end()),
            Format::Json | Format::StreamJson => self.write(Event::Result(Box::new(outcome))),
        }
        error.iter().for_each(|error| note(format!("bridge-host: {error}")));
    }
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
