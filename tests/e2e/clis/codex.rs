//! The real codex. Its tests run in `make test`.

use super::rig::Files;
use super::{Cli, Model, Rig};
use crate::support::World;

pub const CODEX: Cli = Cli {
    name: "codex",
    set_up,
    unconfined: |rig| rig.command(&["exec", "--skip-git-repo-check", "-"]),
    routes: &[routes],
    ..Cli::USUAL
};
matrix!(CODEX);

/// With analytics or plugins on, each start waits five seconds for hosts that it cannot reach.
pub fn config(world: &World, url: &str) -> String {
    let workspace = world.workspace.display();
    format!(
        r#"model = "mock-model"
model_provider = "mock"
analytics.enabled = false
features.plugins = false
projects."{workspace}".trust_level = "trusted"

[model_providers.mock]
name = "mock"
base_url = "{url}/v1"
env_key = "OPENAI_API_KEY"
wire_api = "responses"
stream_max_retries = 1
"#
    )
}

fn set_up(world: &mut World, model: &Model) {
    world.write(world.home.join(".codex/config.toml"), config(world, &model.url));
    world.set("OPENAI_API_KEY", "dummy").flag(format!("--allow-host={}", model.address));
}

fn routes(rig: &Rig) -> Files {
    let server = |name: &str| format!("[mcp_servers.{name}]\ncommand = {:?}\n", rig.marker(name));
    let user =
        format!("notify = [{:?}]\n{}{}", rig.marker("notify"), config(&rig.world, &rig.model.url), server("user"));
    vec![(rig.home(".codex/config.toml"), user), (".codex/config.toml".into(), server("project"))]
}
