//! Following a run from a terminal, where Ctrl-C cancels it.

use super::output::note;
use crate::failure::{Kind, OrFail, Result};
use crate::run::Engine;
use crate::store::{Run, RunId};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use tokio::signal::unix::{SignalKind, signal};

/// A flag that SIGINT and SIGTERM raise.
pub struct Interrupt(Arc<AtomicBool>);

impl Interrupt {
    pub fn catch() -> Result<Self> {
        let flag = Arc::new(AtomicBool::new(false));
        let listen = || {
            let runtime = tokio::runtime::Builder::new_current_thread().enable_io().build()?;
            for kind in [SignalKind::interrupt(), SignalKind::terminate()] {
                let (flag, mut signals) = (Arc::clone(&flag), runtime.block_on(async { signal(kind) })?);
                runtime.spawn(async move {
                    while signals.recv().await.is_some() {
                        flag.store(true, Ordering::Relaxed);
                    }
                });
            }
            std::thread::Builder::new().spawn(move || runtime.block_on(std::future::pending::<()>()))
        };
        listen().or_fail(Kind::Interrupted, "Cannot catch Ctrl-C")?;
        Ok(Self(flag))
    }

    pub fn came(&self) -> bool {
        self.0.load(Ordering::Relaxed)
    }

    /// Waits for the run's end. `show` sees each look at it.
    pub fn follow(&self, engine: &Engine, id: &RunId, mut show: impl FnMut(&Run)) -> Result<Run> {
        engine.wait_for(id, None, |run| {
            if self.0.swap(false, Ordering::Relaxed) {
                let asked = engine.folder(id).request_cancel();
                note(asked.map_or_else(|failure| failure.message, |()| "Stopping the run.".into()));
            }
            show(run);
            false
        })
    }
}
