//! `folder`: a run beneath the workspace.

use super::*;

in_both_modes!(a_run_works_in_its_folder_and_nowhere_else, a_folder_takes_no_protection_away);

fn ask(client: &Client, folder: &str, script: &str) -> Reply {
    client.call("ask_codex", json!({"prompt": format!("$ {script}"), "folder": folder, "tier": "workspace-write"}))
}

fn a_run_works_in_its_folder_and_nowhere_else(mode: Mode) {
    let world = World::in_mode(mode);
    world.write("packages/a/file", "");
    world.git_init();
    world.sh("git worktree add -q .claude/worktrees/topic; ln -s ../outside out; ln -s packages/a in").ok();
    let (client, package) = (world.serve(&[]), world.workspace.join("packages/a"));
    for named in ["packages/a", "in", "./packages/../packages/a/", package.to_str().unwrap()] {
        let reply = ask(&client, named, "touch ../beside 2>/dev/null; echo $$ > made; pwd");
        assert_eq!(reply.metadata("codex")["workspace"], json!(package));
        let result = reply.ok();
        assert_eq!((&result["answer"], &result["workspace"]), (&json!(package), &json!(package)));
    }
    assert!(world.read("packages/a/made").is_some() && world.read("packages/beside").is_none());
    let in_worktree = ask(&client, ".claude/worktrees/topic", "touch new; git status -sb").ok();
    assert_eq!((&in_worktree["answer"], changed(&in_worktree)), (&json!("## topic\n?? new"), vec!["added new".into()]));

    let resumed = json!({"prompt": "$ true", "session_id": in_worktree["session_id"]});
    assert_eq!(client.call("ask_codex", resumed.clone()).ok()["workspace"], in_worktree["workspace"]);
    client.call("ask_codex", merged(resumed, json!({"folder": "in"}))).error("denied");
    assert_eq!(client.call("ask_codex", json!({"prompt": "x"})).ok()["workspace"], json!(world.workspace));
    for leads_out in ["..", "../outside", "out", "packages/../../outside", "~", world.outside.to_str().unwrap()] {
        assert_has!(ask(&client, leads_out, "true").error("denied"), "leads out of the workspace");
    }
    for no_folder in ["nowhere", "packages/a/file"] {
        ask(&client, no_folder, "true").error("invalid_input");
    }

    apply(&world, &isolated(&world, "echo x > isolated", &["--folder=packages/a"]));
    assert_eq!(world.read("packages/a/isolated").as_deref(), Some("x\n"));
}

fn a_folder_takes_no_protection_away(mode: Mode) {
    let world = World::in_mode(mode);
    world.git_init();
    world.sh("mkdir -p .husky/sub app/.vscode .claude tools/hooks; git config core.hooksPath tools/hooks; ln -s tools/env .envrc").ok();
    let client = world.serve(&[]);
    for protected in [".git", ".git/hooks", ".husky", ".husky/sub", "tools/hooks"] {
        assert_has!(ask(&client, protected, "true").error("denied"), "is protected");
    }
    client.call("ask_codex", json!({"prompt": "x", "folder": ".husky", "tier": "read-only"})).ok();
    for (folder, name) in
        [("app/.vscode", "tasks.json"), (".claude", "settings.json"), ("tools", "hooks/pre-commit"), ("tools", "env")]
    {
        let result = ask(&client, folder, &format!("touch {name}; echo $$ > notes")).ok();
        assert_eq!(
            (world.read(format!("{folder}/{name}")), &result["refused"][0]["kind"]),
            (None, &json!("protected-path"))
        );
        assert!(world.read(format!("{folder}/notes")).is_some());
    }
    let planted = world.script("bin/codex", "#!/bin/sh\n");
    let mut server = world.command(&["--adapter=codex"]);
    server.env_remove("CODEX_BRIDGE_ENTRY").env("PATH", planted.with_file_name(""));
    ask(&Client::connect(server, false), "app", "true").error("cli_missing");
}
