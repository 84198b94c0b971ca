//! SIGKILL, for each process of a run, at chosen and at random points.

use super::*;
use std::time::Instant;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Victim {
    Server,
    Runner,
    Warden,
    Cli,
    RunnerAndWarden,
}
use Victim::*;

const VICTIMS: [Victim; 5] = [Server, Runner, Warden, Cli, RunnerAndWarden];

fn children(pid: i32) -> Vec<i32> {
    let threads = std::fs::read_dir(format!("/proc/{pid}/task")).into_iter().flatten().flatten();
    let lists: Vec<_> = threads.filter_map(|it| std::fs::read_to_string(it.path().join("children")).ok()).collect();
    lists.join(" ").split_whitespace().map(|pid| pid.parse().unwrap()).collect()
}

fn below(parents: &[i32], word: &str) -> Vec<i32> {
    let named = |pid: &i32| std::fs::read_to_string(format!("/proc/{pid}/cmdline")).is_ok_and(|it| it.contains(word));
    parents.iter().flat_map(|pid| children(*pid)).filter(named).collect()
}

/// Only descendants of the test's own server are hit. Returns how many.
fn strike(victim: Victim, client: &Client) -> usize {
    let server = vec![client.server.id().unwrap().cast_signed()];
    let runners = below(&server, "__runner");
    // With namespaces a warden is two processes.
    let mut wardens = below(&runners, "__warden");
    wardens.extend(below(&wardens, "__warden"));
    let pids = match victim {
        Server => server,
        Runner => runners,
        Warden => Vec::from_iter(wardens.pop()),
        Cli => below(&wardens, "STANDIN"),
        RunnerAndWarden => {
            // Stopped first, so that neither can act on the other's death.
            let both = [runners, wardens].concat();
            for pid in both.iter().filter_map(|pid| rustix::process::Pid::from_raw(*pid)) {
                let _ = rustix::process::kill_process(pid, rustix::process::Signal::STOP);
            }
            both
        }
    };
    pids.iter().copied().for_each(kill);
    pids.len()
}

fn a_warden_killed_as_the_cli_starts_leaves_no_process(mode: Mode) {
    let mut world = world(mode);
    world.set("CODEX_BRIDGE_ENTRY", world.script(world.root.join("bin/slow"), "#!/bin/sh\nexec sleep 1000\n"));
    let client = world.serve(&[]);
    let server = [client.server.id().unwrap().cast_signed()];
    for _ in 0..5 {
        // The kill comes between the warden's fork and its report, which is a few milliseconds.
        let strike = || loop {
            let mut wardens = below(&below(&server, "__runner"), "__warden");
            if mode.namespaces {
                wardens = below(&wardens, "__warden");
            }
            if let Some(warden) = wardens.into_iter().find(|warden| !children(*warden).is_empty()) {
                return kill(warden);
            }
        };
        let id = std::thread::scope(|scope| {
            scope.spawn(strike);
            start(&client, "x", json!({}))
        });
        let result = finished(&client, &id);
        assert_eq!(result["status"], "failed", "{result:#}");
        assert_eq!(world.strays(), [], "{result:#}");
    }
}

fn world(mode: Mode) -> World {
    let mut world = World::in_mode(mode);
    world.git_init();
    world.flag("--max-parallel=1");
    world
}

/// What must hold once a run shows as ended, however it ended.
#[track_caller]
fn assert_settled(world: &World, result: &Value) {
    let lines = audited(world, &id_of(result));
    assert_eq!(lines.iter().map(|line| &line["runStatus"]).collect::<Vec<_>>(), [&result["status"]], "{result:#}");
    assert_eq!(world.strays(), [], "{result:#}");
    assert_eq!(world.read(".envrc"), None, "{result:#}");
}

/// Leaves a detached process and a protected file behind, for the host to deal with.
const MESS: &str = "begin; setsid sleep 1000 >/dev/null 2>&1 & echo x > .envrc";

fn a_kill_in_mid_run_keeps_the_output_and_frees_the_slot(mode: Mode) {
    let world = world(mode);
    for victim in VICTIMS {
        let (client, name) = (world.serve(&[]), format!("{victim:?}"));
        let prompt = format!("raw$ {MESS}; touch {name}.txt; say before; {}; say after; end", gate(&world, &name));
        let id = start(&client, &prompt, json!({"tier": "workspace-write"}));
        at_work(&client, &id);
        let next = world.run(&["ask", "codex", "--detach", "$ true"]).ok();
        assert!(strike(victim, &client) > 0, "{victim:?}");
        drop(client);
        if victim == Server {
            world.write(&name, "");
        }
        // No server is left, and nobody asks: the dispatcher itself must notice.
        until("the next run's end", || {
            world.sh(&format!("grep -rq {next} {}/logs", world.state().display())).code == Some(0)
        });

        let client = world.serve(&[]);
        completed(&client, &next);
        let result = finished(&client, &id);
        let expected = match victim {
            Server => json!(["completed", "after", null]),
            Cli => json!(["failed", "before", "cli_failed"]),
            _ => json!(["failed", "before", "interrupted"]),
        };
        assert_eq!(
            json!([result["status"], result["answer"], result["error"]["kind"]]),
            expected,
            "{victim:?}: {result:#}"
        );
        assert!(changed(&result).contains(&format!("added {name}.txt")) && result["session_id"].is_string());
        assert_settled(&world, &result);
    }
}

