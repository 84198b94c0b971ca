//! `run_apply`: wholly or not at all.

use super::*;

fn apply(client: &Client, result: &Value) -> Reply {
    client.call("run_apply", json!({"run_id": result["run_id"]}))
}

fn applies(world: &World) -> Vec<Value> {
    world.audit().into_iter().filter(|line| line["event"] == "apply").map(|line| line["applied"].clone()).collect()
}

#[test]
fn conflicts_are_named_and_nothing_is_applied_until_they_are_gone() {
    let world = World::new();
    world.sh("seq 30 > long; for f in b 'a b' removed; do echo old > \"$f\"; done").ok();
    world.git_init();
    let script = "echo 31 >> long; for f in b 'a b' both dir; do echo agent > \"$f\"; done; rm removed; mkdir file; touch file/x";
    let result = isolated(&world, script, &[]);
    let edits =
        "sed -i s/^1$/one/ long; for f in 'a b' both removed file; do echo user > \"$f\"; done; mkdir dir; touch dir/x";
    world.sh(edits).ok();
    let (client, before) = (world.serve(&[]), fingerprint(&world, "."));
    let reply = apply(&client, &result);
    assert_eq!(reply.data["conflicts"], json!(["a b", "both", "dir", "file", "removed"]));
    assert_has!(reply.error("denied"), "Nothing was applied");
    assert_eq!(fingerprint(&world, "."), before);

    world.sh("rm -r both dir file; echo old | tee removed > 'a b'").ok();
    assert_eq!(changed(&apply(&client, &result).ok()), changed(&result));
    assert_eq!(world.sh("head -n 1 long; tail -n 1 long; cat b").ok(), "one\n31\nagent");
    assert_has!(apply(&client, &result).error("invalid_input"), "were applied");
    assert_eq!(applies(&world), [false, true, false]);
}

#[test]
fn protected_paths_never_reach_the_workspace() {
    let world = World::new();
    world.write("hooks/pre-commit", "true\n");
    world.git_init();
    world.sh("git config core.hooksPath hooks").ok();
    let script = "echo x > .envrc; echo x >> hooks/pre-commit; echo x | tee monitor > fine";
    let client = world.serve(&[]);

    let confined = isolated(&world, script, &[]);
    assert_eq!(confined["refused"][0]["target"], json!(world.workspace.join(".envrc")));
    assert_eq!(confined["refused"][1]["target"], json!(world.workspace.join("hooks/pre-commit")));
    // It has become protected since the copy was made.
    world.sh("git config core.fsmonitor ./monitor").ok();
    let outcome = apply(&client, &confined).ok();
    world.sh("git config --unset core.fsmonitor").ok();
    assert_eq!((changed(&outcome), &outcome["left_out"]), (vec!["added fine".to_owned()], &json!(["monitor"])));

    // No gate stands before an unconfined run's copy.
    let script = "$ echo x > .envrc; ln -s hooks .vscode; echo x > .MCP.json";
    let unconfined = world.ask(script, &["--isolate", "--tier=full-access", "--max-tier=full-access"]);
    assert_eq!(apply(&client, &unconfined).ok()["left_out"], json!([".MCP.json", ".envrc", ".vscode"]));
    assert_eq!(world.sh("git status -s").ok(), "?? fine");
    assert_has!(world.run(&["runs", "prune", "--keep-days=0"]).ok(), "Removed 0 runs,");
}

#[test]
fn applying_needs_a_writing_ceiling_and_a_finished_isolated_run() {
    let world = World::new();
    let result = isolated(&world, "touch new", &[]);
    assert_has!(apply(&world.serve(&["--max-tier=read-only"]), &result).error("denied"), "--max-tier");
    assert_eq!(world.read("new"), None);

    let client = world.serve(&[]);
    assert_has!(apply(&client, &world.jailed("true")).error("invalid_input"), "was not isolated");
    let prompt = format!("raw$ begin; touch half; say x; {}", gate(&world, "never"));
    let id = start(&client, &prompt, json!({"isolate": true, "tier": "workspace-write"}));
    assert_has!(apply(&client, &at_work(&client, &id)).error("invalid_input"), "still active");
    client.call("run_cancel", json!({"run_id": id})).ok();
    apply(&client, &finished(&client, &id)).ok();
    apply(&client, &result).ok();
    assert_eq!(world.sh("ls").ok(), "half\nnew");
}

