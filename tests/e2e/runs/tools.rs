//! `wait_seconds` and the `runs` tools.

use super::*;

#[test]
fn a_call_that_outwaits_its_patience_returns_a_run_to_follow() {
    let world = World::new();
    let client = world.serve(&[]);
    let reply = client.call("ask_codex", json!({"prompt": gated(&world, "go"), "wait_seconds": 0.2}));
    assert_has!(reply.text, "Call run_wait");
    let id = id_of(&reply.ok());

    let compact = at_work(&client, &id);
    assert_eq!((&compact["status"], &compact["latest_step"]["kind"]), (&json!("running"), &json!("text")));
    assert!(compact["latest_step"].get("content").is_none() && compact.get("prompt_preview").is_none());
    let full = client.call("run_status", json!({"run_id": id, "compact": false})).ok();
    assert_eq!((&full["tier"], &full["workspace"]), (&json!("read-only"), &json!(world.workspace)));
    assert_eq!(client.call("run_result", json!({"run_id": id})).ok()["answer"], "before");
    assert_eq!(client.call("run_wait", json!({"run_ids": [id], "wait_seconds": 0})).ok()["done"], false);
    assert!(audited(&world, &id).is_empty());

    world.write("go", "");
    assert_eq!(completed(&client, &id)["answer"], "after");
    assert_eq!(world.audit().len(), 1, "tools that only read leave no line");
}

#[test]
fn a_run_outlasts_the_server_that_started_it() {
    let world = World::new();
    let first = world.serve(&[]);
    let _waiting = first.begin("ask_codex", json!({"prompt": gated(&world, "go")}));
    let id = eventually("the run", || first.call("run_list", json!({})).ok()["runs"].get(0).map(id_of));
    at_work(&first, &id);
    assert_eq!(first.close(), Some(0));
    world.write("go", "");
    assert_eq!(completed(&world.serve(&[]), &id)["answer"], "after");
}

#[test]
fn waiting_for_any_returns_with_the_first_and_for_all_with_the_last() {
    let world = World::new();
    let client = world.serve(&[]);
    let ids = ["one", "two"].map(|name| start(&client, &gated(&world, name), json!({})));
    world.write("two", "");
    let any = client.call("run_wait", json!({"run_ids": ids, "until": "any", "wait_seconds": 110})).ok();
    assert_eq!((&any["done"], &any["runs"][1]["status"]), (&json!(true), &json!("completed")));
    assert!(any["runs"][0]["finished_at"].is_null());
    assert_eq!(client.call("run_wait", json!({"run_ids": ids, "wait_seconds": 0.1})).ok()["done"], false);
    world.write("one", "");
    let all = client.call("run_wait", json!({"run_ids": ids, "wait_seconds": 110})).ok();
    assert_eq!((&all["done"], &all["runs"][0]["status"]), (&json!(true), &json!("completed")));
    assert_has!(client.call("run_wait", json!({"run_ids": []})).error("invalid_input"), "between 1 and 200");
}

#[test]
fn cancel_keeps_the_output_and_never_changes_a_final_state() {
    let world = World::new();
    let client = world.serve(&[]);
    let id = start(&client, &gated(&world, "never"), json!({}));
    at_work(&client, &id);
    client.call("run_cancel", json!({"run_id": id})).ok();
    let result = finished(&client, &id);
    assert_eq!((&result["status"], &result["answer"]), (&json!("canceled"), &json!("before")));
    assert_eq!(world.strays(), []);

    let done = id_of(&completed(&client, &start(&client, "$ true", json!({}))));
    assert_eq!(client.call("run_cancel", json!({"run_id": done})).ok()["status"], "completed");
    let listed = |filter| client.call("run_list", filter).ok()["runs"].as_array().unwrap().iter().map(id_of).collect();
    let [all, canceled, newest]: [Vec<_>; 3] =
        [json!({}), json!({"status": "canceled"}), json!({"limit": 1})].map(listed);
    assert_eq!((all, canceled, newest), (vec![done.clone(), id.clone()], vec![id], vec![done]));
}

