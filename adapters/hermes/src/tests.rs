use bridge_sdk::bindings::Channel::{Stderr, Stdout};
use bridge_sdk::json;
use bridge_sdk::testing::{self, Recording, Replay, command_line};

use super::Hermes;

bridge_sdk::standard_tests!(Hermes, [prose_is_quoted_and_classified]);

/// The first line of the box that hermes draws around its reasoning.
fn reasoning_box() -> String {
    let lines = Recording::of_case("think").lines;
    lines.into_iter().map(|(_, line)| line).find(|line| line.contains("Reasoning")).unwrap()
}

fn printing(stdout: &str) -> Recording {
    let mut recording = Recording::of_events(&json!({}), &[]);
    recording.lines = vec![(Stderr, "session_id: 1\n".to_owned()), (Stdout, stdout.to_owned())];
    recording
}

fn replay(stdout: &str) -> Replay {
    printing(stdout).replay::<Hermes>()
}

#[test]
fn reasoning_stays_private() {
    for before in ["", "a notice in LF\n"] {
        let replay = replay(&format!("{before}\r\n{}private\r\n⚠ private\r\nsaid\n", reasoning_box()));
        assert_eq!((replay.failure(), replay.outcome.answer.as_str()), (None, "said"));
        assert!(!replay.shows("private"));
    }
    assert!(!replay(&format!("{}private, and cut", reasoning_box())).shows("private"));
}

#[test]
fn a_notice_is_a_warning_and_no_part_of_the_answer() {
    let replay = replay("  ⚠ no scanner\r\n  ┊ review diff\r\n\n  one\n\n⚠ two\n");
    assert_eq!(replay.outcome.answer, "  one\n\n⚠ two");
    assert!(replay.shows("Warning(\"no scanner\")"));
}

#[test]
fn crlf_inside_an_answer_is_kept_or_its_loss_is_reported() {
    assert_eq!(replay("one\ntwo\r\nthree\n").outcome.answer, "one\ntwo\r\nthree");
    assert!(replay(&format!("{}one\ntwo\r\nthree\n", reasoning_box())).shows("were left out"));
}

#[test]
fn an_answer_may_speak_of_errors() {
    assert_eq!(replay("HTTP 401: Incorrect API key provided.\n").failure(), None);
}

#[test]
fn no_answer_or_no_session_id_is_a_failure() {
    assert_eq!(replay("\n").failure(), Some("bad_output"));
    let mut recording = printing("pong\n");
    recording.lines.remove(0);
    assert_eq!(recording.replay::<Hermes>().failure(), Some("bad_output"));
}

#[test]
fn a_home_without_a_provider_is_signed_out() {
    let mut recording = printing("\nIt looks like Hermes isn't configured yet -- no API keys or providers found.\n");
    recording.exit_code = Some(1);
    assert_eq!(recording.replay::<Hermes>().failure(), Some("auth"));
}

#[test]
fn the_prompt_is_whole_and_never_opens_with_a_path() {
    let planned = |prompt: &str| testing::plan::<Hermes>(&json!({"prompt": prompt})).prompt.unwrap();
    for prompt in ["--version\n@file \"{model}\" é", &"x".repeat(1 << 20)] {
        assert_eq!(planned(prompt), prompt);
    }
    for prompt in ["/a.png", " ~/a.png", "\"./a b.png\" look", "file:///a.png", "--"] {
        assert_eq!(planned(prompt), format!("The request:\n{prompt}"));
    }
}

#[test]
fn the_read_only_tier_has_no_shell_even_on_resume() {
    let line = command_line::<Hermes>(&json!({"tier": "read-only", "session": "s", "resume": true}));
    assert!(line.contains("--toolsets=file ") && !line.contains("--yolo"), "{line}");
    assert_eq!(
        testing::refusal::<Hermes>(&json!({"tier": "read-only", "options": {"toolsets": "terminal"}})).kind,
        "invalid_input"
    );
}

#[test]
fn options_become_arguments() {
    let line = command_line::<Hermes>(&json!({"model": "m", "options": {"provider": "p", "toolsets": "t"}}));
    let end = "--toolsets={option:toolsets} --yolo --model={model} --provider={option:provider} --query={prompt}";
    assert!(line.ends_with(end), "{line}");
}

#[test]
fn what_hermes_prints_for_an_unfinished_turn_is_no_success() {
    for text in [
        "(empty)\n",
        "⚠️ No reply: the model returned empty content.\n",
        "Response truncated due to output length limit\n",
        "⚠️  Reached maximum iterations (90). Requesting summary...\nSo far I read two files.\n",
    ] {
        assert_eq!(replay(text).failure(), Some("cli_failed"), "{text}");
    }
}
