use bridge_sdk::bindings::Action;
use bridge_sdk::bindings::ToolState::{Started, Succeeded};
use bridge_sdk::testing::{self, Recording, Replay};
use bridge_sdk::{Adapter, Json, Value, json, parse_line};

use super::Acp;

bridge_sdk::standard_tests!(Acp, [prose_is_quoted_and_classified]);

const AGENTS: [&str; 2] = ["copilot", "opencode"];

fn load(agent: &str, case: &str) -> Recording {
    Recording::of_case(&format!("{agent}-{case}"))
}

fn result(id: u8, result: Value) -> Value {
    json!({"id": id, "result": result})
}

fn update(kind: &str, mut update: Value) -> Value {
    update["sessionUpdate"] = json!(kind);
    json!({"method": "session/update", "params": {"sessionId": "s", "update": update}})
}

fn say(text: &str) -> Value {
    update("agent_message_chunk", json!({"content": {"type": "text", "text": text}}))
}

fn stop(reason: &str) -> Value {
    result(4, json!({"stopReason": reason}))
}

fn permission(call: Value, kinds: &[&str]) -> Value {
    let options: Value = kinds.iter().map(|kind| json!({"kind": kind, "optionId": format!("id-{kind}")})).collect();
    json!({"id": 4, "method": "session/request_permission", "params": {"toolCall": call, "options": options}})
}

fn replay(request: Value, events: &[Value]) -> Replay {
    Recording::of_events(&request, events).replay::<Acp>()
}

/// Replays a successful handshake and then these events.
fn prompted(agent: &str, tier: &str, events: &[Value]) -> Replay {
    let hello = result(1, json!({"protocolVersion": 1, "agentInfo": {"name": agent}}));
    replay(json!({"tier": tier}), &[&[hello, result(2, json!({"sessionId": "s"}))], events].concat())
}

fn last_sent(replay: &Replay) -> Value {
    replay.sent().pop().unwrap()
}

#[test]
fn reasoning_stays_private() {
    for agent in AGENTS {
        testing::check_hidden::<Acp>(format!("recordings/{agent}-think.jsonl"), "Thinking about");
    }
    let call = json!({"toolCallId": "1", "kind": "think", "title": "private", "status": "completed"});
    assert!(!prompted("a", "read-only", &[update("tool_call", call)]).shows("private"));
}

#[test]
fn a_tool_call_starts_with_its_input_and_ends_under_one_id() {
    for agent in AGENTS {
        let replay = load(agent, "shell").replay::<Acp>();
        let calls = replay.tool_calls();
        assert_eq!(calls, [(calls[0].0, Started), (calls[0].0, Succeeded)]);
        assert!(replay.detail("tool_calls")[0]["args"].text().contains("echo hello"));
    }
}

#[test]
fn no_file_or_terminal_service_is_offered_or_given() {
    let hello = parse_line(&testing::plan::<Acp>(&json!({})).stdin).unwrap();
    assert!(!hello["params"]["clientCapabilities"].to_string().contains("true"));
    for method in ["fs/read_text_file", "fs/write_text_file", "terminal/create"] {
        let answer = last_sent(&prompted("a", "full-access", &[json!({"id": "x", "method": method})]));
        assert_eq!((&answer["id"], &answer["error"]["code"]), (&json!("x"), &json!(-32601)));
    }
    assert_eq!(last_sent(&prompted("a", "full-access", &[json!({"method": "_note"})]))["method"], "session/prompt");
}

#[test]
fn the_tier_answers_permission_requests_and_never_permanently() {
    let all = ["allow_always", "reject_always", "allow_once", "reject_once"];
    for kind in ["read", "search", "edit", "delete", "move", "execute", "fetch", "switch_mode", "other", ""] {
        for tier in ["read-only", "workspace-write", "full-access"] {
            let replay = prompted("a", tier, &[permission(json!({"toolCallId": "1", "kind": kind}), &all)]);
            let allowed = tier != "read-only" || ["read", "search"].contains(&kind);
            let option = if allowed { "id-allow_once" } else { "id-reject_once" };
            assert_eq!(last_sent(&replay)["result"]["outcome"]["optionId"], option, "{kind} at {tier}");
            assert_eq!(replay.refusals().is_empty(), allowed);
        }
    }
    let replay = prompted("a", "full-access", &[permission(json!({"kind": "read"}), &all[..2])]);
    assert_eq!(last_sent(&replay)["result"]["outcome"], json!({"outcome": "cancelled"}));
    assert_eq!(replay.refusals().len(), 1);
}

