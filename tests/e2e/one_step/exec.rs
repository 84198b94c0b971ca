//! A command of the user's own in the jail.

use super::*;
use crate::support::{Mode, eventually, until};
use rustix::process::{Pid, Signal};
use std::process::Stdio;

in_both_modes!(streams_and_the_exit_code_pass_through, it_is_confined_journaled_and_audited, a_failure_names_its_step);

fn streams_and_the_exit_code_pass_through(mode: Mode) {
    let world = World::in_mode(mode);
    let input = "line\r\n\u{1b}[1m".repeat(50_000);
    let output =
        world.finish(&mut world.command(&["exec", "--", "sh", "-c", "cat; echo own >&2; exit 7"]), input.as_bytes());
    assert!(output.stdout == input);
    assert_eq!((output.code, &*output.stderr), (Some(7), "own\n"));
    assert_eq!(exec(&world, "kill -9 $$").code, Some(137));
    assert_has!(world.run(&["exec", "--", "no-such-program"]).complaint(127), "no-such-program");
    world.write("plain", "");
    world.run(&["exec", "--", "./plain"]).complaint(126);
    assert_eq!(world.run(&["exec", "--", "printf", "%s|", "--tier", "a b", "--"]).ok(), "--tier|a b|--|");

    let run = format!("{} {} exec --", world.binary().display(), world.flags.join(" "));
    let in_order =
        world.sh(&format!("{run} sh -c 'for n in 1 2 3; do echo $n; echo $n >&2; done'; {run} yes | head -1"));
    assert_eq!(in_order.ok(), "1\n1\n2\n2\n3\n3\ny");
    let in_a_loop = format!("seq 3 > list; while read -r n; do {run} echo $n; done < list; {run} wc -l < list");
    assert_eq!(world.sh(&in_a_loop).ok(), "1\n2\n3\n3");
    world.config(&format!("workspace = ['{}']", world.workspace.display()));
    assert_eq!(world.sh(&format!("mkdir below; cd below; {run} sh -c 'touch here ../above'; ls")).ok(), "here");
}

fn it_is_confined_journaled_and_audited(mode: Mode) {
    let mut world = World::in_mode(mode);
    world.set("OPENAI_API_KEY", "dummy-key").write("kept", "old");
    let script = format!("echo new > kept; echo > .mcp.json; echo > {}/file; env", world.outside.display());
    let output = exec(&world, &script);
    assert!(output.stdout.contains("BRIDGE_HOST_CONFINED") && !output.stdout.contains("dummy-key"), "{output:#?}");
    assert_eq!(
        (world.read("kept").unwrap(), world.read(".mcp.json"), world.read(world.outside.join("file"))),
        ("new\n".into(), None, None)
    );

    let [line] = &world.audit()[..] else { panic!("{:#?}", world.audit()) };
    assert_eq!((&line["tier"], &line["exitCode"]), (&"workspace-write".into(), &0.into()));
    assert_has!(line["prompt"], "echo new > kept");
    assert_has!(line["refused"], ".mcp.json");
    world.run(&["runs", "undo", line["runId"].as_str().unwrap()]).ok();
    assert_eq!(world.read("kept").unwrap(), "old");
    assert_ne!(world.run(&["exec", "--tier=read-only", "--", "touch", "new"]).code, Some(0));
    assert_has!(world.run(&["exec", "--tier=full-access", "--", "true"]).complaint(1), "ceiling");
}

fn a_failure_names_its_step(mode: Mode) {
    let mut world = World::in_mode(mode);
    serve_every_host(&mut world);
    world.write(world.home.join("data/table"), "");
    world.write(world.home.join("data/old"), "");
    world.write(world.home.join(".config/tool/settings"), "");
    std::fs::create_dir(world.outside.join("out")).unwrap();
    let quiet_write = format!("touch {}/out/file 2>/dev/null", world.outside.display());
    for script in [
        "curl -sf http://one.test/",
        "cat ~/data/table",
        "ls ../home/data",
        "test -r ~/.config/tool/settings",
        &quiet_write,
        "mkdir -p ~/.tool/own && cd ~/.tool/own",
        "test -e ~/data/moved || mv ~/data/old ~/data/moved",
    ] {
        let output = exec(&world, script);
        let (_, step) =
            output.stderr.rsplit_once("for this workspace: ").unwrap_or_else(|| panic!("{script}: {output:#?}"));
        take_step(&world, step);
        assert_eq!(exec(&world, script).stderr, "", "{script}");
        exec(&world, script).ok();
    }
    assert_eq!(exec(&world, "curl -sf http://two.test/; true").stderr, "");
}

#[test]
fn signals_and_a_cancel_reach_the_command_and_leave_nothing() {
    let world = World::new();
    for (signal, code, status) in
        [(Some(Signal::INT), 3, "failed"), (Some(Signal::TERM), 4, "failed"), (None, 4, "canceled")]
    {
        let script =
            "trap 'exit 3' INT; trap 'exit 4' TERM; setsid sleep 600 & touch ready; while :; do sleep 0.1; done";
        let mut child = world
            .command(&["exec", "--", "sh", "-c", script])
            .stdin(Stdio::null())
            .stderr(Stdio::null())
            .spawn()
            .unwrap();
        until("the command", || std::fs::remove_file(world.workspace.join("ready")).is_ok());
        match signal {
            Some(signal) => rustix::process::kill_process(Pid::from_child(&child), signal).unwrap(),
            None => {
                let runs = world.run(&["runs", "list", "--json", "--status=running"]).json();
                world.run(&["runs", "cancel", runs["runs"][0]["run_id"].as_str().unwrap()]).ok();
            }
        }
        assert_eq!(eventually("its end", || child.try_wait().unwrap()).code(), Some(code));
        assert_eq!((world.audit().pop().unwrap()["runStatus"].as_str(), world.strays()), (Some(status), Vec::new()));
    }
}
