//! A run as callers see it. Tools and commands share these shapes.

use bridge_base::failure::AtPath;
use bridge_base::failure::{Result, invalid};
use bridge_base::outcome::Status;
use bridge_base::text;
use bridge_store::{Ending, Run, Step, transcript};
use serde_json::{Map, Value, json};
use std::io::{Read, Seek, SeekFrom};
mod shapes;

pub use shapes::{RunResult, RunStatus, Transcript};

use crate::Runs;
use crate::arguments::fields;
use bridge_audit::event::{Confinement, Review};
use bridge_store::{Attempt, Health, StepKind, Team, ToolState};
use shapes::{Details, Metadata, Notes, PatchSummary, Race};

pub const PAGE_BYTES: u64 = 32_000;

/// The outcome is hidden until the audit line is written.
pub fn ending(run: &Run) -> Option<&Ending> {
    run.ending.as_ref().filter(|_| run.status.is_final())
}

pub fn confinement(run: &Run) -> Option<Confinement> {
    run.progress.confinement.as_ref().map(|report| Confinement::new(report, run.intent.task.network))
}

/// What a review has beyond any other run.
pub fn review(run: &Run) -> Option<Review> {
    let series = run.intent.series.as_ref().filter(|_| !crate::team::is_team(run))?;
    let path = run.ending.as_ref().and_then(|ending| ending.details.get(super::RESULT_PATH));
    let (kind, path) = (run.intent.adapter.name.clone(), path.and_then(Value::as_str).map(str::to_owned));
    Some(Review { kind, agents: series.agents.clone(), folder: series.folder.clone(), path })
}

pub fn agent(run: &Run) -> Option<&str> {
    match ending(run).and_then(|ending| ending.team.as_ref()) {
        Some(Team::Fallback { agent, .. }) => Some(agent),
        _ => run.intent.series.is_none().then_some(&run.intent.adapter.name),
    }
}

/// Whether the run completed, its `verify` passed, and its race has a winner.
pub fn has_succeeded(run: &Run) -> bool {
    let is_good = |ending: &Ending| {
        ending.verified.as_ref().is_none_or(|it| it.passed)
            && ending.team.as_ref().is_none_or(|it| it.chosen().is_some())
    };
    run.status == Status::Completed && ending(run).is_some_and(is_good)
}

/// In words: who was passed over and why, and what `verify` found.
pub fn remarks(run: &Run) -> Vec<String> {
    let (Some(ending), mut remarks) = (ending(run), Vec::new()) else { return Vec::new() };
    if let Some(Team::Fallback { agent, attempts }) = &ending.team {
        for Attempt { agent: passed_over, error, undone, .. } in attempts.iter().filter(|it| it.agent != *agent) {
            let why = error.iter().map(|it| format!(" ({}): {}", it.kind, text::one_line(&it.message, 200)));
            let undone = if *undone { " Its changes were taken back." } else { "" };
            remarks.push(format!("{passed_over} was passed over{}{undone}", String::from_iter(why)));
        }
        remarks.extend((!remarks.is_empty()).then(|| format!("The task went to {agent}.")));
    }
    if let Some(verified) = &ending.verified {
        remarks.push(match verified.exit_code {
            _ if verified.passed => "verify passed.".into(),
            _ if verified.timed_out => format!("verify ran out of time:\n{}", verified.output),
            Some(code) => format!("verify failed with exit code {code}:\n{}", verified.output),
            None => format!("verify failed:\n{}", verified.output),
        });
        remarks.extend(verified.refused.iter().filter(|_| !verified.passed).map(|it| format!("verify was {it}")));
        let tests = Some(&verified.changed_tests).filter(|tests| !tests.is_empty());
        remarks.extend(tests.map(|tests| format!("The run changed tests: {}.", text::some_of(tests.iter().cloned()))));
    }
    remarks
}

/// An entry of a manifest's `metadata` or `audit` list is `key=source`, or one name for both.
pub(crate) fn key_and_source(entry: &str) -> (&str, &str) {
    entry.split_once('=').unwrap_or((entry, entry))
}

