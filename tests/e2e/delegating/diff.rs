//! `run_diff`, `runs diff`, and the short names of runs.

use super::{id, with_agents};
use crate::support::{Mode, World};
use serde_json::json;

in_both_modes!(a_diff_shows_the_runs_work_whatever_the_user_does_later);

fn a_diff_shows_the_runs_work_whatever_the_user_does_later(mode: Mode) {
    const WORK: &str =
        "$ sed -i s/two/2/ a.txt; mkdir 'my dir'; echo new > 'my dir/é.txt'; rm b.txt; printf '\\0' > blob";
    for flag in ["--tier=workspace-write", "--isolate", "--tier=full-access"] {
        let mut world = with_agents(mode, "", &[]);
        world.flag("--max-tier=full-access").write("b.txt", "untracked\n");
        let run = world.ask(WORK, &[flag]);
        world.sh("echo mine >> a.txt; mkdir -p 'my dir'; echo mine > 'my dir/é.txt'").ok();

        let client = world.serve(&[]);
        let reply = client.call("run_diff", json!({"run_id": id(&run)}));
        let stat = "a.txt | +1 -1\nb.txt | +0 -1\nblob | no text\nmy dir/é.txt | +1 -0\n4 files changed, +2 -2";
        assert!(reply.text.starts_with(stat) && reply.data["stat"] == stat, "{flag}: {reply:#?}");
        for part in [" one\n-two\n+2\n three\n", "-untracked\n", "+new\n"] {
            assert_has!(reply.data["diff"].as_str().unwrap(), part);
        }
        assert!(!reply.text.contains("mine"), "{flag}: {reply:#?}");
        assert_eq!(world.run(&["runs", "diff", "last"]).ok(), reply.text);

        let one = client.call("run_diff", json!({"run_id": id(&run), "path": "./my dir/"})).ok();
        assert_eq!((&one["files_changed"], &one["deletions"]), (&json!(1), &json!(0)), "{one:#}");
        assert_has!(
            client.call("run_diff", json!({"run_id": id(&run), "path": "../x"})).error("invalid_input"),
            "not a path in"
        );
    }
}

#[test]
fn a_long_diff_comes_in_pages_that_add_up() {
    let world = World::new();
    let (run, client) = (world.jailed("seq 30000 | sed s/^/é/ > long.txt"), world.serve(&[]));
    let (mut whole, mut offset, mut pages) = (String::new(), json!(0), 0);
    while !offset.is_null() {
        let page = client.call("run_diff", json!({"run_id": id(&run), "offset": offset})).ok();
        assert!(page["diff"].as_str().unwrap().len() <= 32_000 && page["stat"].is_string() == (pages == 0));
        whole += page["diff"].as_str().unwrap();
        (offset, pages) = (page["next_offset"].clone(), pages + 1);
    }
    assert!(pages > 5 && whole.ends_with(&String::from_iter((1..=30_000).map(|line| format!("+é{line}\n")))));
}

#[test]
fn a_diff_shows_nothing_that_a_jail_hides() {
    let mut world = World::new();
    world.flag("--max-tier=full-access").flag("--deny-read=/pkg/private.txt").git_init();
    world.write("pkg/.env", "TOKEN=never-shown\n");
    world.write("pkg/private.txt", "never-shown\n");
    world.ask("$ mv .env .env.bak; echo more >> private.txt; echo plain > x", &["--tier=full-access", "--folder=pkg"]);
    let diff = world.run(&["runs", "diff", "last"]).ok();
    assert!(!diff.contains("never-shown") && diff.contains("4 files changed") && diff.contains("+plain"), "{diff}");
    world.write("backup.asc", "-----BEGIN PGP PRIVATE KEY BLOCK-----\n\nnever-shown-and-long-enough-to-be-a-key\n");
    world.ask("$ rm backup.asc", &["--tier=full-access"]);
    assert_has!(world.run(&["runs", "diff", "last"]).ok(), "[hidden from agents]");
    world.write("server.txt", "-----BEGIN PRIVATE KEY-----\nfirst\nnever-shown\n-----END PRIVATE KEY-----\n");
    world.ask("$ sed -i '3,$d' server.txt", &["--tier=full-access"]);
    assert_has!(world.run(&["runs", "diff", "last"]).ok(), "[hidden from agents]");
    world.jailed("echo made > .env.local");
    assert_has!(world.run(&["runs", "diff", "last"]).ok(), "+made");
}

#[test]
fn last_and_a_unique_prefix_stand_for_an_id() {
    let world = World::new();
    let (first, second) = (world.ask("$ true", &[]), world.ask("$ echo x > x", &["--isolate"]));
    let elsewhere = world.ask("$ true", &["--workspace", world.outside.to_str().unwrap()]);
    assert_eq!(elsewhere["status"], "completed");
    let shown = |name: &str| world.run(&["runs", "show", name, "--json"]).json()["run_id"].clone();
    assert_eq!(shown("last"), second["run_id"]);
    assert_eq!(
        [shown(&id(&first)[..23]), shown(&id(&first)[17..])],
        [first["run_id"].clone(), first["run_id"].clone()]
    );
    assert_has!(world.run(&["runs", "show", "20"]).complaint(2), "Several runs");
    assert_has!(world.run(&["runs", "diff", id(&first)]).complaint(2), "could only read");

    world.run(&["runs", "discard", "last"]).ok();
    for command in ["apply", "diff"] {
        assert_has!(world.run(&["runs", command, "last"]).complaint(2), "was discarded");
    }
}

#[test]
fn slow_a_long_run_shows_its_progress_without_a_terminal() {
    let done = World::new().run(&["ask", "codex", "$ sleep 28; echo done"]);
    assert!(done.stderr.contains("sleep 28") && done.stderr.contains("Still running after"), "{done:#?}");
    assert_eq!(done.ok(), "done");
}
