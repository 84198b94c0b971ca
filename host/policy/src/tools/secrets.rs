//! Rewrites a tool's settings without what could be a credential. Comments go too, since an old token often stays in one.

use crate::git_config;
use quick_xml::events::{BytesStart, BytesText, Event};
use serde_json::Value;

#[derive(Clone, Copy)]
pub enum Format {
    /// A setting on each line, as in `.npmrc` and `pip.conf`.
    Lines,
    /// The same, of which only addresses, switches and the keys that start in one of these ways are kept.
    Only(&'static [&'static str]),
    Json,
    Toml,
    Yaml,
    Xml,
    /// Signing is switched off, unless `signs` says that the run can reach an agent that holds the key.
    Git {
        signs: bool,
    },
}

#[rustfmt::skip]
const IN_SECRET_NAMES: &[&str] = &[
    "token", "secret", "passw", "passphrase", "pwd", "credential", "apikey", "api_key", "api-key", "cookie", "header",
    "username", "authent", "authoriz", "authident", "privatekey", "bearer", "http-basic", "oauth",
];
const ENDS_OF_SECRET_NAMES: &[&str] = &["key", "pass", "auth", "otp", "login", "_pat"];
const IN_SECRET_VALUES: &[&str] =
    &["token=", "password=", "secret=", "key=", "sig=", "authorization", "bearer ", "private key"];
/// Maven keeps its credentials in the first. The jail has a proxy of its own.
#[rustfmt::skip]
const LEFT_OUT: &[&str] = &[
    "servers", "proxies", "proxy", "https-proxy", "http-proxy", "http_proxy", "https_proxy", "httpproxy", "httpsproxy",
    "proxy_servers", "always-auth", "npmalwaysauth",
];

fn is_secret_name(name: &str) -> bool {
    let name = name.trim().trim_matches(['"', '\'', ':']).to_ascii_lowercase();
    // bundler keeps a host's credentials under the host's name, with `__` for each dot.
    let is_bundlers = name.starts_with("bundle_")
        && name.contains("__")
        && !["bundle_mirror__", "bundle_build__"].iter().any(|it| name.starts_with(it));
    is_bundlers
        || LEFT_OUT.contains(&name.as_str())
        || IN_SECRET_NAMES.iter().any(|word| name.contains(word))
        || ENDS_OF_SECRET_NAMES.iter().any(|word| name.ends_with(word))
}

/// A long run of letters and digits. A path may hold a digest, as in Nix's store.
fn is_opaque(word: &str) -> bool {
    let looks_random = |run: &str| {
        run.len() >= 24 && run.bytes().filter(u8::is_ascii_digit).count() >= 2 && run.contains(char::is_alphabetic)
    };
    let is_path = word.trim_start_matches(['!', '"', '\'']).starts_with(['/', '~']);
    !is_path && word.split(|c: char| !c.is_ascii_alphanumeric() && c != '_').any(looks_random)
}

/// Drops the user and password of each URL in a word. A bare user stays before an ssh host, where it is no secret.
fn without_user(word: &str) -> String {
    let Some((scheme, rest)) = word.split_once("://") else { return word.into() };
    let authority = rest.split('/').next().unwrap_or(rest);
    // A password that holds a slash makes the part before it look like a host with a port that is no number.
    let is_cut = !authority.contains('@')
        && authority.rsplit_once(':').is_some_and(|(_, port)| !port.starts_with(|c: char| c.is_ascii_digit()));
    let at = if is_cut { rest.find('@') } else { authority.rfind('@') };
    let at = at.filter(|at| !scheme.ends_with("ssh") || rest[..*at].contains(':'));
    let rest = at.map_or(rest, |at| &rest[at + 1..]);
    let (own, next) = rest.split_at(rest.find("://").unwrap_or(rest.len()));
    format!("{scheme}://{own}{}", without_user(next))
}

/// None if the value has to go as a whole.
pub fn clean_value(value: &str) -> Option<String> {
    let clean: String = value.split_inclusive(char::is_whitespace).map(without_user).collect();
    let lower = clean.to_ascii_lowercase();
    (!IN_SECRET_VALUES.iter().any(|word| lower.contains(word)) && !clean.split([' ', '=', '\n']).any(is_opaque))
        .then_some(clean)
}

/// Sees each setting's name and value first, and can decide whether it is kept.
pub type Judge<'a> = &'a dyn Fn(&str, &str) -> Option<bool>;

/// The variable that a value stands for, as `${NPM_TOKEN}` does.
pub fn variable_in(value: &str) -> Option<&str> {
    value.trim().trim_matches('"').strip_prefix("${")?.strip_suffix('}')
}

