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
    /// What is there goes to another name, from where it can come back even if no copy is kept.
    Moves,
    /// The name is removed or replaced, so what it held can be kept without a copy.
    Leaves,
    /// Only times or attributes change, which are not recorded.
    Stays,
}

/// Paths are relative to the workspace.
pub trait Journal: Send + Sync {
    /// Records what is at each path, and then calls `make`.
    fn around(&self, touched: &[(&Path, Touch)], make: &mut dyn FnMut() -> Made) -> io::Result<Option<OwnedFd>>;

    /// Records how the run has left the paths that it is done with.
    fn settle(&self);

    /// Whether this file has been removed from the workspace, and is now the journal's copy.
    fn has_taken(&self, inode: u64) -> bool;
}
