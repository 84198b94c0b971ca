//! The child's environment. It starts empty, and gets a small base and the variables that are asked for by name.

use crate::setup::{host_of_url, is_base_url};
use crate::{Grants, Policy};
use bridge_base::Env;
use bridge_base::redact::Redactor;
use bridge_manifest::hosts::HostPattern;
use bridge_manifest::variables::certificates;
use std::collections::BTreeMap;
use std::ffi::OsString;

/// Set for every child: how many runs it is nested in.
const DEPTH: &str = "BRIDGE_HOST_DEPTH";
/// Set for a confined child.
pub const CONFINED: &str = "BRIDGE_HOST_CONFINED";

#[rustfmt::skip]
const BASE: &[&str] = &[
    "HOME", "USER", "LOGNAME", "SHELL", "LANG", "LANGUAGE", "LC_ALL", "LC_CTYPE", "TZ",
    "XDG_CONFIG_HOME", "XDG_DATA_HOME", "XDG_STATE_HOME", "XDG_CACHE_HOME", "NODE_USE_SYSTEM_CA", "UV_NATIVE_TLS", "DENO_TLS_CA_STORE",
];

const TERMINAL: &[&str] =
    &["TERM", "COLORTERM", "COLORFGBG", "NO_COLOR", "TERM_PROGRAM", "TERM_PROGRAM_VERSION", "EDITOR", "VISUAL"];

/// How many runs this process is nested in. Some CLIs clear their servers' environment, so the depth is also read from
/// the process's tag, which survives that.
pub fn depth(env: &Env) -> u32 {
    let told = env.text(DEPTH).and_then(|depth| depth.parse().ok());
    bridge_confine::Tag::depth().max(told.unwrap_or(0))
}

pub fn is_confined(env: &Env) -> bool {
    env.get(CONFINED).is_some() || bridge_confine::is_confined()
}

/// `keys` names the variables that may hold a key whatever they are called.
fn is_secret<'a>(name: &str, value: &str, mut keys: impl Iterator<Item = &'a String>) -> bool {
    let upper = name.to_ascii_uppercase();
    let is_named_so = ["KEY", "TOKEN", "SECRET", "PASS", "CREDENTIAL"].iter().any(|it| upper.contains(it));
    let is_a_path = value.starts_with('/') && std::path::Path::new(value).exists();
    value.len() >= 8 && (is_named_so || keys.any(|key| key == name) && !is_base_url(name)) && !is_a_path
}

impl Policy {
    /// Takes every variable that looks like a credential, by its name or its value, out of `grants` and the stored ones.
    pub fn withhold_credentials(&mut self, grants: &mut Grants) {
        let (env, shapes) = (&self.places.env, Redactor::default());
        let is_harmless = |name: &String| {
            env.text(name).is_some_and(|value| !is_secret(name, &value, [].iter()) && shapes.text(&value) == value)
        };
        let stored = self.stored.workspaces.values_mut().map(|it| &mut it.grants);
        stored.chain([grants]).for_each(|grants| grants.env.retain(is_harmless));
    }

    /// Knows the value of each of the host's variables that is named like a secret, or that a grant passes on.
    pub fn redactor(&self, grants: &Grants) -> Redactor {
        let passed = || self.stored.workspaces.values().flat_map(|it| &it.grants.env).chain(&grants.env);
        let all = self.places.env.variables().filter_map(|(name, value)| name.to_str().zip(value.to_str()));
        let secrets = all.filter(|(name, value)| is_secret(name, value, passed()));
        Redactor::new(secrets.map(|(name, value)| (name.into(), value.into())).collect())
    }
}

pub(crate) struct Environment {
    parent: Env,
    pub values: BTreeMap<String, OsString>,
    /// The names of the variables that a manifest or the operator asked for.
    named: Vec<String>,
    /// Those that a CLI's config or the operator names, which may hold a key whatever they are called.
    pub keys: Vec<String>,
}

impl Environment {
    pub fn base(parent: &Env) -> Self {
        let mut env = Self { parent: parent.clone(), values: BTreeMap::new(), named: Vec::new(), keys: Vec::new() };
        BASE.iter().copied().chain(certificates()).for_each(|name| env.inherit(name));
        env.set("TERM", "dumb");
        env.set(DEPTH, depth(parent).saturating_add(1).to_string());
        env
    }

    /// Copies a variable from the parent. The literal value `${NAME}` counts as unset, since a client that is told to
    /// forward a variable which it lacks may send that text.
    pub fn inherit(&mut self, name: &str) {
        let value = self.parent.get(name).filter(|value| **value != *format!("${{{name}}}"));
        self.values.extend(value.map(|value| (name.to_owned(), value.to_owned())));
    }

    pub fn pass(&mut self, name: &str) {
        self.inherit(name);
        if !self.named.iter().any(|named| named == name) {
            self.named.push(name.into());
        }
    }

    pub fn set(&mut self, name: &str, value: impl Into<OsString>) {
        self.values.insert(name.into(), value.into());
    }

    /// Sets a variable, unless a manifest or the operator has asked for the user's own.
    pub fn suggest(&mut self, name: &str, value: impl Into<OsString>) {
        if !self.is_passed(name) {
            self.set(name, value);
        }
    }

    /// What a child on a terminal must know of the user's.
    pub fn of_terminal(&self) -> impl Iterator<Item = (OsString, OsString)> {
        TERMINAL.iter().filter_map(|name| Some((name.into(), self.parent.get(name)?.into())))
    }

    pub fn is_passed(&self, name: &str) -> bool {
        self.named.iter().any(|named| named == name)
    }

    pub fn passed(&self) -> impl Iterator<Item = (&str, &str)> {
        self.named.iter().filter_map(|name| Some((name.as_str(), self.values.get(name)?.to_str()?)))
    }

    /// The hosts of passed variables such as `OPENAI_BASE_URL`.
    pub fn base_url_hosts(&self) -> Vec<HostPattern> {
        self.passed().filter(|(name, _)| is_base_url(name)).filter_map(|(_, value)| host_of_url(value)).collect()
    }

    /// Passed values that look like credentials, with their names. They are kept out of the records.
    pub fn secrets(&self) -> Vec<(String, String)> {
        let secrets = self.passed().filter(|(name, value)| is_secret(name, value, self.keys.iter()));
        secrets.map(|(name, value)| (name.into(), value.into())).collect()
    }
}
