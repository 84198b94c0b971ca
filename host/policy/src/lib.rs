//! Decides what a child may reach. A [`Policy`] is what was granted, a [`Request`] is what is asked, and
//! [`Policy::authorize`] is the only way to the [`Reach`] that `bridge-exec` needs to start anything.

mod admin;
mod ceiling;
pub mod credentials;
pub mod env;
mod error;
pub mod folders;
pub mod git;
pub mod git_config;
mod grants;
pub mod hidden;
mod limits;
mod network;
mod off_limits;
mod private_in_etc;
pub mod program;
mod protected;
mod reach;
pub mod relocated;
pub mod rules;
pub mod setup;
mod stored;
mod subfolder;
pub mod tools;
pub mod workspace;

pub use admin::{AdminPolicy, AuditOptions};
pub use ceiling::Ceiling;
pub use error::Error;
pub use folders::vet_manifest;
pub use grants::Grants;
pub use limits::RunLimits;
pub use network::{Allowlist, NetworkMode, Role};
pub use off_limits::OffLimits;
pub use private_in_etc::PrivateInEtc;
pub use program::Program;
pub use protected::{Protected, is_generated};
pub use reach::{Access, Cli, Grant, PrivateCopy, Purpose, Reach, Request, Subject, Workplace};
pub use stored::{Allowed, BadGrants, StoredGrants};

use bridge_base::Env;
use bridge_confine::Mode;
use bridge_manifest::Tier;
use serde::{Deserialize, Serialize};
use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

type Result<T, E = Error> = std::result::Result<T, E>;

/// All that the operator and the administrators have said about what children may reach.
#[derive(Clone, Serialize, Deserialize)]
pub struct Policy {
    pub places: Places,
    pub ceiling: Ceiling,
    pub jail: Jail,
    pub stored: StoredGrants,
}

/// Where things lie on this machine.
#[derive(Clone, Serialize, Deserialize)]
pub struct Places {
    pub env: Env,
    /// With every link resolved.
    pub home: PathBuf,
    /// Every file and folder that decides what the host does, or records what it did.
    pub own_files: Vec<PathBuf>,
    /// The workspaces and write grants that the operator has named, for any adapter.
    pub open_for_writing: Vec<PathBuf>,
    /// Folders searched for programs besides PATH, for clients that start us with a bare one.
    pub path: Vec<PathBuf>,
    /// Holds a folder of caches for each workspace.
    pub caches: PathBuf,
    /// Set in a runner, which looks while it works out the rest. Otherwise each reach looks for itself.
    #[serde(skip)]
    pub private_in_etc: Option<private_in_etc::Pending>,
}

/// How every child is confined.
#[derive(Clone, Serialize, Deserialize)]
pub struct Jail {
    pub mode: Mode,
    pub network: NetworkMode,
    pub allow_commits: bool,
    pub allow_unconfined: bool,
    pub credentials: credentials::Location,
    /// Patterns, as in a `.gitignore`, of the files in a workspace that no run may read.
    pub deny_read: Vec<String>,
    /// The variables that name the operator's own proxy, if there is one. Only an unconfined child gets them.
    pub upstream_variables: Vec<(String, String)>,
    /// The project settings of every known agent. One agent must not plant code for another.
    pub workspace_protected: BTreeSet<String>,
    /// Hidden from read-only runs even inside their workspace.
    pub unreadable: Vec<PathBuf>,
    pub limits: RunLimits,
}

impl Places {
    /// A path as it was typed on a command line or in a variable.
    pub fn typed(&self, path: &Path) -> PathBuf {
        bridge_base::paths::expand(path, &self.home, self.env.current_folder())
    }

    /// Where an agent could have left a link or a program.
    pub fn written(&self) -> Vec<PathBuf> {
        self.open_for_writing.iter().map(|folder| bridge_base::paths::resolve(folder)).collect()
    }
}

impl Policy {
    /// Stands for all that the operator and the administrators have set for runs in `root`, with an agent's `grants`. The
    /// same settings give the same digest, for any user and on any machine.
    pub fn digest(&self, grants: &Grants, root: &Path) -> String {
        let Jail { mode, network, allow_commits, allow_unconfined, credentials, deny_read, limits, .. } = &self.jail;
        let admin = self.ceiling.admin.iter().map(|it| AdminPolicy { file: PathBuf::new(), ..it.clone() });
        let stored = self.stored.workspaces.get(root).cloned().unwrap_or_default();
        let jail = (mode, network, allow_commits, allow_unconfined, credentials, deny_read, limits);
        let proxies =
            Vec::from_iter(self.jail.upstream_variables.iter().map(|(_, url)| tools::secrets::clean_urls(url)));
        let settings = (Vec::from_iter(admin), self.ceiling.max_tier, jail, grants, stored, proxies, &self.places.path);
        // Only a path that is not UTF-8 has no JSON.
        let text = serde_json::to_string(&settings).unwrap_or_else(|_| format!("{settings:?}"));
        format!("sha256:{}", bridge_base::text::sha256(text))
    }

    /// Whether a child at this tier is confined. With no sandbox it is refused, unless the operator said otherwise.
    pub fn confines(&self, tier: Tier) -> Result<bool> {
        match tier {
            Tier::FullAccess => Ok(false),
            _ if bridge_confine::available(&self.jail.mode) => Ok(true),
            _ if self.jail.allow_unconfined => Ok(false),
            _ => Err(Error::NoSandbox),
        }
    }
}
