//! The CLI's private folder: what crosses, and what does not. The stand-in plays codex.

use super::Attempts;
use super::protected::{begin, crash, ended, finish};
use crate::support::{Mode, World, until};
use serde_json::{Value, json};

in_both_modes!(
    the_users_folder_is_out_of_reach_and_nothing_unlisted_comes_back,
    only_the_runs_own_session_crosses,
    a_sign_in_is_refreshed_at_once_in_both_directions,
    runs_take_turns_at_the_users_lock_and_see_each_others_refresh,
);

const ID: &str = "0199aaaa-bbbb-4ccc-8ddd-eeeeffff0000";
const DAY: &str = "sessions/2026/01/01";

fn users(world: &World) -> String {
    world.sh("cd ~/.codex; find . -printf '%p %y %m\\n' -type f -exec cksum {} \\; | sort").ok()
}

fn the_users_folder_is_out_of_reach_and_nothing_unlisted_comes_back(mode: Mode) {
    let world = World::in_mode(mode);
    for name in ["config.toml", "skills/a/SKILL.md", "history.jsonl", &format!("{DAY}/rollout-1-{ID}.jsonl")] {
        world.write(world.home.join(".codex").join(name), "mine");
    }
    let before = users(&world);
    let invented = "cloud-config-bundle-cache.json work.config.toml models_cache.json auth.json of-the-next-release";
    let script = format!(
        "$ cd $CODEX_HOME; cat config.toml skills/a/SKILL.md; ls; for f in {invented}; do echo bad > $f; done
        echo bad > new; mv -f new config.toml; rm skills; mkdir -p skills/b; rm -rf ~/.codex/sessions 2>/dev/null"
    );
    assert_eq!(world.ask(&script, &[])["answer"], "minemineconfig.toml\nskills");
    assert_eq!(users(&world), before);
    assert_eq!(world.temporary_folders(), [""; 0].map(std::path::PathBuf::from));

    let folder = "${CODEX_HOME:-$HOME/.codex}";
    Attempts(&[
        ("listing it", "ls ~/.codex".into()),
        ("another session", format!("cat ~/.codex/{DAY}/rollout-1-{ID}.jsonl")),
        ("the history", "cat ~/.codex/history.jsonl".into()),
        ("a new file", "echo bad > ~/.codex/work.config.toml".into()),
        ("the config", format!("echo bad >> {folder}/config.toml")),
        ("a skill", format!("echo bad > {folder}/skills/a/SKILL.md")),
    ])
    .are_denied(&world);
}

