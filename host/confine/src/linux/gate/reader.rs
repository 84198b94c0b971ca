//! Opens files in a thread that is bound by the child's own Landlock ruleset, so Landlock still decides what is read.

use crate::error::Step;
use crate::os::{drop_capabilities, files, locked, path_of};
use crate::{Error, Found};
use rustix::fs::{Mode, OFlags};
use rustix::io::Errno;
use std::collections::HashMap;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, mpsc};

const MOST_REMEMBERED: usize = 20_000;

type Opened = Result<OwnedFd, Errno>;

pub struct Reader {
    orders: mpsc::Sender<(PathBuf, OFlags, mpsc::SyncSender<Opened>)>,
    /// The device and inode that Landlock has allowed at each path. Asking again would cost two switches of threads.
    allowed: Mutex<HashMap<PathBuf, (u64, u64)>>,
}

/// `link` leads to an open handle.
pub fn reopen(link: &Path, flags: OFlags) -> Opened {
    let flags = flags.difference(OFlags::CREATE | OFlags::NOFOLLOW) | OFlags::CLOEXEC | OFlags::NOCTTY;
    rustix::fs::open(link, flags, Mode::empty())
}

impl Reader {
    pub fn start(ruleset: OwnedFd) -> Result<Self, Error> {
        let (orders, queue) = mpsc::channel::<(PathBuf, OFlags, mpsc::SyncSender<Opened>)>();
        let serve = move || {
            let bound = drop_capabilities().and_then(|()| files::adopt(&ruleset));
            for (link, flags, reply) in queue {
                // Whoever asked is waiting.
                let _ = reply.send(bound.and_then(|()| reopen(&link, flags)));
            }
        };
        std::thread::Builder::new().spawn(serve).step("start the broker's reader")?;
        Ok(Self { orders, allowed: Mutex::default() })
    }

    pub fn ask(&self, file: &Found, flags: OFlags) -> Opened {
        let (reply, answer) = mpsc::sync_channel(1);
        self.orders.send((path_of(&file.handle), flags, reply)).or(Err(Errno::IO))?;
        answer.recv().or(Err(Errno::IO))?
    }

    /// Opens a file for reading alone. `path` is where it lies, with no link in it.
    pub fn open(&self, file: &Found, path: &Path, flags: OFlags) -> Opened {
        let (link, identity) = (path_of(&file.handle), (file.device(), file.stat.st_ino));
        if locked(&self.allowed).get(path) == Some(&identity) {
            return reopen(&link, flags);
        }
        let opened = self.ask(file, flags)?;
        let mut allowed = locked(&self.allowed);
        if allowed.len() == MOST_REMEMBERED {
            allowed.clear();
        }
        allowed.insert(path.into(), identity);
        Ok(opened)
    }
}
