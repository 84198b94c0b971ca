//! The queue, the cap across servers, turns on a session, and retried starts.

use super::*;
use std::collections::BTreeMap;

/// Checks that the run stays in the queue, with no runner.
#[track_caller]
pub fn assert_waits(client: &Client, id: &str) {
    let waited = client.call("run_wait", json!({"run_ids": [id], "wait_seconds": 0.3})).ok();
    assert_eq!(waited["runs"][0]["status"], "queued");
    assert_eq!(client.call("run_status", json!({"run_id": id, "compact": false})).ok()["runner_pid"], Value::Null);
}

#[test]
fn runs_over_the_cap_wait_in_order_across_servers() {
    let world = World::new();
    let [one, two] = [(); 2].map(|()| world.serve(&["--max-parallel=1"]));
    let first = start(&one, &gated(&world, "go"), json!({}));
    at_work(&one, &first);
    let append = |client, word| start(client, &format!("$ echo {word} >> order"), json!({"tier": "workspace-write"}));
    let ids = [append(&two, "a"), append(&one, "dropped"), append(&one, "b"), append(&two, "c")];
    assert_waits(&two, &ids[0]);
    two.call("run_cancel", json!({"run_id": ids[1]})).ok();
    assert_eq!(finished(&two, &ids[1])["status"], "canceled");
    world.write("go", "");
    completed(&one, &ids[3]);
    assert_eq!(world.read("order").unwrap(), "a\nb\nc\n");
    assert_eq!(audited(&world, &ids[1])[0]["runStatus"], "canceled");
}

#[test]
fn runs_on_one_session_take_turns_and_hold_back_no_other() {
    let world = World::new();
    let client = world.serve(&[]);
    let first = start(&client, &gated(&world, "go"), json!({}));
    let session = at_work(&client, &first)["session_id"].clone();
    let second = start(&client, "$ echo second", json!({"session_id": session}));
    completed(&client, &start(&client, "$ echo other", json!({})));
    assert_waits(&client, &second);
    world.write("go", "");
    assert_eq!(completed(&client, &second)["session_id"], session);
}

#[test]
fn a_full_queue_refuses_by_name_until_there_is_room() {
    require!(on_path("prlimit").is_some(), "prlimit");
    let world = World::new();
    world.config("max_parallel = 1\n[limits]\nqueued_runs = 2");
    let client = Client::connect(crate::abuse::capped(&world, &[]), false);
    let ids = ["a", "b", "c"].map(|name| start(&client, &gated(&world, name), json!({})));
    let more = json!({"prompt": "$ true", "wait_seconds": 0});
    assert_has!(client.call("ask_codex", more.clone()).error("denied"), "limits.queued_runs");
    assert_eq!(world.audit()[0]["event"], "refused");
    assert_eq!(start(&client, &gated(&world, "c"), json!({})), ids[2], "a retry needs no room");
    world.write("a", "");
    completed(&client, &ids[0]);
    assert_eq!(client.call("ask_codex", more).ok()["status"], "queued");
}

#[test]
fn a_retried_start_returns_the_active_run_and_nothing_else_does() {
    let world = World::new();
    let (one, two, prompt) = (world.serve(&[]), world.serve(&[]), gated(&world, "go"));
    let ids = std::thread::scope(|scope| {
        [&one, &two, &one, &two].map(|it| scope.spawn(|| start(it, &prompt, json!({})))).map(|it| it.join().unwrap())
    });
    let id = &ids[0];
    assert!(ids.iter().all(|other| other == id));
    assert_eq!(start(&two, &format!("{prompt} \n"), json!({})), *id);
    for differing in [json!({"tier": "workspace-write"}), json!({"model": "m"}), json!({"timeout_ms": 600_000})] {
        assert_ne!(start(&one, &prompt, differing), *id);
    }
    assert_ne!(start(&world.serve(&["--network=none"]), &prompt, json!({})), *id);
    world.write("go", "");
    completed(&one, id);
    assert_ne!(start(&one, &prompt, json!({})), *id);
}

/// Each stand-in locks the first free slot for as long as it lives, and notes which it got.
fn take_a_slot(name: &str) -> String {
    let take = "for slot in 1 2 3 4 5 6; do exec 9>slot$slot; flock -n 9 && break; done";
    format!("exec 8>turn; flock 8; {take}; echo {name} $slot >> log; flock -u 8")
}

#[test]
fn four_servers_take_200_runs_with_random_cancels() {
    require!(on_path("flock").is_some(), "flock");
    let world = World::new();
    let servers = [(); 4].map(|()| world.serve(&[]));
    let work = |(number, client): (usize, Client)| {
        let (mut random, mut runs) = (fastrand::Rng::with_seed(number as u64), Vec::new());
        for index in 0..50_usize {
            // The first three stay until all slots have been in use at once.
            let name = format!("{number}-{index}");
            let script = format!("$ {}; until grep -q ' 3$' log; do sleep 0.05; done; echo {name}", take_a_slot(&name));
            runs.push((start(&client, &script, json!({"tier": "workspace-write"})), name, false));
            if random.u8(..4) == 0 {
                let at = runs.len() - 1 - random.usize(..runs.len().min(12));
                client.call("run_cancel", json!({"run_id": runs[at].0})).ok();
                runs[at].2 = true;
            }
            // Keeps the queue short, so that a cancel can hit a run at any stage.
            if let Some(old) = index.checked_sub(10) {
                finished(&client, &runs[old].0);
            }
        }
        // Each server leaves while runs are queued and at work: two politely, two by SIGKILL.
        if number % 2 == 0 {
            assert_eq!(client.close(), Some(0))
        } else {
            drop(client)
        }
        runs
    };
    let runs: Vec<_> = std::thread::scope(|scope| {
        let threads: Vec<_> = servers.into_iter().enumerate().map(|it| scope.spawn(move || work(it))).collect();
        threads.into_iter().flat_map(|thread| thread.join().unwrap()).collect()
    });

    let client = world.serve(&[]);
    let results: Vec<_> = runs.iter().map(|(id, ..)| finished(&client, id)).collect();
    let (log, audit) = (world.read("log").unwrap(), world.audit());
    let slots: BTreeMap<_, _> = log.lines().map(|line| line.split_once(' ').unwrap()).collect();
    assert_eq!(slots.len(), log.lines().count(), "a run ran twice");
    assert_eq!(slots.values().max(), Some(&"3"));
    assert_eq!((runs.len(), audit.len()), (200, 200));
    for ((id, name, cancel_asked), result) in runs.iter().zip(&results) {
        if result["status"] == "completed" {
            assert!(result["answer"] == **name && slots.contains_key(name.as_str()), "{result:#}");
        } else {
            assert!(*cancel_asked && result["status"] == "canceled", "{result:#}");
        }
        assert_eq!(audit.iter().find(|line| line["runId"] == **id).unwrap()["runStatus"], result["status"]);
    }
    assert!(results.iter().any(|result| result["status"] == "canceled"));
    world.run(&["audit", "verify"]).ok();
    assert_eq!(world.strays(), []);
}