/// The values for a manifest's `metadata` or `audit` list.
pub fn listed_fields<'a>(entries: impl Iterator<Item = &'a String>, run: &Run) -> Map<String, Value> {
    let ending = run.ending.clone().unwrap_or_default();
    let field = |entry: &String| {
        let (key, source) = key_and_source(entry);
        let value = match source {
            "session_id" => json!(run.progress.session),
            "exit_code" => json!(ending.exit_code),
            "timed_out" => json!(ending.timed_out),
            "stderr" => json!(ending.stderr),
            "error" => json!(ending.error.as_ref().map(|error| &error.message)),
            "model" => json!(run.intent.task.model),
            detail => json!(ending.details.get(detail)),
        };
        (key.to_owned(), value)
    };
    entries.map(field).collect()
}

fn brief(step: &Step) -> Step {
    Step { content: String::new(), ..step.clone() }
}

/// One line on what the run is doing.
pub fn activity(run: &Run) -> String {
    match (&run.progress.latest_step, run.status) {
        (Some(step), Status::Running) => describe(step, 120),
        (_, status) => status.to_string(),
    }
}

pub fn describe(step: &Step, characters: usize) -> String {
    let content = text::one_line(&step.content, characters);
    match (&step.tool, step.state) {
        (Some(tool), Some(ToolState::Started)) => format!("{tool}: {content}"),
        (Some(tool), Some(state)) => format!("{tool} {state}"),
        _ if step.kind == StepKind::Text => content,
        _ => format!("{}: {content}", step.kind),
    }
}

impl Runs {
    pub fn status<'a>(&self, run: &'a Run, compact: bool) -> RunStatus<'a> {
        let (intent, progress, folder) = (&run.intent, &run.progress, self.folder(&run.id));
        RunStatus {
            run_id: &run.id,
            status: run.status,
            adapter: &intent.adapter.name,
            session_id: progress.session.as_ref(),
            error: ending(run).and_then(|ending| ending.error.as_ref()),
            created_at: &run.created_at,
            updated_at: &run.updated_at,
            finished_at: run.finished_at.as_deref(),
            latest_step: progress.latest_step.as_ref().map(brief),
            provider_health: progress
                .health
                .clone()
                .unwrap_or(Health { status: "unknown".into(), detail: String::new() }),
            cancel_requested: !run.status.is_final() && folder.cancel_requested(),
            review: review(run),
            details: (!compact).then(|| Details {
                started_at: run.started_at.as_deref(),
                applied_at: run.applied_at.as_deref(),
                discarded_at: run.discarded_at(),
                workspace: &intent.workspace,
                prompt_preview: &intent.prompt.preview,
                tier: intent.tier,
                model: intent.task.model.as_deref(),
                timeout_ms: intent.task.timeout_ms,
                isolated: intent.isolation.is_some(),
                goal_id: intent.origin.goal.as_ref().map(|goal| &goal.goal_id),
                target_name: intent.origin.goal.as_ref().map(|goal| goal.name.as_str()),
                review_id: intent.origin.review(),
                part_of: intent.origin.team(),
                program: &intent.task.program,
                runner_pid: progress.runner_pid,
                confinement: confinement(run),
                refused: &progress.refused,
                usage: progress.usage,
                folder: folder.path,
            }),
        }
    }

    /// At most `limit` bytes of the answer from `offset` on, and where the rest starts.
    pub fn answer(&self, run: &Run, offset: u64, limit: u64) -> Result<(String, Option<u64>)> {
        let path = self.folder(&run.id).answer();
        let (mut bytes, mut length) = (Vec::new(), 0);
        if path.exists() {
            let mut file = std::fs::File::open(&path).storing(&path)?;
            length = file.metadata().storing(&path)?.len();
            file.seek(SeekFrom::Start(offset.min(length)))
                .and_then(|_| file.take(limit).read_to_end(&mut bytes))
                .storing(&path)?;
        }
        let page = bytes.utf8_chunks().next().map_or("", |chunk| chunk.valid());
        if offset > length || page.is_empty() && offset < length {
            return Err(invalid(format!(
                "No character starts at offset {offset} of the answer's {length} bytes; use a next_offset."
            )));
        }
        let end = offset + page.len() as u64;
        Ok((page.into(), (end < length).then_some(end)))
    }

    /// While a run is active, its answer is the latest message so far.
    pub fn result<'a>(&self, run: &'a Run, offset: u64, limit: u64) -> Result<RunResult<'a>> {
        let ((answer, next_offset), ending) = (self.answer(run, offset, limit)?, ending(run));
        let has_output = offset == 0 && ending.is_some_and(|ending| ending.has_output);
        let whole = has_output.then(|| self.answer(run, 0, u64::MAX)).transpose()?;
        let (attempts, race) = match ending.and_then(|ending| ending.team.as_ref()) {
            Some(Team::Fallback { attempts, .. }) => (Some(&attempts[..]), None),
            Some(Team::BestOf { winner, candidates }) => (None, Some(Race { winner: winner.as_ref(), candidates })),
            None => (None, None),
        };
        Ok(RunResult {
            output: whole.and_then(|(whole, _)| crate::output::value_in(&whole).ok()),
            agent: agent(run),
            attempts,
            race,
            verify: ending.and_then(|ending| ending.verified.as_ref()),
            run_id: &run.id,
            status: run.status,
            answer,
            next_offset,
            session_id: run.progress.session.as_ref(),
            error: ending.and_then(|ending| ending.error.as_ref()),
            exit_code: ending.and_then(|ending| ending.exit_code),
            timed_out: ending.is_some_and(|ending| ending.timed_out),
            duration_ms: ending.map(|ending| ending.duration_ms),
            usage: run.progress.usage,
            cli_usage: ending.and_then(|ending| ending.details.get("cli_usage")),
            workspace: &run.intent.workspace,
            tier: run.intent.tier,
            confinement: confinement(run),
            refused: &run.progress.refused,
            changed_files: ending.and_then(|ending| ending.changed_files.as_deref()),
            notes: Notes { review: review(run), ..ending.map(notes).unwrap_or_default() },
        })
    }

    /// `characters` of each step's content are shown, or none.
    pub fn transcript<'a>(
        &self,
        run: &'a Run,
        after_step: i64,
        limit: usize,
        characters: Option<usize>,
    ) -> Transcript<'a> {
        let first = transcript::first_after(after_step);
        let page = transcript::read(&self.folder(&run.id), first, limit, characters.unwrap_or(0));
        let steps: Vec<_> =
            page.steps.iter().map(|step| if characters.is_some() { step.clone() } else { brief(step) }).collect();
        let next_after_step = steps.last().map_or(after_step, |last| last.step.cast_signed());
        Transcript {
            run_id: &run.id,
            status: run.status,
            next_after_step,
            steps,
            has_more: page.more,
            dropped_steps: page.dropped,
        }
    }
}

