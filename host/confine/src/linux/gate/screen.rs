//! Hides single files in a folder that Landlock lets the child read.
//!
//! Landlock has no exceptions, and a program can be run only where it can be read. So a call that could read a file is
//! never left to the kernel, for the child could swap its path afterwards. The broker takes a handle on the file, asks
//! the keeper about that very file, and has the [`Reader`] open it.

use super::reader::{self, Reader};
use super::request::{self, At, OPENS};
use super::resolve::{self, Followed, found};
use super::{Gate, make};
use crate::os::notify::{Call, errno};
use crate::os::{handle, path_of, tree};
use crate::{Error, Found, Made, Policy, Tag};
use bridge_base::paths;
use rustix::fs::{FileType, Mode, OFlags, PROC_SUPER_MAGIC, ResolveFlags};
use rustix::io::Errno;
use std::ffi::OsStr;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

const HANDLE: OFlags = OFlags::PATH.union(OFlags::CLOEXEC);
/// What the child may read of a process that is not its own. The broker itself could read more than the child.
#[rustfmt::skip]
const OF_ANY_PROCESS: &[&str] = &[
    "stat", "statm", "status", "cmdline", "comm", "cgroup", "limits", "mounts", "mountinfo", "children", "wchan", "loginuid",
    "oom_score", "oom_score_adj",
];

pub struct Screen {
    /// Each is held open, so that it stays screened if the user moves it.
    folders: Vec<(PathBuf, OwnedFd)>,
    reader: Reader,
    tag: Tag,
    /// The child's root, which none of its processes can change.
    root: OnceLock<OwnedFd>,
}

/// Whether Landlock would let this call read any file in the workspace. The flags of `openat2` can be swapped too.
fn could_read(call: &Call) -> bool {
    let reads = |(_, index): &(_, u8)| {
        let flags = OFlags::from_bits_retain(call.int(usize::from(*index)).cast_unsigned());
        !flags.intersects(OFlags::ACCMODE | OFlags::PATH | OFlags::DIRECTORY)
            && !flags.contains(OFlags::CREATE | OFlags::EXCL)
    };
    call.number() == libc::SYS_openat2 || OPENS.iter().filter(|(number, _)| *number == call.number()).any(reads)
}

fn arguments(call: &Call) -> Result<(At, OFlags), Errno> {
    let (folder, index, [flags, _, limits]) = match call.number() {
        libc::SYS_openat => (call.int(0), 1, [call.long(2), 0, 0]),
        libc::SYS_openat2 => (call.int(0), 1, request::words(call, 2)?),
        _ => (libc::AT_FDCWD, 0, [call.long(1), 0, 0]),
    };
    let mut flags = OFlags::from_bits_retain(flags as u32);
    let mut at = At { folder, path: call.text(index)?, follow: !flags.contains(OFlags::NOFOLLOW) };
    // A final slash follows a link whatever the flags say, and asks for a folder.
    if at.has_final_slash() && !flags.contains(OFlags::CREATE) {
        (at.follow, flags) = (true, flags | OFlags::DIRECTORY);
    }
    match flags {
        _ if at.path.is_empty() => Err(Errno::NOENT),
        // The kernel hands over no mere handle. On `ENOSYS`, programs turn to `openat`.
        _ if flags.contains(OFlags::PATH) => Err(Errno::NOSYS),
        _ => resolve::check_limits(call, &at, ResolveFlags::from_bits_retain(limits as u64)).map(|()| (at, flags)),
    }
}

fn open(folder: impl AsFd, path: &Path, follow: bool, how: ResolveFlags) -> Result<Found, Errno> {
    let flags = if follow { HANDLE } else { HANDLE | OFlags::NOFOLLOW };
    found(rustix::fs::openat2(folder, path, flags, Mode::empty(), how)?)
}

fn is_in_proc(file: &Found) -> bool {
    // Only a file system with no disk has a device of this kind.
    rustix::fs::major(file.stat.st_dev) == 0
        && rustix::fs::fstatfs(&file.handle).map_or(true, |it| it.f_type == PROC_SUPER_MAGIC)
}

