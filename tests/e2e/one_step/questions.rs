//! The person is asked about a host, through a real MCP client.

use super::*;
use crate::support::{Client, Mode, Person, eventually};
use serde_json::{Value, json};

in_both_modes!(each_answer_does_what_it_says_by_request, each_answer_does_what_it_says_by_retry);

fn person(answers: &[Value]) -> Person {
    let person = Person::default();
    person.answers.lock().unwrap().extend_from_slice(answers);
    person
}

fn accept(scope: &str) -> Value {
    json!({"action": "accept", "content": {"scope": scope}})
}

fn world(mode: Mode) -> World {
    let mut world = World::in_mode(mode);
    serve_every_host(&mut world);
    world
}

fn audited(world: &World) -> Vec<String> {
    let answers = world.audit().into_iter().filter(|line| line["event"] == "answer");
    answers.map(|line| format!("{} {}", line["target"].as_str().unwrap(), line["answer"].as_str().unwrap())).collect()
}

fn each_answer_does_what_it_says_by_request(mode: Mode) {
    each_answer_does_what_it_says(mode, false);
}

fn each_answer_does_what_it_says_by_retry(mode: Mode) {
    each_answer_does_what_it_says(mode, true);
}

fn each_answer_does_what_it_says(mode: Mode, stateless: bool) {
    let world = world(mode);
    let (decline, cancel) = (json!({"action": "decline"}), json!({"action": "cancel"}));
    let person =
        person(&[json!({"action": "accept"}), accept("workspace"), decline.clone(), cancel, accept("all"), decline]);
    let client = Client::with(world.command(&[]), false, Some(person.clone()), stateless);
    let ask =
        |hosts: &[&str]| client.call_with_forms("ask_codex", json!({"prompt": format!("$ {}", fetch(hosts))})).ok();

    let result = ask(&["a.test", "b.test", "c.test", "a.test", "c.test", "d.test", "e.test", "past-the-cap.test"]);
    assert_eq!(result["answer"], "200 200 403 200 403 403 403 403");
    assert_eq!(result["refused"].as_array().unwrap().len(), 4);
    let forms = person.forms.lock().unwrap().clone();
    assert_eq!(forms.len(), 5);
    assert_has!(forms[0]["message"], "codex wants to reach a.test:80");
    let scope = &forms[0]["requestedSchema"]["properties"]["scope"];
    assert_eq!((&scope["enum"], &scope["default"]), (&json!(["run", "workspace"]), &json!("run")));

    assert_eq!(ask(&["b.test", "a.test"])["answer"], "200 403");
    assert_eq!(world.run(&["allow", "--list"]).ok(), "--host b.test");
    let expected = [
        "a.test:80 allow-for-run",
        "b.test:80 allow-for-workspace",
        "c.test:80 decline",
        "d.test:80 cancel",
        "e.test:80 cancel",
        "a.test:80 decline",
    ];
    assert_eq!(audited(&world), expected);
    assert_eq!(world.audit().iter().filter(|line| line["event"] == "run").count(), 2);
    world.run(&["audit", "verify"]).ok();
}

#[test]
fn silence_refuses_and_a_late_answer_changes_nothing() {
    let world = world(Mode::best());
    world.config("limits.question_seconds = 1");
    let client = Client::with(world.command(&[]), false, Some(Person::default()), false);
    let result = client.call("ask_codex", json!({"prompt": format!("$ {}", fetch(&["a.test", "a.test"]))})).ok();
    assert_eq!((&result["answer"], audited(&world)), (&json!("403 403"), vec!["a.test:80 silence".into()]));
}

#[test]
fn connections_at_once_share_one_question_and_one_that_hangs_up_is_listed() {
    let (world, person) = (world(Mode::best()), person(&[accept("run")]));
    let client = Client::with(world.command(&[]), false, Some(person.clone()), false);
    let script =
        format!("$ for n in 1 2 3 4; do ({}) & done; wait; curl -s -m 1 http://b.test/; true", fetch(&["a.test"]));
    let result = client.call("ask_codex", json!({"prompt": script})).ok();
    assert_eq!((&result["answer"], &result["refused"][0]["target"]), (&json!("200 200 200 200"), &json!("b.test:80")));
    assert_eq!(audited(&world), ["a.test:80 allow-for-run", "b.test:80 silence"]);
}

