//! No output makes an adapter panic. `FUZZ_ADAPTER` names it, and the input is its stdout.

#![no_main]

// The adapters' sources are compiled in as they are. Only their `export!` means something else here.
extern crate self as bridge_sdk;
pub use sdk::*;

use sdk::bindings::Channel;
use sdk::testing::Recording;
use std::sync::LazyLock;

#[macro_export]
macro_rules! fuzzed {
    ($adapter:ty) => {
        pub fn replay(recording: &$crate::testing::Recording) {
            recording.replay::<$adapter>();
        }
    };
}
pub use fuzzed as export;

#[path = "../../../adapters/acp/src/lib.rs"]
mod acp;
#[path = "../../../adapters/agy/src/lib.rs"]
mod agy;
#[path = "../../../adapters/claude/src/lib.rs"]
mod claude;
#[path = "../../../adapters/codex/src/lib.rs"]
mod codex;
#[path = "../../../adapters/copilot/src/lib.rs"]
mod copilot;
#[path = "../../../adapters/gemini/src/lib.rs"]
mod gemini;
#[path = "../../../adapters/grok/src/lib.rs"]
mod grok;
#[path = "../../../adapters/hermes/src/lib.rs"]
mod hermes;
#[path = "../../../adapters/opencode/src/lib.rs"]
mod opencode;
#[path = "../../../adapters/pi/src/lib.rs"]
mod pi;
#[path = "../../../adapters/template/src/lib.rs"]
mod template;

const ADAPTERS: [(&str, fn(&Recording)); 11] = [
    ("acp", acp::replay),
    ("agy", agy::replay),
    ("claude", claude::replay),
    ("codex", codex::replay),
    ("copilot", copilot::replay),
    ("gemini", gemini::replay),
    ("grok", grok::replay),
    ("hermes", hermes::replay),
    ("opencode", opencode::replay),
    ("pi", pi::replay),
    ("template", template::replay),
];

static CHOSEN: LazyLock<fn(&Recording)> = LazyLock::new(|| {
    let name = std::env::var("FUZZ_ADAPTER").unwrap_or_default();
    ADAPTERS.iter().find(|(known, _)| *known == name).expect("set FUZZ_ADAPTER to a built-in's name").1
});

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let [flags, output @ ..] = input else { return };
    let bit = |at: u8| flags >> at & 1 == 1;
    let session = "0199aaaa-bbbb-4ccc-8ddd-eeeeffff0000";
    let tier = if bit(1) { "read-only" } else { "workspace-write" };
    let request = json!({"session": session, "resume": bit(0), "tier": tier, "config": {"args": []}});
    let mut recording = Recording::of_events(&request, &[]);
    // A line that starts with ! is stderr's.
    let line =
        |text: &str| text.strip_prefix('!').map_or((Channel::Stdout, text.into()), |it| (Channel::Stderr, it.into()));
    recording.lines = String::from_utf8_lossy(output).split_inclusive('\n').map(line).collect();
    recording.exit_code = bit(2).then_some(bit(3).into());
    recording.stopped = bit(4).then_some("done");
    CHOSEN(&recording);
});
