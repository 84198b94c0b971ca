//! The system call filter: what is denied outright, and what goes to the broker.

use super::bpf::{LOAD, any_of, chained, instruction, returns, with_short_cut};
use super::gate::lookup;
use super::gate::request::{NAMING, OPENS, SETTING};
use super::{KernelLayers, checked};
use crate::Error;
use crate::error::Step;
use libc::c_long;
use seccompiler::SeccompCmpOp::{self, Eq, MaskedEq, Ne};
use seccompiler::{
    BackendError, BpfProgram, SeccompAction, SeccompCmpArgLen, SeccompCondition, SeccompFilter, SeccompRule,
};
use std::borrow::Cow;
use std::collections::BTreeMap;
use std::io;
use std::os::fd::{FromRawFd, OwnedFd, RawFd};
use std::sync::OnceLock;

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
struct Calls {
    always: Vec<c_long>,
    conditional: BTreeMap<c_long, Vec<SeccompRule>>,
}

impl Calls {
    fn always(&mut self, calls: &[c_long]) {
        self.always.extend(calls);
    }

    fn when(&mut self, call: c_long, tests: &[Test]) -> Result<(), BackendError> {
        self.when_with(call, tests, None)
    }

    fn when_with(&mut self, call: c_long, tests: &[Test], also: Option<SeccompCondition>) -> Result<(), BackendError> {
        let conditions = tests.iter().cloned().map(|(argument, comparison, value)| {
            SeccompCondition::new(argument, SeccompCmpArgLen::Dword, comparison, u64::from(value as u32))
        });
        let rule = SeccompRule::new(conditions.chain(also.map(Ok)).collect::<Result<_, _>>()?)?;
        self.conditional.entry(call).or_default().push(rule);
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
        let (listed, architecture) = (any_of(&self.always, action.clone().into()), std::env::consts::ARCH.try_into()?);
        let conditional = SeccompFilter::new(self.conditional, SeccompAction::Allow, action, architecture)?;
        Ok(chained(&[conditional.try_into()?, listed]))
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
    let mut program = vec![
        instruction(LOAD, 0, 0, 0),
        instruction(libc::BPF_JMP | libc::BPF_JGE, 0, 1, X32_BIT),
        instruction(libc::BPF_RET, 0, 0, libc::SECCOMP_RET_ERRNO | libc::ENOSYS as u32),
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
        calls.always(&[libc::SYS_umask, libc::SYS_fchdir]);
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
    for instruction in program.iter_mut().filter(|it| returns(it, libc::SECCOMP_RET_TRAP)) {
        instruction.k = libc::SECCOMP_RET_USER_NOTIF;
    }
    Ok(program)
}

fn no_unix_sockets() -> Result<BpfProgram, BackendError> {
    let mut calls = Calls::default();
    calls.when(libc::SYS_socket, &[(0, Eq, libc::AF_UNIX)])?;
    calls.when(libc::SYS_socketpair, &[(0, Eq, libc::AF_UNIX), (1, MaskedEq(SOCKET_TYPE_MASK), libc::SOCK_DGRAM)])?;
    calls.failing_with(libc::EPERM)
}

fn filter(kernel: KernelLayers, last: Option<Result<BpfProgram, BackendError>>) -> Result<BpfProgram, Error> {
    let programs = [ignored(), denied(kernel), absent(kernel)].into_iter().chain(last).collect::<Result<Vec<_>, _>>();
    programs.map(|all| with_short_cut(chained(&all))).step("compile the seccomp filter")
}

/// The filter that was compiled before the policy was known, with the layers that it is for.
static EXPECTED: OnceLock<(KernelLayers, BpfProgram)> = OnceLock::new();

/// Compiles the filter for these layers, so that [`install`] is quicker if it is asked for the same.
pub fn expect(kernel: KernelLayers) {
    // `install` meets any error again, and reports it.
    let _ = filter(kernel, Some(brokered(kernel))).map(|program| EXPECTED.set((kernel, program)));
}

/// Filters this thread. Returns the descriptor on which the broker hears the child's calls.
pub fn install(kernel: KernelLayers) -> Result<Option<OwnedFd>, Error> {
    let program = match EXPECTED.get() {
        Some((expected, program)) if *expected == kernel => Cow::Borrowed(program),
        _ => Cow::Owned(filter(kernel, Some(brokered(kernel)))?),
    };
    let listen = libc::SECCOMP_FILTER_FLAG_NEW_LISTENER;
    // Before Linux 5.19 a signal can interrupt a call that the broker is already making.
    match load(&program, listen | libc::SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV).or_else(|_| load(&program, listen)) {
        // SAFETY: the kernel has just returned this descriptor, and nothing else owns it.
        Ok(fd) => Ok(Some(unsafe { OwnedFd::from_raw_fd(fd as RawFd) })),
        // A process can have one listener, and under WSL 2 and in some containers it is taken.
        // Namespaces hold the network without a broker, but not unix sockets.
        Err(error) if error.raw_os_error() == Some(libc::EBUSY) && kernel.namespaces && !kernel.gated => {
            let program = filter(kernel, (!kernel.unix_sockets()).then(no_unix_sockets))?;
            load(&program, 0).map(|_| None).step("install the seccomp filter")
        }
        Err(error) => Err(error).step("install the seccomp listener, which is needed without namespaces"),
    }
}

/// Whether a child of this process could have a listener. Only a filter that is in place already can hold one.
pub fn can_listen() -> bool {
    static ANSWER: std::sync::LazyLock<bool> = std::sync::LazyLock::new(try_to_listen);
    *ANSWER
}

fn try_to_listen() -> bool {
    let allow = vec![instruction(libc::BPF_RET, 0, 0, libc::SECCOMP_RET_ALLOW)];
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

#[cfg(test)]
mod tests {
    use super::*;

    /// Runs a filter on a call, whose words are its number, its architecture, its address and its arguments.
    fn verdict(program: &BpfProgram, call: &[u32; 16]) -> u32 {
        let (mut at, mut word) = (0, 0);
        loop {
            let seccompiler::sock_filter { code, jt, jf, k } = program[at];
            let jump = |holds| usize::from(if holds { jt } else { jf });
            at += 1;
            match u32::from(code) {
                libc::BPF_RET => return k,
                LOAD => word = call[k as usize / 4],
                code if code == libc::BPF_ALU | libc::BPF_AND => word &= k,
                code if code == libc::BPF_JMP | libc::BPF_JA => at += k as usize,
                code if code == libc::BPF_JMP | libc::BPF_JEQ => at += jump(word == k),
                code if code == libc::BPF_JMP | libc::BPF_JGT => at += jump(word > k),
                code if code == libc::BPF_JMP | libc::BPF_JGE => at += jump(word >= k),
                code => panic!("unknown operation {code:#x}"),
            }
        }
    }

    #[test]
    fn the_one_filter_decides_as_the_kernel_would_among_its_parts() {
        for (abi, bits) in [2, 4, 9].into_iter().flat_map(|abi| (0..16).map(move |bits| (abi, bits))) {
            let [namespaces, open_network, gated, screened] = [1, 2, 4, 8].map(|bit| bits & bit != 0);
            let kernel = KernelLayers { abi, namespaces, open_network, gated, screened };
            let parts = [ignored(), denied(kernel), absent(kernel), brokered(kernel)].map(Result::unwrap);
            let (whole, native) = (filter(kernel, Some(brokered(kernel))).unwrap(), parts[0][1].k);
            for call in NEVER {
                let words = std::array::from_fn(|at| if at == 0 { *call as u32 } else { native });
                assert_eq!(verdict(&whole, &words), libc::SECCOMP_RET_ERRNO | libc::EPERM as u32, "call {call}");
            }
            for number in (0..600).chain([1023, 1024, 0x4000_0000, 0x4000_0101, u32::MAX]) {
                for (architecture, argument) in [0, 2, 4, !99, !0].map(|it| (native, it)).into_iter().chain([(3, 0)]) {
                    let mut call = [argument; 16];
                    (call[0], call[1]) = (number, architecture);
                    // The lowest action wins.
                    let action = |verdict: &u32| (verdict & libc::SECCOMP_RET_ACTION_FULL).cast_signed();
                    let expected = parts.iter().map(|part| verdict(part, &call)).min_by_key(action).unwrap();
                    assert_eq!(verdict(&whole, &call), expected, "call {number} with {argument}, ABI {abi}, {bits}");
                }
            }
        }
    }
}
