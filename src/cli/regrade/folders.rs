//! Regrades a run of an official harness, from the folder that it left for each candidate.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use anyhow::Result;
use serde::Deserialize;
use serde_json::Value;

use super::flags::Flags;
use crate::base::error::bad_input;
use crate::base::text::file_name;
use crate::benchmark::{Dataset, Instance};
use crate::cli::report::{Context, SourceFlags};
use crate::cli::workload::{DatasetFlags, require_plan};
use crate::dataset::{Candidate, Patch};
use crate::grade::{CandidateResult, Digests, Plan};
use crate::harness::Harness;
use crate::report::analysis::{Origin, SavedFile};
use crate::report::{Layout, LogPolicy, Roster};
use crate::store::Store;
use crate::verdict::regrade;

/// The place of one candidate's files.
struct CandidateFolder {
    model: String,
    instance: usize,
    path: PathBuf,
}

/// What a harness's final report says of the candidates that have no folder.
struct FinalReport {
    empty_patch_ids: BTreeSet<String>,
    /// These include the instances that had a prediction and were not chosen.
    submitted_ids: BTreeSet<String>,
}

/// Decides each candidate again, rewrites its reports and hands its result to `count`. Returns the run's context.
pub fn from_folders(
    store: &Store,
    flags: &Flags,
    source: &SourceFlags,
    mut count: impl FnMut(&CandidateResult, Origin) -> Result<()>,
) -> Result<Context> {
    let (run_id, run_directories) = match flags.workdir {
        Some(_) => {
            let run_id = source.run.run_ids.first().cloned().unwrap_or("run".into());
            // Multi-SWE-bench's work directory has no run directories.
            (run_id, Vec::new())
        }
        None => source.run.locate()?,
    };
    let recorded = match run_directories.first() {
        Some(directory) => recorded_dataset(directory),
        None => DatasetFlags::default(),
    };
    let dataset = flags.dataset(source.dataset(&recorded))?;
    let workload = flags.load(store, &dataset, true)?;
    let tasks = workload.tasks()?;
    let instances = &workload.dataset.instances;
    let layout = Layout {
        out: source.run.outs[0].clone(),
        run_id,
        report_dir: source.report_dir.clone(),
        workdir: flags.workdir.clone(),
        logs: LogPolicy::Files,
    };

    let mut folders = match flags.workdir {
        Some(_) => folders_in_workdir(&layout, instances),
        None => folders_by_model(&run_directories, instances),
    };
    let reports = read_final_reports(&layout, &folders);
    folders.retain(|folder| {
        let has_empty_patch = reports[&folder.model]
            .empty_patch_ids
            .contains(&instances[folder.instance].id);
        has_empty_patch || folder.path.is_dir()
    });
    if folders.is_empty() {
        let place = flags.workdir.clone().unwrap_or_else(|| layout.run_directory());
        return Err(bad_input!(
            "{}: has no logs for this dataset's instances; is it the right one?",
            place.display()
        ));
    }
    let models = folders.iter().map(|folder| folder.model.as_str());
    let roster = Roster::new(instances, models, passed_over(reports, &workload.dataset));

    // All are decided before any report is replaced, so that an error leaves the run as it was.
    let builder = flags.builder(store);
    let harness = Harness::new(&builder, true);
    let mut results = Vec::new();
    for (index, folder) in folders.iter().enumerate() {
        results.push(folder.decide(index, require_plan(&tasks[folder.instance])?, &harness)?);
    }
    for (folder, result) in folders.into_iter().zip(results) {
        layout.write_reports(&roster, &folder.path, &instances[folder.instance], &result)?;
        count(&result, Origin::Folder(folder.path))?;
    }
    Ok(Context {
        layout,
        roster,
        dataset,
        is_check: false,
        is_strict: flags.is_strict(true),
    })
}

