//! The part of one candidate's result that an analysis holds in memory, and where its saved files are.

use std::io;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use serde::Serialize;

use super::suspicion::{Suspicion, flag_name};
use super::test_names::{TestNames, list_unpassed};
use crate::base::digest::Digest;
use crate::base::units::rounded;
use crate::benchmark::Outcome;
use crate::grade::CandidateResult;
use crate::report::files::FAILED_TESTS_LOG;
use crate::report::layout::Layout;
use crate::report::localise::{Localised, Size};
use crate::report::saved_logs::{Key, SavedLogs};
use crate::testlog::TestStatus;
use crate::verdict::{Counts, Flag, Verdict};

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

    /// Returns the `--out` and the `--run-id` under which proofbox finds the candidate again.
    pub fn out_and_run_id(&self) -> Option<(&Path, &str)> {
        let Self::Journal { run_directory, .. } = self else {
            return None;
        };
        let depth = Path::new(Layout::RUNS).components().count() + 1;
        Some((
            run_directory.ancestors().nth(depth)?,
            run_directory.file_name()?.to_str()?,
        ))
    }
}

/// One of the files that a run saves for each candidate.
#[derive(Clone, Copy)]
pub enum SavedFile {
    Patch,
    SetupLog,
    TestOutput,
    /// What the failed tests printed, where their harness keeps that out of its own output.
    FailedTestsLog,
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
            Self::FailedTestsLog => &[FAILED_TESTS_LOG],
        }
    }

    /// Reads the file from `folder`, if it is there under any of its names.
    pub fn in_folder(self, folder: &Path) -> io::Result<Option<Vec<u8>>> {
        let mut paths = self.names().iter().map(|name| folder.join(name));
        paths.find(|path| path.exists()).map(fs_err::read).transpose()
    }
}

/// The CPU time of grading, in seconds. It leaves out preparing instances, and their reference runs.
#[derive(Default, Serialize)]
pub struct Cpu {
    pub spent: f64,
    /// What the replayed commands and the stored results had taken when they were first run.
    pub saved: f64,
}

impl Cpu {
    pub fn of<'s>(samples: impl IntoIterator<Item = &'s Sample>) -> Self {
        let mut cpu = Self::default();
        for sample in samples {
            cpu.spent = rounded(cpu.spent + sample.cpu.spent);
            cpu.saved = rounded(cpu.saved + sample.cpu.saved);
        }
        cpu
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
    pub cpu: Cpu,
    pub suspicions: Vec<Suspicion>,
    pub transcript: Option<String>,
    /// Every test and case that failed.
    #[serde(skip)]
    pub failures: Vec<Rc<str>>,
    #[serde(skip)]
    pub counts: Option<Counts>,
    /// Whether the evidence came from the store, so that nothing ran.
    #[serde(skip)]
    pub is_from_store: bool,
    #[serde(skip)]
    pub origin: Origin,
    #[serde(skip)]
    pub patch: Digest,
}

impl Sample {
    pub fn new(result: &CandidateResult, origin: Origin, test_names: &mut TestNames) -> Self {
        let verdict = &result.verdict;
        let failures = test_names.failures_in(verdict);
        let (failed_tests, failed_count) = list_unpassed(&failures, verdict);
        let seconds = |key: &str| verdict.seconds.get(key).copied().unwrap_or_default();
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
            seconds: seconds("total"),
            cpu: Cpu {
                spent: seconds("cpu"),
                saved: seconds("cpu_saved"),
            },
            suspicions: Suspicion::all_in(verdict),
            transcript: result.transcript.clone(),
            failures,
            counts: verdict.counts,
            is_from_store: verdict.reused.result,
            origin,
            patch: result.digests.patch,
        }
    }

    /// Records where the patch is, compared with the gold patch.
    pub(super) fn set_localised(&mut self, localised: Localised) {
        self.localised = localised;
        if self.resolved == Some(true) && localised.file == Some(false) {
            self.suspicions.push(Suspicion::misses_gold_files());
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

    pub fn suspicion_names(&self) -> Vec<&str> {
        self.suspicions.iter().map(|suspicion| &*suspicion.name).collect()
    }

    /// Returns the names of the flags, separated by spaces.
    pub fn flag_names(&self) -> String {
        Vec::from_iter(self.flags.iter().copied().map(flag_name)).join(" ")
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
