//! Stands in for `claude --print`: claude's flags in, any adapter confined, claude's output out.

mod flags;
mod folders;
mod lines;
mod request;
mod session;
mod stream;

use super::interrupt::Interrupt;
use super::output::{note, say};
use bridge_base::failure::{Failure, Kind, Result, denied, invalid};
use bridge_base::outcome::Status;
use bridge_base::{Env, text};
use bridge_config::{Agent, PolicyFlags, Settings, Sources};
use bridge_engine::Engine;
use bridge_manifest::Tier;
use bridge_policy::program;
use clap::Parser;
use flags::{Flags, Format};
use session::Session;
use std::path::Path;
use std::process::ExitCode;
use stream::Stream;

const ADAPTER: &str = "BRIDGE_HOST_ADAPTER";
const TIER: &str = "BRIDGE_HOST_TIER";

const HELP: &str = "\
Stands in for `claude --print`, with any adapter, confined.

Usage: bridge-host as-claude --adapter NAME [POLICY FLAGS] [CLAUDE'S FLAGS] [PROMPT]
       claude --print [POLICY FLAGS] [CLAUDE'S FLAGS] [PROMPT]    (a link to bridge-host)

The prompt may come on stdin. `bridge-host --help` lists the policy flags. Of claude's flags these count:
  --output-format text|json|stream-json
  --resume ID, --continue, --session-id UUID
  --model NAME, --effort LEVEL, --max-turns N
  --append-system-prompt[-file], --system-prompt[-file]
  --add-dir DIR...                  Readable if it is in BRIDGE_HOST_ADD_DIR_ROOTS
  --permission-mode plan            Lowers the tier to read-only
  --dangerously-skip-permissions    Turns off the CLI's own approvals; the tier holds
The others are ignored.

Variables:
  BRIDGE_HOST_ADAPTER        The adapter, if there is no --adapter
  BRIDGE_HOST_TIER           read-only, workspace-write (the default) or full-access
  BRIDGE_HOST_MODEL          Replaces --model; `default` leaves the choice to the CLI
  BRIDGE_HOST_ADD_DIR_ROOTS  Folders, separated by colons";

#[derive(Parser)]
#[command(no_binary_name = true)]
struct Policy {
    #[command(flatten)]
    options: PolicyFlags,
    #[command(flatten)]
    sources: Sources,
}

/// None unless this process was started as `bridge-host as-claude`, or through a link named `claude`.
pub fn main(env: &Env) -> Option<ExitCode> {
    let mut words = std::env::args_os().peekable();
    let linked = Path::new(&words.next()?).file_name().is_some_and(|name| name == "claude");
    let named = words.next_if(|word| word == "as-claude").is_some();
    if !linked && !named {
        return None;
    }
    let flags = Flags::read(words);
    if flags.has("help") {
        say(HELP);
        return Some(ExitCode::SUCCESS);
    }
    if flags.has("version") {
        say(format!("{} (bridge-host as-claude)", env!("CARGO_PKG_VERSION")));
        return Some(ExitCode::SUCCESS);
    }
    // Paperclip takes a missing result line for a fault of its own, so even a refusal gets one.
    let mut stream = Stream::new(flags.format().unwrap_or(Format::Text), Session::asked_for(&flags));
    let loaded = flags.check(named).and_then(|()| load(&flags, env));
    let (failure, code) = match loaded.map(|(settings, agent, tier)| run(&flags, &settings, agent, tier, &mut stream)) {
        Ok(Ok(completed)) => return Some(if completed { ExitCode::SUCCESS } else { ExitCode::FAILURE }),
        Ok(Err(failure)) if failure.kind != Kind::InvalidInput => (failure, 1),
        Ok(Err(failure)) | Err(failure) => (failure, 2),
    };
    stream.refuse(&failure);
    Some(ExitCode::from(code))
}

fn load(flags: &Flags, env: &Env) -> Result<(Settings, Agent, Tier)> {
    let Policy { mut options, sources } = Policy::try_parse_from(&flags.ours).map_err(|error| {
        let said = error.to_string();
        invalid(format!(
            "{}; see `bridge-host --help`.",
            said.lines().next().unwrap_or_default().trim_start_matches("error: ")
        ))
    })?;
    let name = match &options.adapter[..] {
        [] => env
            .text(ADAPTER)
            .ok_or_else(|| invalid(format!("No adapter is named; give --adapter or set {ADAPTER}.")))?,
        [name] => name.clone(),
        _ => return Err(invalid("as-claude runs one adapter; give --adapter once.")),
    };
    let parse = |word: String| {
        let wrong = || invalid(format!("{TIER} is `{word}`; set it to one of {}.", text::listed(Tier::ALL)));
        word.trim().parse::<Tier>().map_err(|_| wrong())
    };
    let chosen = env.text(TIER).map(parse).transpose()?;
    // The variable is the operator's own word, so like any variable it stands over the config file.
    options.max_tier = options.max_tier.or(chosen);
    let settings = Settings::load(options, &sources, env)?;
    let tier = chosen.unwrap_or(Tier::WorkspaceWrite.min(settings.host.policy.ceiling.tier()));
    let tier = if flags.last("permission-mode") == Some("plan") { Tier::ReadOnly } else { tier };

    let agent = Agent::find(&name, &settings)?;
    if agent.installed_program(&settings.host.policy).is_ok_and(|it| it.files.iter().any(|file| program::is_host(file)))
    {
        let entry = agent.adapter.manifest.variable("ENTRY");
        return Err(denied(format!("The {} CLI is bridge-host itself; set {entry} to the real one.", agent.name())));
    }
    Ok((settings, agent, tier))
}

/// Whether the run completed. An error is one that has no result line yet.
fn run(flags: &Flags, settings: &Settings, mut agent: Agent, tier: Tier, stream: &mut Stream) -> Result<bool> {
    let engine = &Engine::for_owner(settings, &[]);
    let workspace = request::workspace(&agent, settings)?;
    let session = Session::choose(flags, &agent, &workspace, engine)?;
    let folders = folders::admit(flags.all("add-dir"), &mut agent, &workspace, tier, settings);
    let call = request::call(flags, &agent, tier, &workspace, session.resumed.as_ref(), &folders, settings)?;
    let most_turns = flags.most_turns()?;
    if !flags.ignored.is_empty() {
        note(format!("bridge-host: ignored {}", flags.ignored.join(", ")));
    }
    stream.session = session;

    let interrupt = Interrupt::catch()?;
    let id = engine.start(&agent, &call)?.id;
    let (mut stopping, mut trouble) = (false, None::<Failure>);
    let run = engine.wait_for(&id, None, |run| {
        trouble = trouble.take().or(stream.follow(engine, run, most_turns).err());
        let stop = interrupt.came() || stream.out_of_turns || trouble.is_some();
        if stop && !stopping && !run.status.is_final() {
            stopping = engine.runs.request_cancel(&id).is_ok();
        }
        false
    });
    // The run is detached, and must not go on once nobody reports on it.
    let run = run.inspect_err(|_| drop(engine.runs.request_cancel(&id)))?;
    trouble.map_or(Ok(()), Err)?;
    stream.finish(engine, &run)?;
    Ok(run.status == Status::Completed)
}
