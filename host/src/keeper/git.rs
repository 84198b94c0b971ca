//! What lets a run make a repository or a linked worktree, though it may give git nothing to run.

use super::{Keeper, vetted, whole};
use crate::files;
use crate::journal::Touch;
use crate::policy::git_config;
use crate::tree::Tree;
use bridge_confine::Place;
use cap_std::fs::MetadataExt;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

/// How a linked worktree's git folder names the repository that it lies in.
const TWO_UP: &[u8] = b"../..\n";

/// Whether a change at `path` could make a folder a repository, or give one a config or a hook.
pub fn concerns(path: &Path) -> bool {
    let telling = ["HEAD", "config", "config.worktree", "commondir", "hooks"];
    path.iter().any(|part| !part.is_ascii() || telling.iter().any(|name| part.eq_ignore_ascii_case(name)))
}

impl Keeper {
    /// Whether the folder in which a `HEAD` is about to appear would be a harmless repository.
    pub(super) fn could_be_repository(&self, head: &Place<'_>) -> bool {
        let path = whole(head);
        let check = || {
            let folder = Tree::of(&head.folder)?;
            let is_sample = |name: &std::ffi::OsString| name.as_bytes().ends_with(b".sample");
            let mut harmless = match folder.look("hooks".as_ref())? {
                Some(hooks) if hooks.is_dir() => folder.names("hooks".as_ref())?.iter().all(is_sample),
                other => other.is_none_or(|it| it.is_file()),
            };
            for name in ["config", "config.worktree", "commondir"].map(Path::new) {
                let Some(found) = folder.look(name)?.filter(|found| harmless && !found.is_dir()) else { continue };
                let bytes = files::read_at_most(folder.read(name)?, git_config::LARGEST)?;
                harmless = if name.ends_with("commondir") {
                    bytes == TWO_UP && self.is_in_worktrees(&path)
                } else {
                    git_config::changes_are_harmless(b"", &bytes, false)
                };
                // The run may still have the old file open.
                let install = &mut || {
                    vetted::install(&head.folder, name.as_ref(), &bytes[..], found.mode())
                        .map(|()| None)
                        .map_err(super::errno)
                };
                if harmless {
                    self.journaled(&[(path.with_file_name(name), Touch::Changes)], install)?;
                }
            }
            io::Result::Ok(harmless)
        };
        check().unwrap_or(false)
    }

    /// Whether `file` is directly in `GIT_DIR/worktrees/NAME`.
    fn is_in_worktrees(&self, file: &Path) -> bool {
        let git_dir = file.ancestors().nth(2).filter(|folder| folder.ends_with("worktrees")).and_then(Path::parent);
        git_dir.is_some_and(|dir| dir.ends_with(".git") || self.protected.git_dirs.contains(dir))
    }

    /// git writes a new worktree's two pointers in place, so they cannot be vetted. But there is only one right content for each.
    pub(super) fn pointer_for(&self, path: &Path) -> Option<Vec<u8>> {
        if path.ends_with("commondir") {
            return self.is_in_worktrees(path).then(|| TWO_UP.into());
        }
        let lists = self.protected.git_dirs.iter().filter(|_| path.ends_with(".git")).map(|dir| dir.join("worktrees"));
        let mut worktrees = lists.filter_map(|list| list.read_dir().ok()).flatten().flatten().map(|entry| entry.path());
        let awaits = |dir: &std::path::PathBuf| {
            files::unlinked_text(&dir.join("gitdir")).is_some_and(|it| Path::new(it.trim_end()) == path)
        };
        Some([b"gitdir: ", worktrees.find(awaits)?.as_os_str().as_bytes(), b"\n"].concat())
    }
}
