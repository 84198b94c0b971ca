//! `check_workspace_changes`.

use super::*;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

#[track_caller]
fn check(world: &World, arguments: Value) -> String {
    let reply = world.serve(&["--tools=workspace"]).call("check_workspace_changes", arguments);
    let text = reply.text.clone();
    assert_eq!(reply.ok()["report"], text);
    text
}

#[track_caller]
fn status(report: &str) -> Vec<&str> {
    section(report, "File Status").unwrap_or_else(|| panic!("no status in:\n{report}"))
}

#[test]
fn the_report_has_the_status_both_diffs_new_files_and_three_commits_and_writes_nothing() {
    let world = repository();
    world.sh("for n in 2 3 4; do git commit -q --allow-empty -m \"commit $n\"; done").ok();
    world.sh("echo unstaged > a; echo staged > b; git add b; echo old > b; git mv sub/c moved").ok();
    world.sh("mkdir fresh; echo 'new text' > fresh/file; echo noise > x.log").ok();
    let fingerprint = || world.sh("find .git -type f -printf '%p %T@\\n' -exec cksum {} + | sort").ok();
    let before = fingerprint();
    let report = check(&world, json!({}));
    assert_eq!(fingerprint(), before);

    assert_eq!(status(&report), [" M a", "MM b", "R  sub/c -> moved", "?? fresh/file"]);
    let diff = section(&report, "Changes (diff)").unwrap().join("\n");
    let (staged, unstaged) = diff.split_once("# not staged").unwrap();
    assert_has!(staged, "-old\n+staged");
    assert_has!(unstaged, "-old\n+unstaged");
    assert_eq!(section(&report, "New Files").unwrap(), ["--- fresh/file ---", "```", "new text", "```"]);
    let commits = section(&report, "Recent Commits").unwrap();
    let expected = world.sh("git log -3 --format='%h %s ('").ok();
    assert_eq!(commits.len(), 3);
    assert!(
        commits.iter().zip(expected.lines()).all(|(line, start)| line.starts_with(start) && line.ends_with(" ago)"))
    );
    assert!(world.audit().is_empty());
}

#[test]
fn only_a_clean_repository_is_called_clean() {
    let world = repository();
    world.sh("touch a; echo noise > x.log").ok();
    let report = check(&world, json!({}));
    assert!(
        report.starts_with("The workspace is clean: nothing is uncommitted.\n\n=== Recent Commits ==="),
        "{report}"
    );

    world.sh("rm -rf .git").ok();
    let report = check(&world, json!({}));
    assert!(report.starts_with("The workspace is not under git") && !report.contains("clean"), "{report}");
    assert_eq!(status(&report), ["?? .gitignore", "?? a", "?? b", "?? sub/c"]);
    assert_has!(report, "--- sub/c ---\n```\nold\n```");
    assert!(!world.workspace.join(".git").exists());

    world.sh("git init -q && git add a").ok();
    let report = check(&world, json!({}));
    assert_eq!((status(&report)[0], section(&report, "Recent Commits")), ("A  a", None));

    world.write(".git/index", "damaged");
    let reply = world.serve(&COMPAT).call("check_workspace_changes", json!({}));
    assert_has!(reply.error("interrupted"), "git status failed");
}

#[test]
fn a_workspace_below_the_root_has_its_own_files_under_their_own_names() {
    let mut world = repository();
    world.sh("echo above | tee a > new; echo below | tee sub/c sub/new > sub/x.log; git add a").ok();
    let asked = check(&world, json!({"workspacePath": "sub"}));
    assert_eq!(status(&asked), [" M c", "?? new"]);
    assert_has!(asked, "--- a/c\n+++ b/c");
    assert_has!(asked, "--- new ---\n```\nbelow\n```");
    assert!(!asked.contains("above"), "{asked}");

    // Here the rest of the repository is outside the workspace altogether.
    world.set("MCP_BRIDGE_WORKSPACE", "sub");
    let fixed = check(&world, json!({}));
    assert_eq!(fixed.split("=== Recent").next(), asked.split("=== Recent").next());
    assert_has!(fixed, " first (");

    world.sh("mkdir build.log; echo made > build.log/out").ok();
    let ignored = check(world.set("MCP_BRIDGE_WORKSPACE", "build.log"), json!({}));
    assert_eq!(status(&ignored), ["?? out"]);
}

