//! What can go wrong between a policy and a running child.

use serde::{Deserialize, Serialize};
use std::fmt::Display;

#[derive(Debug, Serialize, Deserialize, thiserror::Error)]
pub enum Error {
    #[error("this kernel offers no Landlock")]
    NoSandbox,
    /// Never leaves [`crate::spawn`] unless the caller requires namespaces.
    #[error("namespaces are required but not available ({0})")]
    NoNamespaces(String),
    #[error("the {0} layer is required but not available")]
    MissingLayer(String),
    #[error(
        "This machine denies the system call {0}, without which the jail cannot make a run's connections, so nothing \
         runs. In Docker or Podman, start the container with --cap-add SYS_PTRACE; elsewhere, set \
         kernel.yama.ptrace_scope to 1, or allow the call in the service's SystemCallFilter."
    )]
    NoAccess(String),
    #[error("could not {step}: {cause}")]
    Step { step: String, cause: String },
    #[error("{cause}")]
    Exec { cause: String, missing: bool },
}

/// Names the step that a system call belonged to.
pub(crate) trait Step<T> {
    fn step(self, step: impl Display) -> Result<T, Error>;
}

impl<T, E: Display> Step<T> for Result<T, E> {
    fn step(self, step: impl Display) -> Result<T, Error> {
        self.map_err(|cause| Error::Step { step: step.to_string(), cause: cause.to_string() })
    }
}
