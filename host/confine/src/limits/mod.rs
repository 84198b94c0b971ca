//! Limits on a child's whole tree. The warden measures the tree, and ends it once it is past one.
//!
//! That needs no cgroup and no privilege, and so works the same in every mode. The nearer a tree is to a limit, the sooner
//! it is measured again.

#[cfg_attr(target_os = "linux", path = "linux.rs")]
#[cfg_attr(target_os = "macos", path = "macos.rs")]
mod census;
mod tmp;

pub use census::machine_memory;
pub(crate) use census::{Census, set_backstops};

use serde::{Deserialize, Serialize};
use std::path::PathBuf;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};
use std::thread;
use std::time::{Duration, Instant};

/// How much a runaway is taken to gain in a millisecond.
const BYTES_IN_A_MILLISECOND: u64 = 8 << 20;
const PROCESSES_IN_A_MILLISECOND: u64 = 20;
const SHORTEST_PAUSE: Duration = Duration::from_millis(5);
const LONGEST_PAUSE: Duration = Duration::from_millis(250);
/// A pause is this many times as long as the measuring before it took, so that a large tree is not slowed.
const REST: u32 = 10;
/// The same between two measurings that serve only to report the peak.
const REST_FROM_PEAK: u32 = 50;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Limits {
    pub memory_bytes: u64,
    /// Each thread counts.
    pub processes: u64,
    pub tmp_bytes: u64,
}

/// The limit that ended a tree.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Exceeded {
    Memory,
    Processes,
    Tmp,
    /// Its temporary files took more of their disk than was left.
    Disk,
    /// A part of its temporary folder cannot be listed, and the disk has lost more than the folder may hold.
    Unlisted,
}

/// What a tree has used.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Resources {
    pub cpu_ms: u64,
    pub peak_memory_bytes: u64,
    pub peak_processes: u64,
}

impl Resources {
    /// For two trees that ran one after the other.
    pub fn then(self, later: Self) -> Self {
        Self {
            cpu_ms: self.cpu_ms + later.cpu_ms,
            peak_memory_bytes: self.peak_memory_bytes.max(later.peak_memory_bytes),
            peak_processes: self.peak_processes.max(later.peak_processes),
        }
    }
}

pub(crate) struct Watch {
    limits: Limits,
    census: Census,
    tmp: tmp::Folder,
    peak_memory: AtomicU64,
    peak_processes: AtomicU64,
    /// The size of the files in memory that have no name, as last measured.
    unnamed_memory: AtomicU64,
    exceeded: OnceLock<Exceeded>,
}

fn pause(milliseconds_left: u64, began: Instant) -> Duration {
    Duration::from_millis(milliseconds_left).clamp(SHORTEST_PAUSE, LONGEST_PAUSE).max(began.elapsed() * REST)
}

impl Watch {
    pub fn new(limits: Limits, tmp: PathBuf, census: Census) -> Arc<Self> {
        Arc::new(Self {
            limits,
            census,
            tmp: tmp::Folder::new(tmp),
            peak_memory: 0.into(),
            peak_processes: 1.into(),
            unnamed_memory: 0.into(),
            exceeded: OnceLock::new(),
        })
    }

    /// A child that ends sooner is never measured, and so pays nothing.
    pub fn first_pause(&self) -> Duration {
        let Limits { memory_bytes, processes, tmp_bytes } = self.limits;
        let left = (memory_bytes.min(tmp_bytes) / BYTES_IN_A_MILLISECOND).min(processes / PROCESSES_IN_A_MILLISECOND);
        pause(left, Instant::now())
    }

    /// Measures for as long as this process lives, and calls `end` past a limit. Files have a thread of their own, since
    /// counting them can take seconds.
    pub fn start(self: &Arc<Self>, end: impl Fn() + Copy + Send + 'static) -> std::io::Result<()> {
        [Self::watch_processes, Self::watch_files].into_iter().try_for_each(|watch| {
            let this = Arc::clone(self);
            let work = move || {
                let exceeded = watch(&this);
                this.exceeded.get_or_init(|| exceeded);
                end();
            };
            thread::Builder::new().spawn(work).map(drop)
        })
    }

