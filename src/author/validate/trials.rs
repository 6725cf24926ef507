//! Makes the runs that validate a set of rows, step by step, with a journal to resume from.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use anyhow::Result;
use serde_json::json;

use super::phase::Phase;
use super::rejection::{Ground, Rejection};
use super::row_state::{Outlook, RowState, Run, Step};
use super::search::Search;
use super::subject::Subject;
use super::toolchain::Toolchain;
use crate::base::digest::Digest;
use crate::base::notice;
use crate::base::text::file_name;
use crate::batch::{self, Assignment, Journal, Shard, WorkLeft};
use crate::benchmark::Outcome;
use crate::dataset::{Candidate, Patch};
use crate::grade::{CandidateResult, Choices, Graded, Grader, Task, early_exit_patch};
use crate::source::Repos;

/// Is told of each run as it ends, and of what is left after it.
type Report<'r> = &'r mut dyn FnMut(&CandidateResult, WorkLeft);

pub struct Trials<'a> {
    pub grader: &'a Grader<'a>,
    pub repos: &'a Repos,
    /// Where the logs and the journal go.
    pub directory: &'a Path,
    pub repeats: usize,
    pub workers: usize,
    /// The root filesystem that the user chose for every row.
    pub rootfs: Option<&'a str>,
}

/// What the runs so far have shown.
pub struct Ledger {
    /// There is one for each subject.
    pub rows: Vec<RowState>,
    pub journal: Journal,
    outlook: Outlook,
}

impl Ledger {
    pub fn work_left(&self) -> WorkLeft {
        self.outlook.work_left()
    }

    fn add(&mut self, row: usize, run: Run, result: &CandidateResult, log: &[u8]) {
        let row = &mut self.rows[row];
        let before = row.outlook();
        row.add(run, &result.verdict, log);
        self.outlook.replace(before, row.outlook());
    }
}

/// The runs of one step. Each candidate has its row and its run under its index.
#[derive(Default)]
struct Batch<'s> {
    tasks: Vec<Task<'s>>,
    candidates: Vec<Candidate>,
    runs: HashMap<usize, (usize, Run)>,
}

