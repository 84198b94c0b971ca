//! A list of revoked public keys, key fingerprints and `sha256:` digests.

use ssh_key::{Fingerprint, HashAlg, PublicKey};

const LINE_ENDS: [char; 7] = ['\n', '\r', '\u{b}', '\u{c}', '\u{85}', '\u{2028}', '\u{2029}'];

/// Returns every entry, a key as its fingerprint. A line may hold several, and words of comment after the first.
///
/// Skipping an entry would keep something trusted, so whatever looks like one and is none is an error.
pub fn parse(text: &str) -> Result<Vec<String>, String> {
    let mut revoked = Vec::new();
    for (line, number) in text.replace("\r\n", "\n").split(LINE_ENDS).zip(1..) {
        let words = line.split(|c: char| c.is_whitespace() || ",;\u{feff}".contains(c)).filter(|word| !word.is_empty());
        let words = Vec::from_iter(words.take_while(|word| !word.starts_with('#')));
        let entries = Vec::from_iter(words.iter().map(|word| entry(word)));
        let damaged = words.iter().zip(&entries).any(|(word, entry)| entry.is_none() && resembles_an_entry(word));
        if damaged || !words.is_empty() && entries.iter().all(Option::is_none) {
            return Err(format!(
                "line {number} holds what is not a public key, a SHA256: fingerprint or a sha256: digest"
            ));
        }
        revoked.extend(entries.into_iter().flatten());
    }
    Ok(revoked)
}

fn entry(word: &str) -> Option<String> {
    let fingerprint = || word.parse::<Fingerprint>().ok().filter(|it| it.algorithm() == HashAlg::Sha256);
    // A key's type is in its base64 too. The word before it may be joined to a line that lacked its end.
    let key = || {
        let bytes = base64::Engine::decode(&base64::engine::general_purpose::STANDARD, word).ok()?;
        PublicKey::from_bytes(&bytes).ok().map(|key| key.fingerprint(HashAlg::Sha256))
    };
    crate::parse_digest(word).or_else(|| fingerprint().or_else(key).map(|it| it.to_string()))
}

fn resembles_an_entry(word: &str) -> bool {
    let lower = word.to_ascii_lowercase();
    let longest_hex = word.split(|c: char| !c.is_ascii_hexdigit()).map(str::len).max().unwrap_or(0);
    word.contains("AAAA") || ["sha256:", "sha512:", "md5:"].iter().any(|it| lower.contains(it)) || longest_hex > 40
}
