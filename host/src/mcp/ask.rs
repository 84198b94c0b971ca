//! The `ask_<name>` tools.

use super::tool::{Effect, Tool};
use super::wait::{follow, with_wait};
use bridge_config::Agent;
use bridge_engine::Call;
use bridge_engine::team::fallback_parameter;
use bridge_manifest::Tier;
use bridge_policy::Ceiling;

pub const FOLLOW_UP: &str = " If the status is queued or running, follow the run_id with run_wait and run_result.";

pub fn delegates(ceiling: &Ceiling) -> Effect {
    Effect::Delegates { can_write: ceiling.tier() > Tier::ReadOnly }
}

pub fn tool(agent: &Agent, ceiling: &Ceiling, fallback: &[String], can_follow_up: bool) -> Tool {
    let (name, fallback) = (agent.name().to_owned(), fallback.to_vec());
    let description = format!(
        "Hands a task or question to {} in the operator's workspace, and returns its answer.{}",
        bridge_base::text::one_line(&agent.adapter.manifest.description, 200),
        if can_follow_up { FOLLOW_UP } else { "" },
    );
    let schema = with_wait(fallback_parameter(bridge_engine::parameters(agent, ceiling)), can_follow_up);
    let mut tool = Tool::unchecked(
        &format!("ask_{name}"),
        &description,
        delegates(ceiling),
        schema,
        move |context, schema, given| {
            let agent = context.agents.named(&name)?;
            let mut call = Call { arguments: given, join_same: true, ..Call::default() };
            let wait = schema.parse(&call.arguments).map_err(|failure| context.engine.refuse(agent, &call, failure))?;
            call.arguments.remove("wait_seconds");
            follow(
                context,
                context.start(call, |call| context.engine.delegate(agent, call, &context.agents, &fallback))?,
                wait,
            )
        },
    );
    for (name, option) in &agent.adapter.manifest.options {
        let above = option.selects.iter().chain(&option.needs).filter(|(_, tier)| **tier > ceiling.tier());
        above.for_each(|(value, _)| tool.withhold(name, value));
    }
    if agent.adapter.manifest.images.is_none() && !agent.adapter.manifest.options.contains_key("images") {
        tool.unlisted.push("images");
    }
    tool
}
