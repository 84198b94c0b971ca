//! `[credentials]`: where a CLI's keys and sign-ins lie, and where it sends them. `docs/manifest.md` describes each key.

use crate::ensure;
use crate::hosts::{HostPattern, Target};
use crate::setup::{Choice, Format, Setup};
use crate::word::Word;
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;

/// The slot that holds a key's name.
pub const NAME: &str = "name";
/// Among a key's headers, the one that has the key's name.
pub const OWN_NAME: &str = "{name}";

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Credentials {
    /// The headers that carry a key, unless it has its own.
    pub headers: Vec<String>,
    /// Further lookups for each key that has a name.
    pub values: Vec<Word>,
    pub hosts: Vec<Word>,
    pub keys: Vec<Key>,
    pub sign_ins: Vec<SignIn>,
    pub inside: Vec<Inside>,
    pub keyring: Vec<KeyringEntry>,
    /// The CLI's own variables that name a file of certificates.
    pub certificates: Vec<String>,
    /// What the CLI sends when it has no key.
    pub dummies: Vec<String>,
    /// The fields in which a reply issues a token, beside OAuth's.
    pub issued: Vec<String>,
    /// The CLI remembers a key by this many of its last characters.
    pub known_by_last: Option<usize>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Key {
    /// Keys of one name share their hosts.
    pub name: Option<Word>,
    /// A table or a list. There is a key for each of its entries.
    pub each: Option<Word>,
    pub values: Vec<Word>,
    /// Each gives the name of a variable that holds the key.
    pub variables: Vec<Word>,
    pub hosts: Vec<Word>,
    pub headers: Vec<String>,
}

/// OAuth's tokens in a JSON file, each at a path such as `tokens/access_token`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct SignIn {
    pub name: String,
    /// One of `[setup.files]`.
    pub file: String,
    pub access: String,
    pub refresh: String,
    pub id: Option<String>,
    /// When the access token expires, in milliseconds since 1970.
    pub expires_ms: Option<String>,
    /// When it was refreshed, as in RFC 3339.
    pub refreshed_at: Option<String>,
    pub hosts: Vec<Word>,
    pub token_urls: Vec<Word>,
}

/// A credential that no swap of a header can serve.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Inside {
    pub name: String,
    /// Where it is used. Without any, it may be used anywhere.
    #[serde(default)]
    pub hosts: Vec<Word>,
    pub when: Choice,
    pub unless: Option<Choice>,
    /// The proxy could not stand in for the CLI's side of TLS, so every credential stays inside.
    #[serde(default)]
    pub own_tls: bool,
}

/// An entry in the system's keyring. The run gets it as a variable, or as one of its sign-in files.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct KeyringEntry {
    pub when: Option<Choice>,
    pub unless: Option<Choice>,
    /// Those of the Secret Service. On macOS, `service` names the entry and the other its account.
    pub attributes: BTreeMap<String, Word>,
    /// Where the key is, if the entry holds JSON.
    pub at: Option<String>,
    pub variable: Option<String>,
    /// One of `[setup.files]`.
    pub file: Option<String>,
}

/// Where a credential may go.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Route {
    pub hosts: Vec<HostPattern>,
    /// Those of `hosts` that the user has named without TLS.
    pub plain: Vec<HostPattern>,
    /// In lower case.
    pub headers: Vec<String>,
}

impl Route {
    pub fn allows(&self, target: &Target, is_tls: bool, header: &str) -> bool {
        let hosts = if is_tls { &self.hosts } else { &self.plain };
        self.headers.iter().any(|it| it == header) && hosts.iter().any(|host| host.matches(target))
    }
}

impl Credentials {
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    pub(crate) fn validate(&self, setup: &Setup, has_slot: impl Fn(&str) -> bool) -> Result<(), String> {
        let of_keys = self
            .keys
            .iter()
            .flat_map(|it| it.values.iter().chain(&it.variables).chain(&it.hosts).chain(&it.each).chain(&it.name));
        let of_sign_ins = self.sign_ins.iter().flat_map(|it| it.hosts.iter().chain(&it.token_urls));
        let of_inside = self
            .inside
            .iter()
            .flat_map(|it| [&it.when].into_iter().chain(&it.unless).flat_map(Choice::lookups).chain(&it.hosts));
        let of_keyring = self
            .keyring
            .iter()
            .flat_map(|it| it.when.iter().chain(&it.unless).flat_map(Choice::lookups).chain(it.attributes.values()));
        let words =
            self.values.iter().chain(&self.hosts).chain(of_keys).chain(of_sign_ins).chain(of_inside).chain(of_keyring);
        for slot in words.flat_map(Word::slots) {
            ensure(slot == NAME || setup.knows(slot, &has_slot), || {
                format!("`credentials` has no value `{{{slot}}}`")
            })?;
        }
        for header in self.headers.iter().chain(self.keys.iter().flat_map(|it| &it.headers)) {
            let is_fit = !header.is_empty()
                && header.bytes().all(|it| it.is_ascii_lowercase() || it.is_ascii_digit() || it == b'-');
            ensure(is_fit || header == OWN_NAME, || format!("`{header}` is not a header's name in lower case"))?;
        }
        for file in self.sign_ins.iter().map(|it| &it.file).chain(self.keyring.iter().flat_map(|it| &it.file)) {
            let is_json = setup.files.get(file).is_some_and(|it| it.format == Format::Json);
            ensure(is_json, || {
                format!("a sign-in's file must be a JSON file of `setup.files`, which `{file}` is not")
            })?;
        }
        for name in self.certificates.iter().chain(self.keyring.iter().flat_map(|it| &it.variable)) {
            ensure(crate::variables::adapter_may_use(name), || {
                format!("an adapter may not pass or set the variable `{name}`")
            })?;
        }
        ensure(self.known_by_last.is_none_or(|it| it >= 8), || "`known_by_last` must be at least 8".into())
    }
}
