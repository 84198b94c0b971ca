//! The folders that the workspace and desktop tools may look at.

use crate::failure::Result;
use crate::policy::{paths, workspace};
use crate::settings::{Settings, variable};
use std::path::PathBuf;

const VARIABLE: &str = "MCP_BRIDGE_WORKSPACE";

pub struct Workspaces {
    /// Its `workspaces` are all of ours, the default first, so that no helper is taken from any of them.
    pub settings: Settings,
}

impl Workspaces {
    pub fn new(settings: &Settings) -> Result<Self> {
        let mut settings = settings.clone();
        if let Some(folder) = variable(VARIABLE) {
            let folder = paths::expand(folder.as_ref(), &settings.home, &settings.current_folder);
            let folder = workspace::check(&folder, VARIABLE, &settings)?;
            // Flags stand over variables, and those over the file.
            let place = if settings.workspace_flag { settings.workspaces.len() } else { 0 };
            settings.workspaces.insert(place, folder);
        }
        if settings.workspaces.is_empty() {
            let current = workspace::unmoved(&settings.current_folder, &settings);
            settings.workspaces.extend(current);
        }
        Ok(Self { settings })
    }

    pub fn pick(&self, asked: Option<&str>) -> Result<PathBuf> {
        let Settings { workspaces, current_folder, .. } = &self.settings;
        match (asked, workspaces.first()) {
            (Some(asked), Some(_)) => workspace::inside(asked, workspaces, &self.settings),
            (None, Some(default)) => workspace::unmoved(default, &self.settings),
            // It could not be used at the start. This says why, or else that a restart is due.
            (_, None) => workspace::unmoved(current_folder, &self.settings)
                .and_then(|_| workspace::inside(asked.unwrap_or("."), workspaces, &self.settings)),
        }
    }
}
