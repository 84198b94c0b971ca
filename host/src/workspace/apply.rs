//! Turns an isolated run's changes into edits of the workspace.

use super::isolation::Isolation;
use crate::failure::{Kind, OrFail, Result};
use crate::journal::{Content, Edit, Transaction, USUAL_FOLDER, Version};
use crate::policy::rules::{Facts, Rule, Rules};
use crate::settings::Settings;
use crate::tree::Tree;
use cap_std::fs::MetadataExt;
use gix_hash::ObjectId;
use gix_object::FindExt;
use gix_object::tree::{EntryKind, EntryMode};
use rustix::fs::FileType;
use std::collections::BTreeMap;
use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};

/// What a git tree has at a path.
type Side = Option<(EntryKind, ObjectId)>;

/// Nothing in a patch counts as the run's own repository.
struct InWorkspace<'a>(&'a Path);

impl Facts for InWorkspace<'_> {
    fn holds_head(&self, folder: &Path) -> bool {
        folder.starts_with(self.0) && folder.join("HEAD").symlink_metadata().is_ok_and(|head| !head.is_dir())
    }

    fn made(&self, _: &Path) -> bool {
        false
    }

    fn clone_around(&self, _: &Path) -> Option<PathBuf> {
        None
    }
}

impl Isolation {
    /// Merges each path in which `tree` differs from the base. Returns the protected ones, which are left out.
    pub fn plan_apply(
        &self,
        tree: &str,
        workspace: &Path,
        rules: &Rules,
        transaction: &mut Transaction,
        settings: &Settings,
    ) -> Result<Vec<PathBuf>> {
        let objects = gix_odb::at(self.git_dir().join("objects"), gix_hash::Kind::Sha1).storing(&self.folder)?;
        let (copy, mut left_out) = (Tree::open(&self.work()).ok(), Vec::new());
        for (path, (base, wanted)) in self.differences(tree, settings)? {
            let kind = |(kind, _): (EntryKind, ObjectId)| match kind {
                EntryKind::Tree => FileType::Directory,
                EntryKind::Link => FileType::Symlink,
                _ => FileType::RegularFile,
            };
            let rule =
                |side: Side| side.map(|side| rules.of(&workspace.join(&path), kind(side), &InWorkspace(workspace)));
            if rule(wanted) > Some(Rule::Free) || rule(base) >= Some(Rule::OwnConfig) {
                left_out.extend([base, wanted].into_iter().flatten().any(|side| !kind(side).is_dir()).then_some(path));
                continue;
            }
            // git knows only whether a file is executable. The rest of its mode is the user's, or else the copy's.
            let mode_in = |tree: &Tree| Some(tree.look(&path).ok()?.filter(|found| found.is_file())?.mode() & 0o777);
            let usual = mode_in(transaction.tree()).or_else(|| mode_in(copy.as_ref()?)).unwrap_or(0o644);
            let version = |side: Side| {
                let Some((kind, id)) = side else { return Ok(Version::Absent) };
                let mut bytes = Vec::new();
                if kind != EntryKind::Tree {
                    bytes = objects.find_blob(&id, &mut bytes).storing(&self.folder)?.data.to_vec();
                }
                Ok(match kind {
                    EntryKind::Tree | EntryKind::Commit => Version::Folder { mode: USUAL_FOLDER },
                    EntryKind::Link => Version::Link(OsString::from_vec(bytes).into()),
                    EntryKind::Blob => Version::File { mode: usual & 0o666, content: Content::of(bytes) },
                    EntryKind::BlobExecutable if usual & 0o100 != 0 => {
                        Version::File { mode: usual, content: Content::of(bytes) }
                    }
                    EntryKind::BlobExecutable => {
                        Version::File { mode: usual | (usual & 0o444) >> 2, content: Content::of(bytes) }
                    }
                })
            };
            let changes = vec![(version(base)?, version(wanted)?)];
            transaction.edit(&path, &Edit { changes, yields: false })?;
        }
        Ok(left_out)
    }

    fn differences(&self, tree: &str, settings: &Settings) -> Result<BTreeMap<PathBuf, (Side, Side)>> {
        let listed =
            self.git(settings)?.list(&["diff-tree", "-r", "-t", "--no-renames", "-z", "--raw", &self.base()?, tree])?;
        let side = |mode: &str, id: &str| {
            let kind = EntryMode::try_from(u32::from_str_radix(mode.trim_start_matches(':'), 8).ok()?).ok()?.kind();
            Some((kind, id.parse().ok()?)).filter(|_| kind != EntryKind::Commit)
        };
        let mut found = BTreeMap::<_, (Side, Side)>::new();
        for [fields, path] in listed.as_chunks().0 {
            let [old_mode, new_mode, old_id, new_id, _] =
                Vec::from_iter(fields.to_str().unwrap_or_default().split(' '))[..]
            else {
                return Err(Kind::Interrupted.because(format!("git listed {} in an unknown form.", path.display())));
            };
            // A folder that has become a file, or the other way round, is listed twice.
            let (base, wanted) = found.entry(path.clone()).or_default();
            (*base, *wanted) = (base.or(side(old_mode, old_id)), wanted.or(side(new_mode, new_id)));
        }
        Ok(found)
    }
}
