//! Holds protected paths where mounts cannot: a snapshot before the run, a comparison after it.
//!
//! A path may not exist yet, an editor's atomic save drops a mount, and some machines have no
//! mounts at all. The snapshot is on disk, so after a crash the next host process compares.

mod aside;
mod compare;
mod node;
mod sign_in;

pub use aside::Change;

use crate::failure::{OrFail, Result, denied};
use crate::files;
use crate::policy::{Protected, paths::overlap};
use crate::store::RunId;
use aside::Aside;
use cap_std::fs::Dir;
use compare::Comparison;
use node::Node;
use serde::{Deserialize, Serialize};
use sign_in::SignIn;
use std::collections::{BTreeMap, HashSet};
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::{fs, io};

/// The extension of a snapshot that could not all be put back. It stays, and so do its copies.
const STUCK: &str = "stuck";

#[derive(Serialize, Deserialize)]
struct Snapshot {
    version: u32,
    /// Parents come before what is in them.
    entries: Vec<Entry>,
}

#[derive(Clone, Serialize, Deserialize)]
struct Entry {
    root: PathBuf,
    path: OsString,
    node: Node,
    identity: Option<String>,
    /// Only on the way to a watched path, so its own content is not compared.
    parent_only: bool,
    /// The jail was asked to make it read-only, and it has no second name to be written through.
    mounted: bool,
}

impl Entry {
    fn path(&self) -> &Path {
        self.path.as_ref()
    }
}

pub struct Guard {
    state: PathBuf,
}

impl Guard {
    pub fn new(state: &Path) -> Self {
        Self { state: state.into() }
    }

    fn folder(&self) -> PathBuf {
        self.state.join("guard")
    }

    fn blobs(&self) -> PathBuf {
        self.folder().join("blobs")
    }

    fn file(&self, run: &RunId) -> PathBuf {
        self.folder().join(format!("{run}.json"))
    }

    pub fn aside_folder(&self, run: &RunId) -> PathBuf {
        self.state.join("aside").join(run.as_str())
    }

    fn lock(&self) -> io::Result<fs::File> {
        files::private_dir(&self.blobs())?;
        files::lock(&self.folder().join("lock"))
    }

    /// `protected` lies within `writable`. `read_only` is what the jail is asked to mount.
    pub fn snapshot(
        &self,
        run: &RunId,
        protected: &Protected,
        writable: &[PathBuf],
        read_only: &[PathBuf],
    ) -> Result<()> {
        if protected.watched.is_empty() && protected.sign_ins.is_empty() {
            return Ok(());
        }
        let _lock = self.lock().storing(&self.folder())?;
        let root_of = |path: &Path| {
            let root =
                writable.iter().filter(|root| path.starts_with(root)).min_by_key(|root| root.as_os_str().len())?;
            Some(if root == path { root.parent()? } else { root.as_path() })
        };
        // A run in progress may have planted something. Its snapshot has what was there before.
        let mut entries = BTreeMap::new();
        for entry in self.snapshots().into_iter().flat_map(|snapshot| snapshot.entries) {
            let path = entry.root.join(&entry.path);
            if root_of(&path).is_some() {
                entries.insert(path, entry);
            }
        }
        let sign_ins = protected.sign_ins.iter().map(|(path, prefix)| (path, Some(prefix.as_str())));
        for (path, command_prefix) in protected.watched.iter().map(|path| (path, None)).chain(sign_ins) {
            let Some(root) = root_of(path).filter(|root| root.is_dir()) else { continue };
            self.record(root, path, command_prefix, &mut entries).storing(path)?;
        }
        for (path, entry) in &mut entries {
            let one_name =
                path.symlink_metadata().is_ok_and(|it| it.is_dir() || std::os::unix::fs::MetadataExt::nlink(&it) == 1);
            entry.mounted = one_name && read_only.contains(path);
        }
        let snapshot = Snapshot { version: 1, entries: entries.into_values().collect() };
        files::write_json(&self.file(run), &snapshot).storing(&self.folder())
    }

    fn record(
        &self,
        root: &Path,
        path: &Path,
        command_prefix: Option<&str>,
        entries: &mut BTreeMap<PathBuf, Entry>,
    ) -> io::Result<()> {
        let dir = Dir::open_ambient_dir(root, cap_std::ambient_authority())?;
        let mut below = PathBuf::new();
        for part in path.strip_prefix(root).unwrap_or(path) {
            below.push(part);
            let whole = root.join(&below);
            match entries.get(&whole) {
                Some(known) if !known.parent_only => break,
                Some(_) if whole != path => continue,
                _ => {}
            }
            let found = node::look(&dir, &below)?;
            let parent_only = whole != path && found.as_ref().is_none_or(cap_std::fs::Metadata::is_dir);
            let node = match command_prefix {
                _ if parent_only => Node::Absent,
                Some(prefix) if whole == path => Node::SignIn(SignIn::record(&dir, &below, prefix)),
                _ => Node::record(&dir, &below, &self.blobs())?,
            };
            let identity = found.as_ref().map(node::identity);
            entries.insert(
                whole,
                Entry { root: root.into(), path: below.clone().into(), node, identity, parent_only, mounted: false },
            );
            if !parent_only {
                break;
            }
        }
        Ok(())
    }

