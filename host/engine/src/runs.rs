//! The stored runs that one caller may see.

use bridge_base::failure::Result;
use bridge_base::{RunId, paths};
use bridge_store::{RunFolder, Store};
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};

pub struct Runs {
    state: PathBuf,
    /// The folders whose runs may be seen. None is all, for the owner's command line.
    pub roots: Option<Vec<PathBuf>>,
    /// Opened on first use, so that a server starts without touching the disk.
    store: Mutex<Option<Store>>,
}

impl Runs {
    pub fn new(state: &Path) -> Self {
        Self { state: state.into(), roots: None, store: Mutex::default() }
    }

    /// Keep `work` short: other calls of this process wait for it.
    pub fn store<T>(&self, work: impl FnOnce(&Store) -> Result<T>) -> Result<T> {
        let mut slot = self.store.lock().unwrap_or_else(PoisonError::into_inner);
        let store = slot.take().map_or_else(|| Store::open(&self.state), Ok)?;
        let result = work(&store);
        *slot = Some(store).filter(|store| !store.has_failed());
        result
    }

    /// The next use then opens the database that is there now.
    pub(crate) fn close_if_replaced(&self) {
        self.store.lock().unwrap_or_else(PoisonError::into_inner).take_if(|store| store.is_replaced());
    }

    pub fn folder(&self, id: &RunId) -> RunFolder {
        RunFolder::of(&self.state, id)
    }

    pub fn sees(&self, workspace: &Path) -> bool {
        self.roots.as_ref().is_none_or(|roots| paths::inside_any(workspace, roots))
    }

    /// Asks whoever has the run to stop it, and does not wait.
    pub fn request_cancel(&self, id: &RunId) -> Result<()> {
        self.folder(id).request_cancel().inspect(|()| crate::dispatch::wake(&self.state))
    }
}
