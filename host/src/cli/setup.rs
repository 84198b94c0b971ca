//! `setup` and `uninstall`: show the plan, ask, and carry it out.

use super::interrupt::Interrupt;
use super::output::{heading, note, say};
use super::{Cli, Verdict, with_shared_flags_first};
use crate::setup::{self, Client, Machine, Plan, Record, SetupOptions};
use bridge_base::failure::{Result, invalid};
use bridge_base::text::listed;
use bridge_config::{Agent, Settings, Sources};
use clap::parser::ValueSource;
use clap::{CommandFactory, Parser};
use std::fs::{File, TryLockError};
use std::io::{self, IsTerminal};

#[derive(clap::Args)]
#[command(next_help_heading = "Set-up", after_help = "Policy flags given here are written into each client's entry.")]
pub struct Arguments {
    #[command(flatten)]
    manner: Uninstall,
    /// Serve only these agents [default: each that is installed]
    #[arg(long, value_name = "A,B,...", num_args = 1..)]
    agents: Option<Vec<String>>,
    /// The forum's two agents and its synthesizer, with commas or as three words
    #[arg(long, value_name = "A,B,SYNTHESIZER", num_args = 1..)]
    forum_defaults: Option<Vec<String>>,
    /// Register with these clients [default: each that is found]
    #[arg(long, value_name = "CLIENTS", value_delimiter = ',', ignore_case = true)]
    clients: Vec<Client>,
    /// Let Codex and Gemini call the tools without asking
    #[arg(long)]
    pre_approve: bool,
    /// Print one client's entry, and change nothing
    #[arg(long, value_name = "CLIENT", ignore_case = true, conflicts_with_all = ["agents", "forum_defaults", "clients"])]
    print: Option<Client>,
}

#[derive(clap::Args)]
pub struct Uninstall {
    /// Do not ask
    #[arg(long, short = 'y', alias = "yes")]
    non_interactive: bool,
    /// Show what would change, and change nothing
    #[arg(long)]
    dry_run: bool,
}

pub fn run(arguments: &Arguments, settings: &Settings, sources: &Sources) -> Result<Verdict> {
    let earlier = Record::load(settings)?.shared_flags().into_iter().find(|flag| flag.starts_with("--config="));
    if let Some(flag) = earlier.filter(|_| sources.config.is_none()) {
        // The clients' entries read that file, so it is the one to look at and to write.
        let mut words = with_shared_flags_first(std::env::args_os());
        words.insert(1, flag.into());
        let Cli { options, sources, .. } = Cli::parse_from(words);
        return run(arguments, &Settings::load(options, &sources, settings.host.env())?, &sources);
    }
    let options = options(arguments, settings, sources)?;
    if let Some(client) = arguments.print {
        let (file, text) = Machine::survey(&options, settings)?.snippet(client)?;
        note(format!("For {}:", file.display()));
        say(text.trim_end());
        return Ok(Verdict::Passed);
    }
    let _turn = take_turn(settings);
    let mut machine = Machine::survey(&options, settings)?;
    say(format!("Agents:  {}", listed(machine.agents.iter().map(Agent::name))));
    say(format!("Clients: {}", listed(machine.clients.iter().map(|client| client.title()))));
    let (plan, manner) = (machine.plan(), &arguments.manner);
    let changes = !plan.steps.is_empty() && !manner.dry_run;
    let done = carry_out(plan, &mut machine.record, manner.dry_run, !manner.non_interactive)?;
    if done && changes {
        say(
            "\nRestart the clients that are open. `bridge-host doctor` checks the agents, and `bridge-host uninstall` undoes this.",
        );
    }
    Ok(done.into())
}

pub fn uninstall(arguments: &Uninstall, settings: &Settings) -> Result<Verdict> {
    let _turn = take_turn(settings);
    let mut record = Record::load(settings)?;
    let ask = !arguments.non_interactive && io::stdin().is_terminal();
    let done = carry_out(setup::uninstall::plan(settings, &record), &mut record, arguments.dry_run, ask)?;
    // After a failure the record stays, so that another try can finish.
    if done && !arguments.dry_run {
        record.delete()?;
        say("\nYour reviews, runs and logs stay, and so does the bridge-host program.");
    }
    Ok(done.into())
}

