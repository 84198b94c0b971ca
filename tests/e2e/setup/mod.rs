//! `setup` and `uninstall` on a machine whose clients are only config files. `clis/setup.rs` has the real ones.

mod files;
mod paths;
mod undoing;

use crate::support::{Client, Mode, Output, World};
use serde_json::{Value, json};
use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

pub const TOOLS: &str = "agent,runs,goals,review,workspace";
const ALL: &str = "--clients=claude,claude-desktop,codex,copilot,gemini,cursor,opencode,grok,hermes";
const DESKTOP: &str = if cfg!(target_os = "macos") {
    "Library/Application Support/Claude/claude_desktop_config.json"
} else {
    ".config/Claude/claude_desktop_config.json"
};
const CURSOR: &str = ".cursor/mcp.json";
const CODEX: &str = ".codex/config.toml";
const OURS: &str = ".config/bridge-host/config.toml";
const RECORD: &str = ".local/state/bridge-host/setup/record.json";

fn machine() -> World {
    World::cold(Mode::best())
}

pub fn setup(world: &World, flags: &[&str]) -> Output {
    world.run(&[&["setup", "--non-interactive"], flags].concat())
}

fn put(world: &World, file: &str, content: impl AsRef<[u8]>) -> PathBuf {
    world.write(world.home.join(file), content)
}

#[track_caller]
fn text(world: &World, file: &str) -> String {
    world.read(world.home.join(file)).unwrap()
}

fn entry(world: &World, file: &str) -> Value {
    serde_json::from_str::<Value>(&text(world, file)).unwrap()["mcpServers"]["bridge-host"].clone()
}

fn toml_of(world: &World, file: &str) -> Value {
    toml::from_str(&text(world, file)).unwrap()
}

/// Every folder, file and link in the home folder, with its mode and content.
fn snapshot(world: &World) -> BTreeMap<PathBuf, String> {
    fn walk(path: &Path, found: &mut BTreeMap<PathBuf, String>) {
        let about = path.symlink_metadata().unwrap();
        let content = if about.is_file() { fs::read(path).unwrap().escape_ascii().to_string() } else { String::new() };
        found.insert(path.into(), format!("{:?} {:?} {content}", about.permissions(), path.read_link().ok()));
        if about.is_dir() {
            path.read_dir().unwrap().for_each(|entry| walk(&entry.unwrap().path(), found));
        }
    }
    let mut found = BTreeMap::new();
    walk(&world.home, &mut found);
    found
}

/// Starts the server as Claude Desktop does: in `/`, with a home, a bare PATH and the entry's own variables.
pub fn as_desktop(world: &World) -> Client {
    let entry = entry(world, DESKTOP);
    let mut command = world.program(entry["command"].as_str().unwrap());
    command.args(entry["args"].as_array().unwrap().iter().map(|word| word.as_str().unwrap()));
    command.current_dir("/").env_clear().env("HOME", &world.home).env("PATH", "/usr/bin:/bin");
    command.envs(entry["env"].as_object().into_iter().flatten().map(|(name, value)| (name, value.as_str().unwrap())));
    Client::connect(command, false)
}

#[test]
fn it_finds_the_clients_that_are_there_and_no_others() {
    let world = machine();
    put(&world, DESKTOP, "{}");
    put(&world, CODEX, "");
    fs::create_dir(world.home.join(".cursor")).unwrap();
    // agy keeps its files here, and is no Gemini.
    put(&world, ".gemini/antigravity-cli/settings.json", "{}");
    assert_has!(setup(&world, &[]).ok(), "Agents:  codex\nClients: Claude Desktop, Codex, Cursor\n");

    let desktop = json!({"command": world.binary(), "args": ["--tools", TOOLS, "--workspace", world.workspace]});
    assert_eq!(entry(&world, DESKTOP), desktop);
    assert_eq!(entry(&world, CURSOR)["args"], json!(["--tools", TOOLS, "--workspace", "${workspaceFolder}"]));
    let codex = &toml_of(&world, CODEX)["mcp_servers"]["bridge-host"];
    assert_eq!(codex["args"], json!(["--tools", TOOLS]));
    assert!(codex["tool_timeout_sec"].as_u64() > Some(60) && codex["default_tools_approval_mode"].is_null());
    assert!(!world.home.join(".gemini/settings.json").exists() && !world.home.join(".claude.json").exists());
    for name in ["second-opinion", "forum"] {
        assert_eq!(world.home.join(".local/bin").join(name).read_link().unwrap(), world.binary());
    }
}

