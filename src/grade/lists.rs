//! An instance's lists of tests, split by whether each test did what its list asks.

use std::collections::BTreeMap;

use serde::Serialize;

use crate::dataset::{Dialect, Instance};
use crate::testlog::TestStatus;

#[derive(Default, Serialize)]
pub struct Split<'a> {
    pub success: Vec<&'a str>,
    pub failure: Vec<&'a str>,
}

#[derive(Serialize)]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
pub struct Lists<'a> {
    pub fail_to_pass: Split<'a>,
    pub pass_to_pass: Split<'a>,
    fail_to_fail: Split<'a>,
    pass_to_fail: Split<'a>,
}

impl<'a> Lists<'a> {
    pub fn of(instance: &'a Instance, tests: &BTreeMap<String, TestStatus>) -> Self {
        let expected = &instance.expected;
        // `None` is in neither list.
        let split = |names: &'a [String], if_skipped: Option<bool>| {
            let mut split = Split::default();
            for name in names {
                let is_met = match status_of(instance, tests, name) {
                    Some(TestStatus::Passed) => Some(true),
                    Some(TestStatus::Failed | TestStatus::NotRun) => Some(false),
                    Some(TestStatus::Skipped) => if_skipped,
                    Some(TestStatus::Missing) | None => Some(expected.only_failures_count),
                };
                match is_met {
                    Some(true) => split.success.push(name),
                    Some(false) => split.failure.push(name),
                    None => {}
                }
            }
            split
        };
        let if_skipped = match instance.dialect {
            Dialect::MultiSweBench => Some(false),
            Dialect::SweBench5 => Some(true),
            Dialect::SweBench4 | Dialect::SweBenchC => expected.only_failures_count.then_some(true),
        };
        Self {
            fail_to_pass: split(&expected.fail_to_pass, Some(false)),
            pass_to_pass: split(&expected.pass_to_pass, if_skipped),
            fail_to_fail: Split::default(),
            pass_to_fail: Split::default(),
        }
    }
}

/// Some of SWE-bench 5's names were cut off inside brackets. Such a name stands for all that it begins, if they agree.
fn status_of(instance: &Instance, tests: &BTreeMap<String, TestStatus>, name: &str) -> Option<TestStatus> {
    let exact = tests.get(name).copied();
    let may_be_cut = instance.dialect == Dialect::SweBench5 && !instance.expected.only_failures_count;
    let is_cut = may_be_cut && name.matches('[').count() > name.matches(']').count();
    if !is_cut || exact.is_some_and(|status| status != TestStatus::Missing) {
        return exact;
    }
    let mut longer = tests
        .iter()
        .filter(|(other, status)| other.starts_with(name) && **status != TestStatus::Missing)
        .map(|(_, status)| *status);
    let passed = |status| status == TestStatus::Passed;
    longer
        .next()
        .filter(|&first| longer.all(|status| passed(status) == passed(first)))
        .or(exact)
}
