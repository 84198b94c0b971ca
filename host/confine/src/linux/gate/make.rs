//! Makes a permitted change as the child would have. Each system call here acts on an open file, or on one name in an
//! open folder.

use super::request::{At, Attribute, New};
use super::umask::Umasks;
use crate::os::notify::{Call, errno};
use crate::os::{checked, files, path_of};
use crate::{Found, HOST_PREFIX, LOOK_AGAIN, Made, Place};
use rustix::fs::{AtFlags, CWD, FileType, Mode, OFlags, RenameFlags};
use rustix::io::Errno;
use rustix::net::SocketAddrUnix;
use std::ffi::{CString, OsString};
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::ffi::OsStringExt;
use std::path::Path;
use std::sync::mpsc;
use std::thread;
use std::time::Duration;

const OURS: OFlags = OFlags::CLOEXEC.union(OFlags::NOCTTY);
/// The kernel turns this error into `EINTR` or restarts the call, as the signal handler's flags ask.
const ERESTARTSYS: i32 = 512;
const FIFO_PAUSE: Duration = Duration::from_millis(20);

/// The place's name, with the child's final slash if there was one. The slash makes the kernel insist on a folder, and
/// does not make any of the calls that get this name follow a link.
fn name(at: &At, place: &Place<'_>) -> OsString {
    OsString::from_iter([place.name(), if at.has_final_slash() { "/" } else { "" }.as_ref()])
}

pub fn open(call: &Call, umasks: &Umasks, place: &Place<'_>, flags: OFlags, mode: u32) -> Made {
    call.still_waiting()?;
    if let Some(file) = &place.found {
        return reopen(file, flags);
    }
    match rustix::fs::openat(
        &place.folder,
        place.name(),
        flags | OFlags::EXCL | OURS,
        umasks.apply_to_thread(call, mode)?,
    ) {
        Err(Errno::EXIST) => Err(LOOK_AGAIN),
        opened => opened.map(Some),
    }
}

fn reopen(file: &Found, flags: OFlags) -> Made {
    let flags = flags.difference(OFlags::CREATE | OFlags::NOFOLLOW) | OURS;
    rustix::fs::open(path_of(&file.handle), flags, Mode::empty()).map(Some)
}

pub fn open_unnamed(call: &Call, umasks: &Umasks, folder: &Place<'_>, flags: OFlags, mode: u32) -> Made {
    let folder = folder.found.as_ref().ok_or(Errno::NOENT)?;
    rustix::fs::openat(&folder.handle, ".", flags | OURS, umasks.apply_to_thread(call, mode)?).map(Some)
}

/// Opens a FIFO, and waits for its other end for as long as the child waits. A signal for the child ends the wait, as
/// it would in the kernel.
pub fn open_fifo(call: &Call, fifo: &Found, flags: OFlags) -> Made {
    let theirs = Found { handle: fifo.handle.try_clone().map_err(errno)?, stat: fifo.stat };
    let (opened, waiting) = mpsc::channel();
    thread::Builder::new().spawn(move || opened.send(reopen(&theirs, flags))).map_err(errno)?;
    loop {
        if let Ok(made) = waiting.recv_timeout(FIFO_PAUSE) {
            return made;
        }
        if call.still_waiting().is_err() || call.has_signal() {
            // Opening the FIFO for both reading and writing unblocks the thread that waits in `open`.
            let _both = reopen(fifo, OFlags::RDWR | OFlags::NONBLOCK)?;
            let _ = waiting.recv_timeout(FIFO_PAUSE);
            return Err(Errno::from_raw_os_error(ERESTARTSYS));
        }
    }
}

pub fn new(call: &Call, umasks: &Umasks, at: &At, place: &Place<'_>, new: &New, kind: FileType) -> Made {
    call.still_waiting()?;
    let (folder, name) = (&place.folder, name(at, place));
    match new {
        New::Folder(mode) => rustix::fs::mkdirat(folder, name, umasks.apply_to_thread(call, *mode)?),
        New::Node(mode) => rustix::fs::mknodat(folder, name, kind, umasks.apply_to_thread(call, *mode)?, 0),
        New::Link(target) => rustix::fs::symlinkat(target, folder, name),
    }
    .map(|()| None)
}

/// Binds the child's socket. A socket reports the path that it was bound to, so the child's own path is used if it has
/// no link in it. The thread that binds can create only a socket, and only beneath the place's folder.
pub fn bind(call: &Call, umasks: &Umasks, at: &At, place: &Place<'_>) -> Made {
    let (socket, cwd) = (call.socket()?, call.proc() + "/cwd");
    let ours = path_of(&place.folder).read_link().map_err(errno)?.join(place.name());
    // If a copy is mounted over a folder, the child's path for the place differs from ours.
    let start = ours.ancestors().nth(Path::new(&at.path).iter().count()).filter(|start| start.join(&at.path) == ours);
    let here = |start| rustix::fs::stat(&cwd).and_then(|cwd| Ok(super::resolve::same(&cwd, &rustix::fs::stat(start)?)));
    let plain = ours == at.path || start.is_some_and(|start| here(start) == Ok(true));
    umasks.apply_to_thread(call, 0o777)?;
    if plain { rustix::process::chdir(cwd) } else { rustix::process::fchdir(&place.folder) }?;
    let address = SocketAddrUnix::new(if plain { at.path.clone() } else { name(at, place) })?;
    let bind = || files::only_sockets_in(&place.folder).and_then(|()| rustix::net::bind(&socket, &address));
    let bound = thread::scope(|scope| thread::Builder::new().spawn_scoped(scope, bind).map(|it| it.join()));
    rustix::process::chdir("/")?;
    bound.map_err(errno)?.unwrap_or(Err(Errno::IO)).map(|()| None)
}

