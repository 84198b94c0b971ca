//! One run's files.

use bridge_base::failure::AtPath;
use bridge_base::failure::Result;
use bridge_base::{RunId, files};
use rustix::fs::FallocateFlags;
use std::fs::{File, TryLockError};
use std::io::{self, Read};
use std::path::{Path, PathBuf};

const RESERVE_BYTES: u64 = 512 << 10;

#[derive(Clone)]
pub struct RunFolder {
    pub path: PathBuf,
    /// The child's private folder. Its name is short, since a socket's path holds 108 bytes.
    pub tmp: PathBuf,
}

impl RunFolder {
    pub fn of(state: &Path, id: &RunId) -> Self {
        Self { path: state.join("runs").join(id.as_str()), tmp: state.join("tmp").join(id.short()) }
    }

    /// Holds the CLI's private folders. Some CLIs distrust one that lies in `tmp`.
    pub fn cli(&self) -> PathBuf {
        self.tmp.with_extension("cli")
    }

    /// Names the journal of the latest apply of the run's patch.
    pub fn applied_as(&self) -> PathBuf {
        self.path.join("applied-as")
    }

    pub fn prompt(&self) -> PathBuf {
        self.path.join("prompt.txt")
    }

    pub fn answer(&self) -> PathBuf {
        self.path.join("answer.txt")
    }

    pub fn events(&self) -> PathBuf {
        self.path.join("events.jsonl")
    }

    pub fn older_events(&self) -> PathBuf {
        self.path.join("events.older.jsonl")
    }

    pub fn commands(&self) -> PathBuf {
        self.path.join("commands.jsonl")
    }

    pub fn stderr(&self) -> PathBuf {
        self.path.join("stderr.log")
    }

    pub fn patch(&self) -> PathBuf {
        self.path.join("changes.patch")
    }

    pub fn baseline(&self) -> PathBuf {
        self.path.join("baseline.git")
    }

    /// The outcome of a run that the database could not take.
    pub fn ending(&self) -> PathBuf {
        self.path.join("ending.json")
    }

    /// Holds back the space that recording the run's end takes, in case the disk fills meanwhile. A second call adds nothing.
    pub fn reserve(&self) -> Result<()> {
        let prompt = self.prompt().metadata().map_or(0, |found| found.len());
        let file = files::private().write(true).create(true).truncate(false).open(self.path.join("reserve"));
        let bytes = RESERVE_BYTES + prompt;
        let fill = |mut file: File| match rustix::fs::fallocate(&file, FallocateFlags::empty(), 0, bytes) {
            Ok(()) => Ok(()),
            Err(_) => io::copy(&mut io::repeat(0).take(bytes), &mut file).map(drop),
        };
        file.and_then(fill).storing(&self.path)
    }

    pub fn release(&self) {
        let _ = std::fs::remove_file(self.path.join("reserve"));
    }

    /// The runner's stderr. It doubles as the run's lock.
    pub fn log(&self) -> PathBuf {
        self.path.join("runner.log")
    }

    /// Takes the run's lock, unless a living process holds it.
    ///
    /// The starter takes it before the run is stored, and hands it to the dispatcher if the run has to wait. The runner and
    /// the warden are sent it and keep it as their stderr, so it is held without a gap for as long as any of them has the run.
    pub fn claim(&self) -> Result<Option<File>> {
        let open = || files::private().append(true).create(true).open(self.log());
        let file = open().or_else(|_| files::private_dir(&self.path).and_then(|()| open())).storing(&self.path)?;
        match file.try_lock() {
            Err(TryLockError::WouldBlock) => Ok(None),
            locked => locked.map(|()| Some(file)).storing(&self.path),
        }
    }

    /// Whether a living process has the run. This makes no file.
    pub fn is_claimed(&self) -> bool {
        File::open(self.log()).is_ok_and(|file| matches!(file.try_lock_shared(), Err(TryLockError::WouldBlock)))
    }

    /// As [`Self::claim`], but waits until nobody else has the run.
    pub fn claim_when_free(&self) -> Result<File> {
        files::private_dir(&self.path).and_then(|()| files::lock(&self.log())).storing(&self.path)
    }

    /// An empty file, so that a run can be stopped even when it has filled the disk.
    pub fn request_cancel(&self) -> Result<()> {
        files::private().append(true).create(true).open(self.path.join("cancel")).map(drop).storing(&self.path)
    }

    pub fn cancel_requested(&self) -> bool {
        self.path.join("cancel").exists()
    }
}
