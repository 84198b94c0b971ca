//! Remembers which processes work at the top of a root. Reading a working folder from `/proc` costs a tenth of making a file.
//!
//! A root is held open, so this stays true whatever is renamed. Only a `chdir` or `fchdir` ends it, and the broker sees each.

use crate::os::notify::Call;
use crate::os::recent::Recent;
use crate::os::{has_one_thread, locked};
use std::sync::Mutex;

#[derive(Default)]
pub struct WorkingRoots(Mutex<Recent<Option<usize>>>);

impl WorkingRoots {
    /// The index of the root in which the caller works, as `find` has told it a moment ago or tells it now.
    pub fn of(&self, call: &Call, find: impl FnOnce() -> Option<usize>) -> Option<usize> {
        if let Some(known) = locked(&self.0).get(call.thread()) {
            return known;
        }
        // Another thread could be in a `chdir` that we have seen and the kernel has not yet made.
        let (root, mut known) = (has_one_thread(&call.proc()).then(find).flatten(), locked(&self.0));
        call.still_waiting().ok()?;
        known.insert(call.thread(), root);
        root
    }

    /// Call this before a process is let into another folder.
    pub fn forget(&self) {
        *locked(&self.0) = Recent::default();
    }
}
