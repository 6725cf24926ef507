//! The tests that fail most.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashSet};

use serde::Serialize;

use super::entry::Entry;
use super::sample::Sample;

const MAX_TESTS: usize = 1000;

#[derive(Serialize)]
pub struct FailingTest {
    pub name: String,
    /// It is unknown if the rows could not be read.
    pub project: Option<String>,
    /// The number of unresolved candidates in which it failed.
    pub candidates: usize,
    /// The number of instances that those candidates are for.
    pub instances: usize,
}

/// Returns the tests that failed in unresolved candidates, the most frequent first.
///
/// A test does not count on an instance where it also fails in a resolved candidate, since it decides nothing there.
pub fn most_frequent(entries: &[Entry]) -> Vec<FailingTest> {
    let resolved = entries
        .iter()
        .flat_map(|entry| &entry.candidates)
        .filter(|sample| sample.resolved == Some(true));
    let harmless: HashSet<(&str, &str)> = resolved.flat_map(failures).collect();

    let mut instances_by_test = BTreeMap::<_, Vec<&str>>::new();
    for entry in entries {
        for sample in entry.candidates.iter().filter(|sample| sample.resolved == Some(false)) {
            let project = entry.row(sample).map(|row| row.repo.as_str());
            for (instance_id, name) in failures(sample).filter(|failure| !harmless.contains(failure)) {
                instances_by_test.entry((project, name)).or_default().push(instance_id);
            }
        }
    }
    let mut tests = Vec::from_iter(instances_by_test);
    tests.sort_by_key(|(_, instances)| Reverse(instances.len()));
    tests.truncate(MAX_TESTS);
    tests
        .into_iter()
        .map(|((project, name), instances)| FailingTest {
            name: name.to_owned(),
            project: project.map(str::to_owned),
            candidates: instances.len(),
            instances: HashSet::<&str>::from_iter(instances).len(),
        })
        .collect()
}

/// Returns the instance's id with the name of each failed test.
fn failures(sample: &Sample) -> impl Iterator<Item = (&str, &str)> {
    let instance_id = sample.instance_id.as_str();
    sample.failures.iter().map(move |name| (instance_id, &**name))
}
