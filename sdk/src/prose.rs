//! Text that a CLI writes for a person, such as an update notice, a login prompt or its usage.

use std::collections::VecDeque;

use crate::failure::{asks_for_sign_in, fold};
use crate::{Failure, FailureKind, cut};

const FIRST_LINES: usize = 4;
const LAST_LINES: usize = 6;
const LINE_CHARACTERS: usize = 300;
/// Two quotes, one for each channel, must fit in a failure's message.
const QUOTE_CHARACTERS: usize = 900;

/// The first and the last few lines of a text, without blank lines and terminal escapes.
#[derive(Debug, Default)]
pub(crate) struct Prose {
    first: Vec<String>,
    last: VecDeque<String>,
}

impl Prose {
    /// The lines that explain a failure: those from the last line that starts with "error", if there is one.
    pub(crate) fn of_stderr(stderr: &str) -> Self {
        let lines: Vec<_> = plain_lines(stderr).collect();
        let opens_error = |line: &String| line.get(..5).is_some_and(|start| start.eq_ignore_ascii_case("error"));
        match lines.iter().rposition(opens_error) {
            Some(start) => lines.into_iter().skip(start).take(LAST_LINES).collect(),
            None => lines.into_iter().collect(),
        }
    }

    pub(crate) fn push(&mut self, text: &str) {
        for line in plain_lines(text) {
            if self.first.len() < FIRST_LINES {
                self.first.push(line);
                continue;
            }
            if self.last.len() == LAST_LINES {
                self.last.pop_front();
            }
            self.last.push_back(line);
        }
    }

    pub(crate) fn lines(&self) -> impl DoubleEndedIterator<Item = &str> {
        self.first.iter().chain(&self.last).map(String::as_str)
    }

    /// The lines for a message. If they are too long, each gets an equal share of the room.
    pub(crate) fn quote(&self) -> String {
        let fits = self.lines().map(str::len).sum::<usize>() <= QUOTE_CHARACTERS;
        let room = if fits { usize::MAX } else { QUOTE_CHARACTERS / self.lines().count() };
        self.lines().map(|line| cut(line, room)).collect::<Vec<_>>().join("\n")
    }

    /// The cause that the latest telling line names. Usage text names none, though its options may speak of keys.
    pub(crate) fn cause(&self) -> Option<FailureKind> {
        let lines: Vec<_> = self.lines().take_while(|line| !fold(line).starts_with("usage:")).collect();
        lines.into_iter().rev().filter(|line| !is_about_mcp(line)).find_map(cause_in)
    }
}

impl FromIterator<String> for Prose {
    fn from_iter<I: IntoIterator<Item = String>>(lines: I) -> Self {
        let mut prose = Self::default();
        lines.into_iter().for_each(|line| prose.push(&line));
        prose
    }
}

/// An agent's own work may be about quotas or authentication, so neither word is a cause by itself, and nor is anything in
/// a file's name or a test's report.
fn cause_in(line: &str) -> Option<FailureKind> {
    const OF_QUOTA: &[&str] =
        &["exceed", "exhaust", "insufficient", "limit", "no quota", "out of", "reached", "remaining", "spent", "used"];
    const OF_SIGN_IN: &[&str] = &["denied", "error", "expired", "fail", "invalid", "missing", "no ", "page", "require"];
    let text = fold(line);
    let is_a_file = |word: &&str| {
        let (_, extension) = word.split(':').next().unwrap_or(word).rsplit_once('.').unwrap_or_default();
        (1..=4).contains(&extension.len()) && extension.bytes().all(|byte| byte.is_ascii_alphabetic())
    };
    let is_a_test = |word: &str| ["test", "tests", "assert", "assertion", "assertionerror"].contains(&word);
    if text.split(|c: char| c.is_whitespace() || "_/:".contains(c)).any(is_a_test) {
        return None;
    }
    let mut text = Vec::from_iter(text.split(' ').filter(|word| !is_a_file(word))).join(" ");
    for (topic, troubles) in [("quota", OF_QUOTA), ("authentication", OF_SIGN_IN)] {
        if !troubles.iter().any(|trouble| text.contains(trouble)) {
            text = text.replace(topic, "");
        }
    }
    FailureKind::named_by(&text, None)
}

/// The error on a line, if the line reports one that would hold a run up. This is stricter than [`Prose::cause`],
/// because a run that is merely slow writes warnings and logs too.
pub(crate) fn blocking_error(line: &str) -> Option<Failure> {
    let text = fold(line);
    if text.starts_with("warn") || is_about_mcp(line) {
        return None;
    }
    let labeled = line.starts_with("ERROR ") || text.split(' ').take(2).any(|word| word.ends_with("error:"));
    let failed = text.contains("fail") || text.contains("error");
    let retried = text.contains("retrying") || text.contains("reconnecting");
    let named = cause_in(line).is_some();
    let blocks = labeled || retried && (failed || named) || failed && named || asks_for_sign_in(&text);
    blocks.then(|| Failure::classify(line, None)).or_else(|| Failure::from_notice(line))
}

/// An MCP server has sign-ins and sessions of its own, and the CLI goes on without it.
pub(crate) fn is_about_mcp(line: &str) -> bool {
    fold(line).contains("mcp")
}

/// The lines that are not blank or stack frames, trimmed, cut and without terminal escapes.
pub(crate) fn plain_lines(text: &str) -> impl DoubleEndedIterator<Item = String> {
    let lines = text.split(['\n', '\r']).filter(|line| !line.starts_with("    at "));
    lines.map(without_escapes).filter(|line| !line.is_empty())
}

fn without_escapes(line: &str) -> String {
    let line = cut(line.trim(), 4 * LINE_CHARACTERS);
    let mut parts = line.split("\u{1b}[");
    let mut plain = parts.next().unwrap_or_default().to_owned();
    // A control sequence ends with its first letter.
    plain.extend(parts.filter_map(|part| Some(part.split_once(|c: char| c.is_ascii_alphabetic())?.1)));
    cut(plain.trim(), LINE_CHARACTERS)
}
