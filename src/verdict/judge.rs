//! Decides by the rules of the instance's benchmark, from how far the steps got and what they printed.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use super::evidence::Evidence;
use super::result::{Counts, Fault, Flag, TestStep, Verdict};
use crate::base::text::one_line;
use crate::benchmark::markers::HARNESS_WORDS;
use crate::benchmark::{Lists, Outcome};
use crate::environment::{Procedure, Rejection, Step};
use crate::sandbox::{Limit, Limits};
use crate::testlog::{self, Answer, Results, TestStatus};

#[derive(Clone, Copy)]
pub struct Judge<'a> {
    pub procedure: &'a Procedure<'a>,
    /// The limits of the run, for the reason of a verdict that names one.
    pub limits: &'a Limits,
}

/// What is known of a run besides its evidence.
#[derive(Default)]
pub(super) struct Overrides {
    /// Tests that count as failed, whatever the log says last.
    pub failed: BTreeSet<String>,
    /// Replaces the results of the recipe's command for cases, whose output a saved log does not hold.
    pub cases: Option<BTreeMap<String, TestStatus>>,
}

impl Judge<'_> {
    /// Returns the benchmark's own decision. It holds no figures of time or reuse.
    pub fn by_benchmark(&self, evidence: &Evidence) -> Verdict {
        self.with_overrides(evidence, Overrides::default())
    }

    pub(super) fn with_overrides(&self, evidence: &Evidence, overrides: Overrides) -> Verdict {
        let instance = self.procedure.instance;
        let progress = &evidence.progress;
        let cases = self.parse_cases(evidence, overrides.cases);
        let mut results = self.parse_tests(evidence);
        if instance.expected.is_by_case {
            for (name, &status) in &cases {
                results.tests.entry(name.clone()).or_insert(status);
            }
        }
        for name in overrides.failed {
            results.tests.insert(name, TestStatus::Failed);
        }
        if let Some(name) = &progress.stopped_at {
            results.tests.insert(name.clone(), TestStatus::Failed);
        }

        let (outcome, reason) = self.outcome(evidence, &results);
        let mut verdict = Verdict::without_tests(instance, outcome, &reason);
        if let Some((file, others)) = progress.binary_files.split_first() {
            let file = one_line(file, 160);
            verdict.reason += &format!("; the patch holds the binary file `{file}`{}", and_more(others.len()));
        }
        // A test that a limit or `--fail-fast` cut off has not gone missing.
        let was_stopped = evidence.exceeded_limit.is_some() || progress.stopped_at.is_some();
        if let Some(step) = &progress.test
            && !was_stopped
        {
            verdict
                .tests
                .values_mut()
                .for_each(|status| *status = TestStatus::Missing);
            if !progress.test_cut_short && !progress.has_forged_markers {
                verdict.test_step = Some(TestStep {
                    start: step.output.start,
                    end: step.output.end,
                    exit_status: step.status.code(),
                });
            }
        }
        let is_contradictory =
            !results.contradicted.is_empty() || progress.has_forged_markers || poses_as_harness(evidence);
        verdict.set_flag(Flag::ContradictoryResults, is_contradictory);
        verdict.set_flag(
            Flag::FuzzyApply,
            progress.applied_by.is_some_and(|method| method.is_fuzzy()),
        );
        verdict.set_flag(Flag::Unwatched, evidence.ran_unwatched);
        verdict.tests.extend(results.tests);
        verdict.counts = Some(Counts::of(instance, &verdict.tests));
        verdict.omitted_tests = results.omitted;
        verdict.contradicted = results.contradicted;
        verdict.cases = cases;
        verdict.applied_by = progress.applied_by.map(|method| method.name().to_owned());
        verdict.binary_files = progress.binary_files.clone();
        verdict.limit = evidence.exceeded_limit;
        verdict.peak = evidence.peak;
        verdict.isolation = evidence.isolation.clone();
        // A limit or a rejected patch decides without the log.
        if let Some(Answer::Crash(why)) = &evidence.answer
            && evidence.exceeded_limit.is_none()
            && progress.rejection.is_none()
        {
            verdict.set_fault(Fault::Other, &format!("the parser crashed: {why}"));
        }
        verdict
    }

    fn parse_cases(
        &self,
        evidence: &Evidence,
        known: Option<BTreeMap<String, TestStatus>>,
    ) -> BTreeMap<String, TestStatus> {
        let Some(cases) = &self.procedure.cases else {
            return known.unwrap_or_default();
        };
        let output = if cases.command.is_some() {
            if let Some(known) = known {
                return known;
            }
            &evidence.logs.cases
        } else if evidence.exceeded_limit.is_none() {
            evidence.test_output()
        } else {
            return BTreeMap::new();
        };
        if cases.command.is_some() && !evidence.progress.asked_for_cases {
            return BTreeMap::new();
        }
        let deciding: HashSet<&str> = self.procedure.instance.expected.deciding().collect();
        cases
            .parser
            .parse_keeping(output, &|name| deciding.contains(name))
            .tests
    }

    fn parse_tests(&self, evidence: &Evidence) -> Results {
        let Some(step) = &evidence.progress.test else {
            return Results::default();
        };
        let Procedure {
            instance,
            parser,
            suite,
            ..
        } = self.procedure;
        let output = evidence.test_output();
        let deciding: HashSet<&str> = instance.expected.deciding().collect();
        let is_deciding = |name: &str| deciding.contains(name);
        let mut results = match &evidence.answer {
            Some(Answer::Tests(tests)) => parser.read_answer(tests, &is_deciding),
            Some(Answer::Crash(_)) => Results::default(),
            None => parser.parse_keeping(output, step.status.success(), suite, &is_deciding),
        };
        let listed: HashSet<&str> = instance.expected.listed().collect();
        parser.recover(
            output,
            |name| instance.expected.is_open || listed.contains(name),
            &mut results,
        );
        if instance.rules().refuses_contradictions {
            results.fail_contradicted();
        }
        results
    }

    fn outcome(&self, evidence: &Evidence, results: &Results) -> (Outcome, String) {
        if let Some(limit) = evidence.exceeded_limit {
            let outcome = match limit {
                Limit::Timeout => Outcome::Timeout,
                Limit::Memory => Outcome::OutOfMemory,
                Limit::Pids | Limit::Disk | Limit::Output => Outcome::LimitExceeded,
            };
            return (outcome, format!("the job {}", limit.describe(self.limits)));
        }
        if let Some(rejection) = &evidence.progress.rejection {
            let what = match rejection {
                Rejection::Candidate(_) => "the patch does not apply",
                Rejection::TestPatch(_) => "after this patch, the test patch no longer applies",
                Rejection::ByImageScript(_) => "the image's script does not apply the patch",
            };
            return (Outcome::PatchFailed, format!("{what}: {}", rejection.error_message()));
        }
        let Some(why_unresolved) = self.why_unresolved(evidence, results) else {
            let reason = match self.procedure.instance.expected.listed().count() {
                0 => "no test failed".to_owned(),
                count => format!("all {count} deciding tests are as required"),
            };
            return (Outcome::Resolved, reason);
        };
        match failed_build(evidence, &results.tests) {
            Some(step) => (Outcome::BuildFailed, describe_failure(evidence, step)),
            None => (Outcome::TestsFailed, why_unresolved),
        }
    }

    /// Says why the tests do not resolve the instance, if they do not.
    fn why_unresolved(&self, evidence: &Evidence, results: &Results) -> Option<String> {
        let progress = &evidence.progress;
        if let Some(name) = &progress.stopped_at {
            return Some(format!("`{name}` failed, and --fail-fast stopped the rest"));
        }
        let status = match &progress.test {
            Some(step) if !progress.test_cut_short => step.status.code(),
            _ => return Some("the script ended before its tests did".into()),
        };
        if progress.has_forged_markers {
            return Some("code under test announced a test step of its own".into());
        }
        let tests = &results.tests;
        if tests.is_empty() {
            let why = explain(evidence.test_output()).unwrap_or_default();
            return Some(format!(
                "no test reported a result, and the test step exited with {status}: {why}"
            ));
        }
        if let Some(why) = self.unmet_test(results) {
            return Some(why);
        }

        let instance = self.procedure.instance;
        if instance.expected.is_open {
            // With no lists, any failure counts.
            return match tests.iter().find(|(_, status)| **status == TestStatus::Failed) {
                Some((name, _)) => Some(format!("`{name}` failed")),
                None if status != 0 => Some(format!("the test step exited with {status}")),
                None => None,
            };
        }
        let rules = instance.rules();
        if rules.refuses_exit(status, tests) {
            return Some(format!(
                "the test step exited with {status} although no test reported a failure"
            ));
        }
        if rules.refuses_unlisted_passes
            && let Some(name) = self.unlisted_pass(tests)
        {
            return Some(format!(
                "`{name}` passed, and the benchmark allows no pass that it does not list"
            ));
        }
        let newly_passes = |(name, status): (&String, &TestStatus)| {
            *status == TestStatus::Passed && !instance.expected.passed_unfixed.contains(name)
        };
        if rules.needs_a_new_pass && !tests.iter().any(newly_passes) {
            return Some("no test passes that did not pass without the patch".into());
        }
        match results.contradicted.first() {
            Some(name) if rules.refuses_contradictions => Some(format!("`{name}` both passed and failed")),
            _ => None,
        }
    }

    fn unlisted_pass<'t>(&self, tests: &'t BTreeMap<String, TestStatus>) -> Option<&'t str> {
        let listed: HashSet<&str> = self.procedure.instance.expected.listed().collect();
        let passes = tests.iter().filter(|(_, status)| **status == TestStatus::Passed);
        passes
            .map(|(name, _)| name.as_str())
            .find(|name| !listed.contains(name))
    }

    /// Describes a deciding test that did not do what the instance asks of it, if there is one.
    fn unmet_test(&self, results: &Results) -> Option<String> {
        let instance = self.procedure.instance;
        let has_failed = |name: &&str| results.tests.get(*name) == Some(&TestStatus::Failed);
        let lists = Lists::of(instance, &results.tests);
        let mut unmet = [lists.fail_to_pass.failure, lists.pass_to_pass.failure].concat();
        unmet.extend(instance.expected.deciding().filter(has_failed));
        let mut seen = HashSet::new();
        unmet.retain(|name| seen.insert(*name));

        // A failure often explains why other tests are missing, so it is named first.
        let name = unmet.iter().copied().find(has_failed).or(unmet.first().copied())?;
        let what = match results.tests.get(name) {
            Some(TestStatus::Failed) if results.contradicted.contains(name) => "both passed and failed",
            Some(TestStatus::Failed) => "failed",
            Some(TestStatus::Skipped) => "was skipped",
            _ => "reported no result",
        };
        Some(match unmet.len() - 1 {
            0 => format!("`{name}` {what}"),
            more => format!("`{name}` {what}, and {more} more did not pass"),
        })
    }
}

