//! Reading a run's saved patches, to measure each and to compare it with the gold patch.

use std::collections::{BTreeMap, HashMap};

use anyhow::Result;

use super::row::Row;
use super::run::Run;
use super::sample::{Sample, SavedFile};
use crate::base::cancel;
use crate::base::digest::Digest;
use crate::benchmark::Outcome;
use crate::report::localise::{Footprint, Localised, Size, Target};
use crate::report::saved_logs::SavedLogs;
use crate::source::{Git, Repos};
use crate::store::Store;

/// What was learnt about a run's gold patches while its candidates were measured.
#[derive(Default)]
pub struct GoldPatches {
    /// The functions that each changes, by instance id.
    pub functions: BTreeMap<String, Vec<String>>,
    /// The instances whose base files were not found, so that their functions were guessed from the hunks.
    pub instances_without_sources: Vec<String>,
}

struct Measurement {
    size: Size,
    functions: Vec<String>,
    localised: Localised,
}

/// Fills in each sample's size, functions and localisation. The caller must have forbidden downloads.
pub fn measure(store: &Store, run: &mut Run) -> Result<GoldPatches> {
    let mut gold = GoldPatches::default();
    let mut logs = SavedLogs::default();
    let mut repositories = HashMap::<&str, Vec<Git>>::new();
    // In this order, each pack of logs is opened only once.
    run.samples
        .sort_by(|a, b| (&a.origin, &a.instance_id).cmp(&(&b.origin, &b.instance_id)));
    for samples in run.samples.chunk_by_mut(|a, b| a.instance_id == b.instance_id) {
        let id = samples[0].instance_id.clone();
        let row = run.rows.get(&id);
        let target = row.and_then(|row| {
            let copies = repositories
                .entry(&row.repo)
                .or_insert_with(|| local_copies(store, run.clones.as_deref(), &row.repo));
            target(row, copies)
        });
        if let Some(target) = &target {
            if target.lacks_a_source {
                tracing::debug!("{id}: a file that the gold patch changes is in no local repository");
                gold.instances_without_sources.push(id.clone());
            }
            gold.functions.insert(id, target.gold().function_names());
        }
        measure_instance(samples, row, target.as_ref(), &mut logs)?;
    }
    Ok(gold)
}

/// Measures the candidates of one instance. Equal patches are read and measured once.
fn measure_instance(
    samples: &mut [Sample],
    row: Option<&Row>,
    target: Option<&Target>,
    logs: &mut SavedLogs,
) -> Result<()> {
    let mut measured = HashMap::<Digest, Measurement>::new();
    for sample in samples {
        cancel::check()?;
        if !measured.contains_key(&sample.patch)
            && let Some(patch) = patch_of(sample, row, logs)
        {
            measured.insert(sample.patch, measure_patch(&patch, target));
        }
        if let Some(measurement) = measured.get(&sample.patch) {
            sample.size = Some(measurement.size);
            sample.functions = measurement.functions.clone();
            sample.set_localised(measurement.localised);
        }
    }
    Ok(())
}

fn measure_patch(patch: &str, target: Option<&Target>) -> Measurement {
    let (footprint, localised) = match target {
        Some(target) => target.compare(patch),
        None => (Footprint::of(patch), Localised::default()),
    };
    Measurement {
        size: footprint.size,
        functions: footprint.function_names(),
        localised,
    }
}

/// Returns the user's clone of `repo` and the store's mirror of it, as far as they exist.
fn local_copies(store: &Store, clones: Option<&std::path::Path>, repo: &str) -> Vec<Git> {
    [clones.map(ToOwned::to_owned), None]
        .into_iter()
        .filter_map(|clones| Repos::new(clones).ok()?.whole(store, repo).ok())
        .collect()
}

/// Returns the places that the row's gold patch changes, if it has one.
fn target(row: &Row, repositories: &[Git]) -> Option<Target> {
    let read_base_file = |path: &str| {
        let object = format!("{}:{path}", row.base_commit);
        let bytes = repositories
            .iter()
            .find_map(|git| git.output(&["cat-file", "blob", &object], &[]).ok())?;
        Some(String::from_utf8_lossy(&bytes).into_owned())
    };
    Some(Target::new(row.gold.as_ref()?, read_base_file))
}

/// Returns the sample's patch. An empty patch and the gold patch are known even if the run saved no logs.
pub fn patch_of(sample: &Sample, row: Option<&Row>, logs: &mut SavedLogs) -> Option<String> {
    if sample.outcome == Outcome::EmptyPatch {
        return Some(String::new());
    }
    match sample.read(logs, SavedFile::Patch) {
        Some(bytes) => Some(String::from_utf8_lossy(&bytes).into_owned()),
        None => row?.gold.clone().filter(|gold| Digest::of(gold) == sample.patch),
    }
}
