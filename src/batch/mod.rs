//! Many candidates: sharing them out among workers, and the journal of their results.

mod audit;
pub mod journal;
mod merge;
mod pulls;
mod queue;
mod shard;
pub mod slurm;
pub mod stream;

use std::sync::mpsc;

use anyhow::Result;
pub use journal::{Assignment, Journal};
pub use merge::Merged;
use pulls::Pulls;
use queue::Queue;
pub use shard::{MOST_SHARDS, Shard};

use crate::base::cancel;
use crate::dataset::Candidate;
use crate::grade::{Graded, Grader, Occasion, Task};

/// Grades `candidates` on up to `workers` threads, and hands each result to `done` on this one as it finishes.
/// The share `audit` of them is graded a second time, from scratch. After Ctrl-C or an error from `done`, no more are started.
pub fn grade_all(
    grader: &Grader,
    tasks: &[Task],
    candidates: &[&Candidate],
    workers: usize,
    audit: f64,
    mut done: impl FnMut(&Candidate, Graded) -> Result<()>,
) -> Result<()> {
    // Neighbouring rows share their images' lower layers, which under a limit may not be there for long.
    let keeps_its_place =
        |task: &Task| grader.store().has_limit() && task.plan.as_ref().is_ok_and(|plan| plan.rootfs.image().is_some());
    let seconds = |task: &Task| {
        if keeps_its_place(task) {
            f64::MAX
        } else {
            grader.expected_seconds(task)
        }
    };
    let queue = Queue::new(tasks, candidates, workers, seconds);
    let pulls = Pulls::new(grader, tasks, candidates, &queue, workers);
    let audited = audit::sample(candidates, audit);
    // Logs can be large, so results wait with their workers rather than pile up.
    let (sender, receiver) = mpsc::sync_channel(0);
    std::thread::scope(|scope| {
        for _ in 0..pulls.threads() {
            scope.spawn(|| pulls.run(&queue));
        }
        for sender in std::iter::repeat_n(sender, workers.min(candidates.len())) {
            let (queue, pulls, audited) = (&queue, &pulls, &audited);
            scope.spawn(move || {
                while let Some((candidate, _shift, turn)) = queue.next() {
                    let idle_workers = turn.as_ref().map_or(0, |turn| turn.idle_workers);
                    let occasion = Occasion {
                        idle_workers,
                        is_audited: audited.contains(&candidate.index),
                    };
                    let grade = || grader.grade(&tasks[candidate.instance], candidate, occasion, || drop(turn));
                    let graded = pulls.with_image(candidate.instance, grade);
                    // What was cut short by Ctrl-C has no verdict.
                    let was_cut_short = cancel::signal().is_some() && graded.record.verdict.resolved.is_none();
                    if was_cut_short || sender.send((candidate, graded)).is_err() {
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
