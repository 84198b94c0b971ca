//! One prompt at a time across all of a user's servers, and an audit line for each, even after a crash.

use super::send::Caller;
use crate::audit::Log;
use crate::failure::{Kind, OrFail, Result};
use crate::files;
use crate::poll::within;
use crate::run::arguments::fields;
use crate::settings::Settings;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};
use std::fs::{self, File, TryLockError};
use std::path::{Path, PathBuf};
use std::time::Duration;

const FORMAT: u32 = 1;
const EVENT: &str = "send";

pub fn log(folder: &Path) -> Log<'_> {
    Log { folder, name: "desktop" }
}

/// The line of a prompt whose outcome is not known yet.
#[derive(Serialize, Deserialize)]
struct Pending {
    version: u32,
    log_dir: PathBuf,
    line: Map<String, Value>,
}

/// The right to use the screen.
pub struct Turn<'a> {
    settings: &'a Settings,
    _lock: File,
}

impl<'a> Turn<'a> {
    pub fn take(settings: &'a Settings, patience: Duration, caller: &Caller<'_>) -> Result<Self> {
        let taken = within(patience, || {
            if (caller.canceled)() {
                return Some(Err(Kind::Interrupted.because("The call was canceled. Nothing was sent.")));
            }
            Self::if_free(settings).transpose().or_else(|| {
                (caller.progress)("Waiting for an earlier prompt to end.");
                None
            })
        });
        taken.unwrap_or_else(|| {
            Err(Kind::Timeout.because("An earlier prompt still has the screen, so nothing was sent; try again later."))
        })
    }

    /// Writes the line of a server that died in its turn.
    pub fn recover(settings: &Settings) -> Result<()> {
        if pending(settings).exists() { Turn::if_free(settings).map(drop) } else { Ok(()) }
    }

    /// The lock is in the cache folder, which servers share even if each has a state folder of its own.
    fn if_free(settings: &'a Settings) -> Result<Option<Self>> {
        let path = settings.cache.join("desktop.lock");
        let lock =
            files::private_dir(&settings.cache).and_then(|()| files::private().append(true).create(true).open(&path));
        let lock = lock.storing(&path)?;
        match lock.try_lock() {
            Err(TryLockError::WouldBlock) => return Ok(None),
            locked => locked.storing(&path)?,
        }
        let turn = Self { settings, _lock: lock };
        let left = files::read_json::<Pending>(&pending(settings)).ok().filter(|it| it.version == FORMAT);
        if let Some(Pending { log_dir, mut line, .. }) = left {
            line.extend(fields(json!({"sent": null, "hadError": true, "errorKind": Kind::Interrupted})));
            line.insert("error".into(), "The server ended before the call did.".into());
            turn.write(&log_dir, line)?;
        }
        Ok(Some(turn))
    }

    /// Stores what is about to be sent.
    pub fn announce(&self, line: &Map<String, Value>) -> Result<()> {
        let Settings { state, log_dir, .. } = self.settings;
        let note = Pending { version: FORMAT, log_dir: log_dir.clone(), line: line.clone() };
        files::private_dir(state).and_then(|()| files::write_json(&pending(self.settings), &note)).storing(state)
    }

    pub fn conclude(self, line: Map<String, Value>) -> Result<()> {
        self.write(&self.settings.log_dir, line)
    }

    fn write(&self, log_dir: &Path, line: Map<String, Value>) -> Result<()> {
        log(log_dir).append(EVENT, line)?;
        fs::remove_file(pending(self.settings)).storing(&self.settings.state)
    }
}

fn pending(settings: &Settings) -> PathBuf {
    settings.state.join("desktop-pending.json")
}
