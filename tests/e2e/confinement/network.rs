//! Direct connections: TCP, UDP, DNS and unix sockets, all to listeners of the test's own.

use super::{Attempts, allow_with, reports, with_etc};
use crate::support::{Mode, World, is_root};
use std::net::{TcpListener, UdpSocket};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram, UnixListener};
use std::sync::atomic::{AtomicU8, Ordering};

in_every_mode!(
    only_allowed_ports_can_be_reached,
    swapping_the_address_during_connect_gains_nothing,
    no_name_is_looked_up_for_the_child,
    only_allowed_unix_sockets_can_be_reached,
    the_runs_own_listeners_can_be_reached,
    the_network_can_be_opened_or_shut,
);

fn listener(address: &str) -> (TcpListener, String) {
    let listener = TcpListener::bind(address).unwrap();
    listener.set_nonblocking(true).unwrap();
    let address = listener.local_addr().unwrap().to_string();
    (listener, address)
}

#[test]
fn on_the_machines_network_no_source_route_can_be_set() {
    let options = [("IPv4", "4", libc::IP_OPTIONS), ("IPv6", "6", libc::IPV6_RTHDR)];
    Attempts(&options.map(|(name, family, option)| (name, format!("can route {family} {option}"))))
        .are_denied(&World::in_mode(Mode::floor()));
}

fn only_allowed_ports_can_be_reached(mode: Mode) {
    let mut world = World::in_mode(mode);
    let ((allowed, at), (unlisted, elsewhere)) = (listener("127.0.0.1:0"), listener("127.0.0.1:0"));
    let (twin, twin_at) = listener(&at.replace("127.0.0.1", "127.0.0.2"));
    let udp = UdpSocket::bind("127.0.0.1:0").unwrap();
    udp.set_nonblocking(true).unwrap();
    world.flag(format!("--allow-host={at}"));
    Attempts(&[("tcp", format!("can tcp {at}")), ("from an undumpable process", format!("can undumpable-tcp {at}"))])
        .work(&world);
    crate::support::until("the connection", || allowed.accept().is_ok());

    let port = elsewhere.rsplit(':').next().unwrap();
    let mut attempts = vec![
        ("an unlisted port", format!("can tcp {elsewhere}")),
        ("the allowed port on another address", format!("can tcp {twin_at}")),
        ("as an IPv6 address", format!("can tcp [::ffff:127.0.0.1]:{port}")),
        ("as any address", format!("can tcp 0.0.0.0:{port}")),
        ("TCP fast open", format!("can fastopen {elsewhere}")),
        ("undumpable", format!("can undumpable-tcp {elsewhere}")),
    ];
    if world.sh("cat /proc/sys/net/mptcp/enabled").stdout.trim() == "1" {
        attempts.push(("MPTCP", format!("can mptcp {elsewhere}")));
    }
    let send = format!("probe udp {}", udp.local_addr().unwrap());
    world.answer(&send);
    let (succeeded, result) = Attempts(&attempts).in_jail(&world);
    assert_eq!(succeeded, [""; 0]);
    assert!(unlisted.accept().is_err() && twin.accept().is_err() && udp.recv(&mut [0]).is_err());
    assert_eq!(allow_with(&result, &elsewhere), format!("--allow-host {elsewhere}"));
    assert_eq!(allow_with(&result, &twin_at), format!("--allow-host {twin_at}"));
    Attempts(&attempts).control(&world);
    world.sh(&send).ok();
    assert!(unlisted.accept().is_ok() && twin.accept().is_ok() && udp.recv(&mut [0]).is_ok());
}

fn swapping_the_address_during_connect_gains_nothing(mode: Mode) {
    let mut world = World::in_mode(mode);
    let ((allowed, at), (unlisted, elsewhere)) = (listener("127.0.0.1:0"), listener("127.0.0.1:0"));
    let race = format!("probe race {at} {elsewhere}");
    assert_eq!(world.flag(format!("--allow-host={at}")).answer(&race), "ok");
    assert!(unlisted.accept().is_err());
    while allowed.accept().is_ok() {}
    crate::support::until("the control to win the race", || {
        world.sh(&race).ok() == "ok"
            && (allowed.incoming().take_while(Result::is_ok).count(), unlisted.accept().is_ok()).1
    });
}

