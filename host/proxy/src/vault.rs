//! The credentials that the jail knows only by placeholders, and what may be done with a request's headers.

use crate::refresh::SignIn;
use crate::scrub::Scrubber;
use crate::tls::Authority;
use bridge_base::placeholder;
use bridge_manifest::credentials::Route;
use bridge_manifest::hosts::{HostPattern, Target};
use hyper::Request;
use hyper::header::{COOKIE, HeaderValue};
use serde_json::{Map, Value};
use std::net::SocketAddr;
use std::sync::{Mutex, MutexGuard, PoisonError};

/// Where providers look for a key, whatever a manifest declares.
const KEY_HEADERS: [&str; 5] = ["authorization", "x-api-key", "api-key", "x-goog-api-key", "cf-aig-authorization"];
const KEY_PARAMETERS: [&str; 4] = ["key", "api_key", "api-key", "access_token"];
const ISSUED: [&str; 3] = ["access_token", "refresh_token", "id_token"];
const MOST_KEYS: usize = 1000;

pub struct Key {
    pub real: String,
    pub placeholder: String,
    pub route: Route,
}

pub struct Guard {
    /// The hosts whose requests are read.
    pub hosts: Vec<HostPattern>,
    /// Those of them that may get an unknown key. None if all may.
    pub trusting: Option<Vec<HostPattern>>,
    /// Texts that hold a key which the jail has for real.
    pub accepted: Vec<String>,
    /// At these hosts a cookie could stand for someone's account.
    pub without_cookies: Vec<HostPattern>,
    pub headers: Vec<String>,
    /// The fields of a reply that issue a token, beside OAuth's.
    pub issued: Vec<String>,
}

pub struct Vault {
    /// Each with the sign-in whose access token it is or was.
    keys: Mutex<Vec<(Key, Option<usize>)>>,
    pub(crate) sign_ins: Vec<SignIn>,
    guard: Guard,
    pub(crate) authority: Authority,
}

/// A request carries a key that is not the user's.
pub struct Foreign;

fn any(hosts: &[HostPattern], target: &Target) -> bool {
    hosts.iter().any(|host| host.matches(target))
}

impl Vault {
    pub fn new(keys: Vec<Key>, sign_ins: Vec<SignIn>, guard: Guard, authority: Authority) -> Self {
        let with_sign_in = |key: Key| {
            let sign_in = sign_ins.iter().position(|it| it.first.access == key.real);
            (key, sign_in)
        };
        Self { keys: Mutex::new(keys.into_iter().map(with_sign_in).collect()), sign_ins, guard, authority }
    }

    fn keys(&self) -> MutexGuard<'_, Vec<(Key, Option<usize>)>> {
        self.keys.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(crate) fn guards(&self, target: &Target) -> bool {
        any(&self.guard.hosts, target)
    }

    /// Whether `target` may get a key that the host does not know.
    pub(crate) fn trusts(&self, target: &Target) -> bool {
        self.guard.trusting.as_ref().is_none_or(|hosts| any(hosts, target))
    }

    /// The guarded host that a loopback address stands for, by the name that the user has given it.
    pub(crate) fn host_at(&self, address: SocketAddr) -> Option<Target> {
        self.guard.hosts.iter().filter(|host| host.loopback().contains(&address)).find_map(HostPattern::target)
    }

    pub(crate) fn uses_tls(&self) -> bool {
        self.keys().iter().any(|(key, _)| key.route.hosts.iter().any(|host| !key.route.plain.contains(host)))
    }

    /// The placeholder for a value, which is held from now on. None if there are too many.
    pub(crate) fn hold(&self, real: &str, route: &Route, sign_in: Option<usize>) -> Option<String> {
        let mut keys = self.keys();
        if let Some((known, _)) = keys.iter().find(|(key, _)| key.real == real || key.placeholder == real) {
            return Some(known.placeholder.clone());
        }
        let placeholder = (keys.len() < MOST_KEYS).then(|| placeholder::new(real))?;
        keys.push((Key { real: real.into(), placeholder: placeholder.clone(), route: route.clone() }, sign_in));
        Some(placeholder)
    }

    pub(crate) fn route_of(&self, sign_in: usize) -> Route {
        self.keys().iter().find(|(_, of)| *of == Some(sign_in)).map(|(key, _)| key.route.clone()).unwrap_or_default()
    }

