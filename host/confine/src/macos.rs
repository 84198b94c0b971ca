//! The macOS back end: the child runs under `sandbox-exec`, in a process group of its own.

use crate::child::Notes;
use crate::{Error, Keeper, Launch, Mode, Policy, Report, Tag, seatbelt};
use rustix::process::{Pid, Signal};
use std::ffi::{CStr, CString, c_char, c_int};
use std::net::SocketAddr;
use std::os::fd::OwnedFd;
use std::os::unix::{net::UnixStream, process::CommandExt};
use std::path::Path;
use std::process::Command;
use std::sync::Arc;
use std::time::{Duration, Instant};

const SANDBOX_EXEC: &str = "/usr/bin/sandbox-exec";
pub const OPEN_DESCRIPTORS: &str = "/dev/fd";

/// A process stuck in the kernel cannot be killed, and must not hold up its run for ever.
const PATIENCE: Duration = Duration::from_secs(5);

/// macOS gives no process a higher id.
const HIGHEST_PID: usize = 99_999;

/// Makes `sandbox_check` take the global name of a Mach service.
const FILTER_GLOBAL_NAME: c_int = 2;

// libSystem exports these, though no public header declares them.
unsafe extern "C" {
    safe static SANDBOX_CHECK_NO_REPORT: c_int;
    fn sandbox_check(pid: libc::pid_t, operation: *const c_char, filter: c_int, ...) -> c_int;
}

/// Whether this machine can confine a child at all.
pub fn available(_: &Mode) -> bool {
    Path::new(SANDBOX_EXEC).exists()
}

/// Kills every confined process of the run, and waits until they are gone.
pub fn end_survivors(tag: Tag) {
    let deadline = Instant::now() + PATIENCE;
    let kill = |pid: &Pid| rustix::process::kill_process(*pid, Signal::KILL).is_ok();
    while marked(tag).filter(kill).count() > 0 && Instant::now() < deadline {
        std::thread::sleep(Duration::from_millis(2));
    }
}

/// The processes whose profile allows the run's mark and denies a name like it. An unconfined process is allowed both,
/// and one in another sandbox both or neither.
fn marked(tag: Tag) -> impl Iterator<Item = Pid> {
    // Neither name holds a NUL.
    let [mark, other] = ["", ".other"].map(|end| CString::new(seatbelt::mark(tag) + end).unwrap_or_default());
    // The mark is asked for last, so a process that has just gone does not count.
    processes().filter(move |pid| may_look_up(*pid, &other) == Some(false) && may_look_up(*pid, &mark) == Some(true))
}

/// None if the system gives no answer.
fn may_look_up(pid: Pid, service: &CStr) -> Option<bool> {
    let filter = FILTER_GLOBAL_NAME | SANDBOX_CHECK_NO_REPORT;
    // SAFETY: this filter takes one more argument, a C string, and both strings outlive the call.
    let answer = unsafe { sandbox_check(pid.as_raw_pid(), c"mach-lookup".as_ptr(), filter, service.as_ptr()) };
    (answer >= 0).then_some(answer == 0)
}

/// Empty if the system refuses the list.
fn processes() -> impl Iterator<Item = Pid> {
    let mut ids: Vec<libc::pid_t> = vec![0; HIGHEST_PID + 1];
    // SAFETY: the size is that of the buffer, in bytes.
    let count = unsafe { libc::proc_listallpids(ids.as_mut_ptr().cast(), size_of_val(&*ids) as c_int) };
    ids.into_iter().take(count.try_into().unwrap_or(0)).filter_map(Pid::from_raw)
}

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
pub fn leave_core(_: usize) {}

pub fn this_core() -> usize {
    0
}

/// Seatbelt's profile needs the whole policy.
pub fn expect_the_usual(_: crate::Namespaces) {}

/// macOS has none.
pub fn enter_namespaces(_: crate::Namespaces, _: &UnixStream) -> Result<(), Error> {
    Ok(())
}

pub fn own_tag() -> Option<Tag> {
    None
}

/// macOS leaves no mark that a confined process could find.
pub fn is_confined() -> bool {
    false
}

/// Seatbelt's rules are all in its profile.
pub fn new_ruleset(_: &Launch) -> Result<Option<OwnedFd>, Error> {
    Ok(None)
}

pub fn add_rules(_: &OwnedFd, _: &Launch) -> Result<(), Error> {
    Ok(())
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

pub struct Jail(Tag);

impl Jail {
    pub fn enter(launch: &Launch) -> Result<Self, Error> {
        if launch.policy.is_some() && !available(&launch.mode) { Err(Error::NoSandbox) } else { Ok(Self(launch.tag)) }
    }

    pub fn has_own_network(&self) -> bool {
        false
    }

    pub fn has_own_shm(&self) -> bool {
        false
    }

    pub fn command(
        &self,
        launch: &Launch,
        _ruleset: Option<OwnedFd>,
        proxy: Option<SocketAddr>,
        terminal: Option<std::path::PathBuf>,
        _: &UnixStream,
    ) -> Result<(Command, Report), Error> {
        let (mut command, report) = match &launch.policy {
            None => (Command::new(&launch.program), Report::unconfined()),
            Some(policy) => {
                let mut command = Command::new(SANDBOX_EXEC);
                let mut profile = seatbelt::profile(policy, proxy, launch.tag);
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
        Tree { group: child, tag: self.0 }
    }
}

#[derive(Clone, Copy)]
pub struct Tree {
    group: Pid,
    tag: Tag,
}

impl Tree {
    pub fn signal(self, signal: Signal) {
        // Any of them may have just ended.
        let _ = rustix::process::kill_process_group(self.group, signal);
        // SAFETY: no pointer is passed.
        let has_left = |pid: &Pid| unsafe { libc::getpgid(pid.as_raw_pid()) } != self.group.as_raw_pid();
        for pid in marked(self.tag).filter(has_left) {
            let _ = rustix::process::kill_process(pid, signal);
        }
    }

    /// Orphans go to launchd, not to the warden, so waiting for children does not cover them.
    pub fn finish(self) {
        self.signal(Signal::KILL);
        end_survivors(self.tag);
    }
}
