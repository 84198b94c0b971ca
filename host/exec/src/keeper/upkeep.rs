//! The keeper's work that waits for no call of the child's: publishing drafts, exchanging sign-ins, settling the journal.

use super::Keeper;
use std::sync::Arc;
use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::thread::{self, JoinHandle};
use std::time::Duration;

const TICK: Duration = Duration::from_millis(20);

/// A thread does the work until this is dropped, which does a last round of it.
pub struct Upkeep {
    keeper: Arc<Keeper>,
    thread: Option<(Sender<()>, JoinHandle<()>)>,
}

impl Upkeep {
    pub fn start(keeper: &Arc<Keeper>) -> Self {
        let ((running, ended), shared) = (mpsc::channel(), Arc::clone(keeper));
        let tick = move || {
            while ended.recv_timeout(TICK) == Err(RecvTimeoutError::Timeout) {
                shared.publish_drafts(false);
                shared.locks.catch_up(false);
                shared.journal.iter().for_each(|journal| journal.settle());
            }
        };
        // Without the thread, all of it happens in the last round.
        Self { keeper: Arc::clone(keeper), thread: thread::Builder::new().spawn(tick).ok().map(|it| (running, it)) }
    }
}

impl Drop for Upkeep {
    fn drop(&mut self) {
        if let Some((running, thread)) = self.thread.take() {
            drop(running);
            // A panic there has been printed, and the last round is still due.
            let _ = thread.join();
        }
        self.keeper.publish_drafts(true);
        self.keeper.locks.catch_up(true);
    }
}
