//! The audit log and its chain.

use crate::support::{Mode, World};
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;

fn log(world: &World) -> PathBuf {
    world.state().join("logs").read_dir().unwrap().map(|it| it.unwrap().path()).find(|it| it.is_file()).unwrap()
}

#[test]
fn a_line_says_who_ran_what_and_how_it_was_confined() {
    let mut world = World::new();
    world.set("OPENAI_API_KEY", "sk-a-dummy-value");
    let result = world.ask("raw$ begin; echo \"bad key $OPENAI_API_KEY\" >&2; exit 1", &[]);
    let line = &world.audit()[0];
    assert_eq!(
        (&line["runId"], &line["tier"], &line["confinement"]),
        (&result["run_id"], &result["tier"], &result["confinement"])
    );
    assert_eq!(line["adapter"]["digest"], world.run(&["adapter", "inspect", "codex", "--json"]).json()["digest"]);
    assert_eq!(line["program"], world.standin().to_str().unwrap());
    assert_eq!(line["stderr"], "bad key [OPENAI_API_KEY]\n");
    assert_eq!(world.sh(&format!("grep -r sk-a-dummy {}", world.state().display())).code, Some(1));
    let day = line["ts"].as_str().unwrap()[..10].replace('-', "");
    assert!(log(&world).ends_with(format!("codex-{day}.jsonl")));
    assert_eq!(world.sh(&format!("find {} -perm /077", world.state().display())).ok(), "");
    assert_eq!(log(&world).metadata().unwrap().mode() & 0o777, 0o600);
}

#[test]
fn verify_finds_every_edit_removal_and_reordering() {
    let world = World::new();
    (0..3).for_each(|number| drop(world.ask(&format!("prompt {number}"), &[])));
    let (file, whole) = (log(&world), world.read(log(&world)).unwrap());
    let lines: Vec<_> = whole.split_inclusive('\n').collect();
    assert_has!(world.run(&["audit", "verify"]).ok(), "ok, 3 lines");
    for (text, reason) in [
        (whole.replace("prompt 0", "prompt 9"), "breaks at line 2"),
        (whole.replace("prompt 2", "prompt 9"), "line 3 was changed"),
        (lines[1..].concat(), "breaks at line 1"),
        ([lines[0], lines[2]].concat(), "breaks at line 2"),
        ([lines[1], lines[0], lines[2]].concat(), "breaks at line 1"),
        (lines[..2].concat(), "2 of its 3 lines"),
        (String::new(), "0 of its 3 lines"),
        (whole.clone() + "{\"prompt\":\"forged\"}\n", "line 4 is not part of the chain"),
    ] {
        world.write(&file, text);
        let output = world.run(&["audit", "verify"]);
        assert_eq!(output.code, Some(1));
        assert_has!(output.stdout, reason);
    }
    // Later runs do not heal a cut.
    world.write(&file, lines[0]);
    world.ask("later", &[]);
    assert_has!(world.run(&["audit", "verify"]).stdout, "breaks at line 2");
    std::fs::remove_file(&file).unwrap();
    assert_has!(world.run(&["audit", "verify"]).stdout, "has been deleted");
}

#[test]
fn no_later_run_makes_a_cut_log_pass() {
    let cuts = ["sed -i 2d $log", "truncate -s -9 $log", "truncate -s 0 $log", "rm $log"];
    let with_the_head = [
        "sed -i 2d $log; rm $head",
        "sed -i 2d $log; echo x > $head",
        "truncate -s -9 $log; : > $head",
        ": > $log; : > $head",
    ];
    for cut in cuts.iter().chain(&with_the_head) {
        let world = World::new();
        (0..2).for_each(|_| drop(world.ask("before", &[])));
        let (file, folder) = (log(&world), world.state().join("logs"));
        world
            .sh(&format!(
                "cd {}; log={}; head=.heads/$log; {cut}",
                folder.display(),
                file.file_name().unwrap().display()
            ))
            .ok();
        for _ in 0..3 {
            assert_eq!(world.run(&["audit", "verify"]).code, Some(1), "{cut}");
            assert_eq!(world.ask("later", &[])["status"], "completed");
        }
    }
}

