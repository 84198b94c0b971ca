//! Hosts, as a request names them and as a list allows them.

use serde::{Deserialize, Serialize};
use std::fmt;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::str::FromStr;
use url::Host;

/// A host in canonical form, with a port, so that `0x7f.1` or `Example.COM.` cannot pass for another host.
#[derive(Clone, Debug, PartialEq)]
pub struct Target {
    pub host: Host,
    pub port: u16,
}

fn parse_host(text: &str) -> Option<Host> {
    match Host::parse(text.strip_suffix('.').unwrap_or(text)).ok()? {
        Host::Ipv6(ip) => Some(ip.to_ipv4_mapped().map_or(Host::Ipv6(ip), Host::Ipv4)),
        Host::Domain(name) if !name.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c)) => None,
        Host::Domain(name) if name.split('.').any(str::is_empty) => None,
        host => Some(host),
    }
}

impl Target {
    pub fn new(host: &str, port: u16) -> Option<Self> {
        Some(Self { host: parse_host(host)?, port })
    }

    /// The shortest `--allow-host` value that covers this target.
    pub fn as_setting(&self) -> String {
        if matches!(self.port, 80 | 443) && self.loopback().is_empty() {
            self.host.to_string()
        } else {
            self.to_string()
        }
    }

    /// The loopback addresses that this target stands for. Empty if the target is not on this machine.
    pub fn loopback(&self) -> Vec<SocketAddr> {
        let addresses: Vec<IpAddr> = match &self.host {
            Host::Domain(name) if name == "localhost" => vec![Ipv4Addr::LOCALHOST.into(), Ipv6Addr::LOCALHOST.into()],
            Host::Domain(_) => Vec::new(),
            Host::Ipv4(ip) => vec![(*ip).into()],
            Host::Ipv6(ip) => vec![(*ip).into()],
        };
        addresses.into_iter().filter(IpAddr::is_loopback).map(|ip| (ip, self.port).into()).collect()
    }
}

impl From<SocketAddr> for Target {
    fn from(address: SocketAddr) -> Self {
        let host = match address.ip().to_canonical() {
            IpAddr::V4(ip) => Host::Ipv4(ip),
            IpAddr::V6(ip) => Host::Ipv6(ip),
        };
        Self { host, port: address.port() }
    }
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.host, self.port)
    }
}

/// `host`, `host:port` or `*.suffix`. Without a port it covers 443 and 80.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct HostPattern {
    host: Host,
    below: bool,
    port: Option<u16>,
}

impl HostPattern {
    pub fn matches(&self, target: &Target) -> bool {
        self.covers(&target.clone().into())
    }

    pub fn covers(&self, other: &Self) -> bool {
        let host = match (&self.host, &other.host) {
            (Host::Domain(suffix), Host::Domain(name)) if self.below && name != suffix => {
                name.strip_suffix(suffix).is_some_and(|rest| rest.ends_with('.'))
            }
            (ours, theirs) => ours == theirs && self.below == other.below,
        };
        let local = |pattern: &Self| pattern.loopback();
        let same_machine = !local(other).is_empty() && local(other).iter().all(|address| local(self).contains(address));
        same_machine || host && (self.port == other.port || self.port.is_none() && matches!(other.port, Some(80 | 443)))
    }

    /// None if it stands for several.
    pub fn target(&self) -> Option<Target> {
        self.port.filter(|_| !self.below).map(|port| Target { host: self.host.clone(), port })
    }

    pub fn loopback(&self) -> Vec<SocketAddr> {
        self.target().map(|target| target.loopback()).unwrap_or_default()
    }
}

impl From<Target> for HostPattern {
    fn from(Target { host, port }: Target) -> Self {
        Self { host, below: false, port: Some(port) }
    }
}

impl FromStr for HostPattern {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let wrong = || format!("`{text}` is not a host; write example.com, *.example.com or localhost:8080");
        let (name, port) = match text.trim().rsplit_once(':').filter(|(_, port)| !port.ends_with(']')) {
            Some((name, port)) => (name, Some(port.parse().ok().filter(|port| *port > 0).ok_or_else(wrong)?)),
            None => (text.trim(), None),
        };
        let suffix = name.strip_prefix("*.");
        let host = parse_host(suffix.unwrap_or(name)).ok_or_else(wrong)?;
        if suffix.is_some() && !matches!(&host, Host::Domain(name) if name.contains('.')) {
            return Err(format!("`{text}` is too wide; a wildcard needs a domain, as in *.example.com"));
        }
        if port.is_none() && !(Target { host: host.clone(), port: 0 }).loopback().is_empty() {
            return Err(format!("`{text}` is this machine, so it needs a port, as in {name}:8080"));
        }
        Ok(Self { host, below: suffix.is_some(), port })
    }
}

impl TryFrom<String> for HostPattern {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}

impl fmt::Display for HostPattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let port = self.port.map(|port| format!(":{port}")).unwrap_or_default();
        f.pad(&format!("{}{}{port}", if self.below { "*." } else { "" }, self.host))
    }
}

impl From<HostPattern> for String {
    fn from(pattern: HostPattern) -> Self {
        pattern.to_string()
    }
}

/// An allowlist's decision on a target.
#[derive(Debug, PartialEq)]
pub enum Verdict {
    Refused,
    /// Allowed unless the name leads to a private address.
    PublicOnly,
    Allowed,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_with_an_empty_label_is_no_host() {
        assert!(Target::new("a.example.com.", 443).is_some());
        assert!(["a.example.com..", ".example.com", "a..example.com"].iter().all(|it| Target::new(it, 443).is_none()));
    }

    fn matches(pattern: &str, host: &str, port: u16) -> bool {
        pattern.parse::<HostPattern>().unwrap().matches(&Target::new(host, port).unwrap())
    }

    #[test]
    fn a_wildcard_covers_only_names_below_its_suffix() {
        assert!(matches("*.example.com", "A.b.Example.com.", 443));
        for outside in ["example.com", "badexample.com", "example.com.evil.test"] {
            assert!(!matches("*.example.com", outside, 443), "{outside}");
        }
    }

    #[test]
    fn a_host_without_a_port_covers_the_web_ports_only() {
        assert!(matches("example.com", "example.com", 80));
        assert!(!matches("example.com", "example.com", 22));
        assert!(!matches("example.com:8443", "example.com", 443));
    }

    #[test]
    fn a_loopback_port_is_tied_to_its_address() {
        assert!(matches("localhost:81", "127.0.0.1", 81));
        assert!(matches("127.0.0.1:81", "[::ffff:127.0.0.1]", 81));
        assert!(!matches("localhost:81", "127.0.0.2", 81));
        assert!(!matches("localhost:81", "127.0.0.1", 82));
    }

    #[test]
    fn what_is_not_a_host_is_refused() {
        for wrong in ["", "*", "*.com", "https://example.com", "a b", "example.com:0", "localhost", "a.*.com", "::1"] {
            assert!(wrong.parse::<HostPattern>().is_err(), "{wrong}");
        }
    }
}
