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
    assert_eq!(changed(&result), ["modified a", "deleted c", "added new é", "modified sub/e", "modified untracked"]);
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
    assert_eq!(changed(&result), ["added n"]);
}

#[test]
fn there_is_no_list_outside_git_or_for_a_run_that_only_reads() {
    assert_eq!(World::new().jailed("touch a")["changed_files"], Value::Null);
    let read_only = repository().ask("$ true", &[]);
    assert_eq!((&read_only["status"], &read_only["changed_files"]), (&json!("completed"), &Value::Null));
}

#[test]
fn there_is_no_list_in_a_folder_that_git_ignores() {
    let world = repository();
    world.sh("mkdir work.log").ok();
    let result = world.ask("$ touch n", &["--tier=workspace-write", "--workspace=work.log"]);
    assert_eq!((&result["status"], &result["changed_files"]), (&json!("completed"), &Value::Null));
}
