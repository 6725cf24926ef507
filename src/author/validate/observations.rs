//! What one row's runs showed, and the lists of tests or the rejection that follow from it.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::LazyLock;

use regex::bytes::Regex;

use super::edited_tests;
use super::phase::Phase;
use super::rejection::{Ground, Rejection};
use crate::base::text::one_line;
use crate::benchmark::{Outcome, Stage};
use crate::testlog::TestStatus::{self, Failed, Missing, Passed, Skipped};
use crate::verdict::Verdict;

/// One value for each phase, in the order of [`Phase::ALL`].
type ByPhase<T> = [T; 3];

#[derive(Default)]
pub struct Lists {
    pub fail_to_pass: Vec<String>,
    pub pass_to_pass: Vec<String>,
    pub fail_to_fail: Vec<String>,
    /// The status of every test but the flaky ones.
    pub stages: ByPhase<Stage>,
}

impl Lists {
    fn add_to_stages(&mut self, name: &str, statuses: ByPhase<TestStatus>) {
        for (stage, status) in self.stages.iter_mut().zip(statuses) {
            let tests = match status {
                Passed => &mut stage.passed_tests,
                Failed => &mut stage.failed_tests,
                Skipped => &mut stage.skipped_tests,
                _ => continue,
            };
            tests.insert(name.to_owned());
        }
    }
}

/// A test that passes without the fix, and not with it.
struct Regression<'a> {
    test: &'a str,
    /// What it does with the fix, as a verb phrase.
    symptom: &'static str,
}

const FAILS: &str = "fails";

/// How often one test gave each result in one phase.
#[derive(Clone, Copy, Default)]
struct Counts {
    passed: usize,
    failed: usize,
    skipped: usize,
}

impl Counts {
    /// Returns the test's status if it was the same in all of `runs` runs.
    fn constant_status(self, runs: usize) -> Option<TestStatus> {
        if self.passed + self.failed + self.skipped == 0 {
            Some(Missing)
        } else if self.passed == runs {
            Some(Passed)
        } else if self.failed == runs {
            Some(Failed)
        } else if self.skipped == runs {
            Some(Skipped)
        } else {
            None
        }
    }
}

#[derive(Default)]
pub struct Observations {
    runs: ByPhase<usize>,
    tests: BTreeMap<String, ByPhase<Counts>>,
    /// The tests that both passed and failed within one run with the fix.
    contradicted: BTreeSet<String>,
    rejection: Option<Rejection>,
    /// Whether the tests exited with an error that no failed test explains.
    crashes_with_the_fix: bool,
    /// Whether the build failed, or the test step printed an error of a compiler or a linker.
    fails_to_build: ByPhase<bool>,
}

impl Observations {
    pub fn rejected(rejection: Rejection) -> Self {
        Self {
            rejection: Some(rejection),
            ..Self::default()
        }
    }

    pub fn add(&mut self, phase: Phase, verdict: &Verdict) {
        self.runs[phase as usize] += 1;
        for (name, status) in &verdict.tests {
            let counts = &mut self.tests.entry(name.clone()).or_default()[phase as usize];
            counts.passed += usize::from(*status == Passed);
            counts.failed += usize::from(*status == Failed);
            counts.skipped += usize::from(*status == Skipped);
        }
        self.fails_to_build[phase as usize] |= verdict.outcome == Outcome::BuildFailed;
        if phase == Phase::Fix {
            let exits_with_error = verdict.test_step.is_some_and(|step| step.exit_status != 0);
            self.crashes_with_the_fix |= exits_with_error && verdict.failed_tests().next().is_none();
            self.contradicted.extend(verdict.contradicted.iter().cloned());
        }
        // The least rejection is kept, so that it does not depend on the order in which the runs end.
        let rejections = [self.rejection.take(), Rejection::of_run(phase, verdict)];
        self.rejection = rejections.into_iter().flatten().min();
    }

    /// Notes a failed build in a run's log. It is no `build_failed` where the test step compiles the tests.
    pub fn add_log(&mut self, phase: Phase, log: &[u8]) {
        static ERROR: LazyLock<Regex> =
            LazyLock::new(|| Regex::new(r":[0-9]+:[0-9]+: (?:fatal )?error: |: undefined reference to ").unwrap());
        self.fails_to_build[phase as usize] |= ERROR.is_match(log);
    }

