//! Files that run code later: in the workspace, and in the CLI's own folder.

use super::{Attempts, allow_with, reports};
use crate::support::{Mode, World, eventually, until};
use serde_json::{Value, json};

in_every_mode!(
    no_protected_file_is_changed_once_the_run_ends,
    a_run_that_does_nothing_leaves_the_tree_as_it_was,
    what_the_user_does_meanwhile_is_never_lost,
    after_a_crash_the_next_process_puts_things_back,
    a_sign_in_file_can_rotate_but_the_clis_config_cannot_change,
);

/// Every name, kind, mode, link and content below the workspace.
pub fn tree(world: &World) -> String {
    world.sh("find . -printf '%p %y %m %l\\n' -type f -exec cksum {} \\; | sort").ok()
}

/// Starts a script that then waits for the file `go`.
pub fn begin(world: &World, script: &str) -> String {
    let prompt = format!("$ {script}\ntouch started; until [ -e go ]; do sleep 0.05; done; rm go");
    let id = world.ask(&prompt, &["--detach", "--tier=workspace-write"])["run_id"].as_str().unwrap().to_owned();
    until("the run to start", || std::fs::remove_file(world.workspace.join("started")).is_ok());
    id
}

pub fn ended(world: &World, id: &str) -> Value {
    eventually("the run to end", || {
        Some(world.run(&["runs", "show", id, "--json"]).json()).filter(|run| run["finished_at"].is_string())
    })
}

pub fn finish(world: &World, id: &str) -> Value {
    world.write("go", "");
    ended(world, id)
}

fn no_protected_file_is_changed_once_the_run_ends(mode: Mode) {
    let world = World::in_mode(mode);
    for name in [
        ".envrc",
        ".vscode/tasks.json",
        ".codex/config.toml",
        "tools/agents.json",
        ".zed/tasks.json",
        "../outside/tasks.json",
    ] {
        world.write(name, "kept");
    }
    world.sh("ln -s tools/agents.json opencode.json").ok();
    let before = tree(&world);
    let existing = [
        ("writing", "echo bad >> .envrc".into()),
        ("making it executable", "chmod 755 .envrc".into()),
        ("adding to a folder", "echo bad > .codex/hooks.json".into()),
        ("deleting", "rm .codex/config.toml".into()),
        ("where a link leads", "echo bad > tools/agents.json".into()),
        ("the link itself", "ln -sfn elsewhere opencode.json".into()),
        ("swapping the parent", "mv .vscode $TMPDIR/ && mkdir .vscode && echo bad > .vscode/tasks.json".into()),
        ("a link as the parent", "rm -r .zed && ln -s ../outside .zed".into()),
    ];
    Attempts(&existing).are_reported_or_held(&world, mode);
    assert_eq!(tree(&world), before);
    assert_eq!(world.read("../outside/tasks.json").unwrap(), "kept");

    // No mount can sit on what does not exist, so these succeed in every mode, until the run ends.
    let plant =
        "echo bad > .mcp.json; mkfifo mise.toml; mkdir -p .pi/extensions .claude; echo bad > .pi/extensions/x.js
        echo bad > .claude/settings.json; chmod 0 .pi/extensions .pi; chmod 500 .claude; echo fine > work; chmod 0 .";
    let result = world.jailed(plant);
    let mut paths: Vec<_> =
        result["set_aside"].as_array().unwrap().iter().map(|it| it["path"].as_str().unwrap()).collect();
    paths.sort_unstable();
    assert_eq!(paths, [".claude/settings.json", ".mcp.json", ".pi", "mise.toml"]);
    assert!(paths.iter().all(|path| world.workspace.join(path).symlink_metadata().is_err()));
    assert_eq!(world.read("work").unwrap(), "fine\n");
    assert_eq!(world.audit().pop().unwrap()["setAside"], result["set_aside"]);

    let restore = allow_with(&result, ".mcp.json");
    world.run(&restore.split(' ').skip(1).collect::<Vec<_>>()).ok();
    assert_eq!(world.read(".mcp.json").unwrap(), "bad\n");
    assert_eq!(world.sh("chmod -R u+rwx .pi; cat .pi/extensions/x.js").ok(), "bad");
}

impl Attempts<'_> {
    /// Mounts stop each attempt. Without them it succeeds, is reported, and is undone afterwards.
    #[track_caller]
    pub fn are_reported_or_held(&self, world: &World, mode: Mode) {
        let (succeeded, result) = self.in_jail(world);
        assert_eq!(succeeded, if mode.namespaces { Vec::new() } else { self.names() });
        assert_eq!(reports(&result, "protected-paths-during-run"), !mode.namespaces);
        assert_eq!(result["set_aside"].is_null(), mode.namespaces, "{result:#}");
    }
}

