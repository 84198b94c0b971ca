//! Second opinions and forums, with scripts for agents. `clis::forum` has the real CLIs.

mod commands;
mod compat;
mod config;
mod context;
mod forum;
mod library;
mod resume;

use crate::support::*;
use serde_json::{Value, json};
use std::path::{Path, PathBuf};

const AGENTS: [&str; 3] = ["alder", "birch", "cedar"];
pub const REPLIES: [&str; 5] = [
    "10-agent-a-round1.md",
    "20-agent-b-round1.md",
    "30-agent-a-critique.md",
    "40-agent-b-critique.md",
    "50-final-synthesis.md",
];

/// Answers with its round and a word that no other reply has, after any [`cue`] for that round.
fn agent_script(world: &World, name: &str) -> PathBuf {
    let script = format!(
        r#"#!/bin/sh
prompt=$(cat)
case $prompt in
"This is round 1"*) round=1 ;; "This is round 2"*) round=2 ;; "This is the last"*) round=3 ;; *) round=0 ;;
esac
[ ! -e {cues}/{name}-$round ] || . {cues}/{name}-$round
echo "round $round: $(cat /proc/sys/kernel/random/uuid)"
"#,
        cues = world.workspace.join(".cues").display(),
    );
    world.script(world.root.join("bin").join(name), &script)
}

/// With the three agents configured, and no other.
fn world_in(mode: Mode) -> World {
    let mut world = World::cold(mode);
    world.env.remove("CODEX_BRIDGE_ENTRY");
    let entry = |name| format!("[agents.{name}]\nadapter = 'template'\ncommand = {:?}\n", agent_script(&world, name));
    world.config(&AGENTS.map(entry).concat());
    world.write(".cues/.gitignore", "*");
    world
}

fn world() -> World {
    world_in(Mode::best())
}

/// Shell code for an agent to run before it answers. Round 0 is a second opinion.
fn cue(world: &World, agent: &str, round: usize, script: &str) {
    world.write(format!(".cues/{agent}-{round}"), script);
}

fn until_released(world: &World) -> String {
    format!("until [ -e {}/.cues/released ]; do sleep 0.05; done", world.workspace.display())
}

fn release(world: &World) {
    world.write(".cues/released", "");
}

fn serve(world: &World) -> Client {
    world.serve(&["--tools=review,runs"])
}

fn to_the_end(client: &Client, tool: &str, mut arguments: Value) -> Reply {
    arguments["wait_seconds"] = json!(110);
    client.call(tool, arguments)
}

fn finished(client: &Client, id: &Value) -> Value {
    assert_eq!(client.call("run_wait", json!({"run_ids": [id], "wait_seconds": 110})).ok()["done"], true);
    client.call("run_result", json!({"run_id": id})).data
}

pub fn folder_of(result: &Value) -> PathBuf {
    result["review"]["folder"].as_str().unwrap_or_else(|| panic!("no folder in {result:#}")).into()
}

#[track_caller]
pub fn text(path: impl AsRef<Path>) -> String {
    std::fs::read_to_string(&path).unwrap_or_else(|cause| panic!("{}: {cause}", path.as_ref().display()))
}

#[track_caller]
pub fn body(path: impl AsRef<Path>) -> String {
    text(path).split_once("\n---\n").unwrap().1.trim().into()
}

fn names_in(folder: impl AsRef<Path>) -> Vec<String> {
    let entries = folder.as_ref().read_dir().into_iter().flatten();
    let mut names: Vec<_> = entries.map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect();
    names.sort();
    names
}

/// Which of the five replies exist, as `10100`.
fn replies(folder: &Path) -> String {
    REPLIES.map(|name| if folder.join(name).exists() { "1" } else { "0" }).concat()
}

/// The audit lines of the agents' own runs.
fn steps(world: &World) -> Vec<Value> {
    world.audit().into_iter().filter(|line| line["reviewId"].is_string()).collect()
}

fn working(client: &Client) -> usize {
    let runs = client.call("run_list", json!({"status": "running"})).ok();
    runs["runs"].as_array().unwrap().iter().filter(|run| run["review"].is_null()).count()
}

/// A step's audit line has no prompt, since that holds the diff.
fn prompt_of(world: &World, step: &Value) -> String {
    world.read(world.state().join("runs").join(step["runId"].as_str().unwrap()).join("prompt.txt")).unwrap()
}
