use bridge_sdk::bindings::{Action, Piece};
use bridge_sdk::testing::{self, Recording, command_line, replay_case, replay_events, variable};
use bridge_sdk::{Adapter, Value, json, serde_json};

use super::{LONGEST_LINGER_MS, LONGEST_RETRY_MS, Opencode};

bridge_sdk::standard_tests!(Opencode, [a_tool_call_starts_and_ends_under_one_id, the_prompt_goes_to_stdin_intact]);

fn text(text: &str) -> Value {
    json!({"type": "text", "part": {"text": text}})
}

fn finish(reason: &str) -> Value {
    let tokens = json!({"input": 1, "output": 20, "reasoning": 300, "cache": {"read": 4000, "write": 50000}});
    json!({"type": "step_finish", "part": {"reason": reason, "tokens": tokens, "cost": 0.25}})
}

#[test]
fn reasoning_stays_private() {
    let reasoning = json!({"type": "reasoning", "part": {"text": "private"}});
    let replay = replay_events::<Opencode>(&[reasoning, text("said"), finish("stop")]);
    assert!(replay.shows("said") && !replay.shows("private"));
}

#[test]
fn only_the_read_only_tier_takes_the_shell_and_edits_away() {
    for tier in ["read-only", "workspace-write", "full-access"] {
        let request = json!({"tier": tier, "session": "s", "resume": true, "options": {"dangerously_allow_all": true}});
        assert_eq!(variable::<Opencode>(&request, "OPENCODE_PERMISSION").is_some(), tier == "read-only");
    }
}

#[test]
fn options_become_arguments_only_when_given() {
    let request = json!({"model": "m", "options": {"effort": "high", "dangerously_allow_all": true}});
    let plain = command_line::<Opencode>(&json!({"options": {"dangerously_allow_all": false}}));
    assert_eq!(command_line::<Opencode>(&request), plain + " --model={model} --variant={option:effort} --auto");
}

#[test]
fn the_project_is_trusted_only_when_approved() {
    for approved in [false, true] {
        let request = json!({"options": {"approve_project": approved}});
        assert_eq!(variable::<Opencode>(&request, "OPENCODE_DISABLE_PROJECT_CONFIG").is_none(), approved);
    }
}

#[test]
fn an_awkward_workspace_path_stays_a_path() {
    let mut request = testing::request(&json!({}));
    request.workspace = r#"/a"},"mcp":{file:/b}\{tmp}"#.to_owned();
    let env = Opencode::plan(&request).unwrap().1.env;
    let (_, config) = env.iter().find(|(name, _)| name == "OPENCODE_CONFIG_CONTENT").unwrap();
    let [Piece::Text(config)] = config.as_slice() else { panic!("{config:?}") };
    assert!(!config.contains("{file:"));
    let expected = json!({"instructions": [request.workspace + "/AGENTS.md"], "snapshot": false});
    assert_eq!(serde_json::from_str::<Value>(config).unwrap(), expected);
}

#[test]
fn a_denied_tool_is_a_refusal() {
    assert!(replay_case::<Opencode>("denied").refusals()[0].contains("cat /etc/hostname"));
}

#[test]
fn usage_sums_the_steps_with_cache_and_reasoning_included() {
    let usage = replay_events::<Opencode>(&[finish("tool-calls"), text("done"), finish("stop")]).outcome.usage.unwrap();
    assert_eq!((usage.input_tokens, usage.cached_tokens), (Some(108_002), Some(8000)));
    assert_eq!((usage.output_tokens, usage.reasoning_tokens, usage.cost_usd), (Some(640), Some(600), Some(0.5)));
}

#[test]
fn only_a_step_that_ends_well_completes_the_run() {
    let ends = [("stop", None), ("tool-calls", Some("bad_output")), ("length", Some("bad_output"))];
    for (reason, failure) in ends.into_iter().chain([("content-filter", Some("cli_failed"))]) {
        assert_eq!(replay_events::<Opencode>(&[text("some"), finish(reason)]).failure(), failure, "{reason}");
    }
    let unfinished = [text("some"), finish("stop"), json!({"type": "step_start"})];
    assert_eq!(replay_events::<Opencode>(&unfinished).failure(), Some("bad_output"));
}

#[test]
fn each_line_after_the_last_step_sets_the_timer_again() {
    let actions = |last| replay_events::<Opencode>(&[text("some"), finish("stop"), json!({"type": last})]).actions;
    assert_eq!(actions("other"), [Action::DoneAfter(LONGEST_LINGER_MS), Action::DoneAfter(LONGEST_LINGER_MS)]);
    assert_eq!(actions("step_start"), [Action::DoneAfter(LONGEST_LINGER_MS)]);
}

#[test]
fn a_long_wait_for_a_limit_ends_as_that_limit() {
    for (case, kind) in [("429", "rate_limit"), ("quota", "quota")] {
        let mut waiting = Recording::of_case(case).stopped("done");
        waiting.lines.truncate(1);
        let replay = waiting.replay::<Opencode>();
        assert_eq!((replay.failure(), &replay.actions[..]), (Some(kind), &[Action::DoneAfter(LONGEST_RETRY_MS)][..]));

        waiting.lines.extend(Recording::of_case("pong").lines);
        assert_eq!(waiting.replay::<Opencode>().failure(), None);
    }
}
