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
    /// The same, of which only these tables are kept. Their keys are names of programs, and tell nothing.
    TomlTables(&'static [&'static str]),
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
    "username", "authent", "authoriz", "authident", "privatekey", "_key_", "org.gradle.project.", "bearer", "http-basic", "oauth",
];
const ENDS_OF_SECRET_NAMES: &[&str] = &["key", "pass", "auth", "otp", "login", "_pat", "pw", "dsn"];
#[rustfmt::skip]
const IN_SECRET_VALUES: &[&str] = &[
    "token=", "token:", "password=", "pwd=", "secret=", "key=", "authorization", "bearer ", "private key", "curl -u ", "--user ",
    "glpat-", "xoxb-", "xoxp-", "jdbc:",
];
/// The part of a URL's path that follows one of these is a token.
const BEFORE_TOKENS: &[&str] = &["t", "auth", "token"];
/// Takes the place of a token in a URL. Without the URL, the tool would turn to the public registry.
const REMOVED: &str = "token-removed";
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
        || !name.ends_with(":registry") && IN_SECRET_NAMES.iter().any(|word| name.contains(word))
        || ENDS_OF_SECRET_NAMES.iter().any(|word| name.ends_with(word))
}

/// Whether a word has a UUID, or a long run of letters and digits.
fn is_opaque(word: &str) -> bool {
    let count = |run: &str, kind: fn(&u8) -> bool| run.bytes().filter(kind).count();
    let is_random = |run: &str| {
        let mixed = count(run, u8::is_ascii_uppercase) >= 3 && count(run, u8::is_ascii_lowercase) >= 3;
        run.len() >= if mixed { 16 } else { 24 }
            && count(run, u8::is_ascii_digit) >= 2 - usize::from(mixed)
            && run.contains(char::is_alphabetic)
    };
    let is_uuid = |text: &[u8]| {
        text.iter()
            .enumerate()
            .all(|(at, it)| if [8, 13, 18, 23].contains(&at) { *it == b'-' } else { it.is_ascii_hexdigit() })
    };
    word.split(|c: char| !c.is_ascii_alphanumeric()).any(is_random) || word.as_bytes().windows(36).any(is_uuid)
}

/// What follows `://` in one URL, without the tokens in its path and query.
fn without_tokens(rest: &str) -> String {
    let mut before = "";
    let clean =
        rest.split_inclusive(['/', '?', '&', '=', ',', '"', '\'', ' ', '\n', '<']).enumerate().map(|(at, piece)| {
            let part = piece.trim_end_matches(['/', '?', '&', '=', ',', '"', '\'', ' ', '\n', '<']);
            let follows_a_name = match std::mem::replace(&mut before, piece) {
                name if name.ends_with('=') => name.len() > 1,
                name => name.strip_suffix('/').is_some_and(|name| BEFORE_TOKENS.contains(&name)),
            };
            if at > 0 && !part.is_empty() && (follows_a_name || is_opaque(part)) {
                piece.replacen(part, REMOVED, 1)
            } else {
                piece.into()
            }
        });
    clean.collect()
}

/// Drops the user, password and tokens of each URL in a word. A bare user stays before an ssh host, where it is no secret.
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
    format!("{scheme}://{}{}", without_tokens(own), without_user(next))
}

/// The same text with no credential in any of its URLs.
pub fn clean_urls(text: &str) -> String {
    text.split_inclusive(char::is_whitespace).map(without_user).collect()
}

/// None if the value has to go as a whole.
pub fn clean_value(value: &str) -> Option<String> {
    let clean = clean_urls(value);
    let rest = Vec::from_iter(clean.split_whitespace().filter(|word| !word.contains("://"))).join(" ");
    let has_password = |word: &str| {
        word.split_once('@')
            .is_some_and(|(user, _)| user.rsplit_once(':').is_some_and(|(_, it)| !it.is_empty()) && !user.contains('/'))
    };
    // A path may hold a digest, as in Nix's store.
    let is_path = |word: &str| word.trim_start_matches(['!', '"', '\'', '-', 'I', 'L']).starts_with(['/', '~']);
    let is_secret = |word: &str| has_password(word) && !word.starts_with("npm:") || !is_path(word) && is_opaque(word);
    let lower = rest.to_ascii_lowercase();
    (!IN_SECRET_VALUES.iter().any(|it| lower.contains(it)) && !rest.split([' ', '=']).any(is_secret)).then_some(clean)
}