/// None if the text does not parse.
pub fn without_secrets(text: &str, format: Format, judge: Judge<'_>) -> Option<String> {
    let filter = Filter { judge };
    match format {
        Format::Lines => Some(filter.lines(text, &[""])),
        Format::Only(starts) => Some(filter.lines(text, starts)),
        Format::Json => Some(filter.tree("", serde_json::from_str(text).ok()?)?.to_string()),
        Format::Toml => toml::to_string(&filter.tree("", toml::from_str(text).ok()?)?).ok(),
        // One line for each key is YAML that bundler's own reader understands too.
        Format::Yaml => match filter.tree("", bridge_base::yaml::parse(text).ok()?) {
            Some(Value::Object(table)) => {
                Some(table.iter().map(|(key, value)| format!("{}: {value}\n", yaml_key(key))).collect())
            }
            _ => Some(String::new()),
        },
        Format::Xml => filter.xml(text),
        Format::Git { signs } => git_config::rewritten(text.as_bytes(), |key, value| {
            let name = key.rsplit('.').next().unwrap_or(key);
            match name {
                "gpgsign" | "forcesignannotated" | "signingkey" => signs.then(|| value.into()),
                _ if key.starts_with("credential.") || key == "remote.*.proxy" => None,
                _ if key.starts_with("alias.") => clean_value(value),
                _ => filter.setting(name, value),
            }
        }),
    }
}

fn yaml_key(key: &str) -> String {
    if key.contains(|c: char| c.is_whitespace() || "#@\"'*&!".contains(c)) {
        Value::from(key).to_string()
    } else {
        key.into()
    }
}

struct Filter<'a> {
    judge: Judge<'a>,
}

impl Filter<'_> {
    fn setting(&self, name: &str, value: &str) -> Option<String> {
        match (self.judge)(name, value) {
            Some(keep) => keep.then(|| value.into()),
            None => clean_value(value).filter(|_| !is_secret_name(name)),
        }
    }

    fn tree(&self, name: &str, value: Value) -> Option<Value> {
        match value {
            Value::String(text) => self.setting(name, &text).map(Into::into),
            Value::Bool(_) if !is_secret_name(name) => Some(value),
            _ if is_secret_name(name) => None,
            Value::Array(items) => Some(items.into_iter().filter_map(|item| self.tree("", item)).collect()),
            Value::Object(table) => Some(
                table
                    .into_iter()
                    .filter_map(|(key, inner)| Some((clean_value(&key)?, self.tree(&key, inner)?)))
                    .collect(),
            ),
            other => Some(other),
        }
    }

    /// A setting goes on after a backslash, and in lines that are indented further.
    fn lines(&self, text: &str, starts: &[&str]) -> String {
        let (mut kept, mut dropped, mut goes_on) = (String::new(), None, false);
        for line in text.split(['\n', '\r']).filter(|line| !line.trim().is_empty()) {
            let (setting, indent) = (line.trim(), line.len() - line.trim_start().len());
            let continues = std::mem::replace(&mut goes_on, setting.ends_with('\\'));
            if setting.starts_with(['#', ';', '!']) || dropped.is_some_and(|at| continues || indent > at) {
                continue;
            }
            let end = setting.find(|c: char| c == '=' || c.is_whitespace()).unwrap_or(setting.len());
            let (name, value) = setting.split_at(end);
            let value = value.trim_start_matches(|c: char| c == '=' || c.is_whitespace());
            let value = [" #", " ;"].iter().fold(value, |value, mark| value.split(mark).next().unwrap_or(value));
            let between = &setting
                [end..setting.len() - setting[end..].trim_start_matches(|c: char| c == '=' || c.is_whitespace()).len()];
            let is_plain = value.starts_with("http") && value.contains("://") || ["true", "false"].contains(&value);
            let wanted = continues || is_plain || starts.iter().any(|start| name.starts_with(start));
            let clean = clean_value(name).filter(|_| wanted).zip(self.setting(name, value));
            dropped = clean.is_none().then_some(indent);
            kept.extend(clean.map(|(name, value)| format!("{}{name}{between}{value}\n", &line[..indent])));
        }
        kept
    }

    fn xml(&self, text: &str) -> Option<String> {
        let (mut reader, mut writer) = (quick_xml::Reader::from_str(text), quick_xml::Writer::new(Vec::new()));
        // An element's text comes in pieces, and is judged whole.
        let mut content = String::new();
        loop {
            let event = reader.read_event().ok()?;
            match &event {
                Event::Text(piece) => content += &piece.decode().ok()?,
                Event::CData(piece) => content += &quick_xml::escape::escape(piece.decode().ok()?),
                Event::GeneralRef(name) => content += &format!("&{};", name.decode().ok()?),
                Event::Start(_) | Event::Empty(_) | Event::End(_) => {
                    let name = if let Event::End(end) = &event { str::from_utf8(end.name().0).ok()? } else { "" };
                    let clean = self.setting(name, &std::mem::take(&mut content)).unwrap_or_default();
                    writer.write_event(Event::Text(BytesText::from_escaped(clean))).ok()?;
                }
                _ => {}
            }
            match event {
                Event::Start(start) => match self.element(&start) {
                    Some(clean) => writer.write_event(Event::Start(clean)).ok()?,
                    None => drop(reader.read_to_end(start.name()).ok()?),
                },
                Event::Empty(start) => {
                    self.element(&start).map_or(Ok(()), |it| writer.write_event(Event::Empty(it))).ok()?
                }
                Event::End(_) => writer.write_event(event).ok()?,
                Event::Eof => return String::from_utf8(writer.into_inner()).ok(),
                _ => {}
            }
        }
    }

    /// NuGet names a setting in the attribute `key`.
    fn element(&self, start: &BytesStart<'_>) -> Option<BytesStart<'static>> {
        let name = str::from_utf8(start.name().0).ok().filter(|name| !is_secret_name(name))?;
        let mut clean = BytesStart::new(name.to_owned());
        for attribute in start.attributes() {
            let attribute = attribute.ok()?;
            let (key, value) = (str::from_utf8(attribute.key.0).ok()?, attribute.unescape_value().ok()?);
            let value = if key == "key" { self.setting(&value, &value) } else { self.setting(key, &value) }?;
            clean.push_attribute((key, value.as_str()));
        }
        Some(clean)
    }
}

