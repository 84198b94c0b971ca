//! Runs, from a call to its outcome.
//!
//! On the caller's side, `request` checks a call and `start` stores it. A run with a slot gets a `runner` at once, perhaps a
//! `spare`, and any other waits with the `dispatch`er. In the runner, `execute` plans and goes through the door, `supervise`
//! streams, `recorder` keeps what was said, `verify` checks the work, and `conclude` finishes. A `team` is several runs on one task.

mod apply;
pub mod arguments;
mod audit_line;
mod cancel;
mod commands;
mod conclude;
mod detached;
mod diff;
mod discard;
pub mod dispatch;
mod engine;
mod execute;
mod exit_notifier;
mod foreground;
mod goals;
mod images;
mod isolation;
mod lines;
pub mod listing;
mod merge;
mod orders;
mod output;
mod place;
mod prune;
mod questions;
pub mod receipt;
mod recorder;
mod request;
pub mod runner;
mod runs;
mod series;
mod spare;
mod stall;
mod start;
mod supervise;
pub mod team;
mod undo;
mod verdict;
mod verify;
pub mod view;

pub use cancel::{Canceled, Unrecorded};
pub use diff::Diff;
pub use engine::Engine;
pub use foreground::{Attendant, Foreground, Starts};
pub use goals::{GoalStatus, goal_status};
pub use merge::{Merged, Operation};
pub use prune::Pruned;
pub use questions::Question;
pub use request::{AskArguments, Call, parameters};
pub use runs::Runs;
pub use series::{Conductor, Finished, RESULT_PATH, Series};
pub use start::{Started, nesting_objection};
