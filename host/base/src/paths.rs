//! Making paths absolute and free of links, whether or not they exist.

use std::cell::RefCell;
use std::collections::HashMap;
use std::ffi::OsString;
use std::io::ErrorKind;
use std::path::{Component, Path, PathBuf};

const MOST_LINKS: usize = 40;

/// What one name is. A name that cannot be looked at counts as no link.
#[derive(Clone)]
enum Name {
    Missing,
    Link(PathBuf),
    Other,
}

thread_local! {
    /// Set during [`looking_once`].
    static SEEN: RefCell<Option<HashMap<OsString, Name>>> = const { RefCell::new(None) };
}

/// Runs `work`, in which this module looks at each name only once. That suits work which resolves hundreds of paths in the
/// same few folders, and changes none.
pub fn looking_once<T>(work: impl FnOnce() -> T) -> T {
    let outer = SEEN.replace(Some(HashMap::with_capacity(256)));
    let result = work();
    SEEN.set(outer);
    result
}

fn look(path: &Path) -> Name {
    let read = || match path.read_link() {
        Ok(target) => Name::Link(target),
        Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => Name::Missing,
        Err(_) => Name::Other,
    };
    SEEN.with_borrow_mut(|seen| match seen {
        Some(seen) => {
            seen.get(path.as_os_str()).cloned().unwrap_or_else(|| seen.entry(path.into()).or_insert(read()).clone())
        }
        None => read(),
    })
}

/// As `Path::exists`. Within [`looking_once`], a path beneath a missing folder costs no call.
pub fn exists(path: &Path) -> bool {
    !Trail::of(path).is_missing && path.exists()
}

/// Where a path leads, and the links on the way. Whoever can change a link decides where it leads.
pub struct Trail {
    pub links: Vec<PathBuf>,
    pub end: PathBuf,
    is_missing: bool,
}

impl Trail {
    pub fn of(path: &Path) -> Self {
        let mut trail = Self { links: Vec::new(), end: "/".into(), is_missing: false };
        trail.walk(path);
        trail
    }

    fn walk(&mut self, path: &Path) {
        // There is no link below a name that does not exist.

        for part in path.components() {
            match part {
                Component::RootDir => self.end = "/".into(),
                Component::ParentDir => {
                    self.end.pop();
                    self.is_missing = false;
                }
                Component::Normal(name) if self.is_missing => self.end.push(name),
                Component::Normal(name) => {
                    self.end.push(name);
                    let found = look(&self.end);
                    self.is_missing = matches!(found, Name::Missing);
                    if let (Name::Link(target), true) = (found, self.links.len() < MOST_LINKS) {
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
