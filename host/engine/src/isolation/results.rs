//! What each run left in the copy. Each result is stored separately, so that it can be applied whatever later runs do
//! in the copy.

use super::compare::{Changes, Comparison, in_git_dir};
use super::{Isolation, Start};
use bridge_base::failure::AtPath;
use bridge_base::failure::Result;
use bridge_base::outcome::Change;
use bridge_base::tree::Tree;
use bridge_base::{RunId, files, text};
use bridge_exec::Host;
use bridge_git::patch::{self, Blob, Written};
use bridge_policy::is_generated;
use bridge_store::Patch;
use bridge_store::journal::{Source, State, StoredPath, Version};
use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};

/// Folders that tools refill unasked. A new folder with a `CACHEDIR.TAG`, such as cargo's `target`, is a cache too.
const CACHES: &[&str] = &["__pycache__", ".pytest_cache", ".mypy_cache", ".ruff_cache"];
/// The hidden folders in a `node_modules` that hold packages. Any other hidden name there is a tool's own state.
const PACKAGE_STORES: &[&str] = &[".pnpm", ".store", ".bun", ".deno"];
/// If a folder has more ignored files than this, the folder is listed instead of the files.
const MOST_NAMED_IN_FOLDER: usize = 10;

/// What a run's result says of the copy.
pub struct Outcome {
    pub work: PathBuf,
    pub patch: Patch,
    pub changed: Vec<(PathBuf, Change)>,
    pub not_in_copy: Vec<String>,
    pub not_in_patch: Vec<PathBuf>,
    /// Whether `not_in_patch` has anything other than caches.
    pub holds_work: bool,
    /// Why some of the work could not be stored.
    pub missed: Option<String>,
    pub warnings: Vec<String>,
}

/// One path's state, and the file that holds its content.
#[derive(Clone)]
pub struct Side {
    pub state: State,
    pub content: Option<PathBuf>,
}

/// Each path as the workspace is known to have it, and as a run left it.
pub type Differences = BTreeMap<PathBuf, (Side, Side)>;

impl Side {
    pub fn version(&self) -> Version {
        Version::of(&self.state, self.content.clone().map(Source::Kept)).unwrap_or(Version::Special)
    }

    pub fn blob(&self) -> Blob<'_> {
        match &self.state {
            State::Link(target) => Blob::Link(target.as_ref()),
            State::File(file) => Blob::File {
                executable: file.mode & 0o100 != 0,
                length: file.stamp.length,
                content: self.content.as_deref(),
            },
            _ => Blob::None,
        }
    }

    /// Two folders never count as the same, since an apply may have to make one writable.
    fn is_same_entry(&self, other: &Self) -> io::Result<bool> {
        Ok(match (&self.state, &other.state, self.content.as_ref().zip(other.content.as_ref())) {
            (State::File(one), State::File(two), Some((ours, theirs))) => {
                (one.mode, one.stamp.length) == (two.mode, two.stamp.length)
                    && files::same_bytes(File::open(ours)?, File::open(theirs)?)?
            }
            (State::Folder { .. }, ..) => false,
            (one, two, _) => one == two,
        })
    }
}

impl Isolation {
    pub(super) fn result(&self, run: &RunId) -> PathBuf {
        self.folder.join("results").join(run.as_str())
    }

    pub(super) fn changes_file(&self, run: &RunId) -> PathBuf {
        self.result(run).join("changes.json")
    }

    pub(super) fn write_changes(&self, run: &RunId, changes: &Changes) -> io::Result<()> {
        let listed = changes.iter().map(|(path, (first, now))| (StoredPath(path.clone()), first, now));
        files::write_json(&self.changes_file(run), &Vec::from_iter(listed))
    }

    /// How the copy differed from its start when `run` ended.
    fn sides(&self, run: Option<&RunId>) -> io::Result<Differences> {
        let Some(run) = run else { return Ok(Differences::new()) };
        let listed: Vec<(StoredPath, State, State)> = files::read_json(&self.changes_file(run))?;
        let sides = |(StoredPath(path), first, now): (StoredPath, State, State)| {
            let was = first.file().map(|_| self.first(&path)).filter(|kept| kept.exists());
            let is = now.file().and_then(|file| file.kept).map(|number| self.result(run).join(number.to_string()));
            (path, (Side { state: first, content: was }, Side { state: now, content: is }))
        };
        Ok(listed.into_iter().map(sides).collect())
    }

    /// All of the work of `run` that has not been applied to the workspace yet.
    pub(super) fn differences(&self, run: &RunId) -> io::Result<Differences> {
        let mut all = self.sides(Some(run))?;
        for (path, (first, given)) in self.sides(self.applied()?.last())? {
            let wanted = all.remove(&path).map_or(first, |(_, wanted)| wanted);
            if !given.is_same_entry(&wanted)? {
                all.insert(path, (given, wanted));
            }
        }
        Ok(all)
    }

    pub(super) fn applied(&self) -> io::Result<Vec<RunId>> {
        self.noted("applied")
    }

