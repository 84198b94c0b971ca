//! Takes the secrets that can be recognised out of a text that is to be recorded.

use aho_corasick::{AhoCorasick, AhoCorasickKind, MatchKind};
use std::borrow::Cow;
use std::ops::Range;
use std::sync::LazyLock;

const MARK: &str = "[redacted]";
const URL: &str = "://";
const PEM: &str = "-----BEGIN ";
const JWT: &str = "eyJ";
const LONGEST_KEY: usize = 16 << 10;
const LONGEST_AUTHORITY: usize = 2048;

/// Each kind of token's prefix, and the least length of the rest.
#[rustfmt::skip]
const TOKENS: &[(&str, usize)] = &[
    ("AKIA", 16), ("ASIA", 16), ("AIza", 30), ("ya29.", 20), ("GOCSPX-", 20), ("ghp_", 20), ("gho_", 20), ("ghs_", 20),
    ("ghu_", 20), ("ghr_", 20), ("github_pat_", 20), ("glpat-", 20), ("npm_", 30), ("pypi-", 50), ("hf_", 30), ("sk-", 20),
    ("sk_live_", 16), ("sk_test_", 16), ("rk_live_", 16), ("whsec_", 24), ("xai-", 30), ("gsk_", 30), ("xoxa-", 16),
    ("xoxb-", 16), ("xoxp-", 16), ("xapp-", 16), ("dckr_pat_", 20), ("dop_v1_", 30), ("hvs.", 24), ("shpat_", 30),
    ("AGE-SECRET-KEY-", 30), (JWT, 30),
];

fn starts() -> impl Iterator<Item = &'static str> {
    TOKENS.iter().map(|(start, _)| *start).chain([URL, PEM])
}

static STARTS: LazyLock<AhoCorasick> = LazyLock::new(|| {
    let mut builder = AhoCorasick::builder();
    builder.kind(Some(AhoCorasickKind::NoncontiguousNFA)).match_kind(MatchKind::LeftmostFirst);
    builder.build(starts()).expect("a few short patterns are within every limit")
});

/// Knows the usual shapes of secrets, and some values by heart.
#[derive(Clone, Default)]
pub struct Redactor {
    /// Each value, after the name that takes its place.
    values: Vec<(String, String)>,
}

impl Redactor {
    pub fn new(mut values: Vec<(String, String)>) -> Self {
        // One value may be a part of another.
        values.sort_by_key(|(_, value)| std::cmp::Reverse(value.len()));
        Self { values }
    }

    pub fn has_values(&self) -> bool {
        !self.values.is_empty()
    }

    pub fn text<'t>(&self, text: &'t str) -> Cow<'t, str> {
        let named = self.values.iter().fold(Cow::from(text), |text, (name, value)| match text.contains(value) {
            true => text.replace(value, &format!("[{name}]")).into(),
            false => text,
        });
        let (mut kept, mut done) = (String::new(), 0);
        while let Some(secret) = next_secret(&named, done) {
            kept.extend([&named[done..secret.start], MARK]);
            done = secret.end;
        }
        if done == 0 { named } else { (kept + &named[done..]).into() }
    }

    /// Redacts each string in a tree.
    pub fn json(&self, value: &mut serde_json::Value) {
        use serde_json::Value;
        match value {
            Value::String(text) => {
                if let Cow::Owned(shown) = self.text(text) {
                    *text = shown;
                }
            }
            Value::Array(items) => items.iter_mut().for_each(|item| self.json(item)),
            Value::Object(fields) => fields.values_mut().for_each(|field| self.json(field)),
            _ => {}
        }
    }

    /// How much of a text that will go on can be redacted now. The rest may be the start of a secret.
    pub fn settled(&self, text: &str) -> usize {
        let near = text.ceil_char_boundary(text.len().saturating_sub(LONGEST_KEY));
        let open_key =
            text[near..].rfind(PEM).map(|at| near + at).filter(|at| text[*at..].matches("-----").count() < 4);
        let word = text.trim_end_matches(|c: char| c.is_ascii_graphic()).len().max(near);
        let begun = |start: &str| {
            let mut firsts = (word..text.len()).filter(|at| start == URL || !is_in_a_word(text, *at));
            firsts.any(|at| start.starts_with(&text[at..]) || text[at..].starts_with(start))
        };
        let is_begun = starts().any(begun) || self.values.iter().any(|(_, value)| begun(value));
        let settled = open_key.unwrap_or(if is_begun { word } else { text.len() });
        // A key's last line may look like the start of another secret.
        let mut secrets = std::iter::successors(next_secret(text, near), |last| next_secret(text, last.end));
        secrets.find(|secret| secret.contains(&settled)).map_or(settled, |secret| secret.start.min(word))
    }
}

/// Whether a text holds a token or a private key. Examples of URLs with a password are too common to count.
pub fn has_a_key(text: &str) -> bool {
    let mut secrets = std::iter::successors(next_secret(text, 0), |last| next_secret(text, last.end));
    secrets.any(|secret| !text[secret.end..].starts_with('@'))
        || text.lines().any(|line| line.contains(PEM) && line.contains("PRIVATE KEY"))
}

/// Whether a letter or a digit comes just before `at`, other than the `n` of a `\n` and its kind.
fn is_in_a_word(text: &str, at: usize) -> bool {
    match &text.as_bytes()[..at] {
        [.., b'\\', b'n' | b'r' | b't'] | [] => false,
        [.., last] => last.is_ascii_alphanumeric(),
    }
}

