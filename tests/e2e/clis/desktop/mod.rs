//! `send_to_app` under X11, with the real xdotool and xclip and a real Chromium window.

mod ide;

use super::Rig;
use super::gemini::GEMINI;
use crate::desktop::as_claude::print;
use crate::desktop::{COMPAT, section};
use crate::support::{Mode, Reply, World, on_path, until};
use ide::{Ide, NEEDS, TITLE};
use serde_json::{Value, json};

const KEYS: [&str; 5] = ["ctrl+l", "ctrl+a", "Backspace", "ctrl+v", "Enter"];
const OTHER: &str = "b - other - Cursor";

fn repository() -> World {
    let world = World::new();
    world.write("a", "old\n");
    world.git_init();
    world
}

fn send(world: &World, prompt: &str, seconds: u32) -> Reply {
    world.serve(&COMPAT).call("send_to_app", json!({"prompt": prompt, "waitSeconds": seconds}))
}

fn copy(world: &World, printf: &str, kind: &str) {
    world.sh(&format!("printf '{printf}' | xclip -selection clipboard -t {kind} > /dev/null 2>&1")).ok();
    until("the copy", || world.sh("xclip -selection clipboard -o -t TARGETS").stdout.contains(kind));
}

/// Runs a script in place of the xdotool that presses Ctrl and `key`, so that no race decides its moment.
fn instead_of_key(world: &mut World, key: char, script: &str) {
    let (real, code) = (on_path("xdotool").unwrap(), u32::from(key));
    let wrapper = format!(
        "#!/bin/sh\nreal={}\ncase $* in *ctrl+{code:#x}) {script} ;; *) exec $real \"$@\" ;; esac\n",
        real.display()
    );
    let wrapper = world.script(world.root.join("wrapper/xdotool"), &wrapper);
    world.set("PATH", format!("{}:/usr/bin:/bin", wrapper.parent().unwrap().display()));
}

#[test]
#[ignore = "make test-clis"]
fn the_workspaces_window_gets_the_prompt_exactly_and_the_diff_comes_back() {
    require!(ide::can_run(), NEEDS);
    let mut world = repository();
    let mut ide = Ide::new(&mut world);
    ide.open(&world, OTHER);
    copy(&world, "the user’s own", "UTF8_STRING");
    ide.will("cat > a");
    let prompt = "Ändere „a“:\n\n\t- 日本語 🙂 $(id) `x` \\n \"quoted\"\n  last line\n";
    let reply = send(&world, prompt, 100);
    assert_eq!(ide.got(TITLE, "prompt"), [prompt]);
    assert!(reply.text.starts_with("✅ Cursor changed the workspace."), "{reply:#?}");
    assert_has!(reply.text, "-old\n+Ändere „a“:\n+\n+\t- 日本語 🙂");
    assert_eq!(world.sh("xclip -selection clipboard -o").ok(), "the user’s own");
    assert_eq!(ide.keys(&world, TITLE), KEYS);
    assert!(ide.got(TITLE, "edit").is_empty() && ide.keys(&world, OTHER).is_empty());

    let long = "0123456789 äöü 0123456789 0123456789 0123456789 0123456789 0123456789\n".repeat(3000);
    copy(&world, "\\211PNG", "image/png");
    world.sh(&format!("xdotool search --name '^{TITLE}$' windowminimize --sync")).ok();
    send(&world, &long, 100).ok();
    assert!(ide.got(TITLE, "prompt")[1] == long);
    assert_eq!(world.sh("xclip -selection clipboard -o -t image/png | od -An -tx1").ok(), " 89 50 4e 47");
}

#[test]
#[ignore = "make test-clis"]
fn an_ide_that_commits_changes_nothing_or_keeps_writing_is_told_apart() {
    require!(ide::can_run(), NEEDS);
    let mut world = repository();
    let ide = Ide::new(&mut world);
    ide.will("echo committed > a; git commit -qam 'by the IDE'");
    let text = send(&world, "Commit.", 100).text;
    assert_eq!(world.sh("git status --porcelain").ok(), "");
    assert_has!(text, "-old\n+committed");
    assert_has!(section(&text, "Recent Commits").unwrap().concat(), " by the IDE (");
    assert_ne!(world.sh("xclip -selection clipboard -o").code, Some(0), "the clipboard was empty");

    ide.will("");
    let reply = send(&world, "Only talk.", 1);
    assert_has!(reply.text, "**Diagnostic:**\n- Cursor is running and frontmost.");
    assert_eq!(reply.ok()["status"], "unchanged");

    // Each write is to a file that is dirty already, and they span many samples.
    ide.will("for n in $(seq 60); do echo line $n >> a; sleep 0.05; done");
    let reply = send(&world, "Write for a while.", 100);
    assert_has!(reply.text, "+line 59\n+line 60\n");
    assert_eq!(reply.ok()["status"], "settled");

    ide.will("while :; do echo more >> a; sleep 0.02; done");
    assert_eq!(send(&world, "Never stop.", 4).ok()["status"], "still_changing");
    assert_eq!(ide.got(TITLE, "prompt"), ["Commit.", "Only talk.", "Write for a while.", "Never stop."]);
}

