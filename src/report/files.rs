//! Where logs and reports go: the places in which the benchmarks' users look for them.

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::io;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{Tally, log_pack, multi_swe_bench, swe_bench, write_json};
use crate::base::digest::Digest;
use crate::base::notice;
use crate::base::text::file_name;
use crate::dataset::{Candidate, Dialect, Instance};
use crate::grade::{Graded, Outcome, Record, Task};
use crate::store::writer_name;

const MOST_FOLDERS: usize = 5000;
const MOST_FINAL_REPORTS: usize = 500;

#[derive(Clone, Copy, PartialEq, clap::ValueEnum, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum LogPolicy {
    /// A folder for each candidate, as the benchmarks have it
    Files,
    /// All in one file
    Packed,
    /// Packed, and only those of candidates that are not resolved
    Unresolved,
    None,
}

impl LogPolicy {
    pub fn for_a_run_of(candidates: usize) -> Self {
        if candidates > MOST_FOLDERS {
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
    /// In place of `out`, for the final reports.
    pub report_dir: Option<PathBuf>,
    /// Multi-SWE-bench's.
    pub workdir: Option<PathBuf>,
    pub logs: LogPolicy,
}

/// What the final reports need besides the results, so that a merge needs no dataset.
#[derive(Default, Serialize, Deserialize)]
pub struct Roster {
    /// With the id that Multi-SWE-bench gives it, if it is of that dialect.
    pub instances: BTreeMap<String, Option<String>>,
    pub has_version_5: bool,
    has_several_models: bool,
    /// By model, the instances that have a prediction and were not chosen.
    pub passed_over: BTreeMap<String, BTreeSet<String>>,
}

impl Roster {
    pub fn new<'m>(
        instances: &[Instance],
        mut models: impl Iterator<Item = &'m str>,
        passed_over: BTreeMap<String, BTreeSet<String>>,
    ) -> Self {
        let has_several_models = models.next().is_some_and(|first| models.any(|model| model != first));
        Self {
            has_several_models,
            passed_over,
            ..Self::default()
        }
        .with_instances(instances)
    }

    pub fn with_instances(self, instances: &[Instance]) -> Self {
        let entry = |instance: &Instance| {
            (
                instance.id.clone(),
                (instance.dialect == Dialect::MultiSweBench).then(|| instance.pull_id()),
            )
        };
        Self {
            instances: instances.iter().map(entry).collect(),
            has_version_5: instances.iter().any(|instance| instance.dialect == Dialect::SweBench5),
            ..self
        }
    }

    /// Multi-SWE-bench's layout has no place for a model, so several get a folder each.
    fn for_model(&self, folder: &Path, model: &str) -> PathBuf {
        if self.has_several_models {
            folder.join(file_name(model))
        } else {
            folder.to_owned()
        }
    }
}

impl Layout {
    pub const RUNS: &str = "logs/run_evaluation";

    pub fn run_directory(&self) -> PathBuf {
        self.out.join(Self::RUNS).join(file_name(&self.run_id))
    }

    pub fn report_directory(&self) -> &Path {
        self.report_dir.as_ref().unwrap_or(&self.out)
    }

    pub fn multi_swe_bench_folder(&self, roster: &Roster, instance: &Instance, model: &str) -> PathBuf {
        let workdir = self.workdir.clone().unwrap_or_else(|| self.out.join("workdir"));
        let pull = format!("evals/pr-{}", instance.pull_number.unwrap_or_default());
        roster.for_model(&workdir, model).join(&instance.repo).join(pull)
    }

    /// Writes a candidate's `report.json` in each layout, or removes it if upstream would have none.
    pub fn write_reports(
        &self,
        roster: &Roster,
        folder: &Path,
        instance: &Instance,
        record: &Record,
    ) -> io::Result<()> {
        let write = |folder: &Path, report: Option<Value>| match report {
            Some(report) => write_json(&folder.join("report.json"), &report),
            None => crate::tree::remove(&folder.join("report.json")),
        };
        let is_last = !folder.ends_with(superseded(record.index));
        let own_folder = self.multi_swe_bench_folder(roster, instance, &record.model_name_or_path);
        if instance.dialect == Dialect::MultiSweBench && is_last {
            write(&own_folder, multi_swe_bench::instance_report(instance, &record.verdict))?;
        }
        if folder == own_folder {
            Ok(())
        } else {
            write(folder, swe_bench::instance_report(instance, &record.verdict))
        }
    }

