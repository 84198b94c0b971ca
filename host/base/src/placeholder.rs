//! What a jail holds in place of a credential: the same shape, and nothing of the secret.

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use serde_json::{Map, Value};

/// The longest prefix that only names a kind of token, as `sk-ant-oat01-` does.
const LONGEST_PREFIX: usize = 13;

const NO_KEY: [&str; 10] =
    ["no", "not", "none", "empty", "unused", "placeholder", "anything", "local", "ollama", "studio"];

/// People give a server that wants no key a word such as `none` or `not-required`. Replacing that would spoil other text.
pub fn is_secret(value: &str) -> bool {
    let is_a_word = !value.contains(|c: char| c.is_ascii_digit() || c.is_ascii_uppercase());
    let says_so = || value.split(['-', '_', ' ']).any(|word| NO_KEY.contains(&word));
    if is_a_word { value.len() >= 12 && !says_so() } else { value.len() >= 8 }
}

fn random(length: usize) -> String {
    // These digits of a UUID are all random.
    let parts = std::iter::repeat_with(|| uuid::Uuid::new_v4().simple().to_string()[20..].to_owned());
    parts.take(length.div_ceil(12)).collect::<String>()[..length].into()
}

fn claims(token: &str) -> Option<Map<String, Value>> {
    let [_, claims, _] = token.split('.').collect::<Vec<_>>()[..] else { return None };
    serde_json::from_slice(&URL_SAFE_NO_PAD.decode(claims.trim_end_matches('=')).ok()?).ok()
}

/// When a JWT expires, in seconds since 1970.
pub fn expiry(token: &str) -> Option<i64> {
    claims(token)?.get("exp")?.as_i64()
}

/// A new placeholder. CLIs read a token's kind from its prefix, and their account from a JWT's claims, so those stay.
pub fn new(real: &str) -> String {
    if claims(real).is_some() {
        let (public, signature) = real.rsplit_once('.').unwrap_or_default();
        // A signature that is too short to be one gets longer, so that the placeholder is still new.
        return format!("{public}.{}", random(signature.len().max(8)));
    }
    let kept = match real.rfind(':').filter(|at| real[..*at].contains(';') && real.len() - at > 32) {
        // A list of fields, and then their signature.
        Some(at) => at + 1,
        None => {
            let is_plain = |byte: &u8| byte.is_ascii_lowercase() || byte.is_ascii_digit() || b"-_.".contains(byte);
            let start = real.bytes().take(LONGEST_PREFIX.min(real.len() / 3)).take_while(is_plain).count();
            real[..start].rfind(['-', '_', '.']).map_or(0, |at| at + 1)
        }
    };
    real[..kept].to_owned() + &random(real.len() - kept)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_shape_stays_and_the_secret_goes() {
        let secret = "Zm9vYmFyYmF6cXV4Zm9vYmFyYmF6cXV4Zm9vYmFy";
        for public in ["sk-ant-oat01-", "gho_", "", "e30.eyJleHAiOjF9.", "tid=1;proxy-ep=example.com;8kp=1:"] {
            let real = format!("{public}{secret}");
            let placeholder = new(&real);
            assert!(placeholder.starts_with(public) && placeholder.len() == real.len(), "{placeholder}");
            assert!(!placeholder.contains(&secret[..4]) && placeholder != new(&real), "{placeholder}");
        }
        assert!(is_secret("correct-horse-battery") && !is_secret("not-required") && !is_secret("dummy"));
        assert_eq!(expiry(&new("e30.eyJleHAiOjF9.e30")), Some(1));
    }
}
