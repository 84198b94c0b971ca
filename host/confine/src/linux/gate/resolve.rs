//! Finds the place that one of the child's paths leads to.
//!
//! Following the path only yields a guess. [`Root::place`] then opens that guess beneath a root and through no link, so
//! no race in this module can redirect a change to anywhere else.

use super::cwd::WorkingRoots;
use super::request::At;
use super::view::{Seen, Sight, is_plain};
use crate::os::notify::{Call, errno};
use crate::os::{KernelLayers, handle, path_of};
use crate::{Error, Found, Place, Policy, StandIn};
use bridge_base::paths;
use rustix::fs::{FileType, Mode, OFlags, ResolveFlags, Stat};
use rustix::io::Errno;
use std::ffi::OsStr;
use std::fs;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::{OnceLock, PoisonError, RwLock, RwLockReadGuard};

const MOST_LINKS: usize = 40;
/// Stands for the slash at the end of a link's target, and acts as a `.` does.
const FINAL_SLASH: &str = "./";
const HANDLE: OFlags = OFlags::PATH.union(OFlags::CLOEXEC);
const BENEATH: ResolveFlags = ResolveFlags::BENEATH.union(ResolveFlags::NO_SYMLINKS);

pub enum Target<'a> {
    Named(Place<'a>),
    /// A pipe, a socket, or a file that has no name yet or has lost the name that it was opened by.
    Unnamed(Found),
    /// A path that is beneath no root.
    Outside(PathBuf),
}

/// Where a path leads in the child's view.
pub struct Followed {
    /// With no link in it.
    pub path: PathBuf,
    /// Where that really lies.
    pub actual: PathBuf,
    /// The way there led through a place that the kernel would not find.
    pub moved: bool,
    pub hidden: bool,
    /// If the path ends in one of the links in `/proc`: our path for that link.
    proc_link: Option<PathBuf>,
}

/// Why a path could not be followed.
pub struct ResolveError {
    pub error: Errno,
    /// The kernel might report another error, since the place is in a gated root or has been moved.
    pub certain: bool,
}

impl From<Errno> for ResolveError {
    fn from(error: Errno) -> Self {
        Self { error, certain: false }
    }
}

/// A writable folder or file. Its folder is held open, so the root stays the same if that folder is moved.
struct Root {
    named: PathBuf,
    folder: OwnedFd,
    /// If the root is a file: its name in `folder`.
    only: Option<PathBuf>,
    gated: bool,
    /// If the child sees `folder` mounted over another folder: that other folder.
    covers: Option<OwnedFd>,
    /// Where the child saw `folder` when we last looked.
    seen_at: RwLock<PathBuf>,
}

pub struct Roots {
    granted: Vec<Root>,
    /// The child's private mounts. They can be opened only through one of its processes, so the first call finds them.
    mounted: OnceLock<Vec<Root>>,
    /// None if the broker does not see a change of folder.
    working: Option<WorkingRoots>,
    tmp: PathBuf,
    pub sight: Sight,
}

impl Roots {
    pub(in crate::os) fn open(policy: &Policy, kernel: KernelLayers) -> Result<Self, Error> {
        let mut granted = Vec::new();
        for (path, gated) in
            policy.write.iter().map(|path| (path, policy.gated)).chain(policy.scratch().map(|path| (path, false)))
        {
            let Ok(found) = path.symlink_metadata() else { continue };
            match &policy.stand_in {
                Some(StandIn { copy, original, .. }) if copy == path => {
                    granted.extend((handle(copy)?.zip(handle(original)?)).map(|(folder, at)| Root {
                        covers: Some(at),
                        gated,
                        ..Root::direct(copy, original, folder)
                    }))
                }
                Some(StandIn { original, .. }) if path.starts_with(original) => continue,
                _ => {}
            }
            let only = path.file_name().filter(|_| !found.is_dir()).map(PathBuf::from);
            let named = path.parent().filter(|_| only.is_some()).unwrap_or(path);
            granted.extend(handle(named)?.map(|folder| Root { only, gated, ..Root::direct(named, named, folder) }));
        }
        let working = kernel.gated.then(WorkingRoots::default);
        Ok(Self {
            granted,
            working,
            mounted: OnceLock::new(),
            tmp: policy.tmp.clone(),
            sight: Sight::new(policy, kernel),
        })
    }

