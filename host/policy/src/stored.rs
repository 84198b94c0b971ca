//! What `bridge-host allow` has granted to single workspaces. The file lies among the host's own, where no jail reaches.

use crate::Grants;
use bridge_base::{files, format};
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

const VERSION: u32 = 1;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Allowed {
    pub grants: Grants,
    pub commits: bool,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct StoredGrants {
    pub file: PathBuf,
    pub workspaces: BTreeMap<PathBuf, Allowed>,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Content {
    version: u32,
    workspaces: BTreeMap<PathBuf, Allowed>,
}

#[derive(Debug, thiserror::Error)]
#[error("Cannot use the stored grants in {} ({cause}); correct that file, or remove it and allow them again.", .file.display())]
pub struct BadGrants {
    file: PathBuf,
    cause: String,
}

impl StoredGrants {
    pub fn read(file: &Path) -> Result<Self, BadGrants> {
        let bad = |cause| BadGrants { file: file.into(), cause };
        let text = files::typed_text(file).map_err(bad)?.filter(|text| !text.trim().is_empty());
        let content = text.map(|text| format::parse::<Content>(text.as_bytes(), VERSION)).transpose();
        let workspaces = content.map_err(|it| bad(it.to_string()))?.map(|it| it.workspaces).unwrap_or_default();
        if let Some((.., path)) =
            workspaces.values().flat_map(|it| it.grants.paths()).find(|(.., path)| path.is_relative())
        {
            return Err(bad(format!("{} is not an absolute path", path.display())));
        }
        Ok(Self { file: file.into(), workspaces })
    }

    /// Changes one workspace's grants in the file as it is now.
    pub fn change(&self, workspace: &Path, change: impl FnOnce(&mut Allowed)) -> Result<(), BadGrants> {
        let bad = |cause: std::io::Error| BadGrants { file: self.file.clone(), cause: cause.to_string() };
        self.file.parent().map_or(Ok(()), files::private_dir).map_err(bad)?;
        let _turn = files::lock(&self.file.with_extension("lock")).map_err(bad)?;
        let mut workspaces = Self::read(&self.file)?.workspaces;
        change(workspaces.entry(workspace.into()).or_default());
        workspaces.retain(|_, allowed| *allowed != Allowed::default());
        let text = serde_json::to_vec_pretty(&Content { version: VERSION, workspaces }).map_err(|it| bad(it.into()))?;
        // A dotfile manager may have made the file a link.
        files::replace(&bridge_base::paths::resolve(&self.file), &text).map_err(bad)
    }
}
