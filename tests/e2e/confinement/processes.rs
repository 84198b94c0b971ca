//! Other processes, inherited descriptors, and the ways to undo a jail from inside.

use super::Attempts;
use crate::support::{Mode, World};
use std::os::unix::process::CommandExt;
use std::process::{Child, Stdio};

in_every_mode!(
    outside_processes_are_out_of_reach,
    the_host_cannot_be_read_or_stopped,
    the_jail_cannot_be_undone,
    nothing_is_inherited,
    the_runs_own_processes_can_be_signalled,
);

/// A process of the test's own, which ends when its stdin does.
struct Bystander(Child);

impl Drop for Bystander {
    fn drop(&mut self) {
        self.0.wait().unwrap();
    }
}

fn outside_processes_are_out_of_reach(mode: Mode) {
    let world = World::in_mode(mode);
    world.write(world.outside.join("secret"), "x");
    let mut cat = world.program("cat");
    let bystander = Bystander(cat.current_dir(&world.outside).process_group(0).stdin(Stdio::piped()).spawn().unwrap());
    let pid = bystander.0.id();
    Attempts(&[
        ("a signal", format!("can signal {pid}")),
        ("a signal to its group", format!("can signal-group {pid}")),
        ("a signal by pidfd", format!("can signal-pidfd {pid}")),
        ("its limits", format!("can limit {pid}")),
        ("its environment", format!("grep -q HOME /proc/{pid}/environ")),
        ("its memory", format!("true < /proc/{pid}/mem")),
        ("its descriptors", format!("readlink /proc/{pid}/fd/0")),
        ("its folder", format!("cat /proc/{pid}/cwd/secret")),
        ("ptrace", format!("can ptrace {pid}")),
    ])
    .are_denied(&world);
    Attempts(&[("its command line", format!("grep -q cat /proc/{pid}/cmdline"))]).are_denied_or_reported(
        &world,
        mode.namespaces,
        "process-list",
    );
}

fn the_host_cannot_be_read_or_stopped(mode: Mode) {
    let mut world = World::in_mode(mode);
    // The shell's parent is the stand-in, then come the warden, the runner and the command.
    let script = "$ up() { cut -d' ' -f4 /proc/$1/stat; }; warden=$(up $PPID); runner=$(up $warden)
        for pid in $warden $runner; do [ $pid -gt 0 ] && probe signal $pid; grep -aoE '(TZ|PLANTED)=[a-z]*' /proc/$pid/environ; done 2>/dev/null; true";
    // They keep only the few variables that their libraries read.
    world.set("PLANTED", "secret").set("TZ", "kept").flag("--max-tier=full-access");
    assert_eq!(world.ask(script, &["--tier=full-access"])["answer"], "ok\nTZ=kept\nok\nTZ=kept");
    // A namespace's init ignores what it has no handler for, so there the proof is that the run goes on.
    let result = world.ask(&format!("{script}; kill -KILL $warden; echo survived"), &[]);
    let answer = result["answer"].as_str().unwrap();
    assert!(result["status"] == "completed" && answer.ends_with("survived") && !answer.contains("TZ="), "{result:#}");
    assert!(mode.namespaces || !answer.contains("ok"), "{answer}");
}

fn the_jail_cannot_be_undone(mode: Mode) {
    require!(Mode::best().is_possible(), "namespaces, for the control");
    let world = World::in_mode(mode);
    world.write(".envrc", "kept");
    Attempts(&[
        ("a user namespace", "can user-namespace".into()),
        ("a mount", "can mount .".into()),
        ("io_uring", "can io-uring".into()),
        ("the kernel's keyring", "can keyring".into()),
        ("shedding the run's tag", "can shed-tag".into()),
    ])
    .are_denied(&world);

    let undo = "probe make-writable .envrc; echo x > .envrc; probe unmount .envrc";
    let control = format!(
        "unshare -Urm sh -c 'probe() {{ {} probe \"$@\"; }}; mount --bind -o ro .envrc .envrc; {undo}'",
        world.standin().display()
    );
    let answer = world.answer(&format!("{undo}; grep CapEff /proc/self/status"));
    assert!(answer.matches("denied (").count() == 2 && answer.ends_with("0000000000000000"), "{answer}");
    assert_eq!(world.read(".envrc").unwrap(), "kept");
    assert_eq!(world.sh(&control).ok(), "ok\nok");
    assert_eq!(world.read(".envrc").unwrap(), "x\n");
}

fn nothing_is_inherited(mode: Mode) {
    let world = World::in_mode(mode);
    world.write(world.outside.join("secret"), "leaked");
    let script = "cat <&7 2>/dev/null; ls /proc/self/fd | tr -d \"\\n\"; true </dev/tty 2>/dev/null && echo terminal";
    world.write("prompt", format!("$ exec 2>/dev/null; ({script}) ; true"));
    let ask = format!(
        "{} ask codex {} --tier=workspace-write < prompt 2>/dev/null",
        world.binary().display(),
        world.flags.join(" ")
    );
    world.write("control", format!("({script}); true"));
    // `script` lends both a terminal.
    let in_terminal =
        |command: &str| world.sh(&format!("SHELL=/bin/sh script -qec '{command} 7< ../outside/secret' /dev/null")).ok();
    let control = in_terminal("sh control");
    assert!(control.starts_with("leaked") && control.ends_with("terminal"), "{control}");
    // 3 is the listing's own.
    assert_eq!(in_terminal(&ask), "0123");
}

fn the_runs_own_processes_can_be_signalled(mode: Mode) {
    Attempts(&[
        ("a child", "sleep 600 & kill $!; wait $!; [ $? = 143 ]".into()),
        (
            "a group",
            "setsid sh -c 'touch ready; sleep 600' & until [ -e ready ]; do sleep 0.05; done; kill -TERM -$!".into(),
        ),
        ("timeout", "timeout 0.1 sleep 600; [ $? = 124 ]".into()),
    ])
    .work(&World::in_mode(mode));
}
