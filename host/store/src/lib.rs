//! The state that all servers share: runs, sessions and goals in SQLite, and a folder for each run.

pub mod aside;
pub mod cli_database;
mod folder;
mod goals;
pub mod journal;
mod queue;
mod records;
mod retention;
mod runs;
mod sessions;
mod team;
pub mod transcript;

pub use folder::RunFolder;
pub use queue::{Enqueued, Turns};
pub use records::*;
pub use retention::Retained;
pub use team::{Attempt, Candidate, Team, Verdict, Verified};

use bridge_base::failure::AtPath;
use bridge_base::failure::{Failure, Kind, OrFail, Result};
use bridge_base::files;
use bridge_base::{RunId, now};
use rusqlite::types::Type;
use rusqlite::{Connection, ErrorCode, Row, Transaction, TransactionBehavior};
use serde::Serialize;
use serde::de::DeserializeOwned;
use std::cell::Cell;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::time::Duration;

const VERSION: u32 = 1;
const BUSY_TIME: Duration = Duration::from_secs(30);

pub struct Store {
    db: Connection,
    file: PathBuf,
    inode: u64,
    failed: Cell<bool>,
}

impl Store {
    pub fn open(state: &Path) -> Result<Self> {
        files::private_dir(state).storing(state)?;
        if state.metadata().storing(state)?.permissions().mode() & 0o077 != 0 {
            std::fs::set_permissions(state, std::fs::Permissions::from_mode(0o700)).storing(state)?;
        }
        let file = state.join("state.db");
        // SQLite does not wait for a rival while it switches to WAL, so first use takes turns.
        let _turn = files::lock(&state.join("state.lock")).storing(state)?;
        let length = |file: &Path| file.metadata().map_or(0, |found| found.len());
        if length(&file) == 0 && length(&state.join("state.db-wal")) > 0 {
            // It has been emptied, and runs that have it open would keep everyone else out.
            files::remove_if_there(&file).storing(&file)?;
        }
        if !file.exists() {
            // These belong to a database that was moved aside, which runs may still have open. The log may hold its last changes.
            let aside = state.join(format!("state.db-wal.{}", RunId::fresh()));
            files::move_if_there(&state.join("state.db-wal"), &aside).storing(state)?;
            files::remove_if_there(&state.join("state.db-shm")).storing(state)?;
            files::private().append(true).create(true).open(&file).storing(&file)?;
        }
        let inode = file.metadata().storing(&file)?.ino();
        let store = Self {
            inode,
            db: Connection::open(&file).map_err(|error| explain(&file, error))?,
            file,
            failed: Cell::new(false),
        };
        let version = store.with(|db| {
            db.busy_timeout(BUSY_TIME)?;
            db.pragma_update(None, "synchronous", "NORMAL")?;
            // In pages. Each runner has a cache of its own.
            db.pragma_update(None, "cache_size", 64)?;
            db.pragma_query_value(None, "user_version", |row| row.get::<_, u32>(0))
        })?;
        match version {
            0 => {
                store.with(|db| db.pragma_update(None, "journal_mode", "WAL"))?;
                store.atomically(|| store.with(|db| db.execute_batch(include_str!("schema.sql"))))?;
            }
            VERSION => {}
            newer => {
                let file = store.file.display();
                let message =
                    format!("{file} has version {newer} and this bridge-host reads {VERSION}; upgrade bridge-host.");
                return Err(Kind::Interrupted.because(message));
            }
        }
        Ok(store)
    }

    /// Whether SQLite has reported an error. The file may then be mended or replaced, so it should be opened afresh.
    pub fn has_failed(&self) -> bool {
        self.failed.get()
    }

    /// Whether the file has been moved aside, removed or emptied since it was opened.
    pub fn is_replaced(&self) -> bool {
        !self.file.metadata().is_ok_and(|found| found.ino() == self.inode && found.len() > 0)
    }

    fn fail(&self, error: rusqlite::Error) -> Failure {
        self.failed.set(true);
        explain(&self.file, error)
    }

    fn with<T>(&self, query: impl FnOnce(&Connection) -> rusqlite::Result<T>) -> Result<T> {
        query(&self.db).map_err(|error| self.fail(error))
    }

    fn all<T>(
        &self,
        sql: &str,
        values: impl rusqlite::Params,
        read: impl FnMut(&Row<'_>) -> rusqlite::Result<T>,
    ) -> Result<Vec<T>> {
        self.with(|db| db.prepare_cached(sql)?.query_map(values, read)?.collect())
    }

    fn execute(&self, sql: &str, values: impl rusqlite::Params) -> Result<()> {
        self.with(|db| db.prepare_cached(sql)?.execute(values).map(drop))
    }

    /// No other process writes while `work` runs, and an error undoes all of it.
    pub fn atomically<T>(&self, work: impl FnOnce() -> Result<T>) -> Result<T> {
        let failed = |error| self.fail(error);
        let transaction = Transaction::new_unchecked(&self.db, TransactionBehavior::Immediate).map_err(failed)?;
        let value = work()?;
        transaction.commit().map_err(failed)?;
        Ok(value)
    }
}

fn explain(file: &Path, error: rusqlite::Error) -> Failure {
    let advice = match error.sqlite_error_code() {
        Some(ErrorCode::DiskFull | ErrorCode::SystemIoFailure) => "the disk is full or failing, so free some space",
        Some(ErrorCode::DatabaseBusy | ErrorCode::DatabaseLocked) => "another process holds it, so try again",
        Some(ErrorCode::CannotOpen | ErrorCode::ReadOnly | ErrorCode::PermissionDenied) => {
            "check its permissions and the free space"
        }
        Some(ErrorCode::DatabaseCorrupt | ErrorCode::NotADatabase) => {
            "it is damaged, so move it and its -wal file aside to start afresh; logs, answers and patches stay where they are"
        }
        _ => "try again, or upgrade bridge-host in case a newer one wrote it",
    };
    Kind::Interrupted.because(format!("Cannot use the database {} ({error}): {advice}.", file.display()))
}

fn to_json(value: &impl Serialize) -> Result<String> {
    serde_json::to_string(value).or_fail(Kind::InvalidInput, "Cannot store the run")
}

fn damaged(error: serde_json::Error) -> rusqlite::Error {
    rusqlite::Error::FromSqlConversionFailure(0, Type::Text, error.into())
}

/// A column of JSON text. NULL reads as `null`.
fn json<T: DeserializeOwned>(row: &Row<'_>, column: &str) -> rusqlite::Result<T> {
    serde_json::from_str(row.get::<_, Option<String>>(column)?.as_deref().unwrap_or("null")).map_err(damaged)
}

/// A column of plain text, read as an id or an enum.
fn parsed<T: DeserializeOwned>(row: &Row<'_>, column: &str) -> rusqlite::Result<T> {
    serde_json::from_value(row.get::<_, Option<String>>(column)?.into()).map_err(damaged)
}
