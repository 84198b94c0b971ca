//! Writes a run's differences as a git patch, for people and other tools. Apply does not read it.

use super::results::{Differences, Side};
use crate::failure::{OrFail, Result};
use crate::journal::{LARGEST_MERGED, State};
use crate::settings::Settings;
use crate::store::Patch;
use crate::workspace::git::{self, Git, Scope};
use crate::{files, text};
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

/// Of both sides of the files whose content is in one patch.
const MOST_BYTES: u64 = 256 << 20;

type Entry<'a> = (&'a PathBuf, &'a (Side, Side));

/// Returns the warnings too.
pub fn write(
    differences: &Differences,
    files_changed: usize,
    file: &Path,
    work: &Path,
    settings: &Settings,
) -> Result<(Patch, Vec<String>)> {
    let mut patch = Patch { path: file.into(), files_changed, ..Patch::default() };
    if files_changed == 0 {
        return files::replace(file, b"").storing(file).map(|()| (patch, Vec::new()));
    }
    let length = |side: &Side| side.state.file().map_or(0, |file| file.stamp.length);
    let mut room = MOST_BYTES;
    let (shown, named): (Vec<Entry<'_>>, Vec<_>) = differences.iter().partition(|(_, (base, wanted))| {
        let known = base.content.is_some() || base.state.file().is_none();
        let left = room.checked_sub(length(base) + length(wanted));
        let left = left.filter(|_| known && length(base).max(length(wanted)) <= LARGEST_MERGED);
        left.inspect(|left| room = *left).is_some()
    });

    let scratch = files::scratch(&settings.state)?;
    git::init(scratch.path(), "")?;
    // The copy's own attributes must not shape the patch, so git does not start there.
    let git = Git::new(&Scope { git_dir: scratch.path(), root: scratch.path(), folder: scratch.path() }, settings)?;
    let mut stream = Vec::new();
    commits(&mut stream, "shown", &shown, true)
        .and_then(|()| commits(&mut stream, "named", &named, false))
        .storing(work)?;
    git.run(&["-c", "core.compression=0", "fast-import", "--quiet", "--depth=0"], &stream)?;
    let diff = |name: &str, format: &[&str]| {
        git.run(
            &[&["diff-tree", "-r", "--no-renames"], format, &[&format!("{name}-0"), &format!("{name}-1")]].concat(),
            b"",
        )
    };

    let (mut bytes, mut warnings) = (diff("shown", &["--patch", "--binary"])?, Vec::new());
    let stat = String::from_utf8_lossy(&diff("shown", &["--stat=100,70,50"])?).trim_end().to_owned();
    let count = |word: &str| {
        let part = stat.lines().next_back()?.split(',').find(|part| part.contains(word))?;
        part.split_whitespace().next()?.parse().ok()
    };
    (patch.insertions, patch.deletions) = (count("insertion").unwrap_or(0), count("deletion").unwrap_or(0));
    if !named.is_empty() {
        bytes.extend(diff("named", &["--patch"])?);
        let paths = text::some_paths(named.iter().map(|(path, _)| path));
        warnings.push(format!(
            "The patch file names these without their content, so only `runs apply` can apply it: {paths}."
        ));
    }
    let line = |(path, (base, wanted)): &Entry<'_>| {
        format!(" {} | Bin {} -> {} bytes\n", text::path(path), length(base), length(wanted))
    };
    patch.diffstat = (named.iter().take(50).map(line).collect::<String>() + &stat).trim_end().into();
    files::replace(file, &bytes).storing(file).map(|()| (patch, warnings))
}

/// Writes the branches `NAME-0` and `NAME-1` for `git fast-import`. Without `content`, git only says that the files differ.
fn commits(stream: &mut Vec<u8>, name: &str, entries: &[Entry<'_>], content: bool) -> io::Result<()> {
    for which in [0, 1] {
        write!(stream, "commit refs/heads/{name}-{which}\ncommitter host <host> 0 +0000\ndata 0\n")?;
        for (path, (base, wanted)) in entries {
            let side = if which == 0 { base } else { wanted };
            let (mode, bytes) = match &side.state {
                State::Link(target) => ("120000", target.as_os_str().as_bytes().to_vec()),
                State::File(file) => (
                    if file.mode & 0o100 == 0 { "100644" } else { "100755" },
                    side.content.as_ref().filter(|_| content).map_or(Ok(vec![0, which]), std::fs::read)?,
                ),
                _ => continue,
            };
            let quoted: String = path.as_os_str().as_bytes().iter().map(|byte| format!("\\{byte:03o}")).collect();
            write!(stream, "M {mode} inline \"{quoted}\"\ndata {}\n", bytes.len())?;
            stream.extend(bytes.into_iter().chain([b'\n']));
        }
    }
    Ok(())
}
