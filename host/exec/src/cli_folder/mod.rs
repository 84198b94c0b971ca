//! A confined CLI gets a private folder in place of its usual one. Only what its manifest lists is copied between the
//! two, in either direction.

mod locks;
mod sessions;
mod sign_in;

pub(crate) use locks::{Locks, UsersLock};
pub use sessions::MOST_OFFERED;
pub(crate) use sign_in::{gains_no_command, save};

use crate::{Result, Run};
use bridge_base::failure::AtPath;
use bridge_base::format;
use bridge_base::{SessionId, files, paths};
use bridge_manifest::Extract;
use bridge_policy::Reach;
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

    /// The sessions in the run's database.
    fn sessions(&self, folder: &Private) -> io::Result<Vec<SessionId>>;
}

/// Which sessions a run has.
pub enum Sessions {
    /// One, which the CLI reports unless it is given here.
    One { id: Option<SessionId>, resume: bool },
    /// A person is at the CLI's screen, and may resume one of these or of the workspace's latest, and start any number.
    Any(Vec<SessionId>),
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
    /// Set if every session that the run has written goes back: when the run began.
    #[serde(default)]
    any_since: Option<std::time::SystemTime>,
    /// For each folder, a stamp or digest of each file or database that was brought in from the user's folder.
    brought: Vec<BTreeMap<PathBuf, String>>,
}

impl CliFolders {
    pub(crate) fn prepare(reach: &Reach) -> Result<Self> {
        let folders = reach.private_folders();
        for folder in folders {
            fill(folder, reach).at(&folder.users)?;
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
        let Run { sessions, databases, cli_folders: root, .. } = run;
        for (folder, brought) in self.folders.iter().zip(&mut self.brought) {
            let resumed = match sessions {
                Sessions::One { id, resume } => Vec::from_iter(id.clone().filter(|_| *resume)),
                Sessions::Any(known) => [known.clone(), sessions::latest_in(folder, workspace)].concat(),
            };
            *brought = sessions::bring_in(folder, &resumed).at(&folder.users)?;
            for id in resumed.iter().take(1) {
                brought.extend(databases.bring_in(folder, id).at(&folder.users)?);
            }
        }
        self.workspace = workspace.into();
        match sessions {
            Sessions::One { id, .. } => self.session.clone_from(id),
            // Files are stamped by a coarser clock.
            Sessions::Any(_) => {
                self.any_since = Some(std::time::SystemTime::now() - std::time::Duration::from_millis(20))
            }
        }
        if self.folders.is_empty() { Ok(()) } else { Ok(files::write_json(&root.join(PLAN), self).at(root)?) }
    }

    /// The sessions that a person has worked in at the CLI's screen.
    pub fn sessions_written(root: &Path, databases: &dyn SessionDatabases) -> Vec<SessionId> {
        // `conclude` reports what cannot be read.
        let this: Self = format::read(&root.join(PLAN), VERSION).unwrap_or_default();
        this.folders.iter().flat_map(|folder| this.written_in(folder, databases).unwrap_or_default()).collect()
    }

    fn written_in(&self, folder: &Private, databases: &dyn SessionDatabases) -> io::Result<Vec<SessionId>> {
        let Some(since) = self.any_since else { return Ok(Vec::new()) };
        let mut ids = sessions::written_since(folder, since);
        ids.extend(Vec::from_iter(databases.sessions(folder)?.into_iter().filter(|id| !ids.contains(id))));
        Ok(ids)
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
            let one = this.session.as_ref().or(reported).filter(|_| this.any_since.is_none()).cloned();
            let take = |session: &SessionId| {
                sessions::take_out(folder, session, &this.workspace, brought)
                    .and_then(|()| databases.take_out(folder, session, brought))
            };
            let take_all = |written: Vec<_>| Vec::from_iter(written.iter().chain(&one).filter_map(|it| take(it).err()));
            for cause in this.written_in(folder, databases).map_or_else(|cause| vec![cause], take_all) {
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

fn fill(folder: &Private, reach: &Reach) -> io::Result<()> {
    let (credentials, workspace) = (reach.credentials(), reach.start_folder());
    files::private_dir(&folder.ours)?;
    for (name, real) in &folder.config {
        let (place, found) = (folder.ours.join(name), real.metadata());
        place.parent().into_iter().try_for_each(files::private_dir)?;
        // Small files are copied. A grant covers one inode, so through a link the run would lose access to a file that
        // the user replaces during the run.
        let small = found.ok().filter(|it| it.is_file() && it.len() <= LARGEST_COPY);
        match small.and_then(|found| Some((found, fs::read(real).ok()?))) {
            Some((found, bytes)) => {
                files::replace(&place, &credentials.masked(&bytes))?;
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
        let Ok(whole) = files::read_json::<Value>(source) else { continue };
        let mut fields = Value::Object(Map::new());
        for key in keys {
            let path =
                Vec::from_iter(key.split('/').map(|part| part.replace("{workspace}", &workspace.to_string_lossy())));
            if let Some(value) = path.iter().try_fold(&whole, |value, name| value.get(name)) {
                *path.iter().fold(&mut fields, |field, name| &mut field[name]) = value.clone();
            }
        }
        files::replace(&folder.ours.join(name), &credentials.masked(fields.to_string().as_bytes()))?;
    }
    folder.given.iter().try_for_each(|(name, content)| files::replace(&folder.ours.join(name), content))?;
    sign_in::exchange(folder)?;
    link_neighbours(folder, &reach.readable_paths())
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
