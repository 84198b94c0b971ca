//! YAML. Block mappings are edited by their lines, so anchors, comments and styles elsewhere stay.

use super::nested;
use serde_json::Value;
use std::ops::Range;

pub use bridge_base::yaml::parse;

pub fn put(text: &str, key: &[String], value: Option<&Value>) -> Option<String> {
    let mut lines: Vec<String> = text.lines().map(|line| format!("{line}\n")).collect();
    let mut within = 0..lines.iter().position(|line| line.trim_end() == "...").unwrap_or(lines.len());
    let mut indent = 0;
    for (depth, name) in key.iter().enumerate() {
        indent = lines[within.clone()].iter().find(|line| is_content(line)).map_or(indent, |line| indentation(line));
        let opens = |at: &usize| indentation(&lines[*at]) == indent && after_key(&lines[*at], name).is_some();
        let Some(at) = within.clone().find(opens) else {
            lines.insert(within.end, render(name, &nested(&key[depth + 1..], value?), indent));
            break;
        };
        let block = block(&lines[..within.end], at);
        if depth + 1 == key.len() {
            lines.splice(block, value.map(|value| render(name, value, indent)));
            break;
        }
        // An empty table's `{}` must be removed before lines can be added to it.
        let rest = after_key(&lines[at], name)?;
        if let Some(after) = ["{}", "null", "~"].iter().find_map(|empty| rest.trim_start().strip_prefix(empty)) {
            lines[at] = format!("{}{after}", &lines[at][..lines[at].len() - rest.len()]);
        }
        (within, indent) = (at + 1..block.end, indent + 2);
    }
    Some(lines.concat())
}

/// The lines of the key at `at` and of its value. A list may have the same indentation as its key.
fn block(lines: &[String], at: usize) -> Range<usize> {
    let (indent, mut end) = (indentation(&lines[at]), at + 1);
    for (index, line) in lines.iter().enumerate().skip(at + 1).filter(|(_, line)| !line.trim().is_empty()) {
        if indentation(line) > indent || indentation(line) == indent && line.trim_start().starts_with("- ") {
            end = index + 1;
        } else if is_content(line) {
            break;
        }
    }
    at..end
}

fn after_key<'a>(line: &'a str, name: &str) -> Option<&'a str> {
    let rest = line.trim_start().trim_start_matches(['"', '\'']).strip_prefix(name)?;
    rest.trim_start_matches(['"', '\'', ' ']).strip_prefix(':')
}

fn indentation(line: &str) -> usize {
    line.len() - line.trim_start_matches(' ').len()
}

fn is_content(line: &str) -> bool {
    !line.trim().is_empty() && !line.trim_start().starts_with('#') && !line.starts_with("---")
}

/// Lists and strings are written as JSON, which is YAML too and needs no rules for quoting.
fn render(name: &str, value: &Value, indent: usize) -> String {
    match value.as_object().filter(|table| !table.is_empty()) {
        Some(table) => {
            let inner: String = table.iter().map(|(name, value)| render(name, value, indent + 2)).collect();
            format!("{:indent$}{name}:\n{inner}", "")
        }
        None => format!("{:indent$}{name}: {value}\n", ""),
    }
}
