//! The totals of each instance, over every entry.

use std::collections::BTreeMap;

use serde::Serialize;

use super::entry::Entry;
use super::sample::{Cpu, Sample};
use crate::benchmark::Outcome;

#[derive(Serialize)]
pub struct InstanceTotals {
    pub instance_id: String,
    pub resolved: usize,
    /// The number of candidates with a verdict.
    pub candidates: usize,
    /// It includes `infra_error`.
    pub outcomes: BTreeMap<Outcome, usize>,
    pub cpu: Cpu,
    pub cost: Option<f64>,
}

impl InstanceTotals {
    fn of(samples: &[&Sample]) -> Self {
        let mut outcomes = BTreeMap::new();
        for sample in samples {
            *outcomes.entry(sample.outcome).or_default() += 1;
        }
        Self {
            instance_id: samples[0].instance_id.clone(),
            resolved: outcomes.get(&Outcome::Resolved).copied().unwrap_or(0),
            candidates: samples.iter().filter(|sample| sample.has_verdict()).count(),
            outcomes,
            cpu: Cpu::of(samples.iter().copied()),
            cost: samples.iter().filter_map(|sample| sample.cost).reduce(|a, b| a + b),
        }
    }

    /// Returns the most frequent outcome other than `resolved`.
    pub fn usual_failure(&self) -> Option<Outcome> {
        let failures = self
            .outcomes
            .iter()
            .filter(|(outcome, _)| **outcome != Outcome::Resolved);
        let (outcome, _) = failures.rev().max_by_key(|(_, count)| **count)?;
        Some(*outcome)
    }
}

/// Returns the totals of each instance that has a candidate, sorted by id.
pub fn totals(entries: &[Entry]) -> Vec<InstanceTotals> {
    let mut by_instance = BTreeMap::<&str, Vec<&Sample>>::new();
    for sample in entries.iter().flat_map(|entry| &entry.candidates) {
        by_instance.entry(&sample.instance_id).or_default().push(sample);
    }
    by_instance
        .values()
        .map(|samples| InstanceTotals::of(samples))
        .collect()
}
