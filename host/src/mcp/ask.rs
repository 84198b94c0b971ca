//! The `ask_<name>` tools.

use super::tool::{Effect, Tool};
use super::wait::{follow, with_wait};
use bridge_config::Agent;
use bridge_engine::Call;
use bridge_manifest::Tier;
use bridge_policy::Ceiling;

pub fn delegates(ceiling: &Ceiling) -> Effect {
    Effect::Delegates { can_write: ceiling.tier() > Tier::ReadOnly }
}

pub fn tool(agent: &Agent, ceiling: &Ceiling, can_follow_up: bool) -> Tool {
    let name = agent.name().to_owned();
    let description = format!(
        "Hands a task or question to {} in the operator's workspace, and returns its answer.{}",
        bridge_base::text::one_line(&agent.adapter.manifest.description, 200),
        if can_follow_up {
            " If the status is queued or running, follow the run_id with run_wait and run_result."
        } else {
            ""
        },
    );
    let schema = with_wait(bridge_engine::parameters(agent, ceiling), can_follow_up);
    Tool::unchecked(&format!("ask_{name}"), &description, delegates(ceiling), schema, move |context, schema, given| {
        let agent = context.agents.named(&name)?;
        let mut call = Call { arguments: given, join_same: true, ..Call::default() };
        let wait = schema.parse(&call.arguments).map_err(|failure| context.engine.refuse(agent, &call, failure))?;
        call.arguments.remove("wait_seconds");
        follow(context, context.start(call, |call| context.engine.start(agent, &call))?, wait)
    })
}
