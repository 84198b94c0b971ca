//! This binary as the warden of `bridge-confine`, and in its other roles.

use bridge_confine::{Error, Namespaces, Tag, Warden};
use bridge_manifest::Tier;
use bridge_policy::{NetworkMode, Policy};
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::Command;

pub const WARDEN: &str = "__warden";

/// This very binary in another role. On Linux that holds even after an upgrade has replaced the file.
pub fn own_command(role: &str) -> Command {
    let linux = cfg!(target_os = "linux").then(|| PathBuf::from("/proc/self/exe"));
    let mut command = Command::new(linux.or_else(|| std::env::current_exe().ok()).unwrap_or_default());
    command.arg0("bridge-host").arg(role);
    command
}

pub fn new_tag() -> Tag {
    Tag::new(uuid::Uuid::new_v4().as_u64_pair().1)
}

/// A runner's warden, made before the runner reads its orders. If there is none, the door starts one.
#[derive(Default)]
pub struct EarlyWarden(pub(crate) Option<Warden>);

impl EarlyWarden {
    pub fn start() -> Self {
        Self(Warden::fork(WARDEN))
    }

    /// Has it begin with the jail of a run at this tier. One that has died, or has begun with another jail, is let go.
    pub fn prepare(&mut self, policy: &Policy, tier: Tier) {
        let namespaces = match policy.confines(tier) {
            Ok(true) => Namespaces::of(&policy.jail.mode, policy.jail.network == NetworkMode::Open),
            _ => Namespaces::None,
        };
        self.0 = self.0.take().filter(|warden| warden.suits(namespaces));
        self.0.iter_mut().for_each(|warden| warden.prepare(namespaces));
    }
}

pub fn start() -> Result<Warden, Error> {
    Warden::start(own_command(WARDEN))
}
