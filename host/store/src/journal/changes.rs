//! Sums up a journal: the changed files, and which of them git or the journal cannot bring back.

use super::state::{Stamp, State};
use super::stored::{Record, Stored};
use bridge_base::outcome::Change;
use bridge_base::{QuickMap, files};
use bridge_policy::git::Repository;
use bridge_policy::{git_config, is_generated};
use gix_hash::Kind;
use gix_object::Exists;
use std::collections::{BTreeMap, HashMap, HashSet};
use std::fs::File;
use std::path::{Path, PathBuf};

/// A file larger than this is not looked for in git.
const LARGEST_SOUGHT: u64 = 64 << 20;

/// Each list has source files before dependencies and build output.
#[derive(Default)]
pub struct Summary {
    pub changed: Vec<(PathBuf, Change)>,
    /// Deleted or overwritten, and git has no copy.
    pub not_in_git: Vec<PathBuf>,
    pub not_undoable: Vec<PathBuf>,
}

/// The outermost `.git` folder at or above `path`.
pub fn git_dir_of(path: &Path) -> Option<&Path> {
    bridge_base::paths::up_to(path, ".git").next()
}

impl Stored {
    /// The records that changed something, oldest first for each path.
    ///
    /// If a repository existed both before and after the run, what the run added to its history is left out, since the
    /// user may have built on it. Objects and refs that the run deleted are included, unless the run may have packed
    /// them.
    pub(super) fn by_path(&self) -> BTreeMap<&Path, Vec<&Record>> {
        // A map is built far sooner from sorted paths, and bytes are sorted far sooner than paths. This is the same order.
        let slash_first = |byte: &u8| if *byte == b'/' { 0 } else { *byte };
        let mut changes = Vec::from_iter(self.records.iter().filter(|it| it.is_change()));
        changes.sort_by_cached_key(|it| Vec::from_iter(it.path.as_os_str().as_encoded_bytes().iter().map(slash_first)));
        let grouped = changes.chunk_by(|one, other| one.path == other.path);
        let mut found = BTreeMap::from_iter(grouped.map(|records| (records[0].path.as_path(), records.to_vec())));
        let came_or_went = |path: &Path| {
            found
                .get(path)
                .is_some_and(|all| all.iter().any(|it| it.before == State::Absent || *it.after() == State::Absent))
        };
        let is_pack =
            |dir: &Path, path: &Path| path == dir.join("packed-refs") || path.starts_with(dir.join("objects/pack"));
        let packs = found.iter().filter(|(_, records)| net_change(records).is_some_and(|it| it != Change::Deleted));
        let packed: HashSet<_> =
            packs.filter_map(|(path, _)| git_dir_of(path).filter(|dir| is_pack(dir, path))).collect();
        let lost = |dir: &Path, path: &Path| {
            let is_history = ["objects", "refs", "packed-refs"].iter().any(|part| path.starts_with(dir.join(part)));
            is_history && !packed.contains(dir) && net_change(&found[path]) == Some(Change::Deleted)
        };
        let counts = |path: &Path| {
            git_dir_of(path).is_none_or(|dir| came_or_went(dir) || came_or_went(&dir.join("HEAD")) || lost(dir, path))
        };
        let history: Vec<_> = found.keys().copied().filter(|path| !counts(path)).collect();
        history.into_iter().for_each(|path| drop(found.remove(path)));
        found
    }

    /// Whether the run has committed, or moved a branch, in a way that an undo leaves as it is.
    pub fn has_moved_history(&self) -> bool {
        let undone = self.by_path();
        let is_ref = |path: &Path| {
            git_dir_of(path).is_some_and(|dir| path == dir.join("HEAD") || path.starts_with(dir.join("refs/heads")))
        };
        self.records
            .iter()
            .any(|it| it.is_change() && it.after().is_entry() && is_ref(&it.path) && !undone.contains_key(&*it.path))
    }

    /// The path at which the run left each file, by stamp. A file that was only moved or given another mode still has
    /// its original content at that path.
    pub(super) fn left_at(&self) -> HashMap<Stamp, &Path> {
        let last: QuickMap<_, _> = self.records.iter().map(|record| (record.path.as_os_str(), record)).collect();
        last.into_values().filter_map(|it| Some((it.after().file()?.stamp, it.path.as_path()))).collect()
    }

