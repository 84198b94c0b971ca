//! The folders that the workspace and desktop tools may look at.

use bridge_base::failure::Result;
use bridge_config::Settings;
use bridge_exec::Host;
use bridge_policy::workspace;
use std::path::PathBuf;

const VARIABLE: &str = "MCP_BRIDGE_WORKSPACE";

pub struct Workspaces {
    /// This host's policy counts all of `folders` as writable by agents, so that no helper is taken from them.
    pub host: Host,
    /// The default is first.
    folders: Vec<PathBuf>,
}

impl Workspaces {
    pub fn new(Settings { host, workspaces, .. }: &Settings) -> Result<Self> {
        let (mut host, mut folders) = (host.clone(), workspaces.named.clone());
        if let Some(folder) = host.env().text(VARIABLE) {
            let folder = workspace::check(&host.typed(folder.as_ref()), VARIABLE, &host.policy)?;
            // A flag takes precedence over the variable, and the variable over the config file.
            folders.insert(if workspaces.from_flag { folders.len() } else { 0 }, folder);
        }
        if folders.is_empty() {
            folders.extend(workspace::unmoved(host.env().current_folder(), &host.policy));
        }
        host.policy.places.open_for_writing.extend(folders.iter().cloned());
        Ok(Self { host, folders })
    }

    pub fn pick(&self, asked: Option<&str>) -> Result<PathBuf> {
        let (folders, policy) = (&self.folders, &self.host.policy);
        Ok(match (asked, folders.first()) {
            (Some(asked), Some(_)) => workspace::inside(asked, folders, policy),
            (None, Some(default)) => workspace::unmoved(default, policy),
            // The current folder was not usable when the server started. The error says why, or else that the server
            // must be restarted.
            (_, None) => workspace::unmoved(self.host.env().current_folder(), policy)
                .and_then(|_| workspace::inside(asked.unwrap_or("."), folders, policy)),
        }?)
    }
}
