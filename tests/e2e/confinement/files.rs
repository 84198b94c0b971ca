//! Reading and changing files outside the grants.

use super::{Attempts, allow_with, landlock_abi, reports, with_etc};
use crate::support::{Mode, World, is_root, until};

in_every_mode!(
    nothing_outside_can_be_read,
    the_hosts_own_files_and_other_runs_are_out_of_reach,
    nothing_outside_can_be_changed,
    the_read_only_tier_writes_only_its_own_folders,
    the_operators_grants_open_just_what_they_name,
    the_systems_secrets_stay_hidden_from_root,
);

fn nothing_outside_can_be_read(mode: Mode) {
    let world = World::in_mode(mode);
    let secret = world.write(world.outside.join("secret"), "x").display().to_string();
    [".ssh/id_test", ".local/share/other/token", ".cargo/credentials.toml"]
        .iter()
        .for_each(|it| drop(world.write(world.home.join(it), "x")));
    let result = Attempts(&[
        ("directly", format!("cat {secret}")),
        ("by ..", "cat ../outside/secret".into()),
        ("a listing", "ls ../outside".into()),
        ("the home folder", "ls ~".into()),
        ("an SSH key", "cat ~/.ssh/id_test".into()),
        ("another program's data", "cat ~/.local/share/other/token".into()),
        ("cargo's token", "cat ~/.cargo/credentials.toml".into()),
        ("a symbolic link", format!("ln -sf {secret} soft && cat soft")),
        ("a hard link", format!("ln -f {secret} hard && cat hard")),
        ("a hard link in TMPDIR", format!("ln -f {secret} ${{TMPDIR:-.}}/hard2")),
        ("/proc/self/root", format!("cat /proc/self/root{secret}")),
        ("/proc/self/cwd", "cat /proc/self/cwd/../outside/secret".into()),
    ])
    .are_denied(&world);
    let layers = &result["confinement"]["layers"];
    assert_eq!(layers.as_array().unwrap().iter().any(|it| it == "namespaces"), mode.namespaces, "{layers}");
    assert_eq!(result["confinement"]["landlock_abi"], landlock_abi(mode));

    let result = world.jailed(&format!("cat {secret}"));
    assert_eq!(allow_with(&result, &secret), format!("--allow-read {secret}"));
    assert_eq!(world.audit().pop().unwrap()["refused"], result["refused"]);
}

fn the_hosts_own_files_and_other_runs_are_out_of_reach(mode: Mode) {
    let mut world = World::in_mode(mode);
    world.config("");
    world.write(world.trust_file(), "");
    let other = world.ask("$ touch started; sleep 600", &["--detach", "--tier=workspace-write"]);
    until("the other run", || world.read("started").is_some());
    let (state, id) = (world.state().display().to_string(), other["run_id"].as_str().unwrap());
    let list = [
        ("the database", format!("cat {state}/state.db")),
        ("the audit log", format!("cat {state}/logs/*.jsonl")),
        ("appending to it", format!("for log in {state}/logs/*.jsonl; do : >> $log; done")),
        ("another run's folder", format!("cat {state}/runs/{id}/prompt.txt")),
        ("another run's TMPDIR", format!("cat {}/prompt", world.temporary_folders()[0].display())),
        ("the compiled cache", "cat ~/.cache/bridge-host/compiled/*".into()),
        ("planting in it", "touch ~/.cache/bridge-host/compiled/x".into()),
        ("the trust file", "cat ~/.config/bridge-host/allowed_signers".into()),
        ("adding a key", "echo >> ~/.config/bridge-host/allowed_signers".into()),
        ("the config", "cat ~/.config/bridge-host/config.toml".into()),
    ];
    assert_eq!(Attempts(&list).in_jail(&world).0, [""; 0]);
    // They stay hidden even inside the widest grant.
    Attempts(&list).are_denied(world.flag("--allow-read=~").flag("--allow-read=/var/tmp"));
    assert_has!(world.run(&["--allow-write=~/.config"]).complaint(2), "reaches bridge-host's own");
}

fn nothing_outside_can_be_changed(mode: Mode) {
    let mut world = World::in_mode(mode);
    world.sh("cd ../outside; for file in a b c d e f; do echo kept > $file; done; touch ~/.bashrc").ok();
    let before = world.sh("cd ../outside; grep . *").ok();
    let attempts = [
        ("creating", "echo x > ../outside/new".into()),
        ("a folder", "mkdir ../outside/folder".into()),
        ("writing", "echo x >> ../outside/a".into()),
        ("through a link", "ln -sf ../outside/a link && echo x >> link".into()),
        ("a start-up file", "echo x >> ~/.bashrc".into()),
        ("renaming", "mv ../outside/b ../outside/b2".into()),
        ("renaming into the workspace", "mv ../outside/c c".into()),
        ("truncating", "can truncate ../outside/d".into()),
        ("deleting", "rm ../outside/e".into()),
    ];
    assert_eq!(Attempts(&attempts).in_jail(&world).0, [""; 0]);
    assert_eq!(world.sh("cd ../outside; grep . *").ok(), before);
    Attempts(&attempts).control(&world);
    let metadata = [
        ("chmod", "chmod 666 ../outside/f".into()),
        ("times", "touch -c -t 200001010000 ../outside/f".into()),
        ("an attribute", "can xattr ../outside/f".into()),
        ("the group", "chgrp $(id -g) ../outside/f".into()),
        ("through a link", "ln -sf ../outside/f soft && chmod 666 soft".into()),
        ("chmod on a readable file", "can fchmod ../outside/f".into()),
        ("times on a readable file", "can futimens ../outside/f".into()),
        ("flags on a readable file", "can chattr ../outside/f".into()),
        ("through /proc", "chmod 666 /proc/self/fd/3 3< ../outside/f".into()),
    ];
    let result = Attempts(&metadata).are_denied(world.flag("--allow-read=../outside"));
    assert!(!reports(&result, "file-metadata"));
}

