//! The error at the edge: a kind for programs, and a sentence that says what happened and what to do.
//!
//! The crates of the trusted core have typed errors of their own, and each converts into this.

use serde::{Deserialize, Serialize};
use std::fmt::Display;
use std::io;
use std::path::{Path, PathBuf};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, strum::Display, strum::EnumString)]
#[strum(serialize_all = "snake_case")]
#[serde(rename_all = "snake_case")]
pub enum Kind {
    Auth,
    Quota,
    RateLimit,
    Timeout,
    SessionNotFound,
    Denied,
    BadOutput,
    CliMissing,
    CliFailed,
    AdapterFault,
    Interrupted,
    InvalidInput,
    /// The run took too much of the machine.
    Limit,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, thiserror::Error)]
#[error("{message}")]
pub struct Failure {
    pub kind: Kind,
    pub message: String,
}

pub type Result<T, E = Failure> = std::result::Result<T, E>;

impl Kind {
    pub fn because(self, message: impl Display) -> Failure {
        Failure { kind: self, message: message.to_string() }
    }
}

pub fn invalid(message: impl Display) -> Failure {
    Kind::InvalidInput.because(message)
}

pub fn denied(message: impl Display) -> Failure {
    Kind::Denied.because(message)
}

/// For an error in the host's own files, where the cure is the same whatever the file.
#[derive(Debug, thiserror::Error)]
pub struct StorageError {
    pub path: PathBuf,
    pub cause: io::Error,
}

impl Display for StorageError {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let (path, cause) = (self.path.display(), &self.cause);
        match crate::format::is_newer(cause) {
            true => write!(f, "Cannot use {path}: {cause}."),
            false => write!(f, "Cannot use {path} ({cause}); check its permissions and the free space."),
        }
    }
}

impl From<StorageError> for Failure {
    fn from(error: StorageError) -> Self {
        Kind::Interrupted.because(error)
    }
}

pub trait AtPath<T> {
    fn at(self, path: &Path) -> Result<T, StorageError>;

    /// As [`Self::at`], for code at the edge.
    fn storing(self, path: &Path) -> Result<T>;
}

impl<T, E: Into<io::Error>> AtPath<T> for Result<T, E> {
    fn at(self, path: &Path) -> Result<T, StorageError> {
        self.map_err(|cause| StorageError { path: path.into(), cause: cause.into() })
    }

    fn storing(self, path: &Path) -> Result<T> {
        Ok(self.at(path)?)
    }
}

pub trait OrFail<T> {
    fn or_fail(self, kind: Kind, what: impl Display) -> Result<T>;
}

impl<T, E: Display> OrFail<T> for Result<T, E> {
    fn or_fail(self, kind: Kind, what: impl Display) -> Result<T> {
        self.map_err(|cause| kind.because(format!("{what}: {cause}.")))
    }
}
