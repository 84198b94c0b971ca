//! The run engine: the one place where a CLI starts.
//!
//! A caller's side is `engine`, `request` and `start`. The detached `runner` waits its turn, then
//! `execute` plans and confines, `supervise` streams, `recorder` keeps, and `conclude` finishes.

mod agent;
mod apply;
pub mod arguments;
mod audit_line;
mod bell;
mod conclude;
mod discard;
mod engine;
mod execute;
mod goals;
mod handover;
mod lines;
pub mod listing;
mod merge;
mod prune;
mod recorder;
mod refusals;
mod request;
pub mod runner;
mod series;
mod start;
mod supervise;
pub mod terminal;
pub mod transcript;
mod undo;
pub mod unpack;
mod verdict;
pub mod view;

pub use agent::Agent;
pub use engine::Engine;
pub use goals::goal_status;
pub use merge::{Merged, Operation};
pub use prune::Pruned;
pub use request::{Call, parameters};
pub use series::{Conductor, Finished, RESULT_PATH, Series};
pub use start::{Started, nesting_objection};
