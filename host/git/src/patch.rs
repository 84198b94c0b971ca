//! Writes differences as a git patch, for people and other tools. `runs apply` does not read the patch.

use crate::git::{self, Git, Scope};
use bridge_base::failure::{AtPath, Result};
use bridge_base::{files, text};
use bridge_exec::Host;
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

/// A larger file is named without its content.
pub const LARGEST_SHOWN: u64 = 16 << 20;
/// The most file content in one patch, counting both the old and the new versions.
pub const MOST_BYTES: u64 = 256 << 20;

/// What git knows of one side of a path.
#[derive(Clone, Copy)]
pub enum Blob<'a> {
    /// Nothing, or a folder.
    None,
    Link(&'a Path),
    File {
        executable: bool,
        length: u64,
        content: Option<&'a Path>,
    },
}

/// A path before and after.
pub type Entry<'a> = (&'a Path, [Blob<'a>; 2]);

#[derive(Default)]
pub struct Written {
    pub insertions: u64,
    pub deletions: u64,
    pub diffstat: String,
    pub sha256: String,
    pub warnings: Vec<String>,
}

pub fn write<'a>(entries: impl Iterator<Item = Entry<'a>>, file: &Path, host: &Host) -> Result<Written> {
    let mut patch = Written::default();
    let length = |side: &Blob<'_>| if let Blob::File { length, .. } = side { *length } else { 0 };
    let mut room = MOST_BYTES;
    let (shown, named): (Vec<Entry<'_>>, Vec<_>) = entries.partition(|(_, [base, wanted])| {
        let known = [base, wanted].iter().all(|side| !matches!(side, Blob::File { content: None, .. }));
        let left = room.checked_sub(length(base) + length(wanted));
        let left = left.filter(|_| known && length(base).max(length(wanted)) <= LARGEST_SHOWN);
        left.inspect(|left| room = *left).is_some()
    });

    let scratch = host.scratch()?;
    git::init(scratch.path(), "")?;
    // The copy's own attributes must not affect the patch, so git starts in a scratch folder.
    let git = Git::new(&Scope { git_dir: scratch.path(), root: scratch.path(), folder: scratch.path() }, host)?;
    let mut stream = Vec::new();
    commits(&mut stream, "shown", &shown, true)
        .and_then(|()| commits(&mut stream, "named", &named, false))
        .storing(file)?;
    git.run(&["-c", "core.compression=0", "fast-import", "--quiet", "--depth=0"], &stream)?;
    let diff = |name: &str, format: &[&str]| {
        git.run(
            &[&["diff-tree", "-r", "--no-renames"], format, &[&format!("{name}-0"), &format!("{name}-1")]].concat(),
            b"",
        )
    };

    let mut bytes = diff("shown", &["--patch", "--binary"])?;
    let stat = String::from_utf8_lossy(&diff("shown", &["--stat=100,70,50"])?).trim_end().to_owned();
    for line in diff("shown", &["--numstat", "-z"])?.split(|byte| *byte == 0) {
        // A binary file has dashes in place of the two counts.
        let mut counts = line.split(|byte| *byte == b'\t').map(|count| str::from_utf8(count).ok()?.parse::<u64>().ok());
        patch.insertions += counts.next().flatten().unwrap_or(0);
        patch.deletions += counts.next().flatten().unwrap_or(0);
    }
    if !named.is_empty() {
        bytes.extend(diff("named", &["--patch"])?);
        let paths = text::some_paths(named.iter().map(|(path, _)| path));
        patch.warnings.push(format!(
            "The patch file names these without their content, so only `runs apply` can apply it: {paths}."
        ));
    }
    let line = |(path, [base, wanted]): &Entry<'_>| {
        format!(" {} | Bin {} -> {} bytes\n", text::path(path), length(base), length(wanted))
    };
    patch.diffstat = (named.iter().take(50).map(line).collect::<String>() + &stat).trim_end().into();
    patch.sha256 = text::sha256(&bytes);
    files::replace(file, &bytes).storing(file).map(|()| patch)
}

/// Writes the branches `NAME-0` and `NAME-1` for `git fast-import`. Without `with_content`, git only says that the
/// files differ.
fn commits(stream: &mut Vec<u8>, name: &str, entries: &[Entry<'_>], with_content: bool) -> io::Result<()> {
    for which in [0, 1] {
        write!(stream, "commit refs/heads/{name}-{which}\ncommitter host <host> 0 +0000\ndata 0\n")?;
        for (path, [base, wanted]) in entries {
            let side = if which == 0 { base } else { wanted };
            let (mode, bytes) = match side {
                Blob::Link(target) => ("120000", target.as_os_str().as_bytes().to_vec()),
                Blob::File { executable, content, .. } => (
                    if *executable { "100755" } else { "100644" },
                    content.filter(|_| with_content).map_or(Ok(vec![0, which]), std::fs::read)?,
                ),
                Blob::None => continue,
            };
            let quoted: String = path.as_os_str().as_bytes().iter().map(|byte| format!("\\{byte:03o}")).collect();
            write!(stream, "M {mode} inline \"{quoted}\"\ndata {}\n", bytes.len())?;
            stream.extend(bytes.into_iter().chain([b'\n']));
        }
    }
    Ok(())
}
