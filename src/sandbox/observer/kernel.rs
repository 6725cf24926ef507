//! The ptrace and wait calls that nix lacks. Its `Signal` cannot hold a real-time signal, which threads rely on.

use std::io;

use nix::errno::Errno;
use nix::sys::ptrace::Request;
use nix::sys::wait::WaitPidFlag;
use nix::unistd::Pid;

use crate::sandbox::Status;

pub const NO_SIGNAL: i32 = 0;

/// What `wait` reports of a traced thread.
pub enum Change {
    /// `event` is a `PTRACE_EVENT_` number, or 0 for a signal or the return of a system call.
    Stopped {
        signal: i32,
        event: i32,
    },
    Ended {
        status: Status,
        cpu_seconds: f64,
    },
}

/// Returns the next change of any traced thread, or `None` if nothing is traced or, with `WNOHANG`, none has changed.
pub fn wait(flags: WaitPidFlag) -> Option<(Pid, Change)> {
    let flags = (flags | WaitPidFlag::__WALL).bits();
    let mut raw = 0;
    // SAFETY: rusage is plain integers, for which zero is valid.
    let mut usage: libc::rusage = unsafe { std::mem::zeroed() };
    let pid = loop {
        // SAFETY: both pointers are to live locals of the right type.
        match Errno::result(unsafe { libc::wait4(-1, &mut raw, flags, &mut usage) }) {
            Err(Errno::EINTR) => {}
            Ok(0) | Err(_) => return None,
            Ok(pid) => break Pid::from_raw(pid),
        }
    };
    let seconds = |time: libc::timeval| time.tv_sec as f64 + time.tv_usec as f64 / 1e6;
    let change = if libc::WIFSTOPPED(raw) {
        Change::Stopped {
            signal: libc::WSTOPSIG(raw),
            event: raw >> 16,
        }
    } else {
        Change::Ended {
            status: exit_status(raw),
            cpu_seconds: seconds(usage.ru_utime) + seconds(usage.ru_stime),
        }
    };
    Some((pid, change))
}

/// Decodes the wait status of a process that has ended.
pub fn exit_status(raw: i32) -> Status {
    if libc::WIFSIGNALED(raw) {
        Status::Signalled(libc::WTERMSIG(raw))
    } else {
        Status::Exited(libc::WEXITSTATUS(raw))
    }
}

/// Lets a stopped thread run, and delivers `signal` to it.
pub fn resume(pid: Pid, signal: i32) -> io::Result<()> {
    restart(Request::PTRACE_CONT, pid, signal)
}

/// Stops tracing a stopped thread, and delivers `signal` to it.
pub fn detach(pid: Pid, signal: i32) -> io::Result<()> {
    restart(Request::PTRACE_DETACH, pid, signal)
}

/// Leaves a thread that job control has stopped as it is, until someone continues it.
pub fn listen(pid: Pid) -> io::Result<()> {
    restart(Request::PTRACE_LISTEN, pid, NO_SIGNAL)
}

fn restart(request: Request, pid: Pid, signal: i32) -> io::Result<()> {
    // SAFETY: the three requests above take a number, and no pointer.
    let result = unsafe { libc::ptrace(request as _, pid.as_raw(), 0u64, signal as u64) };
    unless_gone(Errno::result(result).map(drop).map_err(io::Error::from))
}

/// Returns the signals that a stopped thread blocks. In a call such as `sigsuspend`, it is those blocked outside it.
pub fn blocked_signals(pid: Pid) -> io::Result<u64> {
    let mut mask = 0u64;
    // SAFETY: the kernel writes as many bytes as the third argument says, and `mask` has that size.
    Errno::result(unsafe { libc::ptrace(libc::PTRACE_GETSIGMASK, pid.as_raw(), size_of::<u64>(), &raw mut mask) })?;
    Ok(mask)
}

/// Ignores the error of a thread that is gone. It can be killed at any moment, and `wait` then reports its end.
pub fn unless_gone<T: Default>(result: io::Result<T>) -> io::Result<T> {
    match result {
        Err(error) if matches!(error.raw_os_error(), Some(libc::ESRCH | libc::ENOENT)) => Ok(T::default()),
        other => other,
    }
}
