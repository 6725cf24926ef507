//! What one row's runs showed, and the lists of tests or the rejection that follow from it.

use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;

use super::Phase;
use crate::base::text::one_line;
use crate::benchmark::Outcome;
use crate::benchmark::{Rules, Stage};
use crate::testlog::TestStatus::{self, Failed, Missing, Passed, Skipped};
use crate::verdict::{Fault, Flag, Verdict};

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Ground {
    /// No fault of the row's has been shown.
    Undecided,
    Unfit,
    DoesNotApply,
    DoesNotBuild,
    DoesNotRun,
    NothingFixed,
    Regression,
}

#[derive(Clone, Serialize)]
pub struct Rejection {
    pub ground: Ground,
    pub reason: String,
}

impl Rejection {
    pub fn new(ground: Ground, reason: impl Into<String>) -> Self {
        Self {
            ground,
            reason: reason.into(),
        }
    }
}

#[derive(Default)]
pub struct Lists {
    pub fail_to_pass: Vec<String>,
    pub pass_to_pass: Vec<String>,
    pub fail_to_fail: Vec<String>,
    /// By [`Phase`], without the flaky tests.
    pub stages: [Stage; 3],
}

/// How often one test gave each result in one phase.
#[derive(Clone, Copy, Default)]
struct Counts {
    passed: usize,
    failed: usize,
    skipped: usize,
}

impl Counts {
    /// `None` unless every run gave the same.
    fn in_all(self, runs: usize) -> Option<TestStatus> {
        let silent = runs - self.passed - self.failed - self.skipped;
        let counts = [
            (silent, Missing),
            (self.passed, Passed),
            (self.failed, Failed),
            (self.skipped, Skipped),
        ];
        counts
            .into_iter()
            .find(|&(count, _)| count == runs)
            .map(|(_, status)| status)
    }
}

#[derive(Default)]
pub struct Tally {
    runs: [usize; 3],
    tests: BTreeMap<String, [Counts; 3]>,
    /// Names that both passed and failed in one run with the fix.
    ambiguous: BTreeSet<String>,
    rejection: Option<Rejection>,
    /// Whether the tests exited with an error that no failed test explains.
    crashes_with_the_fix: bool,
    /// Whether the build failed with the new tests and without the fix.
    pub tests_need_the_fix_to_build: bool,
}

impl Tally {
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
        self.tests_need_the_fix_to_build |= phase == Phase::Tests && verdict.outcome == Outcome::BuildFailed;
        self.crashes_with_the_fix |= phase == Phase::Fix && ends_unexplained(verdict);
        self.ambiguous
            .extend(verdict.contradicted.iter().filter(|_| phase == Phase::Fix).cloned());
        // The same one stands in whatever order the runs end.
        let found = self.rejection.take().into_iter().chain(objection(phase, verdict));
        self.rejection = found.min_by(|a, b| (a.ground, &a.reason).cmp(&(b.ground, &b.reason)));
    }

    /// Each test's status in each phase, or `None` if it is flaky.
    fn statuses(&self) -> impl Iterator<Item = (&String, Option<[TestStatus; 3]>)> {
        let sometimes_passes = |phase: usize| {
            self.tests
                .values()
                .any(|counts| (1..self.runs[phase]).contains(&counts[phase].passed))
        };
        // A bug may fail a test in one run and crash it in the next. Beside a flaky test, though, silence may mean
        // that it ended the suite, as it could with the fix too.
        let is_lenient = [!sometimes_passes(0), !sometimes_passes(1), false];
        self.tests.iter().map(move |(name, counts)| {
            let status = |phase: usize| {
                counts[phase]
                    .in_all(self.runs[phase])
                    .or(is_lenient[phase].then_some(Failed))
            };
            let statuses = || Some([status(0)?, status(1)?, status(2)?]);
            (name, statuses().filter(|_| !self.ambiguous.contains(name)))
        })
    }

    pub fn flaky(&self) -> Vec<String> {
        self.statuses()
            .filter(|(_, statuses)| statuses.is_none())
            .map(|(name, _)| name.clone())
            .collect()
    }

    /// Further runs can only take tests off the lists, and only a regression can turn out to be flakiness.
    pub fn is_hopeless(&self) -> bool {
        self.conclude()
            .is_err_and(|rejection| rejection.ground != Ground::Regression)
    }

    pub fn conclude(&self) -> Result<Lists, Rejection> {
        if let Some(rejection) = &self.rejection {
            return Err(rejection.clone());
        }
        let (mut lists, mut unreached, mut broken) = (Lists::default(), Vec::new(), Vec::new());
        for (name, statuses) in self.statuses().filter_map(|(name, statuses)| Some((name, statuses?))) {
            match statuses {
                [Passed, Missing, Passed] => unreached.push(name.clone()),
                [_, Passed, Passed] => lists.pass_to_pass.push(name.clone()),
                [_, _, Passed] => lists.fail_to_pass.push(name.clone()),
                [_, Passed, Failed] | [Passed, Missing | Skipped, Failed] => broken.push((name, "fails")),
                [_, Passed, Skipped] => broken.push((name, "is skipped")),
                [_, Passed, Missing] => broken.push((name, "reports no result")),
                // Otherwise the test patch has removed it.
                [Passed, Missing, Missing] if self.crashes_with_the_fix => broken.push((name, "is cut off")),
                [_, _, Failed] => lists.fail_to_fail.push(name.clone()),
                _ => {}
            }
            for (stage, status) in lists.stages.iter_mut().zip(statuses) {
                match status {
                    Passed => stage.passed_tests.insert(name.clone()),
                    Failed => stage.failed_tests.insert(name.clone()),
                    Skipped => stage.skipped_tests.insert(name.clone()),
                    _ => false,
                };
            }
        }
        // Old tests that the new ones kept from building or running are not what the fix is for, unless nothing else is.
        if lists.fail_to_pass.is_empty() {
            &mut lists.fail_to_pass
        } else {
            &mut lists.pass_to_pass
        }
        .extend(unreached);
        lists.pass_to_pass.sort();
        // A failure says more than the silence that follows it.
        match (
            broken.iter().min_by_key(|(_, what)| *what != "fails"),
            lists.fail_to_pass.is_empty(),
        ) {
            (_, true) => Err(Rejection::new(Ground::NothingFixed, self.why_nothing_is_fixed(&broken))),
            (Some((name, what)), false) => {
                let reason = format!("`{}` passes without the fix and {what} with it", one_line(name, 200));
                Err(Rejection::new(Ground::Regression, reason + &and_more(broken.len())))
            }
            (None, false) => Ok(lists),
        }
    }

    fn why_nothing_is_fixed(&self, broken: &[(&String, &str)]) -> String {
        let reason = "no test fails without the fix and passes with it".to_owned();
        match (&self.flaky()[..], broken) {
            (flaky @ [name, ..], _) => format!("{reason}; `{}` is flaky{}", one_line(name, 200), and_more(flaky.len())),
            ([], [(name, what), ..]) => format!("{reason}; `{}` {what} only with it", one_line(name, 200)),
            ([], []) => reason,
        }
    }
}

