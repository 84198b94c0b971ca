//! Policy, trust and revocations are read for each run.

use super::*;
use crate::signing::variant;
use std::path::PathBuf;

in_both_modes!(tightening_reaches_a_running_server, tightening_reaches_a_run_that_waits);

fn with_policy(world: &mut World) -> PathBuf {
    let file = world.write(world.root.join("admin/policy.toml"), "");
    world.flag(format!("--policy={}", file.display()));
    file
}

fn revoke_codex(world: &World) {
    let digest = world.run(&["adapter", "inspect", "codex", "--json"]).json()["digest"].clone();
    world.write(world.trust_file().with_file_name("revoked"), digest.as_str().unwrap());
}

fn tightening_reaches_a_running_server(mode: Mode) {
    let mut world = World::in_mode(mode);
    let policy = with_policy(&mut world);
    let secret = world.write(world.outside.join("notes"), "in reach");
    world.config(&format!("allow_read = [{secret:?}]"));
    let client = world.serve(&["--allow-host=a.test"]);
    let ask =
        |script: &str| client.call("ask_codex", json!({"prompt": format!("$ {script}"), "tier": "workspace-write"}));
    let read = format!("cat {}", secret.display());
    assert_eq!(ask(&read).ok()["answer"], "in reach");
    world.config("");
    assert_has!(ask(&read).ok()["answer"], "No such file");

    let working = start(&client, &gated(&world, "go"), json!({}));
    at_work(&client, &working);
    for (text, reason) in [
        ("max_tier = 'read-only'", "does not allow the tier workspace-write"),
        ("hosts = ['b.test']", "does not allow --allow-host a.test"),
        ("trust_built_ins = false", "neither its digest"),
        ("max_teir = 1", "unknown field"),
    ] {
        world.write(&policy, text);
        assert_has!(ask("touch ran").error("denied"), reason);
        assert_eq!(world.audit().pop().unwrap()["event"], "refused");
    }
    assert_eq!(client.call("run_list", json!({"status": "running"})).ok()["runs"][0]["run_id"], working);
    assert_eq!(client.call("run_cancel", json!({"run_id": working})).ok()["status"], "canceled");

    world.write(&policy, "");
    assert_eq!(ask("echo again").ok()["answer"], "again");
    revoke_codex(&world);
    assert_has!(ask("touch ran").error("denied"), "is revoked");
    assert_eq!(world.read("ran"), None);
}

fn tightening_reaches_a_run_that_waits(mode: Mode) {
    for reason in ["does not allow the tier", "is revoked", "is not a workspace"] {
        let mut world = World::in_mode(mode);
        let policy = with_policy(&mut world);
        let client = world.serve(&["--max-parallel=1"]);
        at_work(&client, &start(&client, &gated(&world, "go"), json!({})));
        let id = start(&client, "$ touch ran", json!({"tier": "workspace-write"}));
        match reason {
            "is revoked" => revoke_codex(&world),
            "is not a workspace" => drop(world.config(&format!("workspace = {:?}", world.outside))),
            _ => drop(world.write(policy, "max_tier = 'read-only'")),
        }
        world.write("go", "");
        assert_has!(finished(&client, &id)["error"]["message"], reason);
        assert_eq!(world.read("ran"), None);
    }
}

#[test]
fn a_signer_or_an_agent_that_is_struck_off_is_refused_at_once() {
    require!(on_path("ssh-keygen").is_some(), "ssh-keygen");
    let world = World::new();
    let file = world.write(world.outside.join("a.wasm"), variant());
    world.sign(&file, &world.trusted_key(), "bridge-adapter");
    world.config("[agents.echo]\nadapter = 'template'\ncommand = '/bin/cat'");
    let client = world.serve(&["--adapter", file.to_str().unwrap(), "--adapter=echo"]);
    let ask = |tool| client.call(tool, json!({"prompt": "x"}));
    ask("ask_codex").ok();
    world.write(world.trust_file(), "");
    assert_has!(ask("ask_codex").error("denied"), "not trusted");
    ask("ask_echo").ok();
    world.config("");
    assert_has!(ask("ask_echo").error("denied"), "no [agents.echo]");
}

#[test]
fn only_servers_with_the_same_variables_and_policy_share_a_run() {
    let mut world = World::new();
    let prompt = gated(&world, "go");
    let run_of = |world: &World, flags: &[&str]| start(&world.serve(flags), &prompt, json!({}));
    let first = run_of(&world, &[]);
    assert_eq!(run_of(world.set("SHLVL", "2"), &[]), first);
    let policy = format!("--policy={}", world.write("../policy.toml", "hosts = []").display());
    let mut all = vec![first];
    all.extend([policy.as_str(), "--proxy=127.0.0.1:9", "--max-tier=read-only"].map(|flag| run_of(&world, &[flag])));
    all.push(run_of(world.set("OPENAI_API_KEY", "another account"), &[]));
    assert_eq!(std::collections::BTreeSet::from_iter(&all).len(), 5, "{all:?}");
}

#[test]
fn an_apply_and_a_review_follow_the_policy_too() {
    let mut world = World::new();
    let policy = with_policy(&mut world);
    let client = world.serve(&["--tools=ask,runs,review"]);
    let run = client.call("ask_codex", json!({"prompt": "$ touch made", "isolate": true})).ok();
    world.write(policy, "max_tier = 'read-only'\naudit_prompts = false");
    client.call("run_apply", json!({"run_id": run["run_id"]})).error("denied");
    assert_eq!(world.read("made"), None);
    client.call("second_opinion", json!({"task": "unspoken"})).ok();
    client.call("ask_codex", json!({"prompt": "unspoken", "wait_seconds": "wrong"})).error("invalid_input");
    assert!(!json!(world.audit()).to_string().contains("unspoken"));
}
