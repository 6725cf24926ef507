//! A dry run of the test step, which records what that step compiles without running its tests.
//!
//! The project's own programs exit at once, with status 0. What follows may then go wrong in any way, and no harm is
//! done: a compiler's run is recorded with its true inputs, however it came to be started.

use std::collections::HashSet;
use std::io;

use crate::sandbox::observer::{Alarm, Pid};

/// The dry run ends after this many seconds without a compiler. By then it is testing, or waiting for a program in vain.
const PATIENCE: u32 = 3;

pub struct DryRun {
    alarm: Alarm,
    compilers: HashSet<Pid>,
}

impl DryRun {
    pub fn begin(root: Pid) -> io::Result<Self> {
        let alarm = Alarm::for_process(root)?;
        alarm.start(PATIENCE);
        let compilers = HashSet::new();
        Ok(Self { alarm, compilers })
    }

    pub fn on_compiler(&mut self, pid: Pid) {
        self.compilers.insert(pid);
        self.alarm.stop();
    }

    pub fn on_end(&mut self, pid: Pid) {
        if self.compilers.remove(&pid) && self.compilers.is_empty() {
            self.alarm.start(PATIENCE);
        }
    }
}
