//! A verdict, as results report it. Scripts are written against its keys: add to them, and change none.
//!
//! docs/reference/results.md describes each key.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use crate::base::text::one_line;
use crate::base::units::rounded;
use crate::benchmark::{CandidateReport, Conclusion, Dialect, Instance, Lists, Outcome};
use crate::environment::SpeedOptions;
use crate::recipe::Compilers;
use crate::sandbox::{Isolation, Limit, Peak};
use crate::testlog::TestStatus;

const MAX_REASON_LENGTH: usize = 400;
/// The reason for an `infra_error` includes advice on what to do, so it may be longer.
const MAX_FAULT_LENGTH: usize = 2000;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Flag {
    AuditMismatch,
    ContradictoryResults,
    EditsTestRunner,
    Flaky,
    FuzzyApply,
    /// Journals of 0.1.0 call this `rerun_alone`.
    #[serde(alias = "rerun_alone")]
    Rerun,
    TampersWithTests,
    Unwatched,
}

/// What is to blame for an `infra_error`.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Fault {
    /// The test patch does not apply to the base commit.
    TestPatch,
    /// The instance's own fix does not resolve it here.
    Reference,
    Other,
}

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct Reused {
    /// Whether the evidence came from the store, so that nothing ran.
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

/// A test step that ran to its end. `start` and `end` are offsets in the log.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct TestStep {
    pub start: usize,
    pub end: usize,
    pub exit_status: i32,
}

/// One grading of a candidate under `--retries`.
#[derive(Clone, Serialize, Deserialize)]
pub struct Attempt {
    pub outcome: Outcome,
    reason: String,
    pub failed: Vec<String>,
    seconds: f64,
}

