//! A native test kit: plan a request, replay output, and check that no output breaks the adapter.
//! Its functions panic when a check fails.
//!
//! A recording is a JSON-lines file. The first line describes the case:
//!
//! ```json
//! {"recording": 1, "request": {"prompt": "Hi"}, "expect": {"answer": "Hello", "failure": null, "session": "7"}}
//! ```
//!
//! Then come `{"stdout": "a line\n"}` and `{"stderr": "a line\n"}`, and last `{"exit": 0}`. The
//! first line may also hold `arguments`, which the plan must match, and `"synthetic": true` if the
//! output was not taken from the real CLI.

mod checks;
mod damage;
mod hostile;
pub mod standard;

use std::fs;
use std::path::Path;

use serde_json::Value;

use crate::bindings::{Action, Channel, GuestRun, Happening, Piece, Word};
use crate::runtime::Running;
use crate::{Adapter, Ending, Invocation, Json, Outcome, Request, Tier, parse_line};

pub use checks::{check_hidden, check_tool_call, refusal};
pub use hostile::{check_damaged_output, check_hostile_output};

/// The nonce of a request that names none.
pub const NONCE: &str = "0123456789abcdef0123456789abcdef";

/// Makes a request from an object with any of `prompt`, `instructions`, `session`, `resume`,
/// `model`, `tier`, `options`, `config`, `extra`, `nonce` and `confined`. By default it is confined and at
/// `workspace-write`. The manifest's defaults are not filled in.
pub fn request(fields: &Value) -> Request {
    let text = |name: &str| fields[name].as_str().map(str::to_owned);
    let pairs = |name: &str| {
        let entries = fields[name].as_object().into_iter().flatten();
        entries.map(|(key, value)| (key.clone(), value.to_string())).collect()
    };
    Request {
        run_id: "run".to_owned(),
        nonce: text("nonce").unwrap_or_else(|| NONCE.to_owned()),
        prompt: text("prompt").unwrap_or_else(|| "Hello.".to_owned()),
        instructions: text("instructions"),
        session: text("session"),
        resume: fields["resume"] == true,
        model: text("model"),
        tier: match fields["tier"].as_str() {
            Some("read-only") => Tier::ReadOnly,
            Some("workspace-write") | None => Tier::WorkspaceWrite,
            Some("full-access") => Tier::FullAccess,
            Some(other) => panic!("there is no tier {other}"),
        },
        options: pairs("options"),
        config: pairs("config"),
        timeout_ms: 1_800_000,
        confined: fields["confined"] != false && fields["tier"] != "full-access",
        workspace: "/workspace".to_owned(),
        extra: pairs("extra"),
    }
}

/// The invocation that the adapter plans for a [`request`].
pub fn plan<A: Adapter>(fields: &Value) -> Invocation {
    A::plan(&request(fields)).expect("the adapter refused the request").1
}

/// The planned arguments as templates with spaces between them, such as `run --model {model}`.
pub fn command_line<A: Adapter>(fields: &Value) -> String {
    let words: Vec<_> = plan::<A>(fields).arguments.iter().map(template).collect();
    words.join(" ")
}

/// The planned value of an environment variable as a template, if the adapter sets it.
pub fn variable<A: Adapter>(fields: &Value, name: &str) -> Option<String> {
    plan::<A>(fields).env.iter().find(|(key, _)| key == name).map(|(_, value)| template(value))
}

/// Replays [`Recording::of_case`].
pub fn replay_case<A: Adapter>(case: &str) -> Replay {
    Recording::of_case(case).replay::<A>()
}

/// Replays [`Recording::of_events`] for the default [`request`].
pub fn replay_events<A: Adapter>(events: &[Value]) -> Replay {
    Recording::of_events(&serde_json::json!({}), events).replay::<A>()
}

/// A word in the manifest's template syntax.
pub fn template(word: &Word) -> String {
    let spell = |piece: &Piece| match piece {
        Piece::Text(text) => text.replace('{', "{{").replace('}', "}}"),
        Piece::Slot(name) => format!("{{{name}}}"),
    };
    word.iter().map(spell).collect()
}

