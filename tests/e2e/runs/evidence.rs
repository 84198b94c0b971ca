//! What a run's audit line says that the run did.

use super::*;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpListener;

in_both_modes!(a_line_has_the_hosts_files_commands_and_resources, the_evidence_outlasts_a_runner_that_is_killed);

const UP: u64 = 50_000;
const DOWN: u64 = 300_000;

/// An HTTP server that takes a request's body and answers with `DOWN` bytes.
fn server() -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap().to_string();
    std::thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            let mut reader = BufReader::new(&stream);
            let head =
                Vec::from_iter(reader.by_ref().lines().map_while(Result::ok).take_while(|line| !line.is_empty()));
            let length =
                head.iter().find_map(|line| line.to_lowercase().strip_prefix("content-length: ")?.parse().ok());
            let _ = std::io::copy(&mut reader.take(length.unwrap_or(0)), &mut std::io::sink());
            let body = "x".repeat(DOWN as usize);
            let _ = write!(stream, "HTTP/1.1 200 OK\r\nContent-Length: {DOWN}\r\nConnection: close\r\n\r\n{body}");
        }
    });
    address
}

fn line_of(world: &World, result: &Value) -> Value {
    audited(world, &id_of(result)).remove(0)
}

#[track_caller]
fn entry<'a>(list: &'a Value, host: &str) -> &'a Value {
    list.as_array().unwrap().iter().find(|it| it["host"] == host).unwrap_or_else(|| panic!("no {host} in {list:#}"))
}

fn a_line_has_the_hosts_files_commands_and_resources(mode: Mode) {
    let (mut world, [direct, proxied, tunneled, closed]) = (World::in_mode(mode), [(); 4].map(|()| server()));
    for host in [&direct, &proxied, &tunneled] {
        world.flag(format!("--allow-host={host}"));
    }
    world.set("USER", "someone-else").set("LOGNAME", "someone-else").write("old", "x");
    let script = format!(
        "post() {{ head -c {UP} /dev/zero | curl -s -o /dev/null --data-binary @- \"$@\"; }}
        post http://{direct}/; post http://{direct}/; post --noproxy '' http://{proxied}/; post -p --noproxy '' http://{tunneled}/
        post http://{closed}/; post http://no.test/; post http://no.test/
        rm old; echo > new
        python3 -c 'import time\nheld = b\"x\" * (80 << 20)\nwhile time.process_time() < 0.4: pass'"
    );
    let result = world.jailed(&script);
    let line = line_of(&world, &result);
    for (host, connections) in [(&direct, 2), (&proxied, 1), (&tunneled, 1)] {
        let found = entry(&line["hosts"]["reached"], host);
        assert_eq!(found["connections"], connections, "{found}");
        for (key, body) in [("bytesSent", UP), ("bytesReceived", DOWN)] {
            assert!((body..body + 500).contains(&(found[key].as_u64().unwrap() / connections)), "{found}");
        }
    }
    assert_eq!(line["hosts"]["reached"].as_array().unwrap().len(), 3, "{line:#}");
    assert_eq!(
        line["hosts"]["refused"],
        json!([{"host": "no.test:80", "attempts": 2}, {"host": closed, "attempts": 1}])
    );
    assert_eq!(line["changedFiles"], result["changed_files"]);
    assert_eq!(changed(&result), ["added new", "deleted old"]);
    assert_eq!((&line["commands"][0]["input"], &line["commandsOmitted"]), (&json!(script), &json!(0)));
    assert_eq!(
        line["sources"],
        json!({"hosts": "host", "changedFiles": "host", "commands": "cli", "resources": "host"})
    );
    assert_eq!(
        format!("{} {}", line["user"], line["hostname"]).replace('"', ""),
        world.sh("echo $(id -un) $(uname -n)").ok()
    );
    let used = |key: &str| line["resources"][key].as_u64().unwrap();
    assert!(used("cpuMs") >= 400 && (80 << 20..200 << 20).contains(&used("peakMemoryBytes")), "{line:#}");
    world.run(&["audit", "verify"]).ok();
}

