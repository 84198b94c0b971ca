//! A reach while it is being worked out: who it is for, its variables and its hosts.

use super::{Access, Cli, Grant, PrivateCopy, Purpose, Reach, Request, Subject, Workplace, granted};
use crate::credentials::Credentials;
use crate::env::{self, Environment};
use crate::folders::Private;
use crate::hidden::HiddenFiles;
use crate::{Allowlist, Grants, NetworkMode, OffLimits, Policy, Protected, Result, program, relocated, workspace};
use bridge_confine::{Gap, View};
use bridge_manifest::hosts::Target;
use bridge_manifest::{Manifest, Tier};
use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

pub(super) struct Draft<'a> {
    pub policy: &'a Policy,
    pub request: Request<'a>,
    pub purpose: Purpose,
    /// None for the host's own helpers.
    pub cli: Option<Cli<'a>>,
    pub workspace: Option<&'a Path>,
    pub root: Option<&'a Path>,
    pub copy: Option<&'a PrivateCopy>,
    /// The operator's, with those that are stored for the workspace.
    pub operator: Grants,
    pub allow_commits: bool,
    pub cache: Option<PathBuf>,
    pub view: View,
    pub need_a_host: Vec<(PathBuf, &'static str)>,
    /// Where the user's settings have put caches, by their usual place.
    pub moved_caches: BTreeMap<&'static str, PathBuf>,
    pub proxy_options: Vec<(String, String)>,
    pub tier: Tier,
    pub confined: bool,
    pub off_limits: OffLimits<'a>,
    /// Where an agent could have planted a link, in this run or an earlier one.
    pub untrusted: Vec<PathBuf>,
    /// What the user's own CLI loads. It is protected where a grant would let the run write it.
    pub loaded_later: Vec<PathBuf>,
    pub grants: Vec<Grant>,
    /// What is granted of the project around the workspace. Its secrets are hidden as the workspace's are.
    pub around: Vec<PathBuf>,
    pub protected: Protected,
    pub env: Environment,
    pub hosts: Allowlist,

    pub warnings: Vec<String>,
    pub folders: BTreeMap<String, PathBuf>,
    pub private: Vec<Private>,
    pub hidden: Option<Arc<HiddenFiles>>,
    pub credentials: Credentials,
    /// What the layers do not know to report.
    pub gaps: Vec<Gap>,
}

