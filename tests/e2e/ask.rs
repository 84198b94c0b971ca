//! The `ask_*` tools and the `ask` command: schemas, prompts, tiers and the shape of results.

use crate::support::{Mode, World};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

const FOUR: [&str; 5] = ["--adapter=codex", "--adapter=copilot", "--adapter=pi", "--adapter=agy", "--tools=ask"];

fn keys(object: &Value) -> Vec<&str> {
    object.as_object().unwrap().keys().map(String::as_str).collect()
}

#[test]
fn any_prompt_text_arrives_intact() {
    let world = World::new();
    let client = world.serve(&[]);
    let megabyte = "0123456789 äö 語 🦀\n".repeat(50_000);
    let prompts = [
        "--version",
        "- item",
        "'a' \"b\" `c` $(d) \\",
        "\n one\r\n\ttwo \n",
        "Ελλη עברית 日本語 🦀",
        "nul\0\x1b[0m",
        "{prompt} {{x}}",
        &megabyte,
    ];
    for prompt in prompts {
        let expected = hex::encode(Sha256::digest(prompt));
        assert_eq!(client.call("ask_codex", json!({"prompt": prompt})).ok()["answer"], expected);
        assert_eq!(world.ask(prompt, &[])["answer"], expected);
        assert_eq!(world.audit().pop().unwrap()["prompt"], prompt);
    }
    assert_eq!(world.run(&["ask", "codex", "--", "--version"]).ok(), hex::encode(Sha256::digest("--version")));
    let too_long = client.call("ask_codex", json!({"prompt": "\n".repeat(4 << 20) + "x"}));
    assert_has!(too_long.error("invalid_input"), "limits.prompt_bytes");
}

#[test]
fn the_tools_have_flat_schemas_with_every_parameter_of_the_bridges_they_replace() {
    let tools = World::new().serve(&FOUR).tools();
    let further: [&[&str]; 4] = [
        &["sandbox"],
        &["effort", "max_ai_credits", "dangerously_allow_all"],
        &["read_only", "approve_project", "enable_extensions"],
        &["conversation_id", "effort", "sandbox", "dangerously_allow_all"],
    ];
    assert_eq!(
        Vec::from_iter(tools.iter().map(|tool| &tool["name"])),
        ["ask_codex", "ask_copilot", "ask_pi", "ask_agy"]
    );
    for (tool, further) in tools.iter().zip(further) {
        let schema = &tool["inputSchema"];
        for name in further.iter().chain(&["prompt", "model", "timeout_ms", "session_id", "tier"]) {
            assert!(schema["properties"][name]["type"].is_string(), "{name} in {tool:#}");
        }
        assert_eq!(keys(schema), ["type", "properties", "required", "additionalProperties"]);
        assert_eq!(tool["annotations"], json!({"readOnlyHint": false, "destructiveHint": true, "openWorldHint": true}));
    }
    assert_eq!(tools[3]["inputSchema"]["properties"]["dangerously_allow_all"]["default"], false);
    assert_eq!(World::new().serve(&["--max-tier=read-only"]).tools()[0]["annotations"]["readOnlyHint"], true);
}

