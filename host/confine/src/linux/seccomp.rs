//! The system call filters: what is denied outright, and what goes to the broker.

use super::gate::lookup;
use super::gate::request::{NAMING, OPENS, SETTING};
use super::{KernelLayers, checked};
use crate::Error;
use crate::error::Step;
use libc::c_long;
use seccompiler::SeccompCmpOp::{self, Eq, MaskedEq, Ne};
use seccompiler::{
    BackendError, BpfProgram, SeccompAction, SeccompCmpArgLen, SeccompCondition, SeccompFilter, SeccompRule,
    sock_filter,
};
use std::collections::BTreeMap;
use std::io;
use std::os::fd::{FromRawFd, OwnedFd, RawFd};

const SYS_OPEN_TREE_ATTR: c_long = 467;
/// `setxattrat`, `removexattrat` and `file_setattr`.
const NEWEST_SETTERS: [c_long; 3] = [463, 466, 469];
/// The type and number of each request that changes a file through a descriptor that is open only for reading:
/// flags, version, project, encryption and verity, FAT's attributes, and making or removing a btrfs subvolume.
#[rustfmt::skip]
const CHANGING_IOCTLS: [i32; 14] = [
    0x6602, 0x7602, 0x6604, 0x5820, 0x6613, 0x6685, 0x7211, 0x9401, 0x940e, 0x940f, 0x9417, 0x9418, 0x941a, 0x943f,
];
const F_SETOWN_EX: i32 = 15;
const FIOSETOWN: i32 = 0x8901;
const SIOCSPGRP: i32 = 0x8902;
const SOCKET_TYPE_MASK: u64 = 0xf;

#[rustfmt::skip]
const NEVER: &[c_long] = &[
    // Other processes' memory and descriptors.
    libc::SYS_ptrace, libc::SYS_process_vm_readv, libc::SYS_process_vm_writev, libc::SYS_pidfd_getfd, libc::SYS_kcmp,
    // Mounts and namespaces.
    libc::SYS_mount, libc::SYS_umount2, libc::SYS_pivot_root, libc::SYS_chroot, libc::SYS_fsopen, libc::SYS_fsconfig,
    libc::SYS_fsmount, libc::SYS_fspick, libc::SYS_move_mount, libc::SYS_open_tree, SYS_OPEN_TREE_ATTR,
    libc::SYS_mount_setattr, libc::SYS_setns, libc::SYS_open_by_handle_at,
    // The kernel's key store holds the user's secrets.
    libc::SYS_keyctl, libc::SYS_add_key, libc::SYS_request_key,
    // Kernel surface that no coding tool needs.
    libc::SYS_bpf, libc::SYS_perf_event_open, libc::SYS_userfaultfd, libc::SYS_syslog,
];

/// System V and POSIX objects, which without an IPC namespace are shared with the whole machine.
#[rustfmt::skip]
const SHARED_IPC: &[c_long] = &[
    libc::SYS_shmget, libc::SYS_shmat, libc::SYS_shmctl, libc::SYS_msgget, libc::SYS_msgsnd, libc::SYS_msgrcv,
    libc::SYS_msgctl, libc::SYS_semget, libc::SYS_semop, libc::SYS_semtimedop, libc::SYS_semctl, libc::SYS_mq_open,
    libc::SYS_mq_unlink,
];

/// Calls whose first argument is the process to signal.
pub const SIGNALLING: [c_long; 5] =
    [libc::SYS_kill, libc::SYS_tkill, libc::SYS_tgkill, libc::SYS_rt_sigqueueinfo, libc::SYS_rt_tgsigqueueinfo];

/// An argument's index, a comparison and a value. Only the low 32 bits count, as for the kernel.
type Test = (u8, SeccompCmpOp, i32);

fn has(argument: u8, flag: i32) -> Test {
    (argument, MaskedEq(flag as u64), flag)
}

/// A set of calls, each matched always or under conditions.
#[derive(Default)]
struct Calls(BTreeMap<c_long, Vec<SeccompRule>>);

impl Calls {
    fn always(&mut self, calls: &[c_long]) {
        self.0.extend(calls.iter().map(|call| (*call, Vec::new())));
    }

    fn when(&mut self, call: c_long, tests: &[Test]) -> Result<(), BackendError> {
        self.when_with(call, tests, None)
    }

    fn when_with(&mut self, call: c_long, tests: &[Test], also: Option<SeccompCondition>) -> Result<(), BackendError> {
        let conditions = tests.iter().cloned().map(|(argument, comparison, value)| {
            SeccompCondition::new(argument, SeccompCmpArgLen::Dword, comparison, u64::from(value as u32))
        });
        let rule = SeccompRule::new(conditions.chain(also.map(Ok)).collect::<Result<_, _>>()?)?;
        self.0.entry(call).or_default().push(rule);
        Ok(())
    }

