//! `bridge-host ask`: one run, followed to its end.

use super::interrupt::Interrupt;
use super::live::Live;
use super::output::{self, note, say};
use super::{Verdict, question, runs};
use crate::mcp::Failed;
use bridge_base::RunId;
use bridge_base::failure::{Kind, OrFail, Result, invalid};
use bridge_config::{Agent, Agents, Settings};
use bridge_engine::arguments::fields;
use bridge_engine::{Call, Engine, Started, view};
use bridge_manifest::Tier;
use serde_json::json;
use std::io::{self, IsTerminal};
use std::time::{Duration, Instant};

#[derive(clap::Args)]
pub struct Arguments {
    /// A built-in adapter's name, or a signed .wasm file
    name: String,
    /// The prompt; `-` or nothing reads it from stdin. Put `--` before one that starts with a dash
    prompt: Option<String>,
    #[command(flatten)]
    shared: Shared,
    /// Continue this session
    #[arg(long, value_name = "ID", alias = "session-id")]
    session: Option<String>,
    /// The model, by the CLI's name for it
    #[arg(long)]
    model: Option<String>,
    /// What the agent may do
    #[arg(long, value_parser = bridge_config::one_of::<Tier>())]
    tier: Option<Tier>,
    /// Work in a private copy of the workspace and leave a patch
    #[arg(long)]
    isolate: bool,
    /// One of the adapter's options, such as approve_project=true; may repeat
    #[arg(long, short, value_name = "NAME=VALUE")]
    option: Vec<String>,
    /// Agents to try in turn if this one is out of quota, rate-limited, signed out or missing; '' for none
    #[arg(long, value_name = "NAMES", value_delimiter = ',')]
    fallback: Option<Vec<String>>,
    /// A JSON Schema that the answer must fit: its text, or a file
    #[arg(long, value_name = "JSON|FILE")]
    output_schema: Option<String>,
    /// A command that the host runs confined on the result, such as 'cargo test'
    #[arg(long, value_name = "COMMAND")]
    verify: Option<String>,
}

/// The flags that `ask` and `best-of` have in common.
#[derive(clap::Args)]
pub struct Shared {
    /// Add what is piped in to the prompt
    #[arg(long)]
    stdin: bool,
    /// Work in this folder beneath the workspace
    #[arg(long, value_name = "DIR")]
    folder: Option<String>,
    /// Attach an image of the workspace; may repeat
    #[arg(long, value_name = "FILE")]
    image: Vec<String>,
    /// How hard the model thinks
    #[arg(long, value_parser = bridge_manifest::effort::SCALE)]
    effort: Option<String>,
    /// Stop the run after this long
    #[arg(long, value_name = "MS")]
    timeout_ms: Option<u64>,
    /// Print the result as one JSON object
    #[arg(long)]
    json: bool,
    /// Print the run's id and return at once
    #[arg(long)]
    detach: bool,
}

const UNREAD: &str = "The input on stdin was not used; add --stdin to put it after the prompt.";
/// Where stderr is no terminal, only a run that takes longer than this shows its progress.
const LONG_RUN: Duration = Duration::from_secs(10);

pub fn run(arguments: &Arguments, settings: &Settings) -> Result<Verdict> {
    arguments.shared.hand_over(arguments.prompt.as_deref(), settings, |engine, mut call| {
        let agent = Agent::find(&arguments.name, settings)?;
        let fallback = arguments
            .fallback
            .as_ref()
            .map(|names| Vec::from_iter(names.iter().map(|it| it.trim()).filter(|it| !it.is_empty())));
        call.arguments.extend(fields(json!({
            "session_id": arguments.session,
            "model": arguments.model,
            "tier": arguments.tier,
            "isolate": arguments.isolate.then_some(true),
            "fallback": fallback,
            "output_schema": arguments.output_schema.as_deref().map(|it| schema_text(it, settings)).transpose()?,
            "verify": arguments.verify.as_deref().map(command_words).transpose()?,
        })));
        call.arguments.retain(|_, value| !value.is_null());
        let schema = bridge_engine::parameters(&agent, &settings.host.policy.ceiling);
        for option in &arguments.option {
            let (name, value) = option.split_once('=').unwrap_or((option, "true"));
            call.arguments.insert(name.into(), schema.parameter(name).map_or(value.into(), |it| it.read(value)));
        }
        let default = &settings.serving.fallback;
        let others =
            if fallback.is_some() || !default.is_empty() { Agents::load(settings)? } else { Agents::default() };
        engine.delegate(&agent, call, &others, default)
    })
}

