//! Counts a tree's processes and memory through `/proc`.

use super::{Limits, Unnamed};
use crate::os::Tree;
use rustix::process::{Pid, Resource, Rlimit};
use std::collections::HashSet;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

/// Room for what the user starts elsewhere while the child runs.
const OTHER_THREADS: u64 = 4096;
/// Of 1000. If the machine runs out of memory before the limit is met, the kernel ends the child and not the user's work.
const FIRST_TO_GO: &str = "500";

/// The machine's memory, or its container's if that has less.
pub fn machine_memory() -> u64 {
    let container = fs::read_to_string("/sys/fs/cgroup/memory.max").ok().and_then(|text| text.trim().parse().ok());
    super::physical_memory().min(container.unwrap_or(u64::MAX))
}

/// Has the kernel stop what outruns the measuring. The calling process's descendants inherit this. The limits hold without it.
pub fn set_backstops(limits: Limits) {
    let _ = fs::write("/proc/self/oom_score_adj", FIRST_TO_GO);
    // The kernel counts all of the user's threads, of which there are no more than the machine has.
    let load = fs::read_to_string("/proc/loadavg").unwrap_or_default();
    let Some(threads) = load.split(['/', ' ']).nth(4).and_then(|it| it.parse::<u64>().ok()) else { return };
    let (most, now) =
        (limits.processes.saturating_add(threads + OTHER_THREADS), rustix::process::getrlimit(Resource::Nproc));
    let [current, maximum] = [now.current, now.maximum].map(|limit| Some(limit.map_or(most, |it| it.min(most))));
    let _ = rustix::process::setrlimit(Resource::Nproc, Rlimit { current, maximum });
}

pub struct Census {
    tree: Tree,
    /// The tree has a `/dev/shm` and System V segments of its own, which are in memory.
    has_own_shm: bool,
}

pub struct Count {
    pub threads: u64,
    processes: Vec<Process>,
    in_shm: u64,
}

struct Process {
    pid: Pid,
    parent: u64,
    /// The folder in `/proc` of a thread that lives.
    folder: String,
    page_tables: u64,
    /// Each in full, though other processes may have the same pages.
    own: u64,
    shared: u64,
}

/// The sum of the numbers after these labels. A process that has ended has none.
fn sum(text: &str, labels: &[&str]) -> Option<u64> {
    let lines = text.lines().filter_map(|line| line.split_once(':')).filter(|(label, _)| labels.contains(label));
    lines.filter_map(|(_, value)| value.split_whitespace().next()?.parse::<u64>().ok()).reduce(u64::saturating_add)
}

fn bytes(text: &str, labels: &[&str]) -> Option<u64> {
    sum(text, labels).map(|kibibytes| kibibytes << 10)
}

fn read(folder: &str, name: &str) -> String {
    String::from_utf8_lossy(&fs::read(format!("{folder}/{name}")).unwrap_or_default()).into()
}

/// The folder and the status of one of a process's living threads. Its first may have ended before the others.
fn living_thread(pid: Pid) -> (String, String) {
    let with_status = |folder: String| (read(&folder, "status"), folder);
    let (status, folder) = with_status(format!("/proc/{}", pid.as_raw_pid()));
    let another = || {
        // A process that cannot be listed has ended.
        let threads = fs::read_dir(format!("{folder}/task")).into_iter().flatten().flatten();
        threads.map(|it| with_status(it.path().display().to_string())).find(|(it, _)| it.contains("\nRssAnon:"))
    };
    let (status, folder) = (!status.contains("\nRssAnon:")).then(another).flatten().unwrap_or((status, folder));
    (folder, status)
}

/// The last two columns are a segment's bytes in RAM and in swap.
fn in_segments() -> u64 {
    let table = read("/proc/sysvipc", "shm");
    table.lines().flat_map(|line| line.split_whitespace().rev().take(2)).filter_map(|it| it.parse::<u64>().ok()).sum()
}

impl Census {
    pub fn new(tree: Tree, _child: Pid, has_own_shm: bool) -> Self {
        Self { tree, has_own_shm }
    }

