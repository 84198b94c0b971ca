//! Finds how a copy has changed since it was made, and which of the changes belong in a patch.

use super::{Isolation, Start, relocate};
use bridge_base::failure::AtPath;
use bridge_base::failure::{Kind, Result};
use bridge_base::tree::Tree;
use bridge_base::{files, text};
use bridge_exec::Host;
use bridge_git::git::{self, Git, Scope};
use bridge_store::journal::{FileState, LARGEST_MERGED, State};
use cap_std::fs::{Metadata, MetadataExt};
use std::collections::{BTreeMap, HashMap, HashSet};
use std::ffi::OsStr;
use std::fs::File;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

/// Each path as it was copied, and as it is.
pub type Changes = BTreeMap<PathBuf, (State, State)>;

#[derive(Default)]
pub struct Comparison {
    pub changes: Changes,
    /// Files and links that are new and ignored, or changed among the dependencies.
    pub ignored: Vec<PathBuf>,
    pub unreadable: Vec<PathBuf>,
}

/// A file's length and modification time, which it shares with its copy until either is written.
pub fn length_and_mtime(file: &FileState) -> (u64, (i64, i64)) {
    (file.stamp.length, file.stamp.modified)
}

fn link_target(state: &State) -> Option<&Path> {
    if let State::Link(target) = state { Some(target.as_ref()) } else { None }
}

pub fn in_git_dir(path: &Path) -> Option<&Path> {
    path.ancestors().filter(|it| it.file_name().is_some_and(|name| name.eq_ignore_ascii_case(".git"))).last()
}

impl Isolation {
    /// `patched` has the paths of earlier patches. They stay in the patch even if they are ignored now.
    pub(super) fn compare(
        &self,
        start: &Start,
        patched: &HashSet<PathBuf>,
        workspace: &Path,
        host: &Host,
    ) -> Result<Comparison> {
        let work = self.work(start);
        let tree = Tree::open(&work).storing(&work)?;
        let mut found = self.walk(start, &tree, workspace).storing(&work)?;

        let is_new =
            |(path, (first, _)): &(&PathBuf, &(State, State))| *first == State::Absent && !patched.contains(*path);
        let new = Vec::from_iter(found.changes.iter().filter(is_new).map(|(path, _)| path.clone()));
        let mut ignored = HashSet::new();
        for (top, rules) in &start.rules {
            let top_of =
                |path: &&PathBuf| path.ancestors().skip(1).find(|it| start.rules.contains_key(*it)) == Some(top);
            let own = Vec::from_iter(new.iter().filter(top_of).filter_map(|path| path.strip_prefix(top).ok()));
            let folder: PathBuf = work.iter().chain(&top.0).collect();
            ignored.extend(ignored_of(&own, &folder, rules, host)?.iter().map(|path| top.join(path)));
        }
        // A file that was moved to an ignored path stays in the patch, since its deletion from the old path is there.
        for path in self.moved_among(&ignored, &found.changes, &tree) {
            ignored.remove(&path);
        }

        let is_folder = |path: &Path| matches!(found.changes.get(path), Some((_, State::Folder { .. })));
        let (mut needed, mut filled) = (HashSet::new(), HashSet::new());
        // In reverse order, a folder's entries come before the folder. A new folder that holds only ignored files is
        // left out with them.
        for path in found.changes.keys().rev() {
            let left_out = ignored.contains(path) || is_folder(path) && filled.contains(path.as_path());
            if needed.contains(path.as_path()) || !left_out || new.binary_search(path).is_err() {
                needed.extend(path.ancestors().map(Path::to_owned));
            } else {
                filled.extend(path.parent());
                found.ignored.extend((!is_folder(path)).then(|| path.clone()));
            }
        }
        found.changes.retain(|path, _| needed.contains(path));
        // Read-only folders on the way are listed too, since an apply has to make them writable first.
        for (path, state) in &start.entries {
            if state.is_shut_folder() && needed.contains(&path.0) {
                found.changes.entry(path.0.clone()).or_insert((state.clone(), state.clone()));
            }
        }
        found.ignored.sort();
        Ok(found)
    }

    fn walk(&self, start: &Start, tree: &Tree, workspace: &Path) -> io::Result<Comparison> {
        let mut unseen: HashMap<_, _> = start.entries.iter().map(|(path, state)| (path.0.as_path(), state)).collect();
        let (mut found, work, original) = (Comparison::default(), self.work(start), Tree::open(workspace).ok());
        let links = start.entries.iter().filter_map(|(path, state)| Some((path, link_target(state)?)));
        let leaving = Vec::from_iter(links.filter(|(path, it)| relocate::leaves(path, it)).map(|(_, target)| target));
        tree.walk("".as_ref(), &mut |path, entry| {
            let git_dir = in_git_dir(path);
            if git_dir.and_then(Path::parent).is_some_and(|top| start.repositories.contains(top)) {
                return Ok(());
            }
            let Ok(entry) = entry else {
                found.unreadable.push(path.into());
                return Ok(());
            };
            let first = unseen.remove(path).unwrap_or(&State::Absent);
            let mut now = State::of(&entry, tree, path)?;
            if let State::Link(target) = &mut now
                && start.relocated
                && Path::new(target).is_absolute()
            {
                // The run may have renamed a link that was relocated.
                let mut known = link_target(first)
                    .into_iter()
                    .chain(leaving.iter().copied().filter(|_| !Path::new(target).starts_with(&work)));
                let was = known.find(|it| *target == relocate::link(path, it, workspace, &work).as_os_str());
                let rebased = || bridge_base::paths::rebased(target.as_ref(), &work, workspace);
                *target = was.map_or_else(rebased, Path::to_owned).into();
            }
            if git_dir.is_some() || start.dependency_around(path).is_some() {
                found.ignored.extend(is_written(first, &now, &entry).then(|| path.to_owned()));
                return Ok(());
            }
            let same = match (first, &now) {
                (State::File(first), State::File(now)) => {
                    self.has_first_content(path, first, now, tree, original.as_ref())? && first.mode == now.mode
                }
                // A FIFO or a socket is nothing that could be applied.
                (State::Absent, State::Special) => true,
                _ => *first == now,
            };
            if !same {
                found
                    .changes
                    .insert(path.into(), (first.clone(), if now == State::Special { State::Absent } else { now }));
            }
            Ok(())
        })?;
        for (path, first) in unseen {
            if start.dependency_around(path).is_none() && !found.unreadable.iter().any(|shut| path.starts_with(shut)) {
                original.iter().zip(first.file()).try_for_each(|(it, file)| self.keep_first_from(it, path, file))?;
                found.changes.insert(path.into(), (first.clone(), State::Absent));
            }
        }
        Ok(found)
    }

