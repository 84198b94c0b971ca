use bridge_sdk::bindings::Channel::Stdout;
use bridge_sdk::testing::{self, Recording};
use bridge_sdk::{Value, json};

use super::Template;

fn refusal(request: &Value) -> String {
    let failure = testing::refusal::<Template>(request);
    assert_eq!(failure.kind, "invalid_input");
    failure.message
}

#[test]
fn recordings_replay() {
    testing::check_recordings::<Template>("recordings");
}

#[test]
fn damaged_output_never_panics() {
    testing::check_damaged_output::<Template>("recordings");
}

#[test]
fn the_prompt_goes_one_way_only() {
    let plan = |args| testing::plan::<Template>(&json!({"prompt": "{model}", "config": {"args": args}}));
    let (piped, passed) = (plan(["-p", "{{prompt}}"]), plan(["-p", "{prompt}"]));
    assert_eq!((piped.stdin.as_str(), piped.prompt), ("{model}", None));
    assert_eq!((passed.stdin.as_str(), passed.prompt.as_deref()), ("", Some("{model}")));
}

#[test]
fn settings_that_contradict_the_arguments_are_refused() {
    for (config, named) in [
        (json!({"args": [], "prompt_transport": "arg"}), "prompt_transport"),
        (json!({"args": ["{prompt}"], "prompt_transport": "stdin"}), "prompt_transport"),
        (json!({"args": [], "output_mode": "file"}), "{{output_file}}"),
        (json!({"args": ["{model}"]}), "default_model"),
    ] {
        assert!(refusal(&json!({"config": config})).contains(named), "{config}");
    }
}

#[test]
fn a_model_that_would_be_ignored_is_refused() {
    assert!(refusal(&json!({"model": "big", "config": {"default_model": "small"}})).contains("leave out `model`"));
    assert_eq!(testing::plan::<Template>(&json!({"model": "m", "config": {"default_model": "m"}})).stdin, "Hello.");
}

#[test]
fn the_prompt_limit_counts_bytes_and_instructions() {
    let request = |limit| json!({"prompt": "é", "instructions": "a", "config": {"max_prompt_bytes": limit}});
    assert_eq!(testing::plan::<Template>(&request(5)).stdin, "a\n\né");
    assert!(refusal(&request(4)).contains("5 bytes"));
}

#[test]
fn in_file_mode_stdout_is_never_the_answer() {
    let replay = testing::replay_case::<Template>("file");
    assert!(replay.shows("pong") && !replay.shows("Working"));
}

#[test]
fn a_run_that_was_stopped_is_no_success() {
    let stopped = Recording::of_case("stdout").stopped("timeout");
    assert_eq!(stopped.replay::<Template>().failure(), Some("timeout"));
}

#[test]
fn a_login_prompt_is_no_answer_however_the_run_ends() {
    let printing = |text| Recording::of_events(&json!({}), &[]).then(Stdout, text);
    let prompt = printing("Not logged in.\nRun `cli login`.");
    for case in [prompt.clone(), prompt.clone().exited(1), prompt.stopped("timeout")] {
        let replay = case.replay::<Template>();
        assert_eq!((replay.failure(), replay.message()), (Some("auth"), "Not logged in.\nRun `cli login`."));
    }
    assert_eq!(printing("Not logged in users see the front page.").replay::<Template>().failure(), None);
    assert!(printing("Update to 2.0 first.\nBye.").exited(1).replay::<Template>().message().contains("Update to 2.0"));
}

#[test]
fn only_an_error_at_the_end_of_stdout_explains_a_time_out() {
    for (text, kind) in [("Working\nAPI Error: 429", "rate_limit"), ("API Error: 429\nWorking", "timeout")] {
        let slow = Recording::of_events(&json!({}), &[]).then(Stdout, text).stopped("timeout");
        assert_eq!(slow.replay::<Template>().failure(), Some(kind));
    }
}
