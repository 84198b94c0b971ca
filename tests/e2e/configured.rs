//! Agents that the operator describes in `[agents.ID]`, driven by the template adapter.

use crate::support::*;
use serde_json::{Value, json};

/// A world with the agent `mine`, whose CLI is a shell script.
fn with_agent(script: &str, keys: &str) -> World {
    let world = World::new();
    let cli = world.script(world.root.join("cli/mine"), &format!("#!/bin/sh\n{script}\n"));
    world.config(&format!("[agents.mine]\nadapter = 'template'\ncommand = {cli:?}\n{keys}\n"));
    world
}

fn ask(world: &World, prompt: &str, flags: &[&str]) -> Value {
    world.finish(&mut world.command(&[&["ask", "mine", "--json"], flags].concat()), prompt.as_bytes()).json()
}

#[track_caller]
fn answer(world: &World, prompt: &str, flags: &[&str]) -> String {
    let result = ask(world, prompt, flags);
    assert_eq!(result["status"], "completed", "{result:#}");
    result["answer"].as_str().unwrap().into()
}

#[track_caller]
fn failure(result: &Value, kind: &str) -> String {
    assert_eq!(result["error"]["kind"], kind, "{result:#}");
    result["error"]["message"].as_str().unwrap().into()
}

const UNCONFINED: [&str; 2] = ["--tier=full-access", "--max-tier=full-access"];

#[test]
fn a_configured_agent_is_served_listed_examined_and_audited_under_its_own_name() {
    let world = with_agent("[ \"$1\" = --version ] && echo mine 2.0 || tr a-z A-Z", "description = 'My own CLI'");
    let client = world.serve(&["--tools=ask,runs,goals"]);
    let tools = client.tools();
    assert_has!(tools.iter().find(|tool| tool["name"] == "ask_mine").unwrap()["description"], "My own CLI");
    assert!(!client.tool_names().contains(&"ask_template".into()));
    assert_eq!(client.call("ask_mine", json!({"prompt": "hi", "wait_seconds": 100})).ok()["answer"], "HI");
    let goal = client.call("goal_create", json!({"objective": "shout"})).ok()["goal_id"].clone();
    let target = json!({"goal_id": goal, "target_name": "one", "adapter": "mine", "prompt": "go"});
    let run = client.call("goal_target_start", target).ok()["run_id"].clone();
    client.call("run_wait", json!({"run_ids": [run], "wait_seconds": 100})).ok();
    assert_has!(client.call("run_result", json!({"run_id": run})).ok()["answer"], "GO");

    let logs = world.state().join("logs").read_dir().unwrap();
    assert!(logs.flatten().any(|log| log.file_name().to_string_lossy().starts_with("mine-")));
    assert_eq!(world.serve(&["--adapter=mine", "--tools=ask"]).tool_names(), ["ask_mine"]);
    assert_eq!(world.serve(&["--adapter=codex", "--tools=ask"]).tool_names(), ["ask_codex"]);
    assert_has!(world.run(&["adapter", "list"]).ok(), "cli/mine");
    let clis = world.run(&["doctor", "--json"]).json()["clis"].as_array().unwrap().clone();
    assert_eq!(clis.iter().find(|cli| cli["name"] == "mine").unwrap()["version"], "mine 2.0");
    assert!(clis.iter().all(|cli| cli["name"] != "template"));
}

#[test]
fn a_generic_adapter_alone_says_what_to_do_instead() {
    let world = World::new();
    assert_has!(world.run(&["--adapter=template"]).complaint(2), "[agents.NAME] with adapter = \"template\"");
    assert_has!(world.run(&["ask", "template", "hi"]).complaint(2), "[agents.NAME]");
}

