use bridge_sdk::bindings::ToolState::{Failed, Succeeded};
use bridge_sdk::testing::{self, Recording, replay_case, replay_events, variable};
use bridge_sdk::{Value, json, parse_line};

use super::Gemini;

bridge_sdk::standard_tests!(
    Gemini,
    [
        prose_is_quoted_and_classified,
        reasoning_stays_private,
        a_session_id_that_is_not_a_uuid_is_refused,
        usage_on_resume_is_this_run_alone
    ]
);

#[test]
fn a_tool_call_starts_and_ends_under_one_id() {
    testing::check_tool_call::<Gemini>("recordings/shell.jsonl", Succeeded);
    testing::check_tool_call::<Gemini>("recordings/denied.jsonl", Failed);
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
        let replay = replay_case::<Gemini>(case);
        assert_eq!(replay.sent()[2]["result"]["outcome"]["optionId"], option);
        assert_eq!(replay.refusals(), refusals);
    }
}

#[test]
fn a_request_that_offers_only_a_lasting_approval_is_denied_and_reported() {
    let params =
        json!({"toolCall": {"kind": "edit", "title": "a"}, "options": [{"kind": "allow_always", "optionId": "x"}]});
    let replay = replay_events::<Gemini>(&[json!({"id": 7, "method": "session/request_permission", "params": params})]);
    assert_eq!(replay.sent()[0]["result"]["outcome"], json!({"outcome": "cancelled"}));
    assert_eq!(replay.refusals(), ["edit a"]);
}

#[test]
fn any_other_request_is_refused() {
    let answer = &replay_events::<Gemini>(&[json!({"id": 7, "method": "fs/read_text_file"})]).sent()[0];
    assert_eq!((&answer["id"], &answer["error"]["code"]), (&json!(7), &json!(-32601)));
}

#[test]
fn a_resumed_history_is_not_shown_again() {
    let recording = Recording::of_case("resume");
    assert!(recording.lines.iter().any(|(_, line)| line.contains(r#""text":"pong""#)));
    assert!(!recording.replay::<Gemini>().shows("Delta(\"pong"));
}

#[test]
fn only_three_rate_limits_in_a_row_end_the_run() {
    let recording = Recording::of_case("429");
    let (_, retry) = recording.lines.iter().find(|(_, line)| line.contains("[Retry 1/")).unwrap();
    let limit = || parse_line(retry).unwrap();
    let run = |third| {
        let answer = update("agent_message_chunk", "Hi");
        replay_events::<Gemini>(&[opened(), limit(), limit(), third, limit(), answer, ended("end_turn")])
    };
    assert_eq!(run(update("usage_update", "")).failure(), None);
    assert_eq!(run(limit()).failure(), Some("rate_limit"));
}

#[test]
fn silence_and_an_early_stop_are_failures() {
    assert_eq!(replay_events::<Gemini>(&[opened(), ended("end_turn")]).failure(), Some("bad_output"));
    let events = [opened(), update("agent_message_chunk", "Half"), ended("max_tokens")];
    assert_eq!(replay_events::<Gemini>(&events).failure(), Some("cli_failed"));
}

#[test]
fn its_own_sandbox_is_off_only_in_the_jail() {
    for confined in [true, false] {
        assert_eq!(variable::<Gemini>(&json!({"confined": confined}), "GEMINI_SANDBOX").is_some(), confined);
    }
}

#[test]
fn a_retry_explains_a_time_out_only_until_gemini_gets_on() {
    let retry = update("agent_thought_chunk", "[Retry 1/10] fetch failed. Retrying in 5s...");
    for (next, kind) in [("plan", "cli_failed"), ("agent_thought_chunk", "timeout")] {
        let events = [opened(), retry.clone(), update(next, "**Reading**"), ended("cancelled")];
        assert_eq!(
            Recording::of_events(&json!({}), &events).stopped("timeout").replay::<Gemini>().failure(),
            Some(kind)
        );
    }
}
