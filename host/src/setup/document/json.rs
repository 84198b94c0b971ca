//! JSON, with or without comments.

use jsonc_parser::ParseOptions;
use jsonc_parser::cst::{CstInputValue, CstRootNode};
use serde_json::Value;

/// JavaScript writes a lone surrogate when it cuts a string inside an emoji, as in claude's history. The parser refuses
/// those, so they are disguised while it runs.
const SURROGATE: &str = "\\ud";
const DISGUISE: &str = "\\u0064\u{f8ff}";

fn options(relaxed: bool) -> ParseOptions {
    ParseOptions {
        allow_comments: relaxed,
        allow_trailing_commas: relaxed,
        allow_loose_object_property_names: false,
        allow_missing_commas: false,
        allow_single_quoted_strings: false,
        allow_hexadecimal_numbers: false,
        allow_unary_plus_numbers: false,
        allow_bare_decimal_point_numbers: false,
        allow_non_finite_numbers: false,
        allow_extended_string_escapes: false,
    }
}

pub fn parse(text: &str, relaxed: bool) -> Result<Value, String> {
    let text = text.replace(SURROGATE, DISGUISE);
    let parsed = jsonc_parser::parse_to_ast(&text, &Default::default(), &options(relaxed))
        .map_err(|error| format!("line {}: {}", error.line_display(), error.kind()))?;
    Ok(parsed.value.map(Value::from).unwrap_or_default())
}

pub fn put(text: &str, key: &[String], value: Option<&Value>) -> Option<String> {
    let (root, (name, parents)) =
        (CstRootNode::parse(&text.replace(SURROGATE, DISGUISE), &options(true)).ok()?, key.split_last()?);
    let table = parents.iter().fold(root.object_value_or_set(), |table, name| table.object_value_or_set(name));
    match (table.get(name), value) {
        (Some(old), Some(value)) => old.set_value(input(value)),
        (None, Some(value)) => drop(table.append(name, input(value))),
        (old, None) => old?.remove(),
    }
    Some(root.to_string().replace(DISGUISE, SURROGATE))
}

fn input(value: &Value) -> CstInputValue {
    match value {
        Value::Null => CstInputValue::Null,
        Value::Bool(value) => CstInputValue::Bool(*value),
        Value::Number(number) => CstInputValue::Number(number.to_string()),
        Value::String(text) => CstInputValue::String(text.clone()),
        Value::Array(items) => CstInputValue::Array(items.iter().map(input).collect()),
        Value::Object(table) => {
            CstInputValue::Object(table.iter().map(|(name, it)| (name.clone(), input(it))).collect())
        }
    }
}
