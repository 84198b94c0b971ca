//! A server that starts in `/` with a bare PATH.

use super::{CODEX, CURSOR, DESKTOP, OURS, as_desktop, entry, machine, put, setup, text, toml_of};
use crate::support::{World, on_path};
use serde_json::json;
use std::path::Path;

/// codex, its interpreter, git and a build tool, each in a folder that only the shell's PATH leads to.
fn with_programs_off_the_beaten_path() -> World {
    let mut world = World::new();
    let folders = ["cli", "interpreter", "git", "tools", "unrelated"].map(|name| world.home.join("opt").join(name));
    let [cli, interpreter, git, tools, unrelated] = &folders;
    world.script(cli.join("codex"), "#!/usr/bin/env odd-node\n");
    world.script(
        interpreter.join("odd-node"),
        &format!("#!/bin/sh\nshift\nexec {} \"$@\"\n", world.standin().display()),
    );
    let real_git = on_path("git").unwrap();
    world
        .script(git.join("git"), &format!("#!/bin/sh\n[ \"$1\" = mine ] && echo my-git || exec {real_git:?} \"$@\"\n"));
    world.script(tools.join("cargo"), "#!/bin/sh\necho my-cargo\n");
    world.script(unrelated.join("game"), "#!/bin/sh\n");
    let planted = world.script("node_modules/.bin/npm", "#!/bin/sh\n");
    let path = [&[planted.parent().unwrap().into()], &folders[..], &["/usr/bin".into(), "/bin".into()]].concat();
    world.set("PATH", std::env::join_paths(path).unwrap()).env.remove("CODEX_BRIDGE_ENTRY");
    world
}

#[test]
fn the_recorded_folders_find_the_cli_its_interpreter_and_tools() {
    let world = with_programs_off_the_beaten_path();
    world.git_init();
    setup(&world, &["--clients=claude-desktop"]).ok();
    let recorded = text(&world, OURS);
    assert!(!recorded.contains("unrelated") && !recorded.contains("node_modules"), "{recorded}");

    let call = json!({"agent": "codex", "prompt": "$ pwd; git mine; cargo; touch new", "tier": "workspace-write", "wait_seconds": 110});
    let result = as_desktop(&world).call("ask", call.clone()).ok();
    assert_eq!(result["answer"], format!("{}\nmy-git\nmy-cargo", world.workspace.display()));
    assert_eq!(result["changed_files"], json!([{"path": "new", "change": "added"}]));

    // The host's own git is the recorded one too: with that broken, no private copy can be made.
    world.script(world.home.join("opt/git/git"), "#!/bin/sh\necho my-broken-git >&2\nexit 1\n");
    let isolated =
        json!({"agent": "codex", "prompt": "$ true", "tier": "workspace-write", "isolate": true, "wait_seconds": 110});
    assert_has!(as_desktop(&world).call("ask", isolated).text, "my-broken-git");

    put(&world, OURS, "");
    assert!(!as_desktop(&world).tool_names().contains(&"ask".into()));
}

#[test]
fn what_a_shell_puts_in_front_stands_over_the_recorded_folders() {
    let mut world = World::new();
    let [recorded, front] = ["recorded", "front"].map(|name| world.home.join(name));
    world.script(recorded.join("which-one"), "#!/bin/sh\necho recorded\n");
    world.script(front.join("which-one"), "#!/bin/sh\necho front\n");
    world.config("path = ['~/recorded', '/has:colon']");
    assert_eq!(world.answer("which-one"), "recorded");
    world.set("PATH", format!("{}:/usr/bin:/bin", front.display()));
    assert_eq!(world.answer("which-one"), "front");
}

