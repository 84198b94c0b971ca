use bridge_sdk::testing::{self, Recording, command_line, replay_case, replay_events, variable};
use bridge_sdk::{json, parse_line};

use super::Claude;

bridge_sdk::standard_tests!(
    Claude,
    [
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
