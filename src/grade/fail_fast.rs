//! `--fail-fast`: reading the test step's output as it comes, and ending the step at the first deciding failure.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use rustix::event::EventfdFlags;

use super::Plan;
use crate::sandbox::{Control, Session, Stream};
use crate::testlog::TestStatus;

/// A session that knows which of its output is the tests'.
pub trait TestLog: Session {
    fn of_tests(&self) -> &[u8];
}

impl TestLog for Vec<u8> {
    fn of_tests(&self) -> &[u8] {
        self
    }
}

pub struct Watch<'a, L> {
    plan: &'a Plan<'a>,
    log: &'a mut L,
    /// How much of the tests' output has been searched for a line's end, and how much parsed.
    searched: usize,
    parsed: usize,
    alarm: OwnedFd,
    pub failed: Option<String>,
}

impl<'a, L: TestLog> Watch<'a, L> {
    pub fn new(plan: &'a Plan<'a>, log: &'a mut L) -> io::Result<Self> {
        let alarm = rustix::event::eventfd(0, EventfdFlags::CLOEXEC)?;
        Ok(Self {
            plan,
            log,
            searched: 0,
            parsed: 0,
            alarm,
            failed: None,
        })
    }

    fn deciding_failure(&self, lines: &[u8]) -> Option<String> {
        let expected = &self.plan.instance.expected;
        let decides = |name: &&str| {
            expected
                .fail_to_pass
                .iter()
                .chain(&expected.pass_to_pass)
                .any(|listed| listed == name)
                || expected.passed_unfixed.contains(*name)
                || expected.passed_at_base.contains(*name)
        };
        let results = self.plan.parser.parse(lines, true, &self.plan.suite).tests;
        let failed = results
            .iter()
            .filter(|(_, status)| **status == TestStatus::Failed)
            .map(|(name, _)| name.as_str());
        failed
            .map(|name| self.plan.parser.listed_name(name))
            .find(decides)
            .map(str::to_owned)
    }
}

impl<L: TestLog> Session for Watch<'_, L> {
    fn output(&mut self, stream: Stream, bytes: &[u8]) -> io::Result<()> {
        self.log.output(stream, bytes)?;
        if !self.plan.trades.fail_fast || self.plan.parser.needs_whole_log() || self.failed.is_some() {
            return Ok(());
        }
        let log = self.log.of_tests();
        let from = std::mem::replace(&mut self.searched, log.len()).min(log.len());
        if let Some(end) = memchr::memrchr(b'\n', &log[from..]).map(|at| from + at + 1) {
            self.failed = self.deciding_failure(&log[self.parsed.min(end)..end]);
            self.parsed = end;
        }
        if self.failed.is_some() {
            rustix::io::write(&self.alarm, &1u64.to_ne_bytes())?;
        }
        Ok(())
    }

    fn control_fd(&self) -> Option<BorrowedFd<'_>> {
        Some(self.alarm.as_fd())
    }

    fn controls(&mut self) -> Vec<Control> {
        let _ = rustix::io::read(&self.alarm, &mut [0; 8]);
        vec![Control::Signal(libc::SIGKILL)]
    }
}
