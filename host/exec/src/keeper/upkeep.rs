//! The keeper's background work: publishing drafts, exchanging sign-ins and settling the journal.

use super::Keeper;
use std::sync::Arc;
use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::thread::{self, JoinHandle};
use std::time::Duration;

const TICK: Duration = Duration::from_millis(20);

/// A thread does the work until this is dropped. Dropping it publishes drafts and exchanges sign-ins a last time.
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
        // If the thread cannot start, drafts and sign-ins are still handled when this is dropped.
        Self { keeper: Arc::clone(keeper), thread: thread::Builder::new().spawn(tick).ok().map(|it| (running, it)) }
    }
}

impl Drop for Upkeep {
    fn drop(&mut self) {
        if let Some((running, thread)) = self.thread.take() {
            drop(running);
            // A panic in the thread has been printed already, and the last round must still run.
            let _ = thread.join();
        }
        self.keeper.publish_drafts(true);
        self.keeper.locks.catch_up(true);
    }
}
