//! Which system calls a sandbox may make. Whatever is not listed fails with ENOSYS, as on an older kernel.
//!
//! That covers io_uring, bpf, perf, keyrings, userfaultfd, modules, both mount interfaces, and clone3, whose flags a
//! filter cannot see; the C library then falls back to clone. It covers x32 calls too. An i386 call has
//! other numbers that the filters cannot judge, so it kills the process.

use std::collections::BTreeMap;
use std::io;
use std::os::fd::{FromRawFd, OwnedFd};

use libc::*;
use nix::errno::Errno;
use seccompiler::{
    BpfProgram, SeccompAction, SeccompCmpArgLen, SeccompCmpOp, SeccompCondition, SeccompFilter, SeccompRule, TargetArch,
};

use crate::sandbox::plan::ASK_THE_KEEPER;

/// Reading, writing and naming files.
#[rustfmt::skip]
const FILES: &[i64] = &[
    SYS_read, SYS_write, SYS_open, SYS_close, SYS_stat, SYS_fstat, SYS_lstat, SYS_lseek, SYS_pread64, SYS_pwrite64,
    SYS_readv, SYS_writev, SYS_preadv, SYS_pwritev, SYS_preadv2, SYS_pwritev2, SYS_access, SYS_faccessat,
    SYS_faccessat2, SYS_pipe, SYS_pipe2, SYS_dup, SYS_dup2, SYS_dup3, SYS_sendfile, SYS_splice, SYS_tee,
    SYS_copy_file_range, SYS_fcntl, SYS_flock, SYS_fsync, SYS_fdatasync, SYS_sync_file_range, SYS_truncate,
    SYS_ftruncate, SYS_getdents, SYS_getdents64, SYS_getcwd, SYS_chdir, SYS_fchdir, SYS_rename, SYS_renameat,
    SYS_renameat2, SYS_mkdir, SYS_mkdirat, SYS_rmdir, SYS_creat, SYS_link, SYS_linkat, SYS_unlink, SYS_unlinkat,
    SYS_symlink, SYS_symlinkat, SYS_readlink, SYS_readlinkat, SYS_chmod, SYS_fchmod, SYS_fchmodat, SYS_fchmodat2,
    SYS_umask, SYS_utime, SYS_utimes, SYS_utimensat, SYS_futimesat, SYS_mknod, SYS_mknodat, SYS_statfs, SYS_fstatfs,
    SYS_openat, SYS_openat2, SYS_newfstatat, SYS_statx, SYS_close_range, SYS_readahead, SYS_fadvise64, SYS_setxattr,
    SYS_lsetxattr, SYS_fsetxattr, SYS_getxattr, SYS_lgetxattr, SYS_fgetxattr, SYS_listxattr, SYS_llistxattr,
    SYS_flistxattr, SYS_removexattr, SYS_lremovexattr, SYS_fremovexattr, SYS_inotify_init, SYS_inotify_init1,
    SYS_inotify_add_watch, SYS_inotify_rm_watch, SYS_io_setup, SYS_io_destroy, SYS_io_getevents, SYS_io_submit,
    SYS_io_cancel, SYS_vmsplice,
];

/// A process's own memory.
#[rustfmt::skip]
const MEMORY: &[i64] = &[
    SYS_mmap, SYS_mprotect, SYS_munmap, SYS_brk, SYS_mremap, SYS_msync, SYS_mincore, SYS_madvise, SYS_mlock,
    SYS_mlock2, SYS_munlock, SYS_mlockall, SYS_munlockall, SYS_memfd_create, SYS_membarrier, SYS_pkey_alloc,
    SYS_pkey_free, SYS_pkey_mprotect, SYS_get_mempolicy, SYS_remap_file_pages,
];

