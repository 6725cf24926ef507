//! Where reports go: the places in which each benchmark's users look for them.

use std::io;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::json_file::write_json;
use super::roster::{self, Roster};
use super::saved_logs::superseded_folder;
use super::tally::{LastCandidates, Tally};
use crate::base::notice;
use crate::base::text::file_name;
use crate::benchmark::{Dialect, Instance, swe_bench_report};
use crate::grade::CandidateResult;

const MAX_FOLDERS: usize = 5000;
const MAX_FINAL_REPORTS: usize = 500;
pub const REPORT_FILE: &str = "report.json";

#[derive(Clone, Copy, PartialEq, clap::ValueEnum, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum LogPolicy {
    /// Write a folder for each candidate, as the benchmarks do
    Files,
    /// Compress all logs into one file, which `proofbox logs` reads
    Packed,
    /// Pack only the logs of candidates that are not resolved
    Unresolved,
    /// Keep only the journal and the final reports
    None,
}

impl LogPolicy {
    pub fn for_a_run_of(candidates: usize) -> Self {
        if candidates > MAX_FOLDERS {
            Self::Packed
        } else {
            Self::Files
        }
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Layout {
    #[serde(skip)]
    pub out: PathBuf,
    pub run_id: String,
    /// Takes the place of `out` for the final reports.
    pub report_dir: Option<PathBuf>,
    /// Holds the files of benchmarks that have a layout of their own.
    pub workdir: Option<PathBuf>,
    pub logs: LogPolicy,
}

impl Layout {
    pub const RUNS: &str = "logs/run_evaluation";

    pub fn run_directory(&self) -> PathBuf {
        self.out.join(Self::RUNS).join(file_name(&self.run_id))
    }

    pub fn report_directory(&self) -> &Path {
        self.report_dir.as_ref().unwrap_or(&self.out)
    }

    /// Returns the folder of a model's last candidate for an instance, in SWE-bench's layout.
    pub(super) fn candidate_folder(&self, roster: &Roster, model: &str, instance_id: &str) -> PathBuf {
        self.run_directory()
            .join(roster.file_name(model))
            .join(roster.file_name(instance_id))
    }

    /// Returns the same in the benchmark's own layout, if it has one.
    pub fn own_folder(&self, roster: &Roster, instance: &Instance, model: &str) -> Option<PathBuf> {
        let own_layout = instance.benchmark().own_layout(instance)?;
        let workdir = self.workdir.clone().unwrap_or_else(|| self.out.join("workdir"));
        Some(roster.folder_for_model(&workdir, model).join(own_layout.folder))
    }

    /// Writes the report of the candidate whose files are in `folder`, in each layout. Removes it where the harness has none.
    pub fn write_reports(
        &self,
        roster: &Roster,
        folder: &Path,
        instance: &Instance,
        result: &CandidateResult,
    ) -> io::Result<()> {
        let write = |folder: &Path, report: Option<Value>| match report {
            Some(report) => write_json(&folder.join(REPORT_FILE), &report),
            None => crate::tree::remove(&folder.join(REPORT_FILE)),
        };
        let candidate = result.verdict.for_report();
        let is_last = !folder.ends_with(superseded_folder(result.index));
        let own_folder = self.own_folder(roster, instance, &result.model_name_or_path);
        if is_last && let Some(own_folder) = &own_folder {
            write(own_folder, instance.benchmark().own_report(instance, &candidate))?;
        }
        if own_folder.as_deref() != Some(folder) {
            write(folder, swe_bench_report::candidate_report(instance, &candidate))?;
        }
        Ok(())
    }

    /// Returns where a model's final report goes, given the model's file name.
    fn final_report_paths(&self, model_file_name: &str) -> [PathBuf; 2] {
        let name = format!("{model_file_name}.{}.json", file_name(&self.run_id));
        [self.report_directory().join(&name), self.out.join(name)]
    }

    /// Returns the final report that stands now, or null.
    pub fn earlier_report(&self, model: &str) -> Value {
        let read = |path: &PathBuf| serde_json::from_slice(&std::fs::read(path).ok()?).ok();
        self.final_report_paths(&file_name(model))
            .iter()
            .find_map(read)
            .unwrap_or_default()
    }

    /// Writes each model's final reports, and returns their paths.
    pub fn write_final_reports(&self, roster: &Roster, tally: &Tally) -> io::Result<Vec<PathBuf>> {
        if tally.last_candidates.len() > MAX_FINAL_REPORTS && self.logs != LogPolicy::Files {
            notice::say(format!(
                "with over {MAX_FINAL_REPORTS} models, none gets a report unless with --logs files"
            ));
            return Ok(Vec::new());
        }
        // The roster of a stream cannot know its models.
        let clashing = roster::clashing(tally.last_candidates.keys().map(String::as_str));
        let mut paths = Vec::new();
        for (model, results) in &tally.last_candidates {
            let name = if clashing.contains(model) {
                roster::distinct_file_name(model)
            } else {
                roster.file_name(model)
            };
            let [path, usual_path] = self.final_report_paths(&name);
            let report = swe_bench_final_report(roster, model, results);
            let mut reports = vec![(path.clone(), report.clone())];
            // Before version 5, the harness writes it there whatever it is told.
            if usual_path != path && !roster.has_version_5 {
                reports.push((usual_path, report));
            }
            let folder = roster.folder_for_model(self.report_directory(), model);
            reports.extend(own_final_reports(roster, results).map(|(name, report)| (folder.join(name), report)));
            for (path, report) in reports {
                write_json(&path, &report)?;
                paths.push(path);
            }
        }
        Ok(paths)
    }

    /// Renames the reports that an earlier run left for these models, so that none contradicts those of this run.
    ///
    /// `is_current` tells whether this run has already written the report of a model for an instance.
    pub fn set_aside_earlier_reports<'m>(
        &self,
        roster: &Roster,
        instances: &[Instance],
        models: impl IntoIterator<Item = &'m str>,
        is_current: impl Fn(&str, usize) -> bool,
    ) -> io::Result<()> {
        let workdir = self.workdir.clone().unwrap_or_else(|| self.out.join("workdir"));
        for model in models {
            let model_name = roster.file_name(model);
            let mut reports = Vec::from(self.final_report_paths(&model_name));
            // In the earlier run, the model's name may have clashed with another's.
            reports.extend(self.final_report_paths(&roster::distinct_file_name(model)));
            let folder = roster.folder_for_model(self.report_directory(), model);
            let dialects = Dialect::all()
                .iter()
                .filter(|dialect| instances.iter().any(|it| it.dialect == **dialect));
            let own_names = dialects.filter_map(|dialect| dialect.benchmark().own_final_report(&[]));
            reports.extend(own_names.map(|(name, _)| folder.join(name)));

            // A run may have a hundred thousand models, and most have no earlier files at all.
            let folders = [
                self.run_directory().join(&model_name),
                roster.folder_for_model(&workdir, model),
            ];
            if folders.iter().any(|folder| folder.exists()) {
                for (_, instance) in instances.iter().enumerate().filter(|(at, _)| !is_current(model, *at)) {
                    reports.push(self.candidate_folder(roster, model, &instance.id).join(REPORT_FILE));
                    reports.extend(self.own_folder(roster, instance, model).map(|it| it.join(REPORT_FILE)));
                }
            }
            reports.iter().try_for_each(|report| set_aside(report))?;
        }
        Ok(())
    }
}

/// Gives the file an ending that no script that collects reports looks for.
fn set_aside(report: &Path) -> io::Result<()> {
    match std::fs::rename(report, report.with_extension("json.earlier")) {
        Err(error) if matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::NotADirectory) => Ok(()),
        other => other,
    }
}

fn swe_bench_final_report(roster: &Roster, model: &str, results: &LastCandidates) -> Value {
    let passed_over = roster.passed_over.get(model).into_iter().flatten();
    swe_bench_report::final_report(&swe_bench_report::Run {
        instances: roster.instances.keys().map(String::as_str).collect(),
        results: results
            .iter()
            .map(|(id, result)| (id.as_str(), result.conclusion()))
            .collect(),
        passed_over: passed_over.map(String::as_str).collect(),
        has_version_5_keys: roster.has_version_5,
    })
}

/// Returns the file name and the contents of the own final report of each benchmark that has one, and results.
fn own_final_reports(roster: &Roster, results: &LastCandidates) -> impl Iterator<Item = (&'static str, Value)> {
    Dialect::all().iter().filter_map(|&dialect| {
        let own_results: Vec<_> = results
            .iter()
            .filter(|(_, result)| result.dialect == Some(dialect))
            .filter_map(|(id, result)| Some((roster.instances.get(id)?.as_deref()?, result.conclusion())))
            .collect();
        if own_results.is_empty() {
            return None;
        }
        dialect.benchmark().own_final_report(&own_results)
    })
}
