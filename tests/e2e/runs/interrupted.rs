//! Undo and apply, with a kill or a failure at each of their steps, and with the user saving meanwhile. strace brings these about.

use super::*;
use std::process::Stdio;

const FIRST: &str = "mkdir old; for f in a b old/c to-folder; do seq 9 > $f; done";
const WORK: &str =
    "echo 10 | tee -a a >> b; rm -r old to-folder; mkdir -p to-folder/new; touch to-folder/new/d; ln -s a link";

/// A world with a run to `undo` or to `apply`, and the run's id.
fn ready(operation: &str) -> (World, String) {
    let world = World::new();
    world.sh(FIRST).ok();
    let id = id_of(&if operation == "undo" { world.jailed(WORK) } else { isolated(&world, WORK, &[]) });
    (world, id)
}

fn traced(world: &World, operation: &str, id: &str, call: &str, fault: &str) -> std::process::Command {
    let mut command = world.program(on_path("strace").unwrap());
    command.args(["-o", "../outside/trace", "-e", &format!("trace={call}"), "-e", &format!("inject={call}:{fault}")]);
    command.arg(world.binary()).args(["runs", operation, id]);
    command
}

fn at_every_step(operation: &str, fault: &str) {
    require!(on_path("strace").is_some(), "strace");
    let (mut world, mut id) = ready(operation);
    let old = fingerprint(&world, ".");
    world.run(&["runs", operation, &id]).ok();
    let (new, mut faults) = (fingerprint(&world, "."), 0);
    for call in ["renameat2", "?renameat", "linkat", "mkdirat", "unlinkat", "write", "copy_file_range"] {
        for number in 1.. {
            if fingerprint(&world, ".") != old {
                (world, id) = ready(operation);
            }
            let output =
                world.finish(&mut traced(&world, operation, &id, call, &format!("{fault}:when={number}")), b"");
            if !["INJECTED", "SIGKILL"].iter().any(|mark| world.read("../outside/trace").unwrap().contains(mark)) {
                break;
            }
            let now = fingerprint(&world, ".");
            let torn = now.lines().find(|line| {
                !line.contains(".bridge-host-") && !line.contains(" d ") && !old.contains(line) && !new.contains(line)
            });
            assert_eq!(torn, None, "{call} {number}");
            world.run(&["runs", "list"]).ok();
            let now = fingerprint(&world, ".");
            assert!(now == new || now == old && output.code != Some(0), "{call} {number}: {output:#?}\n{now}");
            faults += 1;
        }
    }
    assert!(faults > 30, "only {faults} steps were tried");
}

#[test]
fn a_killed_undo_is_rolled_back() {
    at_every_step("undo", "signal=KILL");
}

#[test]
fn a_failed_undo_is_rolled_back() {
    at_every_step("undo", "error=ENOSPC");
}

#[test]
fn a_killed_apply_is_rolled_back() {
    at_every_step("apply", "signal=KILL");
}

#[test]
fn a_failed_apply_is_rolled_back() {
    at_every_step("apply", "error=ENOSPC");
}

#[test]
fn a_rollback_is_audited_and_keeps_an_edit_made_since_the_kill() {
    require!(on_path("strace").is_some(), "strace");
    let (world, id) = ready("apply");
    world.finish(&mut traced(&world, "apply", &id, "renameat2", "signal=KILL:when=2"), b"");
    assert_eq!(world.sh("tail -qn 1 a b; echo user >> a").ok(), "10\n9");
    assert_has!(world.run(&["runs", "list"]).stderr, "An apply was interrupted, and has been rolled back");
    assert_has!(world.audit().pop().unwrap()["error"], "stay as they are: a.");
    assert_eq!(world.sh("tail -qn 1 a b old/c to-folder; ls -A | xargs").ok(), "user\n9\n9\n9\na b old to-folder");
}

#[test]
fn a_rollback_that_has_lost_its_staging_folder_says_so_and_loses_nothing() {
    require!(on_path("strace").is_some(), "strace");
    let (world, id) = ready("undo");
    let before = fingerprint(&world, ".");
    world.finish(&mut traced(&world, "undo", &id, "renameat2", "signal=KILL:when=2"), b"");
    world.sh("rm -r .bridge-host-*").ok();
    let warning = world.run(&["runs", "list"]).stderr;
    world.run(&warning.split('`').nth(1).unwrap().split(' ').skip(1).collect::<Vec<_>>()).ok();
    assert_eq!(fingerprint(&world, "."), before);
}

#[test]
fn a_save_just_before_the_rename_is_a_conflict_and_a_stopped_undo_blocks_no_run() {
    require!(on_path("strace").is_some(), "strace");
    let (world, id) = ready("undo");
    let mut command = traced(&world, "undo", &id, "renameat2", "signal=STOP:when=1");
    let undoing = command.stdout(Stdio::piped()).spawn().unwrap();
    until("the undo to stop", || world.read("../outside/trace").is_some_and(|it| it.contains("stopped by SIGSTOP")));
    world.sh("echo user > saving; mv saving b").ok();
    world.jailed("true");
    let (pid, _) = world
        .processes()
        .into_iter()
        .find(|(_, line)| line.starts_with(world.binary().to_str().unwrap()) && line.contains("undo"))
        .unwrap();
    world.sh(&format!("kill -CONT {pid}")).ok();
    assert_has!(String::from_utf8_lossy(&undoing.wait_with_output().unwrap().stdout), "has changed in: b;");
    assert_eq!(world.sh("tail -qn 1 a b; ls -A | xargs").ok(), "10\nuser\na b link to-folder");
}
