//! TOML.

use serde_json::Value;
use std::ops::Range;
use toml_edit::{Document, DocumentMut, Item, Table, TableLike};

/// Appends a table or takes out whole lines. toml_edit would move or drop the comments around them.
pub fn put_lines(text: &str, key: &[String], value: Option<&Value>) -> Option<String> {
    if let Some(value) = value {
        let table = put("", key, Some(value)).filter(|added| added.starts_with('['))?;
        let gap = if text.is_empty() {
            ""
        } else if text.ends_with('\n') {
            "\n"
        } else {
            "\n\n"
        };
        return Some(format!("{text}{gap}{table}"));
    }
    let (document, (name, parents)) = (Document::parse(text).ok()?, key.split_last()?);
    let parent = parents.iter().try_fold(document.as_table(), |table, name| table.get(name)?.as_table())?;
    let mut spans = Vec::new();
    gather(parent.get(name)?, &mut spans);
    let (mut kept, mut start) = (String::new(), 0);
    for line in text.split_inclusive('\n') {
        let end = start + line.len();
        if !spans.iter().any(|span| span.start < end && start < span.end) {
            kept += line;
        } else if line.starts_with('[') && kept.ends_with("\n\n") {
            kept.pop();
        }
        start = end;
    }
    Some(kept)
}

fn gather(item: &Item, spans: &mut Vec<Range<usize>>) {
    let Some(table) = item.as_table() else { return spans.extend(item.span()) };
    let header = table.span().filter(|_| !table.is_implicit() && !table.is_dotted());
    spans.extend(header.map(|header| header.start..header.start + 1));
    table.iter().for_each(|(_, inner)| gather(inner, spans));
}

pub fn put(text: &str, key: &[String], value: Option<&Value>) -> Option<String> {
    let (mut document, (name, parents)) = (text.parse::<DocumentMut>().ok()?, key.split_last()?);
    let mut table: &mut dyn TableLike = document.as_table_mut();
    for parent in parents {
        if !table.contains_key(parent) {
            let mut unseen = Table::new();
            unseen.set_implicit(true);
            table.insert(parent, unseen.into());
        }
        table = table.get_mut(parent)?.as_table_like_mut()?;
    }
    match (table.get_mut(name).and_then(Item::as_value_mut), value) {
        (Some(old), Some(value)) => {
            let comments = old.decor().clone();
            *old = item(value)?.into_value().ok()?;
            *old.decor_mut() = comments;
        }
        (None, Some(value)) => drop(table.insert(name, item(value)?)),
        (_, None) => drop(table.remove(name)),
    }
    Some(document.to_string())
}

fn item(value: &Value) -> Option<Item> {
    Some(match value {
        Value::Null => return None,
        Value::Bool(value) => (*value).into(),
        Value::Number(number) => number.as_i64().map(Item::from).or(number.as_f64().map(Item::from))?,
        Value::String(text) => text.into(),
        Value::Array(items) => {
            items.iter().map(|it| item(it)?.into_value().ok()).collect::<Option<toml_edit::Array>>()?.into()
        }
        Value::Object(table) => {
            table.iter().map(|(name, it)| Some((name, item(it)?))).collect::<Option<Table>>()?.into()
        }
    })
}