/// Processes and threads. Debuggers and LeakSanitizer need ptrace, which cannot bypass this filter.
#[rustfmt::skip]
const PROCESSES: &[i64] = &[
    SYS_fork, SYS_vfork, SYS_execve, SYS_execveat, SYS_exit, SYS_exit_group, SYS_wait4, SYS_waitid, SYS_getpid,
    SYS_getppid, SYS_gettid, SYS_getpgid, SYS_setpgid, SYS_getpgrp, SYS_getsid, SYS_setsid, SYS_set_tid_address,
    SYS_set_robust_list, SYS_get_robust_list, SYS_rseq, SYS_futex, SYS_futex_waitv, SYS_arch_prctl, SYS_prctl,
    SYS_seccomp, SYS_landlock_create_ruleset, SYS_landlock_add_rule, SYS_landlock_restrict_self, SYS_ptrace,
    SYS_process_vm_readv, SYS_process_vm_writev, SYS_pidfd_open, SYS_getrlimit, SYS_setrlimit, SYS_getrusage,
    SYS_times, SYS_getpriority, SYS_setpriority, SYS_ioprio_get, SYS_ioprio_set, SYS_sched_yield,
    SYS_sched_getaffinity, SYS_sched_setaffinity, SYS_sched_getparam, SYS_sched_setparam, SYS_sched_getscheduler,
    SYS_sched_setscheduler, SYS_sched_getattr, SYS_sched_setattr, SYS_sched_get_priority_max,
    SYS_sched_get_priority_min, SYS_sched_rr_get_interval, SYS_getcpu, SYS_uname, SYS_sysinfo, SYS_getrandom,
    SYS_restart_syscall,
];

/// These reach no id beyond the sandbox's own.
#[rustfmt::skip]
const IDENTITY: &[i64] = &[
    SYS_getuid, SYS_geteuid, SYS_getgid, SYS_getegid, SYS_getgroups, SYS_getresuid, SYS_getresgid, SYS_setuid,
    SYS_setgid, SYS_setreuid, SYS_setregid, SYS_setresuid, SYS_setresgid, SYS_setfsuid, SYS_setfsgid, SYS_setgroups,
    SYS_capget, SYS_capset,
];

/// Signals, clocks and waiting.
#[rustfmt::skip]
const SIGNALS_AND_TIME: &[i64] = &[
    SYS_rt_sigaction, SYS_rt_sigprocmask, SYS_rt_sigreturn, SYS_rt_sigpending, SYS_rt_sigtimedwait,
    SYS_rt_sigqueueinfo, SYS_rt_tgsigqueueinfo, SYS_rt_sigsuspend, SYS_sigaltstack, SYS_signalfd, SYS_signalfd4,
    SYS_kill, SYS_tkill, SYS_tgkill, SYS_pidfd_send_signal, SYS_pause, SYS_alarm, SYS_getitimer, SYS_setitimer,
    SYS_nanosleep, SYS_clock_nanosleep, SYS_clock_gettime, SYS_clock_getres, SYS_gettimeofday, SYS_time,
    SYS_timer_create, SYS_timer_settime, SYS_timer_gettime, SYS_timer_getoverrun, SYS_timer_delete, SYS_timerfd_create,
    SYS_timerfd_settime, SYS_timerfd_gettime, SYS_poll, SYS_ppoll, SYS_select, SYS_pselect6, SYS_epoll_create,
    SYS_epoll_create1, SYS_epoll_ctl, SYS_epoll_wait, SYS_epoll_pwait, SYS_epoll_pwait2, SYS_eventfd, SYS_eventfd2,
];

/// Sockets, once made, and System V and POSIX IPC, which the namespaces keep private.
#[rustfmt::skip]
const COMMUNICATION: &[i64] = &[
    SYS_connect, SYS_accept, SYS_accept4, SYS_bind, SYS_listen, SYS_shutdown, SYS_sendto, SYS_recvfrom, SYS_sendmsg,
    SYS_recvmsg, SYS_sendmmsg, SYS_recvmmsg, SYS_getsockname, SYS_getpeername, SYS_setsockopt, SYS_getsockopt,
    SYS_shmget, SYS_shmat, SYS_shmdt, SYS_shmctl, SYS_semget, SYS_semop, SYS_semtimedop, SYS_semctl, SYS_msgget,
    SYS_msgsnd, SYS_msgrcv, SYS_msgctl, SYS_mq_open, SYS_mq_unlink, SYS_mq_timedsend, SYS_mq_timedreceive,
    SYS_mq_notify, SYS_mq_getsetattr,
];

/// Calls that a second filter judges by an argument.
#[rustfmt::skip]
const RESTRICTED: &[i64] = &[
    SYS_clone, SYS_unshare, SYS_socket, SYS_socketpair, SYS_personality, SYS_ioctl, SYS_prlimit64, SYS_fallocate,
];

