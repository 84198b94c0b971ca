//! A run's steps on disk: bounded as they are written, and read forward a page at a time.

use crate::files;
use crate::store::{RunFolder, Step};
use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Write};

/// The content of one page never adds up to much more than this.
const PAGE_BYTES: usize = 32_000;

pub struct Writer {
    folder: RunFolder,
    file: Option<File>,
    pending: Vec<u8>,
    written: u64,
    limit: u64,
}

impl Writer {
    pub fn new(folder: RunFolder, limit: u64) -> Self {
        Self { folder, file: None, pending: Vec::new(), written: 0, limit }
    }

    /// Two files of half the limit each are kept. When the newer is full, the older goes.
    pub fn push(&mut self, step: &Step) -> io::Result<()> {
        let start = self.pending.len();
        serde_json::to_writer(&mut self.pending, step)?;
        self.pending.push(b'\n');
        let length = (self.pending.len() - start) as u64;
        if self.written > 0 && self.written + length > self.limit / 2 {
            let line = self.pending.split_off(start);
            self.flush()?;
            // ext4 writes a file out to the disk at once if it is renamed over another.
            let _ = fs::remove_file(self.folder.older_events());
            fs::rename(self.folder.events(), self.folder.older_events())?;
            (self.file, self.written) = (None, 0);
            self.pending.extend(line);
        }
        self.written += length;
        Ok(())
    }

    pub fn flush(&mut self) -> io::Result<()> {
        if self.pending.is_empty() {
            return Ok(());
        }
        let file = match &mut self.file {
            Some(file) => file,
            closed => closed.insert(files::private().append(true).create(true).open(self.folder.events())?),
        };
        file.write_all(self.pending.drain(..).as_slice())
    }
}

pub struct Page {
    pub steps: Vec<Step>,
    /// Steps before this page that were asked for and are no longer kept.
    pub dropped: u64,
    pub more: bool,
}

pub fn first_after(step: i64) -> u64 {
    step.saturating_add(1).max(0).cast_unsigned()
}

/// The first `limit` steps from `first` on, each with at most `characters` of its content.
pub fn read(folder: &RunFolder, first: u64, limit: usize, characters: usize) -> Page {
    // Opened in this order, a rotation in between repeats steps instead of losing some.
    let newer = File::open(folder.events());
    let files = [File::open(folder.older_events()), newer].into_iter().flatten();
    let (mut page, mut next, mut bytes) = (Page { steps: Vec::new(), dropped: 0, more: false }, first, 0);
    for line in files.flat_map(|file| BufReader::new(file).lines().map_while(Result::ok)) {
        let number = line.strip_prefix("{\"step\":").and_then(|rest| rest.split(',').next()?.parse::<u64>().ok());
        // A runner that was killed may have left half a line.
        let Some(mut step) =
            number.filter(|number| *number >= next).and_then(|_| serde_json::from_str::<Step>(&line).ok())
        else {
            continue;
        };
        if page.steps.len() == limit || bytes > PAGE_BYTES {
            page.more = true;
            break;
        }
        page.dropped += step.step - next;
        next = step.step + 1;
        step.content = crate::text::cut(&step.content, characters);
        bytes += step.content.len();
        page.steps.push(step);
    }
    page
}
