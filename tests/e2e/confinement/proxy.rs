//! The egress proxy, and the operator's proxy behind it.

use super::{allow_with, with_etc};
use crate::support::{Mode, World, eventually, is_root};
use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Mutex};

in_every_mode!(the_proxy_passes_only_what_is_listed, traffic_leaves_through_the_upstream_proxy);

in_both_modes!(abandoned_connections_use_up_no_descriptors);

/// A web server that is also a proxy: it answers everything itself, and notes each request's head.
struct Server {
    address: String,
    heard: Arc<Mutex<String>>,
}

impl Server {
    fn at(address: &str) -> Self {
        let listener = TcpListener::bind(address).unwrap();
        let server = Self { address: listener.local_addr().unwrap().to_string(), heard: Arc::default() };
        let heard = Arc::clone(&server.heard);
        std::thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                let mut lines = BufReader::new(&stream).lines().map_while(Result::ok);
                loop {
                    let head: String =
                        lines.by_ref().take_while(|line| !line.is_empty()).map(|line| line + "\n").collect();
                    *heard.lock().unwrap() += &head;
                    if !head.starts_with("CONNECT") {
                        break;
                    }
                    let _ = (&stream).write_all(b"HTTP/1.1 200 OK\r\n\r\n");
                }
                let _ = (&stream).write_all(b"HTTP/1.1 200 OK\r\nContent-Length: 6\r\nConnection: close\r\n\r\nserved");
            }
        });
        server
    }

    fn heard(&self) -> String {
        std::mem::take(&mut self.heard.lock().unwrap())
    }
}

fn the_proxy_passes_only_what_is_listed(mode: Mode) {
    let mut world = World::in_mode(mode);
    let [listed, from_variable, unlisted] = [(); 3].map(|()| Server::at("127.0.0.1:0"));
    world
        .flag(format!("--allow-host={}", listed.address))
        .set("OPENAI_BASE_URL", format!("http://{}/v1", from_variable.address));
    let both = |at: &str| format!("probe proxy 'CONNECT {at}'; probe proxy 'GET http://{at}/plain'");
    for server in [&listed, &from_variable] {
        assert_eq!(world.answer(&both(&server.address)).matches("served").count(), 2);
        let heard = server.heard();
        assert!(
            heard.contains("GET /tunnelled") && heard.contains("GET /plain") && !heard.contains("forged"),
            "{heard}"
        );
    }
    let result = world
        .jailed(&format!("{}; probe proxy 'CONNECT unlisted.test:443'; probe proxy 'GET /'", both(&unlisted.address)));
    let answer = result["answer"].as_str().unwrap();
    assert_eq!((answer.matches("403 Forbidden").count(), answer.matches("400 Bad").count()), (3, 1), "{answer}");
    assert_eq!(unlisted.heard(), "");
    assert_eq!(allow_with(&result, "unlisted.test:443"), "--allow-host unlisted.test");
    assert_eq!(world.audit().pop().unwrap()["refused"], result["refused"]);
    world.flag(allow_with(&result, &unlisted.address).replace(' ', "="));
    assert_has!(world.answer(&both(&unlisted.address)), "served");
}

fn traffic_leaves_through_the_upstream_proxy(mode: Mode) {
    let mut world = World::in_mode(mode);
    let upstream = Server::at("127.0.0.1:0");
    world.flag("--allow-host=*.allowed.test").set("HTTPS_PROXY", format!("http://me:p%40ss@{}", upstream.address));
    let script = "probe proxy 'CONNECT a.allowed.test:443'; probe proxy 'GET http://b.allowed.test/plain'";
    let answer = world
        .set("BRIDGE_BYPASS_PROXY", "false")
        .answer(&format!("{script}; probe proxy 'CONNECT other.test:443'; env"));
    assert_eq!((answer.matches("served").count(), answer.matches("403 Forbidden").count()), (2, 1), "{answer}");
    assert!(!answer.contains("p%40ss"), "the child saw the credentials");
    let heard = upstream.heard();
    ["CONNECT a.allowed.test:443", "GET /tunnelled", "GET http://b.allowed.test/plain"]
        .iter()
        .for_each(|line| assert_has!(heard, line));
    assert_eq!((heard.matches("Basic bWU6cEBzcw==").count(), heard.contains("other.test")), (2, false), "{heard}");
    assert_eq!(world.sh(&format!("grep -rsl p%40ss {}", world.state().display())).stdout, "");
}

#[test]
fn the_upstream_proxy_is_left_out_by_default_and_for_no_proxy() {
    require!(is_root(), "root, to lay a hosts file over /etc");
    with_etc(&[("hosts", "127.0.0.1 inside.test\n"), ("nsswitch.conf", "hosts: files\n")], || {
        let mut world = World::new();
        let (upstream, server) = (Server::at("127.0.0.1:0"), Server::at("127.0.0.1:0"));
        let target = server.address.replace("127.0.0.1", "inside.test");
        world.flag(format!("--allow-host={target}")).set("HTTPS_PROXY", &upstream.address);
        let goes_direct = |world: &World| {
            assert_has!(world.answer(&format!("probe proxy 'CONNECT {target}'")), "served");
            let direct = !server.heard().is_empty();
            assert_eq!(upstream.heard().is_empty(), direct);
            direct
        };
        assert!(goes_direct(&world));
        assert!(!goes_direct(world.flag(format!("--proxy={}", upstream.address))));
        assert!(goes_direct(world.set("NO_PROXY", "elsewhere.test, .inside.test")));
    });
}

