//! Runs a command under a seccomp broker that checks nothing and records nothing: what the mechanism alone costs.
//!
//! It takes the commonest of the calls that the write gate takes. It opens each new file for the command, as the gate must,
//! and lets the kernel run the rest. With `--as-the-gate` first, it also makes the system calls that the gate makes for a new
//! file and for its times, and ignores what they tell. x86-64 Linux only.

#![allow(unsafe_code, clippy::unwrap_used, reason = "a measuring aid that is built without any crate")]

use std::ffi::{c_int, c_long};
use std::fs::File;
use std::os::fd::IntoRawFd;
use std::process::Command;

unsafe extern "C" {
    fn syscall(number: c_long, ...) -> c_long;
}

const WRITE: c_long = 1;
const CLOSE: c_long = 3;
const FSTAT: c_long = 5;
const IOCTL: c_long = 16;
const FCNTL: c_long = 72;
const PRCTL: c_long = 157;
const OPENAT: c_long = 257;
const SET_TIMES: c_long = 280;
const READ_MEMORY: c_long = 310;
const SECCOMP: c_long = 317;
const STATX: c_long = 332;
const OPEN_PROCESS: c_long = 434;
const OPENAT2: c_long = 437;
const TAKE_DESCRIPTOR: c_long = 438;
/// `openat`, `newfstatat` and `statx`, which are taken only if they start from the current folder.
const FROM_HERE: [u32; 3] = [OPENAT as u32, 262, STATX as u32];
/// `mkdir`, `mkdirat`, `utimensat`, `fchmod` and `fchown`.
const ALWAYS: [u32; 5] = [83, 258, SET_TIMES as u32, 91, 93];
const AT_FDCWD: c_int = -100;
const O_CREAT: u64 = 0o100;
const O_CLOEXEC: u64 = 0o2000000;
const O_PATH: u64 = 0o10000000;

const RECEIVE: u64 = 0xc050_2100;
const RESPOND: u64 = 0xc018_2101;
const STILL_WAITING: u64 = 0x4008_2102;
const ADD_DESCRIPTOR: u64 = 0x4018_2103;
const SET_FLAGS: u64 = 0x4008_2104;

/// The operation, where to go if its test holds and if not, and the operand.
#[repr(C)]
struct Instruction(u16, u8, u8, u32);

#[repr(C)]
#[derive(Default)]
struct Call {
    id: u64,
    thread: u32,
    flags: u32,
    number: u32,
    architecture: u32,
    address: u64,
    arguments: [u64; 6],
}

/// Filters this thread and what it starts, and returns the listener.
fn filter() -> c_long {
    let (load, equals, answer) = (0x20, 0x15, 0x06);
    let mut program = vec![Instruction(load, 0, 0, 0)];
    program.extend(ALWAYS.iter().zip(0..).map(|(call, at)| Instruction(equals, 9 - at, 0, *call)));
    program.extend(FROM_HERE.iter().zip(0..).map(|(call, at)| Instruction(equals, 2 - at, at / 2 * 3, *call)));
    program.extend([Instruction(load, 0, 0, 16), Instruction(equals, 0, 1, AT_FDCWD as u32)]);
    program.extend([Instruction(answer, 0, 0, 0x7fc0_0000), Instruction(answer, 0, 0, 0x7fff_0000)]);
    // SAFETY: the kernel copies the program during the call.
    let listener = unsafe {
        syscall(PRCTL, 38u64, 1u64, 0u64, 0u64, 0u64);
        syscall(SECCOMP, 1u64, 8u64, &[program.len(), program.as_ptr() as usize])
    };
    assert!(listener >= 0, "no seccomp listener");
    listener
}

/// Fills the start of `into` from where `address` points in the caller.
fn read(call: &Call, address: u64, into: &mut [u8]) {
    let (ours, theirs) = ([into.as_mut_ptr() as u64, into.len() as u64], [address, into.len() as u64]);
    // SAFETY: only `into` is written, within its length.
    unsafe { syscall(READ_MEMORY, u64::from(call.thread), &ours, 1u64, &theirs, 1u64, 0u64) };
}

