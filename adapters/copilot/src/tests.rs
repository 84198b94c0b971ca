use bridge_sdk::json;
use bridge_sdk::testing::{Recording, command_line, replay_events};

use super::Copilot;

bridge_sdk::standard_tests!(
    Copilot,
    [
        prose_is_quoted_and_classified,
        reasoning_stays_private,
        a_tool_call_starts_and_ends_under_one_id,
        the_prompt_goes_to_stdin_intact,
        usage_on_resume_covers_the_whole_session
    ]
);

#[test]
fn only_the_read_only_tier_limits_the_tools() {
    for tier in ["read-only", "workspace-write", "full-access"] {
        let request = json!({"tier": tier, "session": "s", "resume": true, "options": {"dangerously_allow_all": true}});
        let limited = command_line::<Copilot>(&request).contains("--available-tools=view,grep,glob");
        assert_eq!(limited, tier == "read-only");
    }
}

#[test]
fn options_become_arguments_only_when_given() {
    let options = json!({"effort": "high", "max_ai_credits": 30, "dangerously_allow_all": true});
    let plain = command_line::<Copilot>(&json!({"options": {"dangerously_allow_all": false}}));
    let added =
        "--allow-all --model {model} --reasoning-effort {option:effort} --max-ai-credits {option:max_ai_credits}";
    assert_eq!(command_line::<Copilot>(&json!({"model": "m", "options": options})), format!("{plain} {added}"));
}

#[test]
fn a_denied_tool_with_an_answer_is_a_refusal_and_without_one_a_failure() {
    let mut recording = Recording::of_case("denied");
    assert!(recording.replay::<Copilot>().refusals()[0].contains("cat /etc/hostname"));
    let denial = recording.lines.iter().position(|(_, line)| line.contains("tool.execution_complete")).unwrap();
    recording.lines.drain(denial + 1..recording.lines.len() - 1);
    assert_eq!(recording.replay::<Copilot>().failure(), Some("denied"));
}

#[test]
fn a_failing_code_in_the_result_fails_the_run() {
    let recording = Recording::of_events(&json!({}), &[json!({"type": "result", "exitCode": 1})]);
    assert_eq!(recording.stopped("done").replay::<Copilot>().failure(), Some("cli_failed"));
}

#[test]
fn a_sub_agent_does_not_give_the_answer() {
    let events = [
        json!({"type": "assistant.message", "data": {"content": "mine"}}),
        json!({"type": "assistant.message", "agentId": "a", "data": {"content": "theirs"}}),
        json!({"type": "result", "exitCode": 0}),
    ];
    assert_eq!(replay_events::<Copilot>(&events).outcome.answer, "mine");
}

#[test]
fn an_aborted_turn_is_no_success_whatever_the_exit_code() {
    let message = json!({"type": "assistant.message", "data": {"content": "Half"}});
    let abort = json!({"type": "abort", "data": {"reason": "user_initiated"}});
    let events = [message.clone(), abort, message, json!({"type": "result", "exitCode": 0})];
    let aborted = Recording::of_events(&json!({}), &events);
    assert_eq!(aborted.replay::<Copilot>().message(), "copilot's turn was aborted (user_initiated).");
    assert_eq!(aborted.stopped("timeout").replay::<Copilot>().failure(), Some("timeout"));
}

#[test]
fn a_time_out_while_copilot_retries_has_the_cause_of_the_retry() {
    let mut waiting = Recording::of_case("quota").stopped("timeout");
    waiting.lines.retain(|(_, line)| !line.contains("session.error"));
    assert_eq!(waiting.replay::<Copilot>().failure(), Some("quota"));
}
