//! Turns a policy into a Seatbelt profile. Paths are passed as parameters, so none is ever parsed as profile text.

use crate::{Gap, Layer, Names, Policy, Report};
use std::ffi::OsString;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};

/// What any process needs in order to start, and nothing that reaches the user's data. `open`,
/// Apple events, the pasteboard and launchd's job interface stay denied.
const BASE: &str = r#"(version 1)
(deny default)
(allow process-fork process-exec)
(allow signal (target same-sandbox))
(allow process-info* (target same-sandbox))
(allow sysctl-read)
(deny sysctl-read (sysctl-name-prefix "kern.procargs"))
(allow file-read-metadata)
(allow file-read-data (literal "/"))
(allow file-read* file-write-data (literal "/dev/null") (literal "/dev/zero") (subpath "/dev/fd"))
(allow file-read* (literal "/dev/random") (literal "/dev/urandom"))
(allow ipc-posix-sem)
(allow mach-lookup
  (global-name "com.apple.system.opendirectoryd.libinfo")
  (global-name "com.apple.system.notification_center")
  (global-name "com.apple.system.logger")
  (global-name "com.apple.logd")
  (global-name "com.apple.trustd.agent"))
(allow network-bind network-inbound (local tcp "localhost:*"))
"#;

const OPEN_NETWORK: &str = r#"(allow network-bind network-inbound (local ip "*:*"))
(allow network-outbound (remote ip "*:*") (literal "/private/var/run/mDNSResponder"))
(allow mach-lookup (global-name "com.apple.SystemConfiguration.configd"))
"#;

const KEYCHAIN: &str = r#"(allow mach-lookup (global-name "com.apple.SecurityServer") (global-name "com.apple.securityd.xpc"))
"#;

pub struct Profile {
    pub text: String,
    /// The value of `P0`, `P1` and so on.
    pub parameters: Vec<PathBuf>,
}

impl Profile {
    /// The arguments for `sandbox-exec`, up to the program.
    pub fn arguments(&self) -> Vec<OsString> {
        let mut arguments = vec!["-p".into(), self.text.clone().into()];
        for (index, path) in self.parameters.iter().enumerate() {
            let mut definition = OsString::from(format!("P{index}="));
            definition.push(path);
            arguments.extend(["-D".into(), definition]);
        }
        arguments
    }

    pub fn allow_terminal(&mut self, terminal: &Path) {
        for path in [terminal, "/dev/tty".as_ref()] {
            self.rule("allow file-read* file-write-data file-ioctl", "literal", path);
        }
    }

    fn rule(&mut self, operations: &str, filter: &str, path: &Path) {
        let filter = self.filter(filter, path);
        self.text += &format!("({operations} {filter})\n");
    }

    fn filter(&mut self, filter: &str, value: impl Into<PathBuf>) -> String {
        self.parameters.push(value.into());
        format!("({filter} (param \"P{}\"))", self.parameters.len() - 1)
    }

    fn deny_names(&mut self, Names { beneath, patterns, except_in }: &Names) {
        if patterns.is_empty() {
            return;
        }
        let root = literally(&beneath.to_string_lossy());
        let exceptions: Vec<_> = except_in.iter().map(|name| literally(name)).collect();
        let except = self.filter("regex", format!("^{root}/(.*/)?({})/", exceptions.join("|")));
        for pattern in patterns {
            let name = pattern.split('*').map(literally).collect::<Vec<_>>().join("[^/]*");
            let named = self.filter("regex", format!("^{root}/(.*/)?{name}(/|$)"));
            self.text += &format!("(deny file-write* (require-all {named} (require-not {except})))\n");
        }
    }
}

/// A regular expression that matches exactly this text, ignoring ASCII case.
fn literally(text: &str) -> String {
    let escape = |c: char| match c {
        'a'..='z' | 'A'..='Z' => format!("[{}{}]", c.to_ascii_lowercase(), c.to_ascii_uppercase()),
        _ if "\\.^$*+?()[]{}|".contains(c) => format!("\\{c}"),
        _ => c.into(),
    };
    text.chars().map(escape).collect()
}

