//! Records a path's state before a run changes it, and again as soon as the run is done with it.
//!
//! The second state separates the run's change from an edit that the user makes while the run goes on.

use super::contents::NewTexts;
use super::state::{FileState, State};
use super::stored::{self, Header, LOG, Line, Record, Stored};
use bridge_base::tree::Tree;
use bridge_base::{QuickMap, QuickSet, RunId, files, text};
use bridge_exec::Touch;
use bridge_policy::is_generated;
use cap_std::fs::MetadataExt;
use rustix::fs::{AtFlags, CWD};
use std::collections::{BTreeSet, HashSet};
use std::ffi::OsString;
use std::fs::{self, File};
use std::io::{self, Read, Seek};
use std::path::{Path, PathBuf};
use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, SystemTime};

/// A file larger than this is not merged line by line, so the journal does not keep the run's version of it.
pub const LARGEST_MERGED: u64 = 16 << 20;
const MOST_WATCHED: usize = 256;
/// How long after its journal's last update a run that died may still have been writing.
const WRITE_GRACE_AFTER_DEATH: Duration = Duration::from_secs(1);

/// Limits on the total bytes of the files that a journal keeps.
#[derive(Clone, Copy)]
pub struct Room {
    pub for_any: u64,
    /// The lower limit for keeping dependencies, build output and moved files, so that they cannot crowd out files that
    /// exist nowhere else.
    pub for_replaceable: u64,
}

impl Room {
    pub fn of(most_bytes: u64) -> Self {
        Self { for_any: most_bytes, for_replaceable: most_bytes / 2 }
    }
}

pub struct Journal {
    folder: PathBuf,
    header: Header,
    tree: Tree,
    log: File,
    room: Room,
    /// Set in a private copy, where nobody else writes and so only first states are needed. The folders in the set are
    /// not recorded.
    first_only_except: Option<HashSet<PathBuf>>,
    book: Mutex<Book>,
    released: Condvar,
}

#[derive(Default)]
struct Book {
    records: Vec<Record>,
    latest: QuickMap<OsString, usize>,
    /// The records that have no second state yet.
    open: BTreeSet<usize>,
    /// The paths that a thread is changing or looking at.
    busy: QuickSet<OsString>,
    waiting: usize,
    /// By record, the file that the run still had open for writing at the last check. It is held here, since the user
    /// may save another file over its path.
    watched: QuickMap<usize, File>,
    /// The inodes of files that have left the workspace and that the journal keeps as hard links.
    linked: QuickSet<u64>,
    new_texts: NewTexts,
    copies: u64,
    bytes: u64,
}

/// Gives one thread exclusive use of some paths until it is dropped.
struct Claim<'a>(&'a Journal, Vec<&'a Path>);

impl Drop for Claim<'_> {
    fn drop(&mut self) {
        let mut book = self.0.book();
        for path in &self.1 {
            book.busy.remove(path.as_os_str());
        }
        if book.waiting > 0 {
            self.0.released.notify_all();
        }
    }
}

impl Journal {
    pub fn begin(folder: PathBuf, run: &RunId, workspace: &Path, room: Room) -> io::Result<Self> {
        let tree = Tree::open(workspace)?;
        let header = Header::new(run, workspace, &tree)?;
        files::private_dir(&folder)?;
        let log = files::private().append(true).create_new(true).open(folder.join(LOG))?;
        stored::append(&log, &header)?;
        Ok(Self {
            folder,
            header,
            tree,
            log,
            room,
            first_only_except: None,
            book: Mutex::default(),
            released: Condvar::new(),
        })
    }

    /// A journal that keeps what each file of a private copy held before the run first touched it, whatever its size.
    pub fn of_first_contents(folder: PathBuf, run: &RunId, work: &Path, except: HashSet<PathBuf>) -> io::Result<Self> {
        Ok(Self { first_only_except: Some(except), ..Self::begin(folder, run, work, Room::of(u64::MAX))? })
    }

