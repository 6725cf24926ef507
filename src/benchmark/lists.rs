//! An instance's lists of tests, split by whether each test did what its list asks.

use std::collections::BTreeMap;

use serde::Serialize;

use super::dialect::Skipped;
use super::instance::Instance;
use crate::testlog::TestStatus;

type Tests = BTreeMap<String, TestStatus>;

#[derive(Default, Serialize)]
pub struct Split<'a> {
    pub success: Vec<&'a str>,
    pub failure: Vec<&'a str>,
}

/// Serialises as the `tests_status` of SWE-bench's reports, whose last two lists are always empty.
#[derive(Serialize)]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
pub struct Lists<'a> {
    pub fail_to_pass: Split<'a>,
    pub pass_to_pass: Split<'a>,
    fail_to_fail: Split<'a>,
    pass_to_fail: Split<'a>,
}

impl<'a> Lists<'a> {
    pub fn of(instance: &'a Instance, tests: &Tests) -> Self {
        let expected = &instance.expected;
        let (missing_fail_to_pass, missing_pass_to_pass) = if expected.only_failures_count {
            (Skipped::CountsAsPass, Skipped::CountsAsPass)
        } else {
            (Skipped::CountsAsFailure, instance.rules().missing_pass_to_pass)
        };
        let skipped_pass_to_pass = match instance.rules().skipped_pass_to_pass {
            Skipped::IsLeftOut if expected.only_failures_count => Skipped::CountsAsPass,
            rule => rule,
        };
        Self {
            fail_to_pass: split(
                instance,
                tests,
                &expected.fail_to_pass,
                Skipped::CountsAsFailure,
                missing_fail_to_pass,
            ),
            pass_to_pass: split(
                instance,
                tests,
                &expected.pass_to_pass,
                skipped_pass_to_pass,
                missing_pass_to_pass,
            ),
            fail_to_fail: Split::default(),
            pass_to_fail: Split::default(),
        }
    }
}

fn split<'a>(instance: &Instance, tests: &Tests, names: &'a [String], skipped: Skipped, missing: Skipped) -> Split<'a> {
    let mut split = Split::default();
    for name in names {
        let rule = match status_of(instance, tests, name) {
            Some(TestStatus::Passed) => Skipped::CountsAsPass,
            Some(TestStatus::Failed | TestStatus::NotRun) => Skipped::CountsAsFailure,
            Some(TestStatus::Skipped) => skipped,
            Some(TestStatus::Missing) | None => missing,
        };
        match rule {
            Skipped::CountsAsPass => split.success.push(name),
            Skipped::CountsAsFailure => split.failure.push(name),
            Skipped::IsLeftOut => {}
        }
    }
    split
}

/// A name that was cut off inside its brackets stands for all the names that it begins, if their results agree.
fn status_of(instance: &Instance, tests: &Tests, name: &str) -> Option<TestStatus> {
    let exact = tests.get(name).copied();
    let may_be_truncated = instance.rules().has_truncated_names && !instance.expected.only_failures_count;
    let is_truncated = may_be_truncated && name.matches('[').count() > name.matches(']').count();
    if !is_truncated || exact.is_some_and(|status| status != TestStatus::Missing) {
        return exact;
    }
    let mut longer = tests
        .iter()
        .filter(|(other, status)| other.starts_with(name) && **status != TestStatus::Missing)
        .map(|(_, status)| *status);
    let Some(first) = longer.next() else { return exact };
    let all_agree = longer.all(|status| (status == TestStatus::Passed) == (first == TestStatus::Passed));
    if all_agree { Some(first) } else { exact }
}