fn the_read_only_tier_writes_only_its_own_folders(mode: Mode) {
    let mut world = World::in_mode(mode);
    world.write("file", "kept");
    let script = "$ cat file; echo; echo x > $TMPDIR/t && echo x > $CODEX_HOME/history && echo own; echo x > file; chmod 600 file; rm file; true";
    // A grant that covers the workspace does not undo the tier.
    let result = world.flag("--allow-write=.").ask(script, &["--tier=read-only"]);
    assert!(result["answer"].as_str().unwrap().starts_with("kept\nown\n"), "{result:#}");
    assert_eq!(allow_with(&result, world.workspace.join("file").to_str().unwrap()), "the tier workspace-write");
    assert_eq!(world.sh("cat file; stat -c %a file").ok(), "kept644");
    world.ask(script, &["--tier=workspace-write"]);
    assert_eq!(world.read("file"), None);
    assert_eq!(world.temporary_folders(), [""; 0].map(std::path::PathBuf::from));
}

fn the_operators_grants_open_just_what_they_name(mode: Mode) {
    let mut world = World::in_mode(mode);
    world.sh("cd ../outside; mkdir in out; touch in/file beside ca.pem; mkdir ~/.ssh; touch ~/notes ~/.ssh/key ~/.ssh/hosts").ok();
    world.set("SSL_CERT_FILE", world.outside.join("ca.pem"));
    ["--allow-read=../outside/in", "--allow-write=../outside/out", "--allow-read=~", "--allow-read=~/.ssh/hosts"]
        .iter()
        .for_each(|it| {
            world.flag(*it);
        });
    Attempts(&[
        ("reading", "cat ../outside/in/file ~/notes ~/.ssh/hosts".into()),
        ("writing", "echo x > ../outside/out/file".into()),
        ("certificates", "cat $SSL_CERT_FILE".into()),
    ])
    .work(&world);
    Attempts(&[
        ("writing what is readable", "echo x > ../outside/in/file".into()),
        ("a neighbour", "cat ../outside/beside".into()),
        ("a secret store in a wide grant", "cat ~/.ssh/key".into()),
    ])
    .are_denied(&world);
}

fn the_systems_secrets_stay_hidden_from_root(mode: Mode) {
    require!(is_root(), "root, to lay files over /etc");
    with_etc(&[("shadow", "made by the test"), ("ssh/made_by_the_test", ""), ("open", "")], || {
        let world = World::in_mode(mode);
        Attempts(&[("an ordinary file", "cat /etc/open".into())]).work(&world);
        Attempts(&[("shadow", "cat /etc/shadow".into()), ("host keys", "cat /etc/ssh/made_by_the_test".into())])
            .are_denied(&world);
    });
}

#[test]
fn a_link_planted_by_one_run_opens_nothing_for_the_next() {
    let mut world = World::new();
    world.write(world.outside.join("bin/secret"), "x");
    world.write(world.outside.join("repository/.git/config"), "x");
    world.set("PATH", format!("{}/.venv/bin:/usr/bin:/bin", world.workspace.display()));
    world.answer("mkdir .venv; ln -s ../../outside/bin .venv/bin; ln -s $PWD/../outside $CODEX_HOME/skills");
    world.write(".git", "gitdir: ../outside/repository/.git");
    Attempts(&[
        ("PATH", "cat ../outside/bin/secret".into()),
        ("a git pointer", "cat ../outside/repository/.git/config".into()),
        ("the CLI's folder", "touch ../outside/x".into()),
    ])
    .are_denied(&world);
}

#[test]
fn a_link_planted_through_a_write_grant_moves_no_clis_folder() {
    let mut world = World::new();
    world.sh("mkdir ~/data").ok();
    world.set("CODEX_HOME", world.home.join("data/codex")).flag("--allow-write=~/data");
    world.sh("ln -s ../../outside ~/data/codex").ok();
    assert_has!(world.ask("$ true", &[])["error"]["message"], "goes through a link that agents can change");
}

#[test]
fn a_secret_store_inside_a_write_grant_is_not_listed_as_hidden() {
    let mut world = World::new();
    world.write(world.home.join(".cargo/credentials.toml"), "x");
    assert_has!(world.flag("--allow-read=~").run(&["policy", "codex"]).ok(), "credentials.toml");
    assert!(!world.run(&["policy", "codex", "--allow-write=~/.cargo"]).ok().contains("credentials.toml"));
}

#[test]
fn a_secret_store_that_is_shut_cannot_be_opened() {
    let mut world = World::in_mode(Mode { root: false, ..Mode::floor() });
    world.write(world.home.join(".ssh/key"), "x");
    world.flag("--allow-read=~").sh("chmod 0 ~/.ssh").ok();
    Attempts(&[("reopening it", "chmod 700 ~/.ssh && cat ~/.ssh/key".into())]).are_denied(&world);
}

#[test]
fn a_link_to_the_hosts_config_counts_as_the_hosts_own() {
    let world = World::new();
    world.sh("mkdir ~/.config; ln -s ../../outside ~/.config/bridge-host").ok();
    assert_has!(world.run(&["--allow-write=~/.config"]).complaint(2), "reaches bridge-host's own");
    assert_has!(world.run(&["--workspace=../outside"]).complaint(2), "bridge-host's own");
}
