//! Holding a sandbox's command at a known point, with a long `sleep` that the test finds among the host's processes.

use rustix::process::{Pid, Signal, kill_process};

use crate::support::{all_processes, eventually, marked_sleep};

/// Returns the processes that are `sleep MARK` by now. Unlike those that only name the mark, they stay as they are.
pub fn sleepers(mark: &str) -> Vec<i32> {
    let command_line = format!("sleep\0{mark}\0");
    let sleeps =
        |pid: &i32| std::fs::read(format!("/proc/{pid}/cmdline")).is_ok_and(|it| it == command_line.as_bytes());
    all_processes().filter(sleeps).collect()
}

/// Waits until there is a `sleep MARK`, and returns its pid.
#[track_caller]
pub fn await_sleeper(mark: &str) -> i32 {
    let mut found = None;
    eventually("it sleeps", || {
        found = sleepers(mark).pop();
        found.is_some()
    });
    found.unwrap()
}

/// Holds up builds until the test lets them through.
pub struct Gate {
    pub mark: String,
}

impl Gate {
    pub fn new() -> Self {
        Self { mark: marked_sleep() }
    }

    /// Returns the shell command that waits at the gate.
    pub fn script(&self) -> String {
        format!("sleep {} 2> /dev/null; true", self.mark)
    }

    pub fn waiting(&self) -> Vec<i32> {
        sleepers(&self.mark)
    }

    /// Lets through those that wait now.
    pub fn open(&self) {
        for pid in self.waiting() {
            let _ = kill_process(Pid::from_raw(pid).unwrap(), Signal::KILL);
        }
    }

    /// Lets through every build that comes, until the condition `holds`.
    #[track_caller]
    pub fn open_until(&self, what: &str, mut holds: impl FnMut() -> bool) {
        eventually(what, || {
            self.open();
            holds()
        });
    }
}
