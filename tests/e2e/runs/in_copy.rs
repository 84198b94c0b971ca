//! What an agent finds in a private copy, and what of its work there reaches the patch.

use super::*;

in_both_modes!(
    the_workspaces_path_never_leads_to_the_original,
    no_grant_lets_a_run_change_or_test_the_original,
    dependencies_are_writable_and_the_originals_never_change,
    git_shows_the_users_history_and_cannot_be_written,
    ignored_files_are_named_and_kept_until_they_are_discarded,
    a_submodule_and_a_nested_repository_are_copied_with_their_history,
    applying_random_work_gives_the_copys_tree_and_undo_gives_the_first,
    the_user_works_on_meanwhile_and_keeps_every_edit,
);

fn the_workspaces_path_never_leads_to_the_original(mode: Mode) {
    let world = World::in_mode(mode);
    world.sh("mkdir lib; echo old > lib/a; ln -s $PWD/lib absolute; ln -s ../ws/lib roundabout; ln -s ../outside leaving").ok();
    let own = world.workspace.display();
    let script = format!(
        "echo new > lib/a; cat absolute/a roundabout/a; [ $PWD = {own} ] && echo in place; cat {own}/lib/a 2>/dev/null
        ln -s $PWD/lib made; mv leaving renamed; probe own-unix lib/socket; probe own-unix $PWD/socket; probe bound-name lib/named"
    );
    let result = isolated(&world, &script, &[]);
    let shown = if mode.namespaces { "in place\nnew\n" } else { "" };
    assert_eq!(result["answer"], format!("new\nnew\n{shown}ok\nok\nok"));
    assert_eq!(changed(&result), ["deleted leaving", "modified lib/a", "added made", "added renamed"]);
    assert_eq!(world.read("lib/a").unwrap(), "old\n");
    apply(&world, &result);
    assert_eq!(
        world.sh("readlink absolute made roundabout renamed").ok(),
        format!("{own}/lib\n{own}/lib\n../ws/lib\n../outside")
    );
}

fn no_grant_lets_a_run_change_or_test_the_original(mode: Mode) {
    let mut world = World::in_mode(mode);
    world.workspace = world.write(world.outside.join("project/a"), "old\n").parent().unwrap().into();
    let own = world.workspace.display();
    for grant in ["--allow-write=..", "--allow-write=.", "--allow-read=.."] {
        let read = if grant.contains("read") { format!("grep -s old {own}/a") } else { String::new() };
        let result =
            isolated(&world, &format!("echo new > a; (echo new > {own}/a) 2>/dev/null; {read}\ntrue"), &[grant]);
        assert_eq!((&result["answer"], world.read("a").unwrap().as_str()), (&json!(""), "old\n"), "{grant}");
    }
}

#[test]
fn another_repositorys_work_tree_is_copied_without_its_config() {
    let world = World::new();
    world.git_init();
    world.sh("cd ../outside; git init -q; git remote add origin https://token@a.test; touch f; git add f; git commit -qm f; git worktree add -q ../ws/other").ok();
    assert_eq!(isolated(&world, "ls other; grep -rs token@ .; true", &[])["answer"], "f");
}

