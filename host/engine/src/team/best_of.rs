//! Races agents on one task, each in a private copy, and picks among the results that the host has verified.

use super::{Form, Job, Lineup, effort_for};
use crate::arguments::Schema;
use crate::request::Call;
use crate::{Conductor, Engine, Started};
use bridge_base::failure::{Result, invalid};
use bridge_base::outcome::Status;
use bridge_base::{RunId, text};
use bridge_config::Agents;
use bridge_manifest::effort;
use bridge_store::{Candidate, Ending, Run, Team, Verdict};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value;

#[derive(Deserialize, JsonSchema)]
#[allow(dead_code, reason = "most fields go to each agent as they were given")]
pub struct BestOfArguments {
    /// The task.
    prompt: String,
    /// Who competes. A name may repeat.
    agents: Vec<String>,
    /// The command that must exit 0, as a list of words.
    verify: Vec<String>,
    /// A folder beneath the workspace.
    folder: Option<String>,
    /// Image files to attach.
    images: Option<Vec<String>>,
    /// As for ask.
    #[schemars(extend("enum" = effort::SCALE))]
    effort: Option<String>,
    /// For each agent, and for each verify.
    #[schemars(range(min = 1))]
    timeout_ms: Option<u64>,
}

impl Engine {
    pub fn best_of(&self, call: &Call, served: &Agents) -> Result<Started> {
        let schema = Schema::of::<BestOfArguments>();
        let (BestOfArguments { agents, verify, .. }, mut arguments) =
            (schema.parse(&call.arguments)?, schema.check(&call.arguments)?);
        let agents = agents.iter().map(|name| served.named(name)).collect::<Result<Vec<_>>>()?;
        let ([first, others @ ..], [_, ..]) = (&agents[..], &verify[..]) else {
            return Err(invalid("`agents` and `verify` cannot be empty."));
        };
        let renewed = self.renewed().ok().flatten();
        let (engine, effort) = (renewed.as_ref().unwrap_or(self), arguments.shift_remove(effort::NAME));
        arguments.shift_remove("agents");
        arguments.extend([("isolate".into(), Value::Bool(true)), ("tier".into(), "workspace-write".into())]);
        arguments.extend(effort_for(first, effort.as_ref()));
        let mut lineup = Lineup::new(engine, first, arguments).map_err(|failure| self.refuse(first, call, failure))?;
        for agent in others {
            lineup.add(engine, agent, effort.as_ref()).map_err(|failure| self.refuse(agent, call, failure))?;
        }
        lineup.start(self, Form::BestOf, call, Vec::new())
    }
}

pub(super) fn conduct(conductor: &mut Conductor<'_>, job: &Job, ending: &mut Ending) -> Result<()> {
    let enter = |member: &super::Member| {
        let started = job.start(member, conductor);
        Candidate {
            agent: member.agent.clone(),
            run_id: started.clone().ok(),
            error: started.err(),
            ..Candidate::default()
        }
    };
    let mut candidates = Vec::from_iter(job.members.iter().map(enter));
    let (mut working, mut ended) = (Vec::from_iter(candidates.iter().filter_map(|it| it.run_id.clone())), Vec::new());
    while !working.is_empty() {
        let run = conductor.next_to_end(&working)?;
        working.retain(|id| *id != run.id);
        for candidate in candidates.iter_mut().filter(|it| it.run_id.as_ref() == Some(&run.id)) {
            *candidate = judged(&run);
            // The others are still at work, and must not be left without their conductor.
            let _ = conductor.say(&format!("{}: {}", candidate.agent, candidate.verdict));
        }
        ended.push(run);
    }
    // A check that passes untouched code must not make doing nothing the best.
    let rank = |it: &&Candidate| {
        (it.files_changed == 0, !it.changed_tests.is_empty(), it.insertions + it.deletions, it.duration_ms)
    };
    let best = candidates.iter().filter(|it| it.verdict == Verdict::Passed).min_by_key(rank);
    let winner = best.and_then(|it| it.run_id.clone()).filter(|_| conductor.go_on().is_ok());
    let mut answer = summary(winner.as_ref(), &candidates);
    if let Some(run) = ended.iter().find(|run| Some(&run.id) == winner.as_ref()) {
        answer += &format!("\n\nThe winner says:\n{}", conductor.engine.runs.answer(run, 0, 8000)?.0);
    }
    ending.team = Some(Team::BestOf { winner, candidates });
    conductor.recorder.outcome(answer, None, None)?;
    conductor.go_on().map(|()| ending.status = Status::Completed)
}

fn judged(run: &Run) -> Candidate {
    let Ending { error, patch, verified, duration_ms, .. } = run.ending.clone().unwrap_or_default();
    let verdict = match verified.as_ref().filter(|_| run.status == Status::Completed) {
        None => Verdict::NoResult,
        Some(verified) if verified.passed && patch.is_some() => Verdict::Passed,
        Some(_) => Verdict::Failed,
    };
    let (patch, verified) = (patch.unwrap_or_default(), verified.unwrap_or_default());
    Candidate {
        agent: run.intent.adapter.name.clone(),
        run_id: Some(run.id.clone()),
        verdict,
        error,
        output: verified.output,
        exit_code: verified.exit_code,
        files_changed: patch.files_changed,
        insertions: patch.insertions,
        deletions: patch.deletions,
        diffstat: patch.diffstat,
        changed_tests: verified.changed_tests,
        duration_ms,
        usage: run.progress.usage,
    }
}

fn summary(winner: Option<&RunId>, candidates: &[Candidate]) -> String {
    let mut lines = vec![match winner {
        Some(id) => format!("The winner is the run {id}. Nothing has been applied."),
        None => "No candidate won.".into(),
    }];
    for it in candidates {
        let Candidate { agent, verdict, files_changed, insertions, deletions, .. } = it;
        let mut facts = vec![verdict.to_string()];
        if let Some(id) = &it.run_id {
            facts.push(format!(
                "run {id}, files {files_changed} (+{insertions} -{deletions}), {:.1} s",
                it.duration_ms as f64 / 1000.0
            ));
        }
        let tokens = it.usage.and_then(|usage| usage.input_tokens.zip(usage.output_tokens));
        facts.extend(tokens.map(|(input, output)| format!("{input} tokens in and {output} out")));
        facts.extend(
            (!it.changed_tests.is_empty())
                .then(|| format!("changed tests: {}", text::some_of(it.changed_tests.iter().cloned()))),
        );
        lines.push(format!("- {agent}: {}", facts.join("; ")));
        lines.extend(
            it.error.as_ref().map(|error| format!("  {}: {}", error.kind, text::one_line(&error.message, 300))),
        );
        let end = Vec::from_iter(it.output.lines().rev().take(5).filter(|_| *verdict == Verdict::Failed));
        lines.extend(end.iter().rev().map(|line| format!("  > {}", text::cut(line, 200))));
    }
    lines.join("\n")
}