fn schema_text(given: &str, settings: &Settings) -> Result<String> {
    if given.trim_start().starts_with('{') {
        return Ok(given.into());
    }
    let file = settings.host.typed(given.as_ref());
    let text = bridge_base::files::typed_text(&file)
        .and_then(|text| text.filter(|it| !it.trim().is_empty()).ok_or("it is missing or empty".into()));
    text.map_err(|problem| invalid(format!("Cannot read the schema in {}: {problem}.", file.display())))
}

/// Splits a command as a shell would. No shell runs it, so `a && b` would give `a` two more arguments.
pub fn command_words(line: &str) -> Result<Vec<String>> {
    let is_operator = |word: &String| ["&&", "||", "|", ";", "&", ">", ">>", "<", "2>&1"].contains(&word.as_str());
    shlex::split(line).filter(|words| !words.is_empty() && !words.iter().any(is_operator)).ok_or_else(|| {
        invalid("--verify takes one command with its quotes closed, and no shell runs it; for more, write --verify \"sh -c '…'\".")
    })
}

impl Shared {
    /// Starts a run with `start`, follows it, and prints its result.
    pub fn hand_over(
        &self,
        prompt: Option<&str>,
        settings: &Settings,
        start: impl FnOnce(&Engine, Call) -> Result<Started>,
    ) -> Result<Verdict> {
        let (engine, words) = (Engine::for_owner(settings, &[]), prompt.filter(|prompt| *prompt != "-"));
        let followed = self.call(words, settings).and_then(|call| {
            let (interrupt, asks) = (Interrupt::catch()?, call.asks);
            self.follow(&engine, &start(&engine, call)?.id, &interrupt, asks, words.is_some())
        });
        if let (Err(failure), true) = (&followed, self.json) {
            output::json(&Failed::new(failure));
        }
        followed
    }

    fn call(&self, words: Option<&str>, settings: &Settings) -> Result<Call> {
        let limit = settings.limits.prompt_bytes;
        let whole = match words {
            Some(words) if self.stdin => {
                let piped = prompt(None, limit)?;
                if piped.trim().is_empty() { words.into() } else { format!("{words}\n\n{piped}") }
            }
            words => prompt(words, limit)?,
        };
        // A name that the shell has completed starts in the current folder.
        let image = |name: &String| {
            Some(settings.host.typed(name.as_ref()))
                .filter(|it| it.exists())
                .map_or(name.clone(), |it| it.display().to_string())
        };
        let mut arguments = fields(json!({
            "prompt": whole,
            "folder": self.folder,
            "images": Some(Vec::from_iter(self.image.iter().map(image))).filter(|images| !images.is_empty()),
            "effort": self.effort,
            "timeout_ms": self.timeout_ms,
        }));
        arguments.retain(|_, value| !value.is_null());
        Ok(Call { arguments, asks: !self.detach && question::is_possible(), ..Call::default() })
    }

    /// This only looks, so an idle pipe never blocks, and a shell loop that reads the same input loses none.
    fn ignores_input(&self) -> bool {
        !self.stdin
            && !io::stdin().is_terminal()
            && rustix::io::ioctl_fionread(io::stdin()).is_ok_and(|bytes| bytes > 0)
    }

    fn follow(
        &self,
        engine: &Engine,
        id: &RunId,
        interrupt: &Interrupt,
        asks: bool,
        has_words: bool,
    ) -> Result<Verdict> {
        let warn = || (has_words && self.ignores_input()).then(|| note(format!("warning: {UNREAD}"))).is_some();
        let warned = warn();
        if self.detach {
            if self.json {
                output::json(&engine.runs.status(&engine.run(id)?, true))
            } else {
                say(id.as_str())
            }
            return Ok(Verdict::Passed);
        }
        let (mut live, start) = (Live::new(note, 160), Instant::now());
        let run = interrupt.follow(engine, id, |run| {
            // The last message is the answer, which is printed anyway.
            if !run.status.is_final() && (io::stderr().is_terminal() || start.elapsed() > LONG_RUN) {
                live.show(engine, run);
            }
            let open = asks.then(|| engine.runs.question(id)).flatten();
            open.iter().for_each(|open| question::ask(engine, open, &|| interrupt.came()));
        })?;
        // The other end of the pipe may have been slow.
        let warned = warned || warn();
        if self.json {
            let mut result = engine.runs.result(&run, 0, u64::MAX)?;
            result.notes.warnings.extend(warned.then(|| UNREAD.into()));
            output::json(&result);
        } else {
            let result = engine.runs.result(&run, 0, u64::MAX)?;
            match &result.output {
                Some(value) => output::json(value),
                None if result.answer.is_empty() => {}
                None => say(result.answer.trim_end()),
            }
            runs::epilogue(&run).iter().for_each(note);
        }
        Ok(view::has_succeeded(&run).into())
    }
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
