//! The config file. Most of its keys are flags too, with `_` for `-`.

use super::{DesktopOptions, Limits};
use crate::{Compat, ToolSet};
use bridge_base::failure::{Result, invalid};
use bridge_base::text;
use bridge_manifest::Tier;
use bridge_manifest::hosts::HostPattern;
use bridge_policy::Grants;
use bridge_policy::NetworkMode;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::{Map, Value};
use std::collections::BTreeMap;
use std::num::{NonZeroU32, NonZeroU64};
use std::path::Path;
use std::path::PathBuf;

const FORMAT: i64 = 1;

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct ConfigFile {
    #[serde(deserialize_with = "one_or_many")]
    pub adapter: Vec<String>,
    #[serde(deserialize_with = "one_or_many")]
    pub workspace: Vec<PathBuf>,
    pub max_tier: Option<Tier>,
    pub network: Option<NetworkMode>,
    #[serde(deserialize_with = "one_or_many")]
    pub deny_read: Vec<String>,
    pub credentials: Option<bridge_policy::credentials::Location>,
    pub allow_commits: bool,
    pub allow_unconfined: bool,
    pub no_namespaces: bool,
    pub landlock_abi: Option<u8>,
    pub proxy: Option<String>,
    pub trust: Option<PathBuf>,
    pub revoked: Option<PathBuf>,
    pub log_dir: Option<PathBuf>,
    pub max_parallel: Option<NonZeroU32>,
    #[serde(deserialize_with = "one_or_many")]
    pub tools: Vec<ToolSet>,
    pub compat: Option<Compat>,
    pub state: Option<PathBuf>,

    #[serde(deserialize_with = "one_or_many")]
    allow_host: Vec<HostPattern>,
    #[serde(deserialize_with = "one_or_many")]
    allow_read: Vec<PathBuf>,
    #[serde(deserialize_with = "one_or_many")]
    allow_write: Vec<PathBuf>,
    #[serde(deserialize_with = "one_or_many")]
    allow_socket: Vec<PathBuf>,
    #[serde(deserialize_with = "one_or_many")]
    pass_env: Vec<String>,

    #[allow(dead_code, reason = "it is checked before the file is parsed")]
    version: Option<u32>,
    #[serde(deserialize_with = "one_or_many")]
    pub fallback: Vec<String>,
    pub no_proxy: Option<String>,
    pub bypass_proxy: Option<bool>,
    pub limits: Limits,
    pub audit: bridge_policy::AuditOptions,
    #[serde(deserialize_with = "one_or_many")]
    pub path: Vec<PathBuf>,
    pub review: ReviewOptions,
    pub desktop: DesktopOptions,
    pub adapters: BTreeMap<String, AdapterOptions>,
    pub agents: BTreeMap<String, AgentOptions>,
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
grants_in_file!(ConfigFile);
grants_in_file!(AdapterOptions);

/// A list of one may be written without its brackets.
fn one_or_many<'de, D: Deserializer<'de>, T: DeserializeOwned>(input: D) -> Result<Vec<T>, D::Error> {
    let value = Value::deserialize(input)?;
    let list = if value.is_array() { value } else { Value::Array(vec![value]) };
    serde_json::from_value(list).map_err(serde::de::Error::custom)
}

/// A default file may be missing. One that was named may not.
pub fn named<T>(found: Option<T>, flag: &str, file: &Path) -> Result<T> {
    found.ok_or_else(|| invalid(format!("The file {} does not exist; create it or correct {flag}.", file.display())))
}

pub fn read_toml<T: DeserializeOwned>(file: &Path) -> Result<Option<T>> {
    let wrong = |problem: String| invalid(format!("Cannot use {}: {problem}.", file.display()));
    let Some(text) = bridge_base::files::typed_text(file).map_err(wrong)? else { return Ok(None) };
    // A newer file may have keys that we would otherwise complain of first.
    let version = toml::from_str::<toml::Table>(&text).ok().and_then(|table| table.get("version")?.as_integer());
    if let Some(other) = version.filter(|version| *version != FORMAT) {
        return Err(wrong(format!(
            "it has version {other} and this bridge-host reads {FORMAT}, so upgrade bridge-host"
        )));
    }
    text::from_toml(&text).map(Some).map_err(wrong)
}
