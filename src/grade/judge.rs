//! From how far the steps got, and what they printed, to a verdict by the rules of the instance's benchmark.

use std::collections::{BTreeMap, HashSet};

use super::job::Progress;
use super::record::{Flag, Outcome, TestStep, Verdict};
use super::{Lists, Plan};
use crate::base::text::one_line;
use crate::dataset::Dialect;
use crate::sandbox::Limit;
use crate::testlog::{self, Results, TestStatus};

/// What the benchmarks' graders take for their own words, wherever in a log they stand.
const HARNESS_WORDS: [&str; 5] = [
    ">>>>> Test Exit Code",
    ">>>>> Tests Errored",
    ">>>>> Tests Timed Out",
    ">>>>> Patch Apply Failed",
    ">>>>> Reset Failed",
];

pub struct Case<'a> {
    pub plan: &'a Plan<'a>,
    pub progress: &'a Progress,
    pub output: &'a [u8],
    pub breach: Option<Limit>,
}

impl Case<'_> {
    /// Without the figures of the run.
    pub fn verdict(&self) -> Verdict {
        let (progress, cases, mut results) = (self.progress, self.cases(), self.parse());
        for (name, &status) in cases.iter().filter(|_| self.plan.instance.expected.is_by_case) {
            results.tests.entry(name.clone()).or_insert(status);
        }
        let (outcome, reason) = self.judge(&results);
        let mut verdict = Verdict::without_tests(self.plan.instance, outcome, &reason);
        verdict.reason += &self.remarks();
        // A test that a limit cut off has not gone missing.
        let ran = progress
            .test
            .as_ref()
            .filter(|_| self.breach.is_none() && progress.stopped_at.is_none());
        if ran.is_some() {
            verdict
                .tests
                .values_mut()
                .for_each(|status| *status = TestStatus::Missing);
        }
        verdict.test_step = ran
            .filter(|_| !progress.test_cut_short && !progress.has_forged_markers)
            .map(|step| TestStep {
                start: step.output.start,
                end: step.output.end,
                exit_status: step.status.code(),
            });
        let is_contradictory =
            !results.contradicted.is_empty() || progress.has_forged_markers || self.poses_as_harness();
        verdict.raise(Flag::ContradictoryResults, is_contradictory);
        verdict.raise(Flag::EditsTestRunner, progress.edited_runner.is_some());
        (verdict.edited_runner, verdict.binary_files) = (progress.edited_runner.clone(), progress.binary_files.clone());
        verdict.contradicted = results.contradicted;
        verdict.tests.extend(results.tests);
        verdict.cases = cases;
        verdict
    }

    fn test_output(&self) -> &[u8] {
        self.progress
            .test
            .as_ref()
            .map_or(&[], |step| &self.output[step.output.clone()])
    }

    fn cases(&self) -> BTreeMap<String, TestStatus> {
        match &self.plan.cases {
            Some(cases) if cases.command.is_none() && self.breach.is_none() => cases.parser.parse(self.test_output()),
            _ => self.progress.cases.clone().unwrap_or_default(),
        }
    }

    fn parse(&self) -> Results {
        let (plan, Some(step)) = (self.plan, &self.progress.test) else {
            return Results::default();
        };
        let mut results = plan
            .parser
            .parse(self.test_output(), step.status.success(), &plan.suite);
        let expected = &plan.instance.expected;
        let listed: HashSet<&str> = expected
            .fail_to_pass
            .iter()
            .chain(&expected.pass_to_pass)
            .map(|it| &**it)
            .collect();
        plan.parser.recover(
            self.test_output(),
            |name| expected.is_open || listed.contains(name),
            &mut results,
        );
        // Otherwise the last result counts.
        if plan.is_strict || plan.instance.dialect == Dialect::MultiSweBench {
            results.tests.extend(
                results
                    .contradicted
                    .iter()
                    .map(|name| (name.clone(), TestStatus::Failed)),
            );
        }
        results
            .tests
            .extend(self.progress.stopped_at.clone().map(|name| (name, TestStatus::Failed)));
        results
    }

    /// Whether the tests print a marker of the harness's, or tell of a kill that the supervisor did not see.
    fn poses_as_harness(&self) -> bool {
        let says = |words: &str| memchr::memmem::find(self.test_output(), words.as_bytes()).is_some();
        (says(">>>>> ") && HARNESS_WORDS.into_iter().any(says)) || (self.breach.is_none() && says("\nKilled\n"))
    }

    fn remarks(&self) -> String {
        let runner = self
            .progress
            .edited_runner
            .iter()
            .map(|file| format!("edits the test runner in `{file}`"));
        let binaries = self
            .progress
            .binary_files
            .split_first()
            .map(|(file, others)| match others.len() {
                0 => format!("holds the binary file `{file}`"),
                more => format!("holds the binary file `{file}` and {more} more"),
            });
        runner
            .chain(binaries)
            .map(|remark| format!("; the patch {}", one_line(&remark, 160)))
            .collect()
    }

    fn judge(&self, results: &Results) -> (Outcome, String) {
        if let Some(limit) = self.breach {
            let outcome = match limit {
                Limit::Timeout => Outcome::Timeout,
                Limit::Memory => Outcome::OutOfMemory,
                Limit::Pids | Limit::Disk | Limit::Output => Outcome::LimitExceeded,
            };
            return (outcome, format!("the job {}", limit.describe(&self.plan.limits)));
        }
        if let Some(why) = &self.progress.rejection {
            return (Outcome::PatchFailed, why.clone());
        }
        match (self.objection(results), &self.progress.failed_build) {
            (None, _) if self.plan.is_strict && self.progress.edited_runner.is_some() => (
                Outcome::TestsFailed,
                "the tests pass, and --strict does not believe them".into(),
            ),
            (None, _) => {
                let expected = &self.plan.instance.expected;
                let count = expected.fail_to_pass.len() + expected.pass_to_pass.len();
                (Outcome::Resolved, format!("all {count} deciding tests are as required"))
            }
            (Some(_), Some(step)) => {
                let why = testlog::first_error(&self.output[step.output.clone()]);
                let why = why.unwrap_or_else(|| format!("exit status {}", step.status.code()));
                (
                    Outcome::BuildFailed,
                    format!("`{}` failed: {why}", one_line(&step.command, 60)),
                )
            }
            (Some(why), None) => (Outcome::TestsFailed, why),
        }
    }

    /// Why the tests do not resolve the instance, if they do not.
    fn objection(&self, results: &Results) -> Option<String> {
        let (progress, instance, tests) = (self.progress, self.plan.instance, &results.tests);
        if let Some(name) = &progress.stopped_at {
            return Some(format!("`{name}` failed, and --fail-fast stopped the rest"));
        }
        let Some(step) = progress.test.as_ref().filter(|_| !progress.test_cut_short) else {
            return Some("the script ended before its tests did".into());
        };
        let status = step.status.code();
        if progress.has_forged_markers {
            return Some("code under test announced a test step of its own".into());
        }
        if tests.is_empty() {
            let why = testlog::first_error(self.test_output()).unwrap_or_default();
            return Some(format!(
                "no test reported a result, and the test step exited with {status}: {why}"
            ));
        }
        if let Some(why) = self.unmet_test(results) {
            return Some(why);
        }
        // An objection also has a job that was disturbed run again.
        if instance.expected.is_open {
            let failed = tests.iter().find(|(_, status)| **status == TestStatus::Failed);
            let failed = failed.map(|(name, _)| format!("`{name}` failed"));
            return failed.or_else(|| (status != 0).then(|| format!("the test step exited with {status}")));
        }
        let newly_passes = |(name, status): (&String, &TestStatus)| {
            *status == TestStatus::Passed && !instance.expected.passed_unfixed.contains(name)
        };
        match instance.dialect {
            Dialect::SweBench5 if status != 0 && !tests.values().any(|status| *status == TestStatus::Failed) => Some(
                format!("the test step exited with {status} although no test reported a failure"),
            ),
            Dialect::MultiSweBench if !tests.iter().any(newly_passes) => {
                Some("no test passes that did not pass without the patch".into())
            }
            // This benchmark refuses such a log, whichever test it is.
            Dialect::MultiSweBench => results
                .contradicted
                .first()
                .map(|name| format!("`{name}` both passed and failed")),
            _ => None,
        }
    }

    fn unmet_test(
        &self,
        Results {
            tests, contradicted, ..
        }: &Results,
    ) -> Option<String> {
        let has_failed = |name: &str| tests.get(name) == Some(&TestStatus::Failed);
        let (lists, expected) = (Lists::of(self.plan.instance, tests), &self.plan.instance.expected);
        let regressed = expected
            .passed_unfixed
            .union(&expected.passed_at_base)
            .map(String::as_str);
        let mut seen = HashSet::new();
        let unmet: Vec<&str> = (lists.fail_to_pass.failure.into_iter().chain(lists.pass_to_pass.failure))
            .chain(regressed.filter(|name| has_failed(name)))
            .filter(|name| seen.insert(*name))
            .collect();
        // A failure often explains why others are missing.
        let name = *unmet.iter().find(|name| has_failed(name)).or(unmet.first())?;
        let what = match tests.get(name) {
            Some(TestStatus::Failed) if contradicted.contains(name) => "both passed and failed",
            Some(TestStatus::Failed) => "failed",
            Some(TestStatus::Skipped) => "was skipped",
            _ => "reported no result",
        };
        let others = if unmet.len() > 1 {
            format!(", and {} more did not pass", unmet.len() - 1)
        } else {
            String::new()
        };
        Some(format!("`{name}` {what}{others}"))
    }
}
