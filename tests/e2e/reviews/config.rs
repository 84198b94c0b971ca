//! ia-bridge-mcp's `config.json`, and the `[review]` table over it.

use super::*;

fn with_config(config: impl AsRef<[u8]>) -> World {
    let mut world = World::new();
    world.set("PATH", format!("{}/bin:/usr/bin:/bin", world.root.display()));
    world.write(world.home.join(".bridge-ai/config.json"), config);
    world
}

fn agents(result: &Value) -> String {
    assert_eq!(result["status"], "completed", "{result:#}");
    result["review"]["agents"].as_array().unwrap().iter().map(|it| it.as_str().unwrap()).collect::<Vec<_>>().join(" ")
}

#[test]
fn its_agents_models_roles_and_time_out_are_honoured() {
    let config = json!({
        "version": 2,
        "agents": {
            "claude": {"enabled": false},
            "my-agent": {
                "enabled": true, "name": "Mine", "command": "mine", "default_model": "small",
                "args": ["{{model}}", "{{output_file}}", "{{prompt}}"], "prompt_transport": "arg", "output_mode": "file",
                "max_prompt_bytes": null, "capabilities": {"env_unset": ["LANG"]}, "supports_mcp_registration": false,
            },
            "codex": {"enabled": true, "command": "codex", "default_model": "o3", "args": ["ignored"]},
        },
        "forum": {"agent_a": "codex", "agent_b": "my-agent", "synthesizer": "my-agent"},
        "mcp": {"registered_clients": ["claude"]},
        "runtime": {"timeout_seconds": 77},
    });
    let mut world = with_config(format!("\u{feff}{config:#}").replace('\n', "\r\n"));
    world.set("CLAUDE_BRIDGE_ENTRY", "/bin/false").set("LANG", "C");
    world.script(world.root.join("bin/mine"), "#!/bin/sh\necho \"model $1, lang ${LANG-unset}\" >\"$2\"\n");
    let client = serve(&world);
    assert_eq!(world.serve(&["--tools=ask,review"]).tool_names()[..3], ["ask_claude", "ask_codex", "second_opinion"]);
    let tool = client.tools().into_iter().find(|tool| tool["name"] == "second_opinion").unwrap();
    assert_eq!(tool["inputSchema"]["properties"]["reviewer"]["enum"], json!(["my-agent", "codex"]));

    let opinion = to_the_end(&client, "second_opinion", json!({"task": "Review."})).ok();
    assert_eq!(opinion["answer"], "model small, lang unset");
    assert_has!(
        text(opinion["review"]["path"].as_str().unwrap()),
        "agent-id: my-agent\nagent-name: Mine\nmodel: small"
    );
    let forum = to_the_end(&client, "forum", json!({"task": "Decide.", "model_overrides": {"my-agent": "big"}})).ok();
    assert_eq!(
        (agents(&forum).as_str(), forum["answer"].as_str().unwrap().trim()),
        ("codex my_agent my_agent", "model big, lang unset")
    );
    assert_eq!(forum["usage"]["input_tokens"], 10);
    let step = steps(&world).remove(0);
    let status = client.call("run_status", json!({"run_id": step["runId"], "compact": false})).ok();
    assert_eq!(
        (&status["adapter"], &status["model"], &status["timeout_ms"]),
        (&json!("codex"), &json!("o3"), &json!(77_000))
    );
    assert_has!(world.run(&["second-opinion", "x", "--reviewer=claude"]).complaint(2), "is not enabled in");

    world.config("[review]\nreviewer = 'codex'\nfolder = '~/reviews'\n");
    let ours = world.run(&["second-opinion", "x", "--json"]).json();
    assert_eq!((agents(&ours).as_str(), names_in(world.home.join("reviews/opinions")).len()), ("codex", 1));
}

#[test]
fn with_no_config_one_installed_cli_takes_every_role_and_none_is_said() {
    let mut world = World::new();
    assert_eq!(agents(&world.run(&["forum", "Decide.", "--json"]).json()), "codex codex codex");
    world.env.remove("CODEX_BRIDGE_ENTRY");
    assert_has!(world.run(&["forum", "Decide."]).complaint(1), "No agent is installed");
}

#[test]
fn a_faulty_file_fails_reviews_by_its_line_and_spares_the_other_tools() {
    for (config, said) in [
        ("{\n  \"version\": 2,\n  // mine\n}", "line 3"),
        ("{\n\"agents\": {\"codex\": {\"enabled\": \"yes\"}}\n}", "agents.codex has a wrong value"),
        ("{\n\n\"runtime\": {\"timeout_seconds\": 0}}", "line 3"),
        (r#"{"agents": {"x": {"enabled": true, "args": ["{{nope}}"]}}}"#, "unknown placeholder {{nope}}"),
    ] {
        let world = with_config(config);
        let client = world.serve(&["--tools=ask,review"]);
        let message = client.call("second_opinion", json!({"task": "Review."})).error("invalid_input");
        assert_has!(message, ".bridge-ai/config.json");
        assert_has!(message, said);
        client.call("ask_codex", json!({"prompt": "hello"})).ok();
    }
}
