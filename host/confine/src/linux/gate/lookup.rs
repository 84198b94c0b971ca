//! The calls that only look at a file. They are left to the kernel unless the [view](super::view) differs from the truth.

use super::request::At;
use super::resolve::{self, Followed, ResolveError, Target};
use super::view::is_plain;
use super::{Gate, make};
use crate::os::notify::{Call, errno};
use crate::os::{checked, path_of};
use crate::{Found, Need};
use libc::c_long;
use rustix::fs::{Access, FileType, OFlags};
use rustix::io::Errno;
use std::os::fd::AsRawFd;
use std::path::Path;
use std::sync::atomic::Ordering;

/// These come to the broker if their first argument is `AT_FDCWD`.
#[rustfmt::skip]
pub const AT: &[c_long] = &[
    libc::SYS_openat, libc::SYS_newfstatat, libc::SYS_statx, libc::SYS_faccessat, libc::SYS_faccessat2, libc::SYS_readlinkat,
];

#[rustfmt::skip]
pub const BY_PATH: &[c_long] = &[
    libc::SYS_chdir, libc::SYS_statfs,
    #[cfg(target_arch = "x86_64")] libc::SYS_open,
    #[cfg(target_arch = "x86_64")] libc::SYS_stat,
    #[cfg(target_arch = "x86_64")] libc::SYS_lstat,
    #[cfg(target_arch = "x86_64")] libc::SYS_access,
    #[cfg(target_arch = "x86_64")] libc::SYS_readlink,
];

/// Further arguments follow the path, in the same order in each call of a kind.
#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Open(OFlags),
    Stat,
    Statx,
    Statfs,
    Access,
    ReadLink,
    Enter,
}

pub struct Lookup {
    kind: Kind,
    /// The index of the path among the arguments.
    path: usize,
    follow: bool,
}

impl Lookup {
    /// None for any other call, and for an open that could change the file.
    pub fn of(call: &Call) -> Option<Self> {
        let follows = |index| call.int(index) & libc::AT_SYMLINK_NOFOLLOW == 0;
        let open = |path: usize| {
            let flags = OFlags::from_bits_retain(call.int(path + 1).cast_unsigned());
            let reads = !flags.intersects(OFlags::ACCMODE | OFlags::CREATE | OFlags::TRUNC);
            reads.then_some((Kind::Open(flags), path, !flags.contains(OFlags::NOFOLLOW)))
        };
        let (kind, path, follow) = match call.number() {
            libc::SYS_openat => open(1)?,
            libc::SYS_newfstatat => (Kind::Stat, 1, follows(3)),
            libc::SYS_statx => (Kind::Statx, 1, follows(2)),
            libc::SYS_faccessat => (Kind::Access, 1, true),
            libc::SYS_faccessat2 => (Kind::Access, 1, follows(3)),
            libc::SYS_readlinkat => (Kind::ReadLink, 1, false),
            libc::SYS_statfs => (Kind::Statfs, 0, true),
            libc::SYS_chdir => (Kind::Enter, 0, true),
            #[cfg(target_arch = "x86_64")]
            older => match older {
                libc::SYS_open => open(0)?,
                libc::SYS_stat => (Kind::Stat, 0, true),
                libc::SYS_lstat => (Kind::Stat, 0, false),
                libc::SYS_access => (Kind::Access, 0, true),
                libc::SYS_readlink => (Kind::ReadLink, 0, false),
                _ => return None,
            },
            #[cfg(not(target_arch = "x86_64"))]
            _ => return None,
        };
        Some(Self { kind, path, follow })
    }

