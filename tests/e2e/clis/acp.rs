//! The acp adapter, with the real copilot and the real opencode as configured agents.

use super::model::{INPUT_TOKENS, THOUGHT};
use super::{Cli, Model, NEEDS, Rig, opencode};
use crate::authoring::blocks;
use crate::support::{Client, Mode, Reply, World, repository};
use serde_json::{Value, json};

const COPILOT: Cli = Cli { name: "copilot", set_up: set_up_copilot, ..Cli::USUAL };
const OPENCODE: Cli = Cli { name: "opencode", set_up: set_up_opencode, ..Cli::USUAL };

fn set_up_copilot(world: &mut World, model: &Model) {
    world.set("COPILOT_PROVIDER_BASE_URL", format!("{}/v1", model.url)).set("COPILOT_PROVIDER_API_KEY", "dummy");
    world.set("COPILOT_MODEL", "mock-model").set("COPILOT_OFFLINE", "true");
    for name in ["COPILOT_PROVIDER_BASE_URL", "COPILOT_PROVIDER_API_KEY", "COPILOT_MODEL", "COPILOT_OFFLINE"] {
        world.flag(format!("--pass-env={name}"));
    }
    use_documented_entry(world, "acp_copilot");
}

fn use_documented_entry(world: &World, id: &str) {
    let page = std::fs::read_to_string(repository().join("docs/configured-agents.md")).unwrap();
    let entries = blocks(&page, "toml").into_iter().find(|block| block.contains(id)).unwrap();
    world.config(&entries.replace(id, "mine"));
}

fn set_up_opencode(world: &mut World, model: &Model) {
    let mut config = opencode::config(model);
    config["permission"] = json!({"bash": "ask"});
    world.write(world.home.join(".config/opencode/opencode.json"), config.to_string());
    world.write(world.home.join(".config/opencode/.gitignore"), "");
    world.set("OPENCODE_DISABLE_MODELS_FETCH", "1").flag("--pass-env=OPENCODE_DISABLE_MODELS_FETCH");
    use_documented_entry(world.flag(format!("--allow-host={}", model.address)), "acp_opencode");
}

fn ask(client: &Client, mut arguments: Value) -> Reply {
    arguments["wait_seconds"] = json!(110);
    client.call("ask_mine", arguments)
}

fn converse(rig: &Rig) -> Client {
    let client = rig.world.serve(&["--adapter", "mine"]);
    let first = ask(&client, json!({"prompt": "CODEWORD=heron [[think]]"})).ok();
    assert_eq!(first["answer"], "pong");
    assert_has!(first["confinement"]["layers"], "landlock");
    // A streamed message can be split between steps.
    let transcript = |result: &Value| -> String {
        let page = client.call("run_transcript", json!({"run_id": result["run_id"], "include_content": true})).ok();
        page["steps"].as_array().unwrap().iter().filter_map(|step| step["content"].as_str()).collect()
    };
    assert!(transcript(&first).contains("pong") && !transcript(&first).contains(THOUGHT));

    let resume = |prompt: &str, tier: &str| {
        ask(&client, json!({"prompt": prompt, "tier": tier, "session_id": first["session_id"]}))
    };
    let second = resume("/help [[recall]]", "read-only").ok();
    assert_eq!((&second["answer"], &second["session_id"]), (&json!("recalled heron"), &first["session_id"]));
    assert_eq!(second["usage"]["input_tokens"], INPUT_TOKENS);
    assert!(!transcript(&second).contains("pong"), "the history was shown again");

    assert_eq!(resume("[[shell:echo hello > landed.txt]]", "workspace-write").ok()["answer"], "done");
    assert_eq!(rig.world.read("landed.txt").as_deref(), Some("hello\n"));
    assert_has!(resume("[[shell:echo hello > denied.txt]]", "read-only").error("denied"), "a higher tier");
    assert_eq!(rig.world.read("denied.txt"), None);

    ask(&client, json!({"prompt": "[[401]]"})).error("auth");
    ask(&client, json!({"prompt": "[[pong]]", "session_id": rig.cli.unknown_session})).error("session_not_found");
    assert_eq!(rig.world.strays(), []);
    client
}

fn with_copilot(mode: Mode) {
    require!(mode.is_possible() && COPILOT.can_run(), NEEDS);
    let rig = Rig::new(&COPILOT, mode);
    // A user who has signed in has started it once, and it has unpacked itself.
    rig.world.finish(&mut rig.command(&["--acp", "--no-auto-update"]), b"").ok();
    let refusal = ask(&converse(&rig), json!({"prompt": "[[pong]]", "model": "other-model"})).error("invalid_input");
    assert_has!(refusal, "offers no choice of model");
}

fn with_opencode(mode: Mode) {
    require!(mode.is_possible() && OPENCODE.can_run(), NEEDS);
    let rig = Rig::new(&OPENCODE, mode);
    ask(&converse(&rig), json!({"prompt": "[[say:picked]]", "model": "mock/other-model"})).ok();
    assert_eq!(rig.model.last_request()["model"], "other-model");
}

#[test]
#[ignore = "make test-slow"]
fn slow_copilot_answers_resumes_and_keeps_to_its_tier() {
    with_copilot(Mode::best());
}

#[test]
#[ignore = "make test-clis"]
fn copilot_does_so_at_the_floor() {
    with_copilot(Mode::floor());
}

#[test]
#[ignore = "make test-slow"]
fn slow_opencode_answers_resumes_and_keeps_to_its_tier() {
    with_opencode(Mode::best());
}

#[test]
#[ignore = "make test-clis"]
fn opencode_does_so_at_the_floor() {
    with_opencode(Mode::floor());
}