fn the_evidence_outlasts_a_runner_that_is_killed(mode: Mode) {
    let (mut world, host) = (World::in_mode(mode), server());
    let client = world.flag(format!("--allow-host={host}")).serve(&[]);
    let script = format!("curl -s -o /dev/null http://{host}/; echo > made; curl -s http://no.test/; sleep 600");
    let id = start(&client, &format!("$ {script}"), json!({"tier": "workspace-write"}));
    let seen = eventually("the refusal", || Some(shown(&world, &id)).filter(|it| it["refused"][0].is_object()));
    kill(seen["runner_pid"].as_i64().unwrap() as i32);
    let line = line_of(&world, &finished(&client, &id));
    assert_eq!((&line["commands"][0]["input"], &line["changedFiles"][0]["path"]), (&json!(script), &json!("made")));
    assert_eq!(
        (&line["hosts"]["reached"][0]["host"], &line["hosts"]["refused"][0]["host"]),
        (&json!(host), &json!("no.test:80"))
    );
    assert!(line["resources"].is_null() && line["sources"]["resources"].is_null(), "{line:#}");
}

#[test]
fn what_the_host_did_not_see_is_not_claimed() {
    let (world, host) = (World::new(), server());
    world.git_init();
    let closed = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
    let script = format!("$ curl -s http://{closed}/; curl -s -o /dev/null http://{host}/; date +%N > made");
    let unconfined = line_of(&world, &world.ask(&script, &["--max-tier=full-access", "--tier=full-access"]));
    assert_eq!(
        unconfined["sources"],
        json!({"hosts": null, "changedFiles": "comparison", "commands": "cli", "resources": "host"})
    );
    assert!(unconfined["hosts"].is_null());

    let open = line_of(&world, &world.ask(&script, &["--network=open"]));
    assert_eq!(
        open["hosts"]["reached"],
        json!([{"host": host, "connections": 1, "bytesSent": null, "bytesReceived": null}])
    );
    assert_eq!(open["changedFiles"], json!([]));
    world.run(&["exec", "--", "true"]).ok();
    let attended = world.audit().pop().unwrap();
    assert!(attended["sources"]["commands"].is_null() && attended["resources"].is_object(), "{attended:#}");
}

#[test]
fn a_verify_counts_as_part_of_its_run() {
    let (mut world, host) = (World::new(), server());
    world.flag(format!("--allow-host={host}")).flag("--pass-env=MY_TOKEN").set("MY_TOKEN", "a-made-up-value");
    let fetch = format!("curl -s -o /dev/null http://{host}/");
    let verify = format!("--verify=sh -c '{fetch}; mkdir a-made-up-value; echo > a-made-up-value/.envrc'");
    let line = line_of(&world, &world.ask(&format!("$ {fetch}"), &["--tier=workspace-write", &verify]));
    assert_eq!(line["hosts"]["reached"][0]["connections"], 2, "{line:#}");
    assert_has!(line["verification"]["refused"], "[MY_TOKEN]/.envrc");
    assert!(!line.to_string().contains("a-made-up-value"), "{line:#}");
}

#[test]
fn each_list_is_bounded_and_a_flood_of_refusals_hides_no_host_that_was_reached() {
    let (mut world, host) = (World::new(), server());
    let script = format!(
        r#"raw$ begin; curl -s -o /dev/null 'http://host[1-70].test/' >&2; curl -s -o /dev/null --noproxy '' http://{host}/
        seq 1100 | xargs touch
        seq 700 | sed 's/.*/{{"type":"item.started","item":{{"id":"&","type":"command_execution","command":"echo &"}}}}/'
        say done; end"#
    );
    world.flag(format!("--allow-host={host}"));
    let line = line_of(&world, &world.ask(&script, &["--tier=workspace-write"]));
    let length = |list: &Value| list.as_array().unwrap().len();
    assert_eq!((length(&line["commands"]), &line["commandsOmitted"]), (500, &json!(200)));
    assert_eq!((length(&line["changedFiles"]), &line["changedFilesOmitted"]), (1000, &json!(100)));
    assert_eq!(
        (length(&line["hosts"]["refused"]), &entry(&line["hosts"]["refused"], "(others)")["attempts"]),
        (65, &json!(6))
    );
    entry(&line["hosts"]["reached"], &host);
}

