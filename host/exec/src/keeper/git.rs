//! Lets a run make a repository, a submodule or a linked worktree, without letting it give git a program to run.

use super::{Keeper, locked, vetted};
use crate::Touch;
use bridge_base::tree::Tree;
use bridge_base::{files, paths};
use bridge_confine::Place;
use bridge_policy::git::Repository;
use bridge_policy::git_config::{self, RepositoryFacts};
use cap_std::fs::MetadataExt;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

/// The content of a linked worktree's `commondir` file, which points at the repository's main git folder.
const TWO_UP: &[u8] = b"../..\n";

/// Whether a change at `path` could make a folder a repository, or give one a config or a hook.
pub fn concerns(path: &Path) -> bool {
    let telling = ["HEAD", "config", "config.worktree", "commondir", "hooks", "rebase-merge"];
    paths::parts(path)
        .any(|part| !part.is_ascii() || telling.iter().any(|name| part.eq_ignore_ascii_case(name.as_bytes())))
}

impl Keeper {
    /// Whether the folder in which a `HEAD` is about to appear would be a harmless repository.
    pub(super) fn could_be_repository(&self, head: &Place<'_>) -> bool {
        let path = &head.absolute;
        let check = || {
            let folder = Tree::of(&head.folder)?;
            // A spelling such as `head` matters only if the folder ignores case.
            let folds = |name: &str| {
                let [lower, upper] =
                    [name.into(), name.to_uppercase()].map(|it| Some(folder.look(it.as_ref()).ok()??.ino()));
                lower.is_some() && lower == upper
            };
            if head.name() != "HEAD" && !["hooks", "config", "config.worktree", "commondir"].into_iter().any(folds) {
                return Ok(true);
            }
            let is_sample = |name: &std::ffi::OsString| name.as_bytes().ends_with(b".sample");
            let mut harmless = match folder.look("hooks".as_ref())? {
                Some(hooks) if hooks.is_dir() => folder.names("hooks".as_ref())?.iter().all(is_sample),
                other => other.is_none_or(|it| it.is_file()),
            };
            for name in ["config", "config.worktree", "commondir"].map(Path::new) {
                let Some(found) = folder.look(name)?.filter(|found| harmless && !found.is_dir()) else { continue };
                let bytes = files::read_at_most(folder.read(name)?, git_config::LARGEST)?;
                harmless = if name.ends_with("commondir") {
                    bytes == TWO_UP && self.is_in_worktrees(path)
                } else {
                    self.is_harmless_config(&path.with_file_name(name), b"", &bytes)
                };
                // The run may still have the vetted file open for writing, so a fresh copy replaces it.
                let install = &mut || {
                    vetted::install(&head.folder, name.as_ref(), &bytes[..], found.mode())
                        .map(|()| None)
                        .map_err(super::errno)
                };
                if harmless {
                    self.journaled(&[(path.with_file_name(name), Touch::Changes)], install)?;
                }
            }
            io::Result::Ok(harmless)
        };
        check().unwrap_or(false)
    }

    /// Whether this is the link that git makes in a new repository to test whether links work. The link is safe, since
    /// it leads only to a name in the same folder, and changes to that name are judged too.
    pub(super) fn is_gits_link_test(&self, place: &Place<'_>, target: &std::ffi::OsStr) -> bool {
        let (path, name) = (&place.absolute, place.name().as_bytes());
        target == "testing"
            && name.len() == 7
            && name.starts_with(b"t")
            && self.rules.is_git_data(path)
            && self.rule(place, rustix::fs::FileType::RegularFile) == bridge_policy::rules::Rule::Free
    }

    /// Whether `file` is directly in `GIT_DIR/worktrees/NAME`.
    fn is_in_worktrees(&self, file: &Path) -> bool {
        let git_dir = file.ancestors().nth(2).filter(|folder| folder.ends_with("worktrees")).and_then(Path::parent);
        git_dir.is_some_and(|dir| dir.ends_with(".git") || self.protected.git_dirs.contains(dir))
    }

    /// Calls `judge` with the facts about the repository that are needed to judge a change to `config`.
    pub(super) fn with_repository_facts<T>(&self, config: &Path, judge: impl FnOnce(&RepositoryFacts<'_>) -> T) -> T {
        let git_dir = config.parent().unwrap_or(config);
        let points_back = |tree: &Path| {
            let pointer = paths::resolve(&git_dir.join(tree)).join(".git");
            files::unlinked_text(&pointer)
                .is_some_and(|it| it.strip_prefix("gitdir: ").map(str::trim_end) == git_dir.to_str())
        };
        let users = !locked(&self.made).has(git_dir);
        judge(&RepositoryFacts { users, is_own_work_tree: &points_back })
    }

    pub(super) fn is_harmless_config(&self, path: &Path, old: &[u8], new: &[u8]) -> bool {
        if path.ends_with("git-rebase-todo") {
            return git_config::rebase_gains_no_command(old, new);
        }
        self.with_repository_facts(path, |facts| git_config::changes_are_harmless(old, new, facts))
    }

    /// The only content allowed in a `.git` or `commondir` file at `path`. git writes these pointers in place, so they
    /// cannot be vetted beforehand, but each has only one right content.
    pub(super) fn pointer_for(&self, path: &Path) -> Option<Vec<u8>> {
        if path.ends_with("commondir") {
            return self.is_in_worktrees(path).then(|| TWO_UP.into());
        }
        let git_dir =
            path.ends_with(".git").then(|| self.worktree_for(path).or_else(|| self.submodule_for(path)))??;
        Some([b"gitdir: ", git_dir.as_os_str().as_bytes(), b"\n"].concat())
    }

    fn worktree_for(&self, pointer: &Path) -> Option<PathBuf> {
        let git_dirs = self.protected.git_dirs.iter().cloned().chain(locked(&self.made).git_dirs());
        // A work tree that is not found gets no pointer, and so the write is refused.
        let mut worktrees =
            git_dirs.flat_map(|dir| files::entries(&dir.join("worktrees")).unwrap_or_default()).map(|it| it.path());
        worktrees
            .find(|dir| files::unlinked_text(&dir.join("gitdir")).is_some_and(|it| Path::new(it.trim_end()) == pointer))
    }

    /// Only a repository that the run has made can be given a submodule.
    fn submodule_for(&self, pointer: &Path) -> Option<PathBuf> {
        let tree = pointer.parent()?;
        let Repository { root, git_dir, .. } = Repository::around(tree.parent()?, &self.places.home)?;
        let name = git_config::submodule_at(&root.join(".gitmodules"), tree.strip_prefix(&root).ok()?)?;
        let plain = name.components().all(|part| matches!(part, std::path::Component::Normal(name) if !name.as_bytes().starts_with(b".") && name.is_ascii()));
        let top = git_dir.ancestors().find(|dir| dir.ends_with(".git"))?;
        let vetted = git_dir == top || git_dir.starts_with(top.join("modules"));
        (plain && vetted && locked(&self.made).has(top)).then(|| git_dir.join("modules").join(name))
    }
}