/// Opens the folder through no link, looks at the name, writes a journal line, makes the file and asks what it is.
fn create_as_the_gate(listener: c_long, call: &Call, path: &mut [u8], journal: c_long) -> c_long {
    let length = path.iter().position(|byte| *byte == 0).unwrap();
    let slash = path[..length].iter().rposition(|byte| *byte == b'/').unwrap();
    path[slash] = 0;
    let (name, mut room, beneath_and_no_links) = (path[slash + 1..].as_ptr(), [0u8; 256], 12u64);
    // SAFETY: both parts of the path end in a zero, and `room` is as large as what `statx` writes.
    unsafe {
        let folder = syscall(OPENAT2, AT_FDCWD, path.as_ptr(), &[O_PATH, 0, beneath_and_no_links], 24u64);
        syscall(OPENAT, folder, name, O_PATH);
        syscall(WRITE, journal, room.as_ptr(), 40u64);
        syscall(IOCTL, listener, STILL_WAITING, &call.id);
        let file = syscall(OPENAT, folder, name, call.arguments[2], call.arguments[3]);
        syscall(STATX, file, c"".as_ptr(), 0x1000u64, 0xfffu64, room.as_mut_ptr());
        syscall(CLOSE, folder);
        syscall(FSTAT, file, room.as_mut_ptr());
        file
    }
}

/// Takes the caller's descriptor, asks what it is open for and what kind of file it is, and sets its times.
fn set_times_as_the_gate(listener: c_long, call: &Call, process: c_long) {
    let (mut times, mut room) = ([0u8; 32], [0u8; 256]);
    read(call, call.arguments[2], &mut times);
    // SAFETY: each pointer leads to a local of the size that its call takes.
    unsafe {
        syscall(IOCTL, listener, STILL_WAITING, &call.id);
        let file = syscall(TAKE_DESCRIPTOR, process, call.arguments[0], 0u64);
        syscall(FCNTL, file, 3u64);
        syscall(FSTAT, file, room.as_mut_ptr());
        assert_eq!(syscall(SET_TIMES, file, 0u64, times.as_ptr(), 0u64), 0);
        syscall(CLOSE, file);
        syscall(IOCTL, listener, RESPOND, &[call.id, 0, 0]);
    }
}

/// With a `journal`, the command must be one process that names each new file by a relative path with a folder in it.
fn serve(listener: c_long, journal: Option<c_long>) -> ! {
    let mut process = None;
    // SAFETY: each pointer leads to a local of the size that its request takes.
    unsafe {
        syscall(IOCTL, listener, SET_FLAGS, 1u64);
        loop {
            let (mut call, mut path) = (Call::default(), [0u8; 513]);
            if syscall(IOCTL, listener, RECEIVE, &raw mut call) != 0 {
                continue;
            }
            let [_, address, flags, mode, ..] = call.arguments;
            if journal.is_some() && call.number == SET_TIMES as u32 && address == 0 {
                let process = process.get_or_insert_with(|| syscall(OPEN_PROCESS, u64::from(call.thread), 0u64));
                set_times_as_the_gate(listener, &call, *process);
                continue;
            }
            let file = if call.number == OPENAT as u32 && flags & O_CREAT != 0 {
                read(&call, address, &mut path[..512]);
                match journal {
                    Some(journal) => create_as_the_gate(listener, &call, &mut path, journal),
                    None => syscall(OPENAT, AT_FDCWD, path.as_ptr(), flags, mode),
                }
            } else {
                -1
            };
            if file < 0 {
                syscall(IOCTL, listener, RESPOND, &[call.id, 0, 1 << 32]);
            } else {
                syscall(
                    IOCTL,
                    listener,
                    ADD_DESCRIPTOR,
                    &[call.id, (file as u64) << 32 | 2, (flags & O_CLOEXEC) << 32],
                );
                syscall(CLOSE, file);
            }
        }
    }
}

fn main() {
    let mut words = Vec::from_iter(std::env::args_os().skip(1));
    let journal = (words[0] == "--as-the-gate").then(|| {
        words.remove(0);
        File::create("../bare-journal").unwrap().into_raw_fd().into()
    });
    let (send, listener) = std::sync::mpsc::channel();
    std::thread::spawn(move || {
        send.send(filter()).unwrap();
        std::process::exit(Command::new(&words[0]).args(&words[1..]).status().unwrap().code().unwrap_or(1));
    });
    serve(listener.recv().unwrap(), journal)
}