    /// Completes the journal of a run that died. If a file has changed since then, the state that the run left stays
    /// unknown.
    pub fn finish_dead(mut stored: Stored, room: Room) -> io::Result<Stored> {
        let open: BTreeSet<_> = (0..stored.records.len()).filter(|at| stored.records[*at].after.is_none()).collect();
        let Some(tree) = stored.header.open_workspace().filter(|_| !open.is_empty()) else { return Ok(stored) };
        let log = files::private().append(true).open(stored.folder.join(LOG))?;
        let died = (log.metadata()?.modified()? + WRITE_GRACE_AFTER_DEATH)
            .duration_since(SystemTime::UNIX_EPOCH)
            .unwrap_or_default();
        let untouched = |at: &usize| {
            let found = tree.look(&stored.records[*at].path).ok().flatten().filter(|found| !found.is_dir());
            found.is_none_or(|it| {
                (it.ctime(), it.ctime_nsec()) <= (died.as_secs().cast_signed(), died.subsec_nanos().into())
            })
        };
        let open = open.into_iter().filter(untouched).collect();
        let numbers = files::entries(&stored.folder)?
            .into_iter()
            .filter_map(|entry| entry.file_name().to_str()?.parse::<u64>().ok());
        let (copies, bytes) = (numbers.max().map_or(0, |last| last + 1), files::tree_size(&stored.folder));
        let book =
            Mutex::new(Book { records: std::mem::take(&mut stored.records), open, copies, bytes, ..Book::default() });
        Self {
            folder: stored.folder,
            header: stored.header,
            tree,
            log,
            room,
            first_only_except: None,
            book,
            released: Condvar::new(),
        }
        .finish()
    }

    pub fn tree(&self) -> &Tree {
        &self.tree
    }

    /// Whether this inode has left the workspace and is now the journal's copy. A caller may still have a handle on it.
    pub fn has_taken(&self, inode: u64) -> bool {
        self.book().linked.contains(&inode)
    }

    /// Records what is at each path, then makes the change. If recording fails, the change is not made.
    pub fn around<T>(&self, touched: &[(&Path, Touch)], make: impl FnOnce() -> io::Result<T>) -> io::Result<T> {
        let _claim = self.claim(touched.iter().map(|(path, _)| *path).collect());
        let mut begun = Vec::new();
        let made = touched.iter().try_for_each(|(path, touch)| self.before(path, *touch).map(|new| begun.extend(new)));
        made.and_then(|()| make()).inspect_err(|_| begun.into_iter().for_each(|index| self.cancel(index)))
    }

    /// Records the state of `path` before a change. Returns the record's index if this starts a new record.
    fn before(&self, path: &Path, touch: Touch) -> io::Result<Option<usize>> {
        let touch = match &self.first_only_except {
            Some(except) if path.ancestors().any(|folder| except.contains(folder)) => return Ok(None),
            // Once a file's time has changed, only its kept content can show that the file is unchanged.
            Some(_) if touch == Touch::Stays => Touch::Changes,
            _ => touch,
        };
        let mut latest = {
            let mut book = self.book();
            let latest = book.latest.get(path.as_os_str()).map(|index| (*index, book.records[*index].after.clone()));
            latest.iter().for_each(|(index, _)| drop(book.watched.remove(index)));
            latest
        };
        // A new `.git` gets a record of its own, since it is not the repository that it replaces.
        if let Some((index, after)) = latest.take_if(|_| touch == Touch::Appears && path.ends_with(".git")) {
            after.is_none().then(|| self.close(index, State::Absent)).transpose()?;
        }
        if matches!((&latest, touch), (Some((_, None)), _) | (None, Touch::Stays)) {
            return Ok(None);
        }
        let found = if touch == Touch::Appears { None } else { self.tree.look(path)? };
        let mut now = found.as_ref().map_or(Ok(State::Absent), |found| State::of(found, &self.tree, path))?;
        match latest {
            Some((index, Some(after))) if after.is_still(&now) => return self.reopen(index, &after).map(|()| None),
            _ if touch == Touch::Stays => return Ok(None),
            _ => {}
        }
        if let State::File(file) = &mut now {
            let by_link = touch == Touch::Leaves && found.is_some_and(|it| it.nlink() == 1);
            file.kept = self.keep(path, file, by_link, touch == Touch::Moves || is_generated(path))?;
        }
        let mut book = self.book();
        stored::append(&self.log, &Line::Before(path.into(), now.clone()))?;
        let index = book.records.len();
        book.records.push(Record { path: path.into(), before: now, after: None });
        book.latest.insert(path.into(), index);
        book.open.insert(index);
        Ok(Some(index))
    }

