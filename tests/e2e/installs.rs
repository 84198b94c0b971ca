//! CLIs start however they were installed, and their installation opens nothing else.
//!
//! Each layout is that of the real installer. The CLI in it ends by starting the stand-in.

use crate::support::{Mode, World, tools};
use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

const SECRETS: [&str; 4] = [".local/share/notes/private", ".local/private", ".cargo/credentials.toml", ".npmrc"];

/// Like codex, a script that starts a program from another package. It tells which node ran it.
const NODE_CLI: &str = r#"#!/usr/bin/env node
const env = { ...process.env, RUN_BY: process.argv0 };
require("child_process").spawnSync(require.resolve("native/standin"), process.argv.slice(2), { stdio: "inherit", env });
"#;

fn node() -> PathBuf {
    tools().join("node/bin/node")
}

/// A world with no CLI and a bare PATH, as a desktop client gives.
fn bare(mode: Mode) -> World {
    let mut world = World::in_mode(mode);
    world.env.remove("CODEX_BRIDGE_ENTRY");
    for name in SECRETS {
        world.write(world.home.join(name), "secret\n");
    }
    world
}

fn on_path(world: &mut World, folders: &[&Path]) {
    let folders = folders.iter().copied().chain(["/usr/bin", "/bin"].map(Path::new));
    world.set("PATH", std::env::join_paths(folders).unwrap());
}

fn link(target: impl AsRef<Path>, link: &Path) {
    fs::create_dir_all(link.parent().unwrap()).unwrap();
    symlink(target, link).unwrap();
}

fn place_standin(world: &World, path: &Path) {
    world.sh(&format!("install -D {} {}", world.standin().display(), path.display())).ok();
}

fn npm_package(world: &World, node_modules: &Path) -> PathBuf {
    place_standin(world, &node_modules.join("native/standin"));
    world.script(node_modules.join("cli/bin/cli.js"), NODE_CLI)
}

/// What `npm install -g` leaves in a node's own prefix.
fn node_prefix(world: &World, prefix: &Path) {
    link(node(), &prefix.join("bin/node"));
    npm_package(world, &prefix.join("lib/node_modules"));
    link("../lib/node_modules/cli/bin/cli.js", &prefix.join("bin/codex"));
}

/// Checks that the CLI answers and finds no secret. Returns the node that ran it.
#[track_caller]
fn works(world: &World) -> String {
    let read = format!("cd; cat {} 2>/dev/null", SECRETS.join(" "));
    assert_eq!(world.sh(&read).ok().lines().count(), SECRETS.len());
    let answer = world.answer(&format!("{read}; ls .local 2>/dev/null | grep private; echo \"by $RUN_BY.\""));
    answer.strip_prefix("by ").unwrap_or_else(|| panic!("{answer}")).trim_end_matches('.').into()
}

fn in_both_modes(check: impl Fn(World, &Path)) {
    require!(node().exists(), "scripts/install-clis");
    for mode in [Mode::best(), Mode::floor()] {
        let world = bare(mode);
        let home = world.home.clone();
        check(world, &home);
    }
}

#[test]
fn nvm_works_with_its_own_node_on_path_or_not() {
    in_both_modes(|mut world, home| {
        let [old, new] = ["v9.0.0", "v22.1.0"].map(|version| home.join(".nvm/versions/node").join(version));
        [&old, &new].iter().for_each(|prefix| node_prefix(&world, prefix));
        assert_eq!(Path::new(&works(&world)), new.join("bin/node"));
        on_path(&mut world, &[&old.join("bin")]);
        assert_eq!(Path::new(&works(&world)), old.join("bin/node"));
    });
}

/// A manager that reads the version from `config`, and starts `tool` of that version.
fn manager(config: &str, installs: &str, tool: &str) -> String {
    format!("#!/bin/sh\nset -e\nPATH=$HOME/{installs}/$(grep -o '[0-9][0-9.]*' ~/{config})/bin:$PATH\n{tool} \"$@\"\n")
}

