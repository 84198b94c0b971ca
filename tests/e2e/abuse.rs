//! The default limits, and input that is no MCP at all, against a server with little memory.

use crate::support::{Client, World, on_path};
use serde_json::{Value, json};
use std::process::Command;

/// Each of its processes dies if it takes more than 512 MiB.
pub fn capped(world: &World, arguments: &[&str]) -> Command {
    let mut command = world.program("prlimit");
    command.arg(format!("--data={}", 512 << 20)).arg(world.binary()).args(&world.flags).args(arguments);
    command
}

#[test]
fn each_default_limit_refuses_within_the_cap() {
    require!(on_path("prlimit").is_some(), "prlimit");
    let world = World::new();
    // A debug build of the adapter's host is slow with this much text.
    world.config("limits.adapter_call_ms = 100_000");
    let client = Client::connect(capped(&world, &[]), false);
    let ask = |prompt: &str| client.call("ask_codex", json!({"prompt": prompt, "wait_seconds": 110}));
    let control = ask("$ perl -e '$x = 1 x 6e8'");
    assert_has!(control.text, "Out of memory");

    assert_has!(ask(&",".repeat(5 << 20)).error("invalid_input"), "limits.prompt_bytes");
    assert_has!(ask("raw$ begin; tr '\\0' a </dev/zero").error("bad_output"), "limits.line_bytes");
    let message = r#"printf '{"type":"item.completed","item":{"type":"agent_message","text":"'"#;
    let long = ask(&format!("raw$ begin; {message}; head -c 17M /dev/zero | tr '\\0' a; echo '\"}}}}'; end"));
    assert_has!(long.error("bad_output"), "limits.answer_bytes");
    let call =
        json!({"type": "item.completed", "item": {"type": "command_execution", "aggregated_output": "a".repeat(7000)}});
    let busy = ask(&format!("raw$ begin; yes '{call}' | head -n 6000; say done; end")).ok();
    let id = busy["run_id"].as_str().unwrap();
    assert!(client.call("run_transcript", json!({"run_id": id})).ok()["dropped_steps"].as_u64().unwrap() > 0);
    let kept = world.sh(&format!("cat {}/runs/{id}/events* | wc -c", world.state().display())).ok();
    assert!((16 << 20..=32 << 20).contains(&kept.parse::<u32>().unwrap()), "{kept}");
    assert_eq!(ask("$ echo still here").ok()["answer"], "still here");

    let endless = |arguments: &[&str]| {
        let output = capped(&world, arguments).stdin(std::fs::File::open("/dev/zero").unwrap()).output().unwrap();
        assert_eq!(output.status.code(), Some(2), "{output:?}");
        String::from_utf8(output.stderr).unwrap()
    };
    assert_has!(endless(&["--adapter=/dev/zero"]), "limits.adapter_file_bytes");
    assert_has!(endless(&["ask", "codex"]), "limits.prompt_bytes");
    assert_has!(endless(&["--config=/dev/zero"]), "too large");
}

