//! Forking, signalling and waiting for processes, and controlling what they inherit.

use std::io;
use std::ops::Range;
use std::os::fd::{AsRawFd, BorrowedFd, RawFd};
use std::os::unix::process::CommandExt;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::process::Command;

use nix::errno::Errno;
use nix::sys::prctl;
use nix::sys::signal::{self, Signal};
use nix::sys::wait::WaitPidFlag;
use nix::unistd::{ForkResult, Pid};
use rustix::process::{WaitOptions, WaitStatus};

use crate::sandbox::{Status, sys};

/// The exit status that Rust gives a program that panics.
const PANICKED: i32 = 101;

/// Runs `child` in a new process, which exits with its result.
///
/// # Safety
///
/// The caller must have no other thread, since one could hold a lock that the child needs.
pub unsafe fn fork(child: impl FnOnce() -> i32) -> io::Result<Pid> {
    // SAFETY: the caller has no other thread.
    match unsafe { nix::unistd::fork() }? {
        ForkResult::Child => exit(catch_unwind(AssertUnwindSafe(child)).unwrap_or(PANICKED)),
        ForkResult::Parent { child } => Ok(child),
    }
}

/// Exits without running destructors or handlers, which in a fork belong to the parent.
pub fn exit(code: i32) -> ! {
    // SAFETY: it takes no pointers and does not return.
    unsafe { libc::_exit(code) }
}

/// Sends a signal to a process that may be gone already.
pub fn kill(pid: Pid, signal: Signal) {
    let _ = signal::kill(pid, signal);
}

/// A child that has ended or stopped.
pub struct Waited {
    pub pid: Pid,
    status: WaitStatus,
}

impl Waited {
    /// Returns how the process ended, or `None` if it only stopped.
    pub fn status(&self) -> Option<Status> {
        let exited = self.status.exit_status().map(Status::Exited);
        exited.or(self.status.terminating_signal().map(Status::Signalled))
    }

    pub fn was_stopped_by(&self, signal: Signal) -> bool {
        self.status.stopping_signal() == Some(signal as i32)
    }
}

/// Waits for `child`, or for any child. Returns `None` if there is none or, with `WNOHANG`, none has changed.
pub fn wait(child: Option<Pid>, flags: WaitPidFlag) -> Option<Waited> {
    // nix's own call loses the status of a process that a real-time signal killed.
    let options = WaitOptions::from_bits_retain((flags | WaitPidFlag::__WALL).bits() as u32);
    let waited = rustix::io::retry_on_intr(|| match child {
        Some(child) => rustix::process::waitpid(rustix::process::Pid::from_raw(child.as_raw()), options),
        None => rustix::process::wait(options),
    });
    let (pid, status) = waited.ok()??;
    let pid = Pid::from_raw(pid.as_raw_pid());
    Some(Waited { pid, status })
}

/// Waits until `child` has ended.
pub fn reap(child: Pid) {
    wait(Some(child), WaitPidFlag::empty());
}

/// Lists the open descriptors above standard error. The list includes one that it used and closed again.
fn open_descriptors() -> io::Result<Vec<RawFd>> {
    let entries = std::fs::read_dir("/proc/self/fd")?.flatten();
    let numbers = entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok());
    Ok(numbers.filter(|&fd| fd > libc::STDERR_FILENO).collect())
}

/// Closes every descriptor above standard error that is not in `keep`.
///
/// # Safety
///
/// Nothing that owns one of those descriptors may be used or dropped afterwards.
pub unsafe fn close_all_except(keep: &[BorrowedFd]) -> io::Result<()> {
    // Kernels before 5.9 lack close_range, and the list is short.
    for fd in open_descriptors()? {
        if !keep.iter().any(|kept| kept.as_raw_fd() == fd) {
            let _ = nix::unistd::close(fd);
        }
    }
    Ok(())
}

/// Closes what this process inherited, so that it can outlive its caller without holding the caller's pipes and locks.
pub fn close_inherited_files() -> io::Result<()> {
    for fd in open_descriptors()? {
        // Whatever this program opens is marked close-on-exec, so a descriptor with no mark has no owner here.
        // SAFETY: reading a descriptor's flags takes no pointers, and only fails if it is not open.
        if unsafe { libc::fcntl(fd, libc::F_GETFD) } == 0 {
            let _ = nix::unistd::close(fd);
        }
    }
    Ok(())
}

/// What `/proc/self/stat` says about this process, for deciding whether and how it can fork a keeper.
pub struct OwnProcess {
    pub threads: usize,
    /// Where the kernel put the arguments, and still reads them for `/proc/PID/cmdline`.
    arguments: Range<usize>,
    environment: Range<usize>,
}

impl OwnProcess {
    pub fn read() -> io::Result<Self> {
        let stat = sys::read_at(rustix::fs::CWD, "/proc/self/stat")?;
        let field = |number| -> io::Result<usize> {
            let value = sys::stat_field(&stat, number).and_then(|text| text.parse().ok());
            value.ok_or(io::ErrorKind::Unsupported.into())
        };
        let own = Self {
            threads: field(20)?,
            arguments: field(48)?..field(49)?,
            environment: field(50)?..field(51)?,
        };
        let bounds = [
            1,
            own.arguments.start,
            own.arguments.end,
            own.environment.start,
            own.environment.end,
        ];
        if own.arguments.is_empty() || !bounds.is_sorted() {
            return Err(io::ErrorKind::Unsupported.into());
        }
        Ok(own)
    }

    /// Erases the environment, and overwrites the command line with as much of `arguments` as fits.
    ///
    /// # Safety
    ///
    /// The caller must have no other thread, since one could be reading either.
    pub unsafe fn replace_command_line(&self, arguments: &[&str]) {
        let text = arguments.join("\0");
        let length = text.len().min(self.arguments.len() - 1);
        // SAFETY: both ranges are writable parts of our own stack, into which Rust holds no reference. Every string
        // there stays terminated.
        unsafe {
            libc::clearenv();
            for range in [&self.arguments, &self.environment] {
                (range.start as *mut u8).write_bytes(0, range.len());
            }
            (self.arguments.start as *mut u8).copy_from(text.as_ptr(), length);
        }
    }
}

/// Has the kernel kill a host program if the calling thread, which must wait for it, dies first.
pub fn die_with_this_thread(command: &mut Command) {
    let parent = Pid::this();
    let follow_parent = move || {
        prctl::set_pdeathsig(Signal::SIGKILL)?;
        if Pid::parent() != parent {
            return Err(Errno::ESRCH.into());
        }
        Ok(())
    };
    // SAFETY: between fork and exec the closure makes two system calls and allocates nothing.
    unsafe { command.pre_exec(follow_parent) };
}

/// Lets a host program inherit `fds`, which must stay open until it has been started.
pub fn pass_on(command: &mut Command, fds: Vec<RawFd>) {
    let clear_close_on_exec = move || {
        for &fd in &fds {
            // SAFETY: clearing a descriptor's flags takes no pointers.
            Errno::result(unsafe { libc::fcntl(fd, libc::F_SETFD, 0) })?;
        }
        Ok(())
    };
    // SAFETY: between fork and exec the closure makes only those calls, and allocates nothing.
    unsafe { command.pre_exec(clear_close_on_exec) };
}
