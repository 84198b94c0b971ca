use bridge_sdk::bindings::Channel;
use bridge_sdk::json;
use bridge_sdk::testing::{self, Recording, command_line, replay_case};

use super::Pi;

bridge_sdk::standard_tests!(
    Pi,
    [
        prose_is_quoted_and_classified,
        reasoning_stays_private,
        a_tool_call_starts_and_ends_under_one_id,
        the_prompt_goes_to_stdin_intact
    ]
);

#[test]
fn only_the_read_only_tier_limits_the_tools() {
    for tier in ["read-only", "workspace-write", "full-access"] {
        let request = json!({"tier": tier, "session": "s", "resume": true});
        let limited = command_line::<Pi>(&request).contains("--tools read,grep,find,ls --no-mcp");
        assert_eq!(limited, tier == "read-only");
    }
}

#[test]
fn project_files_and_extensions_load_only_when_asked_for() {
    assert_eq!(command_line::<Pi>(&json!({})), "--mode json -p --no-approve --no-extensions");
    let options = json!({"approve_project": true, "enable_extensions": true});
    assert_eq!(command_line::<Pi>(&json!({"options": options})), "--mode json -p --approve");
}

#[test]
fn a_session_that_names_a_file_is_refused() {
    assert_eq!(testing::refusal::<Pi>(&json!({"session": "notes.jsonl", "resume": true})).kind, "session_not_found");
}

#[test]
fn a_session_of_another_folder_is_not_found() {
    let mut recording = Recording::of_events(&json!({}), &[]);
    recording.lines.push((Channel::Stderr, "Session found in different project: /other\n".to_owned()));
    assert_eq!(recording.replay::<Pi>().failure(), Some("session_not_found"));
}

#[test]
fn usage_is_the_sum_of_this_run() {
    let input = |case| replay_case::<Pi>(case).outcome.usage.unwrap().input_tokens;
    assert_eq!([input("shell"), input("resume")], [Some(22), Some(11)]);
    assert_eq!(replay_case::<Pi>("shell").detail("tools_used"), json!(["bash"]));
}

#[test]
fn a_retry_that_works_clears_the_error() {
    let mut recording = Recording::of_case("429");
    recording.lines.retain(|(_, line)| !line.contains("agent_settled"));
    recording.lines.extend(Recording::of_case("pong").lines);
    assert_eq!(recording.replay::<Pi>().failure(), None);
}

#[test]
fn a_retry_explains_a_time_out_only_until_pi_gets_on() {
    let mut waiting = Recording::of_case("429").stopped("timeout");
    waiting.lines.truncate(waiting.lines.iter().position(|(_, line)| line.contains("auto_retry_start")).unwrap() + 1);
    assert_eq!(waiting.replay::<Pi>().failure(), Some("rate_limit"));
    let thinking = json!({"type": "message_update", "assistantMessageEvent": {"type": "thinking_delta"}});
    assert_eq!(waiting.then(Channel::Stdout, &thinking.to_string()).replay::<Pi>().failure(), Some("timeout"));
}

#[test]
fn an_answer_that_was_cut_at_the_output_limit_is_no_success() {
    let mut cut = Recording::of_case("pong");
    cut.lines
        .iter_mut()
        .for_each(|(_, line)| *line = line.replace(r#""stopReason":"stop""#, r#""stopReason":"length""#));
    let replay = cut.replay::<Pi>();
    assert_eq!((replay.failure(), replay.outcome.answer.as_str()), (Some("bad_output"), "pong"));
}