#[test]
fn it_shows_the_changes_and_makes_them_only_on_a_yes() {
    let world = machine();
    put(&world, CURSOR, "{}");
    let before = snapshot(&world);
    let answering = |answer: &str| world.finish(&mut world.command(&["setup"]), answer.as_bytes());

    assert_has!(world.run(&["setup", "--dry-run"]).ok(), "Cursor: add bridge-host to ~/.cursor/mcp.json");
    assert_has!(answering("").complaint(2), "--non-interactive");
    for answer in ["\n", "n\n", "yikes\n"] {
        let declined = answering(answer);
        assert_eq!(declined.code, Some(1));
        assert_has!(declined.stdout, "Cursor: add bridge-host to ~/.cursor/mcp.json");
    }
    assert_eq!(snapshot(&world), before);
    answering("Y\r\n").ok();
    assert_eq!(entry(&world, CURSOR)["command"], json!(world.binary()));
}

#[test]
fn a_second_setup_changes_nothing_even_with_fewer_words() {
    let mut world = machine();
    world.set("OPENAI_API_KEY", "sk-not-to-be-written");
    let words = [ALL, "--agents=codex", "--forum-defaults=codex,codex,codex", "--max-tier=read-only", "--pre-approve"];
    setup(&world, &words).ok();
    let once = snapshot(&world);
    assert!(!format!("{once:?}").contains("not-to-be-written"));
    assert_has!(setup(&world, &words).ok(), "Nothing to change.");

    world.env.remove("OPENAI_API_KEY");
    let mut elsewhere = world.command(&["setup"]);
    assert_has!(world.finish(elsewhere.current_dir(&world.outside), b"").ok(), "Nothing to change.");
    assert_eq!(snapshot(&world), once);
}

#[test]
fn print_gives_each_clients_entry_and_changes_nothing() {
    let mut world = machine();
    world.set("OPENAI_API_KEY", "dummy");
    let before = snapshot(&world);
    let print = |client: &str| world.run(&["setup", "--print", client]);
    for client in ["claude", "claude-desktop", "copilot", "gemini", "cursor"] {
        assert_eq!(print(client).json()["mcpServers"]["bridge-host"]["command"], json!(world.binary()));
    }
    assert_eq!(print("opencode").json()["mcp"]["bridge-host"]["command"], json!([world.binary(), "--tools", TOOLS]));
    let [codex, grok] = ["codex", "grok"].map(|client| toml::from_str::<Value>(&print(client).ok()).unwrap());
    assert_eq!(codex["mcp_servers"]["bridge-host"]["env_vars"], json!(["OPENAI_API_KEY"]));
    assert_eq!(grok["mcp_servers"]["bridge-host"]["args"], json!(["--tools", TOOLS]));
    let hermes = &yaml_rust2::YamlLoader::load_from_str(&print("hermes").ok()).unwrap()[0];
    assert_eq!(hermes["mcp_servers"]["bridge-host"]["env"]["OPENAI_API_KEY"].as_str(), Some("${OPENAI_API_KEY}"));
    let unknown = print("emacs");
    assert_eq!(unknown.code, Some(2));
    assert_has!(unknown.stderr, "claude-desktop");
    assert_eq!(snapshot(&world), before);
}

#[test]
fn agents_and_forum_roles_are_checked_and_go_to_the_config() {
    let mut world = machine();
    let standin = world.standin();
    world.set("PI_BRIDGE_ENTRY", &standin).set("GROK_BRIDGE_ENTRY", &standin);
    let before = snapshot(&world);
    for (words, cause) in [
        (&["--agents=codex,cladue"][..], "cladue"),
        (&["--agents=codex,hermes"], "The hermes CLI is missing"),
        (&["--agents=,"], "names no agent"),
        (&["--forum-defaults=codex,pi"], "got 2"),
        (&["--agents=codex,pi", "--forum-defaults=codex,pi,grok"], "names grok"),
    ] {
        assert_has!(setup(&world, words).complaint(2), cause);
    }
    assert_eq!(snapshot(&world), before);

    setup(&world, &["--agents", "codex, pi", "--forum-defaults", "pi,codex,pi", "--clients=claude-desktop"]).ok();
    assert_eq!(toml_of(&world, OURS)["review"], json!({"agent_a": "pi", "agent_b": "codex", "synthesizer": "pi"}));
    setup(&world, &["--forum-defaults", "codex", "pi", "codex"]).ok();
    assert_eq!(toml_of(&world, OURS)["review"], json!({"agent_a": "codex", "agent_b": "pi", "synthesizer": "codex"}));
    let tools = as_desktop(&world).tool_names();
    assert!(tools.contains(&"run_wait".into()) && tools.contains(&"goal_create".into()));
    assert_eq!(as_desktop(&world).tools()[0]["inputSchema"]["properties"]["agent"]["enum"], json!(["codex", "pi"]));
}

