//! Job control for a child on a terminal.
//!
//! The kernel ignores Ctrl-Z for a process group that has no parent in its session. So the child runs as the foreground job
//! of a small leader, which is confined as the child is. The leader stops when its job stops, and the warden sees that.

use super::checked;
use rustix::process::{Pid, Signal, WaitOptions};
use std::io;

/// Returns in the job. The caller must lead a session, with the terminal as its stdin, and have a single thread.
pub fn start() -> io::Result<()> {
    let terminal = rustix::stdio::stdin();
    rustix::process::ioctl_tiocsctty(terminal)?;
    // The leader must outlive its job, and the job must not be stopped for taking the terminal.
    mask(libc::SIG_BLOCK);
    // SAFETY: this process has a single thread.
    if let Some(job) = Pid::from_raw(checked(unsafe { libc::fork() })? as i32) {
        lead(job);
    }
    rustix::process::setpgid(None, None)?;
    rustix::termios::tcsetpgrp(terminal, rustix::process::getpid())?;
    mask(libc::SIG_UNBLOCK);
    Ok(())
}

fn mask(how: i32) {
    // SAFETY: `sigfillset` fills the set in, and neither call can fail.
    unsafe {
        let mut all = std::mem::zeroed();
        libc::sigfillset(&mut all);
        libc::sigprocmask(how, &all, std::ptr::null_mut());
    }
}

/// Exits as a shell reports its job: with the job's code, or 128 and its signal.
fn lead(job: Pid) -> ! {
    // SAFETY: no descriptor above the standard three is used again. The warden waits for one of them to close.
    unsafe { libc::syscall(libc::SYS_close_range, 3, u32::MAX, 0) };
    let code = loop {
        let Ok(Some((_, status))) = rustix::process::waitpid(Some(job), WaitOptions::UNTRACED) else { break 1 };
        if let Some(code) = status.exit_status().or(status.terminating_signal().map(|signal| 128 + signal)) {
            break code;
        }
        // Either fails only if its target has died.
        let _ = rustix::process::kill_process(rustix::process::getpid(), Signal::STOP);
        let _ = rustix::process::kill_process_group(job, Signal::CONT);
    };
    // SAFETY: this ends the process, and runs nothing of the warden's.
    unsafe { libc::_exit(code) }
}
