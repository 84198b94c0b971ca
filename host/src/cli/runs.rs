//! `bridge-host runs`: the owner's view of every run on this machine.

use super::Verdict;
use super::live::Live;
use super::output::{self, note, row, say};
use super::run_name::RunName;
use bridge_base::failure::{AtPath, Result, invalid};
use bridge_base::outcome::{ChangedFile, Status};
use bridge_base::{RunId, text};
use bridge_config::Settings;
use bridge_engine::arguments::fields;
use bridge_engine::{Canceled, Engine, Merged, Operation, Pruned, view};
use bridge_store::Run;
use bridge_store::aside::Aside;
use serde::Serialize;
use std::time::Duration;

/// How long `watch --hold` waits for Enter. Without a limit, unattended views would pile up.
const LONGEST_HOLD: Duration = Duration::from_secs(600);

/// For ID, `last` or the start of an id is enough.
#[derive(clap::Subcommand)]
pub enum Command {
    /// List runs, newest first. With --workspace, only that folder's
    List {
        #[arg(long, value_parser = bridge_config::one_of::<Status>())]
        status: Option<Status>,
        #[arg(long, default_value_t = 20)]
        limit: u32,
        #[arg(long)]
        json: bool,
    },
    /// Show a run's request, confinement and answer
    Show {
        id: RunName,
        #[arg(long)]
        json: bool,
    },
    /// Follow a run's steps as they happen. Leaving never stops the run
    Watch {
        id: RunName,
        /// When the run has ended, wait up to ten minutes for Enter
        #[arg(long)]
        hold: bool,
    },
    /// Stop a run
    Cancel { id: RunName },
    /// Show what a writing run changed: a stat, then the diff
    Diff {
        id: RunName,
        /// Only these files or folders of the run's workspace
        paths: Vec<String>,
        /// Only the stat
        #[arg(long)]
        stat: bool,
        #[arg(long)]
        json: bool,
    },
    /// Apply an isolated run's patch to its workspace
    Apply { id: RunName },
    /// Drop an isolated session's private copy, with all of its work that has not been applied
    Discard { id: RunName },
    /// Take back a writing run, an apply or an undo. Your later edits stay
    Undo { id: RunName },
    /// Sign a statement of what a writing run changed, and how it was confined
    Receipt {
        id: RunName,
        #[command(flatten)]
        signing: super::receipt::Signing,
    },
    /// Put back the files that bridge-host 0.1 set aside for a run
    Restore { id: RunName },
    /// Free space, and remove old runs. Audit logs and work that exists nowhere else stay
    Prune {
        /// Keep runs this many days [default: limits.keep_days]
        #[arg(long, value_name = "DAYS")]
        keep_days: Option<u32>,
        /// Keep at most this many bytes of runs [default: limits.keep_bytes]
        #[arg(long, value_name = "BYTES")]
        keep_bytes: Option<u64>,
        /// Only say what would go
        #[arg(long)]
        dry_run: bool,
    },
}

impl Command {
    /// Whether it only looks at runs or stops them, which no faulty setting may prevent.
    pub fn is_a_brake(&self) -> bool {
        matches!(self, Self::List { .. } | Self::Show { .. } | Self::Watch { .. } | Self::Cancel { .. })
    }
}

