//! Failures, and the one classifier of providers' errors.

use crate::{Ending, Failure, cut};

const MESSAGE_CHARACTERS: usize = 2000;

const QUOTA: &[&str] = &[
    "quota",
    "resource_exhausted",
    "usage limit",
    "usage_limit",
    "exhausted your capacity",
    "balance is too low",
    "insufficient balance",
    "insufficient credits",
    "out of credits",
];
const RATE_LIMIT: &[&str] = &["rate limit", "rate_limit", "rate-limit", "too many requests"];
const AUTH: &[&str] = &[
    "unauthorized",
    "unauthenticated",
    "authentication",
    "invalid api key",
    "invalid_api_key",
    "incorrect api key",
    "api key not valid",
    "no api key",
    "invalid_grant",
    "refresh token",
    "token expired",
    "token has expired",
    "not logged in",
    "not signed in",
    "please sign in",
    "sign in again",
    "log in again",
];

/// Why a run failed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum FailureKind {
    /// The CLI is signed out, or its key was refused.
    Auth,
    /// The account's allowance or credit is used up.
    Quota,
    /// The provider asks for fewer requests.
    RateLimit,
    /// The run took too long.
    Timeout,
    /// The CLI does not know the session to resume.
    SessionNotFound,
    /// The CLI denied a tool, and the agent gave no answer.
    Denied,
    /// The output was garbled or cut off.
    BadOutput,
    /// The request cannot be run as it stands.
    InvalidInput,
    /// Anything else.
    CliFailed,
}

impl FailureKind {
    /// The name in the contract and in results.
    pub fn name(self) -> &'static str {
        match self {
            Self::Auth => "auth",
            Self::Quota => "quota",
            Self::RateLimit => "rate_limit",
            Self::Timeout => "timeout",
            Self::SessionNotFound => "session_not_found",
            Self::Denied => "denied",
            Self::BadOutput => "bad_output",
            Self::InvalidInput => "invalid_input",
            Self::CliFailed => "cli_failed",
        }
    }
}

impl Failure {
    /// A failure of a known kind. A long message is cut.
    pub fn new(kind: FailureKind, message: &str) -> Self {
        let message = match message.trim() {
            "" => "The CLI reported an error without a reason.".to_owned(),
            message => cut(message, MESSAGE_CHARACTERS),
        };
        let kind = kind.name().to_owned();
        Self { kind, message }
    }

    /// Reads an error's text and its HTTP status, if known, as `auth`, `quota` or `rate_limit`,
    /// and else as `cli_failed`. Give it errors only: an ordinary answer can mention quotas too.
    pub fn classify(message: &str, status: Option<u64>) -> Self {
        let text = cut(message, MESSAGE_CHARACTERS).to_ascii_lowercase();
        let holds = |fragments: &[&str]| fragments.iter().any(|part| text.contains(part));
        // Providers send 429 for a spent quota too. 403 is ignored, because a proxy sends it for a refused host.
        let kind = match status.or_else(|| status_in(&text)) {
            Some(401) => FailureKind::Auth,
            Some(402) => FailureKind::Quota,
            _ if holds(QUOTA) && !text.contains("disk quota") => FailureKind::Quota,
            Some(429) => FailureKind::RateLimit,
            _ if holds(RATE_LIMIT) => FailureKind::RateLimit,
            _ if holds(AUTH) && !text.contains("proxy authentication") => FailureKind::Auth,
            _ => FailureKind::CliFailed,
        };
        Self::new(kind, message)
    }

    /// Whether the failure is of this kind.
    pub fn is(&self, kind: FailureKind) -> bool {
        self.kind == kind.name()
    }

    /// The provider's health status that this failure implies, if any.
    pub(crate) fn health(&self) -> Option<&'static str> {
        [
            (FailureKind::Auth, "auth_unavailable"),
            (FailureKind::Quota, "quota_exhausted"),
            (FailureKind::RateLimit, "rate_limited"),
        ]
        .into_iter()
        .find_map(|(kind, status)| self.is(kind).then_some(status))
    }
}

/// A number counts as a status only at the start or after a word that announces one, so that a
/// line number in a stack trace does not.
fn status_in(text: &str) -> Option<u64> {
    let words = text.split(|c: char| !c.is_ascii_alphanumeric());
    let mut announced = true;
    for word in words.filter(|word| !word.is_empty()) {
        if announced && let Ok(status @ 400..=599) = word.parse() {
            return Some(status);
        }
        announced = matches!(word, "status" | "http" | "code" | "error");
    }
    None
}

impl Ending {
    /// Whether the host stopped a CLI that lingered after `done` or `done_after`.
    pub fn stopped_when_done(&self) -> bool {
        self.stopped.as_deref() == Some("done")
    }

    /// The failure that the exit status implies, if any. The end of stderr supplies its reason.
    pub(crate) fn failure(&self) -> Option<Failure> {
        let how = match (self.stopped.as_deref(), self.exit_code, self.signal) {
            (Some("done"), ..) | (None, Some(0), _) => return None,
            (Some("timeout"), ..) => {
                return Some(Failure::new(FailureKind::Timeout, "The run timed out."));
            }
            (Some(reason), ..) => format!("was stopped ({reason})"),
            (None, Some(code), _) => format!("exited with code {code}"),
            (None, None, Some(signal)) => format!("was ended by signal {signal}"),
            (None, None, None) => "ended without an exit code".to_owned(),
        };
        let reason = self.reason();
        Some(match Failure::classify(&reason, None) {
            known if !known.is(FailureKind::CliFailed) => known,
            _ => self.explain(FailureKind::CliFailed, &format!("The CLI {how}")),
        })
    }

    pub(crate) fn explain(&self, kind: FailureKind, what: &str) -> Failure {
        match self.reason().as_str() {
            "" => Failure::new(kind, &format!("{what}.")),
            reason => Failure::new(kind, &format!("{what}: {reason}")),
        }
    }

    /// A few lines of stderr, from the last line that starts with "error". Without such a line, the last lines.
    fn reason(&self) -> String {
        const LINES: usize = 6;
        let lines = self.stderr.lines().map(str::trim);
        let lines: Vec<_> = lines.filter(|line| !line.is_empty()).collect();
        let opens_error = |line: &&str| line.get(..5).is_some_and(|s| s.eq_ignore_ascii_case("error"));
        let start = lines.iter().rposition(opens_error);
        let start = start.unwrap_or(lines.len().saturating_sub(LINES));
        let shown = lines.iter().skip(start).take(LINES);
        let shown: Vec<_> = shown.map(|line| cut(line, 300)).collect();
        shown.join("\n")
    }
}
