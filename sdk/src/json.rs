//! Reading JSON that may have any shape.

use serde_json::Value;

/// A parsed value takes up to hundreds of bytes, so a long line of tiny ones could use up the
/// adapter's memory.
const MAX_VALUES: usize = 200_000;

/// Lenient reads. Indexing gives null for a missing key, so a chain such as
/// `event["item"]["text"].text()` cannot fail.
pub trait Json {
    /// The string, or `""` for any other value.
    fn text(&self) -> &str;
    /// The array's items, or none for any other value.
    fn items(&self) -> &[Value];
    /// A string as it is, `""` for null, and any other value as JSON text.
    fn display(&self) -> String;
    /// The joined text of the `{"type": "text", "text": …}` blocks in an array. Blocks of other
    /// types, reasoning among them, are left out.
    fn text_blocks(&self) -> String;
}

impl Json for Value {
    fn text(&self) -> &str {
        self.as_str().unwrap_or_default()
    }

    fn items(&self) -> &[Value] {
        self.as_array().map_or(&[], Vec::as_slice)
    }

    fn display(&self) -> String {
        match self {
            Value::Null => String::new(),
            Value::String(text) => text.clone(),
            other => other.to_string(),
        }
    }

    fn text_blocks(&self) -> String {
        let blocks = self.items().iter().filter(|block| block["type"] == "text");
        let texts: Vec<_> = blocks.map(|block| block["text"].text()).collect();
        texts.join("\n")
    }
}

/// The sum of the values that are unsigned integers, or `None` if there are none.
pub fn total<'a>(counts: impl IntoIterator<Item = &'a Value>) -> Option<u64> {
    counts.into_iter().filter_map(Value::as_u64).reduce(u64::saturating_add)
}

/// Parses a line of JSON in bounded memory. Half of a surrogate pair, which JavaScript writes
/// when it cuts a string, is read as U+FFFD.
pub fn parse_line(line: &str) -> Option<Value> {
    if line.len() > MAX_VALUES && count_values(line) > MAX_VALUES {
        return None;
    }
    serde_json::from_str(line).or_else(|_| serde_json::from_str(&replace_lone_surrogates(line))).ok()
}

fn count_values(line: &str) -> usize {
    let (mut count, mut quoted) = (0, false);
    let mut bytes = line.bytes();
    while let Some(byte) = bytes.next() {
        match byte {
            b'\\' => drop(bytes.next()),
            b'"' => quoted = !quoted,
            b',' | b'[' | b'{' if !quoted => count += 1,
            _ => {}
        }
    }
    count
}

fn replace_lone_surrogates(line: &str) -> String {
    let unit = |at: usize| {
        let digits = line.get(at..at + 6)?.strip_prefix("\\u")?;
        u16::from_str_radix(digits, 16).ok()
    };
    let mut repaired = line.to_owned();
    let mut at = 0;
    while let Some(&byte) = line.as_bytes().get(at) {
        if byte != b'\\' {
            at += 1;
            continue;
        }
        at += match (unit(at), unit(at + 6)) {
            (Some(0xD800..=0xDBFF), Some(0xDC00..=0xDFFF)) => 12,
            (Some(0xD800..=0xDFFF), _) => {
                repaired.replace_range(at..at + 6, "\\ufffd");
                6
            }
            _ => 2,
        };
    }
    repaired
}
