//! Any list of revocations is read or refused, and a line added to one takes no entry away.

#![no_main]

use bridge_adapter::parse_digest;

#[path = "../../../host/adapter/src/revocations.rs"]
mod revocations;

libfuzzer_sys::fuzz_target!(|text: &str| {
    let digest = format!("sha256:{}", "a".repeat(64));
    if let Ok(mut entries) = revocations::parse(text) {
        entries.push(digest.clone());
        assert_eq!(revocations::parse(&format!("{text}\n{digest}")), Ok(entries));
    }
});
