//! Making paths absolute and free of links, whether or not they exist.

use std::cell::RefCell;
use std::collections::HashMap;
use std::ffi::{OsStr, OsString};
use std::io::ErrorKind;
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path, PathBuf};

const MOST_LINKS: usize = 40;

/// What one name is. A name that cannot be looked at counts as no link.
#[derive(Clone)]
enum Name {
    Missing,
    Link(PathBuf),
    /// It exists, and is no link.
    Plain,
    Unknown,
}

thread_local! {
    /// Set during [`looking_once`].
    static SEEN: RefCell<Option<HashMap<OsString, Name>>> = const { RefCell::new(None) };
}

/// Runs `work`, in which this module looks at each name only once. That suits work which resolves hundreds of paths in the
/// same few folders, and changes none.
pub fn looking_once<T>(work: impl FnOnce() -> T) -> T {
    let outer = SEEN.replace(Some(HashMap::with_capacity(512)));
    let result = work();
    SEEN.set(outer);
    result
}

fn look(path: &Path) -> Name {
    let read = || match path.read_link() {
        Ok(target) => Name::Link(target),
        Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => Name::Missing,
        Err(error) if error.kind() == ErrorKind::InvalidInput && error.raw_os_error().is_some() => Name::Plain,
        Err(_) => Name::Unknown,
    };
    SEEN.with_borrow_mut(|seen| match seen {
        Some(seen) => {
            seen.get(path.as_os_str()).cloned().unwrap_or_else(|| seen.entry(path.into()).or_insert(read()).clone())
        }
        None => read(),
    })
}

/// As `Path::exists`. Within [`looking_once`], most paths cost no further call.
pub fn exists(path: &Path) -> bool {
    let Trail { end, last, .. } = Trail::of(path);
    match last {
        Name::Missing => false,
        Name::Plain if end.as_os_str() == path.as_os_str() => true,
        _ => path.exists(),
    }
}

/// Where a path leads, and the links on the way. Whoever can change a link decides where it leads.
pub struct Trail {
    pub links: Vec<PathBuf>,
    pub end: PathBuf,
    /// What `end` is.
    last: Name,
}

impl Trail {
    pub fn of(path: &Path) -> Self {
        let mut trail =
            Self { links: Vec::new(), end: PathBuf::with_capacity(path.as_os_str().len() + 1), last: Name::Unknown };
        trail.end.push("/");
        trail.walk(path);
        trail
    }

    fn walk(&mut self, path: &Path) {
        for part in path.components() {
            match part {
                Component::RootDir => self.end.push("/"),
                Component::ParentDir => {
                    self.end.pop();
                    self.last = Name::Unknown;
                }
                // There is no link below a name that does not exist.
                Component::Normal(name) if matches!(self.last, Name::Missing) => self.end.push(name),
                Component::Normal(name) => {
                    self.end.push(name);
                    match look(&self.end) {
                        Name::Link(target) if self.links.len() < MOST_LINKS => {
                            self.links.push(self.end.clone());
                            self.end.pop();
                            self.last = Name::Unknown;
                            self.walk(&target);
                        }
                        found => self.last = found,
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
    below(path, from).map_or(path.into(), |below| to.iter().chain(below).collect())
}

/// As `Path::strip_prefix`. Most pairs are settled by their bytes, which is several times as quick.
pub fn below<'a>(path: &'a Path, root: &Path) -> Option<&'a Path> {
    let (whole, start) = (path.as_os_str().as_bytes(), root.as_os_str().as_bytes());
    let common = whole.iter().zip(start).take_while(|(one, other)| one == other).count();
    // Only these two can be in a path and mean nothing.
    let counts = |byte: Option<&u8>| byte.is_some_and(|byte| !b"/.".contains(byte));
    match (&whole[common..], &start[common..]) {
        (rest, other) if counts(rest.first()) && counts(other.first()) => None,
        ([b'/', rest @ ..], []) if common > 0 && counts(rest.first()) && counts(rest.last()) => {
            Some(Path::new(OsStr::from_bytes(rest)))
        }
        _ => path.strip_prefix(root).ok(),
    }
}

/// As `Path::starts_with`.
pub fn inside(path: &Path, root: &Path) -> bool {
    below(path, root).is_some()
}

/// A path's parts, split at each slash. It is quicker than `Path::iter`, and keeps empty parts and `.`.
pub fn parts(path: &Path) -> impl DoubleEndedIterator<Item = &[u8]> {
    path.as_os_str().as_bytes().split(|byte| *byte == b'/')
}

/// The path and those of its folders that have this name, the outermost first.
pub fn up_to<'a>(path: &'a Path, name: &'a str) -> impl Iterator<Item = &'a Path> {
    let mut next = 0;
    parts(path).filter_map(move |part| {
        next += part.len() + 1;
        (part == name.as_bytes()).then(|| Path::new(OsStr::from_bytes(&path.as_os_str().as_bytes()[..next - 1])))
    })
}

pub fn overlap(one: &Path, other: &Path) -> bool {
    inside(one, other) || inside(other, one)
}

pub fn inside_any(path: &Path, roots: &[PathBuf]) -> bool {
    roots.iter().any(|root| inside(path, root))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn below_agrees_with_the_standard_library_on_every_short_path() {
        let longer =
            |paths: &Vec<String>| paths.iter().flat_map(|it| "/.ab".chars().map(move |c| format!("{it}{c}"))).collect();
        let all =
            Vec::from_iter(std::iter::successors(Some(vec![String::new()]), |it| Some(longer(it))).take(6).flatten());
        for (path, root) in
            all.iter().flat_map(|path| all.iter().take(341).map(move |root| (Path::new(path), Path::new(root))))
        {
            let expected = path.strip_prefix(root).ok().map(Path::as_os_str);
            assert_eq!(below(path, root).map(Path::as_os_str), expected, "{path:?} below {root:?}");
        }
    }
}