    pub fn find(&self, call: &Call, at: &At) -> Result<Target<'_>, ResolveError> {
        self.find_for(call, at, false)
    }

    /// `folder` says that the call makes a folder there.
    pub fn find_for(&self, call: &Call, at: &At, folder: bool) -> Result<Target<'_>, ResolveError> {
        if at.path.is_empty() {
            return self.behind(call, &start_of(call, at)).map_err(|lost| closed(lost.error).into());
        }
        let remembered = self.in_working_root(call, at);
        let (is_fresh, path) = (remembered.is_none(), remembered.map_or_else(|| absolute(call, at), Ok)?);
        // The fast path: most paths have no link in them and no `..`.
        let plain = paths::parts(&path).all(|part| part != b"..") && !at.path.as_bytes().ends_with(b"/.");
        match (plain && self.sight.overlay(&path).is_none()).then(|| self.beneath(call, &path)) {
            Some(Ok(Target::Named(place))) if at.follow && place.kind() == Some(FileType::Symlink) => {}
            Some(found @ (Ok(Target::Named(_)) | Err(ResolveError { error: Errno::NOENT, certain: true }))) => {
                return found;
            }
            _ => {}
        }
        // The steps go by where the root is now.
        let path = if is_fresh { path } else { absolute(call, at)? };
        let Followed { path, actual, moved, proc_link, .. } = self.follow(call, path, at.follow, false)?;
        if let Some(link) = proc_link {
            return self.behind(call, &link);
        }
        self.granted.iter().for_each(Root::look_again);
        Ok(
            match self.beneath(call, &actual).map_err(|lost| ResolveError { certain: lost.certain || moved, ..lost })? {
                Target::Named(place)
                    if moved
                        && self.sight.refuses_change(&path, folder || place.kind() == Some(FileType::Directory)) =>
                {
                    Target::Outside(path)
                }
                Target::Named(place) => Target::Named(Place { moved, ..place }),
                other => other,
            },
        )
    }

    /// The whole path, if it is relative to the caller's working folder and that is a root.
    fn in_working_root(&self, call: &Call, at: &At) -> Option<PathBuf> {
        let working =
            self.working.as_ref().filter(|_| at.folder == libc::AT_FDCWD && Path::new(&at.path).is_relative());
        let find = || {
            let cwd = start_of(call, at).read_link().ok()?;
            self.granted.iter().position(|root| root.only.is_none() && *root.seen_at() == cwd)
        };
        Some(joined(&self.granted[working?.of(call, find)?].seen_at(), at.path.as_ref()))
    }

    pub fn forget_working_folders(&self) {
        self.working.iter().for_each(WorkingRoots::forget);
    }

    /// Whether a folder is at an absolute path beneath a root. This takes one look, and says no wherever that cannot tell.
    pub fn is_plainly_a_folder(&self, call: &Call, at: &At) -> bool {
        let path = Path::new(&at.path);
        // Nothing can be opened with these flags, so nothing has to be closed. Only a folder gives this error.
        let is_there = |(root, below): (&Root, _)| {
            let flags = OFlags::WRONLY | OFlags::DIRECTORY;
            rustix::fs::openat2(&root.folder, below, flags, Mode::empty(), BENEATH).err() == Some(Errno::ISDIR)
        };
        path.is_absolute()
            && is_plain(&at.path)
            && self.sight.overlay(path).is_none()
            && self.root_of(call, path).is_some_and(is_there)
    }

    /// With `in_passing`, the caller may only be on its way to a link further down, as `realpath` is.
    pub fn trace(&self, call: &Call, at: &At, in_passing: bool) -> Result<Followed, ResolveError> {
        let followed = self.follow(call, absolute(call, at)?, at.follow, in_passing)?;
        // A root that the user has moved is no longer where the policy says.
        let is_in_a_root = || {
            self.granted.iter().for_each(Root::look_again);
            self.root_of(call, &followed.path).is_some()
        };
        Ok(Followed { hidden: followed.hidden && !is_in_a_root(), ..followed })
    }

    /// Resolves a path part by part, in the child's own mounts and view.
    fn follow(
        &self,
        call: &Call,
        path: PathBuf,
        follow_last: bool,
        in_passing: bool,
    ) -> Result<Followed, ResolveError> {
        let parts = |path: &Path| -> Vec<PathBuf> {
            let parts = path.as_os_str().as_bytes().rsplit(|byte| *byte == b'/').filter(|part| !part.is_empty());
            parts.map(|part| OsStr::from_bytes(part).into()).collect()
        };
        let see = |path: &Path, is_last: bool| self.sight.of(path, is_last && !in_passing, |path| kind_at(call, path));
        let (mut done, mut left, mut links, mut moved) = (PathBuf::from("/"), parts(&path), 0, false);
        let mut proc_link = None;
        while let Some(part) = left.pop() {
            let next = done.join(&part);
            let seen = if matches!(part.as_os_str().as_bytes(), b"." | b".." | b"./") {
                if let Seen::Moved(own) = see(&done, false) { Seen::Moved(own.join(&part)) } else { Seen::Real }
            } else {
                see(&next, left.is_empty())
            };
            moved |= matches!(seen, Seen::Moved(_));
            let ours = as_seen_by(call, if let Seen::Moved(own) = &seen { own } else { &next });
            match ours.read_link().map_err(errno) {
                Err(Errno::INVAL) if part == Path::new("..") => drop(done.pop()),
                Err(Errno::INVAL) if part == Path::new(".") => {}
                Err(Errno::INVAL) => done = next,
                Ok(_) if left.is_empty() && !follow_last => done = next,
                Err(Errno::NOENT) if left.is_empty() => done = next,
                Err(error) => {
                    // After a final slash the right error depends on the call, so the kernel is left to report it.
                    let slash = left.first().unwrap_or(&part).as_os_str() == FINAL_SLASH;
                    let certain = moved || !slash && self.root_of(call, &done).is_some_and(|(it, _)| it.gated);
                    return Err(ResolveError { error, certain });
                }
                Ok(_) if left.is_empty() && next.starts_with("/proc") => (done, proc_link) = (next, Some(ours)),
                Ok(_) if links == MOST_LINKS => return Err(Errno::LOOP.into()),
                Ok(target) => {
                    links += 1;
                    left.extend(target.as_os_str().as_bytes().ends_with(b"/").then(|| FINAL_SLASH.into()));
                    left.extend(parts(&target));
                    done = if target.is_absolute() { "/".into() } else { done };
                }
            }
        }
        let seen = see(&done, true);
        let (hidden, moved) = (matches!(seen, Seen::Hidden), moved || matches!(seen, Seen::Moved(_)));
        let actual = if let Seen::Moved(own) = seen { own } else { done.clone() };
        Ok(Followed { path: done, actual, moved, hidden, proc_link })
    }

    /// The file behind one of the links in `/proc`, such as a descriptor's.
    fn behind(&self, call: &Call, link: &Path) -> Result<Target<'_>, ResolveError> {
        let file = found(rustix::fs::open(link, HANDLE, Mode::empty())?)?;
        let mut path = PathBuf::new();
        // The file or its root can be renamed between reading the path and opening it, so this tries again.
        for _ in 0..8 {
            path = path_of(&file.handle).read_link().map_err(errno)?;
            if file.stat.st_nlink == 0 || path.is_relative() && matches!(file.kind(), FileType::Fifo | FileType::Socket)
            {
                return Ok(Target::Unnamed(file));
            }
            if let Ok(Target::Named(place)) = self.beneath(call, &path)
                && place.found.as_ref().is_some_and(|there| same(&there.stat, &file.stat))
            {
                return Ok(Target::Named(place));
            }
            self.granted.iter().for_each(Root::look_again);
        }
        // A file may have lost the name that it was opened by and still have another. It counts as unnamed if the child
        // has it open for writing, since the child can then change it anyway.
        let theirs = link.file_name().and_then(|number| call.descriptor(number.to_str()?.parse().ok()?).ok());
        let writes = |fd: OwnedFd| {
            rustix::fs::fcntl_getfl(&fd).is_ok_and(|flags| flags.intersects(OFlags::WRONLY | OFlags::RDWR))
                && rustix::fs::fstat(&fd).is_ok_and(|stat| same(&stat, &file.stat))
        };
        let removed = path.as_os_str().as_bytes().ends_with(b" (deleted)");
        Ok(if removed && theirs.is_some_and(writes) { Target::Unnamed(file) } else { Target::Outside(path) })
    }

    pub fn beneath(&self, call: &Call, path: &Path) -> Result<Target<'_>, ResolveError> {
        match self.root_of(call, path) {
            Some((root, below)) => {
                root.place(below).map(Target::Named).map_err(|error| ResolveError { error, certain: root.gated })
            }
            None => Ok(Target::Outside(path.into())),
        }
    }

    /// The innermost root that holds the absolute `path`, and the path relative to that root.
    fn root_of<'p>(&self, call: &Call, path: &'p Path) -> Option<(&Root, &'p Path)> {
        let roots = self.granted.iter().chain(self.mounted.get_or_init(|| self.mounts_of(call)));
        roots.filter_map(|root| Some((root, root.holds(path)?))).min_by_key(|(_, below)| below.as_os_str().len())
    }

    fn mounts_of(&self, call: &Call) -> Vec<Root> {
        let open = |path: &Path| rustix::fs::open(path, HANDLE, Mode::empty()).and_then(found).ok();
        let root = |name: &str| {
            let (name, theirs) = (Path::new(name), open(&as_seen_by(call, name.as_ref()))?);
            match (open(&self.tmp)?, open(name)?) {
                (tmp, _) if same(&tmp.stat, &theirs.stat) => Some(Root::direct(&self.tmp, name, tmp.handle)),
                (_, ours) => (ours.stat.st_dev != theirs.stat.st_dev).then(|| Root::direct(name, name, theirs.handle)),
            }
        };
        ["/tmp", "/dev/shm", "/dev/pts"].into_iter().filter_map(root).collect()
    }
}