impl Trials<'_> {
    /// Runs all that `subjects` need. Afterwards, `choices` hold each one's recipe with the toolchain that served.
    pub fn run(
        &self,
        subjects: &mut [Subject],
        choices: &mut Choices,
        ledger: &mut Ledger,
        report: Report,
    ) -> Result<()> {
        while ledger.rows.iter().any(|row| row.step == Step::Toolchain) {
            use_toolchains(subjects, &ledger.rows, choices)?;
            self.run_step(Step::Toolchain, subjects, choices, ledger, report)?;
        }
        use_toolchains(subjects, &ledger.rows, choices)?;
        self.run_step(Step::FirstRound, subjects, choices, ledger, report)?;
        self.run_step(Step::Repeats, subjects, choices, ledger, report)?;
        for (subject, row) in subjects.iter_mut().zip(&ledger.rows) {
            if let Ok(lists) = row.observations.lists(subject.test_patch()) {
                subject.close_lists(&lists);
            }
        }
        self.run_step(Step::Probe, subjects, choices, ledger, report)
    }

    /// Opens the journal, and finds the first toolchain to try for each of `subjects`.
    pub fn begin(&self, subjects: &[Subject], choices: &Choices) -> Result<Ledger> {
        let mut rows = Vec::new();
        let mut outlook = Outlook::default();
        let mut inputs = Vec::new();
        for subject in subjects {
            let tasks = subject.tasks(choices)?;
            let fingerprints = tasks.each_ref().map(|task| self.grader.fingerprint(task));
            inputs.push((fingerprints, subject.fix().digest()));
            let row = self.first_state(subject, &tasks[1], choices)?;
            // The first root filesystem may take minutes to make, which says nothing of how long the rows will take.
            if outlook.runs == 0 {
                self.grader.fetch_ahead(&tasks[1]);
            }
            outlook.replace(Outlook::default(), row.outlook());
            rows.push(row);
        }
        let assignment = Assignment {
            fingerprint: Digest::of_json(&inputs),
            shard: Shard::WHOLE,
            candidates: subjects.len() * Run::slots(self.repeats),
        };
        let journal = Journal::open(self.directory, assignment, json!({}))?;
        Ok(Ledger { rows, journal, outlook })
    }

    fn first_state(&self, subject: &Subject, task: &Task, choices: &Choices) -> Result<RowState> {
        let mut first = Toolchain::default();
        if task.plan.is_ok()
            && let Some(files) = subject.base_files(self.grader.store(), self.repos)
        {
            first = Toolchain::for_probes_in(&files)?;
        }
        let of_recipe = subject.rootfs_of_recipe(choices).filter(|_| self.rootfs.is_none());
        let search = Search::new(first.on(self.rootfs), of_recipe.as_deref());
        let mut row = RowState::new(search, self.repeats, early_exit_patch(task.instance).is_some());
        if let Err(reason) = &task.plan {
            row.reject(Rejection::new(Ground::Unfit, reason));
        }
        Ok(row)
    }

    /// Makes the pending runs of the rows that are at `step`, unless the journal has them.
    fn run_step(
        &self,
        step: Step,
        subjects: &[Subject],
        choices: &Choices,
        ledger: &mut Ledger,
        report: Report,
    ) -> Result<()> {
        let mut batch = Batch::default();
        for (position, (subject, row)) in subjects.iter().zip(&ledger.rows).enumerate() {
            if row.step == step {
                self.add_runs(&mut batch, position, subject, &row.pending, choices)?;
            }
        }
        if batch.candidates.is_empty() {
            return Ok(());
        }
        self.resume(&mut batch, ledger)?;
        let is_pending = |candidate: &&Candidate| batch.runs.contains_key(&candidate.index);
        let pending = Vec::from_iter(batch.candidates.iter().filter(is_pending));
        batch::grade_all(
            self.grader,
            &batch.tasks,
            &pending,
            self.workers,
            0.0,
            |candidate, graded| {
                let Graded { result, logs } = graded;
                let log = [logs.internal_output, logs.output].concat();
                let path = self.log_path(&result);
                fs_err::create_dir_all(path.parent().unwrap_or(self.directory))?;
                fs_err::write(path, &log)?;
                ledger.journal.append(&result)?;
                let (row, run) = batch.runs[&candidate.index];
                ledger.add(row, run, &result, &log);
                report(&result, ledger.work_left());
                Ok(())
            },
        )
    }

    fn add_runs<'s>(
        &self,
        batch: &mut Batch<'s>,
        row: usize,
        subject: &'s Subject,
        runs: &[Run],
        choices: &Choices,
    ) -> Result<()> {
        let at_base = batch.tasks.len();
        batch.tasks.extend(subject.tasks(choices)?);
        for &run in runs {
            let with_tests = at_base + 1;
            let (task, patch) = match run {
                Run::Round(_, Phase::Base) => (at_base, None),
                Run::Round(_, Phase::Tests) => (with_tests, None),
                Run::Round(_, Phase::Fix) | Run::Attempt(_) => (with_tests, Some(subject.fix())),
                Run::Probe => (with_tests, early_exit_patch(batch.tasks[with_tests].instance)),
            };
            let index = row * Run::slots(self.repeats) + run.slot();
            let patch = patch.unwrap_or(Patch::new(None));
            batch.candidates.push(Candidate::new(index, task, run.name(), patch));
            batch.runs.insert(index, (row, run));
        }
        Ok(())
    }

    /// Takes out of `batch` the runs that an unfinished validation of the same rows left, and adds them to `ledger`.
    fn resume(&self, batch: &mut Batch, ledger: &mut Ledger) -> Result<()> {
        let task_of: HashMap<usize, usize> = batch.candidates.iter().map(|it| (it.index, it.instance)).collect();
        let mut rootfs_by_task = HashMap::new();
        let mut resumed = 0;
        let writers = ledger.journal.earlier_writers();
        batch::journal::read(self.directory, &writers, |_, result| {
            let Some(&position) = task_of.get(&result.index) else {
                return Ok(());
            };
            // A definition or its lock may have been edited since, and another toolchain may have served.
            let task = &batch.tasks[position];
            let rootfs = *rootfs_by_task
                .entry(position)
                .or_insert_with(|| self.grader.rootfs_of(task));
            let recipe = task.plan.as_ref().ok().map(|plan| plan.recipe);
            let is_current = result.digests.rootfs == rootfs && result.digests.recipe == recipe;
            if is_current
                && result.verdict.outcome != Outcome::InfraError
                && let Ok(log) = std::fs::read(self.log_path(&result))
                && let Some((row, run)) = batch.runs.remove(&result.index)
            {
                ledger.add(row, run, &result, &log);
                resumed += 1;
            }
            Ok(())
        })?;
        if resumed > 0 {
            notice::say(format!("resuming: {resumed} runs are in the journal"));
        }
        Ok(())
    }

    fn log_path(&self, result: &CandidateResult) -> PathBuf {
        let folder = self.directory.join("rows").join(file_name(&result.instance_id));
        folder.join(format!("{}.log", file_name(&result.model_name_or_path)))
    }
}

fn use_toolchains(subjects: &mut [Subject], rows: &[RowState], choices: &mut Choices) -> Result<()> {
    for (subject, row) in subjects.iter_mut().zip(rows) {
        subject.adjust(row.search.toolchain().adjustment(), choices)?;
    }
    Ok(())
}
