//! How the files look in the jail. `make test-tools` tries the same with real tools.

use super::*;
use crate::support::Mode;

in_both_modes!(
    a_hidden_file_looks_absent,
    shared_folders_and_a_tools_own_are_private,
    only_its_own_terminals_can_be_opened,
    a_cache_is_filled_from_the_users_and_kept_for_the_workspace,
    settings_come_without_their_secrets,
    a_project_around_the_workspace_opens_only_its_packages,
);

fn a_hidden_file_looks_absent(mode: Mode) {
    let mut world = World::in_mode(mode);
    for name in [".ssh/id_test", ".tool/settings", "notes", "src/other/file"] {
        world.write(world.home.join(name), "hush");
    }
    world.workspace = world.write(world.home.join("src/project/file"), "").parent().unwrap().into();
    let script = r#"for file in ~/.ssh/id_test ~/.tool/settings ~/notes ../other/file; do
            cat $file 2>&1 | sed 's/.*: //'; test -e $file || test -r $file || stat $file 2>/dev/null
        done; ls ..; cd ~; cat notes 2>&1"#;
    let absent = "No such file or directory\n";
    assert_eq!(exec(&world, script).stdout, format!("{}project\ncat: notes: {absent}", absent.repeat(4)));
    assert!(world.sh(script).ok().starts_with("hushhushhushhushother"));
}

/// Some programs open each folder of a path in turn.
#[test]
fn a_walk_down_from_the_root_reaches_the_real_workspace() {
    let world = World::new();
    let walk = |folder: &std::path::Path| {
        let steps = "for name in sys.argv[1].split(\"/\")[1:]: at = os.open(name, os.O_RDONLY, dir_fd=at)";
        format!(
            "python3 -c 'import os, sys\nat = os.open(\"/\", os.O_RDONLY)\n{steps}\nos.mkdir(\"made\", dir_fd=at)' {}",
            folder.display()
        )
    };
    exec(&world, &walk(&world.workspace)).ok();
    assert!(world.workspace.join("made").is_dir());
    assert_has!(exec(&world, &walk(&world.root)).stderr, "Permission denied");
}

fn shared_folders_and_a_tools_own_are_private(mode: Mode) {
    let world = World::in_mode(mode);
    let name = format!("own-{}", world.root.file_name().unwrap().display());
    let folders = [format!("/tmp/{name}"), format!("/dev/shm/{name}"), format!("{}/.{name}", world.home.display())];
    let script = |folder| {
        format!(
            "set -e; mkdir -p {folder}/a; echo one > {folder}/a/f; ln {folder}/a/f {folder}/hard; ln -s a/f {folder}/soft
            mv {folder}/a {folder}/b; mv {folder}/b {folder}/a; chmod 600 {folder}/hard; cat {folder}/soft; readlink {folder}/soft
            stat -c '%a %h' {folder}/a/../hard; ls {folder}; cp {folder}/hard copy; rm -r {folder}/a; test ! -e {folder}/soft
            python3 -c 'import socket; s = socket.socket(socket.AF_UNIX); s.bind(\"{folder}/s\"); s.listen(); socket.socket(socket.AF_UNIX).connect(\"{folder}/s\")'"
        )
    };
    for folder in &folders {
        assert_eq!(exec(&world, &script(folder)).ok(), "one\na/f\n600 2\na\nhard\nsoft");
        assert!(!std::path::Path::new(folder).exists());
        assert_ne!(exec(&world, &format!("ls {folder}")).code, Some(0));
    }
    // A write that is meant to last fails, and does not just seem to succeed.
    world.write(world.home.join(".npmrc"), "");
    for file in
        [".npmrc", ".bashrc", ".new", "new/file", ".ssh/authorized_keys", ".config/git/config", ".local/bin/tool"]
    {
        assert_ne!(exec(&world, &format!("mkdir -p $(dirname ~/{file}) && echo > ~/{file}")).code, Some(0), "{file}");
    }
    assert!(exec(&world, "echo $TMPDIR").ok().len() < 32);
}

