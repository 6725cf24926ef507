//! `proofbox eval`.

use std::collections::{BTreeSet, HashMap};
use std::path::{Path, PathBuf};

use anyhow::Result;
use serde_json::json;

use super::benchmark::{Benchmark, DatasetFlags, GradingFlags};
use super::progress::Progress;
use super::report::{self, Context};
use super::{SOME_NOT_DONE, dry_run, print};
use crate::base::digest::Digest;
use crate::base::notice;
use crate::base::text::replace_file;
use crate::batch::{self, Assignment, Journal, Shard};
use crate::dataset::{self, Candidate, Patch, Predictions};
use crate::grade::{Grader, Manner, Outcome, Task};
use crate::report::{Files, Layout, LogPolicy, Roster, SavedLogs, Soundness, Tally};
use crate::store::Store;

#[derive(Default, clap::Args)]
#[command(group = clap::ArgGroup::new("patches"))]
pub struct Arguments {
    #[command(flatten)]
    pub dataset: DatasetFlags,
    /// Grade each row's own fix
    #[arg(long, group = "patches", required_unless_present_any = ["predictions", "check", "dry_run"])]
    pub gold: bool,
    /// Grade these patches: objects with instance_id, model_name_or_path and model_patch, or a folder; may be repeated
    #[arg(long, short, group = "patches", value_name = "FILE")]
    pub predictions: Vec<PathBuf>,
    /// Grade each row's own fix and an empty change, and say which instances are sound on this host
    #[arg(long, group = "patches")]
    pub check: bool,
    /// Print how each instance would be graded, and do nothing
    #[arg(long)]
    pub dry_run: bool,
    /// Grade only the K-th of N parts, from 1; `proofbox report` merges them
    #[arg(long, value_name = "K/N")]
    pub shard: Option<Shard>,
    /// Grade this share of the candidates a second time, from scratch, and fail if a result differs
    #[arg(long, value_name = "SHARE", value_parser = parse_share, conflicts_with = "cold")]
    pub audit: Option<f64>,
    /// Names the logs and reports
    #[arg(long, default_value = "run", value_name = "ID", help_heading = "Output")]
    pub run_id: String,
    /// Where logs and reports go
    #[arg(long, default_value = ".", value_name = "DIR", help_heading = "Output")]
    pub out: PathBuf,
    /// Where the final reports go instead
    #[arg(long, value_name = "DIR", help_heading = "Output")]
    pub report_dir: Option<PathBuf>,
    /// Where Multi-SWE-bench's files for each instance go [default: workdir, in --out]
    #[arg(long, value_name = "DIR", help_heading = "Output")]
    pub workdir: Option<PathBuf>,
    /// How logs are kept [default: files; packed past 5,000 candidates]
    #[arg(long, value_enum, ignore_case = true, help_heading = "Output")]
    pub logs: Option<LogPolicy>,
    /// Print result records as they finish, instead of the table
    #[arg(long, help_heading = "Output")]
    pub json: bool,
    #[command(flatten)]
    pub grading: GradingFlags,
}

fn parse_share(text: &str) -> Result<f64, &'static str> {
    text.parse()
        .ok()
        .filter(|share| (0.0..=1.0).contains(share))
        .ok_or("give a number from 0 to 1, such as 0.05")
}

pub fn main(store: &Store, arguments: Arguments) -> Result<u8> {
    if arguments.dry_run {
        return dry_run::main(store, &arguments);
    }
    Ok(if evaluate(store, &arguments)?.has_faults() {
        SOME_NOT_DONE
    } else {
        0
    })
}

impl Arguments {
    pub fn candidates(&self, store: &Store, benchmark: &Benchmark) -> Result<Predictions> {
        let is_gold = |path: &PathBuf| path == Path::new("gold") && !path.exists();
        if !self.predictions.iter().all(is_gold) {
            return dataset::read_predictions(store, &self.predictions, &benchmark.dataset);
        }
        let mut candidates = dataset::gold(&benchmark.dataset.instances)?;
        let count = if self.check { candidates.len() } else { 0 };
        candidates.extend(
            (0..count)
                .map(|instance| Candidate::new(count + instance, instance, Soundness::MODELS[1], Patch::new(None))),
        );
        Ok(Predictions {
            candidates,
            ..Predictions::default()
        })
    }

    /// Leaves only the candidates of the shard.
    pub fn narrow(&self, tasks: &[Task], candidates: &mut Vec<Candidate>) {
        if let Some(ours) = self.shard.map(|shard| shard.instances(tasks, candidates)) {
            candidates.retain(|candidate| ours.contains(&candidate.instance));
        }
    }

    pub fn manner(&self) -> Manner {
        Manner {
            is_checking: self.check,
            ..self.grading.manner()
        }
    }

    /// Two runs with the same one may share their results by index.
    pub fn fingerprint(&self, grader: &Grader, tasks: &[Task], candidates: &[Candidate]) -> Digest {
        let of_tasks: Vec<Digest> = tasks.iter().map(|task| grader.fingerprint(task)).collect();
        let first = Digest::of_json(&(of_tasks, self.audit, self.log_policy(candidates.len())));
        candidates.iter().fold(
            first,
            |earlier,
             Candidate {
                 index,
                 instance,
                 model,
                 patch,
                 id,
                 cost,
             }| {
                let digest = Digest::of_json(&(earlier, index, instance, model, patch.digest(), id));
                cost.map_or(digest, |cost| Digest::of_json(&(digest, cost)))
            },
        )
    }

    fn log_policy(&self, candidates: usize) -> LogPolicy {
        self.logs.unwrap_or(LogPolicy::for_a_run_of(candidates))
    }

