//! OpenSSH's `allowed_signers` format: principals, options, then a public key.

use jiff::tz::TimeZone;
use jiff::{Timestamp, civil};
use ssh_key::PublicKey;

#[derive(Debug)]
pub struct Signer {
    pub principals: String,
    pub key: PublicKey,
    namespaces: Option<String>,
    valid_after: Option<Timestamp>,
    valid_before: Option<Timestamp>,
    /// Whether the key is a certificate authority. Certificates are not supported, so such a key covers no signature.
    authority: bool,
}

impl Signer {
    /// Why this entry does not cover a signature in `namespace` at `now`, if it does not.
    pub fn objection(&self, namespace: &str, now: Timestamp) -> Option<String> {
        match (&self.namespaces, self.valid_after, self.valid_before) {
            _ if self.authority => Some("is listed only as a certificate authority".into()),
            (Some(list), ..) if !in_pattern_list(namespace, list) => Some(format!("is trusted only for `{list}`")),
            (_, Some(start), _) if now < start => Some(format!("is not valid until {start}")),
            (.., Some(end)) if now > end => Some(format!("expired at {end}")),
            _ => None,
        }
    }
}

/// A line that cannot be understood is an error: skipping an option would widen the trust.
pub fn parse(text: &str) -> Result<Vec<Signer>, String> {
    let entries = text.lines().map(str::trim).zip(1..).filter(|(line, _)| !line.is_empty() && !line.starts_with('#'));
    entries.map(|(line, number)| entry(line).map_err(|problem| format!("line {number}: {problem}"))).collect()
}

fn entry(line: &str) -> Result<Signer, String> {
    let fields = split_unquoted(line, char::is_whitespace);
    let key_at = |at: usize| PublicKey::from_openssh(&fields.get(at..at + 2)?.join(" ")).ok();
    let (options, key) = match key_at(1) {
        Some(key) => ("", key),
        None => {
            key_at(2).map(|key| (fields[1], key)).ok_or("expected a name, then options if any, then a public key")?
        }
    };
    let principals = fields[0].trim_matches('"').to_owned();
    let mut signer =
        Signer { principals, key, namespaces: None, valid_after: None, valid_before: None, authority: false };
    for option in split_unquoted(options, |c| c == ',') {
        let (name, value) = option.split_once('=').unwrap_or((option, ""));
        let value = value.trim_matches('"');
        match name.to_ascii_lowercase().as_str() {
            "namespaces" => signer.namespaces = Some(value.into()),
            "valid-after" => signer.valid_after = Some(time(value)?),
            "valid-before" => signer.valid_before = Some(time(value)?),
            "cert-authority" => signer.authority = true,
            _ => return Err(format!("unknown option `{name}`")),
        }
    }
    Ok(signer)
}

fn split_unquoted(text: &str, separates: impl Fn(char) -> bool) -> Vec<&str> {
    let mut quoted = false;
    let parts = text.split(|c| {
        quoted ^= c == '"';
        !quoted && separates(c)
    });
    parts.filter(|part| !part.is_empty()).collect()
}

/// `YYYYMMDD[HHMM[SS]]`, in local time unless `Z` follows.
fn time(text: &str) -> Result<Timestamp, String> {
    let utc = text.strip_suffix(['Z', 'z']);
    let (digits, zone) = utc.map_or_else(|| (text, TimeZone::system()), |digits| (digits, TimeZone::UTC));
    let parsed =
        civil::DateTime::strptime("%Y%m%d%H%M%S", format!("{digits:0<14}")).and_then(|at| zone.to_timestamp(at));
    let parsed = parsed.ok().filter(|_| matches!(digits.len(), 8 | 12 | 14));
    parsed.ok_or_else(|| format!("`{text}` is not a time of the form YYYYMMDD[HHMM[SS]][Z]"))
}

fn in_pattern_list(name: &str, list: &str) -> bool {
    let hit = |pattern: &str| wildmatch::WildMatch::new(pattern).matches(name);
    list.split(',').any(|pattern| !pattern.starts_with('!') && hit(pattern))
        && !list.split(',').any(|pattern| pattern.strip_prefix('!').is_some_and(hit))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn objection(options: &str) -> Result<Option<String>, String> {
        let key = PublicKey::from(ssh_key::public::Ed25519PublicKey([7; 32])).to_openssh().unwrap();
        let signers = parse(&format!("# keys\r\n\r\n\"a b\"\t{options}  {key} a comment\r\n"))?;
        assert_eq!(signers[0].principals, "a b");
        Ok(signers[0].objection("bridge-adapter", "2030-06-01T00:00:00Z".parse().unwrap()))
    }

    #[test]
    fn options_limit_a_key() {
        for fine in ["", r#"namespaces="git,bridge-*""#, r#"valid-after="20300101",valid-before="203007010000Z""#] {
            assert_eq!(objection(fine), Ok(None), "{fine}");
        }
        for (options, reason) in [
            (r#"namespaces="git""#, "only for `git`"),
            (r#"namespaces="*,!bridge-adapter""#, "only for"),
            (r#"valid-after="20310101Z""#, "not valid until 2031"),
            (r#"valid-before="20290101Z""#, "expired at 2029"),
            ("cert-authority", "authority"),
        ] {
            assert!(objection(options).unwrap().unwrap().contains(reason), "{options}");
        }
    }

    #[test]
    fn what_cannot_be_understood_names_its_line() {
        assert_eq!(objection("no-such"), Err("line 3: unknown option `no-such`".into()));
        assert!(objection(r#"valid-before="2029""#).unwrap_err().starts_with("line 3: `2029` is not a time"));
    }
}