#[test]
fn results_and_audit_lines_have_every_key_of_the_bridges_they_replace() {
    let mut world = World::new();
    let failing = world.script(
        world.root.join("bin/failing"),
        "#!/bin/sh\ncase $* in *--acp*) exit 0;; esac\necho broken >&2\nexit 1\n",
    );
    for name in ["CODEX", "COPILOT", "PI", "AGY"] {
        world.set(&format!("{name}_BRIDGE_ENTRY"), &failing);
    }
    let client = world.serve(&FOUR);
    for (name, mut arguments, metadata, audit) in [
        (
            "agy",
            json!({"sandbox": true, "dangerously_allow_all": false}),
            "conversation_id status exit_code timed_out num_turns tools_used usage stderr",
            "conversationId status toolCalls numTurns stderr",
        ),
        (
            "codex",
            json!({"sandbox": "read-only", "model": "m"}),
            "thread_id exit_code timed_out stderr usage",
            "threadId stderr",
        ),
        (
            "copilot",
            json!({"effort": "low", "dangerously_allow_all": true, "model": "m"}),
            "session_id exit_code timed_out error stderr usage quota_snapshots",
            "sessionId error stderr quotaSnapshots",
        ),
        (
            "pi",
            json!({"read_only": true, "approve_project": true, "model": "m"}),
            "session_id exit_code timed_out tools_used usage",
            "sessionId toolCalls",
        ),
    ] {
        arguments["prompt"] = "hello".into();
        let reply = client.call(&format!("ask_{name}"), arguments.clone());
        let shown = reply.metadata(name);
        assert!(keys(&shown).join(" ").starts_with(metadata), "{shown}");
        // The CLI named no session, so no id is made up.
        assert!(shown[keys(&shown)[0]].is_null() && reply.data["session_id"].is_null());
        assert_has!(reply.error("cli_failed"), "broken");
        let line = world.audit().pop().unwrap();
        for key in audit.split(' ').chain(["ts", "exitCode", "timedOut", "hadError", "usage", "durationMs"]) {
            assert!(line.get(key).is_some(), "{key} in {line}");
        }
        arguments.as_object().unwrap().iter().for_each(|(key, value)| assert_eq!(&line[key], value));
        assert!(line.get("enable_extensions").is_none());
    }
}

#[test]
fn agy_keeps_its_approvals_unless_told_otherwise() {
    let mut world = World::new();
    let script = r#"#!/bin/sh
printf '{"event":"result","result":{"conversation_id":"c1","status":"SUCCESS","response":"%s"}}\n' "$*""#;
    world.set("AGY_BRIDGE_ENTRY", world.script(world.root.join("bin/agy"), script));
    let client = world.serve(&["--adapter=agy", "--max-tier=full-access"]);
    let words = |arguments| client.call("ask_agy", arguments).ok()["answer"].to_string();
    let plain = words(json!({"prompt": "x", "conversation_id": "c1", "effort": "high", "timeout_ms": 100_000}));
    assert!(!plain.contains("--dangerously") && !plain.contains("--sandbox"), "{plain}");
    ["--conversation c1", "--effort high", "--print-timeout 95s"].iter().for_each(|word| assert_has!(plain, word));
    assert_has!(words(json!({"prompt": "x", "dangerously_allow_all": true})), "--dangerously-skip-permissions");
    assert_has!(words(json!({"prompt": "x", "tier": "full-access"})), "--sandbox");
}

#[test]
fn a_result_is_the_answer_then_one_line_of_metadata() {
    let world = World::new();
    let client = world.serve(&[]);
    let reply =
        client.call("ask_codex", json!({"prompt": "raw$ begin; say 'two\nlines'; end; yes é | head -c 9000 >&2"}));
    let metadata = reply.metadata("codex");
    assert!(reply.text.starts_with("two\nlines\n\n---\n"));
    assert_eq!(metadata["usage"], json!({"input_tokens": 5, "output_tokens": 2}));
    assert_eq!(metadata["stderr"], "é\n".repeat(1000) + "… [cut]");
    let result = reply.ok();
    assert_eq!((&result["session_id"], &result["tier"]), (&metadata["thread_id"], &json!("read-only")));
    assert_eq!(result["usage"]["input_tokens"], 5);
    assert!(
        client
            .call("ask_codex", json!({"prompt": "raw$ begin; end"}))
            .text
            .starts_with("[codex gave no text.]\n\n---\n")
    );
}

