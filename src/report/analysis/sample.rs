//! One candidate, as much of it as an analysis holds in memory, and the way back to its files.

use std::io;
use std::path::{Path, PathBuf};

use serde::Serialize;

use crate::base::digest::Digest;
use crate::base::text::one_line;
use crate::grade::{Flag, Outcome, Record};
use crate::report::SavedLogs;
use crate::report::files::Key;
use crate::report::localise::{Localised, Size};
use crate::testlog::TestStatus;

const MOST_FAILURES_NAMED: usize = 30;

/// Where a candidate's files are.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub enum Origin {
    Journal {
        run_directory: PathBuf,
        writer: String,
    },
    /// Another harness's.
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

#[derive(Clone, Copy)]
pub enum Kept {
    Patch,
    SetUp,
    Output,
}

impl Kept {
    /// Ours and SWE-bench's, then Multi-SWE-bench's.
    pub fn names(self) -> &'static [&'static str] {
        match self {
            Self::Patch => &["patch.diff", "fix.patch"],
            Self::SetUp => &["run_instance.log"],
            Self::Output => &["test_output.txt", "fix-patch-run.log"],
        }
    }

    pub fn in_folder(self, folder: &Path) -> io::Result<Option<Vec<u8>>> {
        self.names()
            .iter()
            .map(|name| folder.join(name))
            .find(|it| it.exists())
            .map(fs_err::read)
            .transpose()
    }
}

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
    /// Like `compiled` and `resolved`, unknown after a fault of ours.
    pub applied: Option<bool>,
    pub compiled: Option<bool>,
    pub resolved: Option<bool>,
    /// Unknown if the patch was not kept.
    pub size: Option<Size>,
    pub functions: Vec<String>,
    /// The first of those that failed, then of those that were never reported.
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
    pub fn new(record: &Record, origin: Origin) -> Self {
        let verdict = &record.verdict;
        let is_ours = matches!(origin, Origin::Journal { .. });
        let has_results = || {
            verdict
                .tests
                .values()
                .any(|it| matches!(it, TestStatus::Passed | TestStatus::Failed))
        };
        let (applied, compiled) = match verdict.outcome {
            Outcome::InfraError => (None, None),
            Outcome::EmptyPatch | Outcome::PatchFailed => (Some(false), Some(false)),
            Outcome::BuildFailed => (Some(true), Some(false)),
            Outcome::Resolved => (Some(true), Some(true)),
            // Another harness's log does not say how the build ended.
            Outcome::TestsFailed => (Some(true), Some(is_ours || has_results())),
            _ if !is_ours => (Some(true), None),
            Outcome::Timeout | Outcome::OutOfMemory | Outcome::LimitExceeded => (
                Some(verdict.applied_by.is_some()),
                Some(verdict.seconds.contains_key("test")),
            ),
        };
        let with = |wanted| {
            verdict
                .tests
                .iter()
                .filter(move |(_, status)| **status == wanted)
                .map(|(name, _)| name)
        };
        let cases = verdict
            .cases
            .iter()
            .filter(|(name, it)| **it == TestStatus::Failed && !verdict.tests.contains_key(*name));
        let failed = with(TestStatus::Failed)
            .chain(cases.map(|(name, _)| name))
            .map(|name| (name, ""));
        let failed = Vec::from_iter(failed.chain(with(TestStatus::Missing).map(|name| (name, " (no result)"))));
        Self {
            instance_id: record.instance_id.clone(),
            model: record.model_name_or_path.clone(),
            index: record.index,
            id: record.id.clone(),
            outcome: verdict.outcome,
            reason: verdict.reason.clone(),
            flags: verdict.flags.clone(),
            localised: Localised::default(),
            applied,
            compiled,
            resolved: verdict.resolved,
            size: None,
            functions: Vec::new(),
            failed_tests: failed
                .iter()
                .take(MOST_FAILURES_NAMED)
                .map(|(name, mark)| one_line(name, 300) + mark)
                .collect(),
            failed_count: failed.len(),
            cost: record.cost,
            seconds: verdict.seconds.get("total").copied().unwrap_or_default(),
            origin,
            patch: record.digests.patch,
        }
    }

    /// `None` if it was not kept, or is damaged.
    pub fn read(&self, logs: &mut SavedLogs, kept: Kept) -> Option<Vec<u8>> {
        let key = Key {
            model: &self.model,
            instance_id: &self.instance_id,
            index: self.index,
            patch: self.patch,
        };
        match &self.origin {
            Origin::Journal { run_directory, writer } => logs.read(run_directory, writer, key, kept.names()[0]).ok()?,
            Origin::Folder(folder) => kept.in_folder(folder).ok()?,
        }
    }

    /// The caller's own name for it.
    pub fn label(&self) -> Option<String> {
        self.id
            .as_ref()
            .map(|id| id.as_str().map_or_else(|| id.to_string(), str::to_owned))
    }

    pub fn flag_names(&self) -> String {
        let name = |flag| serde_json::json!(flag).as_str().unwrap_or_default().to_owned();
        Vec::from_iter(self.flags.iter().map(name)).join(" ")
    }
}