/// Returns the build command that failed, if one did.
pub(super) fn failed_build<'e>(evidence: &'e Evidence, tests: &BTreeMap<String, TestStatus>) -> Option<&'e Step> {
    let progress = &evidence.progress;
    let has_tested = progress.stopped_at.is_some() || tests.values().any(|status| *status == TestStatus::Passed);
    if progress.failed_build_may_be_a_test && has_tested {
        return None;
    }
    progress.failed_build.as_ref()
}

pub(super) fn describe_failure(evidence: &Evidence, step: &Step) -> String {
    let why = explain(&evidence.logs.output[step.output.clone()]);
    let why = why.unwrap_or_else(|| format!("exit status {}", step.status.code()));
    format!("`{}` failed: {why}", one_line(&step.command, 60))
}

/// Returns the line of `output` that best explains a failure.
fn explain(output: &[u8]) -> Option<String> {
    // `set -x` prints each command before it runs, which explains nothing.
    let untraced: Vec<&[u8]> = output
        .split_inclusive(|&byte| byte == b'\n')
        .filter(|line| !line.starts_with(b"+ ") && !line.starts_with(b"++"))
        .collect();
    testlog::first_error(&untraced.concat())
}

/// Tells whether the tests print a marker of the harness's, or report a kill that no limit explains.
fn poses_as_harness(evidence: &Evidence) -> bool {
    let says = |words: &str| memchr::memmem::find(evidence.test_output(), words.as_bytes()).is_some();
    let prints_a_marker = says(">>>>> ") && HARNESS_WORDS.into_iter().any(says);
    prints_a_marker || (evidence.exceeded_limit.is_none() && says("\nKilled\n"))
}

pub(super) fn and_more(count: usize) -> String {
    match count {
        0 => String::new(),
        _ => format!(" and {count} more"),
    }
}
