//! Turns a policy into a Seatbelt profile. Paths are passed as parameters, so none is ever parsed as profile text.

use crate::{Gap, Layer, Names, Policy, Report, Tag};
use std::collections::BTreeSet;
use std::ffi::OsString;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};

/// What any process needs in order to start, and nothing that reaches the user's data. `open`,
/// Apple events, the pasteboard and launchd's job interface stay denied.
const BASE: &str = r#"(version 1)
(deny default)
(allow process-fork process-exec)
(allow signal (target same-sandbox))
(allow sysctl-read)
(allow sysctl-write (sysctl-name "kern.grade_cputype"))
(allow file-read-metadata)
(allow file-read-data (literal "/"))
(allow file-read* file-map-executable (subpath "/System/Volumes/Preboot/Cryptexes"))
(allow file-read* file-write-data (literal "/dev/null") (literal "/dev/zero") (subpath "/dev/fd"))
(allow file-read* (literal "/dev/random") (literal "/dev/urandom"))
(allow file-read* (literal "/Library/Preferences/com.apple.dt.Xcode.plist"))
(allow ipc-posix-sem)
(allow ipc-posix-shm-read* (ipc-posix-name "apple.shm.notification_center"))
(allow mach-lookup
  (global-name "com.apple.system.opendirectoryd.libinfo")
  (global-name "com.apple.system.notification_center")
  (global-name "com.apple.system.logger")
  (global-name "com.apple.logd")
  (global-name "com.apple.SystemConfiguration.configd"))
(allow system-socket (socket-domain AF_UNIX))
(allow network-bind network-inbound (local tcp "localhost:*"))
"#;

/// `(deny default)` cannot be trusted with these. The two `fcntl` commands, `F_MAKECOMPRESSED` and `F_TRANSFEREXTENTS`,
/// change a file through a read-only descriptor. A hard link, or a clone of a folder, gives a file a path that its
/// rules do not name.
const BEYOND_DEFAULT: &str = r#"(deny system-fcntl (fcntl-command 80 110))
(deny file-link)
(deny file-clone (vnode-type DIRECTORY))
(deny mach-lookup (xpc-service-name-prefix ""))
(deny nvram*)
"#;

/// Another process's environment can be read unless both the sysctl and `process-info-pidinfo` are denied.
const OTHER_PROCESSES: &str = r#"(deny sysctl-read (sysctl-name-prefix "kern.procargs"))
(deny process-info*)
(deny process-info-pidinfo)
(allow process-info* (target self) (target same-sandbox))
(allow process-info-pidinfo (target self) (target same-sandbox))
(allow process-info-listpids)
"#;

/// The service checks each domain against the caller's profile. Applications keep tokens in theirs, so only codex's is
/// open: codex does not start unless it can look there for an administrator's requirements.
const PREFERENCES: &str = r#"(allow mach-lookup
  (global-name "com.apple.cfprefsd.daemon")
  (global-name "com.apple.cfprefsd.agent")
  (local-name "com.apple.cfprefsd.agent"))
(allow ipc-posix-shm-read* (ipc-posix-name-prefix "apple.cfprefs."))
(allow user-preference-read (preference-domain "com.openai.codex"))
"#;

