//! What a newer bridge-host has stored is refused by name, and left as it is.

use super::*;
use std::path::PathBuf;

const ID: &str = "20260101T120000Z-1a2b3c4d";
const NEWER: &str = "{\"version\":99,\"shape\":\"unknown\"}\n";

/// `file` is relative to the state folder.
#[track_caller]
fn assert_refused(world: &World, file: impl Into<PathBuf>, command: &[&str]) {
    let file = world.write(world.state().join(file.into()), NEWER);
    let output = world.run(command);
    assert_has!(output.stdout + &output.stderr, "has version 99 and this bridge-host reads");
    assert_eq!(world.read(&file).unwrap(), NEWER);
    std::fs::remove_file(file).unwrap();
}

#[test]
fn files_set_aside_snapshots_and_unfinished_applies() {
    let world = World::new();
    assert_refused(&world, format!("aside/{ID}/index.json"), &["runs", "restore", ID]);
    assert_refused(&world, format!("guard/{ID}.json"), &["runs", "list"]);
    assert_refused(&world, format!("unfinished/{ID}"), &["runs", "list"]);
}

#[test]
fn journals_and_private_copies() {
    let world = World::new();
    let wrote = id_of(&world.ask("$ echo a > a", &["--tier=workspace-write"]));
    assert_refused(&world, format!("journals/{wrote}/log"), &["runs", "undo", &wrote]);
    let copied = isolated(&world, "echo b > b", &[]);
    let session = format!("--session={}", copied["session_id"].as_str().unwrap());
    assert_refused(&world, format!("isolated/{}/start.json", id_of(&copied)), &["ask", "codex", &session, "$ true"]);
}

#[test]
fn the_aliases_of_as_claude() {
    let (world, session) = (World::new(), "0199aaaa-bbbb-4ccc-8ddd-eeeeffff0000");
    let command = ["as-claude", "--adapter=codex", "--resume", session, "$ true"];
    assert_refused(&world, format!("claude-sessions/{session}.json"), &command);
}

#[test]
fn the_record_of_an_unpacked_cli() {
    let mut world = World::new();
    let cli = world.script(world.outside.join("copilot"), "#!/bin/sh\necho 1.0");
    world.set("COPILOT_BRIDGE_ENTRY", cli).run(&["ask", "copilot", "Hello."]);
    let mut files = world.home.join(".cache/bridge-host/unpacked").read_dir().unwrap().map(|it| it.unwrap().path());
    assert_refused(&world, files.find(|it| it.extension().is_none()).unwrap(), &["ask", "copilot", "Hello."]);
}

#[test]
fn audit_logs_and_their_heads() {
    let world = World::new();
    world.answer("true");
    let head = world.state().join("logs/.heads").read_dir().unwrap().next().unwrap().unwrap();
    assert_refused(&world, head.path(), &["ask", "codex", "$ true"]);
    world.write(world.state().join("logs/other-20260101.jsonl"), "{\"v\":99,\"prev\":\"\"}\n");
    assert_has!(world.run(&["audit", "verify"]).stdout, "line 1 cannot be checked: it has version 99");
}

#[test]
fn a_config_of_ia_bridge_mcp_from_before_version_2_stops_reviews_alone() {
    let world = World::new();
    world.write(world.home.join(".bridge-ai/config.json"), r#"{"version": 1, "agents": {"codex": {}}}"#);
    assert_has!(world.run(&["second-opinion", "Look."]).complaint(2), "set `version` to 2");
    assert_eq!(world.answer("echo fine"), "fine");
}
