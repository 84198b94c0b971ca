//! What is stored of a verification, a fallback and a race. Results show these as they are.

use crate::Usage;
use bridge_base::RunId;
use bridge_base::failure::Failure;
use bridge_base::outcome::{Refusal, Status};
use serde::{Deserialize, Serialize};

/// What the host saw when it ran a call's `verify`.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Verified {
    pub passed: bool,
    /// Empty if prompts are not kept.
    pub command: Vec<String>,
    /// None if it never started, or was stopped.
    pub exit_code: Option<i32>,
    pub timed_out: bool,
    pub duration_ms: u64,
    /// The end of its stdout and stderr.
    pub output: String,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub refused: Vec<Refusal>,
    /// The tests and their settings that the run changed.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub changed_tests: Vec<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(untagged)]
pub enum Team {
    /// `agent` made the last attempt.
    Fallback {
        agent: String,
        attempts: Vec<Attempt>,
    },
    BestOf {
        winner: Option<RunId>,
        candidates: Vec<Candidate>,
    },
}

impl Team {
    /// The run whose work is the team's.
    pub fn chosen(&self) -> Option<&RunId> {
        match self {
            Self::Fallback { attempts, .. } => attempts.iter().rfind(|it| !it.skipped)?.run_id.as_ref(),
            Self::BestOf { winner, .. } => winner.as_ref(),
        }
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Attempt {
    pub agent: String,
    /// None if no run began.
    pub run_id: Option<RunId>,
    pub status: Status,
    pub error: Option<Failure>,
    /// Its quota was known to be spent.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub skipped: bool,
    /// It had changed files, and that was taken back.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub undone: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, strum::Display)]
#[strum(serialize_all = "snake_case")]
#[serde(rename_all = "snake_case")]
pub enum Verdict {
    Passed,
    Failed,
    /// The agent did not complete, so there was nothing to verify.
    #[default]
    NoResult,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Candidate {
    pub agent: String,
    pub run_id: Option<RunId>,
    pub verdict: Verdict,
    pub error: Option<Failure>,
    /// The end of what `verify` printed.
    pub output: String,
    pub exit_code: Option<i32>,
    pub files_changed: usize,
    pub insertions: u64,
    pub deletions: u64,
    pub diffstat: String,
    pub changed_tests: Vec<String>,
    pub duration_ms: u64,
    pub usage: Option<Usage>,
}
