//! The paths whose content is run later, outside the jail. [`super::rules`] judges changes against these paths.

use super::git::{self, Repository};
use super::git_config;
use crate::Policy;
use crate::{Error, Places, Result};
use bridge_base::paths::{self, Trail};
use bridge_confine::Names;
use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

/// Files that shells, editors, hook managers and other agents run unasked. They are protected in any folder of a
/// workspace.
#[rustfmt::skip]
const IN_WORKSPACE: &[&str] = &[
    ".mcp.json", ".envrc", ".direnv", ".gitmodules", ".githooks", ".git-hooks",
    ".husky", ".huskyrc", ".huskyrc.*", "husky.config.*", "simple-git-hooks.*", ".simple-git-hooks.*",
    ".pre-commit-config.yaml", ".pre-commit-config.yml", "prek.toml", ".overcommit.yml", ".local-overcommit.yml",
    "hk.pkl", "hk.local.pkl", ".config/hk.pkl", ".config/hk.local.pkl", ".lefthook", ".lefthook-local",
    "mise.toml", "mise.*.toml", ".mise.toml", ".mise.*.toml", ".config/mise.toml", ".config/mise.*.toml", ".config/mise",
    ".mise", "mise/config.toml", "mise/config.*.toml", "mise/conf.d", ".miserc.toml", ".miserc.local.toml", ".rtx.toml",
    ".vscode/tasks.json", ".vscode/settings.json", ".vscode/launch.json", ".vscode/mcp.json", ".zed/settings.json",
    ".zed/tasks.json", ".zed/debug.json", ".idea/runConfigurations", ".idea/startup.xml", ".idea/watcherTasks.xml",
    ".devcontainer", ".devcontainer.json", ".nvim.lua", ".exrc", ".dir-locals.el",
    ".claude/launch.json", ".cursor/mcp.json", ".cursor/hooks.json", ".cursor/hooks", ".cursor/cli.json",
    ".cursor/sandbox.json", ".cursor/permissions.json", ".cursor/worktrees.json", ".cursor/environment.json",
    ".windsurf/hooks.json", ".windsurf/hooks", ".devin",
];

/// lefthook reads each of these names with each of these endings.
const LEFTHOOK: ([&str; 6], [&str; 5]) = (
    ["lefthook", "lefthook-local", ".lefthook", ".lefthook-local", ".config/lefthook", ".config/lefthook-local"],
    ["yml", "yaml", "toml", "json", "jsonc"],
);

/// Folders that package managers and builds fill. A file in them is not the project's own, even if it has a protected
/// name.
#[rustfmt::skip]
pub const GENERATED: &[&str] = &[
    "node_modules", ".pnpm-store", ".yarn", "bower_components", ".venv", "venv", "site-packages", ".tox", ".nox",
    "__pycache__", ".pytest_cache", ".mypy_cache", ".ruff_cache", "vendor", ".bundle", "Pods", ".build", "_deps", "_build",
    ".terraform", ".gradle", ".next", "target",
];

/// The paths in a git folder that make git run a program or look for more config.
pub const IN_GIT_DIR: &[&str] =
    &["config", "config.worktree", "hooks", "commondir", "gitdir", "info/attributes", "info/lefthook-remotes"];

const DEEPEST: usize = 4;

/// Whether `path`, which is relative to a workspace, lies in a folder of dependencies or build output.
pub fn is_generated(path: &Path) -> bool {
    first_generated(path).is_some()
}

/// The index of the outermost such folder among the parts of `path`.
pub(crate) fn first_generated(path: &Path) -> Option<usize> {
    let mut folders = paths::parts(path).filter(|part| !part.is_empty());
    folders.next_back();
    folders.position(|part| GENERATED.iter().any(|name| part == name.as_bytes()))
}

/// All paths are resolved. A link on the way to a protected path is protected as well.
#[derive(Clone, Debug, Default)]
pub struct Protected {
    /// Nothing at or below these may change, whether or not they exist.
    pub paths: BTreeSet<PathBuf>,
    /// The git folders of the workspace's own repository, its linked worktrees and its submodules.
    pub git_dirs: BTreeSet<PathBuf>,
    /// Whether the folders in `git_dirs` may change, apart from the paths in [`IN_GIT_DIR`].
    pub allow_commits: bool,
    pub names: Names,
    /// JSON sign-in files, each with the prefix that makes the CLI run a string in it as a command.
    pub sign_ins: BTreeMap<PathBuf, String>,
    /// The first folder that could be entered but not listed, and the error. It may hide links that need protection.
    unlisted: Option<(PathBuf, String)>,
}

