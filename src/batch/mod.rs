//! Grading many candidates: scheduling, the journal of their results, shards, Slurm and the scoring stream.

mod audit;
pub mod journal;
mod merge;
mod pulls;
mod queue;
mod shard;
pub mod slurm;
pub mod stream;
mod work_left;

use std::sync::mpsc;

use anyhow::Result;
pub use journal::{Assignment, Journal};
pub use merge::Merged;
use pulls::Pulls;
use queue::{Job, Queue};
pub use shard::{MAX_SHARDS, Shard};
pub use work_left::{Spent, WorkLeft};

use crate::base::cancel;
use crate::dataset::Candidate;
use crate::grade::{Graded, Grader, ScheduleHints, Task};

/// Grades `candidates` on up to `workers` threads, and hands each result to `done` on this one as it finishes.
///
/// The share `audit` of them is graded a second time, from scratch. After Ctrl-C or an error from `done`, no more are
/// started.
pub fn grade_all(
    grader: &Grader,
    tasks: &[Task],
    candidates: &[&Candidate],
    workers: usize,
    audit: f64,
    mut done: impl FnMut(&Candidate, Graded) -> Result<()>,
) -> Result<()> {
    let queue = Queue::new(tasks, candidates, workers, |task| priority(grader, task));
    let pulls = Pulls::new(grader, tasks, candidates, &queue, workers);
    let audited = audit::sample(candidates, audit);
    let grade = |job: &Job| {
        let candidate = job.candidate;
        let hints = ScheduleHints {
            idle_workers: job.idle_workers,
            is_audited: audited.contains(&candidate.index),
        };
        pulls.with_image(candidate.instance, || {
            grader.grade(&tasks[candidate.instance], candidate, hints, || job.instance_prepared())
        })
    };
    // Logs can be large, so results wait with their workers rather than pile up.
    let (sender, receiver) = mpsc::sync_channel(0);
    std::thread::scope(|scope| {
        for _ in 0..pulls.threads() {
            scope.spawn(|| pulls.run(&queue));
        }
        for sender in std::iter::repeat_n(sender, workers.min(candidates.len())) {
            let queue = &queue;
            scope.spawn(move || {
                while let Some(job) = queue.next() {
                    let graded = grade(&job);
                    // A grading that Ctrl-C cut short has no verdict.
                    let was_cut_short = cancel::signal().is_some() && graded.result.verdict.resolved.is_none();
                    if was_cut_short || sender.send((job.candidate, graded)).is_err() {
                        break;
                    }
                }
            });
        }
        let handed_on = receiver
            .into_iter()
            .try_for_each(|(candidate, graded)| done(candidate, graded));
        queue.close();
        pulls.stop();
        handed_on
    })?;
    Ok(cancel::check()?)
}

/// Returns how early a task should start. Long ones go first, so that none is left to run alone at the end.
fn priority(grader: &Grader, task: &Task) -> f64 {
    let has_image = task.plan.as_ref().is_ok_and(|plan| plan.rootfs.image().is_some());
    if has_image && grader.store().has_limit() {
        // These keep the dataset's order. Neighbouring rows share layers, which a limited store may not keep for long.
        return f64::MAX;
    }
    grader.expected_seconds(task)
}
