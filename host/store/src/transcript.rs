//! A run's steps on disk: bounded as they are written, and read forward a page at a time.

use crate::{RunFolder, Step};
use bridge_base::files;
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

    /// `step` has no content of its own yet.
    ///
    /// Two files of half the limit each are kept. When the newer is full, the older goes.
    pub fn push(&mut self, step: &Step, content: &str) -> io::Result<()> {
        let start = self.pending.len();
        write_line(&mut self.pending, step, content)?;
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

/// A step as a line of JSON. The content is escaped here, since serde_json does that too slowly for long output.
fn write_line(out: &mut Vec<u8>, step: &Step, content: &str) -> io::Result<()> {
    serde_json::to_writer(&mut *out, step)?;
    if !content.is_empty() {
        out.pop();
        out.extend_from_slice(br#","content":""#);
        let mut rest = content.as_bytes();
        while let Some(at) = first_to_escape(rest) {
            out.extend_from_slice(&rest[..at]);
            match rest[at] {
                b'\n' => out.extend_from_slice(br"\n"),
                b'\t' => out.extend_from_slice(br"\t"),
                byte @ (b'"' | b'\\') => out.extend_from_slice(&[b'\\', byte]),
                byte => write!(out, r"\u{byte:04x}")?,
            }
            rest = &rest[at + 1..];
        }
        out.extend_from_slice(rest);
        out.extend_from_slice(br#""}"#);
    }
    out.write_all(b"\n")
}

fn first_to_escape(bytes: &[u8]) -> Option<usize> {
    let special = |byte: &u8| (*byte < b' ') | (*byte == b'"') | (*byte == b'\\');
    // With no early exit inside a block, the compiler tests its bytes all at once.
    let is_plain = |block: &&[u8; 16]| !block.iter().fold(false, |found, byte| found | special(byte));
    let plain = bytes.as_chunks().0.iter().take_while(is_plain).count() * 16;
    bytes[plain..].iter().position(special).map(|at| plain + at)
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
        step.content = bridge_base::text::cut(&step.content, characters);
        bytes += step.content.len();
        page.steps.push(step);
    }
    page
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_content_is_read_back_from_one_line() {
        let mut random = fastrand::Rng::with_seed(5);
        for _ in 0..2000 {
            let character = |random: &mut fastrand::Rng| match random.u8(..20) {
                0 => random.char('\0'..='\x7f'),
                1 => random.choice(['"', '\\', '\n', '\t', '\x1f', 'é', '🦀']).unwrap(),
                _ => 'a',
            };
            let content: String = (0..random.usize(..80)).map(|_| character(&mut random)).collect();
            let mut line = Vec::new();
            write_line(&mut line, &Step { step: 7, ..Step::default() }, &content).unwrap();
            assert_eq!(line.iter().position(|byte| *byte == b'\n'), Some(line.len() - 1));
            let read: Step = serde_json::from_slice(&line).unwrap();
            assert_eq!((read.step, read.content), (7, content));
        }
    }
}
