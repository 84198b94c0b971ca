//! The warden: builds the jail, starts the child, and outlives every descendant.

use crate::error::Step;
use crate::limits::{self, Census, Watch};
use crate::wire::{self, Message};
use crate::{Error, Exit, Launch, Layer, Network, os, streams};
use rustix::event::{PollFd, PollFlags};
use rustix::io::Errno;
use rustix::process::{Pid, Resource, Rlimit, Signal, WaitOptions};
use std::io::{self, Read};
use std::net::{Ipv4Addr, SocketAddr, TcpListener};
use std::os::fd::{AsFd, RawFd};
use std::os::unix::net::UnixStream;
use std::process::{self, Command};
use std::sync::Arc;
use std::thread;
use std::time::Duration;

const GRACE: Duration = Duration::from_secs(3);
const LINGER: Duration = Duration::from_millis(5);

/// Just above the ephemeral ports. On one of those, the proxy could by chance answer inside the jail at the
/// address of a server outside it, and a connection that should be refused would seem to succeed.
const FIRST_PROXY_PORT: u16 = 61000;

/// The warden's whole life. Call it before the process has started any thread.
pub fn warden_main() -> ! {
    let control = close_inherited().and_then(|()| io::stdin().as_fd().try_clone_to_owned());
    let Ok(control) = control.map(UnixStream::from) else { process::exit(1) };
    let last = supervise(&control).map_or_else(Message::Failed, Message::Exited);
    let _ = wire::send(&control, &last, &[]);
    // Taking the jail down is slow, so the caller gets a moment to use the outcome. An error only ends that sooner.
    let _ = rustix::event::poll(&mut [PollFd::new(&control, PollFlags::IN)], LINGER.try_into().ok().as_ref());
    process::exit(0)
}

fn close_inherited() -> io::Result<()> {
    let entries = std::fs::read_dir(os::OPEN_DESCRIPTORS)?.collect::<io::Result<Vec<_>>>()?;
    let open: Vec<RawFd> = entries.into_iter().filter_map(|entry| entry.file_name().to_str()?.parse().ok()).collect();
    for fd in open.into_iter().filter(|fd| *fd > 2) {
        // SAFETY: nothing in this process uses one of them again. The listing's own is closed
        // already, and closing it again only fails.
        unsafe { libc::close(fd) };
    }
    Ok(())
}

fn supervise(control: &UnixStream) -> Result<Exit, Error> {
    let (namespaces, _) = wire::receive(control).step("read the policy")?;
    // A signal to the caller's process group must not take the warden with it.
    let entered =
        rustix::process::setsid().step("start a session").and_then(|_| os::enter_namespaces(namespaces, control));
    if rustix::io::ioctl_fionread(control) == Ok(0) {
        os::expect_the_usual(namespaces);
    }
    let ((launch, current), sent): ((Launch, _), _) = wire::receive(control).step("read the policy")?;
    // A runner's stderr is its run's lock, which must stay held for as long as the child may live.
    let mut sent = sent.into_iter();
    sent.next().map(rustix::stdio::dup2_stderr).transpose().step("take the caller's stderr")?;
    let open_files = Rlimit { current, ..rustix::process::getrlimit(Resource::Nofile) };
    rustix::process::setrlimit(Resource::Nofile, open_files).step("take the caller's limit on open files")?;
    entered?;
    if launch.namespaces() != namespaces {
        return Err("they are not those that the policy needs").step("use the namespaces");
    }
    let jail = os::Jail::enter(&launch)?;
    let proxy = match &launch.policy {
        Some(policy) => listen(&policy.network, jail.has_own_network(), control)?,
        None => None,
    };

    let streams::Ends { callers, childs, terminal } = streams::open(launch.streams).step("open the child's streams")?;
    let (mut command, report) = jail.command(&launch, sent.next(), proxy, terminal, control)?;
    let needed = launch.policy.as_ref().and_then(|policy| policy.stand_in.as_ref()).map(|_| &Layer::Namespaces);
    if let Some(layer) = launch.mode.required.iter().chain(needed).find(|layer| !report.layers.contains(layer)) {
        return Err(Error::MissingLayer(layer.to_string()));
    }
    if let Some(lowest) = launch.mode.min_landlock_abi.filter(|lowest| report.landlock_abi < Some(*lowest)) {
        return Err(Error::MissingLayer(format!("Landlock ABI {lowest}")));
    }
    command.env_clear().envs(launch.env.iter().cloned()).current_dir(&launch.cwd);
    if let Some(proxy) = proxy {
        point_at(proxy, &launch, &mut command);
    }
    launch.limits.iter().for_each(|(limits, _)| limits::set_backstops(*limits));
    let [stdin, stdout, stderr] = childs;
    command.stdin(stdin).stdout(stdout).stderr(stderr);
    let child =
        Pid::from_child(&command.spawn().map_err(|cause| Error::Exec {
            cause: cause.to_string(),
            missing: cause.kind() == io::ErrorKind::NotFound,
        })?);
    drop(command);
    let tree = jail.tree(child);
    let census = Census::new(tree, child, jail.has_own_shm());
    let watch = launch.limits.clone().map(|(limits, tmp)| Watch::new(limits, tmp, census));

    #[cfg(target_os = "linux")]
    os::widen_pipe(&callers[1]);
    let watching = wire::send(control, &Message::Started(report), &callers.each_ref().map(AsFd::as_fd))
        .and_then(|()| Ok((control.try_clone()?, watch.clone())))
        .and_then(|(control, watch)| thread::Builder::new().spawn(move || obey(control, child, tree, watch)));
    drop(callers);
    if watching.is_err() {
        tree.signal(Signal::KILL);
    }
    let exit = reap(child, tree, launch.streams.terminal.map(|_| control));
    Ok(Exit { exceeded: watch.as_deref().and_then(Watch::exceeded), used: limits::used(watch.as_deref()), ..exit })
}

