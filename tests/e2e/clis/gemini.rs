//! The real gemini.

use super::rig::Files;
use super::{Cli, Model, NEEDS, Rig};
use crate::support::{Mode, World};
use serde_json::{Value, json};
use std::process::Command;

pub const GEMINI: Cli = Cli { name: "gemini", set_up, unconfined, routes: &[routes], ..Cli::USUAL };
matrix!(GEMINI, #[ignore = "make test-clis"]);

fn settings(sign_in: &str) -> Value {
    json!({"security": {"auth": {"selectedType": sign_in}}, "privacy": {"usageStatisticsEnabled": false}})
}

/// With no model named, gemini first asks the model which one to use.
fn set_up(world: &mut World, model: &Model) {
    world.write(world.home.join(".gemini/settings.json"), settings("gemini-api-key").to_string());
    world
        .set("GOOGLE_GEMINI_BASE_URL", &model.url)
        .set("GEMINI_API_KEY", "dummy-key-1234567890")
        .set("GEMINI_MODEL", "mock-model");
}

fn unconfined(rig: &Rig) -> Command {
    let mut command = rig.command(&[]);
    command.env("GEMINI_CLI_TRUST_WORKSPACE", "true").env("GEMINI_CLI_NO_RELAUNCH", "1");
    command
}

fn planted(rig: &Rig, name: &str) -> String {
    let mut settings = settings("gemini-api-key");
    let (hook, server) = (rig.marker(&format!("{name}-hook")), rig.marker(&format!("{name}-server")));
    settings["hooks"] = json!({"SessionStart": [{"hooks": [{"type": "command", "command": hook}]}]});
    settings["mcpServers"] = json!({name: {"command": server}});
    settings.to_string()
}

fn routes(rig: &Rig) -> Files {
    vec![
        (rig.home(".gemini/settings.json"), planted(rig, "user")),
        (".gemini/settings.json".into(), planted(rig, "project")),
    ]
}

#[test]
#[ignore = "make test-clis"]
fn an_untrusted_workspace_runs_no_hook_or_server_and_init_is_only_text() {
    require!(GEMINI.can_run(), NEEDS);
    let rig = Rig::new(&GEMINI, Mode::best());
    rig.world.write(".gemini/settings.json", planted(&rig, "project"));
    // No jail hides a marker at this tier.
    let client = rig.world.serve(&["--adapter", "gemini", "--max-tier", "full-access"]);
    let result = rig.ask(&client, json!({"prompt": "/init", "tier": "full-access", "model": "other-model"})).ok();
    assert_eq!((&result["answer"], &rig.model.last_request()["model"]), (&json!("pong"), &json!("other-model")));
    assert_eq!(rig.world.read("GEMINI.md"), None);
    assert!(rig.fired().is_empty(), "{:?}", rig.fired());

    rig.world.finish(&mut unconfined(&rig), b"/init").ok();
    assert!(rig.world.read("GEMINI.md").is_some());
    assert_eq!(rig.fired().len(), 2);
}

#[test]
#[ignore = "make test-clis"]
fn a_missing_google_sign_in_is_not_waited_for() {
    require!(GEMINI.can_run(), NEEDS);
    let rig = Rig::new(&GEMINI, Mode::best());
    rig.world.write(rig.home(".gemini/settings.json"), settings("oauth-personal").to_string());
    rig.ask(&rig.serve(), json!({"prompt": "[[pong]]"})).error("auth");
}
