//! `as-claude` over real CLIs, held against the real claude.

use super::claude::CLAUDE;
use super::codex::CODEX;
use super::gemini::GEMINI;
use super::model::{INPUT_TOKENS, OUTPUT_TOKENS};
use super::opencode::OPENCODE;
use super::{Cli, NEEDS, Rig};
use crate::desktop::as_claude::{PRINT, Printed, link, print};
use crate::support::Mode;
use serde_json::Value;
use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;

/// Two heartbeats and a lost session, with the flags that Paperclip gives.
fn heartbeats(cli: &'static Cli) {
    let rig = Rig::new(cli, Mode::best());
    let world = &rig.world;
    let instructions = world.write(world.outside.join("agent.md"), "You are the CTO. CODEWORD=heron");
    let run = |more: &[&str], prompt: &str| {
        let always =
            ["--dangerously-skip-permissions", "--max-turns", "50", "--add-dir", world.outside.to_str().unwrap()];
        print(world, cli.name, &[&always, more].concat(), prompt)
    };
    let first = run(
        &["--append-system-prompt-file", instructions.to_str().unwrap()],
        "[[shell:echo made > file; echo out > ../outside/file]]",
    );
    assert_eq!(first.answer(), "done");
    assert_eq!((world.read("file").as_deref(), world.read("../outside/file")), (Some("made\n"), None));
    let texts: Vec<_> = first.blocks("text").iter().map(|block| block["text"].as_str().unwrap().trim()).collect();
    assert_eq!(texts, ["Running it.", "done"]);
    assert_eq!(first.blocks("tool_result").len(), 1);

    let second = run(&["--resume", first.session()], "[[recall]]");
    assert_eq!((second.answer(), second.session()), ("recalled heron", first.session()));
    let usage = &second.result()["usage"];
    assert_eq!([&usage["input_tokens"], &usage["output_tokens"]], [INPUT_TOKENS, OUTPUT_TOKENS]);

    let lost = run(&["--resume", Cli::USUAL.unknown_session], "[[pong]]");
    assert!(lost.error(1).starts_with("Unknown session."), "{}", lost.result());
}

#[test]
#[ignore = "make test-clis"]
fn codex_works_resumes_and_reports_a_lost_session() {
    require!(CODEX.can_run(), NEEDS);
    heartbeats(&CODEX);
}

#[test]
#[ignore = "make test-slow"]
fn slow_gemini_works_resumes_and_reports_a_lost_session() {
    require!(GEMINI.can_run(), NEEDS);
    heartbeats(&GEMINI);
}

/// Its session ids are not UUIDs.
#[test]
#[ignore = "make test-slow"]
fn slow_opencode_works_resumes_and_reports_a_lost_session() {
    require!(OPENCODE.can_run(), NEEDS);
    heartbeats(&OPENCODE);
}

/// The JSON type of each field that Paperclip reads, by its line and its path.
fn types(printed: &Printed, fields: &[(&str, &str)]) -> Vec<String> {
    let kind = |value: &Value| match value {
        Value::Null => "null",
        Value::Bool(_) => "boolean",
        Value::Number(_) => "number",
        Value::String(_) => "string",
        Value::Array(_) => "array",
        Value::Object(_) => "object",
    };
    let describe = |(line, path): &(&str, &str)| {
        let found = printed.lines.iter().find(|it| it["type"] == *line).and_then(|it| it.pointer(path));
        format!("{line}{path}: {}", kind(found.unwrap_or_else(|| panic!("no {line}{path} in {:#?}", printed.lines))))
    };
    fields.iter().map(describe).collect()
}

