//! Names what the jail refused, each with the setting that would allow it.

use crate::keeper::Keeper;
use bridge_base::outcome::Refusal;
use bridge_base::outcome::RefusalKind;
use bridge_base::paths;
use bridge_confine::{Child, Policy, Refused};
use bridge_manifest::hosts::Target;
use bridge_policy::rules::Rule;
use bridge_policy::{Allowlist, Role};
use bridge_policy::{Places, Reach};
use bridge_proxy::Proxy;
use memchr::memmem::Finder;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

/// Every login shell tries to read these files and no task depends on them, so their refusal is not reported.
const PROFILES: [&str; 7] =
    [".profile", ".bash_profile", ".bash_login", ".bash_logout", ".bashrc", ".zshenv", ".zprofile"];

fn refusal(kind: RefusalKind, target: impl ToString, allow_with: impl Into<String>) -> Refusal {
    Refusal { kind, target: target.to_string(), allow_with: allow_with.into() }
}

/// A connection that the jail refused, and how often it was tried.
pub struct Attempts {
    pub refusal: Refusal,
    pub count: u32,
    pub role: Role,
}

pub fn of_network(child: &Child, proxy: &Proxy, hosts: &Allowlist) -> Vec<Attempts> {
    let of_host = |target: &Target, advice, count| Attempts {
        refusal: refusal(RefusalKind::Host, target, advice),
        role: hosts.role(target),
        count,
    };
    let proxied = proxy.refused().into_iter().map(|(target, count)| of_host(&target, hosts.advice(&target), count));
    let direct = child.refused().into_iter().map(|(refused, count)| {
        let (socket, advice) = match refused {
            Refused::Address(address) => {
                // An allowed host is reached through the proxy. A tool that ignores the proxy needs an open network.
                let (target, local) = (Target::from(address), address.ip().is_loopback());
                return of_host(&target, if local { hosts.advice(&target) } else { "--network open".into() }, count);
            }
            Refused::Socket(path) => (path.display().to_string(), format!("--allow-socket {}", path.display())),
            Refused::AbstractSocket(name) => (format!("@{name}"), "the tier full-access".into()),
        };
        Attempts { refusal: refusal(RefusalKind::Socket, socket, advice), role: Role::Side, count }
    });
    proxied.chain(direct).collect()
}

/// A path in a private copy is named as it is in the workspace.
pub fn of_gate(keeper: &Keeper, reach: &Reach) -> impl Iterator<Item = Refusal> {
    let copy = reach.workspace().zip(reach.original());
    keeper.refused().into_iter().map(move |(path, rule)| {
        let shown = copy.map_or(path.clone(), |(work, original)| paths::rebased(&path, work, original));
        let for_commits = if copy.is_none() { "--allow-commits" } else { "--allow-commits, without isolate" };
        refusal(
            RefusalKind::ProtectedPath,
            bridge_base::text::path(&shown),
            if rule == Rule::Frozen { for_commits } else { "the tier full-access" },
        )
    })
}

/// The kernel does not tell an unprivileged process which files Landlock denied. So this reads the
/// error messages of the agent's tools, and keeps the paths that the policy does deny.
pub struct PathWatch {
    policy: Policy,
    cwd: PathBuf,
    home: PathBuf,
    own: Vec<PathBuf>,
}

impl PathWatch {
    pub(crate) fn new(policy: Policy, cwd: &Path, places: &Places) -> Self {
        Self { policy, cwd: cwd.into(), home: places.home.clone(), own: places.own_files.clone() }
    }

    pub fn scan(&self, output: &str) -> Vec<Refusal> {
        let mut found = Vec::new();
        static WORDS: LazyLock<[Finder<'_>; 2]> = LazyLock::new(|| ["read-only", "denied"].map(Finder::new));
        let lower = output.to_ascii_lowercase();
        if WORDS.iter().all(|word| word.find(lower.as_bytes()).is_none()) {
            return found;
        }
        for line in output.lines().filter(|line| line.len() < 1000) {
            let lower = line.to_ascii_lowercase();
            let writing = lower.contains("read-only file system");
            if writing || lower.contains("permission denied") {
                let named =
                    named_path(line, lower.find(": permission denied").or(lower.find(": read-only")).unwrap_or(0));
                found.extend(named.and_then(|named| self.judge(named, writing || lower.contains("cannot create"))));
            }
        }
        found
    }

    fn judge(&self, named: &str, writing: bool) -> Option<Refusal> {
        let Policy { read, write, hidden, protected, stand_in, tmp, .. } = &self.policy;
        let in_copy =
            |path: PathBuf| stand_in.iter().fold(path, |path, it| paths::rebased(&path, &it.original, &it.copy));
        let path = paths::resolve(&in_copy(self.cwd.join(named)));
        let shown = stand_in.iter().fold(path.clone(), |path, it| paths::rebased(&path, &it.copy, &it.original));
        let shown = shown.display();
        if path.starts_with(tmp)
            || path.starts_with("/proc")
            || PROFILES.iter().any(|name| path == paths::resolve(&self.home.join(name)))
        {
            None
        } else if paths::inside_any(&path, protected) {
            let commit = path.components().any(|part| part.as_os_str() == ".git")
                && path.extension().is_some_and(|it| it == "lock");
            let commit = commit && !path.ends_with("config.lock");
            Some(refusal(
                RefusalKind::ProtectedPath,
                shown,
                if commit { "--allow-commits" } else { "the tier full-access" },
            ))
        } else if paths::inside_any(&path, write) {
            None
        } else if path.starts_with(&self.cwd) {
            Some(refusal(RefusalKind::Path, shown, "the tier workspace-write"))
        } else if paths::inside_any(&path, &self.own) {
            Some(refusal(RefusalKind::Path, shown, "the tier full-access"))
        } else if !writing && path.exists() && (!paths::inside_any(&path, read) || paths::inside_any(&path, hidden)) {
            Some(refusal(RefusalKind::Path, &shown, format!("--allow-read {shown}")))
        } else {
            let folder = path.ancestors().find(|folder| folder.exists())?;
            let possible = !self.own.iter().any(|own| own.starts_with(folder));
            Some(refusal(
                RefusalKind::Path,
                shown,
                if possible { format!("--allow-write {}", folder.display()) } else { "the tier full-access".into() },
            ))
        }
    }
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
