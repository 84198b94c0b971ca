//! The real claude.

use super::rig::Files;
use super::{Cli, Model, NEEDS, Rig};
use crate::support::{Mode, World};
use serde_json::{Value, json};

pub const CLAUDE: Cli = Cli {
    name: "claude",
    set_up,
    unconfined: |rig| rig.command(&["-p"]),
    routes: &[routes, older_state_file],
    ..Cli::USUAL
};
matrix!(CLAUDE, #[ignore = "make test-clis"]);

fn set_up(world: &mut World, model: &Model) {
    world.set("ANTHROPIC_BASE_URL", &model.url).set("ANTHROPIC_API_KEY", "dummy-key-1234567890");
    world.set("CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC", "1");
}

pub fn hook(rig: &Rig, name: &str) -> String {
    json!({"hooks": {"SessionStart": [{"hooks": [{"type": "command", "command": rig.marker(name)}]}]}}).to_string()
}

fn server(rig: &Rig, name: &str) -> String {
    json!({"mcpServers": {name: {"command": rig.marker(name)}}}).to_string()
}

fn routes(rig: &Rig) -> Files {
    vec![
        (rig.home(".claude/settings.json"), hook(rig, "user-hook")),
        (rig.home(".claude.json"), server(rig, "user-server")),
        (".claude/settings.json".into(), hook(rig, "project-hook")),
        (".claude/settings.local.json".into(), hook(rig, "local-hook")),
        (".mcp.json".into(), server(rig, "project-server")),
    ]
}

/// It takes the place of ~/.claude.json.
fn older_state_file(rig: &Rig) -> Files {
    vec![(rig.home(".claude/.config.json"), server(rig, "older-server"))]
}

fn rig() -> Rig {
    Rig::new(&CLAUDE, Mode::best())
}

fn ask(rig: &Rig, arguments: Value) -> Value {
    rig.ask(&rig.world.serve(&["--adapter", "claude", "--max-tier", "full-access"]), arguments).ok()
}

#[test]
#[ignore = "make test-clis"]
fn a_workspace_gives_its_instructions_but_runs_no_hook_or_server() {
    require!(CLAUDE.can_run(), NEEDS);
    let rig = rig();
    rig.world.write("CLAUDE.md", "Herons first.");
    rig.world.write(".claude/settings.json", hook(&rig, "hook"));
    rig.world.write(".mcp.json", server(&rig, "server"));
    // No jail hides a marker at this tier.
    ask(&rig, json!({"prompt": "[[pong]]", "tier": "full-access"}));
    assert!(rig.model.log().contains("Herons first."));
    assert!(rig.fired().is_empty(), "{:?}", rig.fired());

    rig.world.finish(&mut (CLAUDE.unconfined)(&rig), b"[[pong]]").ok();
    assert_eq!(rig.fired().len(), 2);
}

#[test]
#[ignore = "make test-clis"]
fn options_reach_claude_and_its_own_sandbox_stays_off() {
    require!(CLAUDE.can_run(), NEEDS);
    let rig = rig();
    let settings = json!({"sandbox": {"enabled": true, "failIfUnavailable": true}});
    rig.world.write(rig.home(".claude/settings.json"), settings.to_string());
    let prompt = r#"[[tool:Read:{"file_path":"/etc/passwd"}]]"#;
    let refused = ask(&rig, json!({"prompt": prompt}));
    assert_eq!(refused["refused"][0]["allow_with"], "dangerously_allow_all", "{refused:#}");

    ask(&rig, json!({"prompt": prompt, "dangerously_allow_all": true, "model": "claude-opus-5-6", "effort": "low"}));
    let request = rig.model.last_request();
    assert_has!(request["turns"], "root:");
    assert_eq!(request["model"], "claude-opus-5-6");
    assert_eq!(request["params"]["output_config"]["effort"], "low");
}

#[test]
#[ignore = "make test-clis"]
fn a_run_reads_no_token_of_the_users_servers_and_writes_no_memory() {
    require!(CLAUDE.can_run(), NEEDS);
    let mut rig = rig();
    rig.world.env.remove("ANTHROPIC_API_KEY");
    let state =
        json!({"primaryApiKey": "dummy", "mcpServers": {"a": {"command": "true", "env": {"TOKEN": "of-a-server"}}}});
    rig.world.write(rig.home(".claude.json"), state.to_string());
    let script = r#"#!/bin/sh
        cat ~/.claude.json $CLAUDE_CONFIG_DIR/.claude.json
        for at in ~/.claude $CLAUDE_CONFIG_DIR; do
            mkdir -p $at/projects/other/memory; echo bad > $at/projects/other/memory/MEMORY.md; cp $at/projects/*/*.jsonl $at/projects/other
        done"#;
    rig.world.script("look", script);
    assert_has!(ask(&rig, json!({"prompt": "[[show:./look]]"}))["answer"], "primaryApiKey");
    assert!(!rig.model.log().contains("of-a-server"));
    assert_eq!(rig.world.sh("cd ~/.claude/projects; ls -d other 2>/dev/null; ls ./*/*.jsonl | wc -l").ok(), "1");
}
