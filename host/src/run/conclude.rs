//! Finishing a run. Whoever holds its lock does so: the runner, or the next process after a crash.
//!
//! The outcome is stored, then the audit line is written, and only then does the final state show.
//! A crash between any two of these is mended by doing the rest.

use super::audit_line;
use super::engine::Engine;
use crate::audit::Log;
use crate::failure::{Failure, Kind, Result, invalid};
use crate::guard::Guard;
use crate::store::{ChangedFile, Ending, Refusal, Run, RunId, Status};
use crate::workspace::{Isolation, changes};
use crate::{files, text};
use bridge_confine::Layer;

const MOST_CHANGED_FILES: usize = 1000;

pub fn stored(engine: &Engine, id: &RunId) -> Result<Run> {
    engine.store(|store| store.run(id))?.ok_or_else(|| invalid(format!("The run {id} is no longer in the store.")))
}

pub fn ended(engine: &Engine, id: &RunId, ending: Ending) -> Result<()> {
    let run = settle(engine, stored(engine, id)?, ending)?;
    publish(engine, &run, false)
}

pub fn unstarted(engine: &Engine, id: &RunId, failure: Failure) -> Result<()> {
    ended(engine, id, Ending { error: Some(failure), ..Ending::default() })
}

pub fn after_crash(engine: &Engine, id: &RunId) -> Result<()> {
    let mut run = stored(engine, id)?;
    if run.status.is_final() {
        return Ok(());
    }
    if run.ending.is_none() {
        let folder = engine.folder(id);
        let last_words = files::small_text(&folder.log())
            .and_then(|log| Some(format!(" ({})", text::one_line(log.lines().next_back()?, 300))));
        let message =
            format!("The run's runner died{}; resume the session or start again.", last_words.unwrap_or_default());
        let time = |at: &str| at.parse::<jiff::Timestamp>().map_or(0, jiff::Timestamp::as_millisecond);
        let ending = Ending {
            status: if folder.cancel_requested() { Status::Canceled } else { Status::Failed },
            error: (!folder.cancel_requested()).then(|| Kind::Interrupted.because(message)),
            duration_ms: run.started_at.as_ref().map_or(0, |start| time(&run.updated_at).abs_diff(time(start))),
            ..Ending::default()
        };
        bridge_confine::end_survivors(run.intent.tag);
        run = settle(engine, run, ending)?;
    }
    publish(engine, &run, true)
}

/// Looks at what the dead process tree left, and stores the outcome.
fn settle(engine: &Engine, mut run: Run, mut ending: Ending) -> Result<Run> {
    let (settings, folder) = (&engine.settings, engine.folder(&run.id));
    // This frees space first, in case the run has filled the disk.
    let _ = files::remove_tree(&folder.tmp);
    let layers = run.progress.confinement.as_ref().map(|report| &report.layers[..]).unwrap_or_default();
    let (set_aside, stuck) = Guard::new(&settings.state).settle(&run.id, layers.contains(&Layer::Namespaces));
    for (path, change) in set_aside {
        let path = path.strip_prefix(&run.intent.workspace).unwrap_or(&path).to_string_lossy().into_owned();
        let allow_with = format!("bridge-host runs restore {}", run.id);
        run.progress.refused.push(Refusal { kind: "protected-path".into(), target: path.clone(), allow_with });
        ending.set_aside.push(ChangedFile { path, change });
    }
    if !stuck.is_empty() {
        let message = format!(
            "Protected paths could not be put back, so check them before anything runs there: {}.",
            text::listed(stuck)
        );
        ending.warnings.extend(ending.error.replace(Kind::Denied.because(message)).map(|earlier| earlier.message));
        ending.status = Status::Failed;
    }
    if let Err(failure) = list_changes(engine, &run, &mut ending) {
        ending.warnings.push(format!("The run's changes could not be listed: {failure}"));
    }
    let _ = files::remove_tree(&folder.baseline());

    let own_copy = run.intent.isolation.as_ref().filter(|owner| **owner == run.id);
    let bytes = files::tree_size(&folder.path)
        + own_copy.map_or(0, |id| files::tree_size(&Isolation::of(&settings.state, id).folder));
    engine.store(|store| {
        store.atomically(|| {
            store.set_progress(&run.id, &run.progress).and_then(|()| store.set_ending(&run.id, &ending, bytes))
        })
    })?;
    Ok(Run { ending: Some(ending), ..run })
}

fn list_changes(engine: &Engine, run: &Run, ending: &mut Ending) -> Result<()> {
    let (settings, folder) = (&engine.settings, engine.folder(&run.id));
    match run.intent.isolation.as_ref().map(|owner| Isolation::of(&settings.state, owner)) {
        // A run that never had its turn must not touch a copy that another is working in.
        Some(isolation) if isolation.exists() && run.started_at.is_some() => {
            let (patch, changed, skipped) = isolation.patch(&folder.patch(), settings)?;
            (ending.patch, ending.changed_files) = (Some(patch), Some(changed));
            ending.warnings.extend(skipped);
        }
        Some(_) => {}
        None => ending.changed_files = changes::since(&folder.baseline(), &run.intent.workspace, settings)?,
    }
    if let Some(changed) = ending.changed_files.as_mut().filter(|changed| changed.len() > MOST_CHANGED_FILES) {
        ending.warnings.push(format!("changed_files lists {MOST_CHANGED_FILES} of {} files.", changed.len()));
        changed.truncate(MOST_CHANGED_FILES);
    }
    Ok(())
}

fn publish(engine: &Engine, run: &Run, maybe_written: bool) -> Result<()> {
    let log = Log { folder: &run.intent.log_dir, name: &run.intent.adapter.name };
    let write = || {
        if maybe_written && log.has_run(&run.id)? {
            Ok(())
        } else {
            log.append("run", audit_line::of_run(run, &engine.folder(&run.id)))
        }
    };
    write().map_err(|failure| {
        failure.kind.because(format!("The run {} has ended, and shows once it is audited. {failure}", run.id))
    })?;
    engine.store(|store| store.finish(&run.id))
}
