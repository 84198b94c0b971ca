//! [`start`] reads in the order in which things happen to a child, and [`Running::finish`] takes it from there.

use crate::cli_folder::{CliFolders, SessionDatabases, Sessions};
use crate::hosts::Hosts;
use crate::keeper::{Journal, Keeper, Upkeep};
use crate::refusals::{self, Attempts, Steps};
use crate::warden::{self, EarlyWarden};
use crate::{Asker, Error, Host, PathWatch, Result};
use bridge_adapter::CheckedPlan;
use bridge_audit::event::Confinement;
use bridge_audit::{Event, evidence};
use bridge_base::failure::AtPath;
use bridge_base::outcome::Refusal;
use bridge_base::{RunId, files};
use bridge_confine::{Child, Exit, Launch, Pipes, Report, Streams, Tag};
use bridge_policy::{NetworkMode, Purpose, Reach, Role};
use bridge_proxy::{Proxy, Unreachable};
use std::ffi::OsString;
use std::io::Write;
use std::path::Path;
use std::sync::Arc;

/// A login shell rebuilds PATH from the user's profile, which the jail hides. bash reads this after it.
const KEEP_PATH: &str = "if shopt -q login_shell; then PATH=$BRIDGE_HOST_PATH; fi\n";

/// What the child is to do. It must fit the [`Purpose`] of the reach, so a CLI gets no word that its manifest lacks.
pub enum Work<'a> {
    Run(Run<'a>),
    /// The manifest's `version_arguments` or `unpack_arguments`.
    Declared,
    /// For the host's own git and probe.
    Own {
        arguments: &'a [OsString],
        variables: &'a [(OsString, OsString)],
    },
}

pub enum Plan<'a> {
    Cli(&'a CheckedPlan),
    /// The arguments of a command of the user's own.
    Command(&'a [OsString]),
}

/// An agent's run, or a command's. Its caller has stored it, so it gets its audit line from whoever concludes it, even after a crash.
pub struct Run<'a> {
    pub plan: Plan<'a>,
    pub streams: Streams,
    pub tag: Tag,
    pub sessions: Sessions,
    pub databases: &'a dyn SessionDatabases,
    /// Holds the CLI's private folders.
    pub cli_folders: &'a Path,
    /// The run's own folder, which the child cannot reach.
    pub folder: &'a Path,
    pub journal: Option<Arc<dyn Journal>>,
    pub warden: EarlyWarden,
    /// Without one, a host that is not listed is refused at once.
    pub asker: Option<Arc<dyn Asker>>,
}

/// A child at work. Dropping it kills the child's whole tree.
pub struct Running<'a> {
    pub child: Arc<Child>,
    /// What is enforced.
    pub report: Report,
    /// None if the child is not confined.
    pub paths: Option<PathWatch>,
    upkeep: Option<Upkeep>,
    keeper: Arc<Keeper>,
    proxy: Proxy,
    hosts: Hosts,
    steps: Steps,
    reach: &'a Reach,
    announced: Option<Announced<'a>>,
}

/// What only the host could see of a child that has ended.
pub struct Finished {
    pub refused: Vec<Refusal>,
    pub unreachable: Vec<Unreachable>,
    pub warnings: Vec<String>,
    pub traffic: Option<evidence::Hosts>,
    /// It has nobody left to serve.
    pub proxy: Proxy,
}

