//! A stand-in CLI, for what the real ones will not do on demand. It speaks codex's protocol.
//!
//! From a line that starts with `$ `, the rest of the prompt runs as a shell script, whose output is
//! the answer. After `raw$ ` the script's output is the CLI's own, and `begin`, `say TEXT` and `end`
//! write the events. Any other prompt is answered with its SHA-256. Scripts have the whole prompt in
//! `$TMPDIR/prompt`, the CLI's arguments in `$ARGS`, and `probe ACTION`, for which see `probe.rs`.

#![allow(clippy::disallowed_methods, reason = "this is no part of the host")]
#![allow(clippy::unwrap_used, reason = "a test helper")]

#[cfg(target_os = "linux")]
mod files;
#[cfg(target_os = "linux")]
mod probe;

use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use std::io::Read;
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::{env, fs};

const FUNCTIONS: &str = r#"
probe() { "$STANDIN" probe "$@"; }
say() { "$STANDIN" say "$@"; }
begin() { echo "{\"type\":\"thread.started\",\"thread_id\":\"$SESSION\"}"; }
end() { echo '{"type":"turn.completed","usage":{"input_tokens":5,"output_tokens":2}}'; }
"#;

fn main() {
    let arguments: Vec<String> = env::args().skip(1).collect();
    match arguments.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        ["--version"] => println!("standin 1.0"),
        ["say", text] => item(json!({"type": "agent_message", "text": text})),
        #[cfg(target_os = "linux")]
        ["probe", ref action @ ..] => probe::main(action),
        _ => answer(&arguments),
    }
}

fn item(item: Value) {
    println!("{}", json!({"type": "item.completed", "item": item}));
}

fn answer(arguments: &[String]) {
    let mut prompt = String::new();
    std::io::stdin().read_to_string(&mut prompt).unwrap();
    fs::write(env::temp_dir().join("prompt"), &prompt).unwrap();
    let resumed = arguments.iter().skip_while(|word| *word != "resume").nth(1);
    let session = resumed.cloned().unwrap_or_else(|| uuid::Uuid::new_v4().to_string());
    let lines = format!("\n{prompt}");
    let shell = |script: &str| {
        let mut shell = Command::new("/bin/sh");
        shell.args(["-c", &format!("{FUNCTIONS}{script}")]).env("STANDIN", env::current_exe().unwrap());
        shell.env("SESSION", &session).env("ARGS", arguments.join(" "));
        shell
    };
    if let Some((_, script)) = lines.split_once("\nraw$ ") {
        panic!("{}", shell(script).exec());
    }

    println!("{}", json!({"type": "thread.started", "thread_id": session}));
    let text = match lines.split_once("\n$ ") {
        None => hex::encode(Sha256::digest(&prompt)),
        Some((_, script)) => {
            let mut call = json!({"id": "1", "type": "command_execution", "command": script});
            println!("{}", json!({"type": "item.started", "item": call}));
            let output = shell(&format!("exec 2>&1\n{script}")).output().unwrap();
            let text = String::from_utf8_lossy(&output.stdout).trim_end().to_owned();
            call["aggregated_output"] = text.clone().into();
            call["status"] = if output.status.success() { "completed" } else { "failed" }.into();
            item(call);
            text
        }
    };
    item(json!({"type": "agent_message", "text": text}));
    println!("{}", json!({"type": "turn.completed", "usage": {"input_tokens": 5, "output_tokens": 2}}));
}
