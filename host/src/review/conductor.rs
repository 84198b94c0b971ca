//! The detached process of one review. It starts each step as an ordinary run and keeps the replies.

use super::context::Context;
use super::forum::{Folder, model_name};
use super::page::Page;
use super::steps::{ROUNDS, Seat, Step};
use super::{library, prompts};
use bridge_base::failure::{Kind, Result};
use bridge_base::outcome::Status;
use bridge_base::{RunId, text};
use bridge_engine::arguments::fields;
use bridge_engine::{Call, Conductor, Finished, view};
use bridge_manifest::Tier;
use bridge_store::Run;
use serde::{Deserialize, Serialize};
use serde_json::json;
use std::path::{Path, PathBuf};

pub const ROLE: &str = "__review";

#[derive(Serialize, Deserialize)]
pub struct Job {
    /// The reviewer, or A, B and the synthesizer.
    pub seats: Vec<Seat>,
    pub timeout_seconds: Option<u64>,
    pub output: Output,
    /// Why there is no change to review, if there is none.
    pub no_change: Option<String>,
}

#[derive(Clone, Serialize, Deserialize)]
pub enum Output {
    Opinion { folder: PathBuf, context: Context },
    Forum(PathBuf),
}

pub fn main() -> Result<()> {
    Conductor::main(|conductor, job: Job| match &job.output {
        Output::Opinion { folder, context } => job.second_opinion(conductor, folder, context),
        Output::Forum(folder) => job.forum(conductor, &Folder(folder.clone())).map_err(|failure| {
            failure.kind.because(format!("{failure} To go on from there, resume the forum {}.", folder.display()))
        }),
    })
}

impl Job {
    fn call(&self, seat: &Seat, prompt: &str) -> Call {
        let timeout_ms = self.timeout_seconds.map(|seconds| seconds.saturating_mul(1000).min(i64::MAX as u64));
        let arguments =
            json!({"prompt": prompt, "tier": Tier::ReadOnly, "model": seat.model, "timeout_ms": timeout_ms});
        Call { arguments: fields(arguments), ..Call::default() }
    }

    fn warnings(&self) -> Vec<String> {
        let warn = |reason| {
            format!(
                "There was nothing to review as a diff: {reason}. The answer rests on the task and the files alone; `base` names an earlier start."
            )
        };
        self.no_change.iter().map(warn).collect()
    }

    fn second_opinion(&self, conductor: &mut Conductor<'_>, folder: &Path, context: &Context) -> Result<Finished> {
        let (seat, title) = (&self.seats[0], "the review");
        let id = conductor.start(&seat.adapter, self.call(seat, &prompts::second_opinion(&context.text)))?;
        conductor.say(&format!("{} is writing {title} (run {id})", seat.id))?;
        let run = conductor.next_to_end(&[id])?;
        let workspace = &run.intent.workspace;
        let page = context.label(reply(conductor, seat, title, &run)?).with("workspace", workspace.display());
        let path =
            library::make_stamped(folder, &library::opinion_name(workspace, &seat.id), |path| page.write_new(path))?;
        Ok(Finished { answer: page.body, path, warnings: self.warnings() })
    }

    fn forum(&self, conductor: &mut Conductor<'_>, folder: &Folder) -> Result<Finished> {
        let _lock = folder.lock()?;
        let context = folder.context()?.body;
        for (at, round) in ROUNDS.iter().enumerate() {
            let replies = Step::ALL.into_iter().map(|step| folder.reply(step)).collect::<Result<Vec<_>>>()?;
            let text = |step: Step| replies[step as usize].as_ref().map_or("", |page| page.body.trim());
            let (kept, missing): (Vec<Step>, Vec<Step>) = round.iter().partition(|step| !text(**step).is_empty());
            kept.iter().try_for_each(|step| conductor.say(&format!("kept {}", step.title())))?;
            if !missing.is_empty() {
                ROUNDS[at + 1..].concat().into_iter().try_for_each(|later| folder.retire(later))?;
            }
            let asked: Vec<_> = missing.into_iter().map(|step| (step, prompts::forum(step, &context, text))).collect();
            self.round(conductor, folder, &asked)?;
        }
        folder.write_index()?;
        let verdict = folder.reply(Step::Synthesis)?.unwrap_or_default();
        Ok(Finished {
            answer: verdict.body,
            path: folder.0.join(Step::Synthesis.reply_file()),
            warnings: self.warnings(),
        })
    }

