//! The command line. It only translates. Exit 0 is success, 1 a failed run or check, 2 bad usage or settings.

mod adapter;
mod allow;
mod as_claude;
mod ask;
mod audit;
mod author;
mod best_of;
mod doctor;
mod foreground;
mod generate;
mod inspect;
mod interrupt;
mod live;
mod output;
mod policy;
mod probes;
mod question;
mod receipt;
mod review;
mod run_name;
mod runs;
mod setup;

use crate::mcp;
use bridge_base::Env;
use bridge_base::failure::{Kind, Result, invalid};
use bridge_config::{PolicyFlags, Settings, Sources};
use bridge_engine::{dispatch, runner, team};
use clap::{CommandFactory, Parser};
use std::ffi::OsString;
use std::io::IsTerminal;
use std::process::ExitCode;

/// Hands work to the coding CLIs on this machine, confined. With no command, serves MCP on stdio.
#[derive(Parser)]
#[command(name = "bridge-host", version)]
struct Cli {
    #[command(subcommand)]
    command: Option<Command>,
    #[command(flatten)]
    options: PolicyFlags,
    #[command(flatten)]
    sources: Sources,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Run one prompt and print the answer
    Ask(ask::Arguments),
    /// Race agents on one task, and verify each result
    BestOf(best_of::Arguments),
    /// Run a command in the jail that agents get
    Exec(foreground::Exec),
    /// Start a CLI's own screen in the jail
    Launch(foreground::Launch),
    /// Store a grant for this workspace
    Allow(allow::Arguments),
    /// Check the CLIs, and what this machine enforces
    Doctor(doctor::Arguments),
    /// Show everything that a run could reach, and why
    Policy(policy::Arguments),
    /// List, follow, cancel, diff, apply and prune runs
    #[command(subcommand)]
    Runs(runs::Command),
    /// Inspect, make, sign and verify adapters
    #[command(subcommand)]
    Adapter(adapter::Command),
    /// Check the audit log
    #[command(subcommand)]
    Audit(audit::Command),
    /// Check a run's signed receipt
    #[command(subcommand)]
    Receipt(receipt::Command),
    /// Have one agent review your work
    SecondOpinion(review::SecondOpinion),
    /// Have two agents propose and critique, and a third decide
    Forum(review::Forum),
    /// Register the server with the MCP clients on this machine
    Setup(setup::Arguments),
    /// Undo what setup did; reviews, runs and logs stay
    Uninstall(setup::Uninstall),
    /// Print a shell's completions, or the man page
    Generate { what: generate::What },
    /// Stand in for `claude --print`, with any adapter
    #[command(disable_help_flag = true)]
    AsClaude,
}

enum Verdict {
    Passed,
    /// The command has said why.
    Failed,
    /// The code of a command that ran in the jail.
    Exited(u8),
}

impl From<bool> for Verdict {
    fn from(passed: bool) -> Self {
        if passed { Self::Passed } else { Self::Failed }
    }
}

pub fn main(env: &Env) -> ExitCode {
    let role = std::env::args_os().nth(1).unwrap_or_default();

    let level = env.text("BRIDGE_HOST_LOG").and_then(|level| level.parse().ok()).unwrap_or(tracing::Level::WARN);
    tracing_subscriber::fmt()
        .with_writer(std::io::stderr)
        .with_max_level(level)
        .with_target(false)
        .without_time()
        .init();
    if role == probes::ROLE {
        probes::main(env);
        return ExitCode::SUCCESS;
    }
    let detached = match role.to_str() {
        Some(runner::ROLE) => Some(runner::main()),
        Some(crate::review::ROLE) => Some(crate::review::main()),
        Some(team::ROLE) => Some(team::main()),
        Some(dispatch::ROLE) => Some(dispatch::main(std::env::args_os().nth(2).unwrap_or_default().as_ref())),
        _ => None,
    };
    if let Some(done) = detached {
        return done.map_or_else(|failure| fail(&failure.message, 1), |()| ExitCode::SUCCESS);
    }

    // claude's flags are not ours to parse.
    if let Some(code) = as_claude::main(env) {
        return code;
    }

    let words = with_shared_flags_first(review::with_linked_command(std::env::args_os()));
    let Cli { command, mut options, sources } = Cli::parse_from(words);
    if matches!(command, Some(Command::SecondOpinion(_) | Command::Forum(_))) {
        // For these two, as for the commands that they replace, the flag says where the review goes.
        options.log_dir = None;
    }
    if let Some(Command::Receipt(command)) = &command {
        return exit_code(receipt::verify(command, &options).map(|()| Verdict::Passed), false);
    }
    let serving = command.is_none();
    let loaded = Settings::load(options.clone(), &sources, env).or_else(|failure| match &command {
        Some(Command::Runs(command)) if command.is_a_brake() => Settings::load_for_stopping(options, &sources, env)
            .inspect(|found| {
                output::note(format!(
                    "warning: {failure} Looking for runs in {}; --state names another folder.",
                    found.host.state.display()
                ))
            }),
        _ => Err(failure),
    });
    let settings = match loaded {
        Ok(settings) => settings,
        Err(failure) => return fail(&failure.message, 2),
    };
    exit_code(run(command, &settings, &sources), serving)
}