fn only_the_runs_own_session_crosses(mode: Mode) {
    let world = World::in_mode(mode);
    let session = |id: &str| world.home.join(format!(".codex/{DAY}/rollout-1-{id}.jsonl"));
    world.write(session(ID), "{\"type\":\"turn_context\"}\n");
    let write = |id: &str, line: &str| {
        format!("mkdir -p $CODEX_HOME/{DAY}; echo '{line}' >> $CODEX_HOME/{DAY}/rollout-1-{id}.jsonl\n")
    };
    let own = write("$SESSION", r#"{"n":1}"#) + &write("$SESSION", r#"{"type":"turn_context"}"#);
    let first = world.jailed(&format!("{own}{}{}", write(ID, "{}"), write("another", "{}")));
    assert_eq!(world.read(session(first["session_id"].as_str().unwrap())).unwrap(), "{\"n\":1}\n");
    assert_eq!((world.read(session("another")), world.read(session(ID)).unwrap().lines().count()), (None, 1));

    let resumed = world.ask(&format!("$ {}ls $CODEX_HOME/{DAY}", write(ID, r#"{"n":2}"#)), &["--session", ID]);
    assert_eq!(resumed["answer"], format!("rollout-1-{ID}.jsonl"));
    assert_eq!(world.read(session(ID)).unwrap(), "{\"type\":\"turn_context\"}\n{\"n\":2}\n");

    let before = users(&world);
    let forged =
        world.ask(&format!("raw$ SESSION={ID}; begin; {}say x; end", write(ID, "{}").replace("-1-", "-2-")), &[]);
    assert_has!(forged["warnings"], "The session was not saved");
    let linked = format!(
        "mkdir -p $CODEX_HOME/{DAY}; ln -s {} $CODEX_HOME/{DAY}/rollout-1-$SESSION.jsonl",
        session(ID).display()
    );
    world.jailed(&linked);
    assert_eq!(users(&world), before);

    let id = begin(&world, &own, "");
    until("the session's id", || world.run(&["runs", "show", &id, "--json"]).json()["session_id"].is_string());
    crash(&world, &id);
    assert!(session(ended(&world, &id)["session_id"].as_str().unwrap()).exists());
}

fn a_sign_in_is_refreshed_at_once_in_both_directions(mode: Mode) {
    let world = World::in_mode(mode);
    let store = world.write(world.home.join(".codex/auth.json"), r#"{"token":"secret-1"}"#);
    let token = || serde_json::from_str::<Value>(&world.read(&store).unwrap()).unwrap()["token"].clone();
    // The prompt is stored, so it must not hold a token.
    let refresh = |n: u8| format!(r#"printf '{{"token":"secret%s"}}' -{n}"#);
    let first = format!("cd $CODEX_HOME; {} > next; mv next auth.json", refresh(2));
    let id =
        begin(&world, &first, &format!("until grep -q 3 auth.json; do sleep 0.02; done; {} > auth.json", refresh(4)));
    until("the run's refresh", || token() == "secret-2");
    world.write(&store, r#"{"token":"secret-3"}"#);
    assert_eq!((&finish(&world, &id)["status"], token()), (&json!("completed"), json!("secret-4")));
    for spoiling in [
        "rm auth.json",
        ": > auth.json",
        "echo {} > auth.json",
        "echo half > auth.json",
        "ln -sf /etc/passwd auth.json",
    ] {
        world.ask(&format!("$ cd $CODEX_HOME; {spoiling}"), &[]);
        assert_eq!(token(), "secret-4", "{spoiling}");
    }
    assert_eq!(world.sh(&format!("grep -rsl secret- {}", world.state().display())).stdout, "");
}

fn runs_take_turns_at_the_users_lock_and_see_each_others_refresh(mode: Mode) {
    let mut world = World::in_mode(mode);
    world.flag("--credentials=inside");
    let store = world.write(world.home.join(".codex/auth.json"), r#"{"n":0}"#);
    let refresh = r#"cd ${CODEX_HOME:-$HOME/.codex}; for turn in 1 2 3; do
        flock auth.lock sh -c 'n=$(tr -dc 0-9 < auth.json); sleep 0.1; echo "{\"n\":$((n + 1))}" > next.$$; mv next.$$ auth.json'; sleep 0.3; done"#;
    let runs =
        [1, 2].map(|n| world.ask(&format!("$ : {n}; {refresh}"), &["--detach"])["run_id"].as_str().unwrap().to_owned());
    world.sh(refresh).ok();
    runs.iter().for_each(|id| drop(ended(&world, id)));
    assert_eq!(serde_json::from_str::<Value>(&world.read(&store).unwrap()).unwrap()["n"], 9);
}

#[test]
fn the_users_links_in_the_config_are_followed_and_their_targets_protected() {
    let world = World::new();
    world.sh("mkdir -p ~/.codex/skills ~/dotfiles ~/.ssh; echo skill > ~/dotfiles/skill; echo key > ~/.ssh/key; echo config > config.toml").ok();
    world.sh("cd ~/.codex; ln -s ../../dotfiles/skill skills/a; ln -s $OLDPWD/config.toml .; ln -s ../.ssh/key AGENTS.md").ok();
    assert_eq!(world.answer("cd $CODEX_HOME; cat skills/a config.toml; ls"), "skill\nconfig\nconfig.toml\nskills");
    Attempts(&[("the config, which lies in the workspace", "echo bad >> config.toml".into())]).are_denied(&world);
}

#[test]
fn a_clis_folder_in_the_workspace_is_protected_whole() {
    let mut world = World::new();
    world.write("codex-home/config.toml", "");
    world.set("CODEX_HOME", world.workspace.join("codex-home"));
    Attempts(&[("a new file", "echo bad > codex-home/of-the-next-release".into())]).are_denied(&world);
}