/// Whether a device is `/dev/tty`.
fn is_own_terminal(device: &Found) -> bool {
    device.stat.st_rdev == rustix::fs::makedev(5, 0)
}

/// Where a file lies or last lay, as the child would name it.
fn location(file: &Found) -> Result<PathBuf, Errno> {
    let path = path_of(&file.handle).read_link().map_err(errno)?;
    let lost = path.as_os_str().as_bytes().strip_suffix(b" (deleted)");
    Ok(lost.map(|path| OsStr::from_bytes(path).into()).unwrap_or(path))
}

impl Screen {
    pub fn new(policy: &Policy, (tag, ruleset): (Tag, OwnedFd)) -> Result<Self, Error> {
        let mut folders = Vec::new();
        for path in &policy.screened {
            folders.extend(handle(path)?.map(|folder| (path.clone(), folder)));
        }
        Ok(Self { folders, reader: Reader::start(ruleset)?, tag, root: OnceLock::new() })
    }

    fn root(&self, call: &Call) -> Result<&OwnedFd, Errno> {
        if let Some(root) = self.root.get() {
            return Ok(root);
        }
        let root = rustix::fs::open(call.proc() + "/root", HANDLE, Mode::empty())?;
        call.still_waiting().map(|()| self.root.get_or_init(|| root))
    }

    /// The kernel finds most files in one step. None if the path may mean something else to the child than to us.
    fn find_directly(&self, call: &Call, at: &At) -> Result<Option<Found>, Errno> {
        let path = Path::new(&at.path);
        let start;
        let (folder, scope) = match at.folder {
            _ if path.is_absolute() => (self.root(call)?, ResolveFlags::IN_ROOT),
            folder => {
                let name = if folder == libc::AT_FDCWD { "cwd".into() } else { format!("fd/{folder}") };
                start =
                    rustix::fs::open(format!("{}/{name}", call.proc()), HANDLE, Mode::empty()).or(Err(Errno::BADF))?;
                (&start, ResolveFlags::BENEATH)
            }
        };
        let file = match open(folder, path, at.follow, scope | ResolveFlags::NO_SYMLINKS) {
            Err(Errno::LOOP) => open(folder, path, at.follow, scope | ResolveFlags::NO_MAGICLINKS).ok(),
            Err(Errno::XDEV | Errno::AGAIN) => None,
            file => Some(file?),
        };
        Ok(file.filter(|file| !is_in_proc(file)))
    }

    fn find_unlinked(&self, call: &Call, path: &Path) -> Result<Found, Errno> {
        open(self.root(call)?, path, false, ResolveFlags::IN_ROOT | ResolveFlags::NO_SYMLINKS)
    }

    /// The folder in the child's `/proc` that `name` stands for, and whether that process is one of the child's.
    fn process(&self, call: &Call, name: &OsStr) -> Result<Option<(Found, bool)>, Errno> {
        let number = match name.to_str() {
            Some("self") => call.own_id("NStgid:")?,
            Some("thread-self") => format!("{}/task/{}", call.own_id("NStgid:")?, call.own_id("NSpid:")?),
            Some(number) if number.bytes().all(|byte| byte.is_ascii_digit()) => number.into(),
            _ => return Ok(None),
        };
        let folder = self.find_unlinked(call, &Path::new("/proc").join(number))?;
        let is_own = tree::bears(&folder.handle, self.tag);
        Ok(Some((folder, is_own)))
    }
}

impl Gate {
    /// Ends a call that the gate has no change to make for.
    pub(super) fn pass_on(&self, call: &Call) {
        let Some(screen) = self.screen.as_ref().filter(|_| could_read(call)) else { return call.proceed() };
        let opened = arguments(call).and_then(|(at, flags)| {
            let opened = match flags.intersects(OFlags::ACCMODE | OFlags::CREATE | OFlags::TRUNC) {
                true => self.open_existing(screen, call, &at, flags),
                false => self.read(screen, call, &at, flags),
            };
            Ok((opened?.ok_or(Errno::IO)?, flags))
        });
        match opened {
            Ok((file, flags)) => call.answer_with(file, flags.contains(OFlags::CLOEXEC), true),
            Err(error) => call.answer(Err(error)),
        }
    }

