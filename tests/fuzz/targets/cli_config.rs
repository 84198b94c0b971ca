//! A CLI's config is read or skipped in any format, and a mark is found only where the text has it.

#![no_main]

use bridge_manifest::setup::Format::{Dotenv, Ini, Json, Text, Toml, Yaml};
use bridge_policy::setup::formats;

libfuzzer_sys::fuzz_target!(|text: &str| {
    for tree in [Toml, Json, Yaml, Ini, Dotenv, Text].into_iter().filter_map(|format| formats::parse(text, format)) {
        assert!(formats::at(&tree, &["*".into()]).into_iter().flat_map(formats::leaves).all(|leaf| !leaf.is_empty()));
    }
    for mark in ["$*", "${*}", "{env:*}"] {
        assert!(formats::marked(text, mark).iter().all(|(whole, name)| *whole == mark.replace('*', name)));
    }
});
