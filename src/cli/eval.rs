//! `proofbox eval`.

use std::collections::{BTreeSet, HashMap, HashSet};

use anyhow::Result;
use serde_json::json;

use super::dry_run;
use super::eval_arguments::{Arguments, instance_indices};
use super::exit_status::success_if;
use super::progress::Progress;
use super::report::{self, Context};
use super::stdout::print;
use super::workload::Workload;
use crate::base::notice;
use crate::base::text::replace_file;
use crate::batch::{self, Assignment, Journal, Shard};
use crate::benchmark::{Outcome, Predictions};
use crate::dataset::Candidate;
use crate::grade::{CandidateResult, Graded, Grader, Task};
use crate::report::{Files, Layout, LogPolicy, Roster, SavedLogs, Tally};
use crate::store::Store;

pub fn main(store: &Store, arguments: Arguments) -> Result<u8> {
    if arguments.dry_run {
        return dry_run::main(store, &arguments);
    }
    let tally = evaluate(store, &arguments)?;
    Ok(success_if(!tally.has_faults()))
}

/// Grades the candidates that the journal lacks, writes the logs and reports, and returns the tally of the whole run.
pub fn evaluate(store: &Store, arguments: &Arguments) -> Result<Tally> {
    let workload = Workload::load(store, &arguments.dataset, &arguments.grading)?;
    let Predictions {
        mut candidates,
        passed_over,
    } = arguments.candidates(store, &workload)?;
    let tasks = workload.tasks()?;
    workload.check(
        store,
        instance_indices(&candidates)
            .into_iter()
            .map(|instance| &tasks[instance]),
    )?;
    let builder = arguments.grading.build.builder(store, &[])?;
    let grader = Grader::new(&builder, &workload.repos, arguments.options());
    let models = candidates.iter().map(|candidate| candidate.model.as_str());
    let context = Context {
        layout: arguments.layout(candidates.len())?,
        roster: Roster::new(&workload.dataset.instances, models, passed_over),
        dataset: arguments.dataset.with_absolute_paths(),
        is_check: arguments.check,
        is_strict: arguments.grading.is_strict(),
    };
    let fingerprint = arguments.fingerprint(&grader, &tasks, &candidates);
    let is_whole_run = arguments.shard.is_none_or(|shard| shard.of == 1);
    arguments.retain_own_shard(&tasks, &mut candidates);
    let assignment = Assignment {
        fingerprint,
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
    let mut count = |result: &CandidateResult| {
        tally.add(result);
        if arguments.json {
            print(&result.to_line())?;
        }
        Ok(())
    };
    let pending = resume(&journal, &grader, &tasks, &candidates, &context.layout, &mut count)?;
    set_aside_earlier_reports(&context, &workload, &candidates, &pending, is_whole_run)?;

    let mut files = Files::new(&context.layout, &context.roster, &candidates)?;
    let workers = arguments.grading.workers();
    let mut progress = Progress::start(pending.len(), instance_indices(pending.iter().copied()).len(), workers);
    let keep = |candidate: &Candidate, graded: Graded| {
        files.write(&tasks[candidate.instance], candidate, &graded)?;
        // The journal comes after the files, since a candidate that it holds is not graded again.
        journal.append(&graded.result)?;
        progress.finished(&graded.result);
        count(&graded.result)
    };
    let audited_share = arguments.audit.unwrap_or(0.0);
    batch::grade_all(&grader, &tasks, &pending, workers, audited_share, keep)?;
    drop(progress);

    report::conclude(&context, &tally, arguments.shard, arguments.json)?;
    if let Some(explanation) = grader.explain_small_savings() {
        notice::say(explanation);
    }
    journal.finish()?;
    Ok(tally)
}

/// Moves away the reports of an earlier run with the same folder and run id, which would contradict this run's.
fn set_aside_earlier_reports(
    context: &Context,
    workload: &Workload,
    candidates: &[Candidate],
    pending: &[&Candidate],
    is_whole_run: bool,
) -> Result<()> {
    let ours: HashSet<_> = candidates.iter().map(report_key).collect();
    let pending: HashSet<_> = pending.iter().copied().map(report_key).collect();
    let layout = &context.layout;
    let is_current = |model: &str, instance| {
        if !ours.contains(&(model, instance)) {
            // The report may be another shard's.
            return !is_whole_run;
        }
        layout.logs == LogPolicy::Files && !pending.contains(&(model, instance))
    };
    let models: BTreeSet<&str> = ours.iter().map(|(model, _)| *model).collect();
    layout.set_aside_earlier_reports(&context.roster, &workload.dataset.instances, models, is_current)?;
    Ok(())
}

/// Returns the model and the instance, by which a candidate's report is named.
fn report_key(candidate: &Candidate) -> (&str, usize) {
    (&candidate.model, candidate.instance)
}

/// Hands `done` the results that a killed run left, and returns the candidates that are still to be graded.
fn resume<'c>(
    journal: &Journal,
    grader: &Grader,
    tasks: &[Task],
    candidates: &'c [Candidate],
    layout: &Layout,
    mut done: impl FnMut(&CandidateResult) -> Result<()>,
) -> Result<Vec<&'c Candidate>> {
    let mut done_indices = HashSet::new();
    let mut rootfs_by_instance = HashMap::new();
    journal.resume(|result| {
        let Ok(position) = candidates.binary_search_by_key(&result.index, |candidate| candidate.index) else {
            return Ok(());
        };
        let instance = candidates[position].instance;
        let current_rootfs = *rootfs_by_instance
            .entry(instance)
            .or_insert_with(|| grader.rootfs_of(&tasks[instance]));
        // A definition or its lock may have been edited since.
        let has_same_rootfs = result.digests.rootfs.is_none() || result.digests.rootfs == current_rootfs;
        // Another run with this id may have replaced the candidate's files.
        let has_its_files =
            layout.logs != LogPolicy::Files || SavedLogs::folder(&layout.run_directory(), &result).is_some();
        if result.verdict.outcome != Outcome::InfraError && has_same_rootfs && has_its_files {
            done_indices.insert(result.index);
            done(&result)?;
        }
        Ok(())
    })?;
    if !done_indices.is_empty() {
        notice::say(format!(
            "resuming: {} of {} results are in the journal",
            done_indices.len(),
            candidates.len()
        ));
    }
    let is_pending = |candidate: &&Candidate| !done_indices.contains(&candidate.index);
    Ok(candidates.iter().filter(is_pending).collect())
}

/// Writes SWE-bench 5's `run.json`, if the run has that benchmark's files.
fn write_run_metadata(context: &Context) -> Result<()> {
    if !context.roster.has_version_5 {
        return Ok(());
    }
    let source = &context.dataset.datasets[0];
    let is_task_repo = source.join("sweb.yaml").exists();
    let now = humantime::format_rfc3339_seconds(std::time::SystemTime::now()).to_string();
    let metadata = json!({
        "dataset": source,
        "split": context.dataset.split(),
        "task_repo": if is_task_repo { Some(source) } else { None },
        // Python writes UTC in this way.
        "created_at": now.replace('Z', "+00:00"),
    });
    let path = context.layout.run_directory().join("run.json");
    replace_file(&path, format!("{metadata:#}\n").as_bytes())?;
    Ok(())
}
