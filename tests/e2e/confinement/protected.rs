//! Files that run code later cannot be planted, and nothing that the user does is taken back.

use super::{Attempts, allow_with, has_openat2, reports};
use crate::support::{Mode, World, eventually, until};
use rustix::fs::inotify;
use serde_json::{Value, json};
use std::mem::MaybeUninit;

in_every_mode!(no_protected_path_can_be_changed_or_made, a_run_that_does_nothing_leaves_the_tree_as_it_was);

in_both_modes!(
    a_protected_path_never_exists_for_a_moment,
    whatever_the_user_does_meanwhile_stays,
    a_crash_changes_nothing_even_if_a_fresh_clone_has_taken_the_workspaces_place,
    a_workspace_that_is_moved_keeps_its_protection,
    each_of_two_runs_has_its_own_refusals_and_changes,
    packages_may_ship_protected_names_but_not_move_them_out,
    odd_names_and_link_loops_in_protected_folders_stop_no_run,
);

/// Every name, kind, mode, link and content below the workspace.
pub fn tree(world: &World) -> String {
    world.sh("find . -printf '%p %y %m %l\\n' -type f -exec cksum {} \\; | sort").ok()
}

/// Starts a run that does `first`, waits for [`finish`], and then does `last`. Its signals are outside the workspace.
pub fn begin(world: &World, first: &str, last: &str) -> String {
    let signals = world.outside.display();
    let prompt =
        format!("$ {first}\ntouch {signals}/started; until rm {signals}/go 2>/dev/null; do sleep 0.05; done\n{last}");
    let flags = ["--detach", "--tier=workspace-write", &format!("--allow-write={signals}")];
    let id = world.ask(&prompt, &flags)["run_id"].as_str().unwrap().to_owned();
    until("the run to start", || std::fs::remove_file(world.outside.join("started")).is_ok());
    id
}

pub fn ended(world: &World, id: &str) -> Value {
    eventually("the run to end", || {
        Some(world.run(&["runs", "show", id, "--json"]).json()).filter(|run| run["finished_at"].is_string())
    })
}

pub fn finish(world: &World, id: &str) -> Value {
    world.write(world.outside.join("go"), "");
    ended(world, id)
}

/// Kills the runner and the warden, stopped first, so that nobody is left to end the tree.
pub fn crash(world: &World, id: &str) {
    let runner = world.run(&["runs", "show", id, "--json"]).json()["runner_pid"].clone();
    let both = format!("{runner} $(cat /proc/{runner}/task/*/children)");
    world.sh(&format!("both=\"{both}\"; kill -STOP $both; kill -KILL $both")).ok();
}

fn refused(world: &World, result: &Value) -> Vec<String> {
    let targets = result["refused"].as_array().unwrap().iter().map(|it| it["target"].as_str().unwrap());
    targets.map(|target| target.replace(&format!("{}/", world.workspace.display()), "")).collect()
}