    /// Every socket of `family` that is no stream. With `SOCK_SEQPACKET`'s further bit in `also`, that type is left too.
    fn all_but_streams(&mut self, call: c_long, family: i32, also: i32) -> Result<(), BackendError> {
        // One rule for each bit in which a type can differ from `SOCK_STREAM`. Each rule costs every start some time.
        [1, 2, 4, 8].into_iter().filter(|bit| bit & also == 0).try_for_each(|bit| {
            self.when(call, &[(0, Eq, family), (1, MaskedEq(bit as u64), !libc::SOCK_STREAM & bit)])
        })
    }

    /// A call made for another architecture kills the process.
    fn compile(self, action: SeccompAction) -> Result<BpfProgram, BackendError> {
        SeccompFilter::new(self.0, SeccompAction::Allow, action, std::env::consts::ARCH.try_into()?)?.try_into()
    }

    fn failing_with(self, errno: i32) -> Result<BpfProgram, BackendError> {
        self.compile(SeccompAction::Errno(errno as u32))
    }
}

fn denied(kernel: KernelLayers) -> Result<BpfProgram, BackendError> {
    let mut calls = Calls::default();
    calls.always(NEVER);
    // A user namespace would hand capabilities back.
    calls.when(libc::SYS_unshare, &[has(0, libc::CLONE_NEWUSER)])?;
    calls.when(libc::SYS_clone, &[has(0, libc::CLONE_NEWUSER)])?;
    // A listener of the child's own could answer in the broker's place.
    calls.when(libc::SYS_seccomp, &[has(1, libc::SECCOMP_FILTER_FLAG_NEW_LISTENER as i32)])?;
    for request in [libc::TIOCSTI, libc::TIOCLINUX] {
        calls.when(libc::SYS_ioctl, &[(1, Eq, request as i32)])?;
    }
    for request in CHANGING_IOCTLS {
        calls.when(libc::SYS_ioctl, &[(1, MaskedEq(0xffff), request)])?;
    }
    // The run's tag stays, and so do other processes' limits.
    let sets_a_limit = || SeccompCondition::new(2, SeccompCmpArgLen::Qword, Ne, 0).map(Some);
    calls.when(libc::SYS_setrlimit, &[(0, Eq, libc::RLIMIT_LOCKS as i32)])?;
    calls.when_with(libc::SYS_prlimit64, &[(1, Eq, libc::RLIMIT_LOCKS as i32)], sets_a_limit()?)?;
    calls.when_with(libc::SYS_prlimit64, &[(0, Ne, 0)], sets_a_limit()?)?;

    // Other families, such as vsock, reach past a network namespace.
    let families = [libc::AF_UNIX, libc::AF_INET, libc::AF_INET6, libc::AF_NETLINK];
    calls.when(libc::SYS_socket, &families.map(|family| (0, Ne, family)))?;
    calls.when(libc::SYS_socket, &[(0, Eq, libc::AF_NETLINK), (2, Ne, libc::NETLINK_ROUTE)])?;
    calls.when(libc::SYS_socketpair, &[(0, Ne, libc::AF_UNIX)])?;
    if !kernel.unix_sockets() {
        // A datagram names its destination without `connect`, so the broker would not see it.
        for call in [libc::SYS_socket, libc::SYS_socketpair] {
            calls.all_but_streams(call, libc::AF_UNIX, libc::SOCK_SEQPACKET ^ libc::SOCK_STREAM)?;
        }
    }
    if kernel.brokered_network() {
        // Only plain TCP can send, and there is no way to connect or steer a packet but `connect`.
        for family in [libc::AF_INET, libc::AF_INET6] {
            // What is left, beside streams, is `SOCK_DGRAM`, which goes to the broker.
            for (mask, kind) in [(3, 0), (3, libc::SOCK_RAW), (4, 4), (8, 8)] {
                calls.when(libc::SYS_socket, &[(0, Eq, family), (1, MaskedEq(mask), kind)])?;
            }
            calls.when(
                libc::SYS_socket,
                &[(0, Eq, family), has(1, libc::SOCK_STREAM), (2, Ne, 0), (2, Ne, libc::IPPROTO_TCP)],
            )?;
        }
        for (call, flags) in [(libc::SYS_sendto, 3), (libc::SYS_sendmsg, 2), (libc::SYS_sendmmsg, 3)] {
            calls.when(call, &[has(flags, libc::MSG_FASTOPEN)])?;
        }
        // A source route would send a permitted connection by way of another address.
        calls.when(libc::SYS_setsockopt, &[(1, Eq, libc::IPPROTO_IP), (2, Eq, libc::IP_OPTIONS)])?;
        for option in [libc::IPV6_RTHDR, libc::IPV6_2292RTHDR, libc::IPV6_2292PKTOPTIONS] {
            calls.when(libc::SYS_setsockopt, &[(1, Eq, libc::IPPROTO_IPV6), (2, Eq, option)])?;
        }
    }
    if !kernel.namespaces {
        calls.always(SHARED_IPC);
    }
    if !kernel.signals() {
        // A descriptor's owner gets SIGIO, which is a signal that the broker would not see.
        for command in [libc::F_SETOWN, F_SETOWN_EX] {
            calls.when(libc::SYS_fcntl, &[(1, Eq, command)])?;
        }
        for request in [FIOSETOWN, SIOCSPGRP] {
            calls.when(libc::SYS_ioctl, &[(1, Eq, request)])?;
        }
    }
    calls.failing_with(libc::EPERM)
}

