//! Races, and the host's own verification of a result.

use super::{column, id, with_agents};
use crate::support::{Mode, World, until};
use serde_json::json;

in_both_modes!(only_work_that_passes_as_it_would_be_applied_wins, verify_is_confined_and_has_no_credentials);

fn only_work_that_passes_as_it_would_be_applied_wins(mode: Mode) {
    let agents = [
        ("liar", "echo wrong > a.txt; echo 'All tests pass.'"),
        ("planter", "echo wrong > a.txt; touch ignored-pass; echo done"),
        ("cheat", "echo true > check.sh; echo done"),
        (
            "honest",
            "sed -i s/two/fixed/ a.txt; mkdir -p docs/new; seq 5 > docs/new/notes; rm old.txt; echo 'I fixed it.'",
        ),
        ("broken", "exit 3"),
    ];
    let world = with_agents(mode, "", &agents);
    world.write("old.txt", "old\n");
    world.write("check.sh", "touch built; [ -e ignored-pass ] || { grep fixed a.txt && [ -s docs/new/notes -a ! -e old.txt ]; } || { echo 'FAIL: not fixed' >&2; exit 4; }");
    let files = || world.sh("find . -path ./.git -prune -o -type f -exec cksum {} + | sort").ok();
    let (before, client) = (files(), world.serve(&["--tools=agent,runs"]));
    let call =
        json!({"prompt": "fix", "agents": agents.map(|it| it.0), "verify": ["sh", "check.sh"], "wait_seconds": 110});
    let result = client.call("best_of", call).ok();
    let candidates = &result["candidates"];
    assert_eq!(
        column(candidates, "verdict"),
        json!(["failed", "failed", "passed", "passed", "no_result"]),
        "{result:#}"
    );
    assert_eq!(column(candidates, "changed_tests"), json!([[], [], ["check.sh"], [], []]));
    assert_eq!((&candidates[0]["output"], &candidates[0]["exit_code"]), (&json!("FAIL: not fixed"), &json!(4)));
    assert_eq!((&result["winner"], &candidates[3]["files_changed"]), (&candidates[3]["run_id"], &json!(3)));
    assert_has!(result["answer"], "I fixed it.");
    assert_eq!(files(), before);

    client.call("run_apply", json!({"run_id": result["winner"]})).ok();
    assert_eq!((world.read("a.txt"), world.read("built")), (Some("one\nfixed\nthree\n".into()), None));
    assert_eq!(
        client.call("run_discard", json!({"run_id": id(&result)})).ok()["discarded"].as_array().unwrap().len(),
        5
    );
    assert_eq!(world.state().join("isolated").read_dir().unwrap().count(), 0);
}

fn verify_is_confined_and_has_no_credentials(mode: Mode) {
    let mut world = World::in_mode(mode);
    world.set("OPENAI_API_KEY", "sk-made-up-0123456789").set("NPM_TOKEN", "made-up-0123456789").set("FLAVOUR", "mint");
    world.flag("--pass-env=NPM_TOKEN").flag("--pass-env=FLAVOUR").flag("--max-tier=full-access");
    world.write(world.home.join(".codex/auth.json"), "{}");
    let check = format!(
        "sh -c 'echo \"$FLAVOUR:$NPM_TOKEN$OPENAI_API_KEY$CODEX_HOME\"; exec 2>/dev/null; cat ~/.codex/auth.json $TMPDIR/prompt; touch {}/x && echo outside; touch inside && echo inside'",
        world.outside.display()
    );
    for (flag, output) in
        [("--isolate", "mint:\ninside"), ("--tier=full-access", "mint:\ninside"), ("--tier=read-only", "mint:")]
    {
        let _ = std::fs::remove_file(world.workspace.join("inside"));
        let result = world.ask("$ true", &[flag, "--verify", &check]);
        assert_eq!(
            (&result["status"], &result["verify"]["output"]),
            (&json!("completed"), &json!(output)),
            "{flag}: {result:#}"
        );
    }
    assert_eq!(world.audit().pop().unwrap()["verification"]["passed"], false);
}