#[test]
fn the_chain_goes_on_after_another_bridges_lines_and_after_a_torn_line() {
    let world = World::new();
    let day = jiff::Timestamp::now().strftime("%Y%m%d").to_string();
    let file =
        world.write(world.state().join(format!("logs/codex-{day}.jsonl")), "{\"ts\":\"earlier\",\"prompt\":\"old\"}\n");
    world.ask("one", &[]);
    world.write(&file, world.read(&file).unwrap() + "{\"ts\":\"cut sh");
    world.ask("two", &[]);
    assert_has!(world.run(&["audit", "verify"]).ok(), "ok, 4 lines (2 not written by bridge-host)");
}

#[test]
fn if_the_log_cannot_be_written_nothing_runs() {
    let mut world = World::in_mode(Mode { root: false, ..Mode::best() });
    world.sh("mkdir -m 500 ../outside/shut; touch ../outside/file").ok();
    for folder in ["shut", "file"] {
        world.set("MCP_BRIDGE_LOG_DIR", world.outside.join(folder));
        let complaint = world.run(&["ask", "codex", "--tier=workspace-write", "$ touch ran"]).complaint(1);
        assert_has!(complaint, "cannot be written");
        assert_has!(complaint, "MCP_BRIDGE_LOG_DIR");
    }
    assert_eq!(world.read("ran"), None);
}

in_both_modes!(whatever_doctor_starts_is_audited_before_it_starts, a_cli_that_unpacks_itself_is_audited_too);

/// Each line's event and purpose. Every `exit` must follow its own `start`.
fn starts(lines: &[serde_json::Value]) -> Vec<&str> {
    for pair in lines.windows(2).filter(|pair| pair[0]["event"] == "start") {
        assert!(pair[1]["event"] == "exit" && pair[1]["startId"] == pair[0]["startId"], "{pair:#?}");
        assert_eq!((&pair[1]["exitCode"], &pair[1]["confinement"]["layers"][0]), (&0.into(), &"landlock".into()));
    }
    lines.iter().map(|line| line["purpose"].as_str().or(line["event"].as_str()).unwrap()).collect()
}

fn whatever_doctor_starts_is_audited_before_it_starts(mode: Mode) {
    let mut world = World::in_mode(mode);
    let report = world.run(&["doctor", "--adapter=codex"]).ok();
    for promise in ["The proxy reaches an allowed host", "It refuses any other"] {
        assert!(report.lines().any(|line| line.contains(promise) && line.ends_with(" holds")), "{report}");
    }
    let lines = world.audit();
    assert_eq!(starts(&lines), ["version", "exit", "probe", "exit"]);
    assert_eq!((&lines[0]["adapter"]["name"], &lines[0]["arguments"][0]), (&"codex".into(), &"--version".into()));
    assert_has!(lines[3]["refused"].to_string(), "--allow-host 127.0.0.1:");
    world.run(&["audit", "verify"]).ok();

    let in_the_way = world.write(world.outside.join("file"), "");
    let found = world.set("MCP_BRIDGE_LOG_DIR", in_the_way).run(&["doctor", "--adapter=codex", "--json"]).json();
    assert!(found["clis"][0]["version"].is_null(), "{found:#}");
    assert_has!(found["clis"][0]["problem"], "cannot be written");
}

fn a_cli_that_unpacks_itself_is_audited_too(mode: Mode) {
    let mut world = World::in_mode(mode);
    let cli = world.script(world.outside.join("copilot"), "#!/bin/sh\necho 1.0");
    world.set("COPILOT_BRIDGE_ENTRY", cli);
    for _ in 0..2 {
        world.run(&["ask", "copilot", "Hello."]);
    }
    assert_eq!(starts(&world.audit()), ["unpack", "exit", "run", "run"]);
}