#[test]
fn a_long_answer_comes_in_pages_that_split_no_character() {
    let world = World::new();
    let text = "aé€😀".repeat(9001);
    world.write("long", format!("x{text}"));
    let client = world.serve(&[]);
    let mut page = completed(&client, &start(&client, "$ cat long", json!({})));
    let (id, mut whole) = (id_of(&page), String::new());
    loop {
        let part = page["answer"].as_str().unwrap();
        assert!(part.len() <= 32_000);
        whole += part;
        let Some(offset) = page["next_offset"].as_u64() else { break };
        page = client.call("run_result", json!({"run_id": id, "offset": offset})).ok();
    }
    assert_eq!(whole, format!("x{text}"));
    for offset in [3, 1_000_000] {
        let refusal = client.call("run_result", json!({"run_id": id, "offset": offset})).error("invalid_input");
        assert_has!(refusal, "use a next_offset");
    }
}

/// A prompt for `count` messages, each its number and `padding` zeros.
fn messages(count: u32, padding: u32) -> String {
    let event = r#"{"type":"item.completed","item":{"type":"agent_message","text":"%s %s"}}\n"#;
    format!("raw$ begin; pad=$(printf %0{padding}d 0); for n in $(seq {count}); do printf '{event}' $n $pad; done; end")
}

#[test]
fn a_transcript_pages_forward_in_bounded_pieces_and_skips_nothing() {
    let world = World::new();
    let client = world.serve(&[]);
    let id = id_of(&completed(&client, &start(&client, &messages(250, 3000), json!({}))));
    let page = |more| client.call("run_transcript", merged(json!({"run_id": id}), more));
    let bare = page(json!({"limit": 1000})).ok();
    assert_eq!((bare["steps"].as_array().unwrap().len(), &bare["has_more"]), (200, &json!(true)));
    assert!(!bare.to_string().contains("content"));

    let (mut after, mut seen) = (json!(-1), Vec::new());
    loop {
        let reply = page(json!({"after_step": after, "limit": 200, "include_content": true}));
        assert!(reply.text.len() < 45_000);
        let steps = reply.data["steps"].as_array().unwrap().iter();
        seen.extend(steps.map(|it| it["content"].as_str().unwrap().split(' ').next().unwrap().parse::<u32>().unwrap()));
        after = reply.data["next_after_step"].clone();
        if reply.data["has_more"] == false {
            break;
        }
    }
    assert_eq!(seen, Vec::from_iter(1..=250));
    assert_eq!(page(json!({"after_step": after})).ok()["steps"], json!([]));
}

#[test]
fn old_steps_are_dropped_with_a_mark() {
    let world = World::new();
    world.config("[limits]\nevent_bytes = 20000");
    let client = world.serve(&[]);
    let id = id_of(&completed(&client, &start(&client, &messages(300, 200), json!({}))));
    let page = client.call("run_transcript", json!({"run_id": id, "limit": 200})).ok();
    assert!(page["dropped_steps"].as_u64().unwrap() > 200);
    assert_eq!((&page["steps"][0]["step"], &page["next_after_step"]), (&page["dropped_steps"], &json!(299)));
    let kept = world.sh(&format!("cat {}/runs/{id}/events* | wc -c", world.state().display())).ok();
    assert!(kept.parse::<u32>().unwrap() <= 20_000);
    assert_has!(world.run(&["runs", "watch", &id]).ok(), "earlier steps are no longer kept");
}

#[test]
fn reasoning_is_neither_shown_nor_stored() {
    let world = World::new();
    world.write(
        "thought",
        json!({"type": "item.completed", "item": {"type": "reasoning", "text": "PRIVATE"}}).to_string(),
    );
    let client = world.serve(&[]);
    let id = id_of(&completed(&client, &start(&client, "raw$ begin; cat thought; echo; say PUB''LIC; end", json!({}))));
    let transcript = client.call("run_transcript", json!({"run_id": id, "include_content": true})).text;
    assert!(transcript.contains("PUBLIC") && !transcript.contains("PRIVATE"));
    let holds = |word| world.sh(&format!("grep -rqs {word} {}", world.state().display())).code == Some(0);
    assert!(holds("PUBLIC") && !holds("PRIVATE"));
}

