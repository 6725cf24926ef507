//! A sandbox's time limit. The clock stands still while the job is held up because one of our processes is stopped.
//!
//! Ctrl-Z stops only the supervisor. A command that is running then goes on, and its time counts as usual. The clock
//! stops once the job needs the supervisor: to take its output, to give it input, or to start its next command.

use std::fs::File;
use std::io::{self, Read};
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::time::{Duration, Instant};

use nix::sys::signal::{SigSet, Signal};
use nix::sys::signalfd::{SfdFlags, SignalFd};
use nix::sys::wait::{Id, WaitPidFlag, WaitStatus, waitid};
use nix::unistd::Pid;

use crate::sandbox::plan::Plan;
use crate::sandbox::sys;
use crate::sandbox::wait_flag::WaitFlag;

/// A gap this long between two updates means that the keeper was frozen, as by a cgroup or a paused machine.
const LONG_GAP: Duration = Duration::from_secs(3);
/// Only so many long gaps are left uncounted, so that a job which starves its keeper still ends.
const MAX_LONG_GAPS: u32 = 100;
/// A supervisor whose heartbeat is silent for this long is taken to be stopped.
const MAX_SILENCE: Duration = Duration::from_secs(1);

pub struct Clock {
    deadline: Instant,
    last_update: Instant,
    long_gaps: u32,
    /// Receives the SIGCONT that ends a stop of the keeper itself.
    continued: SignalFd,
    init: Option<Pid>,
    supervisor: Supervisor,
    wait_flag: WaitFlag,
    pub was_suspended: bool,
}

/// How the keeper can tell that the supervisor is stopped.
enum Supervisor {
    /// By this file, its `/proc/PID/stat`.
    Process(File),
    /// From inside a virtual machine, by the silence of a port that it writes to.
    Heartbeat { port: File, last_beat: Instant },
    /// It cannot: `/proc` does not show the supervisor.
    Hidden,
}

impl Clock {
    /// Makes a clock that has not started. Call it while the host's files are still in view.
    pub fn new(plan: &Plan, wait_flag: WaitFlag) -> io::Result<Self> {
        let sigcont = SigSet::from(Signal::SIGCONT);
        sigcont.thread_block()?;
        Ok(Self {
            deadline: Instant::now(),
            last_update: Instant::now(),
            long_gaps: 0,
            continued: SignalFd::with_flags(&sigcont, SfdFlags::SFD_NONBLOCK | SfdFlags::SFD_CLOEXEC)?,
            init: None,
            supervisor: Supervisor::open(plan)?,
            wait_flag,
            was_suspended: false,
        })
    }

    pub fn start(&mut self, init: Pid, timeout: Duration) {
        self.init = Some(init);
        self.last_update = Instant::now();
        self.deadline = self.last_update + timeout;
    }

    pub fn time_left(&self) -> Duration {
        self.deadline.saturating_duration_since(Instant::now())
    }

    /// Returns whether the time had run out at the last update.
    pub fn has_expired(&self) -> bool {
        self.last_update >= self.deadline
    }

    /// Counts the time since the last update, which the keeper chose to sleep through.
    pub fn count_sleep(&mut self) {
        self.last_update = Instant::now();
    }

    /// Counts the time since the last update, unless the job was held up.
    pub fn update(&mut self) {
        let now = Instant::now();
        let gap = now - self.last_update;
        self.last_update = now;
        if let Some(process) = self.stopped_process(gap) {
            if !self.was_suspended {
                tracing::debug!("the clock stands still because {process} was stopped");
            }
            self.deadline += gap;
            self.was_suspended = true;
        }
    }

    /// Names the process whose stop has held up the job during the last `gap`, if one has.
    fn stopped_process(&mut self, gap: Duration) -> Option<&'static str> {
        self.supervisor.read_heartbeat();
        if matches!(self.continued.read_signal(), Ok(Some(_))) {
            return Some("the keeper");
        }
        if self.init.is_some_and(is_stopped_child) {
            return Some("init");
        }
        if self.wait_flag.is_set() && self.supervisor.is_stopped() {
            return Some("the supervisor");
        }
        if gap > LONG_GAP && self.long_gaps < MAX_LONG_GAPS {
            self.long_gaps += 1;
            return Some("the keeper");
        }
        None
    }
}

fn is_stopped_child(pid: Pid) -> bool {
    let flags = WaitPidFlag::WSTOPPED | WaitPidFlag::WNOHANG | WaitPidFlag::WNOWAIT;
    matches!(waitid(Id::Pid(pid), flags), Ok(WaitStatus::Stopped(..)))
}

impl Supervisor {
    fn open(plan: &Plan) -> io::Result<Self> {
        if let Some(port) = &plan.heartbeat {
            return Ok(Self::Heartbeat {
                port: File::options().read(true).custom_flags(libc::O_NONBLOCK).open(port)?,
                last_beat: Instant::now(),
            });
        }
        // This /proc may belong to another pid namespace than ours, so the parent's number is taken from it too.
        let own = sys::read_at(rustix::fs::CWD, "/proc/self/stat")?;
        let parent = sys::stat_field(&own, 4).unwrap_or_default();
        Ok(File::open(format!("/proc/{parent}/stat")).map_or(Self::Hidden, Self::Process))
    }

    fn read_heartbeat(&mut self) {
        if let Self::Heartbeat { port, last_beat } = self {
            while let Ok(1..) = port.read(&mut [0; 256]) {
                *last_beat = Instant::now();
            }
        }
    }

    fn is_stopped(&self) -> bool {
        match self {
            Self::Process(stat) => {
                let mut start = [0; 128];
                let length = stat.read_at(&mut start, 0).unwrap_or(0);
                sys::stat_field(&String::from_utf8_lossy(&start[..length]), 3) == Some("T")
            }
            Self::Heartbeat { last_beat, .. } => last_beat.elapsed() > MAX_SILENCE,
            Self::Hidden => false,
        }
    }
}