#[test]
fn a_failure_halfway_is_rolled_back() {
    for last_step in ["echo new > shut/new", "rm shut/old"] {
        let world = World::in_mode(Mode { root: false, ..Mode::best() });
        world.sh("mkdir shut; echo a | tee a gone > shut/old").ok();
        let result = isolated(&world, &format!("echo b >> a; rm gone; mkdir -p c/d; touch c/d/e; {last_step}"), &[]);
        world.sh("chmod 555 shut").ok();
        let (client, before) = (world.serve(&[]), fingerprint(&world, "."));
        assert_has!(apply(&client, &result).error("interrupted"), "The workspace is as it was.");
        assert_eq!(fingerprint(&world, "."), before);
        world.sh("chmod 755 shut").ok();
        apply(&client, &result).ok();
        assert_eq!(world.read("a").unwrap(), "a\nb\n");
    }
}

#[test]
fn a_change_never_slides_into_a_block_that_looks_alike() {
    let world = World::new();
    let block = "a\nb\nc\nreplicas: 1\nd\ne\nf\n";
    world.write("deploy.yml", format!("staging:\n{block}prod:\n{block}"));
    let result = isolated(&world, "sed -i 5s/1/9/ deploy.yml", &[]);
    world.sh("sed -i 5s/1/2/ deploy.yml").ok();
    assert_eq!(apply(&world.serve(&[]), &result).data["conflicts"], json!(["deploy.yml"]));
    assert_eq!(world.sh("grep replicas deploy.yml | xargs").ok(), "replicas: 2 replicas: 1");
}

#[test]
fn work_that_missed_the_patch_is_kept_and_applies_once_mended() {
    let world = World::in_mode(Mode { root: false, ..Mode::best() });
    let result = isolated(&world, "echo x > shut; chmod 0 shut", &[]);
    assert_has!(result["warnings"], "missing from the patch");
    assert_has!(world.run(&["runs", "prune", "--keep-days=0"]).ok(), "Removed 0 runs");
    assert_has!(world.run(&["runs", "apply", &id_of(&result)]).complaint(1), "shut");
    world.sh(&format!("chmod 644 {}/isolated/*/work/shut", world.state().display())).ok();
    world.run(&["runs", "apply", &id_of(&result)]).ok();
    assert_eq!(world.read("shut").unwrap(), "x\n");
}

#[test]
fn a_private_folder_that_the_patch_empties_and_fills_stays_private() {
    let world = World::new();
    world.sh("mkdir -m 700 private; echo x > private/z").ok();
    let result = isolated(&world, "mv private/z private/a", &[]);
    world.run(&["runs", "apply", &id_of(&result)]).ok();
    assert_eq!(world.sh("stat -c %a private; ls private").ok(), "700\na");
}

#[test]
fn isolating_implies_writing_unless_a_tier_is_picked() {
    let world = World::new();
    let ask =
        |more| world.serve(&[]).call("ask_codex", merged(json!({"prompt": "$ touch a", "isolate": true}), more)).ok();
    assert_eq!(changed(&ask(json!({}))), ["added a"]);
    assert_eq!(ask(json!({"sandbox": "read-only"}))["tier"], "read-only");
}

#[test]
fn discarding_drops_a_sessions_work_and_nothing_else() {
    let world = World::new();
    let client = world.serve(&[]);
    let discard = |result: &Value| client.call("run_discard", json!({"run_id": result["run_id"]}));
    assert_has!(discard(&world.jailed("touch mine")).error("invalid_input"), "undo it");
    let (first, other) = (isolated(&world, "touch a", &[]), isolated(&world, "touch b", &[]));
    let resume = json!({"session_id": first["session_id"], "tier": "workspace-write"});
    let second = start(&client, &gated(&world, "never"), resume.clone());
    at_work(&client, &second);
    assert_has!(discard(&first).error("invalid_input"), "still active");
    client.call("run_cancel", json!({"run_id": second})).ok();

    assert_eq!(discard(&first).ok()["discarded"], json!([id_of(&first), second]));
    assert_eq!(world.audit().pop().unwrap()["event"], "discard");
    assert_eq!(world.read(first["patch"]["path"].as_str().unwrap()), None);
    assert_has!(apply(&client, &first).error("invalid_input"), "was discarded");
    assert_has!(
        client.call("ask_codex", merged(resume, json!({"prompt": "x"}))).error("session_not_found"),
        "discarded"
    );
    apply(&client, &other).ok();
    assert_eq!(world.sh("ls").ok(), "b\nmine");
}