#[test]
fn bad_arguments_are_refused_by_name_and_audited() {
    let world = World::new();
    let client = world.serve(&[]);
    let cases = [
        (json!({}), "`prompt` is required"),
        (json!({"prompt": " \n"}), "`prompt` is required"),
        (json!({"prompt": 5}), "`prompt` must be a string"),
        (json!({"prompt": "x", "cwd": "/"}), "no argument `cwd`"),
        (json!({"prompt": "x", "timeout_ms": "soon"}), "`timeout_ms` must be a whole number"),
        (json!({"prompt": "x", "timeout_ms": 0}), "at least 1"),
        (json!({"prompt": "x", "sandbox": "off"}), "`sandbox` must be one of"),
        (json!({"prompt": "x", "sandbox": "read-only", "tier": "workspace-write"}), "give one"),
        (json!({"prompt": "x", "session_id": "--last"}), "not a session id"),
        (json!({"prompt": "x", "session_id": "../x"}), "not a session id"),
        (json!({"prompt": "x", "model": "--oss"}), "not a model's name"),
    ];
    for (arguments, reason) in &cases {
        assert_has!(client.call("ask_codex", arguments.clone()).error("invalid_input"), reason);
    }
    assert_eq!(world.audit().iter().filter(|line| line["spawnError"].is_string()).count(), cases.len());
    assert_has!(client.request("tools/call", json!({"name": "ask_nobody"})).unwrap_err(), "no tool `ask_nobody`");
    client.call("ask_codex", json!({"prompt": "x", "model": null, "session_id": "", "timeout_ms": 60000.0})).ok();
}

#[test]
fn a_tier_above_the_ceiling_is_refused_and_only_a_default_is_lowered() {
    let mut world = World::new();
    for arguments in
        [json!({"prompt": "x", "tier": "full-access"}), json!({"prompt": "x", "sandbox": "danger-full-access"})]
    {
        assert_has!(world.serve(&[]).call("ask_codex", arguments).error("denied"), "--max-tier full-access");
    }
    assert_eq!(world.run(&["policy", "pi", "--json"]).json()["tier"], "workspace-write");
    world.flag("--max-tier=read-only");
    assert_eq!(world.run(&["policy", "pi", "--json"]).json()["tier"], "read-only");
    assert_eq!(world.ask("x", &["--tier=workspace-write"])["error"]["kind"], "denied");
}

#[test]
fn a_session_stays_with_its_workspace() {
    let world = World::new();
    let session = format!("--session={}", world.ask("x", &[])["session_id"].as_str().unwrap());
    assert_has!(world.ask("$ echo $ARGS", &[&session])["answer"], "resume ");
    assert_has!(world.ask("x", &[&session, "--workspace=../outside"])["error"]["message"], "another workspace");
}

#[test]
fn the_command_line_strips_escapes_and_exits_by_outcome() {
    let world = World::new();
    assert_eq!(world.run(&["ask", "codex", r"$ printf '\033]0;title\007\033[31mred\033[0m'"]).ok(), "red");
    assert_eq!(world.run(&["ask", "codex", "raw$ exit 4"]).code, Some(1));
    assert_has!(world.run(&["ask", "codex", "x", "-o", "colour=red"]).complaint(2), "no argument `colour`");
    assert_eq!(
        world.run(&["ask", "codex", "x", "--json", "-o", "sandbox=workspace-write"]).json()["tier"],
        "workspace-write"
    );
}

#[test]
fn inside_a_jail_it_offers_nothing_and_at_full_access_it_nests_to_a_bounded_depth() {
    require!(Mode::best().is_possible(), "namespaces");
    let mut world = World::new();
    let binary = world.binary().display().to_string();
    // Even with its environment cleared, as some CLIs start their servers.
    let inner = world.answer(&format!("env -i HOME=$TMPDIR {binary} </dev/null"));
    assert_has!(inner, "inside another run's jail");
    assert_eq!(world.set("BRIDGE_HOST_CONFINED", "1").serve(&[]).tools(), Vec::<Value>::new());

    world.env.remove("BRIDGE_HOST_CONFINED");
    world.config("max_tier = 'full-access'\nmax_parallel = 9\npass_env = 'CODEX_BRIDGE_ENTRY'");
    world.write("again", format!("$ echo level >> levels; {binary} ask codex --tier=full-access < again"));
    assert_has!(world.ask(&world.read("again").unwrap(), &["--tier=full-access"])["answer"], "nested 3 runs deep");
    assert_eq!(world.read("levels").unwrap().lines().count(), 3);
}
