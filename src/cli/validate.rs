//! `proofbox validate`.

use std::path::{Path, PathBuf};

use anyhow::Result;
use clap::builder::RangedU64ValueParser;
use serde_json::json;

use super::benchmark::{DatasetFlags, GradingFlags, name_obstacles};
use super::eval::wanted;
use super::flags::{BuildFlags, LimitFlags, at_least, check_not_among};
use super::progress::Progress;
use super::{SOME_NOT_DONE, print};
use crate::author::validate::{self, Finding, Ground, Output, Subject, Trials};
use crate::base::digest::Digest;
use crate::base::notice;
use crate::base::text::{file_name, one_line, replace_file};
use crate::batch::{self, Assignment, Journal, Shard};
use crate::benchmark;
use crate::benchmark::Outcome;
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

pub fn main(store: &Store, arguments: Arguments) -> Result<u8> {
    let Arguments {
        dataset: flags,
        out_file: path,
        repeats,
        unit,
        out,
        json,
        jobs,
        cold,
        limits,
        build,
    } = arguments;
    let grading = GradingFlags {
        jobs,
        cold,
        limits,
        build,
        ..GradingFlags::default()
    };
    check_not_among(&path, flags.datasets.iter().chain(&flags.recipe))?;
    let drafts = benchmark::read_drafts(store, &flags.query())?;
    let choices = flags.choices(&grading, drafts.iter().map(|draft| &draft.instance))?;
    let (dialect, repos) = (
        flags.dialect.unwrap_or(drafts[0].instance.dialect),
        Repos::new(flags.repos.clone())?,
    );
    let subjects = drafts
        .into_iter()
        .map(|draft| Subject::new(draft, dialect, unit == Unit::Case, &choices));
    let subjects = subjects.collect::<Result<Vec<_>>>()?;
    let tasks = validate::tasks(&subjects, &choices)?;
    tasks
        .iter()
        .step_by(2)
        .flat_map(|task| &task.plan)
        .try_for_each(|plan| plan.check_sources(store, &repos))?;
    name_obstacles(&Vec::from_iter(tasks.iter().step_by(2)))?;
    // Made again at the end, so that a killed run leaves nothing half-written.
    drop(Output::create(&path, dialect)?);

    let builder = grading.build.builder(store, &[])?;
    let grader = Grader::new(
        &builder,
        &repos,
        GradeOptions {
            is_checking: true,
            ..grading.options()
        },
    );
    let directory = out
        .join("logs/validation")
        .join(file_name(&path.file_name().unwrap_or_default().to_string_lossy()));
    let mut trials = Trials::new(&subjects, &tasks, repeats);
    let runs = trials.runs();
    let mut journal = resume(&directory, &grader, &tasks, &runs, &mut trials)?;
    for is_first_round in [true, false] {
        let (pending, workers) = (trials.pending(&runs, is_first_round), grading.workers());
        let mut progress = Progress::start(pending.len(), wanted(pending.iter().copied()).len(), workers);
        batch::grade_all(&grader, &tasks, &pending, workers, 0.0, |run, graded| {
            save_log(&directory, &graded)?;
            journal.append(&graded.record)?;
            progress.finished_as(
                &graded.record,
                &format!("{}: {}", run.model, summary(&graded.record.verdict)),
            );
            trials.add(&graded.record);
            Ok(())
        })?;
    }

    let mut output = Output::create(&path, dialect)?;
    let findings = trials.conclude(&mut output)?;
    if findings.iter().any(|finding| finding.kept) || path.metadata().is_err() {
        output.finish()?;
    } else {
        notice::say(format!("no row is kept, so {} stays as it was", path.display()));
    }
    let lines: String = findings.iter().map(|finding| format!("{}\n", json!(finding))).collect();
    replace_file(&directory.join("findings.jsonl"), lines.as_bytes())?;
    print(&if json {
        lines
    } else {
        table(&findings, &path, &directory)
    })?;
    if findings.iter().any(|finding| finding.ground == Some(Ground::Undecided)) {
        notice::say("some rows are undecided; once the cause is gone, the same command runs only what is missing");
        return Ok(SOME_NOT_DONE);
    }
    journal.finish()?;
    Ok(0)
}

/// Gives `trials` the runs that an unfinished validation of the same rows left.
fn resume(
    directory: &Path,
    grader: &Grader,
    tasks: &[Task],
    runs: &[Candidate],
    trials: &mut Trials,
) -> Result<Journal> {
    let of_tasks: Vec<Digest> = tasks.iter().map(|task| grader.fingerprint(task)).collect();
    let input = Digest::of_json(&(of_tasks, Vec::from_iter(runs.iter().map(|run| run.patch.digest()))));
    let journal = Journal::open(
        directory,
        Assignment {
            input,
            shard: Shard::WHOLE,
            candidates: runs.len(),
        },
        json!({}),
    )?;
    let (mut resumed, mut rootfs) = (0, std::collections::HashMap::new());
    journal.resume(|record| {
        let Some(run) = runs.get(record.index) else {
            return Ok(());
        };
        // A lock may have been edited meanwhile.
        let current = *rootfs
            .entry(run.instance)
            .or_insert_with(|| grader.rootfs_of(&tasks[run.instance]));
        if record.verdict.outcome != Outcome::InfraError && record.digests.rootfs == current {
            trials.add(&record);
            resumed += 1;
        }
        Ok(())
    })?;
    if resumed > 0 {
        notice::say(format!("resuming: {resumed} runs are in the journal"));
    }
    Ok(journal)
}

fn save_log(directory: &Path, Graded { record, logs }: &Graded) -> Result<()> {
    let folder = directory.join("rows").join(file_name(&record.instance_id));
    fs_err::create_dir_all(&folder)?;
    Ok(fs_err::write(
        folder.join(format!("{}.log", record.model_name_or_path)),
        [&logs.set_up[..], &logs.output].concat(),
    )?)
}

pub fn summary(verdict: &Verdict) -> String {
    let count = |wanted| verdict.tests.values().filter(|status| **status == wanted).count();
    match verdict.outcome {
        Outcome::Resolved | Outcome::TestsFailed => {
            format!(
                "{} passed, {} failed",
                count(TestStatus::Passed),
                count(TestStatus::Failed)
            )
        }
        other => other.to_string(),
    }
}

fn table(findings: &[Finding], output: &Path, directory: &Path) -> String {
    let row = |finding: &Finding| {
        let result = json!(finding.ground).as_str().unwrap_or("kept").to_owned();
        vec![
            one_line(finding.instance_id, 50),
            result,
            one_line(&finding.reason, 160),
        ]
    };
    let heading = ["instance", "result", "why"].map(String::from).to_vec();
    let rows = aligned(&Vec::from_iter([heading].into_iter().chain(findings.iter().map(row))));
    let kept = findings.iter().filter(|finding| finding.kept).count();
    format!(
        "{rows}\nkept {kept} of {} in {}; logs are in {}\n",
        findings.len(),
        output.display(),
        directory.display()
    )
}
