//! One model's total over runs on different datasets.

use std::collections::{BTreeMap, HashSet};

use serde::Serialize;

use super::entry::Entry;
use super::figures::{Official, Rate};

#[derive(Serialize)]
pub struct ModelTotal {
    pub model: String,
    /// The names of the entries that it sums.
    pub entries: Vec<String>,
    /// An instance that several runs share counts once, with the candidates of all.
    pub resolved: Option<Rate>,
    /// It is unknown if the runs share an instance, which then has no one last candidate.
    pub official: Option<Official>,
}

impl ModelTotal {
    /// Returns `None` if one run has every instance, since the others then only repeat it.
    fn of(entries: &[&Entry]) -> Option<Self> {
        let sizes = || entries.iter().map(|entry| entry.instance_ids.len());
        let all_ids: HashSet<&String> = entries.iter().flat_map(|entry| entry.instance_ids.iter()).collect();
        if sizes().any(|size| size == all_ids.len()) {
            return None;
        }
        let mut official = None;
        if sizes().sum::<usize>() == all_ids.len() {
            official = Some(Official::sum(entries.iter().map(|entry| &entry.figures.official)));
        }
        let samples = entries.iter().flat_map(|entry| &entry.candidates);
        Some(Self {
            model: entries[0].model.clone(),
            entries: entries.iter().map(|entry| entry.name.clone()).collect(),
            resolved: Rate::of(samples, |sample| sample.resolved),
            official,
        })
    }
}

/// Returns a total for each model whose runs were on different instances.
pub fn by_model(entries: &[Entry]) -> Vec<ModelTotal> {
    let mut by_model = BTreeMap::<&str, Vec<&Entry>>::new();
    for entry in entries {
        by_model.entry(&entry.model).or_default().push(entry);
    }
    let in_several_runs = by_model.values().filter(|entries| entries.len() > 1);
    in_several_runs.filter_map(|entries| ModelTotal::of(entries)).collect()
}
