//! Describes a transaction. This is the first line of the transaction's log, so that a later process can audit a
//! rollback.

use bridge_audit::event::{About, Changes};
use bridge_audit::{Event, Log};
use bridge_base::RunId;
use bridge_base::failure::Result;
use serde::{Deserialize, Serialize};
use std::path::PathBuf;

#[derive(Clone, Serialize, Deserialize)]
pub struct Subject {
    version: u32,
    pub about: About,
    /// The id that an undo was given. None for an apply.
    undoes: Option<RunId>,
    log_dir: PathBuf,
}

impl Subject {
    pub(super) const VERSION: u32 = 1;

    pub fn new(about: About, undoes: Option<RunId>, log_dir: PathBuf) -> Self {
        Self { version: Self::VERSION, about, undoes, log_dir }
    }

    pub fn name(&self) -> &'static str {
        if self.undoes.is_some() { "undo" } else { "apply" }
    }

    pub fn log(&self) -> Log<'_> {
        Log { folder: &self.log_dir, name: &self.about.adapter.name }
    }

    pub fn audit(&self, done: bool, changes: Changes, error: Option<String>) -> Result<()> {
        let about = self.about.clone();
        Ok(self.log().append(&match self.undoes.clone() {
            Some(undoes) => Event::Undo { about, undoes, undone: done, changes, error },
            None => Event::Apply { about, applied: done, changes, error },
        })?)
    }
}
