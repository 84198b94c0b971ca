//! The Linux back end, in the order that the kernel sees it.
//!
//! In the warden: [`namespaces`], then [`mounts`]. In the child, between fork and exec: a session
//! of its own, the run's tag, no capabilities, [`seccomp`], [`files`] (Landlock). From then on the
//! [`broker`] answers the calls that seccomp passes to it, those that change files through the [`gate`].

mod bpf;
mod broker;
mod files;
mod gate;
mod inheritance;
mod job;
mod mounts;
mod namespaces;
mod notify;
mod recent;
mod seccomp;
mod sockets;
mod starting;
mod tree;
mod workers;

pub use broker::start as start_broker;
pub use files::{add_rules, new_ruleset};
pub use inheritance::inheritance;
pub use notify::check_access;
pub use seccomp::can_listen as has_gate;
pub use starting::{fork_warden, leave_core, this_core};
pub use tree::{Tree, continue_holders, end_survivors, is_confined, own_tag};

use crate::error::Step;
use crate::wire::{self, Message};
use crate::{Error, Gap, Launch, Layer, Mode, Namespaces, Policy, Report, Tag};
use rustix::fs::{CWD, OFlags, ResolveFlags};
use rustix::process::Pid;
use rustix::thread::{CapabilitySet, CapabilitySets};
use std::io::{self, Read};
use std::net::SocketAddr;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::os::unix::{net::UnixStream, process::CommandExt};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::{Mutex, MutexGuard, PoisonError};

pub const OPEN_DESCRIPTORS: &str = "/proc/self/fd";

/// Whether this machine can confine a child at all.
pub fn available(mode: &Mode) -> bool {
    files::abi(mode) > 0
}

/// What the kernel's own layers cover for one child. The broker and seccomp fill in the rest.
#[derive(Clone, Copy, PartialEq)]
struct KernelLayers {
    abi: u8,
    namespaces: bool,
    open_network: bool,
    gated: bool,
    screened: bool,
}

impl KernelLayers {
    fn new(abi: u8, namespaces: bool, policy: &Policy) -> Self {
        Self {
            abi,
            namespaces,
            open_network: policy.network.open,
            gated: policy.gated,
            screened: policy.gated && !policy.screened.is_empty(),
        }
    }

    fn own_network(self) -> bool {
        self.namespaces && !self.open_network
    }

    /// The child shares the machine's network and may not use it.
    fn brokered_network(self) -> bool {
        !self.namespaces && !self.open_network
    }

    fn signals(self) -> bool {
        self.namespaces || self.abi >= 6
    }

    fn unix_sockets(self) -> bool {
        self.abi >= 9
    }

    fn report(self) -> Report {
        let mut layers = vec![Layer::Landlock, Layer::Seccomp];
        let mut unenforced = Vec::new();
        if self.namespaces {
            layers.push(Layer::Namespaces);
        } else {
            unenforced = vec![Gap::ProcessList, Gap::InboundLoopback];
        }
        unenforced.extend(self.open_network.then_some(Gap::Network));
        Report { layers, landlock_abi: Some(self.abi), unenforced }
    }
}

/// With namespaces, this returns in a new process: the init of the new PID namespace.
pub fn enter_namespaces(wanted: Namespaces, control: &UnixStream) -> Result<(), Error> {
    match wanted {
        Namespaces::None => Ok(()),
        _ => namespaces::enter(wanted == Namespaces::OwnNetwork, control)
            .map_err(|error| Error::NoNamespaces(error.to_string())),
    }
}

/// For a warden that has time to spare. Most children are gated and screened, on all of the kernel's Landlock.
pub fn expect_the_usual(made: Namespaces) {
    let (namespaces, open_network) = (made != Namespaces::None, made == Namespaces::SharedNetwork);
    let abi = files::abi(&Mode::default());
    seccomp::expect(KernelLayers { abi, namespaces, open_network, gated: true, screened: true });
}

pub struct Jail {
    kernel: Option<KernelLayers>,
    /// File systems made for this child alone, which it may write.
    private: Vec<PathBuf>,
    tag: Tag,
}

impl Jail {
    /// Call this after [`enter_namespaces`].
    pub fn enter(launch: &Launch) -> Result<Self, Error> {
        let mut jail = Self { kernel: None, private: Vec::new(), tag: launch.tag };
        if let Some(policy) = &launch.policy {
            let kernel = KernelLayers::new(files::abi(&launch.mode), !launch.mode.no_namespaces, policy);
            if kernel.abi == 0 {
                return Err(Error::NoSandbox);
            }
            if kernel.namespaces {
                namespaces::own_mounts().map_err(|error| Error::NoNamespaces(error.to_string()))?;
                jail.private = mounts::arrange(policy)?;
            }
            jail.kernel = Some(kernel);
        }
        rustix::process::set_child_subreaper(Some(rustix::process::getpid())).step("adopt orphans")?;
        Ok(jail)
    }

    pub fn has_own_network(&self) -> bool {
        self.kernel.is_some_and(KernelLayers::own_network)
    }

    pub fn has_own_shm(&self) -> bool {
        self.private.iter().any(|place| place == Path::new("/dev/shm"))
    }

