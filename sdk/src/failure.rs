//! Failures, and the one classifier of providers' errors.

use crate::{Failure, cut};

const MESSAGE_CHARACTERS: usize = 2000;
const NOTICE_CHARACTERS: usize = 400;

/// These outweigh any status, since providers send 400, 401, 403 and 429 for an empty account.
const NO_CREDIT: &[&str] = &[
    "balance is too low",
    "balance exhausted",
    "insufficient balance",
    "insufficient account funds",
    "insufficient credit",
    "insufficient funds",
    "more credits",
    "no payment method",
    "out of credits",
    "out of extra usage",
    "out of usage",
    "payment required",
    "used all available credits",
];
const QUOTA: &[&str] = &[
    "quota",
    "resource_exhausted",
    "usage limit",
    "usage_limit",
    "usagelimit",
    "exhausted your capacity",
    "billing_error",
    "premium request allowance",
    "spend limit",
    "spending limit",
    "5-hour limit",
    "daily limit",
    "weekly limit",
    "monthly limit",
    "session limit reached",
    "you've hit your limit",
    "you've hit your session limit",
];
/// These hold a fragment of [`QUOTA`], and mean something else.
const NOT_QUOTA: &[&str] = &["disk quota", "not your usage limit", "quota project"];
const RATE_LIMIT: &[&str] = &["rate limit", "rate_limit", "rate-limit", "too many requests", "limiting requests"];
const AUTH: &[&str] = &[
    "unauthorized",
    "unauthenticated",
    "authentication",
    "failed to authenticate",
    "invalid api key",
    "invalid_api_key",
    "invalid x-api-key",
    "incorrect api key",
    "api key not valid",
    "api key is missing",
    "api key is invalid",
    "missing api key",
    "no api key",
    "bad credentials",
    "invalid credentials",
    "no credentials",
    "default credentials",
    "invalid_grant",
    "refresh token",
    "token expired",
    "token has expired",
    "token revoked",
    "token has been revoked",
];
/// These ask a person to sign in. "log in" and "sign in" are compared as "login" and "signin".
const SIGN_IN: &[&str] = &[
    "not logged in",
    "not signed in",
    "not authenticated",
    "authentication required",
    "please authenticate",
    "please login",
    "please signin",
    "must login",
    "must signin",
    "must be logged in",
    "need to login",
    "need to signin",
    "login again",
    "signin again",
    "login required",
    "signin required",
    "login first",
    "signin first",
    "login to continue",
    "signin to continue",
    "run /login",
    "login method",
    "set an auth method",
    "login/device",
    "waiting for auth",
];
/// These ask a person to sign in only beside one of [`DIRECTIONS`].
const SIGN_IN_TOPICS: &[&str] = &[
    " login`",
    " login'",
    " login\"",
    "login with ",
    "signin with ",
    "to login",
    "to signin",
    "to authenticate",
    "to authorize",
    "authorization code",
    "device code",
    "authentication page",
];
const DIRECTIONS: &[&str] = &["browser", "enter ", "http", "open ", "please", "press ", "run ", "use /", "visit"];
/// The sentences with which CLIs and providers decline a request in the place of an answer.
const NOTICES: &[(FailureKind, &[&str])] = &[
    (
        FailureKind::Quota,
        &[
            "claude ai usage limit reached",
            "credit balance is too low",
            "quota exceeded",
            "upgrade your plan to continue",
            "you have exceeded your monthly quota",
            "you have hit your usage limit",
            "you have no quota",
            "you're out of extra usage",
            "you're out of usage credits",
            "you've hit your limit",
            "you've hit your session limit",
            "you've hit your usage limit",
            "you've hit your weekly limit",
        ],
    ),
    (
        FailureKind::Auth,
        &[
            "authentication required",
            "invalid api key",
            "not logged in",
            "not signed in",
            "please login",
            "please login first",
            "please login to continue",
            "please run /login",
            "please signin",
            "please signin to continue",
            "you are not logged in",
            "you are not signed in",
        ],
    ),
];
/// The words with which a notice goes on after its first sentence.
const ADVICE: &[&str] =
    &["add more", "open", "please", "request id", "resets", "run", "to continue", "try", "upgrade", "visit"];
