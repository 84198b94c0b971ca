use bridge_sdk::bindings::ToolState::{Failed, Succeeded};
use bridge_sdk::json;
use bridge_sdk::testing::{self, Recording, Replay, command_line};

use super::Codex;

fn replay(case: &str) -> Replay {
    Recording::load(format!("recordings/{case}.jsonl")).replay::<Codex>()
}

#[test]
fn recordings_replay() {
    testing::check_recordings::<Codex>("recordings");
}

#[test]
fn damaged_output_never_panics_and_cut_output_never_succeeds() {
    testing::check_hostile_output::<Codex>("recordings");
}

#[test]
fn reasoning_stays_private() {
    testing::check_hidden::<Codex>("recordings/think.jsonl", "Thinking about");
}

#[test]
fn a_tool_call_starts_and_ends_under_one_id() {
    testing::check_tool_call::<Codex>("recordings/shell.jsonl", Succeeded);
    testing::check_tool_call::<Codex>("recordings/shell-fails.jsonl", Failed);
}

#[test]
fn the_prompt_goes_to_stdin_intact() {
    let prompt = "--version\n@file \"{model}\" é";
    assert_eq!(testing::plan::<Codex>(&json!({"prompt": prompt})).stdin, prompt);
}

#[test]
fn its_own_sandbox_is_off_only_in_the_jail_or_at_full_access() {
    for (tier, confined, mode) in [
        ("read-only", false, "read-only"),
        ("workspace-write", false, "workspace-write"),
        ("full-access", false, "danger-full-access"),
        ("read-only", true, "danger-full-access"),
        ("workspace-write", true, "danger-full-access"),
    ] {
        let request = json!({"tier": tier, "confined": confined});
        assert!(command_line::<Codex>(&request).contains(&format!(" -s {mode} ")), "{request}");
        assert_eq!(testing::plan::<Codex>(&request).env.len(), usize::from(confined));
    }
}

#[test]
fn resume_keeps_the_read_only_tier() {
    let session = "01a2acab-91a0-7782-9ef8-b43e6f8e8a79";
    let request = json!({"tier": "read-only", "confined": false, "session": session, "resume": true, "model": "m"});
    let expected = "exec --json --skip-git-repo-check -s read-only -m {model} resume {session} -";
    assert_eq!(command_line::<Codex>(&request), expected);
}

#[test]
fn a_session_that_is_no_uuid_is_refused() {
    assert_eq!(testing::refusal::<Codex>(&json!({"session": "my-thread", "resume": true})).kind, "session_not_found");
}

#[test]
fn usage_on_resume_covers_the_whole_session() {
    let replay = replay("resume");
    let usage = replay.outcome.usage.unwrap();
    assert_eq!((usage.input_tokens, usage.whole_session), (Some(22), true));
    assert_eq!(replay.detail("cli_usage")["input_tokens"], 22);
}

#[test]
fn a_retried_error_does_not_fail_the_run() {
    let events = [
        json!({"type": "error", "message": "Reconnecting... 1/5 (unexpected status 429)"}),
        json!({"type": "item.completed", "item": {"type": "agent_message", "text": "pong"}}),
        json!({"type": "turn.completed"}),
    ];
    let replay = Recording::of_events(&json!({}), &events).replay::<Codex>();
    assert_eq!((replay.failure(), replay.health()), (None, Some("authenticated")));
}
