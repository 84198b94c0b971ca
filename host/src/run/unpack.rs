//! Lets a CLI unpack its own code while no agent is at work, so that runs need only read it.

use super::agent::Agent;
use crate::cli_folder::CliFolders;
use crate::failure::{Kind, OrFail, Result};
use crate::jail::{self, Captured};
use crate::policy::{NetworkMode, Program, Reach, Subject, Tier, folders};
use crate::settings::Settings;
use crate::{files, text};
use serde::{Deserialize, Serialize};
use std::ffi::OsString;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

const TIME_LIMIT: Duration = Duration::from_secs(120);
const MOST_LANDMARKS: usize = 64;

/// The program that was unpacked, and what it left.
#[derive(Serialize, Deserialize)]
struct Stamp {
    program: String,
    left: Vec<PathBuf>,
}

fn places(agent: &Agent, settings: &Settings) -> Vec<PathBuf> {
    let unpacked = agent.adapter.manifest.folders.values().filter(|folder| folder.unpacked);
    unpacked.map(|folder| folders::place(folder, &settings.home)).collect()
}

fn stamp_file(agent: &Agent, settings: &Settings) -> PathBuf {
    let key = text::sha256(format!("{:?}", places(agent, settings)));
    settings.cache.join("unpacked").join(format!("{}-{}", agent.name(), &key[..16]))
}

/// Makes the CLI's folders ready for a confined run.
pub fn ensure(agent: &Agent, program: &Program, settings: &Settings) -> Result<()> {
    let places = places(agent, settings);
    folders::prepare(&agent.adapter.manifest, &settings.home)?;
    if places.is_empty() {
        return Ok(());
    }
    let file = stamp_file(agent, settings);
    files::private_dir(&settings.cache.join("unpacked")).storing(&settings.cache)?;
    let _turn = files::lock(&file.with_added_extension("lock")).storing(&file)?;
    let identities = program.files.iter().filter_map(|file| file.metadata().ok());
    let identity =
        format!("{:?}", Vec::from_iter(identities.map(|it| (it.ino(), it.len(), it.ctime(), it.ctime_nsec()))));
    if files::read_json::<Stamp>(&file)
        .is_ok_and(|it| it.program == identity && it.left.iter().all(|path| path.exists()))
    {
        return Ok(());
    }

    let done = start_bare(agent, program, &agent.adapter.manifest.unpack_arguments, true, TIME_LIMIT, settings)?;
    if !done.succeeded() {
        let (name, why) = (agent.name(), done.complaint());
        return Err(Kind::CliFailed.because(format!("{name} could not unpack itself: {why}.")));
    }
    let left = places.iter().flat_map(|place| landmarks(place)).collect();
    files::write_json(&file, &Stamp { program: identity, left }).storing(&file)
}

/// A folder and its topmost entries, which are what a cleaner or another version removes.
fn landmarks(place: &Path) -> Vec<PathBuf> {
    let (mut found, mut next) = (vec![place.to_owned()], 0);
    while let Some(folder) = found.get(next).filter(|_| found.len() < MOST_LANDMARKS) {
        let entries = (next == 0 || !folder.is_symlink()).then(|| folder.read_dir().ok()).flatten();
        let room = MOST_LANDMARKS - found.len();
        found.extend(entries.into_iter().flatten().flatten().map(|entry| entry.path()).take(room));
        next += 1;
    }
    found.retain(|path| path.to_str().is_some() && path.exists());
    found
}

/// After a failure that missing code could explain, the next run unpacks again.
pub fn forget(agent: &Agent, settings: &Settings) {
    let _ = std::fs::remove_file(stamp_file(agent, settings));
}

/// Starts the CLI confined, with words from its manifest and no workspace, prompt or network.
pub fn start_bare(
    agent: &Agent,
    program: &Program,
    words: &[String],
    unpacking: bool,
    limit: Duration,
    settings: &Settings,
) -> Result<Captured> {
    let (scratch, cli) = (files::scratch(&settings.state)?, files::scratch(&settings.state)?);
    let subject = Subject {
        manifest: Some(&agent.adapter.manifest),
        program,
        grants: &agent.settings.grants,
        workspace: None,
        copy: None,
        tier: Tier::ReadOnly,
        confined: Tier::ReadOnly.confined(settings)?,
        tmp: scratch.path(),
        cli: cli.path(),
        unpacking,
    };
    let mut reach = Reach::of(subject, settings)?;
    reach.hosts.mode = NetworkMode::None;
    CliFolders::prepare(&reach.private, &reach.readable_paths())?;
    let words: Vec<OsString> = words.iter().map(Into::into).collect();
    jail::capture(&reach.launch(&words, jail::new_tag(), false), b"", limit, None)
}
