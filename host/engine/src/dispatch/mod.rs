//! A waiting run is a row in the store. A dispatcher keeps its orders and its lock, and starts a runner when its turn comes.
//!
//! A runner inherits limits, namespaces and rights from whoever starts it. So starters share a dispatcher only if they are
//! alike in all of those, which its socket's name stands for. It exits once no run waits. If it is killed, the locks of its
//! runs come free, and they are found dead like any other.

mod dispatcher;

pub use dispatcher::main;

use crate::orders::Orders;
use bridge_base::failure::{Kind, Result};
use bridge_base::{RunId, files, text};
use rustix::net::{AddressFamily, SocketAddrUnix, SocketType};
use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::{self, Read};
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::Duration;

pub const ROLE: &str = "__dispatcher";
/// A dispatcher may be exiting just as a run is handed to it.
const ATTEMPTS: usize = 5;
/// Longer than a dispatcher can be kept waiting by the database.
const PATIENCE: Duration = Duration::from_secs(60);

/// The open folder of the dispatchers' sockets.
struct Sockets {
    path: PathBuf,
    folder: File,
}

impl Sockets {
    fn folder_in(state: &Path) -> PathBuf {
        state.join("dispatch")
    }

    fn open(path: PathBuf) -> io::Result<Self> {
        Ok(Self { folder: File::open(&path)?, path })
    }

    /// A socket's path holds about 100 bytes, which the state folder's may pass. Linux has a short way there.
    fn address(&self, name: &OsStr) -> PathBuf {
        let short =
            cfg!(target_os = "linux").then(|| PathBuf::from(format!("/proc/self/fd/{}", self.folder.as_raw_fd())));
        short.as_ref().unwrap_or(&self.path).join(name)
    }

    /// Connects without waiting, and hangs up.
    fn knock(&self, name: &OsStr) -> io::Result<()> {
        let socket = rustix::net::socket(AddressFamily::UNIX, SocketType::STREAM, None)?;
        rustix::io::fcntl_setfd(&socket, rustix::io::FdFlags::CLOEXEC)?;
        rustix::io::ioctl_fionbio(&socket, true)?;
        Ok(rustix::net::connect(&socket, &SocketAddrUnix::new(self.address(name))?)?)
    }

    /// Starts the dispatcher of this name unless it is there.
    fn connect(&self, name: &OsStr, home: &Path) -> io::Result<UnixStream> {
        // The lock makes starters take turns, and goes with the folder's descriptor.
        self.folder.lock()?;
        if let Ok(stream) = UnixStream::connect(self.address(name)) {
            return Ok(stream);
        }
        for left in files::entries(&self.path)? {
            if self.knock(&left.file_name()).is_err_and(|error| error.kind() == io::ErrorKind::ConnectionRefused) {
                fs::remove_file(left.path())?;
            }
        }
        let listener = UnixListener::bind(self.address(name))?;
        let stream = UnixStream::connect(self.address(name))?;
        let mut command = bridge_exec::own_command(ROLE);
        // It outlives this caller, so it gets none of its credentials. HOME tells whose process it is.
        command.env_clear().env("HOME", home);
        command.arg(self.path.join(name)).stdin(OwnedFd::from(listener)).stdout(Stdio::null()).stderr(Stdio::null());
        let mut child = command.spawn()?;
        // Without the thread, the process stays a zombie until this one ends.
        let _ = std::thread::Builder::new().stack_size(64 << 10).spawn(move || child.wait());
        Ok(stream)
    }
}

/// What starters must have in common to share a dispatcher. Where that cannot be told, this one shares with no other.
fn likeness() -> String {
    static OWN: std::sync::LazyLock<RunId> = std::sync::LazyLock::new(RunId::fresh);
    bridge_confine::inheritance().unwrap_or_else(|| OWN.to_string())
}

/// Gives a stored, waiting run to the dispatcher. The lock is passed as it is, so it is held without a gap.
pub(crate) fn hand_over(host: &bridge_exec::Host, id: &RunId, lock: &File, orders: &Orders) -> Result<()> {
    let (folder, name) = (Sockets::folder_in(&host.state), text::sha256(likeness()));
    let attempt = || {
        files::private_dir(&folder)?;
        let mut stream = Sockets::open(folder.clone())?.connect(name[..16].as_ref(), host.home())?;
        stream.set_read_timeout(Some(PATIENCE)).and_then(|()| stream.set_write_timeout(Some(PATIENCE)))?;
        bridge_confine::send(&stream, id, &[lock.as_fd()])?;
        orders.write(&stream)?;
        stream.read_exact(&mut [0])
    };
    let again = |last: io::Result<()>, _| {
        last.or_else(|error| if error.kind() == io::ErrorKind::WouldBlock { Err(error) } else { attempt() })
    };
    (1..ATTEMPTS).fold(attempt(), again).map_err(|cause| {
        Kind::Interrupted.because(format!(
            "The run has to wait, and no dispatcher in {} took it ({cause}); check that folder and the limit on open files, or try again when a run has ended.",
            folder.display()
        ))
    })
}

/// Tells every dispatcher that a slot has come free, or that a run is to be canceled.
pub(crate) fn wake(state: &Path) {
    // The folder is missing until a run has had to wait. A dispatcher that misses this still sees the run's lock come free.
    let Ok(sockets) = Sockets::open(Sockets::folder_in(state)) else { return };
    files::entries(&sockets.path).unwrap_or_default().iter().for_each(|entry| drop(sockets.knock(&entry.file_name())));
}
