//! How each model did in each run, and how they compare. See docs/reports.md.

mod breakdown;
mod comparison;
mod figures;
mod patches;
mod row;
mod sample;
mod statistics;

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::path::PathBuf;
use std::rc::Rc;

use anyhow::Result;
pub use breakdown::Breakdown;
pub use comparison::Comparison;
pub use figures::{Figures, Rate, STAGES};
pub use patches::patch_of;
pub use row::{Row, Rows};
pub use sample::{Kept, Origin, Sample};
use serde::Serialize;
pub use statistics::{Estimate, Test};

use super::localise::Localised;
use crate::base::text::one_line;
use crate::store::Store;

/// Of the JSON, and of every other rendering.
pub const FORMAT: u32 = 1;
/// With a greater share of its patches gone, those that are left may not be typical of an entry.
const MOST_PATCHES_LOST: f64 = 0.05;

pub struct Run {
    pub id: String,
    pub folder: PathBuf,
    pub is_strict: bool,
    /// How many rows it was given.
    pub chosen: usize,
    pub clones: Option<PathBuf>,
    pub rows: Rc<Rows>,
    pub samples: Vec<Sample>,
}

pub struct Options<'a> {
    pub ks: &'a [usize],
    pub columns: &'a [String],
    pub baseline: Option<&'a str>,
}

/// One model in one run.
#[derive(Serialize)]
pub struct Entry {
    /// Unlike any other's.
    pub name: String,
    pub run_id: String,
    pub model: String,
    #[serde(flatten)]
    pub figures: Figures,
    /// In the order of their instances, then of the input.
    pub candidates: Vec<Sample>,
    #[serde(skip)]
    rows: Rc<Rows>,
    /// By instance id.
    #[serde(skip)]
    pub gold_functions: Rc<BTreeMap<String, Vec<String>>>,
}

impl Entry {
    pub fn row(&self, sample: &Sample) -> Option<&Row> {
        self.rows.get(&sample.instance_id)
    }
}

#[derive(Serialize)]
pub struct Analysis {
    format: u32,
    kind: &'static str,
    /// What a reader of the figures has to know.
    pub notes: Vec<String>,
    pub comparisons: Vec<Comparison>,
    pub breakdowns: Vec<Breakdown>,
    pub entries: Vec<Entry>,
}

impl Analysis {
    pub const KIND: &str = "proofbox_analysis";

    /// Reads saved patches, and the repositories that are at hand. Downloads have to be forbidden already.
    pub fn new(store: &Store, runs: Vec<Run>, options: &Options, mut notes: Vec<String>) -> Result<Self> {
        let ks = if options.ks.is_empty() {
            usual_ks(&runs)
        } else {
            options.ks.iter().copied().collect()
        };
        if runs.iter().any(|run| run.is_strict != runs[0].is_strict) {
            notes.push("Some of these runs were graded with --strict, and some without".into());
        }
        let (labels, mut entries, mut labels_of_entries) = (labels(&runs), Vec::new(), Vec::new());
        let (mut without_rows, mut without_sources) = (BTreeSet::new(), BTreeSet::new());
        let mut lost = Lost::default();
        for (mut run, label) in runs.into_iter().zip(&labels) {
            let golds = patches::measure(store, &mut run)?;
            without_sources.extend(golds.without_sources);
            let rowless = run
                .samples
                .iter()
                .filter(|it| !run.rows.is_empty() && !run.rows.contains_key(&it.instance_id));
            without_rows.extend(rowless.map(|sample| sample.instance_id.clone()));
            let gold_functions = Rc::new(golds.functions);
            for mut candidates in by_model(run.samples) {
                lost.account_for(&mut candidates);
                let model = candidates[0].model.clone();
                labels_of_entries.push(label);
                entries.push(Entry {
                    name: model.clone(),
                    run_id: run.id.clone(),
                    model,
                    figures: Figures::of(&candidates, run.chosen, &ks),
                    candidates,
                    rows: run.rows.clone(),
                    gold_functions: gold_functions.clone(),
                });
            }
        }
        if BTreeSet::from_iter(entries.iter().map(|entry| &entry.model)).len() < entries.len() {
            entries
                .iter_mut()
                .zip(labels_of_entries)
                .for_each(|(it, label)| it.name = format!("{label}/{}", it.model));
        }
        let (comparisons, apart) = comparison::all(&entries, options.baseline)?;
        notes.extend(lost.note());
        notes.extend(naming(
            without_rows,
            "The dataset has no row for",
            "they are not compared with gold",
        ));
        notes.extend(naming(
            without_sources,
            "No repository is at hand for",
            "functions are told from the hunks alone, and one that cannot be told counts neither way. Name clones with --repos",
        ));
        if let Some(k) = ks
            .iter()
            .find(|k| **k > 1 && entries.iter().all(|it| !it.figures.pass_at.contains_key(k)))
        {
            notes.push(format!(
                "No instance has {k} candidates with a verdict, so there is no pass@{k}"
            ));
        }
        if apart > 0 {
            notes.push(format!(
                "Pairs that share no instance with a verdict are not compared: {apart}"
            ));
        }
        let breakdowns = breakdown::all(&entries, options.columns);
        Ok(Self {
            format: FORMAT,
            kind: Self::KIND,
            notes,
            comparisons,
            breakdowns,
            entries,
        })
    }

