//! gemini signs in as it would in the user's shell. The sequences are those of version 0.72.0.

use bridge_sdk::testing::{Recording, Replay};
use bridge_sdk::{Json, Value, json};

use super::Gemini;

const SESSION: &str = "00000000-0000-4000-8000-000000000000";
const VERTEX: &str = "GOOGLE_GENAI_USE_VERTEXAI";
const GCA: &str = "GOOGLE_GENAI_USE_GCA";
/// The ids of the client's request for the session, of `authenticate`, and of the requests around it.
const OPEN: u64 = 2;
const AUTHENTICATE: u64 = 1001;
const EXTRA: u64 = 1002;

fn ok(id: u64) -> Value {
    json!({"id": id, "result": {"sessionId": SESSION}})
}

fn refused(id: u64, message: &str) -> Value {
    json!({"id": id, "error": {"code": -32000, "message": message}})
}

fn about(auth_type: &str) -> Value {
    let content = json!({"text": format!("- OS: linux\n- Auth Type: {auth_type}\n- Tier: Unknown")});
    json!({"method": "session/update", "params": {"update": {"sessionUpdate": "agent_message_chunk", "content": content}}})
}

fn replay(resume: bool, variables: &[&str], events: &[Value]) -> Replay {
    let hello = json!({"id": 1, "result": {"agentInfo": {"name": "gemini-cli"}}});
    let request = json!({"session": SESSION, "resume": resume, "extra": {"variables": variables}});
    Recording::of_events(&request, &[&[hello], events].concat()).replay::<Gemini>()
}

/// Each request by its prompt, its method of sign-in, or else its name.
fn requests(replay: &Replay) -> String {
    let name = |request: &Value| {
        let names = [&request["params"]["prompt"][0]["text"], &request["params"]["methodId"], &request["method"]];
        names.into_iter().find_map(Value::as_str).unwrap_or_default().replace("session/", "")
    };
    replay.sent().iter().map(name).collect::<Vec<_>>().join(" ")
}

#[test]
fn a_session_is_resumed_with_only_a_key() {
    let events = [refused(OPEN, "Authentication required"), ok(EXTRA), ok(AUTHENTICATE), ok(OPEN)];
    assert_eq!(requests(&replay(true, &[], &events)), "load new gemini-api-key load Hello.");
}

#[test]
fn a_stored_sign_in_that_fails_is_not_replaced() {
    let events = [refused(OPEN, "Authentication required"), refused(EXTRA, "The account is not eligible.")];
    let replay = replay(true, &["GEMINI_API_KEY", VERTEX], &events);
    assert_eq!((requests(&replay).as_str(), replay.failure()), ("load new", Some("auth")));
    assert!(replay.message().contains("not eligible"));
}

#[test]
fn the_variables_choose_unless_a_sign_in_is_stored() {
    for (variables, stored, expected) in [
        (&[VERTEX][..], "", "new /about vertex-ai load Hello."),
        (&[VERTEX, GCA], "", "new /about oauth-personal load Hello."),
        (&[VERTEX], "gemini-api-key", "new /about Hello."),
    ] {
        let replay = replay(false, variables, &[ok(OPEN), about(stored), ok(EXTRA), ok(AUTHENTICATE), ok(EXTRA)]);
        assert_eq!(requests(&replay), expected);
        assert_eq!((replay.outcome.session.as_deref(), replay.outcome.answer.as_str()), (Some(SESSION), ""));
    }
}

#[test]
fn vertex_needs_no_gemini_key() {
    let events =
        [refused(OPEN, "Gemini API key is missing or not configured."), ok(AUTHENTICATE), ok(EXTRA), ok(EXTRA)];
    let replay = replay(false, &[VERTEX], &events);
    assert_eq!(requests(&replay), "new vertex-ai new load Hello.");
    assert_eq!(replay.sent()[3]["params"]["sessionId"].text(), SESSION);
}