fn and_more(count: usize) -> String {
    if count > 1 {
        format!(", and {} more", count - 1)
    } else {
        String::new()
    }
}

fn ends_unexplained(verdict: &Verdict) -> bool {
    verdict.test_step.is_some_and(|step| step.exit_status != 0) && !verdict.tests.values().any(|it| *it == Failed)
}

/// What one run is enough to reject a row for: `eval` would not resolve its fix.
fn objection(phase: Phase, verdict: &Verdict) -> Option<Rejection> {
    let is_refused = |rules: &Rules| {
        let exit_status = verdict.test_step.map_or(0, |step| step.exit_status);
        let is_contradictory = verdict.flags.contains(&Flag::ContradictoryResults);
        rules.refuses_exit(exit_status, &verdict.tests) || (rules.refuses_contradictions && is_contradictory)
    };
    let is_believed = !verdict.dialect.is_some_and(|dialect| is_refused(dialect.rules()));
    let ground = match verdict.outcome {
        Outcome::InfraError if verdict.fault == Some(Fault::TestPatch) => {
            return Some(Rejection::new(Ground::DoesNotApply, &verdict.reason));
        }
        Outcome::InfraError => return Some(Rejection::new(Ground::Undecided, &verdict.reason)),
        _ if phase != Phase::Fix => return None,
        Outcome::PatchFailed => Ground::DoesNotApply,
        Outcome::BuildFailed => Ground::DoesNotBuild,
        _ if verdict.test_step.is_none() || verdict.tests.is_empty() => Ground::DoesNotRun,
        _ if is_believed => return None,
        _ => match verdict.contradicted.first() {
            Some(name) => {
                let reason = format!(
                    "`{}` both passes and fails, which this dialect refuses",
                    one_line(name, 200)
                );
                return Some(Rejection::new(Ground::DoesNotRun, reason));
            }
            None => Ground::DoesNotRun,
        },
    };
    Some(Rejection::new(ground, format!("with the fix, {}", verdict.reason)))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each phase has a word for each run, and that a letter for each of the tests a, b, c: `p`, `f`, `s` or `-`.
    fn concluded(phases: [&str; 3]) -> String {
        let mut tally = Tally {
            runs: phases.map(|runs| runs.split(' ').count()),
            ..Tally::default()
        };
        for (phase, runs) in phases.iter().enumerate() {
            for (name, letter) in runs.split(' ').flat_map(|run| ('a'..).zip(run.chars())) {
                let counts = &mut tally.tests.entry(name.into()).or_default()[phase];
                counts.passed += usize::from(letter == 'p');
                counts.failed += usize::from(letter == 'f');
                counts.skipped += usize::from(letter == 's');
            }
        }
        let show = |lists: Lists| {
            [lists.fail_to_pass, lists.pass_to_pass, tally.flaky()]
                .map(|it| it.concat())
                .join("/")
        };
        tally.conclude().map_or_else(|rejection| rejection.reason, show)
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
