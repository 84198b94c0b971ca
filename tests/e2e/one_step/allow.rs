//! Grants that are stored for one workspace.

use super::*;
use crate::support::Mode;
use serde_json::{Value, json};

in_both_modes!(the_command_of_each_refusal_is_enough_for_a_running_server);

fn the_command_of_each_refusal_is_enough_for_a_running_server(mode: Mode) {
    let mut world = World::in_mode(mode);
    serve_every_host(&mut world);
    world.git_init();
    let notes = world.write(world.outside.join("it's $(here)/notes"), "read ");
    let socket = world.outside.join("socket");
    let _listener = std::os::unix::net::UnixListener::bind(&socket).unwrap();
    std::fs::create_dir(world.home.join("out")).unwrap();
    world.write("notes-path", notes.to_str().unwrap());
    let script = format!(
        "$ {}; python3 -c 'print(open(open(\"notes-path\").read()).read())'; touch ~/out/file && echo wrote
        python3 -c 'import socket; socket.socket(socket.AF_UNIX).connect(\"{}\"); print(\"connected\")'
        git commit -q --allow-empty -m two && echo committed; true",
        fetch(&["one.test"]),
        socket.display()
    );
    let client = world.serve(&[]);
    let ask = || client.call("ask_codex", json!({"prompt": script, "tier": "workspace-write"})).ok();
    let refused = ask()["refused"].as_array().unwrap().clone();
    let kinds = std::collections::BTreeSet::from_iter(refused.iter().map(|it| it["kind"].as_str().unwrap()));
    assert_eq!(Vec::from_iter(kinds), ["host", "path", "protected-path", "socket"], "{refused:#?}");
    refused.iter().for_each(|it| take_step(&world, it["command"].as_str().unwrap_or_else(|| panic!("{it}"))));

    let result = ask();
    assert_eq!((&result["answer"], &result["refused"]), (&json!("200 read \nwrote\nconnected\ncommitted"), &json!([])));
    world.run(&["allow", "--revoke"]).ok();
    assert_eq!(ask()["refused"].as_array().unwrap().len(), refused.len());
}

#[test]
fn a_grant_holds_in_its_workspace_and_its_folders_alone() {
    let mut world = World::new();
    serve_every_host(&mut world);
    world.write("package/file", "");
    world.run(&["allow", "--host", "one.test", "--preset", "pypi"]).ok();
    assert_eq!(world.run(&["allow", "--list"]).ok(), "--host one.test\n--host pypi.org\n--host files.pythonhosted.org");
    assert_eq!(world.sh("ls -A").ok(), "package");

    let prompt = format!("$ {}", fetch(&["one.test", "two.test"]));
    let in_folder = world.ask(&prompt, &["--folder=package"]);
    assert_eq!(in_folder["answer"], "200 403");
    let command = format!("bridge-host allow --host two.test --workspace {}", world.workspace.display());
    assert_eq!(in_folder["refused"][0]["command"], command);
    for other in [world.outside.clone(), world.workspace.join("package")] {
        assert_eq!(world.ask(&prompt, &["--workspace", other.to_str().unwrap()])["answer"], "403 403");
    }

    world.run(&["allow", "--revoke", "--preset", "pypi"]).ok();
    assert_eq!(world.run(&["allow", "--list"]).ok(), "--host one.test");
    assert_has!(world.run(&["allow", "--revoke", "--host", "two.test"]).complaint(2), "has no grant --host two.test");
    let lines = Vec::from_iter(world.audit().into_iter().filter(|line| line["event"] == "allow"));
    assert_eq!(
        Vec::from_iter(lines.iter().map(|it| (&it["revoked"], &it["grants"][0]))),
        [(&json!(false), &json!("--host one.test")), (&json!(true), &json!("--host pypi.org"))]
    );
}

#[test]
fn the_step_for_a_registry_covers_the_host_of_its_files() {
    let mut world = World::new();
    serve_every_host(&mut world);
    take_step(&world, world.jailed(&fetch(&["pypi.org"]))["refused"][0]["command"].as_str().unwrap());
    assert_eq!(world.answer(&fetch(&["pypi.org", "files.pythonhosted.org"])), "200 200");
}

#[test]
fn an_agent_cannot_store_a_grant() {
    let mut world = World::new();
    world.run(&["allow", "--host", "one.test"]).ok();
    world.flag(format!("--allow-read={}/bin", world.root.display()));
    let (binary, file) = (world.binary(), world.home.join(".config/bridge-host/grants.json"));
    let before = world.read(&file);
    let script =
        format!("env -i HOME=$HOME {} allow --host two.test; echo '{{}}' > {}; true", binary.display(), file.display());
    assert_has!(world.answer(&script), "An agent cannot use `allow`");
    assert_eq!(world.read(&file), before);
    assert_has!(
        world.run(&["allow", "--write", world.home.to_str().unwrap()]).complaint(1),
        "reaches bridge-host's own"
    );

    world.jailed(&format!("ln -s {} data", world.outside.display()));
    assert_has!(world.run(&["allow", "--read", "data"]).complaint(1), "a link that agents can change");
}

#[test]
fn the_administrators_ceiling_stands_over_old_and_new_grants() {
    let mut world = World::new();
    serve_every_host(&mut world);
    let gone = world.write(world.outside.join("gone"), "");
    world.run(&["allow", "--host", "one.test", "--host", "two.test", "--read", gone.to_str().unwrap()]).ok();
    std::fs::remove_file(&gone).unwrap();
    let policy = world.write(world.outside.join("policy.toml"), "hosts = ['one.test']");
    world.flag(format!("--policy={}", policy.display()));

    assert_has!(world.run(&["allow", "--host", "three.test"]).complaint(1), "does not allow --host three.test");
    let result = world.jailed(&fetch(&["one.test", "two.test"]));
    assert_eq!((&result["answer"], &result["refused"][0]["command"]), (&json!("200 403"), &Value::Null));
    assert_has!(result["warnings"], "does not allow --allow-host two.test");
    assert_has!(result["warnings"], "gone does not exist");
    world.run(&["allow", "--revoke", "--read", gone.to_str().unwrap()]).ok();
}

#[test]
fn grants_that_cannot_be_read_stop_runs_and_are_kept() {
    let world = World::new();
    let file = world.home.join(".config/bridge-host/grants.json");
    for (content, cause) in [("{\"version\": 2}", "upgrade bridge-host"), ("{\"version\": 1, ", "line 1")] {
        world.write(&file, content);
        assert_has!(world.run(&["allow", "--host", "one.test"]).complaint(2), cause);
        assert_has!(exec(&world, "true").complaint(2), "grants.json");
        assert_eq!(world.read(&file).unwrap(), content);
    }
}

#[test]
fn grants_that_are_stored_at_once_are_all_kept() {
    let world = World::new();
    world
        .sh(&format!(
            "for n in 1 2 3 4 5 6 7 8; do {} allow --host $n.test.invalid & done; wait",
            world.binary().display()
        ))
        .ok();
    assert_eq!(world.run(&["allow", "--list"]).ok().lines().count(), 8);
}
