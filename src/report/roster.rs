//! Who is in a run. It is kept with the journal, so that final reports can be written without the dataset.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::base::digest::Digest;
use crate::base::text::file_name;
use crate::benchmark::Instance;

#[derive(Default, Serialize, Deserialize)]
pub struct Roster {
    /// Maps each instance's id to its name in its benchmark's own final report, if there is such a report.
    pub instances: BTreeMap<String, Option<String>>,
    /// Whether any instance's benchmark has SWE-bench 5's files.
    pub has_version_5: bool,
    has_several_models: bool,
    /// For each model, holds the instances that have a prediction and were not chosen.
    pub passed_over: BTreeMap<String, BTreeSet<String>>,
    /// The models and instances whose usual file name is another one's too.
    #[serde(default)]
    clashing_names: BTreeSet<String>,
}

impl Roster {
    pub fn new<'m>(
        instances: &[Instance],
        models: impl Iterator<Item = &'m str>,
        passed_over: BTreeMap<String, BTreeSet<String>>,
    ) -> Self {
        let models: BTreeSet<&str> = models.collect();
        let mut roster = Self {
            has_several_models: models.len() > 1,
            passed_over,
            clashing_names: clashing(models),
            ..Self::default()
        };
        roster
            .clashing_names
            .extend(clashing(instances.iter().map(|instance| instance.id.as_str())));
        roster.set_instances(instances);
        roster
    }

    pub fn set_instances(&mut self, instances: &[Instance]) {
        let entry = |instance: &Instance| {
            let own_layout = instance.benchmark().own_layout(instance);
            (instance.id.clone(), own_layout.map(|layout| layout.id))
        };
        self.instances = instances.iter().map(entry).collect();
        self.has_version_5 = instances.iter().any(|instance| instance.rules().has_version_5_files);
    }

    /// Returns a file name for a model or an instance that no other in this run has.
    pub fn file_name(&self, name: &str) -> String {
        if self.clashing_names.contains(name) {
            distinct_file_name(name)
        } else {
            file_name(name)
        }
    }

    /// A benchmark's own layout has no place for a model, so where there are several, each gets a folder in `folder`.
    pub(super) fn folder_for_model(&self, folder: &Path, model: &str) -> PathBuf {
        if self.has_several_models {
            folder.join(self.file_name(model))
        } else {
            folder.to_owned()
        }
    }
}

/// Returns those of the distinct `names` that must give way: `org/m` does if there is also an `org__m`.
pub(super) fn clashing<'n>(names: impl IntoIterator<Item = &'n str>) -> BTreeSet<String> {
    let mut by_file_name = HashMap::<String, Vec<&str>>::new();
    for name in names {
        by_file_name.entry(file_name(name)).or_default().push(name);
    }
    let mut clashing = BTreeSet::new();
    for (shared, names) in by_file_name.into_iter().filter(|(_, names)| names.len() > 1) {
        clashing.extend(names.into_iter().filter(|name| *name != shared).map(str::to_owned));
    }
    clashing
}

pub(super) fn distinct_file_name(name: &str) -> String {
    format!("{}-{}", file_name(name), &Digest::of(name).hex()[..8])
}
