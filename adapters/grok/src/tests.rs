use bridge_sdk::bindings::ToolState::{Failed, Succeeded};
use bridge_sdk::testing::{self, Recording, Replay, command_line};
use bridge_sdk::{Value, json};

use super::Grok;

fn load(case: &str) -> Recording {
    Recording::load(format!("recordings/{case}.jsonl"))
}

fn replay(events: &[Value]) -> Replay {
    Recording::of_events(&json!({}), events).replay::<Grok>()
}

#[test]
fn recordings_replay() {
    testing::check_recordings::<Grok>("recordings");
}

#[test]
fn damaged_output_never_panics_and_cut_output_never_succeeds() {
    testing::check_hostile_output::<Grok>("recordings");
}

#[test]
fn reasoning_stays_private() {
    testing::check_hidden::<Grok>("recordings/think.jsonl", "Thinking about");
}

#[test]
fn a_tool_call_starts_and_ends_under_one_id() {
    testing::check_tool_call::<Grok>("recordings/shell.jsonl", Succeeded);
    testing::check_tool_call::<Grok>("recordings/shell-fails.jsonl", Failed);
}

#[test]
fn usage_on_resume_is_this_run_alone() {
    let replay = load("resume").replay::<Grok>();
    let usage = replay.outcome.usage.unwrap();
    assert_eq!((usage.input_tokens, usage.output_tokens, usage.whole_session), (Some(11), Some(7), false));
    assert!(replay.detail("cli_usage").is_object());
}

#[test]
fn a_title_or_index_is_no_session_id() {
    assert_eq!(testing::refusal::<Grok>(&json!({"session": "latest", "resume": true})).kind, "session_not_found");
}

#[test]
fn only_a_prompt_that_opens_like_a_command_gets_a_line_before_it() {
    let sent = |prompt| testing::plan::<Grok>(&json!({"prompt": prompt})).prompt.unwrap();
    assert_eq!(sent("--version /help {model}"), "--version /help {model}");
    assert_eq!(sent(" \n/compact"), "The request:\n \n/compact");
}

#[test]
fn its_own_sandbox_is_off_only_inside_ours() {
    for confined in [true, false] {
        assert_eq!(command_line::<Grok>(&json!({"confined": confined})).contains("--sandbox off"), confined);
    }
}

#[test]
fn only_end_turn_is_a_success() {
    for (reason, failure) in [("end_turn", None), ("cancelled", Some("denied")), ("max_tokens", Some("cli_failed"))] {
        let events = [json!({"type": "text", "data": "Half"}), json!({"type": "end", "stopReason": reason})];
        assert_eq!(replay(&events).failure(), failure);
    }
}

#[test]
fn a_cancelled_tool_is_named() {
    assert!(load("denied").replay::<Grok>().refusals()[0].contains("server__write"));
}

#[test]
fn input_includes_what_was_cached() {
    let usage = json!({"input_tokens": 1, "cache_read_input_tokens": 2, "cache_creation_input_tokens": 4});
    let end = json!({"type": "end", "stopReason": "end_turn", "usage": usage, "total_cost_usd": 0.5});
    let usage = replay(&[end]).outcome.usage.unwrap();
    assert_eq!((usage.input_tokens, usage.cached_tokens, usage.cost_usd), (Some(7), Some(2), Some(0.5)));
}
