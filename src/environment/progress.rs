//! How far the steps of one run got, and what they printed.

use std::collections::BTreeMap;
use std::ops::Range;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::benchmark::ApplyMethod;
use crate::sandbox::Status;
use crate::testlog;

/// One command of the build, or the test step.
#[derive(Clone, Serialize, Deserialize)]
pub struct Step {
    pub command: String,
    pub status: Status,
    /// Its part of [`Logs::output`].
    pub output: Range<usize>,
}

/// Which patch did not apply, with the tool's error message.
#[derive(Clone, Serialize, Deserialize)]
pub enum Rejection {
    Candidate(String),
    TestPatch(String),
    /// An image's own script applies both patches with one command.
    ByImageScript(String),
}

impl Rejection {
    pub fn error_message(&self) -> &str {
        let (Self::Candidate(failure) | Self::TestPatch(failure) | Self::ByImageScript(failure)) = self;
        failure
    }
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Progress {
    pub rejection: Option<Rejection>,
    pub applied_by: Option<ApplyMethod>,
    pub binary_files: Vec<String>,
    /// Whether one of our own commands could not start a program, or crashed.
    pub lacked_a_tool: bool,
    /// The first build command that failed.
    pub failed_build: Option<Step>,
    /// Set where the script does not mark its tests, so that `failed_build` may have been a test command.
    pub failed_build_may_be_a_test: bool,
    pub test: Option<Step>,
    /// Whether a script ended inside its test step.
    pub test_cut_short: bool,
    /// Whether the script's start marker was reported more often than the script holds it.
    pub has_forged_markers: bool,
    /// Whether some tests were run by themselves, ahead of the whole suite.
    pub ran_tests_first: bool,
    /// The deciding test at whose failure `--fail-fast` ended the test step.
    pub stopped_at: Option<String>,
    /// Whether the recipe's command for finer results was begun.
    pub asked_for_cases: bool,
    /// The wall time of `apply`, `build` and `test`, and their `total`.
    pub times: BTreeMap<String, Duration>,
}

impl Progress {
    pub fn add_time(&mut self, step: &str, time: Duration) {
        *self.times.entry(step.to_owned()).or_default() += time;
    }
}

/// Raw bytes, as the sandbox wrote them.
#[derive(Clone, Default)]
pub struct Logs {
    /// What our own commands printed, such as those that apply the patches, and any early run of tests that passed.
    pub internal_output: Vec<u8>,
    /// What the build and the tests printed.
    pub output: Vec<u8>,
    /// What the recipe's command for finer results printed.
    pub cases: Vec<u8>,
    /// What the failed tests printed into their harness's files. It is for people, and is never parsed.
    pub failed_tests: Vec<u8>,
}

/// Returns the line that says why a patch did not apply.
pub fn error_line(output: &[u8], status: Status) -> String {
    // Verbose git quotes the context that it looked for before it names the hunk.
    let start = memchr::memmem::find(output, b"error: patch failed").unwrap_or(0);
    testlog::first_error(&output[start..]).unwrap_or_else(|| format!("exit status {}", status.code()))
}