fn exit_code(outcome: Result<Verdict>, serving: bool) -> ExitCode {
    match outcome {
        Ok(Verdict::Passed) => ExitCode::SUCCESS,
        Ok(Verdict::Failed) => ExitCode::FAILURE,
        Ok(Verdict::Exited(code)) => code.into(),
        Err(failure) if failure.kind == Kind::InvalidInput || serving && failure.kind == Kind::Denied => {
            fail(&failure.message, 2)
        }
        Err(failure) => fail(&failure.message, 1),
    }
}

/// clap lets a list after the command replace one before it, which would drop a setting unseen.
fn with_shared_flags_first(mut words: impl Iterator<Item = OsString>) -> Vec<OsString> {
    let command = Cli::command();
    // A task that reads like one of our flags is still a task.
    let takes_any_text = |name: &str| {
        let mut flags = command.get_subcommands().flat_map(clap::Command::get_arguments);
        flags.any(|flag| flag.get_long() == Some(name) && flag.is_allow_hyphen_values_set())
    };
    let (mut shared, mut rest) = (Vec::from_iter(words.next()), Vec::new());
    while let Some(word) = words.next() {
        let text = word.to_string_lossy().into_owned();
        let name = text.strip_prefix("--").and_then(|flag| flag.split('=').next());
        match command.get_arguments().find(|flag| name.is_some() && flag.get_long() == name) {
            Some(flag) if flag.get_action().takes_values() && !text.contains('=') => match words.next() {
                Some(value) => shared.extend([word, value]),
                None => rest.push(word),
            },
            Some(_) => shared.push(word),
            None if word == "--" => rest.extend([word].into_iter().chain(&mut words)),
            None if !text.contains('=') && name.is_some_and(takes_any_text) => {
                rest.extend([word].into_iter().chain(words.next()))
            }
            None => rest.push(word),
        }
    }
    [shared, rest].concat()
}

/// `--workspace`, or else the config's workspace that holds the current folder, or else where a server would work.
fn current_workspace(settings: &Settings) -> Result<std::path::PathBuf> {
    let (named, current) = (&settings.workspaces.named, settings.host.env().current_folder());
    let around = named.iter().filter(|it| !settings.workspaces.from_flag && current.starts_with(it)).max();
    let folder = around.map_or(settings.default_workspace(), AsRef::as_ref);
    Ok(bridge_policy::workspace::check(folder, "--workspace DIR", &settings.host.policy)?)
}

fn fail(message: &str, code: u8) -> ExitCode {
    output::note(format!("bridge-host: {message}"));
    ExitCode::from(code)
}

fn run(command: Option<Command>, settings: &Settings, sources: &Sources) -> Result<Verdict> {
    match command {
        Some(Command::Ask(arguments)) => ask::run(&arguments, settings),
        Some(Command::BestOf(arguments)) => best_of::run(&arguments, settings),
        Some(Command::Exec(arguments)) => foreground::exec(&arguments, settings),
        Some(Command::Launch(arguments)) => foreground::launch(&arguments, settings),
        Some(Command::Allow(arguments)) => allow::run(&arguments, settings),
        Some(Command::Doctor(arguments)) => doctor::run(&arguments, settings),
        Some(Command::Policy(arguments)) => policy::run(&arguments, settings),
        Some(Command::Runs(command)) => runs::run(&command, settings),
        Some(Command::Adapter(command)) => adapter::run(&command, settings),
        Some(Command::Audit(command)) => audit::run(&command, settings),
        Some(Command::Receipt(_)) => unreachable!("it is served before the settings are loaded"),
        Some(Command::SecondOpinion(arguments)) => review::second_opinion(arguments, settings),
        Some(Command::Forum(arguments)) => review::forum(arguments, settings),
        Some(Command::Setup(arguments)) => setup::run(&arguments, settings, sources),
        Some(Command::Uninstall(arguments)) => setup::uninstall(&arguments, settings),
        Some(Command::Generate { what }) => generate::run(what),
        Some(Command::AsClaude) => Err(invalid("Put as-claude first, and its flags after it.")),
        None => {
            if std::io::stdin().is_terminal() {
                output::note(
                    "bridge-host is serving MCP on stdio. Press Ctrl-C, and see `bridge-host --help` for its commands.",
                );
            }
            mcp::serve(settings).map(|()| Verdict::Passed)
        }
    }
}