    pub(super) fn must_open(&self, call: &Call) -> bool {
        self.screen.is_some() && could_read(call)
    }

    /// An open that asks for a change where the gate makes none. It can succeed only on a device, or if it just reads.
    fn open_existing(&self, screen: &Screen, call: &Call, at: &At, flags: OFlags) -> Made {
        let whole = at.path.as_bytes();
        let bare = &whole[..whole.iter().rposition(|byte| *byte != b'/').map_or(0, |last| last + 1)];
        let parent = [&bare[..bare.iter().rposition(|byte| *byte == b'/').map_or(0, |slash| slash + 1)], b"."].concat();
        let parent = At { folder: at.folder, path: OsStr::from_bytes(&parent).into(), follow: true };
        let check_parent = || {
            self.read(screen, call, &parent, OFlags::DIRECTORY)
                .map(drop)
                .or_else(|it| if it == Errno::ACCESS { Ok(()) } else { Err(it) })
        };
        let creates = flags.contains(OFlags::CREATE);
        if creates && at.has_final_slash() {
            return check_parent().and(Err(Errno::ISDIR));
        }
        let by_steps = || {
            let Followed { actual, .. } = self.roots.trace(call, at, false).map_err(|lost| lost.error)?;
            (!actual.starts_with("/proc")).then(|| screen.find_unlinked(call, &actual)).transpose()
        };
        match screen.find_directly(call, at).and_then(|file| file.map_or_else(by_steps, |file| Ok(Some(file)))) {
            Ok(Some(file)) if file.kind().is_dir() => Err(Errno::ISDIR),
            Ok(Some(_)) if at.has_final_slash() => Err(Errno::NOTDIR),
            Ok(Some(_)) if flags.contains(OFlags::CREATE | OFlags::EXCL) => Err(Errno::EXIST),
            Ok(Some(file)) if file.kind().is_symlink() => Err(Errno::LOOP),
            Ok(Some(file)) if file.kind() == FileType::CharacterDevice && !is_own_terminal(&file) => {
                screen.reader.ask(&file, flags).map(Some)
            }
            Err(Errno::NOENT) if creates => check_parent().and(Err(Errno::ACCESS)),
            Err(error) => Err(error),
            _ if flags.intersects(OFlags::ACCMODE | OFlags::TRUNC) => Err(Errno::ACCESS),
            _ => self.read(screen, call, at, flags).and_then(|file| {
                let is_folder = |file: &OwnedFd| {
                    rustix::fs::fstat(file).is_ok_and(|it| FileType::from_raw_mode(it.st_mode).is_dir())
                };
                if file.as_ref().is_some_and(is_folder) { Err(Errno::ISDIR) } else { Ok(file) }
            }),
        }
    }

    /// Whether the keeper hides this file.
    pub(super) fn is_screened_out(&self, file: &Found) -> bool {
        self.screen.is_some() && location(file).map_or(true, |path| self.hides(file, &path))
    }

    fn hides(&self, file: &Found, path: &Path) -> bool {
        let Some((screen, keeper)) = self.screen.as_ref().zip(self.keeper.as_ref()) else { return false };
        let hides_in = |(named, folder): &(PathBuf, OwnedFd)| {
            let Ok(now) = path_of(folder).read_link() else { return true };
            paths::below(path, &now).is_some_and(|below| keeper.hides(&named.join(below), file))
        };
        file.kind() == FileType::RegularFile && screen.folders.iter().any(hides_in)
    }

