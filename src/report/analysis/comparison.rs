//! Comparing two entries on the instances that both have a verdict for.

use anyhow::Result;
use serde::Serialize;

use super::entry::Entry;
use super::figures::shares;
use super::statistics::{Estimate, Pair, Test, holm, paired_test};
use crate::base::cancel;
use crate::base::error::bad_input;
use crate::base::text::one_line;

/// With more entries than this, each is compared with the first alone.
const MAX_ENTRIES_FOR_ALL_PAIRS: usize = 5;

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
}

/// Returns the pairs of entries to compare, as positions in `entries`.
pub fn choose_pairs(entries: &[Entry], baseline: Option<&str>) -> Result<Vec<(usize, usize)>> {
    let count = entries.len();
    let baseline = match baseline {
        Some(name) => position_of(entries, name)?,
        None if count > MAX_ENTRIES_FOR_ALL_PAIRS => 0,
        None => {
            let with_each_later = |first| (first + 1..count).map(move |second| (first, second));
            return Ok((0..count).flat_map(with_each_later).collect());
        }
    };
    let others = (0..count).filter(|other| *other != baseline);
    Ok(others.map(|other| (baseline, other)).collect())
}

fn position_of(entries: &[Entry], name: &str) -> Result<usize> {
    entries.iter().position(|entry| entry.name == name).ok_or_else(|| {
        let names = Vec::from_iter(entries.iter().map(|entry| entry.name.as_str()));
        let names = one_line(&names.join(", "), 1000);
        bad_input!("--baseline {name}: nothing has that name; choose one of: {names}")
    })
}

/// Compares each pair of entries, except those that have no instance in common.
pub fn compare(entries: &[Entry], pairs: &[(usize, usize)]) -> Result<Vec<Comparison>> {
    let shares: Vec<_> = entries
        .iter()
        .map(|entry| shares(&entry.candidates, |sample| sample.resolved))
        .collect();
    let mut comparisons = Vec::new();
    for &(first, second) in pairs {
        cancel::check()?;
        let mut common = Vec::new();
        for (id, &second) in &shares[second] {
            if let Some(&first) = shares[first].get(id) {
                common.push(Pair { first, second });
            }
        }
        comparisons.extend(Comparison::of(&entries[first], &entries[second], &common));
    }
    let p_values = Vec::from_iter(comparisons.iter().map(|comparison| comparison.p));
    for (comparison, corrected) in comparisons.iter_mut().zip(holm(&p_values)) {
        comparison.p_holm = corrected;
    }
    Ok(comparisons)
}

impl Comparison {
    fn of(first: &Entry, second: &Entry, pairs: &[Pair]) -> Option<Self> {
        let difference = Estimate::of_difference(pairs)?;
        let (test, p) = paired_test(pairs);
        Some(Self {
            first: first.name.clone(),
            second: second.name.clone(),
            difference,
            first_better: pairs.iter().filter(|pair| pair.difference() < 0.0).count(),
            second_better: pairs.iter().filter(|pair| pair.difference() > 0.0).count(),
            test,
            p,
            p_holm: p,
        })
    }
}
