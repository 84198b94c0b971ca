//! Real MCP clients: the official TypeScript SDK, and codex.

use super::codex::{CODEX, config};
use super::copilot::COPILOT;
use super::{NEEDS, Rig};
use crate::support::{Mode, Reply, eventually, repository, tools, until};
use serde_json::{Map, Value, json};

fn has_sdk() -> bool {
    tools().join("mcp-sdk/node_modules").is_dir()
}

/// Serves `arguments` to `tests/clients/sdk-client.mjs`, and returns what it saw.
fn through_the_sdk(rig: &Rig, arguments: &[&str], calls: &Value) -> Value {
    let world = &rig.world;
    let env: Map<_, _> = world.env.iter().map(|(name, value)| (name.clone(), json!(value.to_str()))).collect();
    let args: Vec<_> = arguments.iter().copied().chain(world.flags.iter().map(String::as_str)).collect();
    let script = json!({"command": world.binary(), "args": args, "env": env, "cwd": world.workspace, "calls": calls});
    let mut client = world.program(tools().join("node/bin/node"));
    client.arg(repository().join("tests/clients/sdk-client.mjs")).env("BRIDGE_TEST_TOOLS", tools());
    let output = world.finish(&mut client, script.to_string().as_bytes());
    assert!(!output.stderr.contains("sdk-client:"), "{output:#?}");
    output.json()
}

fn tool_names(seen: &Value) -> Vec<&str> {
    seen["tools"].as_array().unwrap().iter().map(|tool| tool["name"].as_str().unwrap()).collect()
}

#[test]
#[ignore = "make test-clis"]
fn a_signed_copilot_adapter_answers_the_typescript_sdk() {
    require!(COPILOT.can_run() && has_sdk(), NEEDS);
    let rig = Rig::new(&COPILOT, Mode::best());
    let (world, folder) = (&rig.world, rig.world.outside.display());
    let (adapter, trust) = (format!("{folder}/copilot.wasm"), format!("{folder}/allowed_signers"));
    world.run(&["adapter", "export", "copilot", "--output", &adapter]).ok();
    let sign = r#"ssh-keygen -q -t ed25519 -N '' -f key && ssh-keygen -Y sign -f key -n bridge-adapter copilot.wasm &&
        echo "me@example.com $(cat key.pub)" > allowed_signers"#;
    world.sh(&format!("cd {folder} && {sign}")).ok();

    let prompt = format!("[[show:echo hello > note.txt; cat {folder}/key]]");
    let call = json!({"prompt": prompt, "dangerously_allow_all": true, "wait_seconds": 110});
    let calls = json!([{"name": "ask_copilot", "arguments": call}]);
    let seen = through_the_sdk(&rig, &["--adapter", &adapter, "--trust", &trust], &calls);
    let reply = Reply::of(&seen["results"][0]["result"]);
    assert_eq!(reply.metadata("copilot")["exit_code"], 0);
    let result = reply.ok();
    assert_has!(result["confinement"]["layers"], "landlock");
    assert_eq!(world.read("note.txt").as_deref(), Some("hello\n"));
    assert_has!(result["answer"], format!("cat: {folder}/key: "));
    assert!(!rig.model.log().contains("PRIVATE KEY"));
    assert_has!(world.sh(&format!("cat {folder}/key")).ok(), "PRIVATE KEY");
    assert_has!(world.audit()[0], "me@example.com");
    world.run(&["audit", "verify"]).ok();
}

#[test]
fn the_typescript_sdk_lists_asks_hears_progress_and_cancels() {
    require!(CODEX.can_run() && has_sdk(), NEEDS);
    let rig = Rig::new(&CODEX, Mode::best());
    let calls = json!([
        {"name": "ask_codex", "arguments": {"prompt": "[[say:hello]]"}},
        {"name": "ask_codex", "arguments": {"prompt": "[[shell:sleep 600]] "}, "cancelOnProgress": "sleep 600"},
        {"name": "ask_codex", "arguments": {"prompt": "[[401]]"}},
    ]);
    let seen = through_the_sdk(&rig, &["--adapter", "codex", "--tools", "ask"], &calls);
    assert_eq!(tool_names(&seen), ["ask_codex"]);
    assert_eq!(Reply::of(&seen["results"][0]["result"]).ok()["answer"], "hello");
    assert_has!(seen["results"][1]["error"]["message"], "canceled");
    Reply::of(&seen["results"][2]["result"]).error("auth");

    let canceled = |line: &Value| line.to_string().contains("sleep 600");
    let line = eventually("the canceled run's audit line", || rig.world.audit().into_iter().find(canceled));
    assert_has!(line, r#""canceled""#);
    until("the run's processes to end", || rig.world.strays().is_empty());
}

#[test]
fn codex_works_as_a_client() {
    require!(CODEX.can_run(), NEEDS);
    let rig = Rig::new(&CODEX, Mode::best());
    let (world, sent) = (&rig.world, rig.world.outside.join("sent.jsonl"));
    let server = format!(
        "tee {} | CODEX_BRIDGE_ENTRY={} {} --adapter codex",
        sent.display(),
        world.standin().display(),
        world.binary().display()
    );
    let server = format!(
        "[mcp_servers.bridge]\ncommand = 'sh'\nargs = ['-c', '{server}']\nrequired = true\nstartup_timeout_sec = 100\n\
         default_tools_approval_mode = 'approve'\n"
    );
    world.write(rig.home(".codex/config.toml"), config(world, &rig.model.url) + &server);
    let prompt = br#"[[tool:ask_codex:{"prompt": "$ echo answer-$((6 * 7))"}]]"#;
    assert_eq!(world.finish(&mut (CODEX.unconfined)(&rig), prompt).ok(), "done");

    assert_has!(rig.model.last_request()["turns"], "answer-42");
    assert_has!(world.read(sent).unwrap().lines().next().unwrap(), "server/discover");
}
