//! git's hooks and config in every layout, and git's everyday use inside the jail.

use super::{Attempts, allow_with};
use crate::support::{Mode, World};

in_every_mode!(
    git_runs_nothing_that_a_run_planted,
    commits_can_be_allowed_while_hooks_and_config_stay_protected,
    a_linked_worktree_and_a_submodule_are_protected_and_usable,
    a_workspace_below_the_root_sees_its_git_data_and_no_sibling,
);

in_both_modes!(
    programs_that_gits_config_names_are_protected,
    a_repository_that_a_run_makes_runs_nothing,
    a_run_can_make_and_clone_repositories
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
        world.sh("git status; git commit -q --allow-empty -m later; git -C sub status; git -C sub commit --allow-empty -m later");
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
    let lock = world.workspace.join(".git/index.lock");
    assert_eq!(allow_with(&Attempts(&commit).are_denied(&world), lock.to_str().unwrap()), "--allow-commits");
    Attempts(&commit).work(world.flag("--allow-commits"));
    assert_eq!(world.sh("git log -1 --format='%an %s'").ok(), "Test agent");
    let result = Attempts(&[
        ("a branch that tracks another", "git checkout -q --track -b topic main && git branch -m renamed".into()),
        ("a new remote", "git remote add origin https://example.test/r".into()),
        ("a linked worktree", "git worktree add -q linked && git -C linked commit -q --allow-empty -m linked".into()),
        ("a rebase", "git commit -q --allow-empty -m two && git rebase -q --force-rebase --keep-empty HEAD~".into()),
        ("packing", "git gc -q".into()),
    ])
    .work(&world);
    assert_eq!(result["refused"], serde_json::json!([]));
    Attempts(&[
        ("redirecting a remote", "git remote set-url origin https://other.test/r".into()),
        ("redirecting a branch", "git config branch.main.remote ./target/r".into()),
        ("a command in a rebase", "git rebase --abort; git rebase -q --exec true HEAD~".into()),
    ])
    .are_denied(&world);
    let set_up = |world: &mut World| world.flag("--allow-commits").git_init();
    let through_lock = "git config core.fsmonitor 'touch $HOME/fired; false'".into();
    let held_open = format!(
        "cp .git/config .git/config.lock; exec 3>> .git/config.lock; mv .git/config.lock .git/config; {MONITOR} >&3"
    );
    routes_stay_shut(
        mode,
        set_up,
        &[hook_at(".git/hooks/pre-commit"), format!("{MONITOR} >> .git/config"), through_lock, held_open],
    );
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

fn programs_that_gits_config_names_are_protected(mode: Mode) {
    let world = World::in_mode(mode);
    ["tools/clean.py", "src/main.js"].iter().for_each(|name| drop(world.write(name, "")));
    world.git_init();
    let config = r#"[core]
        hooksPath = "my "ho\
oks ; a comment
    [hook "lint"] command = \"./tools/lint me\" src
    [filter "a"]
        clean = python3 tools/clean.py %f
        smudge = sh -c 'cd . && $(git rev-parse --show-toplevel)/tools/smudge.sh'
    [diff "a"]
        textconv = tools/show
    [includeIf "onbranch:x"]
        path = ../later.cfg"#;
    world.write(".git/config", world.read(".git/config").unwrap() + config);
    assert_eq!(world.sh("git config core.hooksPath").ok(), "my hooks");
    Attempts(&[("what a hook is given", "echo x > src/main.js; echo x > tools/other".into())]).work(&world);
    let files =
        ["my hooks/pre-commit", "tools/lint me", "tools/clean.py", "tools/smudge.sh", "tools/show", "later.cfg"];
    Attempts(&files.map(|file| (file, format!("mkdir -p \"$(dirname '{file}')\" && echo '#' > '{file}'"))))
        .are_denied(&world);

    world.write(".git/config", "[core\n");
    assert_has!(world.ask("$ true", &["--tier=workspace-write"])["error"]["message"], ".git/config does not parse");
}

fn a_repository_that_a_run_makes_runs_nothing(mode: Mode) {
    let parts = "mkdir -p sub/objects sub/refs";
    let config = format!("({MONITOR}; echo 'worktree = .'; echo 'repositoryformatversion = 0')");
    let head = "echo 'ref: refs/heads/main' > sub/HEAD";
    let routes = [
        "git init -q sub; git -C sub config core.fsmonitor 'touch $HOME/fired; false'".into(),
        format!("git init -q sub; rm sub/.git/config; {MONITOR} > sub/.git/config"),
        format!("git init -q sub; {}", hook_at("sub/.git/hooks/pre-commit")),
        format!("git init -q sub; mv sub/.git parked; {MONITOR} >> parked/config; mv parked sub/.git"),
        format!(
            "git init -q sub; mkdir node_modules; mv sub/.git node_modules/a; {MONITOR} >> node_modules/a/config; echo gitdir: ../node_modules/a > sub/.git"
        ),
        format!("{parts}; {config} > sub/config; {head}"),
        format!("{parts}; {head}; {config} > sub/config"),
        format!(
            "mkdir -p a/info; touch a/HEAD; (cd a/info; {parts}; {config} > sub/config; {head}); rm a/HEAD; mv a/info/sub ."
        ),
        format!("{parts}; exec 3> sub/config; {head}; {config} >&3"),
    ];
    routes_stay_shut(mode, |world| world.git_init(), &routes);
    let nested = |world: &mut World| {
        world.git_init();
        world.sh("git init -q sub; git -C sub config core.hooksPath ci").ok();
    };
    routes_stay_shut(
        mode,
        nested,
        &[hook_at("sub/ci/pre-commit"), format!("mv sub away; {}; mv away sub", hook_at("away/ci/pre-commit"))],
    );
}

fn a_run_can_make_and_clone_repositories(mode: Mode) {
    let mut world = World::in_mode(mode);
    std::mem::swap(&mut world.workspace, &mut world.outside);
    [".envrc", ".vscode/settings.json", ".husky/pre-commit"].iter().for_each(|name| drop(world.write(name, "")));
    world.git_init();
    let add = "git -c protocol.file.allow=always submodule -q add ./part part && git commit -qm part";
    world.sh(&format!("git clone -q . part; {add}")).ok();
    std::mem::swap(&mut world.workspace, &mut world.outside);
    let commit = |at: &str| {
        format!("git -C {at} commit -q --allow-empty -m x && [ $(git -C {at} config core.filemode) = true ]")
    };
    let result = Attempts(&[
        ("a clone", format!("git clone -q ../outside clone && [ -f clone/.envrc ] && {}", commit("clone"))),
        ("renaming it", "can rename clone library && git -C library pull -q".into()),
        (
            "its submodules",
            "git -C library -c protocol.file.allow=always submodule -q update --init && [ -f library/part/.envrc ]"
                .into(),
        ),
        ("a worktree of it", "git -C library worktree add -q ../second && [ -f second/.envrc ]".into()),
        ("copying it", "git clone -q library plain && cp -r plain/.git copy.git && git --git-dir copy.git fsck".into()),
        ("a bare one", "git init -q --bare remote && git -C library push -q ../remote main".into()),
        ("removing one", "git init -q brief && rm -rf brief".into()),
        ("in the workspace itself", format!("git init -q && git config user.name Agent && {}", commit("."))),
        ("a file named head", "mkdir -p bin/hooks && touch bin/hooks/use.js bin/head".into()),
    ])
    .work(world.flag("--allow-read=../outside"));
    assert_eq!(result["refused"], serde_json::json!([]));
    assert_eq!(
        world.sh("git --git-dir copy.git config remote.origin.url").ok(),
        format!("{}/library", world.workspace.display())
    );
}
