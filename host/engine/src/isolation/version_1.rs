//! Converts a copy of format version 1. Such a copy has a git repository in `git/`. There `base` names the tree that
//! the workspace is known to have, and each run's patch names the tree that the run left. The copy's dependencies are
//! links to the workspace's.

use super::compare::Changes;
use super::survey::Survey;
use super::{Isolation, Start, VERSION, copy, relocate};
use bridge_base::failure::AtPath;
use bridge_base::failure::Result;
use bridge_base::tree::Tree;
use bridge_base::{RunId, files};
use bridge_exec::Host;
use bridge_store::journal::{FileState, State, StoredPath};
use cap_std::fs::{Metadata, MetadataExt};
use gix_hash::ObjectId;
use gix_object::FindExt;
use gix_object::tree::EntryKind;
use std::collections::{BTreeMap, HashSet};
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::{fs, io};

type Listing = BTreeMap<PathBuf, (EntryKind, ObjectId)>;

struct Objects(gix_odb::Handle);

impl Objects {
    fn list(&self, tree: &str) -> io::Result<Listing> {
        let (mut listing, mut bytes) = (Listing::new(), Vec::new());
        let mut pending = vec![(PathBuf::new(), tree.parse::<ObjectId>().map_err(io::Error::other)?)];
        while let Some((folder, id)) = pending.pop() {
            for entry in self.0.find_tree(&id, &mut bytes).map_err(io::Error::other)?.entries {
                let (path, kind) = (folder.join(OsStr::from_bytes(entry.filename)), entry.mode.kind());
                pending.extend((kind == EntryKind::Tree).then(|| (path.clone(), entry.oid.into())));
                listing.extend((kind != EntryKind::Commit).then(|| (path, (kind, entry.oid.into()))));
            }
        }
        Ok(listing)
    }

    /// Writes a file's content to `kept`. git records only whether a file is executable, so the rest of the mode is
    /// taken from `like`.
    fn state(&self, (kind, id): (EntryKind, ObjectId), like: &State, kept: &Path) -> io::Result<State> {
        if kind == EntryKind::Tree {
            return Ok(if matches!(like, State::Folder { .. }) { like.clone() } else { State::Folder { mode: 0o755 } });
        }
        let mut bytes = Vec::new();
        let content = self.0.find_blob(&id, &mut bytes).map_err(io::Error::other)?.data;
        if kind == EntryKind::Link {
            return Ok(State::Link(OsStr::from_bytes(content).into()));
        }
        let mode = match like.file().map_or(0o644, |file| file.mode) {
            mode if (mode & 0o100 != 0) == (kind == EntryKind::BlobExecutable) => mode,
            mode if mode & 0o100 != 0 => mode & 0o666,
            mode => mode | (mode & 0o444) >> 2,
        };
        files::replace(kept, content)?;
        Ok(State::File(FileState { mode, ..FileState::of(&Metadata::from_file(&fs::File::open(kept)?)?) }))
    }
}

impl Isolation {
    pub(super) fn is_version_1(&self) -> bool {
        self.folder.join("base").exists() && !self.start_file().exists()
    }

    fn objects_and_base(&self) -> io::Result<(Objects, Listing)> {
        let objects = Objects(gix_odb::at(self.folder.join("git/objects"), gix_hash::Kind::Sha1)?);
        let base = objects.list(&fs::read_to_string(self.folder.join("base"))?)?;
        Ok((objects, base))
    }

