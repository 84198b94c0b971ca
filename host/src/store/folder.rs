//! One run's files.

use super::RunId;
use crate::failure::{OrFail, Result};
use crate::files;
use std::fs::{File, TryLockError};
use std::path::{Path, PathBuf};

#[derive(Clone)]
pub struct RunFolder {
    pub path: PathBuf,
    /// The child's private folder. Its name is short, since a socket's path holds 108 bytes.
    pub tmp: PathBuf,
}

impl RunFolder {
    pub fn of(state: &Path, id: &RunId) -> Self {
        Self { path: state.join("runs").join(id.as_str()), tmp: state.join("tmp").join(id.short()) }
    }

    pub fn prompt(&self) -> PathBuf {
        self.path.join("prompt.txt")
    }

    pub fn answer(&self) -> PathBuf {
        self.path.join("answer.txt")
    }

    pub fn events(&self) -> PathBuf {
        self.path.join("events.jsonl")
    }

    pub fn older_events(&self) -> PathBuf {
        self.path.join("events.older.jsonl")
    }

    pub fn stderr(&self) -> PathBuf {
        self.path.join("stderr.log")
    }

    pub fn patch(&self) -> PathBuf {
        self.path.join("changes.patch")
    }

    pub fn baseline(&self) -> PathBuf {
        self.path.join("baseline.git")
    }

    /// The runner's stderr. It doubles as the run's lock.
    pub fn log(&self) -> PathBuf {
        self.path.join("runner.log")
    }

    /// Takes the run's lock, unless a living process holds it.
    ///
    /// The starter takes it before the run is stored. The runner and the warden inherit it as their
    /// stderr, so it is held without a gap for as long as any of them lives.
    pub fn claim(&self) -> Result<Option<File>> {
        files::private_dir(&self.path).storing(&self.path)?;
        let file = files::private().append(true).create(true).open(self.log()).storing(&self.path)?;
        match file.try_lock() {
            Err(TryLockError::WouldBlock) => Ok(None),
            locked => locked.map(|()| Some(file)).storing(&self.path),
        }
    }

    /// An empty file, so that a run can be stopped even when it has filled the disk.
    pub fn request_cancel(&self) -> Result<()> {
        files::private().append(true).create(true).open(self.path.join("cancel")).map(drop).storing(&self.path)
    }

    pub fn cancel_requested(&self) -> bool {
        self.path.join("cancel").exists()
    }
}
