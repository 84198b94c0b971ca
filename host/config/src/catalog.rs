//! Which adapters there are to load, and the config file's tables for them.

use crate::{AdapterOptions, AgentOptions};
use bridge_adapter::Trust;
use bridge_base::failure::{Result, invalid};
use bridge_policy::Grants;
use std::collections::BTreeMap;
use std::path::PathBuf;

#[derive(Clone)]
pub struct Catalog {
    /// The adapters that the operator named. With none, every built-in and configured agent counts.
    pub named: Vec<String>,
    /// `[adapters.NAME]`.
    pub tables: BTreeMap<String, AdapterOptions>,
    /// `[agents.ID]`.
    pub configured: BTreeMap<String, AgentOptions>,
    /// The grants for all adapters.
    pub grants: Grants,
    pub trust: Trust,
    /// The config file's folder, from which its relative paths start.
    pub folder: PathBuf,
}

impl Catalog {
    /// A table may belong to an adapter file that another server loads, so only a likely slip is an error.
    pub fn check_tables(&self, loaded: &[&str]) -> Result<()> {
        let known = || bridge_adapter::BUILT_IN.iter().map(|(name, _)| *name).chain(loaded.iter().copied());
        for table in self.tables.keys().filter(|table| known().all(|name| name != *table)) {
            match known().find(|name| strsim::osa_distance(name, &table.to_lowercase()) <= 1) {
                Some(meant) => {
                    return Err(invalid(format!(
                        "The config's [adapters.{table}] names no adapter; did you mean {meant}?"
                    )));
                }
                None => {
                    tracing::warn!("the config's [adapters.{table}] is unused, since no adapter of that name is loaded")
                }
            }
        }
        Ok(())
    }
}

/// An adapter as the config file names it: a built-in, or a path from that file's folder.
pub(crate) fn adapter_in_file(name: &str, home: &std::path::Path, folder: &std::path::Path) -> String {
    match name.contains(['/', '.']) {
        true => bridge_base::paths::expand(name.as_ref(), home, folder).display().to_string(),
        false => name.into(),
    }
}
