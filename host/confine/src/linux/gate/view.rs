//! How a path looks to the child: as it is, absent, or as a file of the child's own that lies elsewhere.
//!
//! This is for programs that fail on "permission denied", or insist on a folder that they may not write. It is no barrier:
//! a call that gets past it meets Landlock.

use super::overlay::Filler;
use crate::os::{KernelLayers, mounts};
use crate::{Overlay, Policy, Source, View};
use rustix::fs::FileType;
use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Once;

/// Folders that the whole machine shares. Without a mount over them, the child gets its own by way of the shadow.
const SHARED: [&str; 2] = ["/tmp", "/dev/shm"];
/// In the child's temporary folder. It holds the child's own files at the paths by which the child knows them.
const SHADOW: &str = ".shadow";
/// Beside that. It holds the folders that lead to the grants, and links to those.
const OUTLINE: &str = ".outline";

pub enum Seen {
    Real,
    /// The child's own file, or the place for one.
    Moved(PathBuf),
    Hidden,
}

pub struct Sight {
    view: View,
    /// Each granted or hidden path, with whether it is granted. The longest is first.
    rules: Vec<(PathBuf, bool)>,
    listed: Vec<PathBuf>,
    shadow: PathBuf,
    outline: PathBuf,
    outlined: Once,
    pub filler: Filler,
}

/// As `Path::starts_with`, and much quicker. Both paths must be plain: see [`is_plain`].
fn within(path: &Path, folder: &Path) -> bool {
    let folder = folder.as_os_str().as_bytes();
    let rest = path.as_os_str().as_bytes().strip_prefix(folder);
    rest.is_some_and(|rest| matches!(rest.first(), None | Some(b'/')) || folder == b"/")
}

/// Whether a path has no `..`, and its start no `.` or doubled slash.
pub fn is_plain(path: &OsStr) -> bool {
    let bytes = path.as_bytes();
    let mut parts = bytes.strip_suffix(b"/").unwrap_or(bytes).split(|byte| *byte == b'/');
    parts.next() != Some(b"..") && parts.all(|part| !matches!(part, b"" | b"." | b".."))
}

impl Sight {
    pub(in crate::os) fn new(policy: &Policy, kernel: KernelLayers) -> Self {
        let mounted = |place| kernel.namespaces && mounts::is_private(place, policy);
        let stand_in = policy.stand_in.iter().flat_map(|it| [&it.original, &it.original_at]);
        let granted = policy.read.iter().chain(&policy.write).chain(&policy.sockets).chain(policy.scratch());
        let mut rules = Vec::from_iter(granted.chain(stand_in).map(|path| (path.clone(), true)));
        rules.extend(policy.hidden.iter().map(|path| (path.clone(), false)));
        rules.extend(SHARED.map(|place| {
            (place.into(), mounted(place) || policy.write.iter().any(|it| Path::new(place).starts_with(it)))
        }));
        rules.push(("/dev".into(), true));
        rules.sort_by_key(|(path, granted)| std::cmp::Reverse((path.as_os_str().len(), *granted)));
        Self {
            view: policy.view.clone(),
            rules,
            listed: policy.list.clone(),
            shadow: policy.tmp.join(SHADOW),
            outline: policy.tmp.join(OUTLINE),
            outlined: Once::new(),
            filler: Filler::new(policy),
        }
    }

    pub fn is_granted(&self, path: &Path) -> bool {
        self.rules.iter().find(|(root, _)| within(path, root)).is_some_and(|(_, granted)| *granted)
    }

    pub fn overlay(&self, path: &Path) -> Option<&Overlay> {
        self.view.overlays.iter().find(|overlay| within(path, &overlay.at))
    }

    /// Whether the kernel gives the right answer for this plain, absolute path.
    pub fn is_as_it_is(&self, path: &Path) -> bool {
        self.is_granted(path) && self.overlay(path).is_none()
    }

    /// The same for an absolute path that may have a `..`. It is taken at its word, as if no link came before that.
    pub fn seems_as_it_is(&self, path: &Path) -> bool {
        let mut plain = PathBuf::with_capacity(path.as_os_str().len());
        for part in path {
            match part == ".." {
                true if !self.is_as_it_is(&plain) => return false,
                true => drop(plain.pop()),
                false => plain.push(part),
            }
        }
        self.is_as_it_is(&plain)
    }

    /// Whether this plain path is a folder on the way to a grant. `realpath` looks at each, thousands of times in a build.
    pub fn is_on_the_way(&self, path: &Path) -> bool {
        self.rules.iter().any(|(root, granted)| *granted && within(root, path)) && self.overlay(path).is_none()
    }

    /// The same for the relative paths that start in this folder.
    pub fn is_as_it_is_below(&self, folder: &Path) -> bool {
        let holds_overlay =
            || self.view.overlays.iter().any(|it| within(&it.at, folder) && !within(&it.at, &self.view.start));
        self.is_as_it_is(folder) && folder != Path::new("/dev") && !holds_overlay()
    }

    /// Whether the child may list the real folder that holds `path`.
    pub fn is_listed(&self, path: &Path) -> bool {
        self.listed.iter().any(|root| within(path, root))
    }

    fn shown(&self) -> impl Iterator<Item = &PathBuf> {
        let granted = self.rules.iter().filter(|(_, granted)| *granted).map(|(path, _)| path);
        granted.chain(&self.listed).chain(self.view.overlays.iter().map(|overlay| &overlay.at))
    }

