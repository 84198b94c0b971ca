//! The SDK as an adapter's author sees it.

use bridge_sdk::bindings::{Action, Channel, Piece};
use bridge_sdk::testing::{self, Recording, Replay};
use bridge_sdk::{Adapter, Failure, Invocation, Json, Request, Turn, Value, cut, is_uuid, json, parse_line};

struct Example;
bridge_sdk::export!(Example);

impl Adapter for Example {
    const SKIP: &'static [&'static str] = &["{skipped"];

    fn plan(request: &Request) -> Result<(Self, Invocation), Failure> {
        Ok((Self, Invocation::new().stdin(request.full_prompt())))
    }

    fn json(&mut self, event: &Value, turn: &mut Turn) {
        let value = event["value"].text();
        match event["type"].text() {
            "text" => turn.text(value),
            "delta" => turn.text_delta(value),
            "tool" => turn.tool_started(value, "shell", value),
            "tool-failed" => turn.tool_ended(value, false, ""),
            "denied" => turn.refusal(value, "allow"),
            "setback" => turn.setback(&Failure::classify(value, None)),
            "wait" => turn.done_after(5),
            "end" => turn.done(),
            _ => {}
        }
    }
}

fn recording(events: &[(&str, &str)]) -> Recording {
    let events: Vec<_> = events.iter().map(|(kind, value)| json!({"type": kind, "value": value})).collect();
    Recording::of_events(&json!({}), &events)
}

fn replay(events: &[(&str, &str)]) -> Replay {
    recording(events).replay::<Example>()
}

#[test]
fn templates_become_pieces_and_literals_do_not() {
    let text = |text: &str| Piece::Text(text.to_owned());
    let invocation = Invocation::new().arg("--a={option:b}é").arg("{{x}}").arg("{open").literal("{model}");
    let slotted = vec![text("--a="), Piece::Slot("option:b".to_owned()), text("é")];
    assert_eq!(invocation.arguments, [slotted, vec![text("{x}")], vec![text("{open")], vec![text("{model}")]]);
}

#[test]
fn the_prompt_is_untouched_and_follows_the_instructions() {
    let prompt = "--version {model} \"é\"\n\n";
    assert_eq!(testing::plan::<Example>(&json!({"prompt": prompt})).stdin, prompt);
    let instructed = testing::plan::<Example>(&json!({"prompt": prompt, "instructions": "Be brief."}));
    assert_eq!(instructed.stdin, format!("Be brief.\n\n{prompt}"));
}

#[test]
fn errors_are_classified_by_status_and_text() {
    for (message, status, kind) in [
        ("no", Some(401), "auth"),
        ("unexpected status 401", None, "auth"),
        ("Your refresh token was already used.", None, "auth"),
        ("429: slow down", None, "rate_limit"),
        ("Too Many Requests", None, "rate_limit"),
        ("You exceeded your current quota", Some(429), "quota"),
        ("You've hit your usage limit.", None, "quota"),
        ("at main (cli.js:401:12)", None, "cli_failed"),
        ("tunnel refused", Some(403), "cli_failed"),
        ("407 Proxy Authentication Required", None, "cli_failed"),
        ("Disk quota exceeded", None, "cli_failed"),
    ] {
        assert_eq!(Failure::classify(message, status).kind, kind, "{message}");
    }
}

