//! Shows text that someone else wrote, such as a file's name or first lines, so that it cannot pass for the host's own
//! output.

use bridge_base::text::fenced;
use cap_std::fs::{Dir, OpenOptions, OpenOptionsExt};
use rustix::fs::OFlags;
use std::io::{self, Read};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

const PREVIEW_BYTES: usize = 500;
/// How many bytes git searches for a NUL to decide that a file is binary.
const SNIFFED_BYTES: u64 = 8000;

/// Bytes that are not UTF-8 become escapes, and so do the controls other than tab and a line's ending.
pub fn visible(bytes: &[u8]) -> String {
    let mut shown = String::new();
    for chunk in bytes.utf8_chunks() {
        let mut characters = chunk.valid().chars().peekable();
        while let Some(c) = characters.next() {
            let layout = matches!(c, '\t' | '\n') || c == '\r' && characters.peek() == Some(&'\n');
            if c.is_control() && !layout || matches!(c, '\u{2028}' | '\u{2029}') {
                shown.extend(c.escape_default());
            } else {
                shown.push(c);
            }
        }
        shown.extend(chunk.invalid().escape_ascii().map(char::from));
    }
    shown
}

/// A path on one line.
pub fn name(path: &Path) -> String {
    visible(path.as_os_str().as_bytes()).replace('\r', "\\r").replace('\n', "\\n").replace('\t', "\\t")
}

/// The first `limit` bytes, less the part of a character that the cut would split.
pub fn head(bytes: &[u8], limit: usize) -> &[u8] {
    let is_start = |at: &usize| bytes.get(*at).is_none_or(|byte| byte & 0xc0 != 0x80);
    &bytes[..(limit.saturating_sub(3)..=limit).rev().find(is_start).unwrap_or(limit).min(bytes.len())]
}

/// A heading, and the file's start or a note on why it is not shown.
pub fn of(workspace: &Dir, path: &Path) -> String {
    let body = body(workspace, path).unwrap_or_else(|cause| format!("[unreadable: {}]", cause.kind()));
    format!("--- {} ---\n{body}", name(path))
}

fn body(workspace: &Dir, path: &Path) -> io::Result<String> {
    let kind = workspace.symlink_metadata(path)?.file_type();
    if kind.is_symlink() {
        return Ok(format!("[a link to {}, not followed]", name(&workspace.read_link_contents(path)?)));
    }
    if kind.is_dir() {
        return Ok("[a repository of its own]".into());
    }
    let flags = (OFlags::NOFOLLOW | OFlags::NONBLOCK).bits().cast_signed();
    let file = workspace.open_with(path, OpenOptions::new().read(true).custom_flags(flags))?;
    let found = file.metadata()?;
    if !found.is_file() {
        return Ok("[not a regular file]".into());
    }
    let (mut start, size) = (Vec::new(), found.len());
    file.take(SNIFFED_BYTES).read_to_end(&mut start)?;
    Ok(match head(&start, PREVIEW_BYTES) {
        [] => "[empty]".into(),
        _ if start.contains(&0) => format!("[binary, {size} bytes]"),
        whole if whole.len() == start.len() => fenced(&visible(whole), ""),
        part => format!("{}\n[cut: the first {} of {size} bytes]", fenced(&visible(part), ""), part.len()),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cut_keeps_whole_characters() {
        let heads: Vec<_> = (0..8).map(|limit| head("a🙂é".as_bytes(), limit).len()).collect();
        assert_eq!(heads, [0, 1, 1, 1, 1, 5, 5, 7]);
        assert_eq!(head(b"ab", 500), b"ab");
    }

    #[test]
    fn only_a_real_line_ending_starts_a_line() {
        assert_eq!(visible(b"a\r\nb\rc\x1b[0m\xe9\xe2\x80\xa8\t"), "a\r\nb\\rc\\u{1b}[0m\\xe9\\u{2028}\t");
    }
}