    /// Runs a round's steps. If one fails, the other still finishes, since a resume will need its reply.
    fn round(&self, conductor: &mut Conductor<'_>, folder: &Folder, asked: &[(Step, String)]) -> Result<()> {
        let (mut working, mut failure) = (Vec::new(), None);
        for (step, prompt) in asked {
            match self.begin(conductor, folder, *step, prompt) {
                Ok(id) => working.push((id, *step)),
                Err(cause) => failure = failure.or(Some(blame(self.seat(*step), step.title(), &cause))),
            }
        }
        while !working.is_empty() {
            let run = conductor.next_to_end(&working.iter().map(|(id, _)| id.clone()).collect::<Vec<_>>())?;
            for (_, step) in working.extract_if(.., |(id, _)| *id == run.id) {
                match reply(conductor, self.seat(step), step.title(), &run) {
                    Ok(page) => page.with("round", step.round()).write(&folder.0.join(step.reply_file()))?,
                    Err(cause) => failure = failure.or(Some(cause)),
                }
                folder.set_pending(step, None)?;
            }
        }
        failure.map_or(Ok(()), Err)
    }

    fn seat(&self, step: Step) -> &Seat {
        &self.seats[step.role() as usize]
    }

    /// Starts a step. A step's run outlives a conductor that was killed, and is reused if it had the same prompt, agent
    /// and model.
    fn begin(&self, conductor: &mut Conductor<'_>, folder: &Folder, step: Step, prompt: &str) -> Result<RunId> {
        let seat = self.seat(step);
        folder.save_prompt(step, prompt)?;
        if let Some(run) = folder.pending(step).and_then(|id| conductor.engine.run(&id).ok()) {
            let intent = &run.intent;
            let same = intent.prompt.sha256 == text::sha256(prompt)
                && intent.adapter.name == seat.adapter
                && (seat.model.is_none() || intent.task.model == seat.model);
            if same && conductor.may_complete(&run) {
                conductor.say(&format!("{} began {} earlier (run {})", seat.id, step.title(), run.id))?;
                return Ok(run.id);
            }
            conductor.engine.cancel(&run.id, std::time::Duration::ZERO)?;
        }
        let id = conductor.start(&seat.adapter, self.call(seat, prompt))?;
        folder.set_pending(step, Some(&id))?;
        conductor.say(&format!("{} is writing {} (run {id})", seat.id, step.title()))?;
        Ok(id)
    }
}

fn blame(seat: &Seat, title: &str, cause: &bridge_base::failure::Failure) -> bridge_base::failure::Failure {
    cause.kind.because(format!("{} did not deliver {title}: {cause}", seat.id))
}

fn reply(conductor: &mut Conductor<'_>, seat: &Seat, title: &str, run: &Run) -> Result<Page> {
    let (answer, _) = conductor.engine.runs.answer(run, 0, u64::MAX)?;
    let trouble = match view::ending(run).and_then(|ending| ending.error.clone()) {
        _ if run.status == Status::Canceled => Some(Kind::Interrupted.because("Its run was canceled.")),
        None if answer.trim().is_empty() => Some(Kind::BadOutput.because("Its answer was blank.")),
        error => error,
    };
    let outcome = if trouble.is_some() { "did not deliver" } else { "delivered" };
    conductor.say(&format!("{} {outcome} {title}", seat.id))?;
    let page = Page::new(answer.trim()).with("agent-id", &seat.id).with("agent-name", &seat.name);
    let page = page.with("model", model_name(seat)).with("timestamp", bridge_base::now()).with("run-id", &run.id);
    trouble.map_or(Ok(page), |cause| Err(blame(seat, title, &cause)))
}