/// With one uid these succeed without effect, since there is no second user to give a file to.
const CHANGE_OWNER: &[i64] = &[SYS_chown, SYS_fchown, SYS_lchown, SYS_fchownat];
/// These succeed without effect, since flushing would stall the whole host.
const WITHOUT_EFFECT: &[i64] = &[SYS_sync, SYS_syncfs];

const NEW_NAMESPACE: i32 = CLONE_NEWNS | CLONE_NEWCGROUP | CLONE_NEWUTS | CLONE_NEWIPC | CLONE_NEWPID | CLONE_NEWNET;
const CLONE_NEWTIME: i32 = 0x80;
const SOCKET_FAMILIES: &[u32] = &[AF_UNIX as u32, AF_INET as u32, AF_INET6 as u32, AF_NETLINK as u32];
/// Plain Linux; no address randomisation, for debuggers and old sanitizers; and the query.
const PERSONALITIES: &[u32] = &[0, ADDR_NO_RANDOMIZE as u32, u32::MAX];
const EXT4_IOC_MOVE_EXT: u32 = 0xc028_660f;
const XFS_IOC_SWAPEXT: u32 = 0xc0c0_586d;
/// Two ways to type into a terminal, and two to change a file's content while its change time stays.
const FORBIDDEN_IOCTLS: &[u32] = &[TIOCSTI as u32, TIOCLINUX as u32, EXT4_IOC_MOVE_EXT, XFS_IOC_SWAPEXT];

pub struct Policy {
    /// A cgroup counts memory. Without one, what the watchdog cannot see is denied.
    pub memory_is_counted: bool,
    /// The affinity mask is the CPU limit, so it may not be changed.
    pub pinned: bool,
    /// `fsync` has no effect, as on a volatile overlay.
    pub skips_flushes: bool,
    /// Extended attributes cannot be set.
    pub no_attributes: bool,
    pub owners_can_change: bool,
    /// `setuid` and its relatives wait for the keeper's answer.
    pub holds_set_id_calls: bool,
    /// With this second argument, `unshare` may make a user namespace.
    pub password: u32,
}

/// For each call, the rules of which one must hold for a filter to match. With no rule, the call always matches.
type Matches = BTreeMap<i64, Vec<SeccompRule>>;

/// Installs the sandbox's filter. If it holds calls for the keeper, returns the descriptor at which they wait.
pub fn install_workload_filter(mut policy: Policy) -> io::Result<Option<OwnedFd>> {
    if policy.holds_set_id_calls
        && let Ok(listener) = load(&workload_filter(&policy)?, SECCOMP_FILTER_FLAG_NEW_LISTENER)
    {
        // SAFETY: the kernel has just made this descriptor.
        return Ok(Some(unsafe { OwnedFd::from_raw_fd(listener as i32) }));
    }
    // A process can have only one listener, and a surrounding container may have taken that.
    policy.holds_set_id_calls = false;
    load(&workload_filter(&policy)?, 0).map(|_| None)
}

/// Chains one filter for each action. The first that does not allow a call decides it.
fn workload_filter(policy: &Policy) -> io::Result<BpfProgram> {
    let mut unshare_rules = has_any_bit(0, NEW_NAMESPACE | CLONE_NEWTIME);
    let mut unknown_user_namespace = vec![
        compare(0, SeccompCmpOp::MaskedEq(CLONE_NEWUSER as u64), CLONE_NEWUSER as u32),
        compare(1, SeccompCmpOp::Ne, policy.password),
    ];
    if policy.holds_set_id_calls {
        unknown_user_namespace.push(compare(1, SeccompCmpOp::Ne, ASK_THE_KEEPER));
    }
    unshare_rules.push(all_of(unknown_user_namespace));
    let forbidden = [
        (SYS_clone, has_any_bit(0, NEW_NAMESPACE | CLONE_NEWUSER)),
        (SYS_unshare, unshare_rules),
        (SYS_personality, is_none_of(0, PERSONALITIES)),
        (SYS_ioctl, is_one_of(1, FORBIDDEN_IOCTLS)),
        // A tight rlimit on init would kill it, and pass for a fault of ours.
        (SYS_prlimit64, is_one_of(0, &[1])),
    ];
    let other_families = [SYS_socket, SYS_socketpair].map(|call| (call, is_none_of(0, SOCKET_FAMILIES)));
    // Reserving space fills a disk faster than a watchdog can see. posix_fallocate then writes instead.
    let mut unsupported = Matches::from([(SYS_fallocate, lacks_bit(1, FALLOC_FL_PUNCH_HOLE))]);
    if policy.no_attributes {
        unsupported.extend(always(&[SYS_setxattr, SYS_lsetxattr, SYS_fsetxattr]));
    }

    let mut program = Vec::new();
    for (matches, errno) in [
        (Matches::from(forbidden), EPERM),
        (Matches::from(other_families), EAFNOSUPPORT),
        (unsupported, EOPNOTSUPP),
        (calls_without_effect(policy), 0),
    ] {
        program.extend(falling_through(compile(
            matches,
            fail_with(errno),
            SeccompAction::Allow,
        )?));
    }
    if policy.holds_set_id_calls {
        program.extend(falling_through(hold_set_id_calls()?));
    }
    program.extend(allow_only(listed_calls(policy)));
    Ok(program)
}

