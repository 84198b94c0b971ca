//! What lets everyday tools work in the jail. [`table`] is all that the host knows of any tool; the rest is the same for each.

pub mod installs;
pub(crate) mod projects;
pub mod secrets;
pub(crate) mod table;

use crate::Places;
use bridge_manifest::hosts::{HostPattern, Target};
use secrets::Format;
use std::path::{Path, PathBuf};
use table::{PLACES, TOOLS};

/// A *place* starts with `~`, `/`, or `$NAME` for one of [`PLACES`]. In a *value*, `{tmp}`, `{cache}` and `{home}` are
/// those folders.
pub(crate) struct Tool {
    /// Also the name of its preset, if it has hosts.
    pub name: &'static str,
    /// Its public registry.
    pub hosts: &'static [&'static str],
    /// Places that hold its programs, in which `*` matches any name. A `bin` folder brings its installation.
    pub read: &'static [&'static str],
    /// Variables that hold its settings. They are passed without any credential in them.
    pub pass: &'static [&'static str],
    pub set: &'static [(&'static str, &'static str)],
    /// As `set`, but only where `caches` can be filled, since the tool would otherwise miss what the user has fetched.
    pub set_if_filled: &'static [(&'static str, &'static str)],
    /// Lists of folders, each with the variable whose value in the user's shell is put in front.
    pub keep_in_list: &'static [(&'static str, &'static str)],
    /// Added to a variable if there is a proxy, whose port is `{port}`.
    pub proxy_options: &'static [(&'static str, &'static str)],
    pub caches: &'static [Cache],
    /// A moved cache makes it build everything again, so the cache is moved only if the run may download.
    pub moves_only_online: bool,
    pub configs: &'static [Config],
    /// Names that it looks for in the folders above the workspace.
    pub above: &'static [&'static str],
    /// Folders in git's data that it writes even when it only looks.
    pub in_git: &'static [&'static str],
    pub projects: &'static [projects::Project],
}

/// A cache of the run's own, which is filled from the user's.
pub(crate) struct Cache {
    pub users: &'static str,
    /// The key with which the user's settings move it, if any, and the part of that folder which is meant.
    pub moved_by: Option<(&'static str, &'static str)>,
    /// Below the workspace's cache folder.
    pub own: &'static str,
    /// The tool finds it at the user's path, because it has no variable or writes that path into the project. No program
    /// can be started from such a cache.
    pub in_place: bool,
    /// See [`bridge_confine::Source::Folder`].
    pub linked: &'static [&'static str],
}

/// A file of settings, which the run gets without its secrets.
pub(crate) struct Config {
    /// A place, or `../NAME` for that name in each folder above the workspace.
    pub place: &'static str,
    pub format: Format,
    /// Where the tool looks for it once `set_if_filled` has moved its folder, below the workspace's cache folder.
    pub moved_to: Option<&'static str>,
    /// A value that goes before the user's text, whether or not there is any. `{place}` in it is the tool's first cache.
    pub first: Option<&'static str>,
}

/// The variables that move a tool's folders, and are the same in every project.
pub fn homes() -> impl Iterator<Item = &'static str> {
    PLACES.iter().filter(|(name, default)| !default.is_empty() && !name.starts_with("XDG_")).map(|(name, _)| *name)
}

/// None if it starts with a variable that is not set and has no default.
pub(crate) fn place(text: &str, places: &Places) -> Option<PathBuf> {
    let (first, rest) = text.split_once('/').unwrap_or((text, ""));
    let root = match first.strip_prefix('$') {
        Some(name) => places.env.path(name).or_else(|| {
            let (_, default) = PLACES.iter().find(|(known, default)| *known == name && !default.is_empty())?;
            place(default, places)
        })?,
        None if first == "~" => places.home.clone(),
        None => "/".into(),
    };
    Some(if rest.is_empty() { root } else { root.join(rest) })
}

/// The folder that must be writable for a tool to finish what it has begun at `path`.
pub fn folder_to_write(path: &Path) -> Option<&Path> {
    let is_environment = |folder: &&Path| table::ENVIRONMENT_MARKS.iter().any(|mark| folder.join(mark).exists());
    path.ancestors().find(is_environment).or_else(|| path.ancestors().find(|folder| folder.exists()))
}

/// What a place in [`Tool::read`] stands for.
pub(crate) fn to_read(text: &str, places: &Places) -> Vec<PathBuf> {
    let (start, pattern) = text.find("/*").map_or((text, ""), |at| text.split_at(at));
    let Some(root) = place(start, places).filter(|root| bridge_base::paths::exists(root)) else { return Vec::new() };
    let found =
        crate::folders::matching_in(&root, pattern).into_iter().map(|it| root.iter().chain(&it).collect::<PathBuf>());
    found
        .flat_map(|it| if it.ends_with("bin") { installs::around_folder(&it, &places.home) } else { vec![it] })
        .collect()
}

pub fn presets() -> impl Iterator<Item = &'static str> {
    TOOLS.iter().filter(|tool| !tool.hosts.is_empty()).map(|tool| tool.name)
}

pub fn preset(name: &str) -> Vec<HostPattern> {
    let hosts = TOOLS.iter().filter(|tool| tool.name == name).flat_map(|tool| tool.hosts);
    hosts.filter_map(|host| host.parse().ok()).collect()
}

/// The other hosts of the registry that `target` is the first host of. A tool that needs one goes on to need these.
pub fn needed_with(target: &Target) -> Vec<HostPattern> {
    let mut registries = presets().map(preset);
    let found = registries.find(|hosts| hosts.first().is_some_and(|first| first.matches(target)));
    found.into_iter().flatten().skip(1).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_table_names_only_known_variables_and_valid_hosts() {
        for tool in TOOLS {
            assert_eq!(preset(tool.name).len(), tool.hosts.len(), "{}", tool.name);
            let places = tool.caches.iter().map(|it| &it.users).chain(tool.configs.iter().map(|it| &it.place));
            for place in places.chain(tool.read).chain(PLACES.iter().map(|(_, default)| default)) {
                let first = place.split('/').next().unwrap();
                let is_known = PLACES.iter().any(|(name, _)| first.strip_prefix('$') == Some(name));
                assert!(is_known || ["", "~", ".."].contains(&first), "{place}");
            }
        }
    }
}
