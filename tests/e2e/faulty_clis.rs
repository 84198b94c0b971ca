//! However a CLI misbehaves, the run ends in a true status and leaves no process.

use crate::support::{Mode, Reply, World, until};
use serde_json::{Value, json};

/// Children in the CLI's group, in a session of their own, and orphaned, all deaf to SIGTERM.
const CHILDREN: &str = "trap '' TERM; sleep 600 & setsid sleep 600 & (setsid sleep 600 &);";

/// Runs the script as the CLI, with namespaces, without them and unconfined.
fn everywhere(script: &str, config: &str, more: Value, check: impl Fn(Reply) + Sync) {
    require!(Mode::best().is_possible(), "namespaces");
    let ways = [(Mode::best(), "read-only"), (Mode::floor(), "read-only"), (Mode::best(), "full-access")];
    std::thread::scope(|scope| {
        for (mode, tier) in ways {
            let (check, mut arguments) = (&check, more.clone());
            scope.spawn(move || {
                let world = World::in_mode(mode);
                world.config(config);
                (arguments["prompt"], arguments["tier"]) = (format!("raw$ {script}").into(), tier.into());
                check(world.serve(&["--tools=ask", "--max-tier=full-access"]).call("ask_codex", arguments));
                assert_eq!(world.strays(), []);
                assert_eq!(world.audit().len(), 1);
            });
        }
    });
}

fn fails(script: &str, kind: &str, reason: &str) {
    everywhere(script, "", json!({}), |reply| assert_has!(reply.error(kind), reason));
}

#[test]
fn silence_with_exit_0_is_no_success() {
    fails("true", "bad_output", "before its final event");
}

#[test]
fn garbled_output_is_no_success() {
    fails(r#"printf '\377\376{{{\000\n{"type":\n'; head -c 100000 /dev/urandom"#, "bad_output", "final event");
}

#[test]
fn output_that_is_cut_off_fails_and_keeps_what_came() {
    everywhere(r#"begin; say partial; printf '{"type":"turn.comp'"#, "", json!({}), |reply| {
        assert!(reply.text.starts_with("partial\n\n"), "{reply:?}");
        assert!(reply.data["session_id"].is_string());
        reply.error("bad_output");
    });
}

#[test]
fn a_crash_is_reported_with_its_stderr() {
    fails("begin; echo 'out of cheese' >&2; exit 3", "cli_failed", "out of cheese");
    fails("begin; say hello; kill -KILL $$", "cli_failed", "signal 9");
}

#[test]
fn a_silent_cli_times_out_with_all_its_children() {
    everywhere(&format!("{CHILDREN} sleep 600"), "", json!({"timeout_ms": 3000}), |reply| {
        assert_eq!(reply.data["timed_out"], true);
        assert_has!(reply.error("timeout"), "CODEX_BRIDGE_TIMEOUT_MS");
    });
}

#[test]
fn endless_output_ends_at_the_time_out_and_is_kept_within_the_limit() {
    let world = World::new();
    world.config("limits.event_bytes = 100000");
    let result = world.ask("raw$ begin; yes \"$(say again)\" & yes noise >&2", &["--timeout-ms=4000"]);
    assert_eq!(result["error"]["kind"], "timeout");
    let folder = world.state().join("runs").join(result["run_id"].as_str().unwrap());
    assert!(folder.read_dir().unwrap().map(|it| it.unwrap().metadata().unwrap().len()).sum::<u64>() < 120_000);
    assert_eq!(world.strays(), []);
}

#[test]
fn an_endless_line_fails_at_the_limit() {
    everywhere("begin; cat /dev/zero", "limits.line_bytes = 1000000", json!({}), |reply| {
        assert_has!(reply.error("bad_output"), "limits.line_bytes");
    });
}

#[test]
fn an_answer_over_the_limit_fails_and_keeps_its_start() {
    everywhere("begin; say 0123456789abcdef; end", "limits.answer_bytes = 10", json!({}), |reply| {
        assert_eq!(reply.data["answer"], "0123456789");
        assert_has!(reply.error("bad_output"), "limits.answer_bytes");
    });
}

#[test]
fn a_cli_that_lingers_after_its_answer_is_stopped_and_has_completed() {
    everywhere(&format!("begin; say done; end; {CHILDREN} sleep 600"), "", json!({}), |reply| {
        assert_eq!(reply.ok()["answer"], "done");
    });
}

#[test]
fn children_that_hold_the_pipes_neither_outlive_the_run_nor_hold_it_up() {
    everywhere(&format!("{CHILDREN} begin; say done; end"), "", json!({}), |reply| {
        assert_eq!(reply.ok()["exit_code"], 0);
    });
}

#[test]
fn a_resume_answered_under_another_id_has_failed() {
    let other = "11111111-1111-4111-8111-111111111111";
    let asked = json!({"session_id": "22222222-2222-4222-8222-222222222222"});
    everywhere(&format!("SESSION={other}; begin; say hello; end"), "", asked, |reply| {
        assert_eq!(reply.data["session_id"], other);
        reply.error("session_not_found");
    });
}

#[test]
fn mcp_cancellation_ends_the_run_and_all_its_children() {
    for mode in [Mode::best(), Mode::floor()] {
        let world = World::in_mode(mode);
        let client = world.serve(&["--tools=ask"]);
        let call =
            client.begin("ask_codex", json!({"prompt": format!("raw$ begin; {CHILDREN} say working; sleep 600")}));
        until("progress", || client.progress().contains(&"working".into()));
        assert!(world.strays().len() >= 4);
        client.cancel(call);
        until("the audit line", || !world.audit().is_empty());
        assert_eq!(world.audit()[0]["runStatus"], "canceled");
        assert_eq!(world.strays(), []);
    }
}

#[test]
fn ctrl_c_cancels_the_command_lines_run() {
    let world = World::new();
    let mut command =
        world.command(&["ask", "codex", "--json", "--tier=workspace-write", "$ touch started; sleep 600"]);
    let ask = command.stdout(std::process::Stdio::piped()).stderr(std::process::Stdio::null()).spawn().unwrap();
    until("the start", || world.read("started").is_some());
    rustix::process::kill_process(rustix::process::Pid::from_child(&ask), rustix::process::Signal::INT).unwrap();
    let output = ask.wait_with_output().unwrap();
    assert_eq!(output.status.code(), Some(1));
    assert_eq!(serde_json::from_slice::<Value>(&output.stdout).unwrap()["status"], "canceled");
    assert_eq!(world.strays(), []);
}
