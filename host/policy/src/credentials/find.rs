//! Finds the credentials that a manifest declares, in the user's variables and files.

use super::{Route, Stored, keyring};
use crate::Places;
use crate::setup::lookup::{Found, Lookup};
use crate::setup::{Source, formats, host_of_url};
use bridge_base::{files, paths, placeholder};
use bridge_manifest::credentials::{Key, KeyringEntry, NAME, OWN_NAME, SignIn};
use bridge_manifest::hosts::HostPattern;
use bridge_manifest::word::Word;
use bridge_manifest::{Manifest, variables};
use serde_json::Value;
use std::path::{Path, PathBuf};

/// One value, with all that is declared of it.
pub struct Secret {
    pub name: String,
    pub value: String,
    pub route: Route,
    /// The files that hold it.
    pub files: Vec<PathBuf>,
    /// It is one of a sign-in's tokens.
    pub in_sign_in: bool,
}

/// A credential of a kind that stays in the jail.
pub struct Kept {
    pub name: String,
    pub values: Vec<String>,
    /// Where it may take a form that the host does not know. None if that may be anywhere.
    pub hosts: Option<Vec<HostPattern>>,
    pub own_tls: bool,
}

#[derive(Default)]
pub struct Findings {
    pub secrets: Vec<Secret>,
    pub sign_ins: Vec<Stored>,
    pub kept: Vec<Kept>,
}

pub struct Finder<'a> {
    pub manifest: &'a Manifest,
    pub places: &'a Places,
    pub lookup: Lookup<'a>,
    /// Whether the run gets this variable.
    pub is_passed: &'a dyn Fn(&str) -> bool,
    pub found: Findings,
}

pub fn at<'v>(tree: &'v Value, path: &str) -> Option<&'v str> {
    tree.pointer(&format!("/{path}"))?.as_str().filter(|text| !text.is_empty())
}

/// Whether a setting or a header with this name holds a secret.
pub fn is_secret_name(name: &str) -> bool {
    let ends = ["key", "token", "secret", "secrets", "password", "authorization", "-auth", "cookie"];
    ends.iter().any(|end| name.trim().to_ascii_lowercase().ends_with(end))
}

fn secret_values(tree: &Value, is_named_so: bool, values: &mut Vec<String>) {
    match tree {
        Value::String(text) if is_named_so => values.push(text.clone()),
        Value::Array(items) => items.iter().for_each(|item| secret_values(item, false, values)),
        Value::Object(fields) => {
            for (name, field) in fields {
                let holds_only_secrets = name.to_ascii_lowercase().ends_with("secrets");
                values.extend(holds_only_secrets.then(|| formats::leaves(field)).into_iter().flatten());
                secret_values(field, is_secret_name(name), values);
            }
        }
        _ => {}
    }
}

