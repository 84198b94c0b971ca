//! Wakes this process's waiting calls as soon as a run that it started has ended.
//!
//! All of its runners share one pipe, as their stdout. This only saves time, since waiters also poll.

use std::io::{self, PipeWriter, Read, Write};
use std::process::Stdio;
use std::sync::{Condvar, LazyLock, Mutex, MutexGuard, PoisonError};
use std::thread;
use std::time::Duration;

static EXITS: Mutex<u64> = Mutex::new(0);
static EXITED: Condvar = Condvar::new();

fn exits() -> MutexGuard<'static, u64> {
    EXITS.lock().unwrap_or_else(PoisonError::into_inner)
}

fn listen() -> io::Result<PipeWriter> {
    let (mut reader, writer) = io::pipe()?;
    // A runner must not wait for a starter that is suspended.
    rustix::io::ioctl_fionbio(&writer, true)?;
    thread::Builder::new().stack_size(64 << 10).spawn(move || {
        while reader.read(&mut [0; 64]).is_ok_and(|length| length > 0) {
            *exits() += 1;
            EXITED.notify_all();
        }
    })?;
    Ok(writer)
}

/// The stdout of a process that will call [`notify`].
pub fn notify_pipe() -> Stdio {
    static PIPE: LazyLock<io::Result<PipeWriter>> = LazyLock::new(listen);
    PIPE.as_ref().ok().and_then(|writer| writer.try_clone().ok()).map_or_else(Stdio::null, Stdio::from)
}

pub fn notify() {
    // The starter may be gone.
    let _ = io::stdout().write_all(b"\n");
}

/// Take one before looking at a run, so that an exit between the look and the sleep ends the sleep.
pub struct Mark(u64);

impl Mark {
    pub fn now() -> Self {
        Self(*exits())
    }

    /// Returns whether there was one.
    pub fn sleep_until_an_exit(&self, longest: Duration) -> bool {
        EXITED.wait_timeout_while(exits(), longest, |exits| *exits == self.0).is_ok_and(|(exits, _)| *exits != self.0)
    }
}
