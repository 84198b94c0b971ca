//! Printing. Much of it came from an agent or an adapter, so terminal escapes never pass.

use bridge_base::text::printable;
use serde::Serialize;
use std::io::{self, Write};

/// A reader that has gone away, as `head` does, is no error.
pub fn say(text: impl AsRef<str>) {
    let _ = writeln!(io::stdout(), "{}", printable(text.as_ref()));
}

pub fn note(text: impl AsRef<str>) {
    let _ = writeln!(io::stderr(), "{}", printable(text.as_ref()));
}

/// JSON escapes the C0 controls itself. The rest are escaped here, so nothing is lost.
pub fn json(value: &impl Serialize) {
    let mut line = String::new();
    // Only a path that is not UTF-8 can fail.
    let text = match serde_json::to_string(value) {
        Ok(text) => text,
        Err(cause) => return note(format!("bridge-host: Cannot print this as JSON ({cause}); leave out --json.")),
    };
    for c in text.chars() {
        if c.is_control() { line += &format!("\\u{:04x}", u32::from(c)) } else { line.push(c) }
    }
    let _ = writeln!(io::stdout(), "{line}");
}

pub fn table<const N: usize>(rows: &[[String; N]]) {
    // A cell can be an adapter's own text, and a width over 65,535 panics.
    let width = |column: usize| rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0).min(1000);
    let widths: [usize; N] = std::array::from_fn(width);
    for row in rows {
        let cells: Vec<_> =
            row.iter().zip(widths).map(|(cell, width)| format!("{:width$}", cell.replace('\n', " "))).collect();
        say(cells.join("  ").trim_end());
    }
}

pub fn heading(text: &str) {
    say(format!("\n{text}"));
}

/// A row of a table, from cells of any type.
macro_rules! row {
    ($($cell:expr),* $(,)?) => { [$($cell.to_string()),*] };
}
pub(super) use row;