    fn describe(&self, call: &Call, file: &Found) -> Result<i64, Errno> {
        let (fd, next) = (file.handle.as_raw_fd(), self.path + 1);
        // Large enough for each structure and for any link's target.
        let mut result = [0u8; 4096];
        let into = result.as_mut_ptr();
        // SAFETY: each call writes only `result`, within its length.
        let (returned, index, length) = unsafe {
            match self.kind {
                Kind::Stat => (libc::syscall(libc::SYS_fstat, fd, into), next, size_of::<libc::stat>()),
                Kind::Statfs => (libc::syscall(libc::SYS_fstatfs, fd, into), next, size_of::<libc::statfs>()),
                Kind::Statx => {
                    (libc::syscall(libc::SYS_statx, fd, c"".as_ptr(), libc::AT_EMPTY_PATH, call.int(3), into), 4, 256)
                }
                Kind::ReadLink if file.kind() != FileType::Symlink => return Err(Errno::INVAL),
                Kind::ReadLink => {
                    let length =
                        libc::syscall(libc::SYS_readlinkat, fd, c"".as_ptr(), into, call.int(next + 1).clamp(0, 4096));
                    (length, next, length as usize)
                }
                Kind::Access => {
                    let wanted = Access::from_bits_retain(call.int(next).cast_unsigned());
                    return rustix::fs::access(path_of(&file.handle), wanted).map(|()| 0);
                }
                // Only the kernel can change a process's folder, and it would not find this one.
                Kind::Enter | Kind::Open(_) => return Err(Errno::ACCESS),
            }
        };
        let returned = checked(returned).map_err(errno)?;
        call.write(index, &result[..length]).map(|()| returned)
    }
}

impl Gate {
    pub(super) fn look(&self, call: &Call, lookup: &Lookup) {
        let sight = &self.roots.sight;
        // A call that starts from an open folder is in a place that the child may see.
        if lookup.path == 1 && call.int(0) != libc::AT_FDCWD {
            return self.pass_on(call);
        }
        let Some(path) = call.text(lookup.path).ok().filter(|path| !path.is_empty()) else { return self.pass_on(call) };
        if matches!(lookup.kind, Kind::Stat | Kind::Statx | Kind::Access)
            && lookup.follow
            && self.looks_absent(call, &path)
        {
            return call.answer(Err(Errno::NOENT));
        }
        let only_describes = matches!(lookup.kind, Kind::Stat | Kind::Statx | Kind::ReadLink);
        let is_usual = match (Path::new(&path), is_plain(&path)) {
            _ if lookup.kind == Kind::Enter || path.as_encoded_bytes().starts_with(b"/dev/pts/") => false,
            (path, plain) if path.is_relative() => plain && !self.strayed.load(Ordering::Relaxed),
            (path, true) => sight.is_as_it_is(path) || only_describes && sight.is_on_the_way(path),
            (path, false) => sight.seems_as_it_is(path),
        };
        if is_usual {
            return self.pass_on(call);
        }
        if let Kind::Open(flags) = lookup.kind
            && let Some(opened) = self.terminals.as_ref().and_then(|it| it.open(&path, flags))
        {
            return self.answer(call, opened, flags);
        }
        let mut at = At { folder: libc::AT_FDCWD, path, follow: lookup.follow };
        at.follow |= at.has_final_slash();
        let followed = match self.roots.trace(call, &at, !at.follow && !matches!(lookup.kind, Kind::Open(_))) {
            Ok(followed) => followed,
            Err(ResolveError { error, certain: true }) => return call.answer(Err(error)),
            Err(_) => return self.pass_on(call),
        };
        if lookup.kind == Kind::Enter && !sight.is_as_it_is_below(&followed.path) {
            self.strayed.store(true, Ordering::Relaxed);
        }
        let answered = match lookup.kind {
            // A script may be waiting for a file that the user makes meanwhile.
            Kind::Stat | Kind::Statx | Kind::Access
                if (followed.hidden || followed.moved) && self.is_new(call, &followed) =>
            {
                return self.pass_on(call);
            }
            _ if followed.hidden => self.hide(call, lookup, &followed.path),
            Kind::Open(flags) => self.open_for_reading(call, &followed, flags),
            // The real folder may be on a read-only mount, though the child can make its own in it.
            Kind::Access
                if !followed.moved
                    && sight.takes_own_files(&followed.path)
                    && resolve::kind_at(call, &followed.path) == Some(FileType::Directory) =>
            {
                return call.answer(Ok(()));
            }
            _ if followed.moved => self.moved(call, lookup, &followed).and_then(|file| match file.kind() {
                kind if at.has_final_slash() && !kind.is_dir() => Err(Errno::NOTDIR),
                _ => lookup.describe(call, &file).map(|returned| call.answer_number(returned)),
            }),
            _ => return self.pass_on(call),
        };
        if answered == Err(Errno::NOENT)
            && resolve::kind_at(call, &followed.path).is_some()
            && sight.overlay(&followed.path).is_none()
        {
            self.note_missed(&followed.path, Need::Read);
        }
        if answered.is_err() {
            call.answer(answered);
        }
    }

