//! The figures of one model in one run. An `infra_error` counts in none of the rates.

use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;

use super::sample::{Cpu, Sample};
use super::statistics::{Estimate, Share};
use crate::benchmark::Outcome;

/// Tells whether a candidate counts as a hit, or returns `None` if that is unknown.
pub type Criterion = fn(&Sample) -> Option<bool>;

/// One step of the funnel from finding the right file to passing the tests.
pub struct Stage {
    pub key: &'static str,
    pub title: &'static str,
    pub is_reached: Criterion,
}

pub const STAGES: [Stage; 7] = [
    Stage {
        key: "localised_file",
        title: "localised: a file",
        is_reached: |sample| sample.localised.file,
    },
    Stage {
        key: "localised_every_file",
        title: "localised: every file",
        is_reached: |sample| sample.localised.every_file,
    },
    Stage {
        key: "localised_function",
        title: "localised: a function",
        is_reached: |sample| sample.localised.function,
    },
    Stage {
        key: "localised_every_function",
        title: "localised: every function",
        is_reached: |sample| sample.localised.every_function,
    },
    Stage {
        key: "applied",
        title: "applied",
        is_reached: |sample| sample.applied,
    },
    Stage {
        key: "compiled",
        title: "compiled",
        is_reached: |sample| sample.compiled,
    },
    Stage {
        key: "passed",
        title: "passed",
        is_reached: |sample| sample.resolved,
    },
];

/// The mean, over instances, of the share of each instance's candidates that are hits.
#[derive(Clone, Copy, Serialize)]
pub struct Rate {
    #[serde(flatten)]
    pub estimate: Estimate,
    pub hits: usize,
    pub candidates: usize,
}

/// Returns the share of hits by instance id. Candidates for which `is_hit` is unknown are left out.
pub fn shares<'s>(samples: impl IntoIterator<Item = &'s Sample>, is_hit: Criterion) -> BTreeMap<&'s str, Share> {
    let mut shares = BTreeMap::<&str, Share>::new();
    for sample in samples.into_iter().filter(|sample| sample.has_verdict()) {
        if let Some(is_hit) = is_hit(sample) {
            let share = shares.entry(&sample.instance_id).or_default();
            share.hits += usize::from(is_hit);
            share.total += 1;
        }
    }
    shares
}

impl Rate {
    /// Returns `None` if `is_hit` is known for no candidate.
    pub fn of<'s>(samples: impl IntoIterator<Item = &'s Sample>, is_hit: Criterion) -> Option<Self> {
        let shares = shares(samples, is_hit);
        Some(Self {
            estimate: Estimate::of(shares.values().map(|share| share.mean()))?,
            hits: shares.values().map(|share| share.hits).sum(),
            candidates: shares.values().map(|share| share.total).sum(),
        })
    }
}

/// The count as the benchmarks make it: each instance's last candidate, out of all the instances of the run.
#[derive(Default, Serialize)]
pub struct Official {
    /// This goes by the benchmark's own rules.
    pub resolved: usize,
    /// This goes by the rules that the run was graded under, which are the strict ones by default.
    pub resolved_as_graded: usize,
    pub instances: usize,
    pub not_submitted: usize,
}

impl Official {
    fn of(samples: &[Sample], instance_count: usize) -> Self {
        let by_instance = samples.chunk_by(|a, b| a.instance_id == b.instance_id);
        let last = Vec::from_iter(by_instance.filter_map(|candidates| candidates.last()));
        Self {
            resolved: last.iter().filter(|sample| sample.benchmark_resolved).count(),
            resolved_as_graded: last.iter().filter(|sample| sample.outcome == Outcome::Resolved).count(),
            instances: instance_count,
            not_submitted: instance_count.saturating_sub(last.len()),
        }
    }

    pub(super) fn sum<'a>(parts: impl Iterator<Item = &'a Self>) -> Self {
        let mut sum = Self::default();
        for part in parts {
            sum.resolved += part.resolved;
            sum.resolved_as_graded += part.resolved_as_graded;
            sum.instances += part.instances;
            sum.not_submitted += part.not_submitted;
        }
        sum
    }
}

/// The cost in US dollars of the candidates that state one.
#[derive(Serialize)]
pub struct Cost {
    pub candidates: usize,
    pub total: f64,
    pub per_candidate: f64,
    /// It leaves out the cost of candidates that have no verdict.
    pub per_resolved: Option<f64>,
}

impl Cost {
    fn of(samples: &[Sample]) -> Option<Self> {
        let priced = Vec::from_iter(samples.iter().filter(|sample| sample.cost.is_some()));
        if priced.is_empty() {
            return None;
        }
        let total: f64 = priced.iter().filter_map(|sample| sample.cost).sum();
        let graded = priced.iter().filter(|sample| sample.has_verdict());
        let graded_total: f64 = graded.filter_map(|sample| sample.cost).sum();
        let resolved = priced.iter().filter(|sample| sample.resolved == Some(true)).count();
        Some(Self {
            candidates: priced.len(),
            total,
            per_candidate: total / priced.len() as f64,
            per_resolved: match resolved {
                0 => None,
                _ => Some(graded_total / resolved as f64),
            },
        })
    }
}

#[derive(Serialize)]
pub struct Figures {
    pub resolved: Option<Rate>,
    pub official: Official,
    /// It leaves out `infra_error`, which is counted in `faults`.
    pub outcomes: BTreeMap<Outcome, usize>,
    pub faults: usize,
    /// Each estimate covers the instances that have at least k candidates.
    pub pass_at: BTreeMap<usize, Estimate>,
    pub funnel: BTreeMap<&'static str, Option<Rate>>,
    pub cost: Option<Cost>,
    pub cpu: Cpu,
}

impl Figures {
    /// Computes the figures of `samples`, which must be sorted by instance and then by position in the input.
    pub fn of(samples: &[Sample], instance_count: usize, ks: &BTreeSet<usize>) -> Self {
        let mut outcomes = BTreeMap::new();
        for sample in samples {
            *outcomes.entry(sample.outcome).or_default() += 1;
        }
        let faults = outcomes.remove(&Outcome::InfraError).unwrap_or(0);

        let shares = shares(samples, |sample| sample.resolved);
        let pass_at = |&k: &usize| {
            let estimate = Estimate::of(shares.values().filter_map(|share| share.pass_at(k)))?;
            Some((k, estimate))
        };
        Self {
            resolved: Rate::of(samples, |sample| sample.resolved),
            official: Official::of(samples, instance_count),
            outcomes,
            faults,
            pass_at: ks.iter().filter_map(pass_at).collect(),
            funnel: STAGES
                .iter()
                .map(|stage| (stage.key, Rate::of(samples, stage.is_reached)))
                .collect(),
            cost: Cost::of(samples),
            cpu: Cpu::of(samples),
        }
    }
}
