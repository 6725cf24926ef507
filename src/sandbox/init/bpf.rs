//! Compiles a table of system calls into a seccomp filter.
//!
//! Written out because the table needs an action for each rule, which seccompiler cannot express.

use std::collections::BTreeMap;
use std::io;

use libc::{BPF_ABS, BPF_JEQ, BPF_JGE, BPF_JMP, BPF_JSET, BPF_K, BPF_LD, BPF_RET, BPF_W, sock_filter};

use crate::sandbox::sys::checked;

const AUDIT_ARCH_X86_64: u32 = 0xc000_003e;
const NUMBER_OFFSET: u32 = 0;
const ARCH_OFFSET: u32 = 4;
const ARGUMENTS_OFFSET: u32 = 16;

#[derive(Clone, Copy, PartialEq)]
pub enum Action {
    Allow,
    /// Skip the call and return this errno; 0 is success without effect.
    Errno(i32),
    Trace,
    Kill,
}

/// A test of one argument. Only its low 32 bits count, as for the kernel's own `int` parameters.
#[derive(Clone, Copy, PartialEq)]
pub enum Test {
    OneOf(&'static [u32]),
    AnyBit(u32),
}

#[derive(Clone, Copy, PartialEq)]
pub enum Rule {
    Always(Action),
    When {
        argument: u32,
        test: Test,
        then: Action,
        otherwise: Action,
    },
}

/// Calls not in `rules` get `default`, as do x32 numbers. Any other architecture's call kills the process.
pub fn compile(rules: &BTreeMap<i64, Rule>, default: Action) -> Vec<sock_filter> {
    let mut ranges: Vec<(u32, Rule)> = Vec::new();
    for number in 0..=rules.keys().next_back().map_or(0, |last| last + 1) {
        let rule = rules.get(&number).copied().unwrap_or(Rule::Always(default));
        if ranges.last().is_none_or(|(_, last)| *last != rule) {
            ranges.push((number as u32, rule));
        }
    }
    let mut program = vec![
        load(ARCH_OFFSET),
        jump(BPF_JEQ, AUDIT_ARCH_X86_64, 1, 0),
        ret(Action::Kill),
        load(NUMBER_OFFSET),
    ];
    program.extend(search(&ranges));
    program
}

/// A binary search over ranges of numbers that share a rule.
fn search(ranges: &[(u32, Rule)]) -> Vec<sock_filter> {
    let (low, high) = ranges.split_at(ranges.len() / 2);
    if low.is_empty() {
        return decide(high[0].1);
    }
    let below = search(low);
    [vec![jump(BPF_JGE, high[0].0, below.len(), 0)], below, search(high)].concat()
}

fn decide(rule: Rule) -> Vec<sock_filter> {
    match rule {
        Rule::Always(action) => vec![ret(action)],
        Rule::When {
            argument,
            test,
            then,
            otherwise,
        } => {
            let mut program = vec![load(ARGUMENTS_OFFSET + 8 * argument)];
            match test {
                Test::AnyBit(mask) => program.push(jump(BPF_JSET, mask, 1, 0)),
                Test::OneOf(values) => {
                    program.extend(
                        values
                            .iter()
                            .enumerate()
                            .map(|(i, &value)| jump(BPF_JEQ, value, values.len() - i, 0)),
                    );
                }
            }
            program.extend([ret(otherwise), ret(then)]);
            program
        }
    }
}

fn load(offset: u32) -> sock_filter {
    sock_filter {
        code: (BPF_LD | BPF_W | BPF_ABS) as u16,
        jt: 0,
        jf: 0,
        k: offset,
    }
}

fn jump(condition: u32, k: u32, if_true: usize, if_false: usize) -> sock_filter {
    let short = |distance: usize| u8::try_from(distance).expect("the table is small enough for 8-bit jumps");
    sock_filter {
        code: (BPF_JMP | condition | BPF_K) as u16,
        jt: short(if_true),
        jf: short(if_false),
        k,
    }
}

fn ret(action: Action) -> sock_filter {
    let k = match action {
        Action::Allow => libc::SECCOMP_RET_ALLOW,
        Action::Errno(errno) => libc::SECCOMP_RET_ERRNO | errno as u32,
        Action::Trace => libc::SECCOMP_RET_TRACE,
        Action::Kill => libc::SECCOMP_RET_KILL_PROCESS,
    };
    sock_filter {
        code: (BPF_RET | BPF_K) as u16,
        jt: 0,
        jf: 0,
        k,
    }
}

pub fn install(program: &[sock_filter]) -> io::Result<()> {
    let header = libc::sock_fprog {
        len: program.len() as u16,
        filter: program.as_ptr().cast_mut(),
    };
    // Without SPEC_ALLOW, kernels before 5.16 turn on mitigations that slow every build and protect only the workload.
    let flags = libc::SECCOMP_FILTER_FLAG_SPEC_ALLOW;
    // SAFETY: the header points to `program`, which outlives the call; the kernel copies it and writes nothing.
    checked(unsafe { libc::syscall(libc::SYS_seccomp, libc::SECCOMP_SET_MODE_FILTER, flags, &header) }).map(drop)
}
