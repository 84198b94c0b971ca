//! The paths that run code later, outside the jail.

use super::git::{self, Repository};
use super::paths::{self, Trail};
use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

/// Below a workspace: what shells, editors, hook managers and other agents run unasked.
#[rustfmt::skip]
const IN_WORKSPACE: &[&str] = &[
    ".mcp.json", ".envrc", ".gitmodules", ".husky", ".githooks", ".pre-commit-config.yaml", "lefthook.yml", ".lefthook.yml",
    "lefthook-local.yml", "mise.toml", ".mise.toml", "mise.local.toml", ".mise.local.toml",
    ".vscode/tasks.json", ".vscode/settings.json", ".vscode/launch.json", ".vscode/mcp.json", ".zed/settings.json",
    ".zed/tasks.json", ".idea/runConfigurations", ".idea/startup.xml", ".idea/watcherTasks.xml", ".devcontainer",
    ".devcontainer.json", ".nvim.lua", ".exrc", ".dir-locals.el",
    ".claude/settings.json", ".claude/settings.local.json", ".claude/hooks", ".claude/commands", ".claude/agents",
    ".claude/skills", ".codex", ".agents", ".pi", ".gemini", ".grok", ".hermes", ".opencode", "opencode.json",
    "opencode.jsonc", ".github/hooks", ".github/copilot", ".github/mcp.json", ".cursor/mcp.json", ".cursor/hooks.json",
    ".cursor/cli.json", ".windsurf/hooks.json",
];

/// Below a git folder. Objects, refs, the index and HEAD are the user's work, and are never compared.
const IN_GIT_DIR: &[&str] = &["config", "config.worktree", "hooks", "commondir", "gitdir", "info/attributes"];

const DEEPEST: usize = 4;

/// All paths are resolved. A link on the way to a protected path is protected as well.
#[derive(Clone, Debug, Default)]
pub struct Protected {
    /// Compared before and after the run, and read-only where the jail can make them so.
    pub watched: BTreeSet<PathBuf>,
    /// Read-only where the jail can make them so, but too busy to compare as a whole.
    pub git_dirs: BTreeSet<PathBuf>,
    /// Likewise: what the CLI itself keeps changing whenever the user runs it.
    pub busy: BTreeSet<PathBuf>,
    /// JSON sign-in files, each with the prefix that makes the CLI run a string in it as a command.
    pub sign_ins: BTreeMap<PathBuf, String>,
}

impl Protected {
    pub fn add(&mut self, path: &Path) {
        self.add_tree(path, DEEPEST);
    }

    pub fn add_sign_in(&mut self, path: &Path, command_prefix: &str) {
        let Trail { links, end } = Trail::of(path);
        self.watched.extend(links);
        self.sign_ins.insert(end, command_prefix.into());
    }

    /// For those who build bridge-host in the workspace that they serve.
    pub fn add_own_binary(&mut self) {
        self.watched.extend(std::env::current_exe().ok().filter(|binary| binary.exists()));
    }

    /// A hook is often a link to a script in the work tree, which then is the hook.
    fn add_tree(&mut self, path: &Path, depth: usize) {
        let Trail { links, end } = Trail::of(path);
        self.watched.extend(links);
        if self.watched.insert(end.clone()) {
            self.add_links_below(&end, depth);
        }
    }

    fn add_links_below(&mut self, folder: &Path, depth: usize) {
        let Some(depth) = depth.checked_sub(1) else { return };
        for entry in folder.read_dir().into_iter().flatten().flatten() {
            match entry.file_type() {
                Ok(kind) if kind.is_symlink() => self.add_tree(&entry.path(), depth),
                Ok(kind) if kind.is_dir() && entry.file_name() != "node_modules" => {
                    self.add_links_below(&entry.path(), depth)
                }
                _ => {}
            }
        }
    }

    pub fn add_workspace(&mut self, workspace: &Path, further: &[String], home: &Path) {
        for name in IN_WORKSPACE.iter().copied().chain(further.iter().map(String::as_str)) {
            self.add(&workspace.join(name));
        }
        // With a HEAD in it, git would take the workspace itself for a bare repository and obey its `config`.
        if workspace.join("HEAD").symlink_metadata().is_err() {
            self.add(&workspace.join("HEAD"));
        }
        self.add_git_dir(&workspace.join(".git"), DEEPEST);
        if let Some(repository) = Repository::around(workspace, home) {
            self.add_repository(&repository, home, DEEPEST);
        }
    }

    fn add_repository(&mut self, repository: &Repository, home: &Path, depth: usize) {
        let Repository { root, git_dir, common_dir } = repository;
        self.add_git_dir(git_dir, DEEPEST);
        self.add_git_dir(common_dir, DEEPEST);
        let mut configs = git::with_includes(vec![common_dir.join("config"), git_dir.join("config.worktree")], home);
        configs.extend(git::user_configs(home));
        for config in configs {
            self.add(&config);
            for path in ["hookspath", "fsmonitor"].iter().flat_map(|key| git::values(&config, key)) {
                if !["true", "false"].iter().any(|word| path == Path::new(word)) {
                    self.add(&paths::expand(&path, home, root));
                }
            }
        }
        for path in git::values(&root.join(".gitmodules"), "path").iter().filter(|_| depth > 0) {
            self.add_git_dir(&root.join(path).join(".git"), 0);
            if let Some(submodule) = Repository::at(&paths::resolve(&root.join(path))) {
                self.add_repository(&submodule, home, depth - 1);
            }
        }
    }

    fn add_git_dir(&mut self, path: &Path, depth: usize) {
        let Trail { links, end } = Trail::of(path);
        self.watched.extend(links);
        if end.is_file() {
            self.watched.insert(end);
        } else if self.git_dirs.insert(end.clone()) {
            IN_GIT_DIR.iter().for_each(|name| self.add(&end.join(name)));
            for nest in ["worktrees", "modules"] {
                self.add_git_dirs_below(&end.join(nest), depth);
            }
        }
    }

    /// A submodule's name can have slashes in it.
    fn add_git_dirs_below(&mut self, folder: &Path, depth: usize) {
        let Some(depth) = depth.checked_sub(1) else { return };
        // Links are not followed: a few that lead to each other would make the walk endless.
        let entries = folder.read_dir().into_iter().flatten().flatten().filter(|_| !folder.is_symlink());
        for inner in entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir())).map(|entry| entry.path())
        {
            if inner.join("HEAD").exists() {
                self.add_git_dir(&inner, depth)
            } else {
                self.add_git_dirs_below(&inner, depth)
            }
        }
    }

    /// Keeps only what the run could write. A link to a whole writable folder does not freeze it.
    pub fn within(mut self, writable: &[PathBuf]) -> Self {
        let keep = |path: &PathBuf| paths::inside_any(path, writable);
        self.watched.retain(|path| keep(path) && !(writable.contains(path) && path.is_dir()));
        self.git_dirs.retain(keep);
        self.busy.retain(keep);
        self.sign_ins.retain(|path, _| keep(path));
        self
    }
}
