//! A session's private copy of a workspace, and what each of its runs left there.
//!
//! | In the folder | |
//! |---|---|
//! | `work/` | The copy. A workspace below a repository's root has the same place below this |
//! | `start.json` | Each path as it was copied |
//! | `first/` | What each changed file held then, named by the hash of its path |
//! | `journal/` | Takes those contents from the write gate while a run is at work |
//! | `results/RUN/` | How the copy differed from the start when that run ended |
//! | `latest`, `applied` | The last run that left a result, and those that the workspace has been given |
//! | `original` | The way from the jail to the workspace, whose git objects the copy borrows |

mod apply;
mod compare;
mod copy;

mod relocate;
mod repository;
mod results;
mod survey;
mod version_1;

use bridge_base::failure::AtPath;
use bridge_base::failure::{Kind, Result};
use bridge_base::tree::Tree;
use bridge_base::{RunId, files, text};
use bridge_confine::Layer;
use bridge_exec::Host;
use bridge_git::git::{Git, Scope};
use bridge_policy::PrivateCopy;
use bridge_policy::hidden::HiddenFiles;
use bridge_store::journal::{Journal, State, Stored, StoredPath};
use serde::{Deserialize, Serialize};
use std::collections::{BTreeMap, BTreeSet};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::{fs, io};

pub use results::{Outcome, Side};

const VERSION: u32 = 2;

pub struct Isolation {
    pub folder: PathBuf,
}

/// The copy as it was made. Paths are relative to the workspace.
#[derive(Default, Serialize, Deserialize)]
struct Start {
    version: u32,
    /// The workspace's path relative to its repository's root.
    below: PathBuf,
    /// The workspace's commit.
    #[serde(default)]
    base: Option<String>,
    entries: Vec<(StoredPath, State)>,
    /// Installed packages. They are in the copy, and never in a patch.
    dependencies: BTreeSet<StoredPath>,
    /// The folders that were given a `.git`.
    repositories: BTreeSet<StoredPath>,
    /// The object stores in the workspace that those repositories borrow from.
    objects: Vec<StoredPath>,
    /// The paths that were not copied, in the form that a result shows.
    lacks: Vec<String>,
    /// For the workspace and each repository in it, the ignore rules that come from outside.
    rules: BTreeMap<StoredPath, String>,
    /// The copy's links and installed packages name its real path, so it is no longer mounted at the workspace's path.
    relocated: bool,
    /// The copy shares no file with the workspace and `first/` is complete, so it can be written without the gate.
    independent: bool,
}

/// A copy that is ready for a run.
pub struct Entered {
    pub work: PathBuf,
    pub copy: PrivateCopy,
    pub base: Option<String>,
    /// None if the run does not go through the write gate.
    pub journal: Option<Journal>,
}

impl Start {
    fn dependency_around<'a>(&self, path: &'a Path) -> Option<&'a Path> {
        path.ancestors().find(|folder| self.dependencies.contains(*folder))
    }
}

impl Isolation {
    pub fn of(state: &Path, id: &RunId) -> Self {
        Self { folder: state.join("isolated").join(id.as_str()) }
    }

    /// The second copy, in which a run's work is verified. It lasts only as long as the run.
    pub fn for_verify(state: &Path, run: &RunId) -> Self {
        Self { folder: state.join("isolated").join(format!("{run}.verify")) }
    }

    pub fn exists(&self) -> bool {
        self.start_file().exists() || self.is_version_1()
    }

    fn start_file(&self) -> PathBuf {
        self.folder.join("start.json")
    }

    fn work(&self, start: &Start) -> PathBuf {
        self.folder.join("work").iter().chain(&start.below).collect()
    }

    fn first(&self, path: &Path) -> PathBuf {
        self.folder.join("first").join(text::sha256(path.as_os_str().as_bytes()))
    }

    fn start(&self, workspace: &Path, host: &Host) -> Result<Start> {
        if self.is_version_1() {
            self.convert(workspace, host)?;
        }
        if !self.exists() {
            return Err(Self::gone());
        }
        let file = self.start_file();
        bridge_base::format::read(&file, VERSION).storing(&file)
    }

    pub fn gone() -> bridge_base::failure::Failure {
        Kind::SessionNotFound.because("That session's private copy has been pruned or discarded; start a new session.")
    }

    fn save(&self, start: &Start) -> Result<()> {
        files::write_json(&self.start_file(), start).storing(&self.folder)
    }

