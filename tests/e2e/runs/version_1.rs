//! What version 1 of the stored formats holds still opens. `tests/fixtures/v1` has files that it wrote.

use super::*;
use std::fs;
use std::os::unix::fs::PermissionsExt;

fn fixture(name: &str) -> String {
    fs::read_to_string(repository().join("tests/fixtures/v1").join(name)).unwrap()
}

/// A world with the stored state, in which commands start in the workspace `name`, and the id of that workspace's run.
fn stored(name: &str) -> (World, String) {
    stored_in(Mode::best(), name)
}

fn stored_in(mode: Mode, name: &str) -> (World, String) {
    let mut world = World::in_mode(mode);
    let set = if name == "linking" { "session" } else { "state" };
    let state: Value = serde_json::from_str(&fixture(&format!("{set}.json"))).unwrap();
    let moved = |text: &str| text.replace(state["root"].as_str().unwrap(), world.root.to_str().unwrap());
    for (path, entry) in state["files"].as_object().unwrap() {
        let path = world.root.join(path);
        if let Some(target) = entry["link"].as_str() {
            std::os::unix::fs::symlink(moved(target), path).unwrap();
            continue;
        }
        match (entry["text"].as_str(), entry["hex"].as_str()) {
            // Each line of an audit log holds the hash of the one before.
            (Some(text), _) if path.starts_with(world.state().join("logs")) => drop(world.write(&path, text)),
            (Some(text), _) => drop(world.write(&path, moved(text))),
            (_, Some(bytes)) => drop(world.write(&path, hex::decode(bytes).unwrap())),
            _ => fs::create_dir_all(&path).unwrap(),
        }
        fs::set_permissions(
            path,
            fs::Permissions::from_mode(u32::from_str_radix(entry["mode"].as_str().unwrap(), 8).unwrap()),
        )
        .unwrap();
    }
    rusqlite::Connection::open(world.state().join("state.db"))
        .unwrap()
        .execute_batch(&moved(&fixture(&format!("{set}.sql"))))
        .unwrap();
    world.workspace = world.root.join(name);
    (world, state["runs"][name].as_str().unwrap().into())
}

const SHOW: &str = "cat .envrc .mcp.json .vscode/tasks.json .husky/* 2>/dev/null | xargs";

#[test]
fn files_that_were_set_aside_are_restored_and_what_they_replace_is_kept() {
    for other_disk in [false, true] {
        let (world, id) = stored("aside");
        let (aside, disk) = (world.state().join("aside"), tempfile::tempdir_in("/dev/shm").unwrap());
        if other_disk {
            world.sh(&format!("mv {0} {1} && ln -s {1}/aside {0}", aside.display(), disk.path().display())).ok();
        }
        let shown = world.run(&["runs", "show", &id, "--json"]).json();
        assert_eq!(
            (shown["set_aside"].as_array().unwrap().len(), &shown["confinement"]["unenforced"][0]),
            (4, &json!("file-metadata"))
        );
        assert_has!(world.run(&["runs", "undo", &id]).complaint(2), "has no journal");
        world.run(&["runs", "prune", "--keep-days=0"]).ok();
        world.run(&["runs", "show", &id]).ok();
        assert_eq!(world.sh(SHOW).ok(), "mine tasks hook");
        // As if the first had died before it noted its progress.
        let index = world.read(aside.join(&id).join("index.json")).unwrap();
        for _ in 0..2 {
            world.write(aside.join(&id).join("index.json"), &index);
            world.run(&["runs", "restore", &id]).ok();
            assert_eq!(world.sh(SHOW).ok(), "theirs planted more hook");
            assert_eq!(world.sh(&format!("cat {}/{id}/*.before | xargs", aside.display())).ok(), "mine tasks");
        }
        world.run(&["audit", "verify"]).ok();
    }
}

#[test]
fn the_snapshot_of_a_crashed_run_changes_nothing_and_loses_nothing() {
    let (world, id) = stored("crashed");
    world.write(".envrc", "later\n");
    let before = fingerprint(&world, ".");
    let result = world.run(&["runs", "show", &id, "--json"]).json();
    world.run(&["runs", "prune", "--keep-days=0"]).ok();
    assert_eq!((&result["error"]["kind"], fingerprint(&world, ".")), (&json!("interrupted"), before));
    [".envrc", ".mcp.json", ".vscode/tasks.json", "runs restore"]
        .iter()
        .for_each(|part| assert_has!(result["warnings"], part));
    world.run(&["runs", "restore", &id]).ok();
    assert_eq!(world.sh(SHOW).ok(), "mine tasks hook");
    world.sh(&format!("grep -rx later {}/aside", world.state().display())).ok();
}

#[test]
fn a_patch_still_applies_and_an_apply_that_was_killed_can_be_taken_back() {
    let (world, id) = stored("isolated");
    let warning = world.run(&["runs", "list"]).stderr;
    world.sh("sed -i s/^1$/user/ notes").ok();
    world.run(&["runs", "apply", &id]).ok();
    assert_eq!(world.sh("head -n 1 notes; tail -n 1 notes; cat new/file").ok(), "user\n21\nmade");

    let show = "cd ../applying; tail -n 1 notes; ls | xargs";
    assert_eq!(world.sh(show).ok(), "21\nfile notes");
    let advice = warning.split('`').nth(1).unwrap();
    world.run(&advice.split(' ').skip(1).collect::<Vec<_>>()).ok();
    assert_eq!(world.sh(show).ok(), "20\nnotes");
}