impl Finder<'_> {
    pub fn find_all(&mut self) {
        let declared = &self.manifest.credentials;
        for inside in &declared.inside {
            let values = self.lookup.choose(&inside.when);
            let values = Vec::from_iter(values.into_iter().filter(|it| self.is_in_jail(it)).map(|it| it.text));
            if !values.is_empty() && inside.unless.as_ref().is_none_or(|it| self.lookup.choose(it).is_empty()) {
                let hosts = (!inside.hosts.is_empty()).then(|| self.route(&inside.hosts, &[]).hosts);
                self.found.kept.push(Kept { name: inside.name.clone(), values, hosts, own_tls: inside.own_tls });
            }
        }
        self.lookup.in_every_file = true;
        let mut keys = Vec::new();
        for key in &declared.keys {
            let named = key.name.iter().flat_map(|name| self.lookup.find_all(std::slice::from_ref(name)));
            let mut names = Vec::from_iter(named.map(|name| Some(name.text)));
            names.extend(key.each.iter().flat_map(|table| self.lookup.names_in(table)).map(Some));
            names.extend((key.name.is_none() && key.each.is_none()).then_some(None));
            keys.extend(names.into_iter().map(|name| (key, name)));
        }
        for (key, name) in &keys {
            let namesakes =
                keys.iter().filter(|(other, its)| other.name.is_some() && its == name).map(|(other, _)| *other);
            self.add_key(key, name.as_deref(), namesakes);
        }
        declared.sign_ins.iter().for_each(|sign_in| self.add_sign_in(sign_in));
    }

    /// Notes what else looks like a secret in a file that the run gets, such as an MCP server's token.
    pub fn keep_others(&mut self, file: &Path, tree: &Value) {
        let (setup, mut values) = (&self.manifest.setup, Vec::new());
        secret_values(tree, false, &mut values);
        values.retain(|value| {
            let is_a_name = value.contains('_') && variables::is_name(value) && !value.contains(char::is_lowercase);
            let refers = setup
                .variable_marks
                .iter()
                .chain(&setup.file_marks)
                .any(|mark| !formats::marked(value, mark).is_empty());
            let is_known = self.found.secrets.iter().any(|it| it.value == value.trim())
                || self.found.kept.iter().any(|it| it.values.contains(value));
            placeholder::is_secret(value) && !value.starts_with(['/', '~']) && !is_a_name && !refers && !is_known
        });
        let name = format!("other secrets in {}", self.shown(file));
        self.found.kept.extend((!values.is_empty()).then(|| Kept {
            name,
            values,
            hosts: Some(Vec::new()),
            own_tls: false,
        }));
    }

    fn shown(&self, file: &Path) -> String {
        file.strip_prefix(&self.places.home).map_or(file.into(), |it| Path::new("~").join(it)).display().to_string()
    }

    fn is_in_jail(&self, found: &Found) -> bool {
        !matches!(&found.source, Some(Source::Variable(name)) if !(self.is_passed)(name))
    }

    fn route(&mut self, hosts: &[Word], headers: &[String]) -> Route {
        let headers = if headers.is_empty() { &self.manifest.credentials.headers } else { headers };
        let mut route = Route { headers: headers.into(), ..Route::default() };
        for Found { text, source } in self.lookup.find_all(hosts) {
            let text = self.lookup.expand(text.trim());
            let bare = || text.trim_end_matches('/').parse().ok().filter(|_| source.is_none() || !text.contains('*'));
            let Some(host) = host_of_url(&text).or_else(bare) else { continue };
            let is_plain = ["http://", "ws://"].iter().any(|it| text.to_ascii_lowercase().starts_with(it));
            route
                .plain
                .extend((is_plain || !text.contains("://") && !host.loopback().is_empty()).then(|| host.clone()));
            route.hosts.push(host);
        }
        route
    }

    fn add_key<'k>(&mut self, key: &'k Key, name: Option<&str>, namesakes: impl Iterator<Item = &'k Key>) {
        let declared = &self.manifest.credentials;
        self.lookup.fill_slot(NAME, name);
        let values = self.lookup.find_all(&[&key.values[..], &declared.values].concat());
        let mut values = Vec::from_iter(values.into_iter().flat_map(|found| self.referred_to(found)));
        for variable in self.lookup.find_all(&key.variables) {
            values.extend(self.lookup.variable_anywhere(variable.text.trim()));
        }
        if values.iter().any(|it| self.is_in_jail(it)) {
            let hosts = namesakes.chain([key]).flat_map(|it| &it.hosts).chain(&declared.hosts);
            let header =
                |it: &String| if it == OWN_NAME { name.unwrap_or_default().to_ascii_lowercase() } else { it.clone() };
            let route = self.route(&Vec::from_iter(hosts.cloned()), &Vec::from_iter(key.headers.iter().map(header)));
            for found in &values {
                self.add(found, &route, false);
            }
        }
    }

    /// A config may name a variable or a file in place of the key.
    fn referred_to(&mut self, found: Found) -> Vec<Found> {
        let Some(Source::File(file)) = &found.source else { return vec![found] };
        let (setup, home) = (&self.manifest.setup, &self.places.home);
        let names = setup.variable_marks.iter().flat_map(|mark| formats::marked(&found.text, mark));
        let names = Vec::from_iter(names.map(|(_, name)| name.split(':').next().unwrap_or(name)));
        let mut meant = Vec::from_iter(names.iter().flat_map(|name| self.lookup.variable_anywhere(name)));
        let named_files = Vec::from_iter(setup.file_marks.iter().flat_map(|mark| formats::marked(&found.text, mark)));
        for (_, name) in &named_files {
            let path = paths::expand(name.as_ref(), home, file.parent().unwrap_or(home));
            let text = self.lookup.may_read(&path).then(|| files::small_text(&path)).flatten();
            meant.extend(text.map(|text| Found { text, source: Some(Source::File(path)) }));
        }
        if names.is_empty() && named_files.is_empty() { vec![found] } else { meant }
    }

    fn add(&mut self, found: &Found, route: &Route, in_sign_in: bool) {
        let (value, Some(source)) = (found.text.trim(), &found.source) else { return };
        let is_kept = self.found.kept.iter().flat_map(|it| &it.values).any(|it| it.trim() == value);
        if value.is_empty() || is_kept || !self.is_in_jail(found) {
            return;
        }
        let name = if let Source::File(file) = source { self.shown(file) } else { source.to_string() };
        let secrets = &mut self.found.secrets;
        let at = secrets.iter().position(|it| it.value == value).unwrap_or_else(|| {
            secrets.push(Secret { name, value: value.into(), route: Route::default(), files: Vec::new(), in_sign_in });
            secrets.len() - 1
        });
        let secret = &mut secrets[at];
        secret.route.hosts.extend(route.hosts.iter().cloned());
        secret.route.plain.extend(route.plain.iter().cloned());
        secret.route.headers.extend(route.headers.iter().cloned());
        secret.files.extend(if let Source::File(file) = source { Some(paths::resolve(file)) } else { None });
    }

    fn add_sign_in(&mut self, shape: &SignIn) {
        for (file, tree) in self.lookup.trees(&shape.file).iter() {
            let Some(access) = at(tree, &shape.access) else { continue };
            let (refresh, id) = (at(tree, &shape.refresh), shape.id.as_ref().and_then(|path| at(tree, path)));
            let found = |text: &str| Found { text: text.into(), source: Some(Source::File(file.clone())) };
            let route = self.route(&shape.hosts, &["authorization".into()]);
            self.add(&found(access), &route, true);
            refresh.into_iter().chain(id).for_each(|token| self.add(&found(token), &Route::default(), true));
            let urls = self.lookup.find_all(&shape.token_urls);
            self.found.sign_ins.push(Stored {
                token_urls: urls
                    .iter()
                    .filter(|it| self.is_in_jail(it))
                    .filter_map(|it| it.text.parse().ok())
                    .collect(),
                file: paths::resolve(file),
                keyring: None,
                shape: shape.clone(),
                locks: Vec::new(),
                access: access.into(),
                refresh: refresh.map(Into::into),
            });
        }
    }
}