/// A request with the CLI's output and ending. Change the fields to make a case of your own.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Recording {
    /// The file's name, for messages.
    pub name: String,
    /// The file's first line.
    pub header: Value,
    /// The output in order, each line with its ending.
    pub lines: Vec<(Channel, String)>,
    /// The exit code, or `None` if a signal ended the CLI.
    pub exit_code: Option<i32>,
    /// Why the host stopped the CLI, if it did.
    pub stopped: Option<&'static str>,
    /// What the CLI left at the `output-file` slot: `output_file` in the file's last line.
    pub output_file: Option<String>,
}

/// Everything that an adapter reported while a recording was replayed.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Replay {
    /// The events in order, those of the outcome included.
    pub events: Vec<Happening>,
    /// The actions in order.
    pub actions: Vec<Action>,
    /// What the host would write to stdin before it stops the CLI.
    pub stop_stdin: Option<String>,
    /// The run's outcome.
    pub outcome: Outcome,
}

impl Recording {
    /// A case in which the CLI prints each event as a line of stdout and exits 0.
    pub fn of_events(request: &Value, events: &[Value]) -> Self {
        Self {
            name: String::new(),
            header: serde_json::json!({"recording": 1, "request": request}),
            lines: events.iter().map(|event| (Channel::Stdout, format!("{event}\n"))).collect(),
            exit_code: Some(0),
            stopped: None,
            output_file: None,
        }
    }

    /// Reads the crate's `recordings/<case>.jsonl`.
    pub fn of_case(case: &str) -> Self {
        Self::load(format!("recordings/{case}.jsonl"))
    }

    /// Reads a file. `cargo test` starts in the crate's folder, so `recordings/pong.jsonl` will do.
    pub fn load(path: impl AsRef<Path>) -> Self {
        let name = path.as_ref().display().to_string();
        let text = fs::read_to_string(path).unwrap_or_else(|error| panic!("{name}: {error}"));
        let parse = |line| serde_json::from_str(line).unwrap_or_else(|error| panic!("{name}: {error}"));
        let records: Vec<Value> = text.lines().map(parse).collect();
        let [header, output @ .., last] = records.as_slice() else { panic!("{name} is too short") };
        assert_eq!(header["recording"], 1, "{name} is not a recording");
        let line = |record: &Value| match record["stdout"].as_str() {
            Some(line) => (Channel::Stdout, line.to_owned()),
            None => (Channel::Stderr, record["stderr"].display()),
        };
        Self {
            name,
            header: header.clone(),
            lines: output.iter().map(line).collect(),
            exit_code: last["exit"].as_i64().and_then(|code| code.try_into().ok()),
            stopped: None,
            output_file: last["output_file"].as_str().map(str::to_owned),
        }
    }

    /// Reads each `.jsonl` file in a folder. There must be some.
    pub fn load_all(folder: impl AsRef<Path>) -> Vec<Self> {
        let entries = fs::read_dir(folder).expect("cannot list the recordings");
        let mut paths: Vec<_> = entries.flatten().map(|entry| entry.path()).collect();
        paths.retain(|path| path.extension().is_some_and(|extension| extension == "jsonl"));
        paths.sort();
        assert!(!paths.is_empty(), "there are no recordings");
        paths.iter().map(Self::load).collect()
    }

    /// The same case with more output at its end.
    #[must_use]
    pub fn then(mut self, channel: Channel, lines: &str) -> Self {
        self.lines.push((channel, format!("{lines}\n")));
        self
    }

    /// The same output, after which the CLI exited with this code.
    #[must_use]
    pub fn exited(self, code: i32) -> Self {
        Self { exit_code: Some(code), stopped: None, ..self }
    }

    /// The same output, after which the host stopped the CLI for this reason.
    #[must_use]
    pub fn stopped(self, reason: &'static str) -> Self {
        Self { exit_code: None, stopped: Some(reason), ..self }
    }