/// Makes a filter go on past its own end wherever it would allow a call.
fn falling_through(mut filter: BpfProgram) -> BpfProgram {
    for (following, step) in (0..).zip(filter.iter_mut().rev()) {
        if returns(step, SECCOMP_RET_ALLOW) {
            *step = instruction(BPF_JMP | BPF_JA, following, 0);
        }
    }
    filter
}

fn returns(step: &seccompiler::sock_filter, action: u32) -> bool {
    u32::from(step.code) == BPF_RET | BPF_K && step.k == action
}

/// Returns a filter that holds each call which asks for an id other than root's, and the keeper's own `unshare`.
fn hold_set_id_calls() -> io::Result<BpfProgram> {
    let names_an_id = |arguments: u8| (0..arguments).flat_map(|at| is_none_of(at, &[0, u32::MAX])).collect();
    let held = Matches::from([
        (SYS_setuid, names_an_id(1)),
        (SYS_setgid, names_an_id(1)),
        (SYS_setreuid, names_an_id(2)),
        (SYS_setregid, names_an_id(2)),
        (SYS_setresuid, names_an_id(3)),
        (SYS_setresgid, names_an_id(3)),
        (SYS_setgroups, Vec::new()),
        (SYS_unshare, is_one_of(1, &[ASK_THE_KEEPER])),
    ]);
    // seccompiler lacks this action, so another stands in for it.
    let mut filter = compile(held, SeccompAction::Log, SeccompAction::Allow)?;
    for step in filter.iter_mut().filter(|step| returns(step, SECCOMP_RET_LOG)) {
        step.k = SECCOMP_RET_USER_NOTIF;
    }
    Ok(filter)
}

fn listed_calls(policy: &Policy) -> Vec<i64> {
    let groups = [
        FILES,
        MEMORY,
        PROCESSES,
        IDENTITY,
        SIGNALS_AND_TIME,
        COMMUNICATION,
        RESTRICTED,
        CHANGE_OWNER,
        WITHOUT_EFFECT,
    ];
    let mut calls = groups.concat();
    if !policy.memory_is_counted {
        // Its pages belong to no process and no file system that can be measured. Callers fall back to shm_open.
        calls.retain(|&call| call != SYS_memfd_create);
    }
    calls
}

/// Returns a filter that fails every other call number with ENOSYS. The filters before it check the architecture.
///
/// It is a binary search over ranges of numbers. seccompiler would test each call in turn, and the kernel takes more than a
/// millisecond longer to load that, at every start of a sandbox.
fn allow_only(mut calls: Vec<i64>) -> BpfProgram {
    calls.sort_unstable();
    let ranges = calls.chunk_by(|call, next| next - call <= 1);
    let bounds: Vec<i64> = ranges
        .flat_map(|range| [range[0], range[range.len() - 1] + 1])
        .collect();
    let number = std::mem::offset_of!(seccomp_data, nr) as u32;
    let mut program = vec![instruction(BPF_LD | BPF_W | BPF_ABS, number, 0)];
    program.extend(search(&bounds, false));
    program
}

