//! What the kernel tells of a signal that a traced thread is about to receive.

use std::io;

use nix::sys::ptrace;
use nix::unistd::Pid;

use super::inspect::read_proc_text;
use super::kernel;
use crate::sandbox::Status;

/// A signal that a thread queued for itself arrives as that call returns or, if it was blocked, as it is unblocked.
const CALLS_THAT_DELIVER_OWN_SIGNALS: [i64; 4] = [
    libc::SYS_rt_sigqueueinfo,
    libc::SYS_rt_tgsigqueueinfo,
    libc::SYS_pidfd_send_signal,
    libc::SYS_rt_sigprocmask,
];

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Sender {
    /// A process outside the sandbox's pid namespace.
    Outside,
    /// This process of the sandbox.
    Process(Pid),
    /// The kernel on behalf of something in the sandbox, such as a timer or a terminal, or a process that may have
    /// given a false pid.
    Inside,
    /// It looks like a process outside, but the sandbox could have made it look so.
    Doubtful,
}

pub enum Cause {
    ChildEnded { child: Pid, status: Status },
    Sent(Sender),
}

/// Returns why a thread that is stopped at the delivery of `signal` gets it.
pub fn cause(pid: Pid, signal: i32) -> io::Result<Cause> {
    let info = ptrace::getsiginfo(pid)?;
    // SAFETY: the kernel has filled in the whole structure, and these fields are plain integers.
    let named = Pid::from_raw(unsafe { info.si_pid() });
    // SAFETY: as above.
    let number = unsafe { info.si_status() };
    let child_ended = |status| Cause::ChildEnded { child: named, status };
    // The kernel gives pid 0 for a sender that has no pid in the receiver's namespace.
    let names_nobody = named.as_raw() == 0;
    Ok(match info.si_code {
        libc::CLD_EXITED if signal == libc::SIGCHLD => child_ended(Status::Exited(number)),
        libc::CLD_KILLED | libc::CLD_DUMPED if signal == libc::SIGCHLD => child_ended(Status::Signalled(number)),
        libc::SI_USER | libc::SI_TKILL if !names_nobody => Cause::Sent(Sender::Process(named)),
        libc::SI_USER | libc::SI_TKILL if !may_be_forged(pid, signal)? => Cause::Sent(Sender::Outside),
        libc::SI_USER | libc::SI_TKILL | libc::SI_QUEUE if names_nobody => Cause::Sent(Sender::Doubtful),
        _ => Cause::Sent(Sender::Inside),
    })
}

/// Returns whether the sandbox could have sent a signal that has the code of `kill` and pid 0.
///
/// There are two ways. A thread may queue any details for its own process, though for no other. And the kernel drops
/// a signal's details when the receiver's queue is full.
fn may_be_forged(pid: Pid, signal: i32) -> io::Result<bool> {
    let last_call = ptrace::getregs(pid)?.orig_rax as i64;
    let was_blocked = kernel::blocked_signals(pid)? & (1 << (signal - 1)) != 0;
    if was_blocked || CALLS_THAT_DELIVER_OWN_SIGNALS.contains(&last_call) {
        return Ok(true);
    }
    let status = read_proc_text(pid, "status")?;
    let field = |name: &str| status.lines().find_map(|line| line.strip_prefix(name)).map(str::trim);
    let has_one_thread = field("Threads:") == Some("1");
    Ok(!(has_one_thread && field("SigQ:").is_some_and(queue_has_room)))
}

/// Reads the `queued/limit` of `/proc/PID/status`.
fn queue_has_room(text: &str) -> bool {
    match text
        .split_once('/')
        .map(|(queued, limit)| (queued.parse::<u64>(), limit.parse::<u64>()))
    {
        Some((Ok(queued), Ok(limit))) => queued + 1 < limit,
        _ => false,
    }
}