fn next_secret(text: &str, from: usize) -> Option<Range<usize>> {
    // No secret is shorter, and most calls then never build the searcher.
    if text.len() - from < 8 || text.len() < 512 && !starts().any(|start| text.contains(start)) {
        return None;
    }
    STARTS.find_iter(&text[from..]).find_map(|found| {
        let (start, end) = (from + found.start(), from + found.end());
        match &text[start..end] {
            URL => password(text, end),
            PEM => private_key(text, start),
            _ if is_in_a_word(text, start) => None,
            prefix => {
                token(&text[end..], prefix, TOKENS[found.pattern().as_usize()].1).map(|length| start..end + length)
            }
        }
    })
}

/// The length of a token's part after its prefix.
fn token(after: &str, prefix: &str, least: usize) -> Option<usize> {
    let has_dots = prefix == JWT || prefix.ends_with('.');
    let belongs = |c: char| c.is_ascii_alphanumeric() || "_-".contains(c) || has_dots && c == '.';
    let near = &after[..after.floor_char_boundary(LONGEST_KEY)];
    let rest = near[..near.find(|c| !belongs(c)).unwrap_or(near.len())].trim_end_matches('.');
    // A long name in kebab or snake case is no token. Its words are short, and have no capitals.
    let is_random = rest.contains(|c: char| c.is_ascii_uppercase()) || rest.split(['-', '_']).any(|it| it.len() >= 16);
    (rest.len() >= least && is_random && (prefix != JWT || rest.contains('.'))).then_some(rest.len())
}

fn password(text: &str, from: usize) -> Option<Range<usize>> {
    let near = &text[from..text.floor_char_boundary(from + LONGEST_AUTHORITY)];
    let authority = near.split(|c: char| c.is_whitespace() || "/\"<>`".contains(c)).next()?;
    let (user, password) = authority.rsplit_once('@')?.0.split_once(':')?;
    let start = from + user.len() + 1;
    (!password.is_empty() && !password.starts_with(['[', '$', '{'])).then_some(start..start + password.len())
}

fn private_key(text: &str, start: usize) -> Option<Range<usize>> {
    let near = &text[start..text.floor_char_boundary(start + LONGEST_KEY)];
    let (label, body) = near[PEM.len()..].split_once("-----")?;
    if !label.contains("PRIVATE KEY") || label.len() > 40 {
        return None;
    }
    let closing = format!("-----END {label}-----");
    // A key that was cut short ends where its long lines of Base64 do.
    let cut_short = || {
        let is_base64 =
            |line: &str| line.len() >= 16 && line.chars().all(|c| c.is_ascii_alphanumeric() || "+/=".contains(c));
        let lines = body.split_inclusive(['\n', ' ', '\\']);
        let of_the_key = |line: &&str| {
            matches!(line.trim_end_matches('\\').trim(), "" | "n") || is_base64(line.trim_end_matches('\\').trim())
        };
        Some(body[..lines.take_while(of_the_key).map(str::len).sum()].trim_end().len()).filter(|length| *length >= 16)
    };
    let length = body.find(&closing).map(|at| at + closing.len()).or_else(cut_short)?;
    Some(start..start + near.len() - body.len() + length)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn shown(text: &str) -> String {
        Redactor::new(vec![("MINE".into(), "correct horse".into())]).text(text).into()
    }

    #[test]
    fn a_secret_goes_and_the_text_around_it_stays() {
        let (token, line) = (format!("ghp_{}", "a1".repeat(18)), "MIIEvQIBADANBgkqhkiG9w0BAQEFAASC");
        for (text, expected) in [
            (format!("é -{token}, and\\n{token}"), "é -[redacted], and\\n[redacted]"),
            ("at postgres://me:p@ss:w@db:5432/x?a=b@c now".into(), "at postgres://me:[redacted]@db:5432/x?a=b@c now"),
            ("a correct horse b".into(), "a [MINE] b"),
            (format!("a {PEM}EC PRIVATE KEY-----\n{line}\n-----END EC PRIVATE KEY----- b"), "a [redacted] b"),
            (format!("a {PEM}PRIVATE KEY-----\n{line}\n{line}\nwhy is it cut?"), "a [redacted]\nwhy is it cut?"),
            (format!("Bearer eyJhbGciOiJub25lIn0.{line}.{line}."), "Bearer [redacted]."),
        ] {
            assert_eq!(shown(&text), expected);
        }
    }

    #[test]
    fn lookalikes_stay() {
        for text in [
            "class=\"sk-fading-circle-with-a-long-descriptive-name-2\" task-1234567890123456789012345 ghp_short",
            "https://example.com:8080/a@b ssh://git@example.com/x https://me:${PASSWORD}@example.com",
            "a key starts with -----BEGIN PRIVATE KEY----- and goes on",
            "-----BEGIN CERTIFICATE-----\nMIIEvQIBADANBgkqhkiG9w0BAQEFAASC\n-----END CERTIFICATE-----",
        ] {
            assert_eq!(shown(text), text);
        }
    }

    #[test]
    fn no_cut_in_a_stream_lets_a_secret_through() {
        let redactor = Redactor::default();
        let key = format!("{PEM}PRIVATE KEY-----\nMIIEvQIBADANBgkqhkiG9w0BAQEFAASC\n-----END PRIVATE KEY-----");
        let text = format!("é ghp_{} or redis://:hunter2@db or {key} end", "a1".repeat(18));
        for cut in (0..text.len()).filter(|cut| text.is_char_boundary(*cut)) {
            let (first, rest) = text.split_at(redactor.settled(&text[..cut]));
            assert_eq!(redactor.text(first) + redactor.text(rest), redactor.text(&text), "{cut}");
        }
    }
}
