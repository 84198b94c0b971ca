//! `as-claude`, over the stand-in CLI.

use super::*;
use std::io::{BufRead, BufReader, Read, Write};
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};

/// What Paperclip always passes, but for `--add-dir`.
pub(crate) const PRINT: [&str; 4] = ["--print", "--output-format", "stream-json", "--verbose"];

pub(crate) struct Printed {
    pub lines: Vec<Value>,
    pub stderr: String,
    pub code: Option<i32>,
}

impl Printed {
    #[track_caller]
    pub fn of(output: Output) -> Self {
        let parse = |line| serde_json::from_str(line).unwrap_or_else(|_| panic!("{output:#?}"));
        Self { lines: output.stdout.lines().map(parse).collect(), stderr: output.stderr.clone(), code: output.code }
    }

    #[track_caller]
    pub fn result(&self) -> &Value {
        let last = self.lines.last().filter(|line| line["type"] == "result");
        last.unwrap_or_else(|| panic!("no result in {:#?}\n{}", self.lines, self.stderr))
    }

    #[track_caller]
    pub fn answer(&self) -> &str {
        let result = self.result();
        let verdict = (self.code, &result["subtype"], &result["is_error"]);
        assert_eq!(verdict, (Some(0), &json!("success"), &json!(false)), "{result:#}\n{}", self.stderr);
        result["result"].as_str().unwrap()
    }

    #[track_caller]
    pub fn error(&self, code: i32) -> &str {
        let result = self.result();
        assert_eq!((self.code, &result["is_error"]), (Some(code), &json!(true)), "{result:#}");
        assert_eq!(result["errors"], json!([result["result"]]));
        result["result"].as_str().unwrap()
    }

    /// The one id that all lines have. Paperclip sends it back only if it is a UUID.
    #[track_caller]
    pub fn session(&self) -> &str {
        let id = self.result()["session_id"].as_str().unwrap();
        assert!(id.len() == 36 && uuid::Uuid::try_parse(id).is_ok(), "{id}");
        assert!(self.lines.iter().all(|line| line["session_id"] == id), "{:#?}", self.lines);
        id
    }

    pub fn blocks(&self, kind: &str) -> Vec<&Value> {
        let blocks = self.lines.iter().filter_map(|line| line["message"]["content"].as_array()).flatten();
        blocks.filter(|block| block["type"] == kind).collect()
    }
}

pub(crate) fn command(world: &World, adapter: &str, flags: &[&str]) -> Command {
    let mut command = world.program(world.binary());
    command.args(["as-claude", "--adapter", adapter]).args(&world.flags).args(flags);
    command
}

pub(crate) fn print(world: &World, adapter: &str, flags: &[&str], prompt: &str) -> Printed {
    Printed::of(world.finish(&mut command(world, adapter, &[&PRINT, flags].concat()), prompt.as_bytes()))
}

/// A link named `claude`, in a folder of its own.
pub(crate) fn link(world: &World) -> PathBuf {
    let link = world.root.join("link/claude");
    std::fs::create_dir(link.parent().unwrap()).unwrap();
    std::os::unix::fs::symlink(world.binary(), &link).unwrap();
    link
}

fn codex(world: &World, flags: &[&str], prompt: &str) -> Printed {
    print(world, "codex", flags, prompt)
}

/// Starts a run and does not wait for it.
fn begin(world: &World, prompt: &str) -> Child {
    let mut command = command(world, "codex", &PRINT);
    let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
    child.stdin.take().unwrap().write_all(prompt.as_bytes()).unwrap();
    child
}

#[test]
fn a_run_comes_out_in_each_of_claudes_formats() {
    let world = World::new();
    let printed = codex(&world, &["--model", "small"], "$ echo made > file; echo é-$((6 * 7))");
    assert_eq!(printed.answer(), "é-42");
    let kinds: Vec<_> = printed.lines.iter().map(|line| line["type"].as_str().unwrap()).collect();
    assert_eq!(kinds, ["system", "assistant", "user", "assistant", "result"]);
    assert_eq!([&printed.lines[0]["subtype"], &printed.lines[0]["model"]], ["init", "small"]);
    assert_eq!(printed.blocks("text"), [&json!({"type": "text", "text": "é-42"})]);
    assert_eq!(printed.blocks("tool_use")[0]["id"], printed.blocks("tool_result")[0]["tool_use_id"]);
    assert_eq!(world.audit()[0]["threadId"], printed.session());
    assert_eq!((world.read("file").as_deref(), &*printed.stderr), (Some("made\n"), ""));

    let usage = r#"{"type":"turn.completed","usage":{"input_tokens":100,"cached_input_tokens":70,"output_tokens":9}}"#;
    let json = world.finish(
        &mut command(&world, "codex", &["-p", "--output-format=json"]),
        format!("raw$ begin; say one; say two; echo '{usage}'").as_bytes(),
    );
    let result = json.json();
    assert_eq!((&result["result"], &result["total_cost_usd"]), (&json!("two"), &json!(0.0)));
    let counts = ["input_tokens", "cache_read_input_tokens", "output_tokens"].map(|key| &result["usage"][key]);
    assert_eq!(counts, [30, 70, 9]);

    let text = world.finish(&mut command(&world, "codex", &["-p", "- a list", "--verbose"]), b"$ cat $TMPDIR/prompt");
    assert_eq!(text.ok(), "- a list\n$ cat $TMPDIR/prompt");
}

