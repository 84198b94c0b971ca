//! A request with a CLI's output and what should come of it, in the format of the SDK's test kit.

use bridge_adapter::contract::Channel;
use bridge_base::failure::{Kind, OrFail, Result, invalid};
use bridge_manifest::Tier;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value};
use std::fs;
use std::path::Path;

#[derive(Clone)]
pub struct Recording {
    pub name: String,
    pub request: Case,
    /// The recorded arguments, as templates. The plan must match them.
    pub arguments: Option<Vec<String>>,
    pub expect: Expected,
    pub lines: Vec<(Channel, String)>,
    pub exit_code: Option<i32>,
    pub stopped: Option<&'static str>,
    pub output_file: Option<String>,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
pub struct Case {
    pub prompt: Option<String>,
    pub instructions: Option<String>,
    pub session: Option<String>,
    pub resume: bool,
    pub model: Option<String>,
    pub tier: Tier,
    pub options: Map<String, Value>,
    pub config: Map<String, Value>,
    pub nonce: Option<String>,
    pub confined: Option<bool>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct Expected {
    pub answer: String,
    pub failure: Option<String>,
    pub session: Option<String>,
}

#[derive(Deserialize)]
struct Header {
    recording: u32,
    #[serde(default)]
    request: Case,
    arguments: Option<Vec<String>>,
    expect: Expected,
}

#[derive(Deserialize)]
struct Output {
    stdout: Option<String>,
    stderr: Option<String>,
}

#[derive(Deserialize)]
struct Last {
    /// Required, but null if a signal ended the CLI.
    #[serde(deserialize_with = "Option::deserialize")]
    exit: Option<i32>,
    output_file: Option<String>,
}

impl Recording {
    /// At least one recording must be a success, or an adapter that fails every run would pass.
    pub fn read_all(folder: &Path) -> Result<Vec<Self>> {
        let entries = bridge_base::files::entries(folder)
            .or_fail(Kind::InvalidInput, format_args!("Cannot list {}", folder.display()))?;
        let mut paths: Vec<_> = entries.iter().map(|entry| entry.path()).collect();
        paths.retain(|path| path.extension().is_some_and(|extension| extension == "jsonl"));
        paths.sort();
        let read =
            |path: &Path| Self::read(path).or_fail(Kind::InvalidInput, format_args!("Cannot use {}", path.display()));
        let recordings = paths.iter().map(|path| read(path)).collect::<Result<Vec<_>>>()?;
        if recordings.iter().any(Self::succeeds) {
            return Ok(recordings);
        }
        Err(invalid(format!(
            "{} holds no .jsonl recording of a run that succeeds; add one, or correct --recordings.",
            folder.display()
        )))
    }

    pub fn succeeds(&self) -> bool {
        self.expect.failure.is_none()
    }

    fn read(path: &Path) -> Result<Self, String> {
        let text = fs::read_to_string(path).map_err(|error| error.to_string())?;
        let records: Vec<_> = text.lines().zip(1..).collect();
        let [first, output @ .., last] = &records[..] else {
            return Err("it needs a first line that describes the case and a last with `exit`".into());
        };
        let (header, last): (Header, Last) = (parse(first)?, parse(last)?);
        if header.recording != 1 {
            return Err(format!("it has format {} and this bridge-host reads 1", header.recording));
        }
        let line = |record: &(&str, usize)| match parse(record)? {
            Output { stdout: Some(line), .. } => Ok((Channel::Stdout, line)),
            Output { stderr: Some(line), .. } => Ok((Channel::Stderr, line)),
            _ => Err(format!("line {} has neither `stdout` nor `stderr`", record.1)),
        };
        Ok(Self {
            name: path.file_name().unwrap_or_default().display().to_string(),
            request: header.request,
            arguments: header.arguments,
            expect: header.expect,
            lines: output.iter().map(line).collect::<Result<_, _>>()?,
            exit_code: last.exit,
            stopped: None,
            output_file: last.output_file,
        })
    }
}

fn parse<T: DeserializeOwned>((line, number): &(&str, usize)) -> Result<T, String> {
    let value = serde_json::from_str(line).map_err(|_| format!("line {number} is not JSON"))?;
    serde_json::from_value(value).map_err(|error| format!("line {number}: {error}"))
}
