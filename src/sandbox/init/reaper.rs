//! Init's housekeeping: reaping children, taking signals, and emptying the pipes of commands that have ended.

use std::fs::File;
use std::io;
use std::os::fd::{AsFd, BorrowedFd};

use nix::sys::resource::{Resource, getrlimit, setrlimit};
use nix::sys::signal::{SigSet, Signal};
use nix::sys::signalfd::{SfdFlags, SignalFd, siginfo};
use nix::sys::wait::WaitPidFlag;
use nix::unistd::Pid;

use super::streams::read_available;
use crate::sandbox::observer;
use crate::sandbox::process::{self, Waited};
use crate::sandbox::sys::Watch;

/// The kernel would keep these from pid 1 whoever sent them. Init takes them, and dies of those sent from outside.
const FATAL_SIGNALS: [Signal; 9] = [
    Signal::SIGHUP,
    Signal::SIGINT,
    Signal::SIGQUIT,
    Signal::SIGABRT,
    Signal::SIGUSR1,
    Signal::SIGUSR2,
    Signal::SIGALRM,
    Signal::SIGTERM,
    Signal::SIGXCPU,
];

const MAX_QUEUED_SIGNALS: u64 = 4096;

pub struct Reaper {
    signals: SignalFd,
    /// Output of processes that outlived their command. It is thrown away, so that they neither block nor die.
    pub abandoned_pipes: Vec<File>,
}

impl Reaper {
    pub fn new() -> io::Result<Self> {
        let signals = SigSet::from_iter(FATAL_SIGNALS) | Signal::SIGCHLD;
        signals.thread_block()?;
        Ok(Self {
            signals: SignalFd::with_flags(&signals, SfdFlags::SFD_NONBLOCK | SfdFlags::SFD_CLOEXEC)?,
            abandoned_pipes: Vec::new(),
        })
    }

    pub fn signal_fd(&self) -> BorrowedFd<'_> {
        self.signals.as_fd()
    }

    /// Returns the descriptors that call for [`Self::reap`] when they are ready.
    pub fn watched(&self) -> impl Iterator<Item = Watch<'_>> {
        let pipes = self.abandoned_pipes.iter().map(AsFd::as_fd);
        pipes.chain([self.signal_fd()]).map(Watch::readable)
    }

    /// Does what is waiting, without blocking. Returns the children that have ended or stopped.
    pub fn reap(&mut self) -> Vec<Waited> {
        while let Ok(Some(signal)) = self.signals.read_signal() {
            if comes_from_outside(&signal) {
                // The keeper reports init's death as interference.
                tracing::debug!(
                    signal = signal.ssi_signo,
                    "exiting on a signal from outside the sandbox"
                );
                process::exit(128 + signal.ssi_signo as i32);
            }
        }
        let mut children = Vec::new();
        while let Some(child) = process::wait(None, WaitPidFlag::WNOHANG | WaitPidFlag::WUNTRACED) {
            if child.status().is_none() {
                // If it asked its parent to trace it, it would wait for us for ever.
                observer::let_go(child.pid.as_raw());
            }
            children.push(child);
        }
        self.abandoned_pipes
            .retain(|pipe| read_available(pipe, &mut [0; 16384]).is_some());
        children
    }
}

/// Returns whether the sender has no pid in our namespace. With these two codes, the kernel fills in that pid.
fn comes_from_outside(signal: &siginfo) -> bool {
    signal.ssi_signo != Signal::SIGCHLD as u32
        && matches!(signal.ssi_code, libc::SI_USER | libc::SI_TKILL)
        && signal.ssi_pid == 0
}

/// Forks init or one of its forks, and runs `child` there.
pub fn fork(child: impl FnOnce() -> i32) -> io::Result<Pid> {
    let limited_child = || match limit_queued_signals() {
        Ok(()) => child(),
        Err(_) => 1,
    };
    // SAFETY: init and its forks never start a thread.
    unsafe { process::fork(limited_child) }
}

/// Leaves init room to queue signals. One that finds no room loses its sender, and would seem to come from outside.
fn limit_queued_signals() -> nix::Result<()> {
    // The forks of a fork have inherited the limit.
    if Pid::parent() != Pid::from_raw(1) {
        return Ok(());
    }
    let (inits, _) = getrlimit(Resource::RLIMIT_SIGPENDING)?;
    let limit = MAX_QUEUED_SIGNALS.min(inits / 2);
    setrlimit(Resource::RLIMIT_SIGPENDING, limit, limit)
}

/// Kills every other process of the sandbox, and reaps them. Only init itself may call this.
pub fn kill_all_others() {
    process::kill(Pid::from_raw(-1), Signal::SIGKILL);
    while process::wait(None, WaitPidFlag::empty()).is_some() {}
}
