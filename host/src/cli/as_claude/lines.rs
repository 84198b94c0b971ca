//! The lines of claude's JSON output.

use bridge_audit::event::Confinement;
use bridge_base::RunId;
use bridge_base::failure::Kind;
use bridge_base::outcome::{ChangedFile, Refusal, RefusalKind};
use bridge_manifest::Tier;
use bridge_store::Usage;
use serde::Serialize;
use serde_json::{Map, Value};
use std::path::Path;

#[derive(Serialize)]
pub struct Line<'a> {
    #[serde(flatten)]
    pub event: Event<'a>,
    pub session_id: String,
    pub uuid: String,
}

/// `()` is a field that claude has and we leave null, and `[(); 0]` one that we leave empty.
#[derive(Serialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum Event<'a> {
    System { subtype: &'static str, cwd: &'a Path, model: &'a str, tools: [(); 0], mcp_servers: [(); 0] },
    Assistant { message: AssistantMessage<'a>, parent_tool_use_id: () },
    User { message: UserMessage<'a>, parent_tool_use_id: () },
    Result(Box<Outcome<'a>>),
}

#[derive(Serialize)]
#[serde(tag = "type", rename = "message")]
pub struct AssistantMessage<'a> {
    pub id: String,
    pub role: &'static str,
    pub model: Option<String>,
    pub content: [Block<'a>; 1],
}

#[derive(Serialize)]
pub struct UserMessage<'a> {
    pub role: &'static str,
    pub content: [Block<'a>; 1],
}

#[derive(Serialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum Block<'a> {
    Text { text: &'a str },
    ToolUse { id: &'a str, name: &'a str, input: Map<String, Value> },
    ToolResult { tool_use_id: &'a str, content: &'a str, is_error: bool },
}

#[derive(Serialize)]
pub struct Outcome<'a> {
    subtype: &'static str,
    is_error: bool,
    result: &'a str,
    pub duration_ms: u64,
    duration_api_ms: u64,
    pub num_turns: u64,
    total_cost_usd: f64,
    usage: Tokens,
    pub permission_denials: Vec<Denial<'a>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    errors: Option<[&'a str; 1]>,
    pub bridge_host: Extras<'a>,
}

#[derive(Serialize)]
struct Tokens {
    input_tokens: u64,
    cache_creation_input_tokens: u64,
    cache_read_input_tokens: u64,
    output_tokens: u64,
}

#[derive(Serialize)]
pub struct Denial<'a> {
    tool_name: &'a RefusalKind,
    tool_use_id: &'static str,
    tool_input: &'a Refusal,
}

/// What we add to claude's result.
#[derive(Default, Serialize)]
pub struct Extras<'a> {
    /// None if no run was started.
    #[serde(flatten)]
    pub run: Option<RunFacts<'a>>,
    pub error_kind: Option<Kind>,
}

#[derive(Serialize)]
pub struct RunFacts<'a> {
    pub run_id: &'a RunId,
    pub adapter: &'a str,
    pub tier: Tier,
    pub confinement: Option<Confinement>,
    pub changed_files: Option<Vec<ChangedFile>>,
}

impl<'a> Outcome<'a> {
    pub fn new(subtype: &'static str, answer: &'a str, error: Option<&'a str>, usage: Usage) -> Self {
        let cached = usage.cached_tokens.unwrap_or(0);
        Self {
            subtype,
            is_error: error.is_some(),
            result: error.unwrap_or(answer),
            duration_ms: 0,
            duration_api_ms: 0,
            num_turns: 0,
            total_cost_usd: usage.cost_usd.unwrap_or(0.0),
            usage: Tokens {
                // claude counts cached input apart, and we count it in.
                input_tokens: usage.input_tokens.unwrap_or(0).saturating_sub(cached),
                cache_creation_input_tokens: 0,
                cache_read_input_tokens: cached,
                output_tokens: usage.output_tokens.unwrap_or(0),
            },
            permission_denials: Vec::new(),
            errors: error.map(|error| [error]),
            bridge_host: Extras::default(),
        }
    }
}

impl<'a> From<&'a Refusal> for Denial<'a> {
    fn from(refusal: &'a Refusal) -> Self {
        Self { tool_name: &refusal.kind, tool_use_id: "", tool_input: refusal }
    }
}
