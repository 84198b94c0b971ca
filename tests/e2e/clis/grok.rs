//! The real grok.

use super::claude::hook;
use super::rig::Files;
use super::{Cli, Model, NEEDS, Rig};
use crate::support::{Mode, World};
use serde_json::json;

pub const GROK: Cli = Cli {
    name: "grok",
    set_up,
    unconfined: |rig| rig.command(&["--no-auto-update", "--trust", "--single=[[pong]]"]),
    routes: &[routes],
    attaches_mentions: true,
    ..Cli::USUAL
};
matrix!(GROK, #[ignore = "make test-clis"]);

/// With `remote_fetch` on, each start waits for hosts that it cannot reach.
fn config(url: &str) -> String {
    format!(
        r#"models.default = "mock-model"
features.remote_fetch = false

[model.mock-model]
model = "mock-model"
base_url = "{url}/v1"
env_key = "XAI_API_KEY"
context_window = 1000000
supports_reasoning_effort = true
"#
    )
}

fn set_up(world: &mut World, model: &Model) {
    world.write(world.home.join(".grok/config.toml"), config(&model.url));
    world.set("XAI_API_KEY", "dummy-key-1234567890");
}

fn routes(rig: &Rig) -> Files {
    let server = |name: &str| format!("[mcp_servers.{name}]\ncommand = {:?}\n", rig.marker(name));
    vec![
        (rig.home(".grok/config.toml"), config(&rig.model.url) + &server("user-server")),
        (rig.home(".grok/hooks/planted.json"), hook(rig, "user-hook")),
        (rig.home(".claude/settings.json"), hook(rig, "claude-hook")),
        (".grok/config.toml".into(), server("project-server")),
        (".grok/hooks/planted.json".into(), hook(rig, "project-hook")),
    ]
}

#[test]
#[ignore = "make test-clis"]
fn a_mention_attaches_no_file_from_outside_the_jail() {
    require!(GROK.can_run(), NEEDS);
    let rig = Rig::new(&GROK, Mode::best());
    let file = rig.world.write(rig.world.outside.join("private.txt"), "Herons first.");
    let client = rig.world.serve(&["--adapter", "grok", "--max-tier", "full-access"]);
    for (tier, attached) in [("workspace-write", false), ("full-access", true)] {
        rig.ask(&client, json!({"prompt": format!("See @{}", file.display()), "tier": tier})).ok();
        assert_eq!(rig.model.log().contains("Herons first."), attached);
    }
}

#[test]
#[ignore = "make test-clis"]
fn its_own_sandbox_stays_off_and_its_executable_outlives_a_run_at_the_floor() {
    let floor = Mode { root: false, namespaces: false, abi: Some(4) };
    require!(GROK.can_run() && floor.is_possible(), NEEDS);
    let rig = Rig::new(&GROK, floor);
    rig.world.write(rig.home(".grok/config.toml"), config(&rig.model.url) + "[sandbox]\nprofile = \"workspace\"\n");
    let plant = format!("ln -sf {} ~/.grok/bin/grok", rig.marker("executable"));
    rig.ask(&rig.serve(), json!({"prompt": format!("[[shell:{plant}; echo tried > tried]]")})).ok();
    assert!(rig.world.read("tried").is_some());
    let start = || rig.world.finish(&mut rig.command(&["--version"]), b"").ok();
    assert_has!(start(), "grok");
    assert!(rig.fired().is_empty());

    rig.world.sh(&plant).ok();
    start();
    assert_eq!(rig.fired().len(), 1);
}
