//! The folder that the operator has locked agents to.

use super::git::Repository;
use super::off_limits::{OffLimits, REAL_SYSTEM};
use crate::{Error, Policy, Result};
use bridge_base::paths;
use std::path::{Path, PathBuf};

/// Checks that `folder` may be a workspace, and returns its real path. `setting` is the setting that named the folder.
pub fn check(folder: &Path, setting: &str, policy: &Policy) -> Result<PathBuf> {
    let real = folder.canonicalize().map_err(|cause| Error::NoWorkspace {
        folder: folder.into(),
        cause,
        setting: setting.into(),
    })?;
    let system = REAL_SYSTEM.iter().any(|system| system.starts_with(&real));
    let objection = OffLimits::new(&policy.places)
        .against_working_in(&real)
        .or_else(|| system.then(|| "is a system folder".into()))
        .or_else(|| (!real.is_dir()).then(|| "is not a folder".into()))
        .or_else(|| real.to_str().is_none().then(|| "has a name that is not UTF-8".into()));
    if let Some(objection) = objection {
        return Err(Error::UnfitWorkspace { folder: folder.into(), objection, setting: setting.into() });
    }
    policy.ceiling.admin.iter().try_for_each(|admin| admin.check_workspace(&real))?;
    Ok(real)
}

/// Checks that `folder` is still its own real path. This runs at each call, since an agent that may write the folder's
/// parent could have replaced the folder with a link.
pub fn unmoved(folder: &Path, policy: &Policy) -> Result<PathBuf> {
    let real = check(folder, "--workspace DIR", policy)?;
    if real == folder { Ok(real) } else { Err(Error::WorkspaceMoved { folder: folder.into(), real }) }
}

/// Resolves a folder that a caller named, which must lie inside one of the operator's `roots`.
pub fn inside(asked: &str, roots: &[PathBuf], policy: &Policy) -> Result<PathBuf> {
    let real = paths::resolve(&paths::expand(
        asked.as_ref(),
        &policy.places.home,
        roots.first().map_or(policy.places.env.current_folder(), PathBuf::as_path),
    ));
    for root in roots {
        if let Ok(below) = real.strip_prefix(root) {
            // cap-std must open the folder without leaving the root. `unmoved` is checked again when the run starts.
            let opened = cap_std::fs::Dir::open_ambient_dir(root, cap_std::ambient_authority())
                .and_then(|root| root.open_dir(Path::new(".").join(below)));
            opened.map_err(|cause| Error::NoSuchFolder { asked: asked.into(), cause })?;
            return unmoved(&real, policy);
        }
    }
    let roots = bridge_base::text::listed(roots.iter().map(|root| root.display()));
    Err(Error::OutsideWorkspaces { asked: asked.into(), roots })
}

/// As [`inside`], for a call's `folder`.
pub fn beneath(asked: &str, root: &Path, policy: &Policy) -> Result<PathBuf> {
    inside(asked, &[root.into()], policy).map_err(|error| match error {
        Error::OutsideWorkspaces { asked, .. } => Error::FolderLeadsOut { asked, root: root.into() },
        error => error,
    })
}

/// Every folder in which an agent under this policy may have left a program. This includes the project around the
/// current folder.
pub fn open_to_agents(policy: &Policy) -> Vec<PathBuf> {
    let current = policy.places.env.current_folder();
    let top = Repository::around(current, &policy.places.home).map(|repository| repository.root);
    let project = top.as_deref().into_iter().chain([current]).find_map(|folder| unmoved(folder, policy).ok());
    policy.places.written().into_iter().chain(project).collect()
}
