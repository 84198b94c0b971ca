//! What `send_to_app` does on any system: telling what changed, taking turns, and the audit line.

use super::mac::{Mac, SEQUENCE};
use super::*;

#[track_caller]
fn settled(mac: &Mac, agent: &str) -> String {
    let reply = mac.put("agent", agent).send("Do it.", 100.0);
    assert_eq!(reply.data["status"], "settled", "{reply:#?}");
    reply.text
}

/// The agent acts while Return is pressed, so that no sample can come between its steps.
#[track_caller]
fn after(mac: &Mac, script: &str) -> String {
    settled(mac.put("on code 36", &format!("(cd $workspace && {script}) >&2")), "")
}

#[test]
fn only_what_changed_since_the_prompt_is_reported_even_where_gits_status_stays_the_same() {
    let mac = Mac::new(repository(), "");
    mac.world.sh("echo earlier | tee a > b; mkdir fresh; echo earlier > fresh/one").ok();
    let before = mac.world.sh("git status --porcelain").ok();
    let text = after(&mac, "echo again > a; echo '```' > fresh/two; echo noise > x.log");
    assert_eq!(mac.world.sh("git status --porcelain").ok(), before);

    let start = "✅ Antigravity changed the workspace.\n\n**Prompt:** Do it.\n\n**Status:** ";
    assert!(text.starts_with(start), "{text}");
    assert_eq!(section(&text, "File Status").unwrap(), [" M a", " A fresh/two"]);
    assert_has!(text, "-earlier\n+again");
    assert_has!(text, "**Workspace changes:**\n`````\n=== File Status");
    assert!(text.ends_with("--- fresh/two ---\n````\n```\n````\n`````"), "{text}");
    assert_eq!(section(&text, "Recent Commits"), None);
}

#[test]
fn a_commit_counts_even_when_no_file_changes() {
    let mac = Mac::new(repository(), "");
    mac.world.write("a", "the user's\n");
    let text = after(&mac, "git commit -qam 'by the IDE'");
    assert_eq!(section(&text, "File Status"), None);
    let commits = section(&text, "Recent Commits").unwrap();
    assert!(commits.len() == 1 && commits[0].contains(" by the IDE ("), "{text}");

    let text = after(&mac, "git reset -q --hard HEAD~");
    assert_has!(text, "HEAD has moved");
    assert_has!(text, "-the user's\n+old");
}

#[test]
fn changes_are_seen_outside_git_below_the_root_and_where_git_would_not_look() {
    let mut mac = Mac::new(World::new(), "");
    mac.world.sh("echo old | tee a > b").ok();
    let text = after(&mac, "echo new > a; rm b");
    assert_eq!(section(&text, "File Status").unwrap(), [" M a", " D b"]);
    assert_has!(text, "-old\n+new");

    mac.world.sh("mkdir -p sub/module; echo old | tee sub/assumed sub/torn > sub/module/file").ok();
    mac.world.write(mac.world.home.join(".gitconfig"), "[user]\nname = Test\nemail = test@example.com\n");
    mac.world.sh("cd sub/module && git init -q && git add . && git commit -qm inner").ok();
    mac.world.git_init();
    let conflict = "git checkout -qb other && echo 1 | tee a > sub/torn && git commit -qam 1 && git checkout -q main && \
        echo 2 | tee a > sub/torn && git commit -qam 2 && ! git merge other";
    mac.world.sh(&format!("{conflict} && git update-index --assume-unchanged sub/assumed")).ok();
    mac.world.set("MCP_BRIDGE_WORKSPACE", "sub");
    let text = after(&mac, "echo newer | tee a sub/assumed sub/torn > sub/module/file");
    assert_eq!(section(&text, "File Status").unwrap(), [" M assumed", " M module/file", " M torn"]);
}

#[test]
fn work_that_outlasts_the_wait_is_not_called_settled() {
    let mac = Mac::new(repository(), "while :; do echo more >> a; sleep 0.01; done");
    let reply = mac.put("on code 36", "echo begun >> $workspace/a").send("hi", 2.0);
    assert!(reply.text.starts_with("⏳ Antigravity was still changing the workspace after 2 seconds."), "{reply:#?}");
    assert_has!(reply.text, "+begun");
    assert_eq!(reply.ok()["status"], "still_changing");
}

#[test]
fn no_change_gives_the_diagnostic_and_is_no_error() {
    let mac = Mac::new(repository(), "touch a; echo noise > x.log");
    let reply = mac.send("hi", 0.5);
    assert!(!reply.is_error && reply.text.starts_with("⏱ Antigravity changed nothing in 0.5 seconds."), "{reply:#?}");
    for part in ["**Prompt:** hi", "**Reason:**", "is running and frontmost", "is clean", "**Recommended actions:**"] {
        assert_has!(reply.text, part);
    }
    mac.world.write("a", "dirty");
    let text = mac.put("on code 36", "echo back > focus").send("hi", 0.0).text;
    assert_has!(text, "running in the background");
    assert_has!(text, "the same as before the prompt");
}

