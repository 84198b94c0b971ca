//! `bridge-host ask`: one run, followed to its end.

use super::interrupt::Interrupt;
use super::output::{self, note, say};
use super::{Verdict, question, runs};
use crate::mcp::Failed;
use bridge_base::failure::{Kind, OrFail, Result, invalid};
use bridge_base::outcome::Status;
use bridge_config::{Agent, Settings};
use bridge_engine::arguments::fields;
use bridge_engine::{Call, Engine};
use bridge_manifest::Tier;
use serde_json::json;
use std::io::{self, IsTerminal};

#[derive(clap::Args)]
pub struct Arguments {
    /// A built-in adapter's name, or a signed .wasm file
    name: String,
    /// The prompt; `-` or nothing reads it from stdin. Put `--` before one that starts with a dash
    prompt: Option<String>,
    /// Add what is piped in to the prompt
    #[arg(long)]
    stdin: bool,
    /// Work in this folder beneath the workspace
    #[arg(long, value_name = "DIR")]
    folder: Option<String>,
    /// Print the result as one JSON object
    #[arg(long)]
    json: bool,
    /// Continue this session
    #[arg(long, value_name = "ID", alias = "session-id")]
    session: Option<String>,
    /// The model, by the CLI's name for it
    #[arg(long)]
    model: Option<String>,
    /// What the agent may do
    #[arg(long, value_parser = bridge_config::one_of::<Tier>())]
    tier: Option<Tier>,
    /// Stop the run after this long
    #[arg(long, value_name = "MS")]
    timeout_ms: Option<u64>,
    /// Work in a private copy of the workspace and leave a patch
    #[arg(long)]
    isolate: bool,
    /// One of the adapter's options, such as effort=high; may repeat
    #[arg(long, short, value_name = "NAME=VALUE")]
    option: Vec<String>,
    /// Print the run's id and return at once
    #[arg(long)]
    detach: bool,
}

const UNREAD: &str = "The input on stdin was not used; add --stdin to put it after the prompt.";

impl Arguments {
    fn prompt_in_words(&self) -> Option<&str> {
        self.prompt.as_deref().filter(|prompt| *prompt != "-")
    }

    fn whole_prompt(&self, limit: usize) -> Result<String> {
        match self.prompt_in_words() {
            Some(words) if self.stdin => {
                let piped = prompt(None, limit)?;
                Ok(if piped.trim().is_empty() { words.into() } else { format!("{words}\n\n{piped}") })
            }
            words => prompt(words, limit),
        }
    }

    /// This only looks, so an idle pipe never blocks, and a shell loop that reads the same input loses none.
    fn ignores_input(&self) -> bool {
        let waiting =
            || !io::stdin().is_terminal() && rustix::io::ioctl_fionread(io::stdin()).is_ok_and(|bytes| bytes > 0);
        self.prompt_in_words().is_some() && !self.stdin && waiting()
    }
}

pub fn run(arguments: &Arguments, settings: &Settings) -> Result<Verdict> {
    let asked = start_and_follow(arguments, settings);
    if let (Err(failure), true) = (&asked, arguments.json) {
        output::json(&Failed::new(failure));
    }
    asked
}

fn start_and_follow(arguments: &Arguments, settings: &Settings) -> Result<Verdict> {
    let agent = Agent::find(&arguments.name, settings)?;
    let mut given = fields(json!({
        "prompt": arguments.whole_prompt(settings.limits.prompt_bytes)?,
    "folder": arguments.folder,
        "session_id": arguments.session,
        "model": arguments.model,
        "tier": arguments.tier,
        "timeout_ms": arguments.timeout_ms,
        "isolate": arguments.isolate.then_some(true),
    }));
    given.retain(|_, value| !value.is_null());
    let schema = bridge_engine::parameters(&agent, &settings.host.policy.ceiling);
    for option in &arguments.option {
        let (name, value) = option.split_once('=').unwrap_or((option, "true"));
        given.insert(name.into(), schema.parameter(name).map_or(value.into(), |parameter| parameter.read(value)));
    }

    let engine = Engine::for_owner(settings, &[]);
    let (interrupt, asks) = (Interrupt::catch()?, !arguments.detach && question::is_possible());
    let id = engine.start(&agent, &Call { arguments: given, asks, ..Call::default() })?.id;
    let warn = |ignores: bool| ignores.then(|| note(format!("warning: {UNREAD}"))).is_some();
    let warned = warn(arguments.ignores_input());
    if arguments.detach {
        if arguments.json {
            output::json(&engine.runs.status(&engine.run(&id)?, true))
        } else {
            say(id.as_str())
        }
        return Ok(Verdict::Passed);
    }
    let mut live = io::stderr().is_terminal().then(|| runs::Live::new(note, 160));
    let run = interrupt.follow(&engine, &id, |run| {
        // The last message is the answer, which is printed anyway.
        live.iter_mut().filter(|_| !run.status.is_final()).for_each(|live| live.show(&engine, run));
        let open = asks.then(|| engine.runs.question(&id)).flatten();
        open.iter().for_each(|open| question::ask(&engine, open, &|| interrupt.came()));
    })?;
    // The other end of the pipe may have been slow.
    let warned = warned || warn(arguments.ignores_input());
    if arguments.json {
        let mut result = engine.runs.result(&run, 0, u64::MAX)?;
        result.notes.warnings.extend(warned.then(|| UNREAD.into()));
        output::json(&result);
    } else {
        let (answer, _) = engine.runs.answer(&run, 0, u64::MAX)?;
        if !answer.is_empty() {
            say(answer.trim_end());
        }
        runs::epilogue(&run).iter().for_each(note);
    }
    Ok((run.status == Status::Completed).into())
}

/// Returns the given prompt. If that is `-` or missing, the prompt is read from stdin.
pub fn prompt(given: Option<&str>, limit: usize) -> Result<String> {
    if let Some(prompt) = given.filter(|prompt| *prompt != "-") {
        return Ok(prompt.into());
    }
    if io::stdin().is_terminal() {
        note("Type the prompt, then press Ctrl-D.");
    }
    read_text(io::stdin(), "the prompt on stdin", limit)
}

/// Reads a prompt, or a part of one, as text of at most `limit` bytes.
pub fn read_text(source: impl io::Read, what: &str, limit: usize) -> Result<String> {
    let bytes = bridge_base::files::read_at_most(source, limit as u64)
        .or_fail(Kind::InvalidInput, format_args!("Cannot read {what} within {limit} bytes (limits.prompt_bytes)"))?;
    bridge_base::text::decode(&bytes)
        .ok_or_else(|| invalid(format!("The text of {what} is not UTF-8; convert it first.")))
}
