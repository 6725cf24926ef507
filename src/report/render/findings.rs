//! The tables that point to single results, tests and instances.

use std::collections::BTreeMap;

use super::numbers::duration;
use super::table::{Table, UNKNOWN, cells};
use crate::report::analysis::{Analysis, Entry, FailingTest, InstanceTotals, Sample};

pub fn suspicious(analysis: &Analysis, max_rows: usize) -> Option<Table> {
    let heading = cells(["instance", "outcome", "model", "#", "why"]);
    let row = |(entry, sample): (&Entry, &Sample)| {
        let reasons = Vec::from_iter(sample.suspicions.iter().map(|suspicion| &*suspicion.reason));
        vec![
            sample.instance_id.clone(),
            sample.outcome.to_string(),
            entry.name.clone(),
            sample.index.to_string(),
            reasons.join("; "),
        ]
    };
    let rows = analysis.suspicious().into_iter().map(row);
    let caption = "Read these before you quote the rate. Some may be sound patches.";
    Table::with_limit(max_rows, "Suspicious results", heading, rows, caption)
}

pub fn failing_tests(analysis: &Analysis, max_rows: usize) -> Option<Table> {
    let heading = cells(["candidates", "instances", "project", "test"]);
    let row = |test: &FailingTest| {
        let project = test.project.as_deref().unwrap_or(UNKNOWN);
        cells([
            &test.candidates.to_string(),
            &test.instances.to_string(),
            project,
            &test.name,
        ])
    };
    let rows = analysis.failing_tests.iter().map(row);
    let caption = "In unresolved candidates. A test does not count on an instance where a resolved one fails it too.";
    Table::with_limit(max_rows, "Tests that fail most", heading, rows, caption)
}

/// There is no table if it would only repeat the results, with one candidate for each instance.
pub fn instances(analysis: &Analysis, max_rows: usize) -> Option<Table> {
    if analysis.instances.len() == analysis.candidates().count() {
        return None;
    }
    let share = |totals: &InstanceTotals| totals.resolved as f64 / totals.candidates.max(1) as f64;
    let mut instances = Vec::from_iter(&analysis.instances);
    instances.sort_by(|a, b| share(a).total_cmp(&share(b)));
    let heading = cells(["instance", "resolved", "usual failure", "CPU time"]);
    let row = |totals: &InstanceTotals| {
        vec![
            totals.instance_id.clone(),
            format!("{}/{}", totals.resolved, totals.candidates),
            totals
                .usual_failure()
                .map_or(UNKNOWN.into(), |outcome| outcome.to_string()),
            duration(totals.cpu.spent),
        ]
    };
    let rows = instances.into_iter().map(row);
    Table::with_limit(max_rows, "Instances, the least resolved first", heading, rows, "")
}

/// Returns the table of `infra_error` results, in which equal ones are counted together.
pub fn faults(analysis: &Analysis) -> Option<Table> {
    let mut counts = BTreeMap::<_, usize>::new();
    for (entry, sample) in analysis.candidates().filter(|(_, sample)| !sample.has_verdict()) {
        let key = [&entry.name, &sample.instance_id, &sample.reason];
        *counts.entry(key).or_default() += 1;
    }
    let heading = cells(["model", "instance", "candidates", "reason"]);
    let rows = counts
        .into_iter()
        .map(|([name, id, reason], count)| cells([name, id, &count.to_string(), reason]));
    let caption = "These have no verdict and are in no rate. Grade them again.";
    Table::new("Faults of the host, the instance or proofbox", heading, rows, caption)
}
