//! A confined CLI gets a private folder in place of its usual one. Only what its manifest lists is copied between the
//! two, in either direction.

mod locks;
mod sessions;
mod sign_in;

pub(crate) use locks::Locks;
pub(crate) use sign_in::gains_no_command;

use crate::{Result, Run};
use bridge_base::failure::AtPath;
use bridge_base::format;
use bridge_base::{SessionId, files, paths};
use bridge_manifest::Extract;
use bridge_policy::folders::Private;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use std::collections::BTreeMap;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::{fs, io};
use wildmatch::WildMatch;

/// A config file larger than this, such as a program, is linked and not copied.
const LARGEST_COPY: u64 = 1 << 20;
const PLAN: &str = "plan.json";
const VERSION: u32 = 1;

/// Moves one session's rows, for a CLI that keeps all its sessions in one database.
pub trait SessionDatabases {
    /// Returns the user's database that had the session, with a digest of its rows.
    fn bring_in(&self, folder: &Private, session: &SessionId) -> io::Result<Option<(PathBuf, String)>>;

    fn take_out(&self, folder: &Private, session: &SessionId, brought: &BTreeMap<PathBuf, String>) -> io::Result<()>;
}

/// The private folders of one run. This is stored beside them, so that after a crash the next process can still save
/// the session.
#[derive(Default, Serialize, Deserialize)]
pub struct CliFolders {
    version: u32,
    folders: Vec<Private>,
    workspace: PathBuf,
    /// The session, if the host has chosen it or is resuming it.
    session: Option<SessionId>,
    /// For each folder, a stamp or digest of each file or database that was brought in from the user's folder.
    brought: Vec<BTreeMap<PathBuf, String>>,
}

impl CliFolders {
    /// `readable` is all that the jail may read.
    pub(crate) fn prepare(folders: &[Private], readable: &[PathBuf]) -> Result<Self> {
        for folder in folders {
            fill(folder, readable).at(&folder.users)?;
        }
        Ok(Self {
            version: VERSION,
            folders: folders.into(),
            brought: vec![BTreeMap::new(); folders.len()],
            ..Self::default()
        })
    }

    /// Brings in the session that is being resumed, and stores the plan.
    pub(crate) fn begin(&mut self, run: &Run<'_>, workspace: &Path) -> Result<()> {
        let Run { session, resume, databases, cli_folders: root, .. } = run;
        for (folder, brought) in self.folders.iter().zip(&mut self.brought) {
            let session = session.as_ref().filter(|_| *resume);
            *brought = sessions::bring_in(folder, session).at(&folder.users)?;
            brought.extend(session.map(|id| databases.bring_in(folder, id)).transpose().at(&folder.users)?.flatten());
        }
        (self.workspace, self.session) = (workspace.into(), session.clone());
        if self.folders.is_empty() { Ok(()) } else { Ok(files::write_json(&root.join(PLAN), self).at(root)?) }
    }

    pub(crate) fn locks(&self) -> Locks {
        Locks::new(self.folders.clone())
    }

    /// Copies sign-ins and the session back to the user's folders, and returns warnings. If there are none, it removes
    /// `root`. Call this once the run's processes are dead.
    pub fn conclude(root: &Path, reported: Option<&SessionId>, databases: &dyn SessionDatabases) -> Vec<String> {
        let this: Self = match format::read(&root.join(PLAN), VERSION) {
            // There is no plan until the CLI is about to start, and none for a CLI without a private folder.
            Err(cause) if cause.kind() == io::ErrorKind::NotFound => Self::default(),
            Err(cause) => {
                let plan = root.join(PLAN);
                return vec![format!(
                    "The session was not saved, since {} cannot be read ({cause}). The run's side of it is beside that for a day.",
                    plan.display()
                )];
            }
            Ok(plan) => plan,
        };
        let mut warnings = Vec::new();
        for (folder, brought) in this.folders.iter().zip(&this.brought) {
            // The run may have removed the permissions from its folders.
            files::open_up(&folder.ours);
            if let Err(cause) = sign_in::exchange(folder).and_then(|()| sign_in::forget(folder)) {
                let (users, ours) = (folder.users.display(), folder.ours.display());
                warnings.push(format!(
                    "A refreshed sign-in could not be saved in {users} ({cause}). It is in {ours} for a day."
                ));
            }
            let Some(session) = this.session.as_ref().or(reported) else { continue };
            let taken = sessions::take_out(folder, session, &this.workspace, brought)
                .and_then(|()| databases.take_out(folder, session, brought));
            if let Err(cause) = taken {
                let (users, ours) = (folder.users.display(), folder.ours.display());
                warnings.push(format!(
                    "The session was not saved in {users} ({cause}). The run's side of it is in {ours} for a day."
                ));
            }
        }
        // What cannot be removed now is pruned later.
        if warnings.is_empty() {
            let _ = files::remove_tree(root);
        }
        warnings
    }
}

fn fill(folder: &Private, readable: &[PathBuf]) -> io::Result<()> {
    files::private_dir(&folder.ours)?;
    for (name, real) in &folder.config {
        let (place, found) = (folder.ours.join(name), real.metadata());
        place.parent().into_iter().try_for_each(files::private_dir)?;
        // Small files are copied. A grant covers one inode, so through a link the run would lose access to a file that
        // the user replaces during the run.
        let small = found.ok().filter(|it| it.is_file() && it.len() <= LARGEST_COPY);
        match small.and_then(|found| Some((found, fs::read(real).ok()?))) {
            Some((found, bytes)) => {
                files::replace(&place, &bytes)?;
                let is_cache =
                    folder.crossing.caches.iter().any(|it| WildMatch::new(it).matches(&name.to_string_lossy()));
                let mode = if is_cache { 0o600 } else { 0o400 };
                fs::set_permissions(place, fs::Permissions::from_mode(mode | found.permissions().mode() & 0o100))?;
            }
            None => symlink(real, place)?,
        }
    }
    for (name, source) in &folder.extracts {
        let Some(Extract { keys, .. }) = folder.crossing.extracts.get(name) else { continue };
        // A file that does not parse is skipped, since the CLI itself would ignore it and start afresh.
        let Ok(mut fields) = files::read_json::<Map<String, Value>>(source) else { continue };
        fields.retain(|key, _| keys.contains(key));
        files::write_json(&folder.ours.join(name), &fields)?;
    }
    sign_in::exchange(folder)?;
    link_neighbours(folder, readable)
}

/// Links the user's readable neighbouring folders in beside the private folder. If the CLI's variable names a folder
/// above the CLI's own, as `XDG_DATA_HOME` does, other programs look for their files there too.
fn link_neighbours(folder: &Private, readable: &[PathBuf]) -> io::Result<()> {
    for (ours, users) in folder.ours.ancestors().zip(folder.named.ancestors()).skip(1).take(folder.depth) {
        // A folder that cannot be listed has nothing that the run could use.
        for entry in files::entries(users).unwrap_or_default() {
            let (link, real) = (ours.join(entry.file_name()), paths::resolve(&entry.path()));
            let keychain = cfg!(target_os = "macos") && entry.file_name() == "Library";
            if link.symlink_metadata().is_err() && (keychain || readable.iter().any(|path| paths::overlap(path, &real)))
            {
                symlink(real, link)?;
            }
        }
    }
    Ok(())
}