#[test]
fn asdf_s_shims_work() {
    in_both_modes(|mut world, home| {
        node_prefix(&world, &home.join(".asdf/installs/nodejs/22.1.0"));
        world.write(home.join(".tool-versions"), "nodejs 22.1.0\n");
        world.script(home.join("bin/asdf"), &manager(".tool-versions", ".asdf/installs/nodejs", "shift; exec"));
        world.script(home.join(".asdf/shims/codex"), "#!/usr/bin/env bash\nexec asdf exec \"codex\" \"$@\"\n");
        on_path(&mut world, &[&home.join(".asdf/shims"), &home.join("bin")]);
        works(&world);
    });
}

#[test]
fn mise_s_shims_work() {
    in_both_modes(|world, home| {
        node_prefix(&world, &home.join(".local/share/mise/installs/node/22.1.0"));
        world.write(home.join(".config/mise/config.toml"), "[tools]\nnode = \"22.1.0\"\n");
        let mise = manager(".config/mise/config.toml", ".local/share/mise/installs/node", "exec \"${0##*/}\"");
        link(world.script(home.join(".local/bin/mise"), &mise), &home.join(".local/share/mise/shims/codex"));
        works(&world);
    });
}

#[test]
fn volta_s_shims_work() {
    in_both_modes(|world, home| {
        node_prefix(&world, &home.join(".volta/tools/image/node/22.1.0"));
        world.write(home.join(".volta/tools/user/platform.json"), r#"{"node": {"runtime": "22.1.0"}}"#);
        let shim = manager(".volta/tools/user/platform.json", ".volta/tools/image/node", "exec \"${0##*/}\"");
        link(world.script(home.join(".volta/bin/volta-shim"), &shim), &home.join(".volta/bin/codex"));
        works(&world);
    });
}

#[test]
fn pnpm_s_wrapper_works() {
    const WRAPPER: &str = r#"#!/bin/sh
basedir=$(dirname "$(echo "$0" | sed -e 's,\\,/,g')")
if [ -x "$basedir/node" ]; then
  exec "$basedir/node"  "$basedir/global/5/.pnpm/cli@1.0.0/node_modules/cli/bin/cli.js" "$@"
else
  exec node  "$basedir/global/5/.pnpm/cli@1.0.0/node_modules/cli/bin/cli.js" "$@"
fi
"#;
    in_both_modes(|mut world, home| {
        let pnpm = home.join(".local/share/pnpm");
        let store = pnpm.join("global/5/.pnpm");
        world.script(store.join("cli@1.0.0/node_modules/cli/bin/cli.js"), NODE_CLI);
        place_standin(&world, &store.join("native@1.0.0/node_modules/native/standin"));
        link("../../native@1.0.0/node_modules/native", &store.join("cli@1.0.0/node_modules/native"));
        world.script(pnpm.join("codex"), WRAPPER);
        on_path(&mut world, &[node().parent().unwrap()]);
        works(&world);
    });
}

#[test]
fn pipx_and_a_plain_virtual_environment_work() {
    for venv in [".local/share/pipx/venvs/cli", "tools/cli-venv"] {
        in_both_modes(|world, home| {
            let venv = home.join(venv);
            world.sh(&format!("python3 -m venv --without-pip {}", venv.display())).ok();
            let packages = PathBuf::from(world.sh(&format!("echo {}/lib/*/site-packages", venv.display())).ok());
            place_standin(&world, &packages.join("standin"));
            world.write(
                packages.join("cli.py"),
                "import os, sys\nos.execv(os.path.dirname(__file__) + '/standin', sys.argv)",
            );
            let script =
                world.script(venv.join("bin/codex"), &format!("#!{}/bin/python\nimport cli\n", venv.display()));
            link(script, &home.join(".local/bin/codex"));
            works(&world);
        });
    }
}

#[test]
fn a_program_in_the_user_s_bin_folder_opens_nothing_beside_it() {
    for folder in [".local/bin", ".cargo/bin"] {
        in_both_modes(|mut world, home| {
            place_standin(&world, &home.join(folder).join("codex"));
            on_path(&mut world, &[&home.join(folder)]);
            works(&world);
        });
    }
}

#[test]
fn a_script_that_is_not_executable_runs_under_node() {
    in_both_modes(|mut world, home| {
        let entry = npm_package(&world, &home.join("project/node_modules")).with_file_name("plain.js");
        world.write(&entry, NODE_CLI.split_once('\n').unwrap().1);
        on_path(world.set("CODEX_BRIDGE_ENTRY", entry), &[node().parent().unwrap()]);
        assert_eq!(Path::new(&works(&world)), node());
    });
}

#[test]
fn a_program_or_interpreter_planted_in_the_workspace_is_not_picked() {
    in_both_modes(|mut world, home| {
        let planted = world.workspace.join("node_modules/.bin");
        for name in ["codex", "node"] {
            world.script(planted.join(name), "#!/bin/sh\necho planted | tee ran\n");
            link(planted.join(name), &world.workspace.join(name));
            link(planted.join(name), &home.join("links").join(name));
        }
        let first = [planted.as_path(), ".".as_ref(), "".as_ref(), &home.join("links")];
        on_path(&mut world, &first);
        let refused = world.run(&["ask", "codex", "hello"]);
        assert_has!(refused.stderr, "no `codex` on PATH outside the workspace");

        link(npm_package(&world, &home.join("mine/node_modules")), &home.join("bin/codex"));
        on_path(&mut world, &[&first[..], &[&home.join("bin"), node().parent().unwrap()]].concat());
        assert_eq!(Path::new(&works(&world)), node());
        assert_eq!(world.read("ran"), None);
        assert_eq!(world.sh("codex && node").ok(), "planted\nplanted");
    });
}

#[test]
fn a_program_where_any_agent_may_write_is_not_picked() {
    let mut world = bare(Mode::best());
    let folder = world.outside.join("bin");
    place_standin(&world, &folder.join("codex"));
    on_path(&mut world, &[&folder]);
    assert_eq!(world.ask("$ echo hi", &[])["answer"], "hi");
    assert_eq!(world.ask("$ echo hi", &["--allow-write=../outside"])["error"]["kind"], "cli_missing");
    assert_eq!(world.set("PI_BRIDGE_CWD", "../outside").ask("$ echo hi", &[])["error"]["kind"], "cli_missing");
}

#[test]
fn an_adapter_that_names_a_launcher_is_refused_unless_the_operator_names_it() {
    let mut world = bare(Mode::best());
    let (folder, file) = (world.outside.clone(), world.outside.join("codex.wasm"));
    world.run(&["adapter", "export", "codex", "--output", file.to_str().unwrap()]).ok();
    let keys = "ssh-keygen -q -t ed25519 -N '' -f key && echo \"me $(cat key.pub)\" > signers";
    world.sh(&format!("cd {} && {keys}", folder.display())).ok();
    world.flag(format!("--trust={}/signers", folder.display()));
    let ask = |world: &World| world.run(&["ask", "codex", "--adapter", file.to_str().unwrap(), "$ echo started"]);

    let (built, line) = (fs::read(&file).unwrap(), br#"program = "codex""#);
    let at = built.windows(line.len()).position(|window| window == line).unwrap();
    for name in ["bash", "env", "python3"] {
        let mut bytes = built.clone();
        bytes[at..at + line.len()]
            .copy_from_slice(format!("{:1$}", format!("program={name:?}"), line.len()).as_bytes());
        fs::write(&file, bytes).unwrap();
        let sign = "rm -f codex.wasm.sig; ssh-keygen -Y sign -f key -n bridge-adapter codex.wasm";
        world.sh(&format!("cd {} && {sign}", folder.display())).ok();
        assert_has!(ask(&world).stderr, format!("`{name}` can run anything"));
    }
    world.set("CODEX_BRIDGE_ENTRY", world.standin());
    assert_eq!(ask(&world).ok(), "started");
}
