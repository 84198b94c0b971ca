//! The `goals` tools.

use super::ask;
use super::tool::{self, Context, Effect, Reply, Tool};
use super::wait::{self, WithWait};
use bridge_base::GoalId;
use bridge_base::failure::Result;
use bridge_config::Agent;
use bridge_engine::arguments::Schema;
use bridge_engine::view::RunStatus;
use bridge_engine::{Call, Engine, GoalStatus, goal_status};
use bridge_manifest::Tier;
use bridge_manifest::parameter::Parameter;
use bridge_store::{Goal, Run};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

#[derive(Deserialize, JsonSchema)]
pub struct ByGoalId {
    /// From the call that made the goal.
    goal_id: String,
}

impl ByGoalId {
    pub fn find(&self, engine: &Engine) -> Result<Goal> {
        engine.goal(&self.goal_id.parse()?)
    }
}

#[derive(Deserialize, JsonSchema)]
struct CreateArguments {
    /// What the targets achieve together. Each agent is told.
    objective: String,
    /// How many of its targets may work at once. Default: 2.
    #[schemars(range(min = 1))]
    max_parallel: Option<u64>,
}

#[derive(Deserialize, JsonSchema)]
struct TargetArguments {
    #[serde(flatten)]
    goal: ByGoalId,
    /// A name that is new in this goal.
    target_name: String,
    /// The agent to run it.
    adapter: String,
}

/// The arguments of `goal_target_start` that are meant for the agent.
#[derive(JsonSchema)]
#[expect(dead_code, reason = "the engine gets these as they were given, and reads them itself")]
struct AgentArguments {
    /// This target's task.
    prompt: String,
    /// Continues the conversation of an earlier result.
    session_id: Option<String>,
    /// The model, by the CLI's name for it.
    model: Option<String>,
    /// What the agent may do. Default: as for its ask tool.
    #[schemars(extend("enum" = Tier::ALL))]
    tier: Option<String>,
    /// Stops the run after this long.
    #[schemars(range(min = 1))]
    timeout_ms: Option<u64>,
    /// Works in a private copy, so that parallel targets do not trample each other.
    #[serde(default)]
    isolate: bool,
    /// Works in this folder beneath the workspace.
    folder: Option<String>,
}

#[derive(Serialize)]
struct GoalReply<'a> {
    goal_id: &'a GoalId,
    objective: &'a str,
    max_parallel: u32,
    created_at: &'a str,
    status: GoalStatus,
    #[serde(serialize_with = "tool::as_object")]
    targets: Vec<(&'a str, RunStatus<'a>)>,
}

pub fn tools(agents: &[Agent], ceiling: &bridge_policy::Ceiling, can_follow_up: bool) -> Vec<Tool> {
    vec![
        Tool::new(
            "goal_create",
            "Makes a goal: an objective that several runs work towards.",
            Effect::Adds,
            goal_create,
        ),
        Tool::unchecked(
            "goal_target_start",
            "Starts one named piece of a goal as a run. Pass wait_seconds 0 to start several side by side.",
            ask::delegates(ceiling),
            target_schema(agents, can_follow_up),
            goal_target_start,
        ),
        Tool::new("goal_status", "A goal's status and that of each target.", Effect::Reads, status),
    ]
}

/// A flat schema cannot tie an option to an adapter. So it lists each option whose type the adapters agree on, and
/// the engine checks the value against the chosen adapter's manifest.
fn target_schema(agents: &[Agent], can_follow_up: bool) -> Schema {
    let schema = Schema::of::<TargetArguments>().and::<AgentArguments>();
    let mut schema = wait::with_wait(schema.with_values("adapter", agents.iter().map(Agent::name)), can_follow_up);
    let options = || agents.iter().flat_map(|agent| &agent.adapter.manifest.options);
    for (name, option) in options() {
        if options().all(|(other_name, other)| other_name != name || other.kind == option.kind) {
            let description = "As for the adapter's ask tool, if it has this option.".into();
            let parameter = Parameter { kind: option.kind, description, ..Parameter::default() };
            schema.properties.entry(name).or_insert(parameter.schema());
        }
    }
    schema
}

/// The name that a run has in its goal.
pub fn target_name(run: &Run) -> Option<&str> {
    Some(&run.intent.origin.goal.as_ref()?.name)
}

fn describe(engine: &Engine, goal: &Goal, targets: &[Run]) -> Reply {
    Reply::json(GoalReply {
        goal_id: &goal.goal_id,
        objective: &goal.objective,
        max_parallel: goal.max_parallel,
        created_at: &goal.created_at,
        status: goal_status(targets),
        targets: targets.iter().filter_map(|run| Some((target_name(run)?, engine.runs.status(run, true)))).collect(),
    })
}

fn goal_create(context: &Context, arguments: CreateArguments) -> Result<Reply> {
    let goal = context.engine.create_goal(&arguments.objective, arguments.max_parallel, None, None)?;
    Ok(describe(&context.engine, &goal, &[]))
}

/// If the call names an adapter, a refusal is written to that adapter's audit log.
fn goal_target_start(context: &Context, schema: &Schema, mut given: Map<String, Value>) -> Result<Reply> {
    let engine = &context.engine;
    let checked =
        schema.parse::<WithWait<TargetArguments>>(&given).and_then(|it| Ok((it.arguments.goal.find(engine)?, it)));
    let agent = given.get("adapter").and_then(Value::as_str).and_then(|name| context.agents.named(name).ok());
    given.retain(|name, value| {
        !value.is_null() && !["goal_id", "target_name", "adapter", "wait_seconds"].contains(&name.as_str())
    });
    let call = Call { arguments: given, join_same: true, ..Call::default() };
    let (goal, WithWait { arguments, wait }) = checked.map_err(|failure| match agent {
        Some(agent) => engine.refuse(agent, &call, failure),
        None => failure,
    })?;
    let agent = context.agents.named(&arguments.adapter)?;
    let started = context.start(call, |call| engine.start_target(&goal, &arguments.target_name, agent, call))?;
    wait::follow(context, started, wait)
}

fn status(context: &Context, goal: ByGoalId) -> Result<Reply> {
    let goal = goal.find(&context.engine)?;
    Ok(describe(&context.engine, &goal, &context.engine.targets(&goal)?))
}