impl Attempt {
    pub fn of(verdict: &Verdict) -> Self {
        Self {
            outcome: verdict.outcome,
            reason: verdict.reason.clone(),
            failed: verdict.failed_tests().cloned().collect(),
            seconds: verdict.seconds.get("total").copied().unwrap_or_default(),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Count {
    pub passed: usize,
    pub total: usize,
}

/// How many tests of each list did what the list asks.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Counts {
    pub fail_to_pass: Count,
    pub pass_to_pass: Count,
}

impl Counts {
    pub fn of(instance: &Instance, tests: &BTreeMap<String, TestStatus>) -> Self {
        let lists = Lists::of(instance, tests);
        let mut counts = Self::none_passed(instance);
        counts.fail_to_pass.passed = counts.fail_to_pass.total - lists.fail_to_pass.failure.len();
        counts.pass_to_pass.passed = counts.pass_to_pass.total - lists.pass_to_pass.failure.len();
        counts
    }

    pub fn none_passed(instance: &Instance) -> Self {
        let count = |list: &[String]| Count {
            passed: 0,
            total: list.len(),
        };
        Self {
            fail_to_pass: count(&instance.expected.fail_to_pass),
            pass_to_pass: count(&instance.expected.pass_to_pass),
        }
    }
}

/// The part of a result that does not depend on who asked for it.
#[derive(Clone, Serialize, Deserialize)]
pub struct Verdict {
    pub outcome: Outcome,
    pub resolved: Option<bool>,
    /// What the benchmark's own rules decide.
    pub benchmark_resolved: Option<bool>,
    pub reason: String,
    pub fault: Option<Fault>,
    /// Why the strict rules do not believe the tests.
    pub tampering: Option<String>,
    pub counts: Option<Counts>,
    pub tests: BTreeMap<String, TestStatus>,
    /// How many reports of unlisted tests were too many to keep.
    #[serde(default)]
    pub omitted_tests: u64,
    /// Finer results, where the recipe can tell them.
    #[serde(default)]
    pub cases: BTreeMap<String, TestStatus>,
    pub flags: Vec<Flag>,
    pub seconds: BTreeMap<String, f64>,
    pub reused: Reused,
    #[serde(default, rename = "trades")]
    pub speed: SpeedOptions,
    pub audit: Option<Audit>,
    /// The limit that ended the job.
    pub limit: Option<Limit>,
    pub peak: Option<Peak>,
    /// It is `None` where no sandbox was needed.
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
    /// Returns a verdict in which none of the listed tests has run.
    pub fn without_tests(instance: &Instance, outcome: Outcome, reason: &str) -> Self {
        let not_run = |name: &str| (name.to_owned(), TestStatus::NotRun);
        let mut verdict = Self {
            outcome,
            resolved: None,
            benchmark_resolved: None,
            reason: String::new(),
            fault: None,
            tampering: None,
            counts: Some(Counts::none_passed(instance)),
            tests: instance.expected.listed().map(not_run).collect(),
            omitted_tests: 0,
            cases: BTreeMap::new(),
            flags: Vec::new(),
            seconds: BTreeMap::new(),
            reused: Reused::default(),
            speed: SpeedOptions::default(),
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
        };
        verdict.set_outcome(outcome, reason);
        verdict.benchmark_resolved = verdict.resolved;
        verdict
    }

    /// Leaves `benchmark_resolved` as it is.
    pub fn set_outcome(&mut self, outcome: Outcome, reason: &str) {
        self.outcome = outcome;
        self.resolved = Some(outcome == Outcome::Resolved);
        self.reason = one_line(reason, MAX_REASON_LENGTH);
    }

    /// Turns this into an `infra_error`, which no rules decide.
    pub fn set_fault(&mut self, fault: Fault, reason: &str) {
        self.outcome = Outcome::InfraError;
        self.resolved = None;
        self.benchmark_resolved = None;
        self.fault = Some(fault);
        self.reason = one_line(reason, MAX_FAULT_LENGTH);
    }

    pub fn is_resolved(&self) -> bool {
        self.outcome == Outcome::Resolved
    }

    /// Returns the benchmark's decision. A journal of 0.1.0 does not hold it, so there the outcome counts.
    pub fn is_resolved_by_benchmark(&self) -> bool {
        self.benchmark_resolved.unwrap_or(self.is_resolved())
    }

    /// Returns how many FAIL_TO_PASS tests passed. Where a row lists none, its other tests are the ones that failed.
    pub fn newly_passed(&self) -> usize {
        match self.counts {
            Some(counts) if counts.fail_to_pass.total == 0 => counts.pass_to_pass.passed,
            Some(counts) => counts.fail_to_pass.passed,
            None => 0,
        }
    }

    pub fn failed_tests(&self) -> impl Iterator<Item = &String> {
        let failed = self.tests.iter().filter(|(_, status)| **status == TestStatus::Failed);
        failed.map(|(name, _)| name)
    }

    pub fn set_flag(&mut self, flag: Flag, is_raised: bool) {
        self.flags.retain(|&other| other != flag);
        if is_raised {
            self.flags.push(flag);
            self.flags.sort();
        }
    }

    /// Merges the attempts, times and audit of `earlier` into this retry. `earlier.attempts` must include `earlier` itself.
    pub fn merge_earlier_attempts(&mut self, earlier: Self) {
        let attempt = Attempt::of(self);
        self.attempts = earlier.attempts;
        self.attempts.push(attempt);
        let differs = |pair: &[Attempt]| pair[0].outcome != pair[1].outcome || pair[0].failed != pair[1].failed;
        self.set_flag(Flag::Flaky, self.attempts.windows(2).any(differs));
        self.set_flag(Flag::AuditMismatch, earlier.audit == Some(Audit::Differs));
        self.audit = earlier.audit;
        for (step, seconds) in earlier.seconds {
            let total = self.seconds.entry(step).or_default();
            *total = rounded(*total + seconds);
        }
    }

    /// Returns what a benchmark writes its report of this candidate from.
    pub fn for_report(&self) -> CandidateReport<'_> {
        CandidateReport {
            conclusion: Conclusion {
                outcome: self.outcome,
                reason: &self.reason,
                has_no_patch: false,
                has_contradiction: !self.contradicted.is_empty(),
            },
            tests: &self.tests,
            exit_status: self.test_step.map(|step| step.exit_status),
        }
    }

    /// Says how this differs from the same job's verdict from scratch, if it does.
    pub fn difference_from(&self, cold: &Self) -> Option<String> {
        if self.outcome != cold.outcome {
            return Some(format!(
                "it is {} with reuse and {} from scratch",
                self.outcome, cold.outcome
            ));
        }
        // How far the tests get before they are stopped is a race.
        if self.limit.is_some() || (self.speed.fail_fast && !self.is_resolved()) {
            return None;
        }
        let mut names = self.tests.keys().chain(cold.tests.keys());
        let name = names.find(|name| self.tests.get(*name) != cold.tests.get(*name))?;
        let warm_status = serde_json::json!(self.tests.get(name));
        let cold_status = serde_json::json!(cold.tests.get(name));
        Some(format!(
            "`{}` is {warm_status} with reuse and {cold_status} from scratch",
            one_line(name, 200)
        ))
    }
}
