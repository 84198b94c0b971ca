//! The `agent` set: one `ask` for all agents, and `best_of`.

use super::ask::{self, delegates};
use super::tool::Tool;
use super::wait::{follow, with_wait};
use bridge_base::failure::{Result, invalid};
use bridge_base::text;
use bridge_config::{Agent, Agents};
use bridge_engine::Call;
use bridge_engine::arguments::Schema;
use bridge_engine::team::{BestOfArguments, fallback_parameter};
use bridge_manifest::{Tier, effort};
use bridge_policy::Ceiling;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Map, Value};
use std::collections::BTreeMap;

#[derive(Deserialize, JsonSchema)]
struct Choice {
    /// Who gets the task.
    agent: String,
    /// How hard the model thinks.
    #[schemars(extend("enum" = effort::SCALE))]
    effort: Option<String>,
    /// The agent's own options.
    options: Option<BTreeMap<String, String>>,
}

pub fn tools(agents: &Agents, ceiling: &Ceiling, fallback: &[String], can_follow_up: bool) -> Vec<Tool> {
    let mut tools = Vec::from_iter((!agents.is_empty()).then(|| ask(agents, ceiling, fallback.into(), can_follow_up)));
    tools.extend((!agents.is_empty() && ceiling.tier() > Tier::ReadOnly).then(|| best_of(ceiling, can_follow_up)));
    tools
}

fn ask(agents: &Agents, ceiling: &Ceiling, fallback: Vec<String>, can_follow_up: bool) -> Tool {
    let description = format!(
        "Hands a task or question to a coding agent in the operator's workspace, and returns its answer.{}",
        if can_follow_up { ask::FOLLOW_UP } else { "" }
    );
    let schema = Schema::of::<Choice>().with_values("agent", agents.iter().map(Agent::name));
    let schema = with_wait(fallback_parameter(schema.and::<bridge_engine::AskArguments>()), can_follow_up);
    Tool::unchecked("ask", &description, delegates(ceiling), schema, move |context, schema, given| {
        let named = given.get("agent").and_then(Value::as_str);
        let agent =
            named.map_or_else(|| Err(invalid(choose_among(&context.agents))), |name| context.agents.named(name))?;
        let mut call = Call { arguments: given, join_same: true, ..Call::default() };
        let checked = schema.parse(&call.arguments).and_then(|wait| {
            let own = bridge_engine::parameters(agent, &context.engine.host.policy.ceiling);
            Ok((wait, for_agent(schema.check(&call.arguments)?, schema.parse(&call.arguments)?, agent, &own)?))
        });
        let wait;
        (wait, call.arguments) = checked.map_err(|failure| context.engine.refuse(agent, &call, failure))?;
        follow(
            context,
            context.start(call, |call| context.engine.delegate(agent, call, &context.agents, &fallback))?,
            wait,
        )
    })
}

fn choose_among(agents: &Agents) -> String {
    format!("`agent` is required; this server has: {}.", text::listed(agents.iter().map(Agent::name)))
}

/// The arguments as that agent's own tool takes them.
fn for_agent(mut given: Map<String, Value>, choice: Choice, agent: &Agent, own: &Schema) -> Result<Map<String, Value>> {
    let (options, name) = (&agent.adapter.manifest.options, &choice.agent);
    given.retain(|key, value| !["agent", "options", "wait_seconds"].contains(&key.as_str()) && *value != "");
    if choice.effort.is_some() && effort::option(&agent.adapter.manifest).is_none() {
        return Err(invalid(format!("{name} has no setting for effort; leave out `effort`.")));
    }
    for (key, value) in choice.options.unwrap_or_default() {
        let Some(parameter) = own.parameter(&key).filter(|_| options.contains_key(&key)) else {
            let (key, known) = (text::one_line(&key, 60), text::listed(options.keys()));
            return Err(invalid(format!("{name} has no option `{key}`; its options are: {known}.")));
        };
        given.insert(key, parameter.read(&value));
    }
    Ok(given)
}

fn best_of(ceiling: &Ceiling, can_follow_up: bool) -> Tool {
    let description =
        "Races agents on a task in private copies, and runs verify on each result. Apply the winner with run_apply.";
    let schema = with_wait(Schema::of::<BestOfArguments>(), can_follow_up);
    Tool::unchecked("best_of", description, delegates(ceiling), schema, |context, schema, mut given| {
        let wait = schema.parse(&given)?;
        given.remove("wait_seconds");
        let call = Call { arguments: given, join_same: true, ..Call::default() };
        follow(context, context.start(call, |call| context.engine.best_of(&call, &context.agents))?, wait)
    })
}
