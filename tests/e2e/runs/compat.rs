//! `--compat codex-agy-bridge`.

use super::*;

const COMPAT: &str = "--compat=codex-agy-bridge";

fn world() -> World {
    let mut world = World::new();
    agy::install(&mut world, "AGY_CMD");
    world
}

fn task(world: &World, script: &str) -> Value {
    json!({"prompt": format!("<<{script}>>"), "workspace": world.workspace, "visible_terminal": false})
}

fn by_id(record: &Value) -> Value {
    json!({"run_id": record["run_id"]})
}

fn ended(client: &Client, record: &Value) -> Value {
    until("the run's end", || !client.call("agy_status", by_id(record)).ok()["finished_at"].is_null());
    client.call("agy_result", by_id(record)).ok()
}

#[track_caller]
fn assert_keys(object: &Value, expected: &str) {
    let mut keys: Vec<_> = object.as_object().unwrap().keys().map(String::as_str).collect();
    let mut expected: Vec<_> = expected.split_whitespace().collect();
    keys.sort_unstable();
    expected.sort_unstable();
    assert_eq!(keys, expected);
}

const RECORD: &str = "run_id status created_at updated_at workspace prompt_preview timeout_seconds
    requested_conversation_id previous_conversation_id conversation_id dangerously_skip_permissions model goal_id
    target_name visible_terminal tmux_session runner_pid agy_pid result error launched_at started_at finished_at
    return_code";

#[test]
fn it_serves_the_ten_tools_with_their_parameters() {
    let options = "prompt timeout_seconds dangerously_skip_permissions visible_terminal";
    let expected = [
        ("agy_start", format!("{options} workspace model")),
        ("agy_continue", format!("{options} workspace model conversation_id")),
        ("agy_status", "run_id compact".into()),
        ("agy_transcript", "run_id after_step limit include_content max_content_chars".into()),
        ("agy_result", "run_id".into()),
        ("agy_cancel", "run_id".into()),
        ("agy_goal_create", "objective workspace max_parallel model".into()),
        ("agy_goal_target_start", format!("{options} goal_id target_name")),
        ("agy_goal_status", "goal_id".into()),
        ("agy_target_open_terminal", "run_id".into()),
    ];
    let tools = world().serve(&[COMPAT]).tools();
    assert_eq!(tools.len(), expected.len());
    for (tool, (name, parameters)) in tools.iter().zip(expected) {
        assert_eq!(tool["name"], name);
        assert_keys(&tool["inputSchema"]["properties"], &parameters);
    }
}

#[test]
fn a_run_is_started_followed_and_continued() {
    let world = world();
    let client = world.serve(&[COMPAT]);
    let script = format!("tool run_command ls files; trouble rate limit; {}; last one; result one", gate(&world, "go"));
    let record = client.call("agy_start", task(&world, &script)).ok();
    assert_keys(&record, RECORD);
    assert_eq!((&record["timeout_seconds"], &record["result"]), (&json!(900), &Value::Null));
    assert_eq!(client.call("agy_start", task(&world, &script)).ok()["run_id"], record["run_id"]);
    let status = eventually("the rate limit", || {
        Some(client.call("agy_status", by_id(&record)).ok()).filter(|it| it["latest_step"]["type"] == "ERROR_MESSAGE")
    });
    assert_keys(
        &status,
        "run_id status conversation_id error created_at updated_at finished_at latest_step provider_health",
    );
    assert_eq!(status["provider_health"], json!({"status": "rate_limited"}));
    assert_eq!(status["latest_step"]["error_summary"], "rate limit");

    world.write("go", "");
    let first = ended(&client, &record);
    assert_keys(&first, "run_id status conversation_id result error");
    assert_eq!((&first["status"], &first["result"]), (&json!("completed"), &json!("one")));
    let full = client.call("agy_status", merged(by_id(&record), json!({"compact": false}))).ok();
    assert_keys(&full, &format!("{RECORD} paths"));
    assert_keys(&full["paths"], "run_directory bridge_log agy_log stdout stderr transcript");
    assert_eq!((&full["result"], &full["return_code"]), (&json!("one"), &json!(0)));

    let steps = |more| client.call("agy_transcript", merged(by_id(&record), more)).ok()["steps"].clone();
    let brief = steps(json!({"limit": 0}));
    assert_keys(&brief[0], "step_index source type status created_at tools");
    assert_eq!((brief.as_array().unwrap().len(), &brief[0]["tools"]), (1, &json!(["run_command"])));
    assert_eq!(steps(json!({"include_content": true}))[0]["tool_calls"][0]["name"], "run_command");
    assert_eq!(
        steps(json!({"after_step": 0, "include_content": true, "max_content_chars": 2}))[0]["content"],
        "fi… [cut]"
    );

    let more =
        json!({"conversation_id": first["conversation_id"], "model": "m1", "dangerously_skip_permissions": true});
    let second = ended(&client, &client.call("agy_continue", merged(task(&world, "result $ARGS"), more)).ok());
    assert_eq!(second["conversation_id"], first["conversation_id"]);
    assert_has!(second["result"], "--model m1");
    assert_has!(second["result"], "--dangerously-skip-permissions");
    assert_eq!(client.call("agy_result", by_id(&record)).ok(), first, "an old run's result stays its own");

    let silent = merged(task(&world, "true"), json!({"conversation_id": first["conversation_id"]}));
    let silent = ended(&client, &client.call("agy_continue", silent).ok());
    assert_eq!((&silent["status"], &silent["result"]), (&json!("failed"), &Value::Null));
}