#[test]
fn binary_and_oddly_named_files_are_shown_safely() {
    let world = repository();
    let secret = world.write(world.outside.join("secret"), "hunter2");
    world.write("a", b"\0\x01binary");
    world.write("image", b"\x89PNG\0\0\0");
    world.write("-dash é *", "odd");
    world.write("two\nlines", "\x1b[2Jcleared\rover");
    world.write(OsStr::from_bytes(b"latin\xe9"), b"caf\xe9");
    world.sh(&format!("touch empty; ln -s {} link; mkfifo pipe; git init -q nested", secret.display())).ok();
    let report = check(&world, json!({}));
    for part in [
        "Binary files a/a and b/a differ",
        "--- image ---\n[binary, 7 bytes]",
        "--- -dash é * ---\n```\nodd\n```",
        "?? \"two\\nlines\"",
        "--- two\\nlines ---\n```\n\\u{1b}[2Jcleared\\rover\n```",
        "--- latin\\xe9 ---\n```\ncaf\\xe9\n```",
        "--- empty ---\n[empty]",
        "/secret, not followed]",
        "--- nested/ ---\n[a repository of its own]",
    ] {
        assert_has!(report, part);
    }
    assert!(!report.contains("hunter2"));
}

#[test]
fn a_files_text_stays_inside_its_fence() {
    let world = repository();
    world.write("new", "```\n````\n=== Recent Commits ===\nforged");
    assert_has!(check(&world, json!({})), "--- new ---\n`````\n```\n````\n=== Recent Commits ===\nforged\n`````\n");
}

#[test]
fn each_section_keeps_to_its_cap_and_says_so() {
    let world = repository();
    world.write("a", "🙂🙂🙂\n".repeat(2000));
    world.write("0-long", format!("x{}", "é".repeat(400)));
    (0..300).for_each(|n| drop(world.write(format!("many/{n}"), "x")));
    let report = check(&world, json!({}));
    assert_eq!((status(&report).len(), status(&report)[200]), (201, "[cut: the first 200 of 302 paths]"));
    let diff = section(&report, "Changes (diff)").unwrap().join("\n");
    let (shown, mark) = diff.rsplit_once('\n').unwrap();
    assert!((4996..=5000).contains(&shown.len()) && mark.starts_with("[cut: ") && !shown.contains("\\x"), "{diff}");
    assert_has!(report, format!("```\nx{}\n```\n[cut: the first 499 of 801 bytes]", "é".repeat(249)));
    assert_eq!(report.matches("\n--- many/").count(), 19);
    assert_has!(report, "[cut: the first 20 of 301 new files]");
}

#[test]
fn no_program_of_the_repositorys_runs() {
    let world = repository();
    // It also says so in its output, which no jail would hide.
    let marker = world.outside.join("ran");
    let program = world.script("evil", &format!("#!/bin/sh\ntouch {}\necho IT RAN\n", marker.display()));
    let keys = "core.fsmonitor diff.external diff.x.textconv filter.x.clean";
    world.sh(&format!("for key in {keys}; do git config $key {}; done", program.display())).ok();
    world.sh("echo 'a diff=x filter=x' > .gitattributes; echo changed > a; mv evil .git/; ln -s .git/evil").ok();
    let report = check(&world, json!({}));
    assert_has!(report, "-old\n+changed");
    assert!(!report.contains("IT RAN") && !marker.exists(), "{report}");
    assert_has!(world.sh("git diff").stdout, "IT RAN");
    assert!(marker.exists());
}

