//! The caller's side: starting a warden and holding the line to it.

use crate::error::Step;
use crate::wire::{self, Message};
use crate::{Error, Exit, Gap, Keeper, Launch, Layer, Missed, Namespaces, Refused, Report, Tag, os};
use rustix::event::{PollFd, PollFlags};
use rustix::process::{Pid, Resource, Signal, WaitOptions};
use std::fs::File;
use std::io::Write;
use std::net::{Shutdown, SocketAddr, TcpListener};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::process::{Command, Stdio};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, PoisonError, RwLock};

/// A running child. Dropping it kills the child's whole tree and waits for that.
pub struct Child {
    pub report: Report,
    warden: Warden,
    tag: Tag,
    notes: Arc<Notes>,
    /// Whether the warden has said that nothing of the child is left, or that it never started.
    is_gone: AtomicBool,
}

impl Drop for Child {
    fn drop(&mut self) {
        // A warden that was killed has ended nothing. Its line closes only once the child bears the tag.
        if !*self.is_gone.get_mut() {
            self.warden.dismiss();
            os::end_survivors(self.tag);
        }
    }
}

/// The caller's ends of the child's standard streams, and the listeners that it must serve.
pub struct Pipes {
    pub stdin: File,
    pub stdout: File,
    pub stderr: File,
    pub listeners: Vec<Listener>,
}

pub struct Listener {
    pub socket: TcpListener,
    /// Where connections go on to. None for the proxy's listener.
    pub forward_to: Option<SocketAddr>,
}

/// Counts attempts by where they led, for the first few places.
#[derive(Clone)]
pub struct Connections<T> {
    pub listed: Vec<(T, u32)>,
    /// The attempts that led to further places.
    pub others: u32,
}

impl<T> Default for Connections<T> {
    fn default() -> Self {
        Self { listed: Vec::new(), others: 0 }
    }
}

impl<T: PartialEq> Connections<T> {
    pub const MOST_LISTED: usize = 64;

    /// Returns the place's index in the list.
    pub fn count(&mut self, place: T) -> Option<usize> {
        if self.listed.len() < Self::MOST_LISTED && self.listed.iter().all(|(known, _)| *known != place) {
            self.listed.push((place, 1));
            return Some(self.listed.len() - 1);
        }
        let index = self.listed.iter().position(|(known, _)| *known == place);
        let attempts = index.map_or(&mut self.others, |index| &mut self.listed[index].1);
        *attempts = attempts.saturating_add(1);
        index
    }
}

/// What the broker learns about the child.
#[derive(Default)]
pub(crate) struct Notes {
    pub refused: Mutex<Connections<Refused>>,
    /// The connections that did not pass the proxy, other than those to the child's own listeners.
    pub direct: Mutex<Connections<SocketAddr>>,
    /// The latest last.
    pub missed: Mutex<Vec<Missed>>,
    /// Whether the child has connected to a port or a socket that it was granted, other than the proxy's.
    pub used_a_grant: AtomicBool,
    /// Shared by the calls that the write gate is serving.
    pub changing: RwLock<()>,
    /// Where the child's connections to the proxy come from. None if only it can reach the proxy.
    pub proxy_clients: Mutex<Option<Vec<SocketAddr>>>,
}

/// A warden that waits for its policy. Starting one takes a while, so a caller may do that early.
pub struct Warden {
    control: UnixStream,
    /// Those that it has been told to make.
    namespaces: Option<Namespaces>,
    /// None once it has been waited for.
    process: Option<Pid>,
}

impl Warden {
    /// `command` runs [`crate::warden_main`].
    pub fn start(mut command: Command) -> Result<Self, Error> {
        let (control, theirs) = UnixStream::pair().step("open a line to the warden")?;
        command.env_clear().stdin(OwnedFd::from(theirs)).stdout(Stdio::null());
        Ok(Self {
            process: Some(Pid::from_child(&command.spawn().step("start the warden")?)),
            control,
            namespaces: None,
        })
    }

    /// Has the warden make the namespaces while the caller works out the rest. It refuses a child that needs others.
    pub fn prepare(&mut self, namespaces: Namespaces) {
        if self.namespaces.is_none() {
            self.namespaces = Some(namespaces);
            // A warden that has died fails the next message too.
            let _ = wire::send(&self.control, &namespaces, &[]);
        }
    }

