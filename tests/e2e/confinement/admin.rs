//! The administrator's policy, which nothing can widen.

use super::{allow_with, with_etc};
use crate::support::{Mode, World, is_root, on_path};
use serde_json::json;

fn governed(policy: &str) -> World {
    let mut world = World::new();
    let file = world.write(world.root.join("admin/policy.toml"), policy.replace("ROOT", world.root.to_str().unwrap()));
    world.flag(format!("--policy={}", file.display()));
    world
}

#[test]
fn the_systems_policy_applies_unasked_and_a_second_one_cannot_widen_it() {
    require!(is_root(), "root, to lay the policy over /etc");
    with_etc(&[("bridge-host/policy.toml", "version = 1\nmax_tier = 'read-only'\n")], || {
        let mut world = governed("max_tier = 'full-access'");
        let result = world.flag("--max-tier=full-access").ask("x", &["--tier=workspace-write"]);
        assert_has!(result["error"]["message"], "/etc/bridge-host/policy.toml does not allow the tier workspace-write");
        assert_eq!(world.ask("x", &[])["status"], "completed");
        assert_has!(world.run(&["--allow-write=../outside"]).complaint(2), "does not allow --allow-write");
        assert_has!(world.run(&["--allow-unconfined"]).complaint(2), "does not allow --allow-unconfined");
    });
    with_etc(&[("bridge-host/policy.toml", "max_teir = 'read-only'\n")], || {
        assert_has!(World::new().run(&["ask", "codex", "x"]).complaint(2), "line 1: unknown field `max_teir`");
    });
}

#[test]
fn the_systems_defaults_lie_under_each_users_config() {
    require!(is_root(), "root, to lay the defaults over /etc");
    let defaults = "\u{feff}max_tier = 'read-only'\r\nallow_host = 'corp.test'\r\nallow_read = ['../corp']\r\n\
        [limits]\r\nprocesses = 500\r\ntmp_bytes = 7000000\r\n[adapters.codex]\r\nallow_host = ['llm.test']\r\n";
    with_etc(&[("bridge-host/config.toml", defaults), ("corp", "")], || {
        let world = World::new();
        let policy = || world.run(&["policy", "codex", "--json"]).json();
        let shown = || {
            ["/ceiling", "/limits/processes", "/limits/tmp_bytes"].map(|key| policy().pointer(key).cloned().unwrap())
        };
        assert_eq!(shown(), [json!("read-only"), json!(500), json!(7_000_000)]);
        world.config("max_tier = 'workspace-write'\nallow_host = ['mine.test']\nlimits.processes = 900");
        assert_eq!(shown(), [json!("workspace-write"), json!(900), json!(7_000_000)]);
        ["corp.test", "mine.test", "llm.test", "/etc/corp"].iter().for_each(|part| assert_has!(policy(), part));
    });
    with_etc(&[("bridge-host/config.toml", "\nmax_teir = 'read-only'\n")], || {
        let complaint = World::new().run(&["ask", "codex", "x"]).complaint(2);
        assert_has!(complaint, "/etc/bridge-host/config.toml: line 2: unknown field `max_teir`");
    });
}

#[test]
fn workspaces_and_grants_stay_within_the_roots() {
    let mut world = governed("workspace_roots = ['ROOT/ws']\npass_env = ['FINE']");
    world.sh("mkdir inner; ln -s ../outside link").ok();
    assert_eq!(world.ask("x", &["--workspace=inner", "--allow-read=.", "--pass-env=FINE"])["status"], "completed");
    for flag in
        ["--workspace=../outside", "--workspace=link", "--allow-read=link", "--allow-socket=../s", "--pass-env=OTHER"]
    {
        assert_has!(world.run(&[flag]).complaint(2), "does not allow");
    }
    // An unconfined run would keep to no root.
    assert_has!(
        world.ask("x", &["--max-tier=full-access", "--tier=full-access"])["error"]["message"],
        "does not allow the tier"
    );
    world.config("adapters.codex.allow_write = '../../../outside'");
    assert_has!(world.run(&[]).complaint(2), "does not allow --allow-write");
    world.config("");
    world.workspace = world.outside.clone();
    assert_has!(world.ask("x", &[])["error"]["message"], "does not allow the workspace");
}

