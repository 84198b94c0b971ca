//! Lets a CLI unpack its own code while no agent is at work, so that runs need only read it.

use crate::{Captured, Error, Host, Result, Work};
use bridge_adapter::VerifiedAdapter;
use bridge_base::failure::AtPath;
use bridge_base::{files, format, text};
use bridge_manifest::Manifest;
use bridge_policy::{Cli, Grants, Places, Program, Request, Subject, folders};
use serde::{Deserialize, Serialize};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

const TIME_LIMIT: Duration = Duration::from_secs(120);
const MOST_LANDMARKS: usize = 64;
const STAMP_VERSION: u32 = 1;

/// A CLI as it is installed here, with the operator's grants for it.
#[derive(Clone, Copy)]
pub struct Installed<'a> {
    pub adapter: &'a VerifiedAdapter,
    pub grants: &'a Grants,
    pub program: &'a Program,
}

/// The program that was unpacked, and what it left. Version 1 has no `version`.
#[derive(Serialize, Deserialize)]
struct Stamp {
    program: String,
    left: Vec<PathBuf>,
}

fn places(manifest: &Manifest, host: &Host) -> Vec<PathBuf> {
    let unpacked = manifest.folders.values().filter(|folder| folder.unpacked);
    unpacked.map(|folder| folders::place(folder, &host.policy.places)).collect()
}

fn stamp_file(manifest: &Manifest, host: &Host) -> PathBuf {
    let key = text::sha256(format!("{:?}", places(manifest, host)));
    host.cache.join("unpacked").join(format!("{}-{}", manifest.name, &key[..16]))
}

/// Makes the CLI's folders ready for a confined run.
pub fn ensure(cli: Installed<'_>, host: &Host) -> Result<()> {
    let (manifest, program) = (&cli.adapter.manifest, cli.program);
    let places = places(manifest, host);
    make_writable_parts(manifest, &host.policy.places)?;
    if places.is_empty() {
        return Ok(());
    }
    let file = stamp_file(manifest, host);
    files::private_dir(&host.cache.join("unpacked")).at(&host.cache)?;
    let _turn = files::lock(&file.with_added_extension("lock")).at(&file)?;
    let identities = program.files.iter().filter_map(|file| file.metadata().ok());
    let identity =
        format!("{:?}", Vec::from_iter(identities.map(|it| (it.ino(), it.len(), it.ctime(), it.ctime_nsec()))));
    let stamp = format::read_if_whole::<Stamp>(&file, STAMP_VERSION).at(&file)?;
    if stamp.is_some_and(|it| it.program == identity && it.left.iter().all(|path| path.exists())) {
        return Ok(());
    }

    let done = start_bare(cli, true, TIME_LIMIT, host)?;
    if !done.succeeded() {
        return Err(Error::Unpack { cli: manifest.name.clone(), why: done.complaint() });
    }
    let left = places.iter().flat_map(|place| landmarks(place)).collect();
    Ok(files::write_json(&file, &Stamp { program: identity, left }).at(&file)?)
}

/// A folder and its topmost entries, which are what a cleaner or another version removes.
fn landmarks(place: &Path) -> Vec<PathBuf> {
    let (mut found, mut next) = (vec![place.to_owned()], 0);
    while let Some(folder) = found.get(next).filter(|_| found.len() < MOST_LANDMARKS) {
        // With fewer landmarks, a missing part is noticed only when a run fails.
        let entries = (next == 0 || !folder.is_symlink()).then(|| files::entries(folder).unwrap_or_default());
        let room = MOST_LANDMARKS - found.len();
        found.extend(entries.into_iter().flatten().map(|entry| entry.path()).take(room));
        next += 1;
    }
    found.retain(|path| path.to_str().is_some() && path.exists());
    found
}

/// After a failure that missing code could explain, the next run unpacks again.
pub fn forget(manifest: &Manifest, host: &Host) {
    // There is no stamp for a CLI that does not unpack.
    let _ = std::fs::remove_file(stamp_file(manifest, host));
}

/// Asks the CLI for its version, after [`ensure`].
pub fn version(cli: Installed<'_>, limit: Duration, host: &Host) -> Result<Captured> {
    start_bare(cli, false, limit, host)
}

/// Starts the CLI with words from its manifest, and with no workspace, prompt or network.
fn start_bare(cli: Installed<'_>, unpacking: bool, limit: Duration, host: &Host) -> Result<Captured> {
    let (Installed { adapter, grants, program }, tmp, folders) = (cli, host.scratch()?, host.scratch()?);
    let cli = Cli { adapter, grants, folders: folders.path() };
    let subject = if unpacking { Subject::Unpack(cli) } else { Subject::Version(cli) };
    let reach = host.policy.authorize(Request { subject, program, tmp: tmp.path() })?;
    crate::capture(&reach, Work::Declared, b"", limit, host)
}

/// Makes what the CLI may write but could not create, its folder being read-only.
fn make_writable_parts(manifest: &Manifest, places: &Places) -> Result<()> {
    for folder in manifest.folders.values() {
        let place = folders::place(folder, places);
        let below = folder
            .write
            .iter()
            .chain(&folder.read_only)
            .filter(|name| name.ends_with('/'))
            .map(|name| place.join(name));
        for path in below.chain((folder.unpacked || !folder.create.is_empty()).then(|| place.clone())) {
            let path: PathBuf = path.components().collect();
            files::private_dir(&path).at(&path)?;
        }
        for path in folder.create.iter().map(|name| place.join(name)).filter(|path| path.symlink_metadata().is_err()) {
            files::private().append(true).create(true).open(&path).at(&path)?;
        }
    }
    Ok(())
}

/// Whether [`ensure`] has nothing to do for this CLI, on any machine.
pub fn makes_nothing(manifest: &Manifest) -> bool {
    manifest
        .folders
        .values()
        .all(|it| !it.unpacked && [&it.write, &it.read_only, &it.create].iter().all(|it| it.is_empty()))
}
