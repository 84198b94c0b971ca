//! The arguments of ia-bridge-mcp's tools.

use crate::mcp::defaults::{signed, yes};
use schemars::JsonSchema;
use serde::Deserialize;

/// The arguments that this mode adds to those of a review.
#[derive(Deserialize, JsonSchema)]
pub struct JobOptions {
    /// Whether the call returns at once. Default: async.
    pub mode: Option<String>,
    /// A folder below ~/.bridge-ai, in place of the usual one.
    pub log_dir: Option<String>,
    /// A folder inside one of the operator's workspaces.
    pub cwd: Option<String>,
}

#[derive(Deserialize)]
pub struct StartArguments<R> {
    #[serde(flatten)]
    pub review: R,
    #[serde(flatten)]
    pub options: JobOptions,
}

#[derive(Deserialize, JsonSchema)]
pub struct ByJobId {
    /// From the call that started the job.
    pub job_id: String,
}

#[derive(Deserialize, JsonSchema)]
pub struct ResultArguments {
    #[serde(flatten)]
    pub job: ByJobId,
    /// Adds the review's text.
    #[serde(default = "yes")]
    pub include_content: bool,
}

#[derive(Deserialize, JsonSchema)]
pub struct ListArguments {
    /// A folder below ~/.bridge-ai, in place of the usual one.
    pub log_dir: Option<String>,
    /// How many to return, at most 200.
    #[serde(default = "signed::<20>")]
    pub limit: i64,
}

#[derive(Deserialize, JsonSchema)]
pub struct ReadArguments {
    /// A forum's folder, or the folder of second opinions.
    pub session_dir: String,
    /// A file directly in it.
    pub file_name: String,
}
