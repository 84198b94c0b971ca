//! Any `allowed_signers` file is read or refused, and no line makes more than one signer.

#![no_main]
#![allow(dead_code, reason = "only a part of the module is fuzzed")]

#[path = "../../../host/adapter/src/signers.rs"]
mod signers;

libfuzzer_sys::fuzz_target!(|text: &str| {
    let signers = Vec::from_iter(signers::parse(text).flatten());
    assert!(signers.len() <= text.lines().count());
    for signer in signers {
        signer.objection("bridge-adapter", jiff::Timestamp::UNIX_EPOCH);
    }
});
