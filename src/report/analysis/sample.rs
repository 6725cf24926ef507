//! The part of one candidate's result that an analysis holds in memory, and where its saved files are.

use std::io;
use std::path::{Path, PathBuf};

use serde::Serialize;

use crate::base::digest::Digest;
use crate::base::text::one_line;
use crate::benchmark::Outcome;
use crate::grade::CandidateResult;
use crate::report::localise::{Localised, Size};
use crate::report::saved_logs::{Key, SavedLogs};
use crate::testlog::TestStatus;
use crate::verdict::{Flag, Verdict};

const MAX_FAILED_TESTS_NAMED: usize = 30;

/// Where a candidate's files are.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub enum Origin {
    /// proofbox graded it, and this writer of the run saved its files.
    Journal { run_directory: PathBuf, writer: String },
    /// Another harness graded it, and left its files in this folder.
    Folder(PathBuf),
}

impl Origin {
    pub fn journal(run_directory: &Path, writer: &str) -> Self {
        Self::Journal {
            run_directory: run_directory.to_owned(),
            writer: writer.to_owned(),
        }
    }
}

/// One of the files that a run saves for each candidate.
#[derive(Clone, Copy)]
pub enum SavedFile {
    Patch,
    SetupLog,
    TestOutput,
}

impl SavedFile {
    /// Returns the name that proofbox and SWE-bench give the file.
    pub fn name(self) -> &'static str {
        self.names()[0]
    }

    /// Returns SWE-bench's name for the file, and then Multi-SWE-bench's.
    fn names(self) -> &'static [&'static str] {
        match self {
            Self::Patch => &["patch.diff", "fix.patch"],
            Self::SetupLog => &["run_instance.log"],
            Self::TestOutput => &["test_output.txt", "fix-patch-run.log"],
        }
    }

    /// Reads the file from `folder`, if it is there under any of its names.
    pub fn in_folder(self, folder: &Path) -> io::Result<Option<Vec<u8>>> {
        let mut paths = self.names().iter().map(|name| folder.join(name));
        paths.find(|path| path.exists()).map(fs_err::read).transpose()
    }
}

/// One candidate in an analysis.
#[derive(Serialize)]
pub struct Sample {
    pub instance_id: String,
    #[serde(skip)]
    pub model: String,
    pub index: usize,
    pub id: Option<serde_json::Value>,
    pub outcome: Outcome,
    pub reason: String,
    pub flags: Vec<Flag>,
    pub localised: Localised,
    /// Like `compiled` and `resolved`, it is unknown for an `infra_error`.
    pub applied: Option<bool>,
    pub compiled: Option<bool>,
    pub resolved: Option<bool>,
    /// Whether the benchmark's own rules resolve it.
    pub benchmark_resolved: bool,
    /// It is unknown if the patch was not saved.
    pub size: Option<Size>,
    pub functions: Vec<String>,
    /// The first few tests that failed or gave no result.
    pub failed_tests: Vec<String>,
    pub failed_count: usize,
    pub cost: Option<f64>,
    pub seconds: f64,
    #[serde(skip)]
    pub origin: Origin,
    #[serde(skip)]
    pub patch: Digest,
}

impl Sample {
    pub fn new(result: &CandidateResult, origin: Origin) -> Self {
        let verdict = &result.verdict;
        let (failed_tests, failed_count) = failed_tests(verdict);
        Self {
            instance_id: result.instance_id.clone(),
            model: result.model_name_or_path.clone(),
            index: result.index,
            id: result.id.clone(),
            outcome: verdict.outcome,
            reason: verdict.reason.clone(),
            flags: verdict.flags.clone(),
            localised: Localised::default(),
            applied: was_applied(verdict, &origin),
            compiled: was_compiled(verdict, &origin),
            resolved: verdict.resolved,
            benchmark_resolved: verdict.is_resolved_by_benchmark(),
            size: None,
            functions: Vec::new(),
            failed_tests,
            failed_count,
            cost: result.cost,
            seconds: verdict.seconds.get("total").copied().unwrap_or_default(),
            origin,
            patch: result.digests.patch,
        }
    }

    /// Returns false for an `infra_error`, which says nothing about the patch.
    pub fn has_verdict(&self) -> bool {
        self.resolved.is_some()
    }

    /// Reads one of the candidate's files. Returns `None` if it was not saved, or is damaged.
    pub fn read(&self, logs: &mut SavedLogs, file: SavedFile) -> Option<Vec<u8>> {
        let key = Key {
            model: &self.model,
            instance_id: &self.instance_id,
            index: self.index,
            patch: self.patch,
        };
        match &self.origin {
            Origin::Journal { run_directory, writer } => logs.read(run_directory, writer, key, file.name()).ok()?,
            Origin::Folder(folder) => file.in_folder(folder).ok()?,
        }
    }

    /// Returns the `id` that the user gave the candidate, as text.
    pub fn label(&self) -> Option<String> {
        self.id.as_ref().map(crate::report::tally::label_of)
    }

    /// Returns the names of the flags, separated by spaces.
    pub fn flag_names(&self) -> String {
        let name = |flag| serde_json::json!(flag).as_str().unwrap_or_default().to_owned();
        Vec::from_iter(self.flags.iter().map(name)).join(" ")
    }
}

fn was_applied(verdict: &Verdict, origin: &Origin) -> Option<bool> {
    match verdict.outcome {
        Outcome::InfraError => None,
        Outcome::EmptyPatch | Outcome::PatchFailed => Some(false),
        Outcome::BuildFailed | Outcome::TestsFailed | Outcome::Resolved => Some(true),
        Outcome::Timeout | Outcome::OutOfMemory | Outcome::LimitExceeded => match origin {
            Origin::Journal { .. } => Some(verdict.applied_by.is_some()),
            Origin::Folder(_) => Some(true),
        },
    }
}

fn was_compiled(verdict: &Verdict, origin: &Origin) -> Option<bool> {
    // Another harness's log does not say how the build ended.
    let is_build_known = matches!(origin, Origin::Journal { .. });
    let has_run = |status: &TestStatus| matches!(status, TestStatus::Passed | TestStatus::Failed);
    match verdict.outcome {
        Outcome::InfraError => None,
        Outcome::EmptyPatch | Outcome::PatchFailed | Outcome::BuildFailed => Some(false),
        Outcome::Resolved => Some(true),
        Outcome::TestsFailed => Some(is_build_known || verdict.tests.values().any(has_run)),
        _ if !is_build_known => None,
        Outcome::Timeout | Outcome::OutOfMemory | Outcome::LimitExceeded => Some(verdict.seconds.contains_key("test")),
    }
}

/// Returns the first few names of the failed tests, failed cases and missing tests, and how many there are in all.
fn failed_tests(verdict: &Verdict) -> (Vec<String>, usize) {
    let mut names = Vec::new();
    let mut count = 0;
    let mut add = |name: &str, remark: &str| {
        count += 1;
        if names.len() < MAX_FAILED_TESTS_NAMED {
            names.push(one_line(name, 300) + remark);
        }
    };
    for (name, status) in &verdict.tests {
        if *status == TestStatus::Failed {
            add(name, "");
        }
    }
    for (name, status) in &verdict.cases {
        if *status == TestStatus::Failed && !verdict.tests.contains_key(name) {
            add(name, "");
        }
    }
    for (name, status) in &verdict.tests {
        if *status == TestStatus::Missing {
            add(name, " (no result)");
        }
    }
    (names, count)
}
