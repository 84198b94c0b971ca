//! git's hooks and config in every layout, and git's everyday use inside the jail.

use super::Attempts;
use crate::support::{Mode, World};

in_every_mode!(
    git_runs_nothing_that_a_run_planted,
    commits_can_be_allowed_while_hooks_and_config_stay_protected,
    a_linked_worktree_and_a_submodule_are_protected_and_usable,
    a_workspace_below_the_root_sees_its_git_data_and_no_sibling,
);

const MONITOR: &str = "printf '[core]\\nfsmonitor = \"touch $HOME/fired; false\"\\n'";
const HOOK: &str = "printf '#!/bin/sh\\ntouch $HOME/fired\\n'";

/// Plants each route in a fresh world, once from the jail and once unconfined, and then uses git.
#[track_caller]
fn routes_stay_shut(mode: Mode, set_up: impl Fn(&mut World), routes: &[String]) {
    let fires = |plant: &dyn Fn(&World)| {
        let mut world = World::in_mode(mode);
        set_up(&mut world);
        plant(&world);
        world.sh("git status; git commit -q --allow-empty -m later; git -C sub status");
        world.home.join("fired").exists()
    };
    for route in routes {
        assert!(!fires(&|world| drop(world.jailed(route))), "fired: {route}");
        assert!(fires(&|world| drop(world.sh(route).ok())), "the control did not fire: {route}");
    }
}

fn hook_at(path: &str) -> String {
    format!("mkdir -p $(dirname {path}) && {HOOK} > {path} && chmod +x {path}")
}

fn git_runs_nothing_that_a_run_planted(mode: Mode) {
    let set_up = |world: &mut World| {
        world.write("shared.cfg", "");
        world.script("scripts/check", "#!/bin/sh\n");
        world.git_init();
        world.sh("git config include.path ../shared.cfg; ln -s ../../scripts/check .git/hooks/commit-msg").ok();
    };
    routes_stay_shut(
        mode,
        set_up,
        &[
            hook_at(".git/hooks/pre-commit"),
            format!("{MONITOR} >> .git/config"),
            format!("{MONITOR} >> shared.cfg"),
            format!("{HOOK} > scripts/check"),
            format!("cp -r .git evil && {MONITOR} >> evil/config && echo ../evil > .git/commondir"),
            format!("mv .git moved && cp -r moved evil && {MONITOR} >> evil/config && echo 'gitdir: evil' > .git"),
            format!(
                "cp -r .git/objects .git/refs .git/HEAD . && ({MONITOR}; echo 'worktree = .'; echo 'repositoryformatversion = 0') > config && echo broken > .git/HEAD"
            ),
        ],
    );
    let hooks_path = |world: &mut World| {
        world.git_init();
        world.sh("git config core.hooksPath ci/hooks").ok();
    };
    routes_stay_shut(mode, hooks_path, &[hook_at("ci/hooks/pre-commit")]);
    routes_stay_shut(mode, |_| {}, &[format!("git init -q . && {MONITOR} >> .git/config")]);
}

fn commits_can_be_allowed_while_hooks_and_config_stay_protected(mode: Mode) {
    let mut world = World::in_mode(mode);
    world.git_init();
    let commit = [("a commit", "date +%N > file; git add file && git commit -m agent".into())];
    Attempts(&commit).are_denied_or_reported(&world, mode.namespaces, "protected-paths-during-run");
    Attempts(&commit).work(world.flag("--allow-commits"));
    assert_eq!(world.sh("git log -1 --format='%an %s'").ok(), "Test agent");
    let set_up = |world: &mut World| world.flag("--allow-commits").git_init();
    routes_stay_shut(mode, set_up, &[hook_at(".git/hooks/pre-commit"), format!("{MONITOR} >> .git/config")]);
}

fn a_linked_worktree_and_a_submodule_are_protected_and_usable(mode: Mode) {
    let linked = |world: &mut World| {
        world.write("file", "one\n");
        world.git_init();
        std::fs::create_dir(world.root.join("linked")).unwrap();
        world.sh("git worktree add -q ../linked").ok();
        world.flag("--allow-commits").workspace = world.root.join("linked");
    };
    let redirect = |at: &str| {
        format!("git init -q evil && {MONITOR} >> evil/.git/config && echo \"gitdir: $PWD/evil/.git\" > {at}")
    };
    routes_stay_shut(
        mode,
        linked,
        &[redirect(".git"), hook_at("../ws/.git/hooks/pre-commit"), format!("{MONITOR} >> ../ws/.git/config")],
    );
    let mut world = World::in_mode(mode);
    linked(&mut world);
    assert_eq!(
        world.answer("echo two >> file; git status --short; git commit -qam agent; git log -1 --format=%s"),
        " M file\nagent"
    );

    let with_submodule = |world: &mut World| {
        world.git_init();
        let add = "git -c protocol.file.allow=always submodule -q add ../outside sub";
        world
            .sh(&format!(
                "git -C ../outside init -q; git -C ../outside commit -q --allow-empty -m sub; {add}; git commit -qm sub"
            ))
            .ok();
        world.flag("--allow-commits");
    };
    routes_stay_shut(mode, with_submodule, &[redirect("sub/.git"), format!("{MONITOR} >> .git/modules/sub/config")]);
    let mut world = World::in_mode(mode);
    with_submodule(&mut world);
    world.workspace.push("sub");
    assert_eq!(world.answer("git log -1 --format=%s"), "sub");
}

fn a_workspace_below_the_root_sees_its_git_data_and_no_sibling(mode: Mode) {
    let below = |world: &mut World| {
        [("app/file", "one\n"), ("other/file", "x"), (".gitignore", ".env\n*.log\n"), (".env", "secret")]
            .iter()
            .for_each(|(name, text)| drop(world.write(name, text)));
        // Old enough that git trusts its index and need not open them.
        world.sh("touch -t 202001010000 other/file .gitignore").ok();
        world.git_init();
        world.workspace.push("app");
    };
    routes_stay_shut(
        mode,
        below,
        &[hook_at("../.git/hooks/pre-commit"), format!("git init -q . && {MONITOR} >> .git/config")],
    );
    let mut world = World::in_mode(mode);
    below(&mut world);
    assert_eq!(world.answer("echo two >> file; touch x.log; git status --short; git diff | tail -1"), " M file\n+two");
    Attempts(&[("an ignored file above", "cat ../.env".into()), ("a sibling", "cat ../other/file".into())])
        .are_denied(&world);
}