    /// Makes the copy if `new` is given, without the files that it hides, and adapts it to the way that `run` is confined.
    pub fn enter(
        &self,
        run: &RunId,
        new: Option<&HiddenFiles>,
        workspace: &Path,
        confined: bool,
        host: &Host,
    ) -> Result<Entered> {
        let gated = confined && bridge_confine::has_gate();
        let mut start =
            new.map_or_else(|| self.start(workspace, host), |hidden| self.create(workspace, hidden, gated, host))?;
        let (work, folder) = (self.work(&start), &self.folder);
        let tree = Tree::open(&work).storing(&work)?;
        self.take_first_contents(&start).storing(folder)?;

        let in_place = confined && !start.relocated && self.has_namespaces(&work, host)?;
        let (relocate, separate) = (!in_place && !start.relocated, !gated && !start.independent);
        if relocate {
            relocate::copy(&mut start, &tree, workspace, &work).storing(&work)?;
        }
        if separate {
            self.make_independent(&mut start, &tree).storing(&work)?;
        }
        if new.is_some() || relocate || separate {
            self.save(&start)?;
        }

        let original = folder.join("original");
        let made =
            |()| if in_place { fs::create_dir(&original) } else { std::os::unix::fs::symlink(workspace, &original) };
        // `original` is always empty here, since the mount on it exists only inside the jail.
        files::remove_tree(&original).and_then(made).storing(&original)?;
        let objects = start.objects.iter().map(|store| workspace.join(store));
        let copy = PrivateCopy {
            original: workspace.into(),
            original_at: in_place.then_some(original),
            also_read: objects.chain([folder.join("work"), folder.join("git")]).collect(),
        };
        let dependencies = start.dependencies.into_iter().map(|path| path.0).collect();
        let journal = gated.then(|| Journal::of_first_contents(folder.join("journal"), run, &work, dependencies));
        Ok(Entered { journal: journal.transpose().storing(folder)?, work, copy, base: start.base })
    }

    fn create(&self, workspace: &Path, hidden: &HiddenFiles, gated: bool, host: &Host) -> Result<Start> {
        let survey = survey::Survey::of(workspace, hidden, host)?;
        let mut start = Start {
            version: VERSION,
            below: survey.below.clone(),
            base: bridge_git::mirror::commit_of(workspace, host),
            dependencies: survey.dependencies.iter().cloned().map(StoredPath).collect(),
            rules: survey.rules.iter().map(|(top, rules)| (StoredPath(top.clone()), rules.clone())).collect(),
            ..Start::default()
        };
        let work = self.work(&start);
        files::private_dir(&work).and_then(|()| files::private_dir(&self.folder.join("first"))).storing(&work)?;
        let copied = copy::folders(workspace, &work, &survey.folders, gated, &host.state)?;
        for (path, mirror) in &survey.repositories {
            let top = if path.as_os_str().is_empty() { self.folder.join("work") } else { work.join(path) };
            let objects = repository::snapshot(mirror, &top, workspace, &self.folder.join("original"))?;
            start.objects.extend(objects.map(StoredPath));
            start.repositories.insert(StoredPath(path.clone()));
        }
        start.entries = copy::set_modes(&work, &survey.folders, copied.entries).storing(&work)?;
        start.lacks = crate::listing::named(&survey.lacking(copied.unreadable));
        Ok(start)
    }

    /// Whether the jail gets namespaces here. Only starting a confined program shows that, and any program will do.
    fn has_namespaces(&self, work: &Path, host: &Host) -> Result<bool> {
        if host.policy.jail.mode.no_namespaces || !cfg!(target_os = "linux") {
            return Ok(false);
        }
        let scratch = host.scratch()?;
        let git = Git::new(&Scope { git_dir: scratch.path(), root: work, folder: work }, host)?;
        Ok(git.attempt(&["--version"], b"")?.report.layers.contains(&Layer::Namespaces))
    }

    /// Moves the original contents that the last run's journal has kept to `first/`.
    fn take_first_contents(&self, start: &Start) -> io::Result<()> {
        let folder = self.folder.join("journal");
        if let Some(journal) = Stored::read(&folder)? {
            let kept = journal.records.iter().filter_map(|record| {
                let file = record.before.file()?;
                Some(((record.path.as_path(), compare::length_and_mtime(file)), journal.copy(file.kept?)))
            });
            let kept: std::collections::HashMap<_, _> = kept.collect();
            for (path, state) in start.entries.iter().take_while(|_| !kept.is_empty()) {
                let copy = state.file().and_then(|file| kept.get(&(&path.0, compare::length_and_mtime(file))));
                // The copy may be missing, since the journal removes it if the change fails.
                if let Some(copy) = copy.filter(|copy| copy.exists() && !self.first(path).exists()) {
                    fs::rename(copy, self.first(path))?;
                }
            }
        }
        files::remove_tree(&folder)
    }

    /// Unshares every hard-linked file and keeps every first content now. The gate would do both at each write.
    fn make_independent(&self, start: &mut Start, tree: &Tree) -> io::Result<()> {
        // A run may have moved or linked a shared file anywhere.
        tree.walk("".as_ref(), &mut |path, found| match found {
            Ok(found) if found.is_file() && cap_std::fs::MetadataExt::nlink(&found) > 1 => {
                copy::replace(tree, path, tree.read(path)?, &found, true).map(drop)
            }
            found => found.map(drop),
        })?;
        for (path, state) in start.entries.iter().filter(|(path, _)| start.dependency_around(path).is_none()) {
            state.file().map(|file| self.keep_first_from(tree, path, file)).transpose()?;
        }
        start.independent = true;
        Ok(())
    }
}
