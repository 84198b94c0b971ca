//! Where a request wants to go, and whether an address is a public one.

use bridge_manifest::hosts::Target;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};

/// Where a request to the proxy wants to go: `host:port` for a tunnel, else an `http` URL.
pub fn target_of(uri: &hyper::Uri, tunnel: bool) -> Option<Target> {
    let port =
        if tunnel { uri.port_u16()? } else { (uri.scheme_str()? == "http").then(|| uri.port_u16().unwrap_or(80))? };
    Target::new(uri.host()?, port).filter(|_| port > 0)
}

/// Whether the addresses that `target` resolved to lead to the public internet.
///
/// Some VPNs answer every name with an address in 198.18.0.0/15, and carry a connection to that address on to the name's
/// real host. Their IPv6 answers are in private ranges that differ from one to the next, so those are dropped.
pub fn keep_public(target: &Target, addresses: &mut Vec<SocketAddr>) -> bool {
    let is_fake =
        |address: &SocketAddr| matches!(address.ip(), IpAddr::V4(ip) if matches!(ip.octets(), [198, 18 | 19, ..]));
    if matches!(target.host, url::Host::Domain(_)) && addresses.iter().any(is_fake) {
        addresses.retain(is_fake);
        return true;
    }
    addresses.iter().all(|address| is_public(address.ip()))
}

/// Whether an address is on the public internet, and not on this machine or a private network.
fn is_public(ip: IpAddr) -> bool {
    match ip.to_canonical() {
        IpAddr::V4(ip) => {
            let special =
                matches!(ip.octets(), [0 | 224.., ..] | [100, 64..=127, ..] | [192, 0, 0, _] | [198, 18 | 19, ..]);
            !(special || ip.is_private() || ip.is_loopback() || ip.is_link_local())
        }
        IpAddr::V6(ip) => match ip.segments() {
            // NAT64 and 6to4 carry an IPv4 address.
            [0x64, 0xff9b, 0, 0, 0, 0, high, low] | [0x2002, high, low, ..] => {
                is_public(Ipv4Addr::from(u32::from(high) << 16 | u32::from(low)).into())
            }
            [first, ..] => first & 0xe000 == 0x2000,
        },
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn private_addresses_are_known_in_every_spelling() {
        for private in [
            "10.1.1.1",
            "169.254.1.1",
            "100.64.0.1",
            "0.0.0.0",
            "::1",
            "fe80::1",
            "fd00::1",
            "::ffff:10.0.0.1",
            "64:ff9b::a00:1",
        ] {
            assert!(!is_public(private.parse().unwrap()), "{private}");
        }
        assert!(is_public("203.0.113.9".parse().unwrap()) && is_public("2001:db8::1".parse().unwrap()));
    }
}