    pub(super) fn can_undo(record: &Record, left_at: &HashMap<Stamp, &Path>) -> bool {
        match &record.before {
            _ if *record.after() == State::Unknown => false,
            State::File(file) => file.kept.is_some() || left_at.contains_key(&file.stamp),
            before => *before != State::Special,
        }
    }

    /// At most `most_sought` files are looked for in git. Any further file counts as not in git.
    pub fn summary(&self, home: &Path, most_sought: usize) -> Summary {
        let (mut summary, left_at) = (Summary::default(), self.left_at());
        let mut paths = Vec::from_iter(self.by_path());
        paths.sort_by_cached_key(|(path, _)| is_generated(path));
        let mut objects =
            Objects { workspace: &self.header.workspace, home, stores: HashMap::new(), left: most_sought };
        for (path, records) in paths {
            if !records.iter().all(|record| Self::can_undo(record, &left_at)) {
                summary.not_undoable.push(path.into());
            }
            let Some(change) = net_change(&records) else { continue };
            // All changes in one git folder are listed as a single entry.
            let (listed, whole) = git_dir_of(path).filter(|dir| *dir != path).map_or((path, false), |dir| (dir, true));
            match summary.changed.last_mut().filter(|(last, _)| whole && last == listed) {
                Some((_, so_far)) if *so_far != change => *so_far = Change::Modified,
                Some(_) => {}
                None if whole
                    && change == Change::Deleted
                    && self.header.workspace.join(listed).join("HEAD").exists() =>
                {
                    summary.changed.push((listed.into(), Change::Modified));
                }
                None => summary.changed.push((listed.into(), change)),
            }
            let Some(first) = records[0].before.file() else { continue };
            let kept_content =
                records.iter().all(|it| it.after().file().is_some_and(|after| first.has_content_of(after)));
            let safe = kept_content || left_at.contains_key(&first.stamp) || first.stamp.length == 0;
            let copy = first.kept.map(|number| self.copy(number));
            if !safe && (whole || !copy.is_some_and(|copy| objects.hold(path, &copy))) {
                summary.not_in_git.push(listed.into());
            }
        }
        summary.not_in_git.dedup();
        summary
    }
}

fn net_change(records: &[&Record]) -> Option<Change> {
    Change::between(records.first()?.before.is_entry(), records.last()?.after().is_entry())
}

/// The object stores of the repositories around the changed files. A lookup costs the same however many files a
/// repository tracks.
struct Objects<'a> {
    workspace: &'a Path,
    home: &'a Path,
    stores: HashMap<PathBuf, Option<(gix_odb::Handle, Kind)>>,
    left: usize,
}

impl Objects<'_> {
    /// Whether the repository around `path` has the content of `copy`: unchanged, with CRLF turned into LF, or in Git
    /// LFS.
    fn hold(&mut self, path: &Path, copy: &Path) -> bool {
        let Some(left) = self.left.checked_sub(1) else { return false };
        self.left = left;
        let Some(Repository { common_dir, .. }) = Repository::around(&self.workspace.join(path), self.home) else {
            return false;
        };
        let open = || {
            let format = git_config::values(&common_dir.join("config"), "extensions.objectformat").pop();
            let kind = if format.is_some_and(|it| it == Path::new("sha256")) { Kind::Sha256 } else { Kind::Sha1 };
            let mut store = gix_odb::at(common_dir.join("objects"), kind).ok()?;
            store.ignore_replacements = true;
            Some((store, kind))
        };
        let Some((store, kind)) = self.stores.entry(common_dir.clone()).or_insert_with(open) else { return false };
        let Ok(bytes) = File::open(copy).and_then(|file| files::read_at_most(file, LARGEST_SOUGHT)) else {
            return false;
        };
        let has = |bytes: &[u8]| {
            gix_object::compute_hash(*kind, gix_object::Kind::Blob, bytes).is_ok_and(|id| store.exists(&id))
        };
        let in_lfs =
            |hash: String| common_dir.join(format!("lfs/objects/{}/{}/{hash}", &hash[..2], &hash[2..4])).exists();
        has(&bytes)
            || bytes.contains(&b'\r') && has(&gix_object::bstr::ByteSlice::replace(&bytes[..], "\r\n", "\n"))
            || common_dir.join("lfs").exists() && in_lfs(bridge_base::text::sha256(&bytes))
    }
}
