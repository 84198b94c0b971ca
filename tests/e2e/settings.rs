//! Flags, variables and the config file, and what the operator is told when they are wrong.

use crate::support::World;
use serde_json::json;

#[test]
fn a_missing_cli_is_one_sentence_and_an_audit_line() {
    let mut world = World::new();
    world.env.remove("CODEX_BRIDGE_ENTRY");
    world.set("PATH", world.outside.clone());
    let reply = world.serve(&["--adapter=codex"]).call("ask_codex", json!({"prompt": "x"}));
    assert_eq!(reply.text.lines().count(), 1);
    assert_has!(reply.error("cli_missing"), "install it (npm install -g @openai/codex) or set CODEX_BRIDGE_ENTRY");
    assert_has!(world.audit()[0]["spawnError"], "no `codex` on PATH");
    assert!(!world.serve(&[]).tool_names().iter().any(|name| name.starts_with("ask_")));
    assert_has!(
        world.set("CODEX_BRIDGE_ENTRY", "/no/such").run(&["ask", "codex", "x"]).complaint(1),
        "is not at /no/such"
    );
}

#[test]
fn a_cli_that_cannot_start_is_one_line_with_the_systems_error() {
    let mut world = World::new();
    world.set("CODEX_BRIDGE_ENTRY", world.script(world.root.join("bin/broken"), "#!/no/such/interpreter\n"));
    let reply = world.serve(&[]).call("ask_codex", json!({"prompt": "x"}));
    assert_eq!(reply.text.lines().count(), 1);
    assert_has!(reply.error("cli_failed"), "No such file or directory");
    assert_has!(world.audit()[0]["spawnError"], "Cannot start");
}

#[test]
fn a_workspace_that_is_missing_or_unsafe_is_refused_with_the_fix() {
    let mut world = World::new();
    world.write(world.home.join(".ssh/key"), "");
    world.write(world.home.join(".local/state/x"), "");
    for (folder, reason) in [
        ("/no/such", "create it or correct --workspace"),
        ("/", "root of the file system"),
        ("~", "is the home folder"),
        ("..", "holds the home folder"),
        ("~/.ssh", "secret store"),
        ("~/.local/state", "bridge-host's own"),
        ("/usr", "system folder"),
        ("../bin/standin", "not a folder"),
    ] {
        assert_has!(world.run(&["--workspace", folder]).complaint(2), reason);
    }
    assert_has!(world.run(&["--workspace=.", "--log-dir=logs"]).complaint(2), "bridge-host's own");
    assert_has!(world.set("CODEX_BRIDGE_CWD", "/no/such").run(&[]).complaint(2), "correct CODEX_BRIDGE_CWD");
}

#[test]
fn started_in_an_unsafe_folder_the_server_still_starts_and_each_call_names_the_fix() {
    let world = World::new();
    let mut command = world.command(&[]);
    command.current_dir("/");
    let client = crate::support::Client::connect(command, false);
    assert_has!(client.call("ask_codex", json!({"prompt": "x"})).error("denied"), "--workspace DIR");
    assert_eq!(client.close(), Some(0));
}

#[test]
fn a_time_out_that_is_no_number_stops_the_start() {
    let mut world = World::new();
    for wrong in ["soon", "0", "-5", "1.5", "30s"] {
        let complaint = world.set("CODEX_BRIDGE_TIMEOUT_MS", wrong).run(&[]).complaint(2);
        assert_has!(complaint, format!("CODEX_BRIDGE_TIMEOUT_MS is `{wrong}`; set it to a positive whole number"));
    }
    assert_eq!(world.set("CODEX_BRIDGE_TIMEOUT_MS", "500").ask("$ sleep 600", &[])["timed_out"], true);
}