fn dependencies_are_writable_and_the_originals_never_change(mode: Mode) {
    let world = World::in_mode(mode);
    world.write(".gitignore", "node_modules/\n");
    world.write("web/index.js", "");
    world.git_init();
    world.script("web/node_modules/.bin/tool", "#!/bin/sh\necho tool ran\n");
    // As Python makes it: the folder ignores itself.
    world.write(".venv/.gitignore", "*\n");
    world.sh("mkdir -p node_modules/left .venv/lib; for f in a b c d e f g; do echo $f > node_modules/left/$f; done; touch .venv/lib/x").ok();
    let look = || fingerprint(&world, ".") + &world.sh("find . -type f -printf '%p %T@\\n' | sort").ok();
    let before = look();
    let script = "set -e; web/node_modules/.bin/tool; cd node_modules/left; echo more >> a; chmod 600 b; touch c; rm d
        ln e twin; echo more >> twin; mv f ../../moved; echo more >> ../../moved; cat a twin; cd ../..
        echo x >> .venv/lib/x; rm .gitignore";
    let result = isolated(&world, script, &[]);
    assert_eq!(result["answer"], "tool ran\na\nmore\ne\nmore");
    assert_eq!(changed(&result), ["deleted .gitignore", "added moved"]);
    ["node_modules/left/a", ".venv/lib/x"].iter().for_each(|path| assert_has!(result["not_in_patch"], path));
    assert_eq!(look(), before);

    // No gate stands before an unconfined run.
    let session = result["session_id"].as_str().unwrap();
    let flags = ["--session", session, "--tier=full-access", "--max-tier=full-access"];
    assert_eq!(world.ask("$ echo more >> node_modules/left/g; cat node_modules/left/g", &flags)["answer"], "g\nmore");
    assert_eq!(look(), before);
}

fn git_shows_the_users_history_and_cannot_be_written(mode: Mode) {
    for (set_up, workspace) in [
        ("git init -q", "."),
        ("git init -q; git config core.splitIndex true", "."),
        ("git init -q --object-format=sha256", "."),
        ("git init -q", "app"),
        ("git init -q", "../outside/linked"),
    ] {
        let mut world = World::in_mode(mode);
        world.sh(&format!("{set_up}; mkdir app; for f in . app; do echo '*.log' > $f/.gitignore; echo 1 | tee $f/a > $f/kept.log; done; git add -f .")).ok();
        world.git_init();
        let more =
            "echo 2 | tee -a a >> app/a; git commit -qam second; git tag v1; git worktree add -q ../outside/linked";
        world.sh(more).ok();
        let before = fingerprint(&world, ".git/objects") + &world.sh("git for-each-ref").ok();
        let top = std::mem::replace(&mut world.workspace, "/".into());
        world.workspace = top.join(workspace).canonicalize().unwrap();
        world.sh("echo dirty >> a").ok();
        let script = "git log --format=%s; git describe --tags; git blame -s HEAD a | cut -d' ' -f3; echo 2 >> kept.log; git status -s .
            git commit -qam agent 2>/dev/null || echo no commit";
        let result = isolated(&world, script, &["--allow-commits"]);
        assert_eq!(result["answer"], "second\nfirst\nv1\n1\n2\n M a\n M kept.log\nno commit", "{set_up} {workspace}");
        assert_eq!(changed(&result), ["modified kept.log"]);
        apply(&world, &result);
        assert_eq!(world.read("kept.log").unwrap(), "1\n2\n");
        world.workspace = top;
        assert_eq!(fingerprint(&world, ".git/objects") + &world.sh("git for-each-ref").ok(), before);
    }
}

fn ignored_files_are_named_and_kept_until_they_are_discarded(mode: Mode) {
    let world = World::in_mode(mode);
    world.sh(r"printf '*.local\nout/\n__pycache__/\n' > .gitignore; echo first > moved; echo second > copied; seq 3 > split").ok();
    world.git_init();
    world.sh("mkdir logs out; touch secret.local logs/a.local out/old").ok();
    let script = "ls -d logs *.local out 2>/dev/null; mkdir out __pycache__; mv moved out/moved; cp copied copied.local; rm copied
        grep 2 split > split.local; sed -i /2/d split; touch __pycache__/a.pyc";
    let result = isolated(&world, script, &[]);
    assert_eq!(
        (&result["answer"], &result["not_in_copy"]),
        (&json!("logs"), &json!(["logs/a.local", "out/", "secret.local"]))
    );
    assert_eq!(
        changed(&result),
        ["deleted copied", "added copied.local", "deleted moved", "added out/moved", "modified split"]
    );
    assert_eq!(result["not_in_patch"], json!(["split.local", "__pycache__/"]));
    assert_has!(apply(&world, &result), "being ignored: split.local");
    assert_eq!(world.sh("cat out/moved copied.local; ls out").ok(), "first\nsecond\nmoved\nold");

    world.run(&["runs", "prune", "--keep-days=0", "--keep-bytes=0"]).ok();
    let kept =
        result["warnings"][0].as_str().unwrap().split(" kept in ").nth(1).unwrap().split(" until").next().unwrap();
    assert_eq!(world.read(format!("{kept}/split.local")).unwrap(), "2\n");
    world.run(&["runs", "discard", &id_of(&result)]).ok();
    assert_eq!(world.read(format!("{kept}/split.local")), None);
    world.run(&["runs", "undo", &id_of(&result)]).ok();
    assert_eq!(world.sh("git status -s").ok(), "");
    assert_has!(world.run(&["runs", "prune", "--keep-days=0"]).ok(), "Removed 1 run");
}

