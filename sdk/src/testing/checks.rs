//! Checks that nearly every adapter needs.

use std::path::Path;

use serde_json::Value;

use super::{Recording, request};
use crate::bindings::ToolState;
use crate::{Adapter, Failure};

/// Checks that the CLI wrote `text` in this recording, and that the adapter does not pass it on.
pub fn check_hidden<A: Adapter>(path: impl AsRef<Path>, text: &str) {
    let recording = Recording::load(path);
    let name = &recording.name;
    assert!(recording.lines.iter().any(|(_, line)| line.contains(text)), "{name} does not hold {text:?}");
    assert!(!recording.replay::<A>().shows(text), "{name}: the adapter shows {text:?}");
}

/// Checks that the recording has one tool call, which starts and reaches the state `end` under one id.
pub fn check_tool_call<A: Adapter>(path: impl AsRef<Path>, end: ToolState) {
    let recording = Recording::load(path);
    let replay = recording.replay::<A>();
    let calls = replay.tool_calls();
    let id = calls.first().map_or("", |(id, _)| id);
    assert_eq!(calls, [(id, ToolState::Started), (id, end)], "{}", recording.name);
}

/// The failure with which the adapter refuses a [`request`]. Panics if the adapter accepts it.
pub fn refusal<A: Adapter>(fields: &Value) -> Failure {
    A::plan(&request(fields)).err().expect("the adapter accepted the request")
}
