//! What is stored about a run. These are stored as JSON, so a new field needs a default.

use crate::{Team, Verified};
use bridge_audit::evidence::Hosts;
use bridge_audit::syslog::Sink;
use bridge_base::failure::Failure;
use bridge_base::outcome::{ChangedFile, Refusal, Status};
use bridge_base::{GoalId, RunId, SessionId};
use bridge_confine::{Report, Resources, Tag};
use bridge_manifest::Tier;
use bridge_policy::NetworkMode;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use std::path::PathBuf;

#[derive(Clone, Debug)]
pub struct Run {
    pub id: RunId,
    pub status: Status,
    pub created_at: String,
    pub updated_at: String,
    pub started_at: Option<String>,
    pub finished_at: Option<String>,
    pub applied_at: Option<String>,
    pub intent: Intent,
    pub progress: Progress,
    /// Stored before the audit line is written, and shown only once `status` is final.
    pub ending: Option<Ending>,
}

impl Run {
    /// Whether its audit line may have its prompt, and what could quote that.
    pub fn audits_prompt(&self) -> bool {
        self.intent.prompt.kept && !self.terms().withholds_prompts
    }

    pub fn terms(&self) -> &Terms {
        self.progress.newer_terms.as_ref().unwrap_or(&self.intent.terms)
    }

    pub fn discarded_at(&self) -> Option<&str> {
        self.ending.as_ref()?.discarded_at.as_deref()
    }
}

/// What was asked for. It is stored before anything starts.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Intent {
    pub adapter: AdapterRecord,
    pub workspace: PathBuf,
    pub tier: Tier,
    #[serde(flatten)]
    pub task: Task,
    #[serde(flatten)]
    pub prompt: PromptRecord,
    #[serde(flatten)]
    pub origin: Origin,
    /// The run that made the private copy in which this one works.
    pub isolation: Option<RunId>,
    /// 0 for a run that takes no slot.
    pub max_parallel: u32,
    pub log_dir: PathBuf,
    pub tag: Tag,
    /// Set for a run that is made of other runs. Its `adapter` is then only a name.
    pub series: Option<SeriesRecord>,

    /// What adapter files protect in the workspace, so that a patch can be applied without them.
    #[serde(default)]
    pub also_protected: Vec<String>,
    /// The operator's workspace, if the run works in a folder beneath it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub root: Option<PathBuf>,
    #[serde(default)]
    pub terms: Terms,
}

impl Intent {
    /// Whether it is an `exec` or a `launch`, whose output no adapter reads.
    pub fn is_attended(&self) -> bool {
        self.series.is_none() && self.max_parallel == 0
    }
}

/// The settings that a run is audited under, whichever process ends it.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Terms {
    pub policy_digest: Option<String>,
    pub syslog: Vec<Sink>,
    pub withholds_prompts: bool,
}

/// How the CLI is to be run.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Task {
    pub program: PathBuf,
    pub network: NetworkMode,
    pub model: Option<String>,
    /// Only those that the caller gave.
    pub options: Map<String, Value>,
    pub timeout_ms: u64,
    pub resume: Option<SessionId>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub images: Vec<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct PromptRecord {
    #[serde(rename = "prompt_preview")]
    pub preview: String,
    #[serde(rename = "prompt_sha256")]
    pub sha256: String,
    /// The prompt is in the run's folder without its secrets, and goes into the audit line.
    #[serde(rename = "audit_prompt")]
    pub kept: bool,
}

impl PromptRecord {
    /// `shown` is the prompt without its secrets.
    pub fn of(prompt: &str, shown: &str, kept: bool) -> Self {
        Self {
            preview: shown.chars().take(if kept { 240 } else { 0 }).collect(),
            sha256: bridge_base::text::sha256(prompt),
            kept,
        }
    }
}

/// On whose behalf a run was started.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Origin {
    pub goal: Option<Target>,
    /// The series that started this run.
    pub step_of: Option<RunId>,
    /// That series is a fallback or a race, and not a review.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub in_team: bool,
    /// For the tool that started the run.
    pub labels: Map<String, Value>,
}

impl Origin {
    pub fn review(&self) -> Option<&RunId> {
        self.step_of.as_ref().filter(|_| !self.in_team)
    }

