//! Takes the real credentials out of a stream of bytes, however it is cut. Lengths stay, so frames stay whole.

use hyper::body::{Body, Bytes, Frame, Incoming};
use memchr::memmem::Finder;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

/// So short a start of a secret is passed on at once, since waiting for the rest could stall a stream that only looks alike.
const HARMLESS: usize = 3;

pub struct Scrubber {
    /// Each secret, with as many bytes to show for it.
    secrets: Vec<(Finder<'static>, Vec<u8>)>,
    /// The end of the stream so far, which may be the start of a secret.
    open: Vec<u8>,
    /// How much of `open` has been passed on.
    passed: usize,
}

impl Scrubber {
    pub fn new<'a>(pairs: impl IntoIterator<Item = (&'a str, &'a str)>) -> Self {
        let mut secrets = Vec::new();
        for (real, placeholder) in pairs.into_iter().filter(|(real, _)| !real.is_empty()) {
            // A server may write a secret into JSON or a URL.
            let escaped = [real.replace('/', "\\/"), url::form_urlencoded::byte_serialize(real.as_bytes()).collect()];
            for form in escaped.iter().map(String::as_str).filter(|form| *form != real).chain([real]) {
                let shown = if placeholder.len() == form.len() { placeholder.into() } else { vec![b'x'; form.len()] };
                secrets.push((Finder::new(form).into_owned(), shown));
            }
        }
        secrets.sort_by_key(|(_, shown)| std::cmp::Reverse(shown.len()));
        Self { secrets, open: Vec::new(), passed: 0 }
    }

    /// Scrubs bytes that nothing follows.
    pub fn whole(&self, bytes: &[u8]) -> Vec<u8> {
        let mut bytes = bytes.to_vec();
        self.overwrite(&mut bytes);
        bytes
    }

    fn overwrite(&self, bytes: &mut [u8]) {
        for (secret, shown) in &self.secrets {
            let mut from = 0;
            while let Some(at) = secret.find(&bytes[from..]).map(|at| from + at) {
                from = at + shown.len();
                bytes[at..from].copy_from_slice(shown);
            }
        }
    }

    /// What can be passed on now.
    pub fn next(&mut self, more: &[u8]) -> Vec<u8> {
        let mut bytes = [&self.open, more].concat();
        self.overwrite(&mut bytes);
        let begun = |(secret, _): &(Finder<'_>, _)| {
            let (secret, near) = (secret.needle(), bytes.len().saturating_sub(secret.needle().len()));
            let mut starts = memchr::memchr_iter(*secret.first()?, &bytes[near..]).map(|at| near + at);
            starts.find(|at| secret.starts_with(&bytes[*at..]))
        };
        let start = self.secrets.iter().filter_map(begun).min().unwrap_or(bytes.len());
        let end = if bytes.len() - start <= HARMLESS { bytes.len() } else { start.max(self.passed) };
        let passed = std::mem::replace(&mut self.passed, end - start);
        self.open = bytes[start..].into();
        bytes.truncate(end);
        bytes.drain(..passed);
        bytes
    }

    /// What was held back, once the stream has ended.
    pub fn rest(&mut self) -> Vec<u8> {
        std::mem::take(&mut self.open).split_off(std::mem::take(&mut self.passed))
    }
}

/// A reply's body as the jail gets it. Trailers are dropped.
pub struct Scrubbed {
    /// What has been read of it already.
    pub start: Bytes,
    pub rest: Option<Incoming>,
    pub scrubber: Scrubber,
}

impl Body for Scrubbed {
    type Data = Bytes;
    type Error = hyper::Error;

    fn poll_frame(self: Pin<&mut Self>, task: &mut Context<'_>) -> Poll<Option<hyper::Result<Frame<Bytes>>>> {
        let Self { start, rest, scrubber } = self.get_mut();
        loop {
            let ready = match rest {
                _ if !start.is_empty() => scrubber.next(&std::mem::take(start)),
                None => {
                    return Poll::Ready(
                        Some(scrubber.rest()).filter(|it| !it.is_empty()).map(|it| Ok(Frame::data(it.into()))),
                    );
                }
                Some(body) => {
                    match ready!(Pin::new(body).poll_frame(task)).transpose()? {
                        Some(frame) => *start = frame.into_data().unwrap_or_default(),
                        None => *rest = None,
                    }
                    continue;
                }
            };
            if !ready.is_empty() {
                return Poll::Ready(Some(Ok(Frame::data(ready.into()))));
            }
        }
    }

    fn is_end_stream(&self) -> bool {
        self.start.is_empty() && self.scrubber.open.is_empty() && self.rest.as_ref().is_none_or(Body::is_end_stream)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_cut_lets_a_secret_through_or_changes_another_byte() {
        let text = b"s sk-sk-REAL/KEY sk-REAL\\/KEY sk-REAL%2FKEY ssk-REAL/KEY sk-REA";
        let expected = b"s sk-sk-12345678 sk-xxxxxxxxx sk-xxxxxxxxxx ssk-12345678 sk-REA";
        for (first, second) in
            (0..=text.len()).flat_map(|first| (first..=text.len()).map(move |second| (first, second)))
        {
            let mut scrubber = Scrubber::new([("sk-REAL/KEY", "sk-12345678")]);
            let parts = [&text[..first], &text[first..second], &text[second..]].map(|part| scrubber.next(part));
            let shown = [parts.concat(), scrubber.rest()].concat();
            let fits = |(shown, expected): (&u8, &u8)| shown == expected || *shown == b'x' && b"sk-".contains(expected);
            assert!(
                shown.len() == expected.len() && shown.iter().zip(expected).all(fits),
                "{}",
                String::from_utf8_lossy(&shown)
            );
        }
    }

    #[test]
    fn an_event_is_not_held_back() {
        let mut scrubber = Scrubber::new([("sk-REAL/KEY", "sk-12345678")]);
        assert_eq!(scrubber.next(b"data: tasks"), b"data: tasks");
    }
}