#[test]
fn policy_flags_reach_the_server_and_outlast_a_later_setup() {
    let world = machine();
    setup(&world, &["--clients=claude-desktop", "--max-tier", "read-only", "--allow-read=../outside"]).ok();
    setup(&world, &["--allow-commits"]).ok();
    let outside = world.workspace.join("../outside");
    assert_has!(entry(&world, DESKTOP)["args"], format!(r#""--allow-commits","--allow-read",{outside:?}"#));
    let refused =
        as_desktop(&world).call("ask", json!({"agent": "codex", "prompt": "$ true", "tier": "workspace-write"}));
    assert!(refused.is_error);
    assert_has!(refused.text, "read-only");
}

#[test]
fn an_entry_from_an_earlier_setup_keeps_its_tools() {
    let (world, earlier) = (machine(), "ask,runs,goals,review,workspace");
    setup(&world, &["--clients=cursor"]).ok();
    for file in [world.home.join(CURSOR), world.state().join("setup/record.json")] {
        world.write(&file, world.read(&file).unwrap().replace(TOOLS, earlier));
    }
    setup(&world, &["--clients=cursor"]).ok();
    assert_eq!(entry(&world, CURSOR)["args"][1], earlier);
}

#[test]
fn a_flag_that_the_users_own_args_keep_out_is_not_reported_as_set() {
    let world = machine();
    setup(&world, &["--clients=cursor"]).ok();
    let edit = |more: &str| {
        put(&world, CURSOR, text(&world, CURSOR).replacen(r#""--tools""#, &format!(r#"{more}, "--tools""#), 1))
    };
    edit(r#""--allow-commits""#);
    assert_has!(setup(&world, &["--max-tier=read-only"]).stderr, "--max-tier=read-only cannot be set");
    edit(r#""--max-tier", "read-only""#);
    setup(&world, &["--max-tier=read-only"]).ok();
}

#[test]
fn the_configs_own_tools_and_workspace_hold() {
    let world = machine();
    world.config(&format!("tools = ['ask']\nworkspace = {:?}\n", world.outside));
    setup(&world, &["--clients=claude-desktop,cursor"]).ok();
    assert_eq!(entry(&world, CURSOR)["args"], json!(["--workspace", world.outside]));
    assert_eq!(as_desktop(&world).tool_names(), ["ask_codex"]);
}

#[test]
fn what_is_someone_elses_stays() {
    let world = machine();
    let own = r#"{"mcpServers": {"bridge-host": {"command": "bridge-host", "args": ["--max-tier", "read-only"]}}}"#;
    put(&world, CURSOR, own);
    put(&world, ".local/bin/forum", "theirs");
    std::os::unix::fs::symlink("gone", world.home.join(".local/bin/second-opinion")).unwrap();
    let before = snapshot(&world);
    let said = setup(&world, &[]).ok();
    assert_has!(said, "entry that setup did not make");
    assert_has!(said, "~/.local/bin/forum is someone else's");
    let after = snapshot(&world);
    assert!(before.iter().all(|(path, was)| after[path] == *was));
    world.run(&["uninstall"]).ok();
    assert_eq!(snapshot(&world), before);
}

#[test]
fn a_moved_binary_is_followed_and_the_users_additions_stay() {
    let mut world = machine();
    setup(&world, &[ALL]).ok();
    let edited = text(&world, CODEX).replace("tool_timeout_sec = 600", "tool_timeout_sec = 90 # mine");
    put(&world, CODEX, edited + "enabled = false\n");
    let moved = world.outside.join("bridge-host");
    fs::rename(world.binary(), &moved).unwrap();
    world.set("OPENAI_API_KEY", "dummy");

    let said = world.finish(world.program(&moved).args(["setup", "--non-interactive"]), b"").ok();
    assert_has!(said, "your own tool_timeout_sec");
    let codex = &toml_of(&world, CODEX)["mcp_servers"]["bridge-host"];
    assert_eq!((&codex["command"], &codex["env_vars"]), (&json!(moved), &json!(["OPENAI_API_KEY"])));
    assert_has!(text(&world, CODEX), "tool_timeout_sec = 90 # mine\nenabled = false\n");
    assert!(!format!("{:?}", snapshot(&world)).contains(world.binary().to_str().unwrap()));
    world.finish(world.program(&moved).arg("uninstall"), b"").ok();
    assert_eq!(snapshot(&world).len(), 1, "{:#?}", snapshot(&world));
}

#[test]
fn a_client_whose_command_fails_keeps_its_file_and_holds_up_no_other() {
    let world = machine();
    let (file, content) = (put(&world, ".grok/config.toml", ""), "# mine\r\n");
    fs::rename(&file, world.write(world.outside.join("real.toml"), "")).unwrap();
    std::os::unix::fs::symlink(world.write(world.outside.join("real.toml"), content), &file).unwrap();
    let wrecker =
        "#!/bin/sh\ncd ~/.grok && rm config.toml && echo [ > config.toml\necho blocked by policy >&2\nexit 3\n";
    world.script(world.home.join(".local/bin/grok"), wrecker);

    let output = setup(&world, &["--clients=cursor,grok,hermes"]);
    assert_has!(output.complaint(1), "`grok mcp add` failed (blocked by policy)");
    assert!(file.is_symlink());
    assert_eq!(text(&world, ".grok/config.toml"), content);
    assert_has!(text(&world, ".hermes/config.yaml"), "bridge-host:");
    assert!(!text(&world, RECORD).contains(".grok/config.toml"));
}
