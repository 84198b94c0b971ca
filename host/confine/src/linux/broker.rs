//! The broker decides the calls that depend on an address or a process id, and hands calls on files to the gate.
//!
//! It is needed because Landlock's port rules ignore the address, and older ABIs know nothing of unix sockets or
//! signals. The broker runs in the process that started the child. It makes `connect` and `listen` itself, on its own
//! copies of the socket and the address, so that the child cannot swap either after the check.

use super::gate::Gate;
use super::notify::{Call, Listener, errno};
use super::sockets::{self, Address};
use super::{KernelLayers, locked, path_of, seccomp, tree, workers};
use crate::child::Notes;
use crate::error::Step;
use crate::{Error, Keeper, Layer, Policy, Refused, Report, Tag};
use rustix::fs::{Mode, OFlags, ResolveFlags};
use rustix::io::Errno;
use rustix::net::{AddressFamily, SocketAddrUnix, SocketType, sockopt};
use std::collections::HashSet;
use std::ffi::OsStr;
use std::fs::{self, File};
use std::net::SocketAddr;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::sync::atomic::Ordering;
use std::sync::{Arc, Mutex};
use std::time::SystemTime;

struct Broker {
    policy: Policy,
    kernel: KernelLayers,
    tag: Tag,
    proxy: Option<SocketAddr>,
    /// Each diverted address, with that of the listener which stands in for it.
    diverted: Vec<(SocketAddr, SocketAddr)>,
    own: Mutex<HashSet<Own>>,
    notes: Arc<Notes>,
    gate: Gate,
}

/// A listener that the child opened.
#[derive(PartialEq, Eq, Hash)]
enum Own {
    /// A port in the child's own network namespace.
    Port(u16),
    /// A socket in the machine's network namespace.
    Tcp {
        inode: u64,
    },
    File {
        device: u64,
        inode: u64,
        born: SystemTime,
    },
}

pub fn start(
    [listener, ruleset]: [OwnedFd; 2],
    policy: &Policy,
    report: &Report,
    tag: Tag,
    listeners: &[crate::Listener],
    notes: &Arc<Notes>,
    keeper: Option<Arc<dyn Keeper>>,
) -> Result<(), Error> {
    let kernel =
        KernelLayers::new(report.landlock_abi.unwrap_or(0), report.layers.contains(&Layer::Namespaces), policy);
    if !kernel.own_network() {
        *locked(&notes.proxy_clients) = Some(Vec::new());
    }

    let listening = || listeners.iter().filter_map(|it| Some((it.forward_to, it.socket.local_addr().ok()?)));
    let broker = Broker {
        proxy: listening().find_map(|(forward_to, at)| forward_to.is_none().then_some(at)),
        diverted: listening().filter_map(|(forward_to, at)| Some((forward_to?, at))).collect(),
        gate: Gate::new(policy, keeper, kernel, notes, (tag, ruleset))?,
        policy: policy.clone(),
        notes: notes.clone(),
        own: Mutex::default(),
        kernel,
        tag,
    };
    workers::start(Listener::new(listener), Box::new(move |call, ready| broker.dispatch(call, ready)))
        .step("start the broker")
}

impl Broker {
    fn dispatch(&self, call: &Call, ready: Result<(), Errno>) {
        match call.number() {
            libc::SYS_connect => call.answer(self.connect(call)),
            libc::SYS_listen => call.answer(self.listen(call)),
            libc::SYS_socket => match sockets::mute_datagram(call) {
                Ok(socket) => call.answer_with(socket, call.int(1) & libc::SOCK_CLOEXEC != 0, true),
                Err(error) => call.answer(Err(error)),
            },
            number if seccomp::SIGNALLING.contains(&number) => match tree::may_signal(self.tag, call.int(0)) {
                Ok(()) => call.proceed(),
                denied => call.answer(denied),
            },
            _ if ready.is_err() => call.answer(ready),
            _ => {
                let _changing = self.notes.changing.read();
                self.gate.serve(call);
            }
        }
    }

