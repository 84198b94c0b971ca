//! One prompt, from its checks to its audit line.

use super::app::App;
use super::settle::{self, Outcome};
use super::turn::{self, Turn};
use super::typing::{self, Presence, Screen, Typist};
use super::workspaces::Workspaces;
use crate::failure::{Failure, Kind, Result, invalid};
use crate::run::arguments::fields;
use crate::settings::Settings;
use crate::store::{self, ChangedFile};
use crate::text;
use crate::workspace::{Report, Watch};
use bridge_confine::Report as Confinement;
use serde_json::{Map, Value, json};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

/// A call waits at least this long for an earlier one, however short its own wait.
const SHORTEST_QUEUE: Duration = Duration::from_secs(120);
const AUDITED_FILES: usize = 1000;

pub struct Desktop {
    pub app: App,
    workspaces: Workspaces,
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
    /// What changed since the prompt. If nothing did, how the workspace stands.
    pub report: Report,
    pub changed_files: Vec<ChangedFile>,
    pub head_moved: bool,
    /// None if it could not be told.
    pub presence: Option<Presence>,
    pub waited: Duration,
    pub warnings: Vec<String>,
}

impl Desktop {
    pub fn new(settings: &Settings) -> Result<Self> {
        settings.admin.iter().try_for_each(|policy| policy.check_desktop())?;
        let desktop = Self { app: App::new(&settings.desktop)?, workspaces: Workspaces::new(settings)? };
        if let Err(failure) = Turn::recover(settings) {
            tracing::warn!("{failure}");
        }
        Ok(desktop)
    }

    pub fn send(&self, prompt: &Prompt<'_>, caller: &Caller<'_>) -> Result<Sent> {
        let (settings, start) = (&self.workspaces.settings, Instant::now());
        turn::log(&settings.log_dir).check(prompt.text.len().min(settings.limits.prompt_bytes))?;
        let (workspace, mut screen, turn) =
            self.prepare(prompt, caller).map_err(|failure| self.refuse(prompt.text, failure))?;

        let mut line = self.line(prompt.text, prompt.text.into());
        line.extend(fields(json!({"workspace": workspace, "startedAt": store::now()})));
        turn.announce(&line)?;
        let mut typist = Typist::new(&mut *screen, &self.app, caller.canceled);
        let sent = self.send_and_watch(prompt, &workspace, &mut typist, caller);

        line.extend(fields(json!({"sent": typist.sent, "durationMs": start.elapsed().as_millis() as u64})));
        line.extend(fields(match &sent {
            Ok(Sent { outcome, changed_files, head_moved, .. }) => json!({
                "outcome": outcome,
                "changedFiles": changed_files[..changed_files.len().min(AUDITED_FILES)],
                "headMoved": head_moved,
                "hadError": *outcome == Outcome::Canceled,
            }),
            Err(failure) => json!({"hadError": true, "errorKind": failure.kind, "error": failure.message}),
        }));
        // The IDE has acted by now, so the caller must still learn what it did. The next turn writes the line.
        let unlogged = turn.conclude(line).err().map(|failure| failure.message);
        sent.map(|sent| Sent { warnings: sent.warnings.into_iter().chain(unlogged).collect(), ..sent })
    }

    /// Audits a call that never got as far as the screen, and hands the failure back.
    pub fn refuse(&self, prompt: &str, failure: Failure) -> Failure {
        let settings = &self.workspaces.settings;
        let mut line = self.line(prompt, text::cut(prompt, settings.limits.prompt_bytes / 4));
        line.extend(fields(
            json!({"sent": false, "hadError": true, "errorKind": failure.kind, "error": failure.message}),
        ));
        turn::log(&settings.log_dir).append("refused", line).err().unwrap_or(failure)
    }

    fn line(&self, prompt: &str, logged: String) -> Map<String, Value> {
        let mut line = fields(json!({
            "app": self.app.name,
            "outsideJail": true,
            "confinement": Confinement::unconfined(),
            "promptSha256": text::sha256(prompt),
        }));
        line.extend(self.workspaces.settings.audit_prompts().then(|| ("prompt".into(), logged.into())));
        line
    }

    fn prepare(&self, prompt: &Prompt<'_>, caller: &Caller<'_>) -> Result<(PathBuf, Box<dyn Screen>, Turn<'_>)> {
        let settings = &self.workspaces.settings;
        settings.limits.check_prompt(prompt.text.len())?;
        if prompt.text.contains('\0') {
            return Err(invalid("The prompt has a NUL character, which a paste would lose; take it out."));
        }
        let workspace = self.workspaces.pick(prompt.workspace)?;
        let mut screen = typing::screen(&self.app, &workspace, settings)?;
        let turn = Turn::take(settings, prompt.patience.max(SHORTEST_QUEUE), caller)?;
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
        let settings = &self.workspaces.settings;
        let watch = Watch::begin(workspace, settings)?;
        let before = settle::sample(&watch)?;
        (caller.progress)("Typing the prompt.");
        typist.send(prompt.text, &watch)?;

        let start = Instant::now();
        let mut follow = || {
            let (outcome, after) = settle::wait(&watch, &before, self.app.sample_pause, prompt.patience, caller)?;
            let waited = start.elapsed();
            let (report, changed_files) = match outcome {
                Outcome::Unchanged => (Report::of(workspace, settings)?, Vec::new()),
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
