use bridge_sdk::bindings::ToolState::{Started, Succeeded};
use bridge_sdk::bindings::{Action, Channel};
use bridge_sdk::testing::{self, Recording, Replay, command_line, replay_case};
use bridge_sdk::{Json, Value, json, parse_line};

use super::Agy;

bridge_sdk::standard_tests!(Agy, [prose_is_quoted_and_classified, reasoning_stays_private]);

const MARKER: &str = "AGY_RUN_COMPLETE_0123456789abcdef0123456789abcdef";

fn step(index: u32, kind: &str, state: &str, text: &str) -> Value {
    let step = json!({"step_index": index, "step_type": kind, "state": state, "text_delta": text});
    json!({"event": "step_update", "step_update": step})
}

fn marked_reply() -> Value {
    step(1, "agent_response", "DONE", &format!("Fixed.\n\n`{MARKER}`\n"))
}

fn result(body: Value) -> Value {
    json!({"event": "result", "result": body})
}

/// Replays a run in which the host stopped agy after these events.
fn stopped(events: &[Value]) -> Replay {
    Recording::of_events(&json!({}), events).stopped("done").replay::<Agy>()
}

fn sent(request: &Value) -> String {
    parse_line(&testing::plan::<Agy>(request).stdin).unwrap()["message"]["content"].text().to_owned()
}

#[test]
fn the_prompt_goes_to_stdin_as_one_line_with_the_marker_after_it() {
    let request = json!({"prompt": "--version\n\"é\""});
    assert_eq!(testing::plan::<Agy>(&request).stdin.lines().count(), 1);
    assert!(sent(&request).starts_with("--version\n\"é\"\n\n") && sent(&request).contains(MARKER));
}

#[test]
fn approvals_stay_at_every_tier_unless_switched_off() {
    for tier in ["read-only", "workspace-write", "full-access"] {
        for allow in [false, true] {
            let line = command_line::<Agy>(&json!({"tier": tier, "options": {"dangerously_allow_all": allow}}));
            assert_eq!(line.contains("--dangerously-skip-permissions"), allow);
        }
    }
}

#[test]
fn approvals_cannot_be_switched_off_when_nothing_else_keeps_it_read_only() {
    let request = json!({"tier": "read-only", "confined": false, "options": {"dangerously_allow_all": true}});
    assert_eq!(testing::refusal::<Agy>(&request).kind, "invalid_input");
}

#[test]
fn its_own_sandbox_is_on_only_outside_the_jail() {
    for (confined, sandbox, on) in [(false, true, true), (false, false, false), (true, true, false)] {
        let line = command_line::<Agy>(&json!({"confined": confined, "options": {"sandbox": sandbox}}));
        assert_eq!(line.contains("--sandbox"), on);
    }
}

#[test]
fn a_marked_reply_and_silence_complete_the_run() {
    let replay = stopped(&[marked_reply()]);
    assert_eq!(replay.actions, [Action::DoneAfter(150_000)]);
    assert_eq!((replay.failure(), replay.outcome.answer.as_str()), (None, "Fixed."));
    let quick = Recording::of_events(&json!({"config": {"completion_stability_seconds": 0.5}}), &[marked_reply()]);
    assert_eq!(quick.replay::<Agy>().actions, [Action::DoneAfter(500)]);
}

#[test]
fn the_result_of_being_stopped_does_not_spoil_a_marked_reply() {
    let interrupted = result(json!({"status": "INTERRUPTED", "finished_reason": "interrupted"}));
    assert_eq!(stopped(&[marked_reply(), interrupted.clone()]).failure(), None);
    assert_eq!(stopped(&[step(1, "agent_response", "DONE", "Wait."), interrupted]).failure(), Some("cli_failed"));
}

#[test]
fn new_work_after_the_marker_cancels_the_stop() {
    for work in [step(2, "tool", "ACTIVE", ""), step(2, "agent_response", "DONE", "One more thing.")] {
        let replay = stopped(&[marked_reply(), work]);
        assert_eq!(replay.actions, stopped(&[marked_reply()]).actions, "the timer is not set again");
        assert_eq!(replay.failure(), Some("bad_output"));
    }
    let task = step(0, "tool", "ACTIVE", "");
    assert_eq!(stopped(&[task.clone(), marked_reply(), task]).failure(), None);
}

