//! The operator's options. Each flag is also, with `_` for `-`, a key of the config file.

use super::{DesktopOptions, Limits};
use crate::policy::{Access, HostPattern, NetworkMode, Tier};
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::{Map, Value};
use std::collections::BTreeMap;
use std::num::{NonZeroU32, NonZeroU64};
use std::path::PathBuf;

#[derive(Clone, Copy, Debug, PartialEq, clap::ValueEnum, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum ToolSet {
    Ask,
    Runs,
    Goals,
    Review,
    Workspace,
    Desktop,
}

/// Another bridge, whose tools and variables are served in place of ours.
#[derive(Clone, Copy, Debug, PartialEq, clap::ValueEnum, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Compat {
    CodexAgyBridge,
    IaBridgeMcp,
    McpBridgeGo,
}

#[derive(Clone, Debug, Default, clap::Args, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[command(next_help_heading = "Policy")]
pub struct Options {
    /// A built-in adapter, a configured agent or a signed .wasm file [default: each that is installed or configured]
    #[arg(long, global = true, value_name = "NAME|FILE")]
    #[serde(deserialize_with = "one_or_many")]
    pub adapter: Vec<String>,
    /// The folder that agents work in; may repeat [default: the current folder]
    #[arg(long, global = true, value_name = "DIR")]
    #[serde(deserialize_with = "one_or_many")]
    pub workspace: Vec<PathBuf>,
    /// The highest tier that a call may pick [default: workspace-write]
    #[arg(long, global = true, value_name = "TIER")]
    pub max_tier: Option<Tier>,
    /// What a confined agent can reach [default: allowlist]
    #[arg(long, global = true, value_name = "MODE")]
    pub network: Option<NetworkMode>,
    #[command(flatten)]
    #[serde(skip)]
    pub grants: Grants,
    /// Let agents commit; git's hooks and config stay protected
    #[arg(long, global = true)]
    pub allow_commits: bool,
    /// Run even if this machine has no sandbox
    #[arg(long, global = true)]
    pub allow_unconfined: bool,
    /// Do not use Linux namespaces
    #[arg(long, global = true)]
    pub no_namespaces: bool,
    /// Use no more of Landlock than this ABI offers
    #[arg(long, global = true, value_name = "N")]
    pub landlock_abi: Option<u8>,
    /// Send agents' traffic through this HTTP proxy
    #[arg(long, global = true, value_name = "URL")]
    pub proxy: Option<String>,
    /// An allowed_signers file for adapters [default: allowed_signers beside the config]
    #[arg(long, global = true, value_name = "FILE")]
    pub trust: Option<PathBuf>,
    /// Revoked keys and digests [default: revoked beside the config]
    #[arg(long, global = true, value_name = "FILE")]
    pub revoked: Option<PathBuf>,
    /// Where audit logs go [default: logs in the state folder] [env: MCP_BRIDGE_LOG_DIR]
    #[arg(long, global = true, value_name = "DIR")]
    pub log_dir: Option<PathBuf>,
    /// How many runs may work at once, across all servers [default: 3]
    #[arg(long, global = true, value_name = "N")]
    pub max_parallel: Option<NonZeroU32>,
    /// The sets of MCP tools to serve [default: ask,runs]
    #[arg(long, global = true, value_name = "SETS", value_delimiter = ',')]
    #[serde(deserialize_with = "one_or_many")]
    pub tools: Vec<ToolSet>,
    /// Serve another bridge's tools instead of ours
    #[arg(long, global = true, value_name = "BRIDGE")]
    pub compat: Option<Compat>,
    /// Where runs are kept [default: $XDG_STATE_HOME/bridge-host]
    #[arg(long, global = true, value_name = "DIR")]
    pub state: Option<PathBuf>,

    // The file's spelling of `grants`: serde cannot both flatten and refuse unknown keys.
    #[arg(skip)]
    #[serde(deserialize_with = "one_or_many")]
    allow_host: Vec<HostPattern>,
    #[arg(skip)]
    #[serde(deserialize_with = "one_or_many")]
    allow_read: Vec<PathBuf>,
    #[arg(skip)]
    #[serde(deserialize_with = "one_or_many")]
    allow_write: Vec<PathBuf>,
    #[arg(skip)]
    #[serde(deserialize_with = "one_or_many")]
    allow_socket: Vec<PathBuf>,
    #[arg(skip)]
    #[serde(deserialize_with = "one_or_many")]
    pass_env: Vec<String>,

    #[arg(skip)]
    pub version: Option<u32>,
    #[arg(skip)]
    pub no_proxy: Option<String>,
    #[arg(skip)]
    pub bypass_proxy: Option<bool>,
    #[arg(skip)]
    pub limits: Limits,
    #[arg(skip)]
    #[serde(deserialize_with = "one_or_many")]
    pub path: Vec<PathBuf>,
    #[arg(skip)]
    pub review: ReviewOptions,
    #[arg(skip)]
    pub desktop: DesktopOptions,
    #[arg(skip)]
    pub adapters: BTreeMap<String, AdapterOptions>,
    #[arg(skip)]
    pub agents: BTreeMap<String, AgentOptions>,
}

