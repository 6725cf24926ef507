//! Reading a run's saved patches, to measure each and to compare it with gold.

use std::collections::{BTreeMap, HashMap};

use anyhow::Result;

use super::{Kept, Row, Run, Sample};
use crate::base::cancel;
use crate::base::digest::Digest;
use crate::grade::Outcome;
use crate::report::SavedLogs;
use crate::report::localise::{Footprint, Localised, Size, Target};
use crate::source::{Git, Repos};
use crate::store::Store;

/// What was learnt of gold on the way.
#[derive(Default)]
pub struct Golds {
    /// By instance id.
    pub functions: BTreeMap<String, Vec<String>>,
    /// The instances whose functions were told from hunks alone.
    pub without_sources: Vec<String>,
}

/// Fills in each sample's size, functions and localisation. Downloads have to be forbidden already.
pub fn measure(store: &Store, run: &mut Run) -> Result<Golds> {
    let (mut golds, mut logs, mut repositories) = (Golds::default(), SavedLogs::default(), HashMap::new());
    let repos = [run.clones.clone(), None].map(|clones| Repos::new(clones).ok());
    // So that each pack of logs is opened once.
    run.samples
        .sort_by(|a, b| (&a.origin, &a.instance_id).cmp(&(&b.origin, &b.instance_id)));
    for samples in run.samples.chunk_by_mut(|a, b| a.instance_id == b.instance_id) {
        let (id, row) = (samples[0].instance_id.clone(), run.rows.get(&samples[0].instance_id));
        let target = row.and_then(|row| {
            let find = || {
                repos
                    .iter()
                    .flatten()
                    .filter_map(|repos| repos.whole(store, &row.repo).ok())
                    .collect()
            };
            target(row, repositories.entry(&row.repo).or_insert_with(find) as &Vec<Git>)
        });
        if let Some(target) = &target {
            golds.without_sources.extend(target.lacks_a_source.then(|| id.clone()));
            golds.functions.insert(id, target.gold().function_names());
        }
        let mut known = HashMap::<Digest, (Size, Vec<String>, Localised)>::new();
        for sample in samples {
            cancel::check()?;
            let found = known.get(&sample.patch).cloned().or_else(|| {
                let patch = patch_of(sample, row, &mut logs)?;
                let alone = || (Footprint::of(&patch), Localised::default());
                let (footprint, localised) = target.as_ref().map_or_else(alone, |target| target.judge(&patch));
                Some((footprint.size, footprint.function_names(), localised))
            });
            if let Some(found) = found {
                known.insert(sample.patch, found.clone());
                (sample.size, sample.functions, sample.localised) = (Some(found.0), found.1, found.2);
            }
        }
    }
    Ok(golds)
}

fn target(row: &Row, repositories: &[Git]) -> Option<Target> {
    let read = |path: &str| {
        let name = format!("{}:{path}", row.base_commit);
        let bytes = repositories
            .iter()
            .find_map(|git| git.output(&["cat-file", "blob", &name], &[]).ok())?;
        Some(String::from_utf8_lossy(&bytes).into_owned())
    };
    Some(Target::new(row.gold.as_ref()?, read))
}

/// An empty patch and gold's are known even where no logs are kept.
pub fn patch_of(sample: &Sample, row: Option<&Row>, logs: &mut SavedLogs) -> Option<String> {
    if sample.outcome == Outcome::EmptyPatch {
        return Some(String::new());
    }
    let kept = sample
        .read(logs, Kept::Patch)
        .map(|bytes| String::from_utf8_lossy(&bytes).into_owned());
    kept.or_else(|| row?.gold.clone().filter(|gold| Digest::of(gold) == sample.patch))
}
