//! Reading an administrator's policy.

use crate::file::{named, read_toml};
use bridge_adapter::Approval;
use bridge_base::failure::{Result, invalid};
use bridge_base::paths;
use bridge_policy::{AdminPolicy, AuditOptions};
use std::path::{Path, PathBuf};

pub const SYSTEM_FOLDER: &str = "/etc/bridge-host";

/// A policy that exists and cannot be understood stops everything.
pub fn load(file: &Path) -> Result<Option<AdminPolicy>> {
    let Some(mut policy) = read_toml::<AdminPolicy>(file)? else { return Ok(None) };
    policy.file = file.to_owned();
    check_syslog(&policy.audit, file)?;
    let roots = policy.workspace_roots.iter_mut().chain(&mut policy.grant_roots).flatten();
    for path in roots
        .chain(&mut policy.signers)
        .chain(&mut policy.revoked)
        .chain(&mut policy.log_dir)
        .chain(&mut policy.audit.syslog)
    {
        *path = trusted_path(path, file)?;
    }
    if let Some(list) = &policy.revoked {
        named(list.exists().then_some(()), &format!("`revoked` in {}", file.display()), list)?;
    }
    for digest in policy.digests.iter_mut().flatten() {
        *digest = bridge_adapter::parse_digest(digest)
            .ok_or_else(|| invalid(format!("{}: `{digest}` is not a SHA-256 digest.", file.display())))?;
    }
    Ok(Some(policy))
}

/// Refuses what reads as a network address.
pub fn check_syslog(audit: &AuditOptions, file: &Path) -> Result<()> {
    let Some(socket) = audit.syslog.as_ref().map(|it| it.to_string_lossy()) else { return Ok(()) };
    if socket.trim().is_empty() || socket.split('/').next().is_some_and(|start| start.contains([':', '@'])) {
        return Err(invalid(format!(
            "Cannot use {}: audit.syslog is `{socket}`; give the path of a unix socket, such as /dev/log, and let the syslog service forward.",
            file.display()
        )));
    }
    Ok(())
}

pub fn approval(policy: &AdminPolicy) -> Approval {
    Approval {
        policy: policy.file.clone(),
        signers: policy.signers.clone(),
        digests: policy.digests.clone(),
        trusts_built_ins: policy.trust_built_ins != Some(false),
    }
}

/// A user decides where their home folder is and where their links lead, so neither counts here.
fn trusted_path(path: &Path, file: &Path) -> Result<PathBuf> {
    use std::os::unix::fs::MetadataExt;
    if path.starts_with("~") {
        return Err(invalid(format!(
            "{}: {} depends on who runs; write the whole path.",
            file.display(),
            path.display()
        )));
    }
    let path = file.parent().unwrap_or(file).join(path);
    let (trail, author) = (paths::Trail::of(&path), file.metadata().map_or(0, |found| found.uid()));
    let trusted = |link: &PathBuf| link.symlink_metadata().is_ok_and(|found| [0, author].contains(&found.uid()));
    Ok(if trail.links.iter().all(trusted) { trail.end } else { path })
}
