//! `--compat ia-bridge-mcp`.

use super::*;

fn call(client: &Client, tool: &str, arguments: Value) -> Value {
    let reply = client.call(tool, arguments);
    assert!(!reply.is_error && reply.text.starts_with("{\n  \"ok\""), "{reply:#?}");
    serde_json::from_str(&reply.text).unwrap()
}

#[track_caller]
fn has_keys(value: &Value, keys: &str) {
    keys.split(' ').for_each(|key| assert!(value.get(key).is_some(), "no {key} in {value:#}"));
}

#[test]
fn a_forum_is_a_job_that_another_server_can_follow() {
    let world = world();
    world.write("app/a.txt", "");
    let client = world.serve(&["--compat=ia-bridge-mcp"]);
    let names = "ia_bridge_run single_opinion_run ia_bridge_job_status ia_bridge_job_result ia_bridge_list_sessions ia_bridge_read_file";
    assert_eq!(client.tool_names().join(" "), names);
    let log_dir = world.home.join(".bridge-ai/mine");
    let arguments = json!({"task": "Decide.", "agent_a": "cedar", "mode": "async", "cwd": "app", "log_dir": log_dir});
    let job = call(&client, "ia_bridge_run", arguments);
    has_keys(&job, "ok background job_id mode status pid log_dir message");
    let parts: Vec<_> = job["job_id"].as_str().unwrap().split('-').collect();
    assert_eq!((parts[0], parts[1].len(), parts[2].len(), &job["log_dir"]), ("bridge", 13, 8, &json!(log_dir)));

    drop(client);
    let (client, id) = (world.serve(&["--compat=ia-bridge-mcp"]), json!({"job_id": job["job_id"]}));
    let result = eventually("the job", || {
        Some(call(&client, "ia_bridge_job_result", id.clone())).filter(|it| it["ready"] == true)
    });
    let status = call(&client, "ia_bridge_job_status", id);
    has_keys(
        &status,
        "tool_name mode pid signal error created_at started_at finished_at log_dir session_dir result_path",
    );
    has_keys(&result, "cwd output_path stdout_log stderr_log stdout_excerpt stderr_excerpt");
    assert_eq!((&status["status"], &status["exit_code"]), (&json!("succeeded"), &json!(0)));
    assert_eq!(result["output_content"], text(result["result_path"].as_str().unwrap()));
    assert_eq!(result["cwd"], json!(world.workspace.join("app")));

    let listed = call(&client, "ia_bridge_list_sessions", json!({"log_dir": log_dir, "limit": "many"}));
    assert_eq!(json!(log_dir.join(listed["sessions"][0].as_str().unwrap())), status["session_dir"]);
    assert_eq!(call(&client, "ia_bridge_list_sessions", json!({}))["sessions"], json!([]));
    let file =
        call(&client, "ia_bridge_read_file", json!({"session_dir": status["session_dir"], "file_name": REPLIES[0]}));
    assert_has!(file["content"], "agent-id: cedar");
}

#[test]
fn a_sync_opinion_returns_paths_and_a_failure_is_no_success() {
    let world = world();
    cue(&world, "alder", 0, "yes | head -n 6000");
    cue(&world, "birch", 0, "exit 1");
    let client = world.serve(&["--compat=ia-bridge-mcp"]);
    let done = call(&client, "single_opinion_run", json!({"task": "Review.", "mode": "sync"}));
    has_keys(&done, "stdout stderr exit_code command job_id output_path result_path session_dir message");
    assert_eq!((&done["ok"], &done["mode"], &done["status"]), (&json!(true), &json!("sync"), &json!("succeeded")));
    let path = Path::new(done["output_path"].as_str().unwrap());
    assert_has!(done["stdout"], format!("Second opinion saved to: {}", path.display()));
    let file = json!({"session_dir": path.parent(), "file_name": path.file_name().unwrap().to_str()});
    assert_has!(
        call(&client, "ia_bridge_read_file", file)["content"],
        format!("[cut: {} more", text(path).len() - 8000)
    );

    let failed = call(&client, "single_opinion_run", json!({"task": "Review.", "mode": "sync", "reviewer": "birch"}));
    assert_eq!(
        (&failed["ok"], &failed["status"], &failed["result_path"]),
        (&json!(false), &json!("failed"), &json!(null))
    );
    for (tool, arguments, code) in [
        ("single_opinion_run", json!({"task": "x", "cwd": world.outside}), 2),
        ("single_opinion_run", json!({"task": "x", "log_dir": world.outside}), 2),
        ("single_opinion_run", json!({"task": "x", "log_dir": "config.json"}), 2),
        ("ia_bridge_run", json!({}), 2),
        ("ia_bridge_job_status", json!({"job_id": "../../state"}), 1),
        ("ia_bridge_job_result", json!({"job_id": "bridge-1700000000000-0123abcd"}), 1),
    ] {
        let refused = call(&client, tool, arguments);
        assert_eq!((&refused["ok"], &refused["exit_code"]), (&json!(false), &json!(code)), "{refused}");
    }
}

#[test]
fn a_link_in_a_reviews_place_is_not_followed() {
    let world = world();
    let client = world.serve(&["--compat=ia-bridge-mcp"]);
    let done = call(&client, "single_opinion_run", json!({"task": "Review.", "mode": "sync"}));
    let (page, secret) = (done["output_path"].as_str().unwrap(), world.write(world.outside.join("secret"), "hunter2"));
    world.sh(&format!("ln -sf {} {page}", secret.display())).ok();
    assert_has!(call(&client, "ia_bridge_job_result", json!({"job_id": done["job_id"]}))["output_content"], "round 0");
}
