//! A private repository that starts from the workspace's present content.
//!
//! `work` is the agent's copy. `git` is its repository, which the agent can only read. `base` names
//! the tree that the workspace is known to have: the starting one, then each that was applied.

use super::git::{self, Git, Scope, is_folder_entry};
use super::{excludes, nested};
use crate::failure::{Kind, OrFail, Result};
use crate::files;
use crate::policy::git::Repository;
use crate::settings::Settings;
use crate::store::Change;
use crate::store::{ChangedFile, Patch, RunId};
use cap_std::ambient_authority;
use cap_std::fs::Dir;
use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::{fs, io};

/// Ignored folders with these names are linked into the copy, where they can be read but not written.
const DEPENDENCIES: &[&str] = &["node_modules", ".venv", "venv", "vendor", "bower_components", "Pods", ".bundle"];
/// Bytes stay as they are, whatever the tree's own attributes say.
const VERBATIM: &str = "* -text -filter -ident -working-tree-encoding\n";

pub struct Isolation {
    pub folder: PathBuf,
}

impl Isolation {
    pub fn of(state: &Path, id: &RunId) -> Self {
        Self { folder: state.join("isolated").join(id.as_str()) }
    }

    pub fn work(&self) -> PathBuf {
        self.folder.join("work")
    }

    pub fn git_dir(&self) -> PathBuf {
        self.folder.join("git")
    }

    pub fn exists(&self) -> bool {
        self.folder.join("base").exists()
    }

    pub fn base(&self) -> Result<String> {
        fs::read_to_string(self.folder.join("base")).storing(&self.folder)
    }

    /// Returns the step that makes `tree` the base. That step needs no space, so a full disk fails here.
    pub fn prepare_base(&self, tree: &str) -> Result<impl FnOnce() -> Result<()>> {
        let next = self.folder.join("base.next");
        files::replace(&next, tree.as_bytes()).storing(&self.folder)?;
        Ok(move || fs::rename(next, self.folder.join("base")).storing(&self.folder))
    }

    pub(super) fn git(&self, settings: &Settings) -> Result<Git> {
        Git::new(&Scope { git_dir: &self.git_dir(), root: &self.work(), folder: &self.work() }, settings)
    }

    /// The files to copy, the dependency folders to link, and the rules that the copy inherits.
    fn survey(&self, workspace: &Path, settings: &Settings) -> Result<(BTreeSet<PathBuf>, Vec<PathBuf>, String)> {
        let view_dir = self.folder.join("view");
        let mut repository = Repository::around(workspace, &settings.home);
        let mut view = git::view(&view_dir, workspace, repository.as_ref(), settings)?;
        // A repository that ignores the whole workspace would leave nothing to copy.
        if view.ignores(workspace, repository.as_ref())? {
            files::remove_tree(&view_dir).storing(&view_dir)?;
            repository = None;
            view = git::view(&view_dir, workspace, None, settings)?;
        }
        let listed = view.list(&["ls-files", "-z", "--cached", "--others", "--exclude-standard"])?;
        let mut ignored =
            view.list(&["ls-files", "-z", "--others", "--ignored", "--directory", "--exclude-standard"])?;
        ignored.retain(|path| DEPENDENCIES.iter().any(|name| path.ends_with(name)));
        files::remove_tree(&view_dir).storing(&view_dir)?;
        Ok((listed.into_iter().collect(), ignored, excludes::reaching(workspace, repository.as_ref(), &settings.home)))
    }