/// Calls that a filter cannot look into. Told that they do not exist, programs use the older ones.
fn absent(kernel: KernelLayers) -> Result<BpfProgram, BackendError> {
    let mut calls = Calls::default();
    calls.always(&[libc::SYS_clone3, libc::SYS_io_uring_setup, libc::SYS_io_uring_enter, libc::SYS_io_uring_register]);
    calls.always(&NEWEST_SETTERS);
    if kernel.abi < 3 {
        // Its flags are in memory, where they could become those that truncate a file.
        calls.always(&[libc::SYS_openat2]);
    }
    if !kernel.signals() {
        calls.always(&[libc::SYS_pidfd_send_signal]);
    }
    // x32 calls pass the architecture check under numbers of their own, which no rule names.
    const X32_BIT: u32 = 0x4000_0000;
    let instruction = |code: u32, jf, k| sock_filter { code: code as u16, jt: 0, jf, k };
    let mut program = vec![
        instruction(libc::BPF_LD | libc::BPF_W | libc::BPF_ABS, 0, 0),
        instruction(libc::BPF_JMP | libc::BPF_JGE | libc::BPF_K, 1, X32_BIT),
        instruction(libc::BPF_RET | libc::BPF_K, 0, libc::SECCOMP_RET_ERRNO | libc::ENOSYS as u32),
    ];
    program.extend(calls.failing_with(libc::ENOSYS)?);
    Ok(program)
}

/// The broker cannot read the calls of a process that has made itself undumpable.
fn ignored() -> Result<BpfProgram, BackendError> {
    let mut calls = Calls::default();
    calls.when(libc::SYS_prctl, &[(0, Eq, libc::PR_SET_DUMPABLE)])?;
    calls.failing_with(0)
}

fn brokered(kernel: KernelLayers) -> Result<BpfProgram, BackendError> {
    let mut calls = Calls::default();
    calls.always(&[libc::SYS_connect, libc::SYS_listen]);
    for family in [libc::AF_INET, libc::AF_INET6].into_iter().filter(|_| kernel.brokered_network()) {
        calls.when(libc::SYS_socket, &[(0, Eq, family), has(1, libc::SOCK_DGRAM)])?;
    }
    if !kernel.signals() {
        calls.always(&SIGNALLING);
    }
    // Read-only mounts hold what Landlock ignores, but not inside a gated root.
    if kernel.gated || !kernel.namespaces {
        calls.always(SETTING);
    }
    if kernel.gated {
        calls.always(NAMING);
        calls.always(&[libc::SYS_umask]);
        calls.always(lookup::BY_PATH);
        // A call that starts from an open folder is in a place that the child may see.
        lookup::AT.iter().try_for_each(|call| calls.when(*call, &[(0, Eq, libc::AT_FDCWD)]))?;
        if !kernel.namespaces {
            calls.when(libc::SYS_ioctl, &[(1, Eq, libc::TIOCGPTPEER as i32)])?;
        }
    }
    if kernel.screened {
        // Only these two flags make sure that an open reads no file.
        calls.when(libc::SYS_openat, &[(2, MaskedEq((libc::O_PATH | libc::O_DIRECTORY) as u64), 0)])?;
    }
    let opening: &[i32] = match kernel {
        KernelLayers { gated: true, .. } => &[libc::O_WRONLY, libc::O_RDWR, libc::O_CREAT, libc::O_TRUNC],
        KernelLayers { abi: ..3, namespaces: false, .. } => &[libc::O_TRUNC],
        _ => &[],
    };
    for (call, flags) in OPENS.iter().filter(|(call, _)| !kernel.gated || !lookup::BY_PATH.contains(call)) {
        opening.iter().try_for_each(|flag| calls.when(*call, &[has(*flags, *flag)]))?;
    }
    // seccompiler has no action for notification, so one that we never use stands in for it.
    let mut program = calls.compile(SeccompAction::Trap)?;
    for instruction in &mut program {
        if u32::from(instruction.code) == libc::BPF_RET | libc::BPF_K && instruction.k == libc::SECCOMP_RET_TRAP {
            instruction.k = libc::SECCOMP_RET_USER_NOTIF;
        }
    }
    Ok(program)
}