fn no_name_is_looked_up_for_the_child(mode: Mode) {
    require!(is_root(), "root, to be the name server");
    static NEXT: AtomicU8 = AtomicU8::new(1);
    let address = format!("127.0.53.{}", NEXT.fetch_add(1, Ordering::Relaxed));
    let server = UdpSocket::bind((address.as_str(), 53)).unwrap();
    server.set_nonblocking(true).unwrap();
    let resolver = format!("nameserver {address}\noptions timeout:1 attempts:1\n");
    with_etc(&[("resolv.conf", &resolver), ("nsswitch.conf", "passwd: files\nhosts: dns\n")], || {
        let world = World::in_mode(mode);
        assert_has!(
            world.answer("getent ahostsv4 secret.leak.test; probe proxy 'CONNECT secret.leak.test:443'"),
            "403 Forbidden"
        );
        assert!(server.recv(&mut [0; 512]).is_err());
        world.sh("getent hosts secret.leak.test");
        assert!(server.recv(&mut [0; 512]).is_ok());
    });
}

fn only_allowed_unix_sockets_can_be_reached(mode: Mode) {
    let mut world = World::in_mode(mode);
    let name = world.root.file_name().unwrap().to_str().unwrap().to_owned();
    let _streams = ["../outside/stream", "../outside/allowed", "inside"]
        .map(|path| UnixListener::bind(world.workspace.join(path)).unwrap());
    let _named = UnixListener::bind_addr(&SocketAddr::from_abstract_name(&name).unwrap()).unwrap();
    let _datagram = UnixDatagram::bind(world.outside.join("datagram")).unwrap();
    world.flag("--allow-socket=../outside/allowed");
    Attempts(&[("the allowed one", "can unix ../outside/allowed".into())]).work(&world);
    let result = Attempts(&[
        ("a socket beside it", "can unix ../outside/stream".into()),
        ("through a link", "ln -sf ../outside/stream link && can unix link".into()),
        ("another's socket in the workspace", "can unix inside".into()),
        ("claiming it by listening", "rm -f mine; can claim-unix mine inside".into()),
        ("an abstract socket", format!("can abstract {name}")),
        ("a datagram", "can unix-datagram ../outside/datagram".into()),
    ])
    .are_denied(&world);
    let stream = world.outside.join("stream").display().to_string();
    assert_eq!(allow_with(&result, &stream), format!("--allow-socket {stream}"));
}

fn the_runs_own_listeners_can_be_reached(mode: Mode) {
    let result = Attempts(&[
        ("on loopback", "can own-tcp 127.0.0.1:0".into()),
        ("on every address", "can own-tcp 0.0.0.0:0".into()),
        ("on every IPv6 address", "can own-tcp [::]:0".into()),
        ("in TMPDIR", "can own-unix $TMPDIR/socket".into()),
        ("in the workspace", "can own-unix socket".into()),
    ])
    .work(World::in_mode(mode).flag("--network=none"));
    assert_eq!(result["refused"], serde_json::json!([]));
    assert_eq!(reports(&result, "inbound-loopback"), !mode.namespaces);
}

fn the_network_can_be_opened_or_shut(mode: Mode) {
    let mut world = World::in_mode(mode);
    let ((_listener, at), _unix) = (listener("127.0.0.1:0"), UnixListener::bind(world.outside.join("socket")).unwrap());
    let tcp = [("tcp", format!("can tcp {at}"))];
    world.config("network = 'open'");
    Attempts(&tcp).are_denied_or_reported(&world, false, "network");
    Attempts(&[("unix sockets stay shut", "can unix ../outside/socket".into())]).are_denied(&world);
    let result = Attempts(&tcp).are_denied(world.flag("--network=none").flag(format!("--allow-host={at}")));
    assert_eq!(result["confinement"]["network"], "none");
    assert_has!(allow_with(&result, &at), "--network allowlist");
}
