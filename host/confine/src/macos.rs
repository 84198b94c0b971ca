//! The macOS back end: the child runs under `sandbox-exec`, in a process group of its own.

use crate::child::Notes;
use crate::{Error, Keeper, Launch, Mode, Policy, Report, Tag, seatbelt};
use rustix::process::{Pid, Signal};
use std::net::SocketAddr;
use std::os::fd::OwnedFd;
use std::os::unix::{net::UnixStream, process::CommandExt};
use std::path::Path;
use std::process::Command;
use std::sync::Arc;

const SANDBOX_EXEC: &str = "/usr/bin/sandbox-exec";
pub const OPEN_DESCRIPTORS: &str = "/dev/fd";

/// Whether this machine can confine a child at all.
pub fn available(_: &Mode) -> bool {
    Path::new(SANDBOX_EXEC).exists()
}

/// macOS cannot find a run's processes once the warden is gone. The report says so.
pub fn end_survivors(_: Tag) {}

/// macOS cannot list who has a file open, so the process that is `likely` to is continued. That harms no other.
pub fn continue_holders(_: &Path, likely: impl FnOnce() -> Option<u32>) {
    if let Some(pid) = likely().and_then(|pid| Pid::from_raw(pid.try_into().ok()?)) {
        let _ = rustix::process::kill_process(pid, Signal::CONT);
    }
}

/// Seatbelt denies by name, so macOS needs no gate.
pub fn has_gate() -> bool {
    false
}

/// Only the gate's keeper asks.
pub fn has_writer(_: &std::fs::File) -> bool {
    true
}

/// macOS does not tell which sandbox or Keychain session a process is in.
pub fn inheritance() -> Option<String> {
    None
}

/// The system's libraries are not safe to use in a copy of a process.
pub fn fork_warden(_: &UnixStream, _: &str) -> Option<Pid> {
    None
}

/// macOS does not let a thread pick its core.
pub fn leave_this_core() {}

/// macOS has none.
pub fn enter_namespaces(_: crate::Namespaces) -> Result<(), Error> {
    Ok(())
}

pub fn own_tag() -> Option<Tag> {
    None
}

/// macOS leaves no mark that a confined process could find.
pub fn is_confined() -> bool {
    false
}

/// Seatbelt checks connections itself, so no descriptor ever arrives here.
pub fn start_broker(
    _: [OwnedFd; 2],
    _: &Policy,
    _: &Report,
    _: Tag,
    _: &[crate::Listener],
    _: &Arc<Notes>,
    _: Option<Arc<dyn Keeper>>,
) -> Result<(), Error> {
    Ok(())
}

pub struct Jail;

impl Jail {
    pub fn enter(launch: &Launch) -> Result<Self, Error> {
        if launch.policy.is_some() && !available(&launch.mode) { Err(Error::NoSandbox) } else { Ok(Self) }
    }

    pub fn has_own_network(&self) -> bool {
        false
    }

    pub fn command(
        &self,
        launch: &Launch,
        proxy: Option<SocketAddr>,
        terminal: Option<std::path::PathBuf>,
        _: &UnixStream,
    ) -> Result<(Command, Report), Error> {
        let (mut command, report) = match &launch.policy {
            None => (Command::new(&launch.program), Report::unconfined()),
            Some(policy) => {
                let mut command = Command::new(SANDBOX_EXEC);
                let mut profile = seatbelt::profile(policy, proxy);
                terminal.iter().for_each(|path| profile.allow_terminal(path));
                command.args(profile.arguments()).arg("--").arg(&launch.program);
                (command, seatbelt::report(policy))
            }
        };
        command.args(&launch.args);
        if terminal.is_some() {
            let take_terminal = || {
                Ok(rustix::process::setsid().and_then(|_| rustix::process::ioctl_tiocsctty(rustix::stdio::stdin()))?)
            };
            // SAFETY: the closure only makes system calls.
            unsafe { command.pre_exec(take_terminal) };
        } else {
            command.process_group(0);
        }
        Ok((command, report))
    }

    pub fn tree(&self, child: Pid) -> Tree {
        Tree(child)
    }
}

#[derive(Clone, Copy)]
pub struct Tree(Pid);

impl Tree {
    pub fn signal(self, signal: Signal) {
        let _ = rustix::process::kill_process_group(self.0, signal);
    }

    /// Orphans go to launchd, not to the warden, so waiting for children does not cover them.
    pub fn finish(self) {
        self.signal(Signal::KILL);
    }
}
