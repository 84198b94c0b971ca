//! Where a workspace's git data lives, found without running git.

use super::git_config::{self, values};
use crate::Places;
use bridge_base::{files, paths};
use std::path::{Path, PathBuf};

const MOST_INCLUDES: usize = 256;

#[derive(Clone, Debug)]
pub struct Repository {
    /// The top of the work tree: the workspace, or a folder above it.
    pub root: PathBuf,
    pub git_dir: PathBuf,
    /// Differs from `git_dir` in a linked worktree.
    pub common_dir: PathBuf,
}

impl Repository {
    /// The nearest repository at or above `workspace`. The search stops short of the home folder, since a repository
    /// there holds the user's dotfiles.
    pub fn around(workspace: &Path, home: &Path) -> Option<Self> {
        let mut folders = workspace.ancestors().take_while(|folder| !home.starts_with(folder));
        Self::at(folders.find(|folder| folder.join(".git").symlink_metadata().is_ok())?)
    }

    /// The repository whose work tree is `root`. An agent may have written the `.git` pointer there, so a pointer that
    /// leads outside `root` counts only if its target points back.
    pub fn at(root: &Path) -> Option<Self> {
        let dot_git = root.join(".git");
        if dot_git.symlink_metadata().ok()?.is_dir() {
            return Some(Self { root: root.into(), git_dir: dot_git.clone(), common_dir: dot_git });
        }
        let pointer = |file: &Path, prefix: &str| {
            let text = files::small_text(file)?;
            Some(paths::resolve(&file.parent()?.join(text.strip_prefix(prefix)?.trim())))
        };
        let git_dir = if dot_git.is_dir() { paths::resolve(&dot_git) } else { pointer(&dot_git, "gitdir:")? };
        let common_dir = if pointer(&git_dir.join("gitdir"), "") == Some(dot_git) {
            git_dir.parent().filter(|parent| parent.ends_with("worktrees"))?.parent()?.to_owned()
        } else {
            let mut trees = values(&git_dir.join("config"), "core.worktree").into_iter();
            let ours = git_dir.starts_with(root) || trees.any(|tree| paths::resolve(&git_dir.join(tree)) == root);
            ours.then(|| git_dir.clone())?
        };
        Some(Self { root: root.into(), git_dir, common_dir })
    }
}

/// `configs` and the files that they include.
pub fn with_includes(mut configs: Vec<PathBuf>, home: &Path) -> Vec<PathBuf> {
    let mut next = 0;
    while let Some(config) = configs.get(next).filter(|_| next < MOST_INCLUDES).cloned() {
        let included =
            git_config::paths(&git_config::read(&config).unwrap_or_default(), &["include.path", "includeif.*.path"]);
        let included = included.iter().map(|path| paths::expand(path, home, config.parent().unwrap_or(home)));
        configs.extend(Vec::from_iter(included.filter(|path| !path.is_dir() && !configs.contains(path))));
        next += 1;
    }
    configs
}

fn user_folder(Places { home, env, .. }: &Places) -> PathBuf {
    env.path("XDG_CONFIG_HOME").unwrap_or(home.join(".config")).join("git")
}

pub fn user_configs(places: &Places) -> Vec<PathBuf> {
    let home = &places.home;
    let usual = [home.join(".gitconfig"), user_folder(places).join("config")];
    with_includes(usual.into_iter().chain(places.env.path("GIT_CONFIG_GLOBAL")).collect(), home)
}

/// The user's own list of files to ignore.
pub fn user_excludes(places: &Places) -> PathBuf {
    let home = &places.home;
    let named = user_configs(places).iter().flat_map(|config| values(config, "core.excludesfile")).next_back();
    named.map_or(user_folder(places).join("ignore"), |path| paths::expand(&path, home, home))
}

/// The files that the user's `configs` make git read.
pub fn user_lists(configs: &[PathBuf], places: &Places) -> Vec<PathBuf> {
    let (home, folder) = (&places.home, user_folder(places));
    let keys = ["core.attributesfile", "core.excludesfile", "commit.template"];
    let named =
        configs.iter().flat_map(|config| git_config::paths(&git_config::read(config).unwrap_or_default(), &keys));
    let found =
        named.map(|path| paths::expand(&path, home, home)).chain([folder.join("ignore"), folder.join("attributes")]);
    found.filter(|path| path.is_file()).collect()
}
