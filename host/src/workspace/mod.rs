//! What the host itself does with a workspace's files: list changes, make private copies, apply patches.

pub mod changes;
mod excludes;
mod git;
mod history;
mod isolation;
mod mirror;
mod nested;
mod preview;
mod report;
mod watch;

pub use history::{FileDiff, History};
pub use isolation::{Entered, Isolation, Outcome, redirect_environment};
pub use report::Report;
pub use watch::{Sample, Watch};
