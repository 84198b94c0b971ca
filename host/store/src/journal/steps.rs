//! The steps by which a transaction changes a workspace. Each is one system call. Each can be taken back without any
//! free space, since what it displaces is kept in the staging folder.

use super::state::{Stamp, bytes_as_text};
use bridge_base::tree::{Entry, Tree, is_absence};
use cap_std::fs::{Dir, MetadataExt, Permissions, PermissionsExt};
use rustix::fs::{AtFlags, Mode, RenameFlags};
use rustix::io::Errno;
use serde::{Deserialize, Serialize};
use std::ffi::OsStr;
use std::io;
use std::path::PathBuf;

#[derive(Clone, Serialize, Deserialize)]
pub struct Step {
    #[serde(with = "bytes_as_text")]
    pub path: PathBuf,
    pub action: Action,
}

/// A slot is a name in the staging folder. `old` is the file that the merge saw, and `new` the one that was staged.
#[derive(Clone, Copy, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Action {
    Add { slot: usize, new: Stamp },
    Replace { slot: usize, old: Stamp, new: Stamp },
    Take { slot: usize, old: Stamp },
    MakeFolder { private: bool },
    RemoveFolder { mode: u32 },
    SetMode { old: u32, new: u32 },
}

fn stamp(folder: &Dir, name: &OsStr) -> io::Result<Option<Stamp>> {
    match folder.symlink_metadata(name) {
        Err(error) if is_absence(&error) => Ok(None),
        found => Ok(Some(Stamp::of(&found?))),
    }
}

fn slot_entry<'a>(staging: &Dir, name: &'a str) -> io::Result<Entry<'a>> {
    Ok(Entry { folder: staging.try_clone()?, name: name.as_ref() })
}

/// Some file systems, such as NFS, support neither `EXCHANGE` nor `NOREPLACE`. There a hard link does nearly as well.
fn rename(from: &Entry<'_>, to: &Entry<'_>, flags: RenameFlags) -> io::Result<()> {
    match rustix::fs::renameat_with(&from.folder, from.name, &to.folder, to.name, flags) {
        Err(Errno::INVAL | Errno::NOSYS | Errno::NOTSUP) if flags == RenameFlags::EXCHANGE => {
            to.folder.hard_link(to.name, &from.folder, "displaced")?;
            from.folder.rename(from.name, &to.folder, to.name)?;
            from.folder.rename("displaced", &from.folder, from.name)
        }
        Err(Errno::INVAL | Errno::NOSYS | Errno::NOTSUP) => {
            rustix::fs::linkat(&from.folder, from.name, &to.folder, to.name, AtFlags::empty())?;
            from.folder.remove_file(from.name)
        }
        renamed => Ok(renamed?),
    }
}

fn set_mode(place: &Entry<'_>, mode: u32) -> io::Result<()> {
    place.folder.set_permissions(place.name, Permissions::from_mode(mode))
}

impl Step {
    /// Takes the step. Returns false if the path is no longer as the merge saw it, and the step must then be taken
    /// back.
    pub fn take(&self, tree: &Tree, staging: &Dir) -> io::Result<bool> {
        let attempt = || {
            let place = tree.entry(&self.path)?;
            // The old file is checked after the rename, so that the user cannot save it between the check and the
            // rename.
            let holds = |slot: &str, old| Ok(stamp(staging, slot.as_ref())? == Some(old));
            match self.action {
                Action::Add { slot, .. } => {
                    rename(&slot_entry(staging, &slot.to_string())?, &place, RenameFlags::NOREPLACE)?
                }
                Action::Replace { slot, old, .. } => {
                    rename(&slot_entry(staging, &slot.to_string())?, &place, RenameFlags::EXCHANGE)?;
                    return holds(&slot.to_string(), old);
                }
                Action::Take { slot, old } => {
                    place.folder.rename(place.name, staging, slot.to_string())?;
                    return holds(&slot.to_string(), old);
                }
                Action::MakeFolder { private: true } => rustix::fs::mkdirat(&place.folder, place.name, Mode::RWXU)?,
                Action::MakeFolder { private: false } => place.folder.create_dir(place.name)?,
                Action::RemoveFolder { .. } => place.folder.remove_dir(place.name)?,
                Action::SetMode { .. } if place.folder.symlink_metadata(place.name)?.is_symlink() => return Ok(false),
                Action::SetMode { new, .. } => set_mode(&place, new)?,
            }
            Ok(true)
        };
        attempt().or_else(|error: io::Error| {
            let taken = matches!(error.kind(), io::ErrorKind::AlreadyExists | io::ErrorKind::DirectoryNotEmpty);
            if taken || is_absence(&error) { Ok(false) } else { Err(error) }
        })
    }

    /// Works whether or not the step was taken. Returns false if a later edit is in the way, and leaves that edit
    /// alone.
    pub fn take_back(&self, tree: &Tree, staging: &Dir) -> io::Result<bool> {
        let in_slot = |slot: usize| stamp(staging, slot.to_string().as_ref());
        let found = tree.look(&self.path)?;
        let is = |expected: Stamp| found.as_ref().map(Stamp::of) == Some(expected);
        let back =
            |slot: usize, flags| rename(&slot_entry(staging, &slot.to_string())?, &tree.entry(&self.path)?, flags);
        match self.action {
            Action::Add { slot, new } | Action::Replace { slot, new, .. } if in_slot(slot)? == Some(new) => {}
            Action::Add { slot, new } if is(new) => {
                let place = tree.entry(&self.path)?;
                place.folder.rename(place.name, staging, slot.to_string())?;
            }
            Action::Add { .. } => return Ok(found.is_none()),
            Action::Replace { slot, new, .. } if is(new) && in_slot(slot)?.is_some() => {
                back(slot, RenameFlags::EXCHANGE)?
            }
            Action::Replace { old, .. } => return Ok(is(old)),
            Action::Take { slot, .. } if in_slot(slot)?.is_none() => {}
            Action::Take { slot, .. } => match back(slot, RenameFlags::NOREPLACE) {
                Err(error) if error.kind() == io::ErrorKind::AlreadyExists || is_absence(&error) => return Ok(false),
                done => done?,
            },
            // A folder that is no longer empty is left in place.
            Action::MakeFolder { .. } => {
                drop(tree.entry(&self.path).and_then(|place| place.folder.remove_dir(place.name)))
            }
            Action::RemoveFolder { mode } if found.is_none() => {
                let place = tree.entry(&self.path)?;
                place.folder.create_dir(place.name).and_then(|()| set_mode(&place, mode))?;
            }
            Action::SetMode { old, new }
                if found.as_ref().is_some_and(|it| !it.is_symlink() && it.mode() & 0o7777 == new) =>
            {
                set_mode(&tree.entry(&self.path)?, old)?;
            }
            Action::RemoveFolder { .. } | Action::SetMode { .. } => {}
        }
        Ok(true)
    }
}
