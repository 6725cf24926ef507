//! The figures of one model in one run. A fault of ours counts in none of the rates.

use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;

use super::Sample;
use super::statistics::{Estimate, Share};
use crate::grade::Outcome;

pub struct Stage {
    pub key: &'static str,
    pub title: &'static str,
    pub is_reached: fn(&Sample) -> Option<bool>,
}

pub const STAGES: [Stage; 7] = [
    Stage {
        key: "localised_file",
        title: "localised: a file",
        is_reached: |it| it.localised.file,
    },
    Stage {
        key: "localised_every_file",
        title: "localised: every file",
        is_reached: |it| it.localised.every_file,
    },
    Stage {
        key: "localised_function",
        title: "localised: a function",
        is_reached: |it| it.localised.function,
    },
    Stage {
        key: "localised_every_function",
        title: "localised: every function",
        is_reached: |it| it.localised.every_function,
    },
    Stage {
        key: "applied",
        title: "applied",
        is_reached: |it| it.applied,
    },
    Stage {
        key: "compiled",
        title: "compiled",
        is_reached: |it| it.compiled,
    },
    Stage {
        key: "passed",
        title: "passed",
        is_reached: |it| it.resolved,
    },
];

/// The mean over instances of each one's share of candidates.
#[derive(Clone, Copy, Serialize)]
pub struct Rate {
    #[serde(flatten)]
    pub estimate: Estimate,
    pub hits: usize,
    pub candidates: usize,
}

/// By instance id, of the candidates for which `is_hit` is known.
pub fn shares<'s>(
    samples: impl IntoIterator<Item = &'s Sample>,
    is_hit: fn(&Sample) -> Option<bool>,
) -> BTreeMap<&'s str, Share> {
    let mut shares = BTreeMap::new();
    for sample in samples.into_iter().filter(|sample| sample.resolved.is_some()) {
        if let Some(is_hit) = is_hit(sample) {
            let share = shares
                .entry(sample.instance_id.as_str())
                .or_insert(Share { hits: 0, of: 0 });
            (share.hits, share.of) = (share.hits + usize::from(is_hit), share.of + 1);
        }
    }
    shares
}

impl Rate {
    pub fn of<'s>(samples: impl IntoIterator<Item = &'s Sample>, is_hit: fn(&Sample) -> Option<bool>) -> Option<Self> {
        let shares = shares(samples, is_hit);
        Some(Self {
            estimate: Estimate::of(shares.values().map(|share| share.mean()))?,
            hits: shares.values().map(|share| share.hits).sum(),
            candidates: shares.values().map(|share| share.of).sum(),
        })
    }
}

/// As the benchmarks count: each instance's last candidate, out of all the rows chosen.
#[derive(Serialize)]
pub struct Official {
    pub resolved: usize,
    pub instances: usize,
    pub not_submitted: usize,
}

/// In US dollars, of the candidates that say what they cost.
#[derive(Serialize)]
pub struct Cost {
    pub candidates: usize,
    pub total: f64,
    pub per_candidate: f64,
    /// Faults of ours aside.
    pub per_resolved: Option<f64>,
}

#[derive(Serialize)]
pub struct Figures {
    pub resolved: Option<Rate>,
    pub official: Official,
    pub outcomes: BTreeMap<Outcome, usize>,
    pub faults: usize,
    /// Over the instances that have at least k candidates.
    pub pass_at: BTreeMap<usize, Estimate>,
    pub funnel: BTreeMap<&'static str, Option<Rate>>,
    pub cost: Option<Cost>,
}

impl Figures {
    /// `samples` are in the order of their instances, then of the input.
    pub fn of(samples: &[Sample], chosen: usize, ks: &BTreeSet<usize>) -> Self {
        let shares = shares(samples, |sample| sample.resolved);
        let pass_at = |&k| Some((k, Estimate::of(shares.values().filter_map(|share| share.pass_at(k)))?));
        let last = Vec::from_iter(
            samples
                .chunk_by(|a, b| a.instance_id == b.instance_id)
                .flat_map(<[_]>::last),
        );
        let mut outcomes = BTreeMap::new();
        samples
            .iter()
            .for_each(|sample| *outcomes.entry(sample.outcome).or_default() += 1);
        Self {
            resolved: Rate::of(samples, |sample| sample.resolved),
            official: Official {
                resolved: last.iter().filter(|sample| sample.outcome == Outcome::Resolved).count(),
                instances: chosen,
                not_submitted: chosen.saturating_sub(last.len()),
            },
            faults: outcomes.remove(&Outcome::InfraError).unwrap_or(0),
            outcomes,
            pass_at: ks.iter().filter_map(pass_at).collect(),
            funnel: STAGES
                .iter()
                .map(|stage| (stage.key, Rate::of(samples, stage.is_reached)))
                .collect(),
            cost: Cost::of(samples),
        }
    }
}

impl Cost {
    fn of(samples: &[Sample]) -> Option<Self> {
        let known = || {
            samples
                .iter()
                .filter_map(|sample| Some((sample.cost?, sample.resolved)))
        };
        let (candidates, total) = (known().count(), known().map(|(cost, _)| cost).sum::<f64>());
        let graded: f64 = known()
            .filter(|(_, resolved)| resolved.is_some())
            .map(|(cost, _)| cost)
            .sum();
        let resolved = known().filter(|(_, resolved)| *resolved == Some(true)).count();
        let per_resolved = (resolved > 0).then(|| graded / resolved as f64);
        (candidates > 0).then(|| Self {
            candidates,
            total,
            per_candidate: total / candidates as f64,
            per_resolved,
        })
    }
}
