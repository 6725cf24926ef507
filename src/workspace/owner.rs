//! The process that a workspace must not outlive.

use anyhow::Result;
use rustix::event::{PollFd, PollFlags, Timespec};
use rustix::process::{Pid, PidfdFlags, pidfd_open};
use serde::{Deserialize, Serialize};

use crate::base::cancel;
use crate::base::error::bad_input;

/// How often the owner is looked for where the kernel cannot tell of its end.
const INTERVAL: Timespec = Timespec { tv_sec: 1, tv_nsec: 0 };

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Owner {
    pid: u32,
    /// This tells it from a later process with the same pid.
    started_at: u64,
}

impl Owner {
    pub fn of(pid: u32) -> Result<Self> {
        Self::find(pid).ok_or_else(|| bad_input!("--owner {pid}: there is no such process"))
    }

    fn find(pid: u32) -> Option<Self> {
        let stat = std::fs::read(format!("/proc/{pid}/stat")).ok()?;
        let stat = String::from_utf8_lossy(&stat);
        let fields: Vec<&str> = stat.rsplit_once(") ")?.1.split(' ').collect();
        // A process whose first thread has exited looks like a zombie for as long as the others run.
        let is_dead = matches!(*fields.first()?, "Z" | "X") && matches!(*fields.get(17)?, "0" | "1");
        if is_dead {
            return None;
        }
        let started_at = fields.get(19)?.parse().ok()?;
        Some(Self { pid, started_at })
    }

    pub(super) fn is_alive(self) -> bool {
        Self::find(self.pid) == Some(self)
    }

    /// Has this process stop, as on a hang-up, once the owner is gone.
    pub fn follow(self) -> Result<()> {
        let pid = Pid::from_raw(self.pid as i32);
        let ended = pid.and_then(|pid| pidfd_open(pid, PidfdFlags::empty()).ok());
        std::thread::Builder::new().spawn(move || {
            while self.is_alive() {
                match &ended {
                    Some(ended) if rustix::event::poll(&mut [PollFd::new(ended, PollFlags::IN)], None).is_ok() => break,
                    _ => drop(rustix::event::poll(&mut [], Some(&INTERVAL))),
                }
            }
            cancel::request(libc::SIGHUP);
        })?;
        Ok(())
    }
}