#[test]
fn the_latest_health_signal_wins() {
    let world = World::new();
    let error = |message| format!("echo '{}'", json!({"type": "error", "message": message}));
    let signals = [
        (error("You exceeded your current quota"), "quota_exhausted"),
        (error("429 Too Many Requests"), "rate_limited"),
        (error("401 Unauthorized"), "auth_unavailable"),
        ("say back".into(), "authenticated"),
    ];
    let script: String = signals.iter().map(|(signal, name)| format!("{}; {signal}; ", gate(&world, name))).collect();
    let client = world.serve(&[]);
    let id = start(&client, &format!("raw$ begin; {script} end"), json!({}));
    assert_eq!(status(&client, &id)["provider_health"]["status"], "unknown");
    for (_, name) in signals {
        world.write(name, "");
        until(name, || status(&client, &id)["provider_health"]["status"] == name);
    }
    completed(&client, &id);
}

const BY_RUN_ID: [&str; 8] = [
    "run_status",
    "run_result",
    "run_transcript",
    "run_cancel",
    "run_apply",
    "run_discard",
    "run_undo",
    "run_open_terminal",
];

#[test]
fn a_server_sees_only_the_runs_and_goals_of_its_own_workspaces() {
    let world = World::new();
    let ours = world.serve(&["--tools=ask,runs,goals"]);
    let id = start(&ours, &gated(&world, "go"), json!({}));
    let goal = json!({"goal_id": ours.call("goal_create", json!({"objective": "x"})).ok()["goal_id"]});
    // Its name is the start of ours.
    let other = world.root.join("w");
    std::fs::create_dir(&other).unwrap();
    let theirs =
        Client::connect(world.command(&["--tools=ask,runs,goals", "--workspace", other.to_str().unwrap()]), true);
    for tool in BY_RUN_ID {
        assert_has!(theirs.call(tool, json!({"run_id": id})).error("invalid_input"), "There is no run");
    }
    theirs.call("run_wait", json!({"run_ids": [id]})).error("invalid_input");
    assert_has!(theirs.call("goal_status", goal.clone()).error("invalid_input"), "There is no goal");
    assert_eq!(theirs.call("run_list", json!({})).ok()["runs"], json!([]));
    assert_has!(theirs.request("tasks/cancel", json!({"taskId": id})).unwrap_err(), "There is no run");

    let second = world.serve(&["--tools=runs,goals"]);
    second.call("goal_status", goal).ok();
    world.write("go", "");
    completed(&second, &id);
}

#[test]
fn ids_that_are_malformed_unknown_or_paths_are_refused() {
    let world = World::new();
    let client = Client::connect(world.command(&["--tools=runs,goals"]), true);
    let real = id_of(&world.jailed("true"));
    let unknown = "20260101T120000Z-1a2b3c4d";
    let paths =
        [format!("../runs/{real}"), format!("{real}/"), format!("{real}\n"), world.outside.display().to_string()];
    for id in paths.iter().map(String::as_str).chain(["..", "x' OR '1'='1", "é", unknown]) {
        let why = if id == unknown { "There is no run" } else { "is not a run id" };
        for tool in BY_RUN_ID {
            assert_has!(client.call(tool, json!({"run_id": id})).error("invalid_input"), why);
        }
        assert_has!(client.call("run_wait", json!({"run_ids": [real, id]})).error("invalid_input"), why);
        assert_has!(client.request("tasks/get", json!({"taskId": id})).unwrap_err(), why);
        assert_has!(client.call("goal_status", json!({"goal_id": id})).error("invalid_input"), "is not a goal id");
        for command in ["show", "watch", "cancel", "apply"] {
            let output = world.run(&["runs", command, id]);
            assert_eq!(output.code, Some(2));
            assert_has!(output.stderr, why);
        }
    }
    client.call("run_status", json!({"run_id": 7})).error("invalid_input");
    client.call("goal_status", json!({"goal_id": "goal-0123456789"})).error("invalid_input");
    assert_eq!(world.sh(&format!("ls {}/runs", world.state().display())).ok(), real);
}
