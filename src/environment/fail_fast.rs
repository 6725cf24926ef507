//! `--fail-fast`: reads the test step's output as it comes, and ends the step at the first deciding failure.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use regex::Regex;
use rustix::event::EventfdFlags;

use super::procedure::{Procedure, Steps};
use crate::base::text::shell_quote;
use crate::sandbox::{Changes, Control, Session, Stream};
use crate::testlog::TestStatus;

/// More tests than this are hardly quicker by themselves, and could make too long a command.
const MAX_TESTS_FIRST: usize = 50;

/// A test runner that can be told to run only some of its tests.
struct Runner {
    parser: &'static str,
    /// Matches its command, up to where the arguments that choose the tests go.
    command: &'static str,
    arguments: fn(&[&str]) -> String,
}

const RUNNERS: [Runner; 3] = [
    Runner {
        parser: "ctest",
        command: r"\bctest\b",
        arguments: |names| {
            let patterns: Vec<String> = names.iter().map(|name| regex::escape(name)).collect();
            format!("-R {}", shell_quote(&format!("^({})$", patterns.join("|"))))
        },
    },
    Runner {
        parser: "meson",
        command: r"\bmeson test\b",
        arguments: |names| {
            let without_suite = names.iter().filter_map(|name| name.rsplit(" / ").next());
            without_suite.map(shell_quote).collect::<Vec<_>>().join(" ")
        },
    },
    Runner {
        parser: "automake",
        command: r"\bmake( -\w+)* check\b",
        // Each folder's make is given the same names, and must go on if it has no such test.
        arguments: |names| format!("-k TESTS={}", shell_quote(&names.join(" "))),
    },
];

/// Returns the test command narrowed to the tests that the fix must make pass, if its runner is a known one.
pub fn deciding_tests_first(procedure: &Procedure) -> Option<String> {
    let Steps::Commands { test, .. } = &procedure.steps else {
        return None;
    };
    let expected = &procedure.instance.expected;
    let names: Vec<&str> = expected.fail_to_pass.iter().map(String::as_str).collect();
    // make and its shell would expand other characters, and a runner would take a leading dash for an option.
    let is_plain =
        |name: &&str| !name.starts_with('-') && name.chars().all(|c| c.is_alphanumeric() || " _-./:+".contains(c));
    let is_a_small_part = (1..=MAX_TESTS_FIRST).contains(&names.len()) && expected.deciding().count() > names.len();
    if expected.is_by_case || !is_a_small_part || !names.iter().all(is_plain) {
        return None;
    }
    let runner = RUNNERS.iter().find(|runner| runner.parser == procedure.parser.name())?;
    let command = Regex::new(runner.command).expect("the patterns are valid");
    let (start, rest) = test.split_at(command.find(test)?.end());
    Some(format!("{start} {}{rest}", (runner.arguments)(&names)))
}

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
