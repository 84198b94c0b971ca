//! What each option of the ACP client changes. The tests of the acp adapter cover the rest of the client.

use bridge_sdk::acp_client::{Client, Handler, Options, Permission, Step};
use bridge_sdk::testing::{self, Recording, Replay};
use bridge_sdk::{Adapter, Failure, Invocation, Json, Request, Turn, Value, json, parse_line};

/// Reports each update as a warning.
struct Echo;

impl Handler for Echo {
    const AGENT_SETTINGS: &'static str = "its settings";

    fn update(&mut self, update: &Value, turn: &mut Turn) -> Result<(), Failure> {
        turn.warning(update.text());
        Ok(())
    }

    fn permission(&mut self, _tool_call: &Value, _turn: &mut Turn) -> Permission {
        Permission { allowed: false, target: String::new() }
    }

    fn prompt_result(&mut self, _result: &Value, turn: &mut Turn) -> Result<(), Failure> {
        turn.text("Done.");
        Ok(())
    }

    fn classify_error(&self, error: &Value, _step: Step) -> Failure {
        Failure::classify(error["message"].text(), None)
    }
}

/// Takes the client's options from the request's.
struct Agent(Client<Echo>);

impl Adapter for Agent {
    fn plan(request: &Request) -> Result<(Self, Invocation), Failure> {
        let (negotiate, ignore_stray_messages) = (request.flag("negotiate"), request.flag("ignore_stray_messages"));
        let client =
            Client::new(request, Options { negotiate, ignore_stray_messages, prompt_id: 9, model: None }, Echo);
        let invocation = client.connect(Invocation::new());
        Ok((Self(client), invocation))
    }

    fn json(&mut self, message: &Value, turn: &mut Turn) {
        self.0.receive(message, turn);
    }
}

fn resume(options: Value, messages: &[Value]) -> Replay {
    Recording::of_events(&json!({"session": "s", "resume": true, "options": options}), messages).replay::<Agent>()
}

fn response(id: u64) -> Value {
    json!({"id": id, "result": {}})
}

#[test]
fn only_a_client_that_negotiates_declares_itself() {
    let params = |negotiate| {
        let stdin = testing::plan::<Agent>(&json!({"options": {"negotiate": negotiate}})).stdin;
        parse_line(&stdin).unwrap()["params"].take()
    };
    assert_eq!(params(false), json!({"protocolVersion": 1, "clientCapabilities": {}}));
    assert_eq!(params(true)["clientInfo"]["name"], "bridge-host");
}

#[test]
fn only_a_client_that_negotiates_uses_what_the_agent_advertises() {
    let agent = json!({"protocolVersion": 1, "agentCapabilities": {"sessionCapabilities": {"resume": {}}}});
    for (negotiate, method, without_version) in
        [(true, "session/resume", Some("bad_output")), (false, "session/load", None)]
    {
        let options = json!({"negotiate": negotiate});
        assert_eq!(resume(options.clone(), &[json!({"id": 1, "result": agent})]).sent()[0]["method"], method);
        assert_eq!(resume(options, &[1, 2, 9].map(response)).failure(), without_version);
    }
}

#[test]
fn stray_messages_are_ignored_only_if_the_option_is_set() {
    let update = |session, text| json!({"method": "session/update", "params": {"sessionId": session, "update": text}});
    for ignore in [true, false] {
        let options = json!({"ignore_stray_messages": ignore});
        let messages =
            [response(1), response(2), update("s", "ours"), update("t", "theirs"), response(9), update("s", "late")];
        let replay = resume(options.clone(), &messages);
        assert_eq!(["ours", "theirs", "late"].map(|text| replay.shows(text)), [true, !ignore, !ignore]);
        assert_eq!(resume(options, &[response(2)]).sent().is_empty(), ignore);
    }
}

#[test]
fn repeated_responses_never_send_the_prompt_twice() {
    let sent = resume(json!({}), &[1, 2, 1, 2].map(response)).sent();
    let requests: Vec<_> = sent.iter().map(|request| (request["id"].as_u64(), request["method"].text())).collect();
    assert_eq!(requests, [(Some(2), "session/load"), (Some(9), "session/prompt")]);
}
