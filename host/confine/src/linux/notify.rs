//! seccomp notification: one suspended system call of the child, and the means to answer it.

use super::recent::Recent;
use super::{checked, locked};
use rustix::event::{PollFd, PollFlags, Timespec};
use rustix::fs::{FileType, OFlags};
use rustix::io::Errno;
use rustix::process::{Pid, PidfdFlags, PidfdGetfdFlags};
use std::cell::OnceCell;
use std::ffi::{CStr, OsString};
use std::fs::File;
use std::io::{self, Read};
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::ffi::OsStringExt;
use std::os::unix::fs::FileExt;
use std::sync::{Arc, Mutex};

const PATH_MAX: usize = libc::PATH_MAX as usize;
/// The child's memory is read in chunks of at most this size. A chunk lies within one page, so no read fails halfway.
const CHUNK: usize = 256;
const SMALLEST_PAGE: usize = 4096;

/// The seccomp descriptor on which the child's calls arrive.
pub struct Listener {
    fd: OwnedFd,
    /// Whether a wait for a call ends once the child is gone. Before Linux 6.12, only `poll` does.
    receiving_ends: bool,
    /// A pidfd for the process of each thread that has set a file's attributes.
    processes: Mutex<Recent<Arc<OwnedFd>>>,
}

impl Listener {
    pub fn new(fd: OwnedFd) -> Self {
        const SET_FLAGS: libc::Ioctl = libc::_IOW::<u64>(b'!' as u32, 4);
        const SYNC_WAKE_UP: u64 = 1;
        // This makes the broker wake on the processor of the calling thread. Before Linux 6.6 it fails, and calls only
        // take longer.
        // SAFETY: this request takes its flags by value.
        unsafe { libc::ioctl(fd.as_raw_fd(), SET_FLAGS, SYNC_WAKE_UP) };
        Self { fd, receiving_ends: linux_version() >= Some([6, 12]), processes: Mutex::default() }
    }

    /// Whether a call is waiting to be received.
    pub fn has_call(&self) -> bool {
        self.poll(Some(&Timespec::default()))
    }

    fn poll(&self, patience: Option<&Timespec>) -> bool {
        let mut waiting = [PollFd::new(&self.fd, PollFlags::IN)];
        rustix::io::retry_on_intr(|| rustix::event::poll(&mut waiting, patience)).is_ok()
            && waiting[0].revents().contains(PollFlags::IN)
    }
}

fn linux_version() -> Option<[u32; 2]> {
    let release = std::fs::read_to_string("/proc/sys/kernel/osrelease").ok()?;
    let mut numbers = release.split(['.', '-']).map(|number| number.parse().ok());
    Some([numbers.next()??, numbers.next()??])
}

pub struct Call<'a> {
    listener: &'a Listener,
    raw: libc::seccomp_notif,
    /// The first text that was read, with its argument's index.
    text: OnceCell<(usize, OsString)>,
}

impl<'a> Call<'a> {
    /// Blocks for the next call. Returns None once no process is left that could make one. One thread at a time may wait here.
    pub fn next(listener: &'a Listener) -> Option<Self> {
        let mut at_once = listener.receiving_ends;
        while std::mem::take(&mut at_once) || listener.poll(None) {
            // SAFETY: the kernel wants this plain structure zeroed, and fills it in.
            let (raw, result) = unsafe {
                let mut raw: libc::seccomp_notif = std::mem::zeroed();
                let result = libc::ioctl(listener.fd.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_RECV, &mut raw);
                (raw, result)
            };
            match checked(result).map_err(errno) {
                Ok(_) => return Some(Self { listener, raw, text: OnceCell::new() }),
                // The caller died or was interrupted first, or the child is gone.
                Err(Errno::NOENT | Errno::INTR) => {}
                Err(_) => break,
            }
        }
        None
    }

    /// The calling thread's id, as we see it.
    pub fn thread(&self) -> u32 {
        self.raw.pid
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
        read(self.raw.pid.cast_signed(), self.raw.data.args[index] as usize, &mut bytes)?;
        self.still_waiting().map(|()| bytes)
    }

    /// Our own copy of the C string that an argument points at. Unlike [`Self::bytes`], this does not check
    /// [`Self::still_waiting`].
    pub fn text(&self, index: usize) -> Result<OsString, Errno> {
        if let Some((_, text)) = self.text.get().filter(|(known, _)| *known == index) {
            return Ok(text.clone());
        }
        let text = self.read_text(index)?;
        self.text.get_or_init(|| (index, text.clone()));
        Ok(text)
    }

