//! What results, stored runs and audit lines all say of a run.

use serde::{Deserialize, Serialize};

#[derive(
    Clone,
    Copy,
    Debug,
    Default,
    PartialEq,
    Serialize,
    Deserialize,
    strum::Display,
    strum::EnumString,
    strum::VariantNames,
)]
#[strum(serialize_all = "lowercase")]
#[serde(rename_all = "lowercase")]
pub enum Status {
    Queued,
    Running,
    Completed,
    #[default]
    Failed,
    Canceled,
}

impl Status {
    pub fn is_final(self) -> bool {
        !matches!(self, Self::Queued | Self::Running)
    }
}

/// Something that the jail denied, with the setting that would allow it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Refusal {
    pub kind: RefusalKind,
    pub target: String,
    pub allow_with: String,
    /// The command that allows it for this workspace, if there is one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub command: Option<String>,
}

impl Refusal {
    pub fn new(kind: RefusalKind, target: impl ToString, allow_with: impl Into<String>) -> Self {
        Self { kind, target: target.to_string(), allow_with: allow_with.into(), command: None }
    }
}

impl std::fmt::Display for Refusal {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "refused {} (allow with: {})", self.target, self.allow_with)?;
        self.command.iter().try_for_each(|command| write!(f, "; for this workspace: {command}"))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, strum::Display)]
#[strum(serialize_all = "lowercase")]
#[serde(rename_all = "lowercase")]
pub enum Change {
    Added,
    Modified,
    Deleted,
}

impl Change {
    /// From whether a file or a link was there before, and is after.
    pub fn between(before: bool, after: bool) -> Option<Self> {
        match (before, after) {
            (false, true) => Some(Self::Added),
            (true, false) => Some(Self::Deleted),
            (true, true) => Some(Self::Modified),
            (false, false) => None,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ChangedFile {
    pub path: String,
    pub change: Change,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum RefusalKind {
    Host,
    Socket,
    Path,
    ProtectedPath,
    Tool,
    Keyring,
    /// A file in the workspace that is hidden.
    Secret,
    /// A request to a provider with a key that is not the user's.
    Credential,
}

/// What the person says to a host that a run asks for.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, strum::Display, strum::EnumString)]
#[strum(serialize_all = "kebab-case")]
#[serde(rename_all = "kebab-case")]
pub enum Answer {
    AllowForRun,
    AllowForWorkspace,
    Decline,
    Cancel,
    Silence,
}
