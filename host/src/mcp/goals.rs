//! The `goals` tools.

use super::tool::{Context, Effect, Reply, Tool};
use super::{ask, wait};
use bridge_base::failure::Result;
use bridge_config::Agent;
use bridge_engine::arguments::{Arguments, Parameters, boolean, integer, one_of, string};
use bridge_engine::{Call, Engine, goal_status};
use bridge_manifest::Tier;
use bridge_store::{Goal, Run};
use serde_json::{Map, Value, json};

pub fn by_goal_id() -> Parameters {
    Parameters::default().required("goal_id", string("From the call that made the goal."))
}

pub fn tools(agents: &[Agent], ceiling: &bridge_policy::Ceiling, can_follow_up: bool) -> Vec<Tool> {
    let create = Parameters::default()
        .required("objective", string("What the targets achieve together. Each agent is told."))
        .optional("max_parallel", integer("How many of its targets may work at once. Default: 2.", Some(1), None));
    let mut start = by_goal_id()
        .required("target_name", string("A name that is new in this goal."))
        .required("adapter", one_of("The agent to run it.", agents.iter().map(Agent::name)))
        .required("prompt", string("This target's task."))
        .optional("session_id", string("Continues the conversation of an earlier result."))
        .optional("model", string("The model, by the CLI's name for it."))
        .optional("tier", one_of("What the agent may do. Default: as for its ask tool.", Tier::ALL))
        .optional("timeout_ms", integer("Stops the run after this long.", Some(1), None))
        .optional(
            "isolate",
            boolean("Works in a private copy, so that parallel targets do not trample each other.", false),
        );
    start = wait::with_wait(start, can_follow_up);
    // Flat schemas cannot tie an option to an adapter. The chosen adapter checks what is given.
    for agent in agents {
        for (name, option) in &agent.adapter.manifest.options {
            if start.get(name).is_none()
                && agents.iter().all(|it| it.adapter.manifest.options.get(name).is_none_or(|it| it.kind == option.kind))
            {
                let mut loose = string("As for the adapter's ask tool, if it has this option.");
                loose.kind = option.kind;
                start = start.optional(name, loose);
            }
        }
    }
    let description = "Starts one named piece of a goal as a run. Pass wait_seconds 0 to start several side by side.";
    vec![
        Tool::new(
            "goal_create",
            "Makes a goal: an objective that several runs work towards.",
            Effect::Adds,
            create,
            goal_create,
        ),
        Tool::unchecked("goal_target_start", description, ask::delegates(ceiling), start, goal_target_start),
        Tool::new("goal_status", "A goal's status and that of each target.", Effect::Reads, by_goal_id(), status),
    ]
}

fn describe(engine: &Engine, goal: &Goal, targets: &[Run]) -> Reply {
    let named = |run: &Run| Some((run.intent.origin.goal.as_ref()?.name.clone(), json!(engine.runs.status(run, true))));
    Reply::json(json!({
        "goal_id": goal.goal_id,
        "objective": goal.objective,
        "max_parallel": goal.max_parallel,
        "created_at": goal.created_at,
        "status": goal_status(targets),
        "targets": targets.iter().filter_map(named).collect::<Map<_, _>>(),
    }))
}

fn goal_create(context: &Context, arguments: &Arguments) -> Result<Reply> {
    let goal =
        context.engine.create_goal(arguments.required("objective"), arguments.count("max_parallel"), None, None)?;
    Ok(describe(&context.engine, &goal, &[]))
}

/// A refusal goes into the log of the adapter that the call names, if it names one.
fn goal_target_start(context: &Context, parameters: &Parameters, mut given: Map<String, Value>) -> Result<Reply> {
    let engine = &context.engine;
    let checked = parameters.check(&given).and_then(|it| Ok((engine.goal(&it.id("goal_id")?)?, it)));
    let agent = given.get("adapter").and_then(Value::as_str).and_then(|name| context.agents.named(name).ok());
    given.retain(|name, value| {
        !value.is_null() && !["goal_id", "target_name", "adapter", "wait_seconds"].contains(&name.as_str())
    });
    let call = Call { arguments: given, join_same: true, ..Call::default() };
    let (goal, arguments) = checked.map_err(|failure| match agent {
        Some(agent) => engine.refuse(agent, &call, failure),
        None => failure,
    })?;
    let started = engine.start_target(
        &goal,
        arguments.required("target_name"),
        context.agents.named(arguments.required("adapter"))?,
        call,
    )?;
    wait::follow(context, started, &arguments)
}

fn status(context: &Context, arguments: &Arguments) -> Result<Reply> {
    let goal = context.engine.goal(&arguments.id("goal_id")?)?;
    Ok(describe(&context.engine, &goal, &context.engine.targets(&goal)?))
}