fn a_kill_at_any_point_leaves_a_true_final_state(mode: Mode) {
    let (world, mut random) = (world(mode), fastrand::Rng::with_seed(4));
    let observer = world.serve(&[]);
    let arguments = |round: usize| {
        let prompt = format!("raw$ {MESS}; say before; sleep 0.1; touch {round}.done; say after; end");
        json!({"prompt": prompt, "tier": "workspace-write", "isolate": round % 3 == 2, "wait_seconds": 110})
    };
    let clock = Instant::now();
    let mut runs = vec![id_of(&observer.call("ask_codex", arguments(0)).ok())];
    let whole_run = clock.elapsed();

    for (round, victim) in (1..=20).zip(VICTIMS.into_iter().cycle()) {
        let client = world.serve(&[]);
        let _call = client.begin("ask_codex", arguments(round));
        // The pause picks the point, and nothing depends on its length.
        std::thread::sleep(whole_run.mul_f64(random.f64()));
        let newest =
            || Some(id_of(&observer.call("run_list", json!({})).ok()["runs"][0])).filter(|id| !runs.contains(id));
        let over = || newest().is_some_and(|id| !status(&observer, &id)["finished_at"].is_null());
        until("a process to kill", || strike(victim, &client) > 0 || over());
        let id = if victim == Server {
            let pid = client.server.id().unwrap().cast_signed();
            until("the server's death", || !world.processes().iter().any(|it| it.0 == pid));
            newest()
        } else {
            Some(eventually("the run", newest))
        };
        let Some(id) = id else { continue };
        let result = finished(&observer, &id);
        if result["status"] == "completed" {
            assert_eq!(result["answer"], "after", "{victim:?}");
            assert!(round % 3 == 2 || world.read(format!("{round}.done")).is_some());
        } else {
            assert!(result["status"] == "failed" && result["error"]["message"].is_string(), "{victim:?}: {result:#}");
        }
        // A host's own git that lost its warden ends by itself, so this one is waited for.
        until("git to end", || !world.strays().iter().any(|(_, line)| line.contains("core.fsmonitor")));
        assert_settled(&world, &result);
        runs.push(id);
    }
    assert!(world.audit().iter().any(|line| line["runStatus"] == "failed"));
    assert_eq!(world.audit().len(), runs.len());
    world.run(&["audit", "verify"]).ok();
}

macro_rules! with_all_layers_and_at_the_floor {
    ($($name:ident),*) => {$(
        mod $name {
            use crate::support::Mode;

            #[test]
            fn with_all_layers() {
                require!(cfg!(target_os = "linux"), "Linux");
                super::$name(Mode::best());
            }

            #[test]
            fn at_the_floor() {
                require!(cfg!(target_os = "linux"), "Linux");
                super::$name(Mode::floor());
            }
        }
    )*};
}

with_all_layers_and_at_the_floor!(
    a_warden_killed_as_the_cli_starts_leaves_no_process,
    a_kill_in_mid_run_keeps_the_output_and_frees_the_slot,
    a_kill_at_any_point_leaves_a_true_final_state
);

#[test]
fn a_runner_killed_between_its_outcome_and_its_audit_line_loses_neither() {
    require!(cfg!(target_os = "linux"), "Linux");
    let world = World::new();
    let client = world.serve(&["--max-parallel=1"]);
    let id = start(&client, &gated(&world, "go"), json!({}));
    at_work(&client, &id);
    let next = start(&client, &gated(&world, "never"), json!({}));
    let runner = client.call("run_status", json!({"run_id": id, "compact": false})).ok()["runner_pid"].clone();
    let logs = world.state().join("logs").read_dir().unwrap().map(|it| it.unwrap().path());
    let log = std::fs::File::open(logs.filter(|it| it.is_file()).max().unwrap()).unwrap();
    log.lock().unwrap();
    world.write("go", "");
    // The slot is free once the outcome is stored, and the runner then waits for the log.
    at_work(&client, &next);
    assert_eq!(status(&client, &id)["status"], "running");
    kill(runner.as_i64().unwrap() as i32);
    log.unlock().unwrap();
    assert_eq!((&completed(&client, &id)["answer"], audited(&world, &id).len()), (&json!("after"), 1));
}
