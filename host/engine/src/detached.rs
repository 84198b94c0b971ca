//! A runner or a conductor as a process, and both ends of the socket to it.

use crate::exit_notifier;
use crate::orders::Orders;
use bridge_base::Env;
use bridge_base::failure::{Kind, OrFail, Result};
use bridge_manifest::Tier;
use rustix::process::{Pid, Signal};
use serde::{Deserialize, Serialize};
use std::fs::File;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::process::Stdio;

/// The variables that the process's own libraries read. The others arrive with the orders, so its warden never has them.
const FOR_LIBRARIES: [&str; 8] =
    ["HOME", "TMPDIR", "TZ", "BRIDGE_HOST_LOG", "RUST_BACKTRACE", "RES_OPTIONS", "LOCALDOMAIN", "HOSTALIASES"];

/// Says what the orders that follow are for.
#[derive(Serialize, Deserialize)]
pub enum Stage {
    /// They have no work. A spare runner gets ready for a run like that, at this tier.
    GetReady(Tier),
    /// They are empty. A call has come, and is being checked.
    CallIsComing,
    /// The run is not stored yet. Its lock follows once it is.
    Run,
}

/// A process that waits for its orders. If this is dropped before it gets a run's lock, the process exits.
pub struct Detached {
    pipe: UnixStream,
    pub pid: u32,
}

impl Detached {
    pub fn start(role: &str, env: &Env) -> io::Result<Self> {
        let mut command = bridge_exec::own_command(role);
        command.env_clear().envs(FOR_LIBRARIES.iter().filter_map(|name| Some((name, env.get(name)?))));
        // Each arena and each growth of the heap costs a short-lived process more than it saves.
        command.env("MALLOC_ARENA_MAX", "1").env("MALLOC_TOP_PAD_", "2097152");
        let (pipe, theirs) = UnixStream::pair()?;
        command.stdin(OwnedFd::from(theirs)).stdout(exit_notifier::notify_pipe()).stderr(Stdio::null());
        let mut child = command.spawn()?;
        bridge_confine::leave_core(bridge_confine::this_core());
        let pid = child.id();
        // Without the thread, the process stays a zombie until this one ends.
        let _ = std::thread::Builder::new().stack_size(64 << 10).spawn(move || child.wait());
        Ok(Self { pipe, pid })
    }

    /// A process that dies before it has read them all is found dead, like any other.
    pub fn tell(self, stage: Stage, orders: &Orders) -> Self {
        let _ = self.send(stage, orders);
        self
    }

    fn send(&self, stage: Stage, orders: &Orders) -> io::Result<()> {
        bridge_confine::send(&self.pipe, &stage, &[]).and_then(|()| orders.write(&self.pipe))
    }

    /// Call this once the run is stored and has its slot. The process holds `lock` as its stderr.
    pub fn give(self, lock: &File) {
        // If the process has died, the lock comes free and the run is found dead.
        let _ = bridge_confine::send(&self.pipe, &(), &[lock.as_fd()]);
    }

    /// For one that has waited a while. None if it has died. If a signal has stopped it, it is continued.
    pub fn woken(self) -> Option<Self> {
        self.send(Stage::CallIsComing, &Orders::default()).ok()?;
        rustix::process::kill_process(Pid::from_raw(self.pid.cast_signed())?, Signal::CONT).ok().map(|()| self)
    }
}

/// Leaves the starter's session and folder, so that neither holds this process nor is held by it.
pub fn detach() {
    // Each fails only where there is nothing to leave.
    let _ = (rustix::process::setsid(), std::env::set_current_dir("/"));
}

/// The line to the starter. It has no buffer, which could swallow the descriptor of the next message.
fn starter() -> Result<UnixStream> {
    io::stdin().as_fd().try_clone_to_owned().map(Into::into).or_fail(Kind::Interrupted, "Cannot hear the starter")
}

/// In the detached process: the next orders. None if the call was refused, or this was a spare for too long.
pub fn receive() -> Result<Option<(Stage, Orders)>> {
    let starter = starter()?;
    let Ok((stage, _)) = bridge_confine::receive(&starter) else { return Ok(None) };
    Ok(Some((stage, Orders::read(&starter).or_fail(Kind::Interrupted, "The starter died")?)))
}

/// Whether [`receive`] would not have to wait.
pub fn has_message() -> bool {
    rustix::io::ioctl_fionread(io::stdin()) != Ok(0)
}

/// Waits for the run's lock. Until then the process must change nothing. False if none comes, because the call was refused or
/// has joined another, or its run has to wait.
pub fn take_lock() -> Result<bool> {
    let sent = bridge_confine::receive::<()>(&starter()?);
    let Some(lock) = sent.ok().and_then(|((), mut lock)| lock.pop()) else { return Ok(false) };
    rustix::stdio::dup2_stderr(lock).map(|()| true).or_fail(Kind::Interrupted, "Cannot take the run's lock")
}
