//! A sign-in file in which a string can be a command. It has to stay writable for token refresh,
//! and must never be copied, so only the hashes of its commands are kept.

use super::node;
use crate::{files, text};
use cap_std::fs::Dir;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use std::collections::BTreeSet;
use std::path::Path;
use std::time::Duration;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SignIn {
    prefix: String,
    commands: BTreeSet<String>,
}

impl SignIn {
    pub fn record(root: &Dir, path: &Path, prefix: &str) -> Self {
        Self { prefix: prefix.into(), commands: commands(root, path, prefix).unwrap_or_default() }
    }

    pub fn gained_no_command(&self, root: &Dir, path: &Path) -> bool {
        let holds = || commands(root, path, &self.prefix).is_some_and(|now| now.is_subset(&self.commands));
        holds() || {
            // The user's own CLI may be halfway through rewriting it.
            std::thread::sleep(Duration::from_millis(100));
            holds()
        }
    }
}

/// A file that we cannot parse, the CLI might. All of it then counts as one command.
fn commands(root: &Dir, path: &Path, prefix: &str) -> Option<BTreeSet<String>> {
    let bytes = files::read_at_most(node::open(root, path).ok()?, 16 << 20).ok()?;
    let Ok(json) = serde_json::from_slice(&bytes) else {
        return Some(Some(text::sha256(&bytes)).filter(|_| !bytes.is_empty()).into_iter().collect());
    };
    let (mut found, mut pending) = (BTreeSet::new(), vec![json]);
    while let Some(value) = pending.pop() {
        match value {
            Value::String(text) if text.trim_start().starts_with(prefix) => drop(found.insert(text::sha256(text))),
            Value::Array(items) => pending.extend(items),
            Value::Object(fields) => pending.extend(fields.into_values()),
            _ => {}
        }
    }
    Some(found)
}
