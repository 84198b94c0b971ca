//! The example adapter in Python, built as its README says.

use crate::authoring::{blocks, follow};
use crate::support::*;
use serde_json::json;

#[test]
#[ignore = "make test-clis"]
fn an_adapter_in_python_keeps_the_contract_and_answers() {
    let bin = tools().join("componentize-py/bin");
    require!(bin.join("componentize-py").is_file(), "scripts/install-clis componentize-py");
    let mut world = World::cold(Mode::best());
    world.set("PATH", format!("{}/bin:{}:/usr/bin:/bin", world.root.display(), bin.display()));
    world.set("REPOSITORY", repository());
    follow(&world, r#"tar -C "$REPOSITORY" -cf - examples/python wit sdk/scaffold | tar -xf -"#);

    let commands = blocks(&world.read("examples/python/README.md").unwrap(), "sh").concat();
    assert_has!(follow(&world, &format!("cd examples/python\n{commands}")), "no success before the final event");
    follow(
        &world,
        r#"ssh-keygen -q -t ed25519 -N "" -f ~/key
           bridge-host adapter sign examples/python/example.wasm --key ~/key
           echo "me $(cat ~/key.pub)" > ~/signers"#,
    );
    world.set("EXAMPLE_BRIDGE_ENTRY", world.workspace.join("sdk/scaffold/fake-cli"));
    let client = world.serve(&["--adapter=examples/python/example.wasm", "--trust=~/signers"]);
    let result = client.call("ask_example", json!({"prompt": "héllo", "wait_seconds": 110})).ok();
    assert_eq!((&result["answer"], &result["session_id"]), (&json!("I read 6 bytes."), &json!("1")));
}
