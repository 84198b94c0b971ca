//! Files that a run may rewrite only with harmless content: git's config, and a sign-in file in which a string can be a
//! command.
//!
//! The run never has such a file open for writing. It writes another file, whose content the host vets and then
//! installs as a fresh file.

use super::{Keeper, errno, locked};
use crate::Touch;
use crate::cli_folder::gains_no_command;
use bridge_base::files;
use bridge_base::tree::{self, Tree, is_absence};
use bridge_confine::{HOST_PREFIX, Made, Place};
use bridge_policy::git_config::{self, LARGEST};
use bridge_policy::rules::Rule;
use rustix::fs::{AtFlags, OFlags};
use rustix::io::Errno;
use std::ffi::OsStr;
use std::fs::{File, Permissions};
use std::io::{self, Read, Seek, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::{FileExt, PermissionsExt};
use std::path::{Path, PathBuf};

const MOST_DRAFTS: usize = 64;

/// A scratch file that the run has open in place of a vetted file. Its content is copied to the real path whenever that
/// content is harmless.
pub struct Draft {
    path: PathBuf,
    folder: OwnedFd,
    rule: Rule,
    file: File,
    /// The content that was last looked at, and whether that was harmless.
    seen: (Vec<u8>, bool),
}

impl Draft {
    pub fn is_at(&self, path: &Path) -> bool {
        self.path == path
    }
}

/// Puts a new file at `name` atomically.
pub fn install(folder: impl AsFd, name: &OsStr, mut content: impl Read, mode: u32) -> io::Result<()> {
    let passing = format!("{HOST_PREFIX}{}", uuid::Uuid::new_v4().simple());
    let mut file = tree::create(&folder, &passing)?;
    let written =
        io::copy(&mut content, &mut file).and_then(|_| file.set_permissions(Permissions::from_mode(mode & 0o777)));
    drop(file);
    written.and_then(|()| Ok(rustix::fs::renameat(&folder, &passing, &folder, name)?)).inspect_err(|_| {
        // The first error is the one to report.
        let _ = rustix::fs::unlinkat(&folder, &passing, AtFlags::empty());
    })
}

/// A missing file reads as empty.
fn content(folder: impl AsFd, name: &OsStr) -> io::Result<Vec<u8>> {
    match Tree::of(folder)?.read(name.as_ref()) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(Vec::new()),
        file => files::read_at_most(file?, LARGEST),
    }
}

impl Keeper {
    fn is_harmless(&self, path: &Path, rule: Rule, old: &[u8], new: &[u8]) -> bool {
        match rule {
            Rule::SignIn => self.protected.sign_ins.values().all(|prefix| gains_no_command(old, new, prefix)),
            _ => self.is_harmless_config(path, old, new),
        }
    }

    pub(super) fn replace_vetted(&self, from: &Place<'_>, to: &Place<'_>, rule: Rule) -> Made {
        let (old, new) = (content(&to.folder, to.name()), content(&from.folder, from.name()));
        let new = new.ok().filter(|new| old.is_ok_and(|old| self.is_harmless(&to.absolute, rule, &old, new)));
        let (Some(new), Some(source)) = (new, &from.found) else { return self.refuse(&to.absolute, rule) };
        if from.absolute == to.absolute {
            return Ok(None);
        }
        locked(&self.drafts).retain(|draft| !draft.is_at(&to.absolute));
        self.journaled(&[(&from.absolute, Touch::Changes), (&to.absolute, Touch::Leaves)], &mut || {
            install(&to.folder, to.name(), &new[..], source.mode()).map_err(errno)?;
            rustix::fs::unlinkat(&from.folder, from.name(), AtFlags::empty()).map(|()| None)
        })
    }

    /// Answers an open for writing with a draft. Refuses the open if no draft can replace this file.
    pub(super) fn write_vetted(&self, place: &Place<'_>, rule: Rule, flags: OFlags) -> Made {
        let (path, new) = (place.absolute.clone(), place.found.is_none());
        let first = match rule {
            // A new file starts empty: libgit2 creates an empty config, and `cp` and `tar` write the whole content.
            Rule::Config | Rule::SignIn if new => Some(Vec::new()),
            Rule::Named => self
                .pointer_for(&path)
                .filter(|it| new || content(&place.folder, place.name()).is_ok_and(|now| now == *it)),
            Rule::SignIn if !flags.is_empty() => content(&place.folder, place.name()).ok(),
            _ => None,
        };
        let Some(first) = first else { return self.refuse(&path, rule) };
        if new {
            let mode = if rule == Rule::SignIn { 0o600 } else { 0o644 };
            let make = &mut || install(&place.folder, place.name(), &first[..], mode).map(|()| None).map_err(errno);
            self.journaled(&[(path.clone(), Touch::Leaves)], make)?;
            locked(&self.made).note_repository(&path);
        }
        let draft = || {
            let mut file = tempfile::tempfile_in(&self.scratch)?;
            let kept = if flags.contains(OFlags::TRUNC) { Vec::new() } else { first };
            file.write_all(&kept).and_then(|()| if flags.contains(OFlags::APPEND) { Ok(()) } else { file.rewind() })?;
            let (theirs, folder) = (file.try_clone()?, place.folder.try_clone()?);
            let mut drafts = locked(&self.drafts);
            drafts.retain(|draft| draft.path != path);
            if drafts.len() == MOST_DRAFTS {
                drafts.remove(0);
            }
            drafts.extend((rule != Rule::Named).then_some(Draft { path, folder, rule, file, seen: (kept, true) }));
            Ok(Some(theirs.into()))
        };
        draft().map_err(errno)
    }

    /// A draft that is not harmless may just be half written, so it is reported as refused only when the run has ended.
    pub(super) fn publish_drafts(&self, last: bool) {
        locked(&self.drafts).retain_mut(|draft| {
            let published = self.publish(draft);
            if last && !draft.seen.1 {
                let _ = self.refuse::<()>(&draft.path, draft.rule);
            }
            !published.is_err_and(|error| is_absence(&error))
        });
    }

    fn publish(&self, draft: &mut Draft) -> io::Result<()> {
        let mut new = vec![0; draft.file.metadata()?.len().min(1 << 20) as usize];
        draft.file.read_exact_at(&mut new, 0)?;
        if new == draft.seen.0 || new.is_empty() {
            return Ok(());
        }
        let name = draft.path.file_name().ok_or(Errno::NOENT)?;
        let mode = rustix::fs::statat(&draft.folder, name, AtFlags::SYMLINK_NOFOLLOW)?.st_mode;
        let old = content(&draft.folder, name)?;
        let is_harmless = |new: &Vec<u8>| self.is_harmless(&draft.path, draft.rule, &old, new);
        let harmless = is_harmless(&new);
        // A copied repository is useless with an empty config, so the config's harmless keys are still installed.
        let part = || self.with_repository_facts(&draft.path, |facts| git_config::harmless_part(&new, facts));
        if let Some(new) =
            if harmless { Some(new.clone()) } else { draft.path.ends_with("config").then(part).filter(is_harmless) }
        {
            let make = &mut || install(&draft.folder, name, &new[..], mode as u32).map(|()| None).map_err(errno);
            self.journaled(&[(draft.path.clone(), Touch::Leaves)], make)?;
        }
        draft.seen = (new, harmless);
        Ok(())
    }
}
