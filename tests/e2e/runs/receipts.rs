//! `runs receipt` and `receipt verify`.

use super::*;
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use std::path::{Path, PathBuf};

in_both_modes!(a_receipt_binds_the_run_and_verifies_with_no_home_and_with_ssh_keygen);

struct Signed {
    receipt: PathBuf,
    patch: PathBuf,
    trust: PathBuf,
    key: PathBuf,
}

fn text(path: &Path) -> &str {
    path.to_str().unwrap()
}

fn sign(world: &World, id: &str, key: &Path, more: &[&str]) -> Output {
    let receipt = world.outside.join("receipt");
    world.run(&[&["runs", "receipt", id, "--key", text(key), "--output", text(&receipt)], more].concat())
}

impl Signed {
    fn of(world: &World, result: &Value) -> Self {
        let (key, public) = world.key(&id_of(result), "");
        sign(world, &id_of(result), &key, &[]).ok();
        Self {
            receipt: world.outside.join("receipt"),
            patch: result["patch"]["path"].as_str().map_or(world.outside.join("receipt.patch"), PathBuf::from),
            trust: world.write(world.outside.join("signers"), format!("dev@example.com {public}")),
            key,
        }
    }

    fn verify(&self, world: &World, more: &[&str]) -> Output {
        let mut command = world.program(world.binary());
        command.env_clear().env("HOME", "/no/such").args(["receipt", "verify", text(&self.receipt)]);
        world.finish(command.args(["--patch", text(&self.patch), "--trust", text(&self.trust)]).args(more), b"")
    }

    fn envelope(&self) -> Value {
        serde_json::from_slice(&std::fs::read(&self.receipt).unwrap()).unwrap()
    }

    fn facts(&self, world: &World) -> Value {
        self.verify(world, &["--json"]).json()["statement"]["predicate"].clone()
    }
}

fn decoded(value: &Value) -> String {
    String::from_utf8(BASE64_STANDARD.decode(value.as_str().unwrap()).unwrap()).unwrap()
}

fn to_be_signed(payload: &str) -> String {
    format!("DSSEv1 28 application/vnd.in-toto+json {} {payload}", payload.len())
}

fn a_receipt_binds_the_run_and_verifies_with_no_home_and_with_ssh_keygen(mode: Mode) {
    let world = World::in_mode(mode);
    world.write("a.txt", "one\n");
    world.git_init();
    let base = world.sh("git rev-parse HEAD").ok();
    let result = isolated(&world, "echo two >> a.txt # a private task", &["--verify=grep -q two a.txt"]);
    world.sh("git commit -q --allow-empty -m later").ok();
    apply(&world, &result);
    let (signed, line) = (Signed::of(&world, &result), audited(&world, &id_of(&result)).remove(0));
    let (envelope, shown) = (signed.envelope(), signed.verify(&world, &[]).ok());
    ["dev@example.com", &base, "passed: grep -q two a.txt", "landlock"]
        .iter()
        .for_each(|part| assert_has!(shown, part));

    let payload = decoded(&envelope["payload"]);
    let statement: Value = serde_json::from_str(&payload).unwrap();
    let (facts, digest) = (&statement["predicate"], &statement["subject"][0]["digest"]["sha256"]);
    assert_eq!(statement["_type"], "https://in-toto.io/Statement/v1");
    assert_eq!(
        (digest, digest),
        (&json!(world.sh(&format!("sha256sum {}", text(&signed.patch))).ok()[..64]), &line["patchSha256"])
    );
    for key in ["runId", "adapter", "policyDigest", "confinement", "promptSha256", "tier"] {
        assert_eq!(facts[key], line[key], "{key}");
    }
    assert_eq!((&facts["base"]["gitCommit"], &facts["verification"]["passed"]), (&json!(base), &json!(true)));
    assert!(!payload.contains("private task") && !payload.contains(text(&world.root)), "{payload}");

    world.write(world.outside.join("signature"), decoded(&envelope["signatures"][0]["sig"]));
    world.write(world.outside.join("signed"), to_be_signed(&payload));
    world
        .sh("cd ../outside; ssh-keygen -Y verify -f signers -I dev@example.com -n bridge-receipt -s signature < signed")
        .ok();
}

