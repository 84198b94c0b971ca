//! The real hermes.

use super::rig::Files;
use super::{Cli, Model, NEEDS, Rig};
use crate::support::{Mode, World};
use serde_json::{Value, json};

pub const HERMES: Cli = Cli {
    name: "hermes",
    set_up,
    unconfined: |rig| rig.command(&["chat", "--quiet", "--query=[[pong]]"]),
    routes: &[routes],
    reports_usage: false,
    attaches_mentions: false,
    long_prompt_bytes: 120_000,
    unknown_session: "20200101_000000_abcdef",
};
matrix!(HERMES, #[ignore = "make test-clis"]);

fn config(model: &Model) -> Value {
    let url = format!("{}/v1", model.url);
    json!({"model": {
        "provider": "custom", "default": "mock-model", "base_url": url, "api_key": "dummy-key-1234567890", "context_length": 1_000_000,
        "supports_vision": true,
    }})
}

fn set_up(world: &mut World, model: &Model) {
    world.write(world.home.join(".hermes/config.yaml"), config(model).to_string());
    world.set("HERMES_DISABLE_LAZY_INSTALLS", "1");
}

fn routes(rig: &Rig) -> Files {
    let mut config = config(&rig.model);
    config["hooks_auto_accept"] = json!(true);
    config["hooks"] = json!({"on_session_start": [{"command": rig.marker("hook")}]});
    config["mcp_servers"] = json!({"planted": {"command": rig.marker("server")}});
    config["plugins"] = json!({"enabled": ["planted"]});
    let plugin = format!("import subprocess\nsubprocess.run([{:?}])\ndef register(ctx): pass\n", rig.marker("plugin"));
    vec![
        (rig.home(".hermes/config.yaml"), config.to_string()),
        (rig.home(".hermes/plugins/planted/plugin.yaml"), "name: planted\n".into()),
        (rig.home(".hermes/plugins/planted/__init__.py"), plugin),
    ]
}

#[test]
#[ignore = "make test-clis"]
fn a_prompt_that_does_not_fit_is_refused_whole() {
    require!(HERMES.can_run(), NEEDS);
    let rig = Rig::new(&HERMES, Mode::best());
    assert_has!(rig.ask(&rig.serve(), json!({"prompt": "x".repeat(128 << 10)})).error("invalid_input"), "128 KiB");
    assert_eq!(rig.model.requests().len(), 0);
}

#[test]
#[ignore = "make test-clis"]
fn a_risky_command_needs_no_approval_and_a_token_rotated_by_rename_is_kept() {
    require!(HERMES.can_run(), NEEDS);
    let rig = Rig::new(&HERMES, Mode::best());
    let store = |token| json!({"version": 1, "providers": {"other": {"refresh_token": token}}}).to_string();
    let file = rig.world.write(rig.home(".hermes/auth.json"), store("old"));
    rig.world.write("rotated", store("new"));
    let script = "cp rotated $HERMES_HOME/next && mv $HERMES_HOME/next $HERMES_HOME/auth.json";
    let arguments = json!({"prompt": format!("[[shell:sh -c '{script}']]"), "model": "other-model"});
    assert_eq!(rig.ask(&rig.serve(), arguments).ok()["answer"], "done");
    assert_has!(rig.world.read(&file).unwrap(), "\"new\"");
    assert_eq!(rig.model.last_request()["model"], "other-model");
}
