//! Samples a workspace that another program is changing. A sample is the workspace's content and its commit.

use super::mirror::Mirror;
use super::report::{self, DIFF, Report};
use super::{nested, preview};
use bridge_base::failure::Result;
use bridge_base::outcome::{Change, ChangedFile};
use bridge_exec::Host;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

pub struct Watch {
    mirror: Mirror,
}

#[derive(Clone, PartialEq)]
pub struct Sample {
    /// The id of a tree, in the mirror's object store, of every file that git does not ignore.
    tree: String,
    pub head: Option<String>,
}

impl Watch {
    pub fn begin(workspace: &Path, host: &Host) -> Result<Self> {
        let mirror = Mirror::of(workspace, host)?;
        let mut afresh = Vec::new();
        for entry in mirror.git.list(&["ls-files", "-z", "-v", "--stage", "--full-name", ":/"])? {
            let entry = entry.as_os_str().as_bytes();
            let Some(tab) = memchr::memchr(b'\t', entry) else { continue };
            let fields = String::from_utf8_lossy(&entry[..tab]);
            let line = match fields.split(' ').collect::<Vec<_>>()[..] {
                // With its index entry removed, a submodule is just a nested repository, whose files are sampled.
                [_, "160000", hash, _] => format!("0 {hash}"),
                // These entries are reset, since git skips files that are assumed unchanged and writes no tree that has
                // a conflict.
                [tag, mode, hash, _] if tag != "H" => format!("{mode} {hash}"),
                _ => continue,
            };
            afresh.extend([line.as_bytes(), &entry[tab..], b"\0"].concat());
        }
        if !afresh.is_empty() {
            mirror.git.run(&["update-index", "-z", "--index-info"], &afresh)?;
        }
        Ok(Self { mirror })
    }

    /// Sampling can fail merely because a file was removed while git was reading it.
    pub fn sample(&self) -> Result<Sample> {
        let git = &self.mirror.git;
        nested::open(git)?;
        git.add_all()?;
        Ok(Sample { tree: git.text(&["write-tree", "--missing-ok"])?, head: self.mirror.follow_head()? })
    }

    /// A file of the last sample that has exactly this content.
    pub fn file_with(&self, content: &[u8]) -> Result<Option<String>> {
        let git = &self.mirror.git;
        let hash = git.run(&["hash-object", "--stdin"], content)?;
        let named = |entry: &PathBuf| {
            let (fields, path) = entry.to_str()?.split_once('\t')?;
            (fields.split(' ').nth(1)?.as_bytes() == hash.trim_ascii()).then(|| preview::name(path.as_ref()))
        };
        Ok(git.list(&["ls-files", "-z", "--stage"])?.iter().find_map(named))
    }

    /// What changed between two samples. Changes that were made before the first sample are not included.
    pub fn compare(&self, before: &Sample, after: &Sample) -> Result<(Report, Vec<ChangedFile>)> {
        let git = &self.mirror.git;
        let diff = |format: &[&'static str]| {
            [&DIFF[..], &["--no-renames"], format, &[&before.tree, &after.tree, "--"]].concat()
        };
        let (mut report, mut changed, mut added) = (Report::default(), Vec::new(), Vec::<PathBuf>::new());
        for (path, change) in git.changes(&diff(&["-z", "--name-status"]))? {
            let letter = match change {
                Change::Added => 'A',
                Change::Deleted => 'D',
                Change::Modified => 'M',
            };
            report.status.push(format!(" {letter} {}", preview::name(&path)));
            changed.push(ChangedFile { path: path.to_string_lossy().into(), change });
            added.extend((change == Change::Added).then_some(path));
        }
        report.in_git = self.mirror.repository.is_some();
        report.diff = git.run(&diff(&["--diff-filter=a"]), b"")?;
        report.new_files = report::previews(&self.mirror.workspace, &added)?;
        if let Some(head) = after.head.as_ref().filter(|_| after.head != before.head) {
            let known = before.head.as_ref().map(|earlier| format!("^{earlier}"));
            let range: Vec<_> = [head].into_iter().chain(&known).map(String::as_str).collect();
            report.commits = report::commits(&self.mirror, &range)?;
            // HEAD went back, so there is no new commit to show.
            if report.commits.is_empty() {
                report.commits = report::commits(&self.mirror, &[head])?;
            }
        }
        Ok((report, changed))
    }
}
