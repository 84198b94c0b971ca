//! Compares watched paths with their snapshot, and puts back what changed.

use super::Entry;
use super::aside::{Aside, Change};
use super::node::{self, Node};
use cap_std::fs::{Dir, Metadata};
use std::io;
use std::path::Path;

/// Works beneath one root. cap-std keeps any link that the run left from leading out of it.
pub struct Comparison<'a> {
    dir: Dir,
    root: &'a Path,
    blobs: &'a Path,
    aside: &'a mut Aside,
}

impl<'a> Comparison<'a> {
    /// None if the root itself is gone.
    pub fn open(root: &'a Path, blobs: &'a Path, aside: &'a mut Aside) -> io::Result<Option<Self>> {
        crate::files::reopen(root);
        match Dir::open_ambient_dir(root, cap_std::ambient_authority()) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
            // Whatever is there now, it is not what was recorded, and nothing is written into it.
            Ok(_) if root.canonicalize()? != root => Err(io::Error::other("its folder has become a link")),
            dir => Ok(Some(Self { dir: dir?, root, blobs, aside })),
        }
    }

    /// Whether the very file that was there is still there. A mount on it has then held throughout.
    pub fn unmoved(&self, entry: &Entry) -> bool {
        node::look(&self.dir, entry.path())
            .ok()
            .flatten()
            .is_some_and(|now| entry.identity == Some(node::identity(&now)))
    }

    pub fn settle(&mut self, entry: &Entry) -> io::Result<()> {
        if entry.parent_only { self.settle_parent(entry) } else { self.settle_node(entry.path(), &entry.node) }
    }

    /// A parent may come and go, but must not turn into something that leads elsewhere.
    fn settle_parent(&mut self, entry: &Entry) -> io::Result<()> {
        let path = entry.path();
        match node::look(&self.dir, path)? {
            Some(found) if found.is_dir() => return self.keep_searchable(path, &found),
            Some(_) => self.take(path, if entry.identity.is_some() { Change::Modified } else { Change::Added })?,
            None => {}
        }
        let beside = path.parent().unwrap_or(path);
        for name in entry.identity.iter().flat_map(|_| node::names(&self.dir, beside)).flatten() {
            let other = beside.join(name);
            if node::look(&self.dir, &other)?.is_some_and(|found| entry.identity == Some(node::identity(&found))) {
                self.dir.rename(other, &self.dir, path)?;
                return self.keep_searchable(path, &self.dir.symlink_metadata(path)?);
            }
        }
        Ok(())
    }

    fn settle_node(&mut self, path: &Path, before: &Node) -> io::Result<()> {
        let found = node::look(&self.dir, path)?;
        if !before.matches(&self.dir, path, found.as_ref(), self.blobs) {
            let change = match (before, found) {
                (Node::Absent, _) => Change::Added,
                (_, None) => Change::Deleted,
                _ => Change::Modified,
            };
            self.dir.create_dir_all(path.parent().unwrap_or(path))?;
            let taken = self.take(path, change);
            if node::look(&self.dir, path)?.is_none() {
                before.recreate(&self.dir, path, self.blobs)?;
            }
            let whole = before.is_whole() || matches!(before, Node::SignIn(_));
            return taken.and(if whole { Ok(()) } else { Err(io::Error::other("it was too large or shut to copy")) });
        }
        let (Node::Folder { entries, .. }, Some(found)) = (before, found) else { return Ok(()) };
        self.keep_searchable(path, &found)?;
        let known: std::collections::HashSet<_> = entries.iter().map(|(name, _)| name).collect();
        // One that cannot be settled must not shield the others.
        let added = node::names(&self.dir, path)?.into_iter().filter(|name| !known.contains(name));
        let mut results: Vec<_> = added.map(|name| self.take(&path.join(name), Change::Added)).collect();
        results.extend(entries.iter().map(|(name, node)| self.settle_node(&path.join(name), node)));
        results.into_iter().collect()
    }

    /// A run could shut a folder to keep us from looking into it.
    fn keep_searchable(&self, path: &Path, found: &Metadata) -> io::Result<()> {
        if node::mode(found) & 0o500 == 0o500 {
            Ok(())
        } else {
            node::set_mode(&self.dir, path, node::mode(found) | 0o700)
        }
    }

    fn take(&mut self, path: &Path, change: Change) -> io::Result<()> {
        // It could also shut a folder to keep us from taking anything out.
        let parent = Path::new(".").join(path.parent().unwrap_or(path));
        let mode = node::mode(&self.dir.symlink_metadata(&parent)?);
        if mode & 0o200 == 0 {
            node::set_mode(&self.dir, &parent, mode | 0o200)?;
        }
        self.aside.take(&self.dir, self.root, path, change).map_err(|cause| {
            // A run can fill the disk. Under another name, at least nothing will load the file.
            let inert = path.with_added_extension(format!("set-aside-{}", uuid::Uuid::new_v4().as_fields().0));
            match self.dir.rename(path, &self.dir, &inert) {
                Ok(()) => io::Error::other(format!("{cause}; it was renamed to {}", inert.display())),
                Err(_) => cause,
            }
        })
    }
}
