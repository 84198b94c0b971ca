//! The `workspace` and `desktop` tools. Their names, parameters and text are mcp-bridge-go's.

use super::tool::{self, Context, Effect, Reply, Tool};
use super::wait::Reporter;
use crate::desktop::{App, Caller, Desktop, Outcome, Presence, Prompt, Sent, Workspaces};
use bridge_base::failure::{Result, invalid};
use bridge_base::outcome::ChangedFile;
use bridge_base::text::{self, fenced};
use bridge_engine::arguments::Schema;
use bridge_git::Report;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use std::cell::RefCell;
use std::path::Path;
use std::time::Duration;

/// The instructions of a server that has only these tools, and so confines no agent.
pub const INSTRUCTIONS: &str = "These tools work on the folders that the operator has named.";

const DEFAULT_WAIT_SECONDS: u32 = 120;
const LONGEST_WAIT_SECONDS: f64 = 3600.0;
const QUOTED_CHARACTERS: usize = 200;

const ADVICE: &str = "\
- Look at the chat panel: the IDE may have answered in words only, or be waiting for an approval.
- Say which files to change, and how.
- Call `check_workspace_changes` later, in case it is still at work. Do not send the prompt again first.
- Raise `waitSeconds`.";

#[derive(Deserialize, JsonSchema)]
struct WorkspaceArguments {
    /// A folder in one of the operator's workspaces. Default: the first.
    #[serde(rename = "workspacePath")]
    path: Option<String>,
}

#[derive(Deserialize, JsonSchema)]
struct SendArguments {
    /// What the IDE's agent should do.
    prompt: String,
    #[serde(flatten)]
    workspace: WorkspaceArguments,
    /// How long to watch the workspace after sending, at most 3600.
    #[serde(rename = "waitSeconds")]
    #[schemars(range(min = 0), extend("default" = DEFAULT_WAIT_SECONDS))]
    wait_seconds: Option<f64>,
}

#[derive(Serialize)]
struct ChangesReply<'a> {
    workspace: &'a Path,
    in_git: bool,
    clean: Option<bool>,
    report: &'a str,
}

#[derive(Serialize)]
struct SendReply<'a> {
    status: &'a Outcome,
    app: &'a str,
    app_state: Option<&'a Presence>,
    workspace: &'a Path,
    files_changed: usize,
    changed_files: Vec<&'a ChangedFile>,
    head_moved: bool,
    waited_ms: u64,
    report: &'a str,
}

pub fn workspace_tools(settings: &bridge_config::Settings) -> Result<Vec<Tool>> {
    let workspaces = Workspaces::new(settings)?;
    Ok(vec![Tool::new(
        "check_workspace_changes",
        "Reports what is uncommitted in the workspace: the status, the diff, the start of each new file, and the last \
         three commits.",
        Effect::Reads,
        move |_, arguments: WorkspaceArguments| {
            let workspace = workspaces.pick(arguments.path.as_deref())?;
            let report = Report::of(&workspace, &workspaces.host)?;
            let note = match (report.in_git, report.is_clean()) {
                (true, true) => "The workspace is clean: nothing is uncommitted.",
                (true, false) => "",
                (false, true) => "The workspace is not under git, and has no files.",
                (false, false) => {
                    "The workspace is not under git, so changes cannot be told: every file is listed as new."
                }
            };
            let text = paragraphs([note.into(), report.text()]);
            let clean = report.in_git.then(|| report.is_clean());
            let reply = ChangesReply { workspace: &workspace, in_git: report.in_git, clean, report: &text };
            Ok(Reply::Result(tool::result(text.clone(), reply, false)))
        },
    )])
}

pub fn desktop_tools(settings: &bridge_config::Settings) -> Result<Vec<Tool>> {
    let desktop = Desktop::new(settings)?;
    let description = format!(
        "Types a prompt into the chat panel of {app}, waits until the workspace has changed and come to rest, and \
         returns the changes. It cannot read the written reply. {app} runs outside bridge-host's jail, with all the \
         user's rights, and this takes over the keyboard and clipboard for a few seconds.",
        app = desktop.app.name
    );
    Ok(vec![Tool::unchecked(
        "send_to_app",
        &description,
        Effect::Delegates { can_write: true },
        Schema::of::<SendArguments>(),
        move |context, schema, given| {
            let refuse =
                |failure| desktop.refuse(given.get("prompt").and_then(Value::as_str).unwrap_or_default(), failure);
            let arguments = schema.parse(&given).map_err(refuse)?;
            let newer = context.engine.newer_settings().and_then(|newer| newer.as_ref().map(Desktop::new).transpose());
            send(newer.map_err(refuse)?.as_ref().unwrap_or(&desktop), context, &prompt(&arguments).map_err(refuse)?)
        },
    )])
}

