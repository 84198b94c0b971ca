//! Which rule holds for a path that a run wants to change.

use super::protected::{IN_GIT_DIR, Protected, first_generated};
use bridge_base::{QuickMap, QuickSet, paths};
use bridge_confine::HOST_PREFIX;
use rustix::fs::FileType;
use std::path::{Path, PathBuf};
use wildmatch::WildMatch;

/// The rules are ordered from the weakest to the strictest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Rule {
    Free,
    /// A `HEAD` in a folder that has none, which would make git treat that folder as a repository.
    Head,
    /// A sign-in that may be rewritten, if it gains no command.
    SignIn,
    /// A git config, or the steps of a rebase. The file may be replaced by one that adds nothing for git to run.
    Config,
    /// A protected name, which may be removed but not made or changed.
    Named,
    /// As `Config`, but in the user's own repository, where the file may not be removed.
    OwnConfig,
    /// The user's git data, which may not change without `--allow-commits`.
    Frozen,
    /// A path that may not be made, changed or removed.
    Fixed,
}

/// What the rules need to know of the run and of the disk. Paths are absolute.
pub trait Facts {
    fn holds_head(&self, folder: &Path) -> bool;
    /// Whether the run has made this git folder.
    fn made(&self, git_dir: &Path) -> bool;
    /// The work tree around `path` of a repository that the run has made in a new folder, such as a clone.
    fn clone_around(&self, path: &Path) -> Option<PathBuf>;
}

pub struct Rules {
    paths: QuickSet<String>,
    parents: QuickSet<String>,
    git_dirs: QuickSet<String>,
    sign_ins: Vec<String>,
    allow_commits: bool,
    workspace: PathBuf,
    /// The protected name patterns, keyed by their first component. Each value lists the remaining components.
    names: QuickMap<String, Vec<Vec<WildMatch>>>,
    /// Patterns whose first part has a `*`.
    wild: Vec<Vec<WildMatch>>,
}

/// A path as a file system that ignores case would compare it. Any file system might ignore case.
fn folded(path: &Path) -> String {
    if let Some(text) = path.to_str().filter(|text| text.is_ascii()) {
        return text.to_ascii_lowercase();
    }
    let unseen = |c| matches!(c, '\u{ad}' | '\u{200b}'..='\u{200f}' | '\u{202a}'..='\u{202e}' | '\u{2060}'..='\u{206f}' | '\u{feff}');
    path.to_string_lossy().replace(unseen, "").to_uppercase().to_lowercase()
}

/// `/a/b` gives `/a` and `/a/b`.
fn prefixes(path: &str) -> impl Iterator<Item = &str> {
    (1..=path.len()).filter(|at| path.as_bytes().get(*at).is_none_or(|byte| *byte == b'/')).map(|at| &path[..at])
}

impl Rules {
    pub fn new(protected: &Protected) -> Self {
        let paths: QuickSet<_> = protected.paths.iter().map(|path| folded(path)).collect();
        let git_dirs: QuickSet<_> = protected.git_dirs.iter().map(|path| folded(path)).collect();
        let sign_ins: Vec<_> = protected.sign_ins.keys().map(|path| folded(path)).collect();
        let above = paths.iter().chain(&git_dirs).chain(&sign_ins).filter_map(|path| Some(path.rsplit_once('/')?.0));
        let parents = above.collect::<QuickSet<_>>().into_iter().flat_map(prefixes).map(str::to_owned).collect();
        let (mut names, mut wild) = (QuickMap::<_, Vec<_>>::default(), Vec::new());
        for pattern in &protected.names.patterns {
            let pattern = folded(&Path::new(pattern).components().collect::<PathBuf>());
            let parts: Vec<_> = pattern.split('/').filter(|part| *part != ".").collect();
            let matchers = |parts: &[&str]| parts.iter().map(|part| WildMatch::new(part)).collect();
            match parts.split_first() {
                Some((first, rest)) if !first.contains('*') => {
                    names.entry(first.to_string()).or_default().push(matchers(rest))
                }
                Some(_) => wild.push(matchers(&parts)),
                None => {}
            }
        }
        let workspace = protected.names.beneath.clone();
        Self { paths, parents, git_dirs, sign_ins, allow_commits: protected.allow_commits, workspace, names, wild }
    }