fn a_submodule_and_a_nested_repository_are_copied_with_their_history(mode: Mode) {
    let world = World::in_mode(mode);
    world.git_init();
    let setup = "cd ../outside && git init -q && echo lib > f && echo built > .gitignore && git add . && git commit -qm lib && cd ../ws &&
        git -c protocol.file.allow=always submodule add -q ../outside sub && git commit -qm sub && git clone -q ../outside nested &&
        touch sub/built nested/built && echo new >> .git/info/exclude";
    world.sh(setup).ok();
    let before = fingerprint(&world, ".");
    let script = "for d in sub nested; do git -C $d log --format=%s; echo x >> $d/f; git -C $d status -s; touch $d/new; done; git status -s";
    let result = isolated(&world, script, &[]);
    assert_eq!(result["answer"].as_str().unwrap().to_lowercase(), "lib\n m f\nlib\n m f\n m sub\n?? nested/");
    assert_eq!(result["not_in_copy"], json!(["nested/built", "sub/built"]));
    assert_eq!(fingerprint(&world, "."), before);
    apply(&world, &result);
    assert_eq!(world.sh("cat sub/f nested/f sub/new nested/new | xargs").ok(), "lib x lib x");
}

#[test]
fn a_link_whose_target_only_gains_a_slash_is_applied_and_undone() {
    let world = World::new();
    world.sh("mkdir a; ln -s a link").ok();
    let result = isolated(&world, "ln -sfn a/ link", &[]);
    apply(&world, &result);
    assert_eq!(world.sh("readlink link").ok(), "a/");
    world.run(&["runs", "undo", &id_of(&result)]).ok();
    assert_eq!(world.sh("readlink link").ok(), "a");
}

/// The second run of each seed goes on in the same copy, after the first has been applied.
fn applying_random_work_gives_the_copys_tree_and_undo_gives_the_first(mode: Mode) {
    // A FIFO has no content to apply.
    let tree = |world: &World, folder: &str| {
        let listed = fingerprint(world, folder);
        Vec::from_iter(
            listed.lines().filter(|line| !line.starts_with(". ") && !line.contains(" p ")).map(str::to_owned),
        )
    };
    for seed in 0..std::env::var("GATE_SEEDS").map_or(6, |count| count.parse().unwrap()) {
        let world = World::in_mode(mode);
        world.sh("mkdir -p a/b/c b; for f in c a/a a/b/d b/e; do echo $f > $f; done; ln -s a/b d; chmod 600 c").ok();
        let mut flags = Vec::new();
        for turn in [seed, seed + 1000] {
            let first = tree(&world, ".");
            let script = format!("[ -d a ] || {{ rm -f a; mkdir a; }}; probe random {turn} 300 > /dev/null");
            let result = isolated(&world, &script, &Vec::from_iter(flags.iter().map(String::as_str)));
            flags = vec![format!("--session={}", result["session_id"].as_str().unwrap())];
            apply(&world, &result);
            let wanted = tree(&world, copy_of(&world).to_str().unwrap());
            assert_eq!(tree(&world, "."), wanted, "seed {turn}");
            assert_ne!(wanted, first, "seed {turn}");
            world.run(&["runs", "undo", &id_of(&result)]).ok();
            assert_eq!(tree(&world, "."), first, "seed {turn}");
            apply(&world, &result);
        }
    }
}

