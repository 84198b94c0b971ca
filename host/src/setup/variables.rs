//! The variables of this shell that the server needs. Many clients start the server without them.

use bridge_config::{Agent, Settings};
use bridge_policy::setup::{Needs, Reading};
use bridge_policy::tools;
use std::collections::{BTreeMap, BTreeSet};

const PLACES: &[&str] = &["XDG_CONFIG_HOME", "XDG_DATA_HOME", "XDG_STATE_HOME", "XDG_CACHE_HOME", "MCP_BRIDGE_LOG_DIR"];
#[rustfmt::skip]
const PROXIES: &[&str] = &[
    "BRIDGE_BYPASS_PROXY", "HTTPS_PROXY", "HTTP_PROXY", "ALL_PROXY", "NO_PROXY", "https_proxy", "http_proxy", "all_proxy",
    "no_proxy",
];

pub struct Variables {
    /// The variables that hold a path, whose values may be written to a config.
    pub places: BTreeMap<String, String>,
    /// The other variables. Only their names are kept.
    pub others: BTreeSet<String>,
}

impl Variables {
    pub fn of(agents: &[Agent], settings: &Settings) -> Self {
        let mut places: Vec<&str> =
            PLACES.iter().copied().chain(bridge_manifest::variables::certificates().map(|name| name as &str)).collect();
        places.extend(tools::homes().map(|name| name as &str));
        let mut others: BTreeSet<String> =
            PROXIES.iter().filter(|_| settings.host.upstream.is_some()).map(|name| (*name).into()).collect();
        let machine = &settings.host.policy.places;
        for Agent { adapter, settings } in agents {
            let manifest = &adapter.manifest;
            places.extend(manifest.folders.values().filter_map(|folder| folder.moved_by.as_deref()));
            others.extend(manifest.env.pass.iter().chain(&settings.grants.env).cloned());
            others.extend(
                Needs::of(manifest, Default::default(), machine, &|_| Reading::Allowed)
                    .variables
                    .into_iter()
                    .map(|need| need.what),
            );
            let own = manifest.settings.keys().map(String::as_str).chain(["CWD", "TIMEOUT_MS"]);
            others.extend(own.map(|name| manifest.variable(name)));
        }
        let place = |name: &str| Some((name.to_owned(), settings.host.env().path(name)?.to_str()?.to_owned()));
        let places: BTreeMap<_, _> = places.into_iter().filter_map(place).collect();
        others.retain(|name| settings.host.env().text(name).is_some() && !places.contains_key(name));
        Self { places, others }
    }

    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.places.keys().chain(&self.others).map(String::as_str)
    }
}