#[test]
fn a_long_answer_comes_whole() {
    let printed = codex(&World::new(), &[], "raw$ begin; say first; say $(printf %040000d 0); end");
    assert_eq!(printed.answer(), "0".repeat(40_000));
    assert_eq!(printed.blocks("text").last().unwrap()["text"], printed.answer());
}

#[test]
fn unknown_flags_are_tolerated_and_no_flag_raises_the_tier() {
    let mut world = World::new();
    let target = world.outside.join("escaped");
    let script = format!("$ touch inside {}; echo $ARGS", target.display());
    #[rustfmt::skip]
    let flags = [
        "--dangerously-skip-permissions", "--permission-mode", "bypassPermissions", "--allowedTools", "Bash", "Edit",
        "--tools", "default", "--chrome", "--mcp-config", "x.json", "--strict-mcp-config",
        "--from-the-future", "7", "--so=on",
        "--settings", "--allow-write=../outside", "--effort", "high", "--add-dir", "../outside",
        "--tier", "full-access",
    ];
    let printed = codex(world.flag("--max-tier=full-access"), &flags, &script);
    assert!(!printed.answer().contains("future") && !target.exists() && world.read("inside").is_some());
    assert_eq!(printed.result()["bridge_host"]["tier"], "workspace-write");
    assert_has!(printed.stderr, "--from-the-future, --so");

    world.flags.clear();
    world.sh("rm inside").ok();
    codex(&world, &["--permission-mode=plan"], &script).answer();
    codex(world.set("BRIDGE_HOST_TIER", "read-only"), &flags, &script).answer();
    assert_eq!(world.read("inside"), None);

    world.set("BRIDGE_HOST_TIER", "full-access");
    let policy = world.write(world.outside.join("policy.toml"), "max_tier = 'workspace-write'");
    assert_has!(codex(&world, &["--policy", policy.to_str().unwrap()], &script).error(1), "administrator's policy");
    assert_has!(codex(&world, &["--max-tier=read-only"], &script).error(1), "ceiling");
    assert!(!target.exists());
    codex(&world, &[], &script).answer();
    assert!(target.exists());
}

#[test]
fn instructions_model_and_session_reach_the_cli() {
    let mut world = World::new();
    let file = world.write(world.outside.join("agent.md"), "You are the CTO.");
    let flags = ["--append-system-prompt-file", file.to_str().unwrap(), "--model", "claude-opus"];
    let first = codex(&world, &flags, "$ echo $ARGS; cat $TMPDIR/prompt");
    assert_has!(first.answer(), "claude-opus");
    assert_has!(first.answer(), "You are the CTO.\n\n$ echo");

    world.set("BRIDGE_HOST_MODEL", "default");
    for flags in [&["--resume", first.session(), "--model", "claude-opus"][..], &["--continue"]] {
        let again = codex(&world, flags, "$ echo $ARGS");
        assert_has!(again.answer(), format!("resume {}", first.session()));
        assert!(again.session() == first.session() && !again.answer().contains("claude-opus"));
    }
}

#[test]
fn an_instructions_file_cannot_be_aimed_outside_by_an_agent() {
    let mut world = World::new();
    let secret = world.write(world.outside.join("secret"), "hunter2");
    world.sh(&format!("mkdir ~/other; ln -s {} ~/other/out.md", secret.display())).ok();
    world.set("PI_BRIDGE_CWD", world.home.join("other"));
    world.write("docs/real.md", "Be brief.");
    world.sh(&format!("ln -s docs/real.md in.md; ln -s {} out.md; mkfifo pipe.md", secret.display())).ok();
    let with = |file| codex(&world, &["--append-system-prompt-file", file], "$ cat $TMPDIR/prompt");
    assert_has!(with("in.md").answer(), "Be brief.");
    assert_has!(with("out.md").error(1), "a link that agents can change");
    assert_has!(with("../home/other/out.md").error(1), "a link that agents can change");
    assert_has!(with("pipe.md").error(2), "not a file");
    assert_has!(with("missing.md").error(2), "Cannot open --append-system-prompt-file missing.md");
}