    pub(super) fn convert(&self, workspace: &Path, host: &Host) -> Result<()> {
        let folder = &self.folder;
        let _turn = files::lock(&folder.join("converting")).storing(folder)?;
        if !self.is_version_1() {
            return Ok(());
        }
        let rules = fs::read_to_string(folder.join("git/info/exclude")).storing(folder)?;
        let rules = [(StoredPath::default(), rules)].into();
        let mut start =
            Start { version: VERSION, repositories: [StoredPath::default()].into(), rules, ..Start::default() };
        let work = self.work(&start);
        let tree = Tree::open(&work).storing(&work)?;
        let links = self.read_base(&mut start, &tree, workspace).storing(folder)?;

        let incoming = folder.join("incoming");
        files::remove_tree(&incoming).and_then(|()| files::private_dir(&incoming)).storing(folder)?;
        let hidden = bridge_policy::hidden::HiddenFiles::of_workspace(&host.policy, workspace, &Default::default());
        for path in links {
            let survey = Survey::of_dependency(workspace, &path, &hidden, host)?;
            if !survey.folders.is_empty() {
                let copied = copy::folders(workspace, &incoming, &survey.folders, true, &host.state)?;
                fs::remove_file(work.join(&path))
                    .and_then(|()| fs::rename(incoming.join(&path), work.join(&path)))
                    .and_then(|()| copy::set_modes(&work, &survey.folders, copied.entries))
                    .map(|entries| start.entries.extend(entries))
                    .storing(&work)?;
            } else {
                start.entries.push((StoredPath(path.clone()), State::Link(workspace.join(&path).into())));
            }
            start.dependencies.insert(StoredPath(path));
        }
        // The session has seen the copy at its real path, so the copy must stay there.
        relocate::copy(&mut start, &tree, workspace, &work).storing(&work)?;
        files::remove_tree(&incoming).storing(folder).and_then(|()| self.save(&start))
    }

    /// Returns the links to the workspace's dependencies.
    fn read_base(&self, start: &mut Start, tree: &Tree, workspace: &Path) -> io::Result<Vec<PathBuf>> {
        let (objects, base) = self.objects_and_base()?;
        let original = Tree::open(workspace).ok();
        files::private_dir(&self.folder.join("first"))?;
        let mut links = Vec::new();
        tree.walk("".as_ref(), &mut |path, found| {
            let Some(found) = found.ok().filter(|_| !base.contains_key(path)) else { return Ok(()) };
            if State::of(&found, tree, path)? == State::Link(workspace.join(path).into()) {
                links.push(path.to_owned());
            } else if found.is_dir() && workspace.join(path).is_dir() {
                // A folder that holds only such a link is not in the base tree, so it is added here.
                start.entries.push((StoredPath(path.into()), State::Folder { mode: found.mode() & 0o7777 }));
            }
            Ok(())
        })?;
        for (path, entry) in base {
            let present = |tree: &Tree| State::at(tree, &path).ok().filter(|state| *state != State::Absent);
            let like = present(tree).or_else(|| present(original.as_ref()?)).unwrap_or(State::Absent);
            let state = objects.state(entry, &like, &self.first(&path))?;
            start.entries.push((StoredPath(path), state));
        }
        Ok(links)
    }

    /// The ignored files in the copy, unless all are caches. A result of version 1 does not list them.
    pub fn ignored_work(&self, workspace: &Path, host: &Host) -> Result<Option<Vec<PathBuf>>> {
        let start = self.start(workspace, host)?;
        let found = self.compare(&start, &HashSet::new(), workspace, host)?;
        let (paths, holds_work) = super::results::name_ignored(&found, &start, &self.work(&start));
        Ok(holds_work.then_some(paths))
    }

    /// Stores the tree that `run` left as its result.
    pub fn convert_patch(&self, run: &RunId, left: &str, workspace: &Path, host: &Host) -> Result<()> {
        let start = self.start(workspace, host)?;
        let convert = || {
            let ((objects, base), tree) = (self.objects_and_base()?, Tree::open(&self.work(&start))?);
            let (left, mut changes) = (objects.list(left)?, Changes::new());
            let first: BTreeMap<_, _> = start.entries.iter().map(|(path, state)| (&path.0, state)).collect();
            files::private_dir(&self.result(run))?;
            for (number, path) in base.keys().chain(left.keys().filter(|path| !base.contains_key(*path))).enumerate() {
                if base.get(path) != left.get(path) {
                    let first = first.get(path).map_or(State::Absent, |state| (*state).clone());
                    let like = if first == State::Absent { State::at(&tree, path)? } else { first.clone() };
                    let kept = self.result(run).join(number.to_string());
                    let mut now = left.get(path).map_or(Ok(State::Absent), |it| objects.state(*it, &like, &kept))?;
                    if let State::File(file) = &mut now {
                        file.kept = Some(number as u64);
                    }
                    changes.insert(path.clone(), (first, now));
                }
            }
            self.write_changes(run, &changes)
        };
        convert().storing(&self.folder)
    }
}
