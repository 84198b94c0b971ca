//! Everything that one run can reach, each part with its reason. Working it out changes nothing.

mod cli;
mod grants;

use super::env::{self, Environment};
use super::folders::Private;
use super::hosts::{Allowlist, NetworkMode};
use super::program::{self, Program};
use super::protected::Protected;
use super::refusal::Refusals;
use super::{Tier, paths, toolchains, workspace};
use crate::adapter::{BUILT_IN_PROTECTED, Manifest};
use crate::failure::Result;
use crate::settings::{Grants, Settings};
use bridge_confine::{Launch, Names, Network, Policy, StandIn, Tag};
use serde::Serialize;
use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Access {
    Read,
    List,
    Write,
    Socket,
    Hidden,
}

#[derive(Clone, Debug, Serialize)]
pub struct Grant {
    pub access: Access,
    pub path: PathBuf,
    pub why: &'static str,
}

pub struct PrivateCopy {
    /// The real workspace. The run cannot read it, so that no test can pass on the code that is there.
    pub original: PathBuf,
    /// Set if the copy is shown at the original's path: where the jail then finds what is granted of that.
    pub original_at: Option<PathBuf>,
    /// The git data that the copy builds on.
    pub also_read: Vec<PathBuf>,
}

impl PrivateCopy {
    fn in_jail(&self, path: &Path) -> PathBuf {
        self.original_at.as_ref().map_or(path.into(), |at| paths::rebased(path, &self.original, at))
    }
}

/// Who runs, and where.
pub struct Subject<'a> {
    /// None for the host's own helpers.
    pub manifest: Option<&'a Manifest>,
    pub program: &'a Program,
    pub grants: &'a Grants,
    pub workspace: Option<&'a Path>,
    /// Set if `workspace` is a private copy.
    pub copy: Option<&'a PrivateCopy>,
    pub tier: Tier,
    pub confined: bool,
    pub tmp: &'a Path,
    /// Where the CLI's private folders go.
    pub cli: &'a Path,
    /// No agent is at work, so the CLI may write the folders that it unpacks itself into.
    pub unpacking: bool,
}

pub struct Reach<'a> {
    pub grants: Vec<Grant>,
    pub protected: Protected,
    pub env: Environment,
    pub hosts: Allowlist,
    pub folders: BTreeMap<String, PathBuf>,
    pub private: Vec<Private>,
    /// What the user's own CLI loads. It is protected where a grant would let the run write it.
    loaded_later: Vec<PathBuf>,
    subject: Subject<'a>,
    settings: &'a Settings,
    refusals: Refusals,
    /// Where an agent could have planted a link, in this run or an earlier one.
    untrusted: Vec<PathBuf>,
}

impl<'a> Reach<'a> {
    pub fn of(subject: Subject<'a>, settings: &'a Settings) -> Result<Self> {
        let mut reach = Self {
            grants: Vec::new(),
            protected: Protected::default(),
            env: Environment::base(),
            hosts: Allowlist::default(),
            folders: BTreeMap::new(),
            private: Vec::new(),
            loaded_later: Vec::new(),
            refusals: Refusals::new(settings),
            untrusted: subject
                .workspace
                .map(Path::to_owned)
                .into_iter()
                .chain(subject.copy.map(|it| it.original.clone()))
                .collect(),
            subject,
            settings,
        };
        reach.untrusted.extend(workspace::named_for_writing(settings));
        reach.add_environment();
        reach.add_hosts();
        reach.add_cli_folders()?;
        if reach.subject.confined {
            reach.add_workspace()?;
            reach.add_operator_grants()?;
            reach.add_system();
            reach.add_programs();
            reach.add_exceptions();
        }
        Ok(reach)
    }

    pub fn grant(&mut self, access: Access, path: PathBuf, why: &'static str) {
        if !self.grants.iter().any(|known| known.access == access && known.path == path) {
            self.grants.push(Grant { access, path, why });
        }
    }

    pub fn paths(&self, access: Access) -> Vec<PathBuf> {
        self.grants.iter().filter(|grant| grant.access == access).map(|grant| grant.path.clone()).collect()
    }

    /// Everything that the jail may read.
    pub fn readable_paths(&self) -> Vec<PathBuf> {
        [self.paths(Access::Read), self.paths(Access::Write)].concat()
    }