    /// The rule for the absolute `path`. `kind` is the type of the file that is there, or that is about to be put
    /// there.
    pub fn of(&self, path: &Path, kind: FileType, facts: &impl Facts) -> Rule {
        let text = folded(path);
        if prefixes(&text).any(|prefix| self.paths.contains(prefix))
            || kind.is_symlink() && self.parents.contains(&text)
        {
            return Rule::Fixed;
        }
        if self.sign_ins.contains(&text) {
            return if kind.is_file() { Rule::SignIn } else { Rule::Fixed };
        }
        let parts: Vec<_> = text.split(['/']).collect();
        let below = paths::below(path, &self.workspace).filter(|_| self.workspace.is_absolute());
        let own_parts = &parts[parts.len() - below.map_or(1, |below| below.iter().count())..];
        if own_parts.iter().any(|part| part.starts_with(HOST_PREFIX)) {
            return Rule::Fixed;
        }
        // Protected names do not apply below a generated folder or in a clone, since those files are not the project's
        // own.
        let generated = below.and_then(first_generated);
        let clone =
            facts.clone_around(path).and_then(|top| Some(top.strip_prefix(&self.workspace).ok()?.iter().count()));
        let foreign_from = generated.map(|at| at + 1).into_iter().chain(clone).min().or(below.is_none().then_some(0));
        let named = self.has_name(own_parts, foreign_from.unwrap_or(usize::MAX), kind);
        let projects_own = foreign_from.is_none();
        self.in_git(path, &text, kind, projects_own, facts).max(if named { Rule::Named } else { Rule::Free })
    }

    /// Whether `path` is above a protected path, so that a rename to `path` could put a protected file in place. Only a
    /// new, empty folder may be put there, so that not even a race with another run can bring such a file.
    pub fn leads_to_protected(&self, path: &Path) -> bool {
        self.parents.contains(&folded(path))
    }

    /// Whether the path is a git folder or lies in one.
    pub fn is_git_data(&self, path: &Path) -> bool {
        prefixes(&folded(path)).any(|prefix| prefix.ends_with("/.git") || self.git_dirs.contains(prefix))
    }

    fn has_name(&self, parts: &[&str], starts: usize, kind: FileType) -> bool {
        // A link at one of a pattern's folders matches too, since it would lead to a file that nothing has judged.
        let fits = |pattern: &Vec<WildMatch>, parts: &[&str]| {
            (parts.len() >= pattern.len() || kind.is_symlink())
                && pattern.iter().zip(parts).all(|(it, part)| it.matches(part))
        };
        (0..parts.len().min(starts)).any(|at| {
            self.names.get(parts[at]).is_some_and(|rests| rests.iter().any(|rest| fits(rest, &parts[at + 1..])))
                || self.wild.iter().any(|pattern| fits(pattern, &parts[at..]))
        })
    }

    /// The strictest rule that any git folder on the path gives. A folder is a git folder if it is named `.git`, is in
    /// `git_dirs`, or holds a `HEAD`.
    fn in_git(&self, path: &Path, text: &str, kind: FileType, mut look_for_head: bool, facts: &impl Facts) -> Rule {
        let mut rule = Rule::Free;
        for prefix in prefixes(text) {
            let rest = text[prefix.len()..].trim_start_matches('/');
            let folder = || path.ancestors().nth(text[prefix.len()..].matches('/').count()).unwrap_or(path);
            let first = rest.split(['/']).next().unwrap_or_default();
            let known = self.git_dirs.contains(prefix);
            let telling = ["head", "config", "config.worktree", "hooks", "commondir", "gitdir", "info", "rebase-merge"]
                .contains(&first);
            let named = known || prefix.ends_with("/.git");
            if named || look_for_head && telling && facts.holds_head(folder()) {
                let own = known && !facts.made(folder());
                rule = rule.max(self.in_git_dir(rest, kind, own));
                // In a git folder, look for further git folders only under `modules` and `worktrees`. Elsewhere a file
                // named `HEAD` may just be a branch.
                look_for_head = !named || ["modules", "worktrees"].contains(&first);
            } else if look_for_head && rest == "head" && !kind.is_dir() {
                rule = rule.max(Rule::Head);
            }
        }
        rule
    }

    fn in_git_dir(&self, rest: &str, kind: FileType, own: bool) -> Rule {
        let (config, protected) = if own { (Rule::OwnConfig, Rule::Fixed) } else { (Rule::Config, Rule::Named) };
        let plain = kind.is_dir() || kind.is_file();
        let sample = rest == "hooks" && kind.is_dir()
            || rest.starts_with("hooks/") && rest.ends_with(".sample") && kind.is_file();
        let listed = IN_GIT_DIR
            .iter()
            .any(|name| rest.strip_prefix(name).is_some_and(|it| it.is_empty() || it.starts_with('/')));
        let leads_on =
            rest.contains('/') || ["info", "modules", "worktrees", "objects", "rebase-merge"].contains(&rest);
        match rest {
            "config" | "config.worktree" | "config.lock" if own && !self.allow_commits => Rule::Fixed,
            "config" | "config.worktree" if kind.is_file() => config,
            "rebase-merge/git-rebase-todo" if kind.is_file() && (!own || self.allow_commits) => Rule::Config,
            _ if listed && (own || !sample) || !plain && leads_on || rest.is_empty() && !kind.is_dir() => protected,
            _ if own && !self.allow_commits => Rule::Frozen,
            _ => Rule::Free,
        }
    }
}
