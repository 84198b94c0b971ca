//! Wakes this process's waiting calls as soon as a run that it started has ended.
//!
//! All of its runners share one pipe, as their stdout. The bell only saves time: waiters look anyway.

use std::io::{self, PipeWriter, Read, Write};
use std::process::Stdio;
use std::sync::{Condvar, LazyLock, Mutex, MutexGuard, PoisonError};
use std::thread;
use std::time::Duration;

static RINGS: Mutex<u64> = Mutex::new(0);
static RUNG: Condvar = Condvar::new();

fn rings() -> MutexGuard<'static, u64> {
    RINGS.lock().unwrap_or_else(PoisonError::into_inner)
}

fn listen() -> io::Result<PipeWriter> {
    let (mut heard, rope) = io::pipe()?;
    // A runner must not wait for a starter that is suspended.
    rustix::io::ioctl_fionbio(&rope, true)?;
    thread::Builder::new().stack_size(64 << 10).spawn(move || {
        while heard.read(&mut [0; 64]).is_ok_and(|length| length > 0) {
            *rings() += 1;
            RUNG.notify_all();
        }
    })?;
    Ok(rope)
}

/// The stdout of a process that will call [`ring`].
pub fn rope() -> Stdio {
    static ROPE: LazyLock<io::Result<PipeWriter>> = LazyLock::new(listen);
    ROPE.as_ref().ok().and_then(|rope| rope.try_clone().ok()).map_or_else(Stdio::null, Stdio::from)
}

pub fn ring() {
    let _ = io::stdout().write_all(b"\n");
}

/// Take one before looking at a run, so that a ring between the look and the sleep counts.
pub struct Mark(u64);

impl Mark {
    pub fn now() -> Self {
        Self(*rings())
    }

    pub fn sleep_until_rung(self, longest: Duration) {
        drop(RUNG.wait_timeout_while(rings(), longest, |rings| *rings == self.0));
    }
}
