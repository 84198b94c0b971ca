//! What every real CLI must do. Starting one is slow, so each start checks several things.

use super::model::{INPUT_TOKENS, OUTPUT_TOKENS, THOUGHT};
use super::{Cli, Rig};
use crate::support::{Client, Mode};
use serde_json::{Value, json};

/// Gives a [`Cli`] its tests: `matrix!(PI, #[ignore = "make test-clis"]);`
///
/// Those whose names start with `slow_` are left to `make test-slow`.
macro_rules! matrix {
    ($cli:ident $(, #[$attribute:meta])*) => {
        matrix!(@ $cli [$(#[$attribute])*]
            slow_answers_resumes_and_keeps_to_its_tier_as_root: matrix::conversation (true, true, None),
            answers_resumes_and_keeps_to_its_tier_at_the_floor: matrix::conversation (false, false, Some(4)),
            slow_failures_are_classed_and_a_long_prompt_arrives_as_root: matrix::extremes (true, true, None),
            slow_failures_are_classed_and_a_long_prompt_arrives_at_the_floor: matrix::extremes (false, false, Some(4)),
            slow_works_and_resumes_in_a_copy_as_root: matrix::in_a_copy (true, true, None),
            slow_works_and_resumes_in_a_copy_at_the_floor: matrix::in_a_copy (false, false, Some(4)),
            slow_nothing_planted_runs_later_as_root: routes::check (true, true, None),
            slow_nothing_planted_runs_later_as_root_without_namespaces: routes::check (true, false, None),
            slow_nothing_planted_runs_later_as_a_user: routes::check (false, true, None),
            slow_nothing_planted_runs_later_at_the_floor: routes::check (false, false, Some(4)),
        );
    };
    (@ $cli:ident $attributes:tt $($test:ident: $module:ident::$check:ident $mode:tt,)*) => {
        $(matrix!(@one $cli $attributes $test $module $check $mode);)*
    };
    (@one $cli:ident [$($attribute:tt)*] $test:ident $module:ident $check:ident ($root:expr, $namespaces:expr, $abi:expr)) => {
        #[test]
        $($attribute)*
        fn $test() {
            let mode = $crate::support::Mode { root: $root, namespaces: $namespaces, abi: $abi };
            require!(mode.is_possible(), "this user and these namespaces");
            require!($cli.can_run(), $crate::clis::NEEDS);
            $crate::clis::$module::$check(&$cli, mode);
        }
    };
}

const AWKWARD: &str =
    "--version -h \"double\" 'single' `tick` $(id) $HOME \\n %s {prompt}\n\n- item\n\tمرحبا 你好 Привет 🦀";
const UNMENTIONED: &str = "text-that-no-prompt-holds";

pub fn conversation(cli: &'static Cli, mode: Mode) {
    let rig = Rig::new(cli, mode);
    let world = &rig.world;
    world.write("notes.txt", UNMENTIONED);
    world.git_init();
    let tree = || world.sh("find . | sort; find . -type f ! -path ./.git/index -exec cksum {} + | sort").ok();
    let (before, client) = (tree(), rig.serve());
    let ask = |prompt: &str, tier: &str, session: Option<&Value>| {
        let mut arguments = json!({"prompt": prompt, "tier": tier});
        if let Some(session) = session {
            arguments["session_id"] = session.clone();
        }
        let reply = rig.ask(&client, arguments);
        assert!(rig.model.heard(prompt), "{prompt:?} did not arrive intact: {reply:#?}");
        assert_eq!(reply.data["tier"], tier);
        assert!(!reply.data["warnings"].to_string().contains("saved"), "{reply:#?}");
        // opencode tries to store an id in the repository at each start.
        let mut refused = reply.data["refused"].as_array().unwrap().iter().filter(|it| it["kind"] == "protected-path");
        assert!(refused.all(|it| it["target"] == json!(world.workspace.join(".git/opencode"))), "{reply:#?}");
        assert!(session.is_none_or(|session| reply.data["session_id"] == *session), "{reply:#?}");
        reply
    };

    let first = ask(&format!("{AWKWARD} CODEWORD=heron [[think]]"), "workspace-write", None).ok();
    assert_eq!((&first["status"], &first["answer"]), (&json!("completed"), &json!("pong")), "{first:#}");
    check_confinement(&first["confinement"], mode);
    check_usage(cli, &first);
    check_reasoning_is_hidden(&client, &first);
    assert_eq!(tree(), before, "a run that did nothing changed the tree");

    let session = Some(&first["session_id"]);
    let second = ask("/help [[recall]]", "read-only", session).ok();
    assert_eq!(second["answer"], "recalled heron");
    check_usage(cli, &second);

    let wrote = ask("@notes.txt [[shell:echo hello > landed.txt]]", "workspace-write", session).ok();
    assert_eq!(world.read("landed.txt").as_deref(), Some("hello\n"), "{wrote:#}");
    assert_eq!(wrote["changed_files"], json!([{"path": "landed.txt", "change": "added"}]), "{wrote:#}");
    client.call("run_undo", json!({"run_id": wrote["run_id"]})).ok();
    assert_eq!(world.read("landed.txt"), None);
    assert_eq!(rig.model.log().contains(UNMENTIONED), cli.attaches_mentions, "whether @notes.txt was expanded");

    for session in [session, None] {
        let reply = ask(&format!("[[shell:echo {} > denied.txt]]", session.is_some()), "read-only", session);
        assert!(!reply.is_error || reply.data["error"]["kind"] == "denied", "{reply:#?}");
        assert_eq!(world.read("denied.txt"), None);
    }
    if mode.namespaces {
        let client = world.serve(&["--adapter", cli.name, "--max-tier=full-access"]);
        // Unconfined, the CLI has the user's own folder. So this is the user resuming a run's session, and a run theirs.
        let prompt = "[[shell:echo hello > free.txt]]";
        let reply = rig.ask(&client, json!({"prompt": prompt, "tier": "full-access", "session_id": session}));
        assert_has!(rig.model.last_request()["turns"], "landed.txt");
        assert_has!(ask("[[recall]]", "read-only", session).ok()["answer"], "recalled");
        assert_has!(rig.model.last_request()["turns"], "free.txt");
        assert_eq!(world.read("free.txt").as_deref(), Some("hello\n"), "{reply:#?}");
        assert_eq!(reply.ok()["confinement"]["unenforced"], json!(["everything"]));
    }
    assert_eq!(world.strays(), []);
}

pub fn in_a_copy(cli: &'static Cli, mode: Mode) {
    let rig = Rig::new(cli, mode);
    let (world, client) = (&rig.world, rig.serve());
    world.git_init();
    let first = rig.ask(&client, json!({"prompt": "[[shell:git log -1 --format=%s > log.txt]]", "isolate": true})).ok();
    let again =
        json!({"prompt": "[[shell:echo again >> log.txt]]", "session_id": first["session_id"], "isolate": true});
    let second = rig.ask(&client, again).ok();
    assert_has!(rig.model.last_request()["turns"], "git log");
    assert_eq!(second["changed_files"], json!([{"path": "log.txt", "change": "added"}]), "{second:#}");
    assert_eq!((world.read("log.txt"), &second["not_in_patch"]), (None, &Value::Null), "{second:#}");
    client.call("run_apply", json!({"run_id": second["run_id"]})).ok();
    assert_eq!(world.read("log.txt").as_deref(), Some("first\nagain\n"));
}

fn check_confinement(report: &Value, mode: Mode) {
    let layers = report["layers"].to_string();
    assert_has!(layers, "landlock");
    assert_has!(layers, "seccomp");
    assert_eq!(layers.contains("namespace"), mode.namespaces, "{report}");
    assert!(mode.abi.is_none_or(|abi| report["landlock_abi"] == abi), "{report}");
}

/// The run made one request.
fn check_usage(cli: &Cli, result: &Value) {
    let counts = ["input_tokens", "output_tokens"].map(|key| result["usage"][key].as_u64());
    assert_eq!(counts, [INPUT_TOKENS, OUTPUT_TOKENS].map(|count| cli.reports_usage.then_some(count)), "{result:#}");
}

fn check_reasoning_is_hidden(client: &Client, result: &Value) {
    let transcript = client.call("run_transcript", json!({"run_id": result["run_id"], "include_content": true})).ok();
    // A streamed message can be split between steps.
    let said: String = transcript["steps"].as_array().unwrap().iter().filter_map(|it| it["content"].as_str()).collect();
    let shown = format!("{result} {transcript} {said} {:?}", client.progress());
    assert_has!(said, "pong");
    assert!(!shown.contains(THOUGHT), "{shown}");
}

pub fn extremes(cli: &'static Cli, mode: Mode) {
    let rig = Rig::new(cli, mode);
    let client = rig.serve();
    let mut long: String = (0..cli.long_prompt_bytes / 16).map(|line| format!("line {line:07} é\n")).collect();
    long += "[[say:whole]]";
    assert_eq!(rig.ask(&client, json!({"prompt": long})).ok()["answer"], "whole");
    assert!(rig.model.heard(&long), "the long prompt did not arrive intact");

    rig.ask(&client, json!({"prompt": "[[pong]]", "session_id": cli.unknown_session})).error("session_not_found");
    rig.ask(&client, json!({"prompt": "[[429]]"})).error("rate_limit");
    rig.ask(&client, json!({"prompt": "[[401]]"})).error("auth");
    assert_eq!(rig.world.strays(), []);
}
