//! Checks the chains in a log folder.

use super::chain::{self, HEAD_WAS_LOST, HEADS, Head, Link};
use bridge_base::{files, format};
use serde::Serialize;
use std::collections::BTreeSet;
use std::fs::File;
use std::io;
use std::path::Path;

#[derive(Serialize)]
pub struct Finding {
    pub file: String,
    pub lines: u64,
    /// Lines that are not ours: another program's, or one that a crash cut short. A later line of
    /// ours still seals them.
    pub foreign_lines: u64,
    pub head: String,
    pub problem: Option<String>,
}

pub fn verify(folder: &Path) -> io::Result<Vec<Finding>> {
    let logs = folder.read_dir()?.collect::<io::Result<Vec<_>>>()?;
    let entries = logs.into_iter().chain(files::entries(&folder.join(HEADS))?);
    let names: BTreeSet<_> = entries.filter_map(|entry| entry.file_name().into_string().ok()).collect();
    let check = |file: String| {
        let mut finding = Finding { file, lines: 0, foreign_lines: 0, head: String::new(), problem: None };
        finding.problem = walk(&folder.join(&finding.file), &mut finding).err().map(|error| match error.kind() {
            io::ErrorKind::NotFound => "the file has been deleted".into(),
            _ => error.to_string(),
        });
        finding
    };
    Ok(names.into_iter().filter(|name| name.ends_with(".jsonl")).map(check).collect())
}

fn walk(log: &Path, finding: &mut Finding) -> io::Result<()> {
    let broken = |problem: String| Err(io::Error::other(problem));
    let lost_after = |line| broken(format!("its head was lost after line {line}, so lines may have been cut there"));
    let file = File::open(log)?;
    file.lock_shared()?;
    let stored = Head::read(log).map_err(|cause| io::Error::other(format!("its head cannot be read ({cause})")))?;
    let (mut head, mut unsealed) = (Head::default(), None);
    chain::for_lines(&file, |line| {
        let number = head.lines + 1;
        match serde_json::from_slice::<Link>(line) {
            Ok(Link { prev, .. }) if prev == HEAD_WAS_LOST => return lost_after(head.lines),
            Ok(Link { prev, .. }) if prev != head.hash => {
                return broken(format!(
                    "the chain breaks at line {number}: the line before it was changed, added or removed"
                ));
            }
            Ok(Link { v, .. }) => {
                format::check(v, crate::FORMAT)
                    .or_else(|newer| broken(format!("line {number} cannot be checked: {newer}")))?;
                unsealed = None;
            }
            // Another program may have written the file before we did, but not between our lines.
            Err(error) if error.is_data() && finding.foreign_lines < head.lines => {
                return broken(format!("line {number} is not part of the chain"));
            }
            Err(_) => {
                finding.foreign_lines += 1;
                unsealed.get_or_insert(number);
            }
        }
        head.advance(line);
        (finding.lines, finding.head) = (head.lines, head.hash.clone());
        match &stored {
            Some(stored) if stored.lines == head.lines && stored.hash == HEAD_WAS_LOST => lost_after(number),
            Some(stored) if stored.lines == head.lines && stored.hash != head.hash => {
                broken(format!("line {number} was changed"))
            }
            _ => Ok(()),
        }
    })?;
    if stored.as_ref().is_some_and(|stored| stored.hash == HEAD_WAS_LOST) {
        return lost_after(head.lines);
    }
    let ours = finding.foreign_lines < head.lines;
    match (stored, unsealed) {
        (Some(stored), _) if stored.lines > head.lines => {
            broken(format!("it has {} of its {} lines", head.lines, stored.lines))
        }
        (None, _) if ours => broken(format!("its head in {HEADS} has been deleted")),
        (_, Some(number)) if ours => broken(format!("line {number} is not part of the chain, or a crash cut it short")),
        _ => Ok(()),
    }
}