    fn watch_processes(&self) -> Exceeded {
        let Limits { memory_bytes, processes, .. } = self.limits;
        let (mut last_bound, mut next_peak) = (0, Instant::now());
        loop {
            let (began, unnamed) = (Instant::now(), self.unnamed_memory.load(Ordering::Relaxed));
            let count = self.census.take(processes);
            self.peak_processes.fetch_max(count.threads, Ordering::Relaxed);
            if count.threads > processes {
                return Exceeded::Processes;
            }
            // The bound counts a shared page for each process that has it. The exact figure is slow to find.
            let bound = count.memory_at_most(unnamed);
            if bound > memory_bytes || bound > last_bound + last_bound / 16 && began >= next_peak {
                // Files that have been closed since they were measured must not end a tree.
                let is_over = bound > memory_bytes && unnamed > 0;
                let exact =
                    count.memory(if is_over { self.census.unnamed_files(self.tmp.path()).in_memory } else { unnamed });
                self.peak_memory.fetch_max(exact, Ordering::Relaxed);
                if exact > memory_bytes {
                    return Exceeded::Memory;
                }
                (last_bound, next_peak) = (bound, Instant::now() + began.elapsed() * REST_FROM_PEAK);
            }
            let left = memory_bytes.saturating_sub(bound) / BYTES_IN_A_MILLISECOND;
            thread::sleep(pause(left.min((processes - count.threads) / PROCESSES_IN_A_MILLISECOND), began));
        }
    }

    fn watch_files(&self) -> Exceeded {
        loop {
            let (began, unnamed) = (Instant::now(), self.census.unnamed_files(self.tmp.path()));
            self.unnamed_memory.store(unnamed.in_memory, Ordering::Relaxed);
            let room = match self.tmp.room(self.limits.tmp_bytes, unnamed.in_tmp) {
                Ok(room) => room,
                Err(exceeded) => return exceeded,
            };
            let soon = pause(room.min(self.limits.memory_bytes) / BYTES_IN_A_MILLISECOND, began);
            // With room to spare, only a disk that fills is reason to count again that soon.
            let latest = Instant::now() + if soon < LONGEST_PAUSE { soon } else { soon * 4 };
            while let Some(left) = latest.checked_duration_since(Instant::now()).filter(|_| self.tmp.lost() <= room) {
                thread::sleep(left.min(Duration::from_millis(room / BYTES_IN_A_MILLISECOND).max(SHORTEST_PAUSE)));
            }
            thread::sleep(began.elapsed().min(SHORTEST_PAUSE));
        }
    }

    /// Call this once the tree is dead. A child may have written too much between two looks.
    pub fn exceeded(&self) -> Option<Exceeded> {
        let is_too_large = || self.tmp.room(self.limits.tmp_bytes, 0).err().filter(|it| *it == Exceeded::Tmp);
        self.exceeded.get().copied().or_else(is_too_large)
    }
}

/// Call this once every descendant has been waited for.
pub(crate) fn used(watch: Option<&Watch>) -> Resources {
    // SAFETY: all zeroes is a valid `rusage`, and the call writes only that.
    let usage = unsafe {
        let mut usage: libc::rusage = std::mem::zeroed();
        libc::getrusage(libc::RUSAGE_CHILDREN, &mut usage);
        usage
    };
    let milliseconds = |time: libc::timeval| time.tv_sec as u64 * 1000 + time.tv_usec as u64 / 1000;
    let largest_process = usage.ru_maxrss as u64 * if cfg!(target_os = "macos") { 1 } else { 1024 };
    let peak = |of: fn(&Watch) -> &AtomicU64| watch.map_or(1, |watch| of(watch).load(Ordering::Relaxed));
    Resources {
        cpu_ms: milliseconds(usage.ru_utime) + milliseconds(usage.ru_stime),
        peak_memory_bytes: peak(|watch| &watch.peak_memory).max(largest_process),
        peak_processes: peak(|watch| &watch.peak_processes),
    }
}

/// The size of the files that a tree holds open and that no folder lists.
#[derive(Default)]
pub(crate) struct Unnamed {
    in_memory: u64,
    in_tmp: u64,
}

fn physical_memory() -> u64 {
    // SAFETY: no pointer is passed.
    let [pages, size] = [libc::_SC_PHYS_PAGES, libc::_SC_PAGESIZE].map(|name| unsafe { libc::sysconf(name) });
    (pages as u64).saturating_mul(size as u64)
}