#[test]
fn agy_is_jailed_in_the_operators_workspaces_and_keeps_its_approvals() {
    let world = world();
    let (inner, outside) = (world.write("inner/file", "").with_file_name(""), world.outside.join("x"));
    std::os::unix::fs::symlink(&world.outside, world.workspace.join("link")).unwrap();
    let client = world.serve(&[COMPAT]);
    let place = |folder| merged(task(&world, &format!("touch made {}; result $ARGS", outside.display())), folder);
    let result = ended(&client, &client.call("agy_start", place(json!({"workspace": inner}))).ok());
    assert!(!result["result"].as_str().unwrap().contains("--dangerously") && !outside.exists(), "{result:#}");
    assert!(world.read("inner/made").is_some());
    world.sh(&format!("touch {}", outside.display())).ok();

    for (arguments, kind) in [
        (json!({"workspace": world.outside}), "denied"),
        (json!({"workspace": world.workspace.join("link")}), "denied"),
        (json!({"workspace": world.workspace.join("missing")}), "invalid_input"),
        (json!({"workspace": "inner"}), "invalid_input"),
        (json!({"timeout_seconds": 9}), "invalid_input"),
        (json!({"timeout_seconds": 86_401}), "invalid_input"),
        (json!({"prompt": " "}), "invalid_input"),
    ] {
        client.call("agy_start", place(arguments)).error(kind);
    }
    client.call("agy_continue", place(json!({"conversation_id": "../x"}))).error("invalid_input");
    let moved = client.call("agy_continue", place(json!({"conversation_id": result["conversation_id"]})));
    assert_has!(moved.error("denied"), "another workspace");
    assert_eq!(world.audit().iter().filter(|line| line["event"] == "refused").count(), 9);
    client.call("agy_goal_create", json!({"objective": "x", "workspace": world.outside})).error("denied");
    assert_has!(client.call("agy_target_open_terminal", by_id(&result)).error("invalid_input"), "headless");
}

