//! The names of the tests that a candidate did not pass.

use std::collections::HashSet;
use std::rc::Rc;

use crate::base::text::one_line;
use crate::testlog::TestStatus;
use crate::verdict::Verdict;

const MAX_LISTED: usize = 30;

/// Holds each name once, since thousands of candidates may fail the same thousand tests.
#[derive(Default)]
pub struct TestNames(HashSet<Rc<str>>);

impl TestNames {
    /// Returns the names of the failed tests and then of the failed cases, each as one printable line.
    pub(super) fn failures_in(&mut self, verdict: &Verdict) -> Vec<Rc<str>> {
        let failed_cases = verdict
            .cases
            .iter()
            .filter(|(name, status)| **status == TestStatus::Failed && !verdict.tests.contains_key(*name));
        let names = verdict.failed_tests().chain(failed_cases.map(|(name, _)| name));
        names.map(|name| self.share(one_line(name, 300))).collect()
    }

    fn share(&mut self, name: String) -> Rc<str> {
        if let Some(known) = self.0.get(name.as_str()) {
            return Rc::clone(known);
        }
        let name = Rc::from(name);
        self.0.insert(Rc::clone(&name));
        name
    }
}

/// Returns the first few of `failures` and of the tests that gave no result, and how many there are in all.
pub(super) fn list_unpassed(failures: &[Rc<str>], verdict: &Verdict) -> (Vec<String>, usize) {
    let missing = verdict
        .tests
        .iter()
        .filter(|(_, status)| **status == TestStatus::Missing);
    let count = failures.len() + missing.clone().count();
    let failed_names = failures.iter().map(|name| name.to_string());
    let missing_names = missing.map(|(name, _)| one_line(name, 300) + " (no result)");
    (failed_names.chain(missing_names).take(MAX_LISTED).collect(), count)
}