impl<'a> Draft<'a> {
    pub fn new(request: Request<'a>, policy: &'a Policy) -> Result<Self> {
        let at_work = |purpose, cli, Workplace { folder, copy, tier, .. }: Workplace<'a>| {
            policy.ceiling.check(tier)?;
            workspace::unmoved(copy.map_or(folder, |copy| &copy.original), policy)?;
            Result::<_>::Ok((purpose, cli, Some(folder), copy, tier))
        };
        let (purpose, cli, workspace, copy, tier) = match request.subject {
            Subject::Run { cli, place, .. } => at_work(Purpose::Run, Some(cli), place)?,
            Subject::Command { place, .. } => at_work(Purpose::Command, None, place)?,
            Subject::Version(cli) => (Purpose::Version, Some(cli), None, None, Tier::ReadOnly),
            Subject::Unpack(cli) => (Purpose::Unpack, Some(cli), None, None, Tier::ReadOnly),
            Subject::Git { folder, .. } => (Purpose::Git, None, Some(folder), None, Tier::ReadOnly),
            Subject::Probe { workspace, .. } => (Purpose::Probe, None, Some(workspace), None, Tier::WorkspaceWrite),
        };
        let worked_in = workspace.map(Path::to_owned).into_iter().chain(copy.map(|copy| copy.original.clone()));
        let (operator, root) = match request.subject {
            Subject::Run { cli: Cli { grants, .. }, place, .. } | Subject::Command { grants, place, .. } => {
                (grants.clone(), Some(place.root))
            }
            _ => (cli.map(|cli| cli.grants.clone()).unwrap_or_default(), None),
        };
        let mut draft = Self {
            operator,
            root,
            allow_commits: policy.jail.allow_commits,
            cache: None,
            view: View::default(),
            need_a_host: Vec::new(),
            moved_caches: BTreeMap::new(),
            proxy_options: Vec::new(),
            confined: policy.confines(tier)?,
            off_limits: OffLimits::new(&policy.places),
            untrusted: worked_in.chain(policy.places.written()).collect(),
            loaded_later: Vec::new(),
            grants: Vec::new(),
            around: Vec::new(),
            protected: Protected::default(),
            env: Environment::base(&policy.places.env),
            hosts: Allowlist::default(),

            warnings: Vec::new(),
            folders: BTreeMap::new(),
            private: Vec::new(),
            hidden: None,
            credentials: Credentials::default(),
            gaps: Vec::new(),
            policy,
            request,
            purpose,
            cli,
            workspace,
            copy,
            tier,
        };
        draft.add_stored_grants();
        Ok(draft)
    }

    /// A stored grant may be older than the administrator's policy, or than the removal of its folder. The run does without it.
    fn add_stored_grants(&mut self) {
        let Some(stored) = self.root.and_then(|root| self.policy.stored.workspaces.get(root)) else { return };
        self.allow_commits |= stored.commits;
        for grant in stored.grants.each() {
            let linked = grant.paths().find(|(.., path)| self.trusted(path).is_none());
            let linked = linked.map(|(_, flag, path)| crate::Error::GrantThroughLink { flag, path: path.clone() });
            match self.policy.check_grants(&grant).err().or(linked) {
                None => self.operator.add(grant, PathBuf::clone),
                Some(error) => self.warnings.push(format!("A grant from `bridge-host allow` is left out. {error}")),
            }
        }
    }

    pub fn manifest(&self) -> Option<&'a Manifest> {
        self.cli.map(|cli| &cli.adapter.manifest)
    }

    pub fn grant(&mut self, access: Access, path: PathBuf, why: &'static str) {
        if !self.grants.iter().any(|known| known.access == access && known.path == path) {
            self.grants.push(Grant { access, path, why });
        }
    }

    pub fn paths(&self, access: Access) -> Vec<PathBuf> {
        granted(&self.grants, access)
    }

    pub fn add_environment(&mut self) {
        let (Request { program, tmp, .. }, manifest) = (self.request, self.manifest());
        self.pass_tool_settings();
        let movers = manifest.iter().flat_map(|it| it.folders.values().filter_map(|folder| folder.moved_by.as_ref()));
        let granted = &self.operator.env;
        for name in manifest.iter().flat_map(|it| &it.env.pass).chain(movers).chain(granted) {
            self.env.pass(name);
        }
        self.env.keys.extend(granted.iter().cloned());
        let mut path = program::search_path(&self.policy.places);
        for folder in
            program.interpreter.iter().map(|(path, _)| path).chain([&program.path]).filter_map(|it| it.parent())
        {
            if self.purpose != Purpose::Command && !path.iter().any(|known| known == folder) {
                path.push(folder.into());
            }
        }
        self.env.set("PATH", std::env::join_paths(path).unwrap_or_default());
        self.env.set("HOME", &self.policy.places.home);
        self.env.set("TMPDIR", tmp);
        if self.confined {
            self.env.set(env::CONFINED, "1");
        } else {
            // No proxy of ours stands between an unconfined child and the operator's.
            ["NO_PROXY", "no_proxy"].iter().for_each(|name| self.env.inherit(name));
            self.policy.jail.upstream_variables.iter().for_each(|(name, value)| self.env.set(name, value));
        }
        self.env.values.retain(|name, _| !manifest.is_some_and(|manifest| manifest.env.unset.contains(name)));
        if let Some((work, copy)) = self.workspace.zip(self.copy).filter(|(_, copy)| copy.original_at.is_none()) {
            relocated::redirect_environment(&mut self.env.values, &copy.original, work);
        }
    }

    pub fn add_hosts(&mut self) {
        let mode = self.policy.jail.network;
        self.hosts = match self.request.subject {
            Subject::Run { .. } | Subject::Command { .. } => Allowlist {
                mode,
                manifest: self.manifest().map(|it| it.hosts.clone()).unwrap_or_default(),
                side: self.manifest().map(|it| it.side_hosts.clone()).unwrap_or_default(),
                providers: self.env.base_url_hosts(),
                operator: self.operator.hosts.clone(),
                ceilings: self.policy.ceiling.admin.iter().filter_map(|policy| policy.hosts.clone()).collect(),
            },
            // The listener is the host's own, so no administrator has to list it.
            Subject::Probe { listener, .. } => Allowlist {
                mode: if mode == NetworkMode::Open { mode } else { NetworkMode::Allowlist },
                operator: Vec::from_iter(listener.ip().is_loopback().then(|| Target::from(listener).into())),
                ..Allowlist::default()
            },
            Subject::Version(_) | Subject::Unpack(_) | Subject::Git { .. } => {
                Allowlist { mode: NetworkMode::None, ..Allowlist::default() }
            }
        };
    }

    pub fn seal(self) -> Reach {
        let Self { policy, request, purpose, tier, confined, grants, protected, env, hosts, folders, private, .. } =
            self;
        Reach {
            adapter: self.cli.map(|cli| cli.adapter.clone()),
            program: request.program.clone(),
            mode: policy.jail.mode.clone(),
            limits: matches!(purpose, Purpose::Run | Purpose::Command).then(|| policy.limits()),
            workspace: self.workspace.map(Path::to_owned),
            copy: self.copy.cloned(),
            tmp: request.tmp.into(),
            root: self.root.map(Path::to_owned),
            cache: self.cache,
            view: self.view,
            need_a_host: self.need_a_host,
            start: if let Subject::Command { start, .. } = request.subject { Some(start.into()) } else { None },
            proxy_options: self.proxy_options,
            warnings: self.warnings,
            hidden: self.hidden,
            credentials: self.credentials,
            gaps: self.gaps,
            has_upstream: !policy.jail.upstream_variables.is_empty(),
            purpose,
            tier,
            confined,
            grants,
            protected,
            env,
            hosts,
            folders,
            private,
        }
    }
}