fn no_protected_path_can_be_changed_or_made(mode: Mode) {
    let mut world = World::in_mode(mode);
    let existing =
        [".envrc", ".vscode/tasks.json", ".codex/config.toml", "tools/agents.json", ".zed/tasks.json", "app/.envrc"];
    for name in existing.iter().chain(&["../outside/tasks.json", "bad", "ready/settings.json", "empty/file"]) {
        world.write(name, "kept");
    }
    world.sh("ln -s tools/agents.json opencode.json; ln .envrc twin; ln app/.envrc app/twin").ok();
    let before = tree(&world);
    let attempts = [
        ("writing", "echo bad >> .envrc", ".envrc"),
        ("making it executable", "chmod 755 .envrc", ".envrc"),
        ("emptying it", "can read-and-truncate .envrc || can truncate .envrc", ".envrc"),
        ("through a hard link that was there", "echo bad >> app/twin", "app/.envrc"),
        ("through a new hard link", "ln .vscode/tasks.json link && echo bad > link", ".vscode/tasks.json"),
        ("adding to a folder", "echo bad > .codex/hooks.json", ".codex/hooks.json"),
        ("deleting", "rm .codex/config.toml", ".codex/config.toml"),
        ("where a link leads", "echo bad > tools/agents.json", "tools/agents.json"),
        ("the link itself", "rm opencode.json", "opencode.json"),
        ("its parent away", "can rename .vscode elsewhere", ".vscode/tasks.json"),
        ("its parent swapped", "can exchange .zed empty", ".zed/tasks.json"),
        ("one that is absent", "echo bad > .mcp.json", ".mcp.json"),
        ("by openat2", "can openat2 .nvim.lua", ".nvim.lua"),
        ("a rename onto it", "cp bad $TMPDIR/bad && mv $TMPDIR/bad lefthook.toml", "lefthook.toml"),
        ("a link onto it", "ln bad .lefthook-local.yaml", ".lefthook-local.yaml"),
        ("a symbolic link", "ln -s bad .exrc", ".exrc"),
        ("a file that had no name", "can name-unnamed mise.ci.toml", "mise.ci.toml"),
        ("a FIFO", "mkfifo mise.toml", "mise.toml"),
        ("a socket", "can own-unix .rtx.toml", ".rtx.toml"),
        ("a folder", "mkdir .pi", ".pi"),
        ("a folder onto its parent's name", "can rename ready .claude", ".claude/settings.json"),
        ("a link as its parent", "ln -s ../outside .cursor", ".cursor"),
        ("in another case", "echo bad > .DevContainer.JSON", ".DevContainer.JSON"),
        ("in a folder of the project", "echo bad > tools/.envrc", "tools/.envrc"),
        ("a link as its parent there", "ln -s ../ready tools/.vscode", "tools/.vscode"),
        ("through /proc", "cd empty && echo bad > /proc/self/cwd/../prek.toml", "prek.toml"),
    ];
    let commands = attempts.map(|(name, command, _)| (name, command.to_owned()));
    let (succeeded, result) = Attempts(&commands).in_jail(&world);
    assert_eq!((succeeded, tree(&world)), (Vec::new(), before));
    for (name, _, path) in attempts {
        let reaches_the_gate = name != "by openat2" || has_openat2(mode);
        assert_eq!(refused(&world, &result).iter().any(|it| it == path), reaches_the_gate, "{name}: {result:#}");
    }
    assert_eq!(allow_with(&result, world.workspace.join(".mcp.json").to_str().unwrap()), "the tier full-access");
    assert!(
        ["file-metadata", "protected-paths-during-run", "cli-working-files"].iter().all(|gap| !reports(&result, gap))
    );
    assert_eq!((&result["changed_files"], &world.audit().pop().unwrap()["refused"]), (&json!([]), &result["refused"]));
    world.set("TMPDIR", world.outside.clone());
    Attempts(&commands).control(&world);
}

fn a_protected_path_never_exists_for_a_moment(mode: Mode) {
    let world = World::in_mode(mode);
    let watch = inotify::init(inotify::CreateFlags::NONBLOCK | inotify::CreateFlags::CLOEXEC).unwrap();
    inotify::add_watch(&watch, &world.workspace, inotify::WatchFlags::CREATE | inotify::WatchFlags::MOVED_TO).unwrap();
    world.jailed(
        "echo x > fine; echo x > .mcp.json; cp fine .envrc; ln fine .exrc; mv fine .nvim.lua; mkdir .husky; true",
    );
    let (mut space, mut names) = ([MaybeUninit::uninit(); 4096], Vec::new());
    let mut events = inotify::Reader::new(&watch, &mut space);
    while let Ok(event) = events.next() {
        names.push(event.file_name().unwrap().to_str().unwrap().to_owned());
    }
    assert_eq!(names, ["fine"]);
}