impl Protected {
    /// What an apply or an undo must leave alone in `workspace`. `further` adds protected names to those of the policy.
    pub fn in_workspace(workspace: &Path, further: &[String], policy: &Policy) -> Result<Self> {
        let mut protected = Self::default();
        let names = Vec::from_iter(policy.jail.workspace_protected.iter().chain(further).cloned());
        protected.add_workspace(workspace, &names, &policy.places)?;
        protected.add_own_binary();
        protected.within(&[workspace.into()])
    }

    pub(crate) fn add(&mut self, path: &Path) {
        self.add_tree(path, DEEPEST);
    }

    pub(crate) fn add_sign_in(&mut self, path: &Path, command_prefix: &str) {
        let Trail { links, end, .. } = Trail::of(path);
        self.paths.extend(links);
        self.sign_ins.insert(end, command_prefix.into());
    }

    /// Protects the running binary, for users who build bridge-host in the workspace that it serves.
    pub(crate) fn add_own_binary(&mut self) {
        self.paths.extend(std::env::current_exe().ok().filter(|binary| binary.exists()));
    }

    /// Protects `path` and the targets of the links below it. A hook is often a link to a script in the work tree.
    fn add_tree(&mut self, path: &Path, depth: usize) {
        let Trail { links, end, .. } = Trail::of(path);
        self.paths.extend(links);
        if self.paths.insert(end.clone()) {
            self.add_links_below(&end, depth);
        }
    }

    fn list(&mut self, folder: &Path) -> Vec<std::fs::DirEntry> {
        bridge_base::files::entries(folder).unwrap_or_else(|cause| {
            // A folder that cannot be entered is no danger, since nothing in it can be run.
            if rustix::fs::access(folder, rustix::fs::Access::EXEC_OK).is_ok() {
                self.unlisted.get_or_insert((folder.into(), cause.to_string()));
            }
            Vec::new()
        })
    }

    fn add_links_below(&mut self, folder: &Path, depth: usize) {
        let Some(depth) = depth.checked_sub(1) else { return };
        for entry in self.list(folder) {
            match entry.file_type() {
                Ok(kind) if kind.is_symlink() => self.add_tree(&entry.path(), depth),
                Ok(kind) if kind.is_dir() && entry.file_name() != "node_modules" => {
                    self.add_links_below(&entry.path(), depth)
                }
                _ => {}
            }
        }
    }

    pub(crate) fn add_workspace(&mut self, workspace: &Path, further: &[String], places: &Places) -> Result<()> {
        let lefthook = LEFTHOOK.0.iter().flat_map(|name| LEFTHOOK.1.map(|ending| format!("{name}.{ending}")));
        let patterns = IN_WORKSPACE.iter().map(|name| name.to_string()).chain(lefthook).chain(further.iter().cloned());
        let patterns = Vec::from_iter(BTreeSet::from_iter(patterns));
        for name in patterns.iter().filter(|name| !name.contains('*')) {
            let path: PathBuf = workspace.join(name).components().collect();
            // Most of these names do not exist, and so have no link to follow.
            let first = Path::new(name).iter().next().map(|first| workspace.join(first));
            if first.is_some_and(|first| first.symlink_metadata().is_ok()) {
                self.add(&path);
            } else {
                self.paths.insert(path);
            }
        }
        let except_in = GENERATED.iter().map(|name| name.to_string()).collect();
        self.names = Names { beneath: workspace.into(), patterns, except_in };
        self.add_git_dir(&workspace.join(".git"), DEEPEST);
        match Repository::around(workspace, &places.home) {
            Some(repository) => self.add_repository(&repository, places, DEEPEST),
            // The user's own config would apply to a repository that is made here later.
            None => self.add_configs(git::user_configs(places), workspace, places),
        }
    }

    /// The paths in `root` that the config of the repository there makes git run or read, if there is a repository. A
    /// config that does not parse is ignored, since git then runs nothing.
    pub fn named_by_repository(root: &Path, places: &Places) -> Vec<PathBuf> {
        let mut protected = Self::default();
        Repository::at(root).iter().for_each(|repository| drop(protected.add_repository(repository, places, 0)));
        protected.paths.into_iter().filter(|path| path.starts_with(root) && path != root).collect()
    }

