//! Keeps a run's first tool calls for its audit line, where they outlast the runner.

use bridge_audit::evidence::Command;
use bridge_base::files;
use bridge_store::RunFolder;
use std::io::{self, Write};

pub const CHARACTERS: usize = 1000;
const MOST: usize = 500;
const MOST_BYTES: usize = 64 << 10;

#[derive(Default)]
pub struct Writer {
    count: usize,
    bytes: usize,
    unwritten: Vec<u8>,
}

impl Writer {
    pub fn has_room(&self) -> bool {
        self.count < MOST && self.bytes < MOST_BYTES
    }

    pub fn push(&mut self, command: &Command) -> io::Result<()> {
        let line = serde_json::to_string(command)? + "\n";
        (self.count, self.bytes) = (self.count + 1, self.bytes + line.len());
        self.unwritten.write_all(line.as_bytes())
    }

    pub fn flush(&mut self, folder: &RunFolder) -> io::Result<()> {
        if self.unwritten.is_empty() {
            return Ok(());
        }
        let mut file = files::private().append(true).create(true).open(folder.commands())?;
        file.write_all(&std::mem::take(&mut self.unwritten))
    }
}

/// Whatever cannot be read is counted as left out.
pub fn read(folder: &RunFolder) -> Vec<Command> {
    let bytes = std::fs::read(folder.commands()).unwrap_or_default();
    serde_json::Deserializer::from_slice(&bytes).into_iter().map_while(Result::ok).collect()
}