/// Returns the instructions that decide on the loaded number. The answer flips at each of `bounds`.
fn search(bounds: &[i64], is_allowed_below: bool) -> BpfProgram {
    if bounds.is_empty() {
        let action = if is_allowed_below {
            SeccompAction::Allow
        } else {
            fail_with(ENOSYS)
        };
        return vec![instruction(BPF_RET | BPF_K, action.into(), 0)];
    }
    let middle = bounds.len() / 2;
    let below = search(&bounds[..middle], is_allowed_below);
    let above = search(&bounds[middle + 1..], is_allowed_below ^ middle.is_multiple_of(2));
    let past_below = u8::try_from(below.len()).expect("the listed calls make fewer than 128 ranges");
    let test = instruction(BPF_JMP | BPF_JGE | BPF_K, bounds[middle] as u32, past_below);
    [vec![test], below, above].concat()
}

fn instruction(code: u32, operand: u32, skip_if_true: u8) -> seccompiler::sock_filter {
    seccompiler::sock_filter {
        code: code as u16,
        jt: skip_if_true,
        jf: 0,
        k: operand,
    }
}

fn calls_without_effect(policy: &Policy) -> Matches {
    let mut calls = WITHOUT_EFFECT.to_vec();
    if !policy.owners_can_change {
        calls.extend(CHANGE_OWNER);
    }
    if policy.skips_flushes {
        calls.extend([SYS_fsync, SYS_fdatasync]);
    }
    if policy.pinned {
        calls.push(SYS_sched_setaffinity);
    }
    always(&calls)
}

/// Calls that name no file and change none. What they can read was opened, or given, under an observer's eyes.
#[rustfmt::skip]
const QUIET: &[i64] = &[
    SYS_read, SYS_readv, SYS_pread64, SYS_close, SYS_close_range, SYS_fstat, SYS_fstatfs, SYS_fgetxattr, SYS_flistxattr,
    SYS_lseek, SYS_fadvise64, SYS_fsync, SYS_fdatasync, SYS_flock, SYS_pipe, SYS_pipe2, SYS_dup, SYS_dup2, SYS_dup3,
    SYS_fcntl, SYS_ioctl, SYS_socket, SYS_getpeername, SYS_getcwd, SYS_fchdir, SYS_umask, SYS_mmap, SYS_mprotect,
    SYS_munmap, SYS_brk, SYS_mremap, SYS_madvise, SYS_mincore, SYS_clone, SYS_clone3, SYS_fork, SYS_vfork, SYS_exit,
    SYS_exit_group, SYS_wait4, SYS_waitid, SYS_getpid, SYS_getppid, SYS_gettid, SYS_getpgrp, SYS_set_tid_address,
    SYS_set_robust_list, SYS_rseq, SYS_futex, SYS_arch_prctl, SYS_prctl, SYS_getrlimit, SYS_setrlimit,
    SYS_getrusage, SYS_times, SYS_sched_getaffinity, SYS_sched_yield, SYS_uname, SYS_sysinfo, SYS_getrandom, SYS_getuid,
    SYS_geteuid, SYS_getgid, SYS_getegid, SYS_getgroups, SYS_setresuid, SYS_setresgid, SYS_rt_sigaction,
    SYS_rt_sigprocmask, SYS_rt_sigreturn, SYS_rt_sigsuspend, SYS_sigaltstack, SYS_alarm, SYS_clock_gettime,
    SYS_gettimeofday, SYS_time, SYS_restart_syscall, SYS_clock_getres, SYS_epoll_create, SYS_epoll_create1,
    SYS_epoll_ctl, SYS_epoll_wait, SYS_epoll_pwait, SYS_eventfd, SYS_eventfd2, SYS_socketpair, SYS_getsockname,
    SYS_getsockopt, SYS_rt_sigpending, SYS_getresuid, SYS_getresgid,
];

/// Stops a traced process at every call that may matter to an observer.
pub fn install_tracing_filter() -> io::Result<()> {
    let mut quiet = always(QUIET);
    // This is how the C library spells fstat.
    quiet.insert(SYS_newfstatat, has_any_bit(3, AT_EMPTY_PATH));
    quiet.insert(SYS_statx, has_any_bit(2, AT_EMPTY_PATH));
    // A process's own limits end with it. Those that it sets for another would not be replayed.
    quiet.insert(SYS_prlimit64, is_one_of(0, &[0]));
    // Waiting for no descriptor is a way to sleep, which the observer must see.
    for (call, count_argument) in [(SYS_select, 0), (SYS_pselect6, 0), (SYS_poll, 1), (SYS_ppoll, 1)] {
        quiet.insert(call, is_none_of(count_argument, &[0]));
    }
    load(&compile(quiet, SeccompAction::Allow, SeccompAction::Trace(0))?, 0).map(drop)
}

