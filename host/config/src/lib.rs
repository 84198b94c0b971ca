//! The operator's settings: flags, over variables, over the config file, over the administrator's defaults, all under
//! the administrator's policy. None is read from the workspace. They are resolved once, into the values that the other crates take.

mod admin;
mod agent;
mod basis;
mod catalog;
mod configured;
mod defaults;
mod desktop;
mod file;
mod flags;
mod limits;
mod load;
mod per_adapter;

pub use agent::{Agent, Agents, LoadError};
pub use basis::Basis;
pub use catalog::Catalog;
pub use desktop::{Backend, DesktopOptions};
pub use file::{AdapterOptions, AgentOptions, ReviewOptions};
pub use flags::{Compat, PolicyFlags, Sources, ToolSet, one_of};
pub use limits::Limits;
pub use per_adapter::AdapterSettings;

use bridge_exec::Host;
use std::path::PathBuf;

/// Only the command line and the server hold all of this. They hand each part what it needs.
#[derive(Clone)]
pub struct Settings {
    pub host: Host,
    pub basis: Basis,
    pub catalog: Catalog,
    pub workspaces: Workspaces,
    pub limits: Limits,
    pub max_parallel: u32,
    pub serving: Serving,
    pub review: ReviewSettings,
    pub desktop: DesktopOptions,
}

#[derive(Clone)]
pub struct Workspaces {
    /// Those that the operator named. With none, the current folder serves.
    pub named: Vec<PathBuf>,
    /// They came from `--workspace`, not from the file.
    pub from_flag: bool,
}

/// Which tools a server has.
#[derive(Clone)]
pub struct Serving {
    pub tools: Vec<ToolSet>,
    pub compat: Option<Compat>,
    /// Who gets the task of a call that names no fallback of its own.
    pub fallback: Vec<String>,
}

#[derive(Clone)]
pub struct ReviewSettings {
    /// Holds `opinions` and `sessions`.
    pub folder: PathBuf,
    pub roles: ReviewOptions,
}

impl Settings {
    /// Where runs take place unless an adapter has a workspace of its own.
    pub fn default_workspace(&self) -> &std::path::Path {
        self.workspaces.named.first().map_or(self.host.env().current_folder(), PathBuf::as_path)
    }
}
