//! The `agent` set's single `ask`, and what listings offer.

use super::with_agents;
use crate::support::{Mode, World};
use serde_json::{Value, json};

#[test]
fn the_tools_for_eight_clis_take_under_3500_bytes() {
    let clis = ["claude", "codex", "copilot", "gemini", "grok", "hermes", "opencode", "pi"];
    let flags = clis.map(|name| format!("--adapter={name}"));
    let tools =
        World::new().serve(&[&flags.each_ref().map(String::as_str)[..], &["--tools=agent,runs"]].concat()).tools();
    assert_eq!([&tools[0]["name"], &tools[1]["name"], &tools[2]["name"]], ["ask", "best_of", "run_status"]);
    assert_eq!(tools[0]["inputSchema"]["properties"]["agent"]["enum"], json!(clis));
    let size = json!({"tools": tools[..2]}).to_string().len();
    assert!(size < 3500, "{size}");
}

#[test]
fn one_tool_reaches_every_agent_and_its_text_repeats_nothing() {
    let world = with_agents(Mode::best(), "", &[("mine", "echo \"got $1\"")]);
    let client = world.serve(&["--tools=agent"]);
    assert_eq!(client.call("ask", json!({"agent": "mine", "prompt": "this"})).ok()["answer"], "got this");
    let reply = client
        .call("ask", json!({"agent": "codex", "prompt": "$ echo unusual", "options": {"sandbox": "workspace-write"}}));
    assert!(reply.text.starts_with("unusual\n") && reply.data["tier"] == "workspace-write", "{reply:#?}");
    for once in ["unusual", reply.data["session_id"].as_str().unwrap(), reply.data["run_id"].as_str().unwrap()] {
        assert_eq!(reply.text.matches(once).count(), 1, "{reply:#?}");
    }
    for (call, cause) in [
        (json!({"prompt": "x"}), "codex, mine"),
        (
            json!({"agent": "codex", "prompt": "x", "options": {"tier": "full-access"}}),
            "its options are: effort, sandbox",
        ),
        (json!({"agent": "mine", "prompt": "x", "effort": "high"}), "no setting for effort"),
    ] {
        assert_has!(client.call("ask", call).error("invalid_input"), cause);
    }
}

#[test]
fn no_schema_offers_a_tier_above_the_ceiling() {
    let world = World::new();
    let client = world.serve(&["--tools=ask,agent,goals", "--max-tier=read-only"]);
    let properties =
        Vec::from_iter(client.tools().into_iter().map(|mut tool| tool["inputSchema"]["properties"].take()));
    let offered =
        Vec::from_iter(properties.iter().flat_map(|it| [&it["tier"], &it["sandbox"]]).filter_map(|it| it.get("enum")));
    assert!(offered.len() >= 3 && offered.iter().all(|values| **values == Value::from(["read-only"])), "{offered:?}");
    assert!(!client.tool_names().contains(&"best_of".into()));
    client.call("ask", json!({"agent": "codex", "prompt": "x", "tier": "workspace-write"})).error("denied");
}
