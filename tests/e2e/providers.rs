//! What a run gets for the provider that its CLI is set up with, and what is named because it cannot be carried in.

use crate::support::{Mode, World};
use serde_json::{Value, json};

in_both_modes!(
    only_the_chosen_providers_key_and_host_enter,
    a_secret_store_is_named_before_the_run_and_its_setting_is_enough
);

const CONFIG: &str = "model_provider = 'corp'
[model_providers.corp]
base_url = 'https://llm.corp.test:8443/v1'
env_key = 'CORP_ACCESS'
env_http_headers = { X-Team = 'CORP_TEAM', X-Loader = 'LD_PRELOAD' }
[model_providers.other]
base_url = 'https://other.test'
env_key = 'OTHER_ACCESS'
";

fn with_codex_config(mode: Mode, config: &str) -> World {
    let mut world = World::in_mode(mode);
    world.write(world.home.join(".codex/config.toml"), config);
    world.set("CORP_ACCESS", "corp-value").set("CORP_TEAM", "blue").set("OTHER_ACCESS", "other-value");
    world
}

fn reach(world: &World, cli: &str) -> Value {
    world.run(&["policy", cli, "--json"]).json()
}

fn only_the_chosen_providers_key_and_host_enter(mode: Mode) {
    let world = with_codex_config(mode, &format!("\u{feff}{}", CONFIG.replace('\n', "\r\n")));
    let script = "echo $CORP_ACCESS $CORP_TEAM $OTHER_ACCESS; probe proxy 'CONNECT llm.corp.test:8443' | head -n 1; probe proxy 'CONNECT other.test:443' >/dev/null";
    let result = world.jailed(script);
    assert_has!(result["answer"], "corp-value blue\\nHTTP/1.1 502");
    assert_eq!(
        result["refused"],
        json!([{"kind": "host", "target": "other.test:443", "allow_with": "--allow-host other.test", "command": format!("bridge-host allow --host other.test --workspace {}", world.workspace.display())}])
    );
    let failed = world.ask("raw$ begin; echo bad key $CORP_ACCESS >&2; exit 1", &[]);
    assert_has!(failed["error"]["message"], "bad key [CORP_ACCESS]");
}

#[test]
fn the_administrators_ceiling_holds_and_is_named_before_the_run() {
    for (policy, named) in
        [("hosts = ['api.openai.com']", "--allow-host llm.corp.test:8443"), ("pass_env = []", "--pass-env CORP_ACCESS")]
    {
        let mut world = with_codex_config(Mode::best(), CONFIG);
        let result = world.flag(format!("--policy={}", world.write("../policy.toml", policy).display())).ask("x", &[]);
        assert_eq!((&result["error"]["kind"], &result["confinement"]), (&json!("denied"), &Value::Null), "{result:#}");
        assert_has!(result["error"]["message"], ".codex/config.toml");
        assert_has!(result["error"]["message"], format!("does not allow {named}"));
    }
}

#[test]
fn a_config_that_an_agent_could_have_written_widens_nothing() {
    let mut world = with_codex_config(Mode::best(), "");
    world.set("CODEX_HOME", world.write("home/config.toml", CONFIG).with_file_name(""));
    let reach = reach(&world, "codex");
    assert!(!reach.to_string().to_lowercase().contains("corp"));
    assert_has!(reach["warnings"], "lies where agents can write");
}

fn a_secret_store_is_named_before_the_run_and_its_setting_is_enough(mode: Mode) {
    let mut world = with_codex_config(mode, "model_provider = 'amazon-bedrock'");
    let aws = world.write(world.home.join(".aws/config"), "[profile work]\nregion = eu-north-1\n").with_file_name("");
    let refused = world.set("AWS_PROFILE", "work").ask("x", &[]);
    assert_eq!((&refused["error"]["kind"], &refused["confinement"]), (&json!("denied"), &Value::Null));
    assert_has!(refused["error"]["message"], format!("allow it with --allow-read {}/.aws.", world.home.display()));
    // A wider grant leaves the store hidden.
    assert_eq!(world.ask("x", &["--allow-read=~"])["error"], refused["error"]);
    world.flag(format!("--allow-read={}", aws.display()));
    assert_eq!(world.answer("echo $AWS_PROFILE; tail -n 1 ~/.aws/config"), "work\nregion = eu-north-1");
    assert_has!(reach(&world, "codex")["hosts"], "bedrock-mantle.eu-north-1.api.aws");
}

