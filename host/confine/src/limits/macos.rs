//! Counts the processes and the memory of a child's process group through libproc.

use super::{Limits, Unnamed};
use crate::os::Tree;
use rustix::process::Pid;
use std::path::Path;

/// More than macOS lets one user have.
const MOST_PROCESSES: usize = 32 << 10;

pub fn machine_memory() -> u64 {
    super::physical_memory()
}

/// macOS limits each user's processes by default.
pub fn set_backstops(_: Limits) {}

pub struct Census {
    group: Pid,
}

pub struct Count {
    pub threads: u64,
    footprint: u64,
}

impl Census {
    pub fn new(_: Tree, child: Pid, _has_own_shm: bool) -> Self {
        Self { group: child }
    }

    pub fn take(&self, _most: u64) -> Count {
        let (mut pids, mut count) = (vec![0; MOST_PROCESSES], Count { threads: 0, footprint: 0 });
        // SAFETY: the size given is that of `pids`.
        unsafe { libc::proc_listpgrppids(self.group.as_raw_pid(), pids.as_mut_ptr().cast(), size_of_val(&*pids) as _) };
        for pid in pids.into_iter().take_while(|pid: &libc::pid_t| *pid > 0) {
            // SAFETY: all zeroes is valid for both structures, and each call writes only the one that it is asked for. For
            // a process that has ended, they stay zero.
            let (task, usage) = unsafe {
                let (mut task, mut usage): (libc::proc_taskinfo, libc::rusage_info_v0) = std::mem::zeroed();
                libc::proc_pidinfo(pid, libc::PROC_PIDTASKINFO, 0, (&raw mut task).cast(), size_of_val(&task) as _);
                libc::proc_pid_rusage(pid, libc::RUSAGE_INFO_V0, (&raw mut usage).cast());
                (task, usage)
            };
            count.threads += task.pti_threadnum as u64;
            count.footprint += usage.ri_phys_footprint;
        }
        count
    }

    /// These are not counted on macOS.
    pub fn unnamed_files(&self, _: &Path) -> Unnamed {
        Unnamed::default()
    }
}

impl Count {
    pub fn memory_at_most(&self, unnamed: u64) -> u64 {
        self.memory(unnamed)
    }

    pub fn memory(&self, unnamed: u64) -> u64 {
        self.footprint + unnamed
    }
}
