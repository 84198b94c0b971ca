//! `bridge-host runs`.

use super::*;
use std::io::{BufRead, BufReader};
use std::process::Stdio;

fn detach(world: &World, prompt: &str) -> String {
    world.run(&["ask", "codex", "--detach", prompt]).ok()
}

fn listed(world: &World, flags: &[&str]) -> Vec<String> {
    let list = world.run(&[&["runs", "list", "--json"], flags].concat()).json();
    list["runs"].as_array().unwrap().iter().map(id_of).collect()
}

#[test]
fn runs_are_listed_shown_and_canceled() {
    let world = World::new();
    assert_eq!(world.run(&["runs", "list"]).ok(), "No runs.");
    let outside = world.outside.to_str().unwrap();
    let done = id_of(&world.ask("$ printf 'a\\033[31mb'", &["--workspace", outside]));
    let active = detach(&world, &gated(&world, "never"));
    assert_eq!(listed(&world, &[]), [&*active, &done]);
    assert_eq!(listed(&world, &["--workspace", outside]), [&*done]);
    assert_eq!(listed(&world, &["--status=completed"]), [&*done]);
    assert_has!(world.run(&["runs", "list"]).ok(), format!("{done}  completed  codex"));
    assert_has!(world.run(&["runs", "show", &done]).ok(), "\nab\n");
    assert_eq!(world.run(&["runs", "show", &done, "--json"]).json()["answer"], "a\x1b[31mb");
    assert_eq!(world.run(&["runs", "cancel", &active]).ok(), format!("{active} is canceled."));
    assert_eq!(world.run(&["runs", "watch", &active]).code, Some(1));
}

#[test]
fn watch_prints_steps_as_they_happen() {
    let world = World::new();
    let id = detach(&world, &format!("$ {}; echo the''answer", gate(&world, "go")));
    let mut watch = world.command(&["runs", "watch", &id]).stdout(Stdio::piped()).spawn().unwrap();
    let mut lines = BufReader::new(watch.stdout.take().unwrap()).lines().map(Result::unwrap);
    assert!(lines.any(|line| line.contains("command_execution: until")));
    world.write("go", "");
    let rest = lines.collect::<Vec<_>>().join("\n");
    assert_has!(rest, "command_execution succeeded");
    assert_eq!(rest.matches("theanswer").count(), 1, "{rest}");
    assert_has!(rest, format!("[completed; run {id}"));
    assert!(watch.wait().unwrap().success());
}

#[test]
fn pruning_spares_audit_logs_unapplied_patches_and_active_runs() {
    let world = World::new();
    let plain = id_of(&world.jailed("true"));
    let [unchanged, applied, unapplied] = ["true", "touch a", "touch b"].map(|it| isolated(&world, it, &[]));
    world.run(&["runs", "apply", &id_of(&applied)]).ok();
    let active = detach(&world, &gated(&world, "never"));
    let audit = world.audit();

    assert_has!(world.run(&["runs", "prune"]).ok(), "Removed 0 runs");
    let dry = world.run(&["runs", "prune", "--keep-days=0", "--dry-run"]).ok();
    assert!(dry.contains("Would remove 3 runs") && dry.contains(&plain), "{dry}");
    assert_eq!(listed(&world, &[]).len(), 5);
    assert_has!(world.run(&["runs", "prune", "--keep-days=0", "--keep-bytes=0"]).ok(), "Removed 3 runs");
    assert_eq!(listed(&world, &[]), [active, id_of(&unapplied)]);
    let left = |folder| world.state().join(folder).read_dir().unwrap().count();
    assert_eq!((left("runs"), left("isolated"), world.audit()), (2, 1, audit));

    world.run(&["runs", "apply", &id_of(&unapplied)]).ok();
    assert_eq!(world.sh("ls -A | sort").ok(), "a\nb");
    let resumed = world.ask("x", &["--session", unchanged["session_id"].as_str().unwrap()]);
    assert_eq!(resumed["error"]["kind"], "session_not_found");
}