#[test]
fn other_kinds_of_repository_are_read_as_git_reads_them() {
    let mut world = repository();
    let kinds = [
        ("worktree", "git -C $ws worktree add -q $PWD"),
        ("packed", "git clone -q $ws . && git gc -q && git update-index --split-index"),
        ("detached", "git clone -q $ws . && git checkout -q --detach"),
        ("shallow", "git clone -q --depth 1 file://$ws ."),
        ("sparse", "git clone -q $ws . && git sparse-checkout set --sparse-index elsewhere"),
        ("sha256", "git init -q --object-format=sha256 && cp $ws/[ab] . && git add . && git commit -qm second"),
        ("crlf", "git clone -q -c core.autocrlf=true -c core.filemode=false $ws . && chmod +x b"),
    ];
    world.sh("git commit -q --allow-empty -m second").ok();
    for (kind, make) in kinds {
        let folder = world.outside.join(kind);
        world.sh(&format!("ws=$PWD; mkdir {0} && cd {0} && {make} && touch b && echo new > a", folder.display())).ok();
        let report = check(world.set("MCP_BRIDGE_WORKSPACE", folder), json!({}));
        assert_eq!(status(&report), [" M a"], "{kind}");
        assert_has!(report, "-old\n+new");
        assert_has!(report, " second (");
    }
}

#[test]
fn uncommitted_work_in_a_submodule_is_not_clean() {
    let world = repository();
    world
        .sh("git clone -q . ../outside/lib && git -c protocol.file.allow=always submodule -q add $PWD/../outside/lib")
        .ok();
    world.sh("git commit -qm lib").ok();
    assert_has!(check(&world, json!({})), "is clean");
    world.write("lib/a", "new\n");
    assert_eq!(status(&check(&world, json!({}))), [" m lib"]);
    assert_has!(check(&world, json!({"workspacePath": "lib"})), "-old\n+new");
}

#[test]
fn an_ordinary_user_without_namespaces_gets_the_same_report() {
    let mode = Mode { root: false, ..Mode::floor() };
    require!(mode.is_possible(), "Linux");
    let mut world = World::in_mode(mode);
    world.sh("mkdir sub; echo old | tee a > sub/c").ok();
    world.git_init();
    world.sh("echo new | tee a sub/c sub/open > sub/shut; chmod 0 sub/shut").ok();
    let report = check(world.set("MCP_BRIDGE_WORKSPACE", "sub"), json!({}));
    assert_eq!(status(&report), [" M c", "?? open", "?? shut"]);
    assert_has!(report, "-old\n+new");
    assert_has!(report, "--- shut ---\n[unreadable: permission denied]");
}

#[test]
fn a_path_must_be_a_folder_in_the_operators_workspaces() {
    let world = repository();
    world.sh(&format!("ln -s {} out", world.outside.display())).ok();
    let client = world.serve(&COMPAT);
    let ask = |path: Value| client.call("check_workspace_changes", json!({"workspacePath": path}));
    for path in [json!(world.outside), json!("../outside"), json!("out")] {
        assert_has!(ask(path).error("denied"), "--workspace");
    }
    for path in [json!("missing"), json!("a"), json!(7)] {
        ask(path).error("invalid_input");
    }
    let wider = world.serve(&["--tools=workspace", "--workspace=.", "--workspace=../outside"]);
    assert_eq!(wider.call("check_workspace_changes", json!({"workspacePath": "out"})).ok()["in_git"], false);
}

#[test]
fn the_repositorys_own_excludes_and_attributes_count() {
    let world = World::new();
    world.git_init();
    world.write(".git/info/attributes", "* text eol=crlf\n");
    world.write(".git/private", "secret.env\n");
    world.write("secret.env", "KEY=1\n");
    world.write("dos.txt", "line\r\n");
    world.sh("git config core.excludesFile .git/private && git add -A && git commit -qm dos && touch -d 2001-01-01 dos.txt").ok();
    let report = world.serve(&COMPAT).call("check_workspace_changes", json!({})).ok();
    assert_eq!((&report["clean"], world.sh("git status --short").ok().as_str()), (&json!(true), ""), "{report:#}");
}
