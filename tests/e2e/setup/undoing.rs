//! `uninstall`.

use super::{ALL, CODEX, CURSOR, OURS, RECORD, entry, machine, put, setup, snapshot, text, toml_of};
use crate::support::World;
use serde_json::json;
use std::fs;

#[test]
fn a_home_is_as_it_was_after_several_setups() {
    let world = machine();
    let before = snapshot(&world);
    assert_has!(world.run(&["uninstall"]).ok(), "Nothing to change.");
    setup(&world, &[ALL]).ok();
    setup(&world, &["--agents=codex", "--network=none", "--pre-approve"]).ok();
    let set_up = snapshot(&world);
    assert_has!(world.run(&["uninstall", "--dry-run"]).ok(), "hermes: remove bridge-host from ~/.hermes/config.yaml");
    assert_eq!(snapshot(&world), set_up);
    world.run(&["uninstall"]).ok();
    assert_eq!(snapshot(&world), before);
}

#[test]
fn reviews_runs_and_logs_stay() {
    let world = World::new();
    setup(&world, &[ALL]).ok();
    put(&world, ".bridge-ai/opinions/one.md", "a review");
    let run = world.jailed("true");
    world.run(&["uninstall"]).ok();
    assert_eq!(text(&world, ".bridge-ai/opinions/one.md"), "a review");
    assert_has!(world.run(&["runs", "list"]).ok(), run["run_id"].as_str().unwrap());
    assert_eq!(world.audit().len(), 1);
    assert!(!world.home.join(RECORD).exists());
}

#[test]
fn what_the_user_did_before_and_since_stays() {
    let world = machine();
    world.config("adapter = 'pi' # before\npath = '~/before'\n");
    setup(&world, &["--clients=codex,cursor", "--agents=codex", "--forum-defaults=codex,codex,codex"]).ok();
    assert_has!(text(&world, OURS), "adapter = [\"codex\"] # before\npath = [\"~/before\", ");
    let ours = text(&world, OURS).replace("agent_b = \"codex\"", "agent_b = \"pi\"");
    put(&world, OURS, ours.replace("\"~/before\"", "\"~/before\", \"~/since\""));
    let codex =
        format!("# above\n{}\n# below\n[tui]\nx = 1\n\n[mcp_servers.bridge-host.env]\nA = 'b'\n", text(&world, CODEX));
    put(&world, CODEX, codex);
    put(&world, CURSOR, r#"{"mcpServers": {"bridge-host": {"command": "my-wrapper"}}}"#);
    fs::remove_file(world.home.join(".local/bin/forum")).unwrap();
    put(&world, ".local/bin/forum", "mine");

    assert_has!(world.run(&["uninstall"]).ok(), "You have changed review.agent_b");
    let left = json!({"adapter": "pi", "path": ["~/before", "~/since"], "review": {"agent_b": "pi"}});
    assert_eq!(toml_of(&world, OURS), left);
    assert_eq!(text(&world, CODEX), "# above\n\n# below\n[tui]\nx = 1\n");
    assert_eq!(entry(&world, CURSOR)["command"], "my-wrapper");
    assert_eq!(text(&world, ".local/bin/forum"), "mine");
    assert!(!world.home.join(".local/bin/second-opinion").is_symlink());
}

#[test]
fn a_broken_file_is_left_for_another_try() {
    let world = machine();
    let before = snapshot(&world);
    setup(&world, &["--clients=codex,cursor"]).ok();
    let good = text(&world, CURSOR);
    put(&world, CURSOR, format!("oops {good}"));
    assert_has!(world.run(&["uninstall"]).complaint(1), "mcp.json: line 1: ");
    assert!(!world.home.join(CODEX).exists());
    put(&world, CURSOR, good);
    world.run(&["uninstall"]).ok();
    assert_eq!(snapshot(&world), before);
}

#[test]
fn a_newer_or_damaged_record_stops_both_commands() {
    let world = machine();
    setup(&world, &["--clients=cursor"]).ok();
    let newer = text(&world, RECORD).replacen("\"version\":1", "\"version\":2", 1);
    for (record, cause) in [(newer.as_str(), "upgrade bridge-host"), ("{\"vers", "Cannot read setup's record")] {
        put(&world, RECORD, record);
        let before = snapshot(&world);
        assert_has!(world.run(&["uninstall"]).complaint(2), cause);
        assert_has!(setup(&world, &[ALL]).complaint(2), cause);
        assert_eq!(snapshot(&world), before);
    }
}

#[test]
fn setups_at_the_same_time_lose_nothing() {
    let world = &machine();
    let before = snapshot(world);
    std::thread::scope(|scope| {
        for client in ["codex", "cursor", "hermes", "grok"] {
            scope.spawn(move || setup(world, &["--clients", client]).ok());
        }
    });
    world.run(&["uninstall"]).ok();
    assert_eq!(snapshot(world), before);
}