    fn leads_to_something(&self, path: &Path) -> bool {
        self.shown().any(|shown| within(shown, path))
    }

    fn in_shadow(&self, path: &Path) -> PathBuf {
        below(&self.shadow, path)
    }

    /// Whether the child may have a file of its own at this path, which is not granted.
    fn is_private(&self, path: &Path) -> bool {
        let View { home, closed, .. } = &self.view;
        let first_below = |root: &Path| path.strip_prefix(root).ok()?.iter().next();
        match first_below(home) {
            _ if closed.iter().any(|closed| within(path, closed)) => false,
            Some(name) => name.as_bytes().starts_with(b"."),
            None => SHARED.iter().map(Path::new).any(|root| {
                first_below(root)
                    .is_some_and(|name| !self.leads_to_something(&root.join(name)) && !within(home, &root.join(name)))
            }),
        }
    }

    pub fn takes_own_files(&self, folder: &Path) -> bool {
        !self.is_granted(folder)
            && (folder == self.view.home || SHARED.iter().any(|it| folder == Path::new(it)) || self.is_private(folder))
    }

    /// Whether a change to a moved path would be meant to last, and so has to fail. That holds for the user's settings, and
    /// for a file directly in the home folder. A folder there is a tool's.
    pub fn refuses_change(&self, path: &Path, is_folder: bool) -> bool {
        match self.overlay(path) {
            Some(overlay) => matches!(overlay.source, Source::Text(_)),
            None => !is_folder && path.parent() == Some(&self.view.home),
        }
    }

    /// `path` has no link among its parents. `real` tells what is really there, and `is_last` that no more of the path follows.
    pub fn of(&self, path: &Path, is_last: bool, real: impl Fn(&Path) -> Option<FileType>) -> Seen {
        if let Some(overlay) = self.overlay(path) {
            let own = self.filler.fill(overlay, path);
            return if overlay.at == overlay.own { Seen::Real } else { Seen::Moved(own) };
        }
        let granted = self.is_granted(path);
        if self.view.overlays.iter().any(|overlay| within(&overlay.at, path)) && real(path).is_none() {
            let own = if granted { path.into() } else { self.in_shadow(path) };
            self.filler.make_folders(&own);
            return if granted { Seen::Real } else { Seen::Moved(own) };
        }
        if granted || SHARED.iter().any(|root| path == Path::new(root)) {
            return Seen::Real;
        }
        let (kind, own) = (real(path), self.in_shadow(path));
        match kind {
            Some(FileType::Directory) if self.leads_to_something(path) || path == self.view.home => Seen::Real,
            _ if !self.is_private(path) => Seen::Hidden,
            _ if own.symlink_metadata().is_ok() => Seen::Moved(own),
            // A link may lead on to something that is granted, and the broker judges a connection to a socket.
            Some(FileType::Symlink | FileType::Socket) => Seen::Real,
            Some(FileType::Directory) if !is_last => Seen::Real,
            _ => {
                if let Some(parent) = path.parent().filter(|it| real(it) == Some(FileType::Directory)) {
                    self.filler.make_folders(&self.in_shadow(parent));
                }
                Seen::Moved(own)
            }
        }
    }

    /// The child's own folder in place of one that the machine shares.
    pub fn own_shared(&self, folder: &Path) -> Option<PathBuf> {
        SHARED.iter().map(Path::new).find(|it| folder == *it).and_then(|it| self.listing(it))
    }

    /// The folder that the child gets when it opens this one, which is not granted. It holds only what the child may see.
    pub fn listing(&self, folder: &Path) -> Option<PathBuf> {
        if self.is_granted(folder) || self.is_listed(folder) {
            return None;
        }
        if folder != self.view.home && self.takes_own_files(folder) {
            self.draw(folder, &self.shadow);
            return Some(below(&self.shadow, folder));
        }
        // The child may go on from the open folder. A change there must fail, as it would in the real one.
        let draw_all = || {
            let made = self.draw("/".as_ref(), &self.outline);
            made.iter().rev().for_each(|folder| self.filler.seal(folder));
        };
        within(&self.view.start, folder)
            .then(|| self.outlined.call_once(draw_all))
            .map(|()| below(&self.outline, folder))
    }

    /// Makes a link in `tree` for all that the child may see beneath `folder`. Returns the folders that hold them.
    fn draw(&self, folder: &Path, tree: &Path) -> BTreeSet<PathBuf> {
        let mut folders = BTreeSet::from([below(tree, folder)]);
        self.filler.make_folders(&below(tree, folder));
        let is_outermost = |path: &Path| {
            path.parent().is_some_and(|it| !self.is_granted(it) && !self.is_listed(it) && self.overlay(it).is_none())
        };
        for shown in self.shown().filter(|it| within(it, folder) && is_outermost(it)) {
            let (place, own) = (below(tree, shown), self.overlay(shown).map(|it| self.filler.fill(it, shown)));
            self.filler.link(&place, own.as_ref().unwrap_or(shown));
            folders.extend(place.ancestors().skip(1).take_while(|it| within(it, tree)).map(Path::to_owned));
        }
        folders
    }
}

fn below(tree: &Path, path: &Path) -> PathBuf {
    tree.iter().chain(path.iter().skip(1)).collect()
}
