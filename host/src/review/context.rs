//! The context that every step of a review gets about the task and the workspace. It is captured once.

use super::Shared;
use super::page::Page;
use super::{library, secrets};
use bridge_base::failure::{Result, invalid};
use bridge_base::redact;
use bridge_base::text::{self, fenced};
use bridge_exec::Host;
use bridge_git::{FileDiff, History};
use bridge_policy::hidden::HiddenFiles;
use serde::{Deserialize, Serialize};
use std::path::Path;

const DIFF_LINES: u64 = 300;
const UNKNOWN: &str = "n/a";
const LINE_CHARACTERS: usize = 400;
const MOST_NAMES: usize = 200;

#[derive(Clone, Serialize, Deserialize)]
pub struct Context {
    pub text: String,
    /// Why there is no change to review, if there is none.
    pub no_change: Option<String>,
    in_git: bool,
    branch: String,
    commit: String,
}

impl Context {
    pub fn capture(
        task: &str,
        shared: &Shared,
        (root, workspace): (&Path, &Path),
        output_folder: &Path,
        host: &Host,
    ) -> Result<Self> {
        let is_earlier_review =
            |path: &Path| workspace.join(path).strip_prefix(output_folder).is_ok_and(library::is_in_a_review);
        let history = History::of(workspace, shared.base.as_deref(), is_earlier_review, host)?;
        let hidden = HiddenFiles::of_workspace(&host.policy, root, &Default::default());
        let is_hidden = |name: &str| hidden.judge_path(&workspace.join(name)).is_some();
        let no_change = match &history {
            None => Some("the folder is not in a git repository".to_owned()),
            Some(it) if !it.diffs.is_empty() || !it.unread.is_empty() => None,
            Some(History { base: Some(base), .. }) => Some(format!("nothing differs from {}", base.name)),
            Some(_) => Some("nothing is uncommitted, and no main branch was found that this one is ahead of".into()),
        };
        if let Some((base, reason)) = shared.base.as_ref().zip(no_change.as_ref()) {
            let base = text::one_line(base, 100);
            return Err(invalid(format!(
                "There is nothing to review against `{base}`: {reason}. Name an earlier base, or leave it out."
            )));
        }
        let known = |value: Option<&str>| value.unwrap_or(UNKNOWN).to_owned();
        let branch = known(history.as_ref().and_then(|it| it.branch.as_deref()));
        let commit = known(history.as_ref().and_then(|it| it.commit.as_ref()?.get(..12)));
        let constraints = shared.constraints.as_deref().map(str::trim).filter(|it| !it.is_empty()).unwrap_or("none");
        let mut parts = vec![
            format!("# Task\n\n{}\n\nConstraints: {constraints}", task.trim()),
            format!("# Workspace\n\nFolder: {}", workspace.display()),
        ];
        match &history {
            None => parts.push("It is not in a git repository, so there is no diff.".into()),
            Some(history) => {
                let state = if history.is_dirty { "dirty" } else { "clean" };
                parts.push(fenced(&format!("branch: {branch}\ncommit: {commit}\nstate: {state}"), "text"));
                parts.push(list("Recent commits", &history.commits).unwrap_or("There are no commits yet.".into()));
                parts.extend(changes(history, &is_hidden, shared.max_diff_lines.unwrap_or(DIFF_LINES) as usize));
                parts.extend(no_change.iter().map(|reason| format!("There is no diff to review: {reason}.")));
            }
        }
        Ok(Self { text: parts.join("\n\n"), no_change, in_git: history.is_some(), branch, commit })
    }

    pub fn label(&self, page: Page) -> Page {
        let mode = if self.in_git { "code" } else { "non-code" };
        page.with("mode", mode).with("branch", &self.branch).with("commit", &self.commit)
    }
}

/// What a resume adds to the context. It is empty if nothing was given.
pub fn addition(task: Option<&str>, constraints: Option<&str>) -> String {
    let parts = [("Added to the task", task), ("Added constraints", constraints)];
    let given =
        parts.into_iter().filter_map(|(title, text)| Some((title, text.map(str::trim).filter(|it| !it.is_empty())?)));
    given.map(|(title, text)| format!("# {title}\n\n{text}")).collect::<Vec<_>>().join("\n\n")
}

fn list(title: &str, lines: &[String]) -> Option<String> {
    let more = lines.len().saturating_sub(MOST_NAMES);
    let cut = if more > 0 { format!("\n[cut: {more} more]") } else { String::new() };
    (!lines.is_empty())
        .then(|| format!("## {title}\n\n{}{cut}", fenced(&lines[..lines.len() - more].join("\n"), "text")))
}

fn changes(history: &History, is_hidden: &dyn Fn(&str) -> bool, most_lines: usize) -> Vec<String> {
    let is_secret = |diff: &&FileDiff| {
        diff.names.iter().any(|name| secrets::is_named_so(name.as_ref()) || is_hidden(name))
            || redact::has_a_key(&diff.text)
    };
    let (secret, shown): (Vec<_>, Vec<_>) = history.diffs.iter().partition(is_secret);
    let names = |diffs: &[&FileDiff]| diffs.iter().map(|diff| diff.names.join(" -> ")).collect::<Vec<_>>();
    let mut parts = Vec::from_iter(list("Changed files", &names(&shown)));
    parts.extend(list("Left out because they look like secrets; do not open them", &names(&secret)));
    parts.extend(list("New, and left out as unreadable or as repositories of their own", &history.unread));

    let lines = || shown.iter().flat_map(|diff| diff.text.lines());
    let kept: Vec<_> = lines().take(most_lines).map(|line| text::cut(line, LINE_CHARACTERS)).collect();
    if !kept.is_empty() {
        let start =
            history.base.as_ref().map(|base| format!("the merge base with {} ({:.12})", base.name, base.commit));
        let start = start.unwrap_or("the last commit".into());
        parts.push(format!("## Diff from {start}, with staged and new files\n\n{}", fenced(&kept.join("\n"), "diff")));
    }
    let total = lines().count();
    parts.extend((total > kept.len()).then(|| format!("[cut: the first {} of {total} lines of the diff]", kept.len())));
    parts.extend((history.more_new_files > 0).then(|| format!("[cut: {} more new files]", history.more_new_files)));
    parts
}
