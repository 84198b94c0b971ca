//! Puts placeholders where the run would find its CLI's credentials, and names those that have to stay inside.

use super::{Access, Draft, Purpose};
use crate::credentials::find::{Finder, Findings, InKeyring, Kept, Secret, is_secret_name};
use crate::credentials::{ALL_ROOTS, Credentials, EXTRA_ROOTS, Held, Location, roots};
use crate::folders::Masked;
use crate::setup::lookup::{Found, Lookup};
use crate::setup::{Source, host_of_url};
use crate::{NetworkMode, Places};
use bridge_base::{Env, files, paths, placeholder};
use bridge_confine::Gap;
use bridge_manifest::{Manifest, variables};
use serde_json::{Map, Value};
use std::borrow::Cow;
use std::path::{Path, PathBuf};

const LARGEST_FILE: u64 = 1 << 20;

/// What the lookups gave.
struct Survey {
    found: Findings,
    /// The declared files that were understood.
    files: Vec<PathBuf>,
    /// A declared file could not be understood or trusted, so a key in it is unknown.
    is_partial: bool,
    certificates: Vec<(String, Found)>,
    keyring: InKeyring,
}

fn content(file: &Path) -> Vec<u8> {
    let open = files::private().read(true).open(file).ok().filter(|it| it.metadata().is_ok_and(|it| it.is_file()));
    open.and_then(|file| files::read_at_most(file, LARGEST_FILE).ok()).unwrap_or_default()
}

fn holds(content: &[u8], text: &str) -> bool {
    memchr::memmem::find(content, text.as_bytes()).is_some()
}

fn entries(file: &Path) -> Map<String, Value> {
    serde_json::from_slice(&content(file)).unwrap_or_default()
}

