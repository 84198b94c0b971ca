//! Splits a patch that the host's git wrote into its files.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

pub struct Section<'a> {
    pub path: PathBuf,
    /// The lines before the first hunk, or before the data of a binary file.
    pub head: &'a [u8],
    /// Empty for a binary file.
    pub hunks: &'a [u8],
    pub is_binary: bool,
    /// False if the patch only says that the file differs.
    pub has_content: bool,
}

impl Section<'_> {
    pub fn lines_with(&self, sign: u8) -> impl Iterator<Item = &[u8]> {
        self.hunks.split(|byte| *byte == b'\n').filter(move |line| line.first() == Some(&sign))
    }
}

/// Every line of content starts with a sign or a space, so none can pass for a header.
pub fn of(patch: &[u8]) -> Vec<Section<'_>> {
    let later = memchr::memmem::find_iter(patch, b"\ndiff --git ").map(|at| at + 1);
    let starts = Vec::from_iter([0].into_iter().chain(later).chain([patch.len()]));
    starts.windows(2).filter_map(|ends| section(&patch[ends[0]..ends[1]])).collect()
}

fn section(text: &[u8]) -> Option<Section<'_>> {
    // Without renames, the header has the same path twice.
    let names = text.strip_prefix(b"diff --git ")?.split(|byte| *byte == b'\n').next()?;
    let (name, _) = gix_quote::ansi_c::undo(names[..names.len() / 2].into()).ok()?;
    let path = OsStr::from_bytes(name.strip_prefix(b"a/")?).into();
    let find = |start: &[u8]| memchr::memmem::find(text, start).map(|at| at + 1);
    let only_named = find(b"\nBinary files ");
    let binary = find(b"\nGIT binary patch\n").or(only_named);
    let (head, hunks) = text.split_at(binary.or_else(|| find(b"\n@@ ")).unwrap_or(text.len()));
    Some(Section {
        path,
        head,
        hunks: if binary.is_some() { &[] } else { hunks },
        is_binary: binary.is_some(),
        has_content: only_named.is_none(),
    })
}
