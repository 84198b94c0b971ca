//! Any refusal is one step from working: `allow`, the question to the person, `exec` and `launch`.

mod allow;
mod exec;
mod questions;
mod terminal;
mod view;

use crate::support::{Output, World};
use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;

/// An HTTP proxy of the operator's that answers every request itself, so that any name can be reached.
pub fn serve_every_host(world: &mut World) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    world.flag(format!("--proxy=http://{}", listener.local_addr().unwrap()));
    std::thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            BufReader::new(&stream).lines().map_while(Result::ok).take_while(|line| !line.is_empty()).for_each(drop);
            let _ = stream.write_all(b"HTTP/1.1 200 OK\r\nContent-Length: 0\r\nConnection: close\r\n\r\n");
        }
    });
}

/// A script that prints the status of a request to each host: 200, or the proxy's 403.
pub fn fetch(hosts: &[&str]) -> String {
    format!("for host in {}; do curl -s -o /dev/null -w '%{{http_code}} ' http://$host/; done", hosts.join(" "))
}

pub fn exec(world: &World, script: &str) -> Output {
    world.run(&["exec", "--", "sh", "-c", script])
}

/// Runs a command that a result has given, in the user's shell and from another folder.
#[track_caller]
pub fn take_step(world: &World, command: &str) {
    world.sh(&format!("cd / && PATH={}/bin:$PATH && {command}", world.root.display())).ok();
}
