//! Which adapter files load, and why the others do not.

use crate::support::{World, on_path};
use bridge_adapter::{BUILT_IN, BUILT_IN_PROTECTED, pack::pack, read_contents};
use serde_json::json;
use sha2::{Digest, Sha256};
use std::path::{Path, PathBuf};

const MANIFEST: &str = "contract = 1\nname = \"other\"\nversion = \"1\"\ndescription = \"\"\nprogram = \"other\"\n";

/// codex's adapter with an empty custom section added, so that it is no longer a built-in.
pub fn variant() -> Vec<u8> {
    [BUILT_IN.iter().find(|(name, _)| *name == "codex").unwrap().1, b"\0\x02\x01x"].concat()
}

fn signed(world: &World, bytes: &[u8], key: &Path) -> PathBuf {
    let file = world.write(world.outside.join("adapter.wasm"), bytes);
    world.sign(&file, key, "bridge-adapter");
    file
}

/// `adapter verify` and the server both refuse the file, for this reason.
#[track_caller]
fn refused(world: &World, file: &Path, reason: &str) {
    let file = file.to_str().unwrap();
    assert_has!(world.run(&["adapter", "verify", file]).complaint(1), reason);
    assert_has!(world.run(&["--adapter", file]).complaint(2), reason);
}

fn component(body: &str, manifest: &str) -> Vec<u8> {
    let export = r#"(instance $it) (export "bridge:adapter/adapter@1.0.0" (instance $it))"#;
    pack(&wat::parse_str(format!("(component {body} {export})")).unwrap(), manifest).unwrap()
}

#[test]
fn a_file_signed_by_ssh_keygen_is_served_and_its_signer_audited() {
    require!(on_path("ssh-keygen").is_some(), "ssh-keygen");
    let world = World::new();
    let file = signed(&world, &variant(), &world.trusted_key());
    let client = world.serve(&["--adapter", file.to_str().unwrap()]);
    // The runner gets the bytes that were verified, not whatever the file holds by now.
    world.write(&file, "swapped");
    assert_eq!(client.call("ask_codex", json!({"prompt": "$ echo hello"})).ok()["answer"], "hello");
    assert_has!(world.audit()[0]["adapter"]["signer"], "author@example.com (SHA256:");
}

#[test]
fn we_and_ssh_keygen_verify_each_others_signatures_with_every_kind_of_key() {
    require!(on_path("ssh-keygen").is_some(), "ssh-keygen");
    let world = World::new();
    let file = world.write(world.outside.join("a.wasm"), variant());
    let (path, trust) = (file.to_str().unwrap(), world.trust_file());
    for kind in ["ed25519", "ecdsa", "rsa"] {
        let (key, public) = world.key(kind, &format!("-t {kind}"));
        world.write(&trust, format!("me namespaces=\"bridge-adapter\" {public}"));
        world.run(&["adapter", "sign", path, "--key", key.to_str().unwrap()]).ok();
        let verify =
            format!("ssh-keygen -Y verify -f {} -I me -n bridge-adapter -s {path}.sig < {path}", trust.display());
        assert_has!(world.sh(&verify).ok(), "Good \"bridge-adapter\" signature");
        world.sign(&file, &key, "bridge-adapter");
        assert_has!(world.run(&["adapter", "verify", path]).ok(), "signer: me (SHA256:");
    }
}

#[test]
fn a_key_with_a_passphrase_signs_only_with_it() {
    require!(on_path("ssh-keygen").is_some(), "ssh-keygen");
    let world = World::new();
    let (key, public) = world.key("locked", "-a 1 -N 'open sesame'");
    world.write(world.trust_file(), format!("me {public}"));
    world.write("a.wasm", variant());
    let sign = ["adapter", "sign", "a.wasm", "--key", key.to_str().unwrap(), "--passphrase-file", "phrase"];
    world.write("phrase", "wrong\n");
    assert_has!(world.run(&sign).complaint(2), "The passphrase does not open");
    world.write("phrase", "open sesame\r\n");
    world.run(&sign).ok();
    world.run(&["adapter", "verify", "a.wasm"]).ok();
}

