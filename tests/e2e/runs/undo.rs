//! `run_undo` and `runs undo`.

use super::*;

in_both_modes!(
    dirty_untracked_and_ignored_files_return_and_new_ones_go,
    edits_that_the_user_makes_during_and_after_the_run_stay,
    a_conflict_changes_nothing_and_names_the_files,
    a_run_that_crashed_can_be_undone,
);

fn undo(client: &Client, id: &Value) -> Reply {
    client.call("run_undo", json!({"run_id": id}))
}

fn dirty_untracked_and_ignored_files_return_and_new_ones_go(mode: Mode) {
    let world = World::in_mode(mode);
    world.sh("mkdir -p src/deep; for f in clean dirty src/deep/moved to-folder; do echo $f > $f; done; echo '*.db' > .gitignore").ok();
    world.git_init();
    world.sh("echo more >> dirty; echo only > untracked; printf 'a\\0b' > data.db; chmod 600 data.db; ln -s dirty link; mkdir -m 700 empty").ok();
    let first = fingerprint(&world, ".");
    let result = world.jailed(
        "git clean -qfdx; echo run | tee clean > dirty; chmod +x clean; mv src lib; rm to-folder; mkdir -p to-folder/shut
        echo x > to-folder/shut/new; chmod 500 to-folder/shut; git init -q nested; git -C nested commit -q --allow-empty -m x",
    );
    assert_eq!(result["not_in_git"], json!(["data.db", "dirty", "untracked"]), "{result:#}");
    assert_has!(result["warnings"], "what git cannot bring back: data.db, dirty, untracked");
    assert_has!(changed(&result).join(", "), "deleted data.db");
    let (client, after) = (world.serve(&[]), fingerprint(&world, "."));

    let undone = undo(&client, &result["run_id"]).ok();
    assert_eq!((fingerprint(&world, "."), &undone["undone"]), (first.clone(), &json!(true)));
    let line = world.audit().pop().unwrap();
    assert_eq!(
        [&line["event"], &line["runId"], &line["changedFiles"]],
        [&json!("undo"), &result["run_id"], &undone["changed_files"]]
    );
    assert_eq!(undo(&client, &result["run_id"]).ok()["changed_files"], json!([]), "a retry");

    let redone = undo(&client, &undone["undo_id"]).ok();
    assert_eq!(fingerprint(&world, "."), after);
    assert_has!(world.run(&["runs", "undo", redone["undo_id"].as_str().unwrap()]).ok(), "To take this back");
    assert_eq!(fingerprint(&world, "."), first);
    world.run(&["audit", "verify"]).ok();
}

fn edits_that_the_user_makes_during_and_after_the_run_stay(mode: Mode) {
    let world = World::in_mode(mode);
    world.sh("seq 40 | tee once twice held > opened").ok();
    let script = format!(
        "raw$ begin; sed -i s/^1$/run/ once twice; : >> opened; exec 3<> held; mkdir made; touch made/run; sleep 0.5; say x; {}; sed -i s/^20$/run/ twice; end",
        gate(&world, "../outside/go")
    );
    let client = world.serve(&[]);
    let id = start(&client, &script, json!({"tier": "workspace-write"}));
    at_work(&client, &id);
    world.sh("sed -i s/^10$/during/ once twice opened held; touch made/user ../outside/go").ok();
    assert_eq!(changed(&completed(&client, &id)), ["added made/run", "modified once", "modified twice"]);
    world.sh("sed -i s/^30$/after/ once twice opened; chmod 600 once").ok();
    undo(&client, &json!(id)).ok();
    assert_eq!(world.sh("cmp once opened && cmp twice opened && stat -c %a once; ls made").ok(), "600\nuser");
}

