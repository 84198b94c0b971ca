//! The two reviews as MCP prompts, which clients offer as slash commands.

use crate::review::{FORUM, SECOND_OPINION};
use bridge_base::failure::{Result, invalid};
use bridge_base::text;
use bridge_engine::arguments::Schema;
use rmcp::model::{GetPromptResult, Prompt, PromptArgument, PromptMessage, Role};
use schemars::JsonSchema;
use serde_json::{Map, Value};

#[derive(JsonSchema)]
#[expect(dead_code, reason = "the checked arguments are quoted as they were given")]
struct OpinionArguments {
    /// What to review or decide
    task: String,
    /// An agent's id
    reviewer: Option<String>,
}

#[derive(JsonSchema)]
#[expect(dead_code, reason = "the checked arguments are quoted as they were given")]
struct ForumArguments {
    /// What to review or decide
    task: String,
    /// An agent's id
    agent_a: Option<String>,
    /// An agent's id
    agent_b: Option<String>,
    /// An agent's id
    synthesizer: Option<String>,
}

struct Command {
    name: &'static str,
    description: &'static str,
    tool: &'static str,
    schema: fn() -> Schema,
    report: &'static str,
}

const COMMANDS: [Command; 2] = [
    Command {
        name: SECOND_OPINION,
        description: "Have another agent review the work in this folder",
        tool: "second_opinion",
        schema: Schema::of::<OpinionArguments>,
        report: "its three main findings, its confidence and its unknowns",
    },
    Command {
        name: FORUM,
        description: "Have two agents propose and critique, and a third decide",
        tool: "forum",
        schema: Schema::of::<ForumArguments>,
        report: "its three main decisions and the risks that stay open",
    },
];

pub fn list() -> Vec<Prompt> {
    let listing = |command: &Command| {
        let Schema { properties, required } = (command.schema)();
        let argument = |(name, property): (&String, &Value)| {
            let description = property["description"].as_str().unwrap_or_default();
            PromptArgument::new(name).with_description(description).with_required(required.contains(name))
        };
        let arguments = properties.iter().map(argument).collect();
        Prompt::new(command.name, Some(command.description), Some(arguments))
    };
    COMMANDS.iter().map(listing).collect()
}

pub fn get(name: &str, given: &Map<String, Value>, can_follow_up: bool) -> Result<GetPromptResult> {
    let Command { tool, schema, report, .. } =
        COMMANDS.iter().find(|command| command.name == name).ok_or_else(|| {
            invalid(format!(
                "There is no prompt `{}`; there are {SECOND_OPINION} and {FORUM}.",
                text::one_line(name, 60)
            ))
        })?;
    let mut arguments = schema().check(given)?;
    arguments.retain(|_, value| value != "");
    let wait = if can_follow_up {
        " While it is not finished, call `run_wait` with its id in `run_ids`; then call `run_result`."
    } else {
        ""
    };
    let message = format!(
        "Call the tool `{tool}` with these arguments:\n\n{}\n\nThe agents cannot see our conversation, so add to the task \
         what they need from it.{wait} Tell me the path of the review, {report}. Change no file on its account unless I ask.",
        text::fenced(&Value::from(arguments).to_string(), "json"),
    );
    Ok(GetPromptResult::new(vec![PromptMessage::new_text(Role::User, message)]))
}
