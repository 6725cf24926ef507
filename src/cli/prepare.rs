//! `proofbox prepare`.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use anyhow::Result;

use super::exit_status::success_if;
use super::stdout::print;
use super::workload::{DatasetFlags, GradingFlags, Workload};
use crate::base::text::one_line;
use crate::base::units::show_duration;
use crate::base::{cancel, parallel};
use crate::grade::{Grader, Readiness, Task};
use crate::store::Store;

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    dataset: DatasetFlags,
    #[command(flatten)]
    grading: GradingFlags,
}

pub fn main(store: &Store, arguments: Arguments) -> Result<u8> {
    let workload = Workload::load(store, &arguments.dataset, &arguments.grading)?;
    let tasks = workload.tasks()?;
    workload.check(store, &tasks)?;
    let builder = arguments.grading.build.builder(store, &[])?;
    let grader = Grader::new(&builder, &workload.repos, arguments.grading.options());
    let workers = arguments.grading.workers();
    // With fewer instances than workers, each instance can use the workers that are left over.
    let idle_workers = (workers / tasks.len()).saturating_sub(1);
    let finished = AtomicUsize::new(0);
    let are_ready = parallel::try_map(&tasks, workers, |task| {
        let began = Instant::now();
        let readiness = prepare(&grader, task, idle_workers);
        cancel::check()?;
        let number = finished.fetch_add(1, Ordering::Relaxed) + 1;
        let id = one_line(&task.instance.id, 200);
        let summary = describe(&readiness, began.elapsed());
        print(&format!("[{number}/{}] {id} {summary}\n", tasks.len()))?;
        Ok(!matches!(readiness, Err(_) | Ok(Readiness::BuildNotStored)))
    })?;
    Ok(success_if(!are_ready.contains(&false)))
}

fn prepare(grader: &Grader, task: &Task, idle_workers: usize) -> Result<Readiness> {
    if let Ok(plan) = &task.plan {
        grader.keep_image(plan)?;
    }
    grader.make_ready(task, idle_workers)
}

fn describe(readiness: &Result<Readiness>, time: Duration) -> String {
    let time = show_duration(time);
    match readiness {
        Ok(Readiness::Built) => format!("prepared in {time}"),
        Ok(Readiness::WasBuilt) => "prepared already".to_owned(),
        Ok(Readiness::NeedsNoBuild) => format!("prepared in {time}, with no build to store"),
        Ok(Readiness::BuildNotStored) => "failed: its build could not be stored".to_owned(),
        Err(error) => format!("failed: {}", one_line(&format!("{error:#}"), 2000)),
    }
}