/// Opens the listeners inside the child's network and hands them to the caller.
fn listen(network: &Network, own_network: bool, control: &UnixStream) -> Result<Option<SocketAddr>, Error> {
    let hand_over = |listener: &TcpListener, forward_to| {
        wire::send(control, &Message::Listener(forward_to), &[listener.as_fd()]).step("hand over a listener")
    };
    for &address in network.forward.iter().filter(|_| own_network) {
        match TcpListener::bind(address) {
            // `localhost` stands for ::1 as well, which a kernel may lack.
            Err(_) if address.is_ipv6() => {}
            bound => hand_over(&bound.step(format_args!("forward {address}"))?, Some(address))?,
        }
    }
    // The proxy counts what passes it, so the broker leads every granted port there.
    let diverted = if cfg!(target_os = "linux") && !network.open { &network.forward } else { &network.divert };
    for &address in diverted.iter().filter(|_| !own_network) {
        match TcpListener::bind((address.ip(), 0)) {
            Err(_) if address.is_ipv6() => {}
            bound => hand_over(&bound.step(format_args!("stand in for {address}"))?, Some(address))?,
        }
    }
    if !network.proxy {
        return Ok(None);
    }
    let bind = |port| TcpListener::bind((Ipv4Addr::LOCALHOST, port));
    let preferred = if own_network { (FIRST_PROXY_PORT..=u16::MAX).find_map(|port| bind(port).ok()) } else { None };
    let listener = preferred.map_or_else(|| bind(0), Ok).step("listen for the proxy")?;
    hand_over(&listener, None)?;
    listener.local_addr().map(Some).step("listen for the proxy")
}

fn point_at(proxy: SocketAddr, launch: &Launch, command: &mut Command) {
    for name in ["HTTP_PROXY", "HTTPS_PROXY", "http_proxy", "https_proxy"] {
        command.env(name, format!("http://{proxy}"));
    }
    // The child's own servers are inside the jail, where the proxy cannot reach.
    for name in ["NO_PROXY", "no_proxy"] {
        command.env(name, "localhost,127.0.0.1,::1");
    }
    command.env("NODE_USE_ENV_PROXY", "1");
    for (name, options) in launch.policy.iter().flat_map(|policy| &policy.network.proxy_options) {
        let mut value = launch.env.iter().rfind(|(known, _)| known == name.as_str()).cloned().unwrap_or_default().1;
        value.push(options.replace("{port}", &proxy.port().to_string()));
        command.env(name, value);
    }
}

/// The end of the line means that the caller is gone.
fn obey(mut control: UnixStream, child: Pid, tree: os::Tree, watch: Option<Arc<Watch>>) {
    let end = move || {
        // One signal reaches a whole group, however fast that forks.
        let _ = rustix::process::kill_process_group(child, Signal::KILL);
        tree.signal(Signal::KILL);
    };
    let is_watched = watch.is_none_or(|watch| {
        // An order or an error only makes the measuring begin sooner.
        let _ = rustix::event::poll(
            &mut [PollFd::new(&control, PollFlags::IN)],
            watch.first_pause().try_into().ok().as_ref(),
        );
        watch.start(end).is_ok()
    });
    let mut order = [0];
    while is_watched && matches!(control.read(&mut order), Ok(1)) {
        // The child may have just ended.
        let _ = match order {
            [wire::INTERRUPT] => rustix::process::kill_process_group(child, Signal::INT),
            [wire::RESUME] => rustix::process::kill_process(child, Signal::CONT),
            _ => {
                tree.signal(Signal::TERM);
                thread::sleep(GRACE);
                break;
            }
        };
    }
    tree.signal(Signal::KILL);
}

/// Waits for the child, then kills what it left until no descendant remains. `watcher` hears when it is suspended.
fn reap(child: Pid, tree: os::Tree, watcher: Option<&UnixStream>) -> Exit {
    let exit = loop {
        match rustix::process::wait(watcher.map_or(WaitOptions::empty(), |_| WaitOptions::UNTRACED)) {
            Ok(Some((pid, status))) if pid == child && status.stopped() => {
                // If the caller is gone, `obey` ends the tree.
                let _ = watcher.map(|control| wire::send(control, &Message::Suspended, &[]));
            }
            Ok(Some((pid, status))) if pid == child => {
                break Exit { code: status.exit_status(), signal: status.terminating_signal(), ..Exit::default() };
            }
            Ok(_) | Err(Errno::INTR) => {}
            Err(_) => break Exit::default(),
        }
    };
    loop {
        match rustix::process::wait(WaitOptions::NOHANG) {
            Ok(Some(_)) | Err(Errno::INTR) => {}
            Ok(None) => {
                tree.signal(Signal::KILL);
                thread::sleep(Duration::from_millis(1));
            }
            Err(_) => break,
        }
    }
    tree.finish();
    exit
}
