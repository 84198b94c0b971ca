//! The write gate. Landlock lets a gated child write nothing in its roots, so the broker makes each change for it.
//!
//! For each call: copy the arguments ([`request`]), find the place ([`resolve`]), ask the [`Keeper`], and make the
//! change through our own handles ([`make`]). A call that leads outside the gated roots is left to the kernel. That is
//! safe even if the child then swaps the arguments, since Landlock still judges the call. Landlock ignores changes to
//! modes, times and attributes, so those calls are never left to the kernel. Nor is one that could read a file which
//! the keeper hides ([`screen`]).

mod cwd;
pub mod lookup;
mod make;
mod overlay;
mod reader;
pub mod request;
mod resolve;
mod screen;
mod terminals;
mod umask;
mod view;

use super::notify::Call;
use super::{KernelLayers, locked};
use crate::child::Notes;
use crate::{Change, Error, Found, Keeper, LOOK_AGAIN, Made, Missed, Need, Place, Policy};
use request::{At, Attribute, New, Request};
use resolve::{ResolveError, Roots, Target};
use rustix::fs::{FileType, OFlags, RenameFlags, Stat};
use rustix::io::Errno;
use std::collections::VecDeque;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Mutex, PoisonError, RwLock, RwLockReadGuard, RwLockWriteGuard};

/// How many times a call is tried if something else keeps changing its place.
const ATTEMPTS: usize = 64;
const MOST_SOCKETS: usize = 128;
const MOST_MISSED: usize = 64;

pub struct Gate {
    roots: Roots,
    keeper: Option<Arc<dyn Keeper>>,
    /// None if the keeper hides no file.
    screen: Option<screen::Screen>,
    abi: u8,
    umasks: umask::Umasks,
    /// Every change takes this lock. Moving a folder changes the path of all that is in it, so that takes the lock
    /// exclusively, as do a bind and a rename into or out of a gated root.
    paths: RwLock<()>,
    /// Keeps a file that is being renamed from being swapped for a folder or a link.
    kinds: Mutex<()>,
    /// Read-locked while we still hold a file that we have opened for the child. The file cannot be executed until we
    /// close it, so a call that sets an execute bit waits for this lock.
    handing_over: RwLock<()>,
    /// The sockets that the gate has bound for the child. Each handle keeps its inode number from being reused.
    bound: Mutex<VecDeque<Found>>,
    /// None if the child has terminals of its own.
    terminals: Option<terminals::Terminals>,
    /// Set once a process has entered a folder in which a relative path may not be as it looks.
    strayed: AtomicBool,
    notes: Arc<Notes>,
    /// When the run's temporary folder was made, by the clock that stamps files.
    pub born: Option<std::time::SystemTime>,
}

enum Outcome {
    Made(Made),
    /// Opening a FIFO can wait, and must do so with no lock held.
    Fifo(Found),
    Elsewhere,
}

impl Gate {
    pub(super) fn new(
        policy: &Policy,
        keeper: Option<Arc<dyn Keeper>>,
        kernel: KernelLayers,
        notes: &Arc<Notes>,
        child: (crate::Tag, std::os::fd::OwnedFd),
    ) -> Result<Self, Error> {
        Ok(Self {
            roots: Roots::open(policy, kernel)?,
            keeper,
            screen: kernel.screened.then(|| screen::Screen::new(policy, child)).transpose()?,
            abi: kernel.abi,
            terminals: (!kernel.namespaces).then(Default::default),
            strayed: false.into(),
            notes: Arc::clone(notes),
            born: policy.tmp.metadata().and_then(|tmp| tmp.created()).ok(),
            umasks: umask::Umasks::new(),
            paths: RwLock::default(),
            kinds: Mutex::default(),
            handing_over: RwLock::default(),
            bound: Mutex::default(),
        })
    }

