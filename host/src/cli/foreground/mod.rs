//! `bridge-host exec` and `bridge-host launch`: a command, or a CLI's own screen, in the jail.

mod relay;
pub mod screen;

use super::Verdict;
use super::output::note;
use bridge_base::failure::{Kind, Result, invalid};
use bridge_config::{Agent, Agents, Settings};
use bridge_engine::{Engine, Foreground, Starts};
use bridge_manifest::Tier;
use bridge_store::Run;
use relay::Relay;
use std::ffi::OsString;
use std::path::Path;

#[derive(clap::Args)]
pub struct Exec {
    #[command(flatten)]
    tier: TierFlag,
    /// The command and its arguments
    #[arg(last = true, required = true, value_name = "COMMAND")]
    command: Vec<OsString>,
}

#[derive(clap::Args)]
pub struct Launch {
    #[command(flatten)]
    tier: TierFlag,
    /// A built-in adapter's name, a configured agent, or a signed .wasm file
    name: String,
    /// For the CLI
    #[arg(last = true, value_name = "ARGS")]
    arguments: Vec<OsString>,
}

#[derive(clap::Args)]
struct TierFlag {
    /// What it may do [default: workspace-write]
    #[arg(long, value_parser = bridge_config::one_of::<Tier>())]
    tier: Option<Tier>,
}

pub fn exec(Exec { tier, command }: &Exec, settings: &Settings) -> Result<Verdict> {
    let [program, arguments @ ..] = &command[..] else { return Err(invalid("Put the command after `--`.")) };
    let starts = Starts::Command { program: program.as_ref(), grants: &settings.catalog.grants };
    let run = attend(starts, arguments, &super::current_workspace(settings)?, tier, settings)?;
    Ok(report(&run, run.status != bridge_base::outcome::Status::Completed))
}

pub fn launch(Launch { tier, name, arguments }: &Launch, settings: &Settings) -> Result<Verdict> {
    let agent = Agent::find(name, settings)?;
    let workspace = agent.workspace(&settings.host.policy)?;
    if !screen::is_ours() {
        return Err(invalid(format!(
            "`launch` needs a terminal on stdin and stdout; without one, use `bridge-host ask {name}`."
        )));
    }
    let run = attend(Starts::Screen(&agent), arguments, &workspace, tier, settings)?;
    let verdict = report(&run, true);
    let changed =
        run.ending.iter().map(|it| it.changed_files.iter().flatten().count() + it.changed_files_omitted).sum();
    match changed {
        0usize => note(format!("[run {}]", run.id)),
        count => {
            note(format!("[run {0}; changed files: {count}; to take that back: bridge-host runs undo {0}]", run.id))
        }
    }
    Ok(verdict)
}

fn attend(
    starts: Starts<'_>,
    arguments: &[OsString],
    workspace: &Path,
    tier: &TierFlag,
    settings: &Settings,
) -> Result<Run> {
    // What any agent's CLI would load from the workspace is protected here too.
    let agents = if settings.catalog.named.is_empty() { Agents::default() } else { Agents::load(settings)? };
    let engine = Engine::for_owner(settings, &agents);
    let tier = tier.tier.unwrap_or(Tier::WorkspaceWrite.min(settings.host.policy.ceiling.tier()));
    let mut relay = Relay::new(&engine)?;
    let job = Foreground { starts, arguments, workspace, tier, streams: relay.streams, asks: relay.can_ask() };
    engine.in_foreground(&job, &mut relay)
}

/// A command that succeeds has done without what it was refused.
fn report(run: &Run, in_full: bool) -> Verdict {
    let Some(ending) = &run.ending else { return Verdict::Failed };
    let warnings = ending.warnings.iter().map(|warning| format!("warning: {warning}"));
    let refused = run.progress.refused.iter().map(ToString::to_string);
    // A child that has started speaks for itself.
    let was_ended = ending.error.as_ref().is_some_and(|error| error.kind == Kind::Limit);
    let is_silent = was_ended || ending.exit_code.is_none() || run.progress.confinement.is_none();
    let error = ending.error.iter().filter(|_| is_silent);
    let lines = warnings.chain(refused.filter(|_| in_full)).chain(error.map(|error| error.message.clone()));
    lines.for_each(|line| note(format!("bridge-host: {line}")));
    Verdict::Exited(ending.exit_code.filter(|code| *code != 0 || !was_ended).map_or(1, |code| code as u8))
}
