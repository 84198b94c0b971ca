//! A run can be stopped whatever has become of its processes, the database or the settings.

use super::*;
use rustix::process::{Pid, Signal};

in_both_modes!(
    a_run_whose_processes_are_stopped_is_canceled,
    a_run_is_canceled_though_the_database_is_damaged_or_gone,
    a_live_server_follows_a_database_that_was_started_afresh,
);

fn stop(world: &World, role: &str) {
    let found = Vec::from_iter(world.processes().into_iter().filter(|(_, line)| line.contains(role)));
    assert!(!found.is_empty(), "{role}");
    found
        .iter()
        .for_each(|(pid, _)| rustix::process::kill_process(Pid::from_raw(*pid).unwrap(), Signal::STOP).unwrap());
}

fn a_run_whose_processes_are_stopped_is_canceled(mode: Mode) {
    let mut world = World::in_mode(mode);
    let client = world.flag("--max-parallel=1").serve(&[]);
    let [working, waiting] = ["a", "b"].map(|name| start(&client, &gated(&world, name), json!({})));
    at_work(&client, &working);
    ["__runner", "__warden", "__dispatcher"].iter().for_each(|role| stop(&world, role));
    assert_eq!(client.call("run_cancel", json!({"run_id": waiting})).ok()["status"], "canceled");
    assert_has!(world.run(&["runs", "cancel", &working]).ok(), "is canceled");
    assert_eq!(world.strays(), []);
}

fn a_run_is_canceled_though_the_database_is_damaged_or_gone(mode: Mode) {
    for harm in ["for f in state.db*; do yes | head -c 40000 1<>$f; done", "rm state.db*", ": > state.db"] {
        let mut world = World::in_mode(mode);
        let client = world.flag("--max-parallel=2").serve(&[]);
        let ids = ["a", "b", "c"].map(|name| start(&client, &gated(&world, name), json!({})));
        ids[..2].iter().for_each(|id| drop(at_work(&client, id)));
        world.sh(&format!("cd {}; {harm}", world.state().display())).ok();

        let output = world.run(&["runs", "cancel", &ids[0]]);
        assert_has!(output.stderr, "its record cannot be read");
        assert_has!(output.ok(), "is canceled");
        assert_eq!(client.call("run_cancel", json!({"run_id": ids[1]})).ok()["status"], "canceled");
        // The one that waited may have been failed for the database's sake by now.
        client.call("run_cancel", json!({"run_id": ids[2]}));
        ids.iter().for_each(|id| until("the audit line", || audited(&world, id).len() == 1));
        assert_eq!(world.strays(), []);
    }
}

fn a_live_server_follows_a_database_that_was_started_afresh(mode: Mode) {
    let world = World::in_mode(mode);
    let client = world.serve(&[]);
    let old = start(&client, &gated(&world, "go"), json!({}));
    at_work(&client, &old);
    // The log and the index stay behind, and a runner still has them open.
    world.sh(&format!("mv {}/state.db {}", world.state().display(), world.outside.display())).ok();
    let new = id_of(&world.ask("$ echo new", &[]));
    assert_eq!(client.call("run_result", json!({"run_id": new})).ok()["answer"], "new");
    world.write("go", "");
    until("the old run's audit line", || audited(&world, &old).len() == 1);
    assert_eq!(client.call("ask_codex", json!({"prompt": "$ echo more"})).ok()["answer"], "more");
    assert_eq!(client.call("run_list", json!({})).ok()["runs"].as_array().unwrap().len(), 2);
}

#[test]
fn the_command_line_lists_and_cancels_under_any_settings() {
    for (file, text) in
        [("config.toml", "allow_write = ['/no/such']"), ("config.toml", "= broken"), ("policy", "x = 1")]
    {
        let mut world = World::new();
        let folder = world.config("").with_file_name("");
        world.flag(format!("--policy={}", world.write(folder.join("policy"), "").display()));
        let id = world.run(&["ask", "codex", "--detach", &gated(&world, "go")]).ok();
        until("the agent", || !world.strays().is_empty());
        world.write(folder.join(file), text);
        world.run(&["ask", "codex", "x"]).complaint(2);
        assert_has!(world.run(&["runs", "list"]).ok(), id);
        let output = world.run(&["runs", "cancel", &id]);
        assert_has!(output.stderr, "warning: ");
        assert_has!(output.ok(), "is canceled");
    }
}

#[test]
fn a_slip_in_the_config_does_not_hide_its_state_folder() {
    let world = World::new();
    let state = format!("state = {:?}\n", world.outside.join("state"));
    world.config(&state);
    let id = world.run(&["ask", "codex", "--detach", &gated(&world, "go")]).ok();
    // A runner that finds the slip as it starts fails the run, and then there is nothing to cancel.
    until("the agent", || !world.strays().is_empty());
    world.config(&format!("{state}max_teir = 1"));
    assert_has!(world.run(&["runs", "cancel", &id]).ok(), "is canceled");
}

#[test]
fn a_review_is_stopped_though_the_database_is_damaged_or_gone() {
    for harm in ["for f in state.db*; do yes | head -c 40000 1<>$f; done", "rm state.db*"] {
        let world = World::new();
        let client = world.serve(&["--tools=review,runs"]);
        let review =
            client.call("second_opinion", json!({"task": "Review.\n$ exec sleep 600", "wait_seconds": 0})).ok();
        until("the step", || world.strays().iter().any(|(_, line)| line.starts_with("sleep")));
        world.sh(&format!("cd {}; {harm}", world.state().display())).ok();
        world.run(&["runs", "cancel", &id_of(&review)]);
        until("its end", || world.strays().is_empty());
    }
}
