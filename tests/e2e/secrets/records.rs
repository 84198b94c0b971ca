//! The audit log and the transcripts.

use crate::support::World;
use serde_json::json;
use sha2::{Digest, Sha256};

const LINE: &str = "MIIEvQIBADANBgkqhkiG9w0BAQEFAASCBKcwggSjAgEAAoIBAQC7";
const SECRETS: [&str; 4] = ["hunter2hunter2", "ghp_a1B2c3D4e5F6g7H8i9J0k1L2m3N4o5P6q7R8", "plain words of mine", LINE];

fn world() -> (World, String) {
    let mut world = World::new();
    world.set("MINE", SECRETS[2]).flag("--pass-env=MINE");
    let [password, token, passed, line] = SECRETS;
    let key = format!("-----BEGIN PRIVATE KEY-----\n{line}\n-----END PRIVATE KEY-----");
    (world, format!("Use postgres://app:{password}@db/main with {token}, {passed} and\n{key}\nplease."))
}

#[track_caller]
fn assert_none_is_kept(world: &World, but_in: &str) {
    for secret in SECRETS {
        let mut files = world.records_with(secret);
        files.retain(|file| !file.ends_with(but_in));
        assert_eq!(files, [""; 0], "{secret}");
    }
}

#[test]
fn a_prompt_arrives_whole_and_is_recorded_without_its_secrets() {
    let (world, text) = world();
    assert_eq!(world.ask(&text, &[])["answer"], hex::encode(Sha256::digest(&text)));
    world.serve(&[]).call("ask_codex", json!({"prompt": text, "tier": "full-access"})).error("denied");
    world.run(&["exec", "--", "true", &text]).ok();
    assert_none_is_kept(&world, "nothing");
    let shown = "Use postgres://app:[redacted]@db/main with [redacted], [MINE] and\n[redacted]\nplease.";
    assert_eq!(world.audit().iter().filter(|line| line["prompt"] == shown).count(), 2, "{:#?}", world.audit());
    world.run(&["audit", "verify"]).ok();
}

#[test]
fn a_transcript_has_none_and_the_caller_gets_the_answer_whole() {
    let (world, text) = world();
    world.write("notes", &text);
    let result = world.jailed("cat notes");
    assert!(result["answer"].as_str().unwrap().starts_with(&text), "{result:#}");
    let slowly = "raw$ begin; while read line; do echo \"$line\" >&2; sleep 0.05; done < notes; exit 1";
    assert_has!(world.ask(slowly, &[])["error"]["message"], "[redacted]");
    assert_none_is_kept(&world, "answer.txt");
    assert_eq!(
        world.records_with("postgres://app:[redacted]@db/main").iter().filter(|it| it.contains("events")).count(),
        1
    );
}
