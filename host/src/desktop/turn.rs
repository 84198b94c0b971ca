//! One prompt at a time across all of a user's servers, and an audit line for each, even after a crash.

use super::send::Caller;
use bridge_audit::event::Prompt;
use bridge_audit::{Event, Log};
use bridge_base::failure::{AtPath, Kind, Result};
use bridge_base::poll::within;
use bridge_base::{files, format};
use bridge_exec::Host;
use serde::{Deserialize, Serialize};
use std::fs::{self, File, TryLockError};
use std::path::{Path, PathBuf};
use std::time::Duration;

const FORMAT: u32 = 1;

pub fn log(folder: &Path) -> Log<'_> {
    Log { folder, name: "desktop" }
}

/// The audit line of a prompt whose outcome is not known yet.
#[derive(Serialize, Deserialize)]
struct Pending {
    version: u32,
    log_dir: PathBuf,
    line: Prompt,
}

/// The exclusive right to use the screen.
pub struct Turn<'a> {
    host: &'a Host,
    _lock: File,
}

impl<'a> Turn<'a> {
    pub fn take(host: &'a Host, patience: Duration, caller: &Caller<'_>) -> Result<Self> {
        let taken = within(patience, || {
            if (caller.canceled)() {
                return Some(Err(Kind::Interrupted.because("The call was canceled. Nothing was sent.")));
            }
            Self::if_free(host).transpose().or_else(|| {
                (caller.progress)("Waiting for an earlier prompt to end.");
                None
            })
        });
        taken.unwrap_or_else(|| {
            Err(Kind::Timeout.because("An earlier prompt still has the screen, so nothing was sent; try again later."))
        })
    }

    /// Writes the pending audit line of a server that died during its turn.
    pub fn recover(host: &Host) -> Result<()> {
        if pending(host).exists() { Turn::if_free(host).map(drop) } else { Ok(()) }
    }

    /// The lock is in the cache folder, which servers share even if each has a state folder of its own.
    fn if_free(host: &'a Host) -> Result<Option<Self>> {
        let path = host.cache.join("desktop.lock");
        let lock =
            files::private_dir(&host.cache).and_then(|()| files::private().append(true).create(true).open(&path));
        let lock = lock.storing(&path)?;
        match lock.try_lock() {
            Err(TryLockError::WouldBlock) => return Ok(None),
            locked => locked.storing(&path)?,
        }
        let turn = Self { host, _lock: lock };
        // The file exists only if a server has died during its turn. A damaged file yields no audit line.
        let left = format::read_if_whole::<Pending>(&pending(host), FORMAT).storing(&pending(host))?;
        if let Some(Pending { log_dir, line, .. }) = left {
            let error = Some("The server ended before the call did.".into());
            let line = Prompt { sent: None, had_error: true, error_kind: Some(Kind::Interrupted), error, ..line };
            turn.write(&log_dir, line)?;
        }
        Ok(Some(turn))
    }

    /// Stores what is about to be sent.
    pub fn announce(&self, line: &Prompt) -> Result<()> {
        let Host { state, log_dir, .. } = self.host;
        let note = Pending { version: FORMAT, log_dir: log_dir.clone(), line: line.clone() };
        files::private_dir(state).and_then(|()| files::write_json(&pending(self.host), &note)).storing(state)
    }

    pub fn conclude(self, line: Prompt) -> Result<()> {
        self.write(&self.host.log_dir, line)
    }

    fn write(&self, log_dir: &Path, line: Prompt) -> Result<()> {
        log(log_dir).append(&Event::Send(line))?;
        fs::remove_file(pending(self.host)).storing(&self.host.state)
    }
}

fn pending(host: &Host) -> PathBuf {
    host.state.join("desktop-pending.json")
}
