//! Runs a command under a seccomp broker that checks nothing and records nothing: what the mechanism alone costs.
//!
//! It takes the commonest of the calls that the write gate takes. It opens each new file for the command, as the gate must,
//! and lets the kernel run the rest. x86-64 Linux only.

#![allow(unsafe_code, clippy::unwrap_used, reason = "a measuring aid that is built without any crate")]

use std::ffi::{c_int, c_long};
use std::process::Command;

unsafe extern "C" {
    fn syscall(number: c_long, ...) -> c_long;
}

const CLOSE: c_long = 3;
const IOCTL: c_long = 16;
const PRCTL: c_long = 157;
const OPENAT: c_long = 257;
const READ_MEMORY: c_long = 310;
const SECCOMP: c_long = 317;
/// `openat`, `newfstatat` and `statx`, which are taken only if they start from the current folder.
const FROM_HERE: [u32; 3] = [OPENAT as u32, 262, 332];
/// `mkdir`, `mkdirat`, `utimensat`, `fchmod` and `fchown`.
const ALWAYS: [u32; 5] = [83, 258, 280, 91, 93];
const AT_FDCWD: c_int = -100;
const O_CREAT: u64 = 0o100;
const O_CLOEXEC: u64 = 0o2000000;

const RECEIVE: u64 = 0xc050_2100;
const RESPOND: u64 = 0xc018_2101;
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

fn serve(listener: c_long) -> ! {
    // SAFETY: each pointer leads to a local of the size that its request takes.
    unsafe {
        syscall(IOCTL, listener, SET_FLAGS, 1u64);
        loop {
            let (mut call, mut path) = (Call::default(), [0u8; 513]);
            if syscall(IOCTL, listener, RECEIVE, &raw mut call) != 0 {
                continue;
            }
            let [_, address, flags, mode, ..] = call.arguments;
            let file = if call.number == OPENAT as u32 && flags & O_CREAT != 0 {
                let (ours, theirs) = ([path.as_mut_ptr() as u64, 512], [address, 512]);
                syscall(READ_MEMORY, u64::from(call.thread), &ours, 1u64, &theirs, 1u64, 0u64);
                syscall(OPENAT, AT_FDCWD, path.as_ptr(), flags, mode)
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
    let (send, listener) = std::sync::mpsc::channel();
    std::thread::spawn(move || {
        send.send(filter()).unwrap();
        let words = Vec::from_iter(std::env::args_os().skip(1));
        std::process::exit(Command::new(&words[0]).args(&words[1..]).status().unwrap().code().unwrap_or(1));
    });
    serve(listener.recv().unwrap())
}