impl Draft<'_> {
    pub(super) fn keep_credentials_outside(&mut self) {
        let Some(manifest) = self.manifest() else { return };
        let mut understood = Vec::new();
        if !manifest.credentials.is_empty() {
            let mut survey = self.survey(manifest);
            let has_roots = roots::of_system().is_some() || !survey.certificates.is_empty();
            let needs_own_tls = survey.found.kept.iter().any(|it| it.own_tls);
            if self.policy.jail.credentials == Location::Outside && has_roots && !needs_own_tls {
                self.hold(manifest, &mut survey);
                understood = survey.files;
            } else {
                let secrets = survey.found.secrets.into_iter().filter(|it| placeholder::is_secret(&it.value));
                self.credentials.inside =
                    secrets.map(|it| it.name).chain(survey.found.kept.into_iter().map(|it| it.name)).collect();
            }
        }
        let is_held = |value: &str| self.credentials.held.iter().any(|it| value.contains(&it.placeholder));
        let passed =
            self.env.secrets().into_iter().filter(|(_, value)| placeholder::is_secret(value) && !is_held(value));
        let sign_ins = self.private.iter().flat_map(|it| &it.sign_ins).filter(|(_, file)| !understood.contains(file));
        let others = Vec::from_iter(passed.map(|(name, _)| name).chain(sign_ins.map(|(name, _)| name.clone())));
        let has_a_key = |headers: &str| {
            headers.split(['\n', ',']).filter_map(|it| it.split_once(':')).any(|it| is_secret_name(it.0))
        };
        let headers =
            self.env.passed().filter(|(name, value)| name.ends_with("_HEADERS") && has_a_key(value) && !is_held(value));
        let headers = Vec::from_iter(headers.map(|(name, _)| name.to_owned()));
        let inside = &mut self.credentials.inside;
        inside.extend(others.into_iter().chain(headers));
        inside.sort();
        inside.dedup();
        self.gaps.extend((!inside.is_empty()).then_some(Gap::Credentials));
    }

    fn survey(&self, manifest: &Manifest) -> Survey {
        let (reading, mut places) = (|path: &Path| self.reading(path), Cow::Borrowed(&self.policy.places));
        let may_use_keyring = self.purpose == Purpose::Run && self.policy.jail.credentials == Location::Outside;
        let mut lookup = Lookup::new(manifest, &self.policy.places, self.call(), &reading);
        let keyring =
            if may_use_keyring { InKeyring::find(manifest, &mut lookup, &places) } else { InKeyring::default() };
        let from_keyring = &keyring.variables;
        if !from_keyring.is_empty() {
            let (old, new) = (places.env.variables(), from_keyring.iter().map(|(name, key)| (name.into(), key.into())));
            let all = old.map(|(name, value)| (name.into(), value.into())).chain(new).collect();
            let env = Env::new(all, places.env.current_folder().into(), Some(places.home.clone()));
            places = Cow::Owned(Places { env, ..places.into_owned() });
        }
        let mut lookup =
            if from_keyring.is_empty() { lookup } else { Lookup::new(manifest, &places, self.call(), &reading) };
        keyring.files.iter().for_each(|it| lookup.stand_in(&it.name, &it.path, it.tree.clone()));
        let is_passed = |name: &str| self.env.values.contains_key(name) || from_keyring.iter().any(|it| it.0 == name);
        let mut finder =
            Finder { manifest, places: &places, lookup, is_passed: &is_passed, found: Findings::default() };
        finder.find_all();
        let trees = finder.lookup.all_trees();
        let files = Vec::from_iter(trees.iter().map(|(file, _)| paths::resolve(file)));
        for ((file, tree), real) in trees.iter().zip(&files) {
            let mut copied = self.private.iter().flat_map(|it| &it.sign_ins).map(|it| &it.1);
            if copied.any(|it| it == real) || paths::inside_any(real, &self.paths(Access::Read)) {
                finder.keep_others(file, tree);
            }
        }
        let Finder { mut lookup, found, .. } = finder;
        let names = variables::certificates().map(str::to_owned).chain(manifest.credentials.certificates.clone());
        let named =
            names.flat_map(|name| lookup.variable_anywhere(&name).into_iter().map(move |it| (name.clone(), it)));
        let certificates = named.collect();
        let is_partial = !lookup.warnings.is_empty();
        drop(lookup);
        Survey { found, files, is_partial, certificates, keyring }
    }

    fn hold(&mut self, manifest: &Manifest, survey: &mut Survey) {
        let declared = &manifest.credentials;
        let Findings { secrets, mut sign_ins, mut kept } = std::mem::take(&mut survey.found);
        let mut credentials = Credentials { accepted: declared.dummies.clone(), ..Credentials::default() };
        let (can, cannot): (Vec<_>, Vec<_>) =
            secrets.into_iter().partition(|it| self.can_hold(it, &kept, &survey.keyring));
        credentials.accepted.extend(cannot.iter().map(|it| it.value.clone()));
        for Secret { name, value, route, in_sign_in, .. } in cannot {
            if in_sign_in {
                // The CLI then refreshes it, so its next tokens are unknown.
                kept.push(Kept { name, values: vec![value], hosts: Some(route.hosts), own_tls: false });
            } else if placeholder::is_secret(&value) {
                credentials.inside.push(name);
            }
        }
        let is_kept = |value: &str| kept.iter().flat_map(|it| &it.values).any(|it| it == value);
        sign_ins.retain(|it| !is_kept(&it.access) && !it.refresh.as_deref().is_some_and(is_kept));
        // A sign-in is held whole or not at all.
        let is_whole = |it: &Secret| !it.in_sign_in || sign_ins.iter().any(|sign_in| it.files.contains(&sign_in.file));
        let mut files = Vec::new();
        for secret in can.into_iter().filter(is_whole) {
            let name = if survey.keyring.variables.iter().any(|it| it.1 == secret.value)
                || survey.keyring.files.iter().any(|it| secret.files.contains(&it.path))
            {
                "the keyring".into()
            } else {
                secret.name
            };
            files.extend(secret.files);
            credentials.held.push(Held {
                name,
                placeholder: placeholder::new(&secret.value),
                real: secret.value,
                route: secret.route,
            });
        }
        // The operator may have meant it for a tool.
        for Held { name, .. } in credentials.held.iter().filter(|it| self.operator.env.contains(&it.name)) {
            self.warnings.extend((!self.operator.hosts.is_empty() && !manifest.env.pass.contains(name)).then(|| {
                format!("{name} is a credential of {}'s, so it works only at that CLI's provider. Other hosts need --credentials inside.", manifest.name)
            }));
        }
        credentials.replacements = replacements(&credentials.held, declared.known_by_last);
        credentials.inside.extend(kept.iter().map(|it| it.name.clone()));
        credentials.inside.extend(survey.is_partial.then(|| "any key in a config that cannot be relied on".into()));

        for (name, key) in
            survey.keyring.variables.iter().filter(|(_, key)| credentials.held.iter().any(|it| it.real == *key))
        {
            self.env.pass(name);
            self.env.set(name, key);
        }
        for value in self.env.values.values_mut() {
            *value = std::os::unix::ffi::OsStringExt::from_vec(credentials.masked(value.as_encoded_bytes()));
        }
        credentials.accepted.extend(self.env.passed().map(|(_, value)| value.to_owned()));
        credentials.accepted.extend(kept.iter().flat_map(|it| it.values.iter().cloned()));
        for sign_in in &mut sign_ins {
            let mut folders = self.private.iter_mut().filter(|it| {
                it.crossing.sign_in.iter().any(|name| paths::resolve(&it.users.join(name)) == sign_in.file)
            });
            sign_in.keyring = survey.keyring.files.iter().find(|it| it.path == sign_in.file).map(|it| it.entry.clone());
            // The host refreshes, so it takes these locks itself, and not whenever the run takes its own.
            let locks = folders.next().map(|it| (it.users.clone(), std::mem::take(&mut it.crossing.locks)));
            sign_in.locks.extend(locks.iter().flat_map(|(folder, names)| names.iter().map(|name| folder.join(name))));
        }
        credentials.sign_ins = sign_ins;
        // On macOS the CLI reads the Keychain itself.
        let is_anywhere = cfg!(target_os = "macos") && manifest.keyring
            || survey.is_partial
            || kept.iter().any(|it| it.hosts.is_none());
        credentials.trusting =
            (!is_anywhere).then(|| kept.iter().flat_map(|it| it.hosts.iter().flatten().cloned()).collect());
        self.credentials = credentials;

        if self.purpose == Purpose::Run && self.hosts.mode != NetworkMode::None {
            self.guard_hosts(manifest, survey);
        }
        files.extend(survey.certificates.iter().filter_map(|(_, it)| match &it.source {
            Some(Source::File(file)) => Some(paths::resolve(file)),
            _ => None,
        }));
        self.mask_files(files);
        self.mask_sign_ins(&survey.files, &kept);
        for file in &survey.keyring.files {
            let (real, name) = (file.tree.to_string().into_bytes(), file.path.file_name().unwrap_or_default());
            let folder = self.private.iter_mut().find(|it| file.path.parent() == Some(&it.users));
            // What cannot be masked stays in the keyring.
            let masked = Some(self.credentials.masked(&real)).filter(|masked| *masked != real);
            if let Some((folder, masked)) = folder.zip(masked) {
                folder.sign_ins.retain(|(_, path)| *path != file.path);
                folder.given.push((name.into(), masked));
            }
        }
    }

    fn can_hold(
        &self,
        Secret { value, route, files, in_sign_in, .. }: &Secret,
        kept: &[Kept],
        keyring: &InKeyring,
    ) -> bool {
        let has_broker = bridge_confine::has_gate();
        let is_copied = |file: &PathBuf| {
            let mut copied = self.private.iter().flat_map(|it| {
                it.extracts.iter().chain(&it.sign_ins).map(|it| &it.1).chain(it.config.iter().map(|it| &it.1))
            });
            copied.any(|it| it == file)
        };
        // An entry of a sign-in file goes in whole if any part of it has to.
        let goes_in_with_another = |file: &PathBuf| {
            let is_sign_in = self.private.iter().flat_map(|it| &it.sign_ins).any(|it| it.1 == *file);
            let shares = |entry: String| {
                entry.contains(value) && kept.iter().flat_map(|it| &it.values).any(|it| entry.contains(it))
            };
            is_sign_in && !kept.is_empty() && entries(file).values().map(Value::to_string).any(shares)
        };
        let fits = |file: &PathBuf| {
            let can_be_masked = (has_broker || is_copied(file)) && !paths::inside_any(file, &self.paths(Access::Write));
            keyring.files.iter().any(|it| it.path == *file)
                || can_be_masked && holds(&content(file), value) && !goes_in_with_another(file)
        };
        // Only the broker can lead a connection on loopback to the proxy.
        placeholder::is_secret(value)
            && (*in_sign_in || !route.hosts.is_empty())
            && value.bytes().all(|byte| byte.is_ascii_graphic())
            && (has_broker || route.hosts.iter().all(|it| it.loopback().is_empty()))
            && files.iter().all(fits)
    }

    /// With no credential and no provider of the user's in sight, the CLI may have a sign-in that the manifest does not know.
    fn guard_hosts(&mut self, manifest: &Manifest, survey: &Survey) {
        let Credentials { held, sign_ins, trusting, guarded, .. } = &mut self.credentials;
        guarded.extend(held.iter().flat_map(|it| it.route.hosts.iter().cloned()));
        guarded.extend(sign_ins.iter().flat_map(|it| &it.token_urls).filter_map(|url| host_of_url(url.as_str())));
        if let Some(trusting) = trusting.as_ref().filter(|_| !held.is_empty() || !self.hosts.providers.is_empty()) {
            guarded.extend(manifest.hosts.iter().filter(|host| !trusting.iter().any(|it| it.covers(host))).cloned());
        }
        if guarded.is_empty() {
            return;
        }
        let (home, tmp) = (&self.policy.places.home, self.request.tmp);
        let mut files = Vec::from_iter(roots::REPLACING.map(|name| (name, tmp.join(ALL_ROOTS))));
        files.push((roots::ADDING, tmp.join(EXTRA_ROOTS)));
        files.extend(manifest.credentials.certificates.iter().map(|name| (&**name, tmp.join(ALL_ROOTS))));
        for (name, Found { text, source }) in &survey.certificates {
            let paths = std::env::split_paths(text).map(|path| paths::expand(&path, home, home));
            self.credentials.users_roots.extend(Vec::from_iter(paths.filter_map(|path| self.readable(&path))));
            // What the CLI's config sets would take the place of our variable.
            if matches!(source, Some(Source::File(_)))
                && files.iter().any(|(ours, _)| ours == name)
                && text.contains('/')
            {
                self.credentials.replacements.push((text.clone(), tmp.join(ALL_ROOTS).display().to_string()));
            }
        }
        self.credentials.system_roots = roots::of_system();
        files.into_iter().for_each(|(name, file)| self.env.set(name, file));
    }

    /// The run gets a masked copy of each of these files, and of any of its CLI's config that repeats a key.
    fn mask_files(&mut self, mut files: Vec<PathBuf>) {
        let config = self.private.iter().flat_map(|it| &it.config).map(|(_, file)| file.clone());
        files.extend(config.filter(|_| !self.credentials.replacements.is_empty()));
        files.sort();
        files.dedup();
        for file in files {
            let real = content(&file);
            let masked = self.credentials.masked(&real);
            if masked == real || !paths::inside_any(&file, &self.paths(Access::Read)) {
                continue;
            }
            self.grants.retain(|it| it.access != Access::Read || it.path != file);
            if paths::inside_any(&file, &self.paths(Access::Read)) {
                self.grant(Access::Hidden, file.clone(), "it holds a credential");
            }
            self.overlay(file, bridge_confine::Source::Text(masked));
        }
    }

    /// Only the entries that hold a kept credential still pass between a sign-in file and the run's copy.
    fn mask_sign_ins(&mut self, understood: &[PathBuf], kept: &[Kept]) {
        let placeholders = Vec::from_iter(self.credentials.held.iter().map(|it| it.placeholder.clone()));
        for folder in &mut self.private {
            for (name, file) in folder.sign_ins.iter().filter(|(_, file)| understood.contains(file)) {
                let shown: Map<_, _> =
                    serde_json::from_slice(&self.credentials.masked(&content(file))).unwrap_or_default();
                let is_kept = |entry: String| kept.iter().flat_map(|it| &it.values).any(|it| entry.contains(it));
                let crossing =
                    Vec::from_iter(shown.iter().filter(|(_, it)| is_kept(it.to_string())).map(|(key, _)| key.clone()));
                let first = shown.into_iter().filter(|(key, _)| !crossing.contains(key)).collect();
                folder.masked.insert(name.clone(), Masked { first, crossing, placeholders: placeholders.clone() });
            }
        }
    }
}

/// The longest comes first, since one value may be a part of another.
fn replacements(held: &[Held], known_by_last: Option<usize>) -> Vec<(String, String)> {
    let mut all = Vec::from_iter(held.iter().map(|it| (it.real.clone(), it.placeholder.clone())));
    let last = |text: &str| Some(text[text.len().checked_sub(known_by_last?)?..].to_owned());
    all.extend(held.iter().filter_map(|it| last(&it.real).zip(last(&it.placeholder))));
    all.sort_by_key(|(real, _)| std::cmp::Reverse(real.len()));
    all
}
