//! What settings were read from, so that a process that outlives a change to those files follows it.

use crate::{AdapterSettings, Agent, PolicyFlags, Settings, Sources};
use bridge_adapter::Trust;
use bridge_base::failure::{Result, denied};
use bridge_base::{files, paths, text};
use bridge_exec::Host;
use serde::{Deserialize, Serialize};
use std::path::{Path, PathBuf};

#[derive(Clone, Serialize, Deserialize)]
pub struct Basis {
    pub(crate) flags: PolicyFlags,
    pub(crate) sources: Sources,
    /// The config and the policies, whether or not they exist. Each was stamped before it was read.
    pub(crate) stamps: Vec<(PathBuf, String)>,
    pub(crate) trust: Trust,
    /// Those of `trust` that existed.
    pub(crate) revocation_lists: Vec<PathBuf>,
    pub(crate) workspaces: Vec<PathBuf>,
    pub(crate) configured_agents: Vec<String>,
}

/// It goes by content, since two changes can have the same time.
pub(crate) fn stamp(file: &Path) -> (PathBuf, String) {
    (file.into(), text::sha256(format!("{:?}", files::typed_text(file))))
}

impl Basis {
    /// None if no file has changed. The state folder stays `earlier`'s, and so does what has been added to its jail.
    pub fn reload(&self, earlier: &Host) -> Result<Option<Settings>> {
        // A list that was named must not vanish unseen.
        if self.stamps.iter().all(|known| stamp(&known.0) == *known)
            && self.revocation_lists.iter().all(|list| list.exists())
        {
            return Ok(None);
        }
        let flags = PolicyFlags { state: Some(earlier.state.clone()), ..self.flags.clone() };
        let mut settings = Settings::load(flags, &self.sources, earlier.env()).map_err(no_longer)?;
        let (policy, old) = (&mut settings.host.policy, &earlier.policy);
        policy.jail.unreadable.clone_from(&old.jail.unreadable);
        policy.jail.workspace_protected.extend(old.jail.workspace_protected.iter().cloned());
        policy.places.open_for_writing.extend(old.places.open_for_writing.iter().cloned());
        policy.places.own_files.extend(old.places.own_files.iter().cloned());
        Ok(Some(settings))
    }

    /// Reads the lists of signers and of revocations.
    pub fn check_trust(&self, agent: &Agent) -> Result<()> {
        agent.adapter.check_trust(&self.trust).map_err(|error| denied(error.about(agent.name())))
    }

    /// The agent under `newer` settings, if those still allow it, and allow it in `workspace`.
    pub fn carry_over(&self, agent: &Agent, workspace: Option<&Path>, newer: &Settings) -> Result<Agent> {
        newer.basis.check_trust(agent)?;
        let (name, manifest) = (agent.name().to_owned(), &agent.adapter.manifest);
        let settings = |settings| Agent { adapter: agent.adapter.clone(), settings };
        let carried = match () {
            () if newer.catalog.configured.contains_key(&name) => Agent::load(&name, newer).map_err(Into::into),
            () if self.configured_agents.contains(&name) => Err(denied(format!("The config has no [agents.{name}]."))),
            // ia-bridge-mcp's config defines it.
            () if manifest.generic => {
                newer.host.policy.check_grants(&agent.settings.grants).map(|()| agent.clone()).map_err(Into::into)
            }
            () => AdapterSettings::resolve(manifest, newer)
                .map(|it| settings(AdapterSettings { entry: it.entry.or(agent.settings.entry.clone()), ..it })),
        };
        let carried = carried.map_err(no_longer)?;
        let roots = Vec::from_iter(newer.workspaces.named.iter().chain(&carried.settings.workspace).cloned());
        let roots_changed =
            self.workspaces != newer.workspaces.named || agent.settings.workspace != carried.settings.workspace;
        match workspace.filter(|it| roots_changed && !paths::inside_any(it, &roots)) {
            Some(gone) => Err(no_longer(denied(format!("{} is not a workspace.", gone.display())))),
            None => Ok(carried),
        }
    }
}

fn no_longer(failure: bridge_base::failure::Failure) -> bridge_base::failure::Failure {
    denied(format!("The settings have changed, and no longer allow this. {failure}"))
}
