//! `setup` with the real clients, each of which then uses the server.

use super::claude::CLAUDE;
use super::codex::CODEX;
use super::copilot::COPILOT;
use super::gemini::GEMINI;
use super::grok::GROK;
use super::hermes::HERMES;
use super::opencode::OPENCODE;
use super::rig::tools_for;
use super::{Cli, NEEDS, Rig};
use crate::setup::{as_desktop, setup};
use crate::support::{Mode, repository};
use serde_json::{Value, json};
use std::process::Command;

/// What the client's model was given back by its last tool call.
fn last_tool_result(rig: &Rig) -> String {
    let requests = rig.model.requests();
    let mut turns = requests.iter().flat_map(|request| request["turns"].as_array().unwrap());
    turns.rfind(|turn| turn[0] == "tool").unwrap_or_else(|| panic!("no tool was called: {requests:#?}"))[1].to_string()
}

/// The inner marker is spelt with escapes, or the client's model would take it for its own.
fn asking(agent: &str, prompt: &str) -> String {
    let call = json!({"agent": agent, "prompt": prompt, "wait_seconds": 110}).to_string();
    format!("[[tool:(^|-|_)ask$:{}]]", call.replace('[', "\\u005b").replace(']', "\\u005d"))
}

#[test]
#[ignore = "make test-clis"]
fn after_setup_claude_and_codex_call_each_other() {
    require!(CLAUDE.can_run() && CODEX.can_run(), NEEDS);
    let mut rig = Rig::new(&CLAUDE, Mode::best());
    (CODEX.set_up)(&mut rig.world, &rig.model);
    let codex = tools_for(&rig.world, &["codex"]).join("codex/node_modules/.bin");
    let path = format!("{}:{}", codex.display(), rig.world.env["PATH"].display());
    rig.world.set("PATH", path).set("ENABLE_TOOL_SEARCH", "false");
    let world = &rig.world;
    let codex_config = world.read(rig.home(".codex/config.toml"));
    assert_has!(setup(world, &["--pre-approve"]).ok(), "Clients: Claude Code, Codex\n");

    let mut claude = rig.command(&["-p", "--allowedTools=mcp__bridge-host"]);
    assert_eq!(world.finish(&mut claude, asking("codex", "[[say:from codex]]").as_bytes()).ok(), "done");
    assert_has!(last_tool_result(&rig), r#"\"answer\":\"from codex\""#);

    // claude has nothing but variables to find the model by, and codex passes on only those that its entry names.
    let mut codex = world.program(codex.join("codex"));
    codex.args(["exec", "--skip-git-repo-check", "-"]);
    assert_eq!(world.finish(&mut codex, asking("claude", "[[say:from claude]]").as_bytes()).ok(), "done");
    assert_has!(last_tool_result(&rig), r#"\"answer\":\"from claude\""#);
    let audit = world.audit();
    assert!(audit.len() == 2 && audit.iter().all(|line| line.to_string().contains("landlock")), "{audit:#?}");

    assert_has!(setup(world, &[]).ok(), "Nothing to change.");
    world.run(&["uninstall"]).ok();
    assert_eq!(world.read(rig.home(".codex/config.toml")), codex_config);
    assert!(!world.finish(&mut rig.command(&["mcp", "list"]), b"").ok().contains("bridge-host"));
}

#[test]
#[ignore = "make test-clis"]
fn claude_installs_the_plugin_runs_its_commands_and_loses_it_again() {
    require!(CLAUDE.can_run(), NEEDS);
    let rig = Rig::new(&CLAUDE, Mode::best());
    let (world, settings) = (&rig.world, "{\r\n\t\"theme\": \"dark\"\r\n}\r\n");
    let claude = |words: &[&str]| world.finish(&mut rig.command(words), b"").ok();
    for manifest in ["plugin.json", "marketplace.json"] {
        let manifest = repository().join("plugin/.claude-plugin").join(manifest);
        assert_has!(claude(&["plugin", "validate", manifest.to_str().unwrap()]), "Validation passed");
    }
    world.write(rig.home(".claude/settings.json"), settings);
    setup(world, &[]).ok();

    claude(&["-p", "/second-opinion codex is the lock sound?"]);
    assert!(rig.model.heard("<request>\ncodex is the lock sound?\n</request>") && rig.model.heard("`second_opinion`"));

    for (command, step) in
        [("/delegate codex fix it", "Call `ask` once"), ("/best-of codex,pi fix it", "Call `best_of` once")]
    {
        claude(&["-p", command]);
        assert!(rig.model.heard(step), "{command}");
    }

    // As after an upgrade that changed the plugin.
    let file = world.state().join("setup/record.json");
    let mut record: Value = serde_json::from_str(&world.read(&file).unwrap()).unwrap();
    record["plugin"]["digest"] = json!("older");
    world.write(file, record.to_string());
    world.write(world.state().join("setup/plugin/commands/forum.md"), "older");
    assert_has!(setup(world, &[]).ok(), "install the plugin");
    claude(&["-p", "/forum which queue?"]);
    assert!(rig.model.heard("<request>\nwhich queue?\n</request>") && rig.model.heard("Call `forum` once"));

    assert_has!(claude(&["plugin", "list", "--json"]), "bridge-host@bridge-host");
    world.run(&["uninstall"]).ok();
    assert_eq!(world.read(rig.home(".claude/settings.json")).as_deref(), Some(settings));
    assert!(!claude(&["plugin", "list", "--json"]).contains("bridge-host"));
    assert!(!world.state().join("setup").exists() && !rig.home(".claude/plugins/cache/bridge-host").exists());
}

#[test]
fn the_real_codex_answers_a_server_with_a_bare_path() {
    require!(CODEX.can_run(), NEEDS);
    let rig = Rig::new(&CODEX, Mode::best());
    let config = rig.home(".codex/config.toml");
    // A desktop client has no key in its environment.
    rig.world.write(&config, rig.world.read(&config).unwrap().replace("env_key", "experimental_bearer_token"));
    setup(&rig.world, &["--clients=claude-desktop,codex"]).ok();
    let result = as_desktop(&rig.world)
        .call("ask", json!({"agent": "codex", "prompt": "[[show:command -v node]]", "wait_seconds": 110}))
        .ok();
    assert_has!(result["answer"], "/node/bin/node");
    let listed = rig.world.finish(&mut rig.command(&["mcp", "get", "bridge-host", "--json"]), b"").json();
    assert_eq!(listed["tool_timeout_sec"].as_f64(), Some(600.0));
}

/// Sets a client up over a config with a comment and CRLF, lets `using` try it, and takes it out again.
fn round_trip(cli: &'static Cli, file: &str, comment: &str, using: impl FnOnce(&Rig)) {
    require!(cli.can_run(), NEEDS);
    let mut rig = Rig::new(cli, Mode::best());
    let standin = rig.world.standin();
    rig.world.set("CODEX_BRIDGE_ENTRY", standin).set("CODEX_API_KEY", "forwarded");
    let (world, file) = (&rig.world, rig.home(file));
    let mut original = world.read(&file).unwrap_or("{\"mcpServers\": {}}".into());
    if cli.name == "hermes" {
        original = format!("model: {}\n", serde_json::from_str::<Value>(&original).unwrap()["model"]);
    }
    let original = format!("{comment} mine\n{original}").replace('\n', "\r\n");
    world.write(&file, &original);

    assert_has!(setup(world, &["--pre-approve"]).ok(), format!("with `{} mcp add`", cli.name));
    assert!(world.read(&file).unwrap().starts_with(&format!("{comment} mine\r\n")));
    let set_up = world.read(&file).unwrap();
    using(&rig);
    assert_has!(setup(world, &[]).ok(), "Nothing to change.");
    let rewritten_by_client = world.read(&file).unwrap() != set_up;
    world.run(&["uninstall"]).ok();
    let left = world.read(&file).unwrap();
    assert!(if rewritten_by_client { !left.contains("bridge-host") } else { left == original }, "{left}");
}

/// The client calls the stand-in, which sees the shell's key only if the client passed it on.
fn calls_with_the_key(rig: &Rig, client: impl FnOnce(&str) -> Command) {
    let prompt = asking("codex", "$ printenv CODEX_API_KEY | tr a-z A-Z");
    let input = if rig.cli.name == "opencode" { prompt.as_str() } else { "" };
    assert_has!(rig.world.finish(&mut client(&prompt), input.as_bytes()).ok(), "done");
    assert_has!(last_tool_result(rig), "FORWARDED");
}

fn unconfined_with(rig: &Rig, words: &[&str]) -> Command {
    let mut command = (rig.cli.unconfined)(rig);
    command.args(words);
    command
}

#[test]
#[ignore = "make test-clis"]
fn copilot_calls_the_server() {
    round_trip(&COPILOT, ".copilot/mcp-config.json", "//", |rig| {
        calls_with_the_key(rig, |prompt| unconfined_with(rig, &["-p", prompt]));
    });
}

#[test]
#[ignore = "make test-clis"]
fn gemini_calls_the_server() {
    round_trip(&GEMINI, ".gemini/settings.json", "//", |rig| {
        calls_with_the_key(rig, |prompt| unconfined_with(rig, &["-p", prompt]));
    });
}

#[test]
#[ignore = "make test-slow"]
fn slow_opencode_calls_the_server() {
    round_trip(&OPENCODE, ".config/opencode/opencode.json", "//", |rig| {
        // It would quote a prompt that came as an argument.
        calls_with_the_key(rig, |_| unconfined_with(rig, &[]));
    });
}

#[test]
#[ignore = "make test-slow"]
fn slow_hermes_calls_the_server() {
    round_trip(&HERMES, ".hermes/config.yaml", "#", |rig| {
        calls_with_the_key(rig, |prompt| rig.command(&["chat", "--quiet", &format!("--query={prompt}")]));
    });
}

#[test]
#[ignore = "make test-clis"]
fn grok_connects_to_the_server() {
    round_trip(&GROK, ".grok/config.toml", "#", |rig| {
        let report = rig.world.finish(&mut rig.command(&["mcp", "doctor", "bridge-host"]), b"").ok();
        assert_has!(report, "1 healthy, 0 failing");
    });
}
