//! Finding and ending the processes of one run.

use super::checked;
use crate::Tag;
use rustix::event::{PollFd, PollFlags, Timespec};
use rustix::io::Errno;
use rustix::process::{Pid, PidfdFlags, Resource, Rlimit, Signal};
use std::collections::HashMap;
use std::os::fd::OwnedFd;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::{Duration, Instant};

/// A process stuck in the kernel cannot be killed, and must not hold up its run for ever.
const PATIENCE: Duration = Duration::from_secs(5);

/// Below this, a tag could equal a limit that someone set, and mark processes that are not ours.
const LOWEST_TAG: u64 = 1 << 40;

#[derive(Clone, Copy)]
pub enum Tree {
    /// The warden is the init of a PID namespace.
    Namespace,
    Tagged(Tag),
    /// An unconfined process can shed its tag, but stays the warden's descendant.
    Unconfined(Tag),
}

impl Tree {
    pub fn signal(self, signal: Signal) {
        match self {
            // SAFETY: no pointer is passed. From a namespace's init, -1 is all else in that namespace.
            Self::Namespace => drop(checked(unsafe { libc::kill(-1, signal.as_raw()) })),
            // One that has shed its tag becomes our child when its parent dies.
            Self::Tagged(tag) | Self::Unconfined(tag) => {
                let ours = Some(rustix::process::getpid());
                signal_all(|pid| has_tag(pid, tag) || parent(pid) == ours, signal);
            }
        }
    }

    /// The warden itself is none of them.
    pub fn members(self) -> Vec<Pid> {
        match self {
            Self::Namespace => processes().filter(|pid| !pid.is_init()).collect(),
            Self::Tagged(tag) => processes().filter(|pid| has_tag(*pid, tag)).collect(),
            Self::Unconfined(_) => {
                let mut children = HashMap::<_, Vec<_>>::new();
                processes().for_each(|pid| children.entry(parent(pid)).or_default().push(pid));
                let (mut found, mut next) = (vec![rustix::process::getpid()], 0);
                while let Some(pid) = found.get(next) {
                    found.extend(children.remove(&Some(*pid)).unwrap_or_default());
                    next += 1;
                }
                found.split_off(1)
            }
        }
    }

    /// The warden adopts every orphan, so once it has no child there is nothing left to end.
    pub fn finish(self) {}
}

pub fn own_tag() -> Option<Tag> {
    rustix::process::getrlimit(Resource::Locks).maximum.filter(|limit| (LOWEST_TAG..1 << 62).contains(limit)).map(Tag)
}

/// Whether this process is itself in a jail: it bears a tag, and may not even set it again.
pub fn is_confined() -> bool {
    own_tag().is_some_and(|tag| mark(tag).is_err())
}

pub fn mark(tag: Tag) -> Result<(), Errno> {
    rustix::process::setrlimit(Resource::Locks, Rlimit { current: Some(tag.0), maximum: Some(tag.0) })
}

/// Kills every process that bears `tag`, and waits until they are gone.
pub fn end_survivors(tag: Tag) {
    let deadline = Instant::now() + PATIENCE;
    while tag.0 >= LOWEST_TAG && signal_all(|pid| has_tag(pid, tag), Signal::KILL) > 0 && Instant::now() < deadline {
        std::thread::sleep(Duration::from_millis(2));
    }
}

/// Continues each process that a signal has stopped while it has `file` open. `_likely` is for systems that cannot tell.
pub fn continue_holders(file: &Path, _likely: impl FnOnce() -> Option<u32>) {
    let identity = |path: &Path| path.metadata().ok().map(|found| (found.dev(), found.ino()));
    let Some(wanted) = identity(file) else { return };
    let holds_it = |pid: Pid| {
        // Another user's process cannot be looked into, and cannot be signalled either.
        let mut open = std::fs::read_dir(format!("/proc/{}/fd", pid.as_raw_pid())).into_iter().flatten().flatten();
        open.any(|entry| identity(&entry.path()) == Some(wanted))
    };
    signal_all(|pid| stat_field(pid, 0).is_some_and(|state| state == "T") && holds_it(pid), Signal::CONT);
}

