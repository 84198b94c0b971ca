//! Reads a CLI's config file as one tree of values, whatever its format.

use bridge_manifest::setup::Format;
use serde_json::Value;

/// An error never quotes the text, which may hold a key.
pub fn parse(text: &str, format: Format) -> Option<Value> {
    match format {
        Format::Toml => toml::from_str(text).ok(),
        Format::Json => {
            let parsed = jsonc_parser::parse_to_ast(text, &Default::default(), &Default::default()).ok()?;
            Some(parsed.value.map(Value::from).unwrap_or_default())
        }
        Format::Yaml => bridge_base::yaml::parse(text).ok(),
        Format::Ini => serde_json::to_value(configparser::ini::Ini::new_cs().read(text.into()).ok()?).ok(),
        // Each CLI's reader skips a line that it does not understand.
        Format::Dotenv => {
            Some(text.lines().flat_map(|line| dotenvy::from_read_iter(line.as_bytes())).flatten().collect())
        }
        Format::Text => Some(text.trim().into()),
    }
}

/// What lies at `keys`, of which each `*` is every entry. An empty key is skipped.
pub fn at<'a>(tree: &'a Value, keys: &[String]) -> Vec<&'a Value> {
    let step = |found: Vec<&'a Value>, key: &String| {
        found
            .into_iter()
            .flat_map(|value| {
                if key == "*" {
                    entries(value)
                } else {
                    Vec::from_iter(value.get(key).or_else(|| value.get(key.parse::<usize>().ok()?)))
                }
            })
            .collect()
    };
    keys.iter().filter(|key| !key.is_empty()).fold(vec![tree], step)
}

fn entries(value: &Value) -> Vec<&Value> {
    match value {
        Value::Array(items) => items.iter().collect(),
        Value::Object(table) => table.values().collect(),
        _ => Vec::new(),
    }
}

/// Every value at or below `value` that is not empty, as text.
pub fn leaves(value: &Value) -> Vec<String> {
    match value {
        Value::String(text) => Vec::from_iter((!text.is_empty()).then(|| text.clone())),
        Value::Number(_) | Value::Bool(_) => vec![value.to_string()],
        _ => entries(value).into_iter().flat_map(leaves).collect(),
    }
}

/// Each place where `text` has a mark such as `${*}`: the whole of it, and the name in it.
pub fn marked<'t>(text: &'t str, mark: &str) -> Vec<(&'t str, &'t str)> {
    let (open, close) = mark.split_once('*').unwrap_or((mark, ""));
    let found = |(at, _): (usize, _)| {
        let rest = &text[at + open.len()..];
        let name_ends = || rest.find(|c: char| !c.is_ascii_alphanumeric() && c != '_').unwrap_or(rest.len());
        let length = if close.is_empty() { name_ends() } else { rest.find(close)? };
        (length > 0).then(|| (&text[at..at + open.len() + length + close.len()], &rest[..length]))
    };
    text.match_indices(open).filter_map(found).collect()
}