pub fn run(command: &Command, settings: &Settings) -> Result<Verdict> {
    let mut engine = Engine::for_owner(settings, &[]);
    let find = |engine: &Engine, name: &RunName| name.id(engine, settings);
    match command {
        Command::List { status, limit, json } => {
            engine.runs.roots = Some(settings.workspaces.named.clone()).filter(|_| settings.workspaces.from_flag);
            list(&engine, &engine.list(*status, *limit)?, *json);
        }
        Command::Show { id, json } => show(&engine, &engine.run(&find(&engine, id)?)?, *json)?,
        Command::Watch { id, hold } => {
            let watched = find(&engine, id).and_then(|id| watch(&engine, &id));
            if *hold {
                watched.iter().for_each(|_| say("\nPress Enter to close."));
                watched.as_ref().err().inspect(|failure| note(&failure.message));
                let (pressed, enter) = std::sync::mpsc::channel();
                std::thread::spawn(move || pressed.send(std::io::stdin().read_line(&mut String::new())));
                let _ = enter.recv_timeout(LONGEST_HOLD);
            }
            return watched;
        }
        Command::Diff { id, paths, stat, json } => {
            let mut diff = engine.diff(&find(&engine, id)?, paths, 0, usize::MAX)?;
            diff.diff.truncate(if *stat { 0 } else { usize::MAX });
            match json {
                true => output::json(&diff),
                false => say(format!("{}\n\n{}", diff.stat, diff.diff).trim_end_matches('\n')),
            }
        }
        Command::Cancel { id } => {
            let id = &find(&engine, id)?;
            let canceled = engine.cancel(id, Duration::from_secs(30))?;
            if let Canceled::Unrecorded(run) = &canceled {
                run.warnings.iter().for_each(|warning| note(format!("warning: {warning}")));
            }
            let status = canceled.status();
            say(format!("{id} is {}.", status));
            return Ok(status.is_final().into());
        }
        Command::Apply { id } => {
            let id = &find(&engine, id)?;
            return Ok(print_merge(&engine.apply(id)?, Operation::Apply, id));
        }
        Command::Discard { id } => {
            engine.discard(&find(&engine, id)?)?.iter().for_each(|run| say(format!("Discarded {run}.")));
        }
        Command::Undo { id } => {
            let id = &find(&engine, id)?;
            return Ok(print_merge(&engine.undo(id)?, Operation::Undo, id));
        }
        Command::Receipt { id, signing } => super::receipt::sign(&engine, &find(&engine, id)?, signing)?,
        Command::Restore { id } => {
            let id = &find(&engine, id)?;
            engine.recover()?;
            let restored = Aside::open(&engine.host.state, id).and_then(|mut aside| aside.restore());
            let restored = restored.storing(&engine.host.state)?;
            if restored.is_empty() {
                return Err(invalid(format!("Nothing of the run {id} is set aside, or it has been restored already.")));
            }
            restored.iter().for_each(|path| say(format!("restored {}", path.display())));
        }
        Command::Prune { keep_days, keep_bytes, dry_run } => {
            let limits = &engine.limits;
            let Pruned { removed, trimmed } = engine.prune(
                keep_days.unwrap_or(limits.keep_days),
                keep_bytes.unwrap_or(limits.keep_bytes),
                *dry_run,
            )?;
            let bytes: u64 = removed.iter().chain(&trimmed).map(|(_, bytes)| bytes).sum();
            removed.iter().for_each(|(id, _)| say(id.as_str()));
            trimmed.iter().for_each(|(id, _)| say(format!("{id}: only its private copy, patch and journals")));
            let (verb, plural) =
                (if *dry_run { "Would remove" } else { "Removed" }, if removed.len() == 1 { "" } else { "s" });
            let parts =
                if trimmed.is_empty() { String::new() } else { format!(" and the large parts of {}", trimmed.len()) };
            say(format!("{verb} {} run{plural}{parts}, {bytes} bytes.", removed.len()));
        }
    }
    Ok(Verdict::Passed)
}

fn print_merge(outcome: &Merged, operation: Operation, id: &RunId) -> Verdict {
    outcome.changed_files.iter().map(changed).for_each(say);
    if outcome.changed_files_omitted > 0 {
        say(format!("and {} more", outcome.changed_files_omitted));
    }
    let why = if operation == Operation::Apply { "is protected" } else { "is protected or has been built again" };
    outcome.left_out.iter().for_each(|path| say(format!("left out {path}, which {why}")));
    outcome.not_undoable.iter().for_each(|path| say(format!("not undoable: {path}")));
    outcome.not_in_patch.iter().for_each(|path| say(format!("left in the private copy, being ignored: {path}")));
    say(outcome.conflict(operation).unwrap_or_else(|| match (operation, &outcome.undo_id) {
        (Operation::Apply, _) => format!("Applied {id}."),
        (Operation::Undo, Some(undo)) => format!("Undid {id}. To take this back: bridge-host runs undo {undo}"),
        (Operation::Undo, None) => format!("Nothing of {id} is left to undo."),
    }));
    outcome.done.into()
}

