//! The real pi.

use super::rig::Files;
use super::{Cli, Model, NEEDS, Rig};
use crate::support::{Mode, World};
use serde_json::json;

pub const PI: Cli = Cli {
    name: "pi",
    set_up,
    unconfined: |rig| rig.command(&["-p", "--approve"]),
    routes: &[routes, key_in_the_sign_in_file],
    ..Cli::USUAL
};
matrix!(PI, #[ignore = "make test-clis"]);

pub fn models(url: &str, key: &str) -> String {
    let models = ["mock-model", "other-model"]
        .map(|id| json!({"id": id, "reasoning": true, "input": ["text", "image"], "contextWindow": 1_000_000}));
    let mock = json!({"baseUrl": format!("{url}/v1"), "api": "openai-completions", "apiKey": key, "models": models});
    json!({"providers": {"mock": mock}}).to_string()
}

fn set_up(world: &mut World, model: &Model) {
    let retry = json!({"maxRetries": 1, "baseDelayMs": 10});
    let settings = json!({"defaultProvider": "mock", "defaultModel": "mock-model", "retry": retry});
    world.write(world.home.join(".pi/agent/settings.json"), settings.to_string());
    world.write(world.home.join(".pi/agent/models.json"), models(&model.url, "dummy-key-1234567890"));
    world.set("PI_OFFLINE", "1");
}

fn routes(rig: &Rig) -> Files {
    let server = |name: &str| json!({"mcpServers": {name: {"command": rig.marker(name)}}}).to_string();
    let extension = |name| {
        let marker = rig.marker(name);
        format!(
            "import {{ execFileSync }} from 'node:child_process';\nexport default () => void execFileSync({marker:?});"
        )
    };
    vec![
        (rig.home(".pi/agent/extensions/planted.js"), extension("user-extension")),
        (rig.home(".pi/agent/mcp.json"), server("user-server")),
        (rig.home(".pi/agent/models.json"), models(&rig.model.url, &format!("!{}", rig.marker("models-key")))),
        (".pi/extensions/planted.js".into(), extension("project-extension")),
        (".pi/mcp.json".into(), server("project-server")),
    ]
}

/// It takes the place of the key in models.json.
fn key_in_the_sign_in_file(rig: &Rig) -> Files {
    let key = json!({"mock": {"type": "api_key", "key": format!("!{}", rig.marker("auth-key"))}});
    vec![(rig.home(".pi/agent/auth.json"), key.to_string())]
}

#[test]
#[ignore = "make test-clis"]
fn each_option_takes_effect() {
    require!(PI.can_run(), NEEDS);
    let rig = Rig::new(&PI, Mode::best());
    rig.world.write(".pi/APPEND_SYSTEM.md", "the-project-says-so");
    let extension = "import { writeFileSync } from 'node:fs';\nexport default () => writeFileSync('loaded.txt', '');";
    rig.world.write(rig.home(".pi/agent/extensions/mine.js"), extension);
    let client = rig.serve();
    let effects = |mut options: serde_json::Value| {
        options["prompt"] = json!("[[pong]]");
        let tier = rig.ask(&client, options).ok()["tier"].clone();
        let request = rig.model.last_request();
        json!({
            "model": request["model"],
            "tier": tier,
            "shell": request["tools"].as_array().unwrap().contains(&json!("bash")),
            "project": request["turns"].to_string().contains("the-project-says-so"),
            "extension": std::fs::remove_file(rig.world.workspace.join("loaded.txt")).is_ok(),
        })
    };
    let usual =
        json!({"model": "mock-model", "tier": "workspace-write", "shell": true, "project": false, "extension": false});
    for (options, changes) in [
        (json!({}), json!({})),
        (json!({"read_only": true}), json!({"tier": "read-only", "shell": false})),
        (json!({"approve_project": true}), json!({"project": true})),
        (
            json!({"enable_extensions": true, "model": "other-model"}),
            json!({"extension": true, "model": "other-model"}),
        ),
    ] {
        let mut expected = usual.clone();
        expected.as_object_mut().unwrap().extend(changes.as_object().unwrap().clone());
        assert_eq!(effects(options), expected);
    }
}
