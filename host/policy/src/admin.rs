//! The administrator's policy: a ceiling that no flag, variable or config key can widen.

use crate::Access;
use crate::credentials::Location;
use crate::{Error, Grants, Result};
use bridge_base::paths;
use bridge_confine::Layer;
use bridge_manifest::Tier;
use bridge_manifest::hosts::HostPattern;
use serde::{Deserialize, Serialize};
use std::path::{Path, PathBuf};

/// A key that is left out sets no limit. An empty list allows nothing.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct AdminPolicy {
    pub version: Option<u32>,
    /// The policy file's path, which is filled in on loading.
    pub file: PathBuf,
    pub max_tier: Option<Tier>,
    pub workspace_roots: Option<Vec<PathBuf>>,
    /// Where `--allow-read`, `--allow-write` and `--allow-socket` may point. Defaults to `workspace_roots`.
    pub grant_roots: Option<Vec<PathBuf>>,
    pub hosts: Option<Vec<HostPattern>>,
    pub pass_env: Option<Vec<String>>,
    /// `outside` forbids `--credentials inside`.
    pub credentials: Option<Location>,
    /// Added to `--deny-read`. No grant opens what these match.
    pub deny_read: Vec<String>,
    pub signers: Option<PathBuf>,
    pub digests: Option<Vec<String>>,
    pub revoked: Option<PathBuf>,
    /// False makes built-ins need a listed digest or signer too.
    pub trust_built_ins: Option<bool>,
    pub required_layers: Vec<Layer>,
    pub min_landlock_abi: Option<u8>,
    /// Whether `send_to_app` may be served. Defaults to whether `full-access` is allowed.
    pub desktop: Option<bool>,
    pub audit_prompts: Option<bool>,
    pub log_dir: Option<PathBuf>,
    pub proxy: Option<String>,
    pub no_proxy: Option<String>,
    pub limits: crate::RunLimits,
    pub audit: AuditOptions,
}

/// `[audit]`, in a policy or in the config file.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct AuditOptions {
    pub syslog: Option<PathBuf>,
}

impl AdminPolicy {
    /// The highest tier allowed. An unconfined run cannot be held to a proxy or to a list of hosts, folders or layers,
    /// and is kept from no secret, so setting any of those rules out `full-access`.
    pub fn ceiling(&self) -> Tier {
        let needs_jail = self.hosts.is_some()
            || self.workspace_roots.is_some()
            || self.grant_roots.is_some()
            || self.proxy.is_some()
            || self.credentials == Some(Location::Outside)
            || !self.deny_read.is_empty()
            || self.min_landlock_abi.is_some()
            || !self.required_layers.is_empty();
        self.max_tier.unwrap_or(Tier::FullAccess).min(if needs_jail { Tier::WorkspaceWrite } else { Tier::FullAccess })
    }

    /// An IDE is as unconfined as a run at `full-access`, so by default `send_to_app` is allowed only if that tier is.
    pub fn check_desktop(&self) -> Result<()> {
        let allowed = self.desktop.unwrap_or(self.ceiling() == Tier::FullAccess);
        self.insist(allowed, "send_to_app, which drives an application outside the jail")
    }

    pub fn check_workspace(&self, workspace: &Path) -> Result<()> {
        self.insist(
            within(workspace, self.workspace_roots.as_ref()),
            format_args!("the workspace {}", workspace.display()),
        )
    }

    /// Checks a CLI's folder that a variable has moved out of the home folder.
    pub fn check_cli_folder(&self, folder: &Path) -> Result<()> {
        let roots = self.grant_roots.as_ref().or(self.workspace_roots.as_ref());
        self.insist(within(folder, roots), format_args!("a CLI's folder at {}", folder.display()))
    }

    pub fn check_grants(&self, grants: &Grants) -> Result<()> {
        let roots = self.grant_roots.as_ref().or(self.workspace_roots.as_ref());
        for (access, flag, path) in grants.paths() {
            let allowed =
                within(&paths::resolve(path), roots) && (access == Access::Read || self.ceiling() > Tier::ReadOnly);
            self.insist(allowed, format_args!("{flag} {}", path.display()))?;
        }
        for host in &grants.hosts {
            let allowed = self.hosts.as_ref().is_none_or(|hosts| hosts.iter().any(|listed| listed.covers(host)));
            self.insist(allowed, format_args!("--allow-host {host}"))?;
        }
        grants.env.iter().try_for_each(|name| {
            self.insist(
                self.pass_env.as_ref().is_none_or(|names| names.contains(name)),
                format_args!("--pass-env {name}"),
            )
        })
    }

    pub fn insist(&self, allowed: bool, what: impl std::fmt::Display) -> Result<()> {
        if allowed {
            return Ok(());
        }
        Err(Error::Forbidden { policy: self.file.clone(), what: what.to_string() })
    }
}

fn within(path: &Path, roots: Option<&Vec<PathBuf>>) -> bool {
    roots.is_none_or(|roots| roots.iter().any(|root| path.starts_with(root)))
}
