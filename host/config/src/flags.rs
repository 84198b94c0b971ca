//! The flags that every command takes.

use bridge_manifest::Tier;
use bridge_manifest::hosts::HostPattern;
use bridge_policy::credentials::Location;
use bridge_policy::{Grants, NetworkMode};
use clap::builder::{PossibleValuesParser, TypedValueParser};
use serde::{Deserialize, Serialize};
use std::num::NonZeroU32;
use std::path::PathBuf;
use std::str::FromStr;

#[derive(Clone, Copy, Debug, PartialEq, clap::ValueEnum, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum ToolSet {
    Ask,
    Agent,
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

#[derive(Clone, Debug, Default, clap::Args, Serialize, Deserialize)]
#[command(next_help_heading = "Policy")]
pub struct PolicyFlags {
    /// A built-in adapter, a configured agent or a signed .wasm file [default: each that is installed or configured]
    #[arg(long, global = true, value_name = "NAME|FILE")]
    pub adapter: Vec<String>,
    /// The folder that agents work in; may repeat [default: the current folder]
    #[arg(long, global = true, value_name = "DIR")]
    pub workspace: Vec<PathBuf>,
    /// The highest tier that a call may pick [default: workspace-write]
    #[arg(long, global = true, value_name = "TIER", value_parser = one_of::<Tier>())]
    pub max_tier: Option<Tier>,
    /// What a confined agent can reach [default: allowlist]
    #[arg(long, global = true, value_name = "MODE", value_parser = one_of::<NetworkMode>())]
    pub network: Option<NetworkMode>,
    #[command(flatten)]
    pub grants: GrantFlags,
    /// Hide the workspace's files that match a pattern, as in .gitignore
    #[arg(long, global = true, value_name = "PATTERN")]
    pub deny_read: Vec<String>,
    /// Whether a CLI's keys and sign-in enter the jail [default: outside]
    #[arg(long, global = true, value_name = "WHERE", value_parser = one_of::<Location>())]
    pub credentials: Option<Location>,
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
    pub tools: Vec<ToolSet>,
    /// Serve another bridge's tools instead of ours
    #[arg(long, global = true, value_name = "BRIDGE")]
    pub compat: Option<Compat>,
    /// Where runs are kept [default: $XDG_STATE_HOME/bridge-host]
    #[arg(long, global = true, value_name = "DIR")]
    pub state: Option<PathBuf>,
}

/// Reach that the operator adds to a manifest's.
#[derive(Clone, Debug, Default, clap::Args, Serialize, Deserialize)]
pub struct GrantFlags {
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

impl From<GrantFlags> for Grants {
    fn from(GrantFlags { hosts, read, write, sockets, env }: GrantFlags) -> Self {
        Self { hosts, read, write, sockets, env }
    }
}

/// The flags that say where the other settings come from.
#[derive(Clone, Debug, Default, clap::Args, Serialize, Deserialize)]
pub struct Sources {
    /// The config file [default: $XDG_CONFIG_HOME/bridge-host/config.toml]
    #[arg(long, global = true, value_name = "FILE")]
    pub config: Option<PathBuf>,
    /// Apply an administrator's policy on top of /etc/bridge-host/policy.toml
    #[arg(long, global = true, value_name = "FILE")]
    pub policy: Option<PathBuf>,
}

/// Parses a flag's value as an enum of a crate that does not know clap.
pub fn one_of<T>() -> impl TypedValueParser<Value = T>
where
    T: strum::VariantNames + FromStr<Err = strum::ParseError> + Clone + Send + Sync + 'static,
{
    PossibleValuesParser::new(T::VARIANTS).try_map(|name| name.parse::<T>())
}
