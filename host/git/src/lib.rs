//! The host's own git, which runs confined: snapshots of a work tree, reports on it, merges and patches.

mod base;
pub mod changes;
pub mod excludes;
pub mod git;
mod history;
pub mod merge;
pub mod mirror;
mod nested;
pub mod patch;
mod preview;
mod report;
mod watch;

pub use history::{FileDiff, History};
pub use report::Report;
pub use watch::{Sample, Watch};
