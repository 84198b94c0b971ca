//! The `ask_<name>` tools.

use super::tool::{Effect, Tool};
use super::wait::{follow, with_wait};
use crate::policy::Tier;
use crate::run::{self, Agent, Call, Engine};

pub fn delegates(engine: &Engine) -> Effect {
    Effect::Delegates { can_write: engine.settings.ceiling() > Tier::ReadOnly }
}

pub fn tool(agent: &Agent, engine: &Engine, can_follow_up: bool) -> Tool {
    let name = agent.name().to_owned();
    let description = format!(
        "Hands a task or question to {} in the operator's workspace, and returns its answer.{}",
        crate::text::one_line(&agent.adapter.manifest.description, 200),
        if can_follow_up {
            " If the status is queued or running, follow the run_id with run_wait and run_result."
        } else {
            ""
        },
    );
    let parameters = with_wait(run::parameters(agent, &engine.settings), can_follow_up);
    Tool::unchecked(
        &format!("ask_{name}"),
        &description,
        delegates(engine),
        parameters,
        move |context, parameters, given| {
            let agent = context.engine.agent(&name)?;
            let mut call = Call { arguments: given, join_same: true, ..Call::default() };
            let arguments =
                parameters.check(&call.arguments).map_err(|failure| context.engine.refuse(agent, &call, failure))?;
            call.arguments.remove("wait_seconds");
            follow(context, context.engine.start(agent, &call)?, &arguments)
        },
    )
}
