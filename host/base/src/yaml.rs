//! YAML, read as the JSON value that it stands for.

use serde_json::Value;
use yaml_rust2::{Yaml, YamlLoader};

pub fn parse(text: &str) -> Result<Value, String> {
    let documents =
        YamlLoader::load_from_str(text).map_err(|error| format!("line {}: {}", error.marker().line(), error.info()))?;
    Ok(documents.first().map(value).unwrap_or_default())
}

fn value(yaml: &Yaml) -> Value {
    let name = |key: &Yaml| key.as_str().map_or_else(|| value(key).to_string(), str::to_owned);
    match yaml {
        Yaml::String(text) | Yaml::Real(text) => text.as_str().into(),
        Yaml::Integer(number) => (*number).into(),
        Yaml::Boolean(value) => (*value).into(),
        Yaml::Array(items) => items.iter().map(value).collect(),
        Yaml::Hash(table) => table.iter().map(|(key, inner)| (name(key), value(inner))).collect(),
        Yaml::Null | Yaml::Alias(_) | Yaml::BadValue => Value::Null,
    }
}