#[test]
fn anything_that_was_changed_or_is_not_trusted_fails_with_the_reason() {
    let world = World::new();
    let signed = Signed::of(&world, &isolated(&world, "echo x > new", &["--verify=false"]));
    assert_has!(signed.verify(&world, &[]).ok(), "FAILED: false");
    let (envelope, trust, patch) =
        (signed.envelope(), world.read(&signed.trust).unwrap(), world.read(&signed.patch).unwrap());
    let with = |key: &str, value: Value| merged(envelope.clone(), json!({key: value})).to_string();
    let payload = decoded(&envelope["payload"]);
    let resigned = |payload: &str, namespace: &str| {
        let file = world.write(world.outside.join("signed"), to_be_signed(payload));
        world.sign(&file, &signed.key, namespace);
        let sig = BASE64_STANDARD.encode(world.read(file.with_extension("sig")).unwrap());
        merged(envelope.clone(), json!({"payload": BASE64_STANDARD.encode(payload), "signatures": [{"sig": sig}]}))
            .to_string()
    };
    let as_saved = format!("\u{feff}{envelope:#}\n").replace('\n', "\r\n");
    for (file, content, reason) in [
        (&signed.receipt, as_saved, ""),
        (&signed.receipt, resigned(&payload, "bridge-receipt"), ""),
        (&signed.patch, patch.replace("+x", "+y"), "digest differs"),
        (&signed.patch, patch.replace('\n', "\r\n"), "line ends or encoding were changed"),
        (
            &signed.receipt,
            with("payload", BASE64_STANDARD.encode(payload.replace("\"passed\":false", "\"passed\":true")).into()),
            "altered",
        ),
        (&signed.receipt, with("payloadType", "text/plain".into()), "is not of the type"),
        (&signed.receipt, with("signatures", json!([])), "is not signed"),
        (&signed.receipt, with("signatures", json!([{"sig": "AAAA"}])), "no SSH signature"),
        (&signed.receipt, resigned(&payload, "bridge-adapter"), "the namespace `bridge-adapter`"),
        (&signed.receipt, resigned(&payload.replace("receipt:v1", "receipt:v2"), "bridge-receipt"), "try a newer one"),
        (&signed.receipt, envelope.to_string()[..100].into(), "no DSSE envelope"),
        (&signed.receipt, " ".repeat(5 << 20), "within 4194304 bytes"),
        (&signed.trust, format!("other {}", world.key("other", "").1), "not trusted"),
        (&signed.trust, trust.replacen(' ', " namespaces=\"bridge-adapter\" ", 1), "trusted only for"),
        (&signed.trust, trust.replacen(' ', " valid-before=\"20200101\" ", 1), "expired"),
    ] {
        let before = world.read(file).unwrap();
        world.write(file, content);
        let output = signed.verify(&world, &[]);
        if reason.is_empty() {
            drop(output.ok())
        } else {
            assert_has!(output.complaint(1), reason)
        }
        world.write(file, before);
    }
    let revoked = world.write(world.outside.join("revoked"), envelope["signatures"][0]["keyid"].as_str().unwrap());
    assert_has!(signed.verify(&world, &["--revoked", text(&revoked)]).complaint(1), "is revoked");
    assert_has!(world.run(&["receipt", "verify", text(&signed.receipt), "--patch=x"]).complaint(2), "--trust");
    std::fs::remove_file(&signed.patch).unwrap();
    assert_has!(signed.verify(&world, &[]).complaint(1), "No such file");
}

#[test]
fn a_run_in_the_workspace_gets_its_patch_written_and_what_that_lacks_is_said() {
    let mut world = World::new();
    world.write("a.txt", "one\n");
    world.git_init();
    let result = world.jailed("echo two >> a.txt; echo new > new.txt");
    world.sh("git stash -qu; echo mine > b.txt").ok();
    let signed = Signed::of(&world, &result);
    assert_eq!(signed.facts(&world)["base"]["gitCommit"], world.sh("git rev-parse HEAD").ok());
    assert_eq!(world.sh("git apply ../outside/receipt.patch; cat a.txt new.txt").ok(), "one\ntwo\nnew");

    std::fs::remove_file(&signed.patch).unwrap();
    let script = "$ head -c 17M /dev/zero > large";
    let unconfined = world.flag("--max-tier=full-access").ask(script, &["--tier=full-access"]);
    let shown = Signed::of(&world, &unconfined).verify(&world, &[]).ok();
    ["NOTHING", "content not bound  large", "the user's own edits"].iter().for_each(|part| assert_has!(shown, part));
}

#[test]
fn nothing_is_signed_that_the_run_did_not_leave_and_no_file_is_lost() {
    let world = World::new();
    let (result, (key, _)) = (isolated(&world, "echo x > new", &[]), world.key("key", ""));
    let (id, secret) = (id_of(&result), world.read(&key));
    for flag in ["--patch", "--output"] {
        let other = if flag == "--patch" { "--output=receipt" } else { "--patch=patch" };
        let output = world.run(&["runs", "receipt", &id, "--key", text(&key), flag, text(&key), other]);
        assert_has!(output.complaint(2), "holds something else");
    }
    assert_has!(sign(&world, &id, &key.with_extension("pub"), &[]).complaint(2), "without .pub");
    assert_has!(sign(&world, &id_of(&world.ask("x", &[])), &key, &[]).complaint(2), "could only read");
    world.sh(&format!("sed -i s/+x/+y/ {}", result["patch"]["path"])).ok();
    assert_has!(sign(&world, &id, &key, &[]).complaint(1), "has been changed since the run ended");
    assert_eq!(
        (world.read(&key), world.read(world.outside.join("receipt")), world.sh("ls -A").ok()),
        (secret, None, String::new())
    );
}