#[test]
fn flags_stand_over_variables_and_those_over_the_file() {
    let mut world = World::new();
    let [file, flag, variable] =
        ["file", "flag", "variable"].map(|name| world.write(world.root.join(name).join("here"), name));
    world.config(&format!("workspace = '{}'\nlog_dir = 'logs'\n", file.parent().unwrap().display()));
    assert_eq!(world.answer("cat here"), "file");
    assert!(world.home.join(".config/bridge-host/logs").is_dir());
    world.set("MCP_BRIDGE_LOG_DIR", world.outside.clone());
    assert_eq!(world.flag("--workspace=../flag").answer("cat here"), world.read(flag).unwrap());
    assert_eq!(world.audit().len(), 1);
    // An adapter's own folder is more specific than the server's.
    assert_eq!(
        world.set("CODEX_BRIDGE_CWD", variable.parent().unwrap()).flag("--log-dir=../logs").answer("cat here"),
        "variable"
    );
    assert_eq!(world.audit().len(), 1);
}

#[test]
fn lists_before_and_after_the_command_add_up() {
    let shown =
        World::new().run(&["--allow-host", "a.test", "policy", "codex", "--allow-host=b.test", "--json"]).json();
    ["a.test", "b.test"].iter().for_each(|host| assert_has!(shown["hosts"], host));
}

#[test]
fn a_config_is_read_as_editors_save_it_and_a_mistake_names_its_line() {
    let world = World::new();
    let text = "# mine\r\nversion = 1\r\nmax_tier = \"read-only\"\r\n";
    let utf16 = [0xfeff].into_iter().chain(text.encode_utf16()).flat_map(u16::to_le_bytes).collect();
    for bytes in [format!("\u{feff}{text}").into_bytes(), utf16] {
        world.write(world.config(""), bytes);
        assert_eq!(world.run(&["policy", "codex", "--json"]).json()["ceiling"], "read-only");
    }
    for (text, reason) in [
        ("\nmax_teir = 'read-only'", "line 2: unknown field `max_teir`"),
        ("max_tier = 'all'", "line 1: unknown variant `all`"),
        ("\n\nallow_host = ['https://a.test']", "line 3: `https://a.test` is not a host"),
        ("[limits]\nprompt = 1", "line 2: unknown field `prompt`"),
        ("[adapters.codx]\ntimeout_ms = 5", "[adapters.codx]"),
        ("[adapters.codex.config]\nspeed = 1", "adapters.codex.config.speed is unknown"),
        ("version = 2\nfrom_the_future = 1", "upgrade bridge-host"),
        ("max_tier = ", "line 1"),
    ] {
        world.config(text);
        assert_has!(world.run(&[]).complaint(2), reason);
    }
    assert_has!(world.run(&["--config=/no/such.toml"]).complaint(2), "does not exist");
}

#[test]
fn the_child_gets_only_the_variables_that_are_named() {
    let mut world = World::new();
    let pairs = [
        ("AWS_SECRET_ACCESS_KEY", "no"),
        ("NODE_OPTIONS", "no"),
        ("ALL_PROXY", "http://no.test"),
        ("OPENAI_API_KEY", "yes"),
        ("MINE", "yes"),
    ];
    for (name, value) in pairs {
        world.set(name, value);
    }
    let show = "$ echo $AWS_SECRET_ACCESS_KEY $NODE_OPTIONS $ALL_PROXY $CODEX_BRIDGE_ENTRY $OPENAI_API_KEY $MINE";
    for tier in ["--tier=read-only", "--tier=full-access"] {
        assert_eq!(world.ask(show, &[tier, "--max-tier=full-access", "--pass-env=MINE"])["answer"], "yes yes");
    }
    assert!(!world.run(&["--pass-env=KEY=hunter2"]).complaint(2).contains("hunter2"));
}

#[test]
fn an_unconfined_child_gets_the_parents_proxy_only_when_asked() {
    let mut world = World::new();
    world.set("HTTPS_PROXY", "http://proxy.test:3128").set("NO_PROXY", "inside.test").flag("--max-tier=full-access");
    let seen = |world: &World| world.ask("$ echo $HTTPS_PROXY $NO_PROXY", &["--tier=full-access"])["answer"].clone();
    assert_eq!(seen(&world), "inside.test");
    assert_eq!(seen(world.set("BRIDGE_BYPASS_PROXY", "false")), "http://proxy.test:3128/ inside.test");
    assert_has!(
        world.set("HTTPS_PROXY", "socks5://proxy.test:1080").run(&[]).complaint(2),
        "http://[user:password@]host:port"
    );
}
