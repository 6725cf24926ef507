//! `--fail-fast`: reads the test step's output as it comes, and ends the step at the first deciding failure.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use rustix::event::EventfdFlags;

use super::procedure::Procedure;
use crate::sandbox::{Changes, Control, Session, Stream};
use crate::testlog::TestStatus;

/// A session that knows which of its output is the tests'.
pub trait TestLog: Session {
    fn test_output(&self) -> &[u8];
}

impl TestLog for Vec<u8> {
    fn test_output(&self) -> &[u8] {
        self
    }
}

/// Passes everything on to a log. Under `--fail-fast`, it also kills the command once a deciding test has failed.
pub struct FailFast<'a, L> {
    procedure: &'a Procedure<'a>,
    log: &'a mut L,
    /// How much of the tests' output has been searched for the end of a line.
    searched: usize,
    parsed: usize,
    /// Becomes readable when the command is to be killed.
    kill_event: OwnedFd,
    pub failed_test: Option<String>,
}

impl<'a, L: TestLog> FailFast<'a, L> {
    pub fn new(procedure: &'a Procedure<'a>, log: &'a mut L) -> io::Result<Self> {
        Ok(Self {
            procedure,
            log,
            searched: 0,
            parsed: 0,
            kill_event: rustix::event::eventfd(0, EventfdFlags::CLOEXEC)?,
            failed_test: None,
        })
    }

    fn deciding_failure(&self, lines: &[u8]) -> Option<String> {
        let Procedure {
            instance,
            parser,
            suite,
            ..
        } = self.procedure;
        let results = parser.parse(lines, true, suite);
        results
            .tests
            .iter()
            .filter(|(_, status)| **status == TestStatus::Failed)
            .map(|(name, _)| parser.listed_name(name))
            .find(|name| instance.expected.deciding().any(|deciding| deciding == *name))
            .map(str::to_owned)
    }
}

impl<L: TestLog> Session for FailFast<'_, L> {
    fn output(&mut self, stream: Stream, bytes: &[u8]) -> io::Result<()> {
        self.log.output(stream, bytes)?;
        if !self.procedure.speed.fail_fast || self.procedure.parser.needs_whole_log() || self.failed_test.is_some() {
            return Ok(());
        }
        let output = self.log.test_output();
        let search_start = self.searched.min(output.len());
        self.searched = output.len();
        if let Some(newline) = memchr::memrchr(b'\n', &output[search_start..]) {
            let end = search_start + newline + 1;
            self.failed_test = self.deciding_failure(&output[self.parsed.min(end)..end]);
            self.parsed = end;
        }
        if self.failed_test.is_some() {
            rustix::io::write(&self.kill_event, &1u64.to_ne_bytes())?;
        }
        Ok(())
    }

    fn checkpoint(&mut self, changes: Changes) {
        self.log.checkpoint(changes);
    }

    fn control_fd(&self) -> Option<BorrowedFd<'_>> {
        Some(self.kill_event.as_fd())
    }

    fn controls(&mut self) -> Vec<Control> {
        let _ = rustix::io::read(&self.kill_event, &mut [0; 8]);
        vec![Control::Signal(libc::SIGKILL)]
    }
}
