//! seccomp notification: one suspended system call of the child, and the means to answer it.

use super::checked;
use rustix::event::{PollFd, PollFlags};
use rustix::io::Errno;
use rustix::process::{Pid, PidfdFlags, PidfdGetfdFlags};
use std::ffi::OsString;
use std::fs::File;
use std::io::{self, Read};
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::ffi::OsStringExt;
use std::sync::Arc;

const PATH_MAX: usize = libc::PATH_MAX as usize;
/// No read of the child's memory that stays within this many aligned bytes fails halfway.
const CHUNK: usize = 512;

/// Asks the kernel to run the broker on the processor of the call that waits for it. Before Linux 6.6 this fails, and
/// calls only take longer.
pub fn hand_over_directly(listener: &OwnedFd) {
    const SET_FLAGS: libc::Ioctl = libc::_IOW::<u64>(b'!' as u32, 4);
    const SYNC_WAKE_UP: u64 = 1;
    // SAFETY: this request takes its flags by value.
    unsafe { libc::ioctl(listener.as_raw_fd(), SET_FLAGS, SYNC_WAKE_UP) };
}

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

    pub fn long(&self, index: usize) -> i64 {
        self.raw.data.args[index].cast_signed()
    }

    /// The calling thread's folder in `/proc`.
    pub fn proc(&self) -> String {
        format!("/proc/{}", self.raw.pid)
    }

    /// Our own copy of the bytes that an argument points at. The child can change only the original.
    pub fn bytes(&self, index: usize, length: usize) -> Result<Vec<u8>, Errno> {
        let mut bytes = vec![0; length];
        self.read(self.raw.data.args[index] as usize, &mut bytes)?;
        self.still_waiting().map(|()| bytes)
    }

    /// As [`Self::bytes`], for a C string.
    pub fn text(&self, index: usize) -> Result<OsString, Errno> {
        let (start, mut text) = (self.raw.data.args[index] as usize, Vec::new());
        while text.len() < PATH_MAX {
            let (done, next) = (text.len(), start.wrapping_add(text.len()));
            text.resize(done + CHUNK - next % CHUNK, 0);
            self.read(next, &mut text[done..])?;
            if let Some(end) = text.iter().position(|byte| *byte == 0).filter(|end| *end < PATH_MAX) {
                text.truncate(end);
                return Ok(OsString::from_vec(text));
            }
        }
        Err(Errno::NAMETOOLONG)
    }

    fn read(&self, address: usize, into: &mut [u8]) -> Result<(), Errno> {
        let ours = libc::iovec { iov_base: into.as_mut_ptr().cast(), iov_len: into.len() };
        let theirs = libc::iovec { iov_base: std::ptr::without_provenance_mut(address), iov_len: into.len() };
        // SAFETY: only `into` is written, within its length.
        let read = unsafe { libc::process_vm_readv(self.raw.pid.cast_signed(), &ours, 1, &theirs, 1, 0) };
        if checked(read as i64).map_err(errno)? == into.len() as i64 { Ok(()) } else { Err(Errno::FAULT) }
    }

    /// A number in the calling thread's status, such as `Umask:`.
    pub fn status(&self, label: &str, radix: u32) -> Result<u64, Errno> {
        let mut status = [0; 4096];
        let length = File::open(self.proc() + "/status").and_then(|mut file| file.read(&mut status)).map_err(errno)?;
        // The kernel escapes a newline in the thread's name, so that cannot pass for another line.
        let mut lines = status[..length].split(|byte| *byte == b'\n');
        let value = lines.find_map(|line| str::from_utf8(line.strip_prefix(label.as_bytes())?).ok());
        value.and_then(|value| u64::from_str_radix(value.trim(), radix).ok()).ok_or(Errno::SRCH)
    }

    /// Whether a signal waits for the call to end, for which the kernel would have interrupted it.
    pub fn has_signal(&self) -> bool {
        let [own, shared, blocked] = ["SigPnd:", "ShdPnd:", "SigBlk:"].map(|label| self.status(label, 16).unwrap_or(0));
        own & !blocked != 0 || shared & !blocked != 0 && self.status("Threads:", 10) == Ok(1)
    }

    /// Our own descriptor for the socket in the first argument.
    pub fn socket(&self) -> Result<OwnedFd, Errno> {
        self.descriptor(self.int(0))
    }

    pub fn descriptor(&self, number: i32) -> Result<OwnedFd, Errno> {
        let leader = Pid::from_raw(self.status("Tgid:", 10)? as i32).ok_or(Errno::SRCH)?;
        let process = rustix::process::pidfd_open(leader, PidfdFlags::empty())?;
        self.still_waiting()?;
        rustix::process::pidfd_getfd(process, number, PidfdGetfdFlags::empty())
    }

    /// Proves that what was read by process id belongs to the caller, not to a successor.
    pub fn still_waiting(&self) -> Result<(), Errno> {
        // SAFETY: this request reads one `u64`.
        let result =
            unsafe { libc::ioctl(self.listener.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_ID_VALID, &self.raw.id) };
        checked(result).map(drop).map_err(errno)
    }

    /// Ends the call with a descriptor of the child's own for `file`.
    pub fn answer_with(&self, file: OwnedFd, close_on_exec: bool) {
        let addition = libc::seccomp_notif_addfd {
            id: self.raw.id,
            flags: 0,
            srcfd: file.as_raw_fd().cast_unsigned(),
            newfd: 0,
            newfd_flags: if close_on_exec { libc::O_CLOEXEC.cast_unsigned() } else { 0 },
        };
        // SAFETY: this request reads one `seccomp_notif_addfd`.
        let added =
            checked(unsafe { libc::ioctl(self.listener.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_ADDFD, &addition) });
        // Ours is closed before the child goes on: a file that is open for writing cannot be executed.
        drop(file);
        match added {
            Ok(descriptor) => self.respond(descriptor, 0, 0),
            Err(error) => self.answer(Err(errno(error))),
        }
    }

    /// Ends the call with this result. The kernel does not run it.
    pub fn answer(&self, result: Result<(), Errno>) {
        self.respond(0, result.err().map_or(0, |errno| -errno.raw_os_error()), 0);
    }

    /// Lets the kernel run the call. Safe only where no pointer or descriptor was judged, or Landlock judges it again.
    pub fn proceed(&self) {
        self.respond(0, 0, libc::SECCOMP_USER_NOTIF_FLAG_CONTINUE as u32);
    }

    fn respond(&self, val: i64, error: i32, flags: u32) {
        let response = libc::seccomp_notif_resp { id: self.raw.id, val, error, flags };
        // SAFETY: this request reads one response. It fails only if the caller has died.
        unsafe { libc::ioctl(self.listener.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_SEND, &response) };
    }
}

pub fn errno(error: io::Error) -> Errno {
    Errno::from_io_error(&error).unwrap_or(Errno::IO)
}
