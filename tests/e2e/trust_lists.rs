//! The lists of signers and of revocations, as people write them.

use crate::signing::variant;
use crate::support::{World, on_path};
use sha2::{Digest, Sha256};

/// A world with a signed adapter, its path and the signer's public key.
fn signed_world() -> (World, String, String) {
    let world = World::new();
    let (file, (key, public)) =
        (world.write(world.outside.join("a.wasm"), variant()), world.key("signer", "-C me@host"));
    world.sign(&file, &key, "bridge-adapter");
    (world, file.to_str().unwrap().into(), public.trim().into())
}

#[rustfmt::skip]
const LISTS: &[&str] = &[
    "me KEY", "me KEY\r\n", "\"me,an other\" KEY", "me,\"an other\" KEY", "* KEY", "m? KEY", "\"\" KEY",
    "!me KEY", "!you KEY", "me,!me KEY", "me,!* KEY", "m*,!m* KEY", "*,!you KEY", "!me,you KEY",
    "me namespaces=\"git\",namespaces=\"bridge-adapter\" KEY", "me namespaces=\"bridge-adapter\",namespaces=\"git\" KEY",
    "me namespaces=bridge-adapter KEY", "me NAMESPACES=\"bridge-*\" KEY", "me namespaces=\"Bridge-*\" KEY",
    "me namespaces=\"git, bridge-adapter\" KEY", "me namespaces=\"bridge-adapter\", KEY", "me namespaces=\"\" KEY",
    "me ,namespaces=\"bridge-adapter\" KEY", "me namespaces=\"a\\\"b,bridge-adapter\" KEY", "me namespaces=\"!git\" KEY",
    "me namespaces=\"git\" KEY\nme KEY", "me cert-authority KEY", "me cert-authority=\"x\" KEY", "me no-such KEY",
    "me ssh-new AAAA\nme KEY", "me KEY\nyou ssh-new AAAA", "me\nme KEY", "me no-such KEY\nme KEY", "me KEY say \"hi",
    "me valid-after=\"20200101UTC\" KEY", "me valid-after=\"20200101z\" KEY", "me valid-after=\"19700101Z\" KEY",
    "me valid-after=20200101 KEY", "me valid-before=\"99991231235959Z\" KEY", "me valid-before=\"20200101Z\" KEY",
    "me valid-after=\"29990101\",valid-after=\"20200101\" KEY", "me valid-after=\"20200101\"valid-before=\"29990101\" KEY",
];

#[test]
fn we_trust_exactly_what_ssh_keygen_accepts_for_some_identity() {
    require!(on_path("ssh-keygen").is_some(), "ssh-keygen");
    let (mut world, file, public) = signed_world();
    let mut cases = Vec::from_iter(LISTS.iter().map(|list| ("UTC", list.to_string())));
    // One of these has daylight saving at any time of the year.
    for zone in ["CET-1CEST,M3.1.0,M11.1.0", "AEST-10AEDT,M10.1.0,M4.1.0", "XXX+8"] {
        for (minutes, option) in
            [(-90, "before"), (-30, "before"), (30, "before"), (-90, "after"), (-30, "after"), (30, "after")]
        {
            let time = world.set("TZ", zone).sh(&format!("date -d '{minutes} minutes' +%Y%m%d%H%M")).ok();
            cases.push((zone, format!("me valid-{option}=\"{time}\" KEY")));
        }
    }
    let mut trusted = 0;
    for (zone, list) in &cases {
        world.set("TZ", zone);
        let trust = world.write(world.trust_file(), list.replace("KEY", &public));
        let verify =
            format!("ssh-keygen -Y verify -f {} -I $who -n bridge-adapter -s {file}.sig < {file}", trust.display());
        let theirs = world.sh(&format!("for who in me you mr; do {verify} && exit; done; exit 1"));
        let ours = world.run(&["adapter", "verify", &file]);
        assert_eq!(ours.code, theirs.code, "{list:?} in {zone}: {ours:?} {theirs:?}");
        trusted += usize::from(ours.code == Some(0));
    }
    assert!((20..cases.len() - 20).contains(&trusted), "{trusted}");
}

#[test]
fn a_revocation_list_revokes_all_that_it_names_or_is_refused() {
    require!(on_path("ssh-keygen").is_some(), "ssh-keygen");
    let (world, file, public) = signed_world();
    world.write(world.trust_file(), format!("me {public}"));
    let (digest, other) =
        (format!("sha256:{}", hex::encode(Sha256::digest(variant()))), format!("sha256:{}", "0".repeat(64)));
    let other_key = world.key("other", "-C you@host").1.trim().to_owned();
    let listed = |hash| world.sh(&format!("ssh-keygen -l -E {hash} -f ../outside/signer.pub")).ok();
    let verify = |text: &str| {
        world.write(world.trust_file().with_file_name("revoked"), text);
        world.run(&["adapter", "verify", &file])
    };
    for text in [
        format!("{other}\r{digest}\r"),
        format!("# revoked\r{digest}"),
        format!("{other} {digest}"),
        format!("{other},{digest} # both"),
        format!("{other_key} {public}"),
        format!("{other_key}{public}"),
        format!("{other_key}\r{public}"),
        format!("{other}\n\u{feff}{digest}"),
        format!("me namespaces=\"git\" {public}"),
        listed("sha256"),
    ] {
        assert_has!(verify(&text).complaint(1), "is revoked");
    }
    for text in
        [format!("{other}{digest}"), format!("{other} {}", &digest[..40]), listed("sha512"), listed("md5"), "me".into()]
    {
        assert_has!(verify(&text).complaint(1), "line 1 holds what is not");
    }
    verify(&format!("{other} a comment # not {digest}\n{other_key}\n")).ok();
}

#[test]
fn a_link_that_leads_nowhere_is_not_taken_for_no_file() {
    let places = ["bridge-host/config.toml", "bridge-host/revoked", "bridge-host", ""];
    for place in places.map(|name| format!(".config/{name}")) {
        let world = World::new();
        let link = world.home.join(place.trim_end_matches('/'));
        std::fs::create_dir_all(link.parent().unwrap()).unwrap();
        std::os::unix::fs::symlink(world.outside.join("unmounted"), &link).unwrap();
        assert_has!(
            world.run(&["ask", "codex", "x"]).complaint(2),
            format!("{} is a link that leads nowhere", link.display())
        );
    }
}
