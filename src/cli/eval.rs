//! `proofbox eval`.

use std::collections::{BTreeSet, HashMap, HashSet};

use anyhow::Result;
use serde_json::json;

use super::benchmark::Benchmark;
pub use super::eval_arguments::{Arguments, wanted};
use super::progress::Progress;
use super::report::{self, Context};
use super::{SOME_NOT_DONE, dry_run, print};
use crate::base::notice;
use crate::base::text::replace_file;
use crate::batch::{self, Assignment, Journal, Shard};
use crate::benchmark::Outcome;
use crate::benchmark::Predictions;
use crate::dataset::Candidate;
use crate::grade::{Grader, Task};
use crate::report::{Files, Layout, LogPolicy, Roster, SavedLogs, Tally};
use crate::store::Store;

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

pub fn evaluate(store: &Store, arguments: &Arguments) -> Result<Tally> {
    let benchmark = Benchmark::load(store, &arguments.dataset, &arguments.grading)?;
    let Predictions {
        mut candidates,
        passed_over,
    } = arguments.candidates(store, &benchmark)?;
    let tasks = benchmark.tasks()?;
    benchmark.check(store, wanted(&candidates).into_iter().map(|instance| &tasks[instance]))?;
    let builder = arguments.grading.build.builder(store, &[])?;
    let grader = Grader::new(&builder, &benchmark.repos, arguments.options());
    let models = candidates.iter().map(|candidate| candidate.model.as_str());
    let context = Context {
        layout: arguments.layout(candidates.len())?,
        roster: Roster::new(&benchmark.dataset.instances, models, passed_over),
        dataset: arguments.dataset.anchored(),
        is_check: arguments.check,
        is_strict: arguments.grading.is_strict(),
    };
    let input = arguments.fingerprint(&grader, &tasks, &candidates);
    let is_whole_run = arguments.shard.is_none_or(|shard| shard.of == 1);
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
    set_aside_earlier_reports(&context, &benchmark, &candidates, &pending, is_whole_run)?;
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

/// An earlier run may have used the same folder and run id. Its reports must not stand beside those of this one.
fn set_aside_earlier_reports(
    context: &Context,
    benchmark: &Benchmark,
    candidates: &[Candidate],
    pending: &[&Candidate],
    is_whole_run: bool,
) -> Result<()> {
    let ours: HashSet<(&str, usize)> = candidates.iter().map(|it| (it.model.as_str(), it.instance)).collect();
    let pending: HashSet<(&str, usize)> = pending.iter().map(|it| (it.model.as_str(), it.instance)).collect();
    let is_current = |model: &str, instance| match ours.contains(&(model, instance)) {
        true => context.layout.logs == LogPolicy::Files && !pending.contains(&(model, instance)),
        // It may be another shard's.
        false => !is_whole_run,
    };
    let models: BTreeSet<&str> = ours.iter().map(|(model, _)| *model).collect();
    let instances = &benchmark.dataset.instances;
    Ok(context
        .layout
        .set_aside_earlier_reports(&context.roster, instances, models, is_current)?)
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