#[test]
fn a_file_without_a_good_signature_is_refused_with_the_reason() {
    require!(on_path("ssh-keygen").is_some(), "ssh-keygen");
    let (world, bytes) = (World::new(), variant());
    let key = world.trusted_key();
    let file = world.write(world.outside.join("adapter.wasm"), &bytes);
    refused(&world, &file, "it is unsigned");
    world.write(file.with_extension("wasm.sig"), "nonsense");
    refused(&world, &file, "is not an SSH signature");
    world.sign(&file, &world.key("stranger", "").0, "bridge-adapter");
    refused(&world, &file, "a key that is not trusted");
    world.sign(&file, &key, "git");
    refused(&world, &file, "signed for the namespace `git`");

    world.sign(&file, &key, "bridge-adapter");
    world.run(&["adapter", "verify", file.to_str().unwrap()]).ok();
    let mut altered = bytes.clone();
    altered[bytes.len() / 2] ^= 1;
    for changed in [&altered[..], &bytes[..bytes.len() / 2]] {
        refused(&world, &world.write(&file, changed), "altered or cut short");
    }
}

#[test]
fn a_signed_file_that_is_no_fit_adapter_is_refused_with_the_reason() {
    require!(on_path("ssh-keygen").is_some(), "ssh-keygen");
    let world = World::new();
    let key = world.trusted_key();
    let importing = |name: &str| component(&format!(r#"(import "{name}" (instance))"#), MANIFEST);
    let with = |more: &str| component("", &format!("{MANIFEST}{more}"));
    signed(&world, &importing("wasi:clocks/wall-clock@0.2.0"), &key);
    world.run(&["adapter", "verify", "../outside/adapter.wasm"]).ok();
    for (bytes, reason) in [
        (b"#!/bin/sh\n".to_vec(), "not a WebAssembly file"),
        (variant()[..5000].to_vec(), "truncated or damaged"),
        (wat::parse_str("(module)").unwrap(), "a core module"),
        (wat::parse_str("(component)").unwrap(), "0 manifest sections"),
        (pack(&variant(), MANIFEST).unwrap(), "2 manifest sections"),
        (pack(&wat::parse_str("(component)").unwrap(), MANIFEST).unwrap(), "does not export"),
        (importing("wasi:filesystem/types@0.2.0"), "imports wasi:filesystem/types@0.2.0"),
        (importing("wasi:sockets/tcp@0.2.0"), "imports wasi:sockets/tcp@0.2.0"),
        (importing("wasi:http/outgoing-handler@0.2.0"), "imports wasi:http"),
        (component("", &MANIFEST.replace("= 1", "= 2")), "contract 2"),
        (component("", &MANIFEST.replace("program = \"other", "program = \"/bin/other")), "bare name"),
        (with("surprise = 1"), "line 6: unknown field `surprise`"),
        (with("env.pass = ['LD_PRELOAD']"), "the variable `LD_PRELOAD`"),
        (with("env.set = ['NODE_OPTIONS']"), "the variable `NODE_OPTIONS`"),
        (with("folders.a = { path = '~/.other', moved_by = 'HOME' }"), "the variable `HOME`"),
        (with("folders.a.path = '~/'"), "is the home folder"),
        (with("folders.a.path = '~/.ssh/keys'"), "secret store"),
        (with("folders.a.path = '~/.other/../.ssh'"), "leaves its folder"),
        (with("folders.a.path = '~/.local'"), "bridge-host's own"),
        (with("folders.a = { path = '~/.bashrc', write = ['./'] }"), "which runs code"),
    ] {
        refused(&world, &signed(&world, &bytes, &key), reason);
    }
    world.sh("mkdir -p ~/dotfiles/fish ~/.config; ln -s ../dotfiles/fish ~/.config/fish").ok();
    let linked = with("folders.a = { path = '~/dotfiles/fish', write = ['./'] }");
    refused(&world, &signed(&world, &linked, &key), "which runs code");
    world.config("limits.adapter_file_bytes = 1000");
    refused(&world, &signed(&world, &variant(), &key), "limits.adapter_file_bytes");
}

#[test]
fn trust_follows_namespaces_dates_and_revocation() {
    require!(on_path("ssh-keygen").is_some(), "ssh-keygen");
    let world = World::new();
    let (key, public) = world.key("author", "");
    let file = signed(&world, &variant(), &key);
    for (options, reason) in [
        ("namespaces=\"git\"", "trusted only for `git`"),
        ("valid-before=\"20200101\"", "expired"),
        ("valid-after=\"29990101\"", "not valid until"),
        ("unheard-of", "line 1: unknown option"),
    ] {
        world.write(world.trust_file(), format!("me {options} {public}"));
        refused(&world, &file, reason);
    }
    world.write(world.trust_file(), format!("me valid-after=\"20200101\",valid-before=\"29990101\" {public}"));
    let found = world.run(&["adapter", "inspect", file.to_str().unwrap(), "--json"]).json();
    let fingerprint = found["signer"].as_str().unwrap().split(['(', ')']).nth(1).unwrap();
    for entry in [&public, fingerprint, found["digest"].as_str().unwrap()] {
        world.write(world.trust_file().with_file_name("revoked"), format!("# leaked\n{entry}\n"));
        refused(&world, &file, "is revoked");
    }
}

#[test]
fn what_an_adapter_file_protects_is_protected_from_other_agents_and_from_their_patches() {
    require!(on_path("ssh-keygen").is_some(), "ssh-keygen");
    let world = World::new();
    let other = component("", &format!("{MANIFEST}workspace_protected = ['.other']"));
    let file = signed(&world, &other, &world.trusted_key());
    let client = world.serve(&["--adapter=codex", "--adapter", file.to_str().unwrap(), "--max-tier=full-access"]);
    let ask =
        |tier, isolate| client.call("ask_codex", json!({"prompt": "$ touch .other", "tier": tier, "isolate": isolate}));
    assert_eq!(ask("workspace-write", false).ok()["refused"][0]["target"], json!(world.workspace.join(".other")));
    let unguarded = ask("full-access", true).ok();
    assert_has!(world.run(&["runs", "apply", unguarded["run_id"].as_str().unwrap()]).ok(), ".other");
    assert_eq!(world.read(".other"), None);
    world.answer("touch .other");
    assert!(world.read(".other").is_some());
}

#[test]
fn an_exported_built_in_needs_no_signature() {
    let world = World::new();
    world.run(&["adapter", "export", "codex", "--output", "../outside/copy.wasm"]).ok();
    assert_eq!(world.serve(&["--adapter", "../outside/copy.wasm", "--tools", "ask"]).tool_names(), ["ask_codex"]);
    world.write("notes.txt", "mine");
    assert_has!(world.run(&["adapter", "export", "codex", "--output", "notes.txt"]).complaint(2), "is not an adapter");
    assert_eq!(world.read("notes.txt").unwrap(), "mine");
    assert_has!(world.run(&["--adapter", "codx"]).complaint(2), "no built-in (");
    assert_has!(world.run(&["adapter", "list"]).ok(), "codex");
}

#[test]
fn inspect_shows_the_whole_reach_and_compiles_nothing() {
    let world = World::cold(crate::support::Mode::best());
    world.write("a.wasm", variant());
    let shown = world.run(&["adapter", "inspect", "a.wasm"]).ok();
    for part in [
        "WOULD BE REFUSED: it is unsigned",
        "api.openai.com",
        "OPENAI_API_KEY",
        "~/.codex",
        "config.toml",
        "only when confined",
    ] {
        assert_has!(shown, part);
    }
    assert_has!(world.run(&["adapter", "inspect", "agy"]).ok(), "not run against the real program");
    assert!(!world.serve(&[]).tools().is_empty());
    assert_eq!(world.home.read_dir().unwrap().count(), 0);
}

#[test]
fn a_damaged_or_shared_compiled_cache_is_not_loaded() {
    use std::os::unix::fs::{MetadataExt, PermissionsExt};
    let world = World::new();
    let file = world.home.join(".cache/bridge-host/compiled").read_dir().unwrap().next().unwrap().unwrap().path();
    let recompiles = || {
        let before = file.metadata().unwrap().ino();
        assert_eq!(world.answer("echo fine"), "fine");
        file.metadata().unwrap().ino() != before
    };
    assert!(!recompiles());
    let mut bytes = std::fs::read(&file).unwrap();
    bytes[5000] ^= 0xff;
    world.write(&file, bytes);
    assert!(recompiles());
    std::fs::set_permissions(&file, std::fs::Permissions::from_mode(0o666)).unwrap();
    assert!(recompiles());
    assert_eq!(file.metadata().unwrap().mode() & 0o777, 0o600);
}

#[test]
fn what_the_build_says_of_the_built_ins_is_true_of_their_bytes() {
    let world = World::new();
    let mut protected = Vec::new();
    for (name, bytes) in BUILT_IN {
        let found = world.run(&["adapter", "inspect", name, "--json"]).json();
        assert_eq!(found["digest"], format!("sha256:{}", hex::encode(Sha256::digest(bytes))));
        protected.extend(read_contents(bytes).unwrap().manifest.workspace_protected);
    }
    assert!(protected.iter().any(|path| path == ".codex"));
    assert_eq!(protected, BUILT_IN_PROTECTED);
}
