//! `proofbox prepare`.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Instant;

use anyhow::Result;

use super::benchmark::{Benchmark, DatasetFlags, GradingFlags};
use super::{SOME_NOT_DONE, print};
use crate::base::text::one_line;
use crate::base::units::show_duration;
use crate::base::{cancel, parallel};
use crate::grade::{Grader, Readiness};
use crate::store::Store;

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    dataset: DatasetFlags,
    #[command(flatten)]
    grading: GradingFlags,
}

pub fn main(store: &Store, arguments: Arguments) -> Result<u8> {
    let benchmark = Benchmark::load(store, &arguments.dataset, &arguments.grading)?;
    let tasks = benchmark.tasks()?;
    benchmark.check(store, &tasks)?;
    let builder = arguments.grading.build.builder(store, &[])?;
    let grader = Grader::new(&builder, &benchmark.repos, arguments.grading.manner());
    let (workers, done) = (arguments.grading.workers(), AtomicUsize::new(0));
    let idle_workers = (workers / tasks.len()).saturating_sub(1);
    let are_ready = parallel::try_map(&tasks, workers, |task| {
        let began = Instant::now();
        let kept = task.plan.iter().try_for_each(|plan| grader.keep_image(plan));
        let readiness = kept.and_then(|()| grader.make_ready(task, idle_workers));
        cancel::check()?;
        let time = show_duration(began.elapsed());
        let (is_ready, news) = match readiness {
            Ok(Readiness::Built) => (true, format!("prepared in {time}")),
            Ok(Readiness::WasBuilt) => (true, "prepared already".to_owned()),
            Ok(Readiness::NeedsNoBuild) => (true, format!("prepared in {time}, with no build to store")),
            Ok(Readiness::BuildNotStored) => (false, "failed: its build could not be stored".to_owned()),
            Err(error) => (false, format!("failed: {}", one_line(&format!("{error:#}"), 2000))),
        };
        let (number, id) = (
            done.fetch_add(1, Ordering::Relaxed) + 1,
            one_line(&task.instance.id, 200),
        );
        print(&format!("[{number}/{}] {id} {news}\n", tasks.len())).map(|()| is_ready)
    })?;
    Ok(if are_ready.contains(&false) { SOME_NOT_DONE } else { 0 })
}