    fn read_text(&self, index: usize) -> Result<OsString, Errno> {
        let (start, mut text, mut room) = (self.raw.data.args[index] as usize, Vec::new(), [0; CHUNK]);
        while text.len() < PATH_MAX {
            let next = start.wrapping_add(text.len());
            let chunk = &mut room[..CHUNK.min(SMALLEST_PAGE - next % SMALLEST_PAGE)];
            read(self.raw.pid.cast_signed(), next, chunk)?;
            let end = CStr::from_bytes_until_nul(chunk).ok().map(CStr::count_bytes);
            text.extend_from_slice(&chunk[..end.unwrap_or(chunk.len())]);
            if end.is_some() && text.len() < PATH_MAX {
                return Ok(OsString::from_vec(text));
            }
        }
        Err(Errno::NAMETOOLONG)
    }

    /// Writes a call's result to where an argument points.
    pub fn write(&self, index: usize, bytes: &[u8]) -> Result<(), Errno> {
        // The open file stays with the caller, whoever gets its process id next.
        let memory = File::options().write(true).open(self.proc() + "/mem").map_err(errno)?;
        self.still_waiting()?;
        memory.write_all_at(bytes, self.raw.data.args[index]).or(Err(Errno::FAULT))
    }

    /// A number in the calling thread's status, such as `Umask:`.
    pub fn status(&self, label: &str, radix: u32) -> Result<u64, Errno> {
        status(&self.proc(), label, radix)
    }

    /// One of the calling thread's ids, such as `NStgid:`, as its own PID namespace has it.
    pub fn own_id(&self, label: &str) -> Result<String, Errno> {
        let status = std::fs::read(self.proc() + "/status").map_err(errno)?;
        let line = status.split(|byte| *byte == b'\n').find_map(|line| line.strip_prefix(label.as_bytes()));
        let id = line.and_then(|ids| str::from_utf8(ids).ok()?.split_whitespace().next_back());
        id.map(str::to_owned).ok_or(Errno::SRCH)
    }

    /// The device of the calling thread's controlling terminal.
    pub fn terminal(&self) -> Result<u64, Errno> {
        let field = Pid::from_raw(self.raw.pid.cast_signed()).and_then(|thread| super::tree::stat_field(thread, 4));
        self.still_waiting()?;
        field.and_then(|number| number.parse().ok()).filter(|number| *number != 0).ok_or(Errno::NXIO)
    }

    /// Whether the calling thread has a pending signal for which the kernel would have interrupted the call.
    pub fn has_signal(&self) -> bool {
        let [own, shared, blocked] = ["SigPnd:", "ShdPnd:", "SigBlk:"].map(|label| self.status(label, 16).unwrap_or(0));
        own & !blocked != 0 || shared & !blocked != 0 && self.status("Threads:", 10) == Ok(1)
    }

    /// Our own descriptor for the socket in the first argument.
    pub fn socket(&self) -> Result<OwnedFd, Errno> {
        self.descriptor(self.int(0))
    }

    pub fn descriptor(&self, number: i32) -> Result<OwnedFd, Errno> {
        rustix::process::pidfd_getfd(self.process()?, number, PidfdGetfdFlags::empty())
    }

    fn process(&self) -> Result<OwnedFd, Errno> {
        let leader = Pid::from_raw(self.status("Tgid:", 10)? as i32).ok_or(Errno::SRCH)?;
        let process = rustix::process::pidfd_open(leader, PidfdFlags::empty())?;
        self.still_waiting().map(|()| process)
    }

    /// Our own descriptor for a regular file that the child has open for writing.
    pub fn written_file(&self, number: i32) -> Option<OwnedFd> {
        let take =
            |process: Arc<OwnedFd>| rustix::process::pidfd_getfd(&process, number, PidfdGetfdFlags::empty()).ok();
        let known = locked(&self.listener.processes).get(self.raw.pid);
        let file = known.and_then(take).or_else(|| {
            let process = Arc::new(self.process().ok()?);
            locked(&self.listener.processes).insert(self.raw.pid, Arc::clone(&process));
            take(process)
        })?;
        let writes = matches!(rustix::fs::fcntl_getfl(&file).ok()? & OFlags::ACCMODE, OFlags::WRONLY | OFlags::RDWR);
        (writes && FileType::from_raw_mode(rustix::fs::fstat(&file).ok()?.st_mode).is_file()).then_some(file)
    }

    /// Succeeds if the call is still waiting. This proves that what was read by process id belongs to the caller, and
    /// not to a later process with the same id.
    pub fn still_waiting(&self) -> Result<(), Errno> {
        // SAFETY: this request reads one `u64`.
        let result =
            unsafe { libc::ioctl(self.listener.fd.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_ID_VALID, &self.raw.id) };
        checked(result).map(drop).map_err(errno)
    }

