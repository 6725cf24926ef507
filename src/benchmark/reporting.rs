//! What a benchmark's reports are written from.

use std::collections::BTreeMap;
use std::path::PathBuf;

use super::outcome::Outcome;
use crate::testlog::TestStatus;

/// One candidate's verdict, for its own report.
pub struct CandidateReport<'a> {
    pub conclusion: Conclusion<'a>,
    pub tests: &'a BTreeMap<String, TestStatus>,
    /// The test step's exit status, if it ran to its end.
    pub exit_status: Option<i32>,
}

/// As much of a verdict as a run's final report needs.
#[derive(Clone, Copy)]
pub struct Conclusion<'a> {
    pub outcome: Outcome,
    pub reason: &'a str,
    /// Whether the patch is null or has no text at all, not even white space.
    pub has_no_patch: bool,
    /// Whether some test was reported as both passed and failed.
    pub has_contradiction: bool,
}

/// Where a benchmark with a layout of its own keeps one instance's files. Every run also gets SWE-bench's layout.
pub struct OwnLayout {
    /// The instance's name in the benchmark's final report.
    pub id: String,
    /// The instance's folder, relative to the work directory.
    pub folder: PathBuf,
    pub patch_file: &'static str,
    pub log_file: &'static str,
}