    fn noted<T: serde::de::DeserializeOwned + Default>(&self, name: &str) -> io::Result<T> {
        match files::read_json(&self.folder.join(name)) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(T::default()),
            read => read,
        }
    }

    /// Stores the copy's current state as the result of `run`, and writes the unapplied changes to `patch_file`.
    pub fn conclude(&self, run: &RunId, workspace: &Path, patch_file: &Path, host: &Host) -> Result<Outcome> {
        let (start, folder) = (self.start(workspace, host)?, &self.folder);
        let work = self.work(&start);
        self.take_first_contents(&start).storing(folder)?;
        let earlier = || {
            let latest: Option<RunId> = self.noted("latest")?;
            let latest = self.sides(latest.as_ref().filter(|latest| self.changes_file(latest).exists()))?;
            io::Result::Ok(latest.into_keys().chain(self.sides(self.applied()?.last())?.into_keys()).collect())
        };
        let mut found = self.compare(&start, &earlier().storing(folder)?, workspace, host)?;
        self.store(run, &work, &mut found).storing(folder)?;

        let differences = self.differences(run).storing(folder)?;
        let change = |(path, (base, wanted)): (&PathBuf, &(Side, Side))| {
            Some((path.clone(), Change::between(base.state.is_entry(), wanted.state.is_entry())?))
        };
        let mut changed = Vec::from_iter(differences.iter().filter_map(change));
        changed.sort_by_cached_key(|(path, _)| is_generated(path));
        let entries = differences.iter().map(|(path, (base, wanted))| (path.as_path(), [base.blob(), wanted.blob()]));
        let Written { insertions, deletions, diffstat, sha256, warnings } = match changed.len() {
            0 => files::replace(patch_file, b"")
                .storing(patch_file)
                .map(|()| Written { sha256: text::sha256(""), ..Written::default() })?,
            _ => patch::write(entries, patch_file, host)?,
        };
        let patch = Patch {
            path: patch_file.into(),
            files_changed: changed.len(),
            insertions,
            deletions,
            diffstat,
            sha256: Some(sha256),
            tree: None,
        };
        let missed = (!found.unreadable.is_empty()).then(|| {
            let paths = text::some_paths(&found.unreadable);
            format!("Some files are missing from the patch and remain in {}: cannot read {paths}", work.display())
        });
        let (not_in_patch, holds_work) = name_ignored(&found, &start, &work);
        Ok(Outcome { patch, changed, not_in_copy: start.lacks, not_in_patch, holds_work, missed, warnings, work })
    }

    fn store(&self, run: &RunId, work: &Path, found: &mut Comparison) -> io::Result<()> {
        let (tree, result) = (Tree::open(work)?, self.result(run));
        files::remove_tree(&result).and_then(|()| files::private_dir(&result))?;
        for (number, (path, (first, now))) in found.changes.iter_mut().enumerate() {
            let State::File(file) = now else { continue };
            match tree.read(path) {
                Ok(mut source) => {
                    let mut kept =
                        files::private().write(true).create_new(true).open(result.join(number.to_string()))?;
                    io::copy(&mut source, &mut kept)?;
                    file.kept = Some(number as u64);
                }
                Err(_) => {
                    found.unreadable.push(path.clone());
                    *now = first.clone();
                }
            }
        }
        found.changes.retain(|_, (first, now)| first != now || matches!(now, State::Folder { .. }));
        self.write_changes(run, &found.changes)?;
        files::write_json(&self.folder.join("latest"), run)
    }
}

/// Lists the ignored paths, with caches last. The flag says whether there is anything other than caches.
pub fn name_ignored(found: &Comparison, start: &Start, work: &Path) -> (Vec<PathBuf>, bool) {
    let known = start.entries.iter().take_while(|_| !found.ignored.is_empty()).map(|(path, _)| path.0.as_path());
    let known: BTreeSet<_> = known.chain(found.changes.keys().map(PathBuf::as_path)).collect();
    let is_cache = |folder: &Path| {
        let named = |names: &[&str]| names.iter().any(|name| folder.ends_with(name));
        let hidden = folder.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"."));
        let is_state =
            hidden && folder.parent().is_some_and(|it| it.ends_with("node_modules")) && !named(PACKAGE_STORES);
        // Only a new folder counts, since uv puts this tag in a virtual environment too.
        let tagged = || !known.contains(folder) && work.join(folder).join("CACHEDIR.TAG").symlink_metadata().is_ok();
        named(CACHES) || is_state || tagged()
    };
    let (mut groups, mut caches) = (BTreeMap::<_, Vec<_>>::new(), BTreeSet::<&Path>::new());
    for path in &found.ignored {
        let folders = || path.ancestors().filter(|folder| !folder.as_os_str().is_empty());
        match folders().find(|folder| caches.contains(folder)).or_else(|| folders().filter(|it| is_cache(it)).last()) {
            Some(cache) => drop(caches.insert(cache)),
            None => {
                let new_folder = || folders().filter(|folder| !known.contains(folder)).last();
                groups
                    .entry(
                        start.dependency_around(path).or_else(|| in_git_dir(path)).or_else(new_folder).unwrap_or(path),
                    )
                    .or_default()
                    .push(path);
            }
        }
    }
    let shown = |cache: &Path| if work.join(cache).is_dir() { cache.join("") } else { cache.into() };
    let holds_work = !groups.is_empty();
    let name = |(top, paths): (&Path, Vec<&PathBuf>)| match paths.len() {
        ..=MOST_NAMED_IN_FOLDER => paths.into_iter().cloned().collect(),
        _ => vec![top.join("")],
    };
    (groups.into_iter().flat_map(name).chain(caches.into_iter().map(shown)).collect(), holds_work)
}
