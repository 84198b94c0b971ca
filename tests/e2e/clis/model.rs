//! The scripted model. `tests/model/script.mjs` lists the markers that steer it.

use crate::support::{repository, tools};
use serde_json::Value;
use std::io::{BufRead, BufReader};
use std::process::{Child, Command, Stdio};
use tempfile::NamedTempFile;

/// What it reports for each request.
pub const INPUT_TOKENS: u64 = 11;
pub const OUTPUT_TOKENS: u64 = 7;
/// Its reasoning for `[[think]]`.
pub const THOUGHT: &str = "Thinking about what to say.";

pub struct Model {
    /// `127.0.0.1:PORT`
    pub address: String,
    /// `http://127.0.0.1:PORT`
    pub url: String,
    log: NamedTempFile,
    server: Child,
}

impl Model {
    pub fn start() -> Self {
        let script = std::fs::read_to_string(repository().join("tests/model/script.mjs")).unwrap();
        assert!(script.contains(THOUGHT), "tests that look for the model's reasoning would pass on nothing");
        let log = NamedTempFile::new().unwrap();
        let mut command = Command::new(tools().join("node/bin/node"));
        command.arg(repository().join("tests/model/server.mjs")).arg("0").arg(log.path()).arg("--until-stdin-closes");
        let mut server = command.env_clear().stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let url = BufReader::new(server.stdout.take().unwrap()).lines().next().expect("the model is silent").unwrap();
        Self { address: url.trim_start_matches("http://").into(), url, log, server }
    }

    /// Everything that it was sent, as JSON lines.
    pub fn log(&self) -> String {
        std::fs::read_to_string(self.log.path()).unwrap()
    }

    /// The requests for an answer, each with `model`, `turns`, `tools`, `params` and `plan`.
    pub fn requests(&self) -> Vec<Value> {
        let log = self.log();
        let whole = log.split_inclusive('\n').filter(|line| line.ends_with('\n'));
        whole.map(|line| serde_json::from_str::<Value>(line).unwrap()).filter(|it| it["api"].is_string()).collect()
    }

    pub fn last_request(&self) -> Value {
        self.requests().pop().expect("the model was never asked")
    }

    /// Whether some message from the user held this text.
    pub fn heard(&self, text: &str) -> bool {
        let holds = |turn: &Value| turn[0] == "user" && turn[1].as_str().unwrap().contains(text);
        self.requests().iter().any(|request| request["turns"].as_array().unwrap().iter().any(holds))
    }
}

impl Drop for Model {
    fn drop(&mut self) {
        let _ = self.server.kill();
        let _ = self.server.wait();
    }
}
