//! The error at the edge: a kind for programs, and a sentence that says what happened and what to do.

use serde::{Deserialize, Serialize};
use std::fmt::Display;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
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

pub trait OrFail<T> {
    /// For the host's own files, where the cure is the same whatever the file.
    fn storing(self, what: &std::path::Path) -> Result<T>;
    fn or_fail(self, kind: Kind, what: impl Display) -> Result<T>;
}

impl<T, E: Display> OrFail<T> for Result<T, E> {
    fn storing(self, what: &std::path::Path) -> Result<T> {
        self.map_err(|cause| {
            let what = what.display();
            Kind::Interrupted.because(format!("Cannot use {what} ({cause}); check its permissions and the free space."))
        })
    }

    fn or_fail(self, kind: Kind, what: impl Display) -> Result<T> {
        self.map_err(|cause| kind.because(format!("{what}: {cause}.")))
    }
}
