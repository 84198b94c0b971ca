//! The hosts that a child has reached and been refused, as the proxy and the broker saw them.

use bridge_audit::evidence::{Hosts, OTHER_HOSTS, ReachedHost, RefusedHost};
use bridge_confine::{Child, Connections, Refused};
use bridge_manifest::hosts::Target;
use bridge_proxy::Proxy;

fn named<T>(all: Connections<T>, target: impl Fn(T) -> Option<Target>) -> impl Iterator<Item = (String, u32)> {
    let listed = all.listed.into_iter().filter_map(move |(place, count)| Some((target(place)?.to_string(), count)));
    listed.chain((all.others > 0).then(|| (OTHER_HOSTS.into(), all.others)))
}

pub fn of(child: &Child, proxy: &Proxy) -> Hosts {
    let proxied = proxy.reached().into_iter().map(|it| ReachedHost {
        host: it.target.map_or(OTHER_HOSTS.into(), |target| target.to_string()),
        connections: it.connections,
        bytes_sent: Some(it.sent),
        bytes_received: Some(it.received),
    });
    let direct = named(child.direct_connections(), |address| Some(address.into()))
        .map(|(host, connections)| ReachedHost { host, connections, bytes_sent: None, bytes_received: None });
    let address = |refused| if let Refused::Address(address) = refused { Some(address.into()) } else { None };
    let refused = named(proxy.refused(), Some).chain(named(child.refused(), address));
    let (reached, refused) = (proxied.chain(direct), refused.map(|(host, attempts)| RefusedHost { host, attempts }));
    let mut hosts = Hosts::default();
    hosts.add(Hosts { reached: reached.collect(), refused: refused.collect() });
    hosts
}
