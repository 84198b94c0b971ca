//! Keeps what a run has said so far where it outlasts the runner: steps, progress and the answer.

use crate::{Runs, commands};
use bridge_adapter::contract::{self, Event, Happening};
use bridge_audit::evidence::{Command, Hosts};
use bridge_base::failure::AtPath;
use bridge_base::failure::{Kind, Result};
use bridge_base::outcome::RefusalKind;
use bridge_base::outcome::{Refusal, Status};
use bridge_base::redact::Redactor;
use bridge_base::{RunId, SessionId, files, text};
use bridge_config::Limits;
use bridge_confine::{Report, Resources};
use bridge_exec::PathWatch;
use bridge_store::{Ending, Health, Intent, Progress, RunFolder, Step, Terms, Usage, transcript};
use bridge_store::{StepKind, ToolState};
use std::borrow::Cow;
use std::time::{Duration, Instant};

const STEP_CHARACTERS: usize = 16_000;
const STDERR_CHARACTERS: usize = 2000;
const STDERR_TAIL_BYTES: usize = 8 << 10;
const MOST_REFUSALS: usize = 100;
/// A message that streams in becomes a step this often.
const FRAGMENT_TIME: Duration = Duration::from_secs(1);
/// Byte counts alone are stored no more often than this.
const TRAFFIC_TIME: Duration = Duration::from_secs(1);

/// Counts what the CLI has reported, for telling whether it gets anywhere.
#[derive(Clone, Copy, Default)]
pub struct Signs {
    /// Messages, tool calls and usage, none of which comes without a model.
    pub steps: u64,
    pub warnings: u64,
    /// The provider has said that it limits or has run out, so it was reached.
    pub provider_answers: bool,
}

pub struct Recorder<'a> {
    signs: Signs,
    runs: &'a Runs,
    limits: Limits,
    id: &'a RunId,
    intent: &'a Intent,
    folder: RunFolder,
    steps: transcript::Writer,
    commands: commands::Writer,
    progress: Progress,
    progress_saved: bool,
    traffic_saved_at: Instant,
    answer: String,
    answer_saved: bool,
    /// While `answer` is streaming in: how much of it is in steps, and since when.
    streamed: Option<(usize, Instant)>,
    stderr_head: String,
    stderr_tail: String,
    stderr_saved: bool,
    /// The session's totals before this run, if they are known.
    earlier_usage: Option<Usage>,
    paths: Option<PathWatch>,
    redactor: Redactor,
    /// The end of stderr so far, which may be the start of a secret.
    stderr_unsettled: String,
}

impl<'a> Recorder<'a> {
    pub fn new(runs: &'a Runs, limits: Limits, id: &'a RunId, intent: &'a Intent) -> Self {
        let folder = runs.folder(id);
        Self {
            steps: transcript::Writer::new(folder.clone(), limits.event_bytes),
            progress: Progress { runner_pid: Some(std::process::id()), ..Progress::default() },
            commands: commands::Writer::default(),
            signs: Signs::default(),
            traffic_saved_at: Instant::now(),
            progress_saved: false,
            answer: String::new(),
            answer_saved: true,
            streamed: None,
            stderr_head: String::new(),
            stderr_tail: String::new(),
            stderr_saved: true,
            earlier_usage: None,
            paths: None,
            redactor: Redactor::default(),
            stderr_unsettled: String::new(),
            runs,
            limits,
            id,
            intent,
            folder,
        }
    }

    pub fn limits(&self) -> &Limits {
        &self.limits
    }

    pub fn progress(&self) -> &Progress {
        &self.progress
    }

    pub fn signs(&self) -> Signs {
        let limited = |health: &Health| ["rate_limited", "quota_exhausted"].contains(&health.status.as_str());
        Signs { provider_answers: self.progress.health.as_ref().is_some_and(limited), ..self.signs }
    }

    pub fn answer(&self) -> &str {
        &self.answer
    }

    pub fn stderr_tail(&self) -> &str {
        &self.stderr_tail
    }

    pub fn has_secrets(&self) -> bool {
        self.redactor.has_values()
    }

    /// CLIs echo keys in their errors. These values are replaced by their names in all but the answer.
    pub fn keep_out(&mut self, secrets: Vec<(String, String)>) {
        self.redactor = Redactor::new(secrets);
    }