#[test]
#[ignore = "make test-clis"]
fn every_field_that_paperclip_reads_has_the_type_that_claude_gives_it() {
    require!(CLAUDE.can_run() && CODEX.can_run() && GEMINI.can_run(), NEEDS);
    #[rustfmt::skip]
    let always = [
        ("result", "/subtype"), ("result", "/is_error"), ("result", "/session_id"), ("result", "/total_cost_usd"),
        ("result", "/usage/input_tokens"), ("result", "/usage/cache_read_input_tokens"),
        ("result", "/usage/output_tokens"),
    ];
    #[rustfmt::skip]
    let answered = [
        ("system", "/subtype"), ("system", "/session_id"), ("system", "/model"), ("assistant", "/session_id"),
        ("assistant", "/message/content"), ("assistant", "/message/content/0/type"),
        ("assistant", "/message/content/0/text"),
        ("result", "/result"),
    ];
    let failed = [("result", "/errors"), ("result", "/errors/0")];
    let claude = Rig::new(&CLAUDE, Mode::best());
    let ours = [Rig::new(&CODEX, Mode::best()), Rig::new(&GEMINI, Mode::best())];
    for (flags, fields) in [(&[][..], &answered[..]), (&["--resume", Cli::USUAL.unknown_session], &failed)] {
        let real = claude.world.finish(&mut claude.command(&[&PRINT, flags].concat()), b"[[pong]]");
        let (real, fields) = (Printed::of(real), [&always, fields].concat());
        for rig in &ours {
            let printed = print(&rig.world, rig.cli.name, flags, "[[pong]]");
            assert_eq!(types(&printed, &fields), types(&real, &fields), "{}", rig.cli.name);
            let verdict = |it: &Printed| (it.code, it.result()["subtype"].clone(), it.result()["is_error"].clone());
            assert_eq!(verdict(&printed), verdict(&real));
        }
    }
}

#[test]
#[ignore = "make test-clis"]
fn a_providers_refusal_has_the_words_that_paperclip_looks_for() {
    require!(CODEX.can_run(), NEEDS);
    let rig = Rig::new(&CODEX, Mode::best());
    for (marker, words) in [("[[401]]", "Authentication required"), ("[[429]]", "Rate limit")] {
        assert!(print(&rig.world, "codex", &[], marker).error(1).starts_with(words));
    }
}

/// The settings are those of `docs/paperclip.md`.
#[test]
#[ignore = "make test-clis"]
fn paperclips_api_is_in_reach_once_its_variables_are_passed() {
    require!(CODEX.can_run() && GEMINI.can_run(), NEEDS);
    let api = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}", api.local_addr().unwrap());
    std::thread::spawn(move || {
        for mut connection in api.incoming().flatten() {
            let head = BufReader::new(&connection).lines().map_while(Result::ok).take_while(|line| !line.is_empty());
            let known = head.filter(|line| line.ends_with("Bearer dummy-run-token")).count() == 1;
            let body = if known { "your-tasks" } else { "who-are-you" };
            let _ = write!(connection, "HTTP/1.1 200 OK\r\nContent-Length: {}\r\n\r\n{body}", body.len());
        }
    });
    let prompt = format!(r#"[[show:curl -sS -H "Authorization: Bearer $PAPERCLIP_API_KEY" {url}/api/agents/me]]"#);
    for cli in [&CODEX, &GEMINI] {
        let mut rig = Rig::new(cli, Mode::best());
        let (link, world) = (link(&rig.world), &mut rig.world);
        world
            .set("BRIDGE_HOST_ADAPTER", cli.name)
            .set("PAPERCLIP_API_URL", &url)
            .set("PAPERCLIP_API_KEY", "dummy-run-token");
        let run = || Printed::of(world.finish(world.program(&link).args(PRINT).args(&world.flags), prompt.as_bytes()));
        if cli.name == "codex" {
            assert_has!(run().answer(), "curl: (");
        }
        world.config("pass_env = ['PAPERCLIP_API_URL', 'PAPERCLIP_API_KEY']");
        assert_has!(run().answer(), "your-tasks");
    }
}

#[test]
#[ignore = "make test-clis"]
fn a_link_named_claude_finds_the_real_claude_behind_it() {
    require!(CLAUDE.can_run(), NEEDS);
    let mut rig = Rig::new(&CLAUDE, Mode::best());
    let path = format!("{}:{}", link(&rig.world).parent().unwrap().display(), rig.world.env["PATH"].display());
    let world = rig.world.set("PATH", path).set("BRIDGE_HOST_ADAPTER", "claude");
    let flags = ["--dangerously-skip-permissions", "--effort", "low"];
    let printed = Printed::of(world.finish(world.program("claude").args(PRINT).args(flags), b"[[pong]]"));
    assert_eq!(printed.answer(), "pong");
    assert!(printed.result()["total_cost_usd"].as_f64() > Some(0.0));
    let line = &world.audit()[0];
    assert_eq!(
        [&line["program"], &line["tier"], &line["effort"]],
        [rig.program.to_str().unwrap(), "workspace-write", "low"]
    );
    assert_eq!(line["dangerously_allow_all"], true);
}
