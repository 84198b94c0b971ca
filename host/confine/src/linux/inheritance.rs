//! What a child takes over from the process that starts it, apart from variables and descriptors.

use std::fs;
use std::os::unix::fs::MetadataExt;

#[rustfmt::skip]
const STATUS: [&str; 9] =
    ["Umask", "Uid", "Gid", "Groups", "CapEff", "CapBnd", "CapAmb",  "Seccomp_filters", "Cpus_allowed"];
const IDENTITIES: [&str; 9] = ["exe", "root", "ns/user", "ns/mnt", "ns/net", "ns/pid", "ns/ipc", "ns/uts", "ns/cgroup"];

/// Two processes for which this is equal run the same binary, and their children start with the same rights and limits.
///
/// None under `no_new_privs`, where the process may be in a Landlock domain, which the kernel does not show.
pub fn inheritance() -> Option<String> {
    if rustix::thread::no_new_privs() != Ok(false) {
        return None;
    }
    // What this kernel does not show is missing for every process alike.
    let read = |name| {
        fs::read(format!("/proc/self/{name}")).map(|it| String::from_utf8_lossy(&it).into_owned()).unwrap_or_default()
    };
    let status = read("status");
    let status = status.lines().filter(|line| line.split(':').next().is_some_and(|key| STATUS.contains(&key)));
    let identities =
        IDENTITIES.map(|name| fs::metadata(format!("/proc/self/{name}")).ok().map(|it| (it.dev(), it.ino())));
    let priority = rustix::process::getpriority_process(None).ok();
    Some(format!(
        "{:?}",
        (Vec::from_iter(status), identities, priority, ["limits", "cgroup", "attr/current"].map(read))
    ))
}
