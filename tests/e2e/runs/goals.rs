//! The `goals` tools.

use super::queue::assert_waits;
use super::*;
use crate::clis::{Rig, codex::CODEX};

const TOOLS: &str = "--tools=ask,runs,goals";

fn create(client: &Client, arguments: Value) -> Value {
    let goal = client.call("goal_create", arguments).ok();
    assert_eq!((&goal["status"], &goal["targets"]), (&json!("pending"), &json!({})));
    json!({"goal_id": goal["goal_id"]})
}

fn target(client: &Client, goal: &Value, name: &str, prompt: &str, more: Value) -> Reply {
    let arguments = json!({"target_name": name, "adapter": "codex", "prompt": prompt, "wait_seconds": 0});
    client.call("goal_target_start", merged(merged(arguments, goal.clone()), more))
}

#[test]
fn the_objective_reaches_targets_on_different_adapters() {
    let mut world = World::new();
    agy::install(&mut world, "AGY_BRIDGE_ENTRY");
    let client = world.serve(&[TOOLS, "--adapter=codex", "--adapter=agy"]);
    let goal = create(&client, json!({"objective": "Ship the OBJECTIVE-7"}));
    let docs = target(&client, &goal, "docs", "$ cat $TMPDIR/prompt", json!({})).ok();
    let script = "<<result $(echo $LINE | grep -o 'OBJECTIVE-[0-9]') $ARGS>>";
    let code = target(&client, &goal, "code", script, json!({"adapter": "agy", "effort": "high"})).ok();
    let [docs, code] = [docs, code].map(|run| completed(&client, &id_of(&run)));
    assert_has!(docs["answer"], "Ship the OBJECTIVE-7");
    assert_has!(code["answer"], "OBJECTIVE-7");
    assert_has!(code["answer"], "--effort high");

    let status = client.call("goal_status", goal.clone()).ok();
    assert_eq!((&status["status"], &status["targets"]["code"]["adapter"]), (&json!("completed"), &json!("agy")));
    let line = &audited(&world, &id_of(&docs))[0];
    assert_eq!((&line["goalId"], &line["target"]), (&goal["goal_id"], &json!("docs")));
    assert_has!(
        target(&client, &goal, "odd", "x", json!({"dangerously_allow_all": true})).error("invalid_input"),
        "`dangerously_allow_all`"
    );
}

#[test]
fn a_goals_limit_holds_back_its_own_targets_only() {
    let world = World::new();
    let client = world.serve(&[TOOLS]);
    let unrelated = start(&client, &gated(&world, "unrelated"), json!({}));
    let goal = create(&client, json!({"objective": "x", "max_parallel": 1}));
    let [first, second] = ["a", "b"].map(|it| id_of(&target(&client, &goal, it, &gated(&world, it), json!({})).ok()));
    at_work(&client, &unrelated);
    at_work(&client, &first);
    completed(&client, &start(&client, "$ true", json!({})));
    assert_waits(&client, &second);
    assert_eq!(client.call("goal_status", goal).ok()["status"], "running");
    world.write("a", "");
    at_work(&client, &second);
}

#[test]
fn a_goal_ends_as_its_worst_target_did() {
    let world = World::new();
    let client = world.serve(&[TOOLS]);
    let goal = create(&client, json!({"objective": "x"}));
    let id = id_of(&target(&client, &goal, "slow", &gated(&world, "never"), json!({})).ok());
    client.call("run_cancel", json!({"run_id": id})).ok();
    finished(&client, &id);
    assert_eq!(client.call("goal_status", goal.clone()).ok()["status"], "canceled");
    target(&client, &goal, "broken", "raw$ exit 1", json!({"wait_seconds": 110})).error("cli_failed");
    assert_eq!(client.call("goal_status", goal).ok()["status"], "failed");
}

#[test]
fn a_name_is_taken_once_and_refused_targets_are_audited() {
    let world = World::new();
    let client = world.serve(&[TOOLS]);
    let too_wide = json!({"objective": "x", "max_parallel": 4});
    assert_has!(client.call("goal_create", too_wide).error("invalid_input"), "--max-parallel");
    client.call("goal_create", json!({"objective": " "})).error("invalid_input");
    let (goal, prompt) = (create(&client, json!({"objective": "x"})), gated(&world, "never"));
    let [first, retry] = [(); 2].map(|()| id_of(&target(&client, &goal, "a", &prompt, json!({})).ok()));
    assert_eq!(first, retry);
    assert_has!(target(&client, &goal, "a", "other", json!({})).error("invalid_input"), "pick another name");
    target(&client, &goal, "two\nlines", "x", json!({})).error("invalid_input");
    target(&client, &goal, " ", "x", json!({})).error("invalid_input");
    target(&client, &json!({"goal_id": "goal-0123456789"}), "b", "x", json!({})).error("invalid_input");
    assert_eq!(world.audit().iter().filter(|line| line["event"] == "refused").count(), 4);
    assert_has!(target(&client, &goal, "b", "x", json!({"adapter": "nobody"})).error("invalid_input"), "codex");
}

