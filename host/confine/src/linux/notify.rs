//! seccomp notification: one suspended system call of the child, and the means to answer it.

use super::checked;
use rustix::event::{PollFd, PollFlags};
use rustix::io::Errno;
use rustix::process::{Pid, PidfdFlags, PidfdGetfdFlags};
use std::fs::File;
use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::fs::FileExt;
use std::sync::Arc;

pub struct Call {
    listener: Arc<OwnedFd>,
    raw: libc::seccomp_notif,
}

impl Call {
    /// Blocks for the next call. None once no process is left that could make one.
    pub fn next(listener: &Arc<OwnedFd>) -> Option<Self> {
        loop {
            let mut waiting = [PollFd::new(listener, PollFlags::IN)];
            rustix::io::retry_on_intr(|| rustix::event::poll(&mut waiting, None)).ok()?;
            if !waiting[0].revents().contains(PollFlags::IN) {
                return None;
            }
            // SAFETY: the kernel wants this plain structure zeroed, and fills it in.
            let (raw, result) = unsafe {
                let mut raw: libc::seccomp_notif = std::mem::zeroed();
                let result = libc::ioctl(listener.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_RECV, &mut raw);
                (raw, result)
            };
            match checked(result).map_err(errno) {
                Ok(_) => return Some(Self { listener: Arc::clone(listener), raw }),
                // The caller died or was interrupted first.
                Err(Errno::NOENT | Errno::INTR) => {}
                Err(_) => return None,
            }
        }
    }

    pub fn number(&self) -> libc::c_long {
        self.raw.data.nr.into()
    }

    /// An argument that the kernel reads as an `int`.
    pub fn int(&self, index: usize) -> i32 {
        self.raw.data.args[index] as i32
    }

    /// The calling thread's folder in `/proc`.
    pub fn proc(&self) -> String {
        format!("/proc/{}", self.raw.pid)
    }

    /// Our own copy of the bytes that an argument points at. The child can change only the original.
    pub fn bytes(&self, index: usize, length: usize) -> Result<Vec<u8>, Errno> {
        let mut bytes = vec![0; length];
        let memory = File::open(self.proc() + "/mem").map_err(|_| Errno::ACCESS)?;
        self.still_waiting()?;
        memory.read_exact_at(&mut bytes, self.raw.data.args[index]).map_err(|_| Errno::FAULT)?;
        Ok(bytes)
    }

    /// Our own descriptor for the socket in the first argument.
    pub fn socket(&self) -> Result<OwnedFd, Errno> {
        let status = std::fs::read(self.proc() + "/status").map_err(errno)?;
        let leader = String::from_utf8_lossy(&status)
            .lines()
            .find_map(|line| Pid::from_raw(line.strip_prefix("Tgid:")?.trim().parse().ok()?));
        let process = rustix::process::pidfd_open(leader.ok_or(Errno::SRCH)?, PidfdFlags::empty())?;
        self.still_waiting()?;
        rustix::process::pidfd_getfd(process, self.int(0), PidfdGetfdFlags::empty())
    }

    /// Proves that what was opened by process id belongs to the caller, not to a successor.
    fn still_waiting(&self) -> Result<(), Errno> {
        // SAFETY: this request reads one `u64`.
        let result =
            unsafe { libc::ioctl(self.listener.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_ID_VALID, &self.raw.id) };
        checked(result).map(drop).map_err(errno)
    }

    /// Ends the call with this result. The kernel does not run it.
    pub fn answer(&self, result: Result<(), Errno>) {
        self.respond(result.err().map_or(0, |errno| -errno.raw_os_error()), 0);
    }

    /// Lets the kernel run the call. Safe only where the decision rests on no pointer or descriptor.
    pub fn proceed(&self) {
        self.respond(0, libc::SECCOMP_USER_NOTIF_FLAG_CONTINUE as u32);
    }

    fn respond(&self, error: i32, flags: u32) {
        let response = libc::seccomp_notif_resp { id: self.raw.id, val: 0, error, flags };
        // SAFETY: this request reads one response. It fails only if the caller has died.
        unsafe { libc::ioctl(self.listener.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_SEND, &response) };
    }
}

pub fn errno(error: io::Error) -> Errno {
    Errno::from_io_error(&error).unwrap_or(Errno::IO)
}