    fn moved(&self, call: &Call, lookup: &Lookup, followed: &Followed) -> Result<Found, Errno> {
        let file = match self.roots.beneath(call, &followed.actual).map_err(|lost| lost.error)? {
            Target::Named(place) => place.found.ok_or(Errno::NOENT)?,
            // The links in `/proc` tell what other processes have open.
            _ if lookup.kind == Kind::ReadLink || followed.actual.starts_with("/proc") => return Err(Errno::ACCESS),
            _ => resolve::file_at(call, &followed.actual)?,
        };
        if lookup.kind == Kind::Enter {
            self.note_missed(&followed.path, Need::Enter);
        }
        Ok(file)
    }

    /// Whether the real file was made after the child began, and the child has none of its own in that place.
    fn is_new(&self, call: &Call, Followed { path, actual, .. }: &Followed) -> bool {
        let born = resolve::file_at(call, path)
            .ok()
            .and_then(|it| std::fs::File::from(it.handle).metadata().ok()?.created().ok());
        born.zip(self.born).is_some_and(|(file, child)| file > child)
            && (path == actual || resolve::kind_at(call, actual).is_none())
    }

    fn hide(&self, call: &Call, lookup: &Lookup, path: &Path) -> Result<(), Errno> {
        let listed = self.roots.sight.is_listed(path);
        match resolve::kind_at(call, path) {
            // `realpath` looks at each folder on the way to a link, and git takes a file that it cannot find for deleted.
            Some(FileType::Directory) if listed || !lookup.follow => {}
            Some(FileType::RegularFile) if listed && !lookup.follow && !matches!(lookup.kind, Kind::Open(_)) => {}
            Some(FileType::Directory | FileType::RegularFile) => return Err(Errno::NOENT),
            _ => {}
        }
        self.pass_on(call);
        Ok(())
    }

    /// The broker opens only what lies beneath a writable root, which the child may read in any case.
    fn open_for_reading(&self, call: &Call, followed: &Followed, flags: OFlags) -> Result<(), Errno> {
        let Followed { path, actual, moved, .. } = followed;
        let sight = &self.roots.sight;
        if let Some(overlay) = sight.overlay(path).filter(|_| !flags.contains(OFlags::PATH)) {
            sight.filler.fill_entries(overlay, path);
        }
        let is_folder = || !flags.contains(OFlags::PATH) && resolve::kind_at(call, path) == Some(FileType::Directory);
        let Some(own) = moved.then(|| actual.clone()).or_else(|| is_folder().then(|| sight.listing(path))?) else {
            self.pass_on(call);
            return Ok(());
        };
        let Target::Named(place) = self.roots.beneath(call, &own).map_err(|lost| lost.error)? else {
            return Err(Errno::ACCESS);
        };
        let file = place.found.as_ref().ok_or(Errno::NOENT)?;
        let opened = match file.kind() {
            _ if self.is_screened_out(file) => Err(Errno::NOENT),
            // The kernel hands over no mere handle, so the child gets an open file for `O_PATH` too.
            FileType::RegularFile | FileType::Directory => {
                make::open(call, &self.umasks, &place, flags - OFlags::PATH, 0)
            }
            FileType::Fifo => make::open_fifo(call, file, flags),
            FileType::Symlink => Err(Errno::LOOP),
            _ => Err(Errno::NXIO),
        };
        self.answer(call, opened, flags);
        Ok(())
    }
}