#[test]
fn isolated_targets_started_at_once_do_not_trample_each_other() {
    let world = World::new();
    world.git_init();
    let (one, two) = (world.serve(&[TOOLS]), world.serve(&[TOOLS]));
    let goal = create(&one, json!({"objective": "x", "max_parallel": 3}));
    let begin = |client, name| {
        let script = format!("$ echo {name} > scratch; {GATE_IN_COPY}; mv scratch {name}; ls");
        id_of(&target(client, &goal, name, &script, json!({"isolate": true, "tier": "workspace-write"})).ok())
    };
    let ids = std::thread::scope(|scope| {
        let threads = [(&one, "a"), (&two, "b"), (&one, "c")].map(|(it, name)| scope.spawn(move || begin(it, name)));
        threads.map(|thread| thread.join().unwrap())
    });
    for id in &ids {
        at_work(&one, id);
    }
    ids.iter().for_each(|id| drop(world.write(world.state().join("isolated").join(id).join("work/go"), "")));
    for (id, name) in ids.iter().zip(["a", "b", "c"]) {
        assert_eq!(completed(&two, id)["answer"], name);
        two.call("run_apply", json!({"run_id": id})).ok();
    }
    assert_eq!(world.sh("cat a b c").ok(), "a\nb\nc");
    assert_eq!(one.call("goal_status", goal).ok()["targets"].as_object().unwrap().len(), 3);
}

#[test]
fn the_real_codex_runs_three_isolated_targets_whose_patches_apply() {
    require!(CODEX.can_run(), crate::clis::NEEDS);
    let rig = Rig::new(&CODEX, Mode::best());
    rig.world.sh("seq 30 > shared").ok();
    rig.world.git_init();
    rig.world.sh("echo uncommitted >> shared").ok();
    let before = fingerprint(&rig.world, ".");
    let client = rig.world.serve(&[TOOLS, "--adapter=codex"]);
    let goal = create(&client, json!({"objective": "Spell out three numbers.", "max_parallel": 3}));
    let ids = [(5, "five"), (15, "fifteen"), (25, "twenty-five")].map(|(number, word)| {
        let prompt = format!("[[shell:sed -i 's/^{number}$/{word}/' shared; tail -n 1 shared > {word}]]");
        id_of(&target(&client, &goal, word, &prompt, json!({"isolate": true, "tier": "workspace-write"})).ok())
    });
    for id in &ids {
        assert_eq!(completed(&client, id)["patch"]["files_changed"], 2);
    }
    assert_eq!(client.call("goal_status", goal).ok()["status"], "completed");
    assert_eq!(fingerprint(&rig.world, "."), before);
    for id in &ids {
        client.call("run_apply", json!({"run_id": id})).ok();
    }
    assert_eq!(
        rig.world.sh("grep '[a-z]' shared; cat fifteen").ok(),
        "five\nfifteen\ntwenty-five\nuncommitted\nuncommitted"
    );
}

#[test]
fn a_goal_is_pruned_whole_or_not_at_all() {
    let world = World::new();
    let client = world.serve(&[TOOLS]);
    let goal = create(&client, json!({"objective": "x"}));
    let writing = json!({"isolate": true, "tier": "workspace-write"});
    let [_, patched] = [("a", "$ true"), ("b", "$ touch new")]
        .map(|(name, prompt)| completed(&client, &id_of(&target(&client, &goal, name, prompt, writing.clone()).ok())));
    assert_has!(world.run(&["runs", "prune", "--keep-days=0"]).ok(), "Removed 0 runs");
    assert_eq!(client.call("goal_status", goal.clone()).ok()["status"], "completed");
    client.call("run_apply", json!({"run_id": patched["run_id"]})).ok();
    assert_has!(world.run(&["runs", "prune", "--keep-days=0"]).ok(), "Removed 2 runs");
    assert_has!(client.call("goal_status", goal).error("invalid_input"), "There is no goal");
}
