//! An agent that wants `authenticate` before it opens a session.

use bridge_sdk::bindings::{Action, Channel};
use bridge_sdk::testing::{Recording, Replay};
use bridge_sdk::{Json, Value, json};

use super::Acp;

fn refused() -> Value {
    json!({"id": 2, "error": {"code": -32000, "message": "Authentication required"}})
}

fn signed_in() -> Value {
    json!({"id": 1001, "result": {}})
}

/// The agent advertises these methods, refuses the session, and then sends `events`.
fn case(request: Value, methods: Value, events: &[Value]) -> Recording {
    let agent = json!({"protocolVersion": 1, "authMethods": methods, "agentCapabilities": {"loadSession": true}});
    Recording::of_events(&request, &[&[json!({"id": 1, "result": agent}), refused()], events].concat())
}

fn requests(replay: &Replay) -> Vec<String> {
    replay.sent().iter().map(|request| request["method"].display()).collect()
}

#[test]
fn the_session_is_opened_again_after_authenticate() {
    for (resume, open) in [(false, "session/new"), (true, "session/load")] {
        let events = [signed_in(), json!({"id": 2, "result": {"sessionId": "s"}})];
        let replay = case(json!({"session": "s", "resume": resume}), json!([{"id": "a"}]), &events).replay::<Acp>();
        assert_eq!(requests(&replay), [open, "authenticate", open, "session/prompt"]);
        assert_eq!(replay.actions.iter().filter(|action| matches!(action, Action::DoneAfter(_))).count(), 1);
    }
}

#[test]
fn only_one_clearly_best_method_that_needs_no_person_is_chosen() {
    let browser = json!({"id": "web", "description": "Opens a browser"});
    let key = |name: &str| json!({"id": name, "type": "env_var", "vars": [{"name": name}]});
    for (methods, chosen) in [
        (json!([browser, {"id": "cached_token"}, {"id": "other"}]), "cached_token"),
        (json!([{"id": "login", "description": "Uses the existing login."}]), "login"),
        (json!([browser, key("UNSET_KEY"), key("MY_API_KEY")]), "MY_API_KEY"),
        (json!([{"id": "oauth"}, {"id": "my.api_key"}, {"id": "their.api_key"}]), "my.api_key"),
        (json!([{"id": "cached_token"}, key("MY_API_KEY")]), ""),
        (json!([{"id": "work"}, {"id": "home"}]), ""),
        (json!([browser, {"id": "tty", "type": "terminal"}, {"id": "b", "_meta": {"terminal-auth": {}}}]), ""),
        (json!([{"id": "novel", "type": "novel"}, key("UNSET_KEY")]), ""),
    ] {
        let replay = case(json!({"extra": {"variables": ["MY_API_KEY"]}}), methods.clone(), &[]).replay::<Acp>();
        assert_eq!(replay.sent().pop().unwrap()["params"]["methodId"].text(), chosen, "{methods}");
        assert_eq!(replay.failure(), Some("auth"));
        assert!(methods.items().iter().all(|method| replay.message().contains(method["id"].text())));
    }
}

#[test]
fn the_operator_may_name_the_method() {
    let request = json!({"config": {"auth_method": "home"}});
    let replay = case(request, json!([{"id": "work"}, {"id": "home"}]), &[]).replay::<Acp>();
    assert_eq!(replay.sent()[1]["params"]["methodId"], "home");
}

#[test]
fn authenticate_is_never_tried_twice() {
    let failed = json!({"id": 1001, "error": {"code": -32603, "message": "No."}});
    for events in [vec![signed_in(), refused(), signed_in(), refused()], vec![failed, refused()]] {
        let replay = case(json!({}), json!([{"id": "a"}]), &events).replay::<Acp>();
        assert_eq!(requests(&replay).iter().filter(|method| *method == "authenticate").count(), 1);
        assert_eq!((replay.failure(), replay.actions.last()), (Some("auth"), Some(&Action::Done)));
    }
}

#[test]
fn an_agent_that_waits_for_a_person_is_stopped() {
    let waiting = case(json!({}), json!([{"id": "a"}]), &[]).then(Channel::Stdout, "https://example.com/start");
    let replay = waiting.stopped("done").replay::<Acp>();
    assert!(replay.actions.ends_with(&[Action::DoneAfter(20_000), Action::DoneAfter(20_000)]));
    assert_eq!(replay.failure(), Some("auth"));
}
