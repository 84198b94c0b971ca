//! Fallback, races, verification, diffs, structured answers and images, with agents that are shell scripts.

mod best_of;
mod diff;
mod fallback;
mod one_tool;
mod requests;

use crate::support::{Mode, World};
use serde_json::Value;

/// A repository with `a.txt`, and a configured agent for each script. Each script has its prompt in `$1`.
fn with_agents(mode: Mode, top: &str, agents: &[(&str, &str)]) -> World {
    let world = World::in_mode(mode);
    let entry = |(name, script): &(&str, &str)| {
        let program = world.script(world.root.join("bin").join(name), &format!("#!/bin/sh\n{script}\n"));
        format!(
            "[agents.{name}]\nadapter = 'template'\ncommand = '{}'\nargs = ['{{{{prompt}}}}']\ndefault_tier = 'workspace-write'\n",
            program.display()
        )
    };
    world.config(&format!("{top}\n{}", String::from_iter(agents.iter().map(entry))));
    world.write("a.txt", "one\ntwo\nthree\n");
    world.write(".gitignore", "ignored*\n");
    world.git_init();
    world
}

fn id(result: &Value) -> &str {
    result["run_id"].as_str().unwrap_or_else(|| panic!("no run in {result:#}"))
}

/// One field of each item in a list.
fn column(list: &Value, field: &str) -> Value {
    list.as_array().unwrap_or_else(|| panic!("no list: {list:#}")).iter().map(|item| item[field].clone()).collect()
}
