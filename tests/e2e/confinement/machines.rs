//! Machines that lack something, and what `doctor` and `policy` say of a machine.

use super::{Attempts, reports};
use crate::support::{Mode, World};
use serde_json::{Value, json};
use std::net::TcpListener;
use std::os::unix::net::UnixListener;

in_every_mode!(doctors_probes_agree_with_the_report);

/// Runs the binary under one of the stand-in's `without` or `listener-taken` filters.
fn under(world: &World, filter: &[&str], arguments: &[&str]) -> crate::support::Output {
    world.finish(world.program(world.standin()).arg("probe").args(filter).arg(world.binary()).args(arguments), b"")
}

fn doctors_probes_agree_with_the_report(mode: Mode) {
    let world = World::in_mode(mode);
    let output = world.run(&["doctor", "--json", "--adapter=codex"]);
    assert_eq!(output.code, Some(0), "{output:?}");
    let found = output.json();
    assert_eq!(
        (&found["clis"][0]["version"], &found["clis"][0]["confined"], &found["enable"]),
        (&json!("standin 1.0"), &json!(true), &json!(["codex"]))
    );
    let others = found["sandbox"]["promises"].as_array().unwrap().iter().filter(|it| it["outcome"] != "holds");
    let gaps: Vec<&Value> = others.map(|it| &it["gap"]).collect();
    let expected: &[&str] = if mode.namespaces { &[] } else { &["process-list"] };
    assert_eq!(gaps, expected, "{found:#}");
}

#[test]
fn doctor_tells_missing_from_failing() {
    let mut world = World::new();
    world.write(world.outside.join("needed"), "1.2.3");
    let needy = format!("#!/bin/sh\ncat {}/needed\n", world.outside.display());
    world.set("AGY_BRIDGE_ENTRY", world.script(world.root.join("bin/agy"), &needy)).set("PI_BRIDGE_ENTRY", "/no/such");
    let output = world.run(&["doctor", "--adapter=codex", "--adapter=agy", "--adapter=pi"]);
    assert_eq!(output.code, Some(1));
    for part in
        ["starts confined", "found but failing", "No such file", "missing", "Enable: bridge-host --adapter codex\n"]
    {
        assert_has!(output.stdout, part);
    }
    assert_has!(world.run(&["doctor", "--adapter=agy", "--allow-read=../outside/needed"]).ok(), "1.2.3");
}

#[test]
fn policy_lists_each_grant_with_its_reason_and_no_value() {
    let mut world = World::cold(Mode::best());
    world.set("OPENAI_API_KEY", "sk-a-dummy-value").flag("--allow-read=../outside").flag("--allow-host=a.test");
    let shown = world.run(&["policy", "codex", "--tier=workspace-write"]).ok();
    let has = |words: &[&str]| {
        assert!(shown.lines().any(|line| words.iter().all(|word| line.contains(word))), "{words:?} in {shown}")
    };
    has(&["write", world.workspace.to_str().unwrap(), "the workspace"]);
    has(&["read", "/outside", "--allow-read"]);
    has(&["a.test", "--allow-host"]);
    has(&["api.openai.com", "the manifest"]);
    has(&["/ws/.git/hooks"]);
    has(&["OPENAI_API_KEY"]);
    assert!(!shown.contains("sk-a-dummy"));
    assert_eq!(world.home.read_dir().unwrap().count(), 0);
}

#[test]
fn with_no_sandbox_nothing_runs_unless_the_operator_accepts_that() {
    let world = World::new();
    let ask = ["ask", "codex", "--json", "$ echo $ARGS"];
    assert_has!(under(&world, &["without", "landlock"], &ask).json()["error"]["message"], "--allow-unconfined");
    assert_eq!(under(&world, &["without", "landlock"], &["doctor", "--adapter=codex"]).code, Some(1));
    let result = under(&world, &["without", "landlock"], &[&ask[..], &["--allow-unconfined"]].concat()).json();
    assert!(reports(&result, "everything") && result["confinement"]["layers"] == json!([]), "{result:#}");
    // codex's own sandbox is off only inside ours.
    assert_has!(result["answer"], "-s read-only");
    let result = world.ask("$ echo $ARGS", &["--allow-unconfined"]);
    assert!(!reports(&result, "everything"));
    assert_has!(result["answer"], "-s danger-full-access");
}

/// Ubuntu 24.04 lets a user make a namespace, and then denies the mounts in it.
#[test]
fn where_namespaces_turn_out_unusable_the_floor_takes_over_and_says_so() {
    let world = World::new();
    world.write(world.outside.join("secret"), "x");
    let result = under(&world, &["without", "mount"], &["ask", "codex", "--json", "$ cat ../outside/secret"]).json();
    assert_eq!(result["confinement"]["layers"], json!(["landlock", "seccomp"]));
    assert_has!(result["answer"], "No such file");
}

#[test]
fn where_the_seccomp_listener_is_taken_namespaces_hold_alone_and_the_floor_refuses() {
    require!(Mode::best().is_possible(), "namespaces");
    let world = World::new();
    let (tcp, _unix) =
        (TcpListener::bind("127.0.0.1:0").unwrap(), UnixListener::bind(world.outside.join("socket")).unwrap());
    let script = format!("probe tcp {}; probe unix ../outside/socket", tcp.local_addr().unwrap());
    let ask =
        |flag| under(&world, &["listener-taken"], &["ask", "codex", "--json", flag, &format!("$ {script}")]).json();
    for abi in ["--landlock-abi=4", "--landlock-abi=99"] {
        let result = ask(abi);
        let denied = result["answer"].as_str().unwrap().lines().filter(|line| line.starts_with("denied"));
        assert_eq!(denied.count(), 2, "{abi}: {result:#}");
    }
    assert_has!(ask("--no-namespaces")["error"]["message"], "seccomp listener");
    assert_eq!(world.sh(&script).ok(), "ok\nok");

    // Without a broker, nothing keeps other local users from a proxy on the machine's own loopback.
    let proxy = format!("--proxy=http://{}", tcp.local_addr().unwrap());
    let open = ["ask", "codex", "--json", "--network=open", &proxy, "$ true"];
    assert_eq!(world.run(&open).json()["confinement"]["unenforced"], serde_json::json!(["network"]));
    assert_has!(under(&world, &["listener-taken"], &open).json()["confinement"]["unenforced"], "inbound-loopback");
}

