//! A CLI takes a lock before it refreshes its sign-in. While a run holds that lock in its private folder, the host
//! holds the same lock in the user's folder. So runs and the user's own CLI take turns, and each sees the last refresh.

use super::sign_in;
use bridge_base::tree::Tree;
use bridge_base::{files, poll};
use bridge_confine::Made;
use bridge_policy::folders::Private;
use std::collections::BTreeMap;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant, SystemTime};

/// After this long the run goes ahead without the lock, just as its CLI would once it judged the lock stale.
const PATIENCE: Duration = Duration::from_secs(30);
/// How long a CLI may take from opening a lock file to locking it.
const TIME_TO_LOCK: Duration = Duration::from_millis(200);

#[derive(Default)]
pub struct Locks {
    folders: Vec<Private>,
    /// The user's locks that the host holds, by the lock's path in the private folder. Sign-ins are exchanged only
    /// under this mutex.
    held: Mutex<BTreeMap<PathBuf, UsersLock>>,
}

pub enum UsersLock {
    /// The lock is a folder, which is created to lock and removed to unlock.
    Folder(PathBuf),
    /// The lock is `flock` on a file.
    File { _lock: File, since: Instant },
}

impl UsersLock {
    fn folder(path: &Path) -> Option<Self> {
        let age = path.metadata().and_then(|found| found.modified()).ok().and_then(|time| time.elapsed().ok());
        let _stale = age.filter(|age| *age > PATIENCE).map(|_| fs::remove_dir(path));
        fs::create_dir(path).ok().map(|()| Self::Folder(path.into()))
    }

    fn file(path: &Path) -> Option<Self> {
        let file = files::private().append(true).create(true).open(path).ok()?;
        file.try_lock().ok().map(|()| Self::File { _lock: file, since: Instant::now() })
    }

    /// Waits for a lock of either kind. A final slash marks a folder.
    pub fn take(path: &Path) -> Option<Self> {
        let is_folder = path.as_os_str().as_encoded_bytes().ends_with(b"/");
        poll::within(PATIENCE, || if is_folder { Self::folder(path) } else { Self::file(path) })
    }
}

impl Drop for UsersLock {
    fn drop(&mut self) {
        if let Self::Folder(path) = self {
            // If the folder is gone, another process has removed it as stale.
            let _ = fs::remove_dir(path);
        }
    }
}

impl Locks {
    pub(super) fn new(mut folders: Vec<Private>) -> Self {
        folders.retain(|folder| !folder.sign_ins.is_empty());
        Self { folders, held: Mutex::default() }
    }

    /// The user's lock that matches `path`, a lock in a private folder. `ending` is the suffix that marks the lock's
    /// kind in the manifest: `/` for a folder, and nothing for a file.
    fn users(&self, path: &Path, ending: &str) -> Option<PathBuf> {
        let folder = self.folders.iter().find(|folder| path.parent() == Some(&folder.ours))?;
        let name = path.file_name()?.to_str()?;
        folder.crossing.locks.contains(&format!("{name}{ending}")).then(|| folder.users.join(name))
    }

    pub fn before_making(&self, path: &Path, make: &mut dyn FnMut() -> Made) -> Made {
        let Some(users) = self.users(path, "/") else { return make() };
        self.hold(path, || UsersLock::folder(&users));
        make().inspect_err(|_| self.removed(path))
    }

    pub fn before_opening(&self, path: &Path, make: &mut dyn FnMut() -> Made) -> Made {
        if let Some(users) = self.users(path, "") {
            if let Some(UsersLock::File { since, .. }) = self.held().get_mut(path) {
                *since = Instant::now();
            }
            self.hold(path, || UsersLock::file(&users));
        }
        make()
    }

    fn hold(&self, path: &Path, take: impl FnMut() -> Option<UsersLock>) {
        if !self.held().contains_key(path) {
            let taken = poll::within(PATIENCE, take);
            let mut held = self.held();
            held.extend(taken.map(|taken| (path.to_owned(), taken)));
            self.exchange(&held);
        }
    }

    pub fn removed(&self, path: &Path) {
        if self.users(path, "/").is_some() {
            let mut held = self.held();
            self.exchange(&held);
            held.remove(path);
        }
    }

    /// Exchanges sign-ins, and releases each file lock that the run has released. With `last`, releases every lock.
    pub fn catch_up(&self, last: bool) {
        let mut held = self.held();
        let is_over = |path: &Path, lock: &UsersLock| match lock {
            UsersLock::Folder(users) => {
                // A fresh time shows that the lock's holder is alive. If setting it fails, others only wait less.
                let _ = File::open(users).and_then(|folder| folder.set_modified(SystemTime::now()));
                false
            }
            UsersLock::File { since, .. } => {
                let theirs = || Tree::open(path.parent()?).ok()?.read(path.file_name()?.as_ref()).ok();
                since.elapsed() > TIME_TO_LOCK && theirs().is_none_or(|file| file.try_lock().is_ok())
            }
        };
        let over: Vec<_> =
            held.iter().filter(|(path, lock)| last || is_over(path, lock)).map(|(path, _)| path.clone()).collect();
        self.exchange(&held);
        over.iter().for_each(|path| drop(held.remove(path)));
    }

    /// A failed exchange is tried again later, and is reported if it still fails when the run is concluded.
    fn exchange(&self, _turn: &MutexGuard<'_, BTreeMap<PathBuf, UsersLock>>) {
        self.folders.iter().for_each(|folder| drop(sign_in::exchange(folder)));
    }

    fn held(&self) -> MutexGuard<'_, BTreeMap<PathBuf, UsersLock>> {
        self.held.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
