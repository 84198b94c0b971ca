//! Real tools in a private copy run the copy's code, and leave the workspace as it is.

use super::rig::tools_for;
use crate::runs::{changed, fingerprint, isolated};
use crate::support::*;
use crate::toolchains::{install_rust, prepend_path};
use serde_json::json;

macro_rules! with_installed_tools {
    ($($name:ident),*) => {$(
        mod $name {
            use crate::support::Mode;

            #[test]
            #[ignore = "make test-clis"]
            fn with_namespaces() {
                require!(Mode::best().is_possible(), "namespaces");
                super::$name(Mode::best());
            }

            #[test]
            #[ignore = "make test-clis"]
            fn at_the_floor() {
                super::$name(Mode { root: false, ..Mode::floor() });
            }
        }
    )*};
}

with_installed_tools!(
    vitest_in_an_npm_workspace,
    a_pnpm_workspace,
    editable_installs,
    cargo_with_a_path_dependency,
    codex
);

/// `test` passes in the copy, and fails once 42 has become 41 in `source`.
fn sees_the_copy(world: &World, test: &str, source: &str) {
    world.sh(test).ok();
    let before = fingerprint(world, ".");
    let run = format!("({test}) > $TMPDIR/log 2>&1; echo exit $?; cat $TMPDIR/log");
    let result = isolated(world, &format!("{run}; echo BROKEN; sed -i s/42/41/ {source}; {run}"), &[]);
    let (whole, broken) = result["answer"].as_str().unwrap().split_once("BROKEN\n").unwrap();
    assert!(whole.starts_with("exit 0\n"), "{whole}");
    assert!(!broken.starts_with("exit 0\n") && broken.contains("41"), "{broken}");
    assert_eq!((changed(&result), &result["refused"]), (vec![format!("modified {source}")], &json!([])));
    assert!(result["warnings"].is_null(), "{result:#}");
    assert_eq!(fingerprint(world, "."), before);
}

fn two_packages(mode: Mode, tool: &str, version: &str) -> (World, std::path::PathBuf) {
    let mut world = World::in_mode(mode);
    let tools = tools_for(&world, &["node", tool]);
    prepend_path(&mut world, tools.join("node/bin/node").canonicalize().unwrap().parent().unwrap());
    world.write(".gitignore", "node_modules/\n");
    world.write("package.json", json!({"private": true, "workspaces": ["packages/*"]}).to_string());
    let lib =
        json!({"name": "lib", "version": "1.0.0", "type": "module", "main": "index.js", "bin": {"answer": "bin.js"}});
    world.write("packages/lib/package.json", lib.to_string());
    world.write("packages/lib/index.js", "export const answer = 42;\n");
    let check = "import { answer } from 'lib'; import assert from 'node:assert'; assert.equal(answer, 6 * 7);\n";
    world.script("packages/lib/bin.js", &format!("#!/usr/bin/env node\n{}", check.replace("'lib'", "'./index.js'")));
    let app = json!({"name": "app", "type": "module", "dependencies": {"lib": version}, "scripts": {"test": "node check.js", "bin": "answer"}});
    world.write("packages/app/package.json", app.to_string());
    world.write("packages/app/check.js", check);
    (world, tools.join(tool).join("node_modules"))
}

fn vitest_in_an_npm_workspace(mode: Mode) {
    require!(tools().join("vitest").exists(), "scripts/install-clis vitest");
    let (world, installed) = two_packages(mode, "vitest", "1.0.0");
    let test = "import { answer } from 'lib'; import { expect, test } from 'vitest';\ntest('it', () => expect(answer).toBe(6 * 7));\n";
    world.write("packages/app/answer.test.js", test);
    // vite compiles a config into `node_modules`.
    world.write("vitest.config.mjs", "export default {};\n");
    world.write(".npmrc", "update-notifier=false\n");
    world.sh(&format!("npm install --offline --no-audit && cp -R {}/. node_modules", installed.display())).ok();
    world.git_init();
    sees_the_copy(&world, "node_modules/.bin/vitest run", "packages/lib/index.js");
    sees_the_copy(&world, "npm test -w app", "packages/lib/index.js");
}

