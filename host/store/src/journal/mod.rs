//! Records what a run did to each path in its workspace, and can take that back.
//!
//! [`Journal`] records, [`Stored`] reads a journal back, and `changes` sums it up. `merge` and [`Transaction`] bring a
//! workspace to other versions of its files. Undo and apply both do that, and each leaves a journal of its own.

mod changes;
mod contents;
mod merge;
mod record;
mod rollback;
mod state;
mod steps;
mod stored;
mod subject;
mod transaction;
mod undo;

pub use changes::Summary;
pub use contents::Contents;
pub use merge::{Source, Version};
pub use record::{Journal, LARGEST_MERGED, Room};
pub use rollback::recover;
pub use state::{FileState, State, StoredPath};
pub use stored::{Header, Stored, folder_of};
pub use subject::Subject;
pub use transaction::{Edit, Outcome, Transaction};