/// False if the user declined or a change could not be made.
fn carry_out(plan: Plan, record: &mut Record, dry_run: bool, ask: bool) -> Result<bool> {
    let Plan { steps, settled, notes, problems } = plan;
    if !settled.is_empty() {
        say(format!("Already set up: {}", listed(settled)));
    }
    heading(if steps.is_empty() { "Nothing to change." } else { "Changes:" });
    steps.iter().for_each(|step| say(format!("  {}", step.lines.join("\n      "))));
    if !notes.is_empty() {
        heading(&format!("Notes:\n  {}", notes.join("\n  ")));
    }
    problems.iter().for_each(|problem| note(format!("bridge-host: {problem}")));
    let mut done = problems.is_empty();
    if steps.is_empty() {
        return Ok(done);
    }
    if dry_run || ask && !agrees()? {
        heading("Nothing was changed.");
        return Ok(dry_run && done);
    }
    say("");
    // Ctrl-C ends a client's command, and must leave us to put its file back.
    let interrupt = Interrupt::catch()?;
    for step in steps {
        if interrupt.came() {
            heading("Stopped. Run it again to do the rest.");
            return Ok(false);
        }
        let outcome = (step.action)(record);
        say(format!("{:6}  {}", if outcome.is_ok() { "done" } else { "FAILED" }, step.lines[0]));
        if let Err(failure) = outcome {
            note(format!("bridge-host: {failure}"));
            done = false;
        }
    }
    Ok(done)
}

fn agrees() -> Result<bool> {
    heading("Make these changes? [y/N]");
    let mut answer = String::new();
    match io::stdin().read_line(&mut answer) {
        Ok(1..) => Ok(["y", "yes"].contains(&answer.trim().to_lowercase().as_str())),
        _ => Err(invalid("No answer came, so nothing was changed; pass --non-interactive to go ahead without one.")),
    }
}

/// Two at once would lose each other's record. Locking the home folder itself leaves no file behind.
fn take_turn(settings: &Settings) -> Option<File> {
    let home = File::open(settings.host.home()).ok()?;
    if let Err(TryLockError::WouldBlock) = home.try_lock() {
        note("Waiting for another setup or uninstall to end.");
        home.lock().ok()?;
    }
    Some(home)
}

fn options(arguments: &Arguments, settings: &Settings, sources: &Sources) -> Result<SetupOptions> {
    let names = |given: &Option<Vec<String>>| -> Vec<String> {
        let names = given.iter().flatten().flat_map(|word| word.split(',')).map(str::trim);
        let names =
            names.flat_map(|name| if name.contains('/') { vec![name] } else { name.split_whitespace().collect() });
        names.map(|name| adapter(name, settings)).collect()
    };
    let (agents, forum) = (names(&arguments.agents), names(&arguments.forum_defaults));
    if arguments.agents.is_some() && agents.is_empty() {
        return Err(invalid("--agents names no agent; give a list such as claude,codex."));
    }
    if arguments.forum_defaults.is_some() && forum.len() != 3 {
        return Err(invalid(format!(
            "--forum-defaults takes three agents and got {}; give A, B and the synthesizer, such as claude,codex,codex.",
            forum.len()
        )));
    }
    let usual = settings.catalog.folder.join("config.toml");
    let config = sources.config.as_ref().map_or(usual, |file| settings.host.typed(file));
    let (clients, pre_approve) = (arguments.clients.clone(), arguments.pre_approve);
    Ok(SetupOptions { config, clients, agents, forum, flags: server_flags(settings), pre_approve })
}

/// The policy flags of this command line. A client starts the server elsewhere, so their paths become absolute.
fn server_flags(settings: &Settings) -> Vec<String> {
    let command = Cli::command();
    let given = command.clone().get_matches_from(with_shared_flags_first(std::env::args_os()));
    let mut flags = Vec::new();
    for flag in command.get_arguments() {
        let (id, Some(name)) = (flag.get_id().as_str(), flag.get_long()) else { continue };
        if name == "workspace" || given.value_source(id) != Some(ValueSource::CommandLine) {
            continue;
        }
        if !flag.get_action().takes_values() {
            flags.push(format!("--{name}"));
            continue;
        }
        let values = given.get_raw(id).into_iter().flatten().map(|value| value.to_string_lossy());
        let values = values.map(|value| match flag.get_value_names().and_then(<[_]>::first).map(|it| it.as_str()) {
            Some("FILE" | "DIR" | "PATH") => absolute(&value, settings),
            Some("NAME|FILE") => adapter(&value, settings),
            _ => value.into_owned(),
        });
        match flag.get_value_delimiter() {
            Some(_) => flags.push(format!("--{name}={}", values.collect::<Vec<_>>().join(","))),
            None => flags.extend(values.map(|value| format!("--{name}={value}"))),
        }
    }
    flags
}

fn adapter(name: &str, settings: &Settings) -> String {
    if name.contains(['/', '.']) { absolute(name, settings) } else { name.into() }
}

fn absolute(path: &str, settings: &Settings) -> String {
    settings.host.typed(path.as_ref()).display().to_string()
}
