//! Sorts a command line into claude's flags, ours and the prompt. claude's change often, so none is an error.

use super::Policy;
use bridge_base::failure::{Result, invalid};
use bridge_base::text;
use clap::CommandFactory;
use std::ffi::OsString;
use std::num::NonZeroU64;

#[derive(Clone, Copy, PartialEq)]
enum Takes {
    Nothing,
    One,
    /// Every word up to the next flag.
    Many,
}

/// The flags that we act on, or that ask for what we do anyway.
#[rustfmt::skip]
const HEEDED: [(Takes, &[&str]); 3] = [
    (Takes::Nothing, &["continue", "dangerously-skip-permissions", "help", "print", "verbose", "version"]),
    (Takes::One, &[
        "append-system-prompt", "append-system-prompt-file", "effort", "input-format", "max-turns", "model",
        "output-format", "permission-mode", "resume", "session-id", "system-prompt", "system-prompt-file",
    ]),
    (Takes::Many, &["add-dir"]),
];

/// Known only so that a value is not taken for the prompt, nor the prompt for a value.
#[rustfmt::skip]
const IGNORED: [(Takes, &[&str]); 3] = [
    (Takes::Nothing, &[
        "allow-dangerously-skip-permissions", "bare", "brief", "chrome", "disable-slash-commands",
        "fork-session", "ide",
        "include-hook-events", "include-partial-messages", "no-chrome", "no-session-persistence",
        "replay-user-messages", "restricted", "safe-mode", "strict-mcp-config",
    ]),
    (Takes::One, &[
        "agent", "agents", "debug-file", "fallback-model", "json-schema", "max-budget-usd", "name",
        "permission-prompt-tool", "plugin-dir", "setting-sources", "settings",
    ]),
    (Takes::Many, &[
        "allowed-tools", "allowedTools", "betas", "disallowed-tools", "disallowedTools", "file", "mcp-config", "tools",
    ]),
];

const SHORT: [(&str, &str); 6] =
    [("-c", "continue"), ("-h", "help"), ("-n", "name"), ("-p", "print"), ("-r", "resume"), ("-v", "version")];

#[derive(Clone, Copy, PartialEq)]
pub enum Format {
    Text,
    Json,
    StreamJson,
}

#[derive(Default)]
pub struct Flags {
    heeded: Vec<(String, String)>,
    /// The policy flags, with their values.
    pub ours: Vec<String>,
    pub ignored: Vec<String>,
    pub prompt: Vec<String>,
    /// An unknown flag that took the next word, which may have been meant as the prompt.
    pub in_doubt: Option<String>,
    /// The first thing wrong. Reading goes on, since the error must come in the format that was asked for.
    problem: Option<String>,
}

impl Flags {
    pub fn read(words: impl Iterator<Item = OsString>) -> Self {
        let mut flags = Self::default();
        let words: Vec<_> = words.map(OsString::into_string).collect();
        flags.problem = words.iter().any(|word| word.is_err()).then(|| "An argument is not UTF-8; convert it.".into());
        let (mut words, policy) = (words.into_iter().flatten().peekable(), Policy::command());
        while let Some(word) = words.next() {
            let (flag, attached) =
                word.split_once('=').map_or((&*word, None), |(flag, it)| (flag, Some(it.to_owned())));
            match flag {
                _ if word == "--" => {
                    flags.prompt.extend(&mut words);
                    break;
                }
                _ if !is_flag(&word) => {
                    flags.prompt.push(word);
                    continue;
                }
                _ => {}
            }
            let name = SHORT.iter().find(|(short, _)| *short == flag).map_or(flag.trim_start_matches("--"), |it| it.1);
            let find = |table: [(Takes, &[&str]); 3]| table.iter().find(|it| it.1.contains(&name)).map(|it| it.0);
            let (heeded, ignored) = (find(HEEDED), find(IGNORED));
            // claude has a `--tools` too, and here that is the one meant.
            let ours = policy.get_arguments().find(|it| it.get_long() == Some(name) && heeded.or(ignored).is_none());
            let takes = ours.map(|it| if it.get_action().takes_values() { Takes::One } else { Takes::Nothing });

            let mut values = Vec::from_iter(attached);
            match heeded.or(ignored).or(takes) {
                Some(Takes::Nothing) => {}
                _ if !values.is_empty() => {}
                Some(Takes::One) => values.extend(words.next()),
                Some(Takes::Many) => values.extend(std::iter::from_fn(|| words.next_if(|next| !is_flag(next)))),
                None if words.next_if(|next| !is_flag(next)).is_some() => flags.in_doubt = Some(flag.into()),
                None => {}
            }
            match heeded {
                Some(Takes::Nothing) if !values.is_empty() => {
                    flags.problem.get_or_insert(format!("{flag} takes no value; give it alone, or leave it out."));
                }
                Some(Takes::Nothing) => flags.heeded.push((name.into(), String::new())),
                Some(_) if values.is_empty() => drop(flags.problem.get_or_insert(format!("{flag} needs a value."))),
                Some(_) => flags.heeded.extend(values.into_iter().map(|value| (name.to_owned(), value))),
                None if ours.is_some() => {
                    flags.ours.push(values.pop().map_or(flag.into(), |it| format!("{flag}={it}")))
                }
                None => flags.ignored.push(text::one_line(flag, 60)),
            }
        }
        flags
    }

    /// `named` is false when started through a link, where the caller may want any of claude's other modes.
    pub fn check(&self, named: bool) -> Result<()> {
        self.problem.as_ref().map_or(Ok(()), |problem| Err(invalid(problem)))?;
        if !named && !self.has("print") {
            return Err(invalid("This `claude` is bridge-host, which stands in for print mode only; give --print."));
        }
        if self.last("input-format").is_some_and(|format| format != "text") {
            return Err(invalid("as-claude reads its prompt as plain text; leave out --input-format."));
        }
        self.format().and(self.most_turns()).map(drop)
    }

    pub fn all(&self, name: &'static str) -> impl Iterator<Item = &str> {
        self.heeded.iter().filter(move |(given, _)| given == name).map(|(_, value)| value.as_str())
    }

    pub fn has(&self, name: &'static str) -> bool {
        self.all(name).next().is_some()
    }

    /// An empty value counts as left out.
    pub fn last(&self, name: &'static str) -> Option<&str> {
        self.all(name).last().filter(|value| !value.is_empty())
    }

    pub fn format(&self) -> Result<Format> {
        match self.last("output-format") {
            None | Some("text") => Ok(Format::Text),
            Some("json") => Ok(Format::Json),
            Some("stream-json") => Ok(Format::StreamJson),
            Some(_) => Err(invalid("--output-format must be text, json or stream-json.")),
        }
    }

    /// 0 sets no limit, as in Paperclip.
    pub fn most_turns(&self) -> Result<Option<NonZeroU64>> {
        let count = self.last("max-turns").map(str::parse).transpose();
        Ok(count.map_err(|_| invalid("--max-turns must be a whole number."))?.and_then(NonZeroU64::new))
    }
}

/// A prompt may open with a dash, as a list does, but a flag's name has no space in it.
fn is_flag(word: &str) -> bool {
    word.starts_with('-') && !word.split('=').next().unwrap_or(word).contains(char::is_whitespace)
}