    /// Ends the call by giving the child its own descriptor for `file`. Unless `at_once` is set, our descriptor is
    /// closed before the child resumes.
    pub fn answer_with(&self, file: OwnedFd, close_on_exec: bool, at_once: bool) {
        let addition = libc::seccomp_notif_addfd {
            id: self.raw.id,
            flags: if at_once { libc::SECCOMP_ADDFD_FLAG_SEND as u32 } else { 0 },
            srcfd: file.as_raw_fd().cast_unsigned(),
            newfd: 0,
            newfd_flags: if close_on_exec { libc::O_CLOEXEC.cast_unsigned() } else { 0 },
        };
        // SAFETY: this request reads one `seccomp_notif_addfd`.
        let added =
            checked(unsafe { libc::ioctl(self.listener.fd.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_ADDFD, &addition) });
        match added.map_err(errno) {
            // Linux 5.13 lacks `SECCOMP_ADDFD_FLAG_SEND`.
            Err(Errno::INVAL) if at_once => self.answer_with(file, close_on_exec, false),
            Err(error) => self.answer(Err(error)),
            Ok(_) if at_once => {}
            Ok(descriptor) => {
                drop(file);
                self.respond(descriptor, 0, 0);
            }
        }
    }

    /// Ends the call with this result. The kernel does not run the call.
    pub fn answer(&self, result: Result<(), Errno>) {
        self.respond(0, result.err().map_or(0, |errno| -errno.raw_os_error()), 0);
    }

    pub fn answer_number(&self, number: i64) {
        self.respond(number, 0, 0);
    }

    /// Lets the kernel run the call. The child can still swap what a pointer or descriptor leads to, so this is safe
    /// only if the decision depended on neither, or if Landlock judges the call again.
    pub fn proceed(&self) {
        self.respond(0, 0, libc::SECCOMP_USER_NOTIF_FLAG_CONTINUE as u32);
    }

    fn respond(&self, val: i64, error: i32, flags: u32) {
        let response = libc::seccomp_notif_resp { id: self.raw.id, val, error, flags };
        // SAFETY: this request reads one response. It fails only if the caller has died.
        unsafe { libc::ioctl(self.listener.fd.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_SEND, &response) };
    }
}

/// Tries on the warden what the broker does with the child: taking a descriptor, and reading memory.
pub fn check_access(warden: Pid) -> Result<(), crate::Error> {
    let process = rustix::process::pidfd_open(warden, PidfdFlags::empty());
    let taken = process.and_then(|it| rustix::process::pidfd_getfd(it, 0, PidfdGetfdFlags::empty())).map(drop);
    let denied = |call: &str, tried| match tried {
        Err(Errno::PERM | Errno::ACCESS | Errno::NOSYS) => Err(crate::Error::NoAccess(call.into())),
        _ => Ok(()),
    };
    denied("pidfd_getfd", taken).and(denied("process_vm_readv", read(warden.as_raw_pid(), 0, &mut [0])))
}

fn read(process: i32, address: usize, into: &mut [u8]) -> Result<(), Errno> {
    let ours = libc::iovec { iov_base: into.as_mut_ptr().cast(), iov_len: into.len() };
    let theirs = libc::iovec { iov_base: std::ptr::without_provenance_mut(address), iov_len: into.len() };
    // SAFETY: only `into` is written, within its length.
    let read = unsafe { libc::process_vm_readv(process, &ours, 1, &theirs, 1, 0) };
    if checked(read as i64).map_err(errno)? == into.len() as i64 { Ok(()) } else { Err(Errno::FAULT) }
}

/// The number after `label` in a thread's `status` file. `thread` is the thread's folder in `/proc`.
pub fn status(thread: &str, label: &str, radix: u32) -> Result<u64, Errno> {
    let mut status = [0; 4096];
    let length = File::open(format!("{thread}/status")).and_then(|mut file| file.read(&mut status)).map_err(errno)?;
    // The kernel escapes a newline in the thread's name, so a name cannot forge another line.
    let mut lines = status[..length].split(|byte| *byte == b'\n');
    let value = lines.find_map(|line| str::from_utf8(line.strip_prefix(label.as_bytes())?).ok());
    value.and_then(|value| u64::from_str_radix(value.trim(), radix).ok()).ok_or(Errno::SRCH)
}

pub fn errno(error: io::Error) -> Errno {
    Errno::from_io_error(&error).unwrap_or(Errno::IO)
}