    /// Returns whether the base builds, and the new tests do not without the fix.
    pub fn tests_need_the_fix_to_build(&self) -> bool {
        self.fails_to_build[Phase::Tests as usize] && !self.fails_to_build[Phase::Base as usize]
    }

    pub fn has_run(&self, phase: Phase) -> bool {
        self.runs[phase as usize] > 0
    }

    /// Returns whether one run by itself has ruled the row out.
    pub fn has_unusable_run(&self) -> bool {
        self.rejection.is_some()
    }

    /// Returns whether some test passed in some runs of `phase` and not in others.
    fn has_occasional_pass(&self, phase: Phase) -> bool {
        let occasional = 1..self.runs[phase as usize];
        let mut counts = self.tests.values().map(|by_phase| by_phase[phase as usize]);
        counts.any(|counts| occasional.contains(&counts.passed))
    }

    /// Returns each test with its status in each phase, or with `None` if it is flaky.
    fn statuses(&self) -> impl Iterator<Item = (&String, Option<ByPhase<TestStatus>>)> {
        // Without the fix, the bug may fail a test in one run and crash it in the next, and both count as failing.
        // That does not hold beside a flaky test, which may have ended the suite early and could do so with the fix too.
        let is_variation_failure = Phase::ALL.map(|phase| phase != Phase::Fix && !self.has_occasional_pass(phase));
        self.tests.iter().map(move |(name, counts)| {
            let statuses = Phase::ALL.map(|phase| {
                let phase = phase as usize;
                match counts[phase].constant_status(self.runs[phase]) {
                    None if is_variation_failure[phase] => Some(Failed),
                    status => status,
                }
            });
            match statuses {
                [Some(base), Some(tests), Some(fix)] if !self.contradicted.contains(name) => {
                    (name, Some([base, tests, fix]))
                }
                _ => (name, None),
            }
        })
    }

    pub fn flaky_tests(&self) -> Vec<String> {
        let flaky = self.statuses().filter(|(_, statuses)| statuses.is_none());
        flaky.map(|(name, _)| name.clone()).collect()
    }

    /// Returns whether the row will be rejected whatever further runs show.
    ///
    /// Those can only take tests off the lists. That can save a row only if a regression turns out to be flakiness.
    pub fn is_hopeless(&self) -> bool {
        self.lists("")
            .is_err_and(|rejection| rejection.ground != Ground::Regression)
    }

    pub fn is_sound(&self) -> bool {
        self.lists("").is_ok()
    }

    /// Returns the row's lists of tests, or the reason to reject it. Whether it is rejected never depends on `test_patch`.
    pub fn lists(&self, test_patch: &str) -> Result<Lists, Rejection> {
        if let Some(rejection) = &self.rejection {
            return Err(rejection.clone());
        }
        let (lists, regressions) = self.classify_tests(test_patch);
        if lists.fail_to_pass.is_empty() {
            let reason = self.why_nothing_is_fixed(&regressions);
            return Err(Rejection::new(Ground::NothingFixed, reason));
        }
        // A failure says more than the missing results that follow it.
        let failure = regressions.iter().find(|regression| regression.symptom == FAILS);
        if let Some(Regression { test, symptom }) = failure.or(regressions.first()) {
            let test = one_line(test, 200);
            let more = and_more(regressions.len());
            let reason = format!("`{test}` passes without the fix and {symptom} with it{more}");
            return Err(Rejection::new(Ground::Regression, reason));
        }
        Ok(lists)
    }

