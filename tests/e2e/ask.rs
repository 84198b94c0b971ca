use crate::support::*;
use serde_json::json;
#[test]
fn smoke() {
    let world = World::new();
    let client = world.serve(&[]);
    assert_eq!(client.call("ask_codex", json!({"prompt": "$ echo hi"})).ok()["answer"], "hi");
    let user = World::in_mode(Mode { root: false, ..Mode::floor() });
    assert_eq!(user.answer("id -u"), "65534");
    world.git_init();
    println!("{:#}", world.ask("$ echo a > b", &["--isolate", "--tier=workspace-write"]));
    println!("{:#}", world.jailed("echo a > b"));
}