#[test]
fn servers_take_turns_and_a_canceled_call_gives_up_its_own() {
    let mac = Mac::new(repository(), "");
    let other_state = format!("--state={}", mac.world.root.join("other").display());
    let (first, second) = (mac.world.serve(&COMPAT), mac.world.serve(&["--tools=desktop", &other_state]));
    let waits = |client: &Client, what: &str| until(what, || client.progress().iter().any(|it| it.contains(what)));
    let call = first.begin("send_to_app", json!({"prompt": "first", "waitSeconds": 600}));
    waits(&first, "Waiting for a change");
    std::thread::scope(|scope| {
        let queued = scope.spawn(|| second.call("send_to_app", json!({"prompt": "second", "waitSeconds": 0})));
        waits(&second, "an earlier prompt");
        assert_eq!((mac.steps(), mac.get("sent")), (SEQUENCE.map(String::from).into(), "first".into()));
        first.cancel(call);
        queued.join().unwrap().ok();
    });
    assert_eq!((mac.steps(), mac.get("sent")), (SEQUENCE.map(String::from).into(), "second".into()));
    assert_eq!(mac.world.audit()[0]["outcome"], "canceled");
}

#[test]
fn each_call_has_one_audit_line_that_says_it_left_the_jail() {
    let mut mac = Mac::new(repository(), "");
    settled(&mac, "echo new > a");
    mac.send("too long a wait", 1e9).error("invalid_input");
    let policy = mac.world.write(mac.world.outside.join("policy.toml"), "audit_prompts = false");
    mac.world.flag(format!("--policy={}", policy.display()));
    mac.send("private", 0.0).ok();

    let [sent, refused, private] = &mac.world.audit()[..] else { panic!("{:#?}", mac.world.audit()) };
    let expected = json!({
        "event": "send", "app": "Antigravity", "prompt": "Do it.",
        "workspace": mac.world.workspace, "outsideJail": true,
        "sent": true, "outcome": "settled", "changedFiles": [{"path": "a", "change": "modified"}], "hadError": false,
    });
    expected.as_object().unwrap().iter().for_each(|(key, value)| assert_eq!(&sent[key], value, "{key}"));
    assert_eq!(sent["confinement"]["unenforced"], json!(["everything"]));
    assert_eq!([&refused["event"], &refused["errorKind"]], ["refused", "invalid_input"]);
    assert!(!private.to_string().contains("private") && private["promptSha256"].is_string(), "{private}");
    mac.world.run(&["audit", "verify"]).ok();
}

#[test]
fn a_prompt_is_audited_even_if_its_server_dies() {
    let mac = Mac::new(repository(), "");
    let client = mac.world.serve(&COMPAT);
    let _call = client.begin("send_to_app", json!({"prompt": "last words", "waitSeconds": 600}));
    until("the wait to begin", || client.progress().iter().any(|it| it.contains("Waiting for a change")));
    drop(client);
    until("the server to end", || mac.world.processes().is_empty());
    assert!(mac.world.audit().is_empty());
    for _ in 0..2 {
        mac.world.serve(&COMPAT).close();
        let [line] = &mac.world.audit()[..] else { panic!("{:#?}", mac.world.audit()) };
        assert_eq!([&line["prompt"], &line["errorKind"]], ["last words", "interrupted"]);
    }
}

#[test]
fn a_bad_call_or_an_unwritable_log_touches_nothing() {
    let mut mac = Mac::new(repository(), "");
    let client = mac.world.serve(&COMPAT);
    for (arguments, kind, part) in [
        (json!({}), "invalid_input", "`prompt` is required"),
        (json!({"prompt": " \n"}), "invalid_input", "blank"),
        (json!({"prompt": "a\0b"}), "invalid_input", "NUL"),
        (json!({"prompt": "x".repeat((4 << 20) + 1)}), "invalid_input", "limits.prompt_bytes"),
        (json!({"prompt": "hi", "waitSeconds": -1}), "invalid_input", "at least 0"),
        (json!({"prompt": "hi", "waitSeconds": "9"}), "invalid_input", "a number"),
        (json!({"prompt": "hi", "wait": 9}), "invalid_input", "no argument `wait`"),
        (json!({"prompt": "hi", "workspacePath": ".."}), "denied", "outside this server's workspaces"),
    ] {
        assert_has!(client.call("send_to_app", arguments).error(kind), part);
    }
    let file = mac.world.write(mac.world.outside.join("file"), "");
    mac.world.set("MCP_BRIDGE_LOG_DIR", file.join("logs"));
    assert_has!(mac.send("hi", 0.0).error("denied"), "audit log");
    assert!(mac.steps().is_empty());
}
