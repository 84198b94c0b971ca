//! An adapter with the operator's settings for it, and which of them are served.

use crate::catalog::adapter_in_file;
use crate::{AdapterSettings, AgentOptions, Settings, configured};
use bridge_adapter::{BUILT_IN, TrustSource, VerifiedAdapter, built_in};
use bridge_base::failure::{Failure, Result, invalid};
use bridge_base::{paths, text};
use bridge_exec::unpack::Installed;
use bridge_policy::{OffLimits, Policy, Program, vet_manifest, workspace};
use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

#[derive(Clone)]
pub struct Agent {
    pub adapter: VerifiedAdapter,
    pub settings: AdapterSettings,
}

#[derive(Debug, thiserror::Error)]
pub enum LoadError {
    #[error("Cannot use [agents.{id}]: {problem}.")]
    Entry { id: String, problem: String },
    #[error(transparent)]
    Other(#[from] Failure),
}

impl From<LoadError> for Failure {
    fn from(error: LoadError) -> Self {
        if let LoadError::Other(failure) = error { failure } else { invalid(error) }
    }
}

impl Agent {
    /// `source` is a configured agent's name, a built-in's, or a file.
    pub fn load(source: &str, settings: &Settings) -> Result<Self, LoadError> {
        let off_limits = OffLimits::new(&settings.host.policy.places);
        let adapter = match settings.catalog.configured.get(source) {
            Some(entry) => configure(source, entry, &off_limits, settings).map_err(|problem| LoadError::Entry { id: source.into(), problem })?,
            None => Some(Self::verify(source, &off_limits, settings)?).filter(|it| !it.manifest.generic).ok_or_else(|| {
                invalid(format!(
                    "The adapter {source} has no CLI of its own; add [agents.NAME] with adapter = \"{source}\" and a command to the config file, and use that NAME."
                ))
            })?,
        };
        Ok(Self::of(adapter, settings)?)
    }

    /// An adapter whose signature is trusted, and whose manifest asks for nothing that is off limits.
    pub fn verify(source: &str, off_limits: &OffLimits<'_>, settings: &Settings) -> Result<VerifiedAdapter> {
        let adapter = VerifiedAdapter::load(source, &settings.catalog.trust).map_err(|error| error.about(source))?;
        vet_manifest(&adapter.manifest, off_limits)
            .map_err(|it| bridge_adapter::LoadError::Manifest(it).about(source))?;
        Ok(adapter)
    }

    fn of(adapter: VerifiedAdapter, settings: &Settings) -> Result<Self> {
        Ok(Self { settings: AdapterSettings::resolve(&adapter.manifest, settings)?, adapter })
    }

    /// `name` is that of an adapter that the operator named, a configured agent's, a built-in's, or a file.
    pub fn find(name: &str, settings: &Settings) -> Result<Self> {
        let named = if settings.catalog.named.is_empty() { Vec::new() } else { Agents::load(settings)?.0 };
        Ok(named.into_iter().find(|agent| agent.name() == name).map_or_else(|| Self::load(name, settings), Ok)?)
    }

    pub fn name(&self) -> &str {
        &self.adapter.manifest.name
    }

    /// What its manifest protects, unless that is a built-in's, which every run knows.
    pub fn also_protected(&self) -> Vec<String> {
        let built_in = matches!(self.adapter.trusted_by, TrustSource::BuiltIn);
        if built_in { Vec::new() } else { self.adapter.manifest.workspace_protected.clone() }
    }

    /// Where its runs take place. It is checked at each call, since folders come and go.
    pub fn workspace(&self, policy: &Policy) -> Result<PathBuf> {
        Ok(workspace::unmoved(self.settings.workspace.as_ref().unwrap_or(&self.settings.default_workspace), policy)?)
    }

    pub fn program(&self, workspace: Option<&Path>, policy: &Policy) -> Result<Program> {
        Ok(Program::resolve(&self.adapter.manifest, self.settings.entry.as_deref(), workspace, &policy.places)?)
    }