#[cfg(test)]
mod tests {
    use super::Format::*;
    use super::*;

    #[test]
    fn each_format_loses_its_secrets_and_keeps_its_registry() {
        for (format, text) in [
            (
                Lines,
                "registry=https://me:HUSH@r.test/\r\n//r.test/:_authToken=HUSH\r\n; _auth=HUSH\n_auth = HUSH\n_password=HUSH",
            ),
            (
                Lines,
                "[global]\nindex-url = https://HUSH@r.test/\nextra-index-url =\n  https://a:HU/SH@b.test\npassword:\n  HUSH",
            ),
            (
                Lines,
                "registry \"https://r.test/\" # HUSH\n\"//r.test/:_authToken\" \"HUSH==\"\nx=https://b.test/?token=HUSH",
            ),
            (Lines, "GOPROXY=https://a:HUSH@b.test,https://c:HUSH@r.test/\nother=HUSH0123456789abcdefghijkl"),
            (
                Only(&["org.gradle."]),
                "org.gradle.x=https://r.test/\nossrhPw=HUSH\\\norg.gradle.HUSH\norg.gradle.password: HUSH",
            ),
            (
                Toml,
                "# HUSH\n[registries.a]\nindex = 'sparse+https://r.test/'\ntoken = \"\"\"\nHUSH\"\"\"\n[env]\nAPI_KEY = { value = 'HUSH' }",
            ),
            (
                Yaml,
                "npmRegistryServer: https://r.test/\nnpmScopes:\n  a:\n    npmAuthToken: >\n      HUSH\nBUNDLE_B__TEST: me:HUSH",
            ),
            (
                Xml,
                "<s><!-- HUSH --><servers><server><x>HUSH</x></server></servers><url>https://a:HU&amp;SH@r.test/</url></s>",
            ),
            (
                Xml,
                "<c><add key='a' value='https://r.test/'/><add key='ClearTextPassword' value='HUSH'/><apikeys><add value='HUSH'/></apikeys></c>",
            ),
            (
                Git { signs: false },
                "[url \"https://HUSH@r.test/\"]\ninsteadOf = a:\n[http]\nextraHeader = HUSH\n[github]\ntoken = HUSH",
            ),
        ] {
            let clean = without_secrets(text, format, &|_, _| None).unwrap();
            assert!(
                clean.contains("https://r.test/") && !clean.contains("HU") && !clean.contains("SH"),
                "{text}\n=>\n{clean}"
            );
        }
    }

    #[test]
    fn harmless_settings_stay_as_they_are() {
        let text = "@a:registry=https://r.test:8080/@a/\ninit-author-name=A B\n//r.test/:_authToken=${MINE}\nurl=ssh://git@r.test/a\n";
        assert_eq!(without_secrets(text, Lines, &|_, value| variable_in(value).map(|it| it == "MINE")).unwrap(), text);
        let text = "[core]\nbare\npager =\n[commit]\ngpgSign = true\n[alias]\nkey = \"!a \\\"b\\\" ; c\"";
        let clean = "[core]\n\tbare\n\tpager = \"\"\n[commit]\n[alias]\n\tkey = \"!a \\\"b\\\" ; c\"\n";
        assert_eq!(without_secrets(text, Git { signs: false }, &|_, _| None).unwrap(), clean);
    }
}
