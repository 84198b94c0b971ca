//! The child's umask. Asking the kernel for it costs as much as making a file, and seldom tells anything new.

use crate::os::notify::Call;
use rustix::fs::Mode;
use rustix::io::Errno;
use std::sync::atomic::{AtomicU32, Ordering};

/// The bits that any, and that every, umask has had which a process of the child could have.
pub struct Umasks {
    any: AtomicU32,
    every: AtomicU32,
}

impl Umasks {
    /// The child starts with ours. If that is not known, the kernel is always asked.
    pub fn new() -> Self {
        let ours = crate::os::notify::status("/proc/thread-self", "Umask:", 8).map(|mask| mask as u32);
        Self { any: ours.unwrap_or(0o777).into(), every: ours.unwrap_or(0).into() }
    }

    /// Call this before the child's own call goes on.
    pub fn note(&self, mask: u32) {
        self.any.fetch_or(mask, Ordering::SeqCst);
        self.every.fetch_and(mask, Ordering::SeqCst);
    }

    /// Gives this thread a umask that does to `mode` what the child's would. The kernel applies it, unless the folder
    /// has a default access list.
    pub fn take_on(&self, call: &Call, mode: u32) -> Result<Mode, Errno> {
        let (any, every) = (self.any.load(Ordering::SeqCst), self.every.load(Ordering::SeqCst));
        let mask = if mode & 0o777 & (any ^ every) == 0 { every } else { call.status("Umask:", 8)? as u32 };
        rustix::process::umask(Mode::from_raw_mode(mask));
        Ok(Mode::from_raw_mode(mode))
    }
}
