//! The jail leaves real work alone, and package caches out of an agent's hands.

use crate::clis::codex::CODEX;
use crate::clis::rig::tools_for;
use crate::clis::{NEEDS, Rig};
use crate::support::{Mode, World, on_path, tools};
use serde_json::json;
use std::process::Command;

/// Root and an ordinary user, each with namespaces and at the floor.
macro_rules! in_four_modes {
    ($($name:ident),*) => {$(
        mod $name {
            in_every_mode!(@ $name:
                root_with_namespaces (true, true, None), root_at_the_floor (true, false, Some(4)),
                user_with_namespaces (false, true, None), user_at_the_floor (false, false, Some(4)));
        }
    )*};
}

in_four_modes!(git_shows_changes, cargo_test_passes, npm_test_passes, pytest_passes, package_caches_cannot_be_written);

pub fn prepend_path(world: &mut World, folder: &std::path::Path) {
    let path = format!("{}:{}", folder.display(), world.env["PATH"].display());
    world.set("PATH", path);
}

fn git_shows_changes(mode: Mode) {
    let world = World::in_mode(mode);
    world.write("tracked.txt", "old\n");
    world.git_init();
    let answer =
        world.answer("echo new > tracked.txt; : > other.txt; git status --short; git diff; git log --format=%an");
    assert!(answer.starts_with(" M tracked.txt\n?? other.txt\ndiff --git"), "{answer}");
    assert!(answer.ends_with("-old\n+new\nTest"), "{answer}");
}

/// This machine's rustup and toolchain, laid out in the world's home.
pub fn install_rust(world: &mut World, mode: Mode) {
    let (rustup, usual) = (on_path("rustup").unwrap(), world.home.join(".rustup"));
    // What is in an ordinary user's home is given to that user, which must not befall the real toolchain.
    let real = if mode.root { usual.clone() } else { world.root.join("bin/rustup") };
    let script = r#"set -e
        from=$(rustc --print sysroot) to=$2/toolchains/local
        mkdir -p "$to" "$1/.cargo/bin"
        cp -al "$from/bin" "$from/lib" "$to" || { rm -rf "$to/bin" "$to/lib" && cp -a "$from/bin" "$from/lib" "$to"; }
        printf 'version = "12"\ndefault_toolchain = "local"\n' > "$2/settings.toml"
        [ -e "$1/.rustup" ] || ln -s "$2" "$1/.rustup"
        cp "$3" "$1/.cargo/bin/rustup"
        for tool in cargo rustc rustdoc; do ln -s rustup "$1/.cargo/bin/$tool"; done"#;
    world.finish(Command::new("sh").args(["-c", script, "sh"]).arg(&world.home).arg(real).arg(rustup), b"").ok();
    prepend_path(world, &world.home.join(".cargo/bin"));
}

/// A crate whose dependency is in the registry cache. The registry itself is out of the jail's reach.
fn make_crate(world: &World) {
    let registry = world.outside.display();
    let package = |name| format!("[package]\nname = '{name}'\nversion = '1.0.0'\nedition = '2021'\n");
    world.write(world.outside.join("six-1.0.0/Cargo.toml"), package("six"));
    world.write(world.outside.join("six-1.0.0/src/lib.rs"), "pub const SIX: u8 = 6;");
    world.write(
        world.outside.join("index/config.json"),
        json!({"dl": format!("file://{registry}/{{crate}}")}).to_string(),
    );
    world.write(world.home.join(".cargo/config.toml"), format!("registries.mine.index = 'file://{registry}/index'"));
    world.write("Cargo.toml", package("mine") + "[dependencies]\nsix = { version = '1', registry = 'mine' }");
    world.write("src/lib.rs", "#[test] fn multiplies() { assert_eq!(six::SIX * 7, 42); }");
    world.git_init();
    let publish = r#"tar czf six six-1.0.0 && sum=$(sha256sum six | cut -c1-64) && cd index && mkdir -p 3/s &&
        printf '{"name":"six","vers":"1.0.0","deps":[],"features":{},"cksum":"%s"}\n' $sum > 3/s/six &&
        git init -q && git add -A && git commit -qm publish"#;
    world.sh(&format!("(cd {registry} && {publish}) && cargo fetch")).ok();
}

fn cargo_test_passes(mode: Mode) {
    require!(on_path("rustup").is_some(), "rustup");
    let mut world = World::in_mode(mode);
    install_rust(&mut world, mode);
    make_crate(&world);
    let answer = world.answer("cargo test; echo exit $?");
    assert_has!(answer, "test multiplies ... ok");
    assert!(answer.ends_with("exit 0"), "{answer}");
}

