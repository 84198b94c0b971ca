//! A repository's current state: its branch, its last commits, and each file's difference from the branch's base.

use super::base::{Base, Refs};
use super::git::{self, is_folder_entry};
use super::mirror::Mirror;
use super::preview::{self, visible};
use super::report::DIFF;
use bridge_base::failure::Result;
use bridge_base::{files, text};
use bridge_exec::Host;
use rustix::fs::Access;
use std::collections::HashSet;
use std::path::Path;

const COMMITS: &str = "-10";
const MOST_NEW_FILES: usize = 200;

pub struct History {
    /// None for a detached HEAD, and where the refs are in a reftable.
    pub branch: Option<String>,
    /// None before the first commit.
    pub commit: Option<String>,
    pub commits: Vec<String>,
    /// Where the diffs start. None if that is the last commit.
    pub base: Option<Base>,
    pub is_dirty: bool,
    /// Committed, staged, unstaged and new files alike. Those with uncommitted changes are first.
    pub diffs: Vec<FileDiff>,
    /// New files that we may not read, and new repositories.
    pub unread: Vec<String>,
    pub more_new_files: usize,
}

pub struct FileDiff {
    /// The file's name. A rename has two: the old name, then the new one.
    pub names: Vec<String>,
    pub text: String,
}

impl History {
    /// None outside git. `base` replaces the main branch.
    pub fn of(
        workspace: &Path,
        base: Option<&str>,
        is_left_out: impl Fn(&Path) -> bool,
        host: &Host,
    ) -> Result<Option<Self>> {
        if bridge_policy::git::Repository::around(workspace, host.home()).is_none() {
            return Ok(None);
        }
        let mirror = Mirror::of(workspace, host)?;
        let Some(repository) = &mirror.repository else { return Ok(None) };
        let (git, commit) = (&mirror.git, mirror.follow_head()?);
        let head = files::small_text(&repository.git_dir.join("HEAD")).unwrap_or_default();
        let branch = head.trim().strip_prefix("ref: refs/heads/").filter(|name| !name.starts_with('.'));
        let log = |commit: &String| git.text(&["log", COMMITS, "--no-use-mailmap", "--format=%h %s", commit, "--"]);
        let commits = commit.as_ref().map(log).transpose()?.unwrap_or_default();

        let mut new = git.list(&["ls-files", "-z", "--others", "--exclude-standard"])?;
        let is_shut = |path: &Path| rustix::fs::access(path, Access::READ_OK).is_err() && !path.is_symlink();
        new.retain(|path| !is_left_out(path));
        let unread = new.extract_if(.., |path| is_folder_entry(path) || is_shut(&workspace.join(path)));
        let unread: Vec<_> = unread.map(|path| preview::name(&path)).collect();
        if !new.is_empty() {
            let add = ["--literal-pathspecs", "add", "-N", "--sparse", "--pathspec-from-file=-", "--pathspec-file-nul"];
            git.run(&add, &git::nul_separated(new.iter().take(MOST_NEW_FILES)))?;
        }
        let since = |start: &str| {
            let diff =
                git.run(&[&["-c", "core.bigFileThreshold=512k"][..], &DIFF, &[start, "--", "."]].concat(), b"")?;
            let mut diffs = by_file(&visible(&diff));
            diffs.retain(|diff| !diff.names.iter().all(|name| is_left_out(name.as_ref())));
            Ok::<_, bridge_base::failure::Failure>(diffs)
        };
        let mut diffs =
            since(&commit.clone().map_or_else(|| git.text(&["hash-object", "-t", "tree", "--stdin"]), Ok)?)?;
        let is_dirty = !diffs.is_empty() || !unread.is_empty();
        let refs = Refs { git, repository };
        let base = match (base, &commit) {
            (Some(name), _) => Some(refs.named(name, commit.as_deref())?),
            (None, Some(commit)) => refs.usual(branch, commit, is_dirty)?,
            (None, None) => None,
        };
        let base = base.filter(|base| Some(&base.commit) != commit.as_ref());
        if let Some(base) = &base {
            let uncommitted = HashSet::<String>::from_iter(diffs.into_iter().flat_map(|diff| diff.names));
            diffs = since(&base.commit)?;
            diffs.sort_by_key(|diff| !diff.names.iter().any(|name| uncommitted.contains(name)));
        }
        Ok(Some(Self {
            branch: branch.map(|name| text::one_line(name, 200)),
            commit,
            commits: commits.lines().map(|line| text::one_line(line, 200)).collect(),
            base,
            is_dirty,
            diffs,
            unread,
            more_new_files: new.len().saturating_sub(MOST_NEW_FILES),
        }))
    }
}

/// Splits a diff by file. No line of content can pass for a header, since each starts with a sign or a space.
fn by_file(diff: &str) -> Vec<FileDiff> {
    const HEADER: &str = "\ndiff --git ";
    let file = |part: &str| {
        let header = || part.lines().take_while(|line| !line.starts_with("@@"));
        let moved =
            |line: &'_ str| Some(line.strip_prefix("rename from ").or(line.strip_prefix("rename to "))?.to_owned());
        let mut names: Vec<_> = header().filter_map(moved).collect();
        if names.is_empty() {
            // `a/NAME b/NAME`, where NAME may hold spaces.
            let both = header().next().unwrap_or_default();
            names.push(both[..both.floor_char_boundary(both.len() / 2)].replacen("a/", "", 1));
        }
        let names = names.iter().map(|name| name.trim_matches('"').to_owned()).collect();
        FileDiff { names, text: format!("{}{}", &HEADER[1..], part.trim_end_matches('\n')) }
    };
    format!("\n{diff}").split(HEADER).skip(1).map(file).collect()
}
