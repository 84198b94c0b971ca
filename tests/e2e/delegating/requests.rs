//! `output_schema`, `images` and `effort`.

use super::with_agents;
use crate::support::{Mode, World};
use serde_json::json;
use std::net::TcpListener;

const SCHEMA: &str = r#"{"type": "object", "properties": {"count": {"type": "integer"}}, "required": ["count"]}"#;
const PNG: &[u8] = b"\x89PNG\r\n\x1a\n";

#[test]
fn an_answer_is_output_only_if_it_fits_the_schema() {
    let world = World::new();
    let client = world.serve(&[]);
    let ask = |answer: &str| {
        client.call("ask_codex", json!({"prompt": format!("$ printf '{answer}'"), "output_schema": SCHEMA}))
    };
    for answer in [r#"{"count": 2}"#, r#"Here:\n```json\r\n{"count": 2}\r\n```\n"#] {
        assert_eq!(ask(answer).ok()["output"], json!({"count": 2}));
    }
    for (answer, reason) in [(r#"{"count": "two"}"#, r#"is not of type "integer" at `/count`"#), ("two", "not JSON")] {
        let reply = ask(answer);
        assert!(reply.data["answer"] == answer && reply.data.get("output").is_none(), "{reply:#?}");
        assert_has!(reply.error("bad_output"), reason);
    }
    world.write("schema.json", format!("\u{feff}{SCHEMA}\r\n"));
    let counts_it = r#"$ echo "{ \"count\": $(grep -c '^{"type":"object"' $TMPDIR/prompt) }""#;
    assert_eq!(world.run(&["ask", "codex", counts_it, "--output-schema=schema.json"]).ok(), r#"{"count":1}"#);
}

#[test]
fn a_schema_fetches_nothing_and_a_bad_one_starts_nothing() {
    let (world, listener) = (World::new(), TcpListener::bind("127.0.0.1:0").unwrap());
    listener.set_nonblocking(true).unwrap();
    let file = world.write(world.outside.join("schema.json"), SCHEMA);
    let places = [format!("http://{}/schema", listener.local_addr().unwrap()), format!("file://{}", file.display())];
    world.write("empty.json", "");
    let remote = places.map(|place| json!({"$ref": place}).to_string());
    for schema in remote.iter().map(String::as_str).chain([r#"{"type": "words"}"#, "{", "empty.json"]) {
        let result = world.ask("$ echo 1", &["--output-schema", schema]);
        assert!(result["error"]["kind"] == "invalid_input" && result["run_id"].is_null(), "{schema}: {result:#}");
    }
    assert!(listener.accept().is_err());
    let endless = world.ask("$ echo 1", &["--output-schema", r##"{"allOf": [{"$ref": "#"}]}"##]);
    assert_ne!(endless["error"]["kind"], "interrupted", "{endless:#}");
}

in_both_modes!(only_an_image_that_the_run_may_read_is_attached);

fn only_an_image_that_the_run_may_read_is_attached(mode: Mode) {
    let mut world = with_agents(mode, "", &[("plain", "echo done")]);
    world.flag("--deny-read=private/");
    for path in ["shots/a, b.png".into(), "private/c.png".into(), world.outside.join("d.png")] {
        world.write(path, PNG);
    }
    world.sh("ln -s ../outside/d.png out.png; ln -s private/c.png in.png; mkfifo pipe.png").ok();
    let client = world.serve(&["--tools=agent"]);
    let script =
        "$ for word in $ARGS; do case $word in --image=*) cmp \"${word#*=}\" shots/a* && echo same;; esac; done";
    let ask =
        |agent: &str, images: &[&str]| client.call("ask", json!({"agent": agent, "prompt": script, "images": images}));
    assert_eq!(ask("codex", &["shots/a, b.png"; 2]).ok()["answer"], "same\nsame");
    for (image, kind, cause) in [
        ("../outside/d.png", "denied", "outside"),
        ("out.png", "denied", "outside"),
        ("private/c.png", "denied", "hidden"),
        ("in.png", "denied", "hidden"),
        ("a.txt", "invalid_input", "not a PNG"),
        ("pipe.png", "invalid_input", "Cannot read"),
        ("absent.png", "invalid_input", "Cannot read"),
    ] {
        assert_has!(ask("codex", &[image]).error(kind), cause);
    }
    assert_has!(ask("plain", &["shots/a, b.png"]).error("invalid_input"), "cannot take images");
}

#[test]
fn an_effort_that_a_cli_lacks_becomes_its_nearest() {
    let world = World::new();
    for (asked, given) in [("low", "low"), ("max", "xhigh")] {
        assert_has!(
            world.ask("$ echo $ARGS", &["--effort", asked])["answer"],
            format!("model_reasoning_effort={given} ")
        );
    }
}