fn a_pnpm_workspace(mode: Mode) {
    require!(tools().join("pnpm").exists(), "scripts/install-clis pnpm");
    let (mut world, installed) = two_packages(mode, "pnpm", "workspace:*");
    prepend_path(&mut world, &installed.join(".bin"));
    world.write("pnpm-workspace.yaml", "packages: ['packages/*']\nupdateNotifier: false\n");
    world.sh("pnpm install --offline").ok();
    world.git_init();
    for script in ["test", "bin"] {
        sees_the_copy(&world, &format!("pnpm --filter app run {script}"), "packages/lib/index.js");
    }
}

/// setuptools installs a `src` folder by a path file, and any other layout by a finder.
fn editable_installs(mode: Mode) {
    require!(tools().join("setuptools").exists(), "scripts/install-clis setuptools");
    for (source, venv) in [
        ("src/deep/__init__.py", ".venv"),
        ("deep/__init__.py", "env"),
        ("deep/__init__.py", "../home/.virtualenvs/mine"),
    ] {
        let mut world = World::in_mode(mode);
        require!(world.sh("python3 -m pytest --version").code == Some(0), "the system's pytest");
        let setuptools = tools_for(&world, &["setuptools"]).join("setuptools");
        world.write(".gitignore", "__pycache__/\n*.egg-info/\n.venv/\n");
        world.write("pyproject.toml", "[project]\nname = 'deep'\nversion = '1'\nscripts = { check = 'deep:check' }\n");
        world.write(source, "ANSWER = 42\ndef check(): assert ANSWER == 6 * 7, ANSWER\n");
        world.write("tests/test_it.py", "import deep\ndef test_it(): deep.check()\n");
        world.git_init();
        let pip = format!("PYTHONPATH=$(echo {}/lib/*/site-packages) {venv}/bin/python -m pip", setuptools.display());
        world.sh(&format!("python3 -m venv --without-pip --system-site-packages {venv} && {pip} install --no-index --no-build-isolation -e .")).ok();
        let active = world.workspace.join(venv).canonicalize().unwrap();
        prepend_path(world.set("VIRTUAL_ENV", &active), &active.join("bin"));
        // Python knows a changed source by its size and the second of its time, and both may stay the same here.
        for test in ["cd tests && python -B -m pytest -q", "cd tests && PYTHONDONTWRITEBYTECODE=1 check"] {
            sees_the_copy(&world, test, source);
        }
        if !venv.starts_with("..") {
            sees_the_copy(
                &world,
                &format!("PATH=/usr/bin; . {venv}/bin/activate; cd tests && python -B -m pytest -q"),
                source,
            );
        }
    }
}

fn cargo_with_a_path_dependency(mode: Mode) {
    require!(on_path("rustup").is_some(), "rustup");
    let mut world = World::in_mode(mode);
    install_rust(&mut world, mode);
    let package = |name| format!("[package]\nname = '{name}'\nversion = '1.0.0'\nedition = '2021'\n");
    world.write(".gitignore", "/target\n");
    world.write("Cargo.toml", package("app") + "[workspace]\n[dependencies]\ndeep = { path = 'deep' }");
    world.write("src/lib.rs", "#[test] fn multiplies() { assert_eq!(deep::ANSWER, 6 * 7); }");
    world.write("deep/Cargo.toml", package("deep"));
    world.write("deep/src/lib.rs", "pub const ANSWER: u8 = 42;");
    world.git_init();
    sees_the_copy(&world, "cargo test --offline --lib", "deep/src/lib.rs");
}

fn codex(mode: Mode) {
    require!(super::codex::CODEX.can_run(), super::NEEDS);
    super::matrix::in_a_copy(&super::codex::CODEX, mode);
}
