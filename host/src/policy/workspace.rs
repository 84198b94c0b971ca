//! The folder that the operator has locked agents to.

use super::git::Repository;
use super::paths;
use super::refusal::{REAL_SYSTEM, Refusals};
use crate::failure::{Result, denied, invalid};
use crate::settings::{AdapterSettings, Settings};
use std::path::{Path, PathBuf};

/// Returns the folder's real path. `source` is the setting that named it.
pub fn check(folder: &Path, source: &str, settings: &Settings) -> Result<PathBuf> {
    let shown = folder.display();
    let real = folder.canonicalize().map_err(|cause| {
        invalid(format!("The workspace {shown} cannot be opened ({cause}); create it or correct {source}."))
    })?;
    let system = REAL_SYSTEM.iter().any(|system| system.starts_with(&real));
    let objection = Refusals::new(settings)
        .against_working_in(&real)
        .or_else(|| system.then(|| "is a system folder".into()))
        .or_else(|| (!real.is_dir()).then(|| "is not a folder".into()))
        .or_else(|| real.to_str().is_none().then(|| "has a name that is not UTF-8".into()));
    if let Some(objection) = objection {
        return Err(denied(format!("The workspace {shown} {objection}; name a project's folder with {source}.")));
    }
    settings.admin.iter().try_for_each(|policy| policy.check_workspace(&real))?;
    Ok(real)
}

/// Where an adapter's runs take place. It is checked at each call, since folders come and go.
pub fn of(adapter: &AdapterSettings, settings: &Settings) -> Result<PathBuf> {
    let folder = adapter.workspace.as_ref().or(settings.workspaces.first()).unwrap_or(&settings.current_folder);
    unmoved(folder, settings)
}

/// An agent that may write the folder's parent could have put a link in its place.
pub fn unmoved(folder: &Path, settings: &Settings) -> Result<PathBuf> {
    let real = check(folder, "--workspace DIR", settings)?;
    if real == folder {
        return Ok(real);
    }
    Err(denied(format!(
        "The workspace {} now leads to {}; restart bridge-host if that is meant.",
        folder.display(),
        real.display()
    )))
}

/// Resolves a folder that a caller named, which must lie inside one of the operator's `roots`.
pub fn inside(asked: &str, roots: &[PathBuf], settings: &Settings) -> Result<PathBuf> {
    let real = paths::resolve(&paths::expand(
        asked.as_ref(),
        &settings.home,
        roots.first().unwrap_or(&settings.current_folder),
    ));
    for root in roots {
        if let Ok(below) = real.strip_prefix(root) {
            // cap-std must find a folder there without leaving the root. `unmoved` is asked again as the run starts.
            let opened = cap_std::fs::Dir::open_ambient_dir(root, cap_std::ambient_authority())
                .and_then(|root| root.open_dir(Path::new(".").join(below)));
            opened.map_err(|cause| {
                invalid(format!("The workspace {asked} cannot be opened ({cause}); name a folder."))
            })?;
            return unmoved(&real, settings);
        }
    }
    let roots = crate::text::listed(roots.iter().map(|root| root.display()));
    Err(denied(format!(
        "{asked} is outside this server's workspaces ({roots}); the operator can add it with --workspace."
    )))
}

/// Every folder in which an agent of these settings may have left a program, the project around the current one included.
pub fn open_to_agents(settings: &Settings) -> Vec<PathBuf> {
    let Settings { home, current_folder, .. } = settings;
    let top = Repository::around(current_folder, home).map(|repository| repository.root);
    let project = top.iter().chain([current_folder]).find_map(|folder| unmoved(folder, settings).ok());
    named_for_writing(settings).into_iter().chain(project).collect()
}

/// The workspaces and write grants that the operator has named, for any adapter.
pub fn named_for_writing(settings: &Settings) -> Vec<PathBuf> {
    let Settings { home, current_folder, config_folder, .. } = settings;
    let variables = std::env::vars_os().filter(|(name, _)| name.to_string_lossy().ends_with("_BRIDGE_CWD"));
    let typed =
        variables.filter(|(_, it)| !it.is_empty()).map(|(_, it)| paths::expand(it.as_ref(), home, current_folder));
    let in_file = settings.adapters.values().flat_map(|table| table.workspace.iter().chain(&table.allow_write));
    let in_file = in_file.map(|path| paths::expand(path, home, config_folder));
    let named = settings.workspaces.iter().chain(&settings.grants.write).cloned().chain(typed).chain(in_file);
    named.map(|folder| paths::resolve(&folder)).collect()
}