#[test]
fn without_a_broker_a_workspace_that_cannot_be_listed_is_refused() {
    let mode = Mode { root: false, ..Mode::best() };
    require!(mode.is_possible(), "namespaces");
    let world = World::in_mode(mode);
    world.sh("echo hush > .env; chmod 300 .").ok();
    let result = under(&world, &["listener-taken"], &["ask", "codex", "--json", "$ cat .env"]).json();
    world.sh("chmod 700 .").ok();
    assert!(!result.to_string().contains("hush"), "{result:#}");
    assert_has!(result["error"]["message"], "Cannot look for secrets in");
}

/// Docker's default filter denies the first, and `kernel.yama.ptrace_scope = 3` both.
#[test]
fn where_the_broker_cannot_look_into_a_run_it_is_refused_with_the_flag_that_mends_that() {
    let world = World::new();
    for (call, flag) in [
        ("pidfd_getfd", "--no-namespaces"),
        ("pidfd_getfd", "--landlock-abi=9"),
        ("process_vm_readv", "--no-namespaces"),
    ] {
        let without = |arguments: &[&str]| under(&world, &["without", call], &[&[flag], arguments].concat());
        let result = without(&["ask", "codex", "--json", "--tier=workspace-write", "$ touch ran"]).json();
        let doctor = without(&["doctor", "--adapter=codex"]);
        assert_eq!((&result["error"]["kind"], doctor.code), (&json!("denied"), Some(1)), "{result:#}");
        assert!(!doctor.stdout.contains("BROKEN"), "{doctor:#?}");
        for text in [
            result["error"]["message"].to_string(),
            doctor.stdout,
            without(&["exec", "--", "touch", "ran"]).complaint(1),
        ] {
            assert_has!(text, format!("denies the system call {call}"));
            assert_has!(text, "--cap-add SYS_PTRACE");
        }
        assert_eq!(world.sh("ls -A").ok(), "");
    }
}

#[test]
fn at_abi_1_a_file_is_still_renamed_and_linked_across_folders() {
    for namespaces in [true, false] {
        let mode = Mode { abi: Some(1), namespaces, ..Mode::best() };
        require!(mode.is_possible(), "namespaces");
        let world = World::in_mode(mode);
        let moves =
            "mkdir -p a/d b; echo x > a/f; can rename a/f b/f && can rename a/d b/d && ln b/f a/g && grep -q x a/g";
        let attempts = [("workspace", moves.into()), ("temporary", format!("cd $TMPDIR; {moves}"))];
        Attempts(&attempts).work(&world);
        let escapes =
            [("out", "echo x > $TMPDIR/f; can rename $TMPDIR/f ../outside/f || ln $TMPDIR/f ../outside/g".into())];
        assert_eq!(Attempts(&escapes).in_jail(&world).0, [""; 0]);
    }
}

#[test]
fn below_abi_3_the_broker_stops_truncation() {
    for abi in [1, 2] {
        let mut world = World::in_mode(Mode { abi: Some(abi), ..Mode::floor() });
        world.write(world.outside.join("file"), "x");
        let attempts = [
            ("truncating", "can truncate ../outside/file".into()),
            ("opening", "can read-and-truncate ../outside/file".into()),
        ];
        assert!(!reports(&Attempts(&attempts).are_denied(world.flag("--allow-read=../outside")), "truncate"));
        Attempts(&[("inside", "mkdir a; echo x > file; can truncate file && can rename file a/file".into())])
            .work(&world);
    }
}

#[test]
fn with_no_broker_a_writing_run_needs_a_private_copy() {
    require!(Mode::best().is_possible(), "namespaces");
    let world = World::new();
    let ask = |flags: &[&str]| {
        let ask = ["ask", "codex", "--json", "--tier=workspace-write", "$ echo x | tee work > .mcp.json"];
        under(&world, &["listener-taken"], &[&ask, flags].concat()).json()
    };
    assert_has!(ask(&[])["error"]["message"], "another seccomp listener is in place");
    assert_eq!(world.sh("ls -A").ok(), "");
    let isolated = ask(&["--isolate"]);
    assert!(reports(&isolated, "protected-paths-during-run"), "{isolated:#}");
    assert_has!(
        under(&world, &["listener-taken"], &["runs", "apply", isolated["run_id"].as_str().unwrap()]).ok(),
        "left out .mcp.json"
    );
    assert_eq!(world.sh("ls -A").ok(), "work");
}

#[test]
fn a_cli_unpacks_itself_where_the_gate_cannot_run() {
    require!(Mode::best().is_possible(), "namespaces");
    let mut world = World::new();
    let cli = world.script(world.outside.join("opencode"), "#!/bin/sh\necho 1.0");
    world.set("OPENCODE_BRIDGE_ENTRY", cli);
    let found = under(&world, &["listener-taken"], &["doctor", "--json", "--adapter=opencode"]).json();
    assert_eq!(found["clis"][0]["version"], "1.0", "{found:#}");
}
