use bridge_sdk::json;
use bridge_sdk::testing::{self, Recording, command_line, replay_case, replay_events};

use super::Codex;

bridge_sdk::standard_tests!(
    Codex,
    [
        prose_is_quoted_and_classified,
        reasoning_stays_private,
        a_tool_call_starts_and_ends_under_one_id,
        the_prompt_goes_to_stdin_intact,
        a_session_id_that_is_not_a_uuid_is_refused,
        usage_on_resume_covers_the_whole_session
    ]
);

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
fn the_usage_that_codex_reports_is_kept_as_a_detail() {
    assert_eq!(replay_case::<Codex>("resume").detail("cli_usage")["input_tokens"], 22);
}

#[test]
fn a_retried_error_does_not_fail_the_run() {
    let events = [
        json!({"type": "error", "message": "Reconnecting... 1/5 (unexpected status 429)"}),
        json!({"type": "item.completed", "item": {"type": "agent_message", "text": "pong"}}),
        json!({"type": "turn.completed"}),
    ];
    let replay = replay_events::<Codex>(&events);
    assert_eq!((replay.failure(), replay.health()), (None, Some("authenticated")));
}

#[test]
fn a_retry_explains_a_time_out_only_until_codex_gets_on() {
    let retry = json!({"type": "error", "message": "Reconnecting... 2/5 (unexpected status 401)"});
    for (item, kind) in [("error", "auth"), ("reasoning", "timeout"), ("command_execution", "timeout")] {
        let events = [retry.clone(), json!({"type": "item.completed", "item": {"type": item}})];
        assert_eq!(
            Recording::of_events(&json!({}), &events).stopped("timeout").replay::<Codex>().failure(),
            Some(kind)
        );
    }
}

#[test]
fn a_turn_without_a_message_completes_with_a_warning() {
    let replay = replay_events::<Codex>(&[json!({"type": "turn.completed"})]);
    assert!(replay.failure().is_none() && replay.shows("without a word"));
}