    /// The runs whose snapshots have not been compared yet.
    pub fn unsettled(&self) -> Vec<RunId> {
        let names = self.folder().read_dir().into_iter().flatten().flatten().map(|entry| entry.file_name());
        names.filter_map(|name| name.to_str()?.strip_suffix(".json")?.parse().ok()).collect()
    }

    /// Since when a protected path may hold something that a run has planted, in seconds.
    pub fn in_doubt_since(&self) -> Option<i64> {
        let written =
            |run: &RunId| self.file(run).metadata().map_or(0, |found| std::os::unix::fs::MetadataExt::mtime(&found));
        self.unsettled().iter().map(written).min()
    }

    fn snapshots(&self) -> Vec<Snapshot> {
        // One that a power cut has emptied must not stop every later run. Its own run reports it.
        self.unsettled().iter().filter_map(|run| files::read_json(&self.file(run)).ok()).collect()
    }

    /// Call this once the run's processes are dead. `mounts` says whether the jail kept `read_only` so.
    ///
    /// Returns all that was set aside for this run, and what could not be put back.
    pub fn settle(&self, run: &RunId, mounts: bool) -> (Vec<(PathBuf, Change)>, Vec<String>) {
        let mut problems = Vec::new();
        let mut settle = || {
            files::reopen_own(&self.folder());
            files::reopen(&self.aside_folder(run));
            let mut aside = Aside::open(self.aside_folder(run))?;
            if self.file(run).try_exists()? {
                let _lock = self.lock()?;
                let snapshot: Snapshot = files::read_json(&self.file(run))?;
                problems = self.compare(&snapshot, mounts, &mut aside);
                if problems.is_empty() {
                    fs::remove_file(self.file(run))?;
                } else {
                    let list = self.file(run).with_extension(STUCK);
                    fs::rename(self.file(run), &list)?;
                    problems.push(format!(
                        "their copies are in {}, listed in {}",
                        self.blobs().display(),
                        list.display()
                    ));
                }
            }
            io::Result::Ok(aside.changes())
        };
        let changes = settle().unwrap_or_else(|cause| {
            problems.push(format!("the snapshot {} ({cause})", self.file(run).display()));
            Vec::new()
        });
        (changes, problems)
    }

    /// Returns what could not be put back.
    fn compare(&self, snapshot: &Snapshot, mounts: bool, aside: &mut Aside) -> Vec<String> {
        let (blobs, mut held, mut problems) = (self.blobs(), None, Vec::new());
        for entries in snapshot.entries.chunk_by(|one, next| one.root == next.root) {
            let Some(mut comparison) = Comparison::open(&entries[0].root, &blobs, aside).transpose() else { continue };
            for entry in entries {
                let path = entry.root.join(&entry.path);
                let cause = match &mut comparison {
                    _ if held.as_ref().is_some_and(|held| path.starts_with(held)) => continue,
                    // The run could not write it, so any change is the user's own.
                    // Seatbelt denies by name, which no atomic save undoes.
                    Ok(comparison)
                        if mounts && entry.mounted && (cfg!(target_os = "macos") || comparison.unmoved(entry)) =>
                    {
                        held = Some(path);
                        continue;
                    }
                    Ok(comparison) => comparison.settle(entry).err().map(|cause| cause.to_string()),
                    Err(cause) => Some(cause.to_string()),
                };
                problems.extend(cause.map(|cause| format!("{} ({cause})", path.display())));
            }
        }
        problems
    }

    /// Accepts whatever has changed since the snapshot.
    pub fn discard(&self, run: &RunId) -> Result<()> {
        match fs::remove_file(self.file(run)) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
            removed => removed.storing(&self.folder()),
        }
    }

    /// Undoes [`Self::settle`], on the user's word.
    pub fn restore(&self, run: &RunId) -> Result<Vec<PathBuf>> {
        let _lock = self.lock().storing(&self.folder())?;
        let folder = self.aside_folder(run);
        let paths = Aside::open(folder.clone()).storing(&folder)?.changes();
        let watches = |entry: &Entry| {
            paths.iter().any(|(path, _)| !entry.parent_only && overlap(path, &entry.root.join(&entry.path)))
        };
        if self.snapshots().iter().any(|snapshot| snapshot.entries.iter().any(watches)) {
            return Err(denied(
                "An active run is watching those paths and would set them aside again; try once it has ended.",
            ));
        }
        Aside::open(folder.clone()).and_then(|mut aside| aside.undo()).storing(&folder)
    }

    /// Drops the copies that no snapshot needs. They are only a cache of files that still exist.
    pub fn drop_unused_copies(&self) -> io::Result<()> {
        let _lock = self.lock()?;
        let mut snapshots = self.snapshots();
        let stuck = self.folder().read_dir()?.flatten().map(|entry| entry.path());
        let stuck = stuck.filter(|file| file.extension().is_some_and(|it| it == STUCK));
        snapshots.extend(stuck.filter_map(|file| files::read_json(&file).ok()));
        let mut needed = Vec::new();
        snapshots.iter().flat_map(|snapshot| &snapshot.entries).for_each(|entry| entry.node.blobs(&mut needed));
        let needed: HashSet<_> = needed.into_iter().collect();
        let mut unused =
            self.blobs().read_dir()?.flatten().filter(|it| !needed.contains(&*it.file_name().to_string_lossy()));
        unused.try_for_each(|blob| fs::remove_file(blob.path()))
    }
}