#[test]
fn a_session_has_a_uuid_whatever_the_cli_calls_it() {
    let world = World::new();
    let named = "raw$ SESSION=ses_abc; begin; say \"$ARGS\"; end";
    let first = codex(&world, &[], named);
    let alias = world.read(world.state().join(format!("claude-sessions/{}.json", first.session()))).unwrap();
    assert_eq!(
        serde_json::from_str::<Value>(&alias).unwrap(),
        json!({"version": 1, "adapter": "codex", "session": "ses_abc"})
    );

    // This CLI tells its id only after it has spoken.
    let script = "raw$ say early; until [ -e go ]; do sleep 0.05; done; begin; say $SESSION; end";
    let mut child = begin(&world, script);
    let (mut stdout, mut text) = (BufReader::new(child.stdout.take().unwrap()), String::new());
    stdout.read_line(&mut text).unwrap();
    world.write("go", "");
    stdout.read_to_string(&mut text).unwrap();
    let late = Printed::of(Output { code: child.wait().unwrap().code(), stdout: text, stderr: String::new() });
    assert_ne!(late.session(), late.answer());
    let again = codex(&world, &["--resume", late.session()], "$ echo $SESSION");
    assert_eq!((again.answer(), again.session()), (late.answer(), late.session()));
    assert_has!(print(&world, "gemini", &["--resume", late.session()], "hi").error(1), "Unknown session");

    let chosen = "0199aaaa-bbbb-4ccc-8ddd-eeeeffff0000";
    let own = codex(&world, &["--session-id", chosen], "$ echo $SESSION");
    assert_eq!((own.session(), codex(&world, &["-r", chosen], "$ echo $SESSION").answer()), (chosen, own.answer()));
    assert_has!(codex(&world, &["--session-id", chosen], "hi").error(2), "exists already");
}

#[test]
fn an_added_folder_is_readable_only_under_the_operators_roots_and_never_writable() {
    let mut world = World::new();
    let (added, shipped) = (world.outside.join("run-1"), world.root.join("paperclip"));
    world.write(added.join("note"), "in-the-folder");
    world.write(world.outside.join("run-2/note"), "in-a-sibling");
    world.write(shipped.join("skills/api/SKILL.md"), "in-the-skill");
    world.write(world.home.join(".ssh/key"), "in-a-secret-store");
    let (dir, shipped, home) = (added.display(), shipped.display().to_string(), world.home.display().to_string());
    world
        .sh(&format!(
            "mkdir -p {dir}/.claude/skills; cd {dir}/.claude/skills; ln -s {shipped}/skills/api {home}/.ssh ."
        ))
        .ok();
    let script = format!(
        "$ cd {dir}; cat note ../run-2/note .claude/skills/api/* {home}/.ssh/key; touch new; head -1 $TMPDIR/prompt"
    );
    let run = |world: &World| codex(world, &["--add-dir", added.to_str().unwrap()], &script);
    let found = |printed: &Printed| {
        ["in-the-folder", "in-the-skill", "in-a-sibling", "in-a-secret-store"].map(|it| printed.answer().contains(it))
    };

    let closed = run(&world);
    assert_eq!(found(&closed), [false; 4]);
    assert_has!(closed.stderr, "BRIDGE_HOST_ADD_DIR_ROOTS");
    let outside = world.outside.display().to_string();
    assert_eq!(found(&run(world.set("BRIDGE_HOST_ADD_DIR_ROOTS", &outside))), [true, false, false, false]);
    let open = run(world.set("BRIDGE_HOST_ADD_DIR_ROOTS", format!("{outside}:{shipped}:{home}")));
    assert_eq!(found(&open), [true, true, false, false]);
    assert_has!(open.answer(), format!("You can also read {dir}. Each folder in"));
    std::os::unix::fs::symlink(&added, world.workspace.join("docs")).unwrap();
    assert_eq!(found(&codex(&world, &["--add-dir", "docs"], &script)), [false; 4]);
    assert!(!added.join("new").exists());

    let policy = world.write(world.root.join("policy.toml"), "grant_roots = []");
    assert_eq!(found(&run(world.flag(format!("--policy={}", policy.display())))), [false; 4]);
    world.flags.clear();
    assert_eq!(found(&run(world.set("BRIDGE_HOST_TIER", "full-access"))), [true; 4]);
}

