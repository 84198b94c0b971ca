//! The hash chain. Each line holds the SHA-256 of the line before it in its file, and a *head*
//! beside the logs holds that of the last, so that a cut or deleted file shows too.

use bridge_base::format;
use bridge_base::{files, text};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use std::fs::File;
use std::io::{self, BufRead, BufReader, Seek, SeekFrom, Write};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

pub const HEADS: &str = ".heads";
/// The `prev` of a line whose log had lost its head. Nothing shows that the lines before it are complete.
pub const HEAD_WAS_LOST: &str = "head-was-lost";

/// Where a file's chain ends.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Head {
    pub lines: u64,
    pub bytes: u64,
    /// Empty before the first line.
    pub hash: String,
}

impl Head {
    pub fn path(log: &Path) -> PathBuf {
        log.with_file_name(HEADS).join(log.file_name().unwrap_or_default())
    }

    pub fn read(log: &Path) -> io::Result<Option<Self>> {
        match format::read(&Self::path(log), crate::FORMAT) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
            head => head.map(Some),
        }
    }

    /// One short write, which readers cannot come between since they hold the log's lock. A rename costs a millisecond more.
    fn overwrite(&self, log: &Path) -> io::Result<()> {
        let mut file = files::private().write(true).open(Self::path(log))?;
        let mut text = serde_json::to_vec(self)?;
        text.resize(text.len().max(file.metadata()?.len() as usize), b' ');
        file.write_all(&text)
    }

    /// `line` includes its newline, which the hash leaves out.
    pub fn advance(&mut self, line: &[u8]) {
        self.lines += 1;
        self.bytes += line.len() as u64;
        self.hash = text::sha256(line.strip_suffix(b"\n").unwrap_or(line));
    }
}

/// The fields that tie a line of ours into the chain.
#[derive(Deserialize)]
pub struct Link {
    pub prev: String,
    #[serde(default)]
    pub v: u64,
}

/// Calls `each` with every line, its newline included.
pub fn for_lines(file: &File, mut each: impl FnMut(&[u8]) -> io::Result<()>) -> io::Result<()> {
    let (mut reader, mut line) = (BufReader::new(file), Vec::new());
    while reader.read_until(b'\n', &mut line)? > 0 {
        each(&line)?;
        line.clear();
    }
    Ok(())
}

/// A log that is locked, and ready for a line.
pub struct Chain {
    file: File,
    path: PathBuf,
    head: Head,
}

impl Chain {
    pub fn open(path: PathBuf) -> io::Result<Self> {
        files::private_dir(&path.with_file_name(HEADS))?;
        let mut file = files::private().read(true).append(true).create(true).open(&path)?;
        if !file.metadata()?.is_file() {
            return Err(io::Error::other("it is not a regular file"));
        }
        file.lock()?;
        // A damaged head counts as lost.
        let stored = Head::read(&path).or_else(|error| {
            if error.kind() == io::ErrorKind::PermissionDenied || format::is_newer(&error) {
                Err(error)
            } else {
                Ok(None)
            }
        })?;
        let mut head = stored.clone().unwrap_or_default();

        // Past the head lie lines whose writer died before it could move the head, or another
        // program's. A last line without an end is closed, so that ours starts a line of its own.
        let length = file.metadata()?.len();
        // A damaged head may have counted lines that are gone too.
        let mut was_lost = stored.is_none() && Head::path(&path).exists();
        file.seek(SeekFrom::Start(head.bytes.min(length)))?;
        for_lines(&file, |line| {
            was_lost |= stored.is_none() && serde_json::from_slice::<Link>(line).is_ok();
            head.advance(line);
            Ok(())
        })?;
        if was_lost {
            head.hash = HEAD_WAS_LOST.into();
        }
        let mut last = *b"\n";
        length.checked_sub(1).map_or(Ok(()), |at| file.read_exact_at(&mut last, at))?;
        let open_line = last != *b"\n";
        if open_line {
            file.write_all(b"\n")?;
        }
        head.bytes = length + u64::from(open_line);
        if stored.is_none() {
            files::write_json(&Head::path(&path), &head)?;
        }
        Ok(Self { file, path, head })
    }

    pub fn free_bytes(&self) -> io::Result<u64> {
        let space = rustix::fs::fstatvfs(&self.file)?;
        // Some file systems count no blocks at all.
        let blocks = if rustix::process::geteuid().is_root() { space.f_bfree } else { space.f_bavail };
        Ok(if space.f_blocks == 0 { u64::MAX } else { blocks.saturating_mul(space.f_frsize) })
    }

    /// Returns the line's digest.
    pub fn append(mut self, mut fields: Map<String, Value>) -> io::Result<String> {
        fields.insert("prev".into(), self.head.hash.clone().into());
        let mut line = serde_json::to_vec(&fields)?;
        line.push(b'\n');
        if let Err(error) = self.file.write_all(&line).and_then(|()| self.file.sync_data()) {
            // Only our own unfinished line goes.
            let _ = self.file.set_len(self.head.bytes);
            return Err(error);
        }
        self.head.advance(&line);
        // The line stands. A head that lags catches up at the next append.
        if let Err(error) = self.head.overwrite(&self.path) {
            tracing::warn!("cannot move the head of {}: {error}", self.path.display());
        }
        Ok(self.head.hash)
    }
}