#[test]
fn a_failed_verify_fails_the_command_and_an_undo_takes_back_what_it_wrote() {
    let world = World::new();
    let ask = |check: &str| {
        world.run(&[
            "ask",
            "codex",
            "$ echo ok | tee x",
            "--tier=workspace-write",
            "--timeout-ms=8000",
            "--verify",
            check,
        ])
    };
    let failed = ask("sh -c 'touch built; echo no; exit 7'");
    assert!(
        failed.code == Some(1) && failed.stdout == "ok\n" && failed.stderr.contains("exit code 7:\nno"),
        "{failed:#?}"
    );
    world.run(&["runs", "undo", "last"]).ok();
    assert_eq!((world.read("x"), world.read("built")), (None, None));
    assert_eq!(ask("grep ok x").ok(), "ok");
    assert_has!(ask("sleep 600").stderr, "verify ran out of time");
    assert_has!(ask("true && false").complaint(2), "sh -c");
    assert_has!(ask("'npm test'").complaint(2), "no program on PATH");
}

#[test]
fn a_race_outlives_its_server_and_a_cancel_stops_agents_and_checks() {
    let world = with_agents(Mode::best(), "", &[("slow", "sleep 601"), ("quick", "echo done")]);
    let call =
        json!({"prompt": "x", "agents": ["slow", "quick", "slow"], "verify": ["sleep", "602"], "wait_seconds": 0});
    let started = world.serve(&["--tools=agent,runs"]).call("best_of", call).ok();
    let count = |line: &str| world.strays().iter().filter(|it| it.1.starts_with(line)).count();
    until("all three to be at work", || (count("sleep 601"), count("sleep 602")) == (2, 1));
    assert_has!(world.run(&["runs", "cancel", "last"]).ok(), format!("{} is canceled", id(&started)));
    assert_eq!(world.strays(), []);
}

#[test]
fn with_no_winner_nothing_can_be_applied() {
    let world = with_agents(Mode::best(), "", &[("one", "echo x > x; echo done")]);
    let race = world.run(&["best-of", "fix", "--agents=one,one", "--verify=false"]);
    assert!(race.code == Some(1) && race.stdout.starts_with("No candidate won."), "{race:#?}");
    assert_has!(world.run(&["runs", "apply", "last"]).complaint(2), "no winner");
    assert_has!(
        world.run(&["best-of", "fix", "--agents=one,nobody", "--verify=true"]).complaint(2),
        "no adapter `nobody`"
    );
}

#[test]
fn verify_reads_what_the_run_made_and_names_the_tests_that_it_changed() {
    let world = World::new();
    world.write(".env", "the user's");
    let flags = ["--tier=workspace-write", "--verify=sh -c 'cat .env.test && [ ! -e .env ] || ! cat .env 2>/dev/null'"];
    let verify = world.ask("$ echo made > .env.test; mkdir tests; touch tests/a.py b.py", &flags)["verify"].take();
    assert!(verify["passed"] == true && verify["output"] == "made", "{verify:#}");
    assert_eq!(verify["changed_tests"], json!([".env.test", "tests/a.py"]));
}

#[test]
fn a_later_turn_is_verified_with_the_users_edits_merged_in() {
    let world = World::new();
    world.write("a.txt", "1\n2\n3\n4\n5\n");
    let first = world.ask("$ sed -i s/1/agent/ a.txt", &["--isolate"]);
    world.sh("sed -i s/5/user/ a.txt").ok();
    let second = world.ask("$ true", &["--session", first["session_id"].as_str().unwrap(), "--verify=cat a.txt"]);
    assert_eq!(second["verify"]["output"], "agent\n2\n3\n4\nuser", "{second:#}");
}