/// Returns where each model's files for each instance would be, in SWE-bench's layout.
fn folders_by_model(run_directories: &[PathBuf], instances: &[Instance]) -> Vec<CandidateFolder> {
    let mut model_folders = BTreeSet::new();
    for directory in run_directories {
        let Ok(entries) = std::fs::read_dir(directory) else {
            continue;
        };
        model_folders.extend(entries.flatten().map(|entry| entry.path()));
    }
    let mut folders = Vec::new();
    for model_folder in model_folders {
        let model = model_folder.file_name().unwrap_or_default().to_string_lossy();
        for (position, instance) in instances.iter().enumerate() {
            folders.push(CandidateFolder {
                model: model.to_string(),
                instance: position,
                path: model_folder.join(file_name(&instance.id)),
            });
        }
    }
    folders
}

/// Returns where each instance's files would be in Multi-SWE-bench's work directory, which names no model.
fn folders_in_workdir(layout: &Layout, instances: &[Instance]) -> Vec<CandidateFolder> {
    let roster = Roster::new(instances, std::iter::empty(), BTreeMap::new());
    let mut folders = Vec::new();
    for (position, instance) in instances.iter().enumerate() {
        if let Some(path) = layout.own_folder(&roster, instance, "") {
            folders.push(CandidateFolder {
                model: "model".into(),
                instance: position,
                path,
            });
        }
    }
    folders
}

/// Reads the final report of each model in `folders`. A missing report lists nothing.
fn read_final_reports(layout: &Layout, folders: &[CandidateFolder]) -> BTreeMap<String, FinalReport> {
    let models: BTreeSet<&String> = folders.iter().map(|folder| &folder.model).collect();
    let mut reports = BTreeMap::new();
    for model in models {
        let json = layout.earlier_report(model);
        let list = |key: &str| BTreeSet::deserialize(&json[key]).unwrap_or_default();
        let report = FinalReport {
            empty_patch_ids: list("empty_patch_ids"),
            submitted_ids: list("submitted_ids"),
        };
        reports.insert(model.clone(), report);
    }
    reports
}

/// Returns, for each model, the instances that it had a prediction for and that are not among the chosen rows.
fn passed_over(reports: BTreeMap<String, FinalReport>, dataset: &Dataset) -> BTreeMap<String, BTreeSet<String>> {
    let mut by_model = BTreeMap::new();
    for (model, report) in reports {
        let mut ids = report.submitted_ids;
        ids.retain(|id| dataset.position(id).is_none());
        by_model.insert(model, ids);
    }
    by_model
}

impl CandidateFolder {
    fn decide(&self, index: usize, plan: &Plan, harness: &Harness) -> Result<CandidateResult> {
        let patch = match SavedFile::Patch.in_folder(&self.path)? {
            Some(patch) => patch,
            // The harness makes a folder only for a patch that is not empty, so any text can stand in for the unsaved
            // one.
            None if self.path.is_dir() => "not kept".into(),
            None => Vec::new(),
        };
        let log = SavedFile::TestOutput.in_folder(&self.path)?;
        let patch_text = String::from_utf8_lossy(&patch);
        let log = log.as_deref();
        let answer = match log.and_then(|log| log.get(regrade::test_output(&plan.procedure, log)?)) {
            Some(output) => harness.parse(&plan.procedure.parser, output)?,
            None => None,
        };
        let Some(mut verdict) = regrade::from_harness_log(plan.judge(), plan.is_strict, &patch_text, log, answer)
        else {
            return Err(bad_input!(
                "{}: the log does not say how its test step ended, which decides; grade it anew",
                self.path.display()
            ));
        };
        plan.label(&mut verdict);
        let candidate = Candidate::new(
            index,
            self.instance,
            self.model.clone(),
            Patch::from_bytes(Some(&patch)),
        );
        let digests = Digests::of_patch(candidate.patch.digest());
        Ok(CandidateResult::new(plan.instance, &candidate, verdict, digests))
    }
}

/// Returns the dataset that SWE-bench 5's `run.json` names. Without that file, the flags name none.
fn recorded_dataset(run_directory: &Path) -> DatasetFlags {
    let text = std::fs::read(run_directory.join("run.json")).unwrap_or_default();
    let metadata: Value = serde_json::from_slice(&text).unwrap_or_default();
    let source = metadata["task_repo"].as_str().or(metadata["dataset"].as_str());
    DatasetFlags {
        datasets: Vec::from_iter(source.map(PathBuf::from)),
        split: metadata["split"].as_str().map(str::to_owned),
        ..DatasetFlags::default()
    }
}
