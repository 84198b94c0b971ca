//! OpenSSH's `allowed_signers` format: principals, options, then a public key.

use jiff::tz::{Offset, TimeZone};
use jiff::{Timestamp, civil};
use ssh_key::PublicKey;
use wildmatch::WildMatch;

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
            _ if !matches_anyone(&self.principals) => Some("is listed for principals that match nobody".into()),
            (Some(list), ..) if !in_pattern_list(namespace, list) => Some(format!("is trusted only for `{list}`")),
            (_, Some(start), _) if now < start => Some(format!("is not valid until {start}")),
            (.., Some(end)) if now > end => Some(format!("expired at {end}")),
            _ => None,
        }
    }
}

/// Each entry, or what is wrong with its line. As in OpenSSH, such a line trusts nothing and the others still count.
pub fn parse(text: &str) -> impl Iterator<Item = Result<Signer, String>> {
    let entries = text.lines().map(str::trim).zip(1..).filter(|(line, _)| !line.is_empty() && !line.starts_with('#'));
    entries.map(|(line, number)| entry(line).map_err(|problem| format!("line {number}: {problem}")))
}

fn entry(line: &str) -> Result<Signer, String> {
    let fields = Vec::from_iter(split_unquoted(line, |c| c == ' ' || c == '\t').filter(|field| !field.is_empty()));
    let key_at = |at: usize| PublicKey::from_openssh(&fields.get(at..at + 2)?.join(" ")).ok();
    let (options, key) = match key_at(1) {
        Some(key) => ("", key),
        None => key_at(2)
            .map(|key| (fields[1], key))
            .ok_or("expected a name, then options if any, then a public key of a known type")?,
    };
    if options.ends_with(',') {
        return Err("the options end with a comma".into());
    }
    let principals = fields[0].replace('"', "");
    let mut signer =
        Signer { principals, key, namespaces: None, valid_after: None, valid_before: None, authority: false };
    for option in split_unquoted(options, |c| c == ',').filter(|option| !option.is_empty()) {
        let name = option.split('=').next().unwrap_or(option);
        let value = || quoted(&option[name.len()..]).ok_or_else(|| format!("write the option as {name}=\"VALUE\""));
        let repeated = match name.to_ascii_lowercase().as_str() {
            "namespaces" => signer.namespaces.replace(value()?).is_some(),
            "valid-after" => signer.valid_after.replace(time(&value()?)?).is_some(),
            "valid-before" => signer.valid_before.replace(time(&value()?)?).is_some(),
            "cert-authority" if name == option => {
                signer.authority = true;
                false
            }
            _ => return Err(format!("unknown option `{name}`")),
        };
        if repeated {
            return Err(format!("the option `{name}` is given twice"));
        }
    }
    Ok(signer)
}

fn split_unquoted(text: &str, separates: impl Fn(char) -> bool) -> impl Iterator<Item = &str> {
    let (mut quoted, mut before) = (false, ' ');
    text.split(move |c| {
        quoted ^= c == '"' && before != '\\';
        before = c;
        !quoted && separates(c)
    })
}

/// The value in `="VALUE"`.
fn quoted(text: &str) -> Option<String> {
    let inner = text.strip_prefix("=\"")?.strip_suffix('"')?;
    (!inner.replace("\\\"", "").contains('"')).then(|| inner.replace("\\\"", "\""))
}

/// `YYYYMMDD[HHMM[SS]]`, in local standard time unless `Z` or `UTC` follows.
fn time(text: &str) -> Result<Timestamp, String> {
    let upper = text.to_ascii_uppercase();
    let utc = upper.strip_suffix('Z').or(upper.strip_suffix("UTC"));
    let digits = utc.unwrap_or(text);
    let well_formed = matches!(digits.len(), 8 | 12 | 14) && digits.bytes().all(|c| c.is_ascii_digit());
    let parsed = civil::DateTime::strptime("%Y%m%d%H%M%S", format!("{digits:0<14}")).ok().filter(|_| well_formed);
    let at = |time: civil::DateTime| {
        let offset = if utc.is_some() { Offset::UTC } else { standard_offset(time) };
        // Only the last day of the year 9999 is out of range.
        offset.to_timestamp(time).unwrap_or(Timestamp::MAX)
    };
    let parsed = parsed.map(at).filter(|at| *at > Timestamp::UNIX_EPOCH);
    parsed.ok_or_else(|| format!("`{text}` is not a time after 1970 of the form YYYYMMDD[HHMM[SS]][Z]"))
}

/// `ssh-keygen` reads a local time without daylight saving, whatever the season.
fn standard_offset(time: civil::DateTime) -> Offset {
    let zone = TimeZone::system();
    let near = zone.to_timestamp(time).unwrap_or(Timestamp::MAX);
    let then = zone.to_offset_info(near);
    let standard = zone.preceding(near).take(2).find(|change| !change.dst().is_dst()).filter(|_| then.dst().is_dst());
    standard.map_or(then.offset(), |change| change.offset())
}

fn in_pattern_list(name: &str, list: &str) -> bool {
    let hit = |pattern: &str| WildMatch::new(pattern).matches(name);
    list.split(',').any(|pattern| !pattern.starts_with('!') && hit(pattern))
        && !list.split(',').any(|pattern| pattern.strip_prefix('!').is_some_and(hit))
}

/// A signature names no signer, so an entry counts if `ssh-keygen` would accept it for some identity. For each pattern
/// this tries a name with an unlikely letter for each wildcard.
fn matches_anyone(principals: &str) -> bool {
    let mut names = principals.split(',').map(|pattern| pattern.replace(['*', '?'], "\u{1}"));
    names.any(|name| !name.is_empty() && in_pattern_list(&name, principals))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn objection(options: &str) -> Result<Option<String>, String> {
        let key = PublicKey::from(ssh_key::public::Ed25519PublicKey([7; 32])).to_openssh().unwrap();
        let signer = parse(&format!("# keys\r\n\r\n\"a b\"\t{options}  {key} a comment\r\n")).next().unwrap()?;
        assert_eq!(signer.principals, "a b");
        Ok(signer.objection("bridge-adapter", "2030-06-01T00:00:00Z".parse().unwrap()))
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