    fn report_name(&self, model: &str) -> String {
        format!("{}.{}.json", file_name(model), file_name(&self.run_id))
    }

    /// The final report that stands now, or null.
    pub fn earlier_report(&self, model: &str) -> Value {
        let read =
            |folder: &Path| serde_json::from_slice(&std::fs::read(folder.join(self.report_name(model))).ok()?).ok();
        read(self.report_directory())
            .or_else(|| read(&self.out))
            .unwrap_or_default()
    }

    /// Those of each model. Returns the files' paths.
    pub fn write_final_reports(&self, roster: &Roster, tally: &Tally) -> io::Result<Vec<PathBuf>> {
        if tally.standing.len() > MOST_FINAL_REPORTS && self.logs != LogPolicy::Files {
            notice::say(format!(
                "with over {MOST_FINAL_REPORTS} models, none gets a report unless with --logs files"
            ));
            return Ok(Vec::new());
        }
        let (folder, mut paths) = (self.report_directory(), Vec::new());
        for (model, results) in &tally.standing {
            let name = self.report_name(model);
            let own = multi_swe_bench::final_report(roster, results)
                .map(|report| (roster.for_model(folder, model).join("final_report.json"), report));
            let report = swe_bench::final_report(roster, model, results);
            // Before version 5, upstream writes it there whatever it is told.
            let usual = (folder != self.out && !roster.has_version_5).then(|| (self.out.join(&name), report.clone()));
            for (path, report) in [Some((folder.join(name), report)), usual, own].into_iter().flatten() {
                write_json(&path, &report)?;
                paths.push(path);
            }
        }
        Ok(paths)
    }
}

fn superseded(index: usize) -> String {
    format!("candidate-{index}")
}

/// What a candidate's files are found by.
#[derive(Clone, Copy)]
pub struct Key<'a> {
    pub model: &'a str,
    pub instance_id: &'a str,
    pub index: usize,
    pub patch: Digest,
}

impl<'a> From<&'a Record> for Key<'a> {
    fn from(
        Record {
            model_name_or_path,
            instance_id,
            index,
            digests,
            ..
        }: &'a Record,
    ) -> Self {
        Self {
            model: model_name_or_path,
            instance_id,
            index: *index,
            patch: digests.patch,
        }
    }
}

fn folder_of(run_directory: &Path, key: Key) -> PathBuf {
    run_directory
        .join(file_name(key.model))
        .join(file_name(key.instance_id))
}

/// Writes each candidate's logs and reports.
pub struct Files<'a> {
    layout: &'a Layout,
    roster: &'a Roster,
    /// For each model and instance, the index of the last candidate.
    last: HashMap<(&'a str, usize), usize>,
    pack: Option<log_pack::Writer>,
}

impl<'a> Files<'a> {
    pub fn new(layout: &'a Layout, roster: &'a Roster, candidates: &'a [Candidate]) -> io::Result<Self> {
        let with_folders = if layout.logs == LogPolicy::Files {
            candidates
        } else {
            &[]
        };
        let last = with_folders
            .iter()
            .map(|it| ((it.model.as_str(), it.instance), it.index))
            .collect();
        // Even an empty pack keeps a reader from an earlier run's folders.
        let is_packed = layout.logs != LogPolicy::Files;
        let pack = is_packed.then(|| log_pack::Writer::create(&log_pack::path(&layout.run_directory(), writer_name())));
        Ok(Self {
            layout,
            roster,
            last,
            pack: pack.transpose()?,
        })
    }

    pub fn write(&mut self, task: &Task, candidate: &Candidate, graded: &Graded) -> io::Result<()> {
        let record = &graded.record;
        let is_resolved = record.verdict.outcome == Outcome::Resolved;
        if self.layout.logs == LogPolicy::None || (self.layout.logs == LogPolicy::Unresolved && is_resolved) {
            return Ok(());
        }
        let patch = candidate.patch.text()?;
        let files = contents(task, &patch, graded);
        if let Some(pack) = &mut self.pack {
            return pack.append(
                record.index,
                files.iter().map(|(name, bytes)| (name.as_str(), &**bytes)),
            );
        }
        let mut folder = folder_of(&self.layout.run_directory(), record.into());
        let is_last = self.last[&(candidate.model.as_str(), candidate.instance)] == candidate.index;
        match folder.join(superseded(record.index)) {
            // An earlier run's would be taken for this candidate's.
            stale if is_last => crate::tree::remove(&stale)?,
            own => folder = own,
        }
        clear(&folder)?;
        files
            .iter()
            .try_for_each(|(name, bytes)| fs_err::write(folder.join(name), bytes))?;
        if task.instance.dialect == Dialect::MultiSweBench && is_last {
            let own = self
                .layout
                .multi_swe_bench_folder(self.roster, task.instance, &candidate.model);
            clear(&own)?;
            fs_err::write(own.join("fix.patch"), &*patch)?;
            fs_err::write(
                own.join("fix-patch-run.log"),
                [&graded.logs.set_up[..], &graded.logs.output].concat(),
            )?;
        }
        self.layout.write_reports(self.roster, &folder, task.instance, record)
    }
}

