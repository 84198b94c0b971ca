//! Which failure a run gets when the adapter's reports, the CLI's text and the ending compete.

use bridge_sdk::bindings::Channel::{Stderr, Stdout};
use bridge_sdk::testing::{self, Recording};
use bridge_sdk::{Adapter, Failure, FailureKind, Invocation, Json, Request, Turn, Value, json};

struct Example;

impl Adapter for Example {
    fn plan(_request: &Request) -> Result<(Self, Invocation), Failure> {
        Ok((Self, Invocation::new()))
    }

    fn json(&mut self, event: &Value, turn: &mut Turn) {
        let value = event["value"].text();
        match event["type"].text() {
            "text" => turn.text(value),
            "tool" => turn.tool_started(value, "shell", ""),
            "thought" => turn.progress(),
            "retry" => turn.setback(&Failure::classify(value, None)),
            "error" => turn.fail(Failure::classify(value, None)),
            "abort" => turn.cut_short(Failure::new(FailureKind::CliFailed, "Aborted.")),
            "on-stop" => turn.write_stdin_on_stop(value),
            "require" => turn.require_answer(),
            "end" => turn.done(),
            _ => {}
        }
    }
}

fn case(events: &[(&str, &str)]) -> Recording {
    let events: Vec<_> = events.iter().map(|(kind, value)| json!({"type": kind, "value": value})).collect();
    Recording::of_events(&json!({"session": "s-1", "resume": true}), &events)
}

fn kind(case: Recording) -> String {
    case.replay::<Example>().failure().unwrap_or("none").to_owned()
}

#[test]
fn prose_is_quoted_and_classified() {
    testing::standard::prose_is_quoted_and_classified::<Example>();
}

#[test]
fn a_stop_reports_the_last_error_unless_progress_followed_it() {
    for (error, expected) in [("401", "auth"), ("No quota", "quota"), ("429", "rate_limit"), ("503", "cli_failed")] {
        for (how, stop) in [("retry", "timeout"), ("error", "timeout")] {
            let replay = case(&[("text", "Hi."), (how, error), ("abort", "")]).stopped(stop).replay::<Example>();
            assert_eq!((replay.failure(), replay.message()), (Some(expected), error));
            for progress in ["text", "tool", "thought"] {
                assert_eq!(kind(case(&[(how, error), (progress, "x")]).stopped("timeout")), "timeout");
            }
        }
    }
}

#[test]
fn a_turn_that_is_cut_short_fails_but_does_not_hide_a_time_out() {
    let aborted = case(&[("text", "Half"), ("abort", ""), ("end", "")]);
    assert_eq!(kind(aborted.clone()), "cli_failed");
    assert_eq!(kind(aborted.stopped("timeout")), "timeout");
}