    fn connect(&self, call: &Call) -> Result<(), Errno> {
        let socket = call.socket()?;
        match Address::of(call)? {
            Address::Unspecified => rustix::net::connect_unspec(&socket),
            Address::Ip(address) => self.connect_ip(&socket, address),
            Address::Path(path) => self.connect_path(
                &socket,
                &self.gate.moved_file(call, &path).map_or_else(|| open_as_child(call, &path), Ok)?,
            ),
            // Abstract names belong to a network namespace, so in its own namespace the child reaches only its own.
            Address::Abstract(name) if self.kernel.own_network() => {
                rustix::net::connect(&socket, &SocketAddrUnix::new_abstract_name(&name)?)
            }
            Address::Abstract(name) => self.refuse(Refused::AbstractSocket(String::from_utf8_lossy(&name).into())),
        }
    }

    fn connect_ip(&self, socket: &OwnedFd, address: SocketAddr) -> Result<(), Errno> {
        let target = sockets::canonical(address);
        self.notes.used_a_grant.fetch_or(self.policy.network.forward.contains(&target), Ordering::Relaxed);
        if self.kernel.own_network() {
            // The namespace has no route out, so these checks serve only to report what the child tried.
            let tcp = sockopt::socket_type(socket)? == SocketType::STREAM;
            if tcp && !target.ip().is_loopback() {
                return self.refuse(Refused::Address(target));
            }
            if tcp && !self.is_granted(target) && self.only_outside(target) {
                self.note(Refused::Address(target));
            }
        } else if !self.kernel.open_network && sockopt::socket_type(socket)? != SocketType::STREAM {
            return Err(Errno::ACCESS);
        } else if let Some(ours) = self.stand_in_for(target) {
            let address = SocketAddr::new(address.ip(), ours.port());
            return self.announce(socket, address).and_then(|()| rustix::net::connect(socket, &address));
        } else if Some(target) == self.proxy {
            self.announce(socket, address)?;
        } else if !self.kernel.open_network && !self.is_granted(target) {
            if !target.ip().is_loopback() {
                return self.refuse(Refused::Address(target));
            }
            let listeners = sockets::listeners(target);
            if listeners.is_empty() {
                return Err(Errno::CONNREFUSED);
            }
            if !listeners.iter().all(|&inode| locked(&self.own).contains(&Own::Tcp { inode })) {
                return self.refuse(Refused::Address(target));
            }
        } else if sockopt::socket_type(socket)? == SocketType::STREAM {
            let connected = rustix::net::connect(socket, &address);
            // Only on loopback is it known at once how a connection in progress ends.
            let may_succeed = || !target.ip().is_loopback() || rustix::net::getpeername(socket).is_ok();
            if connected.is_ok() || connected == Err(Errno::INPROGRESS) && may_succeed() {
                locked(&self.notes.direct).count(target);
            }
            return connected;
        }
        rustix::net::connect(socket, &address)
    }

    /// Our listener for a granted port. Where nothing listens on that, the kernel is left to tell the child so.
    fn stand_in_for(&self, target: SocketAddr) -> Option<SocketAddr> {
        let (_, ours) = self.diverted.iter().find(|(diverted, _)| *diverted == target)?;
        (self.policy.network.divert.contains(&target) || !sockets::listeners(target).is_empty()).then_some(*ours)
    }

    fn is_granted(&self, target: SocketAddr) -> bool {
        Some(target) == self.proxy || self.policy.network.forward.contains(&target)
    }

    /// Whether the machine has a listener at `target` that the child's own network lacks.
    fn only_outside(&self, target: SocketAddr) -> bool {
        !locked(&self.own).contains(&Own::Port(target.port())) && !sockets::listeners(target).is_empty()
    }

    /// Tells the proxy which address this connection will come from.
    fn announce(&self, socket: &OwnedFd, proxy: SocketAddr) -> Result<(), Errno> {
        // The bind fails if the child has bound the socket already, and then the socket has a port anyway.
        let _ = rustix::net::bind(socket, &SocketAddr::new(proxy.ip(), 0));
        let port = SocketAddr::try_from(rustix::net::getsockname(socket)?)?.port();
        if let Some(clients) = &mut *locked(&self.notes.proxy_clients) {
            let client = (proxy.ip().to_canonical(), port).into();
            clients.retain(|known| *known != client);
            clients.push(client);
        }
        Ok(())
    }