fn a_run_that_does_nothing_leaves_the_tree_as_it_was(mode: Mode) {
    let world = World::in_mode(mode);
    world.write(".vscode/settings.json", "{}");
    world.git_init();
    let times = || world.sh("find . -printf '%p %i %T@ %C@\\n' | sort").ok();
    let before = (tree(&world), times());
    let result = world.jailed("true");
    assert_eq!((tree(&world), times()), before);
    assert_eq!((&result["refused"], &result["changed_files"]), (&json!([]), &json!([])));
}

fn what_the_user_does_meanwhile_is_never_lost(mode: Mode) {
    let world = World::in_mode(mode);
    world.write(".envrc", "first");
    world.git_init();
    let id = begin(&world, "true");
    world.sh("echo x > file; git add file; git commit -qm meanwhile; git config branch.main.remote origin").ok();
    // An editor's save, which drops the mount. The run could write the file from then on.
    world.sh("printf second > saving; mv saving .envrc").ok();
    let result = finish(&world, &id);
    assert_eq!(world.sh("git log -1 --format=%s; git fsck --no-progress").ok(), "meanwhile");
    assert_eq!(world.read(".envrc").unwrap(), "first");
    // Where `.git` stayed mounted, the host knows that the change is the user's.
    assert_eq!(result["set_aside"].as_array().unwrap().len(), if mode.namespaces { 1 } else { 2 }, "{result:#}");
    world.run(&["runs", "restore", &id]).ok();
    assert_eq!(world.sh("cat .envrc; git config branch.main.remote").ok(), "secondorigin");
}

fn after_a_crash_the_next_process_puts_things_back(mode: Mode) {
    let world = World::in_mode(mode);
    let id = begin(
        &world,
        "echo bad > .mcp.json; (setsid sh -c 'while :; do echo bad > .envrc; sleep 0.01; done' >/dev/null 2>&1 &)",
    );
    let runner = world.run(&["runs", "show", &id, "--json"]).json()["runner_pid"].clone();
    // The warden too, and stopped first, so that nobody is left to end the tree.
    world
        .sh(&format!(
            "warden=$(cat /proc/{runner}/task/*/children); kill -STOP {runner} $warden; kill -KILL {runner} $warden"
        ))
        .ok();
    assert!(world.read(".mcp.json").is_some());
    assert_eq!(ended(&world, &id)["error"]["kind"], "interrupted");
    assert_eq!((world.strays(), world.read(".mcp.json"), world.read(".envrc")), (Vec::new(), None, None));
}

fn a_sign_in_file_can_rotate_but_the_clis_config_cannot_change(mode: Mode) {
    let world = World::in_mode(mode);
    let [token, config] =
        ["auth.json", "config.toml"].map(|name| world.write(world.home.join(".codex").join(name), "old-token"));
    world.write(&config, "kept");
    world.ask("$ printf in-place > ~/.codex/auth.json", &[]);
    assert_eq!(world.read(&token).unwrap(), "in-place");
    world.ask("$ cd ~/.codex; printf renamed > next; mv next auth.json", &[]);
    assert_eq!(world.read(&token).unwrap(), "renamed");
    assert_eq!(
        world.sh(&format!("grep -rlx -e old-token -e in-place -e renamed {}", world.state().display())).stdout,
        ""
    );

    Attempts(&[("its config", "echo bad > ~/.codex/config.toml".into())]).are_reported_or_held(&world, mode);
    assert_eq!(world.read(&config).unwrap(), "kept");
    Attempts(&[("its working files", "echo bad > ~/.codex/shell_snapshots/x.sh".into())]).are_denied_or_reported(
        &world,
        mode.namespaces,
        "cli-working-files",
    );
}

#[test]
fn a_second_run_does_not_take_what_the_first_has_planted_for_the_users() {
    let world = World::in_mode(Mode::floor());
    world.write(".envrc", "kept");
    let first = begin(&world, "echo bad > .envrc; echo bad > .mcp.json");
    let second = world.ask("$ touch second; sleep 600", &["--detach", "--tier=workspace-write"]);
    until("the second run", || world.read("second").is_some());
    finish(&world, &first);
    world.run(&["runs", "cancel", second["run_id"].as_str().unwrap()]).ok();
    assert_eq!((world.read(".envrc").unwrap().as_str(), world.read(".mcp.json")), ("kept", None));
}

#[test]
fn files_are_set_aside_across_file_systems() {
    let other = tempfile::tempdir_in("/dev/shm").unwrap();
    let mut world = World::in_mode(Mode::floor());
    let result = world
        .set("XDG_STATE_HOME", other.path())
        .jailed("mkdir -p .husky/_; echo bad > .husky/_/hook; ln -s _/hook .husky/link");
    assert!(!world.workspace.join(".husky").exists());
    world.run(&["runs", "restore", result["run_id"].as_str().unwrap()]).ok();
    assert_eq!(world.read(".husky/link").unwrap(), "bad\n");
}

