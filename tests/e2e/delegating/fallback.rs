//! When a task goes to the next agent, and what that one finds.

use super::{column, id, with_agents};
use crate::support::{Mode, until};
use serde_json::json;

const SPENT: &str =
    "echo half > a.txt; echo half > half.txt; echo 'Error: quota exceeded. Try again in 3 hours.' >&2; exit 1";
const GOOD: &str = "cat a.txt; ls; echo \"$1\" > done.txt";

in_both_modes!(the_next_agent_starts_from_the_users_files_and_not_from_half_done_work);

fn the_next_agent_starts_from_the_users_files_and_not_from_half_done_work(mode: Mode) {
    let spent = format!("touch started; until [ -e mine.txt ]; do sleep 0.05; done; {SPENT}");
    let agents = [
        ("spent", &*spent),
        ("limited", "echo '429 Too Many Requests' >&2; exit 1"),
        ("out", "echo 'Not logged in' >&2; exit 1"),
        ("gone", ""),
        ("good", GOOD),
    ];
    let world = with_agents(mode, "", &agents);
    std::fs::remove_file(world.root.join("bin/gone")).unwrap();
    let client = world.serve(&["--tools=agent,runs"]);
    let call =
        json!({"agent": "spent", "prompt": "task", "fallback": ["limited", "out", "gone", "good"], "wait_seconds": 0});
    let started = client.call("ask", call).ok();
    until("the first agent", || world.read("started").is_some());
    world.sh("echo mine > mine.txt").ok();
    client.call("run_wait", json!({"run_ids": [id(&started)], "wait_seconds": 100})).ok();

    let reply = client.call("run_result", json!({"run_id": id(&started)}));
    assert!(reply.text.starts_with("one\ntwo\nthree\na.txt\nmine.txt\n\n[spent was passed over (quota)"), "{reply:#?}");
    let result = reply.ok();
    let kinds = column(&column(&result["attempts"], "error"), "kind");
    assert_eq!(
        (&result["agent"], kinds),
        (&json!("good"), json!(["quota", "rate_limit", "auth", "cli_missing", null]))
    );
    assert_eq!(
        (&result["attempts"][0]["undone"], column(&result["changed_files"], "path")),
        (&json!(true), json!(["done.txt"]))
    );
    let lines = world.audit();
    let attempts = Vec::from_iter(lines.iter().filter(|line| line["partOf"] == id(&result)));
    assert!(attempts.len() == 4 && attempts.iter().all(|line| line["prompt"] == "task"), "{lines:#?}");

    assert_has!(client.call("run_diff", json!({"run_id": id(&result)})).text, "+task");
    client.call("run_undo", json!({"run_id": id(&result)})).ok();
    assert_eq!((world.read("done.txt"), world.read("mine.txt")), (None, Some("mine\n".into())));
}

#[test]
fn a_task_that_failed_on_its_merits_stays_failed() {
    let world = with_agents(Mode::best(), "fallback = 'good'", &[("bad", "echo \"$1\" >&2; exit 1"), ("good", GOOD)]);
    for complaint in [
        "FAILED tests/api.py::test_quota_exceeded - assert 1 == 2",
        "error: src/authentication.py:12: invalid syntax",
        "I could not fix the quota handler.",
    ] {
        let result = world.run(&["ask", "bad", complaint, "--json"]).json();
        let seen = (&result["error"]["kind"], column(&result["attempts"], "agent"));
        assert_eq!(seen, (&json!("cli_failed"), json!(["bad"])), "{complaint}");
    }
}

#[test]
fn a_commit_of_half_the_work_stops_the_fallback() {
    let spent = "echo half > a.txt; git commit -qam half; echo 'quota exceeded' >&2; exit 1";
    let world = with_agents(Mode::best(), "allow_commits = true", &[("spent", spent), ("good", GOOD)]);
    assert_has!(world.run(&["ask", "spent", "task", "--fallback=good"]).stderr, "it has made a commit");
    assert_eq!((world.read("a.txt"), world.read("done.txt")), (Some("half\n".into()), None));
}