    pub fn redact<'t>(&self, text: &'t str) -> Cow<'t, str> {
        self.redactor.text(text)
    }

    pub fn redactor(&self) -> &Redactor {
        &self.redactor
    }

    pub fn set_terms(&mut self, terms: Terms) {
        (self.progress.newer_terms, self.progress_saved) = (Some(terms), false);
    }

    /// Call this before anything of the run happens. Returns warnings.
    pub fn announce(&self) -> Result<Vec<String>> {
        crate::audit_line::announce(
            self.id,
            self.intent,
            self.progress.newer_terms.as_ref().unwrap_or(&self.intent.terms),
        )
    }

    pub fn set_base(&mut self, commit: Option<String>) {
        self.progress.base = commit;
    }

    /// All that the run's first child has reached and been refused so far.
    pub fn set_traffic(&mut self, hosts: Option<Hosts>) {
        let count = |hosts: &Option<Hosts>| hosts.as_ref().map(|it| it.reached.len() + it.refused.len());
        let is_due = count(&hosts) != count(&self.progress.hosts) || self.traffic_saved_at.elapsed() > TRAFFIC_TIME;
        if is_due && hosts != self.progress.hosts {
            (self.progress.hosts, self.progress_saved, self.traffic_saved_at) = (hosts, false, Instant::now());
        }
    }

    /// Call this for each child of the run, once it has ended.
    pub fn add_child(&mut self, traffic: Option<Hosts>, used: Resources) {
        let Progress { hosts, resources, .. } = &mut self.progress;
        match resources {
            None => *hosts = traffic,
            Some(_) => hosts.iter_mut().zip(traffic).for_each(|(hosts, more)| hosts.add(more)),
        }
        *resources = Some(resources.map_or(used, |earlier| earlier.then(used)));
        self.progress_saved = false;
    }

    pub fn started(&mut self, report: Report, paths: Option<PathWatch>) -> Result<()> {
        self.earlier_usage = match &self.intent.task.resume {
            Some(id) => {
                self.runs.store(|store| store.session(&self.intent.adapter.name, id))?.and_then(|session| session.usage)
            }
            None => Some(Usage::default()),
        };
        (self.progress.confinement, self.paths, self.progress_saved) = (Some(report), paths, false);
        Ok(())
    }

    pub fn stderr(&mut self, lines: &str) {
        let mut lines = std::mem::take(&mut self.stderr_unsettled) + lines;
        self.stderr_unsettled = lines.split_off(self.redactor.settled(&lines));
        self.keep_stderr(&lines);
    }

    fn keep_stderr(&mut self, lines: &str) {
        let lines = self.redact(lines);
        let room = (STDERR_CHARACTERS * 4 + 4).saturating_sub(self.stderr_head.len());
        self.stderr_head += &lines[..lines.floor_char_boundary(room)];
        self.stderr_tail += &lines;
        self.stderr_tail
            .drain(..self.stderr_tail.ceil_char_boundary(self.stderr_tail.len().saturating_sub(STDERR_TAIL_BYTES)));
        self.stderr_saved = false;
    }

    pub fn events(&mut self, events: Vec<Event>) -> Result<()> {
        events.into_iter().try_for_each(|event| self.event(event.what))?;
        self.steps.flush().and_then(|()| self.commands.flush(&self.folder)).storing(&self.folder.path)
    }

    fn event(&mut self, what: Happening) -> Result<()> {
        if matches!(what, Happening::Text(_) | Happening::ToolCall(_)) {
            self.save_fragment(true)?;
            self.streamed = None;
        }
        self.progress_saved = false;
        match what {
            Happening::Text(_) | Happening::TextDelta(_) | Happening::ToolCall(_) | Happening::Usage(_) => {
                self.signs.steps += 1
            }
            Happening::Warning(_) => self.signs.warnings += 1,
            _ => {}
        }
        match what {
            Happening::Session(id) => self.session(&id)?,
            Happening::Text(message) => {
                self.step(StepKind::Text, None, &message)?;
                self.set_answer(message)?;
            }
            Happening::TextDelta(fragment) => {
                let so_far = if self.streamed.is_some() { std::mem::take(&mut self.answer) } else { String::new() };
                self.streamed.get_or_insert((0, Instant::now()));
                self.set_answer(so_far + &fragment)?;
            }
            Happening::ToolCall(call) => {
                let (state, content) = match call.state {
                    contract::ToolState::Started => (ToolState::Started, &call.input),
                    contract::ToolState::Succeeded => (ToolState::Succeeded, &call.output),
                    contract::ToolState::Failed => (ToolState::Failed, &call.output),
                };
                self.step(StepKind::Tool, Some((&call.name, state)), content)?;
                self.note_denied_paths(&call.output);
                if state == ToolState::Started {
                    self.command(&call.name, &call.input)?;
                }
            }
            Happening::Usage(usage) => self.usage(usage)?,
            Happening::Warning(message) => self.step(StepKind::Warning, None, &message)?,
            Happening::Refusal(it) => self.refuse(Refusal::new(RefusalKind::Tool, it.target, it.allow_with)),
            Happening::Health(it) => {
                let detail = text::one_line(&self.redact(&it.detail), 300);
                self.progress.health = Some(Health { status: text::one_line(&it.status, 40), detail });
            }
            Happening::Other(_) => {}
        }
        Ok(())
    }

    fn step(&mut self, kind: StepKind, tool: Option<(&str, ToolState)>, content: &str) -> Result<()> {
        let step = Step {
            step: self.progress.latest_step.as_ref().map_or(0, |latest| latest.step + 1),
            at: bridge_base::now(),
            kind,
            tool: tool.map(|(name, _)| text::one_line(name, 100)),
            state: tool.map(|(_, state)| state),
            content: String::new(),
        };
        let content = text::cut(&self.redact(content), STEP_CHARACTERS);
        self.steps.push(&step, &content).storing(&self.folder.path)?;
        let content = content[..content.floor_char_boundary(400)].into();
        (self.progress.latest_step, self.progress_saved) = (Some(Step { content, ..step }), false);
        Ok(())
    }

    fn command(&mut self, tool: &str, input: &str) -> Result<()> {
        self.progress.commands += 1;
        if !self.intent.prompt.kept || !self.commands.has_room() {
            return Ok(());
        }
        let tool = text::one_line(&self.redact(tool), 100);
        let mut input = text::cut(&self.redact(input), commands::CHARACTERS);
        // A review's diff stays out of the log, and a step's script could quote it.
        if let Some(end) = input.find('\n').filter(|_| self.intent.origin.review().is_some()) {
            input.replace_range(end.., "…");
        }
        self.commands.push(&Command { tool, input }).storing(&self.folder.path)
    }

    /// A step that the host itself reports.
    pub fn note(&mut self, text: &str) -> Result<()> {
        self.step(StepKind::Text, None, text).and_then(|()| self.flush())
    }

    /// Repeats a step of one of a series' runs.
    pub fn repeat(&mut self, step: &Step) -> Result<()> {
        self.step(step.kind, step.tool.as_deref().zip(step.state), &step.content)
    }

    /// Makes the answer and the session of one of a series' runs the series' own.
    pub fn adopt(&mut self, answer: String, run: &Progress) -> Result<()> {
        (self.progress.session, self.progress.health) = (run.session.clone(), run.health.clone());
        self.outcome(answer, None, None)
    }

    pub fn warn(&mut self, text: &str) -> Result<()> {
        self.step(StepKind::Warning, None, text)
    }

    /// A series reports the sum of its runs.
    pub fn add_step_run(&mut self, step: &Progress) {
        step.refused.iter().for_each(|refusal| self.refuse(refusal.clone()));
        self.progress.usage = self.progress.usage.into_iter().chain(step.usage).reduce(Usage::plus);
        if let Some(mut report) = step.confinement.clone() {
            let earlier = self.progress.confinement.take().into_iter().flat_map(|earlier| earlier.unenforced);
            let gaps: Vec<_> = earlier.filter(|gap| !report.unenforced.contains(gap)).collect();
            report.unenforced.extend(gaps);
            self.progress.confinement = Some(report);
        }
        self.progress_saved = false;
    }

    fn save_fragment(&mut self, is_last: bool) -> Result<()> {
        let Some((saved, _)) = self.streamed.filter(|(saved, _)| *saved < self.answer.len()) else { return Ok(()) };
        let rest = &self.answer[saved..];
        let fragment = rest[..if is_last { rest.len() } else { self.redactor.settled(rest) }].to_owned();
        self.streamed = Some((saved + fragment.len(), Instant::now()));
        if fragment.is_empty() { Ok(()) } else { self.step(StepKind::Text, None, &fragment) }
    }

    /// An answer over the limit fails the run, and its start is kept.
    fn set_answer(&mut self, answer: String) -> Result<()> {
        let limit = self.limits().answer_bytes;
        (self.answer, self.answer_saved) = (answer, false);
        if self.answer.len() <= limit {
            return Ok(());
        }
        self.answer.truncate(self.answer.floor_char_boundary(limit));
        Err(Kind::BadOutput.because(format!(
            "The answer is longer than {limit} bytes (limits.answer_bytes), and only its start is kept."
        )))
    }

    /// Some CLIs start a new session when they do not know the one asked for.
    pub fn session(&mut self, reported: &str) -> Result<()> {
        let Ok(id) = reported.parse::<SessionId>() else {
            return self.step(
                StepKind::Warning,
                None,
                "The CLI reported a session id with unsafe characters, which is ignored.",
            );
        };
        if self.progress.session.as_ref() != Some(&id) {
            self.runs.store(|store| store.note_session(self.intent, &id, None))?;
            self.progress.session = Some(id.clone());
        }
        match self.intent.task.resume.as_ref().filter(|asked| !asked.same_as(&id)) {
            Some(asked) => {
                Err(Kind::SessionNotFound.because(format!("The CLI did not resume {asked}: it answered as {id}.")))
            }
            None => Ok(()),
        }
    }

    fn usage(&mut self, reported: contract::Usage) -> Result<()> {
        let contract::Usage { input_tokens, cached_tokens, output_tokens, reasoning_tokens, cost_usd, whole_session } =
            reported;
        let usage = Usage { input_tokens, cached_tokens, output_tokens, reasoning_tokens, cost_usd, whole_session };
        self.progress.usage =
            Some(self.earlier_usage.filter(|_| whole_session).map_or(usage, |earlier| usage.since(earlier)));
        match self.progress.session.as_ref().filter(|_| whole_session) {
            Some(id) => self.runs.store(|store| store.note_session(self.intent, id, Some(usage))),
            None => Ok(()),
        }
    }

    fn note_denied_paths(&mut self, output: &str) {
        for refusal in self.paths.as_ref().map(|paths| paths.scan(output)).unwrap_or_default() {
            self.refuse(refusal);
        }
    }

    /// A refusal as it may be stored and shown.
    pub fn cleaned(&self, Refusal { kind, target, allow_with, command }: Refusal) -> Refusal {
        let [target, allow_with] = [target, allow_with].map(|text| text::one_line(&self.redact(&text), 400));
        Refusal { kind, target, allow_with, command: command.filter(|it| self.redact(it) == *it) }
    }

    pub fn refuse(&mut self, refusal: Refusal) {
        let refusal = self.cleaned(refusal);
        if self.progress.refused.len() < MOST_REFUSALS && !self.progress.refused.contains(&refusal) {
            self.progress.refused.push(refusal);
            self.progress_saved = false;
        }
    }

    pub fn outcome(&mut self, answer: String, session: Option<String>, usage: Option<contract::Usage>) -> Result<()> {
        self.save_fragment(true)?;
        (self.streamed, self.progress_saved) = (None, false);
        let answered = self.set_answer(answer);
        session.map_or(Ok(()), |id| self.session(&id))?;
        usage.map_or(Ok(()), |usage| self.usage(usage))?;
        answered
    }

    pub fn flush(&mut self) -> Result<()> {
        if self.streamed.is_some_and(|(saved, since)| saved == 0 || since.elapsed() > FRAGMENT_TIME) {
            self.save_fragment(false)?;
        }
        // The answer goes first, so that whoever sees a step can rely on the text behind it.
        if !std::mem::replace(&mut self.answer_saved, true) {
            files::replace(&self.folder.answer(), self.answer.as_bytes()).storing(&self.folder.path)?;
        }
        self.steps.flush().and_then(|()| self.commands.flush(&self.folder)).storing(&self.folder.path)?;
        if !std::mem::replace(&mut self.stderr_saved, true) {
            files::replace(&self.folder.stderr(), self.stderr_tail.as_bytes()).storing(&self.folder.path)?;
        }
        if !std::mem::replace(&mut self.progress_saved, true) {
            self.runs.store(|store| store.set_progress(self.id, &self.progress))?;
        }
        Ok(())
    }

    /// A run whose answer could not be kept has not completed.
    pub fn close(mut self, mut ending: Ending) -> Ending {
        let rest = std::mem::take(&mut self.stderr_unsettled);
        if !rest.is_empty() {
            self.keep_stderr(&rest);
        }
        if ending.error.is_some() {
            self.note_denied_paths(&self.stderr_tail.clone());
        }
        self.progress_saved = false;
        if let Err(failure) = self.save_fragment(true).and_then(|()| self.flush()) {
            (ending.status, ending.error) = (Status::Failed, Some(failure));
        }
        ending.stderr = Some(text::cut(&self.stderr_head, STDERR_CHARACTERS)).filter(|text| !text.trim().is_empty());
        ending.error.iter_mut().for_each(|error| error.message = self.redact(&error.message).into());
        ending.details.values_mut().for_each(|value| self.redactor.json(value));
        ending
    }
}
