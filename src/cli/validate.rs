//! `proofbox validate`.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use anyhow::Result;
use clap::builder::RangedU64ValueParser;
use serde_json::json;

use super::eval_arguments::instance_indices;
use super::exit_status::SOME_NOT_DONE;
use super::flags::{BuildFlags, LimitFlags, at_least, check_not_among};
use super::progress::Progress;
use super::stdout::print;
use super::workload::{DatasetFlags, GradingFlags, report_ungradable};
use crate::author::validate::{self, Finding, Ground, Output, Subject, Trials};
use crate::base::digest::Digest;
use crate::base::error::bad_input;
use crate::base::notice;
use crate::base::text::{file_name, one_line, replace_file};
use crate::batch::{self, Assignment, Journal, Shard};
use crate::benchmark::{self, Outcome};
use crate::dataset::Candidate;
use crate::grade::{GradeOptions, Graded, Grader, Task};
use crate::report::aligned;
use crate::source::Repos;
use crate::store::Store;
use crate::testlog::TestStatus;
use crate::verdict::Verdict;

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Unit {
    Test,
    /// The recipe's finer cases too
    Case,
}

#[derive(clap::Args)]
#[command(mut_arg("dialect", |flag| {
    flag.visible_alias("format").help("The format to write, whose rules the runs follow [default: the first row's]")
}))]
pub struct Arguments {
    #[command(flatten)]
    dataset: DatasetFlags,
    /// JSON Lines, or by its name JSON or Parquet; for swe-bench-5, any other name gets task folders
    #[arg(long, short, value_name = "FILE")]
    out_file: PathBuf,
    /// How many times to run each of base, base with tests, and base with tests and fix
    #[arg(long, default_value_t = 5, value_name = "N", value_parser = RangedU64ValueParser::<usize>::new().range(1..=100))]
    repeats: usize,
    /// What the lists name
    #[arg(long, value_enum, default_value = "test", ignore_case = true)]
    unit: Unit,
    /// Where logs and the journal go
    #[arg(long, default_value = ".", value_name = "DIR")]
    out: PathBuf,
    /// Print what became of each row as JSON Lines, instead of the table
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    running: RunningFlags,
}

// These are the flags of grading that make sense for a validation. clap would show a doc comment as help.
#[derive(clap::Args)]
struct RunningFlags {
    /// How many jobs to run at once [default: one a core]
    #[arg(long, short, value_name = "N", value_parser = at_least::<usize>(1))]
    jobs: Option<usize>,
    /// Reuse nothing: build from scratch for every run
    #[arg(long)]
    cold: bool,
    #[command(flatten)]
    limits: LimitFlags,
    #[command(flatten)]
    build: BuildFlags,
}

impl From<RunningFlags> for GradingFlags {
    fn from(flags: RunningFlags) -> Self {
        Self {
            jobs: flags.jobs,
            cold: flags.cold,
            limits: flags.limits,
            build: flags.build,
            ..Self::default()
        }
    }
}

pub fn main(store: &Store, arguments: Arguments) -> Result<u8> {
    let grading = GradingFlags::from(arguments.running);
    let flags = &arguments.dataset;
    let out_file = &arguments.out_file;
    check_not_among(out_file, flags.datasets.iter().chain(&flags.recipe))?;
    let drafts = benchmark::read_drafts(store, &flags.query())?;
    let choices = flags.choices(&grading, drafts.iter().map(|draft| &draft.instance))?;
    let dialect = flags.dialect.unwrap_or(drafts[0].instance.dialect);
    if !dialect.rules().rows_can_be_written {
        return Err(bad_input!(
            "rows of {} cannot be written; choose another --format",
            dialect.name()
        ));
    }
    let repos = Repos::new(flags.repos.clone())?;
    let mut subjects = Vec::new();
    for draft in drafts {
        subjects.push(Subject::new(draft, dialect, arguments.unit == Unit::Case, &choices)?);
    }
    let tasks = validate::tasks(&subjects, &choices)?;
    check_tasks(store, &repos, &tasks)?;
    // This only tries the path. The output is made at the end, so that a killed run leaves nothing half-written.
    drop(Output::create(out_file, dialect)?);

    let builder = grading.build.builder(store, &[])?;
    let options = GradeOptions {
        is_checking: true,
        ..grading.options()
    };
    let grader = Grader::new(&builder, &repos, options);
    let name = file_name(&out_file.file_name().unwrap_or_default().to_string_lossy());
    let directory = arguments.out.join("logs/validation").join(name);
    let mut trials = Trials::new(&subjects, &tasks, arguments.repeats);
    let journal = run_trials(&directory, &grader, &tasks, &mut trials, grading.workers())?;

    let mut output = Output::create(out_file, dialect)?;
    let findings = trials.conclude(&mut output)?;
    if findings.iter().any(|finding| finding.kept) || !out_file.exists() {
        output.finish()?;
    } else {
        notice::say(format!("no row is kept, so {} stays as it was", out_file.display()));
    }
    let lines: String = findings.iter().map(|finding| format!("{}\n", json!(finding))).collect();
    replace_file(&directory.join("findings.jsonl"), lines.as_bytes())?;
    if arguments.json {
        print(&lines)?;
    } else {
        print(&table(&findings, out_file, &directory))?;
    }
    if findings.iter().any(|finding| finding.ground == Some(Ground::Undecided)) {
        notice::say("some rows are undecided; once the cause is gone, the same command runs only what is missing");
        return Ok(SOME_NOT_DONE);
    }
    journal.finish()?;
    Ok(0)
}