    fn has_first_content(
        &self,
        path: &Path,
        first: &FileState,
        now: &FileState,
        tree: &Tree,
        original: Option<&Tree>,
    ) -> io::Result<bool> {
        if first == now {
            return Ok(true);
        }
        // The gate keeps a file's first content, so that is missing only if a person has edited the copy by hand.
        if let Some(original) =
            original.filter(|_| length_and_mtime(first) != length_and_mtime(now) || first.mode != now.mode)
        {
            self.keep_first_from(original, path, first)?;
        }
        Ok(match (File::open(self.first(path)), tree.read(path)) {
            (Ok(kept), Ok(file)) => first.stamp.length == now.stamp.length && files::same_bytes(kept, file)?,
            (Ok(_), Err(_)) => false,
            (Err(_), _) => length_and_mtime(first) == length_and_mtime(now),
        })
    }

    /// Keeps the file at `path` in `tree` as the first content, if none is kept yet and the file still matches `first`.
    pub(super) fn keep_first_from(&self, tree: &Tree, path: &Path, first: &FileState) -> io::Result<()> {
        let kept = self.first(path);
        let Some(mut file) = (!kept.exists()).then(|| tree.read(path).ok()).flatten() else { return Ok(()) };
        let is_first = |file: &File| {
            Metadata::from_file(file).is_ok_and(|it| length_and_mtime(&FileState::of(&it)) == length_and_mtime(first))
        };
        if is_first(&file) {
            let mut copy = tempfile::NamedTempFile::new_in(&self.folder)?;
            io::copy(&mut file, copy.as_file_mut())?;
            is_first(&file).then(|| copy.persist(kept)).transpose()?;
        }
        Ok(())
    }

    /// The ignored files that are really deleted files under a new name.
    fn moved_among(&self, ignored: &HashSet<PathBuf>, changes: &Changes, tree: &Tree) -> Vec<PathBuf> {
        let hash = |file: io::Result<File>| Some(text::sha256(files::read_at_most(file.ok()?, LARGEST_MERGED).ok()?));
        let new = Vec::from_iter(ignored.iter().filter_map(|path| Some((path, changes[path].1.file()?.stamp))));
        let lengths: HashSet<_> = new.iter().map(|(_, stamp)| stamp.length).filter(|length| *length > 0).collect();
        let (mut stamps, mut sought, mut hashes) = (HashSet::new(), HashSet::new(), HashSet::new());
        for (path, (first, _)) in changes.iter().filter(|(_, (_, now))| now.file().is_none()) {
            if let Some(file) = first.file().filter(|file| lengths.contains(&file.stamp.length)) {
                stamps.insert(file.stamp);
                sought.insert(file.stamp.length);
                hashes.extend(hash(File::open(self.first(path))));
            }
        }
        let candidates = new.into_iter().filter(|(_, stamp)| sought.contains(&stamp.length));
        let moved = candidates.filter(|(path, stamp)| {
            stamps.contains(stamp) || hash(tree.read(path)).is_some_and(|it| hashes.contains(&it))
        });
        moved.map(|(path, _)| path.clone()).collect()
    }
}

/// Whether the run wrote this entry. A file that is still hard-linked with the workspace changes only when the user
/// changes the original.
fn is_written(first: &State, now: &State, found: &Metadata) -> bool {
    match (first, now) {
        (State::File(first), State::File(now)) => {
            length_and_mtime(first) != length_and_mtime(now) && found.nlink() == 1
        }
        (_, State::File(_) | State::Link(_)) => first != now,
        _ => false,
    }
}

fn ignored_of(new: &[&Path], work: &Path, rules: &str, host: &Host) -> Result<HashSet<PathBuf>> {
    if new.is_empty() {
        return Ok(HashSet::new());
    }
    let scratch = host.scratch()?;
    git::init(scratch.path(), rules)?;
    let git = Git::new(&Scope { git_dir: scratch.path(), root: work, folder: work }, host)?;
    // The prefix `./` keeps git from reading a name as a pattern.
    let asked = Vec::from_iter(new.iter().map(|path| Path::new(".").join(path)));
    let answer = git.attempt(&["check-ignore", "--no-index", "-z", "--stdin"], &git::nul_separated(&asked))?;
    if !matches!(answer.exit.code, Some(0 | 1)) {
        return Err(Kind::Interrupted.because(format!("git check-ignore failed: {}.", answer.complaint())));
    }
    let named = answer.stdout.split(|byte| *byte == 0).filter_map(|path| path.strip_prefix(b"./"));
    Ok(named.map(|path| OsStr::from_bytes(path).into()).collect())
}
