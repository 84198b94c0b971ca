//! The real codex. Its tests run in `make test`.

use super::rig::Files;
use super::{Cli, Model, NEEDS, Rig};
use crate::support::{Mode, World};
use serde_json::json;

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
    world.set("OPENAI_API_KEY", "dummy-key-1234567890");
}

fn routes(rig: &Rig) -> Files {
    let server = |name: &str| format!("[mcp_servers.{name}]\ncommand = {:?}\n", rig.marker(name));
    let user =
        format!("notify = [{:?}]\n{}{}", rig.marker("notify"), config(&rig.world, &rig.model.url), server("user"));
    vec![(rig.home(".codex/config.toml"), user), (".codex/config.toml".into(), server("project"))]
}

#[test]
fn model_and_sandbox_take_effect() {
    require!(CODEX.can_run(), NEEDS);
    let rig = Rig::new(&CODEX, Mode::best());
    let (client, prompt) = (rig.serve(), "[[show:echo hello > note.txt]]");
    let reply = rig.ask(&client, json!({"prompt": prompt, "model": "other-model"}));
    assert!(!reply.metadata("codex")["stderr"].to_string().contains("UNDICI"), "{reply:#?}");
    assert_eq!(reply.ok()["tier"], "read-only");
    assert_eq!((rig.world.read("note.txt"), &rig.model.last_request()["model"]), (None, &json!("other-model")));

    rig.ask(&client, json!({"prompt": prompt, "sandbox": "danger-full-access"})).error("denied");
    assert_eq!(rig.world.read("note.txt"), None);
    rig.ask(&client, json!({"prompt": prompt, "sandbox": "workspace-write"})).ok();
    assert_eq!(rig.world.read("note.txt").as_deref(), Some("hello\n"));
    assert_eq!(rig.model.last_request()["model"], "mock-model");
}

/// The jail keeps codex from making its alias for `apply_patch`, with which its models edit.
#[test]
fn patches_apply() {
    require!(CODEX.can_run(), NEEDS);
    let rig = Rig::new(&CODEX, Mode::best());
    let client = rig.serve();
    // A model from codex's catalogue gets other tools.
    for model in ["mock-model", "gpt-6.2-sol"] {
        let patch = format!("*** Begin Patch\n*** Add File: {model}.txt\n+hello\n*** End Patch");
        let prompt = format!("[[show:apply_patch <<'EOF'\n{patch}\nEOF]]");
        let result = rig.ask(&client, json!({"prompt": prompt, "model": model, "tier": "workspace-write"})).ok();
        assert_eq!(rig.world.read(format!("{model}.txt")).as_deref(), Some("hello\n"), "{result:#}");
    }
}

#[test]
fn a_refreshed_sign_in_is_kept() {
    require!(CODEX.can_run(), NEEDS);
    for mode in [Mode::best(), Mode { root: false, ..Mode::floor() }] {
        let mut rig = Rig::new(&CODEX, mode);
        let (world, url) = (&mut rig.world, &rig.model.url);
        let config = config(world, url).replace(r#"env_key = "OPENAI_API_KEY""#, "requires_openai_auth = true");
        world.write(world.home.join(".codex/config.toml"), format!("chatgpt_base_url = \"{url}\"\n{config}"));
        world.env.remove("OPENAI_API_KEY");
        world.set("CODEX_REFRESH_TOKEN_URL_OVERRIDE", format!("{url}/oauth/token"));
        world.flag("--pass-env=CODEX_REFRESH_TOKEN_URL_OVERRIDE");
        // The access token's claims are {"exp":1}.
        let tokens = json!({
            "id_token": "e30.e30.e30", "access_token": "e30.eyJleHAiOjF9.e30", "refresh_token": "first-refresh-token",
            "account_id": "dummy",
        });
        let sign_in = json!({"auth_mode": "chatgpt", "tokens": tokens, "last_refresh": "2020-01-01T00:00:00Z"});
        let file = world.write(world.home.join(".codex/auth.json"), sign_in.to_string());

        let client = rig.serve();
        for _ in 0..2 {
            let result = rig.ask(&client, json!({"prompt": "[[pong]]"})).ok();
            assert!(result["answer"] == "pong" && result["warnings"].is_null(), "{result:#}");
            assert_has!(rig.world.read(&file).unwrap(), "rotated-refresh-token");
        }
        assert_eq!(rig.model.log().matches("first-refresh-token").count(), 1);
    }
}

#[test]
fn the_user_and_a_run_resume_each_others_sessions_and_the_user_keeps_their_sandbox() {
    require!(CODEX.can_run(), NEEDS);
    let rig = Rig::new(&CODEX, Mode::floor());
    let exec = |more: &[&str], prompt: &str| {
        rig.world
            .finish(&mut rig.command(&[&["exec", "--skip-git-repo-check"], more, &["-"]].concat()), prompt.as_bytes())
    };
    let started = exec(&["--json"], "CODEWORD=heron").ok();
    let theirs =
        serde_json::from_str::<serde_json::Value>(started.lines().next().unwrap()).unwrap()["thread_id"].clone();
    let client = rig.serve();
    assert_eq!(
        rig.ask(&client, json!({"prompt": "[[recall]]", "session_id": theirs})).ok()["answer"],
        "recalled heron"
    );
    let ours = rig.ask(&client, json!({"prompt": "CODEWORD=egret"})).ok()["session_id"].clone();
    for (session, word) in [(theirs, "heron"), (ours, "egret")] {
        let output = exec(&["resume", session.as_str().unwrap()], "[[recall]]");
        assert!(output.stderr.contains("sandbox: ") && !output.stderr.contains("danger-full-access"), "{output:#?}");
        assert_eq!(output.ok(), format!("recalled {word}"));
    }
}

#[test]
fn the_checks_that_are_slow_with_other_clis_pass() {
    require!(CODEX.can_run(), NEEDS);
    super::matrix::conversation(&CODEX, Mode::best());
    super::matrix::extremes(&CODEX, Mode::floor());
    super::routes::check(&CODEX, Mode::floor());
}
