//! Runs that wait: what they cost, whose they stay, and what becomes of them when their dispatcher dies.

use super::*;
use crate::support::Mode;

in_both_modes!(a_hundred_runs_take_a_few_processes_and_outlive_their_server, a_run_that_waited_is_still_its_callers);

/// A server with one slot, and a run in that slot until the test makes the file `go`.
fn busy(world: &mut World) -> Client {
    let client = world.flag("--max-parallel=1").serve(&[]);
    at_work(&client, &start(&client, &gated(world, "go"), json!({})));
    client
}

/// Starts a run from a shell that has first run `setup`.
fn detach(world: &World, setup: &str, prompt: &str) -> String {
    let mut shell = world.program("sh");
    shell.args(["-c", &format!("{setup}; exec \"$@\""), "sh"]).arg(world.binary()).args(&world.flags);
    world.finish(shell.args(["ask", "codex", "--detach", prompt]), b"").ok()
}

fn a_hundred_runs_take_a_few_processes_and_outlive_their_server(mode: Mode) {
    let world = World::in_mode(mode);
    let client = world.serve(&[]);
    // This leaves a spare runner.
    completed(&client, &start(&client, "$ true", json!({})));
    let working = ["a", "b", "c"].map(|name| start(&client, &gated(&world, name), json!({})));
    working.iter().for_each(|id| drop(at_work(&client, id)));
    let mut waiting = Vec::from_iter((0..87).map(|number| start(&client, &format!("$ echo {number}"), json!({}))));
    waiting.extend((87..97).map(|number| detach(&world, "true", &format!("$ echo {number}"))));
    assert!(hosts(&world, "").len() <= 15, "{:#?}", world.processes());
    assert_eq!((hosts(&world, "__runner").len(), hosts(&world, "__dispatcher").len()), (3, 1));

    // A cancel needs no slot.
    for id in waiting.drain(5..92) {
        assert_eq!(client.call("run_cancel", json!({"run_id": id})).ok()["status"], "canceled");
    }
    drop(client);
    ["a", "b", "c"].iter().for_each(|name| drop(world.write(name, "")));
    until("the end of every process", || world.processes().is_empty());
    assert_eq!(world.audit().len(), 101);
    let client = world.serve(&[]);
    let answers = Vec::from_iter(waiting.iter().map(|id| completed(&client, id)["answer"].clone()));
    assert_eq!(answers, (0..5).chain(92..97).map(|number| json!(number.to_string())).collect::<Vec<_>>());
    assert_eq!(world.state().join("dispatch").read_dir().unwrap().count(), 0);
}

fn a_run_that_waited_is_still_its_callers(mode: Mode) {
    let mut world = World::in_mode(mode);
    world.flag("--credentials=inside");
    let client = busy(&mut world);
    let callers = [("first-secret", "0022", "300"), ("second-secret", "0022", "300"), ("third-secret", "0077", "400")];
    let ids = callers.map(|(key, umask, files)| {
        let setup = format!("export OPENAI_API_KEY={key}; umask {umask}; ulimit -Sn {files}");
        detach(&world, &setup, "$ echo $OPENAI_API_KEY $(umask) $(ulimit -n)")
    });
    assert_eq!(hosts(&world, "__dispatcher").len(), 2, "only starters that are alike share one");
    assert_eq!(world.sh(&format!("grep -r -D skip -e -secret {}", world.state().display())).code, Some(1));
    world.write("go", "");
    for (id, (key, umask, files)) in ids.iter().zip(callers) {
        assert_eq!(completed(&client, id)["answer"], format!("{key} {umask} {files}"));
    }
}

