//! An adapter with the operator's settings for it, and which of them are served.

use crate::adapter::{BUILT_IN, VerifiedAdapter, trust::Voucher};
use crate::failure::{Result, invalid};
use crate::policy::{Program, Refusals, workspace};
use crate::settings::{AdapterSettings, Settings};
use std::collections::BTreeMap;
use std::path::Path;

pub struct Agent {
    pub adapter: VerifiedAdapter,
    pub settings: AdapterSettings,
}

impl Agent {
    pub fn load(source: &str, settings: &Settings) -> Result<Self> {
        let adapter = match settings.agents.get(source) {
            Some(entry) => VerifiedAdapter::configured(source, entry, settings)?,
            None => VerifiedAdapter::load(source, &Refusals::new(settings), settings)?,
        };
        if adapter.manifest.generic && !settings.agents.contains_key(source) {
            return Err(invalid(format!(
                "The adapter {source} has no CLI of its own; add [agents.NAME] with adapter = \"{source}\" and a command to the config file, and use that NAME."
            )));
        }
        Ok(Self { settings: AdapterSettings::resolve(&adapter.manifest, settings)?, adapter })
    }

    /// Those that the operator named, or else every built-in that policy allows and every configured agent.
    pub fn load_all(settings: &Settings) -> Result<Vec<Self>> {
        let mut agents: Vec<Self> = Vec::new();
        for source in &settings.adapter {
            let agent = Self::load(source, settings)?;
            match agents.iter().find(|known| known.name() == agent.name()) {
                Some(known) if known.adapter.digest == agent.adapter.digest => {}
                Some(_) => {
                    return Err(invalid(format!(
                        "Two adapters are named {}; give --adapter only one of them.",
                        agent.name()
                    )));
                }
                None => agents.push(agent),
            }
        }
        let refusals = Refusals::new(settings);
        for (name, _) in BUILT_IN.iter().filter(|_| settings.adapter.is_empty()) {
            match VerifiedAdapter::load(name, &refusals, settings) {
                Ok(adapter) if adapter.manifest.generic => {}
                Ok(adapter) => {
                    agents.push(Self { settings: AdapterSettings::resolve(&adapter.manifest, settings)?, adapter })
                }
                Err(refusal) => tracing::warn!("{refusal}"),
            }
        }
        for id in settings.agents.keys().filter(|_| settings.adapter.is_empty()) {
            agents.push(Self::load(id, settings)?);
        }
        Ok(agents)
    }

    /// Those that the operator named, or else those whose CLI is installed. The config may also speak of `others`.
    pub fn served(settings: &Settings, others: &[Self]) -> Result<Vec<Self>> {
        let mut agents = Self::load_all(settings)?;
        settings.check_adapter_tables(&agents.iter().chain(others).map(Self::name).collect::<Vec<_>>())?;
        if settings.adapter.is_empty() {
            Self::keep_installed(&mut agents, settings);
        }
        Ok(agents)
    }

    /// `name` is that of an adapter that the operator named, a configured agent's, a built-in's, or a file.
    pub fn find(name: &str, settings: &Settings) -> Result<Self> {
        let named = if settings.adapter.is_empty() { Vec::new() } else { Self::load_all(settings)? };
        named.into_iter().find(|agent| agent.name() == name).map_or_else(|| Self::load(name, settings), Ok)
    }

    pub fn name(&self) -> &str {
        &self.adapter.manifest.name
    }

    /// What its manifest protects, unless that is a built-in's, which every run knows.
    pub fn also_protected(&self) -> Vec<String> {
        let built_in = matches!(self.adapter.voucher, Voucher::BuiltIn);
        if built_in { Vec::new() } else { self.adapter.manifest.workspace_protected.clone() }
    }

    pub fn program(&self, workspace: Option<&Path>, settings: &Settings) -> Result<Program> {
        Program::resolve(&self.adapter.manifest, &self.settings, workspace, settings)
    }

    /// As [`Self::program`], for when no run is at hand and the workspace may be unusable.
    pub fn installed_program(&self, settings: &Settings) -> Result<Program> {
        self.program(workspace::of(&self.settings, settings).ok().as_deref(), settings)
    }

    /// A CLI that the operator pointed at counts even if it is not there, so that a call says so.
    pub fn keep_installed(agents: &mut Vec<Self>, settings: &Settings) {
        // Most share one workspace, and checking it is most of the work.
        let mut checked = BTreeMap::new();
        agents.retain(|agent| {
            let workspace = checked.entry(agent.settings.workspace.clone());
            let workspace = workspace.or_insert_with(|| workspace::of(&agent.settings, settings).ok());
            agent.settings.entry.is_some() || agent.program(workspace.as_deref(), settings).is_ok()
        });
    }
}