impl Root {
    fn direct(named: &Path, seen_at: &Path, folder: OwnedFd) -> Self {
        Self {
            named: named.into(),
            folder,
            only: None,
            gated: false,
            covers: None,
            seen_at: RwLock::new(seen_at.into()),
        }
    }

    fn look_again(&self) {
        if let Ok(now) = path_of(self.covers.as_ref().unwrap_or(&self.folder)).read_link() {
            *self.seen_at.write().unwrap_or_else(PoisonError::into_inner) = now;
        }
    }

    fn seen_at(&self) -> RwLockReadGuard<'_, PathBuf> {
        self.seen_at.read().unwrap_or_else(PoisonError::into_inner)
    }

    fn holds<'p>(&self, path: &'p Path) -> Option<&'p Path> {
        let below = paths::below(path, &self.seen_at())?;
        self.only.as_ref().is_none_or(|only| only == below).then_some(below)
    }

    fn place(&self, below: &Path) -> Result<Place<'_>, Errno> {
        let is_tidy = paths::parts(below).all(|part| !matches!(part, b"" | b"."));
        let path: PathBuf = if is_tidy { below.into() } else { below.components().collect() };
        let parent = path.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(".".as_ref());
        let folder = rustix::fs::openat2(&self.folder, parent, HANDLE | OFlags::DIRECTORY, Mode::empty(), BENEATH)?;
        let mut place = Place {
            root: &self.named,
            gated: self.gated,
            moved: false,
            top: self.folder.as_fd(),
            absolute: if path.as_os_str().is_empty() { self.named.clone() } else { joined(&self.named, &path) },
            path,
            folder,
            found: None,
        };
        place.found = look(&place.folder, place.name())?;
        Ok(place)
    }
}