#[test]
fn its_log_chains_on_and_its_patch_gets_a_receipt() {
    let (world, id) = stored("linking");
    // A line goes to the file of its own day.
    let (logs, today) = (world.state().join("logs"), world.sh("date -u +%Y%m%d").ok());
    world
        .sh(&format!(
            "cd {}; for it in . .heads; do mv $it/codex-*.jsonl $it/codex-{today}.jsonl; done",
            logs.display()
        ))
        .ok();
    let earlier = world.audit().len();
    world.ask("x", &[]);
    assert_has!(world.run(&["audit", "verify"]).ok(), format!("ok, {} lines", earlier + 1));

    let (key, trust) = (world.trusted_key().display().to_string(), world.trust_file().display().to_string());
    world.run(&["runs", "receipt", &id, "--key", &key, "--output=../r", "--patch=../p"]).ok();
    assert_has!(world.run(&["receipt", "verify", "../r", "--patch=../p", "--trust", &trust]).ok(), "not recorded");
}

#[test]
fn a_copy_is_pruned_only_if_it_holds_no_ignored_work() {
    for has_work in [true, false] {
        let (world, _) = stored("linking");
        let runs = world.run(&["runs", "list", "--json"]).json();
        has_work.then(|| world.write(copy_of(&world).join(".venv/notes"), "work"));
        apply(&world, &runs["runs"][0]);
        let pruned = world.run(&["runs", "prune", "--keep-days=0"]).ok();
        assert_has!(pruned, if has_work { "Removed 0 runs," } else { "Removed 2 runs," });
    }
}

in_both_modes!(a_copy_is_resumed_with_dependencies_that_lead_into_it_and_each_patch_applies);

/// Its first run renamed the private file `secret`, and its second added a line to `lib/a`.
fn a_copy_is_resumed_with_dependencies_that_lead_into_it_and_each_patch_applies(mode: Mode) {
    let (world, first) = stored_in(mode, "linking");
    let session = world.run(&["runs", "show", &first, "--json"]).json()["session_id"].as_str().unwrap().to_owned();
    let script = "tail -n 1 node_modules/lib/a; echo more >> node_modules/left/index.js; echo third >> node_modules/lib/a; git status -s lib";
    let third = isolated(&world, script, &["--session", &session]);
    assert_eq!(third["answer"], "second\n M lib/a");
    assert_eq!(changed(&third), ["modified lib/a", "added renamed", "deleted secret"]);
    world.sh("sed -i s/^1$/user/ lib/a").ok();
    world.run(&["runs", "apply", &first]).ok();
    assert_eq!(world.sh("stat -c %a renamed; tail -n 1 lib/a").ok(), "600\n9");
    assert_eq!(apply(&world, &third).lines().next(), Some("modified lib/a"));
    assert_eq!(
        world.sh("grep -v '[2-9]' lib/a | xargs; cat node_modules/left/index.js").ok(),
        "user second third\nleft"
    );
}

/// Has `ask codex` use the built-in's code with the manifest of version 1, signed, and `more` added to its folder.
fn with_old_manifest(world: &mut World, more: &str) {
    let manifest =
        fixture("codex.toml").replace("moved_by = \"CODEX_HOME\"\n", &format!("moved_by = \"CODEX_HOME\"\n{more}"));
    // The code in this file is today's, which has one more argument.
    let manifest = manifest
        .replace("\"allow_login_shell=false\",", "\"allow_login_shell=false\", 'cli_auth_credentials_store=\"file\"',");
    let (manifest, file) = (world.write(world.outside.join("adapter.toml"), manifest), world.outside.join("old.wasm"));
    let module = std::path::Path::new(env!("CARGO_TARGET_TMPDIR"))
        .join("../adapters/wasm32-unknown-unknown/adapter/adapter_codex.wasm");
    let module = world.write(world.outside.join("module.wasm"), fs::read(module).unwrap());
    let [module, manifest, path] = [&module, &manifest, &file].map(|path| path.to_str().unwrap());
    world.run(&["adapter", "pack", module, "--manifest", manifest, "--output", path]).ok();
    world.sign(&file, &world.trusted_key(), "bridge-adapter");
    world.flag(format!("--adapter={path}"));
}

in_both_modes!(an_adapter_of_version_1_works_in_the_users_folder_behind_the_gate);

fn an_adapter_of_version_1_works_in_the_users_folder_behind_the_gate(mode: Mode) {
    require!(on_path("ssh-keygen").is_some(), "ssh-keygen");
    let mut world = World::in_mode(mode);
    let pi = fixture("pi.toml");
    with_old_manifest(
        &mut world,
        &format!("{}\n", pi.lines().find(|line| line.starts_with("command_prefix")).unwrap()),
    );
    let store = world.write(world.home.join(".codex/auth.json"), r#"{"key":"first"}"#);
    let rewrites = [
        (r#"echo '{"key":"in-place"}' > auth.json"#, "in-place"),
        (r#"echo '{"key":"renamed"}' > next; mv next auth.json"#, "renamed"),
        (r#"echo '{"key":"!command"}' > auth.json"#, "renamed"),
        (r#"echo '{"key":"!command"}' > next; mv next auth.json"#, "renamed"),
    ];
    for (rewrite, kept) in rewrites {
        let result = world.ask(&format!("$ cd ~/.codex; {rewrite}"), &[]);
        assert_eq!(world.read(&store).unwrap().trim(), format!(r#"{{"key":"{kept}"}}"#));
        assert_eq!(result["refused"].to_string().contains("auth.json"), rewrite.contains('!'), "{result:#}");
    }
    let result = world.ask("$ cd ~/.codex; touch history.jsonl config.toml shell_snapshots/x.sh; true", &[]);
    assert_eq!(
        world.sh("cd ~/.codex; ls history.jsonl config.toml shell_snapshots/x.sh 2>/dev/null").stdout,
        "history.jsonl\n"
    );
    assert!(!result["confinement"].to_string().contains("cli-working-files"));
}
