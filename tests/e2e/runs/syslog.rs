//! A run's start and end at a syslog socket.

use super::*;
use sha2::{Digest, Sha256};
use std::io::Read;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::{UnixDatagram, UnixListener};
use std::path::PathBuf;

in_both_modes!(a_sink_hears_each_runs_start_and_end_and_nothing_from_the_jail);

struct Sink {
    socket: UnixDatagram,
    path: PathBuf,
}

impl Sink {
    fn new(world: &World, name: &str) -> Self {
        let path = world.outside.join(name);
        let socket = UnixDatagram::bind(&path).unwrap();
        socket.set_nonblocking(true).unwrap();
        std::fs::set_permissions(&path, PermissionsExt::from_mode(0o666)).unwrap();
        Self { socket, path }
    }

    fn setting(&self) -> String {
        format!("[audit]\nsyslog = '{}'\n", self.path.display())
    }

    fn events(&self) -> Vec<Value> {
        let mut buffer = vec![0; 1 << 20];
        std::iter::from_fn(|| self.socket.recv(&mut buffer).ok().map(|length| event(&buffer[..length]))).collect()
    }

    fn stall(&self) {
        // One sender can run out of room of its own first.
        let sender = || UnixDatagram::unbound().and_then(|it| it.set_nonblocking(true).map(|()| it)).unwrap();
        while sender().send_to(b"<86>bridge-host[1]: {}", &self.path).is_ok() {}
    }
}

fn event(message: &[u8]) -> Value {
    let (head, body) = str::from_utf8(message).unwrap().split_once("]: ").unwrap();
    assert!(head.starts_with("<86>bridge-host[") && message.len() < 8096, "{head} of {}", message.len());
    serde_json::from_str(body).unwrap()
}

fn outline(events: &[Value]) -> Vec<String> {
    events.iter().map(|it| format!("{} {}", it["event"], it["runId"]).replace('"', "")).collect()
}

fn start_and_end(id: &str) -> [String; 2] {
    ["started", "run"].map(|event| format!("{event} {id}"))
}

fn a_sink_hears_each_runs_start_and_end_and_nothing_from_the_jail(mode: Mode) {
    let world = World::in_mode(mode);
    let sink = Sink::new(&world, "log");
    world.config(&sink.setting());
    let client = world.serve(&[]);
    let forge = format!("logger -u {} forged", sink.path.display());
    let prompt = format!("a private task\n$ {forge}; {}; echo > made", gate(&world, "go"));
    let id = start(&client, &prompt, json!({"tier": "workspace-write", "verify": ["true"]}));
    at_work(&client, &id);
    let mut events = sink.events();
    assert_eq!(outline(&events), start_and_end(&id)[..1]);
    world.write("go", "");
    completed(&client, &id);
    events.extend(sink.events());
    assert_eq!(outline(&events), start_and_end(&id));

    let line = audited(&world, &id).remove(0);
    for key in ["user", "hostname", "policyDigest", "promptSha256", "workspace", "adapter"] {
        assert!(events.iter().all(|it| it[key] == line[key]) && !line[key].is_null(), "{key}: {events:#?}");
    }
    assert_eq!((&events[1]["changedFiles"], &events[1]["commands"]), (&line["changedFiles"], &line["commands"]));
    assert_eq!(events[1]["lineSha256"], hex::encode(Sha256::digest(line.to_string())));
    assert!(!json!(events).to_string().contains("a private task"));
    world.sh(&forge).ok();
    assert!(sink.socket.recv(&mut [0]).is_ok(), "the unconfined control");
}

#[test]
fn the_end_is_sent_for_a_command_and_after_a_crash_and_fits_a_message() {
    let world = World::new();
    let sink = Sink::new(&world, "log");
    let config = world.config(&sink.setting());
    world.run(&["exec", "--", "sh", "-c", "seq -f a-long-name-%g 900 | xargs touch"]).ok();
    let events = sink.events();
    assert_eq!(outline(&events), start_and_end(world.audit()[0]["runId"].as_str().unwrap()));
    assert!(
        events[1]["shortened"] == json!(["changedFiles"]) && events[1]["changedFiles"][0].is_object(),
        "{events:#?}"
    );

    let client = world.serve(&[]);
    let id = start(&client, &gated(&world, "never"), json!({}));
    at_work(&client, &id);
    let runner = shown(&world, &id)["runner_pid"].as_i64().unwrap();
    client.close();
    kill(runner as i32);
    std::fs::remove_file(config).unwrap();
    until("the run's end", || shown(&world, &id)["status"] == "failed");
    assert_eq!(outline(&sink.events()), start_and_end(&id));
}

#[test]
fn a_stream_socket_gets_a_line_for_each_event() {
    let world = World::new();
    let listener = UnixListener::bind(world.outside.join("log")).unwrap();
    world.config("audit.syslog = '../../../outside/log'");
    let (id, mut events) = (id_of(&world.ask("x", &[])), Vec::new());
    for mut stream in listener.incoming().flatten().take(2) {
        let mut line = Vec::new();
        stream.read_to_end(&mut line).unwrap();
        events.push(event(line.strip_suffix(b"\n").unwrap()));
    }
    assert_eq!(outline(&events), start_and_end(&id));
}

#[test]
fn a_sink_that_is_stalled_or_gone_costs_a_warning_and_no_run() {
    let world = World::new();
    let sink = Sink::new(&world, "log");
    world.config(&sink.setting());
    sink.stall();
    let warnings = world.jailed("true")["warnings"].clone();
    assert_has!(warnings[0], "it is stalled");
    assert_has!(warnings[1], "only the audit log has the run's end");
    drop(sink);
    assert_has!(world.jailed("true")["warnings"], "Connection refused");
    let doctor = world.run(&["doctor", "--adapter=codex"]);
    assert!(doctor.code == Some(1) && doctor.stdout.contains("takes no event"), "{doctor:#?}");

    for address in ["udp://logs.test:514", "logs.test:514", "@logs.test", ""] {
        world.config(&format!("audit.syslog = '{address}'"));
        assert_has!(world.run(&["ask", "codex", "x"]).complaint(2), "give the path of a unix socket");
    }
}

#[test]
fn an_administrators_sink_cannot_be_replaced_and_nothing_runs_without_it() {
    let mut world = World::new();
    let (required, own) = (Sink::new(&world, "log"), Sink::new(&world, "own"));
    govern(&mut world, &required.setting());
    world.config(&own.setting());
    let id = id_of(&world.jailed("true"));
    [&required, &own].iter().for_each(|sink| assert_eq!(outline(&sink.events()), start_and_end(&id)));

    world.config("");
    let is_refused = |cause: &str| {
        let result = world.ask("$ touch ran", &["--tier=workspace-write"]);
        assert_eq!(result["error"]["kind"], "denied", "{result:#}");
        [cause, "policy.toml requires it"].iter().for_each(|part| assert_has!(result["error"]["message"], part));
        assert_eq!((world.run(&["exec", "--", "touch", "ran"]).code, world.read("ran")), (Some(1), None));
    };
    required.stall();
    is_refused("it is stalled");
    std::fs::remove_file(&required.path).unwrap();
    is_refused("No such file");
}
