//! The result record, which scripts are written against: keys may be added, and never changed. See docs/results.md.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::{Plan, Trades};
use crate::base::digest::Digest;
use crate::base::text::one_line;
use crate::dataset::{Candidate, Dialect, Instance};
use crate::recipe::Compilers;
use crate::sandbox::{Isolation, Limit, Peak};
use crate::testlog::TestStatus;

const FORMAT: u32 = 1;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Outcome {
    Resolved,
    TestsFailed,
    BuildFailed,
    PatchFailed,
    EmptyPatch,
    Timeout,
    OutOfMemory,
    LimitExceeded,
    InfraError,
}

impl std::fmt::Display for Outcome {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.pad(serde_json::json!(self).as_str().unwrap_or_default())
    }
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Flag {
    AuditMismatch,
    ContradictoryResults,
    EditsTestRunner,
    Flaky,
    FuzzyApply,
    RerunAlone,
}

#[derive(Default, Serialize, Deserialize)]
pub struct Reused {
    /// The whole result comes from the store.
    pub result: bool,
    #[serde(default)]
    pub commands: u64,
    pub compiler_runs: u64,
}

/// What a second grading, from scratch, found.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Audit {
    Agrees,
    Differs,
}

/// A test step that ran to its end, as seen from outside.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct TestStep {
    /// Its bytes in the log.
    pub start: usize,
    pub end: usize,
    pub exit_status: i32,
}

/// One run of a candidate under `--retries`.
#[derive(Serialize, Deserialize)]
pub struct Attempt {
    pub outcome: Outcome,
    reason: String,
    pub failed: Vec<String>,
    seconds: f64,
}

impl Attempt {
    pub fn of(verdict: &Verdict) -> Self {
        let failed = verdict
            .tests
            .iter()
            .filter(|(_, status)| **status == TestStatus::Failed);
        Self {
            outcome: verdict.outcome,
            reason: verdict.reason.clone(),
            failed: failed.map(|(name, _)| name.clone()).collect(),
            seconds: verdict.seconds.get("total").copied().unwrap_or_default(),
        }
    }
}

#[derive(Serialize, Deserialize)]
pub struct Digests {
    pub rootfs: Option<Digest>,
    pub recipe: Option<Digest>,
    pub sources: Option<Digest>,
    pub patch: Digest,
}

/// The part of a record that does not depend on who asked.
#[derive(Serialize, Deserialize)]
pub struct Verdict {
    pub outcome: Outcome,
    pub resolved: Option<bool>,
    pub reason: String,
    pub tests: BTreeMap<String, TestStatus>,
    /// Finer results, where the recipe can tell them.
    #[serde(default)]
    pub cases: BTreeMap<String, TestStatus>,
    pub flags: Vec<Flag>,
    pub seconds: BTreeMap<String, f64>,
    pub reused: Reused,
    #[serde(default)]
    pub trades: Trades,
    pub audit: Option<Audit>,
    /// The limit that ended the job.
    pub limit: Option<Limit>,
    pub peak: Option<Peak>,
    /// `None` where no sandbox was needed.
    pub isolation: Option<Isolation>,
    pub dialect: Option<Dialect>,
    #[serde(default, rename = "strict")]
    pub is_strict: bool,
    #[serde(default)]
    pub compiler: Compilers,
    pub applied_by: Option<String>,
    /// The file that raised `edits_test_runner`.
    pub edited_runner: Option<String>,
    #[serde(default)]
    pub binary_files: Vec<String>,
    pub test_step: Option<TestStep>,
    /// Tests that were reported as both passed and failed.
    #[serde(default)]
    pub contradicted: BTreeSet<String>,
    #[serde(default)]
    pub attempts: Vec<Attempt>,
}

impl Verdict {
    pub fn without_tests(instance: &Instance, outcome: Outcome, reason: &str) -> Self {
        let listed = instance
            .expected
            .fail_to_pass
            .iter()
            .chain(&instance.expected.pass_to_pass);
        Self {
            outcome,
            resolved: (outcome != Outcome::InfraError).then_some(outcome == Outcome::Resolved),
            // Our own faults come with a cure, which can be long.
            reason: one_line(reason, if outcome == Outcome::InfraError { 2000 } else { 400 }),
            tests: listed.map(|name| (name.clone(), TestStatus::NotRun)).collect(),
            cases: BTreeMap::new(),
            flags: Vec::new(),
            seconds: BTreeMap::new(),
            reused: Reused::default(),
            trades: Trades::default(),
            audit: None,
            limit: None,
            peak: None,
            isolation: None,
            dialect: Some(instance.dialect),
            is_strict: false,
            compiler: Compilers::default(),
            applied_by: None,
            edited_runner: None,
            binary_files: Vec::new(),
            test_step: None,
            contradicted: BTreeSet::new(),
            attempts: Vec::new(),
        }
    }

