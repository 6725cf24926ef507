//! `proofbox report --regrade`: deciding again from saved logs, ours or a benchmark's own.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::path::{Path, PathBuf};

use anyhow::Result;
use serde::Deserialize;
use serde_json::Value;

use super::benchmark::{Benchmark, DatasetFlags, GradingFlags};
use super::report::{Context, SourceFlags};
use crate::base::error::bad_input;
use crate::base::notice;
use crate::base::text::file_name;
use crate::batch::Merged;
use crate::benchmark::Dialect;
use crate::dataset::{Candidate, Patch};
use crate::grade::{Digests, Plan, Record, Task};
use crate::report::analysis::{Origin, SavedFile};
use crate::report::{Layout, LogPolicy, Roster, SavedLogs};
use crate::store::Store;
use crate::verdict::regrade;

#[derive(clap::Args)]
#[command(next_help_heading = "Regrading")]
#[group(id = "regrading")]
pub struct Flags {
    /// Decide again from the saved logs, and rewrite the reports; the journal stays as it is
    #[arg(long)]
    pub regrade: bool,
    /// Whose rules to decide by
    #[arg(long, value_enum, ignore_case = true, requires = "regrade")]
    dialect: Option<Dialect>,
    /// Only this instance; may be repeated
    #[arg(long = "instance", short, value_name = "ID", requires = "regrade")]
    instances: Vec<String>,
    /// A recipe to prefer to the shipped ones
    #[arg(long, value_name = "FILE", requires = "regrade")]
    recipe: Option<PathBuf>,
    /// Decide by the strict rules, as far as the logs tell [default, unless the run had --no-strict]
    #[arg(long, requires = "regrade", overrides_with = "no_strict")]
    strict: bool,
    /// Give the benchmark's own decision
    #[arg(long, requires = "regrade", overrides_with = "strict")]
    no_strict: bool,
    /// Read Multi-SWE-bench's own files, from this folder
    #[arg(long, value_name = "DIR", requires_all = ["datasets", "regrade"])]
    pub workdir: Option<PathBuf>,
}

impl Flags {
    fn is_strict(&self, by_default: bool) -> bool {
        self.strict || (by_default && !self.no_strict)
    }

    /// The benchmark by these flags, and where they are silent by those of the run.
    fn load(&self, store: &Store, flags: DatasetFlags, was_strict: bool) -> Result<(Benchmark, DatasetFlags)> {
        let flags = DatasetFlags {
            dialect: self.dialect.or(flags.dialect),
            instances: if self.instances.is_empty() {
                flags.instances
            } else {
                self.instances.clone()
            },
            recipe: self.recipe.clone().or(flags.recipe),
            repos: None,
            rootfs: None,
            // Multi-SWE-bench's own logs come from its images' scripts.
            images: flags.images || self.workdir.is_some(),
            ..flags
        };
        if flags.datasets.is_empty() {
            return Err(bad_input!(
                "the run does not say what its dataset was; give it with --dataset"
            ));
        }
        Ok((
            Benchmark::load(
                store,
                &flags,
                &GradingFlags {
                    no_strict: !self.is_strict(was_strict),
                    ..GradingFlags::default()
                },
            )?,
            flags,
        ))
    }
}

fn plan_of<'t>(task: &'t Task) -> Result<&'t Plan<'t>> {
    let instance = task.instance;
    task.gradable_plan()
        .map_err(|why| bad_input!("{}: {} cannot be graded: {why}", instance.place, instance.id))
}

pub fn from_journal(
    store: &Store,
    flags: &Flags,
    source: &SourceFlags,
    merged: &Merged,
    mut context: Context,
    mut count: impl FnMut(&Record, Origin) -> Result<()>,
) -> Result<Context> {
    let (benchmark, dataset) = flags.load(store, source.dataset(&context.dataset), context.is_strict)?;
    context.dataset = DatasetFlags {
        repos: context.dataset.repos,
        ..dataset
    };
    context.is_strict = flags.is_strict(context.is_strict);
    let (tasks, mut logs, mut without_log) = (benchmark.tasks()?, SavedLogs::default(), 0);
    let by_id: HashMap<&str, &Task> = tasks.iter().map(|task| (task.instance.id.as_str(), task)).collect();
    context.roster.set_instances(&benchmark.dataset.instances);
    merged.read(|directory, writer, mut record| {
        let Some(task) = by_id.get(record.instance_id.as_str()) else {
            return Ok(());
        };
        if record.verdict.test_step.is_some() {
            match logs.read(directory, writer, &record, "test_output.txt")? {
                Some(log) => {
                    let plan = plan_of(task)?;
                    record.verdict = regrade::again(plan.judge(), plan.is_strict, record.verdict, &log);
                }
                None => without_log += 1,
            }
        }
        if let Some(folder) = SavedLogs::folder(directory, &record).filter(|_| context.layout.logs == LogPolicy::Files)
        {
            context
                .layout
                .write_reports(&context.roster, &folder, task.instance, &record)?;
        }
        count(&record, Origin::journal(directory, writer))
    })?;
    if without_log > 0 {
        notice::say(format!(
            "{without_log} results keep their verdicts, since their logs were not kept"
        ));
    }
    Ok(context)
}

/// One candidate's files, as a benchmark's harness left them.
struct Found {
    model: String,
    instance: usize,
    folder: PathBuf,
}

