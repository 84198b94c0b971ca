//! Images, schemas, effort, fallback and races, with the real CLIs.

use super::{Cli, NEEDS, Rig, claude, codex, copilot, gemini, grok, hermes, opencode, pi};
use crate::support::Mode;
use base64::Engine as _;
use serde_json::{Value, json};

/// 64 by 64 pixels of one colour.
const PNG: &str = "iVBORw0KGgoAAAANSUhEUgAAAEAAAABAAQAAAACCEkxzAAAAD0lEQVR42mNgGAWjgHwAAAJAAAHgTR1EAAAAAElFTkSuQmCC";
const SCHEMA: &str =
    r#"{"type":"object","properties":{"count":{"type":"integer"}},"required":["count"],"additionalProperties":false}"#;

/// `native` and `effort` are how the schema and the effort show in the request, if the CLI has such settings.
fn attaches_and_answers_in_json(cli: &'static Cli, mode: Mode, native: Option<&str>, effort: Option<&str>) {
    require!(cli.can_run() && mode.is_possible(), NEEDS);
    let rig = Rig::new(cli, mode);
    rig.world.write("shot.png", base64::prelude::BASE64_STANDARD.decode(PNG).unwrap());
    let mut call = json!({"prompt": r#"[[say:{"count":2}]]"#, "images": ["shot.png"], "output_schema": SCHEMA});
    effort.iter().for_each(|_| call["effort"] = json!("low"));
    let result = rig.ask(&rig.serve(), call).ok();
    assert_eq!(result["output"], json!({"count": 2}), "{result:#}");
    let requests = rig.model.requests();
    let request =
        requests.iter().find(|it| it["pngs"] == json!([PNG])).unwrap_or_else(|| panic!("no image in {requests:#?}"));
    let settings = json!([request["params"], request["tools"]]);
    native.iter().chain(&effort).for_each(|part| assert_has!(settings, part));
}

macro_rules! cases {
    ($($name:ident: $cli:path, $native:expr, $effort:expr;)*) => {$(
        mod $name {
            use super::*;

            #[test]
            #[ignore = "make test-clis"]
            fn at_the_floor() {
                attaches_and_answers_in_json(&$cli, Mode::floor(), $native, $effort);
            }

            #[test]
            #[ignore = "make test-slow"]
            fn slow_with_namespaces() {
                attaches_and_answers_in_json(&$cli, Mode::best(), $native, $effort);
            }
        }
    )*};
}

cases! {
    claude_takes_them: claude::CLAUDE, Some("StructuredOutput"), Some(r#""effort":"low""#);
    codex_takes_them: codex::CODEX, Some("json_schema"), Some(r#""effort":"low""#);
    copilot_takes_them: copilot::COPILOT, None, Some(r#"effort":"low""#);
    gemini_takes_them: gemini::GEMINI, None, None;
    grok_takes_them: grok::GROK, Some("json_schema"), Some(r#"effort":"low""#);
    hermes_takes_them: hermes::HERMES, None, None;
    opencode_takes_them: opencode::OPENCODE, None, Some(r#"effort":"low""#);
    pi_takes_them: pi::PI, None, Some(r#"effort":"low""#);
}

/// codex with the rig's model, and pi with one of its own.
fn codex_and_pi(mode: Mode) -> (Rig, super::Model) {
    let (mut rig, model) = (Rig::new(&codex::CODEX, mode), super::Model::start());
    (pi::PI.set_up)(&mut rig.world, &model);
    let program = super::rig::tools_for(&rig.world, &["node", "pi"]).join("pi/node_modules/.bin/pi");
    rig.world.set("PI_BRIDGE_ENTRY", program);
    (rig, model)
}

#[test]
#[ignore = "make test-clis"]
fn real_clis_race_and_fall_back() {
    require!(codex::CODEX.can_run() && pi::PI.can_run(), NEEDS);
    for mode in [Mode::best(), Mode::floor()] {
        let (rig, pis_model) = codex_and_pi(mode);
        let run = |words: &[&str]| -> Value { rig.world.run(&[words, &["--json"]].concat()).json() };
        let task = "[[shell:if [ -n \"$CODEX_HOME\" ]; then echo wrong; else echo right; fi > result]]";
        let race = run(&["best-of", task, "--agents=codex,pi", "--verify=grep right result"]);
        let candidates = &race["candidates"];
        assert!(candidates[0]["verdict"] == "failed" && race["winner"] == candidates[1]["run_id"], "{race:#}");
        assert!(candidates[1]["usage"]["output_tokens"].is_u64() && rig.world.read("result").is_none(), "{race:#}");
        rig.world.run(&["runs", "apply", "last"]).ok();
        assert_eq!(rig.world.read("result").unwrap(), "right\n");

        let spent = run(&["ask", "codex", "[[quota]]", "--fallback=pi"]);
        assert!(spent["attempts"][0]["error"]["kind"] == "quota" && pis_model.heard("[[quota]]"), "{spent:#}");
        let answered = run(&["ask", "codex", "[[say:hello]]", "--fallback=pi"]);
        assert!(answered["agent"] == "codex" && answered["answer"] == "hello", "{answered:#}");
    }
}