    pub fn candidates(&self) -> impl Iterator<Item = (&Entry, &Sample)> {
        self.entries
            .iter()
            .flat_map(|entry| entry.candidates.iter().map(move |sample| (entry, sample)))
    }
}

/// Round ones, up to as many candidates as half of some model's instances have. Few instances would decide a greater k.
fn usual_ks(runs: &[Run]) -> BTreeSet<usize> {
    let mut counts = HashMap::<_, HashMap<_, usize>>::new();
    for (at, run) in runs.iter().enumerate() {
        for sample in run.samples.iter().filter(|sample| sample.resolved.is_some()) {
            *counts
                .entry((at, &sample.model))
                .or_default()
                .entry(&sample.instance_id)
                .or_default() += 1;
        }
    }
    let median = |counts: HashMap<_, usize>| {
        let mut counts = Vec::from_iter(counts.into_values());
        counts.sort();
        counts[counts.len() / 2]
    };
    let most = counts.into_values().map(median).max().unwrap_or(1);
    [1, 2, 5, 10, 100, 1000]
        .into_iter()
        .filter(|k| *k < most)
        .chain([most])
        .collect()
}

/// The runs' ids, or else their folders, or else both: whichever tells them apart.
fn labels(runs: &[Run]) -> Vec<String> {
    let folder = |run: &Run| run.folder.components().as_path().display().to_string();
    let last_part = |run: &Run| {
        run.folder
            .file_name()
            .map_or_else(|| folder(run), |it| it.display().to_string())
    };
    let both = |run: &Run| format!("{}/{}", folder(run), run.id);
    let ways: [&dyn Fn(&Run) -> String; 3] = [&|run| run.id.clone(), &last_part, &folder];
    let mut labels = ways.into_iter().map(|way| Vec::from_iter(runs.iter().map(way)));
    labels
        .find(|labels| BTreeSet::from_iter(labels).len() == runs.len())
        .unwrap_or_else(|| runs.iter().map(both).collect())
}

/// In the order in which the input first names them.
fn by_model(samples: Vec<Sample>) -> Vec<Vec<Sample>> {
    let mut models = HashMap::<String, Vec<Sample>>::new();
    samples
        .into_iter()
        .for_each(|sample| models.entry(sample.model.clone()).or_default().push(sample));
    let mut models = Vec::from_iter(models.into_values());
    models.sort_by_cached_key(|samples| samples.iter().map(|sample| sample.index).min());
    models
        .iter_mut()
        .for_each(|samples| samples.sort_by(|a, b| (&a.instance_id, a.index).cmp(&(&b.instance_id, b.index))));
    models
}

fn naming(ids: BTreeSet<String>, before: &str, after: &str) -> Option<String> {
    let others = if ids.len() > 1 {
        format!(" and {} more", ids.len() - 1)
    } else {
        String::new()
    };
    Some(format!("{before} {}{others}, so {after}", one_line(ids.first()?, 80)))
}

/// Patches that were not kept.
#[derive(Default)]
struct Lost {
    patches: usize,
    is_withheld: bool,
}

impl Lost {
    fn account_for(&mut self, samples: &mut [Sample]) {
        let lost = samples.iter().filter(|sample| sample.size.is_none()).count();
        self.patches += lost;
        // As under `--logs unresolved`, where only the failures would be judged.
        if lost as f64 > MOST_PATCHES_LOST * samples.len() as f64 {
            self.is_withheld = true;
            samples
                .iter_mut()
                .for_each(|sample| (sample.size, sample.localised) = (None, Localised::default()));
        }
    }

    fn note(&self) -> Option<String> {
        let effect = match self.is_withheld {
            true => "A model that lacks over 5% of its own gets no localisation or patch sizes, which would be biased",
            false => "Localisation and patch sizes leave them out",
        };
        (self.patches > 0).then(|| {
            format!(
                "Patches that the logs do not hold: {} (see eval's --logs). {effect}",
                self.patches
            )
        })
    }
}