const UNKNOWN_SESSION: &[&str] = &[
    "session not found",
    "session does not exist",
    "conversation not found",
    "thread not found",
    "no such session",
    "unknown session",
    "invalid session id",
    "no session found",
    "no saved session",
    "no conversation found",
    "no rollout found",
    "no previous sessions",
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
    /// `auth`, `quota` or `rate_limit`, if an error's text or HTTP status names one of them.
    pub(crate) fn named_by(message: &str, status: Option<u64>) -> Option<Self> {
        let text = fold(message);
        let holds = |fragments: &[&str]| fragments.iter().any(|part| text.contains(part));
        // Providers send 429 for a spent quota too. 403 is ignored, because a proxy sends it for a refused host.
        match status.filter(|status| (400..600).contains(status)).or_else(|| status_in(&text)) {
            _ if holds(NO_CREDIT) => Some(Self::Quota),
            Some(401) => Some(Self::Auth),
            Some(402) => Some(Self::Quota),
            _ if holds(QUOTA) && !holds(NOT_QUOTA) => Some(Self::Quota),
            Some(429) => Some(Self::RateLimit),
            _ if holds(RATE_LIMIT) => Some(Self::RateLimit),
            _ if text.contains("proxy authentication") => None,
            _ => (holds(AUTH) || asks_for_sign_in(&text)).then_some(Self::Auth),
        }
    }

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
        Self::new(FailureKind::named_by(message, status).unwrap_or(FailureKind::CliFailed), message)
    }

    /// The failure, if `answer` is nothing but a known notice that the quota is spent or that nobody is signed in.
    /// Unlike [`classify`](Self::classify), this can be given an ordinary answer.
    pub fn from_notice(answer: &str) -> Option<Self> {
        let text = fold(Some(answer.trim()).filter(|text| text.len() <= NOTICE_CHARACTERS)?);
        let text = text.strip_prefix("error: ").unwrap_or(&text);
        let text = text.strip_prefix("402 ").unwrap_or(text);
        let ends_as_notice = |rest: &str| {
            let words = rest.trim_start_matches(|c: char| !c.is_alphabetic());
            let new_sentence = !rest.trim_start_matches(' ').starts_with(char::is_alphanumeric);
            words.is_empty() || new_sentence && ADVICE.iter().any(|advice| words.starts_with(advice))
        };
        let is_notice = |sentence: &&str| text.strip_prefix(sentence).is_some_and(ends_as_notice);
        let (kind, _) = NOTICES.iter().find(|(_, sentences)| sentences.iter().any(is_notice))?;
        Some(Self::new(*kind, answer))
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

/// The start of `text`, spelled as the lists of fragments are.
pub(crate) fn fold(text: &str) -> String {
    let text = cut(text, MESSAGE_CHARACTERS).to_ascii_lowercase().replace('’', "'");
    let text = text.strip_prefix("log in").map_or_else(|| text.clone(), |rest| format!("login{rest}"));
    text.replace(" log in", " login").replace("sign in", "signin").replace("sign-in", "signin")
}

/// `text` must have been folded.
pub(crate) fn asks_for_sign_in(text: &str) -> bool {
    let holds = |fragments: &[&str]| fragments.iter().any(|part| text.contains(part));
    holds(SIGN_IN) || holds(SIGN_IN_TOPICS) && holds(DIRECTIONS)
}

/// Whether a line says that the session `id` is unknown. The id may stand in the middle of the phrase.
pub(crate) fn names_unknown_session(line: &str, id: &str) -> bool {
    let (text, id) = (fold(line), fold(id));
    let words = text.split_whitespace().map(|word| word.trim_matches(|c: char| !c.is_alphanumeric()));
    let text = words.filter(|word| *word != id && *word != "was").collect::<Vec<_>>().join(" ");
    UNKNOWN_SESSION.iter().any(|phrase| text.contains(phrase))
}
