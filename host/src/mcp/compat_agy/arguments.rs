//! The arguments of codex-agy-bridge's tools.

use crate::mcp::defaults::{signed, unsigned, yes};
use crate::mcp::goals::ByGoalId;
use crate::mcp::runs::ByRunId;
use schemars::JsonSchema;
use serde::Deserialize;

#[derive(Deserialize, JsonSchema)]
pub struct RunOptions {
    /// The task.
    pub prompt: String,
    /// Stops the run after this long; at most 86400.
    #[serde(default = "unsigned::<900>")]
    #[schemars(range(min = 10))]
    pub timeout_seconds: u64,
    /// Turns off agy's own approvals. The jail still holds.
    #[serde(default)]
    pub dangerously_skip_permissions: bool,
    /// Shows a live view of the run.
    #[serde(default = "yes")]
    pub visible_terminal: bool,
}

#[derive(Deserialize, JsonSchema)]
pub struct StartArguments {
    #[serde(flatten)]
    pub options: RunOptions,
    /// An absolute folder inside one of the operator's workspaces.
    pub workspace: String,
    /// The model. Default: agy's own.
    pub model: Option<String>,
}

#[derive(Deserialize, JsonSchema)]
pub struct ContinueArguments {
    #[serde(flatten)]
    pub start: StartArguments,
    /// From an earlier run in the same workspace.
    pub conversation_id: String,
}

#[derive(Deserialize, JsonSchema)]
pub struct StatusArguments {
    #[serde(flatten)]
    pub run: ByRunId,
    /// False returns the whole record and its paths.
    #[serde(default = "yes")]
    pub compact: bool,
}

#[derive(Deserialize, JsonSchema)]
pub struct TranscriptArguments {
    #[serde(flatten)]
    pub run: ByRunId,
    /// Starts after this step.
    #[serde(default = "signed::<-1>")]
    pub after_step: i64,
    /// How many steps to return, from 1 to 200.
    #[serde(default = "signed::<12>")]
    pub limit: i64,
    /// Adds each step's content.
    #[serde(default)]
    pub include_content: bool,
    /// Where content is cut, from 1 to 8000.
    #[serde(default = "signed::<500>")]
    pub max_content_chars: i64,
}

#[derive(Deserialize, JsonSchema)]
pub struct GoalArguments {
    /// What the targets achieve together.
    pub objective: String,
    /// An absolute folder inside one of the operator's workspaces.
    pub workspace: String,
    /// The model. Default: agy's own.
    pub model: Option<String>,
    /// How many of its targets may work at once. Default: 2.
    #[schemars(range(min = 1))]
    pub max_parallel: Option<u64>,
}

#[derive(Deserialize, JsonSchema)]
pub struct TargetArguments {
    #[serde(flatten)]
    pub goal: ByGoalId,
    /// A name that is new in this goal.
    pub target_name: String,
    #[serde(flatten)]
    pub options: RunOptions,
}