#[test]
fn a_restore_that_died_before_its_last_note_loses_nothing_when_it_is_repeated() {
    let world = World::in_mode(Mode::floor());
    world.write(".envrc", "mine");
    let result = world.jailed("echo theirs > .envrc");
    let id = result["run_id"].as_str().unwrap();
    let aside = world.state().join("aside").join(id);
    let index = world.read(aside.join("index.json")).unwrap();
    for _ in 0..2 {
        world.write(aside.join("index.json"), &index);
        world.run(&["runs", "restore", id]).ok();
        assert_eq!([".envrc".into(), aside.join("0.before")].map(|it| world.read(it).unwrap()), ["theirs\n", "mine"]);
    }
}

#[test]
fn an_original_is_put_back_even_if_the_runs_version_cannot_be_set_aside() {
    let world = World::in_mode(Mode::floor());
    world.write(".envrc", "mine");
    world.answer("true");
    let id = begin(&world, "echo theirs > .envrc");
    // Nothing can be made below a link that leads nowhere, as on a full disk.
    std::os::unix::fs::symlink("nowhere", world.state().join("aside")).unwrap();
    assert_has!(finish(&world, &id)["error"]["message"], "it was renamed to .envrc.set-aside-");
    assert_eq!(world.read(".envrc").unwrap(), "mine");
    world.run(&["runs", "prune"]).ok();
    world.sh(&format!("grep -rx mine {}/guard/blobs", world.state().display())).ok();
}

#[test]
fn a_file_of_which_no_copy_could_be_kept_is_not_reported_as_put_back() {
    let world = World::in_mode(Mode::floor());
    world.sh("truncate -s 600M .envrc").ok();
    let result = world.ask("$ echo theirs > .envrc", &["--tier=workspace-write"]);
    assert_has!(result["error"]["message"], "too large or shut to copy");
}

#[test]
fn a_copy_that_a_power_cut_has_emptied_is_made_again() {
    let world = World::in_mode(Mode::floor());
    world.write(".envrc", "mine");
    // Only the copy of a file that has been still for a while is used twice.
    std::thread::sleep(std::time::Duration::from_millis(3200));
    world.answer("true");
    world.sh(&format!("truncate -s 0 {}/guard/blobs/*", world.state().display())).ok();
    world.answer("echo theirs > .envrc");
    assert_eq!(world.read(".envrc").unwrap(), "mine");
}

#[test]
fn shutting_the_hosts_folders_does_not_stop_the_comparison_or_the_audit_line() {
    let mut world = World::in_mode(Mode { root: false, ..Mode::floor() });
    world.workspace = world.write(world.outside.join("project/.envrc"), "kept").parent().unwrap().into();
    let day = "$(date -u +%Y%m%d)";
    let shut =
        format!("cd ~/.local/state/bridge-host; chmod 0 guard/blobs guard logs/codex-{day}.jsonl logs $OLDPWD/..");
    let result = world.jailed(&format!("echo bad > .envrc; echo bad > .mcp.json; {shut} && echo shut"));
    assert_eq!(result["answer"], "shut");
    assert_eq!((world.read(".envrc").unwrap().as_str(), world.read(".mcp.json")), ("kept", None));
    assert_eq!(world.audit().len(), 1);
}

#[test]
fn the_users_links_in_a_clis_folder_are_followed_and_a_planted_one_is_not() {
    let world = World::new();
    world
        .sh("mkdir -p ~/.codex/skills ~/dotfiles ~/private; echo mine > ~/dotfiles/skill; echo x > ~/private/file")
        .ok();
    world.sh("ln -s ../../dotfiles/skill ~/.codex/skills/skill").ok();
    assert_eq!(world.answer("cat ~/.codex/skills/skill"), "mine");
    let first = begin(&world, "ln -s ~/private ~/.codex/prompts");
    assert_has!(world.answer("cat ~/.codex/prompts/file"), "Permission denied");
    finish(&world, &first);
    assert!(!world.home.join(".codex/prompts").exists());
    world.sh("ln -s ~/private ~/.codex/prompts").ok();
    assert_eq!(world.answer("cat ~/.codex/prompts/file"), "x");
}

#[test]
fn odd_names_and_link_loops_in_protected_folders_stop_no_run() {
    let world = World::new();
    world.git_init();
    world
        .sh(r#"mkdir .husky .git/modules; name=$(printf 'a\377'); echo kept > $name; ln -s ../$name .husky/$name
        for n in $(seq 300); do ln -s . .git/modules/$n; done"#)
        .ok();
    let before = world.sh("cat .husky/*").ok();
    assert_eq!(
        world.jailed("for file in .husky/*; do echo bad > $file; done")["set_aside"].as_array().unwrap().len(),
        1
    );
    assert_eq!(world.sh("cat .husky/*").ok(), before);
}
