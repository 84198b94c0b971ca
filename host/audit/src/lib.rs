//! The audit log: one hash-chained line for each [`Event`].

mod chain;
pub mod event;
pub mod evidence;
pub mod syslog;
mod verify;

pub use event::Event;
pub use verify::verify;

use bridge_base::failure::{Failure, denied};
use bridge_base::redact::Redactor;
use bridge_base::{RunId, files};
use chain::Chain;
use rustix::fs::Access;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

const FORMAT: u32 = 1;
/// Room for a line's fields other than the prompt.
const SPARE_BYTES: u64 = 192 << 10;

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
    #[serde(flatten)]
    identity: &'a Identity,
}

/// Who runs this process, and where. No variable has a say in it.
#[derive(Clone, Serialize, Deserialize)]
pub struct Identity {
    /// The id's digits, if it has no name.
    pub user: String,
    pub uid: u32,
    pub hostname: String,
}

pub static IDENTITY: LazyLock<Identity> = LazyLock::new(|| {
    let uid = rustix::process::geteuid().as_raw();
    let name = uzers::get_user_by_uid(uid).map(|user| user.name().to_string_lossy().into());
    let hostname = hostname::get().unwrap_or_default().to_string_lossy().into();
    Identity { user: name.unwrap_or_else(|| uid.to_string()), uid, hostname }
});

/// An event's fields without those of its manifest, redacted.
fn host_fields(event: &Event, now: &str) -> io::Result<Map<String, Value>> {
    let mut line = serde_json::to_value(Line { ts: now, v: FORMAT, event, identity: &IDENTITY })?;
    Redactor::default().json(&mut line);
    if let Value::Object(fields) = line { Ok(fields) } else { Err(io::ErrorKind::InvalidData.into()) }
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
        self.append_and_hash(event).map(drop)
    }

    /// Returns the digest of the new line.
    pub fn append_and_hash(&self, event: &Event) -> Result<String> {
        let now = bridge_base::now();
        let write = || {
            let mut fields = host_fields(event, &now)?;
            // An adapter must not speak for the host, so it cannot supply any of the host's keys.
            for (key, value) in
                event.manifest_fields().iter().filter(|(key, _)| !event::RESERVED.contains(&key.as_str()))
            {
                let mut value = value.clone();
                Redactor::default().json(&mut value);
                fields.entry(key).or_insert(value);
            }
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