#[test]
fn only_an_error_on_stderr_explains_a_time_out() {
    for (line, expected) in [
        ("Attempt 2 failed with status 429. Retrying with backoff...", "rate_limit"),
        ("\u{1b}[31mError:\u{1b}[0m connection refused", "cli_failed"),
        ("Visit https://example.com/device to sign in", "auth"),
        ("Warning: 90% of your quota is used", "timeout"),
        ("ERROR MCP server `notes` failed: 401 Unauthorized", "timeout"),
        ("Reading the authentication module, to add a page to log in", "timeout"),
    ] {
        assert_eq!(kind(case(&[("text", "Hi.")]).then(Stderr, line).stopped("timeout")), expected, "{line}");
        let recovered = case(&[]).then(Stderr, line).then(Stdout, r#"{"type":"thought"}"#);
        assert_eq!(kind(recovered.stopped("timeout")), "timeout", "{line}");
    }
}

#[test]
fn a_run_that_breaks_off_while_it_retries_has_that_error() {
    assert_eq!(kind(case(&[("retry", "429")]).exited(1)), "rate_limit");
    assert!(case(&[("retry", "No route")]).replay::<Example>().message().ends_with("No route"));
    assert_eq!(kind(case(&[("retry", "429"), ("text", "Hi."), ("end", "")])), "none");
}

#[test]
fn a_final_event_without_an_answer_fails_if_one_is_required_or_something_explains_it() {
    assert_eq!(kind(case(&[("text", " "), ("require", ""), ("end", "")])), "bad_output");
    assert_eq!(kind(case(&[("text", " "), ("end", "")])), "none");
    assert_eq!(kind(case(&[("tool", "1"), ("retry", "429"), ("end", "")])), "rate_limit");
    assert_eq!(kind(case(&[("end", "")]).then(Stdout, "Not logged in")), "auth");
}

#[test]
fn a_turn_that_only_used_tools_completes_with_a_warning() {
    let replay = case(&[("tool", "1"), ("end", "")]).replay::<Example>();
    assert!(replay.failure().is_none() && replay.shows("without a word"));
}

#[test]
fn a_quote_is_bounded_and_keeps_both_ends_of_both_channels() {
    let long = |name| format!("first {name}\n{}last {name}", format!("{}\n", "é".repeat(350)).repeat(10));
    let replay = case(&[]).then(Stdout, &long("out")).then(Stderr, &long("err")).replay::<Example>();
    assert!(["first out", "last out", "first err", "last err"].iter().all(|text| replay.message().contains(text)));
    assert!(replay.message().chars().count() <= 2000);
}

#[test]
fn the_rest_of_a_broken_line_is_not_quoted() {
    assert!(!case(&[]).then(Stdout, "{\"thinking\":\"a\nprivate\"}").replay::<Example>().shows("private"));
}

#[test]
fn an_unknown_session_is_recognized_only_on_a_resume_that_got_nowhere() {
    for line in ["Error: Session not found: s-1", "Session 's-1' was not found\nError: 404", "error: no such session"] {
        let mut unknown = case(&[]).then(Stderr, line).exited(1);
        assert_eq!(kind(unknown.clone()), "session_not_found", "{line}");
        assert_eq!(kind(case(&[("text", "Hi.")]).then(Stderr, line).exited(1)), "cli_failed");
        unknown.header["request"]["resume"] = json!(false);
        assert_eq!(kind(unknown), "cli_failed");
    }
}

#[test]
fn providers_words_for_a_limit_are_told_apart() {
    for (message, status, kind) in [
        ("You’re out of extra usage", Some(400), "quota"),
        ("Insufficient balance. Add funds.", Some(401), "quota"),
        ("Your team has used all available credits", Some(403), "quota"),
        ("5-hour limit reached", None, "quota"),
        ("Server is temporarily limiting requests (not your usage limit)", None, "rate_limit"),
        ("No account. Run `cli login` first.", None, "auth"),
        ("Log in to continue", None, "auth"),
    ] {
        assert_eq!(Failure::classify(message, status).kind, kind, "{message}");
    }
}

#[test]
fn a_notice_is_told_from_an_answer_on_the_same_subject() {
    for (text, kind) in [
        ("Error: You have exceeded your monthly quota (Request ID: 1)", Some("quota")),
        ("You're out of extra usage · resets 4pm", Some("quota")),
        ("Claude AI usage limit reached|1760000000", Some("quota")),
        ("Not logged in · Please run /login", Some("auth")),
        ("You have exceeded your monthly quota when the counter passes 300.", None),
        ("Quota exceeded: that is what the 402 means.", None),
        ("The page says: Not logged in", None),
    ] {
        assert_eq!(Failure::from_notice(text).map(|failure| failure.kind).as_deref(), kind, "{text}");
    }
}

#[test]
fn the_latest_text_for_a_stop_reaches_the_host() {
    let replay = case(&[("on-stop", "a"), ("on-stop", "\"b\"\n"), ("text", "Hi.")]).replay::<Example>();
    assert_eq!(replay.stop_stdin.as_deref(), Some("\"b\"\n"));
}

#[test]
fn variables_are_known_by_name_only_if_the_host_lists_them() {
    assert!(testing::request(&json!({})).variables().is_empty());
    let request = testing::request(&json!({"extra": {"variables": ["A", "B"], "true-variables": ["B"]}}));
    assert_eq!(["A", "B", "C"].map(|name| request.has_variable(name)), [true, true, false]);
    assert_eq!(["A", "B"].map(|name| request.variable_is_true(name)), [false, true]);
}
