//! hyper parses a request, and the host reads its target. None but a listed one is allowed, and the setting
//! that a refusal names allows it. The input is the request's target, after `C` for a CONNECT.

#![no_main]

use bridge_manifest::hosts::{HostPattern, Verdict};
use bridge_policy::Allowlist;

libfuzzer_sys::fuzz_target!(|text: &str| {
    let _ = text.parse::<HostPattern>();
    let (tunnel, uri) = text.strip_prefix('C').map_or((false, text), |uri| (true, uri));
    let Some(target) = uri.parse().ok().and_then(|uri: hyper::Uri| bridge_proxy::target_of(&uri, tunnel)) else {
        return;
    };
    let manifest = ["api.example.com", "*.example.org:8443"].map(|host| host.parse().expect("a pattern")).to_vec();
    let named = target.to_string();
    let listed =
        ["api.example.com:443", "api.example.com:80"].contains(&named.as_str()) || named.ends_with(".example.org:8443");
    assert_eq!(Allowlist { manifest, ..Allowlist::default() }.judge(&target) != Verdict::Refused, listed, "{named}");
    let advice = target.as_setting().parse::<HostPattern>();
    assert!(advice.is_ok_and(|pattern| pattern.matches(&target)), "{named}");
});
