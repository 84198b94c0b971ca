//! The audit log: one hash-chained line for each [`Event`].

mod chain;
pub mod event;
mod verify;

pub use event::Event;
pub use verify::verify;

use bridge_base::failure::{Failure, denied};
use bridge_base::redact::Redactor;
use bridge_base::{RunId, files};
use chain::Chain;
use rustix::fs::Access;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};

const FORMAT: u32 = 1;
/// Room for a line's fields other than the prompt.
const SPARE_BYTES: u64 = 64 << 10;

#[derive(Debug, thiserror::Error)]
#[error("The audit log in {} cannot be written ({cause}), so nothing runs; mend that or set MCP_BRIDGE_LOG_DIR.", .folder.display())]
pub struct Unwritable {
    folder: PathBuf,
    cause: io::Error,
}

impl From<Unwritable> for Failure {
    fn from(error: Unwritable) -> Self {
        denied(error)
    }
}

type Result<T> = std::result::Result<T, Unwritable>;

#[derive(Serialize)]
struct Line<'a> {
    ts: &'a str,
    v: u32,
    #[serde(flatten)]
    event: &'a Event,
}

/// The log of one adapter, which has a file for each UTC day.
pub struct Log<'a> {
    pub folder: &'a Path,
    pub name: &'a str,
}

impl Log<'_> {
    fn file(&self, now: &str) -> PathBuf {
        self.folder.join(format!("{}-{}.jsonl", self.name, now[..10].replace('-', "")))
    }

    fn unwritable(&self, cause: io::Error) -> Unwritable {
        Unwritable { folder: self.folder.into(), cause }
    }

    /// Makes sure, before anything runs, that a line with a prompt this long could be written.
    pub fn check(&self, prompt_bytes: usize) -> Result<()> {
        let room = Chain::open(self.file(&bridge_base::now())).and_then(|chain| chain.free_bytes());
        let enough = |free| {
            if free < prompt_bytes as u64 + SPARE_BYTES { Err(io::ErrorKind::StorageFull.into()) } else { Ok(()) }
        };
        room.and_then(enough).map_err(|cause| self.unwritable(cause))
    }

    /// As [`Self::check`], without making a log.
    pub fn check_folder(&self) -> Result<()> {
        let may_add = |()| Ok(rustix::fs::access(self.folder, Access::WRITE_OK | Access::EXEC_OK)?);
        files::private_dir(self.folder).and_then(may_add).map_err(|cause| self.unwritable(cause))
    }

    pub fn append(&self, event: &Event) -> Result<()> {
        let now = bridge_base::now();
        let write = || {
            let Value::Object(mut fields) = serde_json::to_value(Line { ts: &now, v: FORMAT, event })? else {
                return Err(io::ErrorKind::InvalidData.into());
            };
            // An adapter must not speak for the host, so it cannot supply any of the host's keys.
            for (key, value) in
                event.manifest_fields().iter().filter(|(key, _)| !event::RESERVED.contains(&key.as_str()))
            {
                fields.entry(key).or_insert_with(|| value.clone());
            }
            let redactor = Redactor::default();
            fields.values_mut().for_each(|value| redactor.json(value));
            Chain::open(self.file(&now))?.append(fields)
        };
        write().map_err(|cause| self.unwritable(cause))
    }

    /// Whether a runner that died had written its line already.
    pub fn has_run(&self, id: &RunId) -> Result<bool> {
        #[derive(Deserialize)]
        #[serde(rename_all = "camelCase")]
        struct Named {
            event: String,
            run_id: RunId,
        }
        let first = format!("{}-{}", self.name, id.day());
        let mut found = false;
        for entry in files::entries(self.folder).map_err(|cause| self.unwritable(cause))? {
            let name = entry.file_name().to_string_lossy().into_owned();
            if name >= first && name.starts_with(&format!("{}-", self.name)) {
                let look = |line: &[u8]| {
                    let named = memchr::memmem::find(line, id.as_str().as_bytes()).is_some();
                    found |= named
                        && serde_json::from_slice(line)
                            .is_ok_and(|Named { event, run_id }| event == "run" && run_id == *id);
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
