//! Each real CLI uses the provider that its user has set it up with, given no setting of ours.

use super::{Cli, NEEDS, Rig, claude, codex, copilot, gemini, grok, hermes, opencode, pi};
use crate::support::Mode;
use serde_json::{Value, json};

const KEY: &str = "the-companys-own-key";

fn in_both_modes(cli: &'static Cli, check: impl Fn(&mut Rig)) {
    require!(cli.can_run(), NEEDS);
    for mode in [Mode::best(), Mode::floor()] {
        let mut rig = Rig::new(cli, mode);
        assert!(rig.world.flags.iter().all(|flag| !flag.starts_with("--allow") && !flag.starts_with("--pass")));
        check(&mut rig);
    }
}

#[track_caller]
fn answer(rig: &Rig, mut arguments: Value) -> Value {
    arguments["prompt"] = json!("[[pong]]");
    let result = rig.ask(&rig.serve(), arguments).ok();
    // There is no network here, so a side host cannot be reached.
    let mut warnings = result["warnings"].as_array().into_iter().flatten();
    assert!(
        result["answer"] == "pong" && warnings.all(|it| it.to_string().contains("could not be reached")),
        "{result:#}"
    );
    result
}

/// `edit` turns the CLI's config into one that takes its key from `COMPANY_ACCESS`.
fn takes_the_key_that_its_config_names(cli: &'static Cli, file: &str, edit: impl Fn(&str) -> String) {
    in_both_modes(cli, |rig| {
        rig.world.write(rig.home(file), edit(&rig.world.read(rig.home(file)).unwrap()));
        rig.world.set("COMPANY_ACCESS", KEY);
        answer(rig, json!({}));
        assert_has!(rig.model.log(), format!("Bearer {KEY}"));
    });
}

#[test]
fn codex_takes_the_key_that_its_config_names() {
    takes_the_key_that_its_config_names(&codex::CODEX, ".codex/config.toml", |it| {
        it.replace("OPENAI_API_KEY", "COMPANY_ACCESS")
    });
}

#[test]
#[ignore = "make test-clis"]
fn grok_takes_the_key_that_its_config_names() {
    takes_the_key_that_its_config_names(&grok::GROK, ".grok/config.toml", |it| {
        it.replace("XAI_API_KEY", "COMPANY_ACCESS")
    });
}

#[test]
#[ignore = "make test-clis"]
fn pi_takes_the_key_that_its_config_names() {
    takes_the_key_that_its_config_names(&pi::PI, ".pi/agent/models.json", |it| {
        it.replace("dummy-key-1234567890", "$COMPANY_ACCESS")
    });
}

#[test]
#[ignore = "make test-slow"]
fn slow_opencode_takes_the_key_that_its_config_names() {
    let file = ".config/opencode/opencode.json";
    takes_the_key_that_its_config_names(&opencode::OPENCODE, file, |it| {
        it.replace("dummy-key-1234567890", "{env:COMPANY_ACCESS}")
    });
}

#[test]
#[ignore = "make test-slow"]
fn slow_hermes_takes_the_key_that_its_config_names() {
    takes_the_key_that_its_config_names(&hermes::HERMES, ".hermes/config.yaml", |it| {
        it.replace("dummy-key-1234567890", "${COMPANY_ACCESS}")
    });
}

#[test]
#[ignore = "make test-clis"]
fn claude_follows_a_switch_in_the_shell_or_in_its_settings() {
    in_both_modes(&claude::CLAUDE, |rig| {
        let url = rig.model.url.clone();
        rig.world.set("ANTHROPIC_BASE_URL", "http://another-account.test");
        rig.world
            .set("CLAUDE_CODE_USE_FOUNDRY", "1")
            .set("ANTHROPIC_FOUNDRY_BASE_URL", &url)
            .set("ANTHROPIC_FOUNDRY_API_KEY", KEY);
        answer(rig, json!({}));
        let env = json!({"CLAUDE_CODE_USE_FOUNDRY": "", "CLAUDE_CODE_USE_MANTLE": "true", "ANTHROPIC_BEDROCK_MANTLE_BASE_URL": url});
        rig.world.write(rig.home(".claude/settings.json"), json!({"env": env}).to_string());
        rig.world.set("AWS_BEARER_TOKEN_BEDROCK", "of-bedrock").set("AWS_REGION", "eu-west-1");
        answer(rig, json!({}));
        assert_has!(rig.model.log(), "Bearer of-bedrock");
    });
}

/// The scripted model, as the upstream proxy, notes each host and forwards nothing.
fn asks_the_proxy_for(rig: &mut Rig, host: &str) {
    rig.world.flag(format!("--proxy={}", rig.model.url));
    let (client, wanted) = (rig.serve(), format!("CONNECT {host}:443"));
    let call = json!({"prompt": "[[pong]]", "wait_seconds": 0});
    let run = json!({"run_id": client.call(&format!("ask_{}", rig.cli.name), call).ok()["run_id"]});
    crate::support::until(&wanted, || rig.model.log().contains(&wanted));
    client.call("run_cancel", run).ok();
}

#[test]
#[ignore = "make test-clis"]
fn claude_reaches_bedrock_in_its_users_region() {
    in_both_modes(&claude::CLAUDE, |rig| {
        rig.world.set("CLAUDE_CODE_USE_BEDROCK", "1").set("AWS_REGION", "eu-central-1");
        rig.world.set("AWS_ACCESS_KEY_ID", "AKIAEXAMPLE").set("AWS_SECRET_ACCESS_KEY", KEY);
        asks_the_proxy_for(rig, "bedrock-runtime.eu-central-1.amazonaws.com");
    });
}

#[test]
#[ignore = "make test-slow"]
fn slow_copilot_reaches_its_enterprises_host() {
    in_both_modes(&copilot::COPILOT, |rig| {
        rig.world.env.retain(|name, _| !name.starts_with("COPILOT_"));
        rig.world.set("COPILOT_GITHUB_TOKEN", "gho_dummy").set("GH_HOST", "acme.ghe.com");
        asks_the_proxy_for(rig, "api.acme.ghe.com");
    });
}

#[test]
#[ignore = "make test-slow"]
fn slow_gemini_resumes_with_only_a_key_and_follows_the_switch_to_vertex() {
    in_both_modes(&gemini::GEMINI, |rig| {
        rig.world.write(
            rig.home(".gemini/settings.json"),
            json!({"privacy": {"usageStatisticsEnabled": false}}).to_string(),
        );
        let first = answer(rig, json!({}));
        answer(rig, json!({"session_id": first["session_id"]}));
        let url = rig.model.url.clone();
        rig.world
            .set("GOOGLE_GENAI_USE_VERTEXAI", "true")
            .set("GOOGLE_API_KEY", KEY)
            .set("GOOGLE_VERTEX_BASE_URL", url);
        answer(rig, json!({}));
        assert_has!(rig.model.last_request()["path"], "publishers/google");
    });
}