#[derive(Serialize)]
struct RunList<'a> {
    runs: Vec<view::RunStatus<'a>>,
}

fn list(engine: &Engine, runs: &[Run], as_json: bool) {
    if as_json {
        return output::json(&RunList { runs: runs.iter().map(|run| engine.runs.status(run, false)).collect() });
    }
    let mut rows = vec![row!["RUN", "STATUS", "AGENT", "TIER", "WORKSPACE", "PROMPT"]];
    rows.extend(runs.iter().map(|Run { id, status, intent, .. }| {
        row![
            id,
            status.to_string(),
            intent.adapter.name,
            intent.tier,
            intent.workspace.display(),
            text::one_line(&intent.prompt.preview, 50)
        ]
    }));
    if runs.is_empty() { say("No runs.") } else { output::table(&rows) }
}

fn header(run: &Run) -> String {
    let intent = &run.intent;
    let place = if intent.isolation.is_some() { "a private copy of " } else { "" };
    let prompt = text::one_line(&intent.prompt.preview, 240);
    format!("{} at {} in {place}{}\n> {prompt}\n", intent.adapter.name, intent.tier, intent.workspace.display())
}

fn show(engine: &Engine, run: &Run, as_json: bool) -> Result<()> {
    if as_json {
        // A status and a result share some fields. Merging them as maps prints each field once.
        let mut whole = fields(engine.runs.status(run, false));
        whole.extend(fields(engine.runs.result(run, 0, u64::MAX)?));
        output::json(&whole);
    } else {
        say(header(run));
        say(engine.runs.answer(run, 0, u64::MAX)?.0.trim_end());
        say("");
        epilogue(run).iter().for_each(say);
    }
    Ok(())
}

fn watch(engine: &Engine, id: &RunId) -> Result<Verdict> {
    say(header(&engine.run(id)?));
    let mut live = Live::new(say, 2000);
    let run = engine.wait_for(id, None, |run| {
        live.show(engine, run);
        false
    })?;
    say("");
    epilogue(&run).iter().for_each(say);
    Ok((run.status == Status::Completed).into())
}

fn changed(file: &ChangedFile) -> String {
    format!("{} {}", file.change, file.path)
}

/// The lines that follow an answer: refusals, warnings, changed files and a summary of the run.
pub fn epilogue(run: &Run) -> Vec<String> {
    let mut lines = view::remarks(run);
    lines.extend(run.progress.refused.iter().map(ToString::to_string));
    let mut summary = vec![run.status.to_string(), format!("run {}", run.id)];
    summary.extend(run.progress.session.as_ref().map(|session| format!("session {session}")));
    if let Some(report) = &run.progress.confinement {
        summary.push(format!("{}, confined by: {}", run.intent.tier, text::listed(&report.layers)));
        lines.extend(
            (!report.unenforced.is_empty()).then(|| format!("not enforced: {}", text::listed(&report.unenforced))),
        );
    }
    if let Some(ending) = view::ending(run) {
        lines.extend(ending.warnings.iter().map(|warning| format!("warning: {warning}")));
        let lacking = Some(&ending.not_in_copy).filter(|paths| !paths.is_empty());
        lines.extend(lacking.map(|paths| format!("not in the copy: {}", text::some_of(paths.iter().cloned()))));
        match ending.patch.as_ref().filter(|patch| patch.files_changed > 0) {
            Some(patch) if run.applied_at.is_none() && run.discarded_at().is_none() => {
                lines.push(format!("{}\napply with: bridge-host runs apply {}", patch.diffstat, run.id))
            }
            _ => lines.extend(ending.changed_files.iter().flatten().map(changed)),
        }
        lines.extend(ending.error.as_ref().map(|error| format!("{}: {error}", error.kind)));
    }
    lines.push(format!("[{}]", summary.join("; ")));
    lines
}
