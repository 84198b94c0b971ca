//! Cuts a byte stream into batches of whole lines, so that no character or event is ever split.

use std::io::{self, Read};

const FIRST_CHUNK: usize = 8 << 10;
const LARGEST_CHUNK: usize = 256 << 10;

#[derive(Debug, PartialEq)]
pub struct LineTooLong;

/// Reads to the end. Only the last batch can lack a final newline. `deliver` returns false to stop.
pub fn read(
    mut input: impl Read,
    longest_line: usize,
    mut deliver: impl FnMut(String) -> bool,
) -> Result<(), LineTooLong> {
    let text = |bytes| {
        String::from_utf8(bytes)
            .unwrap_or_else(|it: std::string::FromUtf8Error| String::from_utf8_lossy(it.as_bytes()).into())
    };
    // A chunk is no longer than a line may be, so only a line that spans chunks needs measuring.
    let (mut chunk, mut pending) = (vec![0; FIRST_CHUNK.min(longest_line).max(1)], Vec::new());
    loop {
        let chunk = match input.read(&mut chunk) {
            Err(error) if error.kind() == io::ErrorKind::Interrupted => continue,
            Ok(0) | Err(_) => break,
            Ok(length) => {
                if length == chunk.len() {
                    chunk.resize(LARGEST_CHUNK.min(longest_line).max(1), 0);
                }
                &chunk[..length]
            }
        };
        if pending.len() + memchr::memchr(b'\n', chunk).unwrap_or(chunk.len()) > longest_line {
            return Err(LineTooLong);
        }
        let (lines, rest) = chunk.split_at(memchr::memrchr(b'\n', chunk).map_or(0, |end| end + 1));
        pending.extend_from_slice(lines);
        if !lines.is_empty() && !deliver(text(std::mem::take(&mut pending))) {
            return Ok(());
        }
        pending.extend_from_slice(rest);
    }
    if !pending.is_empty() {
        deliver(text(pending));
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    struct Dribble<'a>(&'a [u8], fastrand::Rng);

    impl Read for Dribble<'_> {
        fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
            let length = self.1.usize(1..7).min(buffer.len());
            self.0.read(&mut buffer[..length])
        }
    }

    #[test]
    fn however_a_stream_is_cut_it_arrives_in_whole_lines_or_is_too_long() {
        let mut random = fastrand::Rng::with_seed(3);
        for _ in 0..2000 {
            let text: String =
                (0..random.usize(..40)).map(|_| ['a', 'é', '語', '🦀', '\n', '\r'][random.usize(..6)]).collect();
            let mut batches = Vec::new();
            let result = read(Dribble(text.as_bytes(), random.fork()), 20, |batch| {
                batches.push(batch);
                true
            });
            assert_eq!(result.is_err(), text.split('\n').any(|line| line.len() > 20), "{text:?}");
            assert!(result.is_err() || batches.concat() == text);
            assert!(batches.iter().rev().skip(1).all(|batch| batch.ends_with('\n')));
        }
    }
}