    pub fn serve(&self, call: &Call) {
        if call.number() == libc::SYS_umask {
            self.umasks.note(call);
            return call.proceed();
        }
        if [libc::SYS_chdir, libc::SYS_fchdir].contains(&call.number()) {
            self.roots.forget_working_folders();
        }
        if call.number() == libc::SYS_fchdir {
            return call.proceed();
        }
        if call.number() == libc::SYS_ioctl {
            let flags = OFlags::from_bits_retain(call.int(2).cast_unsigned());
            return self.answer(call, terminals::open_peer(call, flags), flags);
        }
        if let Some(lookup) = lookup::Lookup::of(call) {
            return self.look(call, &lookup);
        }
        let request = Request::read(call);
        let flags = if let Ok(Some(Request::Open { flags, .. })) = &request { *flags } else { OFlags::empty() };
        let outcome = request.map_err(ResolveError::from).and_then(|request| {
            let Some(request) = request else { return Ok(Outcome::Elsewhere) };
            if let Request::Set(at, attribute) = &request {
                matches!(attribute, Attribute::Mode(mode) if mode & 0o111 != 0)
                    .then(|| drop(self.handing_over.write()));
                // This needs no judging. A file that the child has open for writing is in its temporary folders or was
                // allowed by the keeper, which sees the file's final state.
                if let Some(file) = at.path.is_empty().then(|| call.written_file(at.folder)).flatten() {
                    return Ok(Outcome::Made(make::set_open(&file, attribute)));
                }
            }
            let mut attempts = (0..ATTEMPTS).map(|_| self.decide(call, &request));
            attempts.find(|it| !matches!(it, Ok(Outcome::Made(Err(LOOK_AGAIN))))).unwrap_or(Err(LOOK_AGAIN.into()))
        });
        let made = match outcome {
            Ok(Outcome::Made(made)) => made,
            Ok(Outcome::Fifo(fifo)) => make::open_fifo(call, &fifo, flags),
            // We return this error ourselves. The missing folder may exist by the time that the kernel looks, and
            // Landlock would then refuse the call.
            Err(ResolveError { error: error @ (Errno::NOENT | Errno::NOTDIR), certain: true }) => Err(error),
            // The kernel runs a call that leads elsewhere, and gives the right error for any other bad path.
            Ok(Outcome::Elsewhere) | Err(_) if request::landlock_judges(call, self.abi) || self.must_open(call) => {
                return self.pass_on(call);
            }
            Ok(Outcome::Elsewhere) => Err(Errno::ACCESS),
            Err(ResolveError { error, .. }) => Err(error),
        };
        self.answer(call, made, flags);
    }

    fn answer(&self, call: &Call, made: Made, flags: OFlags) {
        match made {
            Ok(Some(file)) => {
                let _handing_over = self.handing_over.read();
                let at_once = rustix::fs::fstat(&file).is_ok_and(|stat| stat.st_mode & 0o111 == 0);
                call.answer_with(file, flags.contains(OFlags::CLOEXEC), at_once);
            }
            made => call.answer(made.map(drop)),
        }
    }

    /// The file that the child knows by `path`, if the kernel would not find it.
    pub fn moved_file(&self, call: &Call, path: &Path) -> Option<std::fs::File> {
        match self.roots.find(call, &At { folder: libc::AT_FDCWD, path: path.into(), follow: true }).ok()? {
            Target::Named(Place { moved: true, found, .. }) => Some(found?.handle.into()),
            _ => None,
        }
    }

    fn note_missed(&self, path: &Path, need: Need) {
        let missed = Missed { path: path.into(), need };
        let mut all = locked(&self.notes.missed);
        all.retain(|known| *known != missed);
        if all.len() == MOST_MISSED {
            all.remove(0);
        }
        all.push(missed);
    }