/// As `Path::join`, in one allocation.
fn joined(folder: &Path, below: &Path) -> PathBuf {
    let mut path = PathBuf::with_capacity(folder.as_os_str().len() + 1 + below.as_os_str().len());
    path.extend([folder, below]);
    path
}

/// The link in `/proc` to the folder that a relative path starts from.
fn start_of(call: &Call, at: &At) -> PathBuf {
    match at.folder {
        libc::AT_FDCWD => PathBuf::from(call.proc() + "/cwd"),
        folder => format!("{}/fd/{folder}", call.proc()).into(),
    }
}

fn closed(error: Errno) -> Errno {
    if error == Errno::NOENT { Errno::BADF } else { error }
}

fn absolute(call: &Call, at: &At) -> Result<PathBuf, Errno> {
    match Path::new(&at.path) {
        path if path.is_absolute() => Ok(path.into()),
        path => Ok(start_of(call, at).read_link().map_err(errno).map_err(closed)?.join(path)),
    }
}

/// What is really at a path in the child's mounts. A link at the end is not followed.
pub fn kind_at(call: &Call, path: &Path) -> Option<FileType> {
    rustix::fs::lstat(as_seen_by(call, path)).ok().map(|stat| FileType::from_raw_mode(stat.st_mode))
}

/// The same as a handle. The child can redirect this, so it serves only to tell a file's metadata, which is no secret.
pub fn file_at(call: &Call, path: &Path) -> Result<Found, Errno> {
    found(rustix::fs::open(as_seen_by(call, path), HANDLE | OFlags::NOFOLLOW, Mode::empty())?)
}

