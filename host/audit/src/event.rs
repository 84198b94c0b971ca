//! What each kind of line holds. `docs/audit.md` describes the fields.

use crate::evidence::Evidence;
use bridge_base::failure::Kind;
use bridge_base::outcome::{Answer, ChangedFile, Refusal, Status};
use bridge_base::{GoalId, RunId, SessionId};
use bridge_confine::Report;
use bridge_manifest::Tier;
use bridge_policy::{NetworkMode, Purpose};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use std::path::PathBuf;

/// The host's own keys that a line does not always have.
#[rustfmt::skip]
pub(crate) const RESERVED: [&str; 16] = [
    "prompt", "prev", "model", "spawnError", "goalId", "target", "isolated", "setAside", "resumed", "reviewId", "review",
    "partOf", "chosen", "verification", "attached", "patchSha256",
];

#[derive(Serialize)]
#[serde(tag = "event", rename_all = "lowercase", rename_all_fields = "camelCase")]
pub enum Event {
    Run(Box<Run>),
    /// A run is about to begin. Only syslog gets this.
    Started {
        #[serde(flatten)]
        about: About,
        tier: Tier,
        prompt_sha256: String,
        policy_digest: Option<String>,
    },
    Refused(RefusedRun),
    /// A CLI or a probe is about to start outside any run.
    Start {
        start_id: RunId,
        purpose: Purpose,
        #[serde(skip_serializing_if = "Option::is_none")]
        adapter: Option<Adapter>,
        program: PathBuf,
        arguments: Vec<String>,
    },
    Exit {
        start_id: RunId,
        confinement: Option<Confinement>,
        exit_code: Option<i32>,
        refused: Vec<Refusal>,
        #[serde(skip_serializing_if = "Option::is_none")]
        spawn_error: Option<String>,
    },
    Apply {
        #[serde(flatten)]
        about: About,
        applied: bool,
        #[serde(flatten)]
        changes: Changes,
        error: Option<String>,
    },
    Undo {
        #[serde(flatten)]
        about: About,
        undoes: RunId,
        undone: bool,
        #[serde(flatten)]
        changes: Changes,
        error: Option<String>,
    },
    Discard {
        #[serde(flatten)]
        about: About,
        discarded: Vec<RunId>,
    },
    /// The person was asked whether a run may reach a host.
    Answer {
        #[serde(flatten)]
        about: About,
        target: String,
        answer: Answer,
    },
    /// `bridge-host allow` has stored or revoked grants.
    Allow {
        workspace: PathBuf,
        revoked: bool,
        /// As that command's flags.
        grants: Vec<String>,
    },
    Send(Prompt),
    #[serde(rename = "refused")]
    RefusedSend(Prompt),
}

impl Event {
    pub(crate) fn manifest_fields(&self) -> &[(String, Value)] {
        match self {
            Self::Run(line) => &line.manifest_fields,
            Self::Refused(line) => &line.manifest_fields,
            _ => &[],
        }
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Adapter {
    pub name: String,
    pub version: String,
    pub digest: String,
    pub signer: String,
}

impl From<&bridge_adapter::VerifiedAdapter> for Adapter {
    fn from(adapter: &bridge_adapter::VerifiedAdapter) -> Self {
        Self {
            name: adapter.manifest.name.clone(),
            version: adapter.manifest.version.clone(),
            digest: adapter.digest.clone(),
            signer: adapter.trusted_by.to_string(),
        }
    }
}

/// What was enforced on a child.
#[derive(Clone, Serialize, Deserialize)]
pub struct Confinement {
    #[serde(flatten)]
    pub report: Report,
    network: NetworkMode,
}

impl Confinement {
    /// Without a layer, the network is open whatever was asked for.
    pub fn new(report: &Report, asked: NetworkMode) -> Self {
        Self { network: if report.layers.is_empty() { NetworkMode::Open } else { asked }, report: report.clone() }
    }
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Run {
    pub run_id: RunId,
    pub run_status: Status,
    pub error_kind: Option<Kind>,
    /// None for a review, which starts no CLI itself.
    #[serde(flatten)]
    pub cli: Option<Cli>,
    pub workspace: PathBuf,
    pub tier: Tier,
    pub confinement: Option<Confinement>,
    pub refused: Vec<Refusal>,
    pub prompt_sha256: String,
    pub timed_out: bool,
    pub had_error: bool,
    /// The CLI's own object.
    pub usage: Option<Value>,
    pub duration_ms: u64,
    pub policy_digest: Option<String>,
    #[serde(flatten)]
    pub evidence: Evidence,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub patch_sha256: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub prompt: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub model: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub resumed: Option<SessionId>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub goal_id: Option<GoalId>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub target: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub review_id: Option<RunId>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub review: Option<Review>,
    /// The fallback or the race that started it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub part_of: Option<RunId>,
    /// For a fallback or a race, the run whose work is its result.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub chosen: Option<RunId>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub verification: Option<Verification>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub attached: Vec<String>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub isolated: bool,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub set_aside: Vec<ChangedFile>,
    /// The call's options, and the manifest's `audit` list.
    #[serde(skip)]
    pub manifest_fields: Vec<(String, Value)>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Verification {
    pub command: Vec<String>,
    pub passed: bool,
    pub exit_code: Option<i32>,
    pub refused: Vec<Refusal>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Cli {
    pub adapter: Adapter,
    pub program: PathBuf,
    pub exit_code: Option<i32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub spawn_error: Option<String>,
}

#[derive(Clone, Serialize)]
pub struct Review {
    pub kind: String,
    pub agents: Vec<String>,
    pub folder: Option<PathBuf>,
    pub path: Option<String>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct RefusedRun {
    pub error_kind: Kind,
    pub adapter: Adapter,
    pub spawn_error: String,
    pub had_error: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub prompt: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub model: Option<String>,
    /// As the caller wrote it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tier: Option<String>,
    #[serde(skip)]
    pub manifest_fields: Vec<(String, Value)>,
}

/// The run that an apply, an undo or a discard is about.
#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct About {
    pub run_id: RunId,
    pub adapter: Adapter,
    pub workspace: PathBuf,
}

/// What an apply or an undo did.
#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Changes {
    pub undo_id: Option<RunId>,
    pub changed_files: Vec<ChangedFile>,
    pub changed_files_omitted: usize,
    pub left_out: Vec<String>,
    pub not_undoable: Vec<String>,
    pub conflicts: Vec<String>,
}

/// A prompt for an IDE. It is stored in this form before it is sent.
#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Prompt {
    pub app: String,
    pub outside_jail: bool,
    pub confinement: Report,
    pub prompt_sha256: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub prompt: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub workspace: Option<PathBuf>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub started_at: Option<String>,
    /// None if the server died, and so nobody knows.
    pub sent: Option<bool>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub duration_ms: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub outcome: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub changed_files: Option<Vec<ChangedFile>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub head_moved: Option<bool>,
    #[serde(default)]
    pub had_error: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error_kind: Option<Kind>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
}
