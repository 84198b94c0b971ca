//! The tools' input schemas. They must stay flat, because some clients understand nothing else.

use crate::support::World;
use serde_json::{Value, json};

const MODES: [&[&str]; 5] = [
    &[],
    &["--tools=ask,agent,runs,goals,review,workspace,desktop"],
    &["--compat=codex-agy-bridge"],
    &["--compat=ia-bridge-mcp"],
    &["--compat=mcp-bridge-go"],
];

fn assert_flat(property: &Value, place: &str) {
    assert!(property["type"].is_string(), "{place} has no single type: {property}");
    assert!(property["description"].is_string(), "{place} has no description");
    for (keyword, value) in property.as_object().unwrap() {
        let is_flat = match keyword.as_str() {
            "type" => value != "null",
            // A doc comment that spans lines would put a line break into the description.
            "description" => !value.as_str().unwrap().contains('\n'),
            "enum" => value.as_array().is_some_and(|values| !values.is_empty() && values.iter().all(Value::is_string)),
            "items" | "additionalProperties" => *value == json!({"type": "string"}),
            "minimum" => value.is_number(),
            "default" => !value.is_null(),
            _ => false,
        };
        assert!(is_flat, "{place} has `{keyword}`: {value}");
    }
}

#[test]
fn every_listed_tool_has_a_flat_schema_in_every_mode() {
    let world = World::new();
    for mode in MODES {
        let adapters = ["--adapter=codex", "--adapter=copilot", "--adapter=pi", "--adapter=agy"];
        let tools = world.serve(&[&adapters, mode].concat()).tools();
        assert!(!tools.is_empty(), "{mode:?} lists no tools");
        for tool in &tools {
            let (name, schema) = (&tool["name"], &tool["inputSchema"]);
            let keywords = Vec::from_iter(schema.as_object().unwrap().keys());
            assert_eq!(keywords, ["type", "properties", "required", "additionalProperties"], "{name}");
            assert_eq!(schema["type"], "object", "{name}");
            assert_eq!(schema["additionalProperties"], false, "{name}");
            let properties = schema["properties"].as_object().unwrap();
            for required in schema["required"].as_array().unwrap() {
                assert!(properties.contains_key(required.as_str().unwrap()), "{name} does not list {required}");
            }
            for (argument, property) in properties {
                assert_flat(property, &format!("`{argument}` of {name}"));
            }
        }
    }
}