#[test]
fn half_a_surrogate_pair_does_not_lose_the_line() {
    let parsed = parse_line(r#"{"a":"\ud83d\ude00 \\ud83d \ud83d"}"#).unwrap();
    assert_eq!(parsed["a"], "😀 \\ud83d \u{fffd}");
}

#[test]
fn a_line_with_too_many_values_is_refused_and_a_long_string_is_not() {
    assert!(parse_line(&format!("[{}0]", "0,".repeat(300_000))).is_none());
    assert!(parse_line(&format!("[\"{}\"]", "\\\",".repeat(300_000))).is_some());
}

#[test]
fn text_helpers_count_characters() {
    assert_eq!([cut("é😀é", 2), cut("é😀", 2)], ["é😀…", "é😀"]);
    assert!(is_uuid("01a2acab-91a0-7782-9ef8-b43e6f8e8a79"));
    assert!(!is_uuid("z1a2acab-91a0-7782-9ef8-b43e6f8e8a79"));
}

#[test]
fn a_refusal_is_denied_only_if_no_answer_follows() {
    assert_eq!(replay(&[("text", "Trying."), ("denied", "rm"), ("end", "")]).failure(), Some("denied"));
    let answered = replay(&[("denied", "rm"), ("text", "I could not."), ("end", "")]);
    assert_eq!((answered.failure(), answered.refusals()), (None, vec!["rm"]));
}

#[test]
fn a_streamed_message_is_an_answer_only_once_it_has_a_word() {
    assert_eq!(replay(&[("denied", "rm"), ("delta", "\n"), ("end", "")]).failure(), Some("denied"));
    assert_eq!(replay(&[("denied", "rm"), ("delta", "\n"), ("delta", "No."), ("end", "")]).failure(), None);
    let around = replay(&[("delta", "Trying."), ("denied", "rm"), ("delta", "No."), ("end", "")]);
    assert_eq!((around.failure(), around.outcome.answer.as_str()), (None, "No."));

    let mut broken = recording(&[("delta", "One,"), ("delta", " three."), ("end", "")]);
    broken.lines.insert(1, (Channel::Stdout, "{\"ty\n".to_owned()));
    assert_eq!(broken.replay::<Example>().failure(), Some("bad_output"));
}

#[test]
fn output_cancels_a_timer_in_the_same_batch() {
    let batched = |events| {
        let mut recording = recording(events);
        recording.lines = vec![(Channel::Stdout, recording.lines.iter().map(|(_, line)| line.as_str()).collect())];
        recording.replay::<Example>().actions
    };
    assert_eq!(batched(&[("text", "Hi."), ("wait", "")]), [Action::DoneAfter(5)]);
    assert_eq!(batched(&[("wait", ""), ("text", "Hi.")]), []);
}

#[test]
fn shows_finds_text_with_quotes_and_line_endings() {
    assert!(replay(&[("text", "a \"b\"\nc")]).shows("\"b\"\nc"));
}

#[test]
fn a_failed_tool_call_does_not_spoil_the_answer() {
    let replay = replay(&[
        ("delta", "Trying."),
        ("tool", "1"),
        ("tool-failed", "1"),
        ("delta", "o"),
        ("delta", "k"),
        ("end", ""),
    ]);
    assert_eq!((replay.failure(), replay.outcome.answer.as_str()), (None, "ok"));
    assert_eq!(replay.detail("tool_calls"), json!([{"name": "shell", "args": "1", "isError": true}]));
}

#[test]
fn a_broken_line_after_the_last_message_is_bad_output() {
    for (at, line, failure) in
        [(0, "{\"ty\n", None), (1, "{\"ty\n", Some("bad_output")), (1, "{skipped\n", None), (1, "Notice\n", None)]
    {
        let mut recording = recording(&[("text", "Hi."), ("end", "")]);
        recording.lines.insert(at, (Channel::Stdout, line.to_owned()));
        assert_eq!(recording.replay::<Example>().failure(), failure, "{line}");
    }
}

#[test]
fn a_stop_is_success_only_after_the_final_event() {
    let whole = recording(&[("text", "Hi."), ("end", "")]);
    assert_eq!(whole.clone().stopped("done").replay::<Example>().failure(), None);
    assert_eq!(whole.stopped("timeout").replay::<Example>().failure(), Some("timeout"));
    assert_eq!(recording(&[("text", "Hi.")]).stopped("done").replay::<Example>().failure(), Some("bad_output"));
}

#[test]
fn a_failed_exit_is_explained_by_the_last_error_on_stderr() {
    let mut recording = recording(&[]);
    recording.lines.push((Channel::Stderr, "WARNING: noise\nError: bad config\n  line 3\n".to_owned()));
    recording.exit_code = Some(2);
    let failure = recording.replay::<Example>().outcome.failure.unwrap();
    assert_eq!(failure.kind, "cli_failed");
    assert_eq!(failure.message, "The CLI exited with code 2: Error: bad config\nline 3");
}

#[test]
fn the_latest_health_signal_wins() {
    assert_eq!(replay(&[("text", "Hi."), ("setback", "429")]).health(), Some("rate_limited"));
    assert_eq!(replay(&[("setback", "429"), ("text", "Hi.")]).health(), Some("authenticated"));
}

#[test]
fn endless_output_is_remembered_within_bounds() {
    let mut turn = Turn::default();
    let megabyte = "x".repeat(1 << 20);
    (0..1000).for_each(|id| turn.tool_started(&id.to_string(), "shell", "ls"));
    (0..34).for_each(|_| turn.text_delta(&megabyte));
    assert_eq!((turn.tool_calls().count(), turn.answer_so_far().len()), (200, 32 << 20));
}