fn a_conflict_changes_nothing_and_names_the_files(mode: Mode) {
    let world = World::in_mode(mode);
    world.sh("for f in both fine gone deleted; do echo old > $f; done; printf 'a\\0' > binary").ok();
    let result = world.jailed(
        "for f in both fine gone new binary; do echo run >> $f; done; rm deleted; mkdir target; echo run > target/out",
    );
    world.sh("echo user | tee both new deleted target/out >> binary; rm gone").ok();
    let (client, before) = (world.serve(&[]), fingerprint(&world, "."));
    let reply = undo(&client, &result["run_id"]);
    assert_eq!(reply.data["conflicts"], json!(["binary", "both", "deleted", "gone", "new"]));
    assert_has!(reply.error("denied"), "Nothing was undone");
    assert_eq!((fingerprint(&world, "."), &world.audit().pop().unwrap()["undone"]), (before, &json!(false)));

    world.sh("printf 'old\\nrun\\n' | tee both > gone; echo run > new; rm deleted; printf 'a\\0run\\n' > binary").ok();
    assert_eq!(undo(&client, &result["run_id"]).ok()["left_out"], json!(["target/out"]));
    assert_eq!(
        world.sh("cat both fine gone deleted target/out; ls").ok().replace('\n', " "),
        "old old old old user binary both deleted fine gone target"
    );
}

fn a_run_that_crashed_can_be_undone(mode: Mode) {
    let world = World::in_mode(mode);
    world.sh("echo old | tee closed open > deleted").ok();
    let (client, first) = (world.serve(&[]), fingerprint(&world, "."));
    let script = "raw$ begin; echo run > closed; rm deleted; exec 3>> open; echo run >&3; say x; sleep 600";
    let id = start(&client, script, json!({"tier": "workspace-write"}));
    at_work(&client, &id);
    kill(client.call("run_status", json!({"run_id": id, "compact": false})).ok()["runner_pid"].as_i64().unwrap() as i32);
    assert_eq!(changed(&finished(&client, &id)), ["modified closed", "deleted deleted", "modified open"]);
    undo(&client, &json!(id)).ok();
    assert_eq!(fingerprint(&world, "."), first);
}

#[test]
fn a_file_past_the_limit_is_named_and_dependencies_cannot_use_the_limit_up() {
    let world = World::new();
    world.config("[limits]\njournal_bytes = 10000\n");
    world.sh("mkdir node_modules; for f in large moved edited mode; do seq 5000 > $f; done; seq 1000 | tee node_modules/a node_modules/b > precious").ok();
    let result = world.jailed(
        "rm -r node_modules; rm precious large; mv moved there; mv edited here; echo x >> here; chmod 600 mode",
    );
    let named = result["not_undoable"].as_array().unwrap();
    assert_eq!((&named[..2], named.len()), (&[json!("edited"), json!("large")][..], 3), "{result:#}");
    assert_has!(result["warnings"], "limits.journal_bytes");
    assert_has!(world.run(&["runs", "undo", &id_of(&result)]).ok(), "not undoable: large");
    assert_eq!(
        world.sh("ls | xargs; stat -c %a mode; wc -l < moved").ok(),
        "here mode moved node_modules precious\n644\n5000"
    );
}

#[test]
fn undo_keeps_commits_but_brings_back_a_repository_that_was_deleted() {
    let mut world = World::new();
    world.write("file", "old\n");
    world.git_init();
    world.sh("git clone -q . nested; git -C nested commit -q --allow-empty -m only-here").ok();
    let result = world.flag("--allow-commits").jailed("echo run > file; git commit -qm run file; rm -rf nested");
    assert_eq!(changed(&result), ["modified file", "deleted nested/.git", "deleted nested/file"]);
    assert_eq!(result["not_in_git"], json!(["nested/.git"]));
    world.run(&["runs", "undo", &id_of(&result)]).ok();
    assert_eq!(
        world.sh("cat file; git log -1 --format=%s; git -C nested log -1 --format=%s").ok(),
        "old\nrun\nonly-here"
    );
}

