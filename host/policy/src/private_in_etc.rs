//! What ordinary users cannot read in `/etc`. Root's child could, so for root this is the slowest part of a reach.

use bridge_base::{files, paths};
use std::fs::Metadata;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, LazyLock};
use std::time::{Duration, SystemTime};

/// A second change within one tick of a file system's clock would leave the time as it was.
const COARSEST_CLOCK: Duration = Duration::from_secs(2);

/// An answer that a thread may still be working on.
pub type Pending = Arc<LazyLock<PrivateInEtc, Box<dyn FnOnce() -> PrivateInEtc + Send>>>;

#[derive(Clone, Default)]
pub struct PrivateInEtc {
    pub(crate) paths: Vec<PathBuf>,
    /// What was looked at and has not been checked since. None if a change could go unnoticed.
    seen: Option<Vec<(PathBuf, Stamp)>>,
}

/// It changes with a file's mode, and with a folder's entries.
type Stamp = (u64, u64, u32, i64, i64);

fn stamp(found: &Metadata) -> Stamp {
    (found.dev(), found.ino(), found.mode(), found.ctime(), found.ctime_nsec())
}

fn is_same((path, then): &(PathBuf, Stamp)) -> bool {
    path.symlink_metadata().is_ok_and(|now| stamp(&now) == *then)
}

fn matters() -> bool {
    rustix::process::geteuid().is_root()
}

impl From<PrivateInEtc> for Pending {
    fn from(found: PrivateInEtc) -> Self {
        Arc::new(LazyLock::new(Box::new(|| found)))
    }
}

impl PrivateInEtc {
    pub fn find() -> Self {
        if matters() { Self::walk(&paths::resolve("/etc".as_ref()), SystemTime::now()) } else { Self::default() }
    }

    /// Does a part of [`Self::renew`], until the caller has something better to do.
    pub fn check_until(&mut self, is_needed: impl Fn() -> bool) {
        while let Some(seen) = self.seen.as_mut().filter(|seen| !seen.is_empty() && !is_needed()) {
            if !seen.split_off(seen.len().saturating_sub(32)).iter().all(is_same) {
                self.seen = None;
            }
        }
    }

    /// As [`Self::find`], in a thread. That is quicker if nothing has changed.
    pub fn renew(self) -> Pending {
        let found: Pending = Arc::new(LazyLock::new(Box::new(|| if self.holds() { self } else { Self::find() })));
        if matters() {
            let (found, busy) = (Arc::clone(&found), bridge_confine::this_core());
            // Without the thread, whoever needs the answer looks.
            let _ = std::thread::Builder::new().spawn(move || {
                bridge_confine::leave_core(busy);
                LazyLock::force(&found);
            });
        }
        found
    }

    fn holds(&self) -> bool {
        self.seen.as_ref().is_some_and(|seen| seen.iter().all(is_same))
    }

    fn walk(top: &Path, now: SystemTime) -> Self {
        let settled = (now - COARSEST_CLOCK).duration_since(SystemTime::UNIX_EPOCH).map_or(0, |it| it.as_secs());
        let mut this = Self { paths: Vec::new(), seen: Some(Vec::new()) };
        let note = |this: &mut Self, path: &Path, found: Option<&Metadata>| match (&mut this.seen, found) {
            (Some(seen), Some(found)) if found.ctime() < settled.cast_signed() => {
                seen.push((path.into(), stamp(found)))
            }
            _ => this.seen = None,
        };
        note(&mut this, top, top.symlink_metadata().ok().as_ref());
        let mut folders = vec![top.to_owned()];
        while let Some(folder) = folders.pop() {
            let Ok(entries) = files::entries(&folder) else {
                // Nothing is known of what it holds, so all of it stays out.
                this.paths.push(folder);
                this.seen = None;
                continue;
            };
            for entry in entries.iter().filter(|entry| !entry.file_type().is_ok_and(|kind| kind.is_symlink())) {
                let (path, found) = (entry.path(), entry.metadata().ok());
                note(&mut this, &path, found.as_ref());
                match found {
                    Some(found) if found.mode() & 0o004 == 0 => this.paths.push(path),
                    Some(found) if found.is_dir() => folders.push(path),
                    _ => {}
                }
            }
        }
        this
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::fs::{self, Permissions};
    use std::os::unix::fs::PermissionsExt;

    #[test]
    fn an_earlier_look_holds_only_until_something_changes() {
        let changes: [fn(&Path) -> std::io::Result<()>; 3] = [
            |file| fs::set_permissions(file, Permissions::from_mode(0o600)),
            |file| fs::write(file.with_file_name("new"), ""),
            |file| fs::remove_file(file),
        ];
        for change in changes {
            let top = tempfile::tempdir_in("/tmp").unwrap();
            let (folder, file) = (top.path().join("folder"), top.path().join("folder/file"));
            fs::create_dir(&folder).and_then(|()| fs::write(&file, "")).unwrap();
            [&folder, &file].iter().for_each(|it| fs::set_permissions(it, Permissions::from_mode(0o755)).unwrap());
            assert!(!PrivateInEtc::walk(top.path(), SystemTime::now()).holds(), "it has only just changed");
            let earlier = PrivateInEtc::walk(top.path(), SystemTime::now() + 2 * COARSEST_CLOCK);
            assert!(earlier.holds() && earlier.paths.is_empty());
            // The real clock has to tick.
            std::thread::sleep(Duration::from_millis(20));
            change(&file).unwrap();
            assert!(!earlier.holds());
            let mut checked = earlier;
            checked.check_until(|| false);
            assert!(!checked.holds());
        }
    }
}
