//! Decides whether a run failed, and why.

use std::mem::take;

use crate::failure::names_unknown_session;
use crate::prose::{Prose, blocking_error, is_about_mcp, plain_lines};
use crate::{Ending, Failure, FailureKind};

/// What a run has shown of its own state. [`Turn`](crate::Turn) fills it in.
#[derive(Debug, Default)]
pub(crate) struct Evidence {
    /// The id of the session that the run was to resume.
    pub(crate) resumed: Option<String>,
    pub(crate) failure: Option<Failure>,
    /// Why the turn ended early, as the CLI tells it.
    pub(crate) cut_short: Option<Failure>,
    /// A refusal or a garbled line, which fails the run unless an answer follows it.
    pub(crate) pending_failure: Option<Failure>,
    pub(crate) complete: bool,
    pub(crate) overflowed: bool,
    /// Whether the model has ever replied in this run.
    progressed: bool,
    pub(crate) recent: Recent,
}

/// What has happened since the agent last made progress.
#[derive(Debug, Default)]
pub(crate) struct Recent {
    pub(crate) error: Option<Failure>,
    pub(crate) stdout: Prose,
    /// Only the count is kept. The text is read from the ending, which an adapter may have cleaned.
    pub(crate) stderr_lines: usize,
}

impl Evidence {
    pub(crate) fn progress(&mut self) {
        self.progressed = true;
        self.recent = Recent::default();
    }

    /// Whether nothing that the CLI wrote explains a turn without an answer.
    pub(crate) fn is_unremarkable(&self, ending: &Ending) -> bool {
        self.recent.stdout.lines().next().is_none() && Prose::of_stderr(&ending.stderr).cause().is_none()
    }

    /// The run's failure, as [`Turn::outcome`](crate::Turn::outcome) describes it.
    pub(crate) fn verdict(mut self, ending: &Ending, answered: bool) -> Option<Failure> {
        let failure = match ending.stopped.as_deref() {
            Some("timeout") => self.timed_out(ending),
            _ => self.reported().or_else(|| self.unreported(ending, answered))?,
        };
        Some(self.unknown_session(&failure, ending).unwrap_or(failure))
    }

    /// Why a run that timed out was getting nowhere.
    fn timed_out(&mut self, ending: &Ending) -> Failure {
        let (kind, what) = (FailureKind::Timeout, "The run timed out");
        let stderr = ending.stderr.lines().rev().take(self.recent.stderr_lines).flat_map(plain_lines);
        let lines = stderr.chain(self.recent.stdout.lines().rev().map(str::to_owned));
        let written = lines.filter_map(|line| blocking_error(&line)).min_by_key(|error| error.health().is_none());
        let all = [&self.recent.stdout, &Prose::of_stderr(&ending.stderr)];
        match (self.recent.error.take(), written) {
            (Some(error), _) => error,
            (None, None) if self.progressed => Failure::new(kind, &format!("{what}.")),
            (None, None) => quoting(kind, what, &all),
            (None, Some(error)) => {
                // The lines around a login prompt tell what to do.
                let message = quoting(kind, "The CLI wrote", &all).message;
                if !self.progressed && message.contains(&error.message) { Failure { message, ..error } } else { error }
            }
        }
    }

    fn reported(&mut self) -> Option<Failure> {
        match self.failure.take() {
            // A CLI's own time-out must not hide an error either.
            Some(failure) if failure.is(FailureKind::Timeout) => self.recent.error.take().or(Some(failure)),
            Some(failure) => Some(failure),
            None => {
                let cut_short = self.cut_short.take()?;
                let refusal =
                    self.pending_failure.take().filter(|it| it.is(FailureKind::Denied) && it.kind == cut_short.kind);
                self.recent.error.take().filter(|error| error.health().is_some()).or(refusal).or(Some(cut_short))
            }
        }
    }

    /// The failure of a run for which the adapter reported none.
    fn unreported(&mut self, ending: &Ending, answered: bool) -> Option<Failure> {
        let (kind, what) = match bad_exit(ending) {
            Some(how) => (FailureKind::CliFailed, format!("The CLI {how}")),
            None if !self.complete => (FailureKind::BadOutput, "The CLI's output ended before its final event".into()),
            None if self.overflowed => {
                return Some(Failure::new(FailureKind::BadOutput, "The answer is longer than 32 MiB."));
            }
            None if answered || self.pending_failure.is_some() => return self.pending_failure.take(),
            None => (FailureKind::BadOutput, "The CLI gave no answer".into()),
        };
        let Recent { error, stdout, .. } = take(&mut self.recent);
        let stderr = Prose::of_stderr(&ending.stderr);
        Some(match (error, stderr.cause().or_else(|| stdout.cause())) {
            (Some(error), _) if error.health().is_some() => error,
            (Some(error), None) => Failure::new(FailureKind::CliFailed, &format!("{what}: {}", error.message)),
            (_, cause) => quoting(cause.unwrap_or(kind), &what, &[&stdout, &stderr]),
        })
    }

    /// CLIs and their versions word this in many ways, and some say it on a line before their error.
    fn unknown_session(&self, failure: &Failure, ending: &Ending) -> Option<Failure> {
        let unexplained = failure.is(FailureKind::CliFailed) || failure.is(FailureKind::BadOutput);
        let id = self.resumed.as_deref().filter(|_| unexplained && !self.progressed)?;
        let mut lines = plain_lines(&failure.message).chain(plain_lines(&ending.stderr));
        let line = lines.find(|line| names_unknown_session(line, id) && !is_about_mcp(line))?;
        Some(Failure::new(FailureKind::SessionNotFound, &line))
    }
}

/// How the CLI ended, unless it exited with 0 or was stopped after `done`.
fn bad_exit(ending: &Ending) -> Option<String> {
    Some(match (ending.stopped.as_deref(), ending.exit_code, ending.signal) {
        (Some("done"), ..) | (None, Some(0), _) => return None,
        (Some(reason), ..) => format!("was stopped ({reason})"),
        (None, Some(code), _) => format!("exited with code {code}"),
        (None, None, Some(signal)) => format!("was ended by signal {signal}"),
        (None, None, None) => "ended without an exit code".to_owned(),
    })
}

fn quoting(kind: FailureKind, what: &str, texts: &[&Prose]) -> Failure {
    let quotes: Vec<_> = texts.iter().map(|text| text.quote()).filter(|quote| !quote.is_empty()).collect();
    let message = if quotes.is_empty() { format!("{what}.") } else { format!("{what}: {}", quotes.join("\n")) };
    Failure::new(kind, &message)
}

impl Ending {
    /// Whether the host stopped a CLI that lingered after `done` or `done_after`.
    pub fn stopped_when_done(&self) -> bool {
        self.stopped.as_deref() == Some("done")
    }

    /// Whether the CLI exited by itself, with code 0.
    pub fn exited_cleanly(&self) -> bool {
        self.stopped.is_none() && self.exit_code == Some(0)
    }
}
