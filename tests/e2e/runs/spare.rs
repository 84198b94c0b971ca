//! A server's spare runner: it saves the next call time, and changes nothing else about it.

use super::*;
use rustix::process::{Pid, Signal};

in_both_modes!(
    the_next_call_gets_the_spare_and_the_disk_as_it_is_by_then,
    a_spare_that_was_killed_or_stopped_costs_no_call,
    a_spare_leaves_with_its_server_and_holds_no_run,
    a_spare_serves_a_call_that_is_unlike_the_last,
    a_spare_follows_settings_and_a_database_that_have_changed,
    what_is_hidden_in_a_wide_grant_stays_hidden_if_it_is_made_later,
);

/// Runs a prompt to its end, and returns the answer and the runner.
fn ask(client: &Client, prompt: &str, more: Value) -> (Value, i32) {
    let id = start(client, prompt, more);
    let answer = completed(client, &id)["answer"].clone();
    let status = client.call("run_status", json!({"run_id": id, "compact": false})).ok();
    (answer, status["runner_pid"].as_i64().unwrap() as i32)
}

/// Makes a call, and returns the spare that follows it, with its wardens.
fn spare(world: &World, client: &Client, mode: Mode) -> (i32, Vec<i32>) {
    let (_, earlier) = ask(client, "$ true", json!({}));
    eventually("a spare", || match (&hosts(world, "__runner")[..], hosts(world, "__warden")) {
        (&[runner], wardens) if runner != earlier && wardens.len() == 1 + usize::from(mode.namespaces) => {
            Some((runner, wardens))
        }
        _ => None,
    })
}

fn the_next_call_gets_the_spare_and_the_disk_as_it_is_by_then(mode: Mode) {
    let world = World::in_mode(mode);
    let client = world.serve(&[]);
    let (runner, _) = spare(&world, &client, mode);
    std::fs::rename(&world.workspace, world.root.join("old")).unwrap();
    std::fs::create_dir(&world.workspace).unwrap();
    world.write("notes", "new");
    world.write(".env", "API_KEY=written-meanwhile");
    assert_eq!(ask(&client, "$ cat notes .env 2>/dev/null; true", json!({})), (json!("new"), runner));
}

fn a_spare_that_was_killed_or_stopped_costs_no_call(mode: Mode) {
    let world = World::in_mode(mode);
    let client = world.serve(&[]);
    for (signal, of_wardens) in [Signal::KILL, Signal::STOP].into_iter().flat_map(|it| [(it, false), (it, true)]) {
        let (runner, wardens) = spare(&world, &client, mode);
        let targets = if of_wardens { wardens } else { vec![runner] };
        // The second warden may have died with the first.
        targets.iter().for_each(|pid| _ = rustix::process::kill_process(Pid::from_raw(*pid).unwrap(), signal));
        let count = |pid: &i32, folder| std::fs::read_dir(format!("/proc/{pid}/{folder}")).map_or(0, Iterator::count);
        let is_gone = |pid: &i32| count(pid, "fd") == 0 && count(pid, "task") <= 1;
        until("the signal to arrive", || signal == Signal::STOP || targets.iter().all(is_gone));
        assert_eq!(ask(&client, "$ echo fine", json!({})).0, "fine", "{signal:?}, {of_wardens}");
    }
}

fn a_spare_leaves_with_its_server_and_holds_no_run(mode: Mode) {
    let world = World::in_mode(mode);
    let client = world.serve(&[]);
    spare(&world, &client, mode);
    assert_eq!(world.state().join("runs").read_dir().unwrap().count(), 1);
    kill(client.server.id().unwrap() as i32);
    until("the end of every process", || world.processes().is_empty());
    assert_eq!(world.audit().len(), 1);
}