#[test]
fn nobody_is_asked_for_what_an_answer_could_not_allow() {
    let (world, person) = (world(Mode::best()), person(&[accept("run")]));
    let policy = world.write(world.outside.join("policy.toml"), "hosts = ['b.test']");
    let call = json!({"prompt": format!("$ {}", fetch(&["a.test"]))});
    for flag in ["--network=none".into(), format!("--policy={}", policy.display())] {
        let client = Client::with(world.command(&[&flag]), false, Some(person.clone()), false);
        assert_eq!(client.call("ask_codex", call.clone()).ok()["answer"], "403");
    }
    assert_eq!(world.serve(&[]).call("ask_codex", call).ok()["answer"], "403");
    assert_eq!((person.forms.lock().unwrap().len(), audited(&world).len()), (0, 0));
}

#[test]
fn a_run_that_outlasts_its_call_asks_in_run_wait() {
    for stateless in [false, true] {
        let world = world(Mode::best());
        let client = Client::with(world.command(&[]), false, Some(person(&[accept("run")])), stateless);
        let script = format!("$ until [ -e go ]; do sleep 0.05; done; {}", fetch(&["a.test"]));
        let id = client.call("ask_codex", json!({"prompt": script, "wait_seconds": 0})).ok()["run_id"].clone();
        world.write("go", "");
        assert_eq!(client.call_with_forms("run_wait", json!({"run_ids": [id]})).ok()["done"], true);
        assert_eq!(client.call("run_result", json!({"run_id": id})).ok()["answer"], "200");
    }
}

#[test]
fn a_retry_counts_only_with_the_key_of_the_open_question() {
    let world = world(Mode::best());
    let client = Client::with(world.command(&[]), false, Some(Person::default()), true);
    let mut call = json!({"name": "ask_codex", "arguments": {"prompt": format!("$ {}", fetch(&["a.test"]))}});
    let asked = client.request("tools/call", call.clone()).unwrap();
    assert_eq!(asked["resultType"], "input_required");
    let (id, key) = asked["requestState"].as_str().unwrap().split_once(' ').unwrap();
    let status = client.call("run_status", json!({"run_id": id, "compact": false}));
    assert!(!status.text.contains(key), "{status:#?}");

    (call["requestState"], call["inputResponses"]) =
        (format!("{id} guess").into(), json!({"guess": accept("workspace")}));
    assert_eq!(client.request("tools/call", call.clone()).unwrap()["requestState"], asked["requestState"]);
    (call["requestState"], call["inputResponses"]) = (asked["requestState"].clone(), json!({key: accept("run")}));
    assert_eq!(client.request("tools/call", call).unwrap()["structuredContent"]["answer"], "200");
    assert_eq!(audited(&world), ["a.test:80 allow-for-run"]);
}

#[test]
fn a_task_has_its_question_in_its_state() {
    let world = world(Mode::best());
    let client = Client::with(world.command(&[]), true, Some(Person::default()), true);
    let call = json!({"name": "ask_codex", "arguments": {"prompt": format!("$ {}", fetch(&["a.test"]))}});
    let task = json!({"taskId": client.request("tools/call", call).unwrap()["taskId"]});
    let state = |status: &str| {
        eventually(status, || client.request("tasks/get", task.clone()).ok().filter(|it| it["status"] == status))
    };
    let key = state("input_required")["inputRequests"].as_object().unwrap().keys().next().unwrap().clone();
    client.request("tasks/update", json!({"taskId": task["taskId"], "inputResponses": {key: accept("run")}})).unwrap();
    assert_eq!(state("completed")["result"]["structuredContent"]["answer"], "200");
}
