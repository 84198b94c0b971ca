//! The stored runs that one caller may see.

use bridge_base::failure::Result;
use bridge_base::{RunId, paths};
use bridge_store::{RunFolder, Store};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Mutex, PoisonError};

pub struct Runs {
    state: PathBuf,
    /// The folders whose runs may be seen. None is all, for the owner's command line.
    pub roots: Option<Vec<PathBuf>>,
    stays: AtomicBool,
    /// Opened on first use, so that a server starts without touching the disk.
    store: Mutex<Option<Store>>,
}

impl Runs {
    pub fn new(state: &Path) -> Self {
        Self { state: state.into(), roots: None, stays: false.into(), store: Mutex::default() }
    }

    /// The process of one run keeps to the database that knows the run, even once that is moved aside.
    pub(crate) fn stay(&self) -> Result<()> {
        self.store(|_| Ok(())).inspect(|()| self.stays.store(true, Ordering::Relaxed))
    }

    /// Keep `work` short: other calls of this process wait for it.
    pub fn store<T>(&self, work: impl FnOnce(&Store) -> Result<T>) -> Result<T> {
        let mut slot = self.store.lock().unwrap_or_else(PoisonError::into_inner);
        let store = slot
            .take()
            .filter(|store| self.stays.load(Ordering::Relaxed) || !store.is_replaced())
            .map_or_else(|| Store::open(&self.state), Ok)?;
        let result = work(&store);
        *slot = Some(store).filter(|store| !store.has_failed());
        result
    }

    pub fn folder(&self, id: &RunId) -> RunFolder {
        RunFolder::of(&self.state, id)
    }

    pub fn sees(&self, workspace: &Path) -> bool {
        self.roots.as_ref().is_none_or(|roots| paths::inside_any(workspace, roots))
    }

    /// Asks whoever has the run to stop it, and does not wait.
    pub fn request_cancel(&self, id: &RunId) -> Result<()> {
        self.folder(id).request_cancel()?;
        self.continue_stopped(id);
        crate::dispatch::wake(&self.state);
        Ok(())
    }

    /// A process that a signal has stopped would never see a request.
    pub(crate) fn continue_stopped(&self, id: &RunId) {
        let runner =
            || self.store(|store| store.run(id)).ok()?.filter(|run| !run.status.is_final())?.progress.runner_pid;
        bridge_confine::continue_holders(&self.folder(id).log(), runner);
    }
}
