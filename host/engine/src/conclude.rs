//! Finishing a run. Whoever holds its lock does so: the runner, or the next process after a crash.
//!
//! The outcome is stored, then the audit line is written, and only then does the final state show.
//! A crash between any two of these is mended by doing the rest.

use super::engine::Engine;
use super::{audit_line, diff, listing, team};
use crate::isolation::Isolation;
use crate::recorder::Recorder;
use bridge_audit::Log;
use bridge_base::failure::AtPath;
use bridge_base::failure::Failure;
use bridge_base::failure::{Kind, Result, invalid};
use bridge_base::outcome::Status;
use bridge_base::redact::Redactor;
use bridge_base::{RunId, files, text};
use bridge_exec::cli_folder::CliFolders;
use bridge_git::changes;
use bridge_store::journal::{self, Journal, Room, Stored};
use bridge_store::{Ending, Run, aside};

const COMPARED: &str = "changed_files comes from a comparison here, so it may hold your own edits and lacks ignored files. The run cannot be undone.";

pub fn stored(engine: &Engine, id: &RunId) -> Result<Run> {
    engine.runs.store(|store| store.run(id))?.ok_or_else(|| invalid(format!("The run {id} is no longer in the store.")))
}

/// For a run that `recorder` has kept since it was `run`.
pub fn recorded(
    engine: &Engine,
    run: Run,
    recorder: Recorder<'_>,
    ending: Ending,
    journal: Option<Stored>,
) -> Result<()> {
    let (known, redactor) = (Run { progress: recorder.progress().clone(), ..run }, recorder.redactor().clone());
    ended(engine, known, recorder.close(ending), journal, &redactor)
}

/// `known` is the run as its runner remembers it, for when the database has failed.
pub fn ended(engine: &Engine, known: Run, ending: Ending, journal: Option<Stored>, redactor: &Redactor) -> Result<()> {
    let run = settle(engine, stored(engine, &known.id).unwrap_or(known), ending, journal);
    let Err(failure) = save(engine, &run) else { return publish(engine, &run, false, redactor) };
    // The run happened, so it is audited. Should the database come back, it learns the same outcome.
    let file = engine.runs.folder(&run.id).ending();
    files::write_json(&file, &(&run.progress, &run.ending)).map_err(|_| failure.clone())?;
    audit(engine, &run, false, redactor).and(Err(failure))
}

/// Finishes a run that has no runner: one whose process has died, or that was canceled while it waited.
pub fn abandoned(engine: &Engine, id: &RunId) -> Result<()> {
    let mut run = stored(engine, id)?;
    if run.status.is_final() {
        return Ok(());
    }
    let folder = engine.runs.folder(id);
    match bridge_base::format::read(&folder.ending(), 1) {
        Err(cause) if cause.kind() == std::io::ErrorKind::NotFound => {}
        kept => (run.progress, run.ending) = kept.storing(&folder.ending())?,
    }
    if run.ending.is_none() {
        let last_words = files::small_text(&folder.log())
            .and_then(|log| Some(format!(" ({})", text::one_line(log.lines().next_back()?, 300))));
        let message = match run.started_at {
            Some(_) if team::is_team(&run) => {
                format!(
                    "The run's conductor died, and its agents may still be working; cancel {id} before you start again."
                )
            }
            Some(_) => {
                format!("The run's runner died{}; resume the session or start again.", last_words.unwrap_or_default())
            }
            None => "The run's dispatcher died while it waited, so it never began; start it again.".into(),
        };
        let time = |at: &str| at.parse::<jiff::Timestamp>().map_or(0, jiff::Timestamp::as_millisecond);
        let mut ending = Ending {
            status: if folder.cancel_requested() { Status::Canceled } else { Status::Failed },
            error: (!folder.cancel_requested()).then(|| Kind::Interrupted.because(message)),
            duration_ms: run.started_at.as_ref().map_or(0, |start| time(&run.updated_at).abs_diff(time(start))),
            ..Ending::default()
        };
        run.started_at.iter().for_each(|_| bridge_confine::end_survivors(run.intent.tag));
        let unread =
            |cause| Some(format!("The snapshot that an earlier bridge-host left of this run cannot be read: {cause}."));
        ending.warnings.extend(aside::convert_snapshot(&engine.host.state, id).unwrap_or_else(unread));
        run = settle(engine, run, ending, None);
    }
    save(engine, &run)?;
    publish(engine, &run, true, &engine.host.policy.redactor(&Default::default()))
}