#[test]
fn a_permission_request_without_a_kind_uses_the_kind_of_its_tool_call() {
    for (kind, outcome) in [("read", "selected"), ("edit", "cancelled")] {
        let call = update("tool_call", json!({"toolCallId": "1", "kind": kind}));
        let replay = prompted("a", "read-only", &[call, permission(json!({"toolCallId": "1"}), &["allow_once"])]);
        assert_eq!(last_sent(&replay)["result"]["outcome"]["outcome"], outcome);
    }
}

#[test]
fn a_denied_tool_fails_the_run_unless_an_answer_follows() {
    for agent in AGENTS {
        assert!(load(agent, "denied").replay::<Acp>().refusals()[0].contains("echo hello"));
    }
    let denied = permission(json!({"toolCallId": "1", "kind": "edit"}), &["reject_once"]);
    let replay = prompted("a", "read-only", &[say("First."), denied, say("I cannot."), stop("end_turn")]);
    assert_eq!((replay.failure(), replay.outcome.answer.as_str()), (None, "I cannot."));
}

#[test]
fn replayed_history_and_other_sessions_are_not_the_answer() {
    let hello = result(1, json!({"protocolVersion": 1, "agentCapabilities": {"loadSession": true}}));
    let mut other = say("theirs");
    other["params"]["sessionId"] = json!("t");
    let events = [hello, say("earlier"), result(2, Value::Null), other, stop("end_turn")];
    let replay = replay(json!({"session": "s", "resume": true}), &events);
    assert!(!replay.shows("earlier") && !replay.shows("theirs"));
    assert_eq!(replay.failure(), Some("bad_output"));
}

#[test]
fn a_session_is_resumed_as_the_agent_allows() {
    let resume = |can: Value| {
        let hello = result(1, json!({"protocolVersion": 1, "agentCapabilities": can}));
        replay(json!({"session": "s", "resume": true}), &[hello])
    };
    let both = last_sent(&resume(json!({"loadSession": true, "sessionCapabilities": {"resume": {}}})));
    assert_eq!((both["method"].text(), both["params"]["sessionId"].text()), ("session/resume", "s"));
    assert_eq!(last_sent(&resume(json!({"loadSession": true})))["method"], "session/load");
    assert_eq!(resume(json!({})).failure(), Some("invalid_input"));
}

#[test]
fn a_model_is_picked_only_from_those_offered() {
    let pick = |model: &str, args: Value, mut session: Value| {
        session["sessionId"] = json!("s");
        let events = [result(1, json!({"protocolVersion": 1})), result(2, session)];
        replay(json!({"model": model, "config": {"args": args}}), &events)
    };
    let choices = json!([{"value": "a"}, {"group": "g", "options": [{"value": "b"}]}]);
    let option = json!({"configOptions": [{"id": "m", "category": "model", "options": choices}]});
    for model in ["a", "b"] {
        let request = last_sent(&pick(model, json!([]), option.clone()));
        assert_eq!(request["params"], json!({"sessionId": "s", "configId": "m", "value": model}));
    }
    let older = json!({"models": {"availableModels": [{"modelId": "a"}]}});
    assert_eq!(last_sent(&pick("a", json!([]), older))["method"], "session/set_model");
    assert!(pick("c", json!([]), option).shows("pick from: a, b"));
    assert_eq!(pick("a", json!([]), json!({})).failure(), Some("invalid_input"));
    assert_eq!(last_sent(&pick("a", json!(["--model={model}"]), json!({})))["method"], "session/prompt");
    assert!(Acp::plan(&testing::request(&json!({"config": {"args": ["--model={model}"]}}))).is_err());
}

#[test]
fn the_prompt_is_whole_and_never_a_command() {
    let sent = |prompt: &str| {
        let events = [result(1, json!({"protocolVersion": 1})), result(2, json!({"sessionId": "s"}))];
        last_sent(&replay(json!({"prompt": prompt}), &events))["params"]["prompt"][0]["text"].clone()
    };
    assert_eq!(sent("--version\n\"{model}\" é"), "--version\n\"{model}\" é");
    assert_eq!(sent(" /allow-all"), "The request:\n /allow-all");
}

#[test]
fn only_the_end_of_the_turn_is_a_success() {
    for (reason, failure) in [
        ("end_turn", None),
        ("max_tokens", Some("bad_output")),
        ("max_turn_requests", Some("cli_failed")),
        ("refusal", Some("denied")),
        ("cancelled", Some("denied")),
        ("novel", Some("bad_output")),
    ] {
        let replay = prompted("a", "read-only", &[say("some"), stop(reason)]);
        assert_eq!((replay.failure(), replay.outcome.answer.as_str()), (failure, "some"));
        assert!(replay.actions.ends_with(&[Action::CloseStdin, Action::Done]));
    }
}

