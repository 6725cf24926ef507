//! Two entries on the instances that both have a verdict for.

use anyhow::Result;
use serde::Serialize;

use super::Entry;
use super::figures::shares;
use super::statistics::{Estimate, Share, Test, holm, paired_test};
use crate::base::cancel;
use crate::base::error::bad_input;
use crate::base::text::one_line;

/// With more entries, each is compared with the first alone.
const MOST_FOR_ALL_PAIRS: usize = 5;

#[derive(Serialize)]
pub struct Comparison {
    pub first: String,
    pub second: String,
    /// The second's resolved rate less the first's.
    pub difference: Estimate,
    /// How many instances each did better on.
    pub first_better: usize,
    pub second_better: usize,
    pub test: Test,
    pub p: f64,
    /// Corrected for the number of comparisons.
    pub p_holm: f64,
}

/// Also returns how many pairs share no instance.
pub fn all(entries: &[Entry], baseline: Option<&str>) -> Result<(Vec<Comparison>, usize)> {
    let count = entries.len();
    let baseline = baseline.map(|name| {
        entries.iter().position(|entry| entry.name == name).ok_or_else(|| {
            let names = Vec::from_iter(entries.iter().map(|entry| entry.name.as_str())).join(", ");
            bad_input!(
                "--baseline {name}: nothing has that name; choose one of: {}",
                one_line(&names, 1000)
            )
        })
    });
    let pairs: Vec<(usize, usize)> = match baseline.transpose()?.or((count > MOST_FOR_ALL_PAIRS).then_some(0)) {
        Some(first) => (0..count)
            .filter(|second| *second != first)
            .map(|second| (first, second))
            .collect(),
        None => (0..count)
            .flat_map(|first| (first + 1..count).map(move |second| (first, second)))
            .collect(),
    };
    let shares = Vec::from_iter(
        entries
            .iter()
            .map(|entry| shares(&entry.candidates, |sample| sample.resolved)),
    );
    let mut comparisons = Vec::new();
    for &(first, second) in &pairs {
        cancel::check()?;
        let common = shares[second]
            .iter()
            .filter_map(|(id, share)| Some((*shares[first].get(id)?, *share)));
        comparisons.extend(Comparison::of(
            &entries[first].name,
            &entries[second].name,
            &Vec::from_iter(common),
        ));
    }
    let corrected = holm(&Vec::from_iter(comparisons.iter().map(|comparison| comparison.p)));
    comparisons
        .iter_mut()
        .zip(corrected)
        .for_each(|(comparison, p)| comparison.p_holm = p);
    let apart = pairs.len() - comparisons.len();
    Ok((comparisons, apart))
}

impl Comparison {
    fn of(first: &str, second: &str, pairs: &[(Share, Share)]) -> Option<Self> {
        let (difference, (test, p)) = (Estimate::of_difference(pairs)?, paired_test(pairs));
        Some(Self {
            first: first.into(),
            second: second.into(),
            difference,
            first_better: pairs
                .iter()
                .filter(|(first, second)| first.mean() > second.mean())
                .count(),
            second_better: pairs
                .iter()
                .filter(|(first, second)| first.mean() < second.mean())
                .count(),
            test,
            p,
            p_holm: p,
        })
    }
}
