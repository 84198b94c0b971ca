//! Who gets `send_to_app`, and what its settings must be.

use super::*;

fn send(world: &World) -> Reply {
    world.serve(&COMPAT).call("send_to_app", json!({"prompt": "hi"}))
}

#[test]
fn the_tool_is_there_only_on_the_operators_word_and_says_what_it_is() {
    let world = World::new();
    for sets in [&[][..], &["--tools=ask,runs,goals,workspace", "--max-tier=full-access"]] {
        assert!(!world.serve(sets).tool_names().contains(&"send_to_app".into()));
    }
    assert_eq!(world.serve(&["--tools=desktop"]).tool_names(), ["send_to_app"]);

    let client = world.serve(&COMPAT);
    assert_eq!(client.tool_names(), ["check_workspace_changes", "send_to_app"]);
    let [check, send] = &client.tools()[..] else { unreachable!() };
    let names = |tool: &Value| Vec::from_iter(tool["inputSchema"]["properties"].as_object().unwrap().keys().cloned());
    assert_eq!(names(check), ["workspacePath"]);
    assert_eq!(names(send), ["prompt", "workspacePath", "waitSeconds"]);
    assert_eq!(send["inputSchema"]["properties"]["waitSeconds"]["default"], 120);
    assert_has!(send["description"], "Antigravity runs outside bridge-host's jail");
    assert_eq!([&check["annotations"]["readOnlyHint"], &send["annotations"]["destructiveHint"]], [true, true]);
}

#[test]
fn the_administrator_can_forbid_it() {
    let world = World::new();
    for (rules, allowed) in [
        ("desktop = false", false),
        ("max_tier = 'workspace-write'", false),
        ("hosts = []", false),
        ("max_tier = 'workspace-write'\ndesktop = true", true),
        ("audit_prompts = false", true),
    ] {
        let policy = format!("--policy={}", world.write(world.outside.join("policy.toml"), rules).display());
        for serving in ["--tools=desktop", "--compat=mcp-bridge-go"] {
            if allowed {
                assert_has!(world.serve(&[&policy, serving]).tool_names().join(" "), "send_to_app");
            } else {
                assert_has!(world.run(&[&policy, serving]).complaint(2), "does not allow send_to_app");
            }
        }
        assert_eq!(world.serve(&[&policy, "--tools=workspace"]).tool_names(), ["check_workspace_changes"]);
    }
}

#[test]
fn a_bad_setting_stops_the_start_and_a_variable_stands_over_the_file() {
    for (name, value) in [
        ("MCP_BRIDGE_WORKSPACE", "missing"),
        ("MCP_BRIDGE_WORKSPACE", "~"),
        ("MCP_BRIDGE_APP", "-e"),
        ("MCP_BRIDGE_SHORTCUT", "l\" using {}"),
        ("MCP_BRIDGE_SHORTCUT", "hyper+l"),
    ] {
        assert_has!(World::new().set(name, value).run(&COMPAT).complaint(2), name);
    }
    let mut world = World::new();
    world.config("[desktop]\napp = 'Cursor'");
    assert_has!(world.serve(&COMPAT).tools()[1], "Cursor");
    assert_has!(world.set("MCP_BRIDGE_APP", "Windsurf").serve(&COMPAT).tools()[1], "Windsurf");
    world.config("[desktop]\nsample_ms = 0");
    assert_has!(world.run(&COMPAT).complaint(2), "line 2");
}

#[test]
fn started_in_the_home_folder_each_call_names_the_fix() {
    let world = World::new();
    let mut command = world.command(&COMPAT);
    command.current_dir(&world.home);
    let client = Client::connect(command, false);
    assert_has!(client.call("check_workspace_changes", json!({})).error("denied"), "--workspace");
    assert_has!(
        client.call("send_to_app", json!({"prompt": "hi", "workspacePath": "."})).error("denied"),
        "--workspace"
    );
}

#[test]
#[cfg(target_os = "linux")]
fn without_an_x11_screen_or_its_helpers_it_says_what_is_missing() {
    let mut world = World::new();
    // With no helper in reach, no screen can be touched. One in the workspace is an agent's.
    world.script("bin/xdotool", "#!/bin/sh\n");
    let planted = world.workspace.join("bin");
    assert_has!(send(world.set("PATH", planted)).error("cli_missing"), "DISPLAY is not set");
    assert_has!(send(world.set("DISPLAY", "none")).error("cli_missing"), "no `xdotool` on PATH; install the packages");
    assert_has!(send(world.set("WAYLAND_DISPLAY", "none")).error("cli_missing"), "This is a Wayland session");
    world.config("[desktop]\nbackend = 'x11'");
    assert_has!(send(&world).error("cli_missing"), "xdotool");
}

#[test]
fn no_helper_is_taken_from_a_folder_that_agents_write() {
    let mut mac = mac::Mac::new(World::new(), "");
    let (world, name) = (&mut mac.world, "pbcopy");
    let (planted, marker) = (world.workspace.join("bin"), world.outside.join("ran"));
    world.script(planted.join(name), &format!("#!/bin/sh\ntouch {}\n", marker.display()));
    let path = format!("{}:{}", planted.display(), world.env["PATH"].display());
    let other = world.outside.clone();
    world.set("PATH", path).set("MCP_BRIDGE_WORKSPACE", other);
    mac.send("Hello.", 0.0).ok();
    assert_eq!((mac.get("sent").as_str(), marker.exists()), ("Hello.", false));
    mac.world.sh(name).ok();
    assert!(marker.exists());
}