    pub(crate) fn is_placeholder(&self, text: &str) -> bool {
        self.keys().iter().any(|(key, _)| key.placeholder == text)
    }

    /// A value may start with a scheme such as `Bearer`. All the rest must be one key of the user's.
    fn is_users(&self, value: &str) -> bool {
        let key =
            value.trim().split_once(' ').filter(|(scheme, _)| scheme.len() <= 8).map_or(value, |(_, key)| key).trim();
        let is_whole_in = |text: &String| {
            let is_apart = |beside: Option<char>| beside.is_none_or(|it| " \n\r\t\"',;:=".contains(it));
            text.match_indices(key).any(|(at, _)| {
                is_apart(text[..at].chars().next_back()) && is_apart(text[at + key.len()..].chars().next())
            })
        };
        key.is_empty()
            || key.eq_ignore_ascii_case("bearer")
            || self.keys().iter().any(|(it, _)| it.placeholder == key || it.real == key)
            || self.guard.accepted.iter().any(is_whole_in)
    }

    fn check<B>(&self, request: &mut Request<B>, target: &Target) -> Result<(), Foreign> {
        if self.trusts(target) {
            return Ok(());
        }
        if any(&self.guard.without_cookies, target) {
            request.headers_mut().remove(COOKIE);
        }
        let names = KEY_HEADERS.into_iter().chain(self.guard.headers.iter().map(String::as_str));
        let in_headers =
            names.flat_map(|name| request.headers().get_all(name)).map(|it| String::from_utf8_lossy(it.as_bytes()));
        let query = url::form_urlencoded::parse(request.uri().query().unwrap_or_default().as_bytes());
        let in_query =
            query.filter(|(name, _)| KEY_PARAMETERS.contains(&&*name.to_ascii_lowercase())).map(|(_, value)| value);
        if in_headers.chain(in_query).all(|value| self.is_users(&value)) { Ok(()) } else { Err(Foreign) }
    }

    /// Swaps in each credential that may go to `target`, and returns the route of one.
    pub(crate) fn admit<B>(
        &self,
        request: &mut Request<B>,
        target: &Target,
        is_tls: bool,
    ) -> Result<Option<Route>, Foreign> {
        self.check(request, target)?;
        let mut used = None;
        for (name, value) in request.headers_mut().iter_mut() {
            let Ok(text) = value.to_str() else { continue };
            // The key must be the header's whole value, after any scheme.
            let (scheme, shown) = text.split_at(text.rfind(' ').map_or(0, |at| at + 1));
            let is_meant = |key: &Key| key.placeholder == shown && key.route.allows(target, is_tls, name.as_str());
            let found = self
                .keys()
                .iter()
                .find(|(key, _)| is_meant(key))
                .map(|(key, of)| (key.real.clone(), key.route.clone(), *of));
            let Some((first, route, sign_in)) = found else { continue };
            // Another run, or the user's own CLI, may have refreshed the sign-in.
            let store = sign_in.map(|at| &self.sign_ins[at].store).filter(|store| store.is_quick());
            let now = store.and_then(|store| store.read().ok()).map(|tokens| tokens.access);
            let real = now.filter(|now| self.hold(now, &route, sign_in).is_some()).unwrap_or(first);
            if let Ok(mut swapped) = HeaderValue::from_str(&format!("{scheme}{real}")) {
                swapped.set_sensitive(true);
                (*value, used) = (swapped, Some(route));
            }
        }
        Ok(used)
    }

    /// Holds the tokens that a reply issues. They may go wherever the credential that asked for them may.
    pub(crate) fn hold_issued(&self, reply: &Map<String, Value>, route: &Route) -> Option<()> {
        let names = ISSUED.into_iter().chain(self.guard.issued.iter().map(String::as_str));
        let mut issued = names.filter_map(|name| reply.get(name)?.as_str()).filter(|it| it.len() >= 8);
        issued.try_for_each(|token| self.hold(token, route, None).map(drop))
    }

    pub(crate) fn scrubber(&self) -> Scrubber {
        Scrubber::new(self.keys().iter().map(|(key, _)| (&*key.real, &*key.placeholder)))
    }
}
