//! ia-bridge-mcp's `config.json`. It is another program's file, so keys that we do not know are ignored.

use bridge_base::files;
use bridge_config::AgentOptions;
use serde::Deserialize;
use serde_json::{Map, Value, json};
use std::num::NonZeroU64;
use std::path::{Path, PathBuf};

const VERSION: u32 = 2;

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Config {
    version: Option<u32>,
    #[serde(deserialize_with = "in_order")]
    pub agents: Vec<(String, Entry)>,
    pub forum: Roles,
    pub runtime: Runtime,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Roles {
    pub agent_a: Option<String>,
    pub agent_b: Option<String>,
    pub synthesizer: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Runtime {
    pub timeout_seconds: Option<NonZeroU64>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Entry {
    enabled: Option<bool>,
    pub name: Option<String>,
    pub command: Option<PathBuf>,
    pub default_model: Option<String>,
    args: Vec<String>,
    prompt_transport: Option<String>,
    output_mode: Option<String>,
    max_prompt_bytes: Option<NonZeroU64>,
    capabilities: Capabilities,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Capabilities {
    env_unset: Vec<String>,
}

/// The first agent enabled is the default reviewer, so the file's order counts.
fn in_order<'de, D: serde::Deserializer<'de>>(input: D) -> Result<Vec<(String, Entry)>, D::Error> {
    let entry = |(id, value): (String, Value)| match serde_json::from_value(value) {
        Ok(entry) => Ok((id, entry)),
        Err(error) => Err(serde::de::Error::custom(format!("agents.{id} has a wrong value, {error},"))),
    };
    Map::deserialize(input)?.into_iter().map(entry).collect()
}

impl Config {
    /// A missing or blank file sets nothing.
    pub fn read(file: &Path) -> Result<Self, String> {
        match files::typed_text(file)?.unwrap_or_default() {
            text if text.trim().is_empty() => Ok(Self::default()),
            text if !text.trim_start().starts_with('{') => Err("line 1: it must be one JSON object".into()),
            text => match serde_json::from_str::<Self>(&text).map_err(|error| error.to_string())? {
                Self { version: Some(other), .. } if other != VERSION => Err(format!(
                    "it has version {other} and this bridge-host reads {VERSION}, so list every agent in it with `enabled`, and set `version` to {VERSION}"
                )),
                config => Ok(config),
            },
        }
    }

    /// If the file names any agent, its list of the agents that may review is taken as complete.
    pub fn lists_every_agent(&self) -> bool {
        !self.agents.is_empty()
    }

    pub fn enabled(&self) -> impl Iterator<Item = &(String, Entry)> {
        self.agents.iter().filter(|(_, entry)| entry.enabled == Some(true))
    }
}

impl Entry {
    pub fn as_template(&self, id: &str) -> AgentOptions {
        let config = json!({
            "prompt_transport": self.prompt_transport.as_deref().unwrap_or("stdin"),
            "output_mode": self.output_mode.as_deref().unwrap_or("stdout"),
            // ia-bridge-mcp applies the limit only to a prompt that is passed as an argument.
            "max_prompt_bytes": self.max_prompt_bytes.filter(|_| self.prompt_transport.as_deref() == Some("arg")),
        });
        AgentOptions {
            adapter: "template".into(),
            command: self.command.clone().unwrap_or_else(|| id.into()),
            args: self.args.clone(),
            description: self.name.clone(),
            env_unset: self.capabilities.env_unset.clone(),
            config: bridge_engine::arguments::fields(config)
                .into_iter()
                .filter(|(_, value)| !value.is_null())
                .collect(),
            ..AgentOptions::default()
        }
    }

    /// Whether the arguments have a place for a model. Without one, the template adapter refuses a model.
    pub fn takes_a_model(&self) -> bool {
        self.args.iter().any(|word| word.contains("{{model}}"))
    }
}