/// Whether a process of the run may send a signal to `target`, in the sense that `kill` gives it.
pub fn may_signal(tag: Tag, target: i32) -> Result<(), Errno> {
    let member = match target {
        // The child has a session of its own, so its groups hold only its descendants.
        0 => return Ok(()),
        -1 | i32::MIN => return Err(Errno::PERM),
        1.. => Pid::from_raw(target),
        // SAFETY: no pointer is passed. rustix's call cannot return the 0 of a kernel thread.
        _ => processes().find(|pid| unsafe { libc::getpgid(pid.as_raw_pid()) } == -target),
    };
    match hard_limit(member.ok_or(Errno::SRCH)?)? {
        limit if limit == tag.0 => Ok(()),
        _ => Err(Errno::PERM),
    }
}

/// Returns how many living processes got the signal.
fn signal_all(is_ours: impl Fn(Pid) -> bool, signal: Signal) -> usize {
    let send = |pid| {
        // The handle is taken before the second look, so a reused id cannot be hit.
        let process = rustix::process::pidfd_open(pid, PidfdFlags::empty()).ok()?;
        (is_ours(pid) && !has_exited(&process)).then(|| rustix::process::pidfd_send_signal(&process, signal).ok())?
    };
    processes().filter(|pid| is_ours(*pid)).filter_map(send).count()
}

fn has_exited(process: &OwnedFd) -> bool {
    rustix::event::poll(&mut [PollFd::new(process, PollFlags::IN)], Some(&Timespec::default())) == Ok(1)
}

/// Without `/proc` no warden starts, since it lists its descriptors there. An entry fails only if its process has just gone.
fn processes() -> impl Iterator<Item = Pid> {
    let entries = std::fs::read_dir("/proc").into_iter().flatten().flatten();
    entries.filter_map(|entry| Pid::from_raw(entry.file_name().to_str()?.parse().ok()?))
}

/// The same as [`has_tag`] for a process's open folder in `/proc`, which stays with it whoever gets its id next.
pub fn bears(process: &OwnedFd, tag: Tag) -> bool {
    let file = rustix::fs::openat(process, "limits", rustix::fs::OFlags::CLOEXEC, rustix::fs::Mode::empty());
    let limits = file.ok().and_then(|file| std::io::read_to_string(std::fs::File::from(file)).ok()).unwrap_or_default();
    let hard =
        limits.lines().find_map(|line| line.strip_prefix("Max file locks")?.split_whitespace().nth(1)?.parse().ok());
    hard == Some(tag.0)
}

fn has_tag(pid: Pid, tag: Tag) -> bool {
    hard_limit(pid) == Ok(tag.0)
}

fn hard_limit(pid: Pid) -> Result<u64, Errno> {
    let mut limit = libc::rlimit64 { rlim_cur: 0, rlim_max: 0 };
    // SAFETY: no new limit is given, and the old one is written to `limit`.
    let result = unsafe { libc::prlimit64(pid.as_raw_pid(), libc::RLIMIT_LOCKS, std::ptr::null(), &mut limit) };
    checked(result).map(|_| limit.rlim_max).map_err(super::notify::errno)
}

fn parent(pid: Pid) -> Option<Pid> {
    Pid::from_raw(stat_field(pid, 1)?.parse().ok()?)
}

/// One of the fields that follow the process's name: its state, its parent, and so on.
pub fn stat_field(pid: Pid, at: usize) -> Option<String> {
    let stat = std::fs::read(format!("/proc/{}/stat", pid.as_raw_pid())).ok()?;
    Some(String::from_utf8_lossy(&stat).rsplit_once(')')?.1.split_whitespace().nth(at)?.into())
}
