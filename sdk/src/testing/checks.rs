//! Checks that nearly every adapter needs.

use std::path::Path;

use serde_json::Value;

use super::{Recording, request};
use crate::bindings::ToolState;
use crate::{Adapter, Failure};

/// The CLI wrote `text` in this recording, and the adapter passes none of it on.
pub fn check_hidden<A: Adapter>(path: impl AsRef<Path>, text: &str) {
    let recording = Recording::load(path);
    let name = &recording.name;
    assert!(recording.lines.iter().any(|(_, line)| line.contains(text)), "{name} does not hold {text:?}");
    assert!(!recording.replay::<A>().shows(text), "{name}: the adapter shows {text:?}");
}

/// The recording has one tool call, which starts and comes to this `end` under one id.
pub fn check_tool_call<A: Adapter>(path: impl AsRef<Path>, end: ToolState) {
    let recording = Recording::load(path);
    let replay = recording.replay::<A>();
    let calls = replay.tool_calls();
    let id = calls.first().map_or("", |(id, _)| id);
    assert_eq!(calls, [(id, ToolState::Started), (id, end)], "{}", recording.name);
}

/// Why the adapter refuses a [`request`].
pub fn refusal<A: Adapter>(fields: &Value) -> Failure {
    A::plan(&request(fields)).err().expect("the adapter accepted the request")
}