    fn connect_path(&self, socket: &OwnedFd, file: &File) -> Result<(), Errno> {
        let handle = path_of(file);
        let found = file.metadata().map_err(errno)?;
        if !found.file_type().is_socket() {
            return Err(Errno::CONNREFUSED);
        }
        let same =
            |path: &PathBuf| fs::metadata(path).is_ok_and(|it| (it.dev(), it.ino()) == (found.dev(), found.ino()));
        let own = self.made_during_run(&found).is_some_and(|own| locked(&self.own).contains(&own));
        let granted = self.policy.sockets.iter().any(same);
        self.notes.used_a_grant.fetch_or(granted, Ordering::Relaxed);
        if !own && !granted && !self.gate.has_bound(&rustix::fs::fstat(file)?) {
            return self.refuse(Refused::Socket(fs::read_link(&handle).map_err(errno)?));
        }
        rustix::net::connect(socket, &SocketAddrUnix::new(&handle)?)
    }

    fn made_during_run(&self, file: &fs::Metadata) -> Option<Own> {
        let born = file.created().ok().filter(|born| self.gate.born.is_some_and(|start| *born >= start))?;
        Some(Own::File { device: file.dev(), inode: file.ino(), born })
    }

    fn listen(&self, call: &Call) -> Result<(), Errno> {
        let socket = call.socket()?;
        let unix = sockopt::socket_domain(&socket)? == AddressFamily::UNIX;
        if !unix && self.kernel.brokered_network() {
            // Test servers listen on every address by default, but only this machine may reach them.
            sockets::keep_on_loopback(&socket)?;
        }
        rustix::net::listen(&socket, call.int(1))?;
        let name = rustix::net::getsockname(&socket)?;
        let own = if unix {
            self.own_file(call, &SocketAddrUnix::try_from(name)?)
        } else if self.kernel.own_network() {
            Some(Own::Port(SocketAddr::try_from(name)?.port()))
        } else {
            Some(Own::Tcp { inode: rustix::fs::fstat(&socket)?.st_ino })
        };
        locked(&self.own).extend(own);
        Ok(())
    }

    /// Identifies the socket file that the child listens on. The name may lead to another file by now, so the file
    /// counts only if the child could have made it.
    fn own_file(&self, call: &Call, name: &SocketAddrUnix) -> Option<Own> {
        let file = open_as_child(call, Path::new(OsStr::from_bytes(name.path_bytes()?))).ok()?;
        let path = path_of(&file).read_link().ok()?;
        let private = self.kernel.namespaces && path.starts_with("/tmp") && same_folder(call, "/tmp", &self.policy.tmp);
        let in_memory = self.kernel.namespaces
            && path.starts_with("/dev/shm")
            && super::mounts::is_private("/dev/shm", &self.policy);
        let writable = private
            || in_memory
            || self.policy.write.iter().chain(self.policy.scratch()).any(|root| path.starts_with(root));
        self.made_during_run(&file.metadata().ok()?).filter(|_| writable)
    }

    fn refuse(&self, what: Refused) -> Result<(), Errno> {
        self.note(what);
        Err(Errno::ACCESS)
    }

    fn note(&self, what: Refused) {
        locked(&self.notes.refused).count(what);
    }
}

/// Resolves a path as the calling thread would, in its own mounts and working folder.
fn open_as_child(call: &Call, path: &Path) -> Result<File, Errno> {
    let flags = OFlags::PATH | OFlags::CLOEXEC;
    let root = rustix::fs::open(call.proc() + "/root", flags, Mode::empty())?;
    let path = fs::read_link(call.proc() + "/cwd").map_err(errno)?.join(path);
    rustix::fs::openat2(root, path, flags, Mode::empty(), ResolveFlags::IN_ROOT).map(File::from)
}

fn same_folder(call: &Call, theirs: &str, ours: &Path) -> bool {
    let identity = |path: &Path| fs::metadata(path).map(|it| (it.dev(), it.ino())).ok();
    identity(Path::new(&format!("{}/root{theirs}", call.proc()))).is_some_and(|found| Some(found) == identity(ours))
}