fn the_user_works_on_meanwhile_and_keeps_every_edit(mode: Mode) {
    let world = World::in_mode(mode);
    world.sh("for f in edited renamed touched linked; do seq 9 > $f; done").ok();
    world.git_init();
    let client = world.serve(&[]);
    let work =
        "echo agent >> edited; mv renamed old; (cat old; echo agent) > renamed; rm old; touch touched; ln linked twin";
    let id = start(
        &client,
        &format!("raw$ begin; say before; {GATE_IN_COPY}; {work}; say $(git log --format=%s); end"),
        json!({"isolate": true}),
    );
    at_work(&client, &id);
    world.sh("sed -i s/^1$/user/ edited renamed touched linked; git commit -qam later; git gc -q").ok();
    world.write(copy_of(&world).join("go"), "");
    let result = completed(&client, &id);
    assert_eq!(
        (&result["answer"], changed(&result).join(", ")),
        (&json!("first"), "modified edited, modified renamed, added twin".into())
    );
    apply(&world, &result);
    assert_eq!(
        world.sh("grep -c -e user -e agent edited renamed touched linked | xargs").ok(),
        "edited:2 renamed:2 touched:1 linked:1"
    );
}

#[test]
fn a_session_goes_on_in_its_copy_when_the_mode_changes() {
    require!(Mode::best().is_possible(), "namespaces");
    let world = World::new();
    world.sh("mkdir lib node_modules; seq 9 > lib/a; ln -s $PWD/lib node_modules/lib").ok();
    world.git_init();
    let session = format!("--session={}", isolated(&world, "true", &[])["session_id"].as_str().unwrap());
    let script = "echo agent >> node_modules/lib/a; git log --format=%s";
    assert_eq!(isolated(&world, script, &[&session, "--no-namespaces"])["answer"], "first");
    let result = isolated(&world, script, &[&session]);
    assert_eq!((&result["answer"], changed(&result)), (&json!("first"), vec!["modified lib/a".to_owned()]));
    apply(&world, &result);
    assert_eq!(world.sh("grep -c agent lib/a").ok(), "2");
}

#[test]
fn an_unconfined_runs_edit_is_merged_with_the_users() {
    let world = World::new();
    world.sh("seq 9 > a").ok();
    let script = format!("$ sed -i s/^1$/user/ {}/a; echo agent >> a", world.workspace.display());
    apply(&world, &world.ask(&script, &["--isolate", "--tier=full-access", "--max-tier=full-access"]));
    assert_eq!(world.sh("head -n 1 a; tail -n 1 a").ok(), "user\nagent");
}

#[test]
fn a_large_file_is_only_named_in_the_patch_file_and_still_applies() {
    let world = World::new();
    world.write("large", vec![b'a'; 17 << 20]);
    let result = isolated(&world, "echo end >> large; echo small > small", &[]);
    assert_has!(result["patch"]["diffstat"], "large | Bin 17825792 -> 17825796 bytes");
    assert_has!(result["warnings"], "without their content");
    assert_has!(
        world.sh(&format!("git apply {}", result["patch"]["path"])).stdout,
        "cannot apply binary patch to 'large'"
    );
    apply(&world, &result);
    assert_eq!(world.sh("tail -c 5 large; cat small").ok(), "aend\nsmall");
}

#[test]
fn a_cli_that_is_installed_in_the_workspace_still_starts() {
    let mut world = World::new();
    world.write(".gitignore", "/built\n");
    let entry = world.workspace.join("built/cli");
    world.sh(&format!("mkdir built; cp {} built/cli", world.standin().display())).ok();
    assert_eq!(changed(&isolated(world.set("CODEX_BRIDGE_ENTRY", entry), "touch a", &[])), ["added a"]);
}
