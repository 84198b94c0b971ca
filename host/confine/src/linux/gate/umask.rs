//! Tracks the child's umask. Reading it from `/proc` costs as much as making a file, and it seldom changes.

use crate::os::notify::Call;
use rustix::fs::Mode;
use rustix::io::Errno;
use std::sync::atomic::{AtomicU32, Ordering};

/// Sums up all umasks that the child's processes have had: `any` is their union, and `every` their intersection.
pub struct Umasks {
    any: AtomicU32,
    every: AtomicU32,
}

impl Umasks {
    /// The child starts with our umask. If ours cannot be read, the child's is read from `/proc` at each call.
    pub fn new() -> Self {
        let ours = crate::os::notify::status("/proc/thread-self", "Umask:", 8).map(|mask| mask as u32);
        Self { any: ours.unwrap_or(0o777).into(), every: ours.unwrap_or(0).into() }
    }

    /// Records a umask that the child sets. Call this before letting the child's `umask` call proceed.
    pub fn note(&self, mask: u32) {
        self.any.fetch_or(mask, Ordering::SeqCst);
        self.every.fetch_and(mask, Ordering::SeqCst);
    }

    /// Gives this thread a umask that has the same effect on `mode` as the child's. The umask is left to the kernel to
    /// apply, because it does not apply in a folder with a default access control list.
    pub fn apply_to_thread(&self, call: &Call, mode: u32) -> Result<Mode, Errno> {
        let (any, every) = (self.any.load(Ordering::SeqCst), self.every.load(Ordering::SeqCst));
        let mask = if mode & 0o777 & (any ^ every) == 0 { every } else { call.status("Umask:", 8)? as u32 };
        rustix::process::umask(Mode::from_raw_mode(mask));
        Ok(Mode::from_raw_mode(mode))
    }
}