    /// Whether a call that only describes a file should say that it is absent.
    pub(super) fn looks_absent(&self, call: &Call, path: &OsStr) -> bool {
        let Some((screen, keeper)) = self.screen.as_ref().zip(self.keeper.as_ref()) else { return false };
        let at = || At { folder: libc::AT_FDCWD, path: path.into(), follow: true };
        Path::new(path).file_name().is_some_and(|name| keeper.may_hide(name))
            && screen.find_directly(call, &at()).ok().flatten().is_some_and(|file| self.is_screened_out(&file))
    }

    fn read(&self, screen: &Screen, call: &Call, at: &At, flags: OFlags) -> Made {
        if let Some(file) = screen.find_directly(call, at)? {
            return self.open_found(screen, call, &file, flags);
        }
        let Followed { mut actual, .. } = self.roots.trace(call, at, false).map_err(|lost| lost.error)?;
        // A link such as `/proc/mounts` leads into the caller's own folder.
        if let Some(target) =
            (at.follow && actual.parent() == Some("/proc".as_ref())).then(|| actual.read_link().ok()).flatten()
            && target.starts_with("self")
        {
            actual.set_file_name(target);
        }
        let mut in_proc = actual.strip_prefix("/proc").into_iter().flatten();
        let Some((process, is_own)) = in_proc.next().map(|name| screen.process(call, name)).transpose()?.flatten()
        else {
            let file = screen.find_unlinked(call, &actual)?;
            return match is_in_proc(&file) && !actual.starts_with("/proc") {
                true => Err(Errno::ACCESS),
                false => self.open_found(screen, call, &file, flags),
            };
        };
        let below = Path::new(".").join(PathBuf::from_iter(in_proc));
        let file = open(&process.handle, &below, false, ResolveFlags::BENEATH | ResolveFlags::NO_SYMLINKS)?;
        let (name, parent) = (below.file_name().unwrap_or_default(), below.parent().filter(|it| *it != Path::new("")));
        match file.kind() {
            FileType::Symlink if !at.follow => Err(Errno::LOOP),
            FileType::Symlink if is_own => {
                let how = ResolveFlags::BENEATH | ResolveFlags::NO_SYMLINKS;
                let folder = open(&process.handle, parent.unwrap_or(".".as_ref()), true, how)?;
                // This leads to a file that the process has open, if only as a handle.
                let behind = open(&folder.handle, name.as_ref(), true, ResolveFlags::empty())?;
                if is_in_proc(&behind) { Err(Errno::ACCESS) } else { self.open_found(screen, call, &behind, flags) }
            }
            // Landlock would refuse our thread these, since it is no ancestor of the child's processes.
            _ if is_own => reader::reopen(&path_of(&file.handle), flags).map(Some),
            FileType::Directory => self.open_found(screen, call, &file, flags),
            FileType::RegularFile if OF_ANY_PROCESS.iter().any(|it| name == *it) => {
                self.open_found(screen, call, &file, flags)
            }
            _ => Err(Errno::ACCESS),
        }
    }

    fn open_found(&self, screen: &Screen, call: &Call, file: &Found, flags: OFlags) -> Made {
        let path = location(file)?;
        match file.kind() {
            FileType::Symlink => Err(Errno::LOOP),
            _ if self.hides(file, &path) => Err(Errno::NOENT),
            // The one reader must not wait for a FIFO's other end.
            FileType::Fifo if path.is_relative() || self.roots.sight.is_granted(&path) => {
                make::open_fifo(call, file, flags)
            }
            FileType::Fifo => Err(Errno::ACCESS),
            // Opened here, this would be the host's terminal.
            FileType::CharacterDevice if is_own_terminal(file) => {
                let number = call.terminal()?;
                let name = format!("/dev/pts/{}", rustix::fs::minor(number));
                let terminal = open(screen.root(call)?, name.as_ref(), false, ResolveFlags::IN_ROOT)?;
                if terminal.stat.st_rdev != number {
                    return Err(Errno::NXIO);
                }
                reader::reopen(&path_of(&terminal.handle), flags).map(Some)
            }
            _ => screen.reader.open(file, &path, flags).map(Some),
        }
    }
}
