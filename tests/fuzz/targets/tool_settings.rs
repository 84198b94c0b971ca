//! A tool's settings are filtered or refused in any format, and an npm token never stays, whatever comes after its line.

#![no_main]

use bridge_policy::tools::secrets::Format::{Git, Json, Lines, Only, Toml, TomlTables, Xml, Yaml};
use bridge_policy::tools::secrets::without_secrets;

libfuzzer_sys::fuzz_target!(|text: &str| {
    for format in [Only(&["a"]), Json, Toml, TomlTables(&["settings", "a"]), Yaml, Xml, Git { signs: false }] {
        without_secrets(text, format, &|_, _| None);
    }
    let clean = without_secrets(&format!("//r.test/:_authToken=\u{1}hush\n{text}"), Lines, &|_, _| None).unwrap();
    assert!(clean.matches("\u{1}hush").count() <= text.matches("hush").count());
});