#[test]
fn a_repository_that_was_replaced_or_emptied_comes_back_and_one_that_the_user_has_built_on_is_a_conflict() {
    let mut world = World::new();
    world.git_init();
    world.sh("git clone -q . nested; git -C nested commit -q --allow-empty -m only-here").ok();
    let result =
        world.flag("--allow-commits").jailed("rm -rf nested .git/objects/?? .git/refs/heads/*; git init -q nested");
    assert_eq!(
        (changed(&result).join(", "), &result["not_in_git"]),
        ("modified .git, modified nested/.git".into(), &json!([".git", "nested/.git"]))
    );
    world.run(&["runs", "undo", &id_of(&result)]).ok();
    assert_eq!(world.sh("git log -1 --format=%s; git -C nested log -1 --format=%s").ok(), "first\nonly-here");

    let result = world.jailed("git init -q new");
    world.sh("git -C new commit -q --allow-empty -m mine").ok();
    assert_eq!(undo(&world.serve(&[]), &result["run_id"]).data["conflicts"], json!(["new/.git"]));
}

#[test]
fn runs_can_be_undone_one_after_another_in_a_folder_that_is_shut() {
    let world = World::in_mode(Mode { root: false, ..Mode::floor() });
    world.sh("mkdir shut vendor; echo old | tee shut/1 shut/2 > vendor/x; truncate -s 17M large; chmod 555 shut").ok();
    let first = fingerprint(&world, ".");
    let runs = [1, 2].map(|n| {
        world.jailed(&format!("echo run | tee -a large >> vendor/x; chmod u+w shut; rm shut/{n}; chmod u-w shut"))
    });
    runs.iter().rev().for_each(|run| drop(world.run(&["runs", "undo", &id_of(run)]).ok()));
    assert_eq!(fingerprint(&world, "."), first);
}

#[test]
fn what_an_undo_removes_can_come_back_whatever_its_size() {
    let world = World::new();
    world.config("[limits]\njournal_bytes = 1000\n");
    world.sh("seq 5000 > large").ok();
    let client = world.serve(&[]);
    let undone = undo(&client, &world.jailed("gzip large")["run_id"]).ok();
    undo(&client, &undone["undo_id"]).ok();
    assert_eq!(world.sh("zcat large.gz | wc -l").ok(), "5000");
}

#[test]
fn an_applied_patch_can_be_undone_and_other_runs_say_why_they_cannot() {
    let world = World::new();
    let patched = isolated(&world, "touch new", &[]);
    let refusal =
        |result: &Value, flags: &[&str]| world.run(&[&["runs", "undo", &id_of(result)], flags].concat()).stderr;
    assert_has!(refusal(&patched, &[]), "has not been applied");
    assert_has!(refusal(&world.ask("$ true", &[]), &[]), "could only read");
    assert_has!(
        refusal(&world.ask("$ true", &["--tier=full-access", "--max-tier=full-access"]), &[]),
        "has no journal"
    );
    world.run(&["runs", "apply", &id_of(&patched)]).ok();
    assert_has!(refusal(&patched, &["--max-tier=read-only"]), "--max-tier");
    world.run(&["runs", "undo", &id_of(&patched)]).ok();
    assert_eq!(world.sh("ls -A").ok(), "");

    world.run(&["runs", "discard", &id_of(&patched)]).ok();
    world.run(&["runs", "prune", "--keep-days=0"]).ok();
    assert_eq!(world.state().join("journals").read_dir().unwrap().count(), 0);
}

#[test]
fn undo_works_across_file_systems_and_a_full_disk_leaves_every_file_whole() {
    require!(Mode::best().is_possible(), "namespaces");
    let world = World::new();
    let script = format!(
        r#"set -e; mount -t tmpfs -o size=2m tmpfs .; cd $PWD; host() {{ {} "$@"; }}; seq 100000 | tee a > b; before=$(cksum a b)
        id=$(host ask codex --json --tier=workspace-write '$ echo run > a; rm b; touch new' | grep -o '20[0-9T]*Z-[0-9a-f]*' | head -n 1)
        cat /dev/zero > filler 2>/dev/null || true
        ! host runs undo $id; cat a; ls -A
        rm filler; host runs undo $id > /dev/null; [ "$(cksum a b)" = "$before" ]; ls -A"#,
        world.binary().display()
    );
    let output = world.finish(world.program("unshare").args(["-Urm", "sh", "-c", &script]), b"");
    assert_has!(output.stderr, "No space left");
    assert_eq!(output.ok().replace('\n', " "), "run a filler new a b");
}