    /// Sorts the tests that are not flaky by the table in docs/reference/authoring.md.
    fn classify_tests(&self, test_patch: &str) -> (Lists, Vec<Regression<'_>>) {
        let mut lists = Lists::default();
        let mut regressions = Vec::new();
        let mut blocked_by_new_tests = Vec::new();
        for (test, statuses) in self.statuses() {
            let Some(statuses) = statuses else {
                continue;
            };
            let mut add_regression = |symptom| regressions.push(Regression { test, symptom });
            match statuses {
                [Passed, Missing, Passed] => blocked_by_new_tests.push(test.clone()),
                [_, Passed, Passed] => lists.pass_to_pass.push(test.clone()),
                [_, _, Passed] => lists.fail_to_pass.push(test.clone()),
                [_, Passed, Failed] | [Passed, Missing | Skipped, Failed] => add_regression(FAILS),
                [_, Passed, Skipped] => add_regression("is skipped"),
                [_, Passed, Missing] => add_regression("reports no result"),
                // Without a crash, this is a test that the test patch has removed.
                [Passed, Missing, Missing] if self.crashes_with_the_fix => add_regression("is cut off"),
                [_, _, Failed] => lists.fail_to_fail.push(test.clone()),
                _ => {}
            }
            lists.add_to_stages(test, statuses);
        }
        // Old tests that the new ones kept from building or running are not what the fix is for. If no test has a new
        // name, the test patch has extended some of them, and where it cannot be told which, they all count.
        if lists.fail_to_pass.is_empty() {
            lists.fail_to_pass = edited_tests::among(&blocked_by_new_tests, test_patch);
            if lists.fail_to_pass.is_empty() {
                lists.fail_to_pass = blocked_by_new_tests.clone();
            }
            blocked_by_new_tests.retain(|test| lists.fail_to_pass.binary_search(test).is_err());
        }
        lists.pass_to_pass.extend(blocked_by_new_tests);
        lists.pass_to_pass.sort();
        (lists, regressions)
    }

    fn why_nothing_is_fixed(&self, regressions: &[Regression]) -> String {
        let mut reason = "no test fails without the fix and passes with it".to_owned();
        let flaky = self.flaky_tests();
        if let Some(test) = flaky.first() {
            reason += &format!("; `{}` is flaky{}", one_line(test, 200), and_more(flaky.len()));
        } else if let Some(Regression { test, symptom }) = regressions.first() {
            reason += &format!("; `{}` {symptom} only with it", one_line(test, 200));
        }
        reason
    }
}

/// Returns the words that follow the first of `count` names.
fn and_more(count: usize) -> String {
    if count > 1 {
        format!(", and {} more", count - 1)
    } else {
        String::new()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Returns `FAIL_TO_PASS/PASS_TO_PASS/flaky`, or the reason for rejecting the row.
    ///
    /// Each phase has a word for each run. Its letters are the results of the tests a, b and c: `p`, `f`, `s` or `-`.
    fn concluded(phases: [&str; 3]) -> String {
        let mut observations = Observations {
            runs: phases.map(|runs| runs.split(' ').count()),
            ..Observations::default()
        };
        for (phase, runs) in phases.iter().enumerate() {
            for (name, letter) in runs.split(' ').flat_map(|run| ('a'..).zip(run.chars())) {
                let counts = &mut observations.tests.entry(name.into()).or_default()[phase];
                counts.passed += usize::from(letter == 'p');
                counts.failed += usize::from(letter == 'f');
                counts.skipped += usize::from(letter == 's');
            }
        }
        let show = |lists: Lists| {
            [lists.fail_to_pass, lists.pass_to_pass, observations.flaky_tests()]
                .map(|names| names.concat())
                .join("/")
        };
        observations.lists("").map_or_else(|rejection| rejection.reason, show)
    }

    #[test]
    fn only_what_holds_in_every_run_is_listed() {
        for (phases, expected) in [
            (["-p -p", "fp -p", "pp pp"], "a/b/"),
            (["-pp -pp", "fpp ff-", "ppp ppp"], "a//bc"),
            (
                ["p- p-", "pf f-", "pp pp"],
                "no test fails without the fix and passes with it; `a` is flaky, and 1 more",
            ),
            (["-p -p", "fp fp", "pf pp"], "a//b"),
            (["-p", "fp", "ps"], "`b` passes without the fix and is skipped with it"),
            (["-p", "f-", "p-"], "a//"),
        ] {
            assert_eq!(concluded(phases), expected, "{phases:?}");
        }
    }
}
