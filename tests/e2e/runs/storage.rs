//! A full disk and a damaged database.

use super::*;
use std::fs;
use std::path::PathBuf;

/// A server whose state folder is a small file system that only it sees, and the test's way into that.
fn on_a_small_disk(world: &mut World) -> (Client, PathBuf) {
    let disk = world.root.join("disk");
    fs::create_dir(&disk).unwrap();
    let mut command = world.program("unshare");
    command.args(["-Urm", "sh", "-c", "mount -t tmpfs -o size=4m tmpfs \"$0\" && exec \"$@\""]).arg(&disk);
    command.arg(world.binary()).arg("--state").arg(disk.join("state"));
    let client = Client::connect(command, false);
    let inside = PathBuf::from(format!("/proc/{}/root{}", client.server.id().unwrap(), disk.display()));
    world.set("MCP_BRIDGE_LOG_DIR", inside.join("state/logs"));
    (client, inside)
}

fn fill(disk: &std::path::Path) -> PathBuf {
    let filler = disk.join("filler");
    assert_eq!(fs::write(&filler, vec![1; 5 << 20]).unwrap_err().kind(), std::io::ErrorKind::StorageFull);
    filler
}

#[test]
fn a_full_disk_refuses_new_work_and_loses_no_old() {
    require!(Mode::best().is_possible(), "namespaces");
    let mut world = World::new();
    let (client, disk) = on_a_small_disk(&mut world);
    let writing = json!({"isolate": true, "tier": "workspace-write"});
    let old = completed(&client, &start(&client, "$ touch made; echo kept", writing));
    let by_id = json!({"run_id": old["run_id"]});
    let runner = client.call("run_status", merged(by_id.clone(), json!({"compact": false}))).ok()["runner_pid"].clone();
    assert!(runner.is_u64());
    until("the runner to leave", || hosts(&world, "__runner").iter().all(|pid| runner != *pid));

    let filler = fill(&disk);
    let refused = client.call("ask_codex", json!({"prompt": "$ touch ran", "tier": "workspace-write"}));
    assert_has!(refused.error("denied"), "no storage space");
    assert!(client.call("run_apply", by_id.clone()).is_error);
    assert_eq!(world.sh("ls").ok(), "");
    assert_eq!(client.call("run_result", by_id.clone()).ok(), old);

    fs::remove_file(filler).unwrap();
    client.call("run_apply", by_id).ok();
    assert_eq!(world.sh("ls").ok(), "made");
    completed(&client, &start(&client, "$ true", json!({})));
}

#[test]
fn a_disk_that_fills_during_a_run_ends_it_with_the_cause_and_an_audit_line() {
    require!(Mode::best().is_possible(), "namespaces");
    let mut world = World::new();
    let (client, disk) = on_a_small_disk(&mut world);
    let script =
        format!("raw$ begin; echo work > made; say before; {GATE_IN_COPY}; say $(printf %020000d 0); sleep 1000");
    let id = start(&client, &script, json!({"isolate": true, "tier": "workspace-write"}));
    at_work(&client, &id);
    let copy = disk.join("state/isolated").join(&id).join("work");
    let filler = fill(&disk);
    fs::write(copy.join("go"), "").unwrap();
    let result = finished(&client, &id);
    assert_eq!((&result["status"], &result["error"]["kind"]), (&json!("failed"), &json!("interrupted")));
    assert_has!(result["error"]["message"], "No space left");
    assert_eq!((audited(&world, &id).len(), world.strays()), (1, vec![]));
    assert_has!(client.call("run_transcript", json!({"run_id": id, "include_content": true})).text, "before");

    fs::remove_file(filler).unwrap();
    client.call("run_apply", json!({"run_id": id})).ok();
    assert_eq!(world.read("made").unwrap(), "work\n");
}

#[test]
fn a_copy_that_does_not_fit_is_removed_again() {
    require!(Mode::best().is_possible(), "namespaces");
    let mut world = World::new();
    let (client, disk) = on_a_small_disk(&mut world);
    world.write("big", vec![1; 5 << 20]);
    let result = finished(&client, &start(&client, "$ true", json!({"isolate": true})));
    assert_has!(result["error"]["message"], "Cannot copy big (No space left");
    assert_eq!(disk.join("state/isolated").read_dir().unwrap().count(), 0);
    completed(&client, &start(&client, "$ true", json!({})));
}

#[test]
fn a_damaged_or_newer_database_is_named_and_left_as_it_is() {
    let world = World::new();
    let old = isolated(&world, "touch made", &[]);
    until("the runner to leave", || world.processes().is_empty());
    world.run(&["runs", "list"]).ok();
    let file = world.state().join("state.db");
    let sound = fs::read(&file).unwrap();
    let overwritten = |from: usize, to: usize, byte| {
        let mut bytes = sound.clone();
        bytes[from..to].fill(byte);
        bytes
    };
    for (bytes, advice) in [
        (overwritten(0, 100, 7), "it is damaged"),
        (overwritten(4096, sound.len(), 7), "it is damaged"),
        (sound[..5000].to_vec(), "it is damaged"),
        // The last byte of `user_version`.
        (overwritten(63, 64, 9), "upgrade bridge-host"),
    ] {
        fs::write(&file, &bytes).unwrap();
        let message = world.serve(&[]).call("ask_codex", json!({"prompt": "$ true"})).error("interrupted");
        assert_has!(message, advice);
        assert_has!(message, file.display());
        assert_has!(world.run(&["runs", "prune", "--keep-days=0"]).complaint(1), advice);
        assert!(fs::read(&file).unwrap() == bytes);
    }

    world.sh(&format!("mv {}* ../outside", file.display())).ok();
    world.jailed("true");
    world.run(&["runs", "prune", "--keep-days=0"]).ok();
    world.sh(&format!("git apply {}", old["patch"]["path"])).ok();
    assert_eq!((world.read("made"), audited(&world, &id_of(&old)).len()), (Some(String::new()), 1));
}

/// Starts a run that has tried a protected path and waits at the gate `go`.
fn planting(world: &World) -> String {
    let client = world.serve(&[]);
    let prompt = format!("raw$ begin; echo x > .envrc; say before; {}; say after; end", gate(world, "go"));
    let id = start(&client, &prompt, json!({"tier": "workspace-write"}));
    at_work(&client, &id);
    id
}

#[test]
fn a_run_whose_database_fails_is_still_audited_once() {
    let world = World::new();
    let id = planting(&world);
    let database = rusqlite::Connection::open(world.state().join("state.db")).unwrap();
    database.execute_batch("ALTER TABLE runs RENAME TO lost").unwrap();
    world.write("go", "");
    until("the runner to leave", || world.processes().is_empty());
    assert_eq!((audited(&world, &id).len(), world.read(".envrc")), (1, None));

    database.execute_batch("ALTER TABLE lost RENAME TO runs").unwrap();
    let result = finished(&world.serve(&[]), &id);
    assert_has!(result["error"]["message"], "Cannot use the database");
    assert_eq!(
        (&result["answer"], &result["refused"][0]["target"]),
        (&json!("after"), &json!(world.workspace.join(".envrc")))
    );
    assert_eq!(audited(&world, &id).iter().map(|line| &line["runStatus"]).collect::<Vec<_>>(), [&result["status"]]);
}