#[test]
fn a_manifests_host_that_leads_to_a_private_address_needs_the_operators_entry() {
    require!(is_root(), "root, to lay a hosts file over /etc");
    with_etc(&[("hosts", "127.0.80.1 api.openai.com\n"), ("nsswitch.conf", "hosts: files\n")], || {
        let (mut world, server) = (World::new(), Server::at("127.0.80.1:80"));
        let script = "probe proxy 'GET http://api.openai.com/'";
        assert_eq!(allow_with(&world.jailed(script), "api.openai.com:80"), "--allow-host api.openai.com");
        assert_eq!(server.heard(), "");
        assert_has!(world.flag("--allow-host=api.openai.com").answer(script), "served");
    });
}

#[test]
fn without_a_network_namespace_no_other_program_can_borrow_the_proxy() {
    let (mut world, server) = (World::in_mode(Mode::floor()), Server::at("127.0.0.1:0"));
    world.flag(format!("--allow-host={}", server.address));
    let request = format!("GET http://{}/", server.address);
    world.ask(
        &format!("$ probe proxy '{request}' > own; echo $HTTPS_PROXY > a; mv a proxy; sleep 600"),
        &["--detach", "--tier=workspace-write"],
    );
    let proxy = eventually("the proxy's address", || world.read("proxy"));
    assert_has!(world.read("own").unwrap(), "served");
    let (mut stream, mut reply) =
        (TcpStream::connect(proxy.trim().trim_start_matches("http://")).unwrap(), String::new());
    let _ = write!(stream, "{request} HTTP/1.1\r\nConnection: close\r\n\r\n")
        .and_then(|()| stream.read_to_string(&mut reply));
    assert_eq!(reply, "");
}

#[test]
fn in_a_network_namespace_the_proxy_avoids_ephemeral_and_forwarded_ports() {
    require!(Mode::best().is_possible(), "namespaces");
    let mut world = World::new();
    assert_eq!(world.answer("echo $HTTPS_PROXY"), "http://127.0.0.1:61000");
    assert_eq!(world.flag("--allow-host=127.0.0.1:61000").answer("echo $HTTPS_PROXY"), "http://127.0.0.1:61001");
}

#[test]
fn a_failure_names_the_host_that_was_refused_and_the_keyring() {
    let mut world = World::new();
    let result = world.ask("raw$ begin; probe proxy 'CONNECT model.test:8443' >/dev/null; exit 1", &[]);
    assert_has!(result["error"]["message"], "model.test:8443 was refused; allow it with --allow-host model.test:8443.");

    let signed_out = "#!/bin/sh\necho 'error: authentication required, please sign in' >&2; exit 1\n";
    world.set("AGY_BRIDGE_ENTRY", world.script(world.root.join("bin/agy"), signed_out));
    let result = world.run(&["ask", "agy", "x", "--json"]).json();
    assert_eq!((&result["error"]["kind"], &result["refused"][0]["kind"]), (&"auth".into(), &"keyring".into()));
    assert_has!(result["error"]["message"], "keyring is out of the jail's reach");
}

fn abandoned_connections_use_up_no_descriptors(mode: Mode) {
    let (mut world, server, silent) =
        (World::in_mode(mode), Server::at("127.0.0.1:0"), TcpListener::bind("127.0.0.1:0").unwrap());
    let at = silent.local_addr().unwrap();
    std::thread::spawn(move || Vec::from_iter(silent.incoming().take(450)));
    world.flag(format!("--allow-host={at}")).flag(format!("--allow-host={}", server.address));
    let abandoned = [format!("CONNECT {at}"), format!("GET http://{at}/"), at.to_string()];
    let script = abandoned.map(|request| format!("probe abandon '{request}' 150; ")).concat();
    let mut shell = world.program("sh");
    shell.args(["-c", "ulimit -n 128; exec \"$@\"", "sh"]).arg(world.binary()).args(&world.flags);
    let prompt = format!("$ {script} probe proxy 'CONNECT {}'; touch made", server.address);
    let answer = world.finish(shell.args(["ask", "codex", "--tier=workspace-write", &prompt]), b"").ok();
    assert!(
        answer.starts_with("ok\nok\nok\n") && answer.contains("served") && world.read("made").is_some(),
        "{answer}"
    );
}

#[test]
fn a_vpns_fake_address_for_a_manifests_host_is_no_private_address() {
    require!(is_root() && crate::support::is_offline(), "root and a network of its own, to add an address");
    assert!(
        std::process::Command::new("ip")
            .args(["address", "add", "198.18.0.7/32", "dev", "lo"])
            .status()
            .unwrap()
            .success()
    );
    with_etc(
        &[("hosts", "fc00::7 api.openai.com\n198.18.0.7 api.openai.com\n"), ("nsswitch.conf", "hosts: files\n")],
        || {
            let (world, _server) = (World::new(), Server::at("198.18.0.7:80"));
            assert_has!(world.answer("probe proxy 'GET http://api.openai.com/'"), "served");
            assert_has!(world.answer("probe proxy 'GET http://198.18.0.7/'"), "403 Forbidden");
        },
    );
}