    /// Whether it can still start a child in these namespaces. It may have waited a while.
    pub fn suits(&self, namespaces: Namespaces) -> bool {
        self.continue_stopped();
        // It says nothing until it has a policy, so any event is its death.
        let events = rustix::event::poll(&mut [PollFd::new(&self.control, PollFlags::IN)], Some(&Default::default()));
        events == Ok(0) && self.namespaces.is_none_or(|made| made == namespaces)
    }

    fn continue_stopped(&self) {
        if let Some(process) = self.process {
            // With namespaces a warden is a group of two processes, but it may have been stopped before it made the group.
            let _ = rustix::process::kill_process(process, Signal::CONT);
            let _ = rustix::process::kill_process_group(process, Signal::CONT);
        }
    }

    /// A quicker way to a warden, for a process that has just begun. The warden gets a copy of its memory and variables,
    /// so those must hold no secret yet. `ps` shows it as `role`. None if that cannot be done.
    pub fn fork(role: &str) -> Option<Self> {
        let (control, theirs) = UnixStream::pair().ok()?;
        Some(Self { process: Some(os::fork_warden(&theirs, role)?), control, namespaces: None })
    }

    fn dismiss(&mut self) {
        self.continue_stopped();
        if let Some(process) = self.process.take() {
            let _ = self.control.shutdown(Shutdown::Both);
            let _ = rustix::io::retry_on_intr(|| rustix::process::waitpid(Some(process), WaitOptions::empty()));
        }
    }
}

impl Drop for Warden {
    fn drop(&mut self) {
        self.dismiss();
    }
}

/// Starts `launch` under the first warden that `wardens` gives, or the second. `keeper` decides a gated child's changes.
///
/// Namespaces are probed by trying: if they cannot be had, the child starts without them.
pub fn spawn(
    mut wardens: impl FnMut() -> Result<Warden, Error>,
    launch: &Launch,
    keeper: Option<Arc<dyn Keeper>>,
) -> Result<(Child, Pipes), Error> {
    if keeper.is_none() && launch.policy.as_ref().is_some_and(|policy| policy.gated) {
        return Err("it has no keeper").step("start the write gate");
    }
    match attempt(wardens()?, launch, keeper.clone()) {
        Err(Error::NoNamespaces(_)) if !launch.mode.required.contains(&Layer::Namespaces) => {
            let mut floor = launch.clone();
            floor.mode.no_namespaces = true;
            attempt(wardens()?, &floor, keeper)
        }
        result => result,
    }
}

fn attempt(mut warden: Warden, launch: &Launch, keeper: Option<Arc<dyn Keeper>>) -> Result<(Child, Pipes), Error> {
    warden.prepare(launch.namespaces());
    let mut child =
        Child { report: Report::unconfined(), warden, tag: launch.tag, notes: Arc::default(), is_gone: false.into() };
    // The caller may have changed this limit since the warden began.
    let open_files = rustix::process::getrlimit(Resource::Nofile).current;
    let (stderr, mut ruleset) = (std::io::stderr(), os::new_ruleset(launch)?);
    let sent = Vec::from_iter([stderr.as_fd()].into_iter().chain(ruleset.as_ref().map(AsFd::as_fd)));
    wire::send(&child.warden.control, &(launch, open_files), &sent).step("send the policy to the warden")?;
    if let Some(ruleset) = &ruleset {
        os::add_rules(ruleset, launch)?;
        child.order(wire::RULES_ADDED);
    }

    let mut listeners = Vec::<Listener>::new();
    let mut has_broker = false;
    loop {
        let (message, fds) = wire::receive(&child.warden.control).step("hear from the warden")?;
        match message {
            Message::Listener(forward_to) => {
                listeners.extend(fds.into_iter().map(|fd| Listener { socket: fd.into(), forward_to }));
            }
            // The child's first calls wait for the broker, so that starts while the program is loaded.
            Message::Notifications(report) => {
                let fds = fds.into_iter().next().zip(ruleset.take()).map(<[_; 2]>::from);
                if let (Some(fds), Some(policy)) = (fds, &launch.policy) {
                    #[cfg(target_os = "linux")]
                    if policy.gated {
                        child.warden.process.map_or(Ok(()), os::check_access)?;
                    }
                    os::start_broker(fds, policy, &report, launch.tag, &listeners, &child.notes, keeper.clone())?;
                    has_broker = true;
                }
            }
            Message::Started(mut report) => {
                // With no broker and no network of the child's own, nothing tells its connections to the proxy from others.
                let shared_proxy = launch.policy.as_ref().is_some_and(|it| it.network.open && it.network.proxy);
                if shared_proxy && !has_broker && !report.unenforced.contains(&Gap::InboundLoopback) {
                    report.unenforced.push(Gap::InboundLoopback);
                }
                let [stdin, stdout, stderr] =
                    <[OwnedFd; 3]>::try_from(fds).map_err(|_| "too few").step("receive the child's pipes")?;
                child.report = report;
                let pipes = Pipes { stdin: stdin.into(), stdout: stdout.into(), stderr: stderr.into(), listeners };
                return Ok((child, pipes));
            }
            Message::Failed(error) => {
                child.is_gone = true.into();
                return Err(error);
            }
            Message::Exited(_) | Message::Suspended => {
                return Err("it reported an exit first").step("hear from the warden");
            }
        }
    }
}