pub fn remove(at: &At, place: &Place<'_>, folder: bool) -> Made {
    let flags = if folder { AtFlags::REMOVEDIR } else { AtFlags::empty() };
    rustix::fs::unlinkat(&place.folder, name(at, place), flags).map(|()| None)
}

pub fn link(file: &Found, to: &At, place: &Place<'_>) -> Made {
    rustix::fs::linkat(CWD, path_of(&file.handle), &place.folder, name(to, place), AtFlags::SYMLINK_FOLLOW)
        .map(|()| None)
}

/// Renames, unless the entry is no longer of the kind that the keeper judged.
pub fn rename(from: &At, source: &Place<'_>, to: &At, target: &Place<'_>, flags: RenameFlags) -> Made {
    let swapped = |place: &Place<'_>| {
        let now = rustix::fs::statat(&place.folder, place.name(), AtFlags::SYMLINK_NOFOLLOW);
        now.ok().map(|now| FileType::from_raw_mode(now.st_mode)) != place.kind()
    };
    if swapped(source) || flags == RenameFlags::EXCHANGE && swapped(target) {
        return Err(LOOK_AGAIN);
    }
    rustix::fs::renameat_with(&source.folder, name(from, source), &target.folder, name(to, target), flags)
        .map(|()| None)
}

/// Renames a file from an ungated folder into a gated one. The child can swap the source at any time, so the file that
/// was judged is linked in by its handle.
pub fn bring_in(source: &Place<'_>, to: &At, target: &Place<'_>, flags: RenameFlags) -> Made {
    let file = source.found.as_ref().ok_or(Errno::NOENT)?;
    let passing = format!("{HOST_PREFIX}{}", file.stat.st_ino);
    rustix::fs::linkat(CWD, path_of(&file.handle), &target.folder, &passing, AtFlags::SYMLINK_FOLLOW)?;
    let renamed = rustix::fs::renameat_with(&target.folder, &passing, &target.folder, name(to, target), flags);
    let (folder, left) =
        if renamed.is_ok() { (&source.folder, source.name()) } else { (&target.folder, passing.as_ref()) };
    renamed.and(rustix::fs::unlinkat(folder, left, AtFlags::empty())).map(|()| None)
}

/// As [`set`], for a descriptor that is open for writing, so that no path has to be looked up.
pub fn set_open(file: &OwnedFd, attribute: &Attribute) -> Made {
    match attribute {
        Attribute::Length(length) => rustix::fs::ftruncate(file, length.cast_unsigned()),
        Attribute::Mode(mode) => rustix::fs::fchmod(file, Mode::from_raw_mode(*mode)),
        Attribute::Owner(user, group) => set_owner(file, *user, *group),
        Attribute::Times(times) => rustix::fs::futimens(file, times),
        Attribute::Extended(name, value, flags) => rustix::fs::fsetxattr(file, name, value, *flags),
        Attribute::NoExtended(name) => rustix::fs::fremovexattr(file, name),
    }
    .map(|()| None)
}

fn set_owner(file: &OwnedFd, user: u32, group: u32) -> Result<(), Errno> {
    // SAFETY: the path is a C string.
    checked(unsafe { libc::fchownat(file.as_raw_fd(), c"".as_ptr(), user, group, libc::AT_EMPTY_PATH) })
        .map(drop)
        .map_err(errno)
}

pub fn set(call: &Call, file: &Found, attribute: &Attribute) -> Made {
    call.still_waiting()?;
    // This `/proc` link leads to the file itself and no further, even if the file is a symbolic link.
    let path = path_of(&file.handle);
    match attribute {
        Attribute::Length(length) => {
            let path = CString::new(path.into_os_string().into_vec()).map_err(|_| Errno::INVAL)?;
            // SAFETY: the path is a C string.
            checked(unsafe { libc::truncate(path.as_ptr(), *length) }).map(drop).map_err(errno)
        }
        Attribute::Mode(_) if file.kind() == FileType::Symlink => Err(Errno::OPNOTSUPP),
        Attribute::Mode(mode) => rustix::fs::chmod(path, Mode::from_raw_mode(*mode)),
        Attribute::Owner(user, group) => set_owner(&file.handle, *user, *group),
        Attribute::Times(times) => rustix::fs::utimensat(CWD, path, times, AtFlags::empty()),
        Attribute::Extended(name, value, flags) => rustix::fs::setxattr(path, name, value, *flags),
        Attribute::NoExtended(name) => rustix::fs::removexattr(path, name),
    }
    .map(|()| None)
}
