//! The settings of one adapter: its `<NAME>_BRIDGE_*` variables over its table in the config file.

use crate::load::number;
use crate::{AdapterOptions, AgentOptions, Compat, Settings};
use bridge_base::failure::{Result, invalid};
use bridge_base::{Env, paths};
use bridge_manifest::Manifest;
use bridge_policy::{Grants, workspace};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use std::num::NonZeroU64;
use std::path::{Path, PathBuf};

const DEFAULT_TIMEOUT_MS: u64 = 30 * 60 * 1000;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct AdapterSettings {
    /// A path, or a bare name to look for.
    pub entry: Option<PathBuf>,
    /// The one that the operator has locked this adapter to.
    pub workspace: Option<PathBuf>,
    /// Where its runs take place otherwise.
    pub default_workspace: PathBuf,
    pub timeout_ms: u64,
    /// Those for all adapters, and this one's.
    pub grants: Grants,
    pub config: Map<String, Value>,
}

impl AdapterSettings {
    pub fn resolve(manifest: &Manifest, settings: &Settings) -> Result<Self> {
        let (policy, env) = (&settings.host.policy, settings.host.env());
        let mut table = settings.catalog.tables.get(&manifest.name).cloned().unwrap_or_default();
        if let Some(entry) = settings.catalog.configured.get(&manifest.name).filter(|_| manifest.generic) {
            add_entry(&mut table, entry, settings)?;
        }
        let in_file = |path: &PathBuf| paths::expand(path, settings.host.home(), &settings.catalog.folder);
        let typed = |path: &Path| policy.places.typed(path);
        let is_bare = |path: &Path| path.components().count() == 1 && path.is_relative();

        let old_name = env
            .text("AGY_CMD")
            .filter(|_| settings.serving.compat == Some(Compat::CodexAgyBridge) && manifest.name == "agy");
        let entry = match env.text(&manifest.variable("ENTRY")).or(old_name).map(PathBuf::from) {
            Some(entry) => Some(if is_bare(&entry) && !entry.is_file() { entry } else { typed(&entry) }),
            None => table.entry.as_ref().map(|entry| if is_bare(entry) { entry.clone() } else { in_file(entry) }),
        };
        let cwd = manifest.variable("CWD");
        let workspace = match (env.text(&cwd), &table.workspace) {
            (Some(folder), _) => Some(workspace::check(&typed(folder.as_ref()), &cwd, policy)?),
            (None, Some(folder)) if !settings.workspaces.from_flag => {
                Some(workspace::check(&in_file(folder), &format!("adapters.{}.workspace", manifest.name), policy)?)
            }
            _ => None,
        };
        let timeout = number::<NonZeroU64>(env, &manifest.variable("TIMEOUT_MS"), "milliseconds, such as 300000")?;

        let mut grants = settings.catalog.grants.clone();
        grants.add(table.grants_in_file(), in_file);
        policy.check_grants(&grants)?;
        let timeout_ms = timeout.or(table.timeout_ms).map_or(DEFAULT_TIMEOUT_MS, NonZeroU64::get);
        Ok(Self {
            entry,
            workspace,
            default_workspace: settings.default_workspace().into(),
            timeout_ms,
            grants,
            config: config(manifest, &table.config, env)?,
        })
    }

    /// A setting of this name stands in for a model that a call leaves out.
    pub fn default_model(&self) -> Option<&str> {
        self.config.get("default_model")?.as_str().filter(|model| !model.is_empty())
    }
}

/// All of a configured agent's reach is the operator's word, so the administrator's limits on grants hold for it.
fn add_entry(table: &mut AdapterOptions, entry: &AgentOptions, settings: &Settings) -> Result<()> {
    let (hosts, env) = (entry.hosts.clone(), entry.pass_env.clone());
    let written = Grants { hosts, env, read: entry.read.clone(), write: entry.write.clone(), sockets: Vec::new() };
    let mut grants = Grants::default();
    grants.add(written, |path| paths::expand(path, settings.host.home(), &settings.catalog.folder));
    settings.host.policy.ceiling.admin.iter().try_for_each(|policy| policy.check_grants(&grants))?;

    table.entry.get_or_insert_with(|| entry.command.clone());
    table.allow_host.extend(grants.hosts);
    table.config.extend(entry.config.clone());
    Ok(())
}

fn config(manifest: &Manifest, in_file: &Map<String, Value>, env: &Env) -> Result<Map<String, Value>> {
    let name = &manifest.name;
    let table = if manifest.generic { format!("agents.{name}") } else { format!("adapters.{name}.config") };
    if let Some(key) = in_file.keys().find(|key| !manifest.settings.contains_key(*key)) {
        let known = bridge_base::text::listed(manifest.settings.keys());
        return Err(invalid(format!("The config key {table}.{key} is unknown; {name} takes: {known}.")));
    }
    let mut config = Map::new();
    for (key, setting) in &manifest.settings {
        let (source, value) = match env.text(&manifest.variable(key)) {
            Some(text) => (manifest.variable(key), Some(setting.read(text.trim()))),
            None => (format!("{table}.{key}"), in_file.get(key).or(setting.default.as_ref()).cloned()),
        };
        if let Some(value) = value {
            setting.check(&value).map_err(|problem| invalid(format!("{source} {problem}.")))?;
            config.insert(key.clone(), value);
        }
    }
    if manifest.generic {
        config.insert(bridge_manifest::ARGS.into(), manifest.arguments.iter().map(|it| it.word.to_string()).collect());
    }
    Ok(config)
}
