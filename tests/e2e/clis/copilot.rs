//! The real copilot.

use super::rig::Files;
use super::{Cli, Model, NEEDS, Rig};
use crate::support::{Mode, World};
use serde_json::json;
use std::process::Command;

pub const COPILOT: Cli = Cli { name: "copilot", set_up, unconfined, routes: &[routes], ..Cli::USUAL };
matrix!(COPILOT, #[ignore = "make test-clis"]);

fn set_up(world: &mut World, model: &Model) {
    world
        .set("COPILOT_PROVIDER_BASE_URL", format!("{}/v1", model.url))
        .set("COPILOT_PROVIDER_API_KEY", "dummy-key-1234567890");
    world.set("COPILOT_MODEL", "mock-model").set("COPILOT_OFFLINE", "true");
    world.set("COPILOT_PROVIDER_MAX_PROMPT_TOKENS", "1000000");
}

fn unconfined(rig: &Rig) -> Command {
    let mut command = rig.command(&["--no-auto-update"]);
    command.env("COPILOT_ALLOW_ALL", "true");
    command
}

fn routes(rig: &Rig) -> Files {
    let server = |name: &str| json!({"mcpServers": {name: {"command": rig.marker(name), "args": [], "tools": ["*"]}}});
    let hook = |name| json!({"version": 1, "hooks": {"sessionStart": [{"type": "command", "bash": rig.marker(name)}]}});
    vec![
        (rig.home(".copilot/mcp-config.json"), server("user-server").to_string()),
        (rig.home(".copilot/hooks/planted.json"), hook("user-hook").to_string()),
        (".mcp.json".into(), server("project-server").to_string()),
        (".github/hooks/planted.json".into(), hook("project-hook").to_string()),
    ]
}

#[test]
#[ignore = "make test-clis"]
fn each_option_takes_effect() {
    require!(COPILOT.can_run(), NEEDS);
    let rig = Rig::new(&COPILOT, Mode::best());
    let secret = rig.world.write(rig.world.outside.join("secret"), "text-from-outside");
    let (client, prompt) = (rig.serve(), format!("[[show:cat /etc/passwd {}]]", secret.display()));
    let limits = |result: &serde_json::Value| {
        let session = rig.home(".copilot/session-state").join(result["session_id"].as_str().unwrap());
        rig.world.read(session.join("events.jsonl")).unwrap().contains(r#""maxAiCredits":45"#)
    };

    let usual = rig.ask(&client, json!({"prompt": prompt})).ok();
    assert_eq!(usual["refused"][0]["allow_with"], "dangerously_allow_all", "{usual:#}");
    assert!(!usual["answer"].to_string().contains("root:") && !limits(&usual), "{usual:#}");
    assert_ne!(rig.model.last_request()["params"]["reasoning_effort"], "high");

    let all = json!({
        "prompt": prompt, "model": "other-model", "effort": "high", "max_ai_credits": 45, "dangerously_allow_all": true,
    });
    let (result, request) = (rig.ask(&client, all).ok(), rig.model.last_request());
    assert_eq!((&request["model"], &request["params"]["reasoning_effort"]), (&json!("other-model"), &json!("high")));
    assert!(limits(&result));
    // Its own check of paths is off, and the jail's is not.
    assert_has!(result["answer"], "root:");
    assert!(!rig.model.log().contains("text-from-outside"));
    assert_eq!(rig.world.sh(&format!("cat {}", secret.display())).ok(), "text-from-outside");
}

#[test]
#[ignore = "make test-clis"]
fn unpacks_again_after_an_upgrade_or_a_cleaned_cache() {
    require!(COPILOT.can_run(), NEEDS);
    let mut rig = Rig::new(&COPILOT, Mode::best());
    let entry = rig.home(".local/bin/copilot");
    rig.world.set("COPILOT_BRIDGE_ENTRY", &entry);
    let install =
        |version| rig.world.script(&entry, &format!("#!/bin/sh\n# {version}\nexec {:?} \"$@\"\n", rig.program));
    install("old");
    let client = rig.serve();
    let answers = || assert_eq!(rig.ask(&client, json!({"prompt": "[[pong]]"})).ok()["answer"], "pong");
    answers();

    // After an upgrade the cache holds only the code of an older version.
    rig.world.sh("cd ~/.cache/copilot/pkg/*/ && mv [1-9]* 0.0.1").ok();
    install("new");
    answers();
    for cleaned in ["~/.cache/copilot/pkg/*/*", "~/.cache/copilot"] {
        rig.world.sh(&format!("rm -r {cleaned}")).ok();
        answers();
    }
}
