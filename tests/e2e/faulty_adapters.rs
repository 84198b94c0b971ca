//! An adapter that misbehaves fails its own run and nothing else.

use crate::support::{Client, World, on_path, repository};
use serde_json::json;
use std::path::PathBuf;
use std::process::Command;
use std::sync::OnceLock;

fn module() -> &'static PathBuf {
    static BUILT: OnceLock<PathBuf> = OnceLock::new();
    BUILT.get_or_init(|| {
        let (target, folder) = ("wasm32-unknown-unknown", PathBuf::from(env!("CARGO_TARGET_TMPDIR")).join("faulty"));
        let mut build = Command::new(bridge_adapter::BUILT_WITH.0);
        build.args([
            "build",
            "--quiet",
            "--offline",
            "--package=faulty-adapter",
            "--profile=adapter",
            "--target",
            target,
            "--target-dir",
        ]);
        assert!(
            build
                .arg(&folder)
                .env("RUSTC", bridge_adapter::BUILT_WITH.1)
                .current_dir(repository())
                .status()
                .unwrap()
                .success()
        );
        folder.join(target).join("adapter/faulty_adapter.wasm")
    })
}

fn serve(world: &mut World) -> Client {
    let (manifest, file) = (repository().join("tests/faulty/adapter.toml"), world.outside.join("faulty.wasm"));
    let [module, manifest, path] = [module(), &manifest, &file].map(|path| path.to_str().unwrap());
    world.run(&["adapter", "pack", module, "--manifest", manifest, "--output", path]).ok();
    world.sign(&file, &world.trusted_key(), "bridge-adapter");
    world.set("FAULTY_BRIDGE_ENTRY", world.standin());
    Client::connect(crate::abuse::capped(world, &["--adapter", path, "--tools=ask"]), false)
}

#[test]
fn an_adapter_that_loops_hoards_traps_or_floods_fails_its_own_run() {
    require!(on_path("ssh-keygen").is_some(), "ssh-keygen");
    let mut world = World::new();
    let client = serve(&mut world);
    let misdeeds = [
        ("loop", "limits.adapter_call_ms"),
        ("hoard", "limits.adapter_memory_bytes"),
        ("trap", "unreachable"),
        ("flood", "limits.adapter_return_bytes"),
    ];
    for (misdeed, reason) in misdeeds {
        for stage in ["plan", "feed", "finish"] {
            // Where the fault comes while the CLI is at work, the CLI has to be stopped too.
            let prompt = if stage == "feed" { "$ sleep 600" } else { "hello" };
            let reply = client.call("ask_faulty", json!({"prompt": prompt, "fault": format!("{misdeed} in {stage}")}));
            assert_has!(reply.error("adapter_fault"), reason);
        }
    }
    assert_eq!(world.strays(), []);
    assert_eq!(client.call("ask_faulty", json!({"prompt": "$ echo alive"})).ok()["answer"], "alive");
    assert_eq!(world.audit().len(), 13);
}

#[test]
fn a_plan_outside_the_manifest_starts_nothing() {
    require!(on_path("ssh-keygen").is_some(), "ssh-keygen");
    let mut world = World::new();
    let client = serve(&mut world);
    let ask =
        |fault, tier| client.call("ask_faulty", json!({"prompt": "$ touch started", "fault": fault, "tier": tier}));
    for (fault, tier, reason) in [
        ("argument", "workspace-write", "the argument `--invented`"),
        ("prompt as argument", "workspace-write", "the argument `$ touch started`"),
        ("variable", "workspace-write", "the variable `LD_PRELOAD`"),
        ("higher tier", "read-only", "the argument `--write`"),
    ] {
        assert_has!(ask(fault, tier).error("adapter_fault"), reason);
    }
    let risky = client.call("ask_faulty", json!({"prompt": "x", "risky": true, "tier": "read-only"}));
    assert_has!(risky.error("denied"), "needs the tier workspace-write");
    assert_eq!(world.read("started"), None);
    ask("higher tier", "workspace-write").ok();
    assert!(world.read("started").is_some());
}

#[test]
fn the_output_file_is_read_only_if_it_is_a_plain_file() {
    require!(on_path("ssh-keygen").is_some(), "ssh-keygen");
    let mut world = World::new();
    let secret = world.write(world.outside.join("secret"), "secret");
    let client = serve(&mut world);
    let answer = |script: &str| {
        let prompt = format!("$ set -- $ARGS; {script}; echo stream");
        client.call("ask_faulty", json!({"prompt": prompt, "fault": "files"})).ok()["answer"].clone()
    };
    assert_eq!(answer("head -c 5 $3 > $5"), "$ set");
    assert_eq!(answer(&format!("ln -s {} $5", secret.display())), "stream");
    assert_eq!(answer("mkfifo $5"), "stream");
}