#[test]
fn moved_folders_and_a_named_entry_reach_a_desktop_client_and_keys_do_not() {
    let mut world = World::new();
    let (state, codex) = (world.outside.join("state"), world.outside.join("codex"));
    world.set("XDG_STATE_HOME", &state).set("CODEX_HOME", &codex).set("OPENAI_API_KEY", "dummy");
    let said = setup(&world, &["--clients=claude-desktop"]).ok();
    assert_has!(said, "Claude Desktop does not see your shell's OPENAI_API_KEY");
    assert_eq!(entry(&world, DESKTOP)["env"], json!({"CODEX_HOME": codex, "XDG_STATE_HOME": state}));
    assert_eq!(toml_of(&world, OURS)["adapters"]["codex"]["entry"], json!(world.standin()));
    world.write(codex.join("config.toml"), "moved");
    let result = as_desktop(&world)
        .call("ask", json!({"agent": "codex", "prompt": "$ cat $CODEX_HOME/config.toml", "wait_seconds": 110}))
        .ok();
    assert_eq!(result["answer"], "moved");
    assert_has!(world.run(&["runs", "list"]).ok(), result["run_id"].as_str().unwrap());
}

#[test]
fn a_reference_that_the_client_left_unfilled_is_no_key() {
    let mut world = World::new();
    world.set("OPENAI_API_KEY", "${OPENAI_API_KEY}").set("OPENAI_ORGANIZATION", "mine");
    assert_eq!(world.answer("echo ${OPENAI_API_KEY-unset} $OPENAI_ORGANIZATION"), "unset mine");
}

#[test]
fn from_the_home_folder_a_desktop_client_gets_a_workspace_of_its_own() {
    let world = machine();
    let mut in_home = world.command(&["setup", "--non-interactive", "--clients=claude-desktop"]);
    assert_has!(world.finish(in_home.current_dir(&world.home), b"").ok(), "make the folder ~/bridge-workspace");
    let work =
        json!({"agent": "codex", "prompt": "$ echo kept > work", "tier": "workspace-write", "wait_seconds": 110});
    as_desktop(&world).call("ask", work).ok();

    setup(&world, &["--workspace", world.outside.to_str().unwrap()]).ok();
    assert_eq!(entry(&world, DESKTOP)["args"][3], json!(world.outside));
    world.run(&["uninstall"]).ok();
    assert_eq!(text(&world, "bridge-workspace/work"), "kept\n");
}

#[test]
fn nothing_in_the_project_is_run_or_recorded_even_from_a_folder_below_it() {
    let mut world = machine();
    world.write("src/a.txt", "");
    world.git_init();
    let (planted, marker) = (world.workspace.join(".venv/bin"), world.outside.join("ran"));
    world.script(planted.join("gemini"), &format!("#!/bin/sh\ntouch {}\n", marker.display()));
    std::os::unix::fs::symlink(world.binary(), planted.join("bridge-host")).unwrap();
    world.set("PATH", format!("{}:/usr/bin:/bin", planted.display()));
    let setup_in = |folder: &Path| {
        let mut command = world.command(&["setup", "-y", "--clients=gemini,cursor"]);
        world.finish(command.current_dir(folder), b"").ok();
    };
    setup_in(&world.workspace.join("src"));
    assert!(!marker.exists() && !text(&world, OURS).contains(".venv"));
    assert_eq!(entry(&world, CURSOR)["command"], json!(world.binary()));

    world.run(&["uninstall"]).ok();
    setup_in(&world.outside);
    assert!(marker.exists(), "from another folder it is an installation like any other");
}

#[test]
fn a_later_setup_keeps_the_config_file_and_gives_a_new_client_the_same_policy() {
    let world = machine();
    let config = put(&world, "mine/bridge.toml", "tools = ['ask']\n");
    setup(&world, &["--clients=cursor", "--config", config.to_str().unwrap(), "--max-tier=read-only"]).ok();
    let first = entry(&world, CURSOR);
    setup(&world, &["--clients=cursor,codex"]).ok();
    assert_eq!(entry(&world, CURSOR), first);
    assert_eq!(
        toml_of(&world, CODEX)["mcp_servers"]["bridge-host"]["args"],
        json!(["--config", config, "--max-tier", "read-only"])
    );
    assert!(!world.home.join(OURS).exists());
}