#[test]
fn secrets_are_redacted_and_without_prompts_only_the_counts_stay() {
    let mut world = World::new();
    world.set("MY_TOKEN", "a-made-up-value").flag("--pass-env=MY_TOKEN");
    let token = format!("ghp_{}", "a1".repeat(18));
    let script =
        format!("touch $MY_TOKEN {token} plain-marker; curl -s http://$MY_TOKEN.test/ > /dev/null # a-made-up-value");
    let line = line_of(&world, &world.jailed(&script));
    for (key, part) in [("commands", "# [MY_TOKEN]"), ("changedFiles", "[MY_TOKEN]"), ("hosts", "[MY_TOKEN].test")] {
        assert_has!(line[key], part);
    }
    assert!(!line.to_string().contains("a-made-up-value") && !line.to_string().contains(&token), "{line:#}");

    govern(&mut world, "audit_prompts = false");
    let result = world.jailed("touch second-marker /usr/second-marker");
    let line = line_of(&world, &result);
    assert!(!line.to_string().contains("second-marker"), "{line:#}");
    assert_eq!((&line["commandsOmitted"], &line["changedFilesOmitted"]), (&json!(1), &json!(1)));
    assert!(!world.state().join("runs").join(id_of(&result)).join("commands.jsonl").exists());
}

#[test]
fn a_run_that_waited_is_audited_under_the_policy_of_its_turn() {
    let mut world = World::new();
    govern(world.flag("--max-parallel=1"), "");
    let client = world.serve(&[]);
    let first = start(&client, &gated(&world, "go"), json!({}));
    at_work(&client, &first);
    let second = start(&client, "$ echo a-marker", json!({}));
    world.write(world.root.join("admin/policy.toml"), "audit_prompts = false");
    world.write("go", "");
    let [before, after] = [first, second].map(|id| line_of(&world, &completed(&client, &id)));
    assert!(!after.to_string().contains("a-marker") && after["policyDigest"] != before["policyDigest"], "{after:#}");
}

#[test]
fn the_policy_digest_follows_the_settings_and_nothing_else() {
    let digest = |world: &World, flags: &[&str]| {
        let logged = line_of(world, &world.ask("x", flags))["policyDigest"].clone();
        assert_eq!(logged, world.run(&[&["policy", "codex", "--json"], flags].concat()).json()["policy_digest"]);
        logged.as_str().unwrap().to_owned()
    };
    let (mut world, mut other) = (World::new(), World::new());
    let mut seen = vec![digest(&world, &[])];
    assert_eq!(digest(&other, &["--tier=workspace-write"]), seen[0]);
    seen.extend(
        ["--allow-host=a.test", "--network=none", "--deny-read=x", "--proxy=http://a.test:1"]
            .map(|flag| digest(&world, &[flag])),
    );
    govern(&mut world, "hosts = ['b.test']");
    govern(&mut other, "# The same.\r\nhosts = [\"b.test\"]\r\n");
    seen.push(digest(&world, &[]));
    assert_eq!(Some(&digest(&other, &[])), seen.last());
    world.run(&["allow", "--host=b.test"]).ok();
    seen.push(digest(&world, &[]));
    assert_eq!(std::collections::HashSet::<_>::from_iter(&seen).len(), seen.len(), "{seen:#?}");
}