#[test]
fn a_goal_gives_its_targets_its_workspace_model_and_objective() {
    let world = world();
    let inner = world.write("inner/file", "").with_file_name("").canonicalize().unwrap();
    let client = world.serve(&[COMPAT]);
    let goal = client.call("agy_goal_create", json!({"objective": "AIM-1", "workspace": inner, "model": "m2"})).ok();
    assert_keys(&goal, "goal_id objective workspace model max_parallel targets created_at updated_at");
    assert_eq!(goal["max_parallel"], 2);
    let by_goal = json!({"goal_id": goal["goal_id"]});
    let target = |name: &str, script: &str| {
        let more = json!({"target_name": name, "prompt": format!("<<{script}>>"), "visible_terminal": false});
        client.call("agy_goal_target_start", merged(by_goal.clone(), more)).ok()
    };
    let status = || client.call("agy_goal_status", by_goal.clone()).ok();
    assert_eq!(status()["status"], "pending");
    let result = ended(&client, &target("a", "result $(echo $LINE | grep -o 'AIM-[0-9]') $PWD $ARGS"));
    assert_has!(result["result"], format!("AIM-1 {} ", inner.display()));
    assert_has!(result["result"], "--model m2");
    assert_eq!(status()["status"], "completed");
    assert_keys(&status()["targets"]["a"], "run_id status conversation_id error");

    let slow = target("b", "trap '' TERM; reply busy; sleep 1000");
    until("its reply", || client.call("agy_result", by_id(&slow)).ok()["result"] == "busy");
    assert_eq!(status()["status"], "running");
    let asked = client.call("agy_cancel", by_id(&slow)).ok();
    assert!(asked["status"] == "cancel_requested" || asked["status"] == "canceled", "{asked:#}");
    assert_eq!((&ended(&client, &slow)["status"], &status()["status"]), (&json!("canceled"), &json!("canceled")));
    assert_eq!(client.call("agy_cancel", by_id(&result)).ok()["status"], "completed");
}

#[test]
fn its_variables_are_obeyed() {
    let mut world = world();
    let (state, root) = (world.root.join("old-state"), world.home.join("agy-root"));
    world.write(root.join("settings.json"), "a");
    world.set("AGY_BRIDGE_STATE_DIR", &state).set("AGY_BRIDGE_AGY_ROOT", &root);
    world.set("AGY_BRIDGE_MAX_PARALLEL", "1").set("AGY_BRIDGE_COMPLETION_STABILITY_SECONDS", "0.1");
    let client = world.serve(&[COMPAT]);
    let script =
        format!("reply $(cat ~/.gemini/antigravity-cli/settings.json); {}; last b; sleep 1000", gate(&world, "go"));
    let first = client.call("agy_start", task(&world, &script)).ok();
    let second = client.call("agy_start", task(&world, "result c")).ok();
    until("the first reply", || client.call("agy_result", by_id(&first)).ok()["result"] == "a");
    let waiting = client.call("agy_transcript", by_id(&second)).ok();
    assert_eq!((&waiting["conversation_id"], &waiting["steps"]), (&Value::Null, &json!([])));
    assert!(waiting["message"].is_string());
    world.write("go", "");
    assert_eq!(ended(&client, &second)["result"], "c");
    assert_eq!(ended(&client, &first)["result"], "b");
    assert!(state.join("state.db").exists() && !world.state().exists());

    world.set("AGY_BRIDGE_MAX_PARALLEL", "many");
    assert_has!(world.run(&[COMPAT]).complaint(2), "AGY_BRIDGE_MAX_PARALLEL");
}

#[test]
fn agy_is_found_in_the_local_bin_folder() {
    let mut world = world();
    world.env.remove("AGY_CMD");
    world.sh("mkdir -p ~/.local/bin && mv ../bin/agy ~/.local/bin").ok();
    let client = world.serve(&[COMPAT]);
    assert_eq!(ended(&client, &client.call("agy_start", task(&world, "result here")).ok())["result"], "here");
}

#[test]
fn a_run_is_visible_unless_told_otherwise() {
    require!(on_path("tmux").is_some(), "tmux");
    let mut world = world();
    terminal::private_tmux(&mut world);
    let client = world.serve(&[COMPAT]);
    let visible = merged(task(&world, "reply on''screen; sleep 1000"), json!({"visible_terminal": null}));
    let record = client.call("agy_start", visible).ok();
    terminal::until_shown(&world, record["tmux_session"].as_str().unwrap(), "onscreen");
    let view = client.call("agy_target_open_terminal", by_id(&record)).ok();
    assert_eq!((&view["tmux_session"], &view["opened"]), (&record["tmux_session"], &json!(false)));
}