fn notes(ending: &Ending) -> Notes<'_> {
    let (set_aside, set_aside_omitted) = crate::listing::bounded(ending.set_aside.iter().cloned());
    Notes {
        review: None,
        changed_files_omitted: ending.changed_files_omitted,
        not_in_git: &ending.not_in_git,
        not_undoable: &ending.not_undoable,
        patch: ending.patch.as_ref().map(|it| PatchSummary {
            path: &it.path,
            files_changed: it.files_changed,
            insertions: it.insertions,
            deletions: it.deletions,
            diffstat: &it.diffstat,
        }),
        not_in_copy: &ending.not_in_copy,
        not_in_patch: &ending.not_in_patch,
        set_aside,
        set_aside_omitted,
        warnings: ending.warnings.clone(),
    }
}

/// The values for the manifest's `metadata` list.
pub fn adapters_metadata(run: &Run) -> Map<String, Value> {
    listed_fields(run.intent.adapter.metadata.iter(), &Run { ending: ending(run).cloned(), ..run.clone() })
}

/// The manifest's keys first, and then the host's. An adapter must not speak for the host, so the host's values win.
pub fn metadata(run: &Run, result: &RunResult<'_>) -> Map<String, Value> {
    let mut metadata = adapters_metadata(run);
    metadata.extend(hosts_metadata(result));
    metadata
}

/// Only the host's keys, and no diffstat beside `changed_files`.
pub fn lean_metadata(result: &RunResult<'_>) -> Map<String, Value> {
    let mut metadata = hosts_metadata(result);
    metadata.get_mut("patch").and_then(Value::as_object_mut).map(|patch| patch.shift_remove("diffstat"));
    metadata
}

fn hosts_metadata(result: &RunResult<'_>) -> Map<String, Value> {
    fields(Metadata {
        run_status: result.status,
        error_kind: result.error.map(|error| error.kind),
        run_id: result.run_id,
        session_id: result.session_id,
        next_offset: result.next_offset,
        workspace: result.workspace,
        tier: result.tier,
        confinement: result.confinement.as_ref(),
        refused: result.refused,
        changed_files: result.changed_files.unwrap_or_default(),
        notes: &result.notes,
    })
}
