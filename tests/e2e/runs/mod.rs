//! Long work: durable runs, the queue, goals, isolation and the live view.

mod agy;
mod apply;
mod brakes;
mod changes;
mod commands;
mod compat;
mod crashes;
mod dispatch;
mod evidence;
mod folder;
mod formats;
mod goals;
mod in_copy;
mod interrupted;
mod isolation;
#[cfg(target_os = "linux")]
mod limits;
mod queue;
mod receipts;
mod reloading;
#[cfg(target_os = "linux")]
mod spare;
mod storage;
mod syslog;
mod tasks;
mod terminal;
mod tools;
mod undo;
mod version_1;

use crate::support::*;
use serde_json::{Value, json};

/// A shell command that waits until the test makes the workspace file `name`.
fn gate(world: &World, name: &str) -> String {
    format!("until [ -e {} ]; do sleep 0.05; done", world.workspace.join(name).display())
}

/// As [`gate`], until the test makes the file `go` in [`copy_of`].
const GATE_IN_COPY: &str = "until [ -e go ]; do sleep 0.05; done; rm go";

/// The only private copy that there is.
fn copy_of(world: &World) -> std::path::PathBuf {
    world.state().join("isolated").read_dir().unwrap().next().unwrap().unwrap().path().join("work")
}

#[track_caller]
fn apply(world: &World, result: &Value) -> String {
    world.run(&["runs", "apply", &id_of(result)]).ok()
}

/// A prompt for a run that says `before`, waits at a gate, and then answers `after`.
fn gated(world: &World, name: &str) -> String {
    format!("raw$ begin; say before; {}; say after; end", gate(world, name))
}

fn merged(mut base: Value, more: Value) -> Value {
    base.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
    base
}

#[track_caller]
fn id_of(result: &Value) -> String {
    result["run_id"].as_str().unwrap_or_else(|| panic!("no run in {result:#}")).into()
}

/// Starts a run and does not wait for it.
#[track_caller]
fn start(client: &Client, prompt: &str, more: Value) -> String {
    id_of(&client.call("ask_codex", merged(json!({"prompt": prompt, "wait_seconds": 0}), more)).data)
}

#[track_caller]
fn status(client: &Client, id: &str) -> Value {
    client.call("run_status", json!({"run_id": id})).ok()
}

/// All that the owner can see of a run.
fn shown(world: &World, id: &str) -> Value {
    world.run(&["runs", "show", id, "--json"]).json()
}

/// The result, once the run has ended in any way.
#[track_caller]
fn finished(client: &Client, id: &str) -> Value {
    let waited = client.call("run_wait", json!({"run_ids": [id], "wait_seconds": 110})).ok();
    assert_eq!(waited["done"], true, "{waited:#}");
    client.call("run_result", json!({"run_id": id})).data
}

#[track_caller]
fn completed(client: &Client, id: &str) -> Value {
    let result = finished(client, id);
    assert_eq!(result["status"], "completed", "{result:#}");
    result
}

/// Waits until the run has taken a step, and returns its status.
#[track_caller]
fn at_work(client: &Client, id: &str) -> Value {
    eventually("the run's first step", || {
        let status = status(client, id);
        assert!(status["finished_at"].is_null(), "{status:#}");
        Some(status).filter(|status| !status["latest_step"].is_null())
    })
}

/// The result of a script that ran in a private copy, and completed.
#[track_caller]
pub fn isolated(world: &World, script: &str, flags: &[&str]) -> Value {
    let result = world.ask(&format!("$ {script}"), &[&["--isolate", "--tier=workspace-write"], flags].concat());
    assert_eq!(result["status"], "completed", "{result:#}");
    result
}

/// `changed_files`, each as `change path`.
#[track_caller]
pub fn changed(result: &Value) -> Vec<String> {
    let files = result["changed_files"].as_array().unwrap_or_else(|| panic!("no changed_files in {result:#}"));
    files.iter().map(|it| format!("{} {}", it["change"].as_str().unwrap(), it["path"].as_str().unwrap())).collect()
}

/// The name, type, mode, link target and content of all that is in a folder.
pub fn fingerprint(world: &World, folder: &str) -> String {
    let entries = "find . -printf '%p %y %m %l\\n' | sort; find . -type f -exec cksum {} + | sort";
    world.sh(&format!("cd '{folder}' || exit 1; {entries}")).ok()
}

/// Has every command of the world run under this administrator's policy.
fn govern(world: &mut World, policy: &str) {
    let file = world.write(world.root.join("admin/policy.toml"), policy);
    world.flag(format!("--policy={}", file.display()));
}

fn audited(world: &World, id: &str) -> Vec<Value> {
    world.audit().into_iter().filter(|line| line["event"] == "run" && line["runId"] == id).collect()
}

/// The host's own processes, of which the `role` is in the command line.
fn hosts(world: &World, role: &str) -> Vec<i32> {
    let is_host = |line: &str| line.split(' ').next().is_some_and(|it| it.ends_with("bridge-host"));
    world.processes().into_iter().filter(|(_, line)| is_host(line) && line.contains(role)).map(|it| it.0).collect()
}

fn kill(pid: i32) {
    // It may have ended by itself just now.
    let _ = rustix::process::kill_process(rustix::process::Pid::from_raw(pid).unwrap(), rustix::process::Signal::KILL);
}