/// Looks at what the dead process tree left, which completes the outcome.
fn settle(engine: &Engine, run: Run, mut ending: Ending, journal: Option<Stored>) -> Run {
    let folder = engine.runs.folder(&run.id);
    // This frees space first, in case the run has filled the disk.
    let _ = bridge_exec::tmp::remove(&folder.tmp);
    if run.intent.isolation.is_some() {
        let _ = files::remove_tree(&Isolation::for_verify(&engine.host.state, &run.id).folder);
    }
    folder.release();
    team::quota::note(&engine.host.state, &run.intent, &ending);
    ending.warnings.extend(CliFolders::conclude(
        &folder.cli(),
        run.progress.session.as_ref(),
        &bridge_store::cli_database::Sqlite,
    ));
    if let Err(failure) = list_changes(engine, &run, &mut ending, journal) {
        ending.warnings.push(format!("The run's changes could not be listed: {failure}"));
    }
    let _ = files::remove_tree(&folder.baseline());
    Run { ending: Some(ending), ..run }
}

fn save(engine: &Engine, run: &Run) -> Result<()> {
    let bytes = files::tree_size(&engine.runs.folder(&run.id).path);
    engine.runs.store(|store| {
        store.atomically(|| {
            store.set_progress(&run.id, &run.progress)?;
            run.ending.iter().try_for_each(|ending| store.set_ending(&run.id, ending, bytes))
        })
    })?;
    // That has freed its slot.
    crate::dispatch::wake(&engine.host.state);
    Ok(())
}

fn list_changes(engine: &Engine, run: &Run, ending: &mut Ending, journal: Option<Stored>) -> Result<()> {
    let (host, folder) = (&engine.host, engine.runs.folder(&run.id));
    match run.intent.isolation.as_ref().map(|owner| Isolation::of(&host.state, owner)) {
        // A run that never had its turn must not touch a copy that another is working in.
        Some(isolation) if isolation.exists() && run.started_at.is_some() => {
            // The patch must not take the space that the audit line needs.
            let conclude = |()| isolation.conclude(&run.id, &run.intent.workspace, &folder.patch(), host);
            let outcome = folder.reserve().and_then(conclude);
            folder.release();
            ending.unsaved_work = outcome.is_err();
            listing::report_copy(ending, outcome?, &run.id);
        }
        // A copy that was only half made holds nothing of the agent's.
        Some(isolation) if !isolation.exists() && run.intent.isolation.as_ref() == Some(&run.id) => {
            let _ = files::remove_tree(&isolation.folder);
        }
        Some(_) => {}
        None => {
            let place = journal::folder_of(&host.state, &run.id);
            let left = || {
                Stored::read(&place)?
                    .map(|dead| Journal::finish_dead(dead, Room::of(engine.limits.journal_bytes)))
                    .transpose()
            };
            if let Some(journal) = journal.map_or_else(left, |journal| Ok(Some(journal))).storing(&place)? {
                listing::report(
                    ending,
                    &journal.summary(host.home(), listing::MOST_FILES),
                    &format!("bridge-host runs undo {}", run.id),
                );
            } else if let Some(changed) = changes::since(&folder.baseline(), &run.intent.workspace, host)? {
                ending.warnings.extend((!changed.is_empty()).then(|| COMPARED.into()));
                listing::list(ending, listing::changed(&changed));
                ending.were_compared = true;
                diff::write_compared(&changed, &folder, &run.intent.workspace, host)?;
            }
        }
    }
    Ok(())
}

fn publish(engine: &Engine, run: &Run, maybe_written: bool, redactor: &Redactor) -> Result<()> {
    let warnings = audit(engine, run, maybe_written, redactor)?;
    engine.runs.store(|store| {
        if !warnings.is_empty() {
            store.amend_ending(&run.id, |ending| ending.warnings.extend(warnings.iter().cloned()))?;
        }
        store.finish(&run.id)
    })
}

/// Returns a warning for each syslog sink that missed the run's end. After a crash, a sink may hear of it twice.
fn audit(engine: &Engine, run: &Run, maybe_written: bool, redactor: &Redactor) -> Result<Vec<String>> {
    let log = Log { folder: &run.intent.log_dir, name: &run.intent.adapter.name };
    let event = audit_line::of_run(run, &engine.runs.folder(&run.id), redactor);
    let write = || (!maybe_written || !log.has_run(&run.id)?).then(|| log.append_and_hash(&event)).transpose();
    let line = write().map_err(Failure::from).map_err(|failure| {
        failure.kind.because(format!("The run {} has ended, and shows once it is audited. {failure}", run.id))
    })?;
    let missed = run.terms().syslog.iter().filter_map(|sink| sink.send(&event, line.as_deref()).err());
    Ok(missed.map(|missed| format!("{missed}, so only the audit log has the run's end.")).collect())
}