#[test]
fn the_runs_of_a_killed_dispatcher_fail_and_hold_back_no_other() {
    let mut world = World::new();
    let client = busy(&mut world);
    let lost = ["$ echo a", "$ echo b"].map(|prompt| start(&client, prompt, json!({})));
    let [dispatcher] = hosts(&world, "__dispatcher")[..] else { panic!("{:#?}", world.processes()) };
    let behind = detach(&world, "umask 077", "$ echo c");
    drop(client);
    kill(dispatcher);
    // Nobody asks, so the other dispatcher has to find them dead.
    world.write("go", "");
    until("the end of every process", || world.processes().is_empty());
    assert_eq!(audited(&world, &behind)[0]["runStatus"], "completed");
    let client = world.serve(&[]);
    for id in &lost {
        assert_has!(client.call("run_result", json!({"run_id": id})).error("interrupted"), "dispatcher died");
        assert_eq!(audited(&world, id).len(), 1);
    }

    // The dead one's socket is in the way of none that follows.
    at_work(&client, &start(&client, &gated(&world, "again"), json!({})));
    let next = start(&client, "$ echo d", json!({}));
    world.write("again", "");
    assert_eq!(completed(&client, &next)["answer"], "d");
}

#[test]
fn a_run_waits_under_a_long_state_path_with_a_prompt_that_is_never_stored() {
    let mut world = World::new();
    let (state, policy) = (world.outside.join("x".repeat(150)), world.write("../policy.toml", "audit_prompts = false"));
    world.flag(format!("--state={}", state.display())).flag(format!("--policy={}", policy.display()));
    let client = busy(&mut world);
    let id = start(&client, "$ echo $((6 * 7)) # unspoken", json!({}));
    queue::assert_waits(&client, &id);
    assert_eq!(world.sh(&format!("grep -r -D skip unspoken {}", state.display())).code, Some(1));
    world.write("go", "");
    assert_eq!(completed(&client, &id)["answer"], "42");
}

#[test]
fn a_waiting_run_whose_stored_prompt_was_changed_does_not_start() {
    let mut world = World::new();
    let client = busy(&mut world);
    let id = start(&client, "$ echo asked", json!({}));
    world.write(world.state().join(format!("runs/{id}/prompt.txt")), "$ echo other");
    world.write("go", "");
    let result = finished(&client, &id);
    assert_eq!((&result["error"]["kind"], &result["confinement"]), (&json!("interrupted"), &Value::Null));
}

#[test]
fn a_run_that_no_dispatcher_can_take_fails_at_once_and_the_others_go_on() {
    let mut world = World::new();
    let client = busy(&mut world);
    let ids = Vec::from_iter((0..16).map(|number| detach(&world, "ulimit -n 30", &format!("$ echo {number}"))));
    let last = client.call("run_result", json!({"run_id": ids[15]})).error("interrupted");
    assert_has!(last, "the limit on open files");
    assert_eq!(audited(&world, &ids[15]).len(), 1);
    ids[..10].iter().for_each(|id| assert_eq!(status(&client, id)["status"], "queued"));
    assert_eq!(client.call("run_cancel", json!({"run_id": ids[0]})).ok()["status"], "canceled");
}

#[test]
fn no_run_can_be_given_the_dispatchers_socket() {
    let mut world = World::new();
    let client = busy(&mut world);
    start(&client, "$ true", json!({}));
    let socket = world.state().join("dispatch").read_dir().unwrap().next().unwrap().unwrap().path();
    let granted = world.run(&["ask", "codex", "--detach", &format!("--allow-socket={}", socket.display()), "$ true"]);
    assert_has!(granted.complaint(2), "bridge-host's own");
}

#[test]
fn a_replaced_database_costs_a_waiting_run_but_not_its_audit_line_or_the_next_run() {
    let mut world = World::new();
    let client = busy(&mut world);
    let lost = start(&client, "$ echo lost", json!({}));
    world.sh(&format!("mv {}/state.db* {}", world.state().display(), world.outside.display())).ok();
    at_work(&client, &start(&client, &gated(&world, "again"), json!({})));
    let next = start(&client, "$ echo next", json!({}));
    world.write("again", "");
    assert_eq!(completed(&client, &next)["answer"], "next");
    assert_has!(audited(&world, &lost)[0]["spawnError"], "database was replaced");
}
