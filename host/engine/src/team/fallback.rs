//! Hands a task to the next agent when one cannot take it.

use super::{Form, Job, Lineup, quota};
use crate::arguments::Schema;
use crate::request::Call;
use crate::{Conductor, Engine, Operation, Started};
use bridge_base::failure::{AtPath, Failure, Kind, Result, denied, invalid};
use bridge_base::text;
use bridge_config::{Agent, Agents};
use bridge_manifest::{Tier, effort};
use bridge_store::journal::{self, Stored};
use bridge_store::{Attempt, Ending, Run, Team};
use schemars::JsonSchema;
use serde::Deserialize;

const PARAMETER: &str = "fallback";

#[derive(Deserialize, JsonSchema)]
struct Arguments {
    /// Agents to try in turn if this one is out of quota, rate-limited, signed out or missing.
    fallback: Option<Vec<String>>,
}

/// Adds `fallback` to a schema, unless an adapter has an option of its own by that name.
pub fn fallback_parameter(schema: Schema) -> Schema {
    if schema.properties.contains_key(PARAMETER) { schema } else { schema.and::<Arguments>() }
}

impl Engine {
    /// As [`Self::start`], for a call that may name a fallback among the `served` agents. Without one it gets `default`.
    pub fn delegate(&self, agent: &Agent, mut call: Call, served: &Agents, default: &[String]) -> Result<Started> {
        let is_ours = !agent.adapter.manifest.options.contains_key(PARAMETER);
        let given = is_ours.then(|| call.arguments.shift_remove(PARAMETER)).flatten().filter(|it| !it.is_null());
        if given.is_none() && default.is_empty() {
            return self.start(agent, &call);
        }
        let renewed = self.renewed().ok().flatten();
        let (engine, mut warnings) = (renewed.as_ref().unwrap_or(self), Vec::new());
        let line_up = || {
            let named: Option<Arguments> = match given {
                Some(given) => {
                    Some(Schema::of::<Arguments>().parse(&[(PARAMETER.into(), given)].into_iter().collect())?)
                }
                None => None,
            };
            let (named, mut lineup) =
                (named.and_then(|it| it.fallback), Lineup::new(engine, agent, call.arguments.clone())?);
            for name in named.as_deref().unwrap_or(default) {
                let added = match () {
                    () if lineup.members.iter().any(|member| member.agent == *name) => Ok(()),
                    () if lineup.first.resume.is_some() => named.as_ref().map_or(Ok(()), |_| {
                        Err(invalid("A session stays with its agent; leave out `fallback` or `session_id`."))
                    }),
                    () => {
                        served.named(name).and_then(|next| lineup.add(engine, next, call.arguments.get(effort::NAME)))
                    }
                };
                match added {
                    Err(failure) if named.is_none() => {
                        warnings.push(format!("The config's fallback {name} is left out. {failure}"))
                    }
                    added => added?,
                }
            }
            Ok(lineup)
        };
        match { line_up }().map_err(|failure| self.refuse(agent, &call, failure))? {
            lineup if lineup.members.len() > 1 => lineup.start(self, Form::Fallback, &call, warnings),
            _ => {
                warnings.iter().for_each(|warning| tracing::warn!("{warning}"));
                self.start(agent, &call)
            }
        }
    }
}

fn is_the_agents_trouble(failure: &Failure) -> bool {
    matches!(failure.kind, Kind::Quota | Kind::RateLimit | Kind::Auth | Kind::CliMissing)
}

pub(super) fn conduct(conductor: &mut Conductor<'_>, job: &Job, ending: &mut Ending) -> Result<()> {
    let (engine, mut attempts) = (conductor.engine, Vec::new());
    let spent = job.members.iter().map(|it| quota::spent_until(&engine.host.state, &it.agent, it.model.as_deref()));
    let mut spent = spent.collect::<Result<Vec<_>>>()?;
    // What is remembered may be out of date, so it never keeps a task from all of its agents.
    if spent.iter().all(Option::is_some) {
        spent.fill(None);
    }
    ending.warnings.clone_from(&job.warnings);
    for (at, member) in job.members.iter().enumerate() {
        let mut attempt = Attempt { agent: member.agent.clone(), ..Attempt::default() };
        if let Some(until) = spent[at] {
            let error = Kind::Quota
                .because(format!("Its quota is spent until {until:.0}. To try it sooner, give an empty `fallback`."));
            attempts.push(Attempt { skipped: true, error: Some(error), ..attempt });
            continue;
        }
        conductor.go_on()?;
        conductor.say(&format!("Asking {}.", member.agent))?;
        let run = match job.start(member, conductor) {
            Ok(id) => Ok(conductor.next_to_end(&[id])?),
            Err(failure) => Err(failure),
        };
        let mut last = run.as_ref().map_or_else(
            |failure| Ending { error: Some(failure.clone()), ..Ending::default() },
            |run| run.ending.clone().unwrap_or_default(),
        );
        (attempt.run_id, attempt.status, attempt.error) =
            (run.as_ref().ok().map(|run| run.id.clone()), last.status, last.error.clone());
        let has_next = spent[at + 1..].iter().any(Option::is_none) && conductor.go_on().is_ok();
        let mut moves_on = has_next && last.error.as_ref().is_some_and(is_the_agents_trouble);
        if let (true, Ok(run)) = (moves_on, &run) {
            match take_back(engine, run, &last, &mut ending.warnings) {
                Ok(undone) => attempt.undone = undone,
                Err(failure) => {
                    moves_on = false;
                    let kept = format!(
                        " No other agent got the task, since this one's changes could not be taken back: {failure}"
                    );
                    last.error.iter_mut().for_each(|error| error.message += &kept);
                }
            }
        }
        attempts.push(attempt);
        let team = Some(Team::Fallback { agent: member.agent.clone(), attempts: attempts.clone() });
        if moves_on {
            ending.team = team;
            continue;
        }
        if let Ok(run) = &run {
            conductor.recorder.adopt(engine.runs.answer(run, 0, u64::MAX)?.0, &run.progress)?;
        }
        let warnings = [ending.warnings.clone(), last.warnings.clone()].concat();
        *ending = Ending { team, warnings, ..last };
        break;
    }
    Ok(())
}

/// Returns whether there was anything to take back. The next agent must not start on half of another's work.
fn take_back(engine: &Engine, run: &Run, ending: &Ending, warnings: &mut Vec<String>) -> Result<bool> {
    let changed = ending.changed_files.as_ref().map(|files| !files.is_empty());
    if run.intent.isolation.is_some() {
        return engine.discard(&run.id).map(|_| changed == Some(true));
    }
    let folder = journal::folder_of(&engine.host.state, &run.id);
    if let Some(journal) = Stored::read(&folder).storing(&folder)? {
        if journal.has_moved_history() {
            return Err(denied("it has made a commit or switched the branch."));
        }
        if !ending.not_undoable.is_empty() {
            return Err(denied(format!("no copy was kept of {}.", text::some_of(ending.not_undoable.iter().cloned()))));
        }
        let undone = engine.undo(&run.id)?;
        return undone.conflict(Operation::Undo).map_or(Ok(undone.undo_id.is_some()), |conflict| Err(denied(conflict)));
    }
    let could_write = run.intent.tier > Tier::ReadOnly && run.progress.confinement.is_some();
    match changed.unwrap_or(could_write) {
        true => Err(denied("such a run has no journal; use `isolate`.")),
        false => {
            let unseen = format!(
                "{} ran with no journal, so any ignored file that it wrote is still there.",
                run.intent.adapter.name
            );
            warnings.extend(could_write.then_some(unseen));
            Ok(false)
        }
    }
}
