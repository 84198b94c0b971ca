//! A workspace that is one package of a larger project. Its build tool loads every package of that project.

use crate::folders::matching_in;
use crate::setup::formats;
use bridge_base::{files, paths};
use bridge_manifest::setup::Format;
use std::path::{Path, PathBuf};

const MOST_MEMBERS: usize = 2000;

pub(crate) struct Project {
    /// The file at the project's top.
    pub manifest: &'static str,
    pub format: Format,
    /// The file that makes a folder a package.
    pub package: &'static str,
    /// The keys in the manifest that name the packages' folders, in which `*` matches any part of a name.
    pub members: &'static [&'static str],
    /// The keys in a package's file that name further packages.
    pub dependencies: &'static [&'static str],
    /// What else the tool reads at the top.
    pub read: &'static [&'static str],
    /// Files at the top that it rewrites. The run gets copies, which end with it.
    pub own_copies: &'static [&'static str],
    pub set: &'static [(&'static str, &'static str)],
}

impl Project {
    /// The folders that `file` names at `keys`. Any agent may have written it, so they must lie beneath `top`, by no link.
    fn named(&self, file: &Path, keys: &[&str], top: &Path) -> Vec<PathBuf> {
        let Some(tree) = files::unlinked_text(file)
            .and_then(|text| formats::parse(text.trim_start_matches('\u{feff}'), self.format))
        else {
            return Vec::new();
        };
        let folder = file.parent().unwrap_or(top);
        let values = keys.iter().flat_map(|key| formats::at(&tree, &Vec::from_iter(key.split('/').map(String::from))));
        let patterns = values
            .filter_map(serde_json::Value::as_str)
            .filter(|pattern| !pattern.starts_with(['/', '!']) && (folder == top || !pattern.contains('*')));
        let trails = patterns.flat_map(|it| matching_in(folder, it)).map(|path| paths::Trail::of(&folder.join(path)));
        let is_package = |it: &PathBuf| it.starts_with(top) && it != top && it.join(self.package).is_file();
        trails.filter(|trail| trail.links.is_empty()).map(|trail| trail.end).filter(is_package).collect()
    }

    /// The packages of the project at `top`, if `workspace` is or lies in one of them.
    pub fn members(&self, top: &Path, workspace: &Path) -> Option<Vec<PathBuf>> {
        let (mut members, mut next) = (self.named(&top.join(self.manifest), self.members, top), 0);
        while let Some(member) = members.get(next).filter(|_| next < MOST_MEMBERS && !self.dependencies.is_empty()) {
            // The run's own packages name none, or an agent could widen its next run.
            let keys = if paths::overlap(member, workspace) { &[] } else { self.dependencies };
            let more = self.named(&member.join(self.package), keys, top);
            members.extend(Vec::from_iter(more.into_iter().filter(|it| !members.contains(it))));
            next += 1;
        }
        members.iter().any(|member| paths::overlap(member, workspace)).then_some(members)
    }
}