    /// With the choices that it was reached under.
    pub fn under(self, plan: &Plan) -> Self {
        Self {
            trades: plan.trades,
            is_strict: plan.is_strict,
            compiler: plan.compiler.clone(),
            ..self
        }
    }

    pub fn raise(&mut self, flag: Flag, is_raised: bool) {
        self.flags.retain(|&other| other != flag);
        self.flags.extend(is_raised.then_some(flag));
        self.flags.sort();
    }

    /// How this differs from the same job's verdict from scratch, if it does.
    pub fn difference_from(&self, cold: &Self) -> Option<String> {
        if self.outcome != cold.outcome {
            return Some(format!(
                "it is {} with reuse and {} from scratch",
                self.outcome, cold.outcome
            ));
        }
        // How far the tests get before they are stopped is a race.
        let was_cut_off = self.limit.is_some() || (self.trades.fail_fast && self.outcome != Outcome::Resolved);
        let mut names = self.tests.keys().chain(cold.tests.keys()).filter(|_| !was_cut_off);
        let name = names.find(|name| self.tests.get(*name) != cold.tests.get(*name))?;
        let [warm, cold] = [self, cold].map(|verdict| serde_json::json!(verdict.tests.get(name)));
        Some(format!(
            "`{}` is {warm} with reuse and {cold} from scratch",
            one_line(name, 200)
        ))
    }
}

#[derive(Serialize, Deserialize)]
pub struct Record {
    format: u32,
    pub instance_id: String,
    pub model_name_or_path: String,
    pub index: usize,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub id: Option<serde_json::Value>,
    #[serde(flatten)]
    pub verdict: Verdict,
    pub digests: Digests,
    /// Of making the patch, in US dollars, as its prediction says.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cost: Option<f64>,
}

impl Record {
    pub fn new(instance: &Instance, candidate: &Candidate, verdict: Verdict, digests: Digests) -> Self {
        let (instance_id, model_name_or_path) = (instance.id.clone(), candidate.model.clone());
        Self {
            format: FORMAT,
            instance_id,
            model_name_or_path,
            index: candidate.index,
            id: candidate.id.clone(),
            verdict,
            digests,
            cost: candidate.cost,
        }
    }

    /// `None` for a torn line, or one of a later release.
    pub fn from_line(line: &[u8]) -> Option<Self> {
        serde_json::from_slice(line)
            .ok()
            .filter(|record: &Self| record.format == FORMAT)
    }

    pub fn to_line(&self) -> String {
        serde_json::to_string(self).expect("a record is plain data") + "\n"
    }
}

/// Raw bytes, as the sandbox wrote them.
#[derive(Default)]
pub struct Logs {
    /// Applying the patches.
    pub set_up: Vec<u8>,
    /// Building and testing.
    pub output: Vec<u8>,
    /// The `output` of each attempt before the last.
    pub earlier_attempts: Vec<Vec<u8>>,
}

pub struct Graded {
    pub record: Record,
    pub logs: Logs,
}

#[derive(Serialize, Deserialize)]
struct StoredHeader<V> {
    format: u32,
    verdict: V,
    set_up_length: usize,
}

/// One line of JSON, then the two logs.
pub fn to_stored(verdict: &Verdict, logs: &Logs) -> Vec<u8> {
    let header = StoredHeader {
        format: FORMAT,
        verdict,
        set_up_length: logs.set_up.len(),
    };
    [
        &serde_json::to_vec(&header).expect("a verdict is plain data")[..],
        b"\n",
        &logs.set_up,
        &logs.output,
    ]
    .concat()
}

pub fn from_stored(mut bytes: Vec<u8>) -> Option<(Verdict, Logs)> {
    let (header, logs) = bytes.split_at(memchr::memchr(b'\n', &bytes)? + 1);
    let header = serde_json::from_slice::<StoredHeader<Verdict>>(header)
        .ok()
        .filter(|header| header.format == FORMAT)?;
    let (set_up, output) = logs.split_at_checked(header.set_up_length)?;
    let (set_up, start) = (set_up.to_vec(), bytes.len() - output.len());
    // The output can be tens of megabytes, so it stays in the memory that it came in.
    bytes.drain(..start);
    Some((
        Verdict {
            audit: None,
            ..header.verdict
        },
        Logs {
            set_up,
            output: bytes,
            earlier_attempts: Vec::new(),
        },
    ))
}
