//! The keeper's handle on init.

use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;

use nix::sys::resource::{UsageWho, getrusage};
use nix::sys::signal::Signal;
use nix::sys::time::TimeValLike;
use nix::unistd::Pid;

use crate::base::log;
use crate::sandbox::diagnose::{During, SetupError};
use crate::sandbox::init::{self, Confined, Inheritance};
use crate::sandbox::observer::Observer;
use crate::sandbox::plan::Plan;
use crate::sandbox::wait_flag::WaitFlag;
use crate::sandbox::{process, sys, wire};

/// Pid 1 of the sandbox. The kernel ends every other process in it before this one can be reaped.
pub struct InitProcess {
    pub pid: Pid,
    pub is_reaped: bool,
    /// Each of the two processes finds this socket closed once the other has died.
    pub lifeline: UnixStream,
    /// Init's standard error, if logging is on. Init may not hold ours, which could be the user's terminal.
    log: Option<UnixStream>,
    /// Where init's filter holds calls such as `setuid`, if it does.
    pub set_id_listener: Option<OwnedFd>,
}

impl InitProcess {
    /// Forks init, and waits until it has confined itself.
    ///
    /// # Safety
    ///
    /// The caller must have no other thread.
    pub unsafe fn start(
        plan: &Plan,
        procs_files: &[File],
        supervisor: UnixStream,
        wait_flag: WaitFlag,
        observer: Observer,
    ) -> Result<Self, SetupError> {
        let (lifeline, keeper) = UnixStream::pair().doing("make a socket")?;
        let (log, inits_log) = make_log_sockets().doing("make a socket")?.unzip();
        let inheritance = Inheritance {
            plan,
            procs_files,
            keeper,
            supervisor,
            log: inits_log,
            wait_flag,
            observer,
        };
        // SAFETY: the caller has no other thread.
        let pid = unsafe { process::fork(|| init::main(&inheritance)) }.doing("start init")?;
        drop(inheritance);
        let mut init = Self {
            pid,
            is_reaped: false,
            lifeline,
            log,
            set_id_listener: None,
        };
        let Some((confined, _)) =
            wire::receive::<Result<Confined, SetupError>>(&init.lifeline).doing("hear from init")?
        else {
            return Err(io::Error::other("it was killed; is --memory large enough?")).doing("start init");
        };
        if confined?.has_set_id_listener {
            init.set_id_listener = Some(sys::receive_fd(&init.lifeline).doing("hear from init")?);
        }
        Ok(init)
    }

    pub fn log_fd(&self) -> Option<BorrowedFd<'_>> {
        self.log.as_ref().map(AsFd::as_fd)
    }

    /// Copies to our standard error the lines that init and its forks have logged.
    pub fn forward_log(&mut self) {
        if let Some(log) = &mut self.log {
            let mut lines = Vec::new();
            // This ends with an error when no more is waiting.
            let _ = log.read_to_end(&mut lines);
            let _ = io::stderr().write_all(&lines);
        }
    }

    /// Kills init, and so every process of the sandbox, and waits for that.
    pub fn kill(&mut self) {
        if !self.is_reaped {
            process::kill(self.pid, Signal::SIGKILL);
            process::reap(self.pid);
            self.is_reaped = true;
            self.forward_log();
        }
    }

    /// Returns the CPU time of a reaped init and of all that it had reaped.
    pub fn cpu_seconds(&self) -> io::Result<f64> {
        // Init is the keeper's only child.
        let usage = getrusage(UsageWho::RUSAGE_CHILDREN)?;
        Ok((usage.user_time() + usage.system_time()).num_microseconds() as f64 / 1e6)
    }
}

impl Drop for InitProcess {
    fn drop(&mut self) {
        self.kill();
    }
}

/// Returns the keeper's end and init's, if logging is on.
fn make_log_sockets() -> io::Result<Option<(UnixStream, UnixStream)>> {
    if log::level().is_none() {
        return Ok(None);
    }
    let (ours, inits) = UnixStream::pair()?;
    ours.set_nonblocking(true)?;
    Ok(Some((ours, inits)))
}
