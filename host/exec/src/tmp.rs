//! A run's `TMPDIR`. A socket's whole path holds 108 bytes, which leaves too few below the state folder.

use bridge_base::files;
use std::io;
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};

/// It is on a disk, where `/tmp` is often in memory.
pub fn short_root() -> PathBuf {
    bridge_base::paths::resolve("/var/tmp".as_ref()).join(format!("bh-{}", rustix::process::geteuid().as_raw()))
}

/// Any user could have made the root first.
fn is_ours(root: &Path) -> bool {
    let private = |it: std::fs::Metadata| {
        it.is_dir() && it.uid() == rustix::process::geteuid().as_raw() && it.mode() & 0o077 == 0
    };
    root.symlink_metadata().is_ok_and(private)
}

/// What [`make`] will return, unless something changes first. None if that cannot be told without making a folder.
pub fn likely(usual: &Path) -> Option<PathBuf> {
    let root = Some(short_root()).filter(|root| is_ours(root))?;
    Some(if runs_programs(&root) { root.join(usual.file_name()?) } else { usual.into() })
}

/// Makes the folder and returns its path. `usual` lies in the state folder, and serves if the short place will not.
pub fn make(usual: &Path) -> io::Result<PathBuf> {
    let root = short_root();
    let new = |path: &Path| std::fs::DirBuilder::new().mode(0o700).create(path).is_ok();
    let short = root.join(usual.file_name().unwrap_or_default());
    if (is_ours(&root) || new(&root)) && runs_programs(&root) && new(&short) {
        return Ok(short);
    }
    files::private_dir(usual).map(|()| usual.into())
}

/// Compilers and test runners start programs from their temporary folder.
fn runs_programs(folder: &Path) -> bool {
    #[cfg(target_os = "linux")]
    let forbidden = rustix::fs::StatVfsMountFlags::NOEXEC;
    #[cfg(not(target_os = "linux"))]
    let forbidden = rustix::fs::StatVfsMountFlags::RDONLY;
    rustix::fs::statvfs(folder).is_ok_and(|it| !it.f_flag.contains(forbidden))
}

pub fn remove(usual: &Path) -> io::Result<()> {
    let root = short_root();
    let short = usual.file_name().filter(|_| is_ours(&root)).map(|name| root.join(name));
    short.map_or(Ok(()), |short| files::remove_tree(&short)).and(files::remove_tree(usual))
}
