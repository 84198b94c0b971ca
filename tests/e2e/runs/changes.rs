//! `changed_files` for runs in the workspace itself.

use super::*;

fn repository() -> World {
    let world = World::new();
    world.sh("mkdir sub; for f in a b c d sub/e; do echo old > $f; done; echo '*.log' > .gitignore").ok();
    world.git_init();
    world
}

#[test]
fn a_second_edit_to_a_dirty_file_counts_and_the_users_own_edits_do_not() {
    let world = repository();
    world.sh("echo one | tee a b untracked > left; rm d; git init -q nested").ok();
    let git = fingerprint(&world, ".git");
    let result = world.jailed("echo two | tee a untracked 'new é' > x.log; rm c; chmod +x sub/e");
    assert_eq!(
        changed(&result),
        ["modified a", "deleted c", "added new é", "modified sub/e", "modified untracked", "added x.log"]
    );
    assert_eq!(fingerprint(&world, ".git"), git);
    assert_eq!(changed(&world.jailed("echo old | tee a > d")), ["modified a", "added d"], "back to the commit");
}

#[test]
fn a_touch_or_an_edit_that_is_undone_is_no_change() {
    let world = repository();
    world.write("b", "dirty\n");
    assert_eq!(changed(&world.jailed("touch a b; echo x > c; echo old > c; mv d x; cp x d; rm x")), [""; 0]);
}

#[test]
fn what_the_agent_commits_counts() {
    let mut world = repository();
    let result = world.flag("--allow-commits").jailed("echo new | tee a > n; git add -A; git commit -qm agent");
    assert_eq!(world.sh("git status -s; git log -1 --format=%s").ok(), "agent");
    assert_eq!(changed(&result), ["modified a", "added n"]);
}

#[test]
fn files_that_git_was_told_to_overlook_count() {
    let world = repository();
    world.sh("git update-index --assume-unchanged a c; git update-index --skip-worktree b d; echo user > c; rm d").ok();
    assert_eq!(changed(&world.jailed("echo new | tee a > b")), ["modified a", "modified b"]);
}

#[test]
fn paths_are_relative_to_a_workspace_below_the_root() {
    let world = repository();
    world.sh("git update-index --split-index; echo dirty | tee a > sub/e").ok();
    let result = world.ask("$ echo x | tee n > y.log", &["--tier=workspace-write", "--workspace=sub"]);
    assert_eq!(changed(&result), ["added n", "added y.log"]);
}

#[test]
fn there_is_a_list_outside_git_and_in_a_folder_that_git_ignores_but_none_for_a_run_that_only_reads() {
    assert_eq!(changed(&World::new().jailed("touch a")), ["added a"]);
    let world = repository();
    world.sh("mkdir work.log").ok();
    assert_eq!(changed(&world.ask("$ touch n", &["--tier=workspace-write", "--workspace=work.log"])), ["added n"]);
    let read_only = world.ask("$ true", &[]);
    assert_eq!((&read_only["status"], &read_only["changed_files"]), (&json!("completed"), &Value::Null));
}

#[test]
fn gits_view_of_a_file_does_not_count() {
    let world = repository();
    world.sh("git config core.autocrlf true; rm a b; git checkout -q a b; touch old.log").ok();
    let result = world.jailed("touch a; : > .gitignore; rm b");
    assert_eq!(changed(&result), ["modified .gitignore", "deleted b"]);
    assert_eq!((&result["not_in_git"], &result["warnings"]), (&Value::Null, &Value::Null));
}

#[test]
fn an_edit_that_keeps_the_size_and_the_time_counts() {
    let result = repository().jailed("touch -r a $TMPDIR/time; echo new > a; touch -r $TMPDIR/time a");
    assert_eq!(changed(&result), ["modified a"]);
}

#[test]
fn names_that_are_not_utf_8_stay_apart() {
    let result = World::new().jailed(r#"touch $(printf 'a\376 a\377') '"a\xff"'"#);
    assert_eq!(changed(&result), [r#"added "\"a\\xff\"""#, r#"added "a\xfe""#, r#"added "a\xff""#]);
}

#[test]
fn source_comes_before_dependencies_and_the_rest_is_counted() {
    let world = World::new();
    let script = "$ mkdir node_modules src; cd node_modules; seq -f %0200g 1500 | xargs touch; touch ../src/z";
    let reply = world.serve(&[]).call("ask_codex", json!({"prompt": script, "tier": "workspace-write"}));
    let listed = changed(&reply.data);
    assert_eq!(
        (listed[0].as_str(), &reply.data["changed_files_omitted"]),
        ("added src/z", &json!(1501 - listed.len()))
    );
    assert!(reply.text.len() < 60_000, "{} bytes", reply.text.len());
}

#[test]
fn an_unconfined_run_is_compared_and_says_so() {
    let result = repository().ask("$ echo new > a", &["--tier=full-access", "--max-tier=full-access"]);
    assert_eq!(changed(&result), ["modified a"]);
    assert_has!(result["warnings"], "may hold your own edits");
}
