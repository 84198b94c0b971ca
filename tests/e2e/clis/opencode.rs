//! The real opencode.

use super::rig::Files;
use super::{Cli, Model, NEEDS, Rig};
use crate::support::{Mode, World};
use serde_json::{Value, json};

pub const OPENCODE: Cli = Cli {
    name: "opencode",
    set_up,
    unconfined: |rig| rig.command(&["run", "--title=test"]),
    routes: &[routes],
    long_prompt_bytes: 300_000,
    unknown_session: "ses_d5312b963ffevd8nKFY0g84uHE",
    ..Cli::USUAL
};
matrix!(OPENCODE, #[ignore = "make test-clis"]);

pub fn config(model: &Model) -> Value {
    let options = json!({"baseURL": format!("{}/v1", model.url), "apiKey": "dummy-key-1234567890"});
    let modalities = json!({"input": ["text", "image"], "output": ["text"]});
    let models =
        json!({"mock-model": {"reasoning": true, "modalities": modalities}, "other-model": {"reasoning": true}});
    let mock = json!({"npm": "@ai-sdk/openai-compatible", "options": options, "models": models});
    json!({"model": "mock/mock-model", "provider": {"mock": mock}})
}

fn set_up(world: &mut World, model: &Model) {
    world.write(world.home.join(".config/opencode/opencode.json"), config(model).to_string());
    // As in a repository that opencode has seen. A test below has one that it has not.
    world.git_init();
    world.write(".git/opencode", "seen");
    // Outside the jail opencode installs a package before it loads a plugin, and would retry for over a minute.
    world.set("npm_config_fetch_retries", "0").set("OPENCODE_DISABLE_MODELS_FETCH", "1");
}

fn routes(rig: &Rig) -> Files {
    let server = |name: &str| json!({"mcp": {name: {"type": "local", "command": [rig.marker(name)]}}}).to_string();
    let plugin = |name| {
        let run =
            format!("import {{ execFileSync }} from 'node:child_process';\nexecFileSync({:?});", rig.marker(name));
        run + "\nexport default async () => ({});"
    };
    vec![
        (rig.home(".config/opencode/plugin/planted.js"), plugin("user-plugin")),
        (rig.home(".config/opencode/opencode.jsonc"), server("user-server")),
        (rig.home(".opencode/opencode.json"), server("install-server")),
        (".opencode/plugin/planted.js".into(), plugin("project-plugin")),
        (".git/opencode".into(), "planted".into()),
        ("opencode.json".into(), server("project-server")),
    ]
}

#[test]
#[ignore = "make test-clis"]
fn a_project_gives_instructions_but_its_settings_need_approval() {
    require!(OPENCODE.can_run(), NEEDS);
    let rig = Rig::new(&OPENCODE, Mode::best());
    rig.world.write("AGENTS.md", "Always say heron.");
    rig.world.write("opencode.json", json!({"model": "mock/other-model"}).to_string());
    let client = rig.serve();
    rig.ask(&client, json!({"prompt": "[[pong]]"})).ok();
    assert_eq!(rig.model.last_request()["model"], "mock-model");
    assert_has!(rig.model.log(), "Always say heron.");
    rig.ask(&client, json!({"prompt": "[[pong]]", "approve_project": true})).ok();
    assert_eq!(rig.model.last_request()["model"], "other-model");
}

#[test]
#[ignore = "make test-clis"]
fn what_it_would_ask_about_is_refused_unless_all_is_allowed() {
    require!(OPENCODE.can_run(), NEEDS);
    let rig = Rig::new(&OPENCODE, Mode::best());
    let (client, prompt) = (rig.serve(), "[[show:cat /etc/passwd]]");
    assert_has!(rig.ask(&client, json!({"prompt": prompt})).error("denied"), "dangerously_allow_all");
    let all = json!({"prompt": prompt, "dangerously_allow_all": true, "model": "mock/other-model", "effort": "high"});
    assert_has!(rig.ask(&client, all).ok()["answer"], "root:");
    let request = rig.model.last_request();
    assert_eq!((&request["model"], &request["params"]["reasoning_effort"]), (&json!("other-model"), &json!("high")));
}

#[test]
#[ignore = "make test-clis"]
fn a_rotated_token_is_kept_and_a_source_of_config_is_not() {
    require!(OPENCODE.can_run(), NEEDS);
    let rig = Rig::new(&OPENCODE, Mode::best());
    let (client, file) = (rig.serve(), rig.home(".local/share/opencode/auth.json"));
    let token = |refresh| json!({"other": {"type": "oauth", "refresh": refresh, "access": "a", "expires": 1}});
    rig.world.write(&file, token("old").to_string());
    let source = json!({rig.model.url.clone(): {"type": "wellknown", "key": "K", "token": "t"}});
    for content in [token("new"), source] {
        rig.world.script(
            "rewrite",
            &format!("#!/bin/sh\nprintf %s '{content}' > $XDG_DATA_HOME/opencode/auth.json && echo wrote"),
        );
        assert_has!(rig.ask(&client, json!({"prompt": "[[show:./rewrite]]"})).ok()["answer"], "wrote");
        let stored: Value = serde_json::from_str(&rig.world.read(&file).unwrap()).unwrap();
        assert_eq!(stored, token("new"), "{content}");
    }
}

#[test]
#[ignore = "make test-clis"]
fn it_works_in_a_new_repository_without_writing_an_id_there() {
    require!(OPENCODE.can_run() && Mode::floor().is_possible(), NEEDS);
    let rig = Rig::new(&OPENCODE, Mode::floor());
    std::fs::remove_file(rig.world.workspace.join(".git/opencode")).unwrap();
    assert_has!(rig.ask(&rig.serve(), json!({"prompt": "[[pong]]"})).ok()["refused"], ".git/opencode");
    assert_eq!(rig.world.read(".git/opencode"), None);
}