#[test]
fn what_is_large_is_pruned_before_any_run_and_an_only_copy_is_not() {
    let world = World::new();
    ["tracked", "copied"].iter().for_each(|name| drop(world.write(name, vec![1; 3 << 20])));
    world.git_init();
    let [old, journal] = ["touch small", "rm tracked"].map(|script| id_of(&world.jailed(script)));
    let copy = isolated(&world, "touch a", &[]);
    apply(&world, &copy);
    world.write("untracked", vec![2; 3 << 20]);
    let only_copy = id_of(&world.jailed("rm untracked"));
    // The database's own files come and go as the last runner exits.
    let measure = format!("du -sm --exclude='state.db-*' {} | cut -f1", world.state().display());
    let size = || world.sh(&measure).ok().parse::<u32>().unwrap();
    let before = size();
    assert_has!(world.run(&["runs", "prune", "--keep-bytes=2000000"]).ok(), "Removed 0 runs and the large parts of 2,");
    assert!(size() <= before - 5);
    assert_eq!(listed(&world, &[]), [&*only_copy, &id_of(&copy), &journal, &old]);
    assert_has!(world.run(&["runs", "undo", &journal]).complaint(2), "until it is pruned");
    [only_copy, old].iter().for_each(|id| drop(world.run(&["runs", "undo", id]).ok()));
    assert_eq!(world.sh("ls | xargs").ok(), "a copied untracked");
}

#[test]
fn work_whose_apply_was_undone_is_unapplied_again() {
    let world = World::new();
    let result = isolated(&world, "echo work > a", &[]);
    apply(&world, &result);
    world.run(&["runs", "undo", &id_of(&result)]).ok();
    assert_has!(world.run(&["runs", "prune", "--keep-days=0"]).ok(), "Removed 0 runs");
    apply(&world, &result);
    assert_eq!(world.read("a").unwrap(), "work\n");

    let undone = world.run(&["runs", "undo", &id_of(&result)]).ok();
    world.run(&["runs", "undo", undone.rsplit(' ').next().unwrap()]).ok();
    let session = ["--session", result["session_id"].as_str().unwrap()];
    let second = isolated(&world, "touch b", &session);
    assert_eq!(changed(&second), ["added b"], "undoing the undo applied it again");
    apply(&world, &second);
    world.run(&["runs", "undo", &id_of(&result)]).ok();
    assert_eq!(world.sh("ls").ok(), "b");
    assert_has!(world.run(&["runs", "prune", "--keep-days=0"]).ok(), "Removed 0 runs,");
}

#[test]
fn pruning_by_size_takes_an_applied_copy_and_spares_what_the_apply_deleted() {
    let world = World::new();
    world.write("notes", "mine");
    let result = isolated(&world, "rm notes", &[]);
    apply(&world, &result);
    world.run(&["runs", "prune", "--keep-bytes=1"]).ok();
    assert_eq!(world.state().join("isolated").read_dir().unwrap().count(), 0);
    world.run(&["runs", "undo", &id_of(&result)]).ok();
    assert_eq!(world.read("notes").unwrap(), "mine");
}

#[test]
fn pruning_by_size_takes_the_oldest_and_happens_unasked() {
    let world = World::new();
    let big = || id_of(&world.ask("$ printf %0200000d 0", &[]));
    let [_, second, third] = [(); 3].map(|()| big());
    assert_has!(world.run(&["runs", "prune", "--keep-bytes=550000"]).ok(), "Removed 1 run,");
    assert_eq!(listed(&world, &[]), [third, second]);

    world.config("[limits]\nkeep_bytes = 300000");
    until("the runners to leave", || world.processes().is_empty());
    world.sh(&format!("touch -t 200001010000 {}/pruned", world.state().display())).ok();
    let newest = big();
    until("the runner to prune", || listed(&world, &[]) == [&*newest]);
}