/// Reach that the operator adds to a manifest's.
#[derive(Clone, Debug, Default, clap::Args, Serialize, Deserialize)]
pub struct Grants {
    /// Allow a host, *.suffix or loopback port; without a port, 443 and 80
    #[arg(long = "allow-host", global = true, value_name = "HOST[:PORT]")]
    pub hosts: Vec<HostPattern>,
    /// Let agents read a file or folder
    #[arg(long = "allow-read", global = true, value_name = "PATH")]
    pub read: Vec<PathBuf>,
    /// Let agents write a file or folder
    #[arg(long = "allow-write", global = true, value_name = "PATH")]
    pub write: Vec<PathBuf>,
    /// Let agents connect to a unix socket
    #[arg(long = "allow-socket", global = true, value_name = "PATH")]
    pub sockets: Vec<PathBuf>,
    /// Pass a variable on to agents
    #[arg(long = "pass-env", global = true, value_name = "NAME")]
    pub env: Vec<String>,
}

/// `[adapters.NAME]` in the config file.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct AdapterOptions {
    pub entry: Option<PathBuf>,
    pub workspace: Option<PathBuf>,
    pub timeout_ms: Option<NonZeroU64>,
    #[serde(deserialize_with = "one_or_many")]
    pub allow_host: Vec<HostPattern>,
    #[serde(deserialize_with = "one_or_many")]
    pub allow_read: Vec<PathBuf>,
    #[serde(deserialize_with = "one_or_many")]
    pub allow_write: Vec<PathBuf>,
    #[serde(deserialize_with = "one_or_many")]
    pub allow_socket: Vec<PathBuf>,
    #[serde(deserialize_with = "one_or_many")]
    pub pass_env: Vec<String>,
    pub config: Map<String, Value>,
}

/// `[review]` in the config file.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct ReviewOptions {
    pub folder: Option<PathBuf>,
    pub reviewer: Option<String>,
    pub agent_a: Option<String>,
    pub agent_b: Option<String>,
    pub synthesizer: Option<String>,
}

/// `[agents.ID]` in the config file: a CLI that a generic adapter drives.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct AgentOptions {
    pub adapter: String,
    pub command: PathBuf,
    #[serde(default)]
    pub args: Vec<String>,
    pub version_args: Option<Vec<String>>,
    pub description: Option<String>,
    pub default_tier: Option<Tier>,
    #[serde(default, deserialize_with = "one_or_many")]
    pub hosts: Vec<HostPattern>,
    #[serde(default, deserialize_with = "one_or_many")]
    pub pass_env: Vec<String>,
    #[serde(default, deserialize_with = "one_or_many")]
    pub env_unset: Vec<String>,
    #[serde(default, deserialize_with = "one_or_many")]
    pub read: Vec<PathBuf>,
    #[serde(default, deserialize_with = "one_or_many")]
    pub write: Vec<PathBuf>,
    #[serde(default, deserialize_with = "one_or_many")]
    pub protected: Vec<PathBuf>,
    #[serde(default, deserialize_with = "one_or_many")]
    pub workspace_protected: Vec<String>,
    /// Every other key. Each must be one of the adapter's settings.
    #[serde(flatten)]
    pub config: Map<String, Value>,
}

macro_rules! grants_in_file {
    ($options:ty) => {
        impl $options {
            pub fn grants_in_file(&self) -> Grants {
                Grants {
                    hosts: self.allow_host.clone(),
                    read: self.allow_read.clone(),
                    write: self.allow_write.clone(),
                    sockets: self.allow_socket.clone(),
                    env: self.pass_env.clone(),
                }
            }
        }
    };
}
grants_in_file!(Options);
grants_in_file!(AdapterOptions);

impl Grants {
    /// Each granted path, with the flag that stands for its kind.
    pub fn paths(&self) -> impl Iterator<Item = (Access, &'static str, &PathBuf)> {
        let kinds = [
            (Access::Read, "--allow-read", &self.read),
            (Access::Write, "--allow-write", &self.write),
            (Access::Socket, "--allow-socket", &self.sockets),
        ];
        kinds.into_iter().flat_map(|(access, flag, paths)| paths.iter().map(move |path| (access, flag, path)))
    }

    /// Adds `more`, whose paths `resolve` makes absolute.
    pub fn add(&mut self, more: Self, resolve: impl Fn(&PathBuf) -> PathBuf) {
        self.hosts.extend(more.hosts);
        self.read.extend(more.read.iter().map(&resolve));
        self.write.extend(more.write.iter().map(&resolve));
        self.sockets.extend(more.sockets.iter().map(&resolve));
        self.env.extend(more.env);
    }
}

/// A list of one may be written without its brackets.
fn one_or_many<'de, D: Deserializer<'de>, T: serde::de::DeserializeOwned>(input: D) -> Result<Vec<T>, D::Error> {
    let value = Value::deserialize(input)?;
    let list = if value.is_array() { value } else { Value::Array(vec![value]) };
    serde_json::from_value(list).map_err(serde::de::Error::custom)
}
