//! The shapes of statuses, results and transcripts. `docs/runs.md` describes the fields.

use bridge_audit::event::{Confinement, Review};
use bridge_base::failure::{Failure, Kind};
use bridge_base::outcome::{ChangedFile, Refusal, Status};
use bridge_base::{GoalId, RunId, SessionId};
use bridge_manifest::Tier;
use bridge_store::{Attempt, Candidate, Health, Step, Usage, Verified};
use serde::Serialize;
use serde_json::Value;
use std::path::{Path, PathBuf};

#[derive(Serialize)]
pub struct RunStatus<'a> {
    pub run_id: &'a RunId,
    pub status: Status,
    pub adapter: &'a str,
    pub session_id: Option<&'a SessionId>,
    pub error: Option<&'a Failure>,
    pub created_at: &'a str,
    pub updated_at: &'a str,
    pub finished_at: Option<&'a str>,
    pub latest_step: Option<Step>,
    pub provider_health: Health,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub cancel_requested: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub review: Option<Review>,
    #[serde(flatten)]
    pub details: Option<Details<'a>>,
}

/// What a status has unless it is compact.
#[derive(Serialize)]
pub struct Details<'a> {
    pub started_at: Option<&'a str>,
    pub applied_at: Option<&'a str>,
    pub discarded_at: Option<&'a str>,
    pub workspace: &'a Path,
    pub prompt_preview: &'a str,
    pub tier: Tier,
    pub model: Option<&'a str>,
    pub timeout_ms: u64,
    pub isolated: bool,
    pub goal_id: Option<&'a GoalId>,
    pub target_name: Option<&'a str>,
    pub review_id: Option<&'a RunId>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub part_of: Option<&'a RunId>,
    pub program: &'a Path,
    pub runner_pid: Option<u32>,
    pub confinement: Option<Confinement>,
    pub refused: &'a [Refusal],
    pub usage: Option<Usage>,
    pub folder: PathBuf,
}

#[derive(Serialize)]
pub struct RunResult<'a> {
    pub run_id: &'a RunId,
    pub status: Status,
    pub answer: String,
    pub next_offset: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub output: Option<Value>,
    /// The agent that answered. A review and a race have none.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub agent: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub attempts: Option<&'a [Attempt]>,
    #[serde(flatten)]
    pub race: Option<Race<'a>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub verify: Option<&'a Verified>,
    pub session_id: Option<&'a SessionId>,
    pub error: Option<&'a Failure>,
    pub exit_code: Option<i32>,
    pub timed_out: bool,
    pub duration_ms: Option<u64>,
    pub usage: Option<Usage>,
    pub cli_usage: Option<&'a Value>,
    pub workspace: &'a Path,
    pub tier: Tier,
    pub confinement: Option<Confinement>,
    pub refused: &'a [Refusal],
    pub changed_files: Option<&'a [ChangedFile]>,
    #[serde(flatten)]
    pub notes: Notes<'a>,
}

#[derive(Serialize)]
pub struct Race<'a> {
    pub winner: Option<&'a RunId>,
    pub candidates: &'a [Candidate],
}

/// The fields of a result that are there only where they apply.
#[derive(Default, Serialize)]
pub struct Notes<'a> {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub review: Option<Review>,
    #[serde(skip_serializing_if = "is_zero")]
    pub changed_files_omitted: usize,
    #[serde(skip_serializing_if = "is_empty")]
    pub not_in_git: &'a [String],
    #[serde(skip_serializing_if = "is_empty")]
    pub not_undoable: &'a [String],
    #[serde(skip_serializing_if = "Option::is_none")]
    pub patch: Option<PatchSummary<'a>>,
    #[serde(skip_serializing_if = "is_empty")]
    pub not_in_copy: &'a [String],
    #[serde(skip_serializing_if = "is_empty")]
    pub not_in_patch: &'a [String],
    #[serde(skip_serializing_if = "is_empty")]
    pub set_aside: Vec<ChangedFile>,
    #[serde(skip_serializing_if = "is_zero")]
    pub set_aside_omitted: usize,
    #[serde(skip_serializing_if = "is_empty")]
    pub warnings: Vec<String>,
}

#[derive(Serialize)]
pub struct PatchSummary<'a> {
    pub path: &'a Path,
    pub files_changed: usize,
    pub insertions: u64,
    pub deletions: u64,
    pub diffstat: &'a str,
}

/// The host's part of the line of metadata that ends a result's text.
#[derive(Serialize)]
pub(super) struct Metadata<'a> {
    pub run_status: Status,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error_kind: Option<Kind>,
    pub run_id: &'a RunId,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub session_id: Option<&'a SessionId>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub next_offset: Option<u64>,
    pub workspace: &'a Path,
    pub tier: Tier,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub confinement: Option<&'a Confinement>,
    #[serde(skip_serializing_if = "is_empty")]
    pub refused: &'a [Refusal],
    #[serde(skip_serializing_if = "is_empty")]
    pub changed_files: &'a [ChangedFile],
    #[serde(flatten)]
    pub notes: &'a Notes<'a>,
}

#[derive(Serialize)]
pub struct Transcript<'a> {
    pub run_id: &'a RunId,
    pub status: Status,
    pub next_after_step: i64,
    pub steps: Vec<Step>,
    pub has_more: bool,
    pub dropped_steps: u64,
}

fn is_empty<T>(list: &[T]) -> bool {
    list.is_empty()
}

fn is_zero(count: &usize) -> bool {
    *count == 0
}
