//! Making paths absolute and free of links, whether or not they exist.

use std::path::{Component, Path, PathBuf};

const MOST_LINKS: usize = 40;

/// Where a path leads, and the links on the way. Whoever can change a link decides where it leads.
pub struct Trail {
    pub links: Vec<PathBuf>,
    pub end: PathBuf,
}

impl Trail {
    pub fn of(path: &Path) -> Self {
        let mut trail = Self { links: Vec::new(), end: "/".into() };
        trail.walk(path);
        trail
    }

    fn walk(&mut self, path: &Path) {
        // There is no link below a name that does not exist.
        let mut missing = false;
        for part in path.components() {
            match part {
                Component::RootDir => self.end = "/".into(),
                Component::ParentDir => {
                    self.end.pop();
                    missing = false;
                }
                Component::Normal(name) if missing => self.end.push(name),
                Component::Normal(name) => {
                    self.end.push(name);
                    let target = self.end.read_link();
                    missing = target.as_ref().is_err_and(|error| error.kind() == std::io::ErrorKind::NotFound);
                    if let Some(target) = target.ok().filter(|_| self.links.len() < MOST_LINKS) {
                        self.links.push(self.end.clone());
                        self.end.pop();
                        self.walk(&target);
                    }
                }
                Component::CurDir | Component::Prefix(_) => {}
            }
        }
    }

    pub fn all(mut self) -> Vec<PathBuf> {
        self.links.push(self.end);
        self.links
    }
}

pub fn resolve(path: &Path) -> PathBuf {
    Trail::of(path).end
}

/// No shell has seen the paths in a config file or a client's server list, so `~` is ours to expand.
pub fn expand(path: &Path, home: &Path, base: &Path) -> PathBuf {
    path.strip_prefix("~").map_or_else(|_| base.join(path), |rest| home.join(rest))
}

/// The same place in `to`, if `path` lies in `from`. Otherwise `path` itself.
pub fn rebased(path: &Path, from: &Path, to: &Path) -> PathBuf {
    path.strip_prefix(from).map_or(path.into(), |below| to.iter().chain(below).collect())
}

pub fn overlap(one: &Path, other: &Path) -> bool {
    one.starts_with(other) || other.starts_with(one)
}

pub fn inside_any(path: &Path, roots: &[PathBuf]) -> bool {
    roots.iter().any(|root| path.starts_with(root))
}
