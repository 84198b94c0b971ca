//! What every other crate needs: ids, text, paths, durable file writes, and the snapshot of the environment.

mod env;
pub mod failure;
pub mod files;
pub mod format;
mod ids;
pub mod outcome;
pub mod paths;
pub mod placeholder;
pub mod poll;
pub mod redact;
pub mod text;
pub mod tree;
pub mod yaml;

pub use env::Env;
pub use ids::{BadId, GoalId, RunId, SessionId};

/// For the tables that the write gate looks into at each call. Keys that were chosen to collide would slow only their own run.
pub type QuickMap<K, V> = std::collections::HashMap<K, V, foldhash::fast::RandomState>;
pub type QuickSet<T> = std::collections::HashSet<T, foldhash::fast::RandomState>;

/// The time, as every record spells it.
pub fn now() -> String {
    format!("{:.3}", jiff::Timestamp::now())
}