/// Whether a value could be no password, for where people choose the names.
fn is_plain(name: &str, value: &str) -> bool {
    let (name, value) = (name.to_ascii_lowercase(), value.trim());
    ["true", "false", ""].contains(&value)
        || value.starts_with("http") && value.contains("://") && !name.contains("hook")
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
        Format::TomlTables(names) => {
            let mut tables: serde_json::Map<_, _> = toml::from_str(text).ok()?;
            tables.retain(|name, _| names.contains(&name.as_str()));
            let settings = tables.remove("settings").and_then(|it| filter.tree("", it));
            let values_only =
                Filter { judge: &|_, value| Some(clean_value(value).is_some_and(|clean| clean == value)) };
            let mut clean = values_only.tree("", tables.into())?;
            clean.as_object_mut()?.extend(settings.map(|it| ("settings".into(), it)));
            toml::to_string(&clean).ok()
        }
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
                    .filter_map(|(key, inner)| Some((clean_urls(&key), self.tree(&key, inner)?)))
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
            let wanted = continues || is_plain(name, value) || starts.iter().any(|start| name.starts_with(start));
            // A line that continues a list, or that has no `=`, may be a secret itself.
            let clean = clean_value(name).filter(|_| wanted).zip(self.setting(name, value));
            dropped = clean.is_none().then_some(indent);
            kept.extend(clean.map(|(name, value)| format!("{}{name}{between}{value}\n", &line[..indent])));
        }
        kept
    }

    fn xml(&self, text: &str) -> Option<String> {
        let (mut reader, mut writer) = (quick_xml::Reader::from_str(text), quick_xml::Writer::new(Vec::new()));
        // An element's text comes in pieces, and is judged whole.
        let (mut content, mut in_properties) = (String::new(), false);
        loop {
            let event = reader.read_event().ok()?;
            match &event {
                Event::Text(piece) => content += &piece.decode().ok()?,
                Event::CData(piece) => content += &quick_xml::escape::escape(piece.decode().ok()?),
                Event::GeneralRef(name) => content += &format!("&{};", name.decode().ok()?),
                Event::Start(_) | Event::Empty(_) | Event::End(_) => {
                    let name = if let Event::End(end) = &event { str::from_utf8(end.name().0).ok()? } else { "" };
                    let content = std::mem::take(&mut content);
                    // People give Maven's properties any name.
                    let wanted = !in_properties
                        || is_plain(name, &content)
                        || ["maven.", "project."].iter().any(|it| name.starts_with(it));
                    let clean = self.setting(name, &content).filter(|_| wanted).unwrap_or_default();
                    in_properties = in_properties && name != "properties"
                        || matches!(&event, Event::Start(it) if it.name().0 == b"properties");
                    writer.write_event(Event::Text(BytesText::from_escaped(clean))).ok()?;
                }
                _ => {}
            }
            match event {
                Event::Start(start) => match self.element(&start) {
                    Some(clean) => writer.write_event(Event::Start(clean)).ok()?,
                    None => _ = reader.read_to_end(start.name()).ok()?,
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
                Lines,
                "registry=https://r.test/HUSHab12cdEFgh34/x\nother=https://b.test/t/HUSH/x?sig=HUSH&a=HUSH\ndb=root:HUSH@tcp(b)",
            ),
            (
                Only(&["org.gradle."]),
                "mirror=https://r.test/\norg.gradle.project.x=HUSH\nslackHook=https://b.test/HUSH",
            ),
            (TomlTables(&["tools", "plugins"]), "plugins.gopass = 'https://r.test/'\nenv.MINE = 'HUSH'"),
            (Xml, "<s><properties><db.x>HUSH</db.x></properties><url>https://r.test/</url></s>"),
            (Git { signs: false }, "[alias]\na = !curl -u me:HUSH b\nb = !curl https://r.test/"),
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
    fn a_registry_stays_when_its_path_loses_a_token() {
        let clean = clean_value("https://r.test/0b9a61f2-77aa-4c3d-9e10-5f6a7b8c9d0e/npm/");
        assert_eq!(clean.unwrap(), "https://r.test/token-removed/npm/");
    }

    #[test]
    fn harmless_settings_stay_as_they_are() {
        let text = "@design-tokens:registry=https://r.test:8080/@a/\ninit-author-name=A B\n//r.test/:_authToken=${MINE}\nurl=ssh://git@r.test/a\n";
        assert_eq!(without_secrets(text, Lines, &|_, value| variable_in(value).map(|it| it == "MINE")).unwrap(), text);
        let text = "[core]\nbare\npager =\n[commit]\ngpgSign = true\n[alias]\nkey = \"!a \\\"b\\\" ; c\"";
        let clean = "[core]\n\tbare\n\tpager = \"\"\n[commit]\n[alias]\n\tkey = \"!a \\\"b\\\" ; c\"\n";
        assert_eq!(without_secrets(text, Git { signs: false }, &|_, _| None).unwrap(), clean);
    }
}
