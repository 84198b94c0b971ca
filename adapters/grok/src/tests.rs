use bridge_sdk::json;
use bridge_sdk::testing::{self, command_line, replay_case, replay_events};

use super::Grok;

bridge_sdk::standard_tests!(
    Grok,
    [
        reasoning_stays_private,
        a_tool_call_starts_and_ends_under_one_id,
        a_session_id_that_is_not_a_uuid_is_refused,
        usage_on_resume_is_this_run_alone
    ]
);

#[test]
fn only_a_prompt_that_opens_like_a_command_gets_a_line_before_it() {
    let sent = |prompt| testing::plan::<Grok>(&json!({"prompt": prompt})).prompt.unwrap();
    assert_eq!(sent("--version /help {model}"), "--version /help {model}");
    assert_eq!(sent(" \n/compact"), "The request:\n \n/compact");
}

#[test]
fn its_own_sandbox_is_off_only_in_the_jail() {
    for confined in [true, false] {
        assert_eq!(command_line::<Grok>(&json!({"confined": confined})).contains("--sandbox off"), confined);
    }
}

#[test]
fn only_end_turn_is_a_success() {
    for (reason, failure) in [("end_turn", None), ("cancelled", Some("denied")), ("max_tokens", Some("cli_failed"))] {
        let events = [json!({"type": "text", "data": "Half"}), json!({"type": "end", "stopReason": reason})];
        assert_eq!(replay_events::<Grok>(&events).failure(), failure);
    }
}

#[test]
fn a_cancelled_tool_is_named() {
    assert!(replay_case::<Grok>("denied").refusals()[0].contains("server__write"));
}

#[test]
fn input_includes_what_was_cached() {
    let usage = json!({"input_tokens": 1, "cache_read_input_tokens": 2, "cache_creation_input_tokens": 4});
    let end = json!({"type": "end", "stopReason": "end_turn", "usage": usage, "total_cost_usd": 0.5});
    let usage = replay_events::<Grok>(&[end]).outcome.usage.unwrap();
    assert_eq!((usage.input_tokens, usage.cached_tokens, usage.cost_usd), (Some(7), Some(2), Some(0.5)));
}
