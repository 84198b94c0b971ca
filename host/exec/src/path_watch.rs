//! Tells which of the files that a run did not get were the ones that it needed.
//!
//! Programs look for many files that they can do without. So this reads the error messages of the agent's tools, and keeps
//! the paths that the policy does deny.

use crate::refusals::Steps;
use bridge_base::outcome::{Refusal, RefusalKind};
use bridge_base::paths;
use bridge_confine::{Child, Missed, Need, Policy};
use bridge_policy::{Grants, OffLimits, tools};
use memchr::memmem::Finder;
use std::path::{Path, PathBuf};
use std::sync::{LazyLock, Weak};

/// Every login shell tries to read these files and no task depends on them, so their refusal is not reported.
const PROFILES: [&str; 7] =
    [".profile", ".bash_profile", ".bash_login", ".bash_logout", ".bashrc", ".zshenv", ".zprofile"];
/// What a program says of a file that looks absent, or that it may not touch.
const COMPLAINTS: [&str; 10] = [
    "read-only",
    "denied",
    "no such file",
    "enoent",
    "not found",
    "not find",
    "cannot find",
    "not exist",
    "cannot open",
    "can't cd",
];
const MOST_LINES: usize = 200;
const MOST_GUESSES: usize = 3;

pub struct PathWatch {
    policy: Policy,
    workspace: PathBuf,
    cwd: PathBuf,
    steps: Steps,
    child: Weak<Child>,
}

impl PathWatch {
    pub(crate) fn new(policy: Policy, workspace: &Path, cwd: &Path, steps: Steps, child: Weak<Child>) -> Self {
        Self { policy, workspace: workspace.into(), cwd: cwd.into(), steps, child }
    }

    fn missed(&self) -> Vec<Missed> {
        self.child.upgrade().map(|child| child.missed()).unwrap_or_default()
    }