/// The kernel gives the extension for a terminal to the sandbox that made it, so the user's own stay shut.
const NEW_TERMINALS: &str = r#"(allow pseudo-tty)
(allow file-read* file-write-data file-ioctl (literal "/dev/ptmx"))
(allow file-read* file-write* file-ioctl (require-all (regex #"^/dev/ttys[0-9]+$") (extension "com.apple.sandbox.pty")))
"#;

/// Go and Apple's own libraries cannot verify a certificate without these. See [`Gap::TrustService`].
const TRUST_SERVICE: &str = r#"(allow mach-lookup (global-name "com.apple.trustd.agent") (global-name "com.apple.TrustEvaluationAgent"))
"#;

const OPEN_NETWORK: &str = r#"(allow network-bind network-inbound (local ip "*:*"))
(allow network-outbound (remote ip "*:*") (literal "/private/var/run/mDNSResponder") (control-name "com.apple.netsrc"))
(allow system-socket (require-all (socket-domain AF_SYSTEM) (socket-protocol 2)))
(allow mach-lookup (global-name "com.apple.SystemConfiguration.DNSConfiguration"))
"#;

/// A client opens the keychain's file itself, after it has locked the index of security modules in the user's cache.
/// No keychain is writable, since a child that could store an entry could also destroy all the others.
const KEYCHAIN: &str = r#"(allow mach-lookup
  (global-name "com.apple.SecurityServer")
  (global-name "com.apple.securityd.xpc")
  (global-name "com.apple.bsd.dirhelper")
  (global-name "com.apple.system.opendirectoryd.membership"))
(allow ipc-posix-shm (ipc-posix-name "com.apple.AppleDatabaseChanged"))
(allow file-read*
  (literal "/Library/Keychains/System.keychain")
  (literal "/Library/Preferences/com.apple.security.plist")
  (subpath "/private/var/db/mds")
  (regex #"^/private/var/folders/[^/]+/[^/]+/C/mds(/|$)"))
(allow file-write-data (regex #"^/private/var/folders/[^/]+/[^/]+/C/mds/mds\.lock$"))
(allow file-write-create
  (require-all (regex #"^/private/var/folders/[^/]+/[^/]+/C/mds/mds\.lock$") (vnode-type REGULAR-FILE)))
"#;

/// The name of a service that does not exist. Only one run's profile allows it, which tells that run's processes from others.
pub fn mark(tag: Tag) -> String {
    format!("bridge-host.run.{:x}", tag.0)
}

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
            self.text += &format!("(deny file-write* file-link (require-all {named} (require-not {except})))\n");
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

/// Renaming one of these, or putting a folder or link at its name, would get around the rule for a path below it.
fn pinned_parents<'a>(policy: &'a Policy, hidden: &[&'a PathBuf]) -> BTreeSet<&'a Path> {
    let parents = policy.protected.iter().chain(hidden.iter().copied()).flat_map(|path| path.ancestors().skip(1));
    parents.filter(|parent| policy.write.iter().any(|root| parent.starts_with(root))).collect()
}

/// In a profile the last matching rule wins, so each exception comes after the rule that it overrides. A rule for one
/// operation beats one with `*` in any order, so an exception names its operations as that rule does.
pub fn profile(policy: &Policy, proxy: Option<SocketAddr>, tag: Tag) -> Profile {
    let text = [BASE, BEYOND_DEFAULT, OTHER_PROCESSES, PREFERENCES, NEW_TERMINALS].concat();
    let mut profile = Profile { text, parameters: Vec::new() };
    profile.text += &format!("(allow mach-lookup (global-name \"{}\"))\n", mark(tag));
    for path in &policy.list {
        profile.rule("allow file-read-data", "literal", path);
    }
    let mut reads: Vec<_> = policy.hidden.iter().map(|path| (path, "deny file-read* file-map-executable")).collect();
    reads.extend(policy.read.iter().map(|path| (path, "allow file-read* file-map-executable")));
    reads.sort_by_key(|(path, _)| path.components().count());
    for (path, operations) in reads {
        profile.rule(operations, "subpath", path);
    }
    let writable = Vec::from_iter(policy.write.iter().chain(policy.scratch()));
    for path in &writable {
        profile.rule("allow file-read* file-map-executable file-write* file-link", "subpath", path);
    }
    // A link put in place of a grant would lead the next run's grant elsewhere.
    for path in writable.iter().filter(|path| !writable.iter().any(|root| root != *path && path.starts_with(root))) {
        profile.rule("deny file-write-unlink", "literal", path);
    }
    let hidden =
        Vec::from_iter(policy.hidden.iter().filter(|path| policy.write.iter().any(|root| path.starts_with(root))));
    for path in &hidden {
        profile.rule("deny file-read* file-map-executable file-write* file-link", "subpath", path);
    }
    for path in &policy.protected {
        profile.rule("deny file-write* file-link", "subpath", path);
    }
    for path in pinned_parents(policy, &hidden) {
        profile.rule("deny file-write-unlink file-write-create", "literal", path);
    }
    profile.deny_names(&policy.protected_names);

    profile.rule("allow network-bind network-inbound network-outbound", "subpath", &policy.tmp);
    for path in &policy.sockets {
        profile.rule("allow network-outbound", "literal", path);
    }
    let mut ports: Vec<_> = proxy.iter().chain(&policy.network.forward).map(SocketAddr::port).collect();
    ports.dedup();
    for port in ports {
        profile.text += &format!("(allow network-outbound (remote tcp \"localhost:{port}\"))\n");
    }
    if policy.network.open || policy.network.has_hosts {
        profile.text += TRUST_SERVICE;
    }
    if policy.network.open {
        profile.text += OPEN_NETWORK;
    }
    if let Some(path) = &policy.keychain {
        profile.text += KEYCHAIN;
        profile.rule("allow file-read*", "literal", path);
    }
    profile
}

pub fn report(policy: &Policy) -> Report {
    let mut unenforced = vec![Gap::ProcessList, Gap::ProcessTree, Gap::InboundLoopback, Gap::LoopbackAddress];
    unenforced.extend((!policy.protected_names.patterns.is_empty()).then_some(Gap::MovedFolders));
    unenforced.extend((policy.network.has_hosts && !policy.network.open).then_some(Gap::TrustService));
    unenforced.extend(policy.network.open.then_some(Gap::Network));
    unenforced.extend(policy.keychain.is_some().then_some(Gap::Keyring));
    Report { layers: vec![Layer::Seatbelt], landlock_abi: None, unenforced }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Network;

    const LOGIN_KEYCHAIN: &str = "/Users/u/Library/Keychains/login.keychain-db";

    fn paths(list: &[&str]) -> Vec<PathBuf> {
        list.iter().map(PathBuf::from).collect()
    }

    fn rendered(policy: &Policy, proxy: Option<SocketAddr>) -> String {
        let Profile { text, parameters } = profile(policy, proxy, Tag(0xabc));
        let values = parameters.iter().enumerate().map(|(index, path)| format!("; P{index}={}\n", path.display()));
        text + &values.collect::<String>()
    }

    /// The profile with each parameter's value in its place.
    fn filled(policy: &Policy) -> String {
        let Profile { text, parameters } = profile(policy, None, Tag(0xabc));
        let fill = |text: String, (index, path): (usize, &PathBuf)| {
            text.replace(&format!("(param \"P{index}\")"), &path.to_string_lossy())
        };
        parameters.iter().enumerate().fold(text, fill)
    }

    #[track_caller]
    fn assert_in_order(policy: &Policy, rules: &[&str]) {
        let text = filled(policy);
        rules.iter().fold(&*text, |rest, rule| rest.split_once(rule).unwrap_or_else(|| panic!("{rule} in {text}")).1);
    }

    fn writing() -> Policy {
        Policy { write: paths(&["/app"]), tmp: "/run".into(), ..Policy::default() }
    }

    #[test]
    fn no_file_is_changed_through_a_read_only_descriptor() {
        assert_in_order(&writing(), &["(deny system-fcntl (fcntl-command 80 110))"]);
    }

    #[test]
    fn only_the_runs_own_processes_can_be_looked_into() {
        assert_in_order(&writing(), &["(allow sysctl-read)", "(deny sysctl-read (sysctl-name-prefix \"kern.procargs"]);
        for operation in ["process-info*", "process-info-pidinfo"] {
            let allow = format!("(allow {operation} (target self) (target same-sandbox))");
            assert_in_order(&writing(), &[&format!("(deny {operation})"), &allow]);
        }
    }

    #[test]
    fn the_preferences_service_answers_for_codexs_domain_alone() {
        assert_in_order(&writing(), &["com.apple.cfprefsd.daemon", "com.apple.cfprefsd.agent", "apple.cfprefs."]);
        let text = filled(&writing());
        let rules = Vec::from_iter(text.lines().filter(|line| line.contains("user-preference")));
        assert_eq!(rules, ["(allow user-preference-read (preference-domain \"com.openai.codex\"))"]);
    }

    #[test]
    fn the_trust_service_is_reached_only_with_a_host_and_is_then_reported() {
        for has_hosts in [false, true] {
            let policy = Policy { network: Network { proxy: true, has_hosts, ..Network::default() }, ..writing() };
            assert_eq!(filled(&policy).contains("trustd"), has_hosts);
            assert_eq!(report(&policy).unenforced.contains(&Gap::TrustService), has_hosts);
        }
    }

    #[test]
    fn the_keychains_file_is_read_only_and_comes_only_with_its_service() {
        let text = filled(&Policy { keychain: Some(LOGIN_KEYCHAIN.into()), ..writing() });
        let rules = Vec::from_iter(text.lines().filter(|line| line.contains(LOGIN_KEYCHAIN)));
        assert_eq!(rules, [format!("(allow file-read* (literal {LOGIN_KEYCHAIN}))")]);
        assert!(!["Keychains", "SecurityServer", "/mds"].iter().any(|word| filled(&writing()).contains(word)));
    }

    #[test]
    fn a_profile_allows_its_own_runs_mark() {
        assert_in_order(&writing(), &[&format!("(allow mach-lookup (global-name \"{}\"))", mark(Tag(0xabc)))]);
        assert_ne!(mark(Tag(1)), mark(Tag(2)));
    }

    #[test]
    fn an_outermost_writable_path_cannot_be_replaced() {
        let policy = Policy { write: paths(&["/app", "/app/out"]), cache: Some("/cache".into()), ..writing() };
        let is_pinned = |path| filled(&policy).contains(&format!("(deny file-write-unlink (literal {path}))"));
        assert_eq!(["/app", "/run", "/cache", "/app/out"].map(is_pinned), [true, true, true, false]);
    }

    #[test]
    fn a_hidden_file_cannot_be_moved_or_cloned_with_its_folder() {
        let policy = Policy { hidden: paths(&["/app/keys/live"]), ..writing() };
        let pin = "(deny file-write-unlink file-write-create (literal /app/keys))";
        assert_in_order(&policy, &["(deny file-clone (vnode-type DIRECTORY))", pin]);
    }

    #[test]
    fn only_a_writable_file_gets_a_hard_link() {
        let policy = Policy { hidden: paths(&["/app/.env"]), protected: paths(&["/app/.git"]), ..writing() };
        let rules = [
            "(deny file-link)",
            "(allow file-read* file-map-executable file-write* file-link (subpath /app))",
            "(deny file-read* file-map-executable file-write* file-link (subpath /app/.env))",
            "(deny file-write* file-link (subpath /app/.git))",
        ];
        assert_in_order(&policy, &rules);
    }

    #[test]
    fn protection_by_name_reports_that_a_folder_can_be_moved_in() {
        let protected_names = Names { patterns: vec![".envrc".into()], ..Names::default() };
        assert!(report(&Policy { protected_names, ..writing() }).unenforced.contains(&Gap::MovedFolders));
        assert!(!report(&writing()).unenforced.contains(&Gap::MovedFolders));
    }

    #[test]
    fn a_run_can_make_terminals_and_listen_on_its_own_sockets() {
        let listen = "(allow network-bind network-inbound network-outbound (subpath /run))";
        assert_in_order(&writing(), &["(allow pseudo-tty)", "(extension \"com.apple.sandbox.pty\")", listen]);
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
                has_hosts: true,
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
            keychain: Some(LOGIN_KEYCHAIN.into()),
            ..Policy::default()
        };
        assert_eq!(rendered(&policy, None), include_str!("../snapshots/open.sb"));
        assert!(report(&policy).unenforced.ends_with(&[Gap::Network, Gap::Keyring]));
    }

    #[test]
    fn a_path_never_enters_the_profile_text() {
        let hostile = "/tmp/\")) (allow default) ;";
        let profile = profile(&Policy { write: paths(&[hostile]), ..Policy::default() }, None, Tag(0));
        assert!(!profile.text.contains("allow default"));
        assert!(profile.arguments().contains(&format!("P0={hostile}").into()));
    }
}
