//! No text around a secret keeps it from being redacted or scrubbed, and any value can have a placeholder.

#![no_main]

use bridge_base::placeholder;
use bridge_base::redact::Redactor;
use bridge_proxy::Scrubber;

const TOKEN: &str = "ghp_a1B2c3D4e5F6g7H8i9J0k1L2m3N4o5P6q7R8";

libfuzzer_sys::fuzz_target!(|input: (u8, &str)| {
    let (step, text) = (usize::from(input.0) + 1, input.1);
    let (redactor, around) = (Redactor::default(), format!("{text} {TOKEN} {text}"));
    assert!(redactor.text(&around).matches(TOKEN).count() <= 2 * text.matches(TOKEN).count());
    assert!(text.is_char_boundary(redactor.settled(text)));
    assert!(placeholder::new(text).len() >= text.len());

    let mut scrubber = Scrubber::new([(TOKEN, &*placeholder::new(TOKEN))]);
    let mut shown = Vec::from_iter(around.as_bytes().chunks(step).flat_map(|part| scrubber.next(part)));
    shown.extend(scrubber.rest());
    assert!(shown.len() == around.len() && memchr::memmem::find(&shown, TOKEN.as_bytes()).is_none());
});
