//! Any adapter file is read or refused, and so is any manifest.

#![no_main]

use bridge_adapter::read_contents;
use bridge_manifest::Manifest;

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let _ = read_contents(input);
    if let Ok(manifest) = Manifest::parse(&String::from_utf8_lossy(input)) {
        // The runner gets the manifest as JSON, and must see the same one.
        let sent = sdk::json!(manifest);
        let received: Manifest = sdk::serde_json::from_value(sent.clone()).expect("the runner cannot read it");
        assert_eq!(sdk::json!(received), sent);
    }
});
