//! The benchmark's stand-in for codex. It has no dependencies, so `rustc` alone builds it.
//!
//! The prompt is the last argument, or stdin if that is `-`. Its first word says what to do: `flood BYTES`,
//! `crash`, `hang`, `write`, `sh SCRIPT`, or anything else to answer at once with the prompt.

use std::io::{self, Write};

/// About what a build or a search prints for one tool call.
const OUTPUT_LINES: usize = 50;

fn main() -> io::Result<()> {
    let last = std::env::args().next_back().unwrap_or_default();
    let prompt = if last == "-" { io::read_to_string(io::stdin())? } else { last };
    let mut words = prompt.split_whitespace().map(|word| word.trim_matches('"'));
    let mut out = io::BufWriter::with_capacity(1 << 16, io::stdout().lock());
    writeln!(out, r#"{{"type":"thread.started","thread_id":"0199aaaa-bbbb-4ccc-8ddd-{:012x}"}}"#, nanoseconds())?;
    match words.next() {
        Some("flood") => flood(&mut out, words.next().and_then(|bytes| bytes.parse().ok()).unwrap_or(0))?,
        Some("write") => std::fs::write("written.txt", nanoseconds().to_string())?,
        Some("sh") => {
            let done = std::process::Command::new("sh").args(["-ec", &prompt[2..]]).stdout(io::stderr()).status()?;
            done.success().then_some(()).ok_or(io::ErrorKind::Other)?;
        }
        Some("crash") => out.flush().map(|()| std::process::abort())?,
        Some("hang") => {
            out.flush()?;
            std::process::Command::new("setsid").args(["sleep", "1000"]).status()?;
        }
        _ => {}
    }
    let answer = prompt.trim().replace('"', "");
    writeln!(out, r#"{{"type":"item.completed","item":{{"id":"a","type":"agent_message","text":"did {answer}"}}}}"#)?;
    writeln!(out, r#"{{"type":"turn.completed","usage":{{"input_tokens":5,"output_tokens":2}}}}"#)?;
    out.flush()
}

fn nanoseconds() -> u128 {
    std::time::UNIX_EPOCH.elapsed().unwrap_or_default().as_nanos() & 0xffff_ffff_ffff
}

/// Tool calls, each of which the adapter must parse and the host must record.
fn flood(out: &mut impl Write, bytes: usize) -> io::Result<()> {
    let output = format!("src/module/file.rs:123: {}\\n", "some text ".repeat(5)).repeat(OUTPUT_LINES);
    let rest = format!(
        r#"","type":"command_execution","command":"rg text","aggregated_output":"{output}","status":"completed"}}}}"#
    );
    (0..bytes / rest.len()).try_for_each(|id| writeln!(out, r#"{{"type":"item.completed","item":{{"id":"{id}{rest}"#))
}
