//! The change report, `send_to_app` and `as-claude`, as far as they need no screen and no real CLI.
//! `clis::desktop` and `clis::as_claude` have the rest.

pub(crate) mod as_claude;
mod mac;
mod report;
mod sending;
mod serving;

use crate::support::*;
use serde_json::{Value, json};

pub(crate) const COMPAT: [&str; 2] = ["--compat", "mcp-bridge-go"];

/// A repository with `a`, `b` and `sub/c`, each of which says `old`.
fn repository() -> World {
    let world = World::new();
    world.sh("mkdir sub; echo old | tee a b > sub/c; echo '*.log' > .gitignore").ok();
    world.git_init();
    world
}

/// The lines under a heading of the report. None if it is left out.
pub(crate) fn section<'a>(text: &'a str, heading: &str) -> Option<Vec<&'a str>> {
    let (_, rest) = text.split_once(&format!("=== {heading} ===\n"))?;
    let body = rest.split("\n\n=== ").next().unwrap();
    // In the result of a send, the last section ends at the fence around them all.
    let fence = text.split_once("**Workspace changes:**\n").and_then(|(_, fenced)| fenced.lines().next());
    Some(body.lines().take_while(|line| Some(*line) != fence).collect())
}
