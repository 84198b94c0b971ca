//! Everything that one child can reach, each part with its reason.
//!
//! A [`Reach`] has no public field and no method that changes it, and only [`Policy::authorize`] makes one.

mod cli;
mod credentials;
mod draft;
mod grants;
mod hidden;
mod providers;
mod tools;

use crate::credentials::Credentials;
use crate::env::Environment;
use crate::folders::Private;
use crate::hidden::HiddenFiles;
use crate::{Allowlist, Error, Grants, NetworkMode, Policy, Program, Protected, Result};
use bridge_adapter::VerifiedAdapter;
use bridge_base::paths;
use bridge_confine::{Gap, Launch, Mode, Names, Network, StandIn, Streams, Tag, View};
use bridge_manifest::Tier;
use draft::Draft;
use serde::Serialize;
use std::collections::BTreeMap;
use std::ffi::OsString;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::sync::Arc;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, strum::Display)]
#[strum(serialize_all = "kebab-case")]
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

#[derive(Clone)]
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

/// What is asked of a policy.
#[derive(Clone, Copy)]
pub struct Request<'a> {
    pub subject: Subject<'a>,
    pub program: &'a Program,
    /// The child's own temporary folder.
    pub tmp: &'a Path,
}

/// Who starts, and for what.
#[derive(Clone, Copy)]
pub enum Subject<'a> {
    /// An agent at work.
    Run { cli: Cli<'a>, place: Workplace<'a>, call: crate::setup::Call<'a> },
    /// A command of the user's own. It gets what an agent's tools would, and nothing of any CLI's. It starts in
    /// `start`, at or beneath the workspace.
    Command { grants: &'a Grants, place: Workplace<'a>, start: &'a Path },
    /// A CLI that is asked for its version. It has no workspace and no network.
    Version(Cli<'a>),
    /// As `Version`, but the CLI may write the folders that it unpacks itself into.
    Unpack(Cli<'a>),
    /// The host's own git, which reads `folder` and writes a git folder of the host's.
    Git { folder: &'a Path, git_dir: &'a Path },
    /// `doctor`'s probe, which writes a workspace of its own and may reach one listener of its own.
    Probe { workspace: &'a Path, listener: SocketAddr },
}

#[derive(Clone, Copy)]
pub struct Workplace<'a> {
    /// With a `copy`, that copy's folder.
    pub folder: &'a Path,
    /// The operator's workspace, whose stored grants count. The run may work in a folder beneath it.
    pub root: &'a Path,
    pub copy: Option<&'a PrivateCopy>,
    pub tier: Tier,
}

#[derive(Clone, Copy)]
pub struct Cli<'a> {
    pub adapter: &'a VerifiedAdapter,
    pub grants: &'a Grants,
    /// Where its private folders go.
    pub folders: &'a Path,
}

/// A [`Subject`] without its details.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Purpose {
    Run,
    Command,
    Version,
    Unpack,
    Git,
    Probe,
}

pub struct Reach {
    purpose: Purpose,
    adapter: Option<VerifiedAdapter>,
    program: Program,
    tier: Tier,
    confined: bool,
    mode: Mode,
    /// None for what is no run.
    limits: Option<bridge_confine::Limits>,
    workspace: Option<PathBuf>,
    copy: Option<PrivateCopy>,
    root: Option<PathBuf>,
    tmp: PathBuf,
    cache: Option<PathBuf>,
    view: View,
    need_a_host: Vec<(PathBuf, &'static str)>,
    start: Option<PathBuf>,
    proxy_options: Vec<(String, String)>,
    grants: Vec<Grant>,
    protected: Protected,
    env: Environment,
    hosts: Allowlist,
    has_upstream: bool,
    folders: BTreeMap<String, PathBuf>,
    private: Vec<Private>,
    warnings: Vec<String>,
    hidden: Option<Arc<HiddenFiles>>,
    credentials: Credentials,
    gaps: Vec<Gap>,
}

impl Policy {
    /// Works out what the subject may reach, or refuses it. This changes nothing on disk.
    pub fn authorize(&self, request: Request<'_>) -> Result<Reach> {
        paths::looking_once(|| self.work_out(request))
    }

    /// Works out the reach of nothing, so that the code and tables that the next reach needs are loaded.
    pub fn warm_up(&self) {
        let (nowhere, program) = (Path::new("/nonexistent"), &Program::default());
        // Nobody asks for the result.
        let _ = self.authorize(Request {
            subject: Subject::Git { folder: nowhere, git_dir: nowhere },
            program,
            tmp: nowhere,
        });
    }

    fn work_out(&self, request: Request<'_>) -> Result<Reach> {
        let mut draft = Draft::new(request, self)?;
        draft.add_environment();
        draft.add_hosts();
        draft.add_cli_folders()?;
        if draft.confined {
            draft.add_workspace()?;
            draft.add_operator_grants()?;
            draft.add_system();
            draft.add_programs();
            draft.add_tools();
        }
        draft.add_providers()?;
        if draft.confined {
            draft.keep_credentials_outside();
            draft.hide_workspace_secrets()?;
            draft.add_exceptions()?;
        }
        Ok(draft.seal())
    }
}

impl Reach {
    pub fn purpose(&self) -> Purpose {
        self.purpose
    }

    /// None for the host's own helpers.
    pub fn adapter(&self) -> Option<&VerifiedAdapter> {
        self.adapter.as_ref()
    }

    pub fn program(&self) -> &Path {
        &self.program.path
    }

    pub fn is_confined(&self) -> bool {
        self.confined
    }

    /// Whether the child's changes go through the write gate. The host's git can write nothing that is protected.
    pub fn is_gated(&self) -> bool {
        self.confined && self.purpose != Purpose::Git && bridge_confine::has_gate()
    }

    /// The folder that the child works in, by the path that the host sees.
    pub fn workspace(&self) -> Option<&Path> {
        self.workspace.as_deref()
    }

    /// The real workspace, if the child works in a copy of it.
    pub fn original(&self) -> Option<&Path> {
        self.copy.as_ref().map(|copy| copy.original.as_path())
    }

    /// Where the child starts, by the path that it sees.
    pub fn start_folder(&self) -> &Path {
        let shown_there = self.copy.as_ref().is_some_and(|copy| copy.original_at.is_some());
        self.start.as_deref().or(self.original().filter(|_| shown_there)).or(self.workspace()).unwrap_or(&self.tmp)
    }

    pub fn tmp(&self) -> &Path {
        &self.tmp
    }

    /// The workspace for which a grant would have to be stored.
    pub fn root(&self) -> Option<&Path> {
        self.root.as_deref()
    }

    /// The user's caches in place of which the run would have its own if it could download, each with its tool's preset.
    pub fn caches_that_need_a_host(&self) -> &[(PathBuf, &'static str)] {
        &self.need_a_host
    }

    /// The files outside the workspace of which the run has a copy to change: the path, the copy's, and the first content.
    pub fn drafts(&self) -> impl Iterator<Item = (&Path, &Path, &[u8])> {
        self.view.overlays.iter().filter_map(|overlay| match &overlay.source {
            bridge_confine::Source::Draft(first) => Some((&*overlay.at, &*overlay.own, &first[..])),
            _ => None,
        })
    }

    /// The folder of caches that is kept for this workspace.
    pub fn cache(&self) -> Option<&Path> {
        self.cache.as_deref()
    }

    /// What the user has set the CLI up with, and the run does without.
    pub fn warnings(&self) -> &[String] {
        &self.warnings
    }

    pub fn grants(&self) -> &[Grant] {
        &self.grants
    }

    /// Everything that the child may read.
    pub fn readable_paths(&self) -> Vec<PathBuf> {
        [granted(&self.grants, Access::Read), granted(&self.grants, Access::Write)].concat()
    }

    pub fn protected(&self) -> &Protected {
        &self.protected
    }

    pub fn hosts(&self) -> &Allowlist {
        &self.hosts
    }

    pub fn variables(&self) -> &BTreeMap<String, OsString> {
        &self.env.values
    }

    /// The passed variables that are set and not empty, with their values.
    pub fn passed_variables(&self) -> impl Iterator<Item = (&str, &str)> {
        self.env.passed().filter(|(_, value)| !value.is_empty())
    }

    /// The credentials, and passed values that look like one, with their names.
    pub fn secrets(&self) -> Vec<(String, String)> {
        let held = self.credentials.held.iter().map(|it| (it.name.clone(), it.real.clone()));
        held.chain(self.env.secrets()).collect()
    }

    pub fn credentials(&self) -> &Credentials {
        &self.credentials
    }

    /// None if the broker has no file to hide.
    pub fn hidden(&self) -> Option<&Arc<HiddenFiles>> {
        self.hidden.as_ref()
    }

    /// Where the jail finds the real workspace, if its copy is shown in its place.
    pub fn original_at(&self) -> Option<&Path> {
        self.copy.as_ref()?.original_at.as_deref()
    }

    /// What is not enforced, beside what the layers report.
    pub fn gaps(&self) -> &[Gap] {
        &self.gaps
    }

    /// Each of the manifest's folders, where the child finds it.
    pub fn folders(&self) -> &BTreeMap<String, PathBuf> {
        &self.folders
    }

    pub fn private_folders(&self) -> &[Private] {
        &self.private
    }

    /// Refuses a child whose protected paths nothing would hold, and otherwise returns what is not enforced.
    ///
    /// Without the gate, Seatbelt holds them by name, and an apply leaves out those of a private copy.
    pub fn check_protection(&self) -> Result<Option<Gap>> {
        // While a CLI unpacks itself or gives its version, no agent is at work.
        if !self.confined || self.is_gated() || matches!(self.purpose, Purpose::Version | Purpose::Unpack) {
            return Ok(None);
        }
        let linux = cfg!(target_os = "linux");
        let gap = (linux && self.tier > Tier::ReadOnly).then_some(Gap::ProtectedPathsDuringRun);
        if gap.is_some() && self.copy.is_none() && self.purpose != Purpose::Probe {
            return Err(Error::NoGate);
        }
        let Some(adapter) = &self.adapter else { return Ok(gap) };
        let copy = self.workspace().filter(|_| self.copy.is_some());
        let mut exposed = self.protected.paths.iter().filter(|_| linux).chain(self.protected.sign_ins.keys());
        match exposed.find(|path| copy.is_none_or(|copy| !path.starts_with(copy))) {
            Some(path) => Err(Error::NeedsGate { path: path.clone(), cli: adapter.manifest.name.clone() }),
            None => Ok(gap),
        }
    }

    /// The same in the terms of `bridge-confine`. Only `bridge-exec` may start one.
    pub fn launch(
        &self,
        arguments: &[OsString],
        variables: &[(OsString, OsString)],
        tag: Tag,
        streams: Streams,
    ) -> Launch {
        let in_jail = |path: &Path| self.copy.as_ref().map_or(path.into(), |copy| copy.in_jail(path));
        let (program, leading) = self.program.command();
        let args = leading.iter().map(|word| in_jail(word.as_ref()).into()).chain(arguments.iter().cloned()).collect();
        let env = self.env.values.iter().map(|(name, value)| (name.into(), value.clone()));
        let (open, gated) = (self.hosts.mode == NetworkMode::Open, self.is_gated());
        let policy = self.confined.then(|| bridge_confine::Policy {
            read: granted(&self.grants, Access::Read).iter().map(|path| in_jail(path)).collect(),
            list: granted(&self.grants, Access::List),
            write: granted(&self.grants, Access::Write),
            hidden: granted(&self.grants, Access::Hidden),
            gated,
            screened: self
                .hidden
                .iter()
                .flat_map(|it| [Some(&*it.top), self.original_at()])
                .flatten()
                .map(Into::into)
                .collect(),
            protected: if gated { Vec::new() } else { self.protected.listed() },
            protected_names: if gated { Names::default() } else { self.protected.listed_names() },
            stand_in: self.workspace().zip(self.copy.clone()).and_then(
                |(work, PrivateCopy { original, original_at, .. })| {
                    Some(StandIn { copy: work.into(), original, original_at: original_at? })
                },
            ),
            tmp: self.tmp.clone(),
            cache: self.cache.clone(),
            view: View { start: self.start_folder().into(), ..self.view.clone() },
            sockets: granted(&self.grants, Access::Socket),
            network: Network {
                open,
                proxy: !open || self.has_upstream || self.credentials.is_guarded(),
                has_hosts: self.hosts.mode != NetworkMode::None
                    && [&self.hosts.manifest, &self.hosts.providers, &self.hosts.operator]
                        .iter()
                        .any(|it| !it.is_empty()),
                forward: self.hosts.forwarded(),
                divert: self
                    .hosts
                    .forwarded()
                    .into_iter()
                    .filter(|it| self.credentials.guards(&(*it).into()))
                    .collect(),
                proxy_options: self.proxy_options.clone(),
            },
            keychain: self
                .adapter
                .as_ref()
                .filter(|adapter| adapter.manifest.keyring)
                .map(|_| self.view.home.join("Library/Keychains/login.keychain-db")),
        });
        Launch {
            program: in_jail(&program),
            args,
            env: env
                .chain(variables.iter().cloned())
                .chain(streams.terminal.iter().flat_map(|_| self.env.of_terminal()))
                .collect(),
            cwd: self.start_folder().into(),
            tag,
            policy,
            mode: self.mode.clone(),
            streams,
            limits: self.limits.map(|limits| (limits, self.tmp.clone())),
        }
    }
}

fn granted(grants: &[Grant], access: Access) -> Vec<PathBuf> {
    grants.iter().filter(|grant| grant.access == access).map(|grant| grant.path.clone()).collect()
}
