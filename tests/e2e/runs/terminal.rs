//! The live view, in a real tmux.

use super::*;

/// The space shows whether the command to attach is quoted.
pub fn private_tmux(world: &mut World) {
    let folder = world.root.join("t mux");
    std::fs::create_dir(&folder).unwrap();
    world.set("TMUX_TMPDIR", folder).set("TERM", "xterm");
    world.set(
        "PATH",
        format!("{}/bin:/usr/bin:/bin:{}", world.root.display(), on_path("tmux").unwrap().parent().unwrap().display()),
    );
}

pub fn until_shown(world: &World, session: &str, text: &str) {
    until(text, || world.sh(&format!("tmux capture-pane -p -J -t {session}")).stdout.contains(text));
}

fn open(client: &Client, id: &str) -> (Value, String) {
    let view = client.call("run_open_terminal", json!({"run_id": id})).ok();
    let session = view["tmux_session"].as_str().unwrap().to_owned();
    (view, session)
}

#[test]
fn the_view_is_live_and_closing_it_never_stops_the_run() {
    require!(on_path("tmux").is_some(), "tmux");
    let mut world = World::new();
    private_tmux(&mut world);
    let client = world.serve(&[]);
    let script = format!("raw$ begin; say fir''st; {}; say sec''ond; {}; end", gate(&world, "a"), gate(&world, "b"));
    let id = start(&client, &script, json!({}));
    let (view, session) = open(&client, &id);
    assert_eq!(view["opened"], false, "there is no display");
    until_shown(&world, &session, "first");
    assert_eq!(open(&client, &id).0, view);

    // The command works as given, in a shell that knows nothing of the server's environment.
    let attach = world.write(world.outside.join("attach"), view["attach_command"].as_str().unwrap());
    world.sh(&format!("tmux new -d -s user 'env -u TMUX -u TMUX_TMPDIR sh {}'", attach.display())).ok();
    until_shown(&world, "user", "first");
    world.sh("tmux send-keys -t user C-c").ok();
    until("the view to close", || world.sh(&format!("tmux has-session -t {session}")).code != Some(0));

    open(&client, &id);
    world.write("a", "");
    until_shown(&world, &session, "second");
    world.sh("tmux kill-server").ok();
    until("tmux to end", || !world.processes().iter().any(|(_, line)| line.contains("tmux")));
    assert_eq!(status(&client, &id)["status"], "running");
    world.write("b", "");
    completed(&client, &id);

    open(&client, &id);
    until_shown(&world, &session, "Press Enter to close");
    until_shown(&world, &session, "[completed; run");
    world.sh(&format!("tmux send-keys -t {session} Enter")).ok();
    until("the view to close", || world.sh(&format!("tmux has-session -t {session}")).code != Some(0));
}

#[test]
fn with_a_display_a_terminal_opens_on_the_view() {
    require!(on_path("tmux").is_some(), "tmux");
    let mut world = World::new();
    private_tmux(&mut world);
    // A terminal that is itself a tmux session, so that the test can read its screen.
    let terminal = "#!/bin/sh\n[ \"$1\" = -e ] && shift && tmux new -d -s window env -u TMUX \"$@\"\n";
    world.script(world.root.join("bin/x-terminal-emulator"), terminal);
    let client = world.set("DISPLAY", ":stand-in").serve(&[]);
    let id = start(&client, "raw$ begin; say in''sight; sleep 1000", json!({}));
    assert_eq!(open(&client, &id).0["opened"], true);
    until_shown(&world, "window", "insight");
}

#[test]
fn without_tmux_the_command_to_watch_is_returned() {
    let mut world = World::new();
    let id = id_of(&world.jailed("true"));
    let nothing = world.outside.clone();
    let view = world.set("PATH", nothing).serve(&[]).call("run_open_terminal", json!({"run_id": id})).ok();
    assert_eq!(
        (&view["opened"], &view["attach_command"]),
        (&json!(false), &json!(format!("bridge-host runs watch {id}")))
    );
}