    /// If the line cannot be written, the record stays open.
    fn close(&self, index: usize, after: State) -> io::Result<()> {
        let mut book = self.book();
        stored::append(&self.log, &Line::After(index, Some(after.clone())))?;
        book.records[index].after = Some(after);
        book.open.remove(&index);
        Ok(())
    }

    fn reopen(&self, index: usize, after: &State) -> io::Result<()> {
        let mut book = self.book();
        stored::append(&self.log, &Line::After(index, None))?;
        book.records[index].after = None;
        book.open.insert(index);
        let first = book.records[index].before.file().and_then(|file| file.kept);
        drop(book);
        after.file().filter(|file| file.kept != first).into_iter().for_each(|file| self.discard(file));
        Ok(())
    }

    /// Closes a record whose change was not made after all, so that the path does not count as changed by the run.
    fn cancel(&self, index: usize) {
        let mut book = self.book();
        let Record { path, before, .. } = book.records[index].clone();
        // If this write fails, the records in memory are still right. The path is then listed only after a crash.
        let _ = stored::append(&self.log, &Line::After(index, Some(before.clone())));
        book.records[index].after = Some(before.clone());
        book.open.remove(&index);
        book.latest.remove(path.as_os_str());
        drop(book);
        before.file().into_iter().for_each(|file| self.discard(file));
    }

    fn discard(&self, file: &FileState) {
        if file.kept.is_some_and(|number| fs::remove_file(self.folder.join(number.to_string())).is_ok()) {
            let mut book = self.book();
            book.bytes = book.bytes.saturating_sub(file.stamp.length);
            book.linked.remove(&file.stamp.inode);
        }
    }

    fn room_for(&self, length: u64, replaceable: bool) -> Option<(u64, PathBuf)> {
        let mut book = self.book();
        let most = if replaceable { self.room.for_replaceable } else { self.room.for_any };
        book.bytes = book.bytes.checked_add(length).filter(|bytes| *bytes <= most || length == 0)?;
        book.copies += 1;
        Some((book.copies - 1, self.folder.join((book.copies - 1).to_string())))
    }

    /// Keeps the file's content, and returns the copy's number. None if the file is past the limit or cannot be read.
    fn keep(&self, path: &Path, file: &FileState, by_link: bool, replaceable: bool) -> io::Result<Option<u64>> {
        let Some((number, copy)) = self.room_for(file.stamp.length, replaceable) else { return Ok(None) };
        if by_link && file.mode & 0o400 != 0 {
            let entry = self.tree.entry(path)?;
            if rustix::fs::linkat(&entry.folder, entry.name, CWD, &copy, AtFlags::empty()).is_ok() {
                self.book().linked.insert(file.stamp.inode);
                return Ok(Some(number));
            }
        }
        // The kernel shares the blocks where the file system can.
        let write = |source: File| {
            io::copy(
                &mut source.take(file.stamp.length),
                &mut files::private().write(true).create_new(true).open(&copy)?,
            )
        };
        let copied = self.tree.read(path).ok().map(write).transpose();
        if !matches!(copied, Ok(Some(_))) {
            let _ = fs::remove_file(&copy);
            self.book().bytes -= file.stamp.length;
        }
        Ok(copied?.map(|_| number))
    }

    /// Records the second state of each path that the run is done with. Call this often.
    pub fn settle(&self) {
        if self.first_only_except.is_some() {
            return;
        }
        self.settle_each(false);
        if !self.book().open.is_empty() {
            // The log's time shows that the run is alive. If setting it fails, a crash only leaves more files that
            // cannot be undone.
            let _ = self.log.set_modified(SystemTime::now());
        }
    }

    /// The files that the run has changed so far, each with whether it is new.
    pub fn changed_so_far(&self) -> Vec<(PathBuf, bool)> {
        self.settle();
        let book = self.book();
        let files = book.records.iter().filter(|it| it.is_change() && (it.before.is_entry() || it.after().is_entry()));
        files.map(|it| (it.path.clone(), it.before == State::Absent)).collect()
    }

