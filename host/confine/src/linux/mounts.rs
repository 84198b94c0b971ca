//! Makes everything read-only but the writable grants.

use super::{checked, handle};
use crate::error::Step;
use crate::{Error, Policy, StandIn};
use rustix::mount::{MountFlags, MoveMountFlags, OpenTreeFlags};
use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::path::{Path, PathBuf};

/// Returns the file systems that it made for the child alone.
pub fn arrange(policy: &Policy) -> Result<Vec<PathBuf>, Error> {
    // Copies taken now stay writable when the originals turn read-only.
    let roots = outermost(policy.write.iter().chain(policy.scratch()));
    let mut writable = Vec::new();
    for root in &roots {
        if let Some(place) = handle(root)? {
            writable.push((copy(&place).step(format_args!("copy the mount of {}", root.display()))?, place));
        }
    }
    if let Some(root) = handle(Path::new("/"))? {
        make_read_only(&root).step("make the mounts read-only")?;
    }
    for (mount, place) in &writable {
        attach(mount, place).step("mount a writable folder")?;
    }
    if let Some(StandIn { copy: stand_in, original, original_at }) = &policy.stand_in {
        for (folder, at) in [(original, original_at), (stand_in, original)] {
            let step = format_args!("show {} at {}", folder.display(), at.display());
            let (folder, at) = handle(folder)?.zip(handle(at)?).ok_or("one of them is gone").step(step)?;
            copy(&folder).and_then(|mount| attach(&mount, &at)).step(step)?;
        }
    }
    private_file_systems(policy)
}

/// The paths that lie inside none of the others.
fn outermost<'a>(paths: impl IntoIterator<Item = &'a PathBuf>) -> Vec<&'a Path> {
    let mut sorted: Vec<_> = paths.into_iter().map(PathBuf::as_path).collect();
    sorted.sort();
    sorted.dedup_by(|inner, outer| inner.starts_with(outer));
    sorted
}

/// Whether a child with namespaces gets a file system of its own at `place`. It does unless that would cover a grant.
pub fn is_private(place: &str, policy: &Policy) -> bool {
    let shown = policy.stand_in.as_ref().map(|it| &it.original);
    let mut grants =
        policy.read.iter().chain(&policy.write).chain(&policy.sockets).chain(policy.scratch()).chain(shown);
    !grants.any(|grant| grant.starts_with(place)) && Path::new(place).is_dir()
}

/// Gives the child its own `/tmp`, shared memory and terminals.
fn private_file_systems(policy: &Policy) -> Result<Vec<PathBuf>, Error> {
    let free = |place| is_private(place, policy);
    let mut made = Vec::new();
    if free("/tmp") {
        rustix::mount::mount_bind(&policy.tmp, "/tmp").step("mount a private /tmp")?;
    }
    if free("/dev/shm") {
        rustix::mount::mount("tmpfs", "/dev/shm", "tmpfs", MountFlags::NOSUID | MountFlags::NODEV, None)
            .step("mount a private /dev/shm")?;
        made.push("/dev/shm".into());
    }
    if free("/dev/pts") {
        let flags = MountFlags::NOSUID | MountFlags::NOEXEC;
        rustix::mount::mount("devpts", "/dev/pts", "devpts", flags, c"newinstance,ptmxmode=0666")
            .step("mount private terminals")?;
        made.extend(["/dev/pts".into(), "/dev/ptmx".into()]);
    }
    Ok(made)
}

fn copy(place: &OwnedFd) -> io::Result<OwnedFd> {
    let flags = OpenTreeFlags::OPEN_TREE_CLONE
        | OpenTreeFlags::OPEN_TREE_CLOEXEC
        | OpenTreeFlags::AT_EMPTY_PATH
        | OpenTreeFlags::AT_RECURSIVE;
    Ok(rustix::mount::open_tree(place, "", flags)?)
}

fn attach(mount: &OwnedFd, place: &OwnedFd) -> io::Result<()> {
    let flags = MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH | MoveMountFlags::MOVE_MOUNT_T_EMPTY_PATH;
    Ok(rustix::mount::move_mount(mount, "", place, "", flags)?)
}

fn make_read_only(mount: &OwnedFd) -> io::Result<()> {
    let change = libc::mount_attr { attr_set: libc::MOUNT_ATTR_RDONLY, attr_clr: 0, propagation: 0, userns_fd: 0 };
    let flags = libc::AT_EMPTY_PATH | libc::AT_RECURSIVE;
    // SAFETY: the path is a C string, and the size given is that of `change`.
    let result = unsafe {
        libc::syscall(libc::SYS_mount_setattr, mount.as_raw_fd(), c"".as_ptr(), flags, &change, size_of_val(&change))
    };
    checked(result).map(drop)
}