/// So that an earlier run's verdict never stands beside this run's patch.
fn clear(folder: &Path) -> io::Result<()> {
    fs_err::create_dir_all(folder)?;
    for entry in fs_err::read_dir(folder)? {
        let entry = entry?;
        if entry
            .file_name()
            .to_str()
            .is_some_and(|name| name == "report.json" || name.starts_with("attempt-"))
        {
            fs_err::remove_file(entry.path())?;
        }
    }
    Ok(())
}

fn contents<'a>(task: &Task, patch: &'a str, Graded { record, logs }: &'a Graded) -> Vec<(String, Cow<'a, [u8]>)> {
    let (verdict, plan) = (&record.verdict, task.plan.as_ref().ok());
    let ending = match (plan, verdict.test_step) {
        (Some(plan), _) if verdict.outcome == Outcome::Timeout => {
            format!("\n\nTimeout error: {} seconds exceeded.", plan.limits.timeout)
        }
        (_, Some(step)) if task.instance.dialect == Dialect::SweBench5 => {
            format!("\n>>>>> Test Exit Code: {}\n", step.exit_status)
        }
        _ => String::new(),
    };
    let output: Cow<[u8]> = match ending.as_bytes() {
        [] => (&logs.output).into(),
        ending => [&logs.output, ending].concat().into(),
    };
    let conclusion = format!("{}: {}\n", verdict.outcome, verdict.reason);
    let files = [
        ("patch.diff", patch.as_bytes().into()),
        (
            "eval.sh",
            plan.map(|plan| plan.as_script())
                .unwrap_or_default()
                .into_bytes()
                .into(),
        ),
        (
            "run_instance.log",
            [&logs.set_up, conclusion.as_bytes()].concat().into(),
        ),
        ("test_output.txt", output),
    ];
    let attempts = logs
        .earlier_attempts
        .iter()
        .zip(1..)
        .map(|(log, number)| (format!("attempt-{number}.txt"), log.into()));
    files
        .into_iter()
        .map(|(name, bytes)| (name.to_owned(), bytes))
        .chain(attempts)
        .collect()
}

/// Reads back what [`Files`] wrote, packed or not.
#[derive(Default)]
pub struct SavedLogs {
    pack: Option<(PathBuf, log_pack::Reader)>,
}

impl SavedLogs {
    /// The folder that holds a candidate's files, unless a later run has put another patch's there.
    pub fn folder<'k>(run_directory: &Path, key: impl Into<Key<'k>>) -> Option<PathBuf> {
        let key = key.into();
        let folder = folder_of(run_directory, key);
        let has_the_patch =
            |folder: &PathBuf| std::fs::read(folder.join("patch.diff")).is_ok_and(|it| Digest::of(it) == key.patch);
        [folder.join(superseded(key.index)), folder]
            .into_iter()
            .find(has_the_patch)
    }

    /// `None` if it was not kept.
    pub fn read<'k>(
        &mut self,
        run_directory: &Path,
        writer: &str,
        key: impl Into<Key<'k>>,
        name: &str,
    ) -> io::Result<Option<Vec<u8>>> {
        let path = log_pack::path(run_directory, writer);
        if self.pack.as_ref().is_none_or(|(open, _)| *open != path) {
            self.pack = path
                .exists()
                .then(|| log_pack::Reader::open(&path))
                .transpose()?
                .map(|pack| (path, pack));
        }
        match &mut self.pack {
            Some((_, pack)) => pack.read(key.into().index, name),
            None => {
                let file = Self::folder(run_directory, key).map(|folder| folder.join(name));
                file.filter(|file| file.exists()).map(fs_err::read).transpose()
            }
        }
    }
}