#[test]
fn a_spent_quota_is_remembered_until_it_resets() {
    let world = with_agents(Mode::best(), "fallback = ['good']", &[("spent", SPENT), ("good", GOOD)]);
    let first_attempt = |flags: &[&str]| {
        world.run(&[&["ask", "spent", "task", "--json"], flags].concat()).json()["attempts"][0].clone()
    };
    assert_eq!(first_attempt(&["--isolate"])["undone"], true);
    world.run(&["runs", "apply", "last"]).ok();
    assert!(!world.run(&["runs", "show", "last"]).ok().contains("apply with"));
    assert_eq!((world.read("done.txt"), world.read("half.txt")), (Some("task\n".into()), None));

    let skipped = first_attempt(&[]);
    assert!(skipped["skipped"] == true && skipped["run_id"].is_null(), "{skipped:#}");
    let file = world.state().join("quotas").read_dir().unwrap().next().unwrap().unwrap().path();
    let until =
        serde_json::from_str::<serde_json::Value>(&world.read(&file).unwrap()).unwrap()["until"].as_i64().unwrap();
    assert_eq!((until - jiff::Timestamp::now().as_second() + 1800) / 3600, 3);
    world.write(&file, r#"{"version": 1, "until": 1}"#);
    assert!(first_attempt(&[])["run_id"].is_string());

    let alone = world.run(&["ask", "spent", "task", "--json", "--fallback="]).json();
    assert!(alone["error"]["kind"] == "quota" && alone["attempts"].is_null(), "{alone:#}");

    let newer = r#"{"version": 2}"#;
    world.write(&file, newer);
    let refused = world.run(&["ask", "spent", "task", "--json", "--fallback=good"]).json();
    assert_has!(refused["error"]["message"].as_str().unwrap(), &format!("{}: it has version 2", file.display()));
    world.run(&["ask", "spent", "task", "--fallback="]);
    assert_eq!(world.read(&file).unwrap(), newer);
}

#[test]
fn edits_that_cannot_be_taken_back_stop_the_fallback() {
    let spent =
        "echo half > a.txt; touch started; until [ -e go ]; do sleep 0.05; done; echo 'quota exceeded' >&2; exit 1";
    let world = with_agents(Mode::best(), "", &[("spent", spent), ("good", GOOD)]);
    let run = world.run(&["ask", "spent", "task", "--fallback=good", "--detach"]).ok();
    let journal = || world.sh(&format!("cat {}/journals/*/log", world.state().display())).stdout;
    until("the journal to have both changes", || journal().matches("\"after\"").count() == 2);
    world.sh("echo mine > a.txt; touch go").ok();
    assert_has!(world.run(&["runs", "watch", &run]).stdout, "No other agent got the task");
    assert_eq!((world.read("a.txt"), world.read("done.txt")), (Some("mine\n".into()), None));
}

#[test]
fn a_fallback_gets_no_other_provider_workspace_or_tier_than_was_served() {
    let agents = [("spent", "echo 'quota exceeded' >&2; exit 1"), ("good", "touch done.txt; echo tried")];
    let world = with_agents(Mode::best(), "fallback = ['good']", &agents);
    let call = |flags: &[&str], call| world.serve(flags).call("ask_spent", call);
    let only_one = ["--adapter=spent"];
    assert_has!(
        call(&only_one, json!({"prompt": "x", "fallback": ["good"]})).error("invalid_input"),
        "no adapter `good`"
    );
    call(&only_one, json!({"prompt": "x"})).error("quota");
    let lowered = call(&[], json!({"prompt": "x", "tier": "read-only"})).ok();
    assert_eq!(
        (&lowered["answer"], &lowered["tier"], world.read("done.txt")),
        (&json!("tried"), &json!("read-only"), None)
    );

    let config = world.home.join(".config/bridge-host/config.toml");
    world.write(
        &config,
        format!("{}[adapters.good]\nworkspace = '{}'\n", world.read(&config).unwrap(), world.outside.display()),
    );
    assert_has!(call(&[], json!({"prompt": "x", "fallback": ["good"]})).error("denied"), "another workspace");
}
