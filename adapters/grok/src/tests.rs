use bridge_sdk::bindings::Channel::Stderr;
use bridge_sdk::json;
use bridge_sdk::testing::{self, Recording, command_line, replay_case, replay_events};

use super::Grok;

bridge_sdk::standard_tests!(
    Grok,
    [
        prose_is_quoted_and_classified,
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
    for (reason, failure) in
        [("end_turn", None), ("EndTurn", None), ("cancelled", Some("denied")), ("max_tokens", Some("cli_failed"))]
    {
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

#[test]
fn a_session_that_cannot_be_restored_from_the_servers_is_not_found() {
    let request = json!({"session": "00000000-0000-4000-8000-000000000000", "resume": true});
    for message in
        ["Failed to restore session from remote: 404", "Failed to authenticate for session restore: no route"]
    {
        let on_stdout = Recording::of_events(&request, &[json!({"type": "error", "message": message})]);
        let on_stderr = Recording::of_events(&request, &[]).then(Stderr, &format!("Error: {message}"));
        for case in [on_stdout, on_stderr] {
            assert_eq!(case.exited(1).replay::<Grok>().failure(), Some("session_not_found"));
        }
    }
}

#[test]
fn a_run_without_a_final_event_has_the_usage_of_its_model_calls() {
    let call = json!({"type": "usage", "usage": {"input_tokens": 5, "cache_read_input_tokens": 10}});
    assert_eq!(replay_events::<Grok>(&[call.clone(), call]).outcome.usage.unwrap().input_tokens, Some(30));
}