#[test]
fn malformed_messages_never_end_the_server_and_stdout_is_only_protocol() {
    require!(on_path("prlimit").is_some(), "prlimit");
    let mut world = World::new();
    let initialize = json!({"jsonrpc": "2.0", "id": 1, "method": "initialize",
        "params": {"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": {"name": "test", "version": "1"}}});
    let opening = format!("{initialize}\n{}\n", json!({"jsonrpc": "2.0", "method": "notifications/initialized"}));
    let lines = [
        "not json\n[]\n{}\n\0\n\"open\\".into(),
        "Content-Length: 2\r\n\r\n{}".into(),
        r#"{"jsonrpc":"2.0","id":7,"method":"tools/call","params":3}"#.into(),
        r#"{"jsonrpc":"2.0","id":8,"result":{}}"#.into(),
        r#"{"jsonrpc":"2.0","id":9,"error":{"code":1,"message":"x"}}"#.into(),
        r#"{"jsonrpc":"2.0","id":{},"method":"ping"}"#.into(),
        r#"{"jsonrpc":"2.0","id":10,"method":"initialize","params":{}}"#.into(),
        r#"{"jsonrpc":"2.0","method":"notifications/cancelled","params":{"requestId":77}}"#.into(),
        "[".repeat(90_000),
    ];
    let noise = [lines.join("\n").as_bytes(), b"\n\xff\xfe\n"].concat();
    let wide = format!(r#"{{"jsonrpc":"2.0","id":11,"method":"ping","params":{{"a":[{}0]}}}}"#, "0,".repeat(15 << 20));
    let heavy = format!("{wide}\n{}\n", "x".repeat(45 << 20));
    let last = r#"{"jsonrpc":"2.0","id":2,"method":"tools/list"}"#.to_owned() + "\n";
    let input = [&noise, opening.as_bytes(), &noise, heavy.as_bytes(), last.as_bytes()].concat();

    world.set("BRIDGE_HOST_LOG", "debug");
    let output = world.finish(&mut capped(&world, &[]), &input).ok();
    let replies: Vec<Value> = output.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    let listed = replies.iter().find(|reply| reply["id"] == 2).unwrap_or_else(|| panic!("{output}"));
    assert_eq!(listed["result"]["tools"][0]["name"], "ask_codex");
}

#[test]
fn every_request_gets_one_reply_with_its_id() {
    let world = World::new();
    world.config("limits.prompt_bytes = 1000");
    let initialize = json!({"jsonrpc": "2.0", "id": 0, "method": "initialize",
        "params": {"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": {"name": "test", "version": "1"}}});
    // The id comes last, as the TypeScript client writes it.
    let call = |id: u8, prompt: &[u8]| {
        let start = br#"{"method":"tools/call","params":{"name":"ask_codex","arguments":{"prompt":"#;
        [start, prompt, format!(r#"}}}},"jsonrpc":"2.0","id":{id}}}"#).as_bytes()].concat()
    };
    let lines = [
        initialize.to_string().into_bytes(),
        call(1, br#""\ud83d""#),
        call(2, br#""\ude00 \ud83dx""#),
        call(3, b"\"\xff\""),
        call(4, b"1e999"),
        call(14, br#""C:\Users""#),
        call(5, ("[".repeat(500) + &"]".repeat(500)).as_bytes()),
        call(6, format!("[{}0]", "0,".repeat(100_000)).as_bytes()),
        call(7, format!("\"{}\"", "x".repeat(17 << 20)).as_bytes()),
        br#"{"id":8,"method":"ping"}"#.into(),
        br#"{"jsonrpc":"2.0","id":9,"method":"ping","params":{"cut"#.into(),
        br#"[{"jsonrpc":"2.0","id":10,"method":"ping"},{"jsonrpc":"2.0","id":11,"method":"ping"}]"#.into(),
        br#"{"jsonrpc":"2.0","id":12,"method":"tools/call","params":3}"#.into(),
        br#"{"jsonrpc":"2.0","method":"notifications/progress","params":{"message":"\ud83d"}}"#.into(),
        b"\xef\xbb\xbf{\"jsonrpc\":\"2.0\",\"id\":13,\"method\":\"ping\"}\r\n".into(),
    ];
    let output = world.finish(&mut world.command(&[]), &lines.join(&b'\n')).ok();
    let mut replies: Vec<Value> = output.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    replies.sort_by_key(|reply| reply["id"].as_u64());
    assert_eq!(
        Vec::from_iter(replies.iter().map(|reply| reply["id"].as_u64())),
        Vec::from_iter((0..=14).map(Some)),
        "{output}"
    );
    assert!(
        replies[1..13].iter().all(|reply| reply["error"].is_object()) && replies[13]["result"].is_object(),
        "{output}"
    );
    assert_has!(replies[1]["error"]["message"], "lone surrogate");
    assert_has!(replies[7]["error"]["message"], "limits.prompt_bytes");
}
