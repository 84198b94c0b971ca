use bridge_sdk::bindings::ToolState::{Failed, Succeeded};
use bridge_sdk::testing::{self, Recording, Replay};
use bridge_sdk::{Value, json, parse_line};

use super::Gemini;

fn load(case: &str) -> Recording {
    Recording::load(format!("recordings/{case}.jsonl"))
}

fn replay(events: &[Value]) -> Replay {
    Recording::of_events(&json!({}), events).replay::<Gemini>()
}

#[test]
fn recordings_replay() {
    testing::check_recordings::<Gemini>("recordings");
}

#[test]
fn damaged_output_never_panics_and_cut_output_never_succeeds() {
    testing::check_hostile_output::<Gemini>("recordings");
}

#[test]
fn reasoning_stays_private() {
    testing::check_hidden::<Gemini>("recordings/think.jsonl", "Thinking about");
}

#[test]
fn a_tool_call_starts_and_ends_under_one_id() {
    testing::check_tool_call::<Gemini>("recordings/shell.jsonl", Succeeded);
    testing::check_tool_call::<Gemini>("recordings/denied.jsonl", Failed);
}

#[test]
fn usage_on_resume_is_this_run_alone() {
    let replay = load("resume").replay::<Gemini>();
    let usage = replay.outcome.usage.unwrap();
    assert_eq!((usage.input_tokens, usage.output_tokens, usage.whole_session), (Some(11), Some(7), false));
    assert!(replay.detail("cli_usage").is_object());
}

#[test]
fn a_title_or_index_is_no_session_id() {
    assert_eq!(testing::refusal::<Gemini>(&json!({"session": "latest", "resume": true})).kind, "session_not_found");
}

fn opened() -> Value {
    json!({"id": 2, "result": {"sessionId": "s"}})
}

fn update(kind: &str, text: &str) -> Value {
    json!({"method": "session/update", "params": {"update": {"sessionUpdate": kind, "content": {"text": text}}}})
}

fn ended(reason: &str) -> Value {
    json!({"id": 3, "result": {"stopReason": reason}})
}

#[test]
fn the_prompt_is_a_text_block_that_never_opens_like_a_command() {
    for (prompt, text) in [("@file \"é\"\n", "@file \"é\"\n"), ("$init", "The request:\n$init")] {
        let replay = Recording::of_events(&json!({"prompt": prompt}), &[opened()]).replay::<Gemini>();
        assert_eq!(replay.sent()[0]["params"]["prompt"], json!([{"type": "text", "text": text}]));
    }
}

#[test]
fn the_tier_answers_a_request_for_permission() {
    for (case, option, refusals) in
        [("shell-fails", "proceed_once", vec![]), ("denied", "cancel", vec!["execute touch file"])]
    {
        let replay = load(case).replay::<Gemini>();
        assert_eq!(replay.sent()[2]["result"]["outcome"]["optionId"], option);
        assert_eq!(replay.refusals(), refusals);
    }
}

#[test]
fn a_request_that_offers_only_a_lasting_approval_is_denied_and_reported() {
    let params =
        json!({"toolCall": {"kind": "edit", "title": "a"}, "options": [{"kind": "allow_always", "optionId": "x"}]});
    let replay = replay(&[json!({"id": 7, "method": "session/request_permission", "params": params})]);
    assert_eq!(replay.sent()[0]["result"]["outcome"], json!({"outcome": "cancelled"}));
    assert_eq!(replay.refusals(), ["edit a"]);
}

#[test]
fn any_other_request_is_refused() {
    let answer = &replay(&[json!({"id": 7, "method": "fs/read_text_file"})]).sent()[0];
    assert_eq!((&answer["id"], &answer["error"]["code"]), (&json!(7), &json!(-32601)));
}

#[test]
fn a_resumed_history_is_not_shown_again() {
    let recording = load("resume");
    assert!(recording.lines.iter().any(|(_, line)| line.contains(r#""text":"pong""#)));
    assert!(!recording.replay::<Gemini>().shows("Delta(\"pong"));
}

#[test]
fn only_three_rate_limits_in_a_row_end_the_run() {
    let recording = load("429");
    let (_, retry) = recording.lines.iter().find(|(_, line)| line.contains("[Retry 1/")).unwrap();
    let limit = || parse_line(retry).unwrap();
    let run = |third| {
        replay(&[opened(), limit(), limit(), third, limit(), update("agent_message_chunk", "Hi"), ended("end_turn")])
    };
    assert_eq!(run(update("usage_update", "")).failure(), None);
    assert_eq!(run(limit()).failure(), Some("rate_limit"));
}

#[test]
fn silence_and_an_early_stop_are_failures() {
    assert_eq!(replay(&[opened(), ended("end_turn")]).failure(), Some("bad_output"));
    let events = [opened(), update("agent_message_chunk", "Half"), ended("max_tokens")];
    assert_eq!(replay(&events).failure(), Some("cli_failed"));
}

#[test]
fn its_own_sandbox_is_off_only_inside_ours() {
    for confined in [true, false] {
        let env = testing::plan::<Gemini>(&json!({"confined": confined})).env;
        assert_eq!(env.iter().any(|(name, _)| name == "GEMINI_SANDBOX"), confined);
    }
}
