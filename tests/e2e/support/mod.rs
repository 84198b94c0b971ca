//! What the tests share: a scratch machine, an MCP client, and ways to wait and to skip.

mod client;
mod keys;
pub mod makers;
mod world;

pub use client::{Client, Person, Reply};
pub use world::{Compiled, Mode, Output, World};

use std::io::Write;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

/// Generous, since it only bounds a hang. No test asserts on speed.
pub const PATIENCE: Duration = Duration::from_secs(120);

/// How long a command or a condition may take. An emulated machine sets `BRIDGE_TEST_SLOWDOWN` to multiply it.
pub fn patience() -> Duration {
    PATIENCE * std::env::var("BRIDGE_TEST_SLOWDOWN").map_or(1, |factor| factor.parse().unwrap())
}

/// Leaves a test that cannot run here, loudly. In CI it fails instead.
macro_rules! require {
    ($holds:expr, $what:expr) => {
        if !$holds {
            return $crate::support::cannot_run($what);
        }
    };
}

/// Asserts that a text holds another.
macro_rules! assert_has {
    ($text:expr, $part:expr) => {{
        let (text, part) = (&$text.to_string(), &$part.to_string());
        assert!(text.contains(part.as_str()), "expected {part:?} in:\n{text}");
    }};
}

/// Makes a test of `fn name(mode: Mode)` for each way that the jail is built and each kind of user. The mixed ways are left
/// to `make test-slow`.
macro_rules! in_every_mode {
    ($($name:ident),* $(,)?) => {$(
        mod $name {
            in_every_mode!(@ $name:
                root_with_namespaces (true, true, None), slow_root_without_namespaces (true, false, None),
                slow_root_at_abi_4_with_namespaces (true, true, Some(4)), root_at_abi_4 (true, false, Some(4)),
                user_with_namespaces (false, true, None), slow_user_without_namespaces (false, false, None),
                slow_user_at_abi_4_with_namespaces (false, true, Some(4)), user_at_abi_4 (false, false, Some(4)));
        }
    )*};
    (@ $name:ident: $($test:ident ($root:expr, $namespaces:expr, $abi:expr)),*) => {$(
        #[test]
        fn $test() {
            let mode = $crate::support::Mode { root: $root, namespaces: $namespaces, abi: $abi };
            require!(mode.is_possible(), "this user and these namespaces");
            super::$name(mode);
        }
    )*};
}

/// As [`in_every_mode`], for the two that differ most.
macro_rules! in_both_modes {
    ($($name:ident),* $(,)?) => {$(
        mod $name {
            in_every_mode!(@ $name: root_with_namespaces (true, true, None), user_at_abi_4 (false, false, Some(4)));
        }
    )*};
}

pub fn cannot_run(needs: &str) {
    let test = std::thread::current().name().unwrap_or_default().to_owned();
    assert!(std::env::var_os("CI").is_none(), "{test} cannot run: it needs {needs}");
    // Written past the harness, which would swallow the output of a test that passes.
    let _ = writeln!(std::io::stderr(), "\n*** SKIPPED {test}: it needs {needs} ***");
}

pub fn repository() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap().to_owned()
}

/// Where `scripts/install-clis` puts things.
pub fn tools() -> PathBuf {
    std::env::var_os("BRIDGE_TEST_TOOLS").map_or_else(|| repository().join("target/tools"), PathBuf::from)
}

pub fn on_path(program: &str) -> Option<PathBuf> {
    std::env::split_paths(&std::env::var_os("PATH")?).map(|folder| folder.join(program)).find(|file| file.is_file())
}

/// Whether loopback is the only interface that is up. Real CLIs call their makers unasked.
pub fn is_offline() -> bool {
    let routes = std::fs::read_to_string("/proc/net/route").is_ok_and(|table| table.lines().count() <= 1);
    let v6 = std::fs::read_to_string("/proc/net/if_inet6").unwrap_or_default();
    routes && v6.lines().all(|line| line.ends_with(" lo"))
}

pub fn is_root() -> bool {
    rustix::process::geteuid().is_root()
}

#[track_caller]
pub fn eventually<T>(what: &str, mut look: impl FnMut() -> Option<T>) -> T {
    let start = Instant::now();
    loop {
        if let Some(found) = look() {
            return found;
        }
        assert!(start.elapsed() < patience(), "gave up waiting for {what}");
        std::thread::sleep(Duration::from_millis(20));
    }
}

#[track_caller]
pub fn until(what: &str, mut holds: impl FnMut() -> bool) {
    eventually(what, || holds().then_some(()));
}
