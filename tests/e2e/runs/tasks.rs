//! The MCP Tasks extension.

use super::*;

fn with_tasks(world: &World) -> Client {
    Client::connect(world.command(&[]), true)
}

fn create(client: &Client, prompt: &str) -> String {
    let task = client.request("tools/call", json!({"name": "ask_codex", "arguments": {"prompt": prompt}})).unwrap();
    assert_eq!((&task["resultType"], &task["status"]), (&json!("task"), &json!("working")), "{task:#}");
    task["taskId"].as_str().unwrap().into()
}

fn get(client: &Client, id: &str) -> Value {
    client.request("tasks/get", json!({"taskId": id})).unwrap()
}

fn ended(client: &Client, id: &str) -> Value {
    eventually("the task's end", || Some(get(client, id)).filter(|task| task["status"] != "working"))
}

#[test]
fn a_task_is_answered_by_a_server_that_started_later() {
    let world = World::new();
    let first = with_tasks(&world);
    let id = create(&first, &gated(&world, "go"));
    until("its first message", || get(&first, &id)["statusMessage"] == "before");
    drop(first);

    let second = with_tasks(&world);
    assert_eq!(get(&second, &id)["status"], "working");
    world.write("go", "");
    let task = ended(&second, &id);
    let result = Reply::of(&task["result"]).ok();
    assert_eq!((&task["status"], &result["answer"], id_of(&result)), (&json!("completed"), &json!("after"), id));
}

#[test]
fn canceling_a_task_stops_its_run() {
    let world = World::new();
    let client = with_tasks(&world);
    let id = create(&client, &gated(&world, "never"));
    at_work(&client, &id);
    client.request("tasks/cancel", json!({"taskId": id})).unwrap();
    assert_eq!(ended(&client, &id)["status"], "cancelled");
    assert_eq!((&audited(&world, &id)[0]["runStatus"], world.strays()), (&json!("canceled"), vec![]));
}

#[test]
fn a_failed_run_is_a_completed_task_with_an_error_result() {
    let world = World::new();
    let client = with_tasks(&world);
    let task = ended(&client, &create(&client, "raw$ begin; exit 3"));
    assert_eq!(task["status"], "completed");
    Reply::of(&task["result"]).error("cli_failed");
}

#[test]
fn a_refusal_and_a_run_that_ends_within_wait_seconds_make_no_task() {
    let world = World::new();
    let client = with_tasks(&world);
    client.call("ask_codex", json!({"prompt": "x", "tier": "full-access"})).error("denied");
    assert_eq!(client.call("ask_codex", json!({"prompt": "$ echo hi", "wait_seconds": 110})).ok()["answer"], "hi");
}
