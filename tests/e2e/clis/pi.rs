//! The real pi.

use super::rig::Files;
use super::{Cli, Model, Rig};
use crate::support::World;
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
    let models =
        ["mock-model", "other-model"].map(|id| json!({"id": id, "reasoning": true, "contextWindow": 1_000_000}));
    let mock = json!({"baseUrl": format!("{url}/v1"), "api": "openai-completions", "apiKey": key, "models": models});
    json!({"providers": {"mock": mock}}).to_string()
}

fn set_up(world: &mut World, model: &Model) {
    let retry = json!({"maxRetries": 1, "baseDelayMs": 10});
    let settings = json!({"defaultProvider": "mock", "defaultModel": "mock-model", "retry": retry});
    world.write(world.home.join(".pi/agent/settings.json"), settings.to_string());
    world.write(world.home.join(".pi/agent/models.json"), models(&model.url, "dummy"));
    world.set("PI_OFFLINE", "1").flag(format!("--allow-host={}", model.address));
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
