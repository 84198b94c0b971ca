//! Terminals for a child that shares `/dev/pts` with the machine. It may open those that it has made, and no others.

use crate::Made;
use crate::os::notify::{Call, errno};
use crate::os::{checked, path_of};
use rustix::fs::{Mode, OFlags};
use rustix::io::Errno;
use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};
use std::os::unix::ffi::OsStringExt;
use std::sync::{Mutex, PoisonError};

const OURS: OFlags = OFlags::NOCTTY.union(OFlags::CLOEXEC);
const MOST_TERMINALS: usize = 128;

/// A handle on each terminal's device file. Once that terminal is closed the handle opens nothing, even if the user's next
/// terminal gets the same name.
#[derive(Default)]
pub struct Terminals(Mutex<BTreeMap<OsString, OwnedFd>>);

fn passed_on(flags: OFlags) -> OFlags {
    flags & (OFlags::ACCMODE | OFlags::NONBLOCK) | OURS
}

impl Terminals {
    /// None if `path` is not the child's business here.
    pub fn open(&self, path: &OsStr, flags: OFlags) -> Option<Made> {
        if path == "/dev/ptmx" {
            return Some(self.make(flags).map(Some));
        }
        let known = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        known.get(path).map(|handle| rustix::fs::open(path_of(handle), passed_on(flags), Mode::empty()).map(Some))
    }

    fn make(&self, flags: OFlags) -> Result<OwnedFd, Errno> {
        let master = rustix::fs::open("/dev/ptmx", passed_on(flags), Mode::empty())?;
        let name = rustix::pty::ptsname(&master, Vec::new())?;
        let handle = rustix::fs::open(&name, OFlags::PATH | OFlags::CLOEXEC, Mode::empty())?;
        let mut known = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        known.retain(|_, handle| rustix::fs::fstat(handle).is_ok_and(|stat| stat.st_nlink > 0));
        if known.len() >= MOST_TERMINALS {
            return Err(Errno::NOSPC);
        }
        known.insert(OsString::from_vec(name.into_bytes()), handle);
        Ok(master)
    }
}

/// `TIOCGPTPEER`: opens the other side of a terminal whose master the child holds.
pub fn open_peer(call: &Call, flags: OFlags) -> Made {
    let master = call.descriptor(call.int(0))?;
    rustix::pty::ptsname(&master, Vec::new())?;
    // SAFETY: this request takes its flags by value, and returns a descriptor that nothing else owns.
    unsafe {
        let peer =
            checked(libc::ioctl(master.as_raw_fd(), libc::TIOCGPTPEER, passed_on(flags).bits())).map_err(errno)?;
        Ok(Some(OwnedFd::from_raw_fd(peer as i32)))
    }
}