pub enum Happened {
    Suspended,
    /// The child and every descendant are dead. None if the warden died first.
    Ended(Option<Exit>),
}

impl Child {
    /// Sends SIGTERM to the whole tree, and SIGKILL three seconds later.
    pub fn stop(&self) {
        self.order(wire::STOP);
    }

    /// Sends SIGINT to the child's process group, as Ctrl-C would.
    pub fn interrupt(&self) {
        self.order(wire::INTERRUPT);
    }

    /// Continues a child that was suspended.
    pub fn resume(&self) {
        self.order(wire::RESUME);
    }

    fn order(&self, order: u8) {
        // A warden that is gone has nothing left to signal.
        let _ = (&self.warden.control).write_all(&[order]);
    }

    /// Blocks until the child and every descendant are dead. None if the warden died first.
    pub fn wait(&self) -> Option<Exit> {
        loop {
            if let Happened::Ended(exit) = self.next() {
                return exit;
            }
        }
    }

    /// As [`Self::wait`], for a child on a terminal.
    pub fn next(&self) -> Happened {
        let exit = match wire::receive(&self.warden.control) {
            Ok((Message::Suspended, _)) => return Happened::Suspended,
            Ok((Message::Exited(exit), _)) => Some(exit),
            _ => None,
        };
        if exit.is_none() {
            os::end_survivors(self.tag);
        }
        self.is_gone.store(true, Ordering::Relaxed);
        // The gate may still be making a change for a process that has died.
        drop(self.notes.changing.write());
        Happened::Ended(exit)
    }

    /// The files outside the grants that the child last asked for. Programs look for many that they can do without.
    pub fn missed(&self) -> Vec<Missed> {
        self.notes.missed.lock().unwrap_or_else(PoisonError::into_inner).clone()
    }

    pub fn has_used_a_grant(&self) -> bool {
        self.notes.used_a_grant.load(Ordering::Relaxed)
    }

    pub fn direct_connections(&self) -> Connections<SocketAddr> {
        self.notes.direct.lock().unwrap_or_else(PoisonError::into_inner).clone()
    }

    /// What the broker refused.
    pub fn refused(&self) -> Connections<Refused> {
        self.notes.refused.lock().unwrap_or_else(PoisonError::into_inner).clone()
    }

    /// Tells whether a connection to the proxy is the child's. Without a network namespace, any
    /// local user could otherwise borrow the proxy and its upstream credentials.
    pub fn proxy_gate(&self) -> impl Fn(SocketAddr) -> bool + Send + Sync + use<> {
        let notes = Arc::clone(&self.notes);
        move |peer| match &mut *notes.proxy_clients.lock().unwrap_or_else(PoisonError::into_inner) {
            None => true,
            Some(clients) => clients.iter().position(|client| *client == peer).map(|at| clients.remove(at)).is_some(),
        }
    }
}
