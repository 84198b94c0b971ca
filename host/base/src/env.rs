//! The variables and the current folder that the process began with. `main` captures them, and no other code reads them.

use serde::{Deserialize, Serialize};
use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};
use std::sync::Arc;

/// It has no `Debug`, since variables hold credentials.
#[derive(Clone, Serialize, Deserialize)]
pub struct Env(Arc<Snapshot>);

#[derive(Serialize, Deserialize)]
struct Snapshot {
    variables: Vec<(OsString, OsString)>,
    current_folder: OsString,
    home: Option<OsString>,
}

impl Env {
    pub fn new(variables: Vec<(OsString, OsString)>, current_folder: PathBuf, home: Option<PathBuf>) -> Self {
        let home = home.filter(|home| home.is_absolute()).map(Into::into);
        Self(Arc::new(Snapshot { variables, current_folder: current_folder.into(), home }))
    }

    pub fn current_folder(&self) -> &Path {
        self.0.current_folder.as_ref()
    }

    pub fn home(&self) -> Option<&Path> {
        self.0.home.as_ref().map(Path::new)
    }

    pub fn temporary_folder(&self) -> PathBuf {
        self.path("TMPDIR").unwrap_or("/tmp".into())
    }

    pub fn variables(&self) -> impl Iterator<Item = (&OsStr, &OsStr)> {
        self.0.variables.iter().map(|(name, value)| (name.as_os_str(), value.as_os_str()))
    }

    pub fn get(&self, name: &str) -> Option<&OsStr> {
        self.variables().find(|(known, _)| *known == name).map(|(_, value)| value)
    }

    /// A variable that is set to nothing counts as unset.
    pub fn text(&self, name: &str) -> Option<String> {
        self.get(name).filter(|value| !value.is_empty()).map(|value| value.to_string_lossy().into_owned())
    }

    /// The path in a variable such as `CODEX_HOME`. A relative one counts as unset.
    pub fn path(&self, name: &str) -> Option<PathBuf> {
        self.get(name).map(PathBuf::from).filter(|path| path.is_absolute())
    }
}
