//! Tests that many adapters share. [`standard_tests!`](crate::standard_tests) turns them into `#[test]` functions.
//!
//! They read the crate's `recordings` folder. Those that name a case expect what the built-in adapters' recordings
//! hold: a scripted model that counts 11 input and 7 output tokens a call, and a resumed session with one earlier call.

use serde_json::json;

use super::{
    Recording, check_hidden, check_hostile_output, check_recordings, check_tool_call, plan, refusal, replay_case,
};
use crate::Adapter;
use crate::bindings::{Channel, ToolState};

/// Defines a `#[test]` for each listed function of [`testing::standard`](crate::testing::standard). It always adds the
/// two that every adapter with a final event needs: [`recordings_replay`] and
/// [`damaged_output_never_panics_and_cut_output_never_succeeds`].
///
/// ```text
/// bridge_sdk::standard_tests!(Example, [reasoning_stays_private, the_prompt_goes_to_stdin_intact]);
/// ```
#[macro_export]
macro_rules! standard_tests {
    ($adapter:ty $(, [$($test:ident),* $(,)?])?) => {
        $crate::standard_tests!(
            @define $adapter,
            recordings_replay damaged_output_never_panics_and_cut_output_never_succeeds $($($test)*)?
        );
    };
    (@define $adapter:ty, $($test:ident)*) => {
        $(
            #[test]
            fn $test() {
                $crate::testing::standard::$test::<$adapter>();
            }
        )*
    };
}

/// Runs [`check_recordings`] on the crate's recordings.
pub fn recordings_replay<A: Adapter>() {
    check_recordings::<A>("recordings");
}

/// Runs [`check_hostile_output`] on the crate's recordings.
pub fn damaged_output_never_panics_and_cut_output_never_succeeds<A: Adapter>() {
    check_hostile_output::<A>("recordings");
}

/// The adapter does not show the reasoning in the case `think`, which holds the words "Thinking about".
pub fn reasoning_stays_private<A: Adapter>() {
    check_hidden::<A>("recordings/think.jsonl", "Thinking about");
}

/// The one tool call of the case `shell` succeeds, and that of `shell-fails` fails.
pub fn a_tool_call_starts_and_ends_under_one_id<A: Adapter>() {
    check_tool_call::<A>("recordings/shell.jsonl", ToolState::Succeeded);
    check_tool_call::<A>("recordings/shell-fails.jsonl", ToolState::Failed);
}

/// A prompt with an option, a file mention, quotes and a slot reaches stdin unchanged.
pub fn the_prompt_goes_to_stdin_intact<A: Adapter>() {
    let prompt = "--version\n@file \"{model}\" é";
    assert_eq!(plan::<A>(&json!({"prompt": prompt})).stdin, prompt);
}

/// The adapter refuses to resume an id that the CLI would take for a keyword or a title.
pub fn a_session_id_that_is_not_a_uuid_is_refused<A: Adapter>() {
    for id in ["latest", "my-thread"] {
        assert_eq!(refusal::<A>(&json!({"session": id, "resume": true})).kind, "session_not_found", "{id}");
    }
}

/// The usage in the case `resume` counts one model call, and the CLI's own usage object is kept.
pub fn usage_on_resume_is_this_run_alone<A: Adapter>() {
    let replay = replay_case::<A>("resume");
    let usage = replay.outcome.usage.expect("the adapter reported no usage");
    assert_eq!((usage.input_tokens, usage.output_tokens, usage.whole_session), (Some(11), Some(7), false));
    assert!(replay.detail("cli_usage").is_object());
}

/// The usage in the case `resume` counts both model calls, and is marked as the whole session's.
pub fn usage_on_resume_covers_the_whole_session<A: Adapter>() {
    let usage = replay_case::<A>("resume").outcome.usage.expect("the adapter reported no usage");
    assert_eq!((usage.input_tokens, usage.whole_session), (Some(22), true));
}

/// A run whose only output is text for a person fails and quotes it, whatever the channel and the ending.
pub fn prose_is_quoted_and_classified<A: Adapter>() {
    for (text, is_auth) in [
        ("A new version is available: 9.1.0", false),
        ("Usage: cli [options]\n  --key KEY  The key for authentication", false),
        ("Welcome!\nPlease log in to continue.", true),
    ] {
        for channel in [Channel::Stdout, Channel::Stderr] {
            let case = Recording::of_events(&json!({}), &[]).then(channel, text);
            for case in [case.clone(), case.clone().exited(1), case.clone().exited(2), case.stopped("timeout")] {
                let replay = case.replay::<A>();
                assert!(text.lines().all(|line| replay.message().contains(line.trim())), "{case:?}: {replay:?}");
                assert_eq!(replay.failure() == Some("auth"), is_auth, "{case:?}");
            }
        }
    }
}