fn a_spare_serves_a_call_that_is_unlike_the_last(mode: Mode) {
    let world = World::in_mode(mode);
    let client = world.serve(&["--max-tier=full-access"]);
    let script = "$ touch inside 2>/dev/null && echo inside; touch ../outside/x 2>/dev/null && echo outside; true";
    for (tier, written) in [("full-access", "inside\noutside"), ("workspace-write", "inside"), ("read-only", "")] {
        let (runner, _) = spare(&world, &client, mode);
        let (answer, used) = ask(&client, &format!("{script}; echo end"), json!({"tier": tier}));
        assert_eq!((answer.as_str().unwrap().trim_end_matches("end").trim(), used), (written, runner));
    }
    // A spare that has got ready for an unconfined run still confines.
    ask(&client, "$ true", json!({"tier": "full-access"}));
    until("a spare", || hosts(&world, "__runner").len() == 1 && hosts(&world, "__warden").len() == 1);
    assert_eq!(ask(&client, &format!("{script}; echo end"), json!({})).0, "end");
}

fn a_spare_follows_settings_and_a_database_that_have_changed(mode: Mode) {
    let world = World::in_mode(mode);
    let notes = world.write(world.outside.join("notes"), "in reach");
    world.config(&format!("allow_read = [{notes:?}]"));
    let (client, read) = (world.serve(&[]), format!("$ cat {} 2>/dev/null || echo absent", notes.display()));
    assert_eq!(ask(&client, &read, json!({})).0, "in reach");
    let (runner, _) = spare(&world, &client, mode);
    world.config("");
    assert_eq!(ask(&client, &read, json!({})), (json!("absent"), runner));

    spare(&world, &client, mode);
    world.sh(&format!("rm {}/state.db*", world.state().display())).ok();
    assert_eq!(ask(&client, "$ echo new", json!({})).0, "new");
}

fn what_is_hidden_in_a_wide_grant_stays_hidden_if_it_is_made_later(mode: Mode) {
    let world = World::in_mode(mode);
    world.write(world.home.join(".local/share/notes"), "in reach");
    world.sh("mkdir -p ~/dotfiles/m2; ln -s dotfiles/m2 ~/.m2").ok();
    let client = world.serve(&["--allow-read", world.home.to_str().unwrap()]);
    spare(&world, &client, mode);
    world.sh("touch ~/.cache/other; rm -r ~/.cache/bridge-host").ok();
    let later = [".cache/bridge-host/later", ".local/share/keyrings/login", "dotfiles/m2/settings.xml"];
    let read = format!("cd ~; cat .local/share/notes {} 2>/dev/null; true", later.join(" "));
    let script = format!("$ touch began; until [ -e go ]; do sleep 0.05; done; {read}");
    let id = start(&client, &script, json!({"tier": "workspace-write"}));
    until("the run's start", || world.workspace.join("began").exists());
    later.iter().for_each(|path| drop(world.write(world.home.join(path), ", and a secret")));
    world.write("go", "");
    assert_eq!(completed(&client, &id)["answer"], "in reach");
}

#[test]
fn a_shortage_that_a_spare_met_costs_the_next_run_no_namespaces() {
    require!(Mode::best().is_possible(), "namespaces");
    let world = World::new();
    // The limit is that of the server's own user namespace.
    let limit = "/proc/sys/user/max_ipc_namespaces";
    let mut command = world.program("unshare");
    command.args(["-Ur", "sh", "-c", &format!("echo 0 > {limit} && exec \"$0\"")]).arg(world.binary());
    let client = Client::connect(command, false);
    let (_, wardens) = spare(&world, &client, Mode::floor());
    let status = format!("/proc/{}/stat", wardens[0]);
    // A warden leads its own session just before it tries.
    let has_tried = format!(" {0} {0} ", wardens[0]);
    until("the warden's try", || {
        std::fs::read_to_string(&status).is_ok_and(|it| it.contains(") S ") && it.contains(&has_tried))
    });
    let server = client.server.id().unwrap();
    world.sh(&format!("nsenter -t {server} -U --preserve-credentials sh -c 'echo 9 > {limit}'")).ok();
    let layers = completed(&client, &start(&client, "$ true", json!({})))["confinement"]["layers"].to_string();
    assert_has!(layers, "namespaces");
}