#[test]
fn hosts_stay_within_the_list_whoever_names_them() {
    let mut world = governed("hosts = ['*.corp.test', 'auth.openai.com']");
    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let at = listener.local_addr().unwrap().to_string();
    world.set("OPENAI_BASE_URL", format!("http://{at}")).flag("--allow-host=ai.corp.test");
    let hosts = world.run(&["policy", "codex", "--json"]).json()["hosts"].clone();
    assert_eq!(
        Vec::from_iter(hosts.as_array().unwrap().iter().map(|it| &it["host"])),
        ["auth.openai.com", "ai.corp.test"]
    );
    let result = world.jailed(&format!("probe tcp {at}; probe proxy 'CONNECT {at}'"));
    assert!(
        result["answer"]
            .as_str()
            .is_some_and(|answer| answer.starts_with("denied") && answer.contains("403 Forbidden")),
        "{result}"
    );
    assert_has!(allow_with(&result, &at), "the administrator's hosts");
    for flag in ["--allow-host=other.test", "--allow-host=ai.corp.test:22", "--network=open"] {
        assert_has!(world.run(&[flag]).complaint(2), "does not allow");
    }
    world.flags.clear();
    assert_eq!(world.answer(&format!("probe tcp {at}")), "ok");
}

#[test]
fn only_listed_signers_and_digests_load() {
    require!(on_path("ssh-keygen").is_some(), "ssh-keygen");
    let world = governed("signers = 'signers'");
    let file = world.write("a.wasm", crate::signing::variant());
    world.sign(&file, &world.trusted_key(), "bridge-adapter");
    assert_has!(world.run(&["adapter", "verify", "a.wasm"]).complaint(1), "not trusted");
    world.write("../admin/signers", world.read(world.trust_file()).unwrap());
    world.run(&["adapter", "verify", "a.wasm"]).ok();

    let digest = |name| world.run(&["adapter", "inspect", name, "--json"]).json()["digest"].clone();
    world.write("../admin/policy.toml", format!("trust_built_ins = false\ndigests = [{}]", digest("codex")));
    for refused in ["a.wasm", "pi"] {
        assert_has!(world.run(&["adapter", "verify", refused]).complaint(1), "lists neither its digest nor a signer");
    }
    assert_eq!(world.ask("x", &[])["status"], "completed");
    assert_eq!(world.audit()[0]["adapter"]["signer"], "administrator's digest list");
}

#[test]
fn a_run_without_a_required_layer_does_not_start() {
    require!(Mode::best().is_possible(), "namespaces");
    let world = governed("required_layers = ['landlock', 'namespaces']\nmin_landlock_abi = 4");
    for (flag, reason) in
        [("--no-namespaces", "the namespaces layer is required"), ("--landlock-abi=3", "Landlock ABI 4")]
    {
        assert_has!(world.ask("$ touch ran", &["--tier=workspace-write", flag])["error"]["message"], reason);
    }
    assert_eq!(world.read("ran"), None);
    world.jailed("touch ran");
    assert!(world.read("ran").is_some());
}

#[test]
fn prompts_can_be_kept_out_of_the_log_and_the_log_in_one_place() {
    let mut world = governed("audit_prompts = false\nlog_dir = 'ROOT/logs'");
    world.set("MCP_BRIDGE_LOG_DIR", world.outside.clone());
    world.ask("raw$ begin; echo classified >&2; exit 1", &[]);
    world.serve(&[]).call("ask_codex", json!({"prompt": "classified", "tier": "full-access"})).error("denied");
    assert_eq!(world.audit().len(), 0);
    let lines = world.set("MCP_BRIDGE_LOG_DIR", world.root.join("logs")).audit();
    assert!(
        lines.len() == 2 && lines[0]["promptSha256"].is_string() && !json!(lines).to_string().contains("classified"),
        "{lines:#?}"
    );
}

#[test]
fn a_revocation_list_that_is_missing_stops_everything() {
    let world = governed("revoked = 'list'");
    assert_has!(world.run(&["ask", "codex", "x"]).complaint(2), "does not exist; create it or correct `revoked`");
    world.write(world.root.join("admin/list"), "");
    assert_eq!(world.ask("x", &[])["status"], "completed");
}
