//! What a run did, as its line tells it.

use bridge_base::outcome::ChangedFile;
use bridge_confine::Resources;
use serde::{Deserialize, Serialize};

/// Stands for the hosts that a list has no room for.
pub const OTHER_HOSTS: &str = "(others)";

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Evidence {
    /// None for a run that was not confined.
    pub hosts: Option<Hosts>,
    /// None if they are not known.
    pub changed_files: Option<Vec<ChangedFile>>,
    pub changed_files_omitted: usize,
    pub commands: Vec<Command>,
    pub commands_omitted: usize,
    pub resources: Option<Resources>,
    pub sources: Sources,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Hosts {
    pub reached: Vec<ReachedHost>,
    pub refused: Vec<RefusedHost>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ReachedHost {
    pub host: String,
    pub connections: u32,
    /// None for connections that did not pass the proxy.
    pub bytes_sent: Option<u64>,
    pub bytes_received: Option<u64>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct RefusedHost {
    pub host: String,
    pub attempts: u32,
}

impl Hosts {
    /// Adds what another child of the same run did.
    pub fn add(&mut self, more: Self) {
        let sum = |one: Option<u64>, other: Option<u64>| one.zip(other).map(|(one, other)| one + other);
        for new in more.reached {
            let is_same =
                |it: &&mut ReachedHost| it.host == new.host && it.bytes_sent.is_some() == new.bytes_sent.is_some();
            match self.reached.iter_mut().find(is_same) {
                Some(known) => {
                    known.connections = known.connections.saturating_add(new.connections);
                    known.bytes_sent = sum(known.bytes_sent, new.bytes_sent);
                    known.bytes_received = sum(known.bytes_received, new.bytes_received);
                }
                None => self.reached.push(new),
            }
        }
        for new in more.refused {
            match self.refused.iter_mut().find(|it| it.host == new.host) {
                Some(known) => known.attempts = known.attempts.saturating_add(new.attempts),
                None => self.refused.push(new),
            }
        }
    }
}

/// A tool call of the agent's.
#[derive(Clone, Serialize, Deserialize)]
pub struct Command {
    pub tool: String,
    pub input: String,
}

/// Who vouches for each part of the evidence.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Sources {
    pub hosts: Option<Source>,
    pub changed_files: Option<Source>,
    pub commands: Option<Source>,
    pub resources: Option<Source>,
}

#[derive(Clone, Copy, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Source {
    /// The host saw it happen.
    Host,
    /// The host compared the workspace with its earlier state, so the user's own edits may be among them.
    Comparison,
    /// The CLI said so, and may have left things out.
    Cli,
}