/// In a profile the last matching rule wins, so each exception comes after the rule that it overrides.
pub fn profile(policy: &Policy, proxy: Option<SocketAddr>) -> Profile {
    let mut profile = Profile { text: BASE.to_owned(), parameters: Vec::new() };
    for path in &policy.list {
        profile.rule("allow file-read-data", "literal", path);
    }
    let mut reads: Vec<_> = policy.hidden.iter().map(|path| (path, "deny file-read*")).collect();
    reads.extend(policy.read.iter().map(|path| (path, "allow file-read* file-map-executable")));
    reads.sort_by_key(|(path, _)| path.components().count());
    for (path, operations) in reads {
        profile.rule(operations, "subpath", path);
    }
    for path in policy.write.iter().chain(policy.scratch()) {
        profile.rule("allow file-read* file-map-executable file-write*", "subpath", path);
    }
    for path in policy.hidden.iter().filter(|path| policy.write.iter().any(|root| path.starts_with(root))) {
        profile.rule("deny file-read* file-write*", "subpath", path);
    }
    let mut pinned = Vec::new();
    for path in &policy.protected {
        profile.rule("deny file-write*", "subpath", path);
        // Renaming a parent, or putting a folder or link at a parent's name, would get around the rule above.
        for parent in path.ancestors().skip(1) {
            if policy.write.iter().any(|root| parent.starts_with(root)) && !pinned.contains(&parent) {
                profile.rule("deny file-write-unlink file-write-create", "literal", parent);
                pinned.push(parent);
            }
        }
    }
    profile.deny_names(&policy.protected_names);

    profile.rule("allow network-bind network-outbound", "subpath", &policy.tmp);
    for path in &policy.sockets {
        profile.rule("allow network-outbound", "literal", path);
    }
    let mut ports: Vec<_> = proxy.iter().chain(&policy.network.forward).map(SocketAddr::port).collect();
    ports.dedup();
    for port in ports {
        profile.text += &format!("(allow network-outbound (remote tcp \"localhost:{port}\"))\n");
    }
    if policy.network.open {
        profile.text += OPEN_NETWORK;
    }
    if policy.keyring {
        profile.text += KEYCHAIN;
    }
    profile
}

pub fn report(policy: &Policy) -> Report {
    let mut unenforced = vec![Gap::ProcessList, Gap::ProcessTree, Gap::InboundLoopback, Gap::LoopbackAddress];
    unenforced.extend(policy.network.open.then_some(Gap::Network));
    unenforced.extend(policy.keyring.then_some(Gap::Keyring));
    Report { layers: vec![Layer::Seatbelt], landlock_abi: None, unenforced }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Network;

    fn paths(list: &[&str]) -> Vec<PathBuf> {
        list.iter().map(PathBuf::from).collect()
    }

    fn rendered(policy: &Policy, proxy: Option<SocketAddr>) -> String {
        let Profile { text, parameters } = profile(policy, proxy);
        let values = parameters.iter().enumerate().map(|(index, path)| format!("; P{index}={}\n", path.display()));
        text + &values.collect::<String>()
    }

    #[test]
    fn a_writing_run_matches_its_snapshot() {
        let policy = Policy {
            read: paths(&["/usr", "/Users/u", "/Users/u/.ssh/known_hosts"]),
            hidden: paths(&["/Users/u/.ssh"]),
            write: paths(&["/Users/u/app"]),
            protected: paths(&["/Users/u/app/.git", "/Users/u/app/.vscode/tasks.json"]),
            protected_names: Names {
                beneath: "/Users/u/app".into(),
                patterns: vec![".envrc".into(), "mise.*.toml".into()],
                except_in: vec!["node_modules".into(), ".venv".into()],
            },
            tmp: "/private/tmp/run".into(),
            sockets: paths(&["/private/tmp/db.sock"]),
            network: Network {
                open: false,
                proxy: true,
                forward: vec![([127, 0, 0, 1], 5432).into()],
                ..Network::default()
            },
            ..Policy::default()
        };
        assert_eq!(rendered(&policy, Some(([127, 0, 0, 1], 50000).into())), include_str!("../snapshots/write.sb"));
    }

    #[test]
    fn an_open_network_and_the_keychain_match_their_snapshot_and_are_reported() {
        let policy = Policy {
            read: paths(&["/usr", "/Users/u/repo/app"]),
            list: paths(&["/Users/u/repo"]),
            tmp: "/private/tmp/run".into(),
            network: Network { open: true, ..Network::default() },
            keyring: true,
            ..Policy::default()
        };
        assert_eq!(rendered(&policy, None), include_str!("../snapshots/open.sb"));
        assert!(report(&policy).unenforced.ends_with(&[Gap::Network, Gap::Keyring]));
    }

    #[test]
    fn a_path_never_enters_the_profile_text() {
        let hostile = "/tmp/\")) (allow default) ;";
        let profile = profile(&Policy { write: paths(&[hostile]), ..Policy::default() }, None);
        assert!(!profile.text.contains("allow default"));
        assert!(profile.arguments().contains(&format!("P0={hostile}").into()));
    }
}
