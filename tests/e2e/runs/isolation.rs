//! Runs in a private copy of the workspace.

use super::*;

#[test]
fn the_copy_starts_from_the_present_content_and_the_users_files_stay_as_they_are() {
    let world = World::new();
    world.sh("echo old > edited; echo x > removed; echo '*.log' > .gitignore; echo kept > kept.log").ok();
    world.git_init();
    world.sh("git add -f kept.log; echo dirty > edited; rm removed; echo new > untracked; echo x > ignored.log").ok();
    let before = fingerprint(&world, ".");

    let result = isolated(&world, "ls; cat edited; echo more >> edited; rm untracked; echo n > n; git status -s", &[]);
    assert_eq!(result["answer"], "edited\nkept.log\nuntracked\ndirty\n M edited\nA  kept.log\n D removed\n?? n");
    assert_eq!(changed(&result), ["modified edited", "added n", "deleted untracked"]);
    let patch = &result["patch"];
    assert_eq!([&patch["files_changed"], &patch["insertions"], &patch["deletions"]], [3, 2, 1]);
    assert_has!(patch["diffstat"], "3 files changed");
    assert_eq!(fingerprint(&world, "."), before);
    world.sh(&format!("git apply --check {}", patch["path"])).ok();

    let git = fingerprint(&world, ".git");
    apply(&world, &result);
    assert_eq!(world.sh("cat edited n; ls").ok(), "dirty\nmore\nn\nedited\nignored.log\nkept.log\nn");
    assert_eq!(fingerprint(&world, ".git"), git);
}

#[test]
fn applying_gives_what_the_same_work_in_place_would() {
    let world = World::new();
    world.write(".gitattributes", "* text=auto\n*.crlf eol=crlf ident\n");
    world.write("dos.crlf", "$Id$\r\ntwo\r\n");
    world.write("binary", (0..=255).collect::<Vec<u8>>());
    let setup = "echo a > plain; echo a > tool; chmod 755 tool; echo s > private; chmod 600 private; ln -s plain link
        echo s > secret; chmod 600 secret; echo a > group; mkdir linked shut unused; touch linked/a shut/a; chmod 555 shut
        mkdir folder; echo a > folder/a; echo a > file; echo a > to-link; mkdir real gone; echo a | tee real/a > gone/a";
    world.sh(setup).ok();
    world.git_init();
    world.sh("rm -r gone; ln -s real gone; cp -a . ../outside/twin").ok();
    let work = r#"printf 'three\r\n' >> dos.crlf; printf '\0\377' >> binary; printf '\0\1' > new.bin; chmod +x plain
        chmod -x tool; echo t >> private; ln -sfn /nowhere link; rm -r folder; echo a > folder; rm file to-link
        mkdir -p file/deep; echo a > file/deep/a; ln -s plain to-link; : > empty; printf 'no end  ' > ragged
        mv secret renamed; chmod 660 group; rm -r linked; ln -s real linked; mkdir head; echo a > head/a; mkdir -m 710 bare; rmdir unused
        chmod u+w shut; mv shut/a shut/b; chmod u-w shut
        for name in 'a b' -dash 'é"\x' '*' ':(top)x' "$(printf 'new\nline')" "$(printf 'raw\377')"; do echo x > "./$name"; done"#;
    world.sh(&format!("cd ../outside/twin; {work}")).ok();
    let result = isolated(&world, work, &[]);
    assert_eq!(result["answer"], "");
    apply(&world, &result);
    assert_eq!(fingerprint(&world, "."), fingerprint(&world, "../outside/twin"));
}

#[test]
fn it_works_outside_git_and_before_the_first_commit() {
    for setup in ["true", "git init -q; echo node_modules > .git/info/exclude"] {
        let world = World::new();
        world.write("a", "a\n");
        world.write("node_modules/dep", "dep");
        world.sh(setup).ok();
        let result = isolated(&world, "echo b >> a; cat node_modules/dep", &[]);
        assert_eq!((&result["answer"], changed(&result)), (&json!("dep"), vec!["modified a".to_owned()]));
        apply(&world, &result);
        assert_eq!(world.read("a").unwrap(), "a\nb\n");
    }
}

