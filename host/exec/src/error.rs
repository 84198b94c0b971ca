//! What can go wrong at the door, one variant for each step.

use bridge_base::failure::{Failure, Kind, StorageError, denied};
use std::io;
use std::path::PathBuf;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("A child was given work that its reach was not made for; report this as a bug in bridge-host.")]
    WrongWork,
    #[error(transparent)]
    Audit(#[from] bridge_audit::Unwritable),
    #[error(transparent)]
    Policy(#[from] bridge_policy::Error),
    #[error(transparent)]
    Storage(#[from] StorageError),
    #[error("Cannot confine {}: {cause}; run `bridge-host doctor`.", .program.display())]
    Confine { program: PathBuf, cause: bridge_confine::Error },
    #[error("The administrator's policy is not met: {0}; run `bridge-host doctor`.")]
    MissingLayer(bridge_confine::Error),
    #[error(transparent)]
    NoAccess(bridge_confine::Error),
    #[error("Cannot start {}: {cause}; run `bridge-host doctor`.", .program.display())]
    Exec { program: PathBuf, cause: String, missing: bool },
    #[error("Cannot start the egress proxy: {0}.")]
    Proxy(io::Error),
    #[error("Cannot read the output: {0}.")]
    Output(io::Error),
    #[error("{cli} could not unpack itself: {why}.")]
    Unpack { cli: String, why: String },
}

impl Error {
    /// The code with which a shell reports a command that it could not start.
    pub fn shells_code(&self) -> Option<i32> {
        match self {
            Self::Exec { missing, .. } => Some(if *missing { 127 } else { 126 }),
            _ => None,
        }
    }

    pub(crate) fn of_spawn(cause: bridge_confine::Error, program: PathBuf) -> Self {
        use bridge_confine::Error::*;
        match cause {
            Exec { cause, missing } => Self::Exec { program, cause, missing },
            NoNamespaces(_) | MissingLayer(_) => Self::MissingLayer(cause),
            NoAccess(_) => Self::NoAccess(cause),
            NoSandbox | Step { .. } => Self::Confine { program, cause },
        }
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        match error {
            Error::Audit(error) => error.into(),
            Error::Policy(error) => error.into(),
            Error::Storage(error) => error.into(),
            Error::WrongWork | Error::Confine { .. } | Error::MissingLayer(_) | Error::NoAccess(_) => denied(error),
            Error::Exec { .. } | Error::Unpack { .. } => Kind::CliFailed.because(error),
            Error::Proxy(_) => Kind::Interrupted.because(error),
            Error::Output(_) => Kind::BadOutput.because(error),
        }
    }
}
