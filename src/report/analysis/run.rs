//! One run, as it is given to an analysis.

use std::collections::{BTreeSet, HashMap};
use std::path::PathBuf;
use std::rc::Rc;

use super::row::Rows;
use super::sample::Sample;

pub struct Run {
    pub id: String,
    /// The run's `--out`.
    pub folder: PathBuf,
    pub is_strict: bool,
    /// The instances that the run was asked to grade, with or without a candidate.
    pub instance_ids: Rc<Vec<String>>,
    /// The folder of clones in which to look for the base commits' files.
    pub clones: Option<PathBuf>,
    /// It is empty if the dataset could not be read.
    pub rows: Rc<Rows>,
    pub samples: Vec<Sample>,
}

impl Run {
    /// Returns the ids of the instances that have a candidate but are missing from a dataset that could be read.
    pub fn instances_without_rows(&self) -> Vec<String> {
        if self.rows.is_empty() {
            return Vec::new();
        }
        let ids = self.samples.iter().map(|sample| &sample.instance_id);
        ids.filter(|id| !self.rows.contains_key(*id)).cloned().collect()
    }

    /// Takes the samples out, grouped by model.
    ///
    /// Models are in the order in which the input first names them, and their samples are sorted by instance.
    pub fn take_samples_by_model(&mut self) -> Vec<Vec<Sample>> {
        let mut by_model = HashMap::<String, Vec<Sample>>::new();
        for sample in self.samples.drain(..) {
            by_model.entry(sample.model.clone()).or_default().push(sample);
        }
        let mut groups = Vec::from_iter(by_model.into_values());
        groups.sort_by_cached_key(|samples| samples.iter().map(|sample| sample.index).min());
        for samples in &mut groups {
            samples.sort_by(|a, b| (&a.instance_id, a.index).cmp(&(&b.instance_id, b.index)));
        }
        groups
    }

    /// Returns, for each model, the median number of candidates with a verdict that its instances have.
    pub fn median_candidate_counts(&self) -> Vec<usize> {
        let mut by_model = HashMap::<&str, HashMap<&str, usize>>::new();
        for sample in self.samples.iter().filter(|sample| sample.has_verdict()) {
            let by_instance = by_model.entry(&sample.model).or_default();
            *by_instance.entry(&sample.instance_id).or_default() += 1;
        }
        let median = |by_instance: HashMap<&str, usize>| {
            let mut counts = Vec::from_iter(by_instance.into_values());
            counts.sort();
            counts[counts.len() / 2]
        };
        by_model.into_values().map(median).collect()
    }

    fn folder_path(&self) -> String {
        self.folder.components().as_path().display().to_string()
    }

    fn folder_name(&self) -> String {
        match self.folder.file_name() {
            Some(name) => name.display().to_string(),
            None => self.folder_path(),
        }
    }
}

/// Returns a label for each run: the first of their ids, folder names and folder paths that tells them all apart.
pub fn distinct_labels(runs: &[Run]) -> Vec<String> {
    let schemes: [fn(&Run) -> String; 3] = [|run| run.id.clone(), Run::folder_name, Run::folder_path];
    for scheme in schemes {
        let labels = Vec::from_iter(runs.iter().map(scheme));
        if BTreeSet::from_iter(&labels).len() == runs.len() {
            return labels;
        }
    }
    let path_and_id = |run: &Run| format!("{}/{}", run.folder_path(), run.id);
    runs.iter().map(path_and_id).collect()
}
