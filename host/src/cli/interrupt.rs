//! Following a run from a terminal, where Ctrl-C cancels it.

use super::output::note;
use bridge_base::RunId;
use bridge_base::failure::{Kind, OrFail, Result};
use bridge_engine::Engine;
use bridge_store::Run;
use signal_hook::consts::{SIGINT, SIGTERM};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

/// A flag that SIGINT and SIGTERM raise.
pub struct Interrupt(Arc<AtomicBool>);

impl Interrupt {
    pub fn catch() -> Result<Self> {
        let flag = Arc::new(AtomicBool::new(false));
        for signal in [SIGINT, SIGTERM] {
            signal_hook::flag::register(signal, Arc::clone(&flag)).or_fail(Kind::Interrupted, "Cannot catch Ctrl-C")?;
        }
        Ok(Self(flag))
    }

    pub fn came(&self) -> bool {
        self.0.load(Ordering::Relaxed)
    }

    /// Waits for the run's end. `show` sees each look at it.
    pub fn follow(&self, engine: &Engine, id: &RunId, mut show: impl FnMut(&Run)) -> Result<Run> {
        engine.wait_for(id, None, |run| {
            if self.0.swap(false, Ordering::Relaxed) {
                let asked = engine.runs.request_cancel(id);
                note(asked.map_or_else(|failure| failure.message, |()| "Stopping the run.".into()));
            }
            show(run);
            false
        })
    }
}