/// Left alone, codex starts a login shell, which reads files that the jail hides.
#[test]
fn codex_s_shell_finds_the_user_s_toolchain() {
    require!(CODEX.can_run(), NEEDS);
    require!(on_path("rustup").is_some(), "rustup");
    let mut rig = Rig::new(&CODEX, Mode::best());
    install_rust(&mut rig.world, Mode::best());
    rig.world.write(rig.home(".profile"), "PATH=$HOME/.cargo/bin:$PATH\n");
    let prompt = "[[show:rustc --print sysroot; git --version]]";
    let result = rig.ask(&rig.serve(), json!({"prompt": prompt, "tier": "workspace-write"})).ok();
    assert_has!(result["answer"], ".rustup/toolchains/local");
    assert_has!(result["answer"], "git version");
    assert!(!result["answer"].to_string().contains(".profile"), "{result:#}");
}

const NODE_TEST: &str = r#"
const { once } = require("node:events");
require("node:test")("a server on localhost answers", async () => {
  const server = require("node:http").createServer((_, response) => response.end("hello")).listen(0);
  await once(server, "listening");
  const response = await fetch(`http://localhost:${server.address().port}`);
  require("node:assert").equal(await response.text(), "hello");
  server.close();
});
"#;

fn npm_test_passes(mode: Mode) {
    require!(tools().join("node/bin/node").exists(), "scripts/install-clis");
    let mut world = World::in_mode(mode);
    let node = tools_for(&world, &["node"]).join("node/bin/node").canonicalize().unwrap();
    prepend_path(&mut world, node.parent().unwrap());
    world.write("package.json", json!({"scripts": {"test": "node --test --test-reporter=tap"}}).to_string());
    world.write("server.test.js", NODE_TEST);
    world.write(world.home.join(".npmrc"), "//registry.test/:_authToken=dummy\n");
    let answer = world.answer("npm test; echo exit $?");
    assert_has!(answer, "# pass 1");
    assert!(answer.ends_with("exit 0"), "{answer}");
}

const PYTHON_TEST: &str = r#"
import http.server, multiprocessing, sqlite3, threading, urllib.request

def test_a_server_on_localhost_answers():
    server = http.server.HTTPServer(("127.0.0.1", 0), http.server.SimpleHTTPRequestHandler)
    threading.Thread(target=server.handle_request).start()
    assert b"test_all.py" in urllib.request.urlopen(f"http://127.0.0.1:{server.server_port}").read()

def test_temporary_files_work(tmp_path):
    sqlite3.connect(tmp_path / "data").execute("create table notes (text)")

def test_a_child_process_answers():
    ours, theirs = multiprocessing.Pipe()
    multiprocessing.Process(target=theirs.send, args=(42,)).start()
    assert ours.recv() == 42

def test_a_pool_works():
    with multiprocessing.Pool(2) as pool:
        assert pool.map(abs, [-1, -2]) == [1, 2]
"#;

fn pytest_passes(mode: Mode) {
    let mut world = World::in_mode(mode);
    require!(world.sh("python3 -m pytest --version").code == Some(0), "the system's pytest");
    world.write("test_all.py", PYTHON_TEST);
    assert_has!(world.answer("python3 -m pytest -q"), "4 passed");

    let make = "for venv in .venv ~/.virtualenvs/mine; do
        python3 -m venv --without-pip --system-site-packages $venv &&
        echo 'def test_is_installed(): pass' > $(echo $venv/lib/*/site-packages)/only_here.py
    done";
    world.sh(make).ok();
    let active = world.home.join(".virtualenvs/mine");
    prepend_path(world.set("VIRTUAL_ENV", &active), &active.join("bin"));
    let answer =
        world.answer("for python in .venv/bin/python python; do $python -m pytest -q --pyargs only_here; done");
    assert_eq!(answer.matches("1 passed").count(), 2, "{answer}");
}

fn package_caches_cannot_be_written(mode: Mode) {
    let world = World::in_mode(mode);
    let caches = [".cargo/registry/src", ".npm/_cacache", ".cache/pip/wheels", ".m2/repository", "go/pkg/mod"];
    for cache in caches {
        world.write(world.home.join(cache).join("package"), "honest");
    }
    let poison = format!(
        "for cache in {}; do for file in package new; do (echo bad > ~/$cache/$file) 2>/dev/null && echo wrote; done; done; :",
        caches.join(" ")
    );
    let own = r#"for cache in "$npm_config_cache" "$PIP_CACHE_DIR"; do mkdir -p "$cache" && echo own; done"#;
    // maven's is shown at its own path, where the run writes a copy.
    assert_eq!(world.answer(&format!("{poison}; {own}")), "wrote\nwrote\nown\nown");
    assert_eq!(world.sh(&format!("cd; cat {}/*", caches.join("/* "))).ok(), "honest".repeat(caches.len()));
    assert_eq!(world.sh(&poison).ok().matches("wrote").count(), 2 * caches.len());
}
