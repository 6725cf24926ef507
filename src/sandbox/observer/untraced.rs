//! Learning of the end of a process that is neither traced nor our child.

use std::io;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};

use nix::sys::signal::{SigSet, Signal};
use nix::sys::signalfd::{SfdFlags, SignalFd};
use nix::unistd::Pid;
use rustix::event::{PollFd, PollFlags, Timespec};
use rustix::process::PidfdFlags;

use super::inspect::read_proc_text;
use super::kernel;
use crate::sandbox::{Status, sys};

/// The time between two looks at a process that has no pidfd.
const POLL_INTERVAL: Timespec = Timespec {
    tv_sec: 0,
    tv_nsec: 5_000_000,
};
/// The numbers that proc(5) gives to two fields of `/proc/PID/stat`.
const STATE_FIELD: usize = 3;
const EXIT_STATUS_FIELD: usize = 52;

pub struct Untraced {
    pid: Pid,
    /// Kernels before 5.3 have none.
    pidfd: Option<OwnedFd>,
}

impl Untraced {
    /// Takes a handle on a process. Call it while the process is still traced, so that its pid cannot be reused.
    pub fn new(pid: Pid) -> Self {
        let pidfd = rustix::process::Pid::from_raw(pid.as_raw())
            .and_then(|pid| rustix::process::pidfd_open(pid, PidfdFlags::empty()).ok());
        Self { pid, pidfd }
    }

    pub fn has_ended(&self) -> bool {
        match &self.pidfd {
            Some(pidfd) => {
                let mut watched = [PollFd::new(pidfd, PollFlags::IN)];
                rustix::event::poll(&mut watched, Some(&Timespec::default())) == Ok(1)
            }
            None => read_proc_text(self.pid, "stat").map_or(true, |stat| is_zombie(&stat)),
        }
    }

    /// Returns how the process ended. Before Linux 6.15, that is known only until its parent has waited for it.
    pub fn status(&self) -> Option<Status> {
        // The zombie is read first because it may be reaped at any moment, and its pid given to another process.
        let of_zombie = self.status_of_zombie();
        self.status_after_reaping().or(of_zombie).map(kernel::exit_status)
    }

    /// Blocks until the process may have ended, or a traced thread may have changed.
    pub(super) fn wait_for_news(&self) -> io::Result<()> {
        // The observer inherits a blocked SIGCHLD from init, so none is lost between two calls.
        let children = SignalFd::with_flags(&SigSet::from(Signal::SIGCHLD), SfdFlags::SFD_NONBLOCK)?;
        let mut watched = vec![PollFd::from_borrowed_fd(children.as_fd(), PollFlags::IN)];
        let mut timeout = Some(&POLL_INTERVAL);
        if let Some(pidfd) = &self.pidfd {
            watched.push(PollFd::new(pidfd, PollFlags::IN));
            timeout = None;
        }
        rustix::io::retry_on_intr(|| rustix::event::poll(&mut watched, timeout))?;
        children.read_signal()?;
        Ok(())
    }

    fn status_of_zombie(&self) -> Option<i32> {
        let stat = read_proc_text(self.pid, "stat").ok().filter(|stat| is_zombie(stat))?;
        sys::stat_field(&stat, EXIT_STATUS_FIELD)?.parse().ok()
    }

    fn status_after_reaping(&self) -> Option<i32> {
        let pidfd = self.pidfd.as_ref()?;
        // SAFETY: the structure is plain integers, for which zero is valid.
        let mut info: libc::pidfd_info = unsafe { std::mem::zeroed() };
        info.mask = libc::PIDFD_INFO_EXIT.into();
        // SAFETY: the request names the size of this structure, and the kernel writes no more.
        let result = unsafe { libc::ioctl(pidfd.as_raw_fd(), libc::PIDFD_GET_INFO, &raw mut info) };
        if result == 0 && info.mask & u64::from(libc::PIDFD_INFO_EXIT) != 0 {
            Some(info.exit_code)
        } else {
            None
        }
    }
}

fn is_zombie(stat: &str) -> bool {
    sys::stat_field(stat, STATE_FIELD) == Some("Z")
}
