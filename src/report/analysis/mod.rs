//! How each model did in each run, and how they compare. See docs/reference/reports.md.

mod breakdown;
mod comparison;
mod entry;
mod failing_tests;
mod figures;
mod gaps;
mod instances;
mod patches;
mod row;
mod run;
mod sample;
mod statistics;
mod suspicion;
mod test_names;
mod totals;

use std::collections::BTreeSet;
use std::rc::Rc;

use anyhow::Result;
pub use breakdown::Breakdown;
pub use comparison::{Comparison, Comparisons, NotCompared};
pub use entry::Entry;
pub use failing_tests::FailingTest;
pub use figures::{Figures, Official, Rate, STAGES};
use gaps::Gaps;
pub use instances::InstanceTotals;
pub use patches::patch_of;
pub use row::{Row, Rows};
pub use run::Run;
pub use sample::{Cpu, Origin, Sample, SavedFile};
use serde::Serialize;
pub use statistics::{Estimate, Share, Test};
pub use suspicion::Suspicion;
pub use test_names::TestNames;
pub use totals::ModelTotal;

use crate::store::Store;

/// The format version of the JSON, and of every other rendering.
pub const FORMAT: u32 = 1;
const ROUND_KS: [usize; 6] = [1, 2, 5, 10, 100, 1000];

pub struct Options<'a> {
    /// The values of k for pass@k. If it is empty, they are chosen from the number of candidates.
    pub ks: &'a [usize],
    /// Further columns of the dataset to break the resolved rate down by.
    pub columns: &'a [String],
    /// The name of the entry that every other is compared with.
    pub baseline: Option<&'a str>,
}

#[derive(Serialize)]
pub struct Analysis {
    format: u32,
    kind: &'static str,
    /// What a reader of the figures has to know.
    pub notes: Vec<String>,
    #[serde(flatten)]
    pub comparisons: Comparisons,
    pub totals: Vec<ModelTotal>,
    pub failing_tests: Vec<FailingTest>,
    pub instances: Vec<InstanceTotals>,
    pub breakdowns: Vec<Breakdown>,
    pub entries: Vec<Entry>,
}

impl Analysis {
    pub const KIND: &str = "proofbox_analysis";

    /// Analyses `runs`, reading their saved patches and any local repositories.
    ///
    /// The caller must have forbidden downloads, or a missing repository would be cloned.
    pub fn new(store: &Store, runs: Vec<Run>, options: &Options, mut notes: Vec<String>) -> Result<Self> {
        let ks = if options.ks.is_empty() {
            default_ks(&runs)
        } else {
            options.ks.iter().copied().collect()
        };
        if runs.iter().any(|run| run.is_strict != runs[0].is_strict) {
            notes.push("Some of these runs were graded with --no-strict, and some without".into());
        }

        let mut gaps = Gaps::default();
        let entries = entries(store, runs, &ks, &mut gaps)?;
        notes.extend(gaps.notes());

        let has_pass_at = |k: usize| entries.iter().any(|entry| entry.figures.pass_at.contains_key(&k));
        if let Some(k) = ks.into_iter().find(|&k| k > 1 && !has_pass_at(k)) {
            notes.push(format!(
                "No instance has {k} candidates with a verdict, so there is no pass@{k}"
            ));
        }

        Ok(Self {
            format: FORMAT,
            kind: Self::KIND,
            notes,
            comparisons: Comparisons::of(&entries, options.baseline)?,
            totals: totals::by_model(&entries),
            failing_tests: failing_tests::most_frequent(&entries),
            instances: instances::totals(&entries),
            breakdowns: breakdown::all(&entries, options.columns),
            entries,
        })
    }

    /// Returns every candidate, with the entry that it belongs to.
    pub fn candidates(&self) -> impl Iterator<Item = (&Entry, &Sample)> {
        self.entries
            .iter()
            .flat_map(|entry| entry.candidates.iter().map(move |sample| (entry, sample)))
    }

    /// Returns the candidates that deserve a second look. Those that some rules resolve come first.
    pub fn suspicious(&self) -> Vec<(&Entry, &Sample)> {
        let mut found = Vec::from_iter(self.candidates().filter(|(_, sample)| !sample.suspicions.is_empty()));
        found.sort_by_key(|(_, sample)| (sample.resolved != Some(true), !sample.benchmark_resolved));
        found
    }
}

/// Returns an entry for each model of each run.
fn entries(store: &Store, runs: Vec<Run>, ks: &BTreeSet<usize>, gaps: &mut Gaps) -> Result<Vec<Entry>> {
    let labels = run::distinct_labels(&runs);
    let mut entries = Vec::new();
    for (mut run, label) in runs.into_iter().zip(labels) {
        let gold = patches::measure(store, &mut run)?;
        gaps.instances_without_sources.extend(gold.instances_without_sources);
        gaps.instances_without_rows.extend(run.instances_without_rows());
        let gold_functions = Rc::new(gold.functions);
        for mut candidates in run.take_samples_by_model() {
            gaps.withhold_biased_measurements(&mut candidates);
            let model = candidates[0].model.clone();
            entries.push(Entry {
                name: format!("{label}/{model}"),
                run_id: run.id.clone(),
                model,
                figures: Figures::of(&candidates, run.instance_ids.len(), ks),
                candidates,
                rows: run.rows.clone(),
                instance_ids: run.instance_ids.clone(),
                gold_functions: gold_functions.clone(),
            });
        }
    }
    // The run's label is needed only where two runs have the same model.
    let models = BTreeSet::from_iter(entries.iter().map(|entry| &entry.model));
    if models.len() == entries.len() {
        for entry in &mut entries {
            entry.name = entry.model.clone();
        }
    }
    Ok(entries)
}

/// Returns round values of k up to the median number of candidates, since few instances would decide a greater k.
fn default_ks(runs: &[Run]) -> BTreeSet<usize> {
    let largest = runs.iter().flat_map(Run::median_candidate_counts).max().unwrap_or(1);
    ROUND_KS.into_iter().filter(|k| *k < largest).chain([largest]).collect()
}