pub fn look(folder: &OwnedFd, name: &OsStr) -> Result<Option<Found>, Errno> {
    match rustix::fs::openat(folder, name, HANDLE | OFlags::NOFOLLOW, Mode::empty()) {
        Err(Errno::NOENT) => Ok(None),
        opened => found(opened?).map(Some),
    }
}

/// The path by which we reach what the child calls `path`.
fn as_seen_by(call: &Call, path: &Path) -> PathBuf {
    let own = ["/proc/self", "/proc/thread-self"].iter().find_map(|own| path.strip_prefix(own).ok());
    match own {
        Some(rest) => Path::new(&call.proc()).join(rest),
        None => OsStr::from_bytes(&[call.proc().as_bytes(), b"/root", path.as_os_str().as_bytes()].concat()).into(),
    }
}

pub fn found(handle: OwnedFd) -> Result<Found, Errno> {
    Ok(Found { stat: rustix::fs::fstat(&handle)?, handle })
}

pub fn same(one: &Stat, other: &Stat) -> bool {
    (one.st_dev, one.st_ino) == (other.st_dev, other.st_ino)
}

/// Applies the limits that the child set itself in `openat2`.
pub fn check_limits(call: &Call, at: &At, resolve: ResolveFlags) -> Result<(), Errno> {
    if resolve.is_empty() {
        return Ok(());
    }
    let start = if at.folder == libc::AT_FDCWD { "cwd".into() } else { format!("fd/{}", at.folder) };
    let start = fs::File::open(format!("{}/{start}", call.proc())).map_err(errno)?;
    let flags = if at.follow { HANDLE } else { HANDLE | OFlags::NOFOLLOW };
    match rustix::fs::openat2(start, &at.path, flags, Mode::empty(), resolve) {
        // The gate does not support `RESOLVE_IN_ROOT`. On `ENOSYS`, programs resolve the path themselves.
        _ if resolve.contains(ResolveFlags::IN_ROOT) => Err(Errno::NOSYS),
        Ok(_) | Err(Errno::NOENT) => Ok(()),
        Err(error) => Err(error),
    }
}