    fn layout(&self, candidates: usize) -> Result<Layout> {
        let absolute = |path: &Option<PathBuf>| path.as_ref().map(std::path::absolute).transpose();
        Ok(Layout {
            out: self.out.clone(),
            run_id: self.run_id.clone(),
            report_dir: absolute(&self.report_dir)?,
            workdir: absolute(&self.workdir)?,
            logs: self.log_policy(candidates),
        })
    }
}

pub fn evaluate(store: &Store, arguments: &Arguments) -> Result<Tally> {
    let benchmark = Benchmark::load(store, &arguments.dataset, &arguments.grading)?;
    let Predictions {
        mut candidates,
        passed_over,
    } = arguments.candidates(store, &benchmark)?;
    let tasks = benchmark.tasks()?;
    benchmark.check(store, wanted(&candidates).into_iter().map(|instance| &tasks[instance]))?;
    let builder = arguments.grading.build.builder(store, &[])?;
    let grader = Grader::new(&builder, &benchmark.repos, arguments.manner());
    let models = candidates.iter().map(|candidate| candidate.model.as_str());
    let context = Context {
        layout: arguments.layout(candidates.len())?,
        roster: Roster::new(&benchmark.dataset.instances, models, passed_over),
        dataset: arguments.dataset.anchored(),
        is_check: arguments.check,
        is_strict: arguments.grading.strict,
    };
    let input = arguments.fingerprint(&grader, &tasks, &candidates);
    arguments.narrow(&tasks, &mut candidates);
    let assignment = Assignment {
        input,
        shard: arguments.shard.unwrap_or(Shard::WHOLE),
        candidates: candidates.len(),
    };
    let mut journal = Journal::open(
        &context.layout.run_directory(),
        assignment,
        serde_json::to_value(&context)?,
    )?;
    write_run_metadata(&context)?;

    let mut tally = Tally::default();
    let mut count = |record: &_| {
        tally.add(record);
        if arguments.json {
            print(&record.to_line())
        } else {
            Ok(())
        }
    };
    let pending = resume(&journal, &grader, &tasks, &candidates, &context.layout, &mut count)?;
    let mut files = Files::new(&context.layout, &context.roster, &candidates)?;
    let workers = arguments.grading.workers();
    let mut progress = Progress::start(pending.len(), wanted(pending.iter().copied()).len(), workers);
    batch::grade_all(
        &grader,
        &tasks,
        &pending,
        workers,
        arguments.audit.unwrap_or(0.0),
        |candidate, graded| {
            // The journal last, since what it holds is not done again.
            files.write(&tasks[candidate.instance], candidate, &graded)?;
            journal.append(&graded.record)?;
            progress.finished(&graded.record);
            count(&graded.record)
        },
    )?;
    drop(progress);
    report::conclude(&context, &tally, arguments.shard, arguments.json)?;
    journal.finish()?;
    Ok(tally)
}

/// The instances that have a candidate.
pub fn wanted<'c>(candidates: impl IntoIterator<Item = &'c Candidate>) -> BTreeSet<usize> {
    candidates.into_iter().map(|candidate| candidate.instance).collect()
}

/// Hands `done` the results that a killed run left, and returns the candidates that are still to be graded.
fn resume<'c>(
    journal: &Journal,
    grader: &Grader,
    tasks: &[Task],
    candidates: &'c [Candidate],
    layout: &Layout,
    mut done: impl FnMut(&crate::grade::Record) -> Result<()>,
) -> Result<Vec<&'c Candidate>> {
    let (mut is_done, mut rootfs) = (vec![false; candidates.len()], HashMap::new());
    journal.resume(|record| {
        let Ok(at) = candidates.binary_search_by_key(&record.index, |candidate| candidate.index) else {
            return Ok(());
        };
        let instance = candidates[at].instance;
        // A definition or its lock may have been edited meanwhile.
        let current = *rootfs
            .entry(instance)
            .or_insert_with(|| grader.rootfs_of(&tasks[instance]));
        is_done[at] = record.verdict.outcome != Outcome::InfraError
            && record.digests.rootfs.is_none_or(|used| Some(used) == current)
// Another run of this name may have replaced its files.
&& (layout.logs != LogPolicy::Files || SavedLogs::folder(&layout.run_directory(), &record).is_some());
        if is_done[at] { done(&record) } else { Ok(()) }
    })?;
    let pending: Vec<_> = candidates
        .iter()
        .zip(is_done)
        .filter_map(|(it, is_done)| (!is_done).then_some(it))
        .collect();
    if pending.len() < candidates.len() {
        let resumed = candidates.len() - pending.len();
        notice::say(format!(
            "resuming: {resumed} of {} results are in the journal",
            candidates.len()
        ));
    }
    Ok(pending)
}

/// SWE-bench 5's `run.json`.
fn write_run_metadata(
    Context {
        layout,
        roster,
        dataset,
        ..
    }: &Context,
) -> Result<()> {
    let (source, split) = (&dataset.datasets[0], dataset.split.as_deref().unwrap_or("test"));
    let now = humantime::format_rfc3339_seconds(std::time::SystemTime::now())
        .to_string()
        .replace('Z', "+00:00");
    let task_repo = source.join("sweb.yaml").exists().then_some(source);
    let metadata = json!({"dataset": source, "split": split, "task_repo": task_repo, "created_at": now});
    if roster.has_version_5 {
        replace_file(
            &layout.run_directory().join("run.json"),
            format!("{metadata:#}\n").as_bytes(),
        )?;
    }
    Ok(())
}
