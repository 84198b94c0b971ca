//! Joins the programs that seccompiler makes into one filter that loads quickly.

use seccompiler::{BpfProgram, sock_filter};
use std::collections::BTreeSet;

/// Loads a word of the call. The first is its number.
pub const LOAD: u32 = libc::BPF_LD | libc::BPF_W | libc::BPF_ABS;
const EQUALS: u32 = libc::BPF_JMP | libc::BPF_JEQ;

/// Answers each of `calls` with `action`. seccompiler would take five instructions for each, and every one slows a start.
pub fn any_of(calls: &[libc::c_long], action: u32) -> BpfProgram {
    let mut program = vec![instruction(LOAD, 0, 0, 0)];
    // A test can jump this far at most.
    for group in calls.chunks(u8::MAX.into()) {
        program.extend(
            group
                .iter()
                .zip((1..=group.len() as u8).rev())
                .map(|(call, left)| instruction(EQUALS, left, 0, *call as u32)),
        );
        program.extend([skip(1), instruction(libc::BPF_RET, 0, 0, action)]);
    }
    program.push(instruction(libc::BPF_RET, 0, 0, libc::SECCOMP_RET_ALLOW));
    program
}

/// One filter in which the first of `programs` that does not allow a call decides. It loads sooner than several would.
pub fn chained(programs: &[BpfProgram]) -> BpfProgram {
    let mut whole = BpfProgram::new();
    for (index, program) in programs.iter().enumerate() {
        whole.extend(program.iter().enumerate().map(|(at, instruction)| {
            if returns(instruction, libc::SECCOMP_RET_ALLOW) && index + 1 < programs.len() {
                skip(program.len() - at - 1)
            } else {
                instruction.clone()
            }
        }));
    }
    whole
}

/// Puts a short cut before `program`, which allows at once each call whose number the program never tests for.
///
/// When it loads a filter, the kernel runs it for every call that there is. The short cut makes that quick.
pub fn with_short_cut(program: BpfProgram) -> BpfProgram {
    const HIGHEST_CALL: u32 = 1023;
    const CHECKS_ARCHITECTURE: usize = 3;
    // The values that arguments are tested for are among these too, which only sends a few more calls the long way.
    let tested = program.iter().filter(|it| u32::from(it.code) == EQUALS && it.k <= HIGHEST_CALL).map(|it| it.k);
    let tested = Vec::from_iter(BTreeSet::from_iter(tested));
    let mut short = [&program[..CHECKS_ARCHITECTURE], &[instruction(LOAD, 0, 0, 0)]].concat();
    let length = short.len() + tested.chunks(16).map(|group| group.len() + 3).sum::<usize>();
    for group in tested.chunks(16) {
        let count = group.len() as u8;
        short.push(instruction(libc::BPF_JMP | libc::BPF_JGT, count + 2, 0, group[group.len() - 1]));
        short.extend(group.iter().zip(0..).map(|(number, at)| instruction(EQUALS, count - at, 0, *number)));
        short.push(instruction(libc::BPF_RET, 0, 0, libc::SECCOMP_RET_ALLOW));
        short.push(skip(length - short.len() - 1));
    }
    [short, program].concat()
}

pub fn instruction(code: u32, if_so: u8, if_not: u8, operand: u32) -> sock_filter {
    sock_filter { code: code as u16, jt: if_so, jf: if_not, k: operand }
}

fn skip(count: usize) -> sock_filter {
    instruction(libc::BPF_JMP | libc::BPF_JA, 0, 0, count as u32)
}

pub fn returns(instruction: &sock_filter, action: u32) -> bool {
    u32::from(instruction.code) == libc::BPF_RET | libc::BPF_K && instruction.k == action
}