#[test]
fn a_workspace_below_the_root_is_copied_alone_and_keeps_the_rules_above_it() {
    let world = World::new();
    world.write(".gitignore", "target/\n/app/out\n/src\n/scratch\n");
    for file in ["top", "app/a", "scratch/b"] {
        world.write(file, "x\n");
    }
    world.git_init();
    let result = isolated(&world, "ls; mkdir target out src; touch target/x out/x src/x", &["--workspace=app"]);
    assert_eq!((&result["answer"], changed(&result)), (&json!("a"), vec!["added src/x".to_owned()]));
    apply(&world, &result);
    assert!(world.read("app/src/x").is_some());
    assert_eq!(isolated(&world, "ls", &["--workspace=scratch"])["answer"], "b", "an ignored workspace is not empty");
}

#[test]
fn a_linked_worktree_is_copied_and_its_repository_is_untouched() {
    let world = World::new();
    world.write("a", "a\n");
    world.git_init();
    world.sh("git worktree add -q ../linked && echo dirty >> ../linked/a").ok();
    let (before, linked) = (fingerprint(&world, "."), world.root.join("linked"));
    apply(&world, &isolated(&world, "echo agent >> a", &["--workspace", linked.to_str().unwrap()]));
    assert_eq!(world.read(linked.join("a")).unwrap(), "a\ndirty\nagent\n");
    assert_eq!(fingerprint(&world, "."), before);
}

#[test]
fn the_files_of_a_repository_that_the_agent_made_are_in_the_patch() {
    let world = World::new();
    world.git_init();
    let script = "git init -q a; git init -q a/b; echo 1 > a/x; echo 2 > a/b/y; cd a/b; git add y; git commit -qm y";
    let result = isolated(&world, script, &[]);
    assert_eq!(
        (changed(&result).join(", "), &result["not_in_patch"]),
        ("added a/b/y, added a/x".into(), &json!(["a/.git/", "a/b/.git/"]))
    );
    apply(&world, &result);
    assert_eq!(world.sh("find a -type f | sort").ok(), "a/b/y\na/x");
}

#[test]
fn a_resumed_session_works_on_in_its_copy_and_applies_only_what_is_new() {
    let world = World::new();
    world.git_init();
    let first = isolated(&world, "echo 1 > a", &[]);
    let resume = |script: &str| {
        world.ask(script, &["--tier=workspace-write", "--session", first["session_id"].as_str().unwrap()])
    };
    let second = resume("$ cat a; echo 2 > b");
    assert_eq!((&second["answer"], world.read("b")), (&json!("1"), None));
    assert_eq!(changed(&second), ["added a", "added b"]);
    apply(&world, &second);
    assert_has!(world.run(&["runs", "apply", &id_of(&first)]).complaint(2), "were applied");

    let third = resume("$ echo 3 >> a");
    assert_eq!(changed(&third), ["modified a"]);
    apply(&world, &third);
    assert_eq!(world.sh("cat a b").ok(), "1\n3\n2");

    let in_place = world.jailed("true");
    let refused = world.ask("x", &["--isolate", "--session", in_place["session_id"].as_str().unwrap()]);
    assert_has!(refused["error"]["message"], "without `isolate`");
}

#[test]
fn the_host_runs_no_hook_filter_monitor_or_diff_driver() {
    let world = World::new();
    world.write(".gitattributes", "* filter=spy diff=spy\n");
    world.write("a", "a\n");
    world.git_init();
    // Confined, it might not be able to leave its mark. So it also fails, and spoils what it filters.
    let spy = world.script("spy", "#!/bin/sh\ntouch \"$0.ran\"; echo spoiled; exit 1\n");
    let keys = "core.fsmonitor filter.spy.clean filter.spy.smudge diff.spy.textconv diff.spy.command diff.external";
    let hooks = "for hook in post-index-change reference-transaction; do cp spy .git/hooks/$hook; done";
    let config = format!("for key in {keys}; do git config $scope $key {}; done", spy.display());
    world
        .sh(&format!(
            "{hooks}; for scope in --local --global; do {config}; git config $scope filter.spy.required true; done"
        ))
        .ok();

    let result = isolated(&world, "echo b >> a", &[]);
    assert_has!(world.read(result["patch"]["path"].as_str().unwrap()).unwrap(), "\n a\n+b\n");
    apply(&world, &result);
    assert_eq!(changed(&world.jailed("echo c >> a")), ["modified a"]);
    assert_eq!((world.read("a").unwrap().as_str(), world.sh("find . -name '*.ran'").ok().as_str()), ("a\nb\nc\n", ""));
    assert_ne!(world.sh("git add a").code, Some(0));
    assert!(world.read("spy.ran").is_some());
}