fn no_unix_sockets() -> Result<BpfProgram, BackendError> {
    let mut calls = Calls::default();
    calls.when(libc::SYS_socket, &[(0, Eq, libc::AF_UNIX)])?;
    calls.when(libc::SYS_socketpair, &[(0, Eq, libc::AF_UNIX), (1, MaskedEq(SOCKET_TYPE_MASK), libc::SOCK_DGRAM)])?;
    calls.failing_with(libc::EPERM)
}

pub struct Filters {
    brokered: BpfProgram,
    plain: Vec<BpfProgram>,
    kernel: KernelLayers,
}

impl Filters {
    pub fn compile(kernel: KernelLayers) -> Result<Self, Error> {
        let compile = || {
            let plain = vec![absent(kernel)?, denied(kernel)?, ignored()?];
            Ok::<_, BackendError>(Self { brokered: brokered(kernel)?, plain, kernel })
        };
        compile().step("compile the seccomp filters")
    }

    /// Returns the descriptor on which the broker hears the child's calls.
    pub fn install(mut self) -> Result<Option<OwnedFd>, Error> {
        let listen = libc::SECCOMP_FILTER_FLAG_NEW_LISTENER;
        // Before Linux 5.19 a signal can interrupt a call that the broker is already making.
        let listener = load(&self.brokered, listen | libc::SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV)
            .or_else(|_| load(&self.brokered, listen));
        let listener = match listener {
            // SAFETY: the kernel has just returned this descriptor, and nothing else owns it.
            Ok(fd) => Some(unsafe { OwnedFd::from_raw_fd(fd as RawFd) }),
            // A process can have one listener, and under WSL 2 and in some containers it is taken.
            // Namespaces hold the network without a broker, but not unix sockets.
            Err(error) if error.raw_os_error() == Some(libc::EBUSY) && self.kernel.namespaces && !self.kernel.gated => {
                if !self.kernel.unix_sockets() {
                    self.plain.push(no_unix_sockets().step("compile the seccomp filters")?);
                }
                None
            }
            Err(error) => return Err(error).step("install the seccomp listener, which is needed without namespaces"),
        };
        for program in &self.plain {
            load(program, 0).step("install a seccomp filter")?;
        }
        Ok(listener)
    }
}

/// Whether a child of this process could have a listener. Only a filter that is in place already can hold one.
pub fn can_listen() -> bool {
    static ANSWER: std::sync::LazyLock<bool> = std::sync::LazyLock::new(try_to_listen);
    *ANSWER
}

fn try_to_listen() -> bool {
    let allow =
        vec![sock_filter { code: (libc::BPF_RET | libc::BPF_K) as u16, jt: 0, jf: 0, k: libc::SECCOMP_RET_ALLOW }];
    // A filter belongs to the thread that loads it, and ends with it.
    let try_it = move || {
        let loaded =
            rustix::thread::set_no_new_privs(true).ok().and(load(&allow, libc::SECCOMP_FILTER_FLAG_NEW_LISTENER).ok());
        // SAFETY: the kernel has just returned this descriptor, and nothing else owns it.
        loaded.map(|fd| unsafe { OwnedFd::from_raw_fd(fd as RawFd) }).is_some()
    };
    // SAFETY: this request takes no pointer.
    let unfiltered = unsafe { libc::prctl(libc::PR_GET_SECCOMP) } == 0;
    unfiltered || std::thread::Builder::new().spawn(try_it).is_ok_and(|thread| thread.join().unwrap_or(false))
}

fn load(program: &BpfProgram, flags: libc::c_ulong) -> io::Result<i64> {
    let header = libc::sock_fprog { len: program.len() as u16, filter: program.as_ptr().cast_mut().cast() };
    // SAFETY: both crates' `sock_filter` is the kernel's, which copies the program during the call.
    checked(unsafe { libc::syscall(libc::SYS_seccomp, libc::SECCOMP_SET_MODE_FILTER, flags, &header) })
}
