//! Several agents on one task: a `fallback`, which asks them in turn, and a `best_of`, which races them.
//!
//! Each is a series. Every attempt is an ordinary run, so it is checked, confined and audited as one.

mod best_of;
mod fallback;
pub(crate) mod quota;
mod reset_time;

pub use best_of::BestOfArguments;
pub use fallback::fallback_parameter;

use crate::place::Place;
use crate::request::{Call, Request};
use crate::{Conductor, Engine, Series, Started, images, nesting_objection, verify};
use bridge_base::RunId;
use bridge_base::failure::{Result, denied, invalid};
use bridge_config::Agent;
use bridge_store::{Origin, Run, Team};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

pub const ROLE: &str = "__team";
const MOST_AGENTS: usize = 8;

/// Its name stands for an adapter's in the series' records.
#[derive(Clone, Copy, Serialize, Deserialize, strum::EnumString, strum::IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
enum Form {
    Fallback,
    BestOf,
}

pub fn is_team(run: &Run) -> bool {
    run.intent.series.is_some() && run.intent.adapter.name.parse::<Form>().is_ok()
}

/// One agent's call, already checked.
#[derive(Serialize, Deserialize)]
struct Member {
    agent: String,
    arguments: Map<String, Value>,
    model: Option<String>,
}

#[derive(Serialize, Deserialize)]
struct Job {
    form: Form,
    members: Vec<Member>,
    asks: bool,
    warnings: Vec<String>,
}

impl Job {
    fn start(&self, member: &Member, conductor: &Conductor<'_>) -> Result<RunId> {
        let origin = Origin { in_team: true, ..Origin::default() };
        conductor.start(
            &member.agent,
            Call { arguments: member.arguments.clone(), origin, asks: self.asks, ..Call::default() },
        )
    }
}

pub fn main() -> Result<()> {
    Conductor::to_ending(|conductor, job: Job, ending| match job.form {
        Form::Fallback => fallback::conduct(conductor, &job, ending),
        Form::BestOf => best_of::conduct(conductor, &job, ending),
    })
}

/// A team as it is put together. The first member's call sets its place and its tier.
struct Lineup<'a> {
    first: Request,
    place: Place,
    agents: Vec<&'a Agent>,
    members: Vec<Member>,
}

impl<'a> Lineup<'a> {
    fn new(engine: &Engine, agent: &'a Agent, arguments: Map<String, Value>) -> Result<Self> {
        nesting_objection(engine.host.env()).map_or(Ok(()), |objection| Err(denied(objection)))?;
        let (call, policy) = (Call { arguments, ..Call::default() }, &engine.host.policy);
        let first = Request::check(&call, agent, &policy.ceiling, &engine.limits)?;
        let place = engine.place(agent, &call, &first)?;
        images::read(&first.images, &place.workspace, &place.root(), agent, policy)?;
        verify::check_command(&first.verify, policy)?;
        let members =
            vec![Member { agent: agent.name().into(), arguments: call.arguments, model: first.model.clone() }];
        Ok(Self { first, place, agents: vec![agent], members })
    }

    /// Gives `agent` the same task, at the same tier. A model and an adapter's own options mean nothing to another CLI.
    fn add(&mut self, engine: &Engine, agent: &'a Agent, effort: Option<&Value>) -> Result<()> {
        let (Request { prompt, tier, isolate, folder, images, output_schema, verify, .. }, name) =
            (&self.first, agent.name());
        if self.members.len() == MOST_AGENTS {
            return Err(invalid(format!("One task can have at most {MOST_AGENTS} agents; name fewer.")));
        }
        let mut arguments = crate::arguments::fields(json!({
            "prompt": prompt, "tier": tier, "isolate": isolate, "folder": folder,
            "timeout_ms": self.members[0].arguments.get("timeout_ms"),
            "images": Some(images).filter(|it| !it.is_empty()),
            "output_schema": output_schema.as_ref().map(|schema| schema.text()),
            "verify": Some(verify).filter(|it| !it.is_empty()),
        }));
        arguments.retain(|_, value| !value.is_null());
        if let Some(own) = arguments.keys().find(|it| agent.adapter.manifest.options.contains_key(*it)) {
            return Err(invalid(format!(
                "{name} has an option of its own named `{own}`, so it cannot take this task."
            )));
        }
        arguments.extend(effort_for(agent, effort));
        let call = Call { arguments, ..Call::default() };
        let request = Request::check(&call, agent, &engine.host.policy.ceiling, &engine.limits)?;
        if engine.place(agent, &call, &request)?.workspace != self.place.workspace {
            return Err(denied(format!(
                "The operator has given {name} another workspace, so it cannot take this task."
            )));
        }
        self.members.push(Member { agent: name.into(), arguments: call.arguments, model: request.model });
        self.agents.push(agent);
        Ok(())
    }

    fn start(self, engine: &Engine, form: Form, call: &Call, warnings: Vec<String>) -> Result<Started> {
        let setups =
            Vec::from_iter(self.agents.iter().map(|it| json!([it.adapter.digest, it.adapter.manifest, it.settings])));
        let series = Series {
            kind: form.into(),
            role: ROLE,
            task: &self.first.prompt,
            workspace: &self.place.workspace,
            tier: self.first.tier,
            folder: None,
            key: call.join_same.then(|| json!([form, self.members, setups, self.place.workspace]).to_string()),
            agents: self.agents,
            labels: Map::new(),
        };
        engine.start_series(&series, &Job { form, members: self.members, asks: call.asks, warnings })
    }
}

/// In a team, a CLI that has no such setting goes without.
fn effort_for(agent: &Agent, effort: Option<&Value>) -> Option<(String, Value)> {
    bridge_manifest::effort::option(&agent.adapter.manifest)?;
    let effort = effort.filter(|given| bridge_manifest::effort::SCALE.iter().any(|step| *given == step))?;
    Some((bridge_manifest::effort::NAME.into(), effort.clone()))
}

impl Engine {
    /// A fallback's record shows its last attempt's patch only until that is applied or discarded.
    pub(crate) fn note_patch_is_settled(&self, run: &Run) -> Result<()> {
        let forget = |team| self.runs.store(|store| store.amend_ending(team, |ending| ending.patch = None));
        run.intent.origin.team().map_or(Ok(()), forget)
    }

    /// The run whose work `id` stands for: a team's chosen run, or else that run itself.
    pub(crate) fn acted_on(&self, id: &RunId) -> Result<RunId> {
        let run = self.run(id)?;
        if !is_team(&run) {
            return Ok(run.id);
        }
        let Some(ending) = crate::view::ending(&run) else {
            return Err(invalid(format!("The run {id} is still active; wait for it or cancel it first.")));
        };
        ending.team.as_ref().and_then(Team::chosen).cloned().ok_or_else(|| {
            invalid(format!("The run {id} has no winner or last attempt to stand for; name one of its runs, which `runs list` shows."))
        })
    }
}
