//! Tracks the child's umask. Reading it from `/proc` costs as much as making a file, and it seldom changes.

use crate::os::locked;
use crate::os::notify::{self, Call};
use crate::os::recent::Recent;
use rustix::fs::Mode;
use rustix::io::Errno;
use std::cell::Cell;
use std::collections::HashMap;
use std::sync::Mutex;

thread_local! {
    /// The umask that this thread of ours was last given.
    static APPLIED: Cell<Option<u32>> = const { Cell::new(None) };
}

pub struct Umasks(Mutex<Known>);

struct Known {
    /// The union of all umasks that the child's processes have had.
    any: u32,
    /// Their intersection.
    every: u32,
    /// What has been read since the child last set one.
    read: Recent<u32>,
    /// By thread, the umask of a call that the kernel may not have made yet.
    coming: HashMap<u32, u32>,
}

fn umask_of(thread: &str) -> Result<u32, Errno> {
    notify::status(thread, "Umask:", 8).map(|mask| mask as u32)
}

impl Umasks {
    /// The child starts with our umask. If ours cannot be read, the child's is read from `/proc`.
    pub fn new() -> Self {
        let ours = umask_of("/proc/thread-self");
        let (any, every) = (ours.unwrap_or(0o777), ours.unwrap_or(0));
        Self(Mutex::new(Known { any, every, read: Recent::default(), coming: HashMap::new() }))
    }

    /// Call this before letting the child's `umask` call proceed.
    pub fn note(&self, call: &Call) {
        let (mut known, mask) = (locked(&self.0), call.int(0).cast_unsigned() & 0o777);
        (known.any, known.every, known.read) = (known.any | mask, known.every & mask, Recent::default());
        known.coming.insert(call.thread(), mask);
    }

    /// Gives this thread a umask that has the same effect on `mode` as the child's. The umask is left to the kernel to
    /// apply, because it does not apply in a folder with a default access control list.
    pub fn apply_to_thread(&self, call: &Call, mode: u32) -> Result<Mode, Errno> {
        let mask = locked(&self.0).for_call(call, mode)?;
        if APPLIED.replace(Some(mask)) != Some(mask) {
            rustix::process::umask(Mode::from_raw_mode(mask));
        }
        Ok(Mode::from_raw_mode(mode))
    }
}

impl Known {
    fn for_call(&mut self, call: &Call, mode: u32) -> Result<u32, Errno> {
        if mode & (self.any ^ self.every) == 0 {
            return Ok(self.every);
        }
        if let Some(mask) = self.read.get(call.thread()) {
            return Ok(mask);
        }
        // A thread that makes another call, or has ended, is done with setting its umask.
        self.coming.retain(|thread, mask| {
            *thread != call.thread() && umask_of(&format!("/proc/{thread}")).is_ok_and(|now| now != *mask)
        });
        let mask = umask_of(&call.proc())?;
        if self.coming.is_empty() {
            self.read.insert(call.thread(), mask);
        }
        Ok(mask)
    }
}