pub fn start<'a>(reach: &'a Reach, work: Work<'_>, host: &'a Host) -> Result<(Running<'a>, Pipes)> {
    // The command line: a checked plan, the manifest's own words, or the host's.
    let (mut launch, run) = command(reach, work)?;

    // Protected paths need the write gate, or something in its place.
    let gap = reach.check_protection()?;

    // The CLI gets private folders, with its config, its sign-in and the session that it resumes.
    let mut folders = CliFolders::prepare(reach)?;
    if let Some(run) = &run {
        folders.begin(run, reach.start_folder())?;
        keep_path_in_login_shells(reach, &mut launch)?;
    }

    // The jail has placeholders. The proxy gets the credentials, and an authority that the jail trusts.
    let vault = crate::credentials::vault(reach)?;

    // The caches that are kept for the workspace. Their age tells pruning when they were last used.
    if let Some(cache) = reach.cache() {
        let touch = || std::fs::File::open(cache)?.set_modified(std::time::SystemTime::now());
        touch().or_else(|_| files::private_dir(cache)).at(cache)?;
    }

    // The keeper judges each change that the child asks of the write gate.
    let drafts = run.as_ref().map_or(&*host.state, |run| run.folder);
    let (journal, mut early, asker) = run.map_or((None, None, None), |run| (run.journal, run.warden.0, run.asker));
    let keeper = Arc::new(Keeper::new(reach, journal, folders.locks(), drafts, &host.policy.places));

    // Nothing runs unless the audit log can say so.
    let announced = announce(reach, &launch, host)?;

    // A warden builds the jail and starts the child in it.
    let wardens = || early.take().map_or_else(warden::start, Ok);
    #[allow(clippy::disallowed_methods, reason = "this is the door")]
    let spawned = bridge_confine::spawn(wardens, &launch, Some(keeper.clone()));
    let spawned = spawned.map_err(|cause| Error::of_spawn(cause, launch.program.clone()));

    // The proxy serves the jail's listeners, which are its only way to the network.
    let unasked = reach.adapter().map(|it| it.manifest.unasked_hosts.clone()).unwrap_or_default();
    let hosts = Hosts::new(reach.hosts().clone(), unasked, asker);
    let served = spawned.and_then(|(child, mut pipes)| {
        let (listeners, decider) = (std::mem::take(&mut pipes.listeners), hosts.clone());
        let proxy =
            Proxy::start(listeners, decider, host.upstream.clone(), vault, child.proxy_gate()).map_err(Error::Proxy)?;
        Ok((child, pipes, proxy))
    });
    // Should this line fail too, the first error is the one to report.
    let (child, pipes, proxy) =
        served.inspect_err(|error| announced.iter().for_each(|it| drop(it.never_ran(error))))?;

    let mut report = child.report.clone();
    report.unenforced.extend(gap.iter().chain(reach.gaps()));
    let (child, steps) = (Arc::new(child), Steps::new(reach, &host.policy));
    let watch =
        |(policy, cwd)| PathWatch::new(policy, cwd, reach.start_folder(), steps.clone(), Arc::downgrade(&child));
    let paths = launch.policy.zip(reach.workspace()).map(watch);
    let upkeep = (reach.purpose() != Purpose::Git).then(|| Upkeep::start(&keeper));
    Ok((Running { child, report, paths, upkeep, keeper, proxy, hosts, steps, reach, announced }, pipes))
}

impl Running<'_> {
    /// All that the gate, the proxy and the broker have refused so far.
    pub fn refused(&self) -> Vec<Refusal> {
        let network = self.refused_connections().into_iter().map(|attempts| attempts.refusal);
        let files = refusals::of_gate(&self.keeper, self.reach, &self.steps)
            .chain(refusals::of_hidden(&self.keeper, &self.steps));
        files.chain(network).chain(refusals::of_foreign_keys(&self.proxy)).collect()
    }

    pub fn refused_connections(&self) -> Vec<Attempts> {
        refusals::of_network(&self.child, &self.proxy, self.reach, &self.steps)
    }

    /// None if the child is not confined, since nothing sees its connections then.
    pub fn traffic(&self) -> Option<evidence::Hosts> {
        self.reach.is_confined().then(|| crate::traffic::of(&self.child, &self.proxy))
    }

    /// Whether the child may have reached its provider. Seatbelt does not tell of connections to a granted port.
    pub fn may_have_reached_a_provider(&self) -> bool {
        let hosts = self.reach.hosts();
        self.proxy.reached().iter().any(|it| it.target.as_ref().is_none_or(|target| hosts.role(target) != Role::Side))
            || self.child.has_used_a_grant()
            || hosts.mode == NetworkMode::Open
            || cfg!(target_os = "macos") && !hosts.forwarded().is_empty()
    }

    /// Call this once [`Child::wait`] has returned. It writes the `exit` line of a start that was announced.
    pub fn finish(mut self, exit: Exit) -> Result<Finished> {
        // The last round of upkeep can still refuse a change.
        self.upkeep = None;
        let mut refused = self.refused();
        let unanswered = self.hosts.close().into_iter().map(|target| self.steps.of_host(&target, self.reach));
        refused.extend(Vec::from_iter(unanswered.filter(|it| !refused.contains(it))));
        if let Some(Announced { id, name, host }) = &self.announced {
            host.log(name).append(&Event::Exit {
                start_id: id.clone(),
                confinement: Some(Confinement::new(&self.report, self.reach.hosts().mode)),
                exit_code: exit.code,
                refused: refused.clone(),
                spawn_error: None,
            })?;
        }
        Ok(Finished {
            refused,
            unreachable: self.proxy.unreachable(),
            warnings: [refusals::of_drafts(self.reach, &self.steps), self.proxy.settle()].concat(),
            traffic: self.traffic(),
            proxy: self.proxy,
        })
    }
}