pub fn from_folders(
    store: &Store,
    flags: &Flags,
    source: &SourceFlags,
    mut count: impl FnMut(&Record, Origin) -> Result<()>,
) -> Result<Context> {
    let out = source.run.outs[0].clone();
    let (run_id, directories) = match flags.workdir {
        Some(_) => (source.run.run_ids.first().cloned().unwrap_or("run".into()), Vec::new()),
        None => source.run.locate()?,
    };
    let noted = directories.first().map(|it| run_metadata(it)).unwrap_or_default();
    let (benchmark, dataset) = flags.load(store, source.dataset(&noted), true)?;
    let (tasks, instances) = (benchmark.tasks()?, &benchmark.dataset.instances);
    let (report_dir, workdir) = (source.report_dir.clone(), flags.workdir.clone());
    let layout = Layout {
        out,
        run_id,
        report_dir,
        workdir,
        logs: LogPolicy::Files,
    };
    let mut found = Vec::new();
    let models: BTreeSet<PathBuf> = directories
        .iter()
        .flat_map(std::fs::read_dir)
        .flatten()
        .flatten()
        .map(|it| it.path())
        .collect();
    for folder in &models {
        let model = folder.file_name().unwrap_or_default().to_string_lossy();
        let folders = instances.iter().map(|instance| folder.join(file_name(&instance.id)));
        found.extend(folders.enumerate().map(|(instance, folder)| Found {
            model: model.to_string(),
            instance,
            folder,
        }));
    }
    if flags.workdir.is_some() {
        let roster = Roster::new(instances, std::iter::empty(), BTreeMap::new());
        let folder = |(position, instance)| Some((position, layout.own_folder(&roster, instance, "")?));
        found.extend(
            instances
                .iter()
                .enumerate()
                .filter_map(folder)
                .map(|(instance, folder)| Found {
                    model: "model".into(),
                    instance,
                    folder,
                }),
        );
    }
    // Upstream makes no folder for an empty patch, or for an instance that was not chosen; its final report names them.
    let names = found.iter().map(|found| &found.model).collect::<BTreeSet<_>>();
    let earlier: BTreeMap<String, Value> = names
        .into_iter()
        .map(|model| (model.clone(), layout.earlier_report(model)))
        .collect();
    let listed = |model: &str, key: &str| BTreeSet::<String>::deserialize(&earlier[model][key]).unwrap_or_default();
    let empty: BTreeMap<&String, _> = earlier
        .keys()
        .map(|model| (model, listed(model, "empty_patch_ids")))
        .collect();
    found.retain(|found| found.folder.is_dir() || empty[&found.model].contains(&instances[found.instance].id));
    if found.is_empty() {
        let place = flags.workdir.clone().unwrap_or_else(|| layout.run_directory());
        return Err(bad_input!(
            "{}: has no logs for this dataset's instances; is it the right one?",
            place.display()
        ));
    }
    let not_chosen = |model: &String| {
        let submitted = listed(model, "submitted_ids").into_iter();
        (
            model.clone(),
            submitted
                .filter(|id| benchmark.dataset.position(id).is_none())
                .collect(),
        )
    };
    let roster = Roster::new(
        instances,
        found.iter().map(|it| it.model.as_str()),
        earlier.keys().map(not_chosen).collect(),
    );
    // All are decided before any report is replaced.
    let records = found
        .iter()
        .enumerate()
        .map(|(index, found)| found.decide(index, plan_of(&tasks[found.instance])?));
    for (found, record) in found.iter().zip(records.collect::<Result<Vec<_>>>()?) {
        layout.write_reports(&roster, &found.folder, &instances[found.instance], &record)?;
        count(&record, Origin::Folder(found.folder.clone()))?;
    }
    Ok(Context {
        layout,
        roster,
        dataset,
        is_check: false,
        is_strict: flags.is_strict(true),
    })
}

impl Found {
    fn decide(&self, index: usize, plan: &Plan) -> Result<Record> {
        let (patch, log) = (
            SavedFile::Patch.in_folder(&self.folder)?,
            SavedFile::TestOutput.in_folder(&self.folder)?,
        );
        // Where the patch was not kept, the log alone decides.
        let unknown = if self.folder.is_dir() { "not kept" } else { "" };
        let patch = patch.unwrap_or(unknown.into());
        let text = String::from_utf8_lossy(&patch);
        let mut verdict = regrade::from_text(plan.judge(), plan.is_strict, &text, log.as_deref()).ok_or_else(|| {
            bad_input!(
                "{}: the log does not say how its test step ended, which decides; grade it anew",
                self.folder.display()
            )
        })?;
        plan.label(&mut verdict);
        let candidate = Candidate::new(
            index,
            self.instance,
            self.model.clone(),
            Patch::from_bytes(Some(&patch)),
        );
        let digests = Digests::of_patch(candidate.patch.digest());
        Ok(Record::new(plan.instance, &candidate, verdict, digests))
    }
}

/// From SWE-bench 5's `run.json`, if there is one.
fn run_metadata(run_directory: &Path) -> DatasetFlags {
    let text = std::fs::read(run_directory.join("run.json")).unwrap_or_default();
    let metadata: Value = serde_json::from_slice(&text).unwrap_or_default();
    let source = metadata["task_repo"].as_str().or(metadata["dataset"].as_str());
    let split = metadata["split"].as_str().map(str::to_owned);
    DatasetFlags {
        datasets: source.map(PathBuf::from).into_iter().collect(),
        split,
        ..DatasetFlags::default()
    }
}