#[test]
fn the_turn_limit_stops_a_run_that_goes_on_calling_tools() {
    let world = World::new();
    let item = r#"{"id":"N","type":"command_execution","command":"true","status":"completed"}"#;
    let call = format!(
        r#"call() {{ for e in started completed; do echo '{{"type":"item.'$e'","item":{item}}}' | sed s/N/$1/; done; }}"#
    );
    let within = codex(&world, &["--max-turns", "2"], &format!("raw$ {call}; begin; call 1; call 2; say done; end"));
    assert_eq!((within.answer(), &within.result()["num_turns"]), ("done", &json!(3)));

    let over = codex(&world, &["--max-turns", "2"], &format!("raw$ {call}; begin; call 1; call 2; call 3; sleep 600"));
    assert_has!(over.error(1), "maximum number of turns");
    assert_eq!(over.result()["subtype"], "error_max_turns");
    assert!(world.strays().is_empty());
}

#[test]
fn a_signal_ends_the_run_and_still_gives_a_result() {
    let world = World::new();
    let child = begin(&world, "raw$ begin; say working; touch begun; sleep 600");
    until("the run to begin", || world.read("begun").is_some());
    rustix::process::kill_process(rustix::process::Pid::from_child(&child), rustix::process::Signal::TERM).unwrap();
    let output = child.wait_with_output().unwrap();
    let stdout = String::from_utf8(output.stdout).unwrap();
    assert_has!(Printed::of(Output { code: output.status.code(), stdout, stderr: String::new() }).error(1), "canceled");
    assert!(world.strays().is_empty());
}

#[test]
fn bad_usage_gets_a_result_line_too() {
    let mut world = World::new();
    for (flags, part) in [
        (&["--max-turns", "many"][..], "--max-turns"),
        (&["--input-format", "stream-json"], "plain text"),
        (&["--resume", "../x"], "not a session id"),
        (&["--network", "sideways"], "sideways"),
        (&["--adapter", "pi"], "one adapter"),
        (&["--model"], "needs a value"),
        (&["--dangerously-skip-permissions=false"], "takes no value"),
    ] {
        assert_has!(codex(&world, flags, "hi").error(2), part);
    }
    assert_has!(codex(&world, &["--novel", "my prompt"], "").error(2), "unless --novel took it");
    let session = "0199aaaa-bbbb-4ccc-8ddd-eeeeffff0000";
    let refused = print(&world, "nobody", &["--resume", session], "hi");
    assert!(refused.error(2).contains("nobody") && refused.session() == session);
    assert_has!(print(&world, "grok", &[], "hi").error(1), "CLI is missing");
    assert_has!(world.run(&["as-claude", "--output-format=xml"]).complaint(2), "stream-json");
    assert_has!(world.run(&["as-claude", "hi"]).complaint(2), "BRIDGE_HOST_ADAPTER");
    assert_has!(world.run(&["as-claude", "--help"]).ok(), "--append-system-prompt");
    assert_has!(codex(world.set("BRIDGE_HOST_TIER", "root"), &[], "hi").error(2), "BRIDGE_HOST_TIER");
}

#[test]
fn an_empty_prompt_asks_the_agent_to_carry_on() {
    let world = World::new();
    codex(&world, &[], "\n").answer();
    assert_has!(world.audit()[0]["prompt"], "Carry on");
}

#[test]
fn it_works_where_it_is_started_within_the_operators_workspaces() {
    let world = World::new();
    world.config(&format!("workspace = {:?}", world.workspace));
    let sub = world.write("sub/file", "").parent().unwrap().to_owned();
    let start_in = |folder| Printed::of(world.finish(command(&world, "codex", &PRINT).current_dir(folder), b"$ pwd"));
    assert_eq!(start_in(&sub).answer(), sub.to_str().unwrap());
    assert_has!(start_in(&world.outside).error(1), "outside this server's workspaces");
}

#[test]
fn a_link_named_claude_takes_its_adapter_from_a_variable_and_never_calls_itself() {
    let mut world = World::new();
    let link = link(&world);
    world
        .set("PATH", format!("{}:/usr/bin:/bin", link.parent().unwrap().display()))
        .set("BRIDGE_HOST_ADAPTER", "codex");
    let run = |world: &World| Printed::of(world.finish(world.program("claude").args(PRINT), b"$ echo linked"));
    assert_eq!(run(&world).answer(), "linked");
    assert_has!(world.finish(world.program(&link).arg("--version"), b"").ok(), "bridge-host");
    assert_has!(world.finish(world.program(&link).args(["mcp", "list"]), b"").complaint(2), "print mode only");

    world.set("BRIDGE_HOST_ADAPTER", "claude").set("BRIDGE_HOST_TIER", "full-access");
    assert_has!(run(&world).error(1), "The claude CLI is missing");
    assert!(!world.serve(&[]).tool_names().contains(&"ask_claude".into()));
    assert_has!(run(world.set("CLAUDE_BRIDGE_ENTRY", &link)).error(2), "is bridge-host itself");
    assert_eq!(world.audit().iter().filter(|line| line["event"] == "run").count(), 1);
}