fn command<'a>(reach: &Reach, work: Work<'a>) -> Result<(Launch, Option<Run<'a>>)> {
    let piped =
        |arguments: &[_], variables: &[_]| reach.launch(arguments, variables, warden::new_tag(), Streams::default());
    let declared = |words: &[String]| piped(&Vec::from_iter(words.iter().map(Into::into)), &[]);
    match (work, reach.purpose(), reach.adapter()) {
        (Work::Run(run @ Run { plan: Plan::Cli(plan), .. }), Purpose::Run, _) => {
            Ok((reach.launch(plan.arguments(), plan.env(), run.tag, run.streams), Some(run)))
        }
        (Work::Run(run @ Run { plan: Plan::Command(arguments), .. }), Purpose::Command, _) => {
            Ok((reach.launch(arguments, &[], run.tag, run.streams), Some(run)))
        }
        (Work::Declared, Purpose::Version, Some(it)) => Ok((declared(&it.manifest.version_arguments), None)),
        (Work::Declared, Purpose::Unpack, Some(it)) => Ok((declared(&it.manifest.unpack_arguments), None)),
        (Work::Own { arguments, variables }, Purpose::Git | Purpose::Probe, None) => {
            Ok((piped(arguments, variables), None))
        }
        _ => Err(Error::WrongWork),
    }
}

fn keep_path_in_login_shells(reach: &Reach, launch: &mut Launch) -> Result<()> {
    if reach.is_confined() {
        let (script, path) =
            (reach.tmp().join(".bash_env"), reach.variables().get("PATH").cloned().unwrap_or_default());
        files::private()
            .write(true)
            .create_new(true)
            .open(&script)
            .and_then(|mut it| it.write_all(KEEP_PATH.as_bytes()))
            .at(&script)?;
        launch.env.extend([("BRIDGE_HOST_PATH".into(), path), ("BASH_ENV".into(), script.into())]);
    }
    Ok(())
}

/// A start that has its `start` line, and is owed an `exit` line.
struct Announced<'a> {
    id: RunId,
    name: &'a str,
    host: &'a Host,
}

/// A start outside any run is stored nowhere else, so its line is written before it happens.
fn announce<'a>(reach: &'a Reach, launch: &Launch, host: &'a Host) -> Result<Option<Announced<'a>>> {
    let name = reach.adapter().map_or("doctor", |adapter| &adapter.manifest.name);
    match reach.purpose() {
        // It is no agent's CLI, gets no prompt and no network, and writes only a folder of the host's.
        Purpose::Git => Ok(None),
        Purpose::Run | Purpose::Command => Ok(host.log(name).check_folder().map(|()| None)?),
        purpose @ (Purpose::Version | Purpose::Unpack | Purpose::Probe) => {
            let id = RunId::fresh();
            host.log(name).append(&Event::Start {
                start_id: id.clone(),
                purpose,
                adapter: reach.adapter().map(Into::into),
                program: reach.program().into(),
                arguments: launch.args.iter().map(|word| word.to_string_lossy().into()).collect(),
            })?;
            Ok(Some(Announced { id, name, host }))
        }
    }
}

impl Announced<'_> {
    fn never_ran(&self, error: &Error) -> Result<()> {
        let (start_id, spawn_error) = (self.id.clone(), Some(error.to_string()));
        let line = Event::Exit { start_id, confinement: None, exit_code: None, refused: Vec::new(), spawn_error };
        Ok(self.host.log(self.name).append(&line)?)
    }
}