/// Reports every fault of the rows that can be found before work starts.
fn check_tasks(store: &Store, repos: &Repos, tasks: &[Task]) -> Result<()> {
    // Each row has two tasks, without and with its test patch, and both have the same sources.
    let one_for_each_row: Vec<&Task> = tasks.iter().step_by(2).collect();
    for plan in one_for_each_row.iter().filter_map(|task| task.plan.as_ref().ok()) {
        plan.check_sources(store, repos)?;
    }
    report_ungradable(&one_for_each_row)
}

/// Makes the runs that the journal in `directory` lacks, and adds them to `trials`. Returns the open journal.
fn run_trials(
    directory: &Path,
    grader: &Grader,
    tasks: &[Task],
    trials: &mut Trials,
    workers: usize,
) -> Result<Journal> {
    let runs = trials.runs();
    let mut journal = open_journal(directory, grader, tasks, &runs)?;
    resume(&journal, grader, tasks, &runs, trials)?;
    // Only the rows that survive the first round are worth repeating.
    for is_first_round in [true, false] {
        let pending = trials.pending(&runs, is_first_round);
        let mut progress = Progress::start(pending.len(), instance_indices(pending.iter().copied()).len(), workers);
        batch::grade_all(grader, tasks, &pending, workers, 0.0, |run, graded| {
            let result = &graded.result;
            save_log(directory, &graded)?;
            journal.append(result)?;
            progress.finished_as(result, &format!("{}: {}", run.model, summary(&result.verdict)));
            trials.add(result);
            Ok(())
        })?;
    }
    Ok(journal)
}

fn open_journal(directory: &Path, grader: &Grader, tasks: &[Task], runs: &[Candidate]) -> Result<Journal> {
    let of_tasks: Vec<Digest> = tasks.iter().map(|task| grader.fingerprint(task)).collect();
    let of_patches: Vec<_> = runs.iter().map(|run| run.patch.digest()).collect();
    let assignment = Assignment {
        input: Digest::of_json(&(of_tasks, of_patches)),
        shard: Shard::WHOLE,
        candidates: runs.len(),
    };
    Journal::open(directory, assignment, json!({}))
}

/// Gives `trials` the runs that an unfinished validation of the same rows left.
fn resume(journal: &Journal, grader: &Grader, tasks: &[Task], runs: &[Candidate], trials: &mut Trials) -> Result<()> {
    let mut resumed = 0;
    let mut rootfs_by_task = HashMap::new();
    journal.resume(|result| {
        let Some(run) = runs.get(result.index) else {
            return Ok(());
        };
        // A definition or its lock may have been edited since.
        let current_rootfs = *rootfs_by_task
            .entry(run.instance)
            .or_insert_with(|| grader.rootfs_of(&tasks[run.instance]));
        if result.verdict.outcome != Outcome::InfraError && result.digests.rootfs == current_rootfs {
            trials.add(&result);
            resumed += 1;
        }
        Ok(())
    })?;
    if resumed > 0 {
        notice::say(format!("resuming: {resumed} runs are in the journal"));
    }
    Ok(())
}

fn save_log(directory: &Path, graded: &Graded) -> Result<()> {
    let folder = directory.join("rows").join(file_name(&graded.result.instance_id));
    fs_err::create_dir_all(&folder)?;
    let path = folder.join(format!("{}.log", graded.result.model_name_or_path));
    fs_err::write(path, [&graded.logs.set_up[..], &graded.logs.output].concat())?;
    Ok(())
}

/// Returns the counts of passed and failed tests, or the outcome if the tests did not run to their end.
pub fn summary(verdict: &Verdict) -> String {
    if !matches!(verdict.outcome, Outcome::Resolved | Outcome::TestsFailed) {
        return verdict.outcome.to_string();
    }
    let count = |wanted| verdict.tests.values().filter(|status| **status == wanted).count();
    format!(
        "{} passed, {} failed",
        count(TestStatus::Passed),
        count(TestStatus::Failed)
    )
}

fn table(findings: &[Finding], out_file: &Path, directory: &Path) -> String {
    let mut rows = vec![["instance", "result", "why"].map(String::from).to_vec()];
    for finding in findings {
        let result = match &finding.ground {
            Some(ground) => json!(ground).as_str().unwrap_or_default().to_owned(),
            None => "kept".to_owned(),
        };
        rows.push(vec![
            one_line(finding.instance_id, 50),
            result,
            one_line(&finding.reason, 160),
        ]);
    }
    let kept = findings.iter().filter(|finding| finding.kept).count();
    format!(
        "{}\nkept {kept} of {} in {}; logs are in {}\n",
        aligned(&rows),
        findings.len(),
        out_file.display(),
        directory.display()
    )
}
