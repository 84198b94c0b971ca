//! The audit log: one hash-chained line for each run, refused start, applied patch and prompt for an IDE.

mod chain;
mod verify;

pub use verify::verify;

use crate::failure::{Failure, Result, denied};
use crate::store::{self, RunId};
use chain::Chain;
use serde_json::{Map, Value};
use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};

const FORMAT: u32 = 1;
/// Room for a line's fields other than the prompt.
const SPARE_BYTES: u64 = 64 << 10;

/// The log of one adapter, which has a file for each UTC day.
pub struct Log<'a> {
    pub folder: &'a Path,
    pub name: &'a str,
}

impl Log<'_> {
    fn file(&self, now: &str) -> PathBuf {
        self.folder.join(format!("{}-{}.jsonl", self.name, now[..10].replace('-', "")))
    }

    fn unwritable(&self, cause: io::Error) -> Failure {
        let folder = self.folder.display();
        denied(format!(
            "The audit log in {folder} cannot be written ({cause}), so nothing runs; mend that or set MCP_BRIDGE_LOG_DIR."
        ))
    }

    /// Makes sure, before anything runs, that a line with a prompt this long could be written.
    pub fn check(&self, prompt_bytes: usize) -> Result<()> {
        let room = Chain::open(self.file(&store::now())).and_then(|chain| chain.free_bytes());
        let enough = |free| {
            if free < prompt_bytes as u64 + SPARE_BYTES { Err(io::ErrorKind::StorageFull.into()) } else { Ok(()) }
        };
        room.and_then(enough).map_err(|cause| self.unwritable(cause))
    }

    /// As [`Self::check`], without making a log.
    pub fn check_folder(&self) -> Result<()> {
        crate::files::check_writable(self.folder).map_err(|cause| self.unwritable(cause))
    }

    pub fn append(&self, event: &str, fields: Map<String, Value>) -> Result<()> {
        let now = store::now();
        let mut line = Map::from_iter([
            ("ts".into(), now.clone().into()),
            ("v".into(), FORMAT.into()),
            ("event".into(), event.into()),
        ]);
        for (key, value) in fields {
            line.entry(key).or_insert(value);
        }
        Chain::open(self.file(&now)).and_then(|chain| chain.append(line)).map_err(|cause| self.unwritable(cause))
    }

    /// Whether a runner that died had written its line already.
    pub fn has_run(&self, id: &RunId) -> Result<bool> {
        let first = format!("{}-{}", self.name, id.day());
        let mut found = false;
        for entry in self.folder.read_dir().into_iter().flatten().flatten() {
            let name = entry.file_name().to_string_lossy().into_owned();
            if name >= first && name.starts_with(&format!("{}-", self.name)) {
                let look = |line: &[u8]| {
                    let named = memchr::memmem::find(line, id.as_str().as_bytes()).is_some();
                    found |= named
                        && serde_json::from_slice::<Value>(line)
                            .is_ok_and(|it| it["event"] == "run" && it["runId"] == id.as_str());
                    Ok(())
                };
                File::open(entry.path())
                    .and_then(|file| chain::for_lines(&file, look))
                    .map_err(|cause| self.unwritable(cause))?;
            }
        }
        Ok(found)
    }
}