#[test]
#[ignore = "make test-clis"]
fn an_ide_that_is_not_running_is_an_error_and_the_clipboard_is_left_alone() {
    require!(ide::can_run(), NEEDS);
    let mut world = repository();
    let _screen = Ide::screen(&mut world);
    copy(&world, "mine", "UTF8_STRING");
    assert_has!(send(&world, "hi", 1).error("cli_missing"), "Cursor is not running");
    assert_eq!(world.sh("xclip -selection clipboard -o").ok(), "mine");
    assert_has!(send(world.set("DISPLAY", "not a display"), "hi", 1).error("cli_failed"), "screen cannot be opened");
}

#[test]
#[ignore = "make test-clis"]
fn a_window_that_steals_the_focus_gets_no_key() {
    require!(ide::can_run(), NEEDS);
    let mut world = repository();
    let mut ide = Ide::new(&mut world);
    let thief = ide.open(&world, OTHER);
    copy(&world, "mine", "UTF8_STRING");
    instead_of_key(&mut world, 'a', &format!("$real \"$@\" && $real windowactivate --sync {thief}"));

    let message = send(&world, "hi", 100).error("interrupted");
    assert_has!(message, "Cursor lost the focus before Delete");
    assert_has!(message, "Nothing was sent.");
    assert!(ide.keys(&world, OTHER).is_empty());
    assert_eq!(ide.keys(&world, TITLE), KEYS[..2]);
    assert_eq!(world.sh("xclip -selection clipboard -o").ok(), "mine");
}

#[test]
#[ignore = "make test-clis"]
fn an_editor_is_not_emptied_and_a_paste_that_never_lands_is_not_sent() {
    require!(ide::can_run(), NEEDS);
    let mut world = repository();
    let ide = Ide::new(&mut world);
    let open = world.write("notes", "The user's open file");
    instead_of_key(&mut world, 'a', "$real \"$@\"; until xclip -selection primary -o; do sleep 0.05; done");
    let message = send(world.set("MCP_BRIDGE_SHORTCUT", "m"), "hi", 100).error("interrupted");
    assert_has!(message, "All of notes is selected");
    assert_eq!(ide.keys(&world, TITLE), ["ctrl+m", "ctrl+a"]);
    assert!(ide.got(TITLE, "edit").is_empty());

    std::fs::remove_file(open).unwrap();
    instead_of_key(&mut world, 'v', "true");
    assert_has!(send(world.set("MCP_BRIDGE_SHORTCUT", "l"), "hi", 100).error("cli_failed"), "did not take the paste");
    assert_eq!(ide.keys(&world, TITLE), KEYS[..3]);
}

/// The settings are those of `docs/paperclip.md`.
#[test]
#[ignore = "make test-clis"]
fn the_whole_chain_runs_from_as_claude_through_gemini_to_the_ide_and_back() {
    require!(ide::can_run() && GEMINI.can_run(), NEEDS);
    let mut rig = Rig::new(&GEMINI, Mode::best());
    let (file, trusted) = (rig.home(".gemini/settings.json"), rig.home(".gemini/trustedFolders.json"));
    let world = &mut rig.world;
    world.write("a", "old\n");
    world.git_init();
    let ide = Ide::new(world);
    ide.will("cat > a");
    let mut settings: Value = serde_json::from_str(&world.read(&file).unwrap()).unwrap();
    settings["mcpServers"] =
        json!({"mcp-bridge": {"command": world.binary(), "args": COMPAT, "env": {"MCP_BRIDGE_APP": "Cursor"}}});
    world.write(file, settings.to_string());
    world.write(trusted, json!({world.workspace.to_str().unwrap(): "TRUST_FOLDER"}).to_string());
    let flags = ["--pass-env", "DISPLAY", "--pass-env", "XAUTHORITY", "--dangerously-skip-permissions"];
    let prompt = r#"[[tool:send_to_app:{"prompt": "from the top\n", "waitSeconds": 100}]]"#;

    assert_eq!(print(world, "gemini", &flags, prompt).answer(), "no such tool", "a confined agent cannot leave");
    assert!(ide.got(TITLE, "key").is_empty());

    let printed = print(world.set("BRIDGE_HOST_TIER", "full-access"), "gemini", &flags, prompt);
    assert_eq!(printed.answer(), "done");
    assert_eq!(ide.got(TITLE, "prompt"), ["from the top\n"]);
    assert_has!(rig.model.last_request()["turns"], "+from the top");
    assert_has!(printed.blocks("tool_result")[0], "+from the top");
    assert_eq!(printed.result()["bridge_host"]["changed_files"], json!([{"path": "a", "change": "modified"}]));
    let events: Vec<_> = rig.world.audit().iter().map(|line| line["event"].clone()).collect();
    assert_eq!(events, ["send", "run", "run"]);
}
