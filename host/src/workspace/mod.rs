//! What the host itself does with a workspace's files: list changes, make private copies, apply patches.

mod apply;
pub mod changes;
mod excludes;
mod git;
mod isolation;

pub use apply::{Applied, Applier, Subject};
pub use isolation::Isolation;