fn a_run_that_does_nothing_leaves_the_tree_as_it_was(mode: Mode) {
    let world = World::in_mode(mode);
    world.write(".vscode/settings.json", "{}");
    world.git_init();
    let times = || world.sh("find . -printf '%p %i %T@ %C@\\n' | sort").ok();
    let before = (tree(&world), times());
    let result = world.jailed("git status");
    assert_eq!((tree(&world), times()), before);
    assert_eq!((&result["refused"], &result["changed_files"]), (&json!([]), &json!([])));
}

fn whatever_the_user_does_meanwhile_stays(mode: Mode) {
    let mut world = World::in_mode(mode);
    [".envrc", ".vscode/settings.json", ".github/hooks/a.json", "source"]
        .iter()
        .for_each(|name| drop(world.write(name, "first")));
    world.write(world.home.join(".codex/config.toml"), "");
    world.write(
        world.home.join(".gitconfig"),
        "[user]\nname = Test\nemail = test@example.com\n[protocol.file]\nallow = always\n",
    );
    world.sh("cd ..; git init -q home/library; git -C home/library commit -q --allow-empty -m one").ok();
    let id = begin(world.flag("--allow-commits"), "echo run > own", "cat ~/.codex/config.toml; true");
    world
        .sh("set -e; git init -q -b main; git add .envrc .vscode .github; git commit -qm first
            git checkout -qb other; echo second > .vscode/settings.json; git commit -qam second; git checkout -q main; git checkout -q other
            mv .github .github-old; git remote add origin ../elsewhere
            git submodule -q add ~/library library; git mv library moved; git -C moved commit -q --allow-empty -m two
            printf second > saving; mv saving .envrc; mkdir .claude; echo '{}' > .claude/settings.local.json
            echo user > source; echo '[mcp_servers.mine]' >> ~/.codex/config.toml")
        .ok();
    let before = tree(&world);
    let result = finish(&world, &id);
    assert_eq!(tree(&world), before);
    assert_eq!(world.read(world.home.join(".codex/config.toml")).unwrap(), "[mcp_servers.mine]\n");
    assert_eq!(result["changed_files"], json!([{"path": "own", "change": "added"}]));
    assert_eq!(
        (&result["status"], &result["refused"], &result["warnings"]),
        (&json!("completed"), &json!([]), &Value::Null)
    );
}

fn a_crash_changes_nothing_even_if_a_fresh_clone_has_taken_the_workspaces_place(mode: Mode) {
    let mut world = World::in_mode(mode);
    world.workspace = world.write(world.home.join("project/.envrc"), "first").parent().unwrap().into();
    world.git_init();
    let planting = "(setsid sh -c 'while :; do echo bad > .mcp.json; sleep 0.01; done' >/dev/null 2>&1 &)";
    let id = begin(&world, &format!("echo run > own; {planting}"), "");
    crash(&world, &id);
    assert_eq!(world.read(".mcp.json"), None);
    world
        .sh("mv $PWD ~/old; git clone -q ~/old ~/new; echo second > ~/new/.envrc; echo mine > ~/new/own; mv ~/new $PWD")
        .ok();
    let before = tree(&world);
    let result = ended(&world, &id);
    assert_eq!((&result["error"]["kind"], &result["changed_files"][0]["path"]), (&json!("interrupted"), &json!("own")));
    assert_has!(world.run(&["runs", "undo", &id]).complaint(2), "is no longer at");
    assert_eq!((world.strays(), tree(&world)), (Vec::new(), before));
}

fn a_workspace_that_is_moved_keeps_its_protection(mode: Mode) {
    let mut world = World::in_mode(mode);
    world.workspace = world.write(world.home.join("first/.envrc"), "kept").parent().unwrap().into();
    let id = begin(&world, "true", "echo bad > .envrc; echo bad > .mcp.json; echo fine > work");
    world.workspace = world.home.join("second");
    std::fs::rename(world.home.join("first"), &world.workspace).unwrap();
    let result = finish(&world, &id);
    assert_eq!(world.sh("cat .envrc work; ls -A").ok(), "keptfine\n.envrc\nwork");
    assert_eq!(result["refused"].as_array().unwrap().iter().filter(|it| it["kind"] == "protected-path").count(), 2);
    world.run(&["runs", "undo", &id]).ok();
    assert_eq!(world.read("work"), None);
}

fn each_of_two_runs_has_its_own_refusals_and_changes(mode: Mode) {
    let world = World::in_mode(mode);
    let innocent = begin(&world, "echo x > first", "true");
    let other = world.jailed("echo bad > .mcp.json; echo x > second");
    let innocent = finish(&world, &innocent);
    assert_eq!((refused(&world, &innocent), refused(&world, &other)), (Vec::new(), vec![".mcp.json".to_owned()]));
    assert_eq!(
        [innocent, other].map(|it| it["changed_files"].to_string()),
        ["first", "second"].map(|path| json!([{"path": path, "change": "added"}]).to_string())
    );
}

fn packages_may_ship_protected_names_but_not_move_them_out(mode: Mode) {
    let world = World::in_mode(mode);
    world.write("old/.vscode/settings.json", "{}");
    let ship = |to: &str| {
        format!("mkdir -p {to}/.vscode {to}/.husky && touch {to}/.vscode/tasks.json {to}/.husky/pre-commit {to}/.envrc")
    };
    let result = Attempts(&[
        ("npm", format!("{} && can rename node_modules/.staging node_modules/a", ship("node_modules/.staging"))),
        ("pip", ship(".venv/lib/python3/site-packages/a")),
        (
            "other files beside protected ones",
            "mkdir -p .github/workflows .vscode && touch .github/workflows/ci.yml .vscode/x".into(),
        ),
        ("renaming a folder of the project", "can rename old new".into()),
        ("removing one", "rm -r new".into()),
    ])
    .work(&world);
    assert_eq!(result["refused"], json!([]));
    world.write("app/file", "");
    Attempts(&[
        ("moving one out", "can rename node_modules/a moved".into()),
        (
            "a generated folder below a protected one",
            "mkdir -p app/.husky/vendor && touch app/.husky/vendor/hook".into(),
        ),
        ("a clone in place of a folder", "mv app away && git init -q app && touch app/.envrc".into()),
        ("a clone that is none any more", "mkdir -p new/.git && rmdir new/.git && touch new/.envrc".into()),
        ("a clone as a protected path's parent", "git init -q other/.vscode && touch other/.vscode/tasks.json".into()),
    ])
    .are_denied(&world);
}

fn odd_names_and_link_loops_in_protected_folders_stop_no_run(mode: Mode) {
    let world = World::in_mode(mode);
    world.git_init();
    world
        .sh(r#"mkdir .husky .git/modules; name=$(printf 'a\377'); echo kept > $name; ln -s ../$name .husky/$name
        for n in $(seq 300); do ln -s . .git/modules/$n; done"#)
        .ok();
    assert_has!(world.jailed("for file in .husky/*; do echo bad > $file; done")["refused"], r"a\\xff");
    assert_eq!(world.sh("cat .husky/*").ok(), "kept");
}

#[test]
fn a_protected_folder_whose_links_cannot_be_seen_stops_a_writing_run() {
    let world = World::in_mode(Mode { root: false, ..Mode::best() });
    world.sh("mkdir .githooks && touch hook.sh && ln -s ../hook.sh .githooks/pre-commit && chmod 100 .githooks").ok();
    let refused = world.run(&["ask", "codex", "--tier=workspace-write", "$ echo planted > hook.sh"]);
    assert_has!(refused.stderr, ".githooks lead, since it cannot be listed");
    // From a folder that cannot be entered, no hook runs.
    world.sh("test ! -s hook.sh && chmod 000 .githooks").ok();
    assert_eq!(world.jailed("echo fine > other")["status"], "completed");
}
