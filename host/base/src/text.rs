//! Small operations on text.

use sha2::{Digest, Sha256};

pub fn sha256(bytes: impl AsRef<[u8]>) -> String {
    hex::encode(Sha256::digest(bytes))
}

/// The first `characters` characters, with a mark if more followed.
pub fn cut(text: &str, characters: usize) -> String {
    match (text.len() > characters).then(|| text.char_indices().nth(characters)).flatten() {
        Some((end, _)) => format!("{}… [cut]", &text[..end]),
        None => text.to_owned(),
    }
}

/// Text that is safe to show: no terminal escapes, and no control character but newline and tab.
pub fn printable(text: &str) -> String {
    if !text.contains(char::is_control) {
        return text.into();
    }
    let clean = |piece: &str| strip_ansi_escapes::strip_str(piece).replace(char::is_control, "");
    // An escape that never ends must not swallow the lines that follow it.
    let lines = text.split('\n').map(|line| line.split('\t').map(clean).collect::<Vec<_>>().join("\t"));
    lines.collect::<Vec<_>>().join("\n")
}

pub fn one_line(text: &str, characters: usize) -> String {
    let head = printable(&text[..text.floor_char_boundary(characters.saturating_mul(16))]);
    cut(&head.split_whitespace().collect::<Vec<_>>().join(" "), characters)
}

/// A Markdown code block that nothing in `text` can close.
pub fn fenced(text: &str, language: &str) -> String {
    let longest = text.split(|c| c != '`').map(str::len).max().unwrap_or(0);
    let fence = "`".repeat(longest.max(2) + 1);
    format!("{fence}{language}\n{}\n{fence}", text.strip_suffix('\n').unwrap_or(text))
}

pub fn listed<T: ToString>(items: impl IntoIterator<Item = T>) -> String {
    let items: Vec<_> = items.into_iter().map(|item| item.to_string()).collect();
    if items.is_empty() { "none".into() } else { items.join(", ") }
}

/// The first few, and a count of the rest.
pub fn some_of(items: impl ExactSizeIterator<Item = String>) -> String {
    const SHOWN: usize = 10;
    let rest = items.len().saturating_sub(SHOWN);
    listed(items.take(SHOWN).map(|item| cut(&item, 200)).chain((rest > 0).then(|| format!("and {rest} more"))))
}

pub fn some_paths(paths: impl IntoIterator<IntoIter: ExactSizeIterator, Item: AsRef<std::path::Path>>) -> String {
    some_of(paths.into_iter().map(|it| path(it.as_ref())))
}

/// A path as text that no other path has. One that is not UTF-8 is in double quotes, with such bytes as `\xNN`.
pub fn path(path: &std::path::Path) -> String {
    match path.to_str().filter(|text| !text.starts_with('"')) {
        Some(text) => text.into(),
        None => format!("\"{}\"", path.as_os_str().as_encoded_bytes().escape_ascii()),
    }
}

/// A file's text as editors save it: with a byte order mark, or as UTF-16.
pub fn decode(bytes: &[u8]) -> Option<String> {
    let (text, _, malformed) = encoding_rs::UTF_8.decode(bytes);
    (!malformed).then(|| text.into_owned())
}

/// Parses TOML. An error is one line that names the line at fault.
pub fn from_toml<T: serde::de::DeserializeOwned>(text: &str) -> Result<T, String> {
    toml::from_str(text).map_err(|error| {
        let before = error.span().and_then(|span| text.get(..span.start));
        let line = before.map(|before| format!("line {}: ", before.matches('\n').count() + 1));
        format!("{}{}", line.unwrap_or_default(), error.message().trim().replace('\n', "; "))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn escapes_go_and_layout_stays() {
        assert_eq!(printable("\x1b[31ma\x1b[0m\tb\r\n\x1b]0;title\x07c\u{9b}\x1b]8;\nd"), "a\tb\nc\nd");
    }

    #[test]
    fn a_cut_never_splits_a_character() {
        assert_eq!(cut("äöü", 2), "äö… [cut]");
        assert_eq!(cut("äöü", 3), "äöü");
    }
}