    /// Stops counting past `most` threads.
    pub fn take(&self, most: u64) -> Count {
        let shm = self.has_own_shm.then(|| rustix::fs::statvfs("/dev/shm").ok()).flatten();
        let in_shm = shm.map_or(0, |it| (it.f_blocks - it.f_bfree) * it.f_frsize + in_segments());
        let mut count = Count { threads: 0, processes: Vec::new(), in_shm };
        for pid in self.tree.members() {
            let (folder, status) = living_thread(pid);
            let size = |labels| bytes(&status, labels).unwrap_or(0);
            count.threads += sum(&status, &["Threads"]).unwrap_or(0);
            count.processes.push(Process {
                parent: sum(&status, &["PPid"]).unwrap_or(0),
                page_tables: size(&["VmPTE"]),
                own: size(&["RssAnon", "VmSwap"]),
                shared: size(&["RssShmem"]),
                folder,
                pid,
            });
            if count.threads > most {
                break;
            }
        }
        count
    }

    pub fn unnamed_files(&self, tmp: &Path) -> Unnamed {
        let (mut sizes, mut seen) = (Unnamed::default(), HashSet::new());
        let mounted_at = tmp.metadata().ok().map(|it| (it.dev(), it.ino())).and_then(|ours| {
            Path::new("/tmp").metadata().is_ok_and(|it| (it.dev(), it.ino()) == ours).then_some(Path::new("/tmp"))
        });
        // A descriptor that cannot be listed has been closed.
        let open = self
            .tree
            .members()
            .into_iter()
            .flat_map(|pid| fs::read_dir(living_thread(pid).0 + "/fd"))
            .flatten()
            .flatten();
        for link in open.map(|entry| entry.path()) {
            let Ok(path) = link.read_link() else { continue };
            let size = match path.as_os_str().as_bytes() {
                name if !name.ends_with(b" (deleted)") => continue,
                name if name.starts_with(b"/memfd:") => &mut sizes.in_memory,
                _ if mounted_at.into_iter().chain([tmp]).any(|it| path.starts_with(it)) => &mut sizes.in_tmp,
                _ => continue,
            };
            let file = link.metadata().ok().filter(|it| it.nlink() == 0 && seen.insert((it.dev(), it.ino())));
            *size += file.map_or(0, |it| it.blocks() * 512);
        }
        sizes
    }
}

impl Count {
    /// Files on a disk are left out, since the kernel can drop their pages. Files in memory count once, mapped or not.
    fn total(&self, unnamed: u64, sizes: impl Fn(&Process) -> [u64; 2]) -> u64 {
        let [own, mapped] = self.processes.iter().map(sizes).fold([0, 0], |[a, b], [c, d]| [a + c, b + d]);
        own + mapped.max(self.in_shm + unnamed)
    }

    pub fn memory_at_most(&self, unnamed: u64) -> u64 {
        self.total(unnamed, |it| [it.own + it.page_tables, it.shared])
    }

    /// A page that several processes have is divided among them.
    pub fn memory(&self, unnamed: u64) -> u64 {
        self.total(unnamed, |it| {
            if it.borrows_its_parents_memory() {
                return [0, 0];
            }
            let shares = read(&it.folder, "smaps_rollup");
            match bytes(&shares, &["Pss_Anon", "SwapPss"]).zip(bytes(&shares, &["Pss_Shmem"])) {
                Some((own, shared)) => [own + it.page_tables, shared],
                // It has ended or started another program, or may not be looked into.
                None => [&["RssAnon", "VmSwap"][..], &["RssShmem"]]
                    .map(|labels| bytes(&read(&it.folder, "status"), labels).unwrap_or(0)),
            }
        })
    }
}

impl Process {
    /// That is so between `vfork` and `exec`.
    fn borrows_its_parents_memory(&self) -> bool {
        const KCMP_VM: i32 = 1;
        // SAFETY: no pointer is passed.
        unsafe { libc::syscall(libc::SYS_kcmp, self.pid.as_raw_pid(), self.parent, KCMP_VM, 0, 0) == 0 }
    }
}
