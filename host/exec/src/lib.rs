//! The door. Every confined child, and every CLI at any tier, starts through [`start`] and ends in [`Running::finish`].

mod capture;
pub mod cli_folder;
mod credentials;
mod door;
mod error;
mod hosts;
mod keeper;
mod path_watch;
mod refusals;
pub mod tmp;
mod traffic;
pub mod unpack;
mod warden;

pub use bridge_audit::syslog::Sink;
pub use capture::{Captured, capture, without_proxy_notice};
pub use door::{Finished, Plan, Run, Running, Work, start};
pub use error::Error;
pub use hosts::Asker;
pub use keeper::{Journal, Touch};
pub use path_watch::PathWatch;
pub use refusals::Attempts;
pub use warden::{EarlyWarden, WARDEN, new_tag, own_command};

use bridge_audit::Log;
use bridge_base::failure::{AtPath, StorageError};
use bridge_base::{Env, files};
use bridge_policy::Policy;
use bridge_proxy::Upstream;
use serde::{Deserialize, Serialize};
use std::path::{Path, PathBuf};

type Result<T, E = Error> = std::result::Result<T, E>;

/// What any start needs: the policy, the host's own folders, and the way out to the network.
#[derive(Clone, Serialize, Deserialize)]
pub struct Host {
    pub policy: Policy,
    pub upstream: Option<Upstream>,
    pub state: PathBuf,
    pub cache: PathBuf,
    pub log_dir: PathBuf,
    pub syslog: Vec<Sink>,
}

impl Host {
    pub fn home(&self) -> &Path {
        &self.policy.places.home
    }

    pub fn env(&self) -> &Env {
        &self.policy.places.env
    }

    /// A path as it was typed on a command line or in a variable.
    pub fn typed(&self, path: &Path) -> PathBuf {
        self.policy.places.typed(path)
    }

    pub fn log<'a>(&'a self, name: &'a str) -> Log<'a> {
        Log { folder: &self.log_dir, name }
    }

    /// A temporary folder for one of the host's own short commands.
    pub fn scratch(&self) -> Result<tempfile::TempDir, StorageError> {
        let folder = self.state.join("tmp");
        files::private_dir(&folder).and_then(|()| tempfile::tempdir_in(&folder)).at(&folder)
    }

    /// Whether the user has a proxy that runs do not go through.
    pub fn ignores_proxy(&self) -> bool {
        self.upstream.is_none() && ["HTTPS_PROXY", "https_proxy"].iter().any(|name| self.env().text(name).is_some())
    }
}