    /// Call this once the run's processes are dead.
    pub fn finish(&self) -> io::Result<Stored> {
        self.settle_each(true);
        let mut header = self.header.clone();
        if let Some(now) = self.tree.location().filter(|now| *now != header.workspace && now.exists()) {
            stored::append(&self.log, &Line::Moved(now.clone()))?;
            header.workspace = now;
        }
        Ok(Stored { folder: self.folder.clone(), header, records: std::mem::take(&mut self.book().records) })
    }

    fn settle_each(&self, last: bool) {
        let open = self.book().open.clone();
        for index in open {
            let mut book = self.book();
            let Some(Record { path, before, after: None }) = book.records.get(index).cloned() else { continue };
            if !book.busy.insert(path.clone().into()) {
                continue;
            }
            drop(book);
            let _claim = Claim(self, vec![&path]);
            // If a path cannot be read or recorded, its record stays open, and so the path counts as changed.
            let _ = self.after(index, &path, &before, last).map(|after| after.map(|after| self.close(index, after)));
        }
    }

    /// The state in which the run has left `path`. None if the run may still be writing there.
    fn after(&self, index: usize, path: &Path, before: &State, last: bool) -> io::Result<Option<State>> {
        let watched = self.book().watched.remove(&index);
        let Some(mut open) = watched.or_else(|| self.tree.read(path).ok()) else {
            let now = State::at(&self.tree, path)?;
            return Ok((last || now.file().is_none()).then_some(now));
        };
        if !last && bridge_confine::has_writer(&open) {
            let watched = &mut self.book().watched;
            watched.extend((watched.len() < MOST_WATCHED).then_some((index, open)));
            return Ok(None);
        }
        let mut now = State::of(&cap_std::fs::Metadata::from_file(&open)?, &self.tree, path)?;
        let State::File(file) = &mut now else { return Ok(None) };
        let first = before.file().and_then(|first| Some((first.kept?, first.stamp.length)));
        let unchanged = |(number, length): &(u64, u64)| {
            let compare = || files::same_bytes(&open, File::open(self.folder.join(number.to_string()))?);
            *length == file.stamp.length && compare().unwrap_or(false)
        };
        file.kept = first.filter(unchanged).map(|(number, _)| number);
        if file.kept.is_none() && file.stamp.length <= LARGEST_MERGED && !is_generated(path) {
            let mut bytes = Vec::with_capacity(file.stamp.length as usize + 1);
            open.rewind()?;
            (&mut open).take(LARGEST_MERGED + 1).read_to_end(&mut bytes)?;
            file.sha256 = Some(text::sha256(&bytes));
            // The new content is kept only for a text that replaced a kept file, since only that can be merged with a
            // later edit.
            let is_text = !bytes.contains(&0);
            let room = (first.is_some() && is_text).then(|| self.room_for(file.stamp.length, false)).flatten();
            file.kept = room.filter(|(_, copy)| files::replace(copy, &bytes).is_ok()).map(|(number, _)| number);
            if file.kept.is_none() && is_text && bytes.len() as u64 == file.stamp.length {
                file.text_at = self.book().new_texts.add(&self.folder, &bytes, self.room);
            }
        }
        Ok(Some(now))
    }

    fn claim<'a>(&'a self, paths: Vec<&'a Path>) -> Claim<'a> {
        let mut book = self.book();
        book.waiting += 1;
        let taken = |book: &mut Book| paths.iter().any(|path| book.busy.contains(path.as_os_str()));
        let mut book = self.released.wait_while(book, taken).unwrap_or_else(PoisonError::into_inner);
        book.waiting -= 1;
        book.busy.extend(paths.iter().map(OsString::from));
        Claim(self, paths)
    }

    fn book(&self) -> MutexGuard<'_, Book> {
        self.book.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl bridge_exec::Journal for Journal {
    fn around(
        &self,
        touched: &[(&Path, Touch)],
        make: &mut dyn FnMut() -> bridge_confine::Made,
    ) -> io::Result<Option<std::os::fd::OwnedFd>> {
        self.around(touched, || Ok(make()?))
    }

    fn settle(&self) {
        self.settle();
    }

    fn has_taken(&self, inode: u64) -> bool {
        self.has_taken(inode)
    }
}
