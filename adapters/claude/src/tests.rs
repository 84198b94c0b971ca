use bridge_sdk::bindings::ToolState::{Failed, Succeeded};
use bridge_sdk::testing::{self, Recording, Replay, command_line};
use bridge_sdk::{Value, json, parse_line};

use super::Claude;

fn load(case: &str) -> Recording {
    Recording::load(format!("recordings/{case}.jsonl"))
}

fn replay(events: &[Value]) -> Replay {
    Recording::of_events(&json!({}), events).replay::<Claude>()
}

#[test]
fn recordings_replay() {
    testing::check_recordings::<Claude>("recordings");
}

#[test]
fn damaged_output_never_panics_and_cut_output_never_succeeds() {
    testing::check_hostile_output::<Claude>("recordings");
}

#[test]
fn reasoning_stays_private() {
    testing::check_hidden::<Claude>("recordings/think.jsonl", "Thinking about");
}

#[test]
fn a_tool_call_starts_and_ends_under_one_id() {
    testing::check_tool_call::<Claude>("recordings/shell.jsonl", Succeeded);
    testing::check_tool_call::<Claude>("recordings/shell-fails.jsonl", Failed);
}

#[test]
fn usage_on_resume_is_this_run_alone() {
    let replay = load("resume").replay::<Claude>();
    let usage = replay.outcome.usage.unwrap();
    assert_eq!((usage.input_tokens, usage.output_tokens, usage.whole_session), (Some(11), Some(7), false));
    assert!(replay.detail("cli_usage").is_object());
}

#[test]
fn a_title_or_index_is_no_session_id() {
    assert_eq!(testing::refusal::<Claude>(&json!({"session": "latest", "resume": true})).kind, "session_not_found");
}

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
        assert_eq!(testing::plan::<Claude>(&request).env.iter().any(|(name, _)| name == "IS_SANDBOX"), confined);
    }
}

#[test]
fn cost_on_resume_is_this_run_alone() {
    let cost = |case| load(case).replay::<Claude>().outcome.usage.unwrap().cost_usd.unwrap();
    assert!(cost("pong") > 0.0 && (cost("resume") - cost("pong")).abs() < 1e-9);
}

#[test]
fn a_denied_tool_with_an_answer_is_a_refusal_and_without_one_a_failure() {
    let mut recording = load("denied");
    assert!(recording.replay::<Claude>().refusals()[0].contains("/etc/hostname"));
    recording.lines.retain(|(_, line)| !line.contains(r#""text":"done""#));
    recording.lines.iter_mut().for_each(|(_, line)| *line = line.replace(r#""result":"done""#, r#""result":"""#));
    assert_eq!(recording.replay::<Claude>().failure(), Some("denied"));
}

#[test]
fn a_spent_subscription_is_quota() {
    let text = "You've hit your limit · resets 3pm";
    let result =
        json!({"type": "result", "subtype": "success", "is_error": true, "api_error_status": 429, "result": text});
    assert_eq!(replay(&[result]).failure(), Some("quota"));
}

#[test]
fn a_sub_agent_does_not_speak_for_the_run() {
    let message = json!({"content": [{"type": "text", "text": "theirs"}]});
    assert!(!replay(&[json!({"type": "assistant", "parent_tool_use_id": "t", "message": message})]).shows("theirs"));
}
