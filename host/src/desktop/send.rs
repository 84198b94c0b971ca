//! One prompt, from its checks to its audit line.

use super::app::App;
use super::settle::{self, Outcome};
use super::turn::{self, Turn};
use super::typing::{self, Presence, Screen, Typist};
use super::workspaces::Workspaces;
use bridge_audit::{Event, event};
use bridge_base::failure::{Failure, Kind, Result, invalid};
use bridge_base::outcome::ChangedFile;
use bridge_base::text;
use bridge_config::{Limits, Settings};
use bridge_confine::Report as Confinement;
use bridge_git::{Report, Watch};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

/// A call waits at least this long for an earlier call to end, even if its own time limit is shorter.
const SHORTEST_QUEUE: Duration = Duration::from_secs(120);
const AUDITED_FILES: usize = 1000;

pub struct Desktop {
    pub app: App,
    workspaces: Workspaces,
    limits: Limits,
}

pub struct Prompt<'a> {
    pub text: &'a str,
    pub workspace: Option<&'a str>,
    pub patience: Duration,
}

/// Whoever waits for the outcome.
pub struct Caller<'a> {
    pub canceled: &'a dyn Fn() -> bool,
    pub progress: &'a dyn Fn(&str),
}

pub struct Sent {
    pub outcome: Outcome,
    pub workspace: PathBuf,
    /// What changed since the prompt. If nothing did, the workspace's current state.
    pub report: Report,
    pub changed_files: Vec<ChangedFile>,
    pub head_moved: bool,
    /// None if the application's state could not be found out.
    pub presence: Option<Presence>,
    pub waited: Duration,
    pub warnings: Vec<String>,
}

impl Desktop {
    pub fn new(settings: &Settings) -> Result<Self> {
        let host = &settings.host;
        host.policy.ceiling.admin.iter().try_for_each(|policy| policy.check_desktop())?;
        let desktop = Self {
            app: App::new(&settings.desktop, host.env())?,
            workspaces: Workspaces::new(settings)?,
            limits: settings.limits,
        };
        if let Err(failure) = Turn::recover(host) {
            tracing::warn!("{failure}");
        }
        Ok(desktop)
    }

    pub fn send(&self, prompt: &Prompt<'_>, caller: &Caller<'_>) -> Result<Sent> {
        let (host, start) = (&self.workspaces.host, Instant::now());
        turn::log(&host.log_dir).check(prompt.text.len().min(self.limits.prompt_bytes))?;
        let (workspace, mut screen, turn) =
            self.prepare(prompt, caller).map_err(|failure| self.refuse(prompt.text, failure))?;

        let mut line = self.line(prompt.text, prompt.text.into());
        (line.workspace, line.started_at) = (Some(workspace.clone()), Some(bridge_base::now()));
        turn.announce(&line)?;
        let mut typist = Typist::new(&mut *screen, &self.app, caller.canceled);
        let sent = self.send_and_watch(prompt, &workspace, &mut typist, caller);

        (line.sent, line.duration_ms) = (Some(typist.sent), Some(start.elapsed().as_millis() as u64));
        match &sent {
            Ok(Sent { outcome, changed_files, head_moved, .. }) => {
                line.changed_files = Some(changed_files[..changed_files.len().min(AUDITED_FILES)].into());
                (line.outcome, line.head_moved) = (Some(outcome.to_string()), Some(*head_moved));
                line.had_error = *outcome == Outcome::Canceled;
            }
            Err(failure) => line = failed(line, failure),
        }
        // If the audit line cannot be written, the caller must still learn what the IDE did. The next turn then writes
        // the line.
        let unlogged = turn.conclude(line).err().map(|failure| failure.message);
        sent.map(|sent| Sent { warnings: sent.warnings.into_iter().chain(unlogged).collect(), ..sent })
    }

    /// Audits a call that failed before it used the screen, and returns the failure.
    pub fn refuse(&self, prompt: &str, failure: Failure) -> Failure {
        let host = &self.workspaces.host;
        let line = failed(self.line(prompt, text::cut(prompt, self.limits.prompt_bytes / 4)), &failure);
        turn::log(&host.log_dir).append(&Event::RefusedSend(line)).map_or_else(Into::into, |()| failure)
    }

    fn line(&self, prompt: &str, logged: String) -> event::Prompt {
        event::Prompt {
            app: self.app.name.clone(),
            outside_jail: true,
            confinement: Confinement::unconfined(),
            prompt_sha256: text::sha256(prompt),
            prompt: self
                .workspaces
                .host
                .policy
                .ceiling
                .audit_prompts()
                .then(|| self.workspaces.host.policy.redactor(&Default::default()).text(&logged).into()),
            workspace: None,
            started_at: None,
            sent: Some(false),
            duration_ms: None,
            outcome: None,
            changed_files: None,
            head_moved: None,
            had_error: false,
            error_kind: None,
            error: None,
        }
    }

    fn prepare(&self, prompt: &Prompt<'_>, caller: &Caller<'_>) -> Result<(PathBuf, Box<dyn Screen>, Turn<'_>)> {
        let host = &self.workspaces.host;
        self.limits.check_prompt(prompt.text.len())?;
        if prompt.text.contains('\0') {
            return Err(invalid("The prompt has a NUL character, which a paste would lose; take it out."));
        }
        let workspace = self.workspaces.pick(prompt.workspace)?;
        let mut screen = typing::screen(&self.app, &workspace, host)?;
        let turn = Turn::take(host, prompt.patience.max(SHORTEST_QUEUE), caller)?;
        if screen.presence()? == Presence::NotRunning {
            return Err(Kind::CliMissing.because(format!(
                "{} is not running; open it on {}, or name another application with MCP_BRIDGE_APP.",
                self.app.name,
                workspace.display()
            )));
        }
        Ok((workspace, screen, turn))
    }

    fn send_and_watch(
        &self,
        prompt: &Prompt<'_>,
        workspace: &Path,
        typist: &mut Typist<'_>,
        caller: &Caller<'_>,
    ) -> Result<Sent> {
        let host = &self.workspaces.host;
        let watch = Watch::begin(workspace, host)?;
        let before = settle::sample(&watch)?;
        (caller.progress)("Typing the prompt.");
        typist.send(prompt.text, &watch)?;

        let start = Instant::now();
        let mut follow = || {
            let (outcome, after) = settle::wait(&watch, &before, self.app.sample_pause, prompt.patience, caller)?;
            let waited = start.elapsed();
            let (report, changed_files) = match outcome {
                Outcome::Unchanged => (Report::of(workspace, host)?, Vec::new()),
                _ => watch.compare(&before, &after)?,
            };
            Ok(Sent {
                outcome,
                workspace: workspace.into(),
                report,
                changed_files,
                head_moved: after.head != before.head,
                presence: typist.screen.presence().ok(),
                waited,
                warnings: std::mem::take(&mut typist.warnings),
            })
        };
        follow().map_err(|Failure { kind, message }| {
            kind.because(format!("The prompt was sent, but the workspace cannot be read: {message}"))
        })
    }
}

fn failed(line: event::Prompt, failure: &Failure) -> event::Prompt {
    event::Prompt { had_error: true, error_kind: Some(failure.kind), error: Some(failure.message.clone()), ..line }
}