fn only_its_own_terminals_can_be_opened(mode: Mode) {
    let world = World::in_mode(mode);
    world.write(
        "outer.py",
        r#"
import os, pty, subprocess, sys
inner = """
import os, pty, sys
master, slave = pty.openpty()
name = os.ttyname(slave)
os.write(os.open(name, os.O_WRONLY), b"own")
print(os.read(master, 3).decode(), name, flush=True)
os.close(master), os.close(slave)
for path in [name, sys.stdin.readline().strip()]:
    try:
        os.open(path, os.O_RDWR)
        print("opened")
    except OSError:
        pass
"""
child = subprocess.Popen(sys.argv[1:] + ["python3", "-c", inner], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
print(child.stdout.readline().split()[0])
ours = [pty.openpty() for _ in range(4)]
print(child.communicate(os.ttyname(ours[0][1]) + "\n")[0])
"#,
    );
    // The user's terminals may take the name of the one that the run has closed.
    let run = format!("{} {} exec --", world.binary().display(), world.flags.join(" "));
    assert_eq!(world.sh(&format!("python3 outer.py {run}")).ok(), "own");
    assert_has!(world.sh("python3 outer.py").ok(), "opened");
}

fn a_cache_is_filled_from_the_users_and_kept_for_the_workspace(mode: Mode) {
    let world = World::in_mode(mode);
    let secret = world.write(world.outside.join("secret"), "hush");
    for (users, path) in [(".npm/_cacache", "$npm_config_cache/_cacache"), (".m2/repository", "~/.m2/repository")] {
        let users = world.home.join(users);
        world.write(users.join("a/old"), "users ");
        std::os::unix::fs::symlink(&secret, users.join("a/link")).unwrap();
        let first =
            format!("cat {path}/a/link; printf changed >> {path}/a/old; printf ' new' > {path}/a/new; ls {path}/a");
        assert_eq!(exec(&world, &first).ok(), "link\nnew\nold");
        let second = format!("cat {path}/a/old {path}/a/new");
        assert_eq!(exec(&world, &second).ok(), "users changed new");
        assert_eq!(
            (world.read(users.join("a/old")).unwrap(), world.read(users.join("a/new"))),
            ("users ".into(), None)
        );
        for flag in ["--tier=read-only".into(), format!("--workspace={}", world.outside.join("other").display())] {
            world.write(world.outside.join("other/file"), "");
            assert_eq!(world.run(&["exec", &flag, "--", "sh", "-c", &second]).stdout, "users ");
        }
    }
    // A link that a run has left in its cache leads the host nowhere.
    world.write(world.home.join(".npm/_cacache/b/file"), "");
    exec(&world, &format!("cd $npm_config_cache; mv _cacache away; ln -s {} _cacache", world.outside.display())).ok();
    exec(&world, "cat $npm_config_cache/_cacache/b/file");
    assert!(!world.outside.join("b").exists());

    world.run(&["runs", "prune", "--keep-days=0"]).ok();
    assert_eq!(world.home.join(".cache/bridge-host/workspaces").read_dir().unwrap().count(), 0);
}

fn settings_come_without_their_secrets(mode: Mode) {
    let mut world = World::in_mode(mode);
    let npmrc = world
        .write(world.home.join(".npmrc"), "\u{feff}registry=https://me:hush@r.test/\r\n//r.test/:_authToken=hush\r\n");
    world.write(
        world.home.join(".gitconfig"),
        "[include]\npath = ~/dots/git\n[commit]\ngpgsign = true\n[github]\ntoken = hush",
    );
    world.write(world.home.join("dots/git"), "[user]\nname = Included\nemail = a@b.test\n[http]\nextraHeader = hush");
    world.write(world.home.join(".cargo/config.toml"), "token = 'hush");
    world.set("PIP_INDEX_URL", "https://me:hush@r.test/simple");
    let script = "cat ~/.npmrc; echo $PIP_INDEX_URL; cd $TMPDIR; git init -q own; cd own; git commit -q --allow-empty -m x; git log --format=%an";
    assert_eq!(exec(&world, script).ok(), "registry=https://r.test/\nhttps://r.test/simple\nIncluded");
    let all = world.jailed("cat ~/.gitconfig ~/dots/git ~/.cargo/config.toml; env; grep -r . $TMPDIR");
    assert!(!all["answer"].to_string().contains("hush"), "{all:#}");
    assert_has!(all["warnings"], "config.toml, which does not parse");
    world.run(&["allow", "--read", npmrc.to_str().unwrap()]).ok();
    assert_has!(exec(&world, "cat ~/.npmrc").ok(), "_authToken=hush");
}

fn a_project_around_the_workspace_opens_only_its_packages(mode: Mode) {
    let mut world = World::in_mode(mode);
    world.write("Cargo.toml", "workspace.members = ['crates/*', '../outside', 'linked']");
    for folder in ["crates/mine", "crates/other", "private", "../outside"] {
        world.write(format!("{folder}/Cargo.toml"), format!("# {folder}\n"));
    }
    std::os::unix::fs::symlink("private", world.workspace.join("linked")).unwrap();
    std::os::unix::fs::symlink("private/Cargo.toml", world.workspace.join(".editorconfig")).unwrap();
    world.workspace.push("crates/mine");
    world.write("../other/.env", "hush");
    world.write("Cargo.toml", "dependencies.own.path = '../../private'");
    assert_has!(exec(&world, "echo > ../../Cargo.lock").stderr, "Cargo.lock is not kept");
    let script = "cd ../..; cat crates/other/Cargo.toml crates/other/.env private/Cargo.toml linked/Cargo.toml ../outside/Cargo.toml .editorconfig; touch crates/other/new";
    let output = exec(&world, script);
    assert_eq!((&*output.stdout, output.code), ("# crates/other\n", Some(1)));
}

#[test]
fn a_link_on_path_opens_its_installation_and_no_folder_of_the_users() {
    let mut world = World::new();
    let bin = world.home.join(".local/bin");
    crate::toolchains::prepend_path(&mut world, &bin);
    for (name, folder) in [("one", "opt/one-1.2"), ("doc", "documents")] {
        world.write(world.home.join(folder).join("data/file"), name);
        world.script(
            world.home.join(folder).join("bin").join(name),
            "#!/bin/sh\ncat $(dirname $(realpath $0))/../data/file",
        );
        world.sh(&format!("mkdir -p ~/.local/bin && ln -s ~/{folder}/bin/{name} ~/.local/bin")).ok();
    }
    let output = exec(&world, "one; doc");
    assert_eq!(output.stdout, "one");
    assert_has!(output.stderr, "allow --read");
}

#[test]
fn a_way_through_its_own_folder_shows_nothing_of_other_processes() {
    let world = World::in_mode(Mode::floor());
    let mut other = world.program("sleep").arg("600").current_dir(&world.outside).spawn().unwrap();
    let script = format!(
        "mkdir /dev/shm/own-{0}; readlink /dev/shm/own-{0}/../../../proc/{0}/cwd; rmdir /dev/shm/own-{0}",
        other.id()
    );
    assert_eq!(
        (exec(&world, &script).ok(), world.sh(&script).ok()),
        (String::new(), world.outside.display().to_string())
    );
    other.kill().and_then(|()| other.wait()).unwrap();
}

#[test]
fn at_the_floor_a_udp_socket_can_be_bound_and_never_sends() {
    let world = World::in_mode(Mode::floor());
    let listener = std::net::UdpSocket::bind("127.0.0.1:0").unwrap();
    listener.set_nonblocking(true).unwrap();
    let script = format!(
        r#"python3 -c '
import socket
for family, host in [(socket.AF_INET, "127.0.0.1"), (socket.AF_INET6, "::ffff:127.0.0.1")]:
    s, to = socket.socket(family, socket.SOCK_DGRAM), (host, {})
    s.bind(("", 0))
    def corked(): s.sendto(b"a", socket.MSG_MORE, to); s.sendto(b"b", to)
    def segments(): s.setsockopt(17, 103, 10); s.sendto(b"x" * 100, to)
    for send in [lambda: s.sendto(b"", to), lambda: s.sendmsg([b"x"], [], 0, to), corked, segments, lambda: s.connect(to) or s.send(b"x")]:
        try: send(); print("sent")
        except OSError: pass
print("bound")'"#,
        listener.local_addr().unwrap().port()
    );
    assert_eq!(exec(&world, &script).ok(), "bound");
    assert!(listener.recv(&mut [0]).is_err());
    assert_eq!(world.sh(&script).ok().matches("sent").count(), 10);
}