    pub fn command(
        &self,
        launch: &Launch,
        ruleset: Option<OwnedFd>,
        _proxy: Option<SocketAddr>,
        terminal: Option<PathBuf>,
        control: &UnixStream,
    ) -> Result<(Command, Report), Error> {
        let (layers, tag, has_terminal) = (self.kernel.zip(launch.policy.clone()), self.tag, terminal.is_some());
        let private = Vec::from_iter(self.private.iter().cloned().chain(terminal));
        let control = control.try_clone().step("share the line to the caller")?;
        let restrict = move |mut control: &UnixStream| {
            rustix::process::setsid().step("leave the warden's session")?;
            tree::mark(tag).step("tag the run's processes")?;
            let Some((kernel, policy)) = &layers else { return Ok(()) };
            let ruleset = ruleset.as_ref().ok_or("the caller sent none").step("take the Landlock ruleset")?;
            files::add_own_rules(ruleset, policy, &private, kernel.abi)?;
            drop_capabilities().step("drop capabilities")?;
            if let Some(fd) = seccomp::install(*kernel)? {
                wire::send(control, &Message::Notifications(kernel.report()), &[fd.as_fd()])
                    .step("reach the broker")?;
            }
            control.read_exact(&mut [0]).step("wait for the Landlock rules")?;
            files::adopt(ruleset).step("apply Landlock")
        };

        let mut command = Command::new(&launch.program);
        command.args(&launch.args);
        // SAFETY: the warden has a single thread when it forks, so the closure may allocate.
        unsafe {
            command.pre_exec(move || {
                restrict(&control).map_err(|error| {
                    let _ = wire::send(&control, &Message::Failed(error), &[]);
                    io::Error::from_raw_os_error(libc::EPERM)
                })?;
                if has_terminal { job::start() } else { Ok(()) }
            })
        };
        Ok((command, self.kernel.map_or_else(Report::unconfined, KernelLayers::report)))
    }

    pub fn tree(&self, _child: Pid) -> Tree {
        match self.kernel {
            Some(kernel) if kernel.namespaces => Tree::Namespace,
            Some(_) => Tree::Tagged(self.tag),
            None => Tree::Unconfined(self.tag),
        }
    }
}

/// With `no_new_privs`, not even root gets a capability back through exec.
fn drop_capabilities() -> rustix::io::Result<()> {
    let none = CapabilitySet::empty();
    rustix::thread::set_no_new_privs(true)?;
    rustix::thread::set_capabilities(None, CapabilitySets { effective: none, permitted: none, inheritable: none })
}

/// Opens a path as a mere handle, following no link. None if it is missing or out of our own reach.
fn handle(path: &Path) -> Result<Option<OwnedFd>, Error> {
    handle_at(CWD, path)
}

fn handle_at(folder: impl AsFd, path: &Path) -> Result<Option<OwnedFd>, Error> {
    use rustix::io::Errno;
    let flags = OFlags::PATH | OFlags::NOFOLLOW | OFlags::CLOEXEC;
    match rustix::fs::openat2(folder, path, flags, rustix::fs::Mode::empty(), ResolveFlags::NO_SYMLINKS) {
        Err(Errno::NOENT | Errno::NOTDIR | Errno::ACCESS) => Ok(None),
        opened => opened.map(Some).step(format_args!("open {}", path.display())),
    }
}

/// The link in `/proc` that leads to the very file behind one of our descriptors.
fn path_of(fd: &impl AsRawFd) -> PathBuf {
    format!("{OPEN_DESCRIPTORS}/{}", fd.as_raw_fd()).into()
}

/// Whether any process may still have `file` open for writing. It must be open here for reading alone.
pub fn has_writer(file: &std::fs::File) -> bool {
    const F_SETSIG: i32 = 10;
    let fd = file.as_raw_fd();
    // SAFETY: no pointer is passed. A lease is refused while there is a writer. Should one come in the
    // moment that we hold it, the kernel tells us by a signal, so that is one that does nothing.
    unsafe {
        libc::fcntl(fd, F_SETSIG, libc::SIGURG) != 0
            || libc::fcntl(fd, libc::F_SETLEASE, libc::F_RDLCK) != 0
            || libc::fcntl(fd, libc::F_SETLEASE, libc::F_UNLCK) != 0
    }
}

/// Fewer, larger reads keep up with a CLI that writes a lot. A pipe that stays narrow is only slower.
pub fn widen_pipe(pipe: &OwnedFd) {
    // SAFETY: no pointer is passed.
    unsafe { libc::fcntl(pipe.as_raw_fd(), libc::F_SETPIPE_SZ, 256 << 10) };
}

/// `process` is a folder in `/proc`. False if it cannot be read.
fn has_one_thread(process: &str) -> bool {
    // The folder has a link for each thread, and two of its own.
    rustix::fs::stat(format!("{process}/task")).is_ok_and(|threads| threads.st_nlink == 3)
}

fn locked<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Turns a raw system call's result into Rust's.
fn checked(result: impl Into<i64>) -> io::Result<i64> {
    match result.into() {
        -1 => Err(io::Error::last_os_error()),
        value => Ok(value),
    }
}
