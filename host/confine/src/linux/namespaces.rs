//! New user, mount, PID, IPC and network namespaces. Any failure here means "not on this machine".

use super::checked;
use crate::Error;
use crate::error::Step;
use rustix::event::{PollFd, PollFlags};
use rustix::mount::{MountFlags, MountPropagationFlags};
use rustix::net::{AddressFamily, SocketType};
use rustix::process::{Signal, WaitOptions};
use rustix::thread::UnshareFlags;
use std::os::fd::AsRawFd;
use std::os::unix::net::UnixStream;
use std::{fs, io, process};

/// Returns in the new PID namespace's init. The calling process stays outside and waits for it.
pub fn enter(own_network: bool, control: &UnixStream) -> Result<(), Error> {
    let (uid, gid) = (rustix::process::geteuid().as_raw(), rustix::process::getegid().as_raw());
    let mut flags = UnshareFlags::NEWUSER | UnshareFlags::NEWPID | UnshareFlags::NEWIPC;
    flags.set(UnshareFlags::NEWNET, own_network);
    // SAFETY: the descriptor table is not among what is unshared.
    let unshare = || Ok(unsafe { rustix::thread::unshare_unsafe(flags) }?);
    now_or_when_needed(control, unshare).step("create namespaces")?;
    fs::write("/proc/self/setgroups", "deny").step("fix the groups")?;
    fs::write("/proc/self/uid_map", format!("{uid} {uid} 1")).step("map the user")?;
    fs::write("/proc/self/gid_map", format!("{gid} {gid} 1")).step("map the group")?;

    // SAFETY: the warden has a single thread.
    if now_or_when_needed(control, || checked(unsafe { libc::fork() })).step("start the namespace's init")? != 0 {
        let _ = rustix::io::retry_on_intr(|| rustix::process::wait(WaitOptions::empty()));
        process::exit(0);
    }
    rustix::process::set_parent_process_death_signal(Some(Signal::KILL)).step("tie init to the warden")?;
    if own_network {
        raise_loopback().step("bring loopback up")?;
    }
    Ok(())
}

/// A warden may wait a minute for its policy. A shortage may be over by then, so a step that fails is tried once more.
fn now_or_when_needed<T>(control: &UnixStream, step: impl Fn() -> io::Result<T>) -> io::Result<T> {
    step().or_else(|_| {
        rustix::io::retry_on_intr(|| rustix::event::poll(&mut [PollFd::new(control, PollFlags::IN)], None))?;
        step()
    })
}

/// This comes once the policy is known, since working that out may have made an automounter mount a folder.
pub fn own_mounts() -> Result<(), Error> {
    // SAFETY: the descriptor table is not among what is unshared.
    unsafe { rustix::thread::unshare_unsafe(UnshareFlags::NEWNS) }.step("create the mount namespace")?;
    rustix::mount::mount_change("/", MountPropagationFlags::PRIVATE | MountPropagationFlags::REC)
        .step("make the mounts private")?;
    let flags = MountFlags::NOSUID | MountFlags::NODEV | MountFlags::NOEXEC;
    rustix::mount::mount("proc", "/proc", "proc", flags, None).step("mount /proc")
}

fn raise_loopback() -> io::Result<()> {
    let socket = rustix::net::socket(AddressFamily::INET, SocketType::DGRAM, None)?;
    // SAFETY: all zeroes is a valid `ifreq`.
    let mut request: libc::ifreq = unsafe { std::mem::zeroed() };
    request.ifr_name[..2].copy_from_slice(&b"lo".map(|byte| byte as libc::c_char));
    request.ifr_ifru.ifru_flags = (libc::IFF_UP | libc::IFF_LOOPBACK | libc::IFF_RUNNING) as libc::c_short;
    // SAFETY: this request takes a pointer to an `ifreq`, which outlives the call.
    checked(unsafe { libc::ioctl(socket.as_raw_fd(), libc::SIOCSIFFLAGS as _, &request) }).map(drop)
}