fn always(calls: &[i64]) -> Matches {
    calls.iter().map(|&call| (call, Vec::new())).collect()
}

/// Skips the call. An errno of 0 makes it seem to succeed.
fn fail_with(errno: i32) -> SeccompAction {
    SeccompAction::Errno(errno as u32)
}

/// Compares only the low 32 bits of an argument, as the kernel does for its own `int` parameters.
fn compare(argument: u8, operator: SeccompCmpOp, value: u32) -> SeccompCondition {
    SeccompCondition::new(argument, SeccompCmpArgLen::Dword, operator, value.into()).expect("a call has six arguments")
}

fn all_of(conditions: impl IntoIterator<Item = SeccompCondition>) -> SeccompRule {
    SeccompRule::new(conditions.into_iter().collect()).expect("every rule has a condition")
}

fn is_one_of(argument: u8, values: &[u32]) -> Vec<SeccompRule> {
    let is = |&value| all_of([compare(argument, SeccompCmpOp::Eq, value)]);
    values.iter().map(is).collect()
}

fn is_none_of(argument: u8, values: &[u32]) -> Vec<SeccompRule> {
    let is_not = |&value| compare(argument, SeccompCmpOp::Ne, value);
    vec![all_of(values.iter().map(is_not))]
}

fn has_any_bit(argument: u8, mask: i32) -> Vec<SeccompRule> {
    let bits = (0..32).map(|index| 1 << index).filter(|bit| mask as u32 & bit != 0);
    let has = |bit: u32| all_of([compare(argument, SeccompCmpOp::MaskedEq(bit.into()), bit)]);
    bits.map(has).collect()
}

fn lacks_bit(argument: u8, bit: i32) -> Vec<SeccompRule> {
    vec![all_of([compare(argument, SeccompCmpOp::MaskedEq(bit as u64), 0)])]
}

fn compile(matches: Matches, on_match: SeccompAction, otherwise: SeccompAction) -> io::Result<BpfProgram> {
    let filter = SeccompFilter::new(matches, otherwise, on_match, TargetArch::x86_64).map_err(io::Error::other)?;
    BpfProgram::try_from(filter).map_err(io::Error::other)
}

fn load(program: &BpfProgram, flags: c_ulong) -> io::Result<c_long> {
    let header = sock_fprog {
        len: program.len() as u16,
        filter: program.as_ptr().cast_mut().cast(),
    };
    // seccompiler's own call cannot pass this flag. Without it, kernels before 5.16 turn on mitigations that slow every
    // build and protect only the workload.
    let flags = flags | SECCOMP_FILTER_FLAG_SPEC_ALLOW;
    // SAFETY: the header points to `program`, which has the kernel's layout and outlives the call.
    Ok(Errno::result(unsafe {
        syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, flags, &header)
    })?)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Follows a filter as the kernel would, and returns its action for a call.
    fn action_for(program: &BpfProgram, call: u32) -> u32 {
        let mut place = 1;
        while u32::from(program[place].code) != BPF_RET | BPF_K {
            let jump = &program[place];
            place += 1 + usize::from(if call >= jump.k { jump.jt } else { jump.jf });
        }
        program[place].k
    }

    #[test]
    fn exactly_the_listed_calls_are_allowed() {
        let policy = Policy {
            memory_is_counted: false,
            pinned: false,
            skips_flushes: false,
            no_attributes: false,
            owners_can_change: false,
            holds_set_id_calls: false,
            password: 0,
        };
        let listed = listed_calls(&policy);
        let program = allow_only(listed.clone());
        let x32 = 0x4000_0000;
        for call in (0..600).chain(x32..x32 + 600).chain([u32::MAX]) {
            let expected = if listed.contains(&call.into()) {
                SeccompAction::Allow
            } else {
                fail_with(ENOSYS)
            };
            assert_eq!(action_for(&program, call), u32::from(expected), "call {call}");
        }
    }
}
