//! What the keeper needs of a run's journal.

use bridge_confine::Made;
use std::io;
use std::os::fd::OwnedFd;
use std::path::Path;

/// What is about to happen at a path.
#[derive(Clone, Copy, PartialEq)]
pub enum Touch {
    /// Something is made, by a call that fails if the name is taken.
    Appears,
    Changes,
    /// The entry moves to another name. It can be moved back from there, even if no copy is kept.
    Moves,
    /// The name is removed or replaced, so the journal can keep the old file itself and needs no copy.
    Leaves,
    /// Only times or attributes change, which are not recorded.
    Stays,
}

/// Paths are relative to the workspace.
pub trait Journal: Send + Sync {
    /// Records what is at each path, and then calls `make`.
    fn around(&self, touched: &[(&Path, Touch)], make: &mut dyn FnMut() -> Made) -> io::Result<Option<OwnedFd>>;

    /// Records the final state of the paths that the run has finished changing.
    fn settle(&self);

    /// Whether this file has been removed from the workspace, and is now the journal's copy.
    fn has_taken(&self, inode: u64) -> bool;
}
