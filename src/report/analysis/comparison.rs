//! Comparing two entries on the instances that both have a verdict for.

use std::collections::BTreeMap;

use anyhow::Result;
use serde::Serialize;

use super::entry::Entry;
use super::statistics::{Estimate, Pair, Test, holm, paired_test};
use crate::base::cancel;
use crate::base::error::bad_input;
use crate::base::text::one_line;

/// With more entries than this, each is compared with the first alone.
const MAX_ENTRIES_FOR_ALL_PAIRS: usize = 5;
const TOO_MANY_PAIRS: &str = "of over five, each is tested only against the first, because every further pair \
                              weakens the corrected p of all; --baseline chooses another";

#[derive(Serialize)]
pub struct Comparison {
    pub first: String,
    pub second: String,
    /// The second entry's resolved rate minus the first's.
    pub difference: Estimate,
    /// The number of instances on which the first entry did better.
    pub first_better: usize,
    pub second_better: usize,
    pub test: Test,
    pub p: f64,
    /// The p-value, corrected for the number of comparisons.
    pub p_holm: f64,
    /// The instances on which the two have resolved different shares of their candidates.
    pub differences: Vec<Difference>,
}

#[derive(Serialize)]
pub struct Difference {
    pub instance_id: String,
    #[serde(flatten)]
    pub shares: Pair,
}

/// Entries of which no two were compared.
#[derive(Serialize)]
pub struct NotCompared {
    pub entries: Vec<String>,
    pub reason: String,
}

#[derive(Default, Serialize)]
pub struct Comparisons {
    #[serde(rename = "comparisons")]
    pub made: Vec<Comparison>,
    #[serde(rename = "not_compared")]
    pub left_out: Vec<NotCompared>,
}

impl Comparisons {
    /// Compares every pair of a few entries. Many entries, or any with a `baseline`, are compared with one of them.
    pub fn of(entries: &[Entry], baseline: Option<&str>) -> Result<Self> {
        let mut comparisons = Self::default();
        let shares = Vec::from_iter(entries.iter().map(Entry::resolved_shares));
        for (first, second) in comparisons.choose_pairs(entries, baseline)? {
            cancel::check()?;
            let mut common = BTreeMap::new();
            for (&id, &second) in &shares[second] {
                if let Some(&first) = shares[first].get(id) {
                    common.insert(id, Pair { first, second });
                }
            }
            match Comparison::of(&entries[first], &entries[second], common) {
                Some(comparison) => comparisons.made.push(comparison),
                None => comparisons.left_out.push(NotCompared {
                    entries: vec![entries[first].name.clone(), entries[second].name.clone()],
                    reason: "no instance has a verdict in both".into(),
                }),
            }
        }
        let p_values = Vec::from_iter(comparisons.made.iter().map(|comparison| comparison.p));
        for (comparison, corrected) in comparisons.made.iter_mut().zip(holm(&p_values)) {
            comparison.p_holm = corrected;
        }
        Ok(comparisons)
    }

    /// Returns the pairs to compare, as positions in `entries`, and notes which it leaves out.
    fn choose_pairs(&mut self, entries: &[Entry], baseline: Option<&str>) -> Result<Vec<(usize, usize)>> {
        let count = entries.len();
        let (baseline, reason) = match baseline {
            Some(name) => (
                position_of(entries, name)?,
                "each is tested only against the --baseline",
            ),
            None if count > MAX_ENTRIES_FOR_ALL_PAIRS => (0, TOO_MANY_PAIRS),
            None => {
                let with_each_later = |first| (first + 1..count).map(move |second| (first, second));
                return Ok((0..count).flat_map(with_each_later).collect());
            }
        };
        let others = Vec::from_iter((0..count).filter(|other| *other != baseline));
        if others.len() > 1 {
            self.left_out.push(NotCompared {
                entries: others.iter().map(|&other| entries[other].name.clone()).collect(),
                reason: reason.into(),
            });
        }
        Ok(others.into_iter().map(|other| (baseline, other)).collect())
    }
}

fn position_of(entries: &[Entry], name: &str) -> Result<usize> {
    entries.iter().position(|entry| entry.name == name).ok_or_else(|| {
        let names = Vec::from_iter(entries.iter().map(|entry| entry.name.as_str()));
        let names = one_line(&names.join(", "), 1000);
        bad_input!("--baseline {name}: nothing has that name; choose one of: {names}")
    })
}

impl Comparison {
    /// Returns `None` if there is no instance in `common`.
    fn of(first: &Entry, second: &Entry, common: BTreeMap<&str, Pair>) -> Option<Self> {
        let pairs = Vec::from_iter(common.values().copied());
        let difference = Estimate::of_difference(&pairs)?;
        let (test, p) = paired_test(&pairs);
        let differences = common
            .into_iter()
            .filter(|(_, pair)| pair.difference() != 0.0)
            .map(|(id, shares)| Difference {
                instance_id: id.to_owned(),
                shares,
            });
        Some(Self {
            first: first.name.clone(),
            second: second.name.clone(),
            difference,
            first_better: pairs.iter().filter(|pair| pair.difference() < 0.0).count(),
            second_better: pairs.iter().filter(|pair| pair.difference() > 0.0).count(),
            test,
            p,
            p_holm: p,
            differences: differences.collect(),
        })
    }
}
