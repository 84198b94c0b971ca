//! What an adapter plans: for every tier and option, and for prompts that are easy to mangle.

use super::Checked;
use super::bench::{Bench, Plan};
use super::recording::{Case, Recording};
use bridge_manifest::parameter::{Parameter, Type, plain};
use bridge_manifest::{Manifest, SessionStyle, Tier};
use serde_json::{Value, json};

const SESSION: &str = "0199aaaa-bbbb-4ccc-8ddd-eeeeffff0000";
const INSTRUCTIONS: &str = "Standing instructions.";

/// One successful recording for each distinct operator config among the recordings.
fn set_ups(recordings: &[Recording]) -> Vec<&Recording> {
    let mut found: Vec<&Recording> = Vec::new();
    for recording in recordings.iter().filter(|recording| recording.succeeds()) {
        if found.iter().all(|known| known.request.config != recording.request.config) {
            found.push(recording);
        }
    }
    found
}

pub fn tiers_and_options(bench: &Bench, recordings: &[Recording]) -> Checked {
    let (mut passed, mut refused) = (0, 0);
    for recording in set_ups(recordings) {
        for tier in Tier::ALL {
            for confined in [true, false].into_iter().filter(|confined| !confined || tier != Tier::FullAccess) {
                let base = Case { tier, confined: Some(confined), ..recording.request.clone() };
                for (what, case) in variations(&base, &bench.manifest) {
                    let jail = if confined { "confined" } else { "unconfined" };
                    match bench.plan(&case).map_err(|fault| format!("{tier}, {jail}, {what}: {fault}"))? {
                        Ok(_) => passed += 1,
                        Err(_) => refused += 1,
                    }
                }
            }
        }
    }
    Ok(format!("{passed} plans keep to the manifest, {refused} requests are refused"))
}

/// The calls that the host would allow at the tier of `base`. Each differs from a new session in one thing.
fn variations(base: &Case, manifest: &Manifest) -> Vec<(String, Case)> {
    let style = manifest.session.style;
    let session = (style == SessionStyle::Preset).then(|| SESSION.into());
    let new = Case { session, resume: false, options: Default::default(), ..base.clone() };
    let mut cases = vec![
        ("a new session".into(), new.clone()),
        ("a model".into(), Case { model: Some("model".into()), ..new.clone() }),
        ("instructions".into(), Case { instructions: Some(INSTRUCTIONS.into()), ..new.clone() }),
    ];
    if style != SessionStyle::None {
        cases.push(("a resume".into(), Case { session: Some(SESSION.into()), resume: true, ..new.clone() }));
    }
    for (name, option) in &manifest.options {
        for value in samples(option) {
            let key = plain(&value);
            if option.selects.get(&key).is_none_or(|tier| *tier == base.tier)
                && option.needs.get(&key).is_none_or(|tier| *tier <= base.tier)
            {
                let options = [(name.clone(), value)].into_iter().collect();
                cases.push((format!("{name} = {key}"), Case { options, ..new.clone() }));
            }
        }
    }
    cases
}

fn samples(option: &Parameter) -> Vec<Value> {
    match option.kind {
        Type::Boolean => vec![json!(true), json!(false)],
        Type::String if option.values.is_empty() => vec![json!("text")],
        Type::String => option.values.iter().map(|value| json!(value)).collect(),
        Type::Integer | Type::Number => vec![option.minimum.clone().map_or(json!(1), Value::Number)],
        Type::Array => vec![json!(["one", "two"])],
        Type::Object => Vec::new(),
    }
}

/// `@path` is not among these prompts, since an adapter has to escape it if its CLI would expand it.
fn prompts() -> [(&'static str, String); 8] {
    [
        ("starts with a dash", "--help me".into()),
        ("looks like a command", "/logout".into()),
        ("has quotes and shell syntax", r#"say "a" 'b' \n \ $(c) `d` ; e | f > g %s"#.into()),
        ("has placeholders", "{prompt} {model} {{prompt}} {{cwd}} }{".into()),
        ("has several lines", "one\r\n\n\ttwo  \nthree".into()),
        ("is not ASCII", "é 日本語 😀 \u{2028} \u{1b}[0m end".into()),
        ("has a NUL", "before\0after".into()),
        ("is 1 MiB long", format!("first{}last", " word".repeat((1 << 20) / 5))),
    ]
}

pub fn awkward_prompts(bench: &Bench, recordings: &[Recording]) -> Checked {
    let (mut intact, mut refused) = (0, 0);
    for recording in set_ups(recordings) {
        let request = || recording.request.clone();
        let cases = prompts().map(|(what, text)| (what, Case { prompt: Some(text), ..request() }));
        let instructed = Case { instructions: Some(INSTRUCTIONS.into()), ..request() };
        for (what, case) in cases.into_iter().chain([("comes with instructions", instructed)]) {
            match delivers(bench, &case, recording).map_err(|fault| format!("a prompt that {what}: {fault}"))? {
                true => intact += 1,
                false => refused += 1,
            }
        }
    }
    Ok(format!("{intact} arrive intact, {refused} are refused"))
}

/// False if the case is refused. The recording is played, since a two-way protocol sends the prompt later.
fn delivers(bench: &Bench, case: &Case, recording: &Recording) -> Checked<bool> {
    let Ok(Plan { invocation, checked }) = bench.plan(case)? else { return Ok(false) };
    let words = checked.arguments().iter().chain(checked.env().iter().map(|(_, value)| value));
    let mut sent: Vec<_> = words.map(|word| word.to_string_lossy().into_owned()).collect();
    sent.extend(invocation.prompt.or(case.prompt.clone()).filter(|_| checked.uses("prompt-file")));
    sent.push(invocation.stdin + &bench.play(recording)?.written);
    let arrives = |text: &String| sent.iter().any(|sent| holds(sent, text));
    match case.prompt.iter().chain(&case.instructions).all(arrives) {
        true => Ok(true),
        false => Err("it is not refused, and does not reach the CLI intact".into()),
    }
}

/// Whether `sent` contains `text`, either literally or in a string in a line of JSON.
fn holds(sent: &str, text: &str) -> bool {
    fn within(value: &Value, text: &str) -> bool {
        match value {
            Value::String(string) => string.contains(text),
            Value::Array(items) => items.iter().any(|item| within(item, text)),
            Value::Object(fields) => fields.values().any(|field| within(field, text)),
            _ => false,
        }
    }
    sent.contains(text) || sent.lines().filter_map(|line| serde_json::from_str(line).ok()).any(|it| within(&it, text))
}
