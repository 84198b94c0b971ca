//! The change report: a workspace's status, diff, new files and last commits, each within its cap.

use super::mirror::Mirror;
use super::preview::{self, head, visible};
use bridge_base::failure::AtPath;
use bridge_base::failure::Result;
use bridge_base::{paths, text};
use bridge_exec::Host;
use bridge_policy::git::Repository;
use cap_std::fs::Dir;
use std::path::{Path, PathBuf};

const DIFF_BYTES: usize = 5000;
const STATUS_LINES: usize = 200;
const PREVIEWS: usize = 20;
const COMMIT_CHARACTERS: usize = 200;
const DEEPEST_SUBMODULE: usize = 4;

pub(super) const DIFF: [&str; 6] =
    ["diff", "--relative", "--no-color", "--no-ext-diff", "--no-textconv", "--ignore-submodules=dirty"];

#[derive(Default)]
pub struct Report {
    pub in_git: bool,
    /// A line for each path, as `git status --short` has them.
    pub(super) status: Vec<String>,
    pub(super) diff: Vec<u8>,
    pub(super) new_files: String,
    pub(super) commits: Vec<String>,
}

impl Report {
    /// All that differs from the last commit. Outside git, every file is new.
    pub fn of(workspace: &Path, host: &Host) -> Result<Self> {
        let mirror = Mirror::of(workspace, host)?;
        let (git, head) = (&mirror.git, mirror.follow_head()?);
        let mut report = Self {
            in_git: mirror.repository.is_some(),
            status: status(&mirror, host, DEEPEST_SUBMODULE)?,
            commits: head.map(|head| commits(&mirror, &[&head])).transpose()?.unwrap_or_default(),
            ..Self::default()
        };
        if report.status.iter().any(|line| !line.starts_with("??")) {
            let diff = |which: &[&str]| git.run(&[&DIFF[..], which].concat(), b"");
            report.diff = match (diff(&["--cached", "."])?, diff(&["."])?) {
                (staged, unstaged) if staged.is_empty() => unstaged,
                (staged, unstaged) if unstaged.is_empty() => [&b"# staged\n"[..], &staged].concat(),
                (staged, unstaged) => [&b"# staged\n"[..], &staged, b"# not staged\n", &unstaged].concat(),
            };
        }
        if report.status.iter().any(|line| line.starts_with("??")) {
            report.new_files = previews(workspace, &git.list(&["ls-files", "-z", "--others", "--exclude-standard"])?)?;
        }
        Ok(report)
    }

    pub fn is_clean(&self) -> bool {
        self.status.is_empty()
    }

    /// The sections that have something in them.
    pub fn text(&self) -> String {
        let mut status = self.status[..self.status.len().min(STATUS_LINES)].to_vec();
        status.extend(left_out(self.status.len(), STATUS_LINES, "paths"));
        let shown = head(&self.diff, DIFF_BYTES);
        let mut diff = visible(shown).trim_end_matches('\n').to_owned();
        if shown.len() < self.diff.len() {
            diff += &format!("\n[cut: the first {} of {} bytes]", shown.len(), self.diff.len());
        }
        let sections = [
            ("File Status", status.join("\n")),
            ("Changes (diff)", diff),
            ("New Files", self.new_files.clone()),
            ("Recent Commits", self.commits.join("\n")),
        ];
        let filled = sections.iter().filter(|(_, body)| !body.is_empty());
        filled.map(|(heading, body)| format!("=== {heading} ===\n{body}")).collect::<Vec<_>>().join("\n\n")
    }
}

/// The status lines. Each submodule gets a mirror too, since git would otherwise use the submodule's own config.
fn status(mirror: &Mirror, host: &Host, depth: usize) -> Result<Vec<String>> {
    // By default git folds a new folder into one line, and a new workspace below the root into `./`.
    let short = ["status", "--short", "--untracked-files=all", "--ignore-submodules=dirty", "."];
    let listed = visible(&mirror.git.run(&short, b"")?);
    let entries = if depth > 0 { mirror.git.list(&["ls-files", "-z", "--stage"])? } else { Vec::new() };
    let mut lines = Vec::new();
    for (_, path) in entries.iter().filter_map(|entry| entry.to_str()?.strip_prefix("160000 ")?.split_once('\t')) {
        let folder = mirror.workspace.join(path);
        // An agent may have written the index, or put a link in the submodule's place.
        let is_real = folder.starts_with(&mirror.workspace) && paths::resolve(&folder) == folder;
        if !is_real || Repository::at(&folder).is_none() {
            continue;
        }
        let name = preview::name(path.as_ref());
        match Mirror::of(&folder, host).and_then(|it| it.follow_head().and_then(|_| status(&it, host, depth - 1))) {
            Ok(inner) if inner.is_empty() => {}
            Ok(_) => lines.push(format!(" m {name}")),
            Err(_) => lines.push(format!(" ? {name} [unreadable]")),
        }
    }
    // New files come last, so that a long list of them cannot push tracked changes past the cap.
    let (new, tracked): (Vec<_>, Vec<_>) = listed.lines().map(str::to_owned).partition(|line| line.starts_with("??"));
    Ok([tracked, lines, new].concat())
}

fn left_out(count: usize, cap: usize, what: &str) -> Option<String> {
    (count > cap).then(|| format!("[cut: the first {cap} of {count} {what}]"))
}

pub(super) fn previews(workspace: &Path, paths: &[PathBuf]) -> Result<String> {
    let folder = Dir::open_ambient_dir(workspace, cap_std::ambient_authority()).storing(workspace)?;
    let shown = paths.iter().take(PREVIEWS).map(|path| preview::of(&folder, path));
    Ok(shown.chain(left_out(paths.len(), PREVIEWS, "new files")).collect::<Vec<_>>().join("\n"))
}

/// The last three commits of a range.
pub(super) fn commits(mirror: &Mirror, range: &[&str]) -> Result<Vec<String>> {
    let log = [&["log", "-3", "-z", "--no-use-mailmap", "--format=%h%n%cr%n%s"], range, &["--"]].concat();
    let line = |commit: &PathBuf| {
        let commit = commit.to_string_lossy();
        let (hash, rest) = commit.split_once('\n')?;
        let (date, subject) = rest.split_once('\n')?;
        Some(format!("{hash} {} ({date})", text::one_line(subject, COMMIT_CHARACTERS)))
    };
    Ok(mirror.git.list(&log)?.iter().filter_map(line).collect())
}