    /// Plans the request, feeds the output line by line and finishes, as the host would.
    pub fn replay<A: Adapter>(&self) -> Replay {
        let request = request(&self.header["request"]);
        let run = Running::new(A::plan(&request).expect("the adapter refused the request").0, &request);
        let mut stop_stdin = None;
        let (mut events, mut actions, mut stderr) = (Vec::new(), Vec::new(), String::new());
        for (channel, line) in &self.lines {
            let reaction = run.feed(*channel, line.clone());
            stop_stdin = crate::plan::field(&reaction.extra, "stop-stdin").as_str().map(str::to_owned).or(stop_stdin);
            events.extend(reaction.events);
            actions.extend(reaction.actions);
            if *channel == Channel::Stderr {
                stderr.push_str(line);
            }
        }
        let outcome = run.finish(Ending {
            exit_code: self.exit_code,
            signal: self.exit_code.is_none().then_some(15),
            stopped: self.stopped.map(str::to_owned),
            stderr: stderr.split_off(stderr.ceil_char_boundary(stderr.len().saturating_sub(8192))),
            output_file: self.output_file.clone(),
            extra: Vec::new(),
        });
        events.extend(outcome.events.iter().cloned());
        Replay { events: events.into_iter().map(|event| event.what).collect(), actions, stop_stdin, outcome }
    }
}

impl Replay {
    /// The kind of the failure, if the run failed.
    pub fn failure(&self) -> Option<&str> {
        self.outcome.failure.as_ref().map(|failure| failure.kind.as_str())
    }

    /// The message of the failure, or `""`.
    pub fn message(&self) -> &str {
        self.outcome.failure.as_ref().map_or("", |failure| &failure.message)
    }

    /// One of the outcome's details, or null.
    pub fn detail(&self, name: &str) -> Value {
        crate::plan::field(&self.outcome.details, name)
    }

    /// The last status of the provider's health.
    pub fn health(&self) -> Option<&str> {
        self.events.iter().rev().find_map(|event| match event {
            Happening::Health(health) => Some(health.status.as_str()),
            _ => None,
        })
    }

    /// The target of each refusal.
    pub fn refusals(&self) -> Vec<&str> {
        let targets = self.events.iter().filter_map(|event| match event {
            Happening::Refusal(refusal) => Some(refusal.target.as_str()),
            _ => None,
        });
        targets.collect()
    }

    /// The id and state of each tool-call event.
    pub fn tool_calls(&self) -> Vec<(&str, crate::bindings::ToolState)> {
        let calls = self.events.iter().filter_map(|event| match event {
            Happening::ToolCall(call) => Some((call.id.as_str(), call.state)),
            _ => None,
        });
        calls.collect()
    }

    /// Whether plain text shows anywhere in the events or the outcome.
    pub fn shows(&self, text: &str) -> bool {
        let (shown, quoted) = (format!("{self:?}"), format!("{text:?}"));
        shown.contains(text) || shown.contains(&quoted[1..quoted.len() - 1])
    }

    /// The lines of JSON that the adapter wrote to stdin after the plan's.
    pub fn sent(&self) -> Vec<Value> {
        let lines = self.actions.iter().filter_map(|action| match action {
            Action::WriteStdin(line) => parse_line(line),
            _ => None,
        });
        lines.collect()
    }
}

/// Replays each recording in a folder and compares the result with what the file expects.
pub fn check_recordings<A: Adapter>(folder: impl AsRef<Path>) {
    for recording in Recording::load_all(folder) {
        let Recording { name, header, .. } = &recording;
        if let Some(recorded) = header["arguments"].as_array() {
            let planned: Vec<_> = plan::<A>(&header["request"]).arguments.iter().map(template).collect();
            assert_eq!(*recorded, planned, "{name} was recorded with other arguments");
        }
        let (replay, expect) = (recording.replay::<A>(), &header["expect"]);
        assert_eq!(replay.failure(), expect["failure"].as_str(), "{name}: {:?}", replay.outcome.failure);
        assert_eq!(replay.outcome.answer, expect["answer"].text(), "{name}: the answer");
        assert_eq!(replay.outcome.session.as_deref(), expect["session"].as_str(), "{name}: the session");
        match &replay.outcome.failure {
            Some(failure) if failure.health().is_none() => {}
            Some(failure) => assert_eq!(replay.health(), failure.health(), "{name}: the health"),
            None => assert_eq!(replay.health(), Some("authenticated"), "{name}: the health"),
        }
        if replay.actions.contains(&Action::Done) && replay.failure().is_none() {
            let lingered = recording.clone().stopped("done").replay::<A>();
            assert_eq!(lingered.failure(), None, "{name}: a CLI that lingers after `done`");
        }
    }
}