    /// A launch that is not `gated` holds its protected paths only on macOS.
    pub fn launch(&self, arguments: &[OsString], tag: Tag, gated: bool) -> Launch {
        let Subject { manifest, program, workspace, copy, confined, tmp, .. } = self.subject;
        let in_jail = |path: &Path| copy.map_or(path.into(), |copy| copy.in_jail(path));
        let (program, args) = program.command();
        let (program, mut args) =
            (in_jail(&program), Vec::from_iter(args.iter().map(|it| in_jail(it.as_ref()).into())));
        args.extend_from_slice(arguments);
        let open = self.hosts.mode == NetworkMode::Open;
        let policy = confined.then(|| Policy {
            read: self.paths(Access::Read).iter().map(|path| in_jail(path)).collect(),
            list: self.paths(Access::List),
            write: self.paths(Access::Write),
            hidden: self.paths(Access::Hidden),
            gated,
            protected: if gated { Vec::new() } else { self.protected.listed() },
            protected_names: if gated { Names::default() } else { self.protected.listed_names() },
            stand_in: workspace.zip(copy).and_then(|(work, PrivateCopy { original, original_at, .. })| {
                Some(StandIn { copy: work.into(), original: original.clone(), original_at: original_at.clone()? })
            }),
            tmp: tmp.into(),
            sockets: self.paths(Access::Socket),
            network: Network {
                open,
                proxy: !open || self.settings.upstream.is_some(),
                forward: self.hosts.forwarded(),
            },
            keyring: manifest.is_some_and(|manifest| manifest.keyring),
        });
        let cwd = self.start_folder().into();
        Launch { program, args, env: self.env.pairs(), cwd, tag, policy, mode: self.settings.mode.clone() }
    }

    /// Where the child starts, by the path that it sees.
    pub fn start_folder(&self) -> &'a Path {
        let Subject { workspace, copy, tmp, .. } = self.subject;
        copy.filter(|it| it.original_at.is_some()).map(|it| it.original.as_path()).or(workspace).unwrap_or(tmp)
    }

    fn add_environment(&mut self) {
        let Subject { manifest, program, grants, confined, tmp, .. } = self.subject;
        toolchains::variables().for_each(|name| self.env.inherit(name));
        let movers = manifest.iter().flat_map(|it| it.folders.values().filter_map(|folder| folder.moved_by.as_ref()));
        for name in manifest.iter().flat_map(|it| &it.env.pass).chain(movers).chain(&grants.env) {
            self.env.pass(name);
        }
        let mut path = program::search_path(self.settings);
        for folder in
            program.interpreter.iter().map(|(path, _)| path).chain([&program.path]).filter_map(|it| it.parent())
        {
            if !path.iter().any(|known| known == folder) {
                path.push(folder.into());
            }
        }
        self.env.set("PATH", std::env::join_paths(path).unwrap_or_default());
        self.env.set("HOME", &self.settings.home);
        self.env.set("TMPDIR", tmp);
        if confined {
            self.env.set(env::CONFINED, "1");
            self.env.redirect_caches(tmp);
        } else {
            // No proxy of ours stands between an unconfined child and the operator's.
            ["NO_PROXY", "no_proxy"].iter().for_each(|name| self.env.inherit(name));
            for (name, value) in self.settings.upstream.iter().flat_map(|upstream| upstream.variables()) {
                self.env.set(name, value);
            }
        }
        self.env.values.retain(|name, _| !manifest.is_some_and(|manifest| manifest.env.unset.contains(name)));
    }

    fn add_hosts(&mut self) {
        self.hosts = Allowlist {
            mode: if self.subject.manifest.is_some() { self.settings.network } else { NetworkMode::None },
            manifest: self.subject.manifest.map(|manifest| manifest.hosts.clone()).unwrap_or_default(),
            operator: [self.subject.grants.hosts.clone(), self.env.base_url_hosts()].concat(),
            ceilings: self.settings.admin.iter().filter_map(|policy| policy.hosts.clone()).collect(),
        };
    }
}

/// One agent must not plant code for another, so the project settings of every agent that we know of count.
pub fn workspace_protected(manifest: Option<&Manifest>, settings: &Settings) -> Vec<String> {
    let mut names: Vec<_> = BUILT_IN_PROTECTED.iter().map(|name| name.to_string()).collect();
    names.extend(manifest.iter().flat_map(|manifest| manifest.workspace_protected.clone()));
    names.extend(settings.agents.values().flat_map(|entry| entry.workspace_protected.clone()));
    names.extend(settings.also_protected.iter().cloned());
    names
}