    pub fn scan(&self, output: &str) -> Vec<Refusal> {
        static WORDS: LazyLock<[Finder<'_>; 10]> = LazyLock::new(|| COMPLAINTS.map(Finder::new));
        let complains = |lower: &str| WORDS.iter().any(|word| word.find(lower.as_bytes()).is_some());
        // Most output is long and has no complaint, and the broker knows whether any file has looked absent.
        let (missed, lower) = (self.missed(), output.to_ascii_lowercase());
        let words = &WORDS[..if missed.is_empty() { 2 } else { WORDS.len() }];
        if words.iter().all(|word| word.find(lower.as_bytes()).is_none()) {
            return Vec::new();
        }
        let lines = output.lines().zip(lower.lines()).filter(|(line, lower)| line.len() < 1000 && complains(lower));
        lines.take(MOST_LINES).filter_map(|(line, lower)| self.of_line(line, lower, &missed)).collect()
    }

    fn of_line(&self, line: &str, lower: &str, missed: &[Missed]) -> Option<Refusal> {
        let names = |it: &&Missed| it.path.to_str().is_some_and(|path| holds_word(line, path));
        if let Some(Missed { path, need }) =
            missed.iter().filter(names).max_by_key(|it| (it.path.as_os_str().len(), it.need))
        {
            return self.judge(path, *need);
        }
        let writing = lower.contains("read-only file system");
        let complaint = [": permission denied", ": read-only", ": no such file"].iter().find_map(|it| lower.find(it));
        let named = named_path(line, complaint.unwrap_or(0))?.as_ref();
        match missed.iter().rfind(|it| it.path == paths::resolve(&self.cwd.join(named))) {
            Some(Missed { path, need }) => self.judge(path, *need),
            None if writing || lower.contains("permission denied") => {
                self.judge(named, if writing || lower.contains("cannot create") { Need::Write } else { Need::Read })
            }
            None => None,
        }
    }

    /// For a command that has failed without naming a file: the last that it was refused. Programs look for the system's
    /// files and for credentials as a matter of course, so those are left out.
    pub fn guess(&self) -> Vec<Refusal> {
        let (places, mut missed) = (&self.steps.policy.places, self.missed());
        let off_limits = OffLimits::new(places);
        let is_the_users = |path: &Path| {
            !["/sys", "/etc", "/run", "/var/cache", "/var/lib"].iter().any(|it| path.starts_with(it))
                && path.parent() != Some("/".as_ref())
                && off_limits.against_reading(path).is_none()
        };
        missed.retain(|it| match it.need != Need::Read {
            true => !paths::inside_any(&it.path, &self.policy.read),
            false => it.path.is_file() && is_the_users(&it.path),
        });
        missed.sort_by_key(|it| it.need);
        missed.iter().rev().filter_map(|it| self.judge(&it.path, it.need)).take(MOST_GUESSES).collect()
    }

    fn judge(&self, named: &Path, need: Need) -> Option<Refusal> {
        let writing = need != Need::Read;
        let Policy { read, write, hidden, protected, stand_in, .. } = &self.policy;
        let (home, own) = (&self.steps.policy.places.home, &self.steps.policy.places.own_files);
        let in_copy =
            |path: PathBuf| stand_in.iter().fold(path, |path, it| paths::rebased(&path, &it.original, &it.copy));
        let path = paths::resolve(&in_copy(self.cwd.join(named)));
        let shown = stand_in.iter().fold(path.clone(), |path, it| paths::rebased(&path, &it.copy, &it.original));
        let refusal = |setting: &str| Refusal::new(RefusalKind::Path, shown.display(), setting);
        if self.policy.scratch().any(|scratch| path.starts_with(scratch))
            || path.starts_with("/proc")
            || !writing && PROFILES.iter().any(|name| path == paths::resolve(&home.join(name)))
        {
            None
        } else if paths::inside_any(&path, protected) {
            let commit = path.components().any(|part| part.as_os_str() == ".git")
                && path.extension().is_some_and(|it| it == "lock")
                && !path.ends_with("config.lock");
            let refusal = refusal(if commit { "--allow-commits" } else { "the tier full-access" });
            Some(Refusal {
                kind: RefusalKind::ProtectedPath,
                command: self.steps.allow_commits().filter(|_| commit),
                ..refusal
            })
        } else if paths::inside_any(&path, write) {
            None
        } else if path.starts_with(&self.workspace) && !paths::inside_any(&path, hidden) {
            Some(refusal("the tier workspace-write"))
        } else if paths::inside_any(&path, own) {
            Some(refusal("the tier full-access"))
        } else if !writing && path.exists() && (!paths::inside_any(&path, read) || paths::inside_any(&path, hidden)) {
            let command = self.steps.allow(&Grants { read: vec![shown.clone()], ..Grants::default() });
            Some(Refusal { command, ..refusal(&format!("--allow-read {}", shown.display())) })
        } else if let Some((_, preset)) = self.steps.need_a_host.iter().find(|(cache, _)| paths::overlap(cache, &path))
        {
            let grants = Grants { hosts: tools::preset(preset), ..Grants::default() };
            Some(Refusal {
                command: self.steps.allow(&grants),
                ..refusal(&format!("--allow-host {}", grants.hosts.first()?))
            })
        } else {
            let folder = tools::folder_to_write(path.parent().filter(|_| need == Need::Name).unwrap_or(&path))?;
            let (folder, command) = match path.strip_prefix(folder).map(|below| Vec::from_iter(below.iter())).as_deref()
            {
                _ if !own.iter().any(|own| own.starts_with(folder)) => {
                    (folder.to_owned(), self.steps.allow(&Grants { write: vec![folder.into()], ..Grants::default() }))
                }
                // The home folder cannot be granted, but a new folder in it can.
                Ok([name, rest @ ..]) if need == Need::Enter || !rest.is_empty() => {
                    (folder.join(name), self.steps.make_and_allow(&folder.join(name)))
                }
                _ => return Some(refusal("the tier full-access")),
            };
            Some(Refusal { command, ..refusal(&format!("--allow-write {}", folder.display())) })
        }
    }
}

/// Whether `path` stands in `line`, and not as a part of a longer one.
fn holds_word(line: &str, path: &str) -> bool {
    let in_name = |c: char| c.is_alphanumeric() || "/_-".contains(c);
    line.match_indices(path).any(|(at, _)| !line[at + path.len()..].starts_with(in_name))
}

/// The path in an error message: the quoted text, or else the last word before the offset `complaint`. That word counts
/// only if it looks like a path or is introduced as one, since it may just end a sentence.
fn named_path(line: &str, complaint: usize) -> Option<&str> {
    let mut words = line[..complaint].rsplit(' ');
    let (last, before) = (words.next(), words.next().unwrap_or(":"));
    let introduced = before.ends_with(':') || ["create", "open", "mkdir"].contains(&before);
    let bare = last.filter(|word| introduced || word.contains(['/', '.']));
    line.split(['\'', '"', '‘', '’']).nth(1).or(bare).filter(|named| !named.is_empty())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_end_of_a_sentence_is_no_path() {
        for (line, path) in [
            ("sh: 1: cannot create made: Read-only file system", Some("made")),
            ("bash: line 1: made: Read-only file system", Some("made")),
            ("touch: cannot touch 'a b': Read-only file system", Some("a b")),
            ("error: could not write to out/x: Read-only file system", Some("out/x")),
            ("WARNING: we could not create PATH aliases: Read-only file system", None),
        ] {
            assert_eq!(named_path(line, line.find(": Read-only").unwrap()), path, "{line}");
        }
    }
}