    /// The place, if the broker has to make the change there.
    fn ours<'a>(&self, target: Target<'a>, need: Need) -> Option<Place<'a>> {
        match target {
            Target::Named(place) => Some(place).filter(Place::needs_broker),
            Target::Outside(path) if !path.starts_with("/dev") && !path.starts_with("/proc") => {
                self.note_missed(&path, need);
                None
            }
            _ => None,
        }
    }

    /// An error means that a path could not be followed.
    fn decide(&self, call: &Call, request: &Request) -> Result<Outcome, ResolveError> {
        match request {
            Request::Open { at, flags, mode, resolve } => match resolve::check_limits(call, at, *resolve) {
                Ok(()) => self.open(call, at, *flags, *mode),
                Err(error) if self.gated(call, at)?.is_some() => Ok(Outcome::Made(Err(error))),
                Err(_) => Ok(Outcome::Elsewhere),
            },
            Request::Make(at, new) => self.make(call, at, new),
            Request::Bind(at) => {
                let _paths = self.lock_exclusive();
                let Some(place) = self.gated(call, at)? else { return Ok(Outcome::Elsewhere) };
                Ok(match place.found {
                    Some(_) => Outcome::Made(Err(Errno::ADDRINUSE)),
                    None => self.ask(Change::Create(&place, FileType::Socket), || self.bind(call, at, &place)),
                })
            }
            Request::Remove { at, folder } => {
                let _paths = self.lock_shared();
                Ok(match self.gated(call, at)? {
                    Some(Place { found: None, .. }) => Outcome::Made(Err(Errno::NOENT)),
                    Some(place) => self.ask(Change::Remove(&place), || make::remove(at, &place, *folder)),
                    None => Outcome::Elsewhere,
                })
            }
            Request::Link(from, to) => self.link(call, from, to),
            Request::Rename(from, to, flags) => {
                let paths = self.lock_shared();
                self.rename(call, from, to, *flags, false).transpose().unwrap_or_else(|| {
                    drop(paths);
                    let _paths = self.lock_exclusive();
                    Ok(self.rename(call, from, to, *flags, true)?.unwrap_or(Outcome::Elsewhere))
                })
            }
            Request::Set(at, attribute) => self.set(call, at, attribute),
        }
    }

    /// The caller holds `paths` exclusively, so the file at the place after the bind is the child's socket.
    fn bind(&self, call: &Call, at: &At, place: &Place<'_>) -> Made {
        make::bind(call, &self.umasks, at, place)?;
        let mut bound = locked(&self.bound);
        bound.truncate(MOST_SOCKETS - 1);
        resolve::look(&place.folder, place.name())?.into_iter().for_each(|socket| bound.push_front(socket));
        Ok(None)
    }

    pub fn has_bound(&self, file: &Stat) -> bool {
        locked(&self.bound).iter().any(|it| resolve::same(&it.stat, file))
    }

    fn open(&self, call: &Call, at: &At, flags: OFlags, mode: u32) -> Result<Outcome, ResolveError> {
        // The kernel fails an open that would write or create a folder, before it asks Landlock.
        if (flags.contains(OFlags::DIRECTORY) || at.has_final_slash()) && !flags.contains(OFlags::TMPFILE) {
            return Ok(Outcome::Elsewhere);
        }
        if let Some(opened) = self.terminals.as_ref().and_then(|it| it.open(&at.path, flags)) {
            return Ok(Outcome::Made(opened));
        }
        let _paths = self.lock_shared();
        let target =
            match flags.contains(OFlags::TMPFILE).then(|| self.roots.sight.own_shared(at.path.as_ref())).flatten() {
                // The call names a folder, and that is one of which the child has its own.
                Some(own) => match self.roots.beneath(call, &own)? {
                    Target::Named(place) => Target::Named(Place { moved: true, ..place }),
                    other => other,
                },
                None => self.roots.find(call, at)?,
            };
        let target = match target {
            // The kernel cannot be left to create the file, since the same call could read another.
            Target::Named(place) if self.must_open(call) => Target::Named(Place { moved: true, ..place }),
            target => target,
        };
        let Some(mut place) = self.ours(target, Need::Write) else { return Ok(Outcome::Elsewhere) };
        let (fail, writes) = (|error| Outcome::Made(Err(error)), flags.intersects(OFlags::ACCMODE | OFlags::TRUNC));
        Ok(match place.kind() {
            Some(FileType::Directory) if flags.contains(OFlags::TMPFILE) => {
                Outcome::Made(make::open_unnamed(call, &self.umasks, &place, flags, mode))
            }
            _ if flags.contains(OFlags::TMPFILE) => Outcome::Elsewhere,
            Some(_) if flags.contains(OFlags::CREATE | OFlags::EXCL) => fail(Errno::EXIST),
            Some(FileType::RegularFile) if !writes => {
                self.ask(Change::Read(&place), || make::open(call, &self.umasks, &place, flags, mode))
            }
            Some(_) if !writes => Outcome::Elsewhere,
            None if !flags.contains(OFlags::CREATE) => fail(Errno::NOENT),
            None | Some(FileType::RegularFile) => {
                self.ask(Change::Write(&place, flags), || make::open(call, &self.umasks, &place, flags, mode))
            }
            Some(FileType::Fifo) => place.found.take().map_or(Outcome::Elsewhere, Outcome::Fifo),
            Some(FileType::Socket) => fail(Errno::NXIO),
            Some(_) => Outcome::Elsewhere,
        })
    }

    fn make(&self, call: &Call, at: &At, new: &New) -> Result<Outcome, ResolveError> {
        let _paths = self.lock_shared();
        // `npm` asks for each file's folder again.
        if matches!(new, New::Folder(_)) && self.roots.is_plainly_a_folder(call, at) {
            return Ok(Outcome::Made(Err(Errno::EXIST)));
        }
        let place = match self.roots.find_for(call, at, matches!(new, New::Folder(_)))? {
            // Programs make each folder of a path in turn, and miss nothing where one exists.
            Target::Outside(path) if path.exists() => None,
            target => self.ours(target, Need::Name).filter(|place| is_name(at, place)),
        };
        let Some(place) = place else { return Ok(Outcome::Elsewhere) };
        let kind = match new {
            _ if place.found.is_some() => return Ok(Outcome::Made(Err(Errno::EXIST))),
            New::Folder(_) => FileType::Directory,
            New::Link(_) => FileType::Symlink,
            New::Node(mode) if mode & libc::S_IFMT == 0 => FileType::RegularFile,
            New::Node(mode) => match FileType::from_raw_mode(*mode) {
                kind @ (FileType::RegularFile | FileType::Fifo | FileType::Socket) => kind,
                _ => return Ok(Outcome::Made(Err(Errno::PERM))),
            },
        };
        let change =
            if let New::Link(target) = new { Change::Symlink(&place, target) } else { Change::Create(&place, kind) };
        Ok(self.ask(change, || {
            let _kinds = self.kinds.lock();
            make::new(call, &self.umasks, at, &place, new, kind)
        }))
    }

    /// No hard link may cross the gate, since a second name outside would let the child write the file unseen.
    fn link(&self, call: &Call, from: &At, to: &At) -> Result<Outcome, ResolveError> {
        let _paths = self.lock_shared();
        let source = self.roots.find(call, from)?;
        let (origin, file) = match &source {
            Target::Named(Place { found: None, .. }) => return Ok(Outcome::Made(Err(Errno::NOENT))),
            Target::Named(place) if from.has_final_slash() && place.kind() != Some(FileType::Directory) => {
                return Ok(Outcome::Made(Err(Errno::NOTDIR)));
            }
            Target::Named(place) if place.gated => (Some(place), place.found.as_ref()),
            Target::Unnamed(file) => (None, Some(file).filter(|file| file.stat.st_nlink == 0)),
            Target::Named(_) | Target::Outside(_) => (None, None),
        };
        let fail = |error| Outcome::Made(Err(error));
        Ok(match (file, self.roots.find(call, to)?) {
            (_, Target::Named(place)) if place.found.is_some() => fail(Errno::EXIST),
            (Some(file), Target::Named(place)) if place.gated => {
                self.ask(Change::Link { from: origin, to: &place }, || {
                    let _kinds = self.kinds.lock();
                    make::link(file, to, &place)
                })
            }
            (_, Target::Named(place)) if place.gated || origin.is_some() => fail(Errno::XDEV),
            (_, Target::Named(place)) => match &source {
                Target::Named(Place { found: Some(file), moved, .. })
                    if *moved || place.moved || self.kernel_keeps_to_one_folder() =>
                {
                    Outcome::Made(make::link(file, to, &place))
                }
                Target::Unnamed(file) if place.moved && file.stat.st_nlink == 0 => {
                    Outcome::Made(make::link(file, to, &place))
                }
                _ if place.moved => fail(Errno::XDEV),
                _ => Outcome::Elsewhere,
            },
            _ => Outcome::Elsewhere,
        })
    }

    /// At ABI 1, Landlock refuses every rename and link across folders, in the child's temporary folders too.
    fn kernel_keeps_to_one_folder(&self) -> bool {
        self.abi < 2
    }

    /// Returns None if this rename needs the exclusive lock and `alone` is false.
    fn rename(
        &self,
        call: &Call,
        from: &At,
        to: &At,
        flags: RenameFlags,
        alone: bool,
    ) -> Result<Option<Outcome>, ResolveError> {
        let fail = |error| Ok(Some(Outcome::Made(Err(error))));
        let named = |at| match self.roots.find(call, at)? {
            Target::Named(place) => Ok::<_, ResolveError>(Some(place)),
            outside => Ok(self.ours(outside, Need::Name)),
        };
        let Some((source, target)) = named(from)?.zip(named(to)?) else { return Ok(Some(Outcome::Elsewhere)) };
        let exchange = flags == RenameFlags::EXCHANGE;
        let names = is_name(from, &source) && is_name(to, &target);
        if !(source.needs_broker() || target.needs_broker() || self.kernel_keeps_to_one_folder())
            || !names
            || !(exchange || RenameFlags::NOREPLACE.contains(flags))
        {
            return Ok(Some(Outcome::Elsewhere));
        }
        match (&source.found, &target.found) {
            (None, _) => return fail(Errno::NOENT),
            (_, None) if exchange => return fail(Errno::NOENT),
            (_, Some(_)) if flags == RenameFlags::NOREPLACE => return fail(Errno::EXIST),
            _ => {}
        }
        if !source.gated && !target.gated {
            return Ok(Some(Outcome::Made(make::rename(from, &source, to, &target, flags))));
        }
        let folder =
            source.kind() == Some(FileType::Directory) || exchange && target.kind() == Some(FileType::Directory);
        let crosses = source.gated != target.gated;
        // What is moved across the gate must not stay writable from the other side. On `EXDEV`, programs copy instead.
        if crosses && (folder || exchange || source.found.as_ref().is_some_and(|it| it.stat.st_nlink > 1)) {
            return fail(Errno::XDEV);
        }
        if (folder || crosses) && !alone {
            return Ok(None);
        }
        Ok(Some(self.ask(Change::Rename { from: &source, to: &target, exchange }, || {
            let _kinds = self.kinds.lock();
            if source.gated {
                make::rename(from, &source, to, &target, flags)
            } else {
                make::bring_in(&source, to, &target, flags)
            }
        })))
    }

    fn set(&self, call: &Call, at: &At, attribute: &Attribute) -> Result<Outcome, ResolveError> {
        let _paths = self.lock_shared();
        self.set_at(call, at, attribute)
    }

    fn set_at(&self, call: &Call, at: &At, attribute: &Attribute) -> Result<Outcome, ResolveError> {
        let place = match self.roots.find(call, at)? {
            Target::Named(place) => place,
            Target::Unnamed(file) if !matches!(attribute, Attribute::Length(_)) => {
                return Ok(Outcome::Made(make::set(call, &file, attribute)));
            }
            // Scripts run `touch /dev/null`. Nobody reads its times, so the call succeeds and does nothing.
            Target::Outside(path) if path == Path::new("/dev/null") && matches!(attribute, Attribute::Times(_)) => {
                return Ok(Outcome::Made(Ok(None)));
            }
            Target::Outside(path) => {
                return Err(path.symlink_metadata().map_or_else(super::notify::errno, |_| Errno::ACCESS).into());
            }
            Target::Unnamed(_) => return Err(Errno::ACCESS.into()),
        };
        let file = place.found.as_ref().ok_or(Errno::NOENT)?;
        let change = match attribute {
            _ if at.has_final_slash() && file.kind() != FileType::Directory => return Err(Errno::NOTDIR.into()),
            Attribute::Length(_) => Change::Write(&place, OFlags::empty()),
            Attribute::Mode(mode) if (mode ^ file.stat.st_mode) & 0o7777 != 0 => Change::Mode(&place),
            // Setting an access control list also sets the mode.
            Attribute::Extended(name, ..) if name == "system.posix_acl_access" => Change::Mode(&place),
            _ => Change::Attributes(&place),
        };
        match self.ask(change, || make::set(call, file, attribute)) {
            // The keeper may have replaced the file with a copy, which the child's descriptor does not lead to. So the
            // call is tried again by path.
            Outcome::Made(Err(LOOK_AGAIN)) if at.path.is_empty() => {
                let path = place.absolute.into();
                self.set_at(call, &At { folder: libc::AT_FDCWD, path, follow: false }, attribute)
            }
            outcome => Ok(outcome),
        }
    }

    /// The place that `at` leads to, if the broker has to change it and it is a name that can be made or removed.
    fn gated(&self, call: &Call, at: &At) -> Result<Option<Place<'_>>, ResolveError> {
        Ok(self.ours(self.roots.find(call, at)?, Need::Name).filter(|place| is_name(at, place)))
    }

    fn ask(&self, change: Change<'_>, mut make: impl FnMut() -> Made) -> Outcome {
        Outcome::Made(match &self.keeper {
            Some(keeper) => keeper.change(change, &mut make),
            None => make(),
        })
    }

    fn lock_shared(&self) -> RwLockReadGuard<'_, ()> {
        self.paths.read().unwrap_or_else(PoisonError::into_inner)
    }

    fn lock_exclusive(&self) -> RwLockWriteGuard<'_, ()> {
        self.paths.write().unwrap_or_else(PoisonError::into_inner)
    }
}

/// Neither a root nor a path that ends in `.` or `..` can be made, removed or renamed.
fn is_name(at: &At, place: &Place<'_>) -> bool {
    let last = at.path.as_bytes().rsplit(|byte| *byte == b'/').find(|part| !part.is_empty());
    !place.path.as_os_str().is_empty() && !matches!(last, Some(b"." | b".."))
}
