//! Names what the jail refused, each with the setting and the command that would allow it.

use crate::keeper::{Hider, Keeper};
use bridge_base::outcome::{Refusal, RefusalKind};
use bridge_base::paths;
use bridge_confine::{Child, Refused};
use bridge_manifest::hosts::Target;
use bridge_policy::hidden::Why;
use bridge_policy::rules::Rule;
use bridge_policy::{Grants, Policy, Reach, Role, tools};
use bridge_proxy::Proxy;
use std::path::{Path, PathBuf};

/// A command that is longer, or holds a control character, could not be shown as it is.
const LONGEST_COMMAND: usize = 2000;

/// Writes the `bridge-host allow` commands for one workspace.
#[derive(Clone)]
pub(crate) struct Steps {
    pub policy: Policy,
    root: Option<PathBuf>,
    pub need_a_host: Vec<(PathBuf, &'static str)>,
}

impl Steps {
    pub fn new(reach: &Reach, policy: &Policy) -> Self {
        Self {
            policy: policy.clone(),
            root: reach.root().map(Path::to_owned),
            need_a_host: reach.caches_that_need_a_host().into(),
        }
    }

    /// None if the command would be refused.
    pub fn allow(&self, grants: &Grants) -> Option<String> {
        let is_text = grants.paths().all(|(.., path)| path.to_str().is_some());
        self.policy.check_grants(grants).ok().filter(|()| is_text).and_then(|()| self.command(&grants.words()))
    }

    /// For a folder that does not exist yet.
    pub fn make_and_allow(&self, folder: &Path) -> Option<String> {
        let (name, own) = (folder.to_str()?, &self.policy.places.own_files);
        let grants = Grants { write: vec![folder.into()], ..Grants::default() };
        let is_allowed = self.policy.ceiling.admin.iter().all(|it| it.check_grants(&grants).is_ok());
        let allow =
            self.command(&grants.words()).filter(|_| is_allowed && !own.iter().any(|it| paths::overlap(it, folder)))?;
        Some(format!("mkdir -p {} && {allow}", shlex::try_quote(name).ok()?))
    }

    pub fn allow_commits(&self) -> Option<String> {
        self.command(&["--commits".into()])
    }

    fn command(&self, words: &[String]) -> Option<String> {
        let words = words.iter().map(String::as_str).chain(["--workspace", self.root.as_ref()?.to_str()?]);
        let command = format!("bridge-host allow {}", shlex::try_join(words).ok()?);
        Some(command).filter(|it| it.len() <= LONGEST_COMMAND && !it.contains(char::is_control))
    }

    pub fn of_host(&self, target: &Target, reach: &Reach) -> Refusal {
        let hosts = target.as_setting().parse().into_iter().chain(tools::needed_with(target));
        let grants =
            Grants { hosts: hosts.filter(|it| reach.hosts().within_ceilings(it)).collect(), ..Grants::default() };
        let command = reach.hosts().could_allow(target).then(|| self.allow(&grants)).flatten();
        Refusal { command, ..Refusal::new(RefusalKind::Host, target, reach.hosts().advice(target)) }
    }
}

/// A connection that the jail refused, and how often it was tried.
pub struct Attempts {
    pub refusal: Refusal,
    pub count: u32,
    pub role: Role,
}

pub(crate) fn of_network(child: &Child, proxy: &Proxy, reach: &Reach, steps: &Steps) -> Vec<Attempts> {
    let of_host = |target: &Target, count| Attempts {
        refusal: steps.of_host(target, reach),
        role: reach.hosts().role(target),
        count,
    };
    let proxied = proxy.refused().listed.into_iter().map(|(target, count)| of_host(&target, count));
    let direct = child.refused().listed.into_iter().map(|(refused, count)| {
        let refusal = match refused {
            Refused::Address(address) if address.ip().is_loopback() => return of_host(&address.into(), count),
            // An allowed host is reached through the proxy. A tool that ignores the proxy needs an open network.
            Refused::Address(address) => {
                let refusal = Refusal::new(RefusalKind::Host, Target::from(address), "--network open");
                return Attempts { refusal, ..of_host(&address.into(), count) };
            }
            Refused::Socket(path) => Refusal {
                command: steps.allow(&Grants { sockets: vec![path.clone()], ..Grants::default() }),
                ..Refusal::new(RefusalKind::Socket, path.display(), format!("--allow-socket {}", path.display()))
            },
            Refused::AbstractSocket(name) => {
                Refusal::new(RefusalKind::Socket, format!("@{name}"), "the tier full-access")
            }
        };
        Attempts { refusal, role: Role::Side, count }
    });
    proxied.chain(direct).collect()
}

/// A path in a private copy is named as it is in the workspace.
pub(crate) fn of_gate(keeper: &Keeper, reach: &Reach, steps: &Steps) -> impl Iterator<Item = Refusal> {
    let copy = reach.workspace().zip(reach.original());
    keeper.refused().into_iter().map(move |(path, rule)| {
        let shown = copy.map_or(path.clone(), |(work, original)| paths::rebased(&path, work, original));
        let (setting, command) = match (rule, copy) {
            (Rule::Frozen, None) => ("--allow-commits", steps.allow_commits()),
            (Rule::Frozen, Some(_)) => ("--allow-commits, without isolate", None),
            _ => ("the tier full-access", None),
        };
        Refusal { command, ..Refusal::new(RefusalKind::ProtectedPath, bridge_base::text::path(&shown), setting) }
    })
}

pub(crate) fn of_hidden(keeper: &Keeper, steps: &Steps) -> impl Iterator<Item = Refusal> {
    keeper.hider.iter().flat_map(Hider::noted).map(move |(path, why)| {
        let (shown, real) = (bridge_base::text::path(&path), paths::resolve(&path));
        if why == Why::Forbidden {
            return Refusal::new(RefusalKind::Secret, shown, "a change to the administrator's deny_read");
        }
        let setting = format!("--allow-read {}", real.display());
        let command = steps.allow(&Grants { read: vec![real], ..Grants::default() });
        Refusal { command, ..Refusal::new(RefusalKind::Secret, shown, setting) }
    })
}

pub(crate) fn of_foreign_keys(proxy: &Proxy) -> impl Iterator<Item = Refusal> {
    proxy.foreign_keys().into_iter().map(|target| Refusal::new(RefusalKind::Credential, target, "--credentials inside"))
}

/// The run's changes to its copies of files outside the workspace, which end with it.
pub(crate) fn of_drafts(reach: &Reach, steps: &Steps) -> Vec<String> {
    let changed = reach
        .drafts()
        .filter(|(_, own, first)| bridge_base::files::unlinked_text(own).is_some_and(|now| now.as_bytes() != *first));
    let lost = |(path, ..): (&Path, _, _)| {
        let step = steps.allow(&Grants { write: vec![path.into()], ..Grants::default() });
        let step = step.map(|command| format!(" To let runs write it: {command}")).unwrap_or_default();
        format!("The run's change to {} is not kept, since that lies outside the workspace.{step}", path.display())
    };
    changed.map(lost).collect()
}
