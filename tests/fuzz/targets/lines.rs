//! However a stream is cut up, it arrives whole and in whole lines, or a line is too long.

#![no_main]

#[path = "../../../host/engine/src/lines.rs"]
mod lines;

use std::io::{self, Read};

struct Dribble<'a>(&'a [u8], usize);

impl Read for Dribble<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let length = self.1.min(buffer.len());
        self.0.read(&mut buffer[..length])
    }
}

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let [step, longest, stream @ ..] = input else { return };
    let (longest, mut batches) = (usize::from(*longest), Vec::new());
    let result = lines::read(Dribble(stream, usize::from(*step) + 1), longest, |batch| {
        batches.push(batch);
        true
    });
    assert_eq!(result.is_err(), stream.split(|byte| *byte == b'\n').any(|line| line.len() > longest));
    assert!(result.is_err() || batches.concat() == String::from_utf8_lossy(stream));
    assert!(batches.iter().rev().skip(1).all(|batch| batch.ends_with('\n')));
});
