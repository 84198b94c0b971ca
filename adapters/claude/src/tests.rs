use bridge_sdk::testing::{self, Recording, command_line, replay_case, replay_events, variable};
use bridge_sdk::{Value, json, parse_line};

use super::Claude;

bridge_sdk::standard_tests!(
    Claude,
    [
        prose_is_quoted_and_classified,
        reasoning_stays_private,
        a_tool_call_starts_and_ends_under_one_id,
        a_session_id_that_is_not_a_uuid_is_refused,
        usage_on_resume_is_this_run_alone
    ]
);

#[test]
fn the_prompt_is_one_line_of_json_that_claude_takes_as_text() {
    let prompt = "/help\n@file \"{model}\" é";
    let line = parse_line(&testing::plan::<Claude>(&json!({"prompt": prompt})).stdin).unwrap();
    assert_eq!((&line["message"]["content"], &line["client_composed"]), (&json!(prompt), &json!(true)));
}

#[test]
fn the_read_only_tier_holds_whatever_the_options() {
    let line = |tier| command_line::<Claude>(&json!({"tier": tier, "options": {"dangerously_allow_all": true}}));
    assert!(line("read-only").contains("--permission-mode dontAsk --tools=Read,Grep,Glob"));
    assert!(line("workspace-write").contains("--permission-mode bypassPermissions"));
}

#[test]
fn claude_is_told_of_a_sandbox_only_inside_one() {
    for confined in [true, false] {
        let request = json!({"confined": confined, "options": {"dangerously_allow_all": true}});
        assert_eq!(command_line::<Claude>(&request).contains("sandbox"), confined);
        assert_eq!(variable::<Claude>(&request, "IS_SANDBOX").is_some(), confined);
    }
}

#[test]
fn cost_on_resume_is_this_run_alone() {
    let cost = |case| replay_case::<Claude>(case).outcome.usage.unwrap().cost_usd.unwrap();
    assert!(cost("pong") > 0.0 && (cost("resume") - cost("pong")).abs() < 1e-9);
}

#[test]
fn a_denied_tool_with_an_answer_is_a_refusal_and_without_one_a_failure() {
    let mut recording = Recording::of_case("denied");
    assert!(recording.replay::<Claude>().refusals()[0].contains("/etc/hostname"));
    recording.lines.retain(|(_, line)| !line.contains(r#""text":"done""#));
    recording.lines.iter_mut().for_each(|(_, line)| *line = line.replace(r#""result":"done""#, r#""result":"""#));
    assert_eq!(recording.replay::<Claude>().failure(), Some("denied"));
}

#[test]
fn a_spent_subscription_is_a_quota_failure() {
    let text = "You've hit your limit · resets 3pm";
    let result =
        json!({"type": "result", "subtype": "success", "is_error": true, "api_error_status": 429, "result": text});
    assert_eq!(replay_events::<Claude>(&[result]).failure(), Some("quota"));
}

#[test]
fn text_from_a_sub_agent_is_not_shown() {
    let message = json!({"content": [{"type": "text", "text": "theirs"}]});
    let event = json!({"type": "assistant", "parent_tool_use_id": "t", "message": message});
    assert!(!replay_events::<Claude>(&[event]).shows("theirs"));
}

/// A successful result, with these fields in the place of its own.
fn result(mut fields: Value) -> Value {
    for (key, value) in [("type", json!("result")), ("subtype", json!("success")), ("is_error", json!(false))] {
        fields.as_object_mut().unwrap().entry(key).or_insert(value);
    }
    fields
}

#[test]
fn every_spent_allowance_is_quota_and_a_busy_server_is_not() {
    for (text, status, kind) in [
        ("You're out of extra usage · resets 4pm (UTC)", 429, "quota"),
        ("API Error: 400 You're out of extra usage. Add more and keep going.", 400, "quota"),
        ("You're out of usage credits.", 429, "quota"),
        ("Opus weekly limit reached ∙ resets Oct 9", 429, "quota"),
        ("API Error: Server is temporarily limiting requests (not your usage limit)", 429, "rate_limit"),
    ] {
        let failed = result(json!({"is_error": true, "api_error_status": status, "result": text}));
        assert_eq!(replay_events::<Claude>(&[failed]).failure(), Some(kind), "{text}");
    }
}

#[test]
fn an_api_error_is_no_answer_even_in_a_successful_result() {
    let message = json!({"content": [{"type": "text", "text": "No access."}]});
    let error = json!({"type": "assistant", "error": "authentication_failed", "message": message});
    assert_eq!(replay_events::<Claude>(&[error, result(json!({"result": "No access."}))]).failure(), Some("auth"));
    let notice = result(json!({"result": "Claude AI usage limit reached|1760000000"}));
    assert_eq!(replay_events::<Claude>(&[notice]).failure(), Some("quota"));
}

#[test]
fn a_time_out_while_claude_retries_has_the_cause_of_the_retry() {
    let retry = json!({"type": "system", "subtype": "api_retry", "error": "rate_limit", "error_status": 429});
    let aborted = result(json!({"is_error": true, "terminal_reason": "aborted_streaming"}));
    for (status, kind) in [("allowed_warning", "rate_limit"), ("rejected", "quota")] {
        let limit = json!({"type": "rate_limit_event", "rate_limit_info": {"status": status}});
        let waiting = Recording::of_events(&json!({}), &[limit, retry.clone(), aborted.clone()]);
        assert_eq!(waiting.stopped("timeout").replay::<Claude>().failure(), Some(kind));
    }
}

#[test]
fn an_unfinished_turn_is_no_success() {
    for (key, value, kind) in [
        ("stop_reason", "max_tokens", "bad_output"),
        ("stop_reason", "refusal", "denied"),
        ("terminal_reason", "aborted_tools", "cli_failed"),
        ("terminal_reason", "hook_stopped", "cli_failed"),
    ] {
        assert_eq!(replay_events::<Claude>(&[result(json!({"result": "Half", key: value}))]).failure(), Some(kind));
    }
}

#[test]
fn earlier_versions_give_their_usage_in_other_places() {
    let model = json!({"inputTokens": 1, "cacheReadInputTokens": 20, "cacheCreationInputTokens": 300});
    let plain = json!({"input_tokens": 2, "cache_read_input_tokens": 40, "cache_creation_input_tokens": 600});
    for (version, fields, whole_session) in [
        ("2.1.99", json!({"modelUsage": {"a": model, "b": model}}), false),
        ("2.1.280", json!({"modelUsage": {"a": model, "b": model}}), true),
        ("1.0.50", json!({"usage": plain}), false),
    ] {
        let init = json!({"type": "system", "subtype": "init", "claude_code_version": version});
        let usage = replay_events::<Claude>(&[init, result(fields)]).outcome.usage.unwrap();
        assert_eq!(
            (usage.input_tokens, usage.cached_tokens, usage.whole_session),
            (Some(642), Some(40), whole_session)
        );
    }
}