/// A CLI, variables, a file in the home folder with its content, and what the reach must then hold.
type Case = (&'static str, &'static str, (&'static str, &'static str), &'static [&'static str]);

#[rustfmt::skip]
const CASES: &[Case] = &[
    ("claude", "CLAUDE_CODE_USE_BEDROCK=TRUE AWS_REGION=eu-west-3 AWS_ACCESS_KEY_ID=a", ("", ""),
        &["bedrock-runtime.eu-west-3.amazonaws.com", "AWS_ACCESS_KEY_ID", "CLAUDE_CODE_USE_BEDROCK"]),
    ("claude", "CLAUDE_CODE_USE_VERTEX=1 ANTHROPIC_VERTEX_PROJECT_ID=p VERTEX_REGION_CLAUDE_X=asia-east1 GOOGLE_APPLICATION_CREDENTIALS=~/key.json", ("key.json", "{}"),
        &["us-east5-aiplatform.googleapis.com", "asia-east1-aiplatform", "oauth2.googleapis.com", "ANTHROPIC_VERTEX_PROJECT_ID", "/key.json"]),
    ("claude", "CLAUDE_CODE_USE_VERTEX=1 CLOUD_ML_REGION=eu", ("", ""), &["aiplatform.eu.rep.googleapis.com"]),
    ("claude", "", (".claude/settings.json", r#"{"env": {"CLAUDE_CODE_USE_FOUNDRY": 1, "ANTHROPIC_FOUNDRY_RESOURCE": "acme"}}"#),
        &["acme.services.ai.azure.com"]),
    ("claude", "", (".claude.json", r#"{"env": {"ANTHROPIC_BASE_URL": "https://gateway.test"}}"#), &["gateway.test:443"]),
    ("codex", "CODEX_CA_CERTIFICATE=~/ca.pem", ("ca.pem", ""), &["CODEX_CA_CERTIFICATE", "/ca.pem"]),
    ("codex", "SSL_CERT_DIR=/nowhere:~/certs DENO_CERT=x", ("certs/a.pem", ""), &["/certs\"", "DENO_CERT"]),
    ("codex", "", (".codex/config.toml", "model_provider = 'ollama'"), &["localhost:11434"]),
    ("codex", "OPENAI_BASE_URL=https://a.test", ("", ""), &["codex ignores OPENAI_BASE_URL"]),
    ("codex", "", (".codex/config.toml", CONFIG), &["names CORP_ACCESS, which is not set"]),
    ("codex", "", (".codex/config.toml", "= sk-broken"), &["config.toml cannot be read or parsed"]),
    ("copilot", "COPILOT_GH_HOST=https://acme.ghe.com", ("", ""), &["\"api.acme.ghe.com", "copilot-api.acme.ghe.com"]),
    ("copilot", "", (".copilot/config.json", "// a comment\n{\"lastLoggedInUser\": {\"host\": \"https://acme.ghe.com\"}}"), &["api.acme.ghe.com"]),
    ("copilot", "GH_TOKEN=gho_wide", ("", ""), &["allow it with --pass-env GH_TOKEN"]),
    ("gemini", "", (".gemini/.env", "export GOOGLE_GENAI_USE_VERTEXAI=true\nGOOGLE_CLOUD_LOCATION=\"europe-west4\""), &["europe-west4-aiplatform"]),
    ("hermes", "TEAM=x", (".hermes/config.yaml", "model: {provider: mine}\nproviders:\n  mine: {base_url: 'https://h.test', key_env: TEAM}"), &["h.test", "TEAM"]),
    ("opencode", "WHERE=o.test", (".config/opencode/opencode.jsonc", r#"{"provider": {"a": {"options": {"baseURL": "https://{env:WHERE}/v1"}},}}"#), &["o.test", "WHERE"]),
    ("pi", "HF_TOKEN=x", (".pi/agent/settings.json", r#"{"defaultProvider": "huggingface"}"#), &["router.huggingface.co", "HF_TOKEN"]),
    ("pi", "", (".pi/agent/settings.json", r#"{"defaultProvider": "rare"}"#), &["does not know pi's default provider"]),
    ("opencode", "TOGETHER_API_KEY=x", ("", ""), &["--pass-env TOGETHER_API_KEY"]),
    ("agy", "AGY_LLM_GATEWAY_URL=https://g.test", ("", ""), &["g.test", "AGY_LLM_GATEWAY_URL"]),
];

#[test]
fn each_way_of_choosing_a_provider_is_followed() {
    for (cli, variables, (file, content), expected) in CASES {
        let mut world = World::cold(Mode::best());
        let bare = reach(&world, cli).to_string();
        for (name, value) in variables.split_whitespace().filter_map(|pair| pair.split_once('=')) {
            world.set(name, value.replace('~', world.home.to_str().unwrap()));
        }
        if !file.is_empty() {
            world.write(world.home.join(file), content);
        }
        let found = reach(&world, cli).to_string();
        for part in *expected {
            assert!(found.contains(part) && !bare.contains(part), "{cli} {variables} {file}: {part} in {found}");
        }
        assert!(!found.contains("sk-broken"));
    }
}

#[test]
fn a_clouds_keys_stay_out_unless_the_cli_is_set_up_to_use_it() {
    let mut world = World::cold(Mode::best());
    world.set("AWS_SECRET_ACCESS_KEY", "x").set("HF_TOKEN", "x").set("AZURE_CLIENT_SECRET", "x").set("GH_TOKEN", "x");
    world.set("CLAUDE_CODE_USE_BEDROCK", "0").set("GOOGLE_APPLICATION_CREDENTIALS", "x");
    for cli in ["agy", "claude", "codex", "copilot", "gemini", "grok", "hermes", "opencode", "pi"] {
        let variables = reach(&world, cli)["variables"].to_string();
        assert!(
            ["AWS_", "HF_", "AZURE_", "GH_", "GOOGLE_"].iter().all(|it| !variables.contains(it)),
            "{cli}: {variables}"
        );
    }
}

#[test]
fn a_calls_model_brings_in_no_clouds_keys() {
    let mut world = World::cold(Mode::best());
    let pi = world.script(world.root.join("bin/pi"), "#!/bin/sh\necho \"key=$AWS_SECRET_ACCESS_KEY.\" >&2; exit 1\n");
    world
        .set("PI_BRIDGE_ENTRY", pi)
        .set("AWS_ACCESS_KEY_ID", "a")
        .set("AWS_SECRET_ACCESS_KEY", "b")
        .set("AWS_REGION", "c");
    let ask = || world.run(&["ask", "pi", "x", "--json", "--model=amazon-bedrock/m"]).json();
    let result = ask();
    assert_has!(result["error"]["message"], "key=.");
    assert_has!(result["warnings"], "--pass-env AWS_SECRET_ACCESS_KEY");
    world.write(world.home.join(".pi/agent/settings.json"), r#"{"defaultProvider": "amazon-bedrock"}"#);
    assert_has!(ask()["error"]["message"], "key=b.");
}

#[test]
fn only_the_setting_that_wins_counts() {
    let mut world = World::cold(Mode::best());
    world.write(world.home.join(".aws/config"), "");
    world.write(world.home.join(".config/gcloud/application_default_credentials.json"), "{}");
    let recent = json!({"recent": [{"providerID": "anthropic"}, {"providerID": "amazon-bedrock"}]});
    world.write(world.home.join(".local/state/opencode/model.json"), recent.to_string());
    world.write(world.home.join(".codex/config.toml"), "model_provider = 'amazon-bedrock'");
    world.write(world.home.join(".codex/managed_config.toml"), "model_provider = 'openai'");
    world
        .set("CLAUDE_CODE_USE_VERTEX", "1")
        .set("CLAUDE_CODE_USE_BEDROCK", "1")
        .set("CLAUDE_CODE_SKIP_BEDROCK_AUTH", "1");
    ["opencode", "codex", "claude"].iter().for_each(|cli| assert_eq!(reach(&world, cli)["warnings"], json!([])));
}

#[test]
fn grok_does_not_send_its_own_key_where_anothers_is_missing() {
    let mut world = World::cold(Mode::best());
    let config = "models.default = 'm'\n[model.m]\nbase_url = 'https://third.test'\nenv_key = ['ONE', 'OTHER']";
    world.write(world.home.join(".grok/config.toml"), config);
    assert_has!(world.set("XAI_API_KEY", "x").run(&["policy", "grok"]).complaint(1), "env_key names is not set");
    assert_has!(reach(world.set("OTHER", "x"), "grok")["variables"], "OTHER");
}