    /// As [`Self::program`], for when no run is at hand and the workspace may be unusable.
    pub fn installed_program(&self, policy: &Policy) -> Result<Program> {
        self.program(self.workspace(policy).ok().as_deref(), policy)
    }

    pub fn installed_as<'a>(&'a self, program: &'a Program) -> Installed<'a> {
        Installed { adapter: &self.adapter, grants: &self.settings.grants, program }
    }
}

/// A generic adapter, with the manifest that the operator's entry makes of its own.
fn configure(
    id: &str,
    entry: &AgentOptions,
    off_limits: &OffLimits<'_>,
    settings: &Settings,
) -> Result<VerifiedAdapter, String> {
    use bridge_adapter::LoadError::{Entry, NotGeneric};
    if built_in(id).is_some() {
        return Err("a built-in adapter has that name; pick another".into());
    }
    let (home, catalog) = (settings.host.home(), &settings.catalog);
    let name = adapter_in_file(&entry.adapter, home, &catalog.folder);
    let derive =
        |generic: &_| configured::derive(generic, id, entry, &|path| paths::expand(path, home, &catalog.folder));
    let adapter = VerifiedAdapter::configured(&name, &catalog.trust, derive).map_err(|error| match error {
        Entry(problem) => problem,
        NotGeneric => format!("{name} drives one CLI of its own; name a generic adapter, such as template"),
        error => format!("the adapter {name} is refused: {error}"),
    })?;
    vet_manifest(&adapter.manifest, off_limits).map(|()| adapter)
}

#[derive(Clone, Default)]
pub struct Agents(pub Vec<Agent>);

impl std::ops::Deref for Agents {
    type Target = [Agent];

    fn deref(&self) -> &[Agent] {
        &self.0
    }
}

impl Agents {
    /// Those that the operator named, or else every built-in that policy allows and every configured agent.
    pub fn load(settings: &Settings) -> Result<Self> {
        let (mut agents, catalog) = (Vec::<Agent>::new(), &settings.catalog);
        for source in &catalog.named {
            let agent = Agent::load(source, settings)?;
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
        if catalog.named.is_empty() {
            let off_limits = OffLimits::new(&settings.host.policy.places);
            for (name, _) in BUILT_IN {
                match Agent::verify(name, &off_limits, settings) {
                    Ok(adapter) if adapter.manifest.generic => {}
                    Ok(adapter) => agents.push(Agent::of(adapter, settings)?),
                    Err(failure) => tracing::warn!("{failure}"),
                }
            }
            for id in catalog.configured.keys() {
                agents.push(Agent::load(id, settings)?);
            }
        }
        Ok(Self(agents))
    }

    /// Those that the operator named, or else those whose CLI is installed. The config may also speak of `others`.
    pub fn served(settings: &Settings, others: &[Agent]) -> Result<Self> {
        let mut agents = Self::load(settings)?;
        settings.catalog.check_tables(&agents.iter().chain(others).map(Agent::name).collect::<Vec<_>>())?;
        if settings.catalog.named.is_empty() {
            agents.keep_installed(&settings.host.policy);
        }
        Ok(agents)
    }

    /// A CLI that the operator pointed at counts even if it is not there, so that a call says so.
    pub fn keep_installed(&mut self, policy: &Policy) {
        // Most share one workspace, and checking it is most of the work.
        let mut checked = BTreeMap::new();
        self.0.retain(|agent| {
            let workspace = checked.entry(agent.settings.workspace.clone());
            let workspace = workspace.or_insert_with(|| agent.workspace(policy).ok());
            agent.settings.entry.is_some() || agent.program(workspace.as_deref(), policy).is_ok()
        });
    }

    pub fn named(&self, name: &str) -> Result<&Agent> {
        self.iter().find(|agent| agent.name() == name).ok_or_else(|| {
            let served = text::listed(self.iter().map(Agent::name));
            invalid(format!("This server has no adapter `{}`; it has: {served}.", text::one_line(name, 60)))
        })
    }
}
