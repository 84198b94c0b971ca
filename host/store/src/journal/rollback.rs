//! Ends a transaction, and takes its steps back unless all were done. This happens at once, or in a later process if
//! the transaction's process has died.

use super::Subject;
use super::record::{Journal, Room};
use super::steps::Step;
use super::stored::{self, Header, Stored, folder_of};
use bridge_base::failure::AtPath;
use bridge_base::failure::Result;
use bridge_base::format;
use bridge_base::{RunId, files, text};
use std::fs::{self, File};
use std::io::{self, BufRead};
use std::path::{Path, PathBuf};

pub fn unfinished(state: &Path) -> PathBuf {
    state.join("unfinished")
}

pub fn staging_name(id: &RunId) -> PathBuf {
    format!("{}{id}", bridge_confine::HOST_PREFIX).into()
}

/// Takes the steps back unless all were done, and cleans up. Returns the paths that could not be restored because of a
/// later edit.
pub fn conclude(state: &Path, id: &RunId) -> io::Result<Vec<PathBuf>> {
    let (file, journal, name) = (unfinished(state).join(id.as_str()), folder_of(state, id), staging_name(id));
    let steps: Vec<Option<Step>> = stored::lines(&file)?;
    let done = matches!(steps.last(), Some(None));
    let mut stuck = Vec::new();
    // If another folder has taken the workspace's place, that folder is left alone.
    let tree = Header::read(&journal).ok().and_then(|header| header.open_workspace());
    match tree.as_ref().and_then(|tree| Some((tree, tree.entry(&name).ok()?.folder.open_dir(&name).ok()?))) {
        Some((tree, staging)) => {
            for step in steps.iter().rev().flatten().filter(|_| !done) {
                stuck.extend((!step.take_back(tree, &staging)?).then(|| step.path.clone()));
            }
            // The steps are dropped from the log before the staging folder is removed. Otherwise, if this process died
            // in between, the next would find steps that it cannot take back.
            let first_line = fs::read(&file)?.iter().position(|byte| *byte == b'\n').map_or(0, |end| end + 1);
            (!done).then(|| File::options().write(true).open(&file)?.set_len(first_line as u64)).transpose()?;
            tree.entry(&name)?.folder.remove_dir_all(&name)?;
        }
        None => stuck.extend(steps.into_iter().flatten().filter(|_| !done).map(|step| step.path)),
    }
    if !done && stuck.is_empty() {
        files::remove_tree(&journal)?;
    } else if let Some(dead) = Stored::read(&journal)?.filter(|_| !done) {
        Journal::finish_dead(dead, Room::of(u64::MAX))?;
    }
    fs::remove_file(file).map(|()| stuck)
}

pub fn rollback_note(id: &RunId, stuck: io::Result<Vec<PathBuf>>) -> String {
    match stuck {
        Ok(stuck) if stuck.is_empty() => "The workspace is as it was.".into(),
        Ok(stuck) => format!(
            "These could not be taken back, and stay as they are: {}. What they held before is in the state folder, under journals/{id}; `bridge-host runs undo {id}` merges it in.",
            text::some_paths(&stuck)
        ),
        Err(cause) => {
            format!("It could not be rolled back yet ({cause}); mend that, then run `bridge-host runs list`.")
        }
    }
}

/// Rolls back, and audits, each transaction whose process has died.
pub fn recover(state: &Path) -> Result<()> {
    let folder = unfinished(state);
    for entry in files::entries(&folder).storing(&folder)? {
        let Some(id) = entry.file_name().to_str().and_then(|name| name.parse::<RunId>().ok()) else { continue };
        let Some(log) = File::open(entry.path()).ok().filter(|log| log.try_lock().is_ok() && entry.path().exists())
        else {
            continue;
        };
        let mut line = String::new();
        let first = match io::BufReader::new(&log)
            .read_line(&mut line)
            .and_then(|_| format::parse::<Subject>(line.as_bytes(), Subject::VERSION))
        {
            // Only the bridge-host that wrote the steps knows how to take them back.
            Err(newer) if format::is_newer(&newer) => return Err(newer).storing(&entry.path()),
            // The steps are taken back even if there is nothing to write an audit line from.
            first => first.ok(),
        };
        let done = stored::lines::<Option<Step>>(&entry.path()).is_ok_and(|steps| matches!(steps.last(), Some(None)));
        let stuck = conclude(state, &id);
        let Some(subject) = first.filter(|_| !done) else { continue };
        let settled = stuck.is_ok();
        let outcome = if settled { ", and has been rolled back" } else { "" };
        let error = format!("An {} was interrupted{outcome}. {}", subject.name(), rollback_note(&id, stuck));
        tracing::warn!("{error}");
        // The dead process may already have written an audit line that says the transaction was done.
        if settled {
            subject.audit(false, Default::default(), Some(error))?;
        }
    }
    Ok(())
}
