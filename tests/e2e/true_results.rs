//! A result says what happened, also to a client that shows only its structured content.

use crate::support::{Mode, World};
use serde_json::json;
use std::io::Write;
use std::process::Stdio;

in_both_modes!(slow_a_cli_that_keeps_retrying_a_refused_host_is_stopped, slow_a_run_that_lacks_a_side_host_goes_on);

const RETRYING: &str = r#"echo '{"type":"error","message":"Reconnecting... 1/5 (connection failed)"}'"#;

fn slow_a_cli_that_keeps_retrying_a_refused_host_is_stopped(mode: Mode) {
    let world = World::in_mode(mode);
    let once = "probe proxy 'CONNECT a.side.test:443'; probe proxy 'CONNECT b.side.test:443'; probe proxy 'CONNECT c.side.test:443'";
    let script = format!(
        "raw$ begin; ({once}) >&2; while :; do probe proxy 'CONNECT model.test:443' >&2; {RETRYING}; sleep 3; done"
    );
    let error = &world.ask(&script, &[])["error"];
    assert_eq!(error["kind"], "denied");
    assert_has!(error["message"], "refuses. model.test:443 was refused; allow it with --allow-host model.test.");
}

fn slow_a_run_that_lacks_a_side_host_goes_on(mode: Mode) {
    let script = "for i in $(seq 10); do probe proxy 'CONNECT side.test:443' >/dev/null; sleep 3; done; echo done";
    assert_eq!(World::in_mode(mode).answer(script), "done");
}

#[test]
fn a_provider_that_policy_shuts_out_is_the_cause_whatever_the_cli_makes_of_it() {
    let script =
        "raw$ begin; probe proxy 'CONNECT api.openai.com:443' >/dev/null; echo 'error: 401 Unauthorized' >&2; exit 1";
    let error = &World::new().ask(script, &["--network=none"])["error"];
    assert_eq!(error["kind"], "denied");
    assert_has!(error["message"], "--network allowlist --allow-host api.openai.com");
}

#[test]
fn a_time_out_keeps_the_error_that_came_before_it() {
    let world = World::new();
    for (message, kind) in [("insufficient_quota: top up", "quota"), ("the upstream is down", "timeout")] {
        let event = json!({"type": "error", "message": message});
        let result = world.ask(&format!("raw$ begin; echo '{event}'; sleep 600"), &["--timeout-ms=3000"]);
        assert_eq!((&result["error"]["kind"], &result["timed_out"]), (&json!(kind), &json!(true)), "{result:#}");
        assert_has!(result["error"]["message"], format!("stopped after 3000 ms. Its last error was: {message}"));
    }
}

#[test]
fn each_hint_in_the_text_is_in_the_structured_content() {
    let world = World::new();
    let client = world.serve(&[]);
    let started = client.call("ask_codex", json!({"prompt": "$ sleep 600", "wait_seconds": 0}));
    let run = json!({"run_id": started.data["run_id"]});
    client.call("run_cancel", run.clone()).ok();
    for (reply, hint) in [
        (started, "Call run_wait"),
        (client.call("run_result", run), "was canceled"),
        (client.call("ask_codex", json!({"prompt": "$ seq 9000"})), "offset 32000"),
    ] {
        assert_has!(reply.data["hint"], hint);
        assert_has!(reply.text, format!("[{}]", reply.data["hint"].as_str().unwrap()));
    }
}

#[test]
fn piped_input_is_used_only_with_stdin_and_is_never_dropped_unseen() {
    let world = World::new();
    let ask = |flags: &[&str], input: &str| {
        world.finish(
            &mut world.command(&[&["ask", "codex", "--json", "$ tail -n 1 $TMPDIR/prompt; exit"], flags].concat()),
            input.as_bytes(),
        )
    };
    let used = ask(&["--stdin"], "piped é\n");
    assert_eq!((used.stderr.clone(), &used.json()["answer"]), (String::new(), &json!("piped é")));
    let ignored = ask(&[], "piped\n");
    assert_eq!(ignored.stderr.matches("--stdin").count(), 1, "{ignored:?}");
    assert_has!(ignored.json()["warnings"], "--stdin");
    assert_eq!(ask(&[], "").stderr, "");

    let mut idle = world
        .command(&["ask", "codex", "x"])
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    let mut open = idle.stdin.take().unwrap();
    let output = idle.wait_with_output().unwrap();
    assert!(output.status.success() && !String::from_utf8_lossy(&output.stderr).contains("--stdin"));
    assert!(open.write_all(b"late").is_err());
}

#[test]
fn an_acp_agent_is_asked_to_cancel_before_any_signal() {
    const AGENT: &str = r#"#!/bin/sh
        trap 'echo signal >> heard; exit' TERM
        reply() { read -r line; echo "{\"jsonrpc\":\"2.0\",\"id\":$1,\"result\":$2}"; }
        reply 1 '{"protocolVersion":1}'; reply 2 '{"sessionId":"s"}'
        read -r prompt; echo prompt >> heard
        read -r line; echo "$line" >> heard
        while :; do sleep 0.1; done"#;
    for mode in [Mode::best(), Mode::floor()] {
        let world = World::in_mode(mode);
        world.config(&format!(
            "[agents.mine]\nadapter = 'acp'\ncommand = {:?}",
            world.script(world.root.join("bin/mine"), AGENT)
        ));
        let id = world.run(&["ask", "mine", "x", "--detach"]).ok();
        crate::support::until("the prompt", || world.read("heard").is_some());
        assert_has!(world.run(&["runs", "cancel", &id]).ok(), "is canceled");
        let heard = world.read("heard").unwrap();
        assert!(heard.contains(r#""method":"session/cancel""#) && heard.ends_with("}\nsignal\n"), "{heard}");
    }
}
