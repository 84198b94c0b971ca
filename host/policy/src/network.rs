//! Which hosts a run may reach.

use bridge_manifest::hosts::{HostPattern, Target, Verdict};
use serde::{Deserialize, Serialize};
use std::net::SocketAddr;

#[derive(
    Clone,
    Copy,
    Debug,
    Default,
    PartialEq,
    Serialize,
    Deserialize,
    strum::Display,
    strum::EnumString,
    strum::VariantNames,
)]
#[strum(serialize_all = "kebab-case")]
#[serde(rename_all = "kebab-case")]
pub enum NetworkMode {
    #[default]
    Allowlist,
    Open,
    None,
}

/// What a host is to the CLI.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Role {
    /// It works without.
    Side,
    Unknown,
    /// It can serve a model or a sign-in.
    Provider,
    /// The user has named it as one.
    NamedProvider,
}

#[derive(Clone, Debug, Default)]
pub struct Allowlist {
    pub mode: NetworkMode,
    pub manifest: Vec<HostPattern>,
    /// The manifest's `side_hosts`.
    pub side: Vec<HostPattern>,
    /// From base URLs in passed variables, and from the providers that the user has set the CLI up with.
    pub providers: Vec<HostPattern>,
    /// From `--allow-host`.
    pub operator: Vec<HostPattern>,
    /// Each administrator's list, all of which must agree.
    pub ceilings: Vec<Vec<HostPattern>>,
}

impl Allowlist {
    pub fn judge(&self, target: &Target) -> Verdict {
        let listed = |list: &[HostPattern]| list.iter().any(|pattern| pattern.matches(target));
        match self.mode {
            _ if !self.within_ceilings(&target.clone().into()) => Verdict::Refused,
            NetworkMode::Open => Verdict::Allowed,
            NetworkMode::Allowlist if listed(&self.operator) || listed(&self.providers) => Verdict::Allowed,
            NetworkMode::Allowlist if listed(&self.manifest) || listed(&self.side) => Verdict::PublicOnly,
            _ => Verdict::Refused,
        }
    }

    pub fn role(&self, target: &Target) -> Role {
        let listed = |list: &[HostPattern]| list.iter().any(|pattern| pattern.matches(target));
        match () {
            () if listed(&self.providers) => Role::NamedProvider,
            () if listed(&self.manifest) => Role::Provider,
            () if listed(&self.side) => Role::Side,
            () => Role::Unknown,
        }
    }

    pub fn within_ceilings(&self, pattern: &HostPattern) -> bool {
        self.ceilings.iter().all(|ceiling| ceiling.iter().any(|listed| listed.covers(pattern)))
    }

    /// Whether the operator's word is all that a refused target lacks.
    pub fn could_allow(&self, target: &Target) -> bool {
        self.mode == NetworkMode::Allowlist && self.within_ceilings(&target.clone().into())
    }

    /// The setting that would allow `target`.
    pub fn advice(&self, target: &Target) -> String {
        let host = target.as_setting();
        match self.mode {
            _ if !self.within_ceilings(&target.clone().into()) => format!("\"{host}\" in the administrator's hosts"),
            NetworkMode::None => format!("--network allowlist --allow-host {host}"),
            _ => format!("--allow-host {host}"),
        }
    }

    /// The loopback ports that are reachable at their usual address.
    pub fn forwarded(&self) -> Vec<SocketAddr> {
        let mut addresses: Vec<_> =
            self.operator.iter().chain(&self.providers).flat_map(HostPattern::loopback).collect();
        addresses.retain(|address| self.judge(&(*address).into()) == Verdict::Allowed);
        addresses.sort();
        addresses.dedup();
        addresses
    }
}
