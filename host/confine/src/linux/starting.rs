//! What makes the host's own processes start sooner.

use super::{checked, has_one_thread};
use rustix::process::Pid;
use rustix::thread::{CpuSet, sched_getaffinity, sched_getcpu, sched_setaffinity};
use std::ffi::{CStr, c_char};
use std::os::fd::AsRawFd;
use std::os::unix::net::UnixStream;

unsafe extern "C" {
    /// The first word of the command line. The kernel lays the others directly behind it.
    static program_invocation_name: *mut c_char;
}

/// Makes a warden by copying this process, which saves loading the binary a second time.
///
/// The copy runs [`crate::warden_main`] on `control`. None if this process has a second thread, or cannot be copied.
pub fn fork_warden(control: &UnixStream, role: &str) -> Option<Pid> {
    has_one_thread("/proc/self").then_some(())?;
    let null = std::fs::File::options().write(true).open("/dev/null").ok()?;
    // SAFETY: this process has a single thread.
    let forked = checked(unsafe { libc::fork() }).ok()?;
    if forked != 0 {
        return Pid::from_raw(forked as i32);
    }
    // SAFETY: no pointer is passed.
    if unsafe { libc::dup2(control.as_raw_fd(), 0) < 0 || libc::dup2(null.as_raw_fd(), 1) < 0 } {
        std::process::exit(1);
    }
    show_role(role);
    // It never returns, so nothing closes a descriptor a second time.
    crate::warden_main()
}

/// Overwrites the second word of the command line, so that `ps` tells the warden from its caller.
fn show_role(role: &str) {
    if std::env::args_os().nth(1).is_some_and(|word| word.len() == role.len()) {
        // SAFETY: there is a second word, it is as long as `role`, and no other thread reads it.
        unsafe {
            let second = program_invocation_name.add(CStr::from_ptr(program_invocation_name).count_bytes() + 1);
            second.copy_from_nonoverlapping(role.as_ptr().cast(), role.len());
        }
    }
}

pub fn this_core() -> usize {
    sched_getcpu()
}

/// Moves this thread off a core that is known to be busy, if it may use another.
///
/// A thread that has started a process wakes on that process's core. In a virtual machine the two then take turns there,
/// while another core sleeps.
pub fn leave_core(busy: usize) {
    let Ok(allowed) = sched_getaffinity(None) else { return };
    let mut others = allowed;
    if busy < CpuSet::MAX_CPU {
        others.unset(busy);
        // The first call fails if there is no other core, and the second restores a set that was accepted before.
        let _ = sched_setaffinity(None, &others).and_then(|()| sched_setaffinity(None, &allowed));
    }
}