    pub fn team(&self) -> Option<&RunId> {
        self.step_of.as_ref().filter(|_| self.in_team)
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SeriesRecord {
    pub folder: Option<PathBuf>,
    pub agents: Vec<String>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct AdapterRecord {
    pub name: String,
    pub version: String,
    pub digest: String,
    pub signer: String,
    /// The manifest's lists, so that a run can be reported without its adapter.
    pub metadata: Vec<String>,
    pub audit: Vec<String>,
}

impl AdapterRecord {
    pub fn of(adapter: &bridge_adapter::VerifiedAdapter) -> Self {
        let (bridge_audit::event::Adapter { name, version, digest, signer }, manifest) =
            (adapter.into(), &adapter.manifest);
        Self { name, version, digest, signer, metadata: manifest.metadata.clone(), audit: manifest.audit.clone() }
    }

    pub fn audited(&self) -> bridge_audit::event::Adapter {
        let Self { name, version, digest, signer, .. } = self.clone();
        bridge_audit::event::Adapter { name, version, digest, signer }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Target {
    pub goal_id: GoalId,
    pub name: String,
    pub max_parallel: u32,
}

/// What is known so far. It outlasts a runner that dies.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Progress {
    pub runner_pid: Option<u32>,
    pub session: Option<SessionId>,
    pub confinement: Option<Report>,
    pub latest_step: Option<Step>,
    pub health: Option<Health>,
    pub usage: Option<Usage>,
    pub refused: Vec<Refusal>,
    /// Set if the settings changed while the run waited.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub newer_terms: Option<Terms>,
    pub hosts: Option<Hosts>,
    pub resources: Option<Resources>,
    /// How many tool calls the CLI has reported. The first are in the run's folder.
    pub commands: usize,
    /// The commit that the workspace had when a writing run, or its private copy, began.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub base: Option<String>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Ending {
    pub status: Status,
    pub error: Option<Failure>,
    pub exit_code: Option<i32>,
    pub timed_out: bool,
    pub duration_ms: u64,
    pub stderr: Option<String>,
    pub details: Map<String, Value>,
    pub changed_files: Option<Vec<ChangedFile>>,
    pub changed_files_omitted: usize,
    /// They come from a comparison, and not from the write gate or a private copy.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub were_compared: bool,
    pub not_in_git: Vec<String>,
    pub not_undoable: Vec<String>,
    /// Only runs that bridge-host 0.1 stored have any.
    pub set_aside: Vec<ChangedFile>,
    pub patch: Option<Patch>,
    /// The private copy holds work that is in no patch.
    pub unsaved_work: bool,
    pub not_in_copy: Vec<String>,
    pub not_in_patch: Vec<String>,
    /// The private copy has work that no apply brings, ignored or protected, and so stays until it is discarded.
    pub keeps_copy: bool,
    /// Its apply deleted or overwrote something that git cannot bring back.
    pub apply_took_only_copy: bool,
    /// The undo that took its apply back.
    pub apply_undone_by: Option<RunId>,
    pub discarded_at: Option<String>,
    pub warnings: Vec<String>,
    /// The answer is JSON that fits the call's schema.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub has_output: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub verified: Option<Verified>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub team: Option<Team>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Step {
    pub step: u64,
    pub at: String,
    pub kind: StepKind,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tool: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub state: Option<ToolState>,
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub content: String,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, strum::Display)]
#[strum(serialize_all = "lowercase")]
#[serde(rename_all = "lowercase")]
pub enum StepKind {
    #[default]
    Text,
    Tool,
    Warning,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, strum::Display)]
#[strum(serialize_all = "lowercase")]
#[serde(rename_all = "lowercase")]
pub enum ToolState {
    Started,
    Succeeded,
    Failed,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Health {
    pub status: String,
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub detail: String,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Usage {
    pub input_tokens: Option<u64>,
    pub cached_tokens: Option<u64>,
    pub output_tokens: Option<u64>,
    pub reasoning_tokens: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cost_usd: Option<f64>,
    /// The CLI counts by session, and its earlier turns are not known to us.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub whole_session: bool,
}

impl Usage {
    pub fn plus(self, more: Self) -> Self {
        let sum = |one: Option<u64>, other: Option<u64>| one.into_iter().chain(other).reduce(u64::saturating_add);
        Self {
            input_tokens: sum(self.input_tokens, more.input_tokens),
            cached_tokens: sum(self.cached_tokens, more.cached_tokens),
            output_tokens: sum(self.output_tokens, more.output_tokens),
            reasoning_tokens: sum(self.reasoning_tokens, more.reasoning_tokens),
            cost_usd: self.cost_usd.into_iter().chain(more.cost_usd).reduce(|one, other| one + other),
            whole_session: false,
        }
    }

    /// What was used since the totals were `earlier`. A total that has shrunk was counted afresh.
    pub fn since(self, earlier: Self) -> Self {
        let less =
            |now: Option<u64>, then: Option<u64>| now.map(|now| now.checked_sub(then.unwrap_or(0)).unwrap_or(now));
        Self {
            input_tokens: less(self.input_tokens, earlier.input_tokens),
            cached_tokens: less(self.cached_tokens, earlier.cached_tokens),
            output_tokens: less(self.output_tokens, earlier.output_tokens),
            reasoning_tokens: less(self.reasoning_tokens, earlier.reasoning_tokens),
            cost_usd: self.cost_usd.map(|now| now - earlier.cost_usd.filter(|then| *then <= now).unwrap_or(0.0)),
            whole_session: false,
        }
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Patch {
    pub path: PathBuf,
    pub files_changed: usize,
    pub insertions: u64,
    pub deletions: u64,
    pub diffstat: String,
    /// Of the file as the run left it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub sha256: Option<String>,
    /// In a copy of format version 1, the git tree that the run left.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub tree: Option<String>,
}

#[derive(Clone, Debug)]
pub struct Session {
    pub workspace: PathBuf,
    pub isolation: Option<RunId>,
    /// The totals after its latest run, for a CLI that counts by session.
    pub usage: Option<Usage>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Goal {
    pub goal_id: GoalId,
    pub objective: String,
    pub workspace: PathBuf,
    pub model: Option<String>,
    pub max_parallel: u32,
    pub created_at: String,
}