/// What the user keeps in the keyring.
#[derive(Default)]
pub struct InKeyring {
    pub variables: Vec<(String, String)>,
    pub files: Vec<KeyringFile>,
}

pub struct KeyringFile {
    /// Its name in `[setup.files]`, and where the CLI would keep it on disk.
    pub name: String,
    pub path: PathBuf,
    pub tree: Value,
    pub entry: keyring::Entry,
}

impl InKeyring {
    pub fn find(manifest: &Manifest, lookup: &mut Lookup<'_>, places: &Places) -> Self {
        let mut found = Self::default();
        manifest.credentials.keyring.iter().for_each(|declared| _ = found.add(declared, manifest, lookup, places));
        found
    }

    /// None if the entry does not apply, or is not there.
    fn add(
        &mut self,
        declared: &KeyringEntry,
        manifest: &Manifest,
        lookup: &mut Lookup<'_>,
        places: &Places,
    ) -> Option<()> {
        let holds = declared.when.as_ref().is_none_or(|it| !lookup.choose(it).is_empty())
            && declared.unless.as_ref().is_none_or(|it| lookup.choose(it).is_empty())
            && self.variables.iter().all(|(name, _)| Some(name) != declared.variable.as_ref());
        let mut first = |words: &[Word]| Some(lookup.find_all(words).into_iter().next()?.text);
        let value = |(name, word): (&String, &Word)| Some((name.clone(), first(std::slice::from_ref(word))?));
        let entry =
            keyring::Entry::new(holds.then(|| declared.attributes.iter().map(value).collect::<Option<_>>())??, places)?;
        let secret = entry.read().ok().filter(|secret| !secret.is_empty())?;
        let tree = || serde_json::from_str::<Value>(&secret).ok();
        if let Some(name) = declared.file.as_ref().filter(|_| keyring::Entry::can_hold(&secret)) {
            let path = paths::resolve(first(&manifest.setup.files.get(name)?.paths)?.as_ref());
            self.files.push(KeyringFile { name: name.clone(), path, tree: tree()?, entry });
        }
        let key = declared.at.as_ref().map_or(Some(secret.clone()), |path| Some(at(&tree()?, path)?.into()))?;
        self.variables.push((declared.variable.clone()?, key));
        Some(())
    }
}
