use bridge_sdk::bindings::{Action, Channel, Piece, ToolState};
use bridge_sdk::testing::{self, Recording, command_line, replay_case, replay_events, variable};
use bridge_sdk::{Adapter, Value, json, serde_json};

use super::{LONGEST_LINGER_MS, LONGEST_RETRY_MS, Opencode};

#[test]
fn the_standard_checks_for_a_format_without_a_final_event_pass() {
    testing::standard::recordings_replay::<Opencode>();
    testing::standard::a_tool_call_starts_and_ends_under_one_id::<Opencode>();
    testing::standard::the_prompt_goes_to_stdin_intact::<Opencode>();
    testing::standard::prose_is_quoted_and_classified::<Opencode>();
    testing::check_damaged_output::<Opencode>("recordings");
}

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

#[test]
fn a_clean_exit_after_text_needs_no_last_step_finish() {
    let (start, tool) = (json!({"type": "step_start"}), json!({"type": "tool_use", "part": {"id": "1"}}));
    let case = |events: &[Value]| Recording::of_events(&json!({}), events);
    let good = case(&[start.clone(), tool.clone(), finish("tool-calls"), start.clone(), text("done")]);
    assert_eq!(good.replay::<Opencode>().failure(), None);
    for bad in [
        good.clone().exited(1),
        good.clone().stopped("done"),
        good.then(Channel::Stdout, r#"{"type":"tool_u"#),
        case(&[start.clone(), text("Looking."), tool]),
        case(&[text("Looking."), finish("tool-calls"), start]),
    ] {
        assert!(bad.replay::<Opencode>().failure().is_some(), "{bad:?}");
    }
}

#[test]
fn version_2_names_an_error_by_its_type_and_may_start_the_step_after_it() {
    for (name, kind) in [
        ("provider.quota", "quota"),
        ("provider.free-limit", "quota"),
        ("provider.rate-limit", "rate_limit"),
        ("provider.auth", "auth"),
        ("provider.no-route", "cli_failed"),
    ] {
        let case = |event| {
            let error = json!({"type": event, "error": {"type": name, "message": "No."}});
            Recording::of_events(&json!({}), &[error, json!({"type": "step_start"})])
        };
        for case in [case("error").exited(1), case("retry").stopped("timeout")] {
            let replay = case.replay::<Opencode>();
            assert_eq!((replay.failure(), replay.message()), (Some(kind), "No."));
        }
    }
}

#[test]
fn version_2_has_a_tool_calls_id_and_exit_code_in_other_places() {
    let state = json!({"status": "completed", "metadata": {"metadata": {"exit": 3}}});
    let replay = replay_events::<Opencode>(&[json!({"type": "tool_use", "part": {"id": "a", "state": state}})]);
    assert_eq!(replay.tool_calls()[1], ("a", ToolState::Failed));
}

#[test]
fn reasoning_that_the_output_includes_is_not_added_again() {
    let mut step = finish("stop");
    step["part"]["tokens"] = json!({"total": 130, "input": 100, "output": 30, "reasoning": 20});
    assert_eq!(replay_events::<Opencode>(&[step]).outcome.usage.unwrap().output_tokens, Some(30));
}