#[test]
fn errors_are_classified() {
    for (code, data, kind) in [
        (-32000, json!(null), "auth"),
        (429, json!(null), "rate_limit"),
        (-32603, json!({"details": "Quota exceeded"}), "quota"),
        (-32603, json!(null), "cli_failed"),
    ] {
        let error = json!({"id": 4, "error": {"code": code, "message": "No.", "data": data}});
        assert_eq!(prompted("a", "read-only", &[error]).failure(), Some(kind));
    }
    assert!(replay(json!({}), &[result(1, json!({"protocolVersion": 2}))]).shows("version 2"));
}

#[test]
fn an_answer_may_speak_of_errors() {
    for (agent, chunks) in [("Copilot", &["Error: 401", " means no."][..]), ("other", &["Error: 401 means no."])] {
        let events: Vec<_> = chunks.iter().map(|chunk| say(chunk)).chain([stop("end_turn")]).collect();
        let replay = prompted(agent, "read-only", &events);
        assert_eq!((replay.failure(), replay.outcome.answer.as_str()), (None, "Error: 401 means no."));
    }
}

#[test]
fn usage_has_one_shape_however_the_agent_counts() {
    for (input, output) in [(1, 20), (4001, 320)] {
        let usage = json!({
            "inputTokens": input, "outputTokens": output, "thoughtTokens": 300, "cachedReadTokens": 4000,
            "totalTokens": 4321,
        });
        let usage = prompted("a", "read-only", &[result(4, json!({"usage": usage}))]).outcome.usage.unwrap();
        assert_eq!((usage.input_tokens, usage.output_tokens), (Some(4001), Some(320)));
    }
}

#[test]
fn cost_covers_this_run_alone_or_is_unknown() {
    let cost = |amount: f64| update("usage_update", json!({"cost": {"amount": amount, "currency": "USD"}}));
    let resumed = |history: Value| {
        let hello = result(1, json!({"protocolVersion": 1, "agentCapabilities": {"loadSession": true}}));
        let events = [hello, history, result(2, Value::Null), cost(1.5), stop("end_turn")];
        replay(json!({"session": "s", "resume": true}), &events).outcome.usage.and_then(|usage| usage.cost_usd)
    };
    assert_eq!((resumed(cost(1.0)), resumed(say("earlier"))), (Some(0.5), None));
    assert_eq!(prompted("a", "read-only", &[cost(1.5), stop("end_turn")]).outcome.usage.unwrap().cost_usd, Some(1.5));
}

#[test]
fn copilots_repeated_quota_errors_are_no_answer() {
    let spent = say("Error: You have exceeded your monthly quota (Request ID: 1)");
    let events =
        [say("Info: Disabled tools: task"), spent.clone(), spent.clone(), spent, say("Info: x"), stop("end_turn")];
    let replay = prompted("GitHub Copilot", "read-only", &events);
    assert_eq!((replay.failure(), replay.outcome.answer.as_str()), (Some("quota"), ""));
}

#[test]
fn a_notice_from_any_agent_is_no_answer_unless_the_model_wrote_it() {
    let notice = [say("You have exceeded "), say("your monthly quota.")];
    let run = |last| prompted("a", "read-only", &[&notice[..], &[last]].concat());
    assert_eq!(run(stop("end_turn")).failure(), Some("quota"));
    let written = result(4, json!({"stopReason": "end_turn", "usage": {"outputTokens": 7}}));
    assert_eq!(run(written.clone()).failure(), None);
    assert_eq!(
        prompted("Copilot", "read-only", &[say("Error: the quota check is inverted."), written]).failure(),
        None
    );
}

#[test]
fn copilots_canceled_turn_is_no_success() {
    let events = [say("Half"), say("Info: Operation cancelled by user"), stop("end_turn")];
    let replay = prompted("Copilot", "read-only", &events);
    assert_eq!((replay.failure(), replay.outcome.answer.as_str()), (Some("denied"), "Half"));
}

#[test]
fn a_stop_cancels_the_turn_and_the_agents_reply_does_not_hide_a_time_out() {
    let opened = [result(1, json!({"protocolVersion": 1})), result(2, json!({"sessionId": "s"}))];
    assert_eq!(replay(json!({}), &opened[..1]).stop_stdin, None);
    for reply in [stop("cancelled"), stop("end_turn"), json!({"id": 4, "error": {"code": -32800}})] {
        let replay =
            Recording::of_events(&json!({}), &[&opened[..], &[reply]].concat()).stopped("timeout").replay::<Acp>();
        assert_eq!((replay.failure(), replay.actions.last()), (Some("timeout"), Some(&Action::Done)));
        let cancel = json!({"jsonrpc": "2.0", "method": "session/cancel", "params": {"sessionId": "s"}});
        let line = replay.stop_stdin.unwrap();
        assert_eq!((line.parse::<Value>().unwrap(), line.ends_with('\n')), (cancel, true));
    }
}