    pub fn create(&self, workspace: &Path, settings: &Settings) -> Result<()> {
        let (work, git_dir) = (self.work(), self.git_dir());
        files::private_dir(&work).storing(&work)?;
        let (listed, mut linked, mut rules) = self.survey(workspace, settings)?;

        let source = Dir::open_ambient_dir(workspace, ambient_authority()).storing(workspace)?;
        let copy = Dir::open_ambient_dir(&work, ambient_authority()).storing(&work)?;
        let mut copied: Vec<PathBuf> = Vec::new();
        for path in listed {
            match source.symlink_metadata(&path) {
                // The index still knows the files of a folder that has become a link.
                _ if copied.last().is_some_and(|last| path.starts_with(last)) => {}
                // A submodule or a nested repository.
                Ok(found) if found.is_dir() => {
                    linked.extend((is_folder_entry(&path) || source.exists(path.join(".git"))).then_some(path))
                }
                Ok(found) if found.is_file() || found.is_symlink() => {
                    copy_entry(&source, &copy, &path, found.is_symlink()).map_err(|cause| {
                        let (path, state) = (path.display(), settings.state.display());
                        Kind::Interrupted.because(format!(
                            "Cannot copy {path} ({cause}); check that it can be read and that {state} has room, or have git ignore it."
                        ))
                    })?;
                    copied.push(path);
                }
                _ => {}
            }
        }
        linked.sort();
        linked.dedup_by(|inner, outer| inner.starts_with(outer));
        for path in linked.iter().map(|path| path.components().collect::<PathBuf>()) {
            copy.create_dir_all(path.parent().unwrap_or(&path))
                .and_then(|()| copy.symlink_contents(workspace.join(&path), &path))
                .storing(&work)?;
            rules += &excludes::exactly(&path);
        }
        git::init(&git_dir, &rules)?;
        fs::write(git_dir.join("info/attributes"), VERBATIM)
            .and_then(|()| copy.write(".git", format!("gitdir: {}\n", git_dir.display())))
            .storing(&work)?;

        let git = self.git(settings)?;
        git.run(&["update-index", "--add", "-z", "--stdin"], &git::nul_separated(&copied))?;
        let tree = git.text(&["write-tree"])?;
        let author = ["-c", "user.name=bridge-host", "-c", "user.email=bridge-host@localhost"];
        let commit =
            git.text(&[&author[..], &["commit-tree", "-m", "The workspace as the run found it", &tree]].concat())?;
        files::private_dir(&git_dir.join("refs/heads"))
            .and_then(|()| fs::write(git_dir.join("refs/heads/main"), commit + "\n"))
            .storing(&git_dir)?;
        self.prepare_base(&tree)?()
    }

    /// Writes all that the workspace does not have yet to `file`, as a patch.
    pub fn patch(&self, file: &Path, settings: &Settings) -> Result<(Patch, Vec<ChangedFile>, Option<String>)> {
        // The agent's own `git diff` keeps showing its work, since this is another index.
        let index = self.git_dir().join("patch-index");
        let _ = fs::remove_file(index.with_added_extension("lock"));
        git::copy_index(&self.git_dir().join("index"), &index).storing(&index)?;
        let git = self.git(settings)?.with_index(&index);
        nested::open(&git)?;
        let missing =
            |why| format!("Some files are missing from the patch and remain in {}: {why}", self.work().display());
        let skipped = git.add_all()?.map(missing);
        let (base, tree) = (self.base()?, git.text(&["write-tree"])?);
        let diff = |format: &[&'static str]| [&["diff-tree", "-r", "--no-renames"], format, &[&base, &tree]].concat();

        files::replace(file, &git.run(&diff(&["--patch", "--binary"]), b"")?).storing(file)?;
        let diffstat = git.text(&diff(&["--stat=100,70,50"]))?;
        let count = |word: &str| {
            let part = diffstat.lines().next_back()?.split(',').find(|part| part.contains(word))?;
            part.split_whitespace().next()?.parse().ok()
        };
        let changes: Vec<_> = changes(&git, &base, &tree)?
            .into_iter()
            .map(|(path, change)| ChangedFile { path: crate::text::path(&path), change })
            .collect();
        let (insertions, deletions) = (count("insertion").unwrap_or(0), count("deletion").unwrap_or(0));
        Ok((
            Patch { path: file.into(), files_changed: changes.len(), insertions, deletions, diffstat, tree },
            changes,
            skipped,
        ))
    }
}

fn changes(git: &Git, base: &str, tree: &str) -> Result<Vec<(PathBuf, Change)>> {
    git.changes(&["diff-tree", "-r", "--no-renames", "-z", "--name-status", base, tree])
}

fn copy_entry(source: &Dir, copy: &Dir, path: &Path, link: bool) -> io::Result<()> {
    copy.create_dir_all(path.parent().unwrap_or(path))?;
    if link {
        copy.symlink_contents(source.read_link_contents(path)?, path)
    } else {
        source.copy(path, copy, path).map(drop)
    }
}