    fn add_repository(&mut self, repository: &Repository, places: &Places, depth: usize) -> Result<()> {
        let Repository { root, git_dir, common_dir } = repository;
        self.add_git_dir(git_dir, DEEPEST);
        self.add_git_dir(common_dir, DEEPEST);
        let own = vec![common_dir.join("config"), git_dir.join("config.worktree")];
        let included = git::with_includes(own.clone(), &places.home).split_off(own.len());
        own.iter().try_for_each(|config| self.add_programs(config, root, places))?;
        self.add_configs([included, git::user_configs(places)].concat(), root, places)?;
        for path in git_config::values(&root.join(".gitmodules"), "submodule.*.path").iter().filter(|_| depth > 0) {
            self.add_git_dir(&root.join(path).join(".git"), 0);
            if let Some(submodule) = Repository::at(&paths::resolve(&root.join(path))) {
                self.add_repository(&submodule, places, depth - 1)?;
            }
        }
        Ok(())
    }

    fn add_configs(&mut self, configs: Vec<PathBuf>, root: &Path, places: &Places) -> Result<()> {
        configs.iter().for_each(|config| self.add(config));
        let system = git::with_includes(vec!["/etc/gitconfig".into()], &places.home);
        configs.iter().chain(&system).try_for_each(|config| self.add_programs(config, root, places))
    }

    fn add_programs(&mut self, config: &Path, root: &Path, places: &Places) -> Result<()> {
        let entries = git_config::read(config).map_err(|cause| Error::GitConfig {
            config: config.into(),
            cause: bridge_base::text::one_line(&cause.to_string(), 200),
        })?;
        git_config::programs(&entries, |path| paths::expand(path, &places.home, root))
            .iter()
            .for_each(|path| self.add(path));
        Ok(())
    }

    fn add_git_dir(&mut self, path: &Path, depth: usize) {
        let Trail { links, end, .. } = Trail::of(path);
        self.paths.extend(links);
        if end.is_file() {
            self.paths.insert(end);
        } else if self.git_dirs.insert(end.clone()) {
            // The rules for git folders cover these names, but not the targets of any links among them.
            for path in IN_GIT_DIR.iter().map(|name| end.join(name)) {
                if Trail::of(&path).links.is_empty() { self.add_links_below(&path, DEEPEST) } else { self.add(&path) }
            }
            for nest in ["worktrees", "modules"] {
                self.add_git_dirs_below(&end.join(nest), depth);
            }
        }
    }

    /// Searches several levels deep, since a submodule's name can have slashes in it.
    fn add_git_dirs_below(&mut self, folder: &Path, depth: usize) {
        let Some(depth) = depth.checked_sub(1) else { return };
        // Links are not followed, since links that lead to each other would make the walk endless.
        let entries = if folder.is_symlink() { Vec::new() } else { self.list(folder) }.into_iter();
        for inner in entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir())).map(|entry| entry.path())
        {
            if inner.join("HEAD").exists() {
                self.add_git_dir(&inner, depth)
            } else {
                self.add_git_dirs_below(&inner, depth)
            }
        }
    }

    /// Keeps only the paths that the run could write. A writable folder itself is dropped, so that a protected link to
    /// that folder does not make all of it read-only.
    pub(crate) fn within(mut self, writable: &[PathBuf]) -> Result<Self> {
        if let Some((folder, cause)) = self.unlisted.take() {
            return Err(Error::Unlisted { folder, cause });
        }
        let keep = |path: &PathBuf| paths::inside_any(path, writable);
        self.paths.retain(|path| keep(path) && !(writable.contains(path) && path.is_dir()));
        self.git_dirs.retain(keep);
        self.sign_ins.retain(|path, _| keep(path));
        Ok(self)
    }

    /// Every protected path that is known in advance. The list is for display, and for a sandbox that cannot judge a
    /// change to git's config.
    pub fn listed(&self) -> Vec<PathBuf> {
        let in_git = self.git_dirs.iter().flat_map(|dir| IN_GIT_DIR.iter().map(|name| dir.join(name)));
        let whole = self.git_dirs.iter().filter(|_| !self.allow_commits);
        // If the workspace gained a `HEAD`, git would treat it as a bare repository and obey its `config`.
        let head = Some(self.names.beneath.join("HEAD")).filter(|head| head.is_absolute() && !head.exists());
        let all: BTreeSet<_> = self.paths.iter().chain(whole).cloned().chain(in_git).chain(head).collect();
        all.into_iter().filter(|path| path.to_str().is_some()).collect()
    }

    /// As [`Self::listed`], for the names that are protected at any depth.
    pub fn listed_names(&self) -> Names {
        let mut names = self.names.clone();
        let in_git = IN_GIT_DIR.iter().map(|name| format!(".git/{name}"));
        names.patterns.extend(in_git.filter(|_| !self.names.patterns.is_empty()));
        names
    }
}
