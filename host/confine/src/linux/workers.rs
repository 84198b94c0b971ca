//! The broker's threads. One waits for calls, and others join it only while calls pile up or block.
//!
//! The kernel wakes every waiting thread for each call, and handing a call to another thread costs more than most calls do. So a
//! thread serves the call that it has received, and nobody waits for the next meanwhile.

use super::locked;
use super::notify::{Call, Listener};
use rustix::io::Errno;
use rustix::thread::UnshareFlags;
use std::io;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex, OnceLock, mpsc};
use std::thread::{self, Thread};
use std::time::Duration;

/// A call can block, as on a FIFO or a slow peer, and then keeps its thread.
const MOST_THREADS: usize = 1024;
const MOST_RESTING: usize = 16;
/// A thread looks whether further calls are waiting at its first call, and then once in this many.
const LOOK_BEHIND: usize = 8;
/// Once no call has been received for this long and no thread waits for one, a thread is added.
const PATIENCE: Duration = Duration::from_millis(2);

/// Serves one call. It is told whether its thread has become like the child.
type Serve = Box<dyn Fn(&Call, Result<(), Errno>) + Send + Sync>;

struct Workers {
    listener: Listener,
    serve: Serve,
    is_receiving: AtomicBool,
    received: AtomicU64,
    threads: AtomicUsize,
    cores: usize,
    /// Each wakes one thread that has had nothing to do. None once the child is gone.
    resting: Mutex<Option<Vec<mpsc::Sender<()>>>>,
    watcher: OnceLock<Thread>,
}

/// Serves calls until no process is left that could make one.
pub fn start(listener: Listener, serve: Serve) -> io::Result<()> {
    let workers = Arc::new(Workers {
        listener,
        serve,
        is_receiving: false.into(),
        received: 0.into(),
        threads: 0.into(),
        cores: rustix::thread::sched_getaffinity(None).map_or(1, |cores| cores.count() as usize),
        resting: Mutex::new(Some(Vec::new())),
        watcher: OnceLock::new(),
    });
    workers.add()?;
    let watched = Arc::clone(&workers);
    let watcher = thread::Builder::new().spawn(move || watched.watch())?;
    workers.watcher.get_or_init(|| watcher.thread().clone());
    // The watcher may have parked before the first thread could know of it.
    workers.wake_watcher();
    Ok(())
}

/// A broker thread acts for the child, so it drops its capabilities and gets a umask of its own.
fn become_like_the_child() -> Result<(), Errno> {
    // SAFETY: the descriptor table stays shared.
    unsafe { rustix::thread::unshare_unsafe(UnshareFlags::FS) }?;
    super::drop_capabilities()
}

impl Workers {
    fn add(self: &Arc<Self>) -> io::Result<()> {
        if locked(&self.resting).as_mut().is_none_or(|resting| resting.pop().is_some_and(|it| it.send(()).is_ok())) {
            return Ok(());
        }
        let this = Arc::clone(self);
        let work = move || {
            let ready = become_like_the_child();
            while this.work(ready).is_some() && this.rest() {}
            this.threads.fetch_sub(1, SeqCst);
        };
        let started = match self.threads.fetch_add(1, SeqCst) {
            ..MOST_THREADS => thread::Builder::new().spawn(work).map(drop),
            _ => Err(io::ErrorKind::WouldBlock.into()),
        };
        started.inspect_err(|_| {
            self.threads.fetch_sub(1, SeqCst);
        })
    }

    /// Serves calls until this thread is one too many. None once the child is gone.
    fn work(self: &Arc<Self>, ready: Result<(), Errno>) -> Option<()> {
        for count in 0.. {
            while self.is_receiving.swap(true, SeqCst) {
                if !self.listener.has_call() {
                    return Some(());
                }
                thread::yield_now();
            }
            let Some(call) = Call::next(&self.listener) else { break };
            self.received.fetch_add(1, SeqCst);
            self.is_receiving.store(false, SeqCst);
            self.wake_watcher();
            if count % LOOK_BEHIND == 0 && self.has_a_core_to_spare() && self.listener.has_call() {
                // If no thread can be added, other calls just wait for this one.
                let _ = self.add();
            }
            (self.serve)(&call, ready);
        }
        self.end();
        None
    }

    /// Calls that pile up get half of the cores at most. More threads would take turns with those that make the calls.
    fn has_a_core_to_spare(&self) -> bool {
        let resting = locked(&self.resting).as_ref().map_or(0, Vec::len);
        self.threads.load(SeqCst).saturating_sub(resting) < self.cores / 2
    }

    /// Returns whether this thread is needed again.
    fn rest(&self) -> bool {
        let (wake, woken) = mpsc::channel();
        match &mut *locked(&self.resting) {
            Some(resting) if resting.len() < MOST_RESTING => resting.push(wake),
            _ => return false,
        }
        woken.recv().is_ok()
    }

    /// Adds a thread whenever all are held up. While the child makes no call, this does not run at all.
    fn watch(self: &Arc<Self>) {
        while locked(&self.resting).is_some() {
            let before = self.received.load(SeqCst);
            thread::sleep(PATIENCE);
            if self.is_receiving.load(SeqCst) {
                thread::park();
            } else if self.received.load(SeqCst) == before {
                // This is tried again after the next pause.
                let _ = self.add();
            }
        }
    }

    fn end(&self) {
        *locked(&self.resting) = None;
        self.wake_watcher();
    }

    fn wake_watcher(&self) {
        self.watcher.get().into_iter().for_each(Thread::unpark);
    }
}
