//! The author's path: `adapter new`, `build` and `test`, and the page that describes them.

use crate::support::*;
use serde_json::{Value, json};
use std::fs;
use std::path::{Path, PathBuf};

/// A world with bridge-host and cargo on its PATH. Cargo works offline, from the crates that built the host.
fn with_rust() -> World {
    let mut world = World::cold(Mode::best());
    let cargo_home = std::env::var_os("CARGO_HOME").map_or(std::env::home_dir().unwrap().join(".cargo"), PathBuf::from);
    let toolchain = Path::new(bridge_adapter::BUILT_WITH.0).parent().unwrap().display();
    world.set("PATH", format!("{}/bin:{toolchain}:/usr/bin:/bin", world.root.display()));
    world.set("CARGO_HOME", cargo_home).set("CARGO_NET_OFFLINE", "true");
    world.set("CARGO_TARGET_DIR", Path::new(env!("CARGO_TARGET_TMPDIR")).join("authoring"));
    world
}

/// Returns both outputs of a script that must succeed. It has no time limit, since it may compile from cold.
#[track_caller]
pub fn follow(world: &World, script: &str) -> String {
    let output = world.program("/bin/sh").args(["-ec", &format!("exec 2>&1\n{script}")]).output().unwrap();
    let text = String::from_utf8_lossy(&output.stdout).into_owned();
    assert!(output.status.success(), "{script}\n{text}");
    text
}

/// A page's code blocks in one language.
pub fn blocks(page: &str, language: &str) -> Vec<String> {
    let fenced = page.split("```").skip(1).step_by(2);
    fenced.filter_map(|block| block.strip_prefix(language)?.strip_prefix('\n')).map(str::to_owned).collect()
}

#[test]
fn the_page_leads_from_nothing_to_a_signed_and_served_adapter() {
    require!(on_path("ssh-keygen").is_some(), "ssh-keygen");
    let mut world = with_rust();
    let page = fs::read_to_string(repository().join("docs/adapters.md")).unwrap();
    let (making, revoking) = page.split_once("\n## Revoke").unwrap();
    let said = follow(&world, &blocks(making, "sh").concat());
    for part in
        ["test result: ok. 2 passed", "no success before the final event", "mycli 0.1.0 is good", "I read 5 bytes."]
    {
        assert_has!(said, part);
    }

    let folder = world.workspace.join("mycli");
    let [recording, entry] = &blocks(making, "json")[..] else { panic!("the page has other JSON blocks") };
    world.write("mycli/recordings/from-the-page.jsonl", recording);
    assert_has!(follow(&world, "cd mycli; bridge-host adapter test"), "3 replayed");
    let entry: Value = serde_json::from_str(&entry.replace("/path/to", folder.to_str().unwrap())).unwrap();
    let arguments: Vec<_> = entry["args"].as_array().unwrap().iter().map(|word| word.as_str().unwrap()).collect();
    let client = world.set("MYCLI_BRIDGE_ENTRY", folder.join("fake-cli")).serve(&arguments);
    let result = client.call("ask_mycli", json!({"prompt": "Hi", "wait_seconds": 100})).ok();
    assert_eq!((&result["answer"], &result["session_id"]), (&json!("I read 2 bytes."), &json!("1")));

    assert_has!(follow(&world, &format!("cd mycli\n{}", blocks(revoking, "sh").concat())), "is revoked");
    assert_has!(world.run(&arguments).complaint(2), "is revoked");
}

#[test]
fn each_check_finds_its_fault() {
    let world = with_rust();
    world.run(&["adapter", "new", "faulty"]).ok();
    let edit = |file: &str, old: &str, new: &str| {
        let text = world.read(file).unwrap();
        assert_has!(text, old);
        world.write(file, text.replace(old, new));
    };
    let source = "faulty/src/lib.rs";
    edit(source, "request.tier != Tier::ReadOnly", "request.tier != Tier::ReadOnly || !request.confined");
    edit(source, "request.full_prompt()", "bridge_sdk::cut(&request.full_prompt(), 100_000)");
    edit(source, "match event[\"type\"].text()", "turn.complete(); match event[\"type\"].as_str().unwrap()");
    edit("faulty/recordings/signed-out.jsonl", "\"auth\"", "\"quota\"");
    follow(&world, "bridge-host adapter build faulty");

    let tested = world.run(&["adapter", "test", "faulty/faulty.wasm", "--recordings", "faulty/recordings"]);
    let faults = [
        r#"signed-out.jsonl: the failure is "auth" and should be "quota""#,
        "read-only, unconfined, a new session: the adapter planned the argument `--write`",
        "a prompt that is 1 MiB long: it is not refused, and does not reach the CLI intact",
        "answer.jsonl, cut off in line 3: the run succeeds without its final event",
        "answer.jsonl, damaged with seed",
    ];
    assert_eq!((tested.code, tested.stdout.lines().count()), (Some(1), faults.len()), "{tested:#?}");
    for (line, fault) in tested.stdout.lines().zip(faults) {
        assert!(line.starts_with("FAULT") && line.contains(fault), "{line}");
    }
    assert_has!(world.run(&["ask", "faulty/faulty.wasm", "hi"]).complaint(2), "unsigned");
}

#[test]
fn every_built_in_keeps_the_contract() {
    let world = World::new();
    world.config("limits.adapter_call_ms = 120_000");
    let mut failed = Vec::new();
    for (name, _) in bridge_adapter::BUILT_IN {
        let mut command = world.command(&["adapter", "test", name, "--recordings"]);
        // A thousand replays can outlast the usual patience on a busy machine.
        let tested = command.arg(repository().join("adapters").join(name).join("recordings")).output().unwrap();
        let said = String::from_utf8([tested.stdout, tested.stderr].concat()).unwrap();
        if !tested.status.success() || said.lines().filter(|line| line.starts_with("ok")).count() != 5 {
            failed.push(format!("{name}:\n{said}"));
        }
    }
    assert!(failed.is_empty(), "{}", failed.concat());
}

#[test]
fn a_wrong_step_is_named_with_its_fix() {
    let mut world = World::cold(Mode::best());
    world.write("taken/notes", "mine");
    world.write("broken/a.jsonl", "{\"recording\":1,\"expect\":{}}\nplain text\n{\"exit\":0}\n");
    for (arguments, complaint) in [
        ("new ../up", "is not a name"),
        ("new codex", "a built-in adapter has it"),
        ("new aws", "secret store"),
        ("new taken", "is not an empty folder"),
        ("build", "There is no adapter.toml"),
        ("test", "There is no adapter.toml"),
        ("test codex", "correct --recordings"),
        ("test codex --recordings broken", "a.jsonl: line 2 is not JSON"),
    ] {
        assert_has!(world.run(&format!("adapter {arguments}").split(' ').collect::<Vec<_>>()).complaint(2), complaint);
    }
    assert_eq!(world.workspace.read_dir().unwrap().count(), 2);

    world.run(&["adapter", "new", "mine", "--output", "crate"]).ok();
    assert_has!(world.sh("cd crate && ../../bin/bridge-host adapter test").stdout, "run `bridge-host adapter build`");
    let rustc = world.script(world.outside.join("rustc"), "#!/bin/sh\necho /no/such/target\n");
    let refused = world.set("RUSTC", rustc).run(&["adapter", "build", "crate"]);
    assert_has!(refused.complaint(1), "rustup target add wasm32-unknown-unknown");
}