#[test]
fn placeholders_are_filled_once_and_a_prompt_never_reads_as_a_flag() {
    let keys = r#"args = ['{"a":{"b":1}}', '', '{{model}}', 'in={{cwd}}', '{{prompt}}']
                  default_model = 'small'"#;
    let mut world = with_agent("printf '<%s>' \"$@\"", keys);
    let prompt = "{{model}} {{cwd}} {workspace} $(id) 'é'";
    let expected = format!(r#"<{{"a":{{"b":1}}}}><><small><in={}><{prompt}>"#, world.workspace.display());
    assert_eq!(answer(&world, prompt, &[]), expected);
    assert_has!(answer(&world, "hi", &["--model=big"]), "<big>");
    assert_has!(failure(&ask(&world, "--help", &[]), "invalid_input"), "starts with `-`");
    world.set("MINE_BRIDGE_DEFAULT_MODEL", "medium");
    assert_has!(answer(&world, "hi", &[]), "<medium>");

    world.config("[agents.mine]\nadapter = 'template'\ncommand = 'printf'\nargs = ['--', '{{prompt}}']");
    assert_eq!(answer(&world, "--help", &[]), "--help");
}

#[test]
fn a_long_prompt_is_refused_and_never_cut() {
    let world = with_agent("touch started; cat", "max_prompt_bytes = 4");
    assert_has!(failure(&ask(&world, "12345", &[]), "invalid_input"), "max_prompt_bytes");
    assert_eq!(world.read("started"), None);
    assert_eq!(answer(&world, "1234", &[]), "1234");
}

#[test]
fn a_bad_exit_or_a_missing_output_file_is_a_failure() {
    let world = with_agent("OUT=$1; eval \"$(cat)\"", "args = ['{{output_file}}']\noutput_mode = 'file'");
    assert_eq!(answer(&world, "echo noise; echo pong > $OUT", &[]), "pong");
    assert_has!(failure(&ask(&world, "echo noise", &[]), "bad_output"), "no answer in its output file");
    assert_has!(failure(&ask(&world, "echo pong > $OUT; exit 3", &[]), "cli_failed"), "code 3");
    failure(&ask(&world, "echo 'Error: 401 Unauthorized' >&2; exit 1", &[]), "auth");
}

#[test]
fn the_entry_gives_the_agent_its_reach_and_no_more() {
    let mut world = World::new();
    world.config(
        "[agents.mine]\nadapter = 'template'\ncommand = 'sh'\ndefault_tier = 'read-only'\nread = '~/notes'\n\
         write = ['~/.mine']\nprotected = ['~/.mine/hooks']\nworkspace_protected = ['.mine']\n\
         pass_env = ['MINE_MODE']\nenv_unset = ['TZ']\nhosts = ['api.example.com']",
    );
    world.set("MINE_MODE", "on").set("OTHER", "x").set("TZ", "UTC").set("LANG", "C");
    for file in ["notes/a", "private", ".mine/hooks"] {
        world.write(world.home.join(file), "old");
    }
    world.write(".mine", "old");
    assert_eq!(answer(&world, "echo $MINE_MODE/$OTHER/$TZ/$LANG", &[]), "on///C");
    let script = "for it in 'cat ~/notes/a' 'cat ~/private' 'echo > ~/notes/b' 'echo > ~/.mine/state' 'echo > new'; do
                  (eval \"$it\") >/dev/null 2>&1 && printf y || printf n; done";
    assert_eq!(answer(&world, script, &[]), "ynnyn");
    assert_eq!(answer(&world, script, &["--tier=workspace-write"]), "ynnyy");
    assert_eq!(answer(&world, script, &UNCONFINED), "yyyyy");

    let plant = "printf new > ~/.mine/hooks; printf new > .mine; echo done";
    let planted = || [world.read(world.home.join(".mine/hooks")).unwrap(), world.read(".mine").unwrap()];
    answer(&world, plant, &["--tier=workspace-write"]);
    world.jailed("printf new > .mine");
    assert_eq!(planted(), ["old", "old"]);
    answer(&world, plant, &UNCONFINED);
    assert_eq!(planted(), ["new", "new"]);
    assert_eq!(world.run(&["policy", "mine", "--json"]).json()["hosts"][0]["host"], "api.example.com");
}

#[test]
fn a_writable_folder_cannot_undo_the_read_only_tier() {
    let world = with_agent("echo hi > made; echo done", "");
    let entry = world.read(world.home.join(".config/bridge-host/config.toml")).unwrap();
    world.config(&format!("{entry}write = {:?}", world.workspace));
    assert_has!(failure(&ask(&world, "hi", &["--tier=read-only"]), "denied"), "would not be read-only");
    assert_eq!(world.read("made"), None);
    answer(&world, "hi", &[]);
    assert!(world.read("made").is_some());
}

#[test]
fn a_wrong_entry_is_refused_by_name() {
    let world = World::new();
    for (entry, complaint) in [
        ("comand = 'x'", "agents.mine.comand is unknown"),
        ("output_mode = 'pipe'", "agents.mine.output_mode must be one of stdout, file"),
        ("args = ['{{promt}}']", "unknown placeholder {{promt}}"),
        ("read = '~'", "is the home folder"),
        ("read = '~/.ssh'", "secret store"),
        ("write = '~/.local/bin'", "runs code"),
        ("write = '~/.config/bridge-host'", "bridge-host's own"),
        ("write = '~/.mine/../.ssh'", "leaves its folder"),
        ("protected = '~/.mine/hooks'", "no `write` folder"),
        ("pass_env = 'LD_PRELOAD'", "LD_PRELOAD"),
        ("env_unset = 'BRIDGE_HOST_DEPTH'", "cannot be unset"),
        ("default_tier = 'full-access'", "cannot be full-access"),
    ] {
        world.config(&format!("[agents.mine]\nadapter = 'template'\ncommand = 'cat'\n{entry}"));
        assert_has!(world.run(&[]).complaint(2), complaint);
    }
    for (id, adapter, complaint) in [
        ("codex", "template", "a built-in adapter has that name"),
        ("My-CLI", "template", "is not a name"),
        ("mine", "codex", "name a generic adapter"),
        ("mine", "gone.wasm", "no built-in"),
    ] {
        world.config(&format!("[agents.{id}]\nadapter = '{adapter}'\ncommand = 'cat'"));
        assert_has!(world.run(&[]).complaint(2), complaint);
    }
}

#[test]
fn the_administrators_policy_bounds_a_configured_agent() {
    let world = with_agent("cat", "hosts = 'api.example.com'\npass_env = 'MINE_KEY'\nwrite = '~/.mine'");
    let under = |policy: &str| {
        let file = world.write(world.outside.join("policy.toml"), policy);
        ask(&world, "hi", &[&format!("--policy={}", file.display())])
    };
    let signers = world.write(world.outside.join("signers"), "");
    for policy in ["digests = []", "trust_built_ins = false", &format!("signers = {signers:?}")] {
        assert_has!(failure(&under(policy), "invalid_input"), "it can start any program");
    }
    for (policy, what) in
        [("hosts = []", "api.example.com"), ("pass_env = []", "MINE_KEY"), ("grant_roots = []", ".mine")]
    {
        assert_has!(failure(&under(policy), "denied"), what);
    }
    let digest = &world.run(&["adapter", "inspect", "template", "--json"]).json()["digest"];
    assert_eq!(under(&format!("digests = [{digest}]"))["answer"], "hi");
}
