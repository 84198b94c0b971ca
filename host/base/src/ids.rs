//! Ids, parsed once at the edge. They become path parts and arguments, so their form is strict.

use crate::failure::{Failure, invalid};
use crate::text;
use serde::{Deserialize, Serialize};
use std::fmt;
use std::str::FromStr;

#[derive(Debug, thiserror::Error)]
#[error("`{given}` is not a {what}; {form}.")]
pub struct BadId {
    given: String,
    what: &'static str,
    form: &'static str,
}

impl From<BadId> for Failure {
    fn from(error: BadId) -> Self {
        invalid(error)
    }
}

macro_rules! id {
    ($(#[$doc:meta])* $name:ident, $what:literal, $form:literal, $fits:expr) => {
        $(#[$doc])*
        #[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
        #[serde(try_from = "String")]
        pub struct $name(String);

        impl $name {
            pub fn as_str(&self) -> &str {
                &self.0
            }
        }

        impl FromStr for $name {
            type Err = BadId;

            fn from_str(id: &str) -> Result<Self, BadId> {
                let fits: fn(&str) -> bool = $fits;
                let wrong = || BadId { given: text::one_line(id, 60), what: $what, form: $form };
                fits(id).then(|| Self(id.into())).ok_or_else(wrong)
            }
        }

        impl TryFrom<String> for $name {
            type Error = BadId;

            fn try_from(id: String) -> Result<Self, BadId> {
                id.parse()
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.pad(&self.0)
            }
        }
    };
}

id!(RunId, "run id", "one looks like 20260101T120000Z-1a2b3c4d", |id| has_shape(id, "########T######Z-xxxxxxxx"));
id!(GoalId, "goal id", "one looks like goal-1a2b3c4d5e", |id| has_shape(id, "goal-xxxxxxxxxx"));
id!(
    /// A CLI's own name for a conversation.
    SessionId,
    "session id",
    "give the one from an earlier result, which has only letters, digits and _ . : -",
    |id| id.len() <= 200
        && id.starts_with(|c: char| c.is_ascii_alphanumeric())
        && id.chars().all(|c| c.is_ascii_alphanumeric() || "_.:-".contains(c))
        && !id.contains("..")
);

/// In `shape`, `#` is a digit and `x` a hex digit.
fn has_shape(id: &str, shape: &str) -> bool {
    id.len() == shape.len()
        && id.bytes().zip(shape.bytes()).all(|(found, wanted)| match wanted {
            b'#' => found.is_ascii_digit(),
            b'x' => matches!(found, b'0'..=b'9' | b'a'..=b'f'),
            _ => found == wanted,
        })
}

fn random_hex(digits: usize) -> String {
    uuid::Uuid::new_v4().simple().to_string()[..digits].into()
}

impl RunId {
    pub fn fresh() -> Self {
        Self(format!("{}-{}", jiff::Timestamp::now().strftime("%Y%m%dT%H%M%SZ"), random_hex(8)))
    }

    /// The UTC day on which it was made, as YYYYMMDD.
    pub fn day(&self) -> &str {
        &self.0[..8]
    }

    /// The random part, for names that must be short.
    pub fn short(&self) -> &str {
        &self.0[self.0.len() - 8..]
    }
}

impl GoalId {
    pub fn fresh() -> Self {
        Self(format!("goal-{}", random_hex(10)))
    }
}

impl SessionId {
    pub fn fresh() -> Self {
        Self(uuid::Uuid::new_v4().to_string())
    }

    /// CLIs take a UUID in either case and report it in lower case.
    pub fn same_as(&self, other: &Self) -> bool {
        self.0.eq_ignore_ascii_case(&other.0)
    }
}