#[test]
fn an_echo_of_the_prompt_or_an_earlier_marker_does_not_count() {
    let earlier = format!("AGY_RUN_COMPLETE_{}", "f".repeat(32));
    for (kind, text) in [("user_input", MARKER), ("agent_response", &sent(&json!({}))), ("agent_response", &earlier)] {
        let replay = stopped(&[step(0, kind, "DONE", text)]);
        assert!(replay.actions.is_empty() && !replay.shows("AGY_RUN"), "{text}");
    }
}

#[test]
fn the_marker_never_shows_however_it_is_split_or_cut() {
    for at in 0..=MARKER.len() {
        let first = step(1, "agent_response", "ACTIVE", &format!("Fixed.\n{}", &MARKER[..at]));
        let whole = stopped(&[first.clone(), step(1, "agent_response", "DONE", &MARKER[at..])]);
        assert_eq!((whole.failure(), whole.outcome.answer.as_str()), (None, "Fixed."));
        assert_eq!(stopped(&[first]).outcome.answer.trim_end(), "Fixed.");
    }
    let mut tool = step(1, "tool", "DONE", "");
    tool["step_update"]["tool_info"] = json!({"parameters": {"CommandLine": MARKER}, "output": MARKER});
    let replay = stopped(&[tool, result(json!({"status": "ERROR", "response": MARKER, "error": MARKER}))]);
    assert!(!replay.shows("AGY_RUN") && !replay.shows(testing::NONCE));
}

#[test]
fn a_denial_with_an_answer_is_only_a_refusal() {
    let mut recording = Recording::of_case("pong");
    recording.lines.push((Channel::Stderr, "run_command was auto-denied\n".to_owned()));
    let replay = recording.replay::<Agy>();
    assert_eq!((replay.failure(), replay.refusals().len()), (None, 1));
}

#[test]
fn each_tool_call_is_listed_once() {
    let replay = replay_case::<Agy>("shell");
    assert_eq!(replay.tool_calls(), [("1", Started), ("1", Succeeded)]);
    assert_eq!(replay.detail("tools_used").items().len(), 1);
}

#[test]
fn usage_on_resume_is_that_of_this_run() {
    let replay = replay_case::<Agy>("resume");
    assert_eq!(replay.outcome.usage.unwrap().input_tokens, Some(11));
    assert_eq!(replay.detail("cli_usage")["input_tokens"], 22);
}

#[test]
fn a_new_conversation_in_place_of_the_resumed_one_is_stopped() {
    assert!(replay_case::<Agy>("unknown-session").actions.contains(&Action::Done));
}

#[test]
fn input_includes_cache_reads_and_a_step_counts_once() {
    let mut reply = marked_reply();
    reply["step_update"]["usage"] =
        json!({"input_tokens": 200, "cache_read_tokens": 1000, "output_tokens": 9, "thinking_tokens": 4});
    let usage = stopped(&[reply.clone(), reply]).outcome.usage.unwrap();
    assert_eq!((usage.input_tokens, usage.cached_tokens, usage.output_tokens), (Some(1200), Some(1000), Some(9)));
}

#[test]
fn neither_time_out_hides_an_error_step() {
    let steps = [step(1, "agent_response", "ACTIVE", "Half"), step(2, "error_message", "DONE", "Quota reached")];
    for (last, stop) in
        [(json!({"status": "INTERRUPTED"}), "timeout"), (json!({"finished_reason": "print_timeout"}), "done")]
    {
        let run = |steps: &[Value]| {
            Recording::of_events(&json!({}), &[steps, &[result(last.clone())]].concat()).stopped(stop).replay::<Agy>()
        };
        assert_eq!((run(&steps).failure(), run(&steps[..1]).failure()), (Some("quota"), Some("timeout")));
    }
}
