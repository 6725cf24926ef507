//! What `score` and `serve` share: their flags, and the way from those to a stream that is being graded.

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::Result;
use signal_hook::consts::SIGTERM;

use super::flags::at_least;
use super::help::headings;
use super::report::Context;
use super::workload::{DatasetFlags, GradingFlags, Workload};
use crate::base::digest::Digest;
use crate::base::units::parse_size;
use crate::base::{cancel, notice};
use crate::batch::Journal;
use crate::batch::stream::{self, Intake, Parser, Settings, Statistics};
use crate::grade::{Grader, Task};
use crate::report::{Layout, LogPolicy, Roster};
use crate::store::Store;

#[derive(clap::Args)]
pub struct ScoringFlags {
    #[command(flatten)]
    dataset: DatasetFlags,
    /// Let at most this many candidates wait for their results
    ///
    /// Together they may hold at most 256M. While the queue is full, `score` reads no further and `serve` answers 429.
    #[arg(long, default_value_t = 1024, value_name = "N", value_parser = at_least::<usize>(1))]
    queue: usize,
    /// Refuse a candidate whose line of JSON is longer than this
    #[arg(long, default_value = "16M", value_name = "SIZE", value_parser = parse_size)]
    max_line: u64,
    /// Put this much of the end of the failing step's log in each result, at most 256K
    ///
    /// A candidate's own `log_tail` overrides it.
    #[arg(long, value_name = "SIZE", value_parser = parse_size)]
    #[arg(help_heading = headings::OUTPUT)]
    log_tail: Option<u64>,
    /// Keep a journal of the results in this folder, for `proofbox report`
    ///
    /// A restart with the same rows and grading flags adds to the same run.
    #[arg(long, value_name = "DIR", help_heading = headings::OUTPUT)]
    out: Option<PathBuf>,
    /// Name the run in the journal
    #[arg(long, default_value = "run", value_name = "ID", requires = "out")]
    #[arg(help_heading = headings::OUTPUT)]
    run_id: String,
    #[command(flatten)]
    pub grading: GradingFlags,
}

impl ScoringFlags {
    /// Checks the dataset, and grades what `feed` takes in until it returns.
    pub fn grade(
        &self,
        store: &Store,
        feed: impl FnOnce(&Arc<Intake>, &Workload, &Grader) -> Result<()>,
    ) -> Result<Statistics> {
        let workload = Arc::new(Workload::load(store, &self.dataset, &self.grading)?);
        let tasks = workload.tasks()?;
        workload.check(store, &tasks)?;
        let builder = self.grading.build.builder(store, &[])?;
        let grader = Grader::new(&builder, &workload.repos, self.grading.options());
        let rows = workload.clone();
        let settings = Settings {
            workers: self.grading.workers(),
            queue: self.queue,
            shares_jobs: !self.grading.cold,
            parser: Parser {
                find_instance: Box::new(move |name| rows.dataset.position(name)),
                longest_line: self.max_line,
                log_tail: self.log_tail.unwrap_or(0),
            },
            journal: self.open_journal(&workload, &grader, &tasks)?,
        };
        let mut is_stopped_by_us = false;
        let statistics = stream::grade(&grader, tasks, settings, |intake| {
            feed(intake, &workload, &grader)?;
            cancel::check()?;
            // Every result is out, but a worker may still be preparing for a cancelled candidate. This stops it.
            cancel::request(SIGTERM);
            is_stopped_by_us = true;
            Ok(intake.backlog.status().statistics)
        });
        if is_stopped_by_us {
            // Our own cancellation must not stop the store's upkeep, or set the exit status.
            cancel::withdraw();
        }
        statistics.inspect(summarise)
    }

    fn open_journal(&self, workload: &Workload, grader: &Grader, tasks: &[Task]) -> Result<Option<Journal>> {
        let Some(out) = &self.out else {
            return Ok(None);
        };
        // The models are not known yet. Two dummy names choose the layout in which each model has reports of its own.
        let dummy_models = ["one", "another"];
        let context = Context {
            layout: Layout {
                out: out.clone(),
                run_id: self.run_id.clone(),
                report_dir: None,
                workdir: None,
                logs: LogPolicy::None,
            },
            roster: Roster::new(
                &workload.dataset.instances,
                dummy_models.into_iter(),
                Default::default(),
            ),
            dataset: self.dataset.with_absolute_paths(),
            is_check: false,
            is_strict: self.grading.is_strict(),
        };
        let fingerprints: Vec<Digest> = tasks.iter().map(|task| grader.fingerprint(task)).collect();
        let fingerprint = Digest::of_json(&("stream", fingerprints));
        let run_directory = context.layout.run_directory();
        let journal = Journal::open_stream(&run_directory, fingerprint, serde_json::to_value(&context)?)?;
        notice::say(format!("journal: {}", run_directory.display()));
        Ok(Some(journal))
    }
}

fn summarise(statistics: &Statistics) {
    let resolved = statistics.with_outcome("resolved");
    let mut summary = format!("{resolved} of {} graded candidates resolved", statistics.graded());
    if statistics.benchmark_resolved != resolved {
        summary += &format!(" ({} by the benchmark's own rules)", statistics.benchmark_resolved);
    }
    let faults = statistics.with_outcome("infra_error");
    if faults > 0 {
        summary += &format!("; {faults} without a verdict");
    }
    notice::say(summary);
}
