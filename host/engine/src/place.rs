//! Where a run works: its agent's workspace, or a folder beneath that.

use crate::Engine;
use crate::request::{Call, Request};
use bridge_base::failure::{Result, denied};
use bridge_config::Agent;
use bridge_manifest::Tier;
use bridge_policy::{Protected, workspace};
use bridge_store::Session;
use std::path::PathBuf;

pub struct Place {
    pub workspace: PathBuf,
    /// The session that is resumed, if it is known.
    pub session: Option<Session>,
    /// The operator's workspace around it, with the names that are protected for that one's sake.
    around: Option<(PathBuf, Vec<String>)>,
}

impl Place {
    /// The operator's workspace, whose stored grants count.
    pub fn root(&self) -> PathBuf {
        self.around.as_ref().map_or(&self.workspace, |(root, _)| root).clone()
    }

    /// The engine for a run in a folder beneath a workspace. Other runs may have written anywhere in that workspace.
    pub fn amended(&self, engine: &Engine) -> Option<Engine> {
        let (root, names) = self.around.clone()?;
        Some(engine.with_policy(|policy| {
            policy.places.open_for_writing.push(root);
            policy.jail.workspace_protected.extend(names);
        }))
    }
}

impl Engine {
    pub(crate) fn place(&self, agent: &Agent, call: &Call, request: &Request) -> Result<Place> {
        let policy = &self.host.policy;
        let resumed = request.resume.as_ref().map(|id| self.runs.store(|store| store.session(agent.name(), id)));
        let session = resumed.transpose()?.flatten();
        let own = call
            .workspace
            .as_ref()
            .map_or_else(|| agent.workspace(policy), |it| Ok(workspace::unmoved(it, policy)?))?;
        let workspace = match (&request.folder, &session) {
            (Some(folder), _) => workspace::beneath(folder, &own, policy)?,
            // A session goes on in the folder that it began in.
            (None, Some(it)) if call.workspace.is_none() && it.workspace.starts_with(&own) => {
                workspace::unmoved(&it.workspace, policy)?
            }
            (None, _) => own.clone(),
        };
        if !self.runs.sees(&workspace) {
            return Err(denied(format!(
                "{} is not among the workspaces that this server began with; restart it.",
                workspace.display()
            )));
        }
        let roots = self.runs.roots.iter().flatten().filter(|_| call.workspace.is_some()).chain([&own]);
        let root = roots.filter(|root| workspace.starts_with(root) && workspace != **root).min();
        let names = |root| match request.tier {
            Tier::WorkspaceWrite => Protected::carried_down(root, &workspace, &agent.also_protected(), policy),
            Tier::ReadOnly | Tier::FullAccess => Ok(Vec::new()),
        };
        let around = root.map(|root| names(root).map(|names| (root.clone(), names))).transpose()?;
        Ok(Place { workspace, session, around })
    }
}