fn prompt(arguments: &SendArguments) -> Result<Prompt<'_>> {
    let seconds = arguments.wait_seconds.unwrap_or(DEFAULT_WAIT_SECONDS.into());
    if seconds > LONGEST_WAIT_SECONDS {
        return Err(invalid(format!("`waitSeconds` must be at most {LONGEST_WAIT_SECONDS}.")));
    }
    let (text, workspace) = (&arguments.prompt, arguments.workspace.path.as_deref());
    Ok(Prompt { text, workspace, patience: Duration::from_secs_f64(seconds.abs()) })
}

fn send(desktop: &Desktop, context: &Context, prompt: &Prompt<'_>) -> Result<Reply> {
    let reporter = RefCell::new(Reporter::new(context));
    let caller = Caller {
        canceled: &|| context.is_canceled(),
        progress: &|message| reporter.borrow_mut().report(message.into()),
    };
    let sent = desktop.send(prompt, &caller)?;
    let text = describe(&desktop.app, prompt, &sent);
    let reply = SendReply {
        status: &sent.outcome,
        app: &desktop.app.name,
        app_state: sent.presence.as_ref(),
        workspace: &sent.workspace,
        files_changed: sent.changed_files.len(),
        changed_files: sent.changed_files.iter().take(200).collect(),
        head_moved: sent.head_moved,
        waited_ms: sent.waited.as_millis() as u64,
        report: &text,
    };
    Ok(Reply::Result(tool::result(text.clone(), reply, sent.outcome == Outcome::Canceled)))
}

fn describe(App { name, .. }: &App, prompt: &Prompt<'_>, sent: &Sent) -> String {
    let seconds = prompt.patience.as_secs_f64();
    let changes = |status: &str| {
        let moved = if sent.head_moved { " HEAD has moved." } else { "" };
        format!("**Status:** {status}{moved}\n\n**Workspace changes:**\n{}", fenced(&sent.report.text(), ""))
    };
    let (headline, body) = match sent.outcome {
        Outcome::Settled => (format!("✅ {name} changed the workspace."), changes("The changes have come to rest.")),
        Outcome::StillChanging => (
            format!("⏳ {name} was still changing the workspace after {seconds} seconds."),
            changes("Not at rest, so the work may be unfinished. Call `check_workspace_changes` later."),
        ),
        Outcome::Canceled => (
            format!("The call was canceled, but {name} has the prompt."),
            changes("No longer watched. Stop the work in the IDE itself."),
        ),
        Outcome::Unchanged => (format!("⏱ {name} changed nothing in {seconds} seconds."), diagnostic(name, sent)),
    };
    let quoted = format!("**Prompt:** {}", text::one_line(prompt.text, QUOTED_CHARACTERS));
    paragraphs([headline, quoted, body].into_iter().chain(sent.warnings.iter().map(|it| format!("**Warning:** {it}"))))
}

fn diagnostic(app: &str, sent: &Sent) -> String {
    let presence = match sent.presence {
        Some(Presence::NotRunning) => "is not running any more",
        Some(Presence::Frontmost) => "is running and frontmost",
        Some(Presence::Background) => "is running in the background",
        None => "could not be looked at",
    };
    let workspace = match (sent.report.in_git, sent.report.is_clean()) {
        (false, _) => "is not under git, and is as it was",
        (true, true) => "is clean",
        (true, false) => "has uncommitted changes, the same as before the prompt",
    };
    format!(
        "**Reason:** The prompt was sent, but the files and the commit are as they were.\n\n\
         **Diagnostic:**\n- {app} {presence}.\n- The workspace {} {workspace}.\n- The wait took {:.1} seconds.\n\n\
         **Recommended actions:**\n{ADVICE}",
        sent.workspace.display(),
        sent.waited.as_secs_f64()
    )
}

fn paragraphs(parts: impl IntoIterator<Item = String>) -> String {
    parts.into_iter().filter(|part| !part.is_empty()).collect::<Vec<_>>().join("\n\n")
}
